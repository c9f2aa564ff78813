import gc
import subprocess
import sys
import weakref

import numpy as np
import pytest

from gridplug import InputError, State
from gridplug.grid import Buses, Screen
from gridplug.testing import make_grid, triangle
from tests.grid.networks import make_random_grid, sample_balanced_outputs, solve_dense_flows


def build_dc_model(grid):
    return State.of(grid).topology.dc


def test_flows_mw_splits_two_to_one_in_triangle():
    flows = build_dc_model(triangle()).flows_mw(np.array([150.0, 0.0, -150.0]))
    assert flows == pytest.approx([50, 100, 50])


def test_flows_mw_includes_phase_shifter_loop_flow():
    grid = make_grid([(1, 2, 0.1, 999), (1, 2, 0.1, 999)], [(1, 200, 10)], {2: 100})
    grid = grid.replace(branches=grid.branches.replace(shift_deg=np.array([0.0, 10.0])))
    loop = 100 * np.radians(10) / 0.2
    assert build_dc_model(grid).flows_mw(np.array([100.0, -100.0])) == pytest.approx(
        [50 + loop, 50 - loop]
    )


@pytest.mark.parametrize("cases", [1, 3, 100])
def test_flows_mw_and_ptdf_match_dense_solution(cases):
    grid = make_random_grid(cases)
    injections = np.array(
        [State.of(grid).injection_mw(sample_balanced_outputs(grid, s)) for s in range(cases)]
    )
    expected = np.array([solve_dense_flows(grid, injection) for injection in injections])
    dc = build_dc_model(grid)
    assert dc.flows_mw(injections) == pytest.approx(expected)
    changes_mw = (injections - injections[0]) @ dc.ptdf(np.arange(len(grid.branches))).T
    assert changes_mw == pytest.approx(expected - expected[0], abs=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_bridges_and_lodf_match_explicit_outage(seed):
    grid = make_random_grid(seed, loops=5)
    dc, injection = (
        build_dc_model(grid),
        State.of(grid).injection_mw(sample_balanced_outputs(grid, seed)),
    )
    flows = dc.flows_mw(injection)
    for outaged in [[branch] for branch in range(16)] + [
        [branch, branch + 1] for branch in range(15)
    ]:
        expected = solve_dense_flows(grid, injection, outaged)
        assert (dc.cut_off(outaged).size > 0) == (expected is None)
        if len(outaged) == 1:
            assert dc.bridges[outaged[0]] == (expected is None)
        if expected is None:
            with pytest.raises(ValueError, match="splits"):
                dc.lodf(outaged)
        else:
            assert flows + dc.lodf(outaged) @ flows[outaged] == pytest.approx(expected, abs=1e-8)


def test_flows_mw_balances_islands_independently():
    grid = make_grid([(1, 2, 0.1, 99), (3, 4, 0.1, 99)], [(1, 99, 1), (4, 99, 1)], {2: 10, 3: 20})
    assert build_dc_model(grid).flows_mw(np.array([10.0, -10, -20, 20])) == pytest.approx([10, -20])


def test_flows_mw_treats_fused_buses_as_one_node():
    grid = make_grid([(1, 2, 0.1, 99)], [(1, 99, 1)], {2: 10, 3: 20})
    grid = grid.replace(buses=Buses(ids=grid.buses.ids, node=np.array([0, 1, 1])))
    dc, injection = build_dc_model(grid), np.array([30.0, -10, -20])
    assert dc.flows_mw(injection) == pytest.approx([30])
    assert dc.angles_rad(injection) == pytest.approx([0, -0.03, -0.03])


def test_flows_mw_routes_all_flow_through_zero_reactance():
    grid = make_grid([(1, 2, 0.0, 99), (1, 2, 0.1, 99)], [(1, 99, 1)], {2: 10})
    assert build_dc_model(grid).flows_mw(np.array([10.0, -10])) == pytest.approx([10, 0], abs=1e-3)


def test_dc_model_rejects_canceling_reactances():
    with pytest.raises(InputError, match="negative reactances"):
        build_dc_model(make_grid([(1, 2, 0.1, 99), (1, 2, -0.1, 99)], [(1, 99, 1)], {2: 10}))


def test_importing_state_loads_neither_scipy_nor_numba():
    code = "import sys; from gridplug.grid import State"
    code += "; assert not {'scipy', 'numba'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_topology_is_shared_across_unit_changes_and_released_with_its_grid():
    grid = make_random_grid(0)
    state = State.of(grid)
    assert State.of(grid.replace(units=grid.units.replace())).topology is state.topology
    references = weakref.ref(state.topology), weakref.ref(Screen.of(state))
    del grid, state
    gc.collect()
    assert [reference() for reference in references] == [None, None]
