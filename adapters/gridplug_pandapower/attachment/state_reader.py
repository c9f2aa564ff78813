"""Incremental conversion of a net that the user modifies between steps."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np

from gridplug import State
from gridplug.common.arrays import Floats
from gridplug.errors import prefix_errors
from gridplug.grid import Grid
from gridplug_pandapower.attachment.change_detection import INDEX_CHANGED, ChangeDetector
from gridplug_pandapower.conversion.branches import BRANCH_TABLES
from gridplug_pandapower.conversion.element_table import ElementTable
from gridplug_pandapower.conversion.injections import (
    COST_TABLES,
    LOAD_TABLES,
    UNIT_TABLES,
    open_injection_table,
    read_power,
    read_unit_inputs,
)
from gridplug_pandapower.conversion.notes import iter_dispatch_notes
from gridplug_pandapower.conversion.reader import (
    ACTIVE_DEVICE_TABLES,
    ElementType,
    NetReader,
    SlackSchedule,
    get_net_name,
)
from gridplug_pandapower.conversion.shunts import SHUNT_TABLES
from gridplug_pandapower.private_api import Net

T = TypeVar("T")

_MONITORED_TABLES = dict.fromkeys(
    (
        "bus",
        *BRANCH_TABLES,
        *UNIT_TABLES,
        *LOAD_TABLES,
        *SHUNT_TABLES,
        *COST_TABLES,
        *ACTIVE_DEVICE_TABLES,
    )
)
_TRANSFORMER_TABLES = ("bus", "trafo", "trafo3w")
# The columns that affect only the State, not the Grid.
_STATE_COLUMNS = {
    *("p_mw", "q_mvar", "scaling", "ps_mw", "qs_mvar", "pn_mech_mw", "loading_percent"),
    *("min_p_mw", "max_p_mw", "p_a_mw", "p_b_mw", "p_c_mw", "q_a_mvar", "q_b_mvar", "q_c_mvar"),
}


class NetStateReader:
    """Reads the `State` of a net. The `Grid` object is reused while only set-points change."""

    def __init__(self, net: Net, step_ns: int, add_note: Callable[[str], None]) -> None:
        self._net, self._step_ns, self._add_note = net, step_ns, add_note
        self.net_reader = NetReader(net, get_net_name(net))
        self.needs_model_rebuild = False
        """Set after a change that a recycled power flow ignores. The caller clears it."""
        self._change_detector = ChangeDetector(net, _MONITORED_TABLES)
        self._change_detector.detect_changes()
        self._stale_tables: set[str] = set()
        self._is_tap_table_stale = False
        self._system_bases = net["sn_mva"], net["f_hz"]
        self._rebuild_base_state(previous_grid=None)

    @property
    def grid(self) -> Grid:
        return self._base_state.grid

    def read_state(self, time_ns: int) -> State:
        """Return the unsolved state of the net, with the timestamp `time_ns`."""
        changes = self._change_detector.detect_changes()
        if self._system_bases != (system_bases := (self._net["sn_mva"], self._net["f_hz"])):
            self._system_bases, changes["bus"] = system_bases, {INDEX_CHANGED}
        if changes:
            self._apply_changes(changes)
        load_mw, load_mvar = self._load_columns
        p_mw, p_min_mw, p_max_mw = self._unit_columns
        return self._base_state.replace(
            time_ns=time_ns,
            load_mw=load_mw,
            load_mvar=load_mvar,
            p_min_mw=p_min_mw,
            p_max_mw=p_max_mw,
            q_set_mvar=self._q_set_mvar,
            p_set_mw=self._slack_schedule.balance_set_points(p_mw, load_mw),
        )

    def _apply_changes(self, changes: dict[str, set[str]]) -> None:
        grid_changed = False
        for table_name, columns in changes.items():
            self._stale_tables.add("bus" if INDEX_CHANGED in columns else table_name)
            grid_changed |= table_name == "shunt" or not columns <= _STATE_COLUMNS
            if table_name in _TRANSFORMER_TABLES and columns - {"tap_pos", "in_service"}:
                self._is_tap_table_stale = True
            self.needs_model_rebuild |= table_name == "line" or "in_service" in columns
        if not grid_changed and not changes.keys().isdisjoint(LOAD_TABLES):
            self._update_loads()
        if not grid_changed and not changes.keys().isdisjoint(UNIT_TABLES):
            self._update_units()
            # A narrower limit affects only the State, so an availability profile keeps the Grid.
            (_, p_min_mw, p_max_mw), units = self._unit_columns, self.grid.units
            widened = (p_max_mw > units.p_max_mw) | (p_min_mw < units.p_min_mw)
            grid_changed = bool((widened & units.dispatchable & self._base_state.unit_on).any())
        if grid_changed:
            self.net_reader.invalidate_tables(self._stale_tables)
            self._rebuild_base_state(self.grid)
            self._stale_tables.clear()

    def _rebuild_base_state(self, previous_grid: Grid | None) -> None:
        new_grid = self.net_reader.read_grid()
        if previous_grid and not self._is_tap_table_stale:
            new_grid = _reuse_tap_table(previous_grid, new_grid)
        self._is_tap_table_stale = False
        grid = new_grid if previous_grid is None else _reuse_tables(previous_grid, new_grid)
        if previous_grid is None or grid.units is not previous_grid.units:
            for note in iter_dispatch_notes(self._net, grid):
                self._add_note(f"{grid.name}: {note}")
        state = State.of(new_grid, step_ns=self._step_ns).replace(grid=grid)
        # pandapower de-energizes an island without a slack, even if it has generators.
        unit_island = state.topology.island[grid.units.bus]
        slack_islands = unit_island[state.unit_on & grid.units.reference]
        self._base_state = state.with_units_on(np.isin(unit_island, slack_islands))
        self._slack_schedule = SlackSchedule(self._base_state)
        self._update_loads()
        self._update_units()

    def _update_loads(self) -> None:
        in_service = self.grid.loads.in_service
        self._load_columns = [
            column * in_service for column in self._read_columns("load", read_power, 2)
        ]

    def _update_units(self) -> None:
        p_mw, *limits_mw, self._q_set_mvar = self._read_columns("unit", read_unit_inputs, 4)
        limits_mw = [np.where(self.grid.units.dispatchable, limit, p_mw) for limit in limits_mw]
        unit_on = self._base_state.unit_on
        self._unit_columns = [np.where(unit_on, column, 0.0) for column in (p_mw, *limits_mw)]

    def _read_columns(
        self,
        element_type: ElementType,
        read_table: Callable[[ElementTable], Sequence[Floats]],
        column_count: int,
    ) -> Sequence[Floats]:
        """Concatenate the columns that `read_table` returns for the tables of `element_type`."""
        table_names = self.net_reader.converted[element_type]
        with prefix_errors(self.grid.name):
            tables = [
                read_table(open_injection_table(self._net, name, element_type == "unit"))
                for name in table_names
            ]
        if len(tables) == 1:
            return tables[0]
        return [np.concatenate([*(table[i] for table in tables), ()]) for i in range(column_count)]


def _reuse_tap_table(previous: Grid, new: Grid) -> Grid:
    """Keep the branch parameters by tap position, which are slow to compute."""
    if previous.taps is None or new.taps is None:
        return new
    taps = new.taps.replace(lazy_values=previous.taps.lazy_values)
    if _reuse_if_equal(previous.taps, taps, "position", "branch") is taps:
        return new
    return new.replace(taps=_reuse_if_equal(previous.taps, taps))


def _reuse_tables(previous: Grid, new: Grid) -> Grid:
    """Return `new` with each table of `previous` that differs only in columns of the `State`.

    Caches are keyed by table identity, so they remain valid.
    """
    units = new.units.replace(costs=_reuse_if_equal(previous.units.costs, new.units.costs))
    switches = _reuse_if_equal(previous.switches, new.switches)
    # Switching derives the status of a branch from the grid, so there it must be current.
    state_columns = ["in_service"] if switches is previous.switches else []
    grid = new.replace(
        switches=switches,
        shunts=_reuse_if_equal(previous.shunts, new.shunts),
        buses=_reuse_if_equal(previous.buses, new.buses),
        branches=_reuse_if_equal(previous.branches, new.branches, *state_columns),
        units=_reuse_if_equal(previous.units, units, "p_mw", "q_mvar"),
        loads=_reuse_if_equal(previous.loads, new.loads, "p_mw", "q_mvar"),
    )
    return _reuse_if_equal(previous, grid)


def _reuse_if_equal(previous: Any, new: T, *ignored_fields: str) -> T:
    """Return the dataclass `previous` if it equals `new` outside `ignored_fields`, else `new`."""
    names = (field.name for field in fields(previous) if field.name not in ignored_fields)
    is_unchanged = all(_is_equal(getattr(previous, name), getattr(new, name)) for name in names)
    return previous if is_unchanged else new


def _is_equal(first: Any, second: Any) -> bool:
    if first is second:
        return True
    if isinstance(first, np.ndarray):
        return np.array_equal(first, second, equal_nan=True)
    return first == second
