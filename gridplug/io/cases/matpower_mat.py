"""Reads the case struct of a MATLAB `.mat` file."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy.io import loadmat
from scipy.io.matlab import mat_struct

from gridplug.common.arrays import Floats
from gridplug.errors import InputError
from gridplug.io.cases.matpower_fields import CaseField, CaseFields

_VERSION_1_COLUMN_COUNTS = {"gen": 10, "branch": 11}
"""Further columns hold results in version 1, and limits in version 2."""


def read_mat_fields(path: Path) -> CaseFields:
    """Return the fields of the struct that has a bus table, or else the file's variables."""
    try:
        variables = _read_hdf5(path) if h5py.is_hdf5(path) else _read_level_5(path)
    except Exception as error:  # SciPy raises many exception classes for a damaged file.
        raise InputError(f"{path}: the file is not a readable MAT-file: {error}") from None
    names = [
        name for name, value in variables.items() if isinstance(value, dict) and "bus" in value
    ]
    if len(names) > 1 and "mpc" not in names:
        raise InputError(
            f"{path}: the file has the cases {', '.join(names)}; name one of them mpc."
        )
    if names:
        variables = variables["mpc" if "mpc" in names else names[0]]
    elif "version" not in variables:
        for name in variables.keys() & _VERSION_1_COLUMN_COUNTS.keys():
            if isinstance(variables[name], np.ndarray):
                variables[name] = variables[name][:, : _VERSION_1_COLUMN_COUNTS[name]]
    return {name: CaseField(path, name, _convert_value(value)) for name, value in variables.items()}


def _read_level_5(path: Path) -> dict[str, Any]:
    def unpack_struct(value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.size == 1:
            struct = value.flat[0]
            if isinstance(struct, mat_struct):
                return {name: x for name, x in vars(struct).items() if not name.startswith("_")}
        return value

    variables = loadmat(path, struct_as_record=False)
    return {name: unpack_struct(x) for name, x in variables.items() if not name.startswith("__")}


def _read_hdf5(path: Path) -> dict[str, Any]:
    """Read the numeric arrays of a version 7.3 file, which stores them transposed."""

    def read_group(group: h5py.Group, depth: int) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name in group:
            if name.startswith("#") or not isinstance(group.get(name, getlink=True), h5py.HardLink):
                continue
            if isinstance(item := group[name], h5py.Group):
                values[name] = read_group(item, depth - 1) if depth else {}
            elif item.attrs.get("MATLAB_empty"):
                values[name] = np.empty((0, 0))
            elif item.dtype.kind in "fiu" and not item.external:
                values[name] = item[()].T
        return values

    with h5py.File(path) as file:
        return read_group(file, 1)


def _convert_value(value: Any) -> Floats | list[list[str]]:
    """Return a real matrix or rows of strings. Any other value is a one-string placeholder."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "fiubc" and value.ndim == 2 and not value.imag.any():
            return value.real.astype(float)
        if value.dtype.kind == "U":
            return [[text.strip()] for text in value.ravel().tolist()]
        if value.dtype.kind == "O" and value.ndim == 2:
            rows = value.T if len(value) == 1 else value
            return [["".join(map(str, np.ravel(cell))).strip() for cell in row] for row in rows]
    return [[type(value).__name__]]
