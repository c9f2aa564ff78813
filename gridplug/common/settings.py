"""The base class, field types and error formatting of all settings models."""

import typing
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from gridplug.common.text import suggest_name
from gridplug.common.timebase import parse_duration_ns, parse_time_zone, to_timestamp_ns
from gridplug.errors import InputError


def _normalize_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _parse_instant_ns(value: Any) -> int:
    try:
        return to_timestamp_ns(value if isinstance(value, datetime) else str(value).strip())
    except ValueError:
        raise ValueError(f"'{value}' is not a time; write one like 2026-07-01T18:05:00Z") from None


def validate_time_zone(name: str) -> str:
    """Return `name`, or raise `ValueError` if it is neither a time zone nor a UTC offset."""
    parse_time_zone(name)
    return name


CaseInsensitive = BeforeValidator(_normalize_case)
ScalarAsList = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
DurationNs = Annotated[int, BeforeValidator(parse_duration_ns)]
InstantNs = Annotated[int, BeforeValidator(_parse_instant_ns)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]

_DURATION_KEYS = ("step", "window", "duration", "every", "timeout")
_ELEMENT_ID_KEYS = ("bus", "trip", "fault", "outage", "restore", "clear")

ModelT = TypeVar("ModelT", bound=BaseModel)


class Settings(BaseModel):
    """Base class of all settings models. Instances are immutable, and unknown keys are errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


def validate_settings(model: type[ModelT], values: Mapping[str, Any], prefix: str) -> ModelT:
    """Return `values` as an instance of `model`.

    Raises one `InputError` with a line for each validation error, each starting with `prefix`.
    """
    try:
        return model.model_validate(values)
    except ValidationError as error:
        messages = dict.fromkeys(_format_error(model, details) for details in error.errors())
        raise InputError("\n".join(prefix + message for message in messages)) from None


def _format_error(model: type[BaseModel], details: ErrorDetails) -> str:
    location, error_type, value = details["loc"], details["type"], details["input"]
    key = location[-1] if location else ""
    if "cost" in location:  # the rest of the location names members of a union type
        location = location[: location.index("cost") + 1]
        cause = "give $/MWh, [fixed, linear, quadratic], or a list of [MW, $/h] points"
    elif error_type == "extra_forbidden":
        cause = f"unknown key.{suggest_name(str(key), _list_valid_keys(model, location[:-1]))}"
    elif error_type == "missing":
        cause = "this key is required"
    elif error_type == "value_error":
        cause = str(details["ctx"]["error"])
    elif key in _DURATION_KEYS and error_type.startswith(("less", "greater")):
        (bound_ns,) = details["ctx"].values()
        comparison = error_type.replace("_", " ").replace("than equal", "than or equal to")
        cause = f"must be {comparison} {bound_ns / 1e9:g} s"
    elif error_type in ("model_type", "dict_type"):
        cause = f"must be a table, not {value!r:.60}"
    elif location == ("events",):
        cause = "write [[events]], with double brackets, above each event"
    elif error_type == "string_type" and key in _ELEMENT_ID_KEYS:
        cause = f'must be an id in quotes, such as "bus:4" or "gen:2", not {value!r:.60}'
    else:
        cause = f"{details['msg'].replace('Input should', 'must')}, not {value!r:.60}"
    path = "".join(f"[{item + 1}]" if isinstance(item, int) else f".{item}" for item in location)
    return f"{path[1:]}: {cause}" if path else cause


def _list_valid_keys(model: type[BaseModel], location: tuple[str | int, ...]) -> list[str]:
    """Return the keys of the table at `location`, skipping list indices and user-defined names."""
    for item in location:
        field = model.model_fields.get(str(item))
        types = (field.annotation, *typing.get_args(field.annotation)) if field else ()
        model = next((cls for cls in types if hasattr(cls, "model_fields")), model)  # type: ignore[assignment]
    return [field.alias or name for name, field in model.model_fields.items()]
