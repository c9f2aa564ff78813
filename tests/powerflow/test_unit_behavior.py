"""Reactive limits, remote regulation, the slack, and outages, against their defining conditions."""

import numpy as np
import pytest

from gridplug import State, run
from gridplug.grid import Contingency, compute_pickup_weights
from gridplug.powerflow import ac, ac_model
from gridplug.powerflow.balance import balance_islands
from gridplug.powerflow.contingency import ContingencySolver
from gridplug.powerflow.settings import PowerFlowSettings
from gridplug.powerflow.solver import PowerFlowSolver
from gridplug.testing import make_grid
from tests.powerflow.conditions import compute_mismatch_mva, find_limited_units


def solve_state(state, **settings):
    return PowerFlowSolver(PowerFlowSettings(**settings)).solve_state(state)


def set_columns(grid, table, **columns):
    arrays = {
        name: np.array(values, getattr(getattr(grid, table), name).dtype)
        for name, values in columns.items()
    }
    return grid.replace(**{table: getattr(grid, table).replace(**arrays)})


def make_random_grid(seed, bus_count=14, unit_count=7):
    """Build a lossy tree with chords, ZIP loads, tight limits and conflicting set-points."""
    rng = np.random.default_rng(seed)
    ends = [(rng.integers(1, bus), bus) for bus in range(2, bus_count + 1)]
    ends += [rng.choice(bus_count, 2, replace=False) + 1 for _ in range(5)]
    lines = [(int(i), int(j), rng.uniform(0.02, 0.1), np.inf) for i, j in ends]
    unit_buses = [1, *rng.integers(2, bus_count + 1, unit_count - 1).tolist()]
    loads = dict(enumerate(rng.uniform(2, 20, bus_count), 1))
    p_max_mw = rng.uniform(25, 45, unit_count)
    grid = make_grid(lines, list(zip(unit_buses, p_max_mw, [10] * unit_count, strict=True)), loads)
    grid = set_columns(grid, "branches", r_pu=grid.branches.x_pu / 5)
    fractions = rng.uniform(0, 0.4, (2, bus_count)) + 1j * rng.uniform(0, 0.4, (2, bus_count))
    grid = set_columns(
        grid,
        "loads",
        q_mvar=grid.loads.p_mw / 3,
        current_fraction=fractions[0],
        impedance_fraction=fractions[1],
    )
    return set_columns(
        grid,
        "units",
        p_mw=p_max_mw * rng.uniform(0.3, 1.1, unit_count).clip(max=1),
        q_min_mvar=-rng.uniform(2, 30, unit_count),
        q_max_mvar=rng.uniform(2, 30, unit_count),
        vm_set_pu=rng.uniform(0.98, 1.04, bus_count)[grid.units.bus],
    )


@pytest.mark.parametrize("seed", range(8))
def test_warm_and_cold_solutions_satisfy_equations_and_complementarity(seed):
    grid, rng = make_random_grid(seed), np.random.default_rng(seed)
    solver, limited_count = PowerFlowSolver(PowerFlowSettings()), 0
    for _ in range(10):
        state = State.of(grid, load_mw=grid.loads.p_mw * rng.uniform(0.5, 1.3))
        state = state.replace(
            branch_on=rng.random(18) > 0.04,
            vm_set_pu=state.vm_set_pu + rng.normal(0, 0.005, 14)[grid.units.bus],
        ).with_units_on(rng.random(7) > 0.1)
        state = balance_islands(state.drop_deenergized_islands())
        warm, cold = solver.solve_state(state), solve_state(state)
        assert compute_mismatch_mva(warm) == pytest.approx(0, abs=1e-5)
        assert warm.vm_pu == pytest.approx(cold.vm_pu, abs=1e-7, nan_ok=True)
        assert warm.va_deg == pytest.approx(cold.va_deg, abs=1e-5, nan_ok=True)
        limited_count += len(find_limited_units(warm))
    assert limited_count > 10


