"""Evaluates the models' initial values, and reports the limits that they violate."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gridplug import Grid
from gridplug.common.arrays import Floats
from gridplug_andes.device_tables import DeviceTable
from gridplug_andes.model_catalog import compile_expression
from gridplug_andes.models import get_model

if TYPE_CHECKING:
    from gridplug.dynamics.settings import DynamicsSettings

ModelValues = dict[str, dict[str, Floats]]
"""Arrays by model and by the name of a parameter or constant."""

EXPRESSION_GLOBALS = {
    "__builtins__": {},
    "Indicator": lambda condition: condition * 1.0,
    "Abs": np.abs,
    "atan2": np.arctan2,
    "pi": np.pi,
    **{name: getattr(np, name) for name in ("sin", "cos", "sqrt", "log")},
}
_REPORTING_TOLERANCE_PU = 1e-5
_OVERLOAD_TOLERANCE_PU = 1e-9


def evaluate_expression(expression: str, values: Mapping[str, Any]) -> Any:
    """Evaluate an expression of a model with NumPy."""
    return eval(compile_expression(expression), EXPRESSION_GLOBALS, values)


def compute_constants(tables: Mapping[str, DeviceTable]) -> ModelValues:
    """Return the parameters and all constants of `tables`, which are in initialization order."""
    values_by_model: ModelValues = {}
    for name, table in tables.items():
        model, values = get_model(name), dict(table.parameters)
        zeros = np.zeros(len(table.elements))
        for key, service in model.services_ext.items():
            units = table.links[service.indexer.name]
            values[key] = zeros.copy()
            for source, source_values in values_by_model.items():
                if get_model(source).group == service.model and service.src in source_values:
                    source_units = tables[source].elements
                    rows = np.minimum(np.searchsorted(source_units, units), len(source_units) - 1)
                    is_linked = source_units[rows] == units
                    np.copyto(values[key], source_values[service.src][rows], where=is_linked)
        for key, expression in model.constants.items():
            values[key] = zeros + evaluate_expression(expression, values)
        values_by_model[name] = values
    return values_by_model


class LimitCheck(NamedTuple):
    failure: str
    """The reason why the window cannot start, or empty."""
    is_equilibrium: bool
    """False if a unit starts above its `p_max_mw`, to which it then returns."""


class LimitChecker:
    """Reports the violated limits of a run's windows. Each limit of each unit is noted once."""

    def __init__(self, settings: "DynamicsSettings", add_note: Callable[[str], None]) -> None:
        self._widens, self._add_note = settings.initial_limits == "widen", add_note
        self._noted: set[tuple[str, int]] = set()

    def check_limits(
        self, grid: Grid, tables: Mapping[str, DeviceTable], values_by_model: ModelValues
    ) -> LimitCheck:
        """Check the result of `compute_constants(tables)`."""
        widened: dict[tuple[str, int], str] = {}
        overloaded: dict[tuple[str, int], str] = {}
        is_equilibrium = True
        for name, table in tables.items():
            values = values_by_model[name]
            for limit, effective in get_model(name).widened_limits.items():
                is_widened = np.abs(values[effective] - values[limit]) > _REPORTING_TOLERANCE_PU
                for row in is_widened.nonzero()[0]:
                    unit, label = int(table.elements[row]), f"{name} {limit.removesuffix('_used')}"
                    widened[label, unit] = (
                        f"{label} of {grid.units.ids[unit]} from {values[limit][row]:.5g} "
                        f"to {values[effective][row]:.5g}"
                    )
            if "p_max" in values:
                # A governor from a DYR file may allow more than the unit's p_max_mw.
                excess_pu = values["p0"] - values["p_max"]
                if "tm0" in values:
                    excess_pu = np.minimum(excess_pu, values["tm0"] - values["p_limit"])
                is_equilibrium &= bool((excess_pu <= _OVERLOAD_TOLERANCE_PU).all())
                for row in (excess_pu > _REPORTING_TOLERANCE_PU).nonzero()[0]:
                    unit, ratio = int(table.elements[row]), excess_pu[row]
                    overloaded["p_max_mw", unit] = (
                        f"{grid.units.ids[unit]} by {ratio:.3%} of its rating"
                    )
        if not self._widens:
            violations = [
                *widened.values(),
                *(f"p_max_mw of {text}" for text in overloaded.values()),
            ]
            failure = f"the initial state needs wider limits: {'; '.join(violations)}"
            return LimitCheck(failure if violations else "", is_equilibrium)
        self._note_once("Dynamic windows widen these limits to the initial values", widened)
        self._note_once(
            "These units start a dynamic window above p_max_mw, and return to it", overloaded
        )
        return LimitCheck("", is_equilibrium)

    def _note_once(self, heading: str, descriptions: dict[tuple[str, int], str]) -> None:
        if unreported := [text for key, text in descriptions.items() if key not in self._noted]:
            self._noted.update(descriptions)
            self._add_note(f"{heading}: {'; '.join(unreported)}.")
