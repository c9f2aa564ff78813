import random

import numpy as np
import pytest
from typer.testing import CliRunner

from gridplug import Dispatch, InputError, PluginError, ShedLoad, Trip, hookimpl
from gridplug.cli import app
from gridplug.host.specs import list_installed_plugins
from gridplug.testing import check, make_grid, run_conformance_cases, triangle
from gridplug.testing.conformance_cases import CONFORMANCE_CASES

SHIPPED_PLUGINS = [
    name for name, entry in list_installed_plugins().items() if entry.dist.name == "gridplug"
]


def run_cases_by_title(plugin, **arguments):
    return {result.title: result for result in run_conformance_cases(plugin, **arguments)}


@pytest.mark.parametrize("name", SHIPPED_PLUGINS)
def test_shipped_plugins_conform(name):
    settings = {"horizon_h": 6} if name == "reserve" else {}
    results = run_cases_by_title(list_installed_plugins()[name].load(), settings=settings).values()
    assert [result for result in results if result.outcome in ("failed", "note")] == []


def test_cases_reach_their_conditions():
    observed = set()

    class ConditionRecorder:
        @hookimpl
        def on_interval(self, state):
            conditions = {
                "diverged": state.status == "diverged",
                "islands": state.topology.n_islands == 2 and state.energized.all(),
                "deficit": state.unserved_mw.any(),
                "surplus": state.load_mw.sum() < state.grid.units.p_min_mw.sum(),
                "unit out": not state.unit_available.all(),
            }
            observed.update(name for name, is_present in conditions.items() if is_present)

        @hookimpl
        def on_pmu_sample(self, sample):
            conditions = {
                "deep dip": sample.f_coi_hz < 59 and sample.stream.state,
                "rise": sample.f_coi_hz > 60.3,
                "fault": sample.vm_pu.max() < 0.8,
                "gap": sample.missed,
                "recording": sample.stream.state is None,
            }
            observed.update(name for name, is_present in conditions.items() if is_present)

    assert len(run_cases_by_title(ConditionRecorder)) == len(CONFORMANCE_CASES) + 2
    assert len(observed) == 10


def test_misspelled_hook_error_suggests_name():
    class Marked:
        @hookimpl
        def on_dispach(self, state): ...

    class Unmarked:
        @hookimpl
        def on_start(self): ...

        def on_intreval(self, state): ...

    with pytest.raises(PluginError, match=r"'on_dispach'\. Did you mean 'on_dispatch'"):
        check(Marked)
    with pytest.raises(PluginError, match="Name it on_interval and put @hookimpl above it"):
        check(Unmarked)


def test_unbalanced_dispatch_fails_once_with_hint():
    class WithLosses:
        @hookimpl
        def on_dispatch(self, state):
            range_mw = state.p_max_mw - state.p_min_mw
            remaining_mw = 1.02 * state.demand_mw.sum() - state.p_min_mw.sum()
            return Dispatch(state.p_min_mw + range_mw * remaining_mw / range_mw.sum())

    with pytest.raises(PluginError, match=r"unbalanced.* Make p_mw sum to") as error_info:
        check(WithLosses)
    assert str(error_info.value).count("unbalanced") == 1


def test_dispatch_ignoring_islands_fails_only_island_case():
    class Copperplate:
        @hookimpl
        def on_dispatch(self, state):
            range_mw = state.p_max_mw - state.p_min_mw
            fraction = (state.demand_mw.sum() - state.p_min_mw.sum()) / range_mw.sum()
            return Dispatch(state.p_min_mw + fraction * range_mw) if 0 <= fraction <= 1 else None

    [failed] = [v for v in run_conformance_cases(Copperplate) if v.outcome == "failed"]
    assert failed.title == "two islands"
    assert "state.topology.island" in failed.message


@pytest.mark.parametrize("draw", [random.random, np.random.rand])
def test_unseeded_random_numbers_fail(draw):
    class Recording:
        @hookimpl
        def on_interval(self, run):
            run.record("value", draw())

    class Acting:
        @hookimpl
        def on_pmu_sample(self, sample):
            return [ShedLoad(fraction=draw() / 100)] if sample.f_coi_hz < 59.3 else []

    for plugin in (Recording, Acting):
        with pytest.raises(PluginError, match=r"same seed.* Draw random numbers from run\.rng"):
            check(plugin)


def test_run_rng_and_duration_records_pass():
    class Seeded:
        @hookimpl
        def on_interval(self, run):
            run.record("value", run.rng.random())
            run.record("solve_s", random.random(), unit="s")

    assert {result.outcome for result in run_conformance_cases(Seeded)} == {"ok"}


def test_limitations_within_contract_are_notes():
    class Limited:
        @hookimpl
        def on_start(self, run):
            self.units, self.solver = len(run.grid.units), object()

        @hookimpl
        def on_dispatch(self): ...

        @hookimpl
        def on_pmu_sample(self): ...

    results = run_cases_by_title(Limited, grid=triangle())
    assert "its attribute 'solver'" in results["ordinary steps"].message
    assert results["two islands"].outcome == "skipped"
    assert results["a recording, which has no grid"].outcome == "skipped"
    assert results["on_dispatch"].outcome == "note"
    assert "failed" not in {result.outcome for result in results.values()}


def test_grid_specific_plugin_passes_on_its_grid():
    class Switching:
        @hookimpl
        def on_interval(self):
            return [Trip("branch:8")]

    with pytest.raises(PluginError, match="--grid"):
        check(Switching)
    check(Switching, grid=make_grid([(1, 2, 0.1, 99)] * 8, [(1, 90, 9), (2, 90, 9)], {2: 50}))


def test_check_rejects_object():
    with pytest.raises(InputError, match="pass the class"):
        check(object())


SET_ORDER = """
from gridplug import hookimpl

class First:
    def __init__(self, ordered: bool = False):
        self.ordered = ordered

    @hookimpl
    def on_finish(self, run):
        names = {f"load:{n}" for n in range(50)}
        run.record("order", " ".join(sorted(names) if self.ordered else names))
"""


def test_check_command_detects_set_order(tmp_path):
    path = tmp_path / "first.py"
    path.write_text(SET_ORDER)
    failed = CliRunner().invoke(app, ["check", str(path)])
    assert "FAILED   the same results on the same seed" in failed.stdout
    assert "sort a set" in str(failed.exception)
    passed = CliRunner().invoke(app, ["check", str(path), "--set", "ordered=true"])
    assert passed.exit_code == 0
    assert passed.stdout.endswith("satisfies the contract.\n")
