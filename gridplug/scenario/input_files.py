"""Lists the files that a scenario references, and relocates them for a remote worker."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gridplug.scenario.loader import ScenarioFile, copy_tables, validate_scenario


def list_input_files(scenario: ScenarioFile) -> list[Path]:
    """Return the existing files that `scenario` references, without duplicates.

    Every string value is tested as a path relative to `scenario.base_directory`. If `grid.case`
    is a directory, its CSV files are included, as is the data file of a COMTRADE record.
    """
    values: list[Any] = []
    copy_tables(scenario.tables, values.append)
    base_directory = scenario.base_directory
    paths = [base_directory / value for value in values if isinstance(value, str | Path)]
    case = scenario.settings.grid and scenario.settings.grid.case
    if isinstance(case, str | Path) and case and os.path.isdir(directory := base_directory / case):
        # The time series of RTS-GMLC are in a sibling of its SourceData directory.
        root = directory / ".." if directory.name.lower() == "sourcedata" else directory
        paths += [path for path in sorted(root.rglob("*")) if path.suffix.lower() == ".csv"]
    if (recording := scenario.settings.recording) and recording.is_comtrade:
        paths += [(base_directory / str(recording.file)).with_suffix(s) for s in (".dat", ".DAT")]
    existing = (Path(os.path.normpath(path)) for path in paths if os.path.isfile(path))
    return list(dict.fromkeys(existing))


def relocate_scenario(
    scenario: ScenarioFile, contents: Mapping[Path, bytes], root: Path
) -> ScenarioFile:
    """Write `contents`, keyed by absolute path, under `root`. Return a scenario that uses them."""

    def relocate_path(path: Path) -> Path:
        return root.joinpath(*path.parts[1:])

    def relocate_value(value: Any) -> Any:
        if isinstance(value, str | Path) and os.path.isabs(value):
            path = relocate_path(Path(value))
            return str(path) if path.exists() else value
        return value

    for path, data in contents.items():
        relocate_path(path).parent.mkdir(parents=True, exist_ok=True)
        relocate_path(path).write_bytes(data)
    base_directory = relocate_path(scenario.base_directory)
    base_directory.mkdir(parents=True, exist_ok=True)
    tables = copy_tables(scenario.tables, relocate_value)
    return validate_scenario(scenario.label, base_directory, tables)