@pytest.mark.parametrize("seed", range(8))
def test_outage_solutions_satisfy_equations_pickup_rule_and_complementarity(seed):
    grid = make_random_grid(seed)
    unit_outages = [Contingency(f"unit {unit}", (unit,), (unit,)) for unit in range(7)]
    grid = grid.replace(listed_contingencies=(*grid.contingencies, *unit_outages))
    solver = ContingencySolver(PowerFlowSettings())
    base = solver.solve_state(State.of(grid))
    results, weight = solver.solve_outages(range(25)), compute_pickup_weights(grid, base.unit_on)
    assert results.converged.sum() >= 22
    for row in np.flatnonzero(results.converged & (results.imbalance_mw == 0)):
        _, branches, units = grid.contingencies[row]
        island, p_mw = results.island[row, grid.units.bus], results.p_mw[row]
        state = base.replace(
            status="ok",
            branch_on=~np.isin(np.arange(18), branches),
            unit_on=~np.isin(np.arange(7), units) & (island >= 0),
            p_mw=p_mw,
            q_mvar=results.q_mvar[row],
            vm_pu=results.vm_pu[row],
            va_deg=np.degrees(results.va_rad[row]),
        )
        assert compute_mismatch_mva(state) == pytest.approx(0, abs=1e-4)
        find_limited_units(state, exempt_units=[0])
        for label in np.unique(island[state.unit_on]):
            members = state.unit_on & (island == label)
            ratios = ((p_mw - base.p_mw) / weight)[members]
            level = ratios[np.abs(ratios).argmax()]
            expected_mw = np.clip(
                base.p_mw + weight * level, 0, np.maximum(base.p_max_mw, base.p_mw)
            )
            assert p_mw[members] == pytest.approx(expected_mw[members], abs=1e-6)


def test_unit_at_limit_returns_to_voltage_control():
    """Both units exceed a limit at first. Once unit 3 is fixed, unit 2 can hold its set-point."""
    lines = [(1, 2, 0.2, np.inf), (2, 3, 0.02, np.inf)]
    grid = make_grid(lines, [(1, 200, 10), (2, 90, 10), (3, 25, 10)], {2: 30})
    grid = set_columns(
        grid,
        "units",
        vm_set_pu=[1.04, 1.05, 1.0],
        q_min_mvar=[-300, -20, -5],
        q_max_mvar=[300, 60, 20],
    )
    state = solve_state(State.of(grid))
    assert (state.vm_pu[1], state.q_mvar[2]) == pytest.approx((1.05, -5))


def test_unit_behind_negative_reactance_stays_at_limit_instead_of_cycling():
    """More reactive output lowers this unit's voltage, so releasing it exceeds the limit again."""
    grid = make_grid([(1, 2, -0.02, np.inf)] * 2, [(1, 200, 10), (2, 0, 10)], {2: 10})
    grid = set_columns(grid, "units", vm_set_pu=[1, 0.99], q_min_mvar=[-99, -5], q_max_mvar=[99, 5])
    solver = ContingencySolver(PowerFlowSettings())
    assert solver.solve_state(State.of(grid)).q_mvar[1] == pytest.approx(5)
    assert solver.solve_outages([0, 1]).q_mvar[:, 1] == pytest.approx([5, 5])


@pytest.mark.parametrize(("load_mw", "has_note"), [(300, True), (600, False)])
def test_run_notes_divergence_that_reactive_limits_cause(load_mw, has_note):
    """The line carries 500 MW between regulated buses, and 250 MW to an unsupported load."""
    grid = make_grid([(1, 2, 0.2, np.inf)], [(1, 1000, 10), (2, 0, 10)], {2: load_mw})
    results = run({"grid": {"case": set_columns(grid, "units", q_max_mvar=[np.inf, 0])}})
    assert results["grid/status"].tolist() == ["diverged"]
    assert any("q_limits = false" in note for note in results.notes) == has_note


def test_zip_shares_apply_to_each_load_and_not_to_units():
    grid = make_grid([(1, 2, 0.2, np.inf)], [(1, 500, 10), (2, 40, 10)], {1: 90, 2: 10})
    grid = set_columns(grid, "loads", bus=[1, 1], q_mvar=[30, 0], impedance_fraction=[0, 1 + 1j])
    grid = set_columns(grid, "units", p_mw=[0, 40], vm_set_pu=[1, np.nan])
    state = solve_state(State.of(grid), slack="reference")
    assert state.vm_pu[1] < 0.95
    assert state.p_mw == pytest.approx([90 + 10 * state.vm_pu[1] ** 2 - 40, 40])


