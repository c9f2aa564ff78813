"""Exchanges the subscriptions and publications of a scenario's `[federation]`."""

import math
import re

import numpy as np

from gridplug.common.entry_points import load_entry_point
from gridplug.common.text import suggest_name
from gridplug.common.timebase import SECOND_NS, format_timestamp
from gridplug.errors import GridplugError, InputError
from gridplug.grid import Grid, State
from gridplug.io.federation import Federate, FederationSettings
from gridplug.io.time_series import TimeSeries
from gridplug.results.storage.recorder import Recorder
from gridplug.scenario.profile_mapping import build_profile_block

_MIN_VALID_VALUE = -1e48  # HELICS converts a non-numeric value to -1e49


class FederationExchange:
    def __init__(self, settings: FederationSettings, grid: Grid, start_ns: int) -> None:
        self._settings, self._start_ns = settings, start_ns
        units = {column: _get_expected_unit(column, grid) for column in settings.subscribe}
        self.federate: Federate = load_entry_point("gridplug.federation", "helics")(settings, units)
        """A context manager that joins and leaves the federation."""
        self._publications = {}
        for name, source in settings.publish.items():
            if not (match := re.fullmatch(r"([^\[\]]+)(?:\[(.+)\])?", source)):
                raise ValueError(
                    f"'{source}' is not a result key such as grid/unserved_mw or grid/vm_pu[bus:4]"
                )
            self._publications[name] = match[1], match[2]

    def apply_subscriptions(self, state: State) -> State:
        """Wait until the federation reaches `state.time_ns`, and apply its values as profiles."""
        values = self.federate.receive_values((state.time_ns - self._start_ns) / SECOND_NS)
        for column, value in values.items():
            if not _MIN_VALID_VALUE < value < math.inf:
                name, timestamp = self._settings.subscribe[column], format_timestamp(state.time_ns)
                raise GridplugError(f"HELICS: {name} is not a number at {timestamp}")
        time_ns = np.array([state.time_ns])
        columns = {name: TimeSeries(time_ns, np.array([value])) for name, value in values.items()}
        block = build_profile_block(state, columns, state.time_ns, state.step_ns, 1)
        return state.replace(**{name: array[0] for name, array in block._asdict().items()})

    def publish_results(self, recorder: Recorder) -> None:
        """Publish the latest record of each configured result."""
        layouts = recorder.contents.layouts
        for name, (key, column) in self._publications.items():
            location, layout = f'federation.publish."{name}"', layouts.get(key)
            if layout is None or layout.shape == "table":
                hint = suggest_name(key, layouts.keys() - {key})
                raise InputError(f"{location}: the step recorded no value named '{key}'.{hint}")
            value = recorder.latest[key]
            if column is not None:
                if column not in layout.ids:
                    hint = suggest_name(column, layout.ids)
                    raise InputError(f"{location}: {key} has no column '{column}'.{hint}")
                value = value[layout.ids.index(column)]
            if not isinstance(value, str):
                value = np.asarray(value, float) if np.ndim(value) else float(value)
            self.federate.publish_value(name, value)


def _get_expected_unit(column: str, grid: Grid) -> str:
    """Return the unit of the profile column `column`, whose element must be in `grid`."""
    if column == "load_scale":
        return ""
    if column.endswith("/q_mvar"):
        grid.find_element(column.removesuffix("/q_mvar"), "load")
        return "MVAR"
    grid.find_element(column, "load", "unit")
    return "MW"
