"""The `[whatif]` screen: disturbances that are simulated from a step without affecting the run."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gridplug.common.timebase import SECOND_NS
from gridplug.contract.actions import Trip
from gridplug.contract.disturbances import Disturbance, Fault
from gridplug.dynamics.relay import RelayStages
from gridplug.dynamics.window import WindowSimulator
from gridplug.grid import Contingency, Grid, State
from gridplug.security.clearing_time import find_critical_clearing_times
from gridplug.security.whatif_settings import WhatIfSettings

_METRICS = ("nadir_hz", "rocof_hz_per_s", "lowest_vm_pu", "recovery_vm_pu", "damping_ratio")


class _ScreeningCase(NamedTuple):
    name: str
    contingency: Contingency
    disturbances: list[Disturbance]

    def is_applicable(self, state: State) -> bool:
        """Return false if every element that the case disconnects is already out."""
        branches, units = list(self.contingency.branches), list(self.contingency.units)
        is_connected = state.branch_on[branches].any() or state.unit_on[units].any()
        return bool(is_connected) or not (branches or units)


class DynamicScreen:
    def __init__(self, settings: WhatIfSettings, grid: Grid) -> None:
        self._settings = settings
        if settings.relay:
            RelayStages(settings.relay, grid.f_hz)  # validates the thresholds before the run
        self._cases: list[_ScreeningCase] = []
        for contingency in _resolve_trips(settings.trip, grid):
            ids = [grid.branches.ids[index] for index in contingency.branches]
            ids += [grid.units.ids[index] for index in contingency.units]
            trips: list[Disturbance] = [Trip(element) for element in ids]
            self._cases.append(_ScreeningCase(f"trip {contingency.name}", contingency, trips))
        for element in settings.fault:
            element_type, indices = grid.find_element(element, "bus", "branch")
            element_id = grid.tables[element_type].ids[indices[0]]
            fault = Fault(element_id, settings.duration_ns / SECOND_NS)
            contingency = Contingency(element, (indices[0],) if element_type == "branch" else ())
            self._cases.append(_ScreeningCase(f"fault {element_id}", contingency, [fault]))

    def simulate_cases(self, state: State, simulator: WindowSimulator) -> list[dict[str, Any]]:
        """Return the `whatif/screen` record of each case that applies to `state`."""
        settings, records = self._settings, []
        cases = [case for case in self._cases if case.is_applicable(state)]
        windows = simulator.simulate_batch(state, [c.disturbances for c in cases], settings.relay)
        for case, window in zip(cases, windows, strict=True):
            # A solver failure carries no information about the grid.
            has_metrics = window.outcome != "failed"
            record = {
                "event": case.name,
                "lost_mw": state.p_mw[list(case.contingency.units)].sum(),
                **{name: getattr(window, name) if has_metrics else np.nan for name in _METRICS},
            }
            if settings.relay:
                record["shed_mw"] = window.shed_mw
            if settings.clearing_time:
                record["critical_clearing_s"] = np.nan
            records.append(record | {"outcome": window.outcome, "detail": window.detail})
        if settings.clearing_time:
            faults = {
                index: event
                for index, case in enumerate(cases)
                for event in case.disturbances
                if isinstance(event, Fault)
            }
            times_s = find_critical_clearing_times(
                [*faults.values()],
                lambda trials: simulator.simulate_batch(state, trials, settings.relay),
            )
            for index, time_s in zip(faults, times_s, strict=True):
                records[index]["critical_clearing_s"] = time_s
        return records


def _resolve_trips(entries: list[str], grid: Grid) -> Iterator[Contingency]:
    for entry in entries:
        if entry == "units":
            for index, unit_id in enumerate(grid.units.ids):
                yield Contingency(unit_id, units=(index,))
        elif entry == "contingencies":
            yield from grid.contingencies
        elif matches := [case for case in grid.listed_contingencies or () if case.name == entry]:
            yield from matches
        else:
            element_type, indices = grid.find_element(entry, "unit", "branch")
            if element_type == "branch":
                yield Contingency(entry, branches=tuple(indices))
            else:
                yield Contingency(entry, units=tuple(indices))
