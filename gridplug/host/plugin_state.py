"""Serializes plugin attributes for checkpoints, as JSON and never as a pickle."""

import base64
import dataclasses
import inspect
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

_SEQUENCES = {cls.__name__: cls for cls in (tuple, set, frozenset)}
_MAPPINGS = {cls.__name__: cls for cls in (dict, Counter, OrderedDict)}
_FACTORIES = {cls.__name__: cls for cls in (int, float, list, set, dict)}


class UnserializableError(Exception):
    """A value has no JSON encoding. The message is the name of its type."""


def encode_value(value: Any) -> Any:
    """Return JSON from which `decode_value` builds an equal value of the same type."""
    cls = type(value)
    if value is None or cls in (bool, int, float, str):
        return value
    if cls is list:
        return [encode_value(entry) for entry in value]
    if (cls is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufcUMm":
        data = base64.b64encode(value.tobytes()).decode()
        return {"array" if cls is np.ndarray else "scalar": [value.dtype.str, value.shape, data]}
    if cls in _SEQUENCES.values():
        return {cls.__name__: encode_value(list(value))}
    if cls in _MAPPINGS.values():
        return {cls.__name__: [encode_value([*pair]) for pair in value.items()]}
    if cls is defaultdict and value.default_factory in _FACTORIES.values():
        return {"defaultdict": [value.default_factory.__name__, encode_value(dict(value))]}
    if cls is deque:
        return {"deque": [encode_value(list(value)), value.maxlen]}
    if cls is np.random.Generator and type(value.bit_generator) is np.random.PCG64:
        return {"generator": value.bit_generator.state}
    if cls is datetime:
        return {"datetime": value.isoformat()}
    raise UnserializableError(cls.__name__)


def decode_value(encoded: Any) -> Any:
    """Invert `encode_value`."""
    if isinstance(encoded, list):
        return [decode_value(entry) for entry in encoded]
    if not isinstance(encoded, dict):
        return encoded
    ((tag, body),) = encoded.items()
    match tag:
        case "array" | "scalar":
            dtype, shape, data = body
            array = np.frombuffer(base64.b64decode(data), dtype).reshape(shape).copy()
            return array if tag == "array" else array[()]
        case "defaultdict":
            return defaultdict(_FACTORIES[body[0]], decode_value(body[1]))
        case "deque":
            return deque(decode_value(body[0]), body[1])
        case "generator":
            generator = np.random.default_rng()
            generator.bit_generator.state = body
            return generator
        case "datetime":
            return datetime.fromisoformat(body)
    if tag in _MAPPINGS:
        return _MAPPINGS[tag](dict(decode_value(body)))
    return _SEQUENCES[tag](decode_value(body))


class PluginSerializer:
    """Saves and restores one plugin. Construct it after `on_start`, which a resume repeats."""

    def __init__(self, plugin: Any, host_objects: tuple[object, ...]) -> None:
        """Attributes that refer to one of `host_objects` are not saved."""
        self._plugin = plugin
        self._constants = {
            name: value
            for name, value in _get_attributes(plugin).items()
            if _is_immutable(value) or any(value is other for other in host_objects)
        }

    def serialize_state(self) -> dict[str, Any]:
        """Return `{"state": ...}`, or `{"error": reason}` if the state has no encoding."""
        plugin = self._plugin
        if hasattr(plugin, "save_state") and hasattr(plugin, "load_state"):
            try:
                return {"state": encode_value(plugin.save_state())}
            except UnserializableError as error:
                return {"error": f"the result of its save_state contains a {error}"}
            except Exception as error:  # only a resume needs the state, so the run continues
                return {"error": f"its save_state raised {type(error).__name__}: {error}"}
        state = {}
        for name, value in _get_attributes(plugin).items():
            is_constant = name in self._constants and value is self._constants[name]
            if not is_constant and name not in getattr(plugin, "caches", ()):
                try:
                    state[name] = encode_value(value)
                except UnserializableError as error:
                    return {"error": f"its attribute '{name}' contains a {error}"}
        return {"state": state}

    def restore_state(self, encoded: Mapping[str, Any]) -> None:
        plugin = self._plugin
        if hasattr(plugin, "save_state") and hasattr(plugin, "load_state"):
            plugin.load_state(decode_value(encoded["state"]))
            return
        for name, value in encoded["state"].items():
            object.__setattr__(plugin, name, decode_value(value))


def _get_attributes(plugin: Any) -> dict[str, Any]:
    """Return the instance attributes, and the mutable containers defined on its class."""
    shared = {
        name: getattr(plugin, name, None)
        for owner in type(plugin).__mro__[:-1]
        for name, value in vars(owner).items()
        if not name.startswith("__")
        and (isinstance(value, list | dict | set | deque) or inspect.ismemberdescriptor(value))
    }
    return shared | getattr(plugin, "__dict__", {})


def _is_immutable(value: Any) -> bool:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return value.__dataclass_params__.frozen  # type: ignore[attr-defined]
    if isinstance(value, tuple):
        return all(map(_is_immutable, value))
    if isinstance(value, np.ndarray):
        return not value.flags.writeable
    if isinstance(getattr(value, "model_config", None), dict):
        return bool(value.model_config.get("frozen"))
    return (
        value is None
        or isinstance(value, str | int | float | Path | type)
        or inspect.isfunction(value)
    )
