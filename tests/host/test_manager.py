"""Plugin loading, call order and failure handling."""

from pathlib import Path

import numpy as np
import pytest

import gridplug
from gridplug import Dispatch, InputError, PluginError, Reserve, ShedLoad, hookimpl
from tests.helpers import (
    FixedDispatch,
    MeritOrderDispatch,
    StateObserver,
    make_scenario,
    write_scenario,
)


def test_run_calls_hooks_in_step_order_and_list_order():
    calls = []

    class CallLogger:
        @hookimpl
        def on_start(self, run):
            calls.append(f"start {run.name}")

        @hookimpl
        def on_reserve(self, run, state):
            calls.append(f"reserve {run.name}")
            return Reserve(np.zeros(2)) if run.name == "b" else None

        @hookimpl
        def on_dispatch(self, run, state):
            calls.append(f"dispatch {run.name} {state.status}")
            return MeritOrderDispatch().on_dispatch(state)

        @hookimpl
        def on_interval(self, run, state):
            calls.append(f"interval {run.name} {state.status}")

        @hookimpl
        def on_finish(self, run):
            calls.append(f"finish {run.name}")

    gridplug.run(
        make_scenario(steps=1), plugins={"z": CallLogger(), "b": CallLogger(), "m": CallLogger()}
    )
    assert calls == [
        *("start z", "start b", "start m", "reserve z", "reserve b", "dispatch z unsolved"),
        *("interval z ok", "interval b ok", "interval m ok", "finish z", "finish b", "finish m"),
    ]


def test_dispatch_records_cost_imbalance_and_overload():
    results = gridplug.run(make_scenario(steps=1), plugins=[MeritOrderDispatch()])
    assert results["merit_order_dispatch/p_mw"].iloc[0].to_dict() == {"gen:1": 150, "gen:2": 0}
    assert results["merit_order_dispatch/energy_cost"].iloc[0] == 1500
    # With either line to the load lost, the other carries all 150 MW on its 100.
    assert results["merit_order_dispatch/worst_overload_mw"].iloc[0] == pytest.approx(50)
    assert results["grid/p_from_mw"].iloc[0].tolist() == pytest.approx([50, 100, 50])


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        (Dispatch([100, 40]), "10 MW below the demand of 150"),
        (Dispatch([250, -100]), "gen:1 is 250, outside its limits of 0 to 200"),
        (Dispatch([150, np.nan]), "gen:2 is nan"),
        (Dispatch([150]), "one value for each of the 2 units"),
        (Dispatch({"gen:11": 150}), "Did you mean 'gen:1'"),
        (Dispatch([0, 0], shed_mw=[200]), "shed_mw of load:3 is 200"),
        ([150, 0], "return gridplug.Dispatch"),
        (lambda state: 1 / 0, "raised ZeroDivisionError"),
        (lambda state: state.load_mw.fill(0), "read-only"),
    ],
)
def test_invalid_result_error_names_plugin_hook_and_time(result, cause):
    with pytest.raises(
        PluginError, match="'mine', on_dispatch at 2026-07-01T00:00:00Z"
    ) as error_info:
        gridplug.run(make_scenario(), plugins={"mine": FixedDispatch(result)})
    assert cause in str(error_info.value)


def test_failed_run_keeps_completed_steps(tmp_path):
    failing_plugin = FixedDispatch(
        lambda state: Dispatch([150, 0] if state.time.hour < 2 else [0, 0])
    )
    with pytest.raises(PluginError, match="T02:00"):
        gridplug.run(make_scenario(), tmp_path / "out.h5", plugins=[failing_plugin])
    results = gridplug.open_results(tmp_path / "out.h5")
    assert (results.status, len(results["grid/status"]), len(results["fixed_dispatch/p_mw"])) == (
        "failed",
        2,
        2,
    )
    assert "unbalanced" in results.error


def test_shadow_is_recorded_and_scored_but_not_applied():
    plugins = {
        "expensive": {"use": FixedDispatch(Dispatch([50, 100])), "shadow": True},
        "unbalanced": {"use": FixedDispatch(Dispatch([140, 0])), "shadow": True},
        "broken": {"use": FixedDispatch(lambda state: 1 / 0), "shadow": True},
        "sheds": {"use": StateObserver({0: [ShedLoad(fraction=0.5)]}), "shadow": True},
        "merit": MeritOrderDispatch(),
    }
    results = gridplug.run(make_scenario(), plugins=plugins)
    assert (results["grid/p_mw"]["gen:1"] == 150).all()
    assert results["sheds/actions"]["mw"].tolist() == [75]
    assert results["broken/failures"]["error"].str.contains("ZeroDivisionError").sum() == 3
    assert results["unbalanced/failures"]["error"].str.contains("unbalanced").all()
    scores = results.scores
    assert scores.loc[("expensive", "cost gap"), "mean"] == pytest.approx(
        100 * (3500 - 1500) / 1500
    )
    assert scores.loc[("unbalanced", "imbalance"), "worst"] == pytest.approx(10)
    assert scores.loc[("merit", "cost gap"), "worst"] == 0
    assert scores.loc[("merit", "time"), "count"] == 3


class RandomRecorder:
    @hookimpl
    def on_interval(self, run):
        run.record("draw", run.rng.random())
        run.record("latest", run.latest("a/draw", -1))


