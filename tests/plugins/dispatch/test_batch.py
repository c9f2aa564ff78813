import numpy as np
import pandas as pd
import pytest

from gridplug import InputError, State
from gridplug.grid import Contingency
from gridplug.testing import make_grid, triangle
from gridplug_dispatch import solve, solve_batch
from tests.grid.networks import make_random_grid


def assert_matches_single_solves(state, load_mw, batch):
    for case, case_load_mw in enumerate(load_mw):
        single = solve(state.replace(load_mw=case_load_mw.copy()))
        assert batch.status[case] == single.status
        assert batch.energy_cost[case] == pytest.approx(single.energy_cost, rel=1e-7)
        assert batch.p_mw.iloc[case].tolist() == pytest.approx(single.p_mw.tolist(), abs=1e-3)
        assert batch.shed_mw[case] == pytest.approx(single.shed_mw.sum(), abs=1e-6)
        worst_mw = max(single.overloads.overload_mw, default=0)
        assert batch.overload_mw[case] == pytest.approx(worst_mw, abs=1e-4)
        if single.status == "secure":
            assert batch.lmp.iloc[case].tolist() == pytest.approx(single.lmp.tolist(), rel=1e-4)


@pytest.mark.parametrize("variant", ["linear", "quadratic", "reserve", "unit outages"])
def test_solve_batch_matches_single_solves(variant):
    grid = make_random_grid(
        1, 10, 12, 6, (50, 130), quadratic=variant == "quadratic", irregular=False
    )
    if variant == "unit outages":
        contingencies = [Contingency(f"unit {k}", (), (k,)) for k in range(6)]
        grid = grid.replace(listed_contingencies=tuple(contingencies))
    state, rng = State.of(grid), np.random.default_rng(0)
    if variant == "reserve":
        state = state.replace(reserve_up_mw=0.3 * state.p_max_mw)
    load_mw = grid.loads.p_mw * rng.uniform(0.3, 5.0, (60, 1)) * rng.uniform(0.7, 1.3, (60, 10))
    batch = solve_batch(state, load_mw)
    assert set(batch.status) == {"secure", "insecure", "short"}
    assert_matches_single_solves(state, load_mw, batch)


def test_solve_batch_certifies_cached_active_set():
    batch = solve_batch(triangle(), np.linspace(10, 90, 50)[:, None])
    assert batch.certified.tolist() == [False] + [True] * 49


def test_solve_batch_accepts_dataframe_with_subset_of_loads():
    grid = make_grid([(1, 2, 0.1, 999)] * 2, [(1, 200, 10)], {1: 5, 2: 50})
    batch = solve_batch(grid, pd.DataFrame({"load:2": [10, 20]}, index=["low", "high"]))
    assert batch.p_mw["gen:1"].to_dict() == pytest.approx({"low": 15, "high": 25})


def test_solve_batch_counts_disconnected_load_as_shed():
    grid = make_grid([(1, 2, 0.1, 999)], [(1, 200, 10)], {2: 50, 3: 5})
    batch = solve_batch(grid, np.array([[40.0, 7.0], [40.0, 0.0]]))
    assert (batch.status.tolist(), batch.shed_mw.tolist()) == (["short", "secure"], [7, 0])


def test_solve_batch_accepts_zero_cases():
    assert solve_batch(triangle(), np.empty((0, 1))).p_mw.shape == (0, 2)


@pytest.mark.parametrize(
    ("load_mw", "message"),
    [
        (np.ones((4, 2)), "shape"),
        (np.array([[1.0], [np.nan]]), "load:3 is nan in row 1"),
        (pd.DataFrame({"load:4": [1.0]}), "Did you mean 'load:3'"),
        (pd.DataFrame([[1.0, 2.0]], columns=["load:3", "Load:3"]), "two columns"),
    ],
)
def test_solve_batch_rejects_invalid_loads(load_mw, message):
    with pytest.raises(InputError, match=message):
        solve_batch(triangle(), load_mw)
