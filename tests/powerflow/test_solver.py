import numpy as np
import pandapower.networks
import pytest

import gridplug
from gridplug import State, read_grid
from gridplug.grid.slack import distribute_mismatch
from gridplug.powerflow.admittance import compute_bus_power_mva
from gridplug.powerflow.block_lu import analyze_sparsity, factorize_blocks, substitute_blocks
from gridplug.powerflow.contingency import ContingencySolver
from gridplug.powerflow.settings import PowerFlowSettings
from gridplug.powerflow.solver import PowerFlowSolver
from gridplug.testing import make_grid
from tests.adapters.pandapower.cases import (
    make_branch_row,
    make_bus_row,
    make_gen_row,
    make_linear_cost_row,
    run_pandapower,
    solve_power_flow,
    write_matpower_case,
)
from tests.powerflow.conditions import find_limited_units


@pytest.fixture(scope="module")
def ieee118():
    net = pandapower.networks.case118()
    return net, read_grid(net)


@pytest.mark.parametrize("q_limits", [False, True])
def test_solve_matches_runpp_over_step_sequence(ieee118, q_limits):
    (net, grid), rng = ieee118, np.random.default_rng(1)
    solver = PowerFlowSolver(PowerFlowSettings(q_limits=q_limits))
    for step, scale in enumerate((1.0, 1.02, 0.7, 1.2, 1.2)):
        state = State.of(grid, load_mw=grid.loads.p_mw * scale * rng.normal(1, 0.05, 99))
        state = state.replace(branch_on=np.arange(186) != (20 if step == 3 else -1))
        state = solver.solve_state(state.with_units_on(np.arange(54) != (5 if step == 4 else -1)))
        net.load["p_mw"], net.load["q_mvar"] = state.load_mw, state.load_mvar
        net.gen["p_mw"], net.gen["in_service"] = state.p_mw[1:], state.unit_on[1:]
        net.line["in_service"] = state.branch_on[: len(net.line)]
        # `runpp` never releases a limit, so it gets only those that are active in the solution.
        is_limited = np.isin(np.arange(54), find_limited_units(state) if q_limits else [])
        net.gen["min_q_mvar"] = np.where(is_limited, state.q_mvar, -1e4)[1:]
        net.gen["max_q_mvar"] = np.where(is_limited, state.q_mvar, 1e4)[1:]
        run_pandapower(net, enforce_q_lims=q_limits)
        assert state.vm_pu == pytest.approx(net.res_bus.vm_pu.to_numpy(), abs=1e-8)
        assert state.va_deg == pytest.approx(net.res_bus.va_degree.to_numpy(), abs=1e-6)
        assert state.q_mvar[1:] == pytest.approx(net.res_gen.q_mvar.to_numpy(), abs=1e-5)
        assert state.p_mw[0] == pytest.approx(net.res_ext_grid.p_mw[0], abs=1e-5)


def test_solve_recovers_after_diverged_step(tmp_path):
    write_matpower_case(tmp_path)
    rows = "".join(f"2026-01-01T0{k}:00Z,{scale}\n" for k, scale in enumerate((1, 100, 1)))
    (tmp_path / "day.csv").write_text("time,load_scale\n" + rows)
    grid = {"case": str(tmp_path / "small.m"), "slack": "reference"}
    results = gridplug.run({"grid": grid, "profiles": {"actual": str(tmp_path / "day.csv")}})
    assert results["grid/status"].tolist() == ["ok", "diverged", "ok"]
    assert results["grid/vm_pu"].iloc[1].isna().all()
    assert results["grid/vm_pu"].iloc[2].tolist() == results["grid/vm_pu"].iloc[0].tolist()


def test_solve_stays_on_upper_branch_after_nose_point():
    grid = make_grid([(1, 2, 0.1, np.inf)], [(1, 1000, 10)], {2: 1})
    solver = PowerFlowSolver(PowerFlowSettings())
    for p_mw in (100, 499.9, 100, 499.99, 480, 501, 300):
        state = solver.solve_state(State.of(grid, load_mw=np.array([float(p_mw)])))
        high = np.cos(np.arcsin(p_mw / 500) / 2) if p_mw < 500 else np.nan
        assert state.vm_pu[1] == pytest.approx(high, nan_ok=True)


def write_lossy_case(directory, *units, load_mw=90):
    return write_matpower_case(
        directory,
        bus=[make_bus_row(1, 3), make_bus_row(2, 2), make_bus_row(3, p=load_mw, q=20)],
        branch=[make_branch_row(*ends, r=0.05) for ends in ((1, 2), (1, 3), (2, 3))],
        gen=units,
        gencost=[make_linear_cost_row(1)] * len(units),
    )


def test_solve_distributes_losses_by_headroom(tmp_path):
    state = solve_power_flow(
        write_lossy_case(
            tmp_path,
            make_gen_row(1, 30, high=40),
            make_gen_row(2, 50, high=80),
            make_gen_row(2, 10, high=10),
        )
    )
    losses = state.p_mw.sum() - 90
    assert 2 < losses < 3
    assert state.p_mw == pytest.approx([30 + losses / 4, 50 + losses * 3 / 4, 10])


