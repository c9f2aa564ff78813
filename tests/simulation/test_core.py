"""`Simulation`: the caller's loop."""

import pytest

import gridplug
from gridplug import GridplugError, InputError, ShedLoad, Simulation, Trip, hookimpl
from tests.helpers import MeritOrderDispatch, make_scenario


class RandomCounter:
    count = 0

    @hookimpl
    def on_interval(self, run):
        self.count += 1
        run.record("count", self.count)
        run.record("draw", run.rng.random())


def test_stepping_gives_the_results_of_run():
    plugins = [MeritOrderDispatch, RandomCounter]
    expected = gridplug.run(make_scenario(), plugins=plugins)
    simulation = Simulation(make_scenario(), plugins=plugins)
    assert simulation.reset().status == "unsolved"
    assert [simulation.step().done for _ in range(3)] == [False, False, True]
    results = simulation.finish()
    assert (results.status, set(results)) == ("finished", set(expected))
    assert all(results[key].equals(expected[key]) for key in expected if "timing" not in key)


def test_step_applies_actions_before_dispatch():
    simulation = Simulation(make_scenario(), plugins=[MeritOrderDispatch])
    simulation.reset()
    step = simulation.step([Trip("branch:1"), ShedLoad(mw=50)])
    assert step.dispatch.p_mw == pytest.approx([100, 0])
    assert step.state.p_from_mw == pytest.approx([0, 100, 0])
    assert not simulation.step().state.branch_on[0]
    assert simulation.finish()["grid/actions"]["action"].tolist() == ["trip", "shed"]


@pytest.mark.parametrize("invalid", [Trip("gen:9"), "branch:1"])
def test_invalid_action_leaves_simulation_unchanged(invalid):
    simulation = Simulation(make_scenario())
    simulation.reset()
    with pytest.raises(InputError):
        simulation.step([Trip("branch:2"), invalid])
    state = simulation.step().state
    assert (state.time.hour, state.branch_on.all()) == (0, True)


def test_reset_restarts_controls_plugins_and_seed():
    simulation = Simulation(make_scenario(), plugins={"p": RandomCounter})
    draws = []
    for seed in (1, 2, 1):
        simulation.reset(seed=seed)
        assert simulation.step().state.branch_on.all()
        simulation.step([Trip("branch:1")])
        assert simulation.results["p/count"].tolist() == [1, 2]
        draws.append(simulation.results["p/draw"].tolist())
    assert draws[0] == draws[2] != draws[1]


def test_step_outside_a_run_raises():
    simulation = Simulation(make_scenario(1))
    with pytest.raises(GridplugError, match="reset"):
        simulation.step()
    simulation.reset()
    simulation.step()
    with pytest.raises(GridplugError, match="last step is complete"):
        simulation.step()


def test_context_manager_keeps_completed_steps_on_error(tmp_path):
    def run_one_step_and_fail():
        with Simulation(make_scenario(), tmp_path / "out.h5") as simulation:
            simulation.reset()
            simulation.step()
            raise KeyError

    with pytest.raises(KeyError):
        run_one_step_and_fail()
    results = gridplug.open_results(tmp_path / "out.h5")
    assert (results.status, len(results["grid/status"])) == ("failed", 1)


def test_unknown_backend_error_lists_installed_names():
    with pytest.raises(InputError, match=r"grid\.backend: 'bultin'.*Did you mean 'builtin'"):
        Simulation(make_scenario(grid={"backend": "bultin"}))