def test_run_context_has_separate_seeded_rng_and_shared_records():
    alone = gridplug.run(make_scenario(seed=5), plugins={"a": RandomRecorder()})
    both = gridplug.run(
        make_scenario(seed=5), plugins={"b": RandomRecorder(), "a": RandomRecorder()}
    )
    other_seed = gridplug.run(make_scenario(seed=6), plugins={"a": RandomRecorder()})
    draws = alone["a/draw"].tolist()
    assert both["a/draw"].tolist() == draws != other_seed["a/draw"].tolist()
    assert both["b/draw"].tolist() != draws
    assert both["b/latest"].tolist() == [-1, *draws[:2]]


class Misspelled:
    @hookimpl
    def on_dispach(self, state): ...


class Unmarked:
    def on_interval(self, state): ...


class WrongArgument:
    @hookimpl
    def on_interval(self, net): ...


class Defaulted:
    @hookimpl
    def on_interval(self, state, run=None): ...


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        (Misspelled, "Did you mean 'on_dispatch'"),
        (Unmarked, "Put @hookimpl above it"),
        (WrongArgument, "no argument 'net'; its arguments are state, forecast, run"),
        (Defaulted, "with no default"),
        (object(), "no @hookimpl method"),
    ],
)
def test_uncallable_hook_raises_plugin_error(plugin, message):
    with pytest.raises(PluginError, match=message):
        gridplug.run(make_scenario(), plugins=[plugin])


PLUGIN_SOURCE = """
from pathlib import Path
from gridplug import hookimpl

class Tagger:
    def __init__(self, level: float = 1.0, table: Path | None = None):
        self.level, self.table = level, table

    @hookimpl
    def on_start(self, run):
        run.record("level", self.level)
        run.record("table", str(self.table))
"""


def test_file_plugin_settings_are_validated_and_paths_resolved(tmp_path, capsys):
    (tmp_path / "tag.py").write_text(PLUGIN_SOURCE)
    path = write_scenario(tmp_path, '[plugins.tag]\nuse = "tag.py"\nlevel = 3\ntable = "t.csv"')
    results = gridplug.run(path)
    assert results["tag/level"].tolist() == [3.0]
    assert Path(results["tag/table"].iloc[0]) == tmp_path / "t.csv"
    assert str(tmp_path / "tag.py") in capsys.readouterr().err
    with pytest.raises(InputError, match=r"plugins.tag.levl: unknown key. Did you mean 'level'"):
        gridplug.run(path, overrides={"plugins.tag.levl": 2})
    with pytest.raises(InputError, match=r"plugins.tag.level: must be a valid number"):
        gridplug.run(path, overrides={"plugins.tag.level": "high"})


def test_open_results_does_not_import_plugins(tmp_path):
    (tmp_path / "tag.py").write_text(PLUGIN_SOURCE)
    gridplug.run(write_scenario(tmp_path, '[plugins.tag]\nuse = "tag.py"'), tmp_path / "out.h5")
    (tmp_path / "tag.py").write_text("raise SystemExit")
    assert gridplug.open_results(tmp_path / "out.h5")["tag/level"].iloc[0] == 1


@pytest.mark.parametrize("name", ["grid", "timing", "a/b"])
def test_reserved_or_invalid_instance_name_raises(name):
    with pytest.raises(InputError, match="instance name"):
        gridplug.run(make_scenario(), plugins={name: MeritOrderDispatch()})


def test_objects_of_one_class_get_unique_names():
    results = gridplug.run(make_scenario(), plugins=[RandomRecorder(), RandomRecorder()])
    assert {"random_recorder/draw", "random_recorder_2/draw"} <= set(results)


def test_uncalled_hook_adds_note():
    class FrameListener:
        @hookimpl
        def on_pmu_sample(self):
            return None

    plugins = {"first": MeritOrderDispatch, "second": MeritOrderDispatch, "listens": FrameListener}
    notes = gridplug.run(make_scenario(), plugins=plugins).notes
    assert [note.partition(",")[0] for note in notes] == [
        "listens: on_pmu_sample is not called",
        "second: on_dispatch was never called",
    ]
    assert gridplug.run(make_scenario(), plugins=None).notes == []


def test_integer_id_error_names_plugin_line():
    class IntegerTrip:
        @hookimpl
        def on_interval(self):
            return [gridplug.Trip(1)]

    with pytest.raises(PluginError, match=r"Trip takes an id .* not 1 \(.*test_manager.py, line"):
        gridplug.run(make_scenario(), plugins=[IntegerTrip])


@pytest.mark.parametrize(
    ("events", "message"),
    [
        ({"trip": "gen:1"}, r"write \[\[events\]\]"),
        ([{"at": "2026-07-01T01:00Z", "trip": 3}], "must be an id in quotes"),
        ([{"at": "2026-07-01T01:00Z", "trip": "north"}], "That is the name of 'gen:2'"),
    ],
)
def test_invalid_event_error_shows_syntax(events, message):
    grid = gridplug.testing.triangle()
    named = grid.replace(units=grid.units.replace(names=("South", "North")))
    with pytest.raises(InputError, match=message):
        gridplug.run(make_scenario(grid={"case": named}, events=events))
