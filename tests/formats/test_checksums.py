"""A damaged file raises `InputError`, or gives exactly its original contents."""

import h5py
import numpy as np
import pytest

import gridplug
from gridplug import InputError
from gridplug.learning import DataSet, Model
from gridplug.results.storage import reader
from gridplug.results.store import ResultsStore
from tests.helpers import make_scenario

VALUES = np.random.default_rng(0).normal(size=(30, 4))


def write_results(path):
    store = ResultsStore.create_empty(path)
    with store.finalize_on_exit():
        for step, row in enumerate(VALUES):
            store.recorder.add_record("p/array", step, row, "MW", list("abcd"))
            store.recorder.add_record("p/rows", step, [{"step": step}])


def read_results(path):
    results = gridplug.open_results(path)
    return [results.status, results.units, *(results[key].to_csv() for key in results)]


def write_model(path):
    Model("kind", {"a/b": VALUES, "c": 1.5}, ranges={"x": VALUES[:2]}, seed=3).write_file(path)


def read_model(path):
    return repr(vars(Model.load(path)))


def write_data_set(path):
    DataSet({"x": VALUES}, np.arange(30) // 10, {"x": ("MW", list("abcd"))}).write_file(path)


def read_data_set(path):
    return repr(vars(DataSet.read_file(path)))


@pytest.mark.parametrize(
    ("write_file", "read_file"),
    [(write_results, read_results), (write_model, read_model), (write_data_set, read_data_set)],
)
def test_random_damage_never_changes_contents_silently(tmp_path, write_file, read_file):
    path, rng, error_count = tmp_path / "file.h5", np.random.default_rng(1), 0
    write_file(path)
    original, expected = np.fromfile(path, np.uint8), read_file(path)
    for trial, offset in enumerate(rng.choice(np.flatnonzero(original), 60)):
        damaged = original.copy()
        if trial % 2:
            damaged[offset] ^= 1 << int(rng.integers(8))
        else:
            damaged[offset : offset + 64] = 0
        damaged.tofile(path)
        try:
            assert read_file(path) == expected
        except InputError:
            error_count += 1
    assert error_count > 40


def test_zeroed_values_are_detected_on_opening_or_in_large_file_on_reading(tmp_path, monkeypatch):
    path = tmp_path / "out.h5"
    gridplug.run(make_scenario(), path)
    with h5py.File(path, "r+") as h5:
        h5["grid/p_mw/values"][:] = 0
    message = r"out\.h5: .*checksum mismatch in 'grid/p_mw/values'"
    with pytest.raises(InputError, match=message):
        gridplug.open_results(path)
    monkeypatch.setattr(reader, "_MAX_EAGER_BYTES", 0)
    results = gridplug.open_results(path)
    assert len(results["grid/vm_pu"]) == 3
    with pytest.raises(InputError, match=message):
        results["grid/p_mw"]
    with pytest.raises(InputError, match=message):
        next(results.iter_chunks("grid/p_mw"))
