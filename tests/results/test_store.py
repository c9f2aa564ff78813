"""Tests of recording values and reading them back."""

import h5py
import numpy as np
import pandas as pd
import pytest

import gridplug
from gridplug import InputError, PluginError, hookimpl
from gridplug.results.storage import hdf5_writer, reader
from gridplug.results.store import ResultsStore
from tests.helpers import make_scenario


class SequenceRecorder:
    def __init__(self, *values, **options):
        self.values, self.options = list(values), options

    @hookimpl
    def on_interval(self, run):
        run.record("x", self.values.pop(0), **self.options)


def record_and_read(*values, **options):
    plugin = SequenceRecorder(*values, **options)
    return gridplug.run(make_scenario(len(values)), plugins=[{"p": plugin}])["p/x"]


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ((1, 2), "int64"),
        ((1, 2.5, 3), "float64"),
        ((True, False), "bool"),
        (("a", "", "é"), "object"),
    ],
)
def test_record_preserves_scalar_dtype(values, dtype):
    series = record_and_read(*values, unit="MW")
    assert (series.tolist(), series.dtype, series.attrs["unit"]) == (list(values), dtype, "MW")
    assert series.index[1] == pd.Timestamp("2026-07-01T01:00Z")


def test_record_accepts_mappings_with_changing_ids():
    table = record_and_read({"a": 1}, {}, pd.Series({"b": 2.0, "a": 3.0}))
    assert table.fillna(-1).to_dict("list") == {"a": [1, -1, 3], "b": [-1, -1, 2]}


def test_record_copies_array():
    class BufferReuser:
        buffer = np.zeros(2)

        @hookimpl
        def on_interval(self, run):
            self.buffer += 1
            run.record("x", self.buffer, ids=["a", "b"])

    results = gridplug.run(make_scenario(), plugins=[{"p": BufferReuser()}])
    assert results["p/x"]["b"].tolist() == [1, 2, 3]


def test_record_concatenates_lists_of_dicts():
    table = record_and_read([], [{"id": "a", "mw": np.float32(2)}, {"id": "b", "mw": 3}], [])
    assert table.to_dict("list") == {"id": ["a", "b"], "mw": [2, 3]}
    assert table.index.hour.tolist() == [1, 1]
    assert record_and_read([], []).empty


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ((1, "a"), "was first a number, and is now text"),
        ((np.eye(2),), r"shape \(2, 2\)"),
        ((object(),), "cannot record"),
    ],
)
def test_record_raises_plugin_error_for_unsupported_value(values, cause):
    with pytest.raises(PluginError, match=cause):
        record_and_read(*values)


def test_write_results_is_independent_of_buffer_size(monkeypatch):
    values = [{"a": step, f"late{step // 20}": 1.5} for step in range(50)]
    expected = record_and_read(*values)
    monkeypatch.setattr(hdf5_writer, "_MAX_BUFFER_BYTES", 20_000)
    assert record_and_read(*values).equals(expected)
    monkeypatch.setattr(reader, "MAX_SPOOL_BYTES", 0)  # through an HDF5 file
    assert record_and_read(*values).equals(expected)


def test_results_in_memory_equal_those_in_file_and_are_not_shared(tmp_path):
    memory, file = (
        gridplug.run(make_scenario(), output, plugins=[{"p": SequenceRecorder([], [{"a": 1}], [])}])
        for output in (None, tmp_path / "out.h5")
    )
    modified = memory["grid/p_mw"]
    modified.iloc[0] = -1
    assert (memory.units, memory.shapes, memory.title) == (file.units, file.shapes, file.title)
    assert all(memory[key].equals(file[key]) for key in file if not key.startswith("timing/"))


def test_finished_file_is_self_describing_hdf5(tmp_path):
    results = gridplug.run(make_scenario(seed=4), tmp_path / "out.h5")
    with h5py.File(tmp_path / "out.h5") as h5:
        assert h5.attrs["format_version"] == 1
        assert h5["grid/p_mw"].attrs["unit"] == "MW"
        assert h5["grid/p_mw/ids"].asstr()[:].tolist() == ["gen:1", "gen:2"]
        assert h5["grid/p_mw/values"][:].tolist() == [[75, 75]] * 3
    assert results.scenario["seed"] == 4
    assert results.versions["numpy"] == np.__version__
    assert [path.name for path in tmp_path.iterdir()] == ["out.h5"]
    with pytest.raises(KeyError, match="Did you mean 'grid/vm_pu'"):
        results["grid/vm"]


def test_results_raise_after_file_is_replaced(tmp_path):
    first = gridplug.run(make_scenario(), tmp_path / "out.h5")
    gridplug.run(make_scenario(1), tmp_path / "out.h5", force=True)
    with pytest.raises(InputError, match="another run has replaced it"):
        first["grid/status"]


