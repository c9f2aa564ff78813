"""Conversion of the tap controllers of a net to the control columns of `Taps`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gridplug import Grid
from gridplug.grid.editing import replace_values
from gridplug_pandapower.conversion.element_table import ElementTable
from gridplug_pandapower.private_api import Net

_SUPPORTED_CLASSES = ("DiscreteTapControl", "ContinuousTapControl")


def apply_tap_controllers(net: Net, grid: Grid) -> tuple[Grid, list[str]]:
    """Return `grid` with automatic tap changers, and the ids of the controllers that it lacks."""
    taps, unsupported_ids = grid.taps, []
    for label, controller, level in iter_controllers(net):
        class_name = type(controller).__name__
        if class_name == "ConstControl" and getattr(controller, "data_source", None) is None:
            continue  # It writes nothing.
        try:
            if class_name not in _SUPPORTED_CLASSES or taps is None:
                raise ValueError("the built-in solver has no such controller")
            updated_taps = taps
            for transformer_id, columns in _iter_control_columns(net, grid, controller):
                indices = taps.rows[transformer_id]
                if updated_taps.automatic[indices].any():
                    raise ValueError(f"{transformer_id} has more than one controller")
                columns |= {"automatic": True, "level": np.asarray(level, float).item()}
                columns["holds_when_hunting"] = False  # pandapower does not converge either
                updated_taps = replace_values(updated_taps, indices, columns)
            taps = updated_taps
        except (ValueError, KeyError, TypeError):
            unsupported_ids.append(f"controller:{label}")
    return grid.replace(taps=taps), unsupported_ids


def iter_controllers(net: Net) -> Iterator[tuple[Any, Any, Any]]:
    """Yield the label, the instance and the level of each controller that is in service."""
    if len(net.get("controller", ())):
        table = ElementTable(net, "controller")
        frame = table.frame[table.read_bools("in_service", True)]
        levels = frame.get("level", [0] * len(frame))
        yield from zip(frame.index, frame["object"], levels, strict=True)


def _iter_control_columns(
    net: Net, grid: Grid, controller: Any
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the id and the `Taps` columns of each transformer of `controller`.

    Raises `ValueError` or `KeyError` for a setting that the built-in control law lacks.
    """
    attributes = vars(controller)
    table_name, side = attributes["element"], attributes["side"]
    labels = np.atleast_1d(attributes["element_index"])
    if table_name not in ("trafo", "trafo3w"):
        raise ValueError(f"element is '{table_name}', not 'trafo' or 'trafo3w'")
    if attributes.get("check_tap_bounds") is False:
        raise ValueError("check_tap_bounds is False")
    slack_buses = set(net.ext_grid.bus[net.ext_grid.in_service.astype(bool)])
    for index, label in enumerate(labels.astype(np.int64).tolist()):
        transformer_id = f"{table_name}:{label}"
        if label not in net[table_name].index:
            raise ValueError(f"the net has no {transformer_id}")
        transformer = net[table_name].loc[label]
        controlled_bus = transformer[f"{side}_bus"]
        if controlled_bus in slack_buses:  # pandapower also skips these.
            continue
        columns = _read_tap_step(transformer, transformer_id, side)
        columns["bus"] = grid.buses.rows[f"bus:{controlled_bus}"][0]
        settings = {
            name: float(np.broadcast_to(np.asarray(attributes[name], float), len(labels))[index])
            for name in ("vm_lower_pu", "vm_upper_pu", "vm_set_pu", "tol")
            if attributes.get(name) is not None
        }
        if type(controller).__name__ == "DiscreteTapControl":
            columns |= {
                "vm_low_pu": settings["vm_lower_pu"],
                "vm_high_pu": settings["vm_upper_pu"],
                "vm_set_pu": np.nan,
            }
        elif transformer.get("tap_dependency_table") in (True, 1):
            raise ValueError(
                f"{transformer_id} has a tap_dependency_table, which needs integer positions"
            )
        else:
            hv_ratio, secondary_ratio = (
                transformer[f"vn_{winding}_kv"] / net.bus.vn_kv.at[transformer[f"{winding}_bus"]]
                for winding in ("hv", "mv" if side == "mv" else "lv")
            )
            columns |= {
                "vm_low_pu": settings["vm_set_pu"] / (1 + settings["tol"]),
                "vm_high_pu": settings["vm_set_pu"] / (1 - settings["tol"]),
                "vm_set_pu": settings["vm_set_pu"],
                "step_pu": columns["step_pu"] * secondary_ratio / hv_ratio,
            }
        yield transformer_id, columns


def _read_tap_step(transformer: Any, transformer_id: str, controlled_side: str) -> dict[str, Any]:
    """Return the step size, and the direction that raises the voltage."""
    position, neutral, min_position, max_position, step_percent, step_deg = (
        np.float64(transformer.get(f"tap_{name}", np.nan))
        for name in ("pos", "neutral", "min", "max", "step_percent", "step_degree")
    )
    position = neutral if np.isnan(position) else position
    if not min_position <= position <= max_position:
        raise ValueError(f"{transformer_id} needs a tap_pos between tap_min and tap_max")
    if not abs(step_percent) > 0:
        raise ValueError(f"{transformer_id} has no tap_step_percent")
    sign_changes = [
        transformer["tap_side"] == "hv",
        controlled_side == "hv",
        step_percent < 0,
        np.cos(np.radians(step_deg)) < 0,
    ]
    return {"direction": (-1.0) ** sum(sign_changes), "step_pu": abs(step_percent) / 100}
