"""The return value of every case reader, and the decoding of case files."""

from dataclasses import dataclass
from pathlib import Path

from gridplug.common.files import read_text
from gridplug.grid.model import Grid, SourceModel
from gridplug.io.time_series import TimeSeries

# Latin-1 decodes any bytes. The syntax and the numbers of a case are ASCII, so comments in another
# encoding, such as GBK or Shift JIS, are harmless.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]


@dataclass(frozen=True, eq=False)
class Case:
    """A grid, with the profiles that its source contains."""

    grid: Grid
    actual: dict[str, TimeSeries] | None = None
    """Actual values, keyed like the columns of a profile file."""
    forecast: dict[str, TimeSeries] | None = None
    """Forecast values, with the same keys as `actual`."""
    notes: tuple[str, ...] = ()
    """The assumptions that the reader made and the data that it ignored."""
    source_model: SourceModel | None = None
    """The model for a backend that calls the simulator. `grid` has it only if it is required."""

    def add_source_model(self, grid: Grid, backend: str, start_ns: int) -> Grid:
        """Return `grid` with the source model, if the case requires it or `backend` uses it."""
        source = self.source_model or grid.source_model
        if source is None or not (source.required_for or source.backend == backend):
            return grid
        return grid.replace(source_model=source._replace(start_ns=start_ns))


def read_case_text(path: Path) -> str:
    """Decode the file at `path`, with line feeds as line endings and no byte-order mark."""
    return read_text(path, _ENCODINGS)
