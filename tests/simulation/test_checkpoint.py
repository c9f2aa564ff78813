"""A run that is killed, interrupted or output_path of disk space resumes to the same results."""

import signal
import subprocess
import sys
from collections import Counter, defaultdict, deque

import numpy as np
import pandas as pd
import pytest

import gridplug
from gridplug import InputError, hookimpl
from gridplug.host.plugin_state import decode_value, encode_value
from gridplug.simulation import checkpoint
from tests.helpers import MeritOrderDispatch, make_scenario, write_profile, write_scenario

RANDOM_WALK_SOURCE = """
import os, signal
from collections import deque
from gridplug import ShedLoad, hookimpl

class Walker:
    def __init__(self):
        self._position, self.recent = 0.0, deque(maxlen=3)

    @hookimpl
    def on_start(self, run):
        run.record("started", 1)

    @hookimpl
    def on_interval(self, state, run):
        if os.environ.get("STOP_AT") == str(state.time.hour):
            os.kill(os.getpid(), int(os.environ["SIGNAL"]))
        self._position += run.rng.normal()
        self.recent.append(self._position)
        run.record("mean", sum(self.recent) + run.latest("walker/mean", 0.0))
        return [ShedLoad(fraction=0.01)]
"""
TABLES = """
[profiles]
actual = "p.csv"
[[events]]
at = 2026-07-01T00:30:00Z
trip = "branch:1"
[[events]]
at = 2026-07-01T07:00:00Z
restore = "all"
[plugins.walker]
use = "walker.py"
"""


@pytest.fixture
def scenario_path(tmp_path):
    (tmp_path / "walker.py").write_text(RANDOM_WALK_SOURCE)
    write_profile(tmp_path / "p.csv", load_scale=np.linspace(0.5, 1, 10))
    return write_scenario(tmp_path, TABLES, steps=10)


def assert_same(results, expected):
    assert set(results) == set(expected)
    for key in expected:
        if not key.startswith("timing/") and not key.endswith(("/iterations", "/start", "/lps")):
            pd.testing.assert_frame_equal(
                pd.DataFrame(results[key]), pd.DataFrame(expected[key]), atol=1e-7
            )


def run_command(*arguments, **options):
    return subprocess.run(
        [sys.executable, "-m", "gridplug", *map(str, arguments)],
        capture_output=True,
        text=True,
        **options,
    )


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(
    ("stop", "code", "status"), [("SIGKILL", -9, "unfinished"), ("SIGINT", 1, "interrupted")]
)
def test_killed_run_keeps_steps_and_resumes(scenario_path, monkeypatch, stop, code, status):
    output_path = scenario_path.with_suffix(".h5")
    with monkeypatch.context() as patch:
        patch.setenv("STOP_AT", "5")
        patch.setenv("SIGNAL", str(int(getattr(signal, stop))))
        process = run_command(
            "run",
            scenario_path,
            "-o",
            output_path,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    assert process.returncode == code
    assert "Traceback" not in process.stderr
    partial_results = gridplug.open_results(output_path)
    assert (
        partial_results.status,
        len(partial_results["grid/status"]),
        len(partial_results["walker/mean"]),
    ) == (status, 5, 5)
    assert_same(gridplug.run(scenario_path, output_path, resume=True), gridplug.run(scenario_path))


class Stop(BaseException):
    pass


def stop_after(steps):
    def raise_at_step(completed_count, _):
        if completed_count == steps:
            raise Stop

    return raise_at_step


def test_resume_does_not_note_hook_called_before_interruption(tmp_path, monkeypatch):
    class LateDispatch(MeritOrderDispatch):
        @hookimpl
        def on_dispatch(self, state):
            return super().on_dispatch(state) if state.time.hour else None

    monkeypatch.setattr(checkpoint, "MIN_INTERVAL_S", 0.0)
    monkeypatch.setattr(checkpoint, "MAX_TIME_FRACTION", np.inf)
    scenario_path, output_path = write_scenario(tmp_path, steps=4), tmp_path / "output_path.h5"
    with pytest.raises(Stop):
        gridplug.run(
            scenario_path,
            output_path,
            plugins=[LateDispatch, MeritOrderDispatch],
            progress=stop_after(2),
        )
    resumed = gridplug.run(
        scenario_path, output_path, plugins=[LateDispatch, MeritOrderDispatch], resume=True
    )
    assert len(resumed["merit_order_dispatch/p_mw"]) == 1
    assert not any("never called" in note for note in resumed.notes)


def test_truncated_file_opens_and_resumes(scenario_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "MIN_INTERVAL_S", 0.0)
    monkeypatch.setattr(checkpoint, "MAX_TIME_FRACTION", np.inf)
    output_path, expected = scenario_path.with_suffix(".h5"), gridplug.run(scenario_path)
    with pytest.raises(Stop):
        gridplug.run(scenario_path, output_path, progress=stop_after(9))
    data = output_path.read_bytes()
    for size in np.random.default_rng(0).integers(16384, len(data), 8):
        output_path.write_bytes(data[:size])
        partial_results = gridplug.open_results(output_path)
        assert (
            len(
                {
                    len(partial_results[key])
                    for key in ("grid/vm_pu", "walker/mean")
                    if key in partial_results
                }
            )
            <= 1
        )
        assert_same(gridplug.run(scenario_path, output_path, resume=True), expected)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a file-size limit")
def test_full_disk_keeps_steps_and_resumes(scenario_path):
    import resource

    output_path, expected = scenario_path.with_suffix(".h5"), gridplug.run(scenario_path)
    process = run_command(
        "run",
        scenario_path,
        "-o",
        output_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (25_000, 25_000)),
    )
    assert process.returncode == 1
    assert "not enough disk space to write" in process.stderr
    assert "Traceback" not in process.stderr
    assert 0 < len(gridplug.open_results(output_path)["grid/status"]) < 10
    assert_same(gridplug.run(scenario_path, output_path, resume=True), expected)