def test_open_results_rejects_newer_truncated_and_foreign_files(tmp_path):
    path = tmp_path / "out.h5"
    gridplug.run(make_scenario(), path)
    data = path.read_bytes()
    with h5py.File(path, "r+") as h5:
        h5.attrs["format_version"] = 99
    with pytest.raises(InputError, match="a newer gridplug wrote it"):
        gridplug.open_results(path)
    path.write_bytes(data[: len(data) // 2])
    with pytest.raises(InputError, match=r"out\.h5: truncated or corrupt HDF5 file"):
        gridplug.open_results(path)
    h5py.File(path, "w").close()
    with pytest.raises(InputError, match="not a gridplug results file"):
        gridplug.open_results(path)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("y", 1.0, None), "unit must be a string, not None"),
        (("x", 1.0, 5), "unit must be a string, not 5"),
        (("x", 1.0, "kW"), "was first in the unit 'MW', and is now in 'kW'"),
        (("y", 1.0, "M\0W"), "contains a NUL"),
        (("y", {"NORTH\0": 1.0}), "contains a NUL"),
        (("y", [1.0], "", ["\ud800"]), "surrogate"),
        (("y", [1.0, 2.0], "", ("a", None)), "id must be a string, not None"),
        (("y", [1.0, 2.0], "", ["a", "a"]), "contains 'a' more than once"),
        (("y", [1.0, 2.0], "", "ab"), "ids must be a sequence of strings"),
        (("y", 1j), "cannot record"),
    ],
)
def test_invalid_record_fails_only_its_shadow(tmp_path, arguments, cause):
    class Observer:
        @hookimpl
        def on_interval(self, run):
            run.record("x", 1.0, "MW")
            run.record(*arguments)

    plugins = {"p": {"use": Observer, "shadow": True}}
    results = gridplug.run(make_scenario(), tmp_path / "out.h5", plugins=plugins)
    assert (results.status, len(results["grid/status"]), "p/y" in results) == ("finished", 3, False)
    assert cause in results["p/failures"].error.iloc[0]


def test_unusual_values_and_metadata_remain_readable():
    store = ResultsStore.create_empty(None)
    store.recorder.update_metadata(title="a\0b\ud800")
    store.recorder.add_record("p/rows", 0, [{"\ud800": np.longdouble(2), "n": 10**30, "z": 1j}])
    store.recorder.add_record("p/large", 0, 2**63 - 1)
    store.recorder.add_record(
        "p/masked", 0, np.ma.array([1, 2], mask=[0, 1]), "", np.array(["a", "b"])
    )
    store.recorder.journal.commit_block()
    results = store.get_results()
    assert results.title == "ab?"
    assert results["p/rows"].to_dict("records") == [{"?": 2.0, "n": str(10**30), "z": "1j"}]
    assert results["p/large"].tolist() == [2.0**63]
    assert results["p/masked"].fillna(-1).to_dict("records") == [{"a": 1, "b": -1}]


def test_discarding_store_keeps_same_latest_values_and_no_results():
    stores, buffer = (ResultsStore.create_empty(None), ResultsStore.create_discarding()), np.ones(2)
    for store in stores:
        with store.finalize_on_exit():
            for index, value in enumerate(
                [1.5, "text", buffer, {"a": 1}, [{"a": np.int8(1)}], None]
            ):
                store.recorder.add_record(f"p/x{index}", 0, value)
    buffer += 1
    assert repr(stores[0].recorder.latest) == repr(stores[1].recorder.latest)
    assert (stores[1].get_results().status, list(stores[1].get_results())) == ("finished", [])


@pytest.mark.parametrize(
    "values",
    [
        (1, 2, True, 2**60, 3),
        (True, False, 2),
        ("a", "é", "a\0\ud800\n"),
        ([{"a": 1.0}], [], [{"a": "x", "b": None}], [{"a": "\ud800"}], [{1: [2]}], [{}]),
        (np.zeros(2), np.arange(4.0)[::2], np.arange(2)),
    ],
)
def test_repeated_record_matches_first_record_of_same_value(values):
    def record_values(values):
        store = ResultsStore.create_empty(None)
        with store.finalize_on_exit():
            for step, value in enumerate(values):
                store.recorder.add_record("p/x", step, value, "", ids)
        return store.recorder.latest["p/x"], pd.DataFrame(store.get_results()["p/x"])

    ids = ("a", "b") if isinstance(values[0], np.ndarray) else None
    for count in range(2, len(values) + 1):
        latest, table = record_values(values[:count])
        expected_latest, expected = record_values(values[count - 1 : count])
        assert repr(latest) == repr(expected_latest)
        assert latest is not values[count - 1] or not isinstance(latest, list | np.ndarray)
        rows = table[table.index.asi8 == count - 1][expected.columns]
        assert rows.isna().values.tolist() == expected.isna().values.tolist()
        assert (rows.dropna(axis=1).values == expected.dropna(axis=1).values).all()
