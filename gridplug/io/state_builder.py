"""Builds the `State` that the standalone functions work on."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gridplug.errors import InputError, prefix_errors
from gridplug.grid import Contingency, State
from gridplug.grid.editing import scale_ratings
from gridplug.grid.selection import apply_monitored_setting
from gridplug.io.cases.registry import read_grid
from gridplug.io.contingency_list import apply_contingency_setting

ContingencySource = str | Path | Sequence[Contingency] | None


def build_state(
    source: Any,
    *,
    rating_scale: float = 1.0,
    load_scale: float = 1.0,
    contingencies: ContingencySource = None,
    monitored: str | list[str] | None = None,
) -> State:
    """Return the state of a `State`, a `Grid`, a pandapower net, or a case file or name.

    `contingencies` is "n-1", "none", a table file or a list; None keeps the grid's list.
    """
    if not rating_scale > 0:
        raise InputError(f"rating_scale must be above 0, not {rating_scale}")
    if not 0 <= load_scale < math.inf:
        raise InputError(f"load_scale must be 0 or more, not {load_scale}")
    state = source if isinstance(source, State) else State.of(read_grid(source))
    grid = scale_ratings(state.grid, rating_scale)
    if isinstance(contingencies, str | Path):
        grid = grid.replace(listed_contingencies=None)
        grid = apply_contingency_setting(grid, str(contingencies), Path())
    elif contingencies is not None:
        grid = grid.replace(listed_contingencies=tuple(contingencies))
    if monitored is not None:
        with prefix_errors("monitored"):
            patterns = [monitored] if isinstance(monitored, str) else monitored
            grid = apply_monitored_setting(grid, patterns)
    if grid is not state.grid:
        state = state.replace(grid=grid)
    return state if load_scale == 1 else state.scale_loads(load_scale)
