"""The parameters of the models, and the models that represent DYR records."""

import re
from collections.abc import Mapping
from functools import cache
from types import CodeType
from typing import NamedTuple

from gridplug.dynamics.parameters import DEFAULT_PARAMETERS, ParameterSpec
from gridplug.io.cases.psse_dyr import DyrRecord
from gridplug_andes.models import MODEL_CLASSES, get_model

_COMPONENT_BY_GROUP = {
    "Machine": "machine",
    "Excitation": "exciter",
    "Stabilizer": "stabilizer",
    "Governor": "governor",
    "GridFollowing": "converter",
    "ElectricalControl": "electrical controller",
    "PlantControl": "plant controller",
}
DYR_COMPONENTS = {
    name: _COMPONENT_BY_GROUP[model_class.GROUP]
    for name, model_class in MODEL_CLASSES.items()
    if model_class.FIELDS and name not in ("IEEEG1CC", "REPCA1B")
}
"""The component of each supported record type."""

# An unsupported model is classified by its name.
_NAME_PATTERNS = {
    "machine": r"GEN.*|CGEN1",
    "converter": r"REGC.*|WT\dG.*|PVGU.*|DERA.*|GEWTG.*",
    "exciter": r"(ES|EX|IEEET|IEEEX|IEET|IEEX|URST|REXS|BBSEX|CELIN|EMAC|[AD]C\d|ST\d+[A-C]$).*",
    "governor": r".*GOV.*|(GAST|GGOV|HYG|IEEEG|WSIEG|WSHY|WPIDHY|URGS|CRCMGV|IVOGO|TURCZT).*",
}


class DyrModel(NamedTuple):
    """A parsed DYR record."""

    model: str | None
    """The model name, or None to use the model from the scenario's settings."""
    parameters: dict[str, float]
    ids: dict[str, str]
    """The fields that name a bus, a machine or a circuit."""


@cache
def get_parameter_specs(model: str) -> dict[str, ParameterSpec]:
    """Return the numeric parameters that a user may set on `model`."""
    model_class = MODEL_CLASSES[model]
    fields = model_class.FIELDS.split()
    names = [*fields, *model_class.DEFAULTS] if fields else list(DEFAULT_PARAMETERS[model])
    return {
        name: ParameterSpec(must_be_nonzero=name in model_class.NONZERO.split())
        for name in names
        if not name.endswith("_id") and name not in model_class.UNUSED.split()
    }


def find_violated_requirement(model: str, parameters: Mapping[str, float]) -> str | None:
    """Describe the first condition of `model` that `parameters` do not satisfy."""
    instance = get_model(model)
    values = {name: parameter.default for name, parameter in instance.num_params.items()}
    values |= parameters
    for description, condition in instance.requirements.items():
        if not eval(compile_expression(condition), {"__builtins__": {}}, values):
            return description
    return None


@cache
def compile_expression(expression: str) -> CodeType:
    """Compile an expression from a model's source code. User input never reaches this."""
    return compile(expression, "<model>", "eval")


def classify_record(record: DyrRecord) -> str | None:
    """Return the component that `record` describes, such as "exciter", or None if unknown."""
    matches = (
        component
        for component, pattern in _NAME_PATTERNS.items()
        if re.fullmatch(pattern, record.model)
    )
    return DYR_COMPONENTS.get(record.model) or next(matches, None)


def is_supported(record: DyrRecord) -> bool:
    return not record.is_user_model and record.model in DYR_COMPONENTS


def convert_record(record: DyrRecord) -> DyrModel:
    """Parse a supported `record`."""
    fields = record.parse_fields(MODEL_CLASSES[record.model].FIELDS.split())
    ids = {name: fields.pop(name) for name in list(fields) if name.endswith("_id")}
    if "xq2" in MODEL_CLASSES[record.model].DEFAULTS:
        fields["xq2"] = fields["xd2"]
    return DyrModel(record.model, fields, ids)
