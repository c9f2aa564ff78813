"""Checks a plugin's hook names, markers and parameters."""

import inspect
from difflib import get_close_matches
from typing import Any

import gridplug.hookspecs as hookspecs
from gridplug.common.text import suggest_name

HOOKS = tuple(name for name in vars(hookspecs) if name.startswith("on_"))

_UNSUPPORTED_OPTIONS = ("wrapper", "hookwrapper", "tryfirst", "trylast", "specname")


def list_hook_names(plugin: Any) -> list[str]:
    """Return the names of the methods of `plugin` that are marked `@hookimpl`."""
    owner = plugin if isinstance(plugin, type) or inspect.ismodule(plugin) else type(plugin)
    return [name for name, member in inspect.getmembers(owner) if hasattr(member, "gridplug_impl")]


def find_signature_errors(plugin: Any) -> list[str]:
    """Return a message for each mistake that pluggy would ignore or report obscurely."""
    marked = list_hook_names(plugin)
    errors = [
        f"{hook} is not marked, so it would never be called. Put @hookimpl above it."
        for hook in HOOKS
        if hook not in marked and callable(getattr(plugin, hook, None))
    ]
    if not marked and not errors:
        errors.append(f"the plugin has no @hookimpl method. The hooks are {', '.join(HOOKS)}.")
    for name in marked:
        errors += _find_method_errors(name, getattr(plugin, name))
    return errors


def find_misspelled_hooks(plugin: Any) -> list[str]:
    """Return a message for each unmarked method whose name is nearly that of a hook."""
    marked = list_hook_names(plugin)
    return [
        f"{name} is not a hook, so it would never be called. Name it {match} and put @hookimpl "
        "above it, or choose a name that does not resemble a hook."
        for name, _ in inspect.getmembers(type(plugin), inspect.isfunction)
        if name.startswith("on") and name not in HOOKS and name not in marked
        for match in get_close_matches(name, set(HOOKS).difference(marked), 1, 0.85)
    ]


def _find_method_errors(name: str, method: Any) -> list[str]:
    options = method.gridplug_impl
    hook = options["specname"] or name
    if hook not in HOOKS:
        hint = suggest_name(hook, HOOKS) or f" The hooks are {', '.join(HOOKS)}."
        return [f"there is no hook named '{hook}'.{hint}"]
    errors = []
    if any(options[option] for option in _UNSUPPORTED_OPTIONS):
        errors.append(f"{name}: use @hookimpl with no options; the plugin list sets the order.")
    valid_names = inspect.signature(getattr(hookspecs, hook)).parameters
    for parameter in inspect.signature(method).parameters.values():
        has_default = parameter.default is not parameter.empty
        if parameter.name in valid_names:
            if has_default or parameter.kind is parameter.KEYWORD_ONLY:
                errors.append(f"{name}: '{parameter.name}' must be positional, with no default.")
        elif not has_default and parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            errors.append(
                f"{name} has no argument '{parameter.name}'; "
                f"its arguments are {', '.join(valid_names)}."
            )
    return errors
