"""Entry-point lookup."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from gridplug.common.text import suggest_name
from gridplug.errors import InputError


@cache
def list_entry_points(group: str) -> dict[str, EntryPoint]:
    """Return the installed entry points of `group`, by name."""
    return {entry.name: entry for entry in entry_points(group=group)}


@cache
def load_entry_point(group: str, name: str) -> Any:
    """Import the object that is registered as `name` in `group`."""
    installed = list_entry_points(group)
    if name not in installed:
        raise InputError(
            f"'{name}' is not installed in the entry-point group {group}, which has "
            f"{', '.join(sorted(installed)) or 'no entries'}.{suggest_name(name, installed)}"
        )
    return installed[name].load()
