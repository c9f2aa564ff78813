"""Locates and parses a scenario, applies overrides, and validates it against the schema."""

import re
import tomllib
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta, tzinfo
from importlib.resources import files
from numbers import Number
from pathlib import Path
from typing import Any

from gridplug.common.files import raise_if_larger, read_text
from gridplug.common.settings import validate_settings
from gridplug.common.text import suggest_name
from gridplug.common.timebase import parse_time_zone
from gridplug.errors import InputError
from gridplug.scenario.schema import Scenario

MAX_BYTES = 20 * 10**6
_HINT_BY_WRONG_SUFFIX = {
    ".h5": "To read results, use `gridplug report` or `gridplug export`.",
    **dict.fromkeys((".m", ".raw", ".json"), "Name this file as `case` in its [grid] table."),
}

ScenarioSource = str | Path | Mapping[str, Any]


@dataclass(frozen=True)
class ScenarioFile:
    """A validated scenario, with the tables that it was parsed from."""

    label: str
    """The path or name to show in messages."""
    base_directory: Path
    """The directory that relative paths are resolved against."""
    tables: dict[str, Any]
    settings: Scenario

    @property
    def name(self) -> str:
        return Path(self.label).stem

    @property
    def json_tables(self) -> dict[str, Any]:
        """`tables` with times and paths as strings, and other objects as their type names."""
        return copy_tables(self.tables, _convert_to_json)


def list_shipped_scenarios() -> dict[str, Path]:
    """Return the path of each scenario that is installed with gridplug, by name."""
    directory = Path(str(files("gridplug_scenarios")))
    return {path.stem: path for path in sorted(directory.glob("*.toml"))}


def load_scenario(
    source: ScenarioSource, overrides: Mapping[str, Any] | None = None
) -> ScenarioFile:
    """Load `source`: a path, the name of a shipped scenario, or a dict of tables.

    `overrides` maps dotted keys such as "time.steps" to values.
    """
    if isinstance(source, Mapping) and "bus" in source:
        raise InputError('a net is not a scenario: pass {"grid": {"case": net}}, or attach(net)')
    if isinstance(source, Mapping):
        label, base_directory, tables = "scenario", Path.cwd(), copy_tables(dict(source))
    else:
        path = _locate_scenario(source)
        label, base_directory, tables = str(source), path.absolute().parent, _read_toml(path)
    for key, value in (overrides or {}).items():
        _apply_override(tables, key, value)
    return validate_scenario(label, base_directory, tables)


def validate_scenario(label: str, base_directory: Path, tables: dict[str, Any]) -> ScenarioFile:
    """Validate `tables`, localize their times to `profiles.zone`, and resolve `dynamics.data`."""
    settings = validate_settings(Scenario, tables, f"{label}: ")
    if settings.profiles.zone != "UTC":
        localized = _localize_times(tables, parse_time_zone(settings.profiles.zone), label)
        settings = validate_settings(Scenario, localized, f"{label}: ")
    if settings.dynamics and settings.dynamics.data:
        data_path = base_directory / settings.dynamics.data
        dynamics = settings.dynamics.model_copy(update={"data": data_path})
        settings = settings.model_copy(update={"dynamics": dynamics})
    return ScenarioFile(label, base_directory, tables, settings)


def parse_value(text: str) -> Any:
    """Parse a command-line value as TOML. Return `text` unchanged if it is not valid TOML."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def copy_tables(value: Any, convert_leaf: Callable[[Any], Any] = lambda leaf: leaf) -> Any:
    """Copy nested dicts and lists, applying `convert_leaf` to every other value."""
    if type(value) is dict:  # A pandapower net is a dict subclass, and must not be copied.
        return {key: copy_tables(entry, convert_leaf) for key, entry in value.items()}
    if type(value) in (list, tuple):
        return [copy_tables(entry, convert_leaf) for entry in value]
    return convert_leaf(value)


def _convert_to_json(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, date | timedelta | Path | Number):
        return str(value)
    return f"<{type(value).__name__}>"


def _locate_scenario(source: str | Path) -> Path:
    path = Path(source)
    if path.is_file():
        return path
    shipped = list_shipped_scenarios()
    if str(source) in shipped:
        return shipped[str(source)]
    hint = suggest_name(str(source), [*shipped, *map(str, path.parent.glob("*.toml"))])
    raise InputError(f"{source}: no such file or shipped scenario.{hint}")


def _read_toml(path: Path) -> dict[str, Any]:
    if hint := _HINT_BY_WRONG_SUFFIX.get(path.suffix.lower()):
        raise InputError(f"{path}: a scenario is a TOML file. {hint}")
    raise_if_larger(path, MAX_BYTES)
    try:
        text = read_text(path)
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        context = _format_error_context(text, str(error))
        raise InputError(f"{path}: not valid TOML: {error}{context}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None


def _format_error_context(text: str, message: str) -> str:
    """Return the line of `text` that the TOML error `message` refers to, with a hint."""
    position = re.search(r"at line (\d+), column (\d+)", message)
    if position is None:
        return ""
    line, column = text.split("\n")[int(position[1]) - 1], int(position[2])
    character = line[column - 1 : column]
    hint = ""
    if not character.isascii():
        name = unicodedata.name(character, "special character").lower()
        hint = f"\nColumn {column} contains a {name}; retype it."
    elif "\\" in line:
        hint = "\nWrite a Windows path in single quotes, or with forward slashes."
    return f"\n    {line[:200]}{hint}"


def _localize_times(tables: dict[str, Any], zone: tzinfo, label: str) -> dict[str, Any]:
    """Return a copy of `tables` in which every time with no offset is in `zone`."""
    tables = copy_tables(tables)
    entries: list[tuple[str, Any, Any]] = []
    if "start" in tables.get("time", {}):
        entries.append(("time.start", tables["time"], "start"))
    for number, event in enumerate(tables.get("events", []), 1):
        if "at" in event:
            entries.append((f"events[{number}].at", event, "at"))
    for name in ("whatif", "security"):
        if times := tables.get(name, {}).get("at"):
            times = tables[name]["at"] = times if isinstance(times, list) else [times]
            entries += [(f"{name}.at", times, index) for index in range(len(times))]
    for location, container, key in entries:
        time = datetime.fromisoformat(str(container[key]).strip())
        if time.tzinfo is None:
            container[key] = localized = time.replace(tzinfo=zone)
            if localized.utcoffset() != localized.replace(fold=1).utcoffset():
                raise InputError(
                    f"{label}: {location}: {time} is ambiguous or nonexistent in {zone}; "
                    "add its UTC offset"
                )
    return tables


def _apply_override(tables: dict[str, Any], key: str, value: Any) -> None:
    """Set the dotted `key` in `tables`. List indices are one-based, as in error messages."""
    tokens = [token.strip("\"' ") for token in key.replace("[", ".").replace("]", "").split(".")]
    node: Any = tables
    for depth, token in enumerate(tokens, 1):
        subscript: str | int = token
        if isinstance(node, list) and token.isdigit() and 1 <= int(token) <= len(node):
            subscript = int(token) - 1
        elif not isinstance(node, dict):
            raise InputError(f"cannot set {key}: {'.'.join(tokens[: depth - 1])} has no '{token}'")
        elif depth < len(tokens):
            node.setdefault(token, {})
        if depth == len(tokens):
            node[subscript] = copy_tables(value)
        node = node[subscript]
