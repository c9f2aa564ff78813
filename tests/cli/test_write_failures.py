"""A full disk at any write of a command keeps the previous output, and gives a one-line error."""

import errno
import io
import itertools
import os
import shutil
from pathlib import Path

import pytest

import gridplug
from gridplug.common.hdf5_streams import DeferredErrorStream
from gridplug.learning import DataSet, Model
from gridplug.results.store import ResultsStore
from gridplug.workflows import sweep
from tests.helpers import write_scenario

PLUGIN = """
from gridplug import hookimpl
class Constant:
    @hookimpl
    def on_train(self, kit):
        data = kit.label(lambda sample: {"x": sample.state.load_mw}, kit.sample(3))
        kit.save("constant", {"x": data["x"]}, inputs=data, scores={})
"""
TRAIN = "train day.toml constant --set plugins.constant.use=constant.py --workers 1"
COMMANDS = {
    "run": "run day.toml -o out/day.h5",
    "train": f"{TRAIN} -o out/model.h5 --keep-data out/data.h5",
    "report": "report input.h5 -o out/day.html",
    "export": "export input.h5 -o out",
    "parquet": "export input.h5 -o out --format parquet",
    "sweep": "sweep day.toml --seeds 1 -o out",
}


class WriteFailure:
    """Fails the write operation `failing_index` in `directory`, and every later data write."""

    def __init__(self, patch, directory, failing_index):
        self.count, self.failing_index = 0, failing_index
        open_path, replace_file, sync_file = Path.open, os.replace, os.fsync

        def open_file(path, mode="r", *arguments, **options):
            if mode in ("r", "rb") or directory not in path.absolute().parents:
                return open_path(path, mode, *arguments, **options)
            self.count_operation()
            return FailingFile(open_path(path, mode, *arguments, **options), self)

        patch.setattr(Path, "open", open_file)
        patch.setattr(os, "fsync", lambda fd: (self.count_operation(), sync_file(fd)))
        patch.setattr(os, "replace", lambda *paths: (self.count_operation(), replace_file(*paths)))

    def count_operation(self, is_data=False):
        index, self.count = self.count, self.count + 1
        if index == self.failing_index or (is_data and index > self.failing_index):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


class FailingFile:
    """Counts only some of the writes after the fourth, since HDF5 makes hundreds for each file."""

    def __init__(self, file, failure):
        self._file, self._failure, self._write_count = file, failure, 0

    def write(self, data):
        self._write_count += 1
        try:
            if self._write_count in (1, 2, 3, 4, 16, 64, 256):
                self._failure.count_operation(is_data=True)
        except OSError:
            self._file.write(bytes(data)[: len(data) // 2])
            raise
        return self._file.write(data)

    def __getattr__(self, name):
        return getattr(self._file, name)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._file.close()


def run_cases_in_process(cases, scheduler, worker_count):
    for case in cases:
        case.error, _ = sweep._run_case(case, case.output_path)
        yield case


def write_input_results(path, value):
    store = ResultsStore.create_empty(path, force=True)
    with store.finalize_on_exit():
        store.recorder.add_record("grid/unserved_mw", 0, value, f"{value} MW")
        store.recorder.update_metadata(title=str(value))


def read_files(directory):
    return {path.name: path.is_file() and path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize(("error", "expected"), [(None, b"ab\0\0"), (OSError(), bytes(4))])
def test_stream_fills_unread_bytes_with_zeros(error, expected):
    stream, buffer = DeferredErrorStream(io.BytesIO(b"ab")), bytearray(b"\xff" * 4)
    stream.error = error
    stream.readinto(buffer)
    assert buffer == expected


@pytest.mark.parametrize("name", COMMANDS)
def test_failed_write_keeps_previous_output(cli, tmp_path, monkeypatch, name):
    monkeypatch.setattr(sweep, "_run_cases", run_cases_in_process)
    (tmp_path / "constant.py").write_text(PLUGIN)
    write_scenario(tmp_path, steps=1)
    write_input_results(tmp_path / "input.h5", 1.0)
    command, directory = COMMANDS[name].split(), tmp_path / "out"
    assert cli(*command)[0] == 0
    previous = read_files(directory)
    write_scenario(tmp_path, "[profiles]\n", steps=2)
    write_input_results(tmp_path / "input.h5", 2.0)

    for index in itertools.count():
        with monkeypatch.context() as patch:
            failure = WriteFailure(patch, directory, index)
            exit_code, _, stderr = cli(*command, "--force")
        if failure.count <= index:
            break
        lines = [line for line in stderr.splitlines() if not line.startswith("Loading plugin")]
        assert (exit_code, len(lines)) == (1, 1), stderr
        assert "not enough disk space" in lines[0]
        for file_name, data in read_files(directory).items():
            if data == previous.get(file_name):
                continue
            # The only other files are complete outputs that precede the failed one, and a journal.
            path = directory / file_name
            if file_name.endswith(".partial"):
                assert gridplug.open_results(path).status != "finished"
            elif name == "train":
                assert (file_name, len(DataSet.read_file(path)["x"])) == ("data.h5", 3)
            else:
                assert (name, len(gridplug.open_results(path)["grid/status"])) == ("sweep", 2)
        assert set(previous) <= set(os.listdir(directory))
        shutil.rmtree(directory)
        directory.mkdir()
        for file_name, data in previous.items():
            (directory / file_name).write_bytes(data)
    assert (exit_code, index >= 4) == (0, True)
    assert set(os.listdir(directory)) == set(previous)
    if name == "train":
        assert Model.load(directory / "model.h5").kind == "constant"
