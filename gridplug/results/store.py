"""Creation, locking and finalization of a results file.

During a run, the file is a small HDF5 header followed by the journal, which HDF5 ignores. When the
run finishes, a standard HDF5 file replaces it in one atomic rename. If the output exists already,
the journal is in `NAME.partial` instead, so the predecessor is intact until that rename.
"""

import io
import json
import platform
import uuid
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from gridplug.common.hdf5 import RESULTS_FORMAT
from gridplug.common.outputs import get_partial_path, lock_output, raise_if_exists, remove_file
from gridplug.errors import GridplugError, ResumeError
from gridplug.results.mapping import Results
from gridplug.results.storage.hdf5_writer import read_journal_contents, write_results
from gridplug.results.storage.journal import DiscardingJournalWriter, JournalWriter, iter_blocks
from gridplug.results.storage.journal_file import JOURNAL_START, JournalFile
from gridplug.results.storage.recorder import DiscardingRecorder, JournalContents, Recorder

_VERSIONED_PACKAGES = ("gridplug", "pandapower", "andes", "numpy", "scipy", "numba", "highspy")


class ResultsStore:
    """The destination of one run's records: a results file, a spooled temporary file, or none."""

    def __init__(
        self,
        recorder: Recorder,
        journal_file: JournalFile | None = None,
        path: Path | None = None,
        resources: ExitStack | None = None,
    ) -> None:
        """`resources` are released when a run with a `path` ends, or the store is collected."""
        self.recorder, self.path, self._journal_file = recorder, path, journal_file
        self._absolute_path = path.absolute() if path else None
        self._is_finished = False
        self._release_resources = weakref.finalize(self, resources.close) if resources else None

    @classmethod
    def create_empty(cls, path: Path | None, force: bool = False) -> Self:
        """Create a store for `path`, or in memory if None. `force` allows overwriting.

        No file is created or changed before the first `commit_block`, so a run whose plugins
        reject their settings leaves none.
        """
        with ExitStack() as resources:
            journal_path = None
            if path:
                resources.enter_context(lock_output(path))
                journal_path = partial_path = get_partial_path(path)
                raise_if_exists(path, force)
                raise_if_exists(partial_path, force)
                if not (partial_path.exists() or (path.exists() and path.stat().st_size)):
                    journal_path = path
            journal_file = JournalFile(journal_path)
            resources.callback(journal_file.close)
            recorder = Recorder(JournalWriter(journal_file.append_block))
            recorder.update_metadata(
                status="unfinished",
                run_id=uuid.uuid4().hex,
                created=datetime.now(UTC).isoformat(timespec="seconds"),
                versions=_get_versions(),
            )
            return cls(recorder, journal_file, path, resources.pop_all())

    @classmethod
    def create_discarding(cls) -> Self:
        """Create a store that keeps only `recorder.latest`. Its results have no keys."""
        return cls(DiscardingRecorder(DiscardingJournalWriter()))

    @classmethod
    def reopen_at_offset(cls, path: Path, end_offset: int) -> Self:
        """Continue the run of `path`, truncated at the `end_offset` from `read_last_checkpoint`."""
        with ExitStack() as resources:
            resources.enter_context(lock_output(path))
            if read_last_checkpoint(path)[2] != end_offset:
                raise ResumeError(f"{path}: another run has changed it since it was read")
            journal_file = JournalFile(find_latest_run_path(path))
            resources.callback(journal_file.close)
            journal_file.reopen_at_offset(end_offset)
            with journal_file.open_for_reading() as file:
                contents = read_journal_contents(file, JOURNAL_START)
            recorder = Recorder(JournalWriter(journal_file.append_block), contents)
            return cls(recorder, journal_file, path, resources.pop_all())

    @contextmanager
    def finalize_on_exit(self) -> Iterator[None]:
        """Convert the file to HDF5 after the block. If it raises, retain the committed steps."""
        try:
            yield
            self.recorder.journal.commit_block()
            self.recorder.contents.metadata["status"] = "finished"
            self._write_finished_file()
        except BaseException as error:
            # GeneratorExit means that an abandoned run is collected, possibly after its file.
            if not (self._is_finished or isinstance(error, GeneratorExit)):
                self._record_failure(error)
            raise
        finally:
            if self.path and self._release_resources:
                self._release_resources()

    def get_results(self) -> Results:
        """Return the results that have been committed so far."""
        journal_file, contents = self._journal_file, self.recorder.contents
        if self._is_finished and self._absolute_path:
            return Results(self._absolute_path, self.path)
        if journal_file is None or not journal_file.has_blocks:
            return Results.from_journal(io.BytesIO(), 0, contents)
        with journal_file.open_for_reading() as file:
            start_offset = journal_file.start_offset
            return Results.from_journal(file, start_offset, contents, journal_file.path)

    def _write_finished_file(self) -> None:
        journal_file, path = self._journal_file, self._absolute_path
        if not (journal_file and path):
            return
        journal_file.close()  # Windows cannot replace an open file.
        with (
            RESULTS_FORMAT.open_for_writing(path) as writer,
            journal_file.open_for_reading() as file,
        ):
            end_offset = write_results(file, JOURNAL_START, self.recorder.contents, writer)
            if end_offset != journal_file.end_offset:
                raise GridplugError(
                    f"{journal_file.path}: the journal is corrupt after byte {end_offset:,}; "
                    "use --resume to repeat the steps from there"
                )
        self._is_finished = True
        remove_file(get_partial_path(path))

    def _record_failure(self, error: BaseException) -> None:
        status = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
        self.recorder.journal.discard_records()
        self.recorder.update_metadata(status=status, error=str(error))
        if self._journal_file and self._journal_file.path != self.path:
            self._journal_file.remove_if_no_step()
        if self._journal_file and self._journal_file.has_blocks:
            with suppress(GridplugError):  # The original failure may be a full disk.
                self._journal_file.reopen_at_offset(self._journal_file.end_offset)
                self.recorder.journal.commit_block()


def find_latest_run_path(path: Path) -> Path:
    """Return the file of the unfinished run that will replace `path`, if any, or else `path`."""
    partial_path = get_partial_path(path)
    return partial_path if partial_path.exists() else path


def read_last_checkpoint(path: Path) -> tuple[dict[str, Any], dict[str, Any] | None, int]:
    """Return the metadata of the latest run of `path`, its last checkpoint, and the next offset."""
    path = find_latest_run_path(path)
    with RESULTS_FORMAT.open_for_reading(path) as reader:
        attributes = reader.read_attributes()
    if "journal_start" not in attributes:
        inputs = json.loads(attributes.get("inputs", "{}"))
        return {"status": "finished", "inputs": inputs}, None, 0
    contents, checkpoint, end_offset = JournalContents(), None, JOURNAL_START
    with path.open("rb") as file:
        for block in iter_blocks(file, JOURNAL_START):
            for message in block.messages:
                contents.apply_message(message)
                if message[0] == "checkpoint":
                    checkpoint, end_offset = message[1], block.end_offset
    return contents.metadata, checkpoint, end_offset


@cache
def _get_versions() -> dict[str, str]:
    package_versions = {name: version(name) for name in _VERSIONED_PACKAGES}
    return {"python": platform.python_version()} | package_versions
