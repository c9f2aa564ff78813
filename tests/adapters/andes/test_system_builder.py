"""Initialization of irregular grids, and validation of model settings."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gridplug import Fault, GridplugError, InputError, State, Trip
from gridplug.testing import make_grid
from tests.adapters.andes.helpers import (
    build_ring_grid,
    replace_columns,
    simulate_window,
    solve_power_flow,
)


def build_irregular_grid(seed):
    """Build two islands, a de-energized bus, fused buses, shared buses and all branch types."""
    rng = np.random.default_rng(seed)
    terminals = [(1, 2), (1, 2), (2, 3), (3, 1), (3, 4), (2, 4), (4, 1), (6, 7), (7, 8)]
    units = [(bus, 150.0, 1.0) for bus in (1, 1, 2, 3, 4, 4, 6)]
    loads = {2: 60.0, 3: 80.0, 4: -10.0, 5: 0.0, 7: 40.0, 8: 5.0}
    grid = make_grid([(a, b, rng.uniform(0.05, 0.1), 0) for a, b in terminals], units, loads)

    def sample_uniform(low, high, count):
        return rng.uniform(low, high, count)

    return replace_columns(
        grid.replace(base_mva=rng.choice([50.0, 100.0, 400.0])),
        buses={
            "node": [0, 1, 2, 3, 3, 5, 6, 7],
            "shunt_mw": [0, 2, 0, 0, 0, 0, 1, 0],
            "shunt_mvar": [0, 0, -20, 5, 0, 0, 0, 0],
        },
        branches={
            "ids": ["line:0#1", "line:0#2", *(f"line:{i}" for i in range(1, 8))],
            "r_pu": sample_uniform(0, 0.02, 9),
            "shunt_from_pu": sample_uniform(0, 0.01, 9) + 1j * sample_uniform(0, 0.1, 9),
            "shunt_to_pu": 1j * sample_uniform(0, 0.1, 9),
            "tap": [1, 1, *sample_uniform(0.97, 1.03, 7)],
            "shift_deg": [0, 0, *sample_uniform(-3, 3, 7)],
            "asymmetry_pu": [0, 0, 0.001 + 0.004j, 0, 0, 0, 0, 0, 0],
            "in_service": [1, 1, 1, 1, 1, 0, 0, 1, 0],
            "from_connected": np.arange(9) == 5,
            "to_connected": np.arange(9) == 6,
        },
        units={
            "p_mw": [0, 30, 40, 20, 0, 10, 0],
            "q_mvar": [0, 0, 0, 5, 0, 0, 0],
            "p_max_mw": [np.inf, 150, 150, 20, 0, 50, 100],
            "vm_set_pu": [1.02, 1.02, 1.01, np.nan, 1.0, 1.0, 1.0],
            "synchronous": [1, 1, 1, 0, 1, 1, 1],
            "in_service": [1, 1, 1, 1, 1, 0, 1],
        },
        loads={"bus": [1, 2, 3, 3, 6, 7], "q_mvar": sample_uniform(0, 15, 6)},
    )


@pytest.mark.parametrize("seed", range(4))
def test_irregular_grid_starts_in_equilibrium(seed):
    state = solve_power_flow(build_irregular_grid(seed))
    result = simulate_window(state, seconds=2, governor=["tgov1", "reheat"][seed % 2])
    assert (result.outcome, result.detail) == ("stable", "")
    assert result.stream.machine_ids == ("gen:1", "gen:2", "gen:3", "gen:5", "gen:7")
    assert np.isnan(result.vm_pu[:, 7]).all()
    assert_allclose(result.vm_pu[-1], state.vm_pu, atol=1e-7)
    assert_allclose(result.va_deg[-1], state.va_deg, atol=1e-5)


def test_trip_opens_all_parallel_circuits_and_does_not_affect_other_islands():
    state = solve_power_flow(build_irregular_grid(0))
    both = simulate_window(state, (0.1, Trip("line:0")), seconds=1)
    separate = simulate_window(state, (0.1, Trip("line:0#1")), (0.1, Trip("line:0#2")), seconds=1)
    single = simulate_window(state, (0.1, Trip("line:0#1")), seconds=1)
    assert_allclose(both.vm_pu, separate.vm_pu)
    assert np.nanmax(np.abs(both.vm_pu - single.vm_pu)) > 1e-3
    assert_allclose(both.speed_pu[:, 4], 1, atol=1e-9)
    assert len(both.t_s) == len(both.frames_ns)


def test_trip_of_offline_element_has_no_effect():
    result = simulate_window(
        solve_power_flow(build_irregular_grid(0)),
        (0.1, Trip("gen:6")),
        (0.1, Trip("line:7")),
        seconds=0.5,
    )
    assert_allclose(result.speed_pu, 1, atol=1e-9)


def test_voltage_dependent_load_starts_in_equilibrium(state):
    vm = state.vm_pu[3:]
    grid = replace_columns(
        state.grid, loads={"impedance_fraction": [1, 0], "current_fraction": [0, 1]}
    )
    result = simulate_window(
        state.replace(grid=grid, load_mw=state.load_mw / vm ** [2, 1]), seconds=0.5
    )
    assert_allclose(result.speed_pu, 1, atol=1e-9)


def test_converter_only_island_is_excluded_with_note():
    result = simulate_window(
        solve_power_flow(
            replace_columns(build_irregular_grid(0), units={"synchronous": np.arange(7) < 3})
        ),
        seconds=0.1,
    )
    assert np.isnan(result.vm_pu[:, 5:]).all()
    assert "no synchronous machine" in result.notes[0]


def test_note_lists_only_default_values(state):
    (note,) = simulate_window(state, seconds=0.1).notes
    assert all(text in note for text in ("H = 4 s", "5% droop", "ratings", "GENROU", "SEXS"))
    explicit_state = solve_power_flow(build_ring_grid(sn_mva=500, inertia_s=3, droop_pu=0.04))
    settings = {"machine": {"model": "gencls", "xd1": 0.2}, "governor": {"T1": 1, "T2": 1, "T3": 5}}
    assert simulate_window(explicit_state, seconds=0.1, **settings).notes == []


def test_reactive_power_of_bus_is_allocated_by_rating():
    grid = build_ring_grid(bus=[0, 1, 1], p_mw=[0, 200, 9], p_max_mw=[450, 450, 9])
    state = solve_power_flow(replace_columns(grid, buses={"shunt_mvar": [0, -100, 0, 0, 0]}))
    assert state.q_mvar[2] < -30
    result = simulate_window(state, (0.1, Fault("bus:4")), seconds=3)
    assert result.outcome == "stable"
    assert result.stream.inertia_mws[2] == pytest.approx(40)


def test_implausibly_small_rating_is_replaced():
    result = simulate_window(solve_power_flow(build_ring_grid(sn_mva=100)), seconds=0.1)
    assert_allclose(result.stream.inertia_mws, [2000, 2000, 400])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"exciter": "ieet1"},
            "exciter: there is no model 'ieet1'. Did you mean 'ieeet1'",
        ),
        ({"machine": {"xd11": 1}}, "GENROU has no parameter 'xd11'. Did you mean 'xd1'"),
        ({"machine": {"H": 5}}, "set inertia_s"),
        ({"governor": {"VMAX": 5}}, "set p_max_mw"),
        ({"governor": {"T1": -1}}, "T1 cannot be -1"),
        ({"exciter": {"K": 0}}, "K cannot be 0"),
        ({"units": {"gen:1": {"exciter": {"model": "none", "K": 9}}}}, '"gen:1".exciter'),
        ({"units": {"gen:4": {}}}, "dynamics.units: test grid has no unit 'gen:4'"),
    ],
)
def test_invalid_settings_raise_with_location(state, settings, message):
    with pytest.raises(InputError, match=message):
        simulate_window(state, **settings)


def test_invalid_state_or_event_raises(state):
    with pytest.raises(InputError, match="no unit or branch or load or switch 'gen:9'"):
        simulate_window(state, (1, Trip("gen:9")))
    with pytest.raises(GridplugError, match="needs a solved state"):
        simulate_window(State.of(state.grid))
    with pytest.raises(InputError, match="no synchronous unit"):
        simulate_window(solve_power_flow(build_ring_grid(synchronous=False)))


FIRST_USE_SCRIPT = """
import sys
import gridplug_andes
assert "andes" not in sys.modules
from gridplug_andes.code_cache import load_model_code
from gridplug_andes.models import get_model
print(load_model_code({"GENCLS": get_model("GENCLS")})["GENCLS"].f_update.__name__)
"""


def test_concurrent_workers_generate_code_once_outside_cwd(tmp_path, pytestconfig):
    home, working_directory = tmp_path / "home", tmp_path / "cwd"
    working_directory.mkdir()
    env = os.environ | {"HOME": str(home), "USERPROFILE": str(home)}
    env["PYTHONPATH"] = os.pathsep.join([str(pytestconfig.rootpath), *sys.path])
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    workers = [
        subprocess.Popen(
            [sys.executable, "-c", FIRST_USE_SCRIPT], cwd=working_directory, env=env, **pipes
        )
        for _ in range(2)
    ]
    outputs = [worker.communicate() for worker in workers]
    stdout, stderr = map("".join, zip(*outputs, strict=True))
    assert stdout.split() == ["f_update", "f_update"], stderr
    assert stderr.count("ANDES is generating code") == 1
    assert not list(working_directory.iterdir())
