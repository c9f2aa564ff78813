"""Imports a plugin, validates its settings and instantiates it."""

import hashlib
import inspect
import sys
import traceback
import typing
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import ConfigDict, Field, create_model

from gridplug.common.settings import validate_settings
from gridplug.common.text import suggest_name
from gridplug.errors import InputError, PluginError
from gridplug.host.signature_validation import list_hook_names
from gridplug.host.specs import PluginSpec, list_installed_plugins

FILE_MODULE_PREFIX = "gridplug_file_"


def import_plugin(spec: PluginSpec) -> Any:
    """Return the class that `spec.use` refers to, or the user's object."""
    if spec.source_path:
        return _import_class_from_file(spec.source_path, spec.location)
    if not isinstance(spec.use, str):
        return spec.use
    installed = list_installed_plugins()
    if spec.use not in installed:
        raise InputError(
            f"{spec.location}: no plugin named '{spec.use}' is installed."
            f"{suggest_name(spec.use, installed)} `gridplug plugins` lists the installed names. "
            "`use` is one of them, or the path of a .py file such as a package's __init__.py."
        )
    try:
        return installed[spec.use].load()
    except (Exception, SystemExit) as error:
        raise PluginError(f"{spec.location}: importing it {describe_exception(error)}") from error


def instantiate_plugin(spec: PluginSpec) -> Any:
    """Return a new instance of the plugin, or the user's object."""
    plugin = import_plugin(spec)
    if not isinstance(plugin, type):
        if spec.settings:
            raise InputError(f"{spec.location}: settings apply to a class, not to an object")
        return plugin
    arguments = build_constructor_arguments(spec, plugin)
    try:
        return plugin(**arguments)
    except (ValueError, OSError) as error:
        raise InputError(f"{spec.location}: {error}") from error
    except (Exception, SystemExit) as error:
        raise PluginError(
            f"{spec.location}: the constructor {describe_exception(error)}"
        ) from error


def build_constructor_arguments(spec: PluginSpec, cls: type) -> dict[str, Any]:
    """Validate `spec.settings`, and resolve its relative paths.

    The schema is the pydantic model `cls.settings_model`, or else the constructor's annotations.
    """
    prefix = f"{spec.location}."
    if model := getattr(cls, "settings_model", None):
        values = dict(validate_settings(model, spec.settings, prefix))
        paths = {key: values[key] for key in spec.settings if isinstance(values.get(key), Path)}
        arguments = spec.settings | paths
    else:
        arguments = _validate_against_signature(cls, spec.settings, prefix)
    for key, value in arguments.items():
        if isinstance(value, Path):
            arguments[key] = spec.base_directory / value
    if isinstance(arguments.get("model"), str):
        arguments["model"] = str(spec.model_path)
    return arguments


def describe_exception(error: BaseException) -> str:
    """Return the exception's type and message, with its innermost line of user code."""
    frames = traceback.extract_tb(error.__traceback__)
    framework_directory = str(Path(__file__).parent.parent) + "/"
    user_frames = [
        frame
        for frame in frames
        if "site-packages" not in frame.filename
        and not frame.filename.startswith((framework_directory, "<string>"))
    ]
    frame = (user_frames or frames)[-1]
    return f"raised {type(error).__name__}: {error} ({frame.filename}, line {frame.lineno})"


def _validate_against_signature(cls: type, settings: dict[str, Any], prefix: str) -> dict[str, Any]:
    parameters = inspect.signature(cls).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    if not settings and all(p.default is not p.empty for p in named):
        return {}
    try:
        hints = typing.get_type_hints(cls.__init__, include_extras=True)  # type: ignore[misc]
    except NameError:  # an annotation that is imported only under TYPE_CHECKING
        hints = {}
    # Generated field names keep a setting such as `copy` from shadowing a pydantic method.
    fields: dict[str, Any] = {
        f"field_{index}": (
            hints.get(p.name, Any),
            Field(... if p.default is p.empty else None, alias=p.name),
        )
        for index, p in enumerate(named)
    }
    has_var_keyword = any(p.kind is p.VAR_KEYWORD for p in parameters)
    config = ConfigDict(
        extra="allow" if has_var_keyword else "forbid", arbitrary_types_allowed=True
    )
    model = create_model(cls.__name__, __config__=config, **fields)
    validated = validate_settings(model, settings, prefix)
    return settings | {
        p.name: getattr(validated, f"field_{index}")
        for index, p in enumerate(named)
        if p.name in settings
    }


def _import_class_from_file(path: Path, location: str) -> type:
    if not path.is_file():
        siblings = [sibling.name for sibling in path.parent.glob("*.py")]
        raise InputError(f"{location}: {path}: no such file.{suggest_name(path.name, siblings)}")
    print(f"Loading plugin code from {path}", file=sys.stderr)
    module_name = FILE_MODULE_PREFIX + hashlib.sha256(bytes(path.resolve())).hexdigest()[:12]
    module = sys.modules[module_name] = ModuleType(module_name)
    module.__file__ = str(path)
    try:
        # Cached bytecode would hide an edit made within the same second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except SyntaxError as error:
        raise InputError(f"{location}: {path}, line {error.lineno}: {error.msg}") from None
    except (Exception, SystemExit) as error:
        raise PluginError(f"{location}: importing {path} {describe_exception(error)}") from error
    classes = {
        value
        for value in vars(module).values()
        if isinstance(value, type) and value.__module__ == module_name and list_hook_names(value)
    }
    classes -= {base for cls in classes for base in cls.__mro__[1:]}
    if len(classes) != 1:
        names = ", ".join(sorted(cls.__name__ for cls in classes)) or "none"
        raise InputError(
            f"{location}: {path} must define one class with @hookimpl methods, and has {names}"
        )
    return classes.pop()
