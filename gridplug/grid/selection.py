"""Selection of elements by id pattern or voltage level."""

import operator
import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from itertools import filterfalse
from typing import Any

import numpy as np

from gridplug.errors import InputError
from gridplug.grid.model import ElementType, Grid, normalize_id

_VOLTAGE_LEVEL_PATTERN = re.compile(r"(?P<operator>>=|<=|>|<|)(?P<kv>\d+\.?\d*)kv")
_COMPARISONS: dict[str, Callable[..., Any]] = {
    "": np.isclose,
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
}


def select_elements(grid: Grid, pattern: str, *element_types: ElementType) -> list[str]:
    """Return the ids that match `pattern`: an id, or a glob with `*` and `?`.

    Searches the tables of `element_types`. Raises `InputError` if nothing matches.
    """
    if not {"*", "?"} & set(pattern):
        element_type, indices = grid.find_element(pattern, *element_types)
        return [grid.tables[element_type].ids[index] for index in indices]
    normalized_pattern = normalize_id(pattern)
    matches = [
        element_id
        for element_type in element_types
        for element_id in grid.tables[element_type].ids
        if fnmatchcase(element_id.lower(), normalized_pattern)
    ]
    if not matches:
        raise InputError(f"no {' or '.join(element_types)} of {grid.name} matches '{pattern}'.")
    return matches


def is_monitor_file(selector: str) -> bool:
    """Return whether `selector` is the path of a PSS/E monitored element file."""
    return selector.lower().endswith(".mon")


def apply_monitored_setting(grid: Grid, selectors: Sequence[str]) -> Grid:
    """Return `grid` with only the branches monitored that match one of `selectors`.

    A selector is "all", an id, a glob, or a voltage level such as "380 kV" or ">= 220 kV".
    The path of a `.mon` file is left to `apply_monitor_files`.
    """
    branches, vn_kv = grid.branches, grid.buses.vn_kv
    monitored = np.zeros(len(branches), bool)
    for selector in filterfalse(is_monitor_file, selectors):
        normalized = normalize_id(selector)
        if level := _VOLTAGE_LEVEL_PATTERN.fullmatch(normalized):
            bus_matches = _COMPARISONS[level["operator"]](vn_kv, float(level["kv"]))
            branch_matches = bus_matches[branches.from_bus] | bus_matches[branches.to_bus]
            if not branch_matches.any():
                levels = ", ".join(f"{kv:g}" for kv in np.unique(vn_kv))
                raise InputError(f"no branch is at '{selector}'. The levels are {levels} kV.")
            monitored |= branch_matches
        else:
            branch_ids = select_elements(grid, "*" if normalized == "all" else selector, "branch")
            monitored[[branches.rows[branch_id][0] for branch_id in branch_ids]] = True
    return grid.replace(branches=branches.replace(monitored=monitored))
