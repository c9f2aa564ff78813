"""Model selection and default parameters for each unit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gridplug.common.text import suggest_name
from gridplug.errors import InputError, prefix_errors
from gridplug.grid import Grid

if TYPE_CHECKING:
    from gridplug.dynamics.settings import DynamicsSettings, ModelSettings

DEFAULT_INERTIA_S = 4.0
DEFAULT_DROOP_PU = 0.05

# fmt: off
DEFAULT_PARAMETERS: dict[str, dict[str, float]] = {
    "GENROU": {
        "xl": 0.15, "xd": 1.8, "xq": 1.7, "xd1": 0.3, "xq1": 0.55, "xd2": 0.25, "xq2": 0.25,
        "Td10": 8.0, "Tq10": 0.4, "Td20": 0.03, "Tq20": 0.05,
    },
    "GENCLS": {"xd1": 0.3},
    "SEXS": {"K": 100.0, "TATB": 0.1, "TB": 10.0, "TE": 0.05, "EMIN": -4.0, "EMAX": 5.0},
    "IEEET1": {
        "TR": 0.02, "KA": 20.0, "TA": 0.2, "KE": 1.0, "TE": 0.314, "KF": 0.063, "TF": 0.35,
        "VRMAX": 7.3, "VRMIN": -7.3, "E1": 2.3, "SE1": 0.14, "E2": 3.1, "SE2": 0.48,
    },
    "TGOV1": {"T1": 0.5, "T2": 2.1, "T3": 7.0},
    "IEEEG1": {
        "T1": 0.0, "T2": 0.0, "T3": 0.2, "UO": 0.1, "UC": -1.0,
        "T4": 0.3, "K1": 0.3, "T5": 7.0, "K3": 0.3, "T6": 0.5, "K5": 0.4, "T7": 0.0,
    },
    "GFLFFR": {
        "Tg": 0.02, "Trv": 0.02, "Imax": 1.1, "Kqv": 2.0, "dbd": 0.1, "Kvp": 1.0, "Kvi": 10.0,
        "Tpll": 0.02, "Tf": 0.1, "fdbd": 0.0,
    },
    "REGFMA1": {
        "XL": 0.15, "mq": 0.05, "kpv": 0.0, "kiv": 5.86, "Emax": 1.15, "Emin": 0.0, "ImaxF": 2.0,
        "kppmax": 0.01, "kipmax": 0.1, "kpqmax": 3.0, "kiqmax": 20.0,
        "TPf": 0.01, "TQf": 0.01, "TVf": 0.01,
    },
}
"""Typical values by model, per unit on the machine base."""
# fmt: on

# By component: the model of each settings value. The first is the default.
_MODELS: dict[str, dict[str, str | None]] = {
    "machine": {"genrou": "GENROU", "gencls": "GENCLS"},
    "exciter": {"sexs": "SEXS", "ieeet1": "IEEET1", "none": None},
    "governor": {"tgov1": "TGOV1", "reheat": "IEEEG1", "none": None},
    "converter": {"grid-following": "GFLFFR", "grid-forming": "REGFMA1"},
}

# These parameters come from columns of the unit table, so that all plugins use the same values.
_UNIT_COLUMNS = {
    "machine": {"M": "inertia_s", "H": "inertia_s", "Sn": "sn_mva"},
    "exciter": {},
    "governor": dict.fromkeys(("R", "K"), "droop_pu")
    | {"VMAX": "p_max_mw", "PMAX": "p_max_mw", "Tn": "sn_mva"},
    "converter": {"H": "inertia_s", "mp": "droop_pu", "p_gain": "droop_pu", "Sn": "sn_mva"},
}


@dataclass(frozen=True)
class ParameterSpec:
    """A backend's declaration of one numeric model parameter."""

    must_be_nonzero: bool


GetParameterSpecs = Callable[[str], Mapping[str, ParameterSpec]]
"""Returns the parameters that a user may set on the named model."""


@dataclass(frozen=True)
class ModelSelection:
    """The model of one component, or None, and the parameters that the user set."""

    model: str | None
    explicit_parameters: dict[str, float]

    @property
    def parameters(self) -> dict[str, float]:
        return DEFAULT_PARAMETERS.get(self.model or "", {}) | self.explicit_parameters

    @property
    def has_default_parameters(self) -> bool:
        return bool(self.parameters.keys() - self.explicit_parameters.keys())


def select_models(
    settings: "DynamicsSettings", grid: Grid, get_specs: GetParameterSpecs
) -> list[dict[str, ModelSelection]]:
    """Return the selections of each unit of `grid`, by component.

    Raises `InputError` for an unknown unit, model or parameter, or an invalid value.
    """
    defaults = {
        component: ModelSelection(next(iter(models.values())), {})
        for component, models in _MODELS.items()
    }

    def apply_tables(
        base: dict[str, ModelSelection], tables: object, location: str
    ) -> dict[str, ModelSelection]:
        selections = {}
        for component, selection in base.items():
            with prefix_errors(f"{location}.{component}"):
                table = getattr(tables, component)
                selections[component] = _apply_table(selection, table, component, get_specs)
        return selections

    common = apply_tables(defaults, settings, "dynamics")
    selections_by_unit = [common] * len(grid.units)
    for unit_id, tables in settings.units.items():
        with prefix_errors("dynamics.units"):
            indices = grid.find_element(unit_id, "unit")[1]
        for index in indices:
            selections_by_unit[index] = apply_tables(common, tables, f'dynamics.units."{unit_id}"')
    return selections_by_unit


def _apply_table(
    base: ModelSelection, table: "ModelSettings", component: str, get_specs: GetParameterSpecs
) -> ModelSelection:
    """Override `base` with `table`. A change of model discards the inherited parameters."""
    models, unit_columns = _MODELS[component], _UNIT_COLUMNS[component]
    model, parameters = base.model, dict(base.explicit_parameters)
    if table.model is not None:
        if table.model not in models:
            raise InputError(
                f"there is no model '{table.model}'.{suggest_name(table.model, models)} "
                f"The valid models are {', '.join(models)}."
            )
        if models[table.model] != model:
            model, parameters = models[table.model], {}
    for key, value in (table.model_extra or {}).items():
        if model is None:
            raise InputError(f"the parameter '{key}' is set, but the model is \"none\".")
        specs = get_specs(model)
        name = {valid.casefold(): valid for valid in [*specs, *unit_columns]}.get(key.casefold())
        if name is None:
            raise InputError(f"{model} has no parameter '{key}'.{suggest_name(key, specs)}")
        if name in unit_columns:
            raise InputError(
                f"'{key}' comes from the unit table; set {unit_columns[name]} in [grid.units]."
            )
        # Names that start with T or x are time constants and reactances.
        if (value == 0 and specs[name].must_be_nonzero) or (value < 0 and name[0] in "Tx"):
            raise InputError(f"{model}'s {name} cannot be {value:g}.")
        parameters[name] = value
    return ModelSelection(model, parameters)
