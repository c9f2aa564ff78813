"""Converts the user's plugin list (names, files, classes and objects) to `PluginSpec`s."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import Any

from gridplug.common.entry_points import list_entry_points
from gridplug.errors import InputError

RESERVED_NAMES = ("grid", "pmu", "whatif", "timing")
"""The result prefixes that the host writes, which no instance may use as its name."""

PluginArguments = Iterable[Any] | Mapping[str, Any] | None


@dataclass(frozen=True)
class PluginSpec:
    """One plugin instance as the user configured it."""

    name: str
    use: Any
    """An installed plugin's name, the path of a `.py` file, a class or an object."""
    settings: dict[str, Any] = field(default_factory=dict)
    shadow: bool = False
    base_directory: Path = Path()
    """The directory that relative paths in `use` and `settings` start from."""
    label: str = "plugins"

    @property
    def location(self) -> str:
        """The prefix of error messages about this instance."""
        return f"{self.label}.{self.name}"

    @property
    def source_path(self) -> Path | None:
        is_file = isinstance(self.use, str | Path) and str(self.use).lower().endswith(".py")
        return self.base_directory / self.use if is_file else None

    @property
    def model_path(self) -> Path | None:
        model = self.settings.get("model")
        return self.base_directory / model if model and isinstance(model, str | Path) else None

    def drop_model(self) -> "PluginSpec":
        """Return a copy without the `model` setting."""
        settings = {key: value for key, value in self.settings.items() if key != "model"}
        return replace(self, settings=settings)


def list_installed_plugins() -> dict[str, EntryPoint]:
    """Return the entry points of the group `gridplug.plugins`, by name."""
    return list_entry_points("gridplug.plugins")


def build_plugin_specs(
    plugins: PluginArguments, base_directory: Path, label: str = "plugins"
) -> list[PluginSpec]:
    """Parse names, paths, classes, objects and `{name: settings}` mappings, or one of them."""
    if isinstance(plugins, str | Mapping) or not isinstance(plugins, Iterable):
        plugins = [] if plugins is None else [plugins]
    specs: list[PluginSpec] = []
    for entry in plugins:
        if isinstance(entry, PluginSpec):
            specs.append(entry)
        elif isinstance(entry, Mapping):
            for name, table in entry.items():
                specs.append(_build_spec(name, table, base_directory, label))
        else:
            name = _make_unique_name(_get_default_name(entry), [spec.name for spec in specs])
            specs.append(_build_spec(name, {"use": entry}, base_directory, label))
    return specs


def _build_spec(name: str, table: Any, base_directory: Path, label: str) -> PluginSpec:
    settings: dict[str, Any] = dict(table) if isinstance(table, Mapping) else {"use": table or name}
    use, shadow = settings.pop("use", name), settings.pop("shadow", False)
    if name.endswith(".py"):
        name = _get_default_name(name)
    spec = PluginSpec(name, use, settings, shadow, base_directory, label)
    if name in RESERVED_NAMES or not re.fullmatch(r"\w[\w\- ]*", name):
        raise InputError(
            f"{spec.location}: an instance name consists of letters, digits, _ and -, "
            f"and cannot be one of the reserved names {', '.join(RESERVED_NAMES)}"
        )
    if not isinstance(shadow, bool):
        raise InputError(f"{spec.location}.shadow: must be true or false, not {shadow!r}")
    return spec


def _make_unique_name(base_name: str, used_names: list[str]) -> str:
    name, suffix = base_name, 1
    while name in used_names:
        suffix += 1
        name = f"{base_name}_{suffix}"
    return name


def _get_default_name(entry: Any) -> str:
    if isinstance(entry, str | Path):
        return re.sub(r"\W", "_", Path(entry).stem) if str(entry).endswith(".py") else str(entry)
    cls = entry if isinstance(entry, type) else type(entry)
    for name, entry_point in list_installed_plugins().items():
        if entry_point.attr == cls.__name__ and cls.__module__.startswith(entry_point.module):
            return name
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()
