"""Opens a PMU source. A file is parsed by its source, and `cleaning` converts it to samples."""

from collections.abc import Callable, Generator
from pathlib import Path

from gridplug.contract.pmu import PmuSample, Stream
from gridplug.errors import prefix_errors
from gridplug.io.recordings.cleaning import build_samples
from gridplug.io.recordings.live_source import iter_live_samples
from gridplug.io.recordings.table_source import read_table_recording
from gridplug.io.settings import RecordingSettings


def open_recording(
    settings: RecordingSettings, base_directory: Path, label: str, add_note: Callable[[str], None]
) -> Generator[PmuSample, None, None]:
    """Return the frames of a file, which is validated now, or of a stream, which connects later.

    `label` names the scenario in errors. The caller closes the generator.
    """
    if settings.file is None:
        return iter_live_samples(settings, add_note)
    with prefix_errors(f"{label}: recording.file"):
        return read_recording(base_directory / settings.file, settings, add_note)[1]


def read_recording(
    path: Path, settings: RecordingSettings, add_note: Callable[[str], None]
) -> tuple[Stream, Generator[PmuSample, None, None]]:
    """Read and validate the entire file. Return its stream and its unique frames in time order."""
    if settings.is_comtrade:
        from gridplug.io.recordings.comtrade_source import read_comtrade_recording  # loads SciPy

        recording = read_comtrade_recording(path, settings, add_note)
    else:
        recording = read_table_recording(path, settings, add_note)
    return build_samples(recording, settings.f_hz, add_note)