def make_remote_grid(q_max_mvar):
    lines = [(bus, 4, 0.1, np.inf) for bus in (1, 2, 3)]
    return set_columns(
        make_grid(lines, [(bus, 100, 10) for bus in (1, 2, 3)], {4: 0}),
        "units",
        vm_set_pu=[1, 1.03, 1.03],
        regulated_bus=[-1, 3, 3],
        reactive_percent=[100, 75, 25],
        q_max_mvar=[np.inf, q_max_mvar, np.inf],
    )


def test_remote_regulation_holds_bus_and_shares_reactive_power():
    state = solve_state(State.of(make_remote_grid(np.inf)))
    assert state.vm_pu[3] == pytest.approx(1.03, abs=1e-7)
    assert state.q_mvar[1] == pytest.approx(3 * state.q_mvar[2], rel=1e-5)
    assert compute_mismatch_mva(state) == pytest.approx(0, abs=1e-4)
    limited = solve_state(State.of(make_remote_grid(10)))
    assert (limited.vm_pu[3], limited.q_mvar[1]) == pytest.approx((1.03, 10))


def test_remote_regulation_continues_after_outage():
    solver = ContingencySolver(PowerFlowSettings())
    solver.solve_state(State.of(make_remote_grid(np.inf)))
    # 0.3 pu of current flows to the reference, so the remaining unit is 0.03 pu above the bus.
    vm_pu = solver.solve_outages([1]).vm_pu[0]
    assert vm_pu == pytest.approx([1, np.nan, 1.06, 1.03], abs=1e-6, nan_ok=True)


def test_set_points_and_network_changes_reuse_model_and_warm_start(monkeypatch):
    grid, solver = make_random_grid(0), PowerFlowSolver(PowerFlowSettings(q_limits=False))
    state = State.of(grid)
    solver.solve_state(state)
    monkeypatch.setattr(ac_model, "_get_pattern", None)
    monkeypatch.setattr(ac.AcPowerFlow, "_generate_cold_starts", None)
    model, is_pq = solver.model.model, grid.units.bus == grid.units.bus[3]
    vm_set_pu = np.where(is_pq, np.nan, state.vm_set_pu + 0.01)
    solved = solver.solve_state(state.replace(vm_set_pu=vm_set_pu, q_set_mvar=np.full(7, 3.0)))
    assert solver.model.model is model
    assert (solved.vm_pu[0], solved.q_mvar[3]) == (vm_set_pu[0], pytest.approx(3))
    tapped = set_columns(grid, "branches", tap=np.where(np.arange(18) == 2, 1.02, 1))
    for changes in ({"grid": tapped}, {"branch_on": np.arange(18) != 17}):
        solved = solver.solve_state(state.replace(**changes))
        assert compute_mismatch_mva(solved) == pytest.approx(0, abs=1e-6)


def make_storage_grid(load_mw, r_pu=0.0):
    grid = make_grid([(1, 2, 0.1, np.inf)], [(1, 60, 10), (1, 50, 0)], {2: load_mw})
    grid = set_columns(grid, "units", p_mw=[40, 10], p_min_mw=[0, -50], energy_mwh=[np.nan, 400])
    return set_columns(grid, "branches", r_pu=[r_pu])


@pytest.mark.parametrize("power_flow", ["ac", "dc"])
@pytest.mark.parametrize(
    ("load_mw", "expected_mw"),
    [(65, [55, 10]), (20, [10, 10]), (90, [60, 30]), (4, [0, 4]), (120, [70, 50])],
)
def test_storage_takes_slack_after_all_other_units(power_flow, load_mw, expected_mw):
    state = solve_state(State.of(make_storage_grid(load_mw)), power_flow=power_flow)
    assert state.p_mw == pytest.approx(expected_mw)


@pytest.mark.parametrize("slack", ["shared", "reference"])
def test_storage_reference_sheds_losses_instead_of_exceeding_limit(slack):
    state = State.of(make_storage_grid(50, r_pu=0.05)).with_units_on(np.array([False, True]))
    state = solve_state(state, slack=slack)
    assert 49.8 < state.p_mw[1] <= 50 + 1e-6
    assert state.unserved_mw[0] == pytest.approx(50 - state.load_mw[0])
    assert compute_mismatch_mva(state) == pytest.approx(0, abs=1e-6)
