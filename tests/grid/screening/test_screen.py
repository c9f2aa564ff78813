import numpy as np
import pytest

from gridplug import State
from gridplug.grid import Contingency, Screen
from gridplug.grid.screening import screen as screen_module
from gridplug.testing import make_grid
from tests.grid.networks import make_random_grid, sample_balanced_outputs, solve_dense_flows


def generate_outage_flows(grid, p_mw):
    """Yield dense flows with case_flows contingency applied, or None if it splits the grid."""
    for _, branches, units in grid.contingencies:
        weights = grid.units.p_max_mw.copy()
        weights[list(units)] = 0
        p = p_mw + weights / weights.sum() * p_mw[list(units)].sum()
        p[list(units)] = 0
        yield solve_dense_flows(grid, State.of(grid).injection_mw(p), branches)


def add_mixed_contingencies(grid):
    pairs = [Contingency(f"pair {k}", (k, k + 7)) for k in range(10)]
    units = [Contingency("unit", (), (0,)), Contingency("plant", (20,), (1, 2, 3))]
    return grid.replace(listed_contingencies=(*grid.contingencies, *pairs, *units))


@pytest.mark.parametrize("seed", range(6))
def test_screen_matches_brute_force(seed, monkeypatch):
    monkeypatch.setattr(screen_module, "_INITIAL_LIST_LENGTH", 1 + seed)  # forces list growth
    grid = add_mixed_contingencies(make_random_grid(seed, buses=20, loops=12, rating=(20, 120)))
    state, p_mw = State.of(grid), sample_balanced_outputs(grid, seed)
    screen, flows = Screen.of(state), state.topology.dc.flows_mw(state.injection_mw(p_mw))
    outage_flows = list(generate_outage_flows(grid, p_mw))
    assert screen.outages.splitting == [
        k for k, case_flows in enumerate(outage_flows) if case_flows is None
    ]

    expected = {
        (branch, -1): flows[branch]
        for branch in np.flatnonzero(abs(flows) > grid.branches.rating_mva)
    }
    for outage, case_flows in enumerate(outage_flows):
        if case_flows is not None:
            assert screen.outages.flows_after(outage, flows, p_mw) == pytest.approx(
                case_flows, abs=1e-8
            )
            indices = np.flatnonzero(abs(case_flows) > grid.branches.emergency_mva)
            expected |= {(branch, outage): case_flows[branch] for branch in indices}
    assert expected

    worst = screen.worst(flows, p_mw)
    for branch in {
        branch
        for branch, outage in expected
        if outage >= 0 and abs(expected[branch, outage] - flows[branch]) > 1e-9
    }:
        largest = max(
            abs(mw) for (other, outage), mw in expected.items() if other == branch and outage >= 0
        )
        (mw,) = worst.flow_mw[(worst.branch == branch) & (worst.outage >= 0)]
        assert abs(mw) == pytest.approx(largest)

    overloads = screen.overloads(flows, p_mw)
    actual = dict(
        zip(zip(overloads.branch, overloads.outage, strict=True), overloads.flow_mw, strict=True)
    )
    assert actual == pytest.approx({key: expected[key] for key in actual})
    assert all(
        expected[key] == pytest.approx(flows[key[0]]) for key in expected.keys() - actual.keys()
    )
    per_bus, per_unit, offset = screen.outages.sensitivities(overloads.branch, overloads.outage)
    linear = per_bus @ state.injection_mw(p_mw) + per_unit @ p_mw + offset
    assert linear == pytest.approx(overloads.flow_mw)

    worst_three = screen.overloads(flows, p_mw, most=3)
    for branch in set(overloads.branch):
        all_mw, top_mw = (
            abs(o.flow_mw[(o.branch == branch) & (o.outage >= 0)]) for o in (overloads, worst_three)
        )
        assert sorted(top_mw) == pytest.approx(sorted(all_mw)[-3:])


def test_worst_returns_same_flows_for_batch_and_single_cases():
    grid = make_random_grid(0, rating=(20, 90))
    state = State.of(grid)
    flows = state.topology.dc.flows_mw(
        np.array([state.injection_mw(sample_balanced_outputs(grid, seed)) for seed in range(120)])
    )
    batch = Screen.of(state).worst(flows)
    assert len(batch.case) > 256
    for case, case_flows in enumerate(flows):
        single = Screen.of(state).worst(case_flows)
        assert batch.flow_mw[batch.case == case] == pytest.approx(single.flow_mw)


def test_three_winding_transformer_outage_does_not_split_grid():
    legs = [(1, 9, 0.1, 999), (2, 9, -0.01, 999), (3, 9, 0.1, 999)]
    grid = make_grid([*legs, (1, 2, 0.1, 80), (2, 3, 0.1, 999)], [(1, 200, 10)], {2: 60, 3: 40})
    ids = ("trafo3w:0#hv", "trafo3w:0#mv", "trafo3w:0#lv", "line:0", "line:1")
    state = State.of(grid.replace(branches=grid.branches.replace(ids=ids)))
    screen = Screen.of(state)
    actual = screen.overloads(state.topology.dc.flows_mw(state.injection_mw(np.array([100.0]))))
    assert screen.outages.splitting == []
    assert (actual.branch.tolist(), actual.outage.tolist()) == ([3], [0])
    assert actual.flow_mw == pytest.approx([100])


def test_screen_of_is_shared_until_pickup_weights_change():
    grid = make_random_grid(0)
    state, unit_on = State.of(grid), np.arange(5) > 0
    assert Screen.of(state) is Screen.of(state.with_units_on(unit_on))
    state = State.of(add_mixed_contingencies(make_random_grid(0, buses=20)))
    assert Screen.of(state) is Screen.of(state)
    assert Screen.of(state) is not Screen.of(state.with_units_on(unit_on))