@pytest.mark.parametrize("headroom", [0, 0.5])
def test_solve_assigns_losses_beyond_headroom_to_reference(tmp_path, headroom):
    state = solve_power_flow(
        write_lossy_case(
            tmp_path, make_gen_row(1, 40, high=40), make_gen_row(2, 50, high=50 + headroom)
        )
    )
    assert state.p_mw[1] == pytest.approx(50 + headroom)
    assert state.p_mw[0] > 41


def test_solve_treats_surplus_below_losses_as_deficit(tmp_path):
    state = solve_power_flow(
        write_lossy_case(tmp_path, make_gen_row(1, 41, low=41), make_gen_row(2, 50, high=50))
    )
    assert state.p_mw[1] == pytest.approx(50)
    assert state.p_mw[0] > 42


@pytest.mark.parametrize(
    ("high", "mismatch", "expected"),
    [
        ([100, 60, 50], 14, [52, 52, 50]),
        ([100, 60, 50], -14, [36, 45, 45]),
        ([100, 60, 50], 100, [130, 60, 50]),
        ([100, np.inf, np.inf], 12, [40, 56, 56]),
        ([np.inf, np.inf, 50], 12, [52, 50, 50]),
    ],
)
def test_distribute_mismatch_is_proportional_to_margin(high, mismatch, expected):
    state = State.of(make_grid([], [(1, p_max, 1) for p_max in high], {1: 0}))
    outputs_mw = distribute_mismatch(state, np.array([40.0, 50, 50]), np.array([float(mismatch)]))
    assert outputs_mw == pytest.approx(expected)


def test_solve_switches_bus_to_pq_at_reactive_limit(tmp_path):
    path = write_lossy_case(
        tmp_path,
        make_gen_row(1, 90),
        make_gen_row(2, vm=1.05, q_limit=5),
        make_gen_row(2, vm=1.05, q_limit=15),
    )
    free, limited = solve_power_flow(path, q_limits=False), solve_power_flow(path)
    assert free.vm_pu[1] == 1.05
    assert free.q_mvar[2] == pytest.approx(3 * free.q_mvar[1])
    assert limited.q_mvar[1:] == pytest.approx([5, 15])
    assert limited.vm_pu[1] < 1.02


@pytest.mark.parametrize("seed", range(5))
def test_block_lu_matches_dense_solution(seed):
    rng, n = np.random.default_rng(seed), 30
    start, end = rng.integers(n, size=(2, 60))
    pattern, dense = analyze_sparsity(n, start, end), np.zeros((n, 2, n, 2))
    blocks = np.zeros((n + 2 * len(pattern.indices), 4))
    entries = zip(
        [*range(n), *start, *end],
        [*range(n), *end, *start],
        [*range(n), *pattern.from_block, *pattern.to_block],
        strict=True,
    )
    for k, (i, j, slot) in enumerate(entries):
        block = rng.normal(size=(2, 2)) + (k < n) * np.array([[0, 15], [15, 0]])
        dense[i, :, j, :] += block
        blocks[slot] += block.ravel()
    x = rng.normal(size=(n, 2))
    expected = np.linalg.solve(dense.reshape(2 * n, 2 * n), x.ravel())
    factorize_blocks(pattern, blocks)
    substitute_blocks(pattern, blocks, x)
    assert x.ravel() == pytest.approx(expected)


def test_solver_and_contingency_kernel_switch_same_buses_to_pq(ieee118):
    state, settings = State.of(ieee118[1]), PowerFlowSettings(q_limits=True, slack="reference")
    limited = PowerFlowSolver(settings).solve_state(state)
    unlimited = PowerFlowSolver(PowerFlowSettings(q_limits=False, slack="reference")).solve_state(
        state
    )
    solver = ContingencySolver(settings)
    solver.solve_state(state)
    results = solver.solve_outages([-1])
    assert np.abs(limited.vm_pu - unlimited.vm_pu).max() > 1e-3
    assert results.vm_pu[0] == pytest.approx(limited.vm_pu, abs=1e-6)


def test_compute_bus_power_mva_matches_hand_calculation():
    grid = make_grid([(1, 2, 0.1, np.inf)], [(1, 1000, 10)], {2: 1})
    power_mva = compute_bus_power_mva(grid, grid.branches.in_service, np.exp([0.1j, 0j]))
    p_mw, q_mvar = 1000 * np.sin(0.1), 1000 * (1 - np.cos(0.1))
    assert power_mva == pytest.approx([p_mw + 1j * q_mvar, -p_mw + 1j * q_mvar])


def test_dc_solve_with_several_slacks_matches_hand_calculation():
    lines = [(bus, 4, x_pu, np.inf) for bus, x_pu in ((1, 0.1), (2, 0.2), (3, 0.4))]
    grid = make_grid(lines, [(bus, 500, 10) for bus in (1, 2, 2, 3)], {4: 140})
    va_set_deg = np.degrees([0.0, 0.07, 0.07, 0.0])
    grid = grid.replace(units=grid.units.replace(reference=np.ones(4, bool), va_set_deg=va_set_deg))
    settings = PowerFlowSettings(power_flow="dc", slack="reference")
    state = PowerFlowSolver(settings).solve_state(State.of(grid))
    # The load bus angle is (500 * 0.07 - 140) / (1000 + 500 + 250) = -0.06 rad.
    assert state.p_mw == pytest.approx([60, 32.5, 32.5, 15])
    assert np.radians(state.va_deg) == pytest.approx([0, 0.07, 0, -0.06], abs=1e-12)
