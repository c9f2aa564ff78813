"""Decodes pandapower's JSON. `pandapower.from_json` would import each module that a file names.

Only tables, arrays and the attributes of pandapower's own controllers, characteristics and data
sources are restored. No constructor is called.
"""

import io
import json
from functools import cache
from typing import Any

import numpy as np

from gridplug import InputError
from gridplug_pandapower.private_api import Frame, reset_interpolator

_ALLOWED_LIBRARIES = {
    *("pandapower", "pandas", "numpy", "networkx"),
    *("geopandas", "shapely", "geojson"),
}
_BUILTIN_CLASSES: dict[str, Any] = {
    class_.__name__: class_ for class_ in (tuple, set, frozenset, complex)
}


def decode_json(text: str) -> Any:
    """Decode `text`. An object of an allowed library that is not needed remains a dict."""
    try:
        return json.loads(text, object_hook=_decode_object)
    except json.JSONDecodeError as error:
        raise InputError(
            f"line {error.lineno} column {error.colno}: not valid JSON ({error.msg}). "
            "The file may be truncated."
        ) from None
    except RecursionError:
        raise InputError("the JSON nesting depth exceeds the recursion limit.") from None


def _decode_object(serialized: dict[str, Any]) -> Any:
    if "_module" not in serialized or "_class" not in serialized:
        return serialized
    module, class_name = str(serialized["_module"]), str(serialized["_class"])
    library, value = module.partition(".")[0], serialized.get("_object")
    is_allowed_builtin = library == "builtins" and class_name in _BUILTIN_CLASSES
    if library not in _ALLOWED_LIBRARIES and not is_allowed_builtin:
        raise InputError(
            f"the file names {module}.{class_name}, and code that a file names is never loaded. "
            "Save the net without that object, or load it yourself and pass it as the case."
        )
    try:
        if is_allowed_builtin:
            return _BUILTIN_CLASSES[class_name](value)
        if library == "numpy":
            return _decode_numpy_value(class_name, value)
        if library == "pandas":
            return _decode_pandas_object(class_name, serialized)
        if library == "pandapower":
            return _decode_pandapower_object(class_name, serialized)
    except InputError:
        raise
    except (ValueError, TypeError, AttributeError, KeyError) as error:
        raise InputError(f"a {class_name} cannot be decoded: {error}") from None
    return serialized


def _decode_numpy_value(class_name: str, value: Any) -> Any:
    if class_name.startswith("bool"):
        return value in (True, "true")
    if class_name.startswith("float"):
        return float(value)
    if class_name in ("array", "ndarray"):
        is_numeric = all(isinstance(item, int | float) for item in value)
        return np.array(value, None if is_numeric else object)
    return value


def _decode_pandas_object(class_name: str, serialized: dict[str, Any]) -> Any:
    import pandas as pd

    if class_name.endswith("Index"):
        return pd.Index(serialized["_object"])
    if class_name not in ("DataFrame", "Series"):
        return serialized
    text, orient = str(serialized.get("_object")), serialized.get("orient")
    table: Frame = pd.read_json(
        io.StringIO(text),
        typ="frame" if class_name == "DataFrame" else "series",
        orient=orient,
        dtype=serialized.get("dtype"),
        precise_float=True,
        convert_axes=False,
    )
    if not len(table) or (orient != "split" and table.index.astype(str).str.isdigit().all()):
        table.index = table.index.astype("int64")
    if "_module" in text and class_name == "DataFrame":
        for column in table.select_dtypes(object):
            table[column] = pd.Series(map(_decode_cell, table[column]), table.index, object)
    return table


def _decode_cell(value: Any) -> Any:
    return decode_json(json.dumps(value)) if isinstance(value, dict | list) else value


def _decode_pandapower_object(class_name: str, serialized: dict[str, Any]) -> Any:
    content = serialized.get("_object", serialized.get("_state"))
    content = decode_json(content) if isinstance(content, str) and content[:1] == "{" else content
    if class_name == "pandapowerNet":
        return content
    class_ = _list_restorable_classes().get(class_name)
    if class_ is not None and isinstance(content, class_):  # pandapower 2.1 wraps it twice.
        return content
    if class_ is None or not isinstance(content, dict):
        return serialized
    instance = class_.__new__(class_)
    # pandapower passes attribute names to `exec` when it prints a controller.
    vars(instance).update({name: value for name, value in content.items() if name.isidentifier()})
    if hasattr(class_, "interpolator"):
        reset_interpolator(instance)
    return instance


@cache
def _list_restorable_classes() -> dict[str, Any]:
    """Return the controllers, characteristics and data sources of pandapower, by class name."""
    from pandapower.control.basic_controller import Controller
    from pandapower.control.util.characteristic import Characteristic
    from pandapower.timeseries.data_source import DataSource

    classes, pending = {}, [Controller, Characteristic, DataSource]
    while pending:
        class_ = pending.pop()
        if class_.__module__.startswith("pandapower."):
            classes[class_.__name__] = class_
            pending += class_.__subclasses__()
    return classes