@pytest.mark.parametrize(
    ("file", "old", "new", "changed_input"),
    [
        ("day.toml", "T07", "T08", "its settings"),
        ("p.csv", ",1.0", ",0.9", "its profiles"),
        ("triangle.m", "3 1 90", "3 1 91", "its case"),
        ("walker.py", "0.01", "0.02", "plugin 'walker'"),
    ],
)
def test_resume_with_changed_input_raises_and_keeps_file(
    scenario_path, file, old, new, changed_input
):
    output_path = scenario_path.with_suffix(".h5")
    with pytest.raises(Stop):
        gridplug.run(scenario_path, output_path, progress=stop_after(4))
    before = output_path.read_bytes()
    (scenario_path.parent / file).write_text(
        (scenario_path.parent / file).read_text().replace(old, new)
    )
    with pytest.raises(InputError, match=f"has changed since that run, in {changed_input}"):
        gridplug.run(scenario_path, output_path, resume=True)
    assert output_path.read_bytes() == before


def test_resume_leaves_finished_file_unchanged(scenario_path):
    output_path = scenario_path.with_suffix(".h5")
    gridplug.run(scenario_path, output_path)
    before = output_path.read_bytes()
    assert gridplug.run(scenario_path, output_path, resume=True).status == "finished"
    with pytest.raises(InputError, match="exists already"):
        gridplug.run(scenario_path, output_path)
    assert output_path.read_bytes() == before


class IteratorCounter:
    def __init__(self):
        self._counter = iter(range(100))

    @hookimpl
    def on_interval(self, run):
        run.record("n", next(self._counter))


class SavingCounter(IteratorCounter):
    def save_state(self):
        return {"remaining": self._counter.__length_hint__()}

    def load_state(self, state):
        self._counter = iter(range(100 - state["remaining"], 100))


def test_resume_needs_serializable_state_or_save_state(tmp_path):
    for plugin in (IteratorCounter, SavingCounter):
        with pytest.raises(Stop):
            gridplug.run(
                make_scenario(5),
                tmp_path / plugin.__name__,
                plugins={"p": plugin()},
                progress=stop_after(3),
            )
    with pytest.raises(
        InputError, match="plugin 'p' was not saved, because its attribute '_counter'"
    ):
        gridplug.run(
            make_scenario(5),
            tmp_path / "IteratorCounter",
            plugins={"p": IteratorCounter()},
            resume=True,
        )
    resumed = gridplug.run(
        make_scenario(5), tmp_path / "SavingCounter", plugins={"p": SavingCounter()}, resume=True
    )
    assert resumed["p/n"].tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    "value",
    [
        {1: (2.5, None), "a": [{"b"}], (1, 2): float("inf")},
        deque([1, 2], maxlen=2),
        defaultdict(list, a=[1]),
        Counter("aab"),
        np.float32(0.1),
        np.arange(6).reshape(2, 3).T,
        np.zeros((0, 2), bool),
    ],
)
def test_decode_value_restores_types(value):
    import json

    assert repr(decode_value(json.loads(json.dumps(encode_value(value))))) == repr(value)
