"""The dynamic models, written in ANDES's modeling language from published block diagrams."""

from functools import cache

from gridplug_andes.models import (
    ac_exciters,
    converters,
    dc_exciters,
    governors,
    loads,
    machines,
    renewables,
    stabilizers,
    static_exciters,
)
from gridplug_andes.models.base import GROUP_NAMES, EquationModel

_CLASSES = [
    model_class
    for module in (
        ac_exciters,
        converters,
        dc_exciters,
        governors,
        loads,
        machines,
        renewables,
        stabilizers,
        static_exciters,
    )
    for model_class in vars(module).values()
    if isinstance(model_class, type)
    and issubclass(model_class, EquationModel)
    and (model_class.FIELDS or model_class.DEFAULTS)
]
MODEL_CLASSES: dict[str, type[EquationModel]] = {
    model_class.__name__: model_class
    for model_class in sorted(_CLASSES, key=lambda item: GROUP_NAMES.index(item.GROUP))
}
"""The models by name, in initialization order."""


@cache
def get_model(name: str) -> EquationModel:
    """Return a shared instance of the model `name`, without devices, for its declarations."""
    return MODEL_CLASSES[name]()
