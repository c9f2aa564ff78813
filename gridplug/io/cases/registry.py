"""Selection of the case reader by source type."""

import os
from pathlib import Path
from typing import Any

from gridplug.common.entry_points import load_entry_point
from gridplug.common.files import raise_if_larger
from gridplug.errors import InputError
from gridplug.grid import Grid
from gridplug.io.cases.case import Case

MAX_FILE_BYTES = 200_000_000
_ENTRY_POINT_GROUP = "gridplug.case_readers"
_PICKLE_SUFFIXES = {".p", ".pkl", ".pickle"}


def read_case(source: Any) -> Case:
    """Read the grid, profiles and notes of `source`, which is as in `read_grid`."""
    if isinstance(source, Grid):
        return Case(source)
    if not isinstance(source, str | os.PathLike):
        return load_entry_point(_ENTRY_POINT_GROUP, "pandapower_net")(source)
    path = Path(source)
    try:
        if isinstance(source, str) and source.isidentifier() and not path.is_dir():
            return load_entry_point(_ENTRY_POINT_GROUP, "pandapower_network_name")(source)
        return _read_path(path)
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror}.") from None


def read_grid(source: Any) -> Grid:
    """Read a network case as a `Grid`.

    `source` is a pandapower net, the name of a function in `pandapower.networks`, an RTS-GMLC
    directory, or the path of a MATPOWER `.m` or `.mat`, PSS/E `.raw`, or pandapower `.json` or
    `.xlsx` file. A `Grid` is returned unchanged. Code in a file is never executed.

    Raises `InputError`, with the file, the location and the cause, if the case is invalid.
    """
    return read_case(source).grid


def _read_path(path: Path) -> Case:
    # The imports are deferred, so that each format loads only the libraries that it needs.
    suffix = path.suffix.lower()
    raise_if_larger(path, MAX_FILE_BYTES)
    if path.is_dir():
        from gridplug.io.cases.rts_gmlc import read_rts_gmlc

        return read_rts_gmlc(path)
    if suffix in (".m", ".mat"):
        from gridplug.io.cases.matpower import read_matpower

        return read_matpower(path)
    if suffix == ".raw":
        from gridplug.io.cases.psse import read_raw

        return read_raw(path)
    if suffix == ".json":
        return load_entry_point(_ENTRY_POINT_GROUP, "pandapower_json")(path)
    if suffix == ".xlsx":
        return load_entry_point(_ENTRY_POINT_GROUP, "pandapower_excel")(path)
    if suffix in _PICKLE_SUFFIXES:
        raise InputError(
            f"{path}: pickle files are not read, because loading one can execute arbitrary code. "
            "If you trust the file, load it yourself and save it with pandapower.to_json."
        )
    raise InputError(
        f"{path}: a case is a MATPOWER .m or .mat file, a pandapower .json or .xlsx file, "
        "a PSS/E .raw file, an RTS-GMLC directory or the name of a function in pandapower.networks."
    )
