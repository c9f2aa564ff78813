"""The hooks through which plugins compose: constraints, measurements and forecasts."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gridplug.contract.constraints import Candidate, LinearConstraint
from gridplug.contract.forecast import Forecast
from gridplug.contract.pmu import PmuSample
from gridplug.errors import InvalidHookResultError
from gridplug.grid import Grid

_SAMPLE_ARRAYS = (
    *("vm_pu", "va_deg", "f_hz", "speed_pu", "rotor_angle_deg", "p_from_mw", "q_from_mvar"),
)
_FORECAST_ARRAYS = ("time_ns", "load_mw", "p_min_mw", "p_max_mw", "available")


def convert_constraint_list(grid: Grid, result: Any) -> list[LinearConstraint]:
    """Validate the result of `on_constraints` against `grid`."""
    constraints = [result] if isinstance(result, LinearConstraint) else result
    if not isinstance(constraints, list | tuple) or not all(
        isinstance(constraint, LinearConstraint) for constraint in constraints
    ):
        raise InvalidHookResultError(
            f"return a list of gridplug.LinearConstraint or None, not {result!r:.80}"
        )
    for constraint in constraints:
        constraint.build_arrays(grid)  # raises for an unknown id
    return list(constraints)


def build_constraint_records(
    constraints: list[LinearConstraint],
    grid: Grid,
    candidate: Candidate,
    shadow_prices: Mapping[str, float] | None,
) -> list[dict[str, Any]]:
    """Return the shadow price and the largest violation for each constraint name."""
    violations: dict[str, float] = {}
    for constraint in constraints:
        violation = constraint.compute_violation(grid, candidate)
        violations[constraint.name] = max(violation, violations.get(constraint.name, 0.0))
    return [
        {
            "name": name,
            "shadow_price": np.nan if shadow_prices is None else shadow_prices.get(name, 0.0),
            "violation": violation,
        }
        for name, violation in violations.items()
    ]


def convert_sample(original: PmuSample, result: Any) -> PmuSample:
    """Validate the result of `on_measurement`, whose channels must be those of `original`."""
    if not isinstance(result, PmuSample):
        raise InvalidHookResultError(
            f"return sample.replace(...) or None, not {type(result).__name__}"
        )
    valid = bool(np.all(result.valid))
    if valid and not np.isfinite(result.f_coi_hz):
        raise InvalidHookResultError(f"f_coi_hz is {result.f_coi_hz}; set valid=False instead")
    return result.replace(valid=valid, **_convert_arrays(original, result, _SAMPLE_ARRAYS))


def convert_forecast(original: Forecast, result: Any) -> Forecast:
    """Validate the result of `on_forecast`, whose hours and elements are those of `original`."""
    if not isinstance(result, Forecast):
        raise InvalidHookResultError(
            f"return forecast.replace(...) or None, not {type(result).__name__}"
        )
    forecast = result.replace(**_convert_arrays(original, result, _FORECAST_ARRAYS))
    if not np.isfinite(forecast.load_mw).all():
        raise InvalidHookResultError("load_mw of the forecast must be finite")
    if not (forecast.p_min_mw <= forecast.p_max_mw).all():
        raise InvalidHookResultError("the forecast has a p_min_mw that is NaN or above p_max_mw")
    return forecast


def _convert_arrays(original: Any, result: Any, names: tuple[str, ...]) -> dict[str, Any]:
    arrays = {}
    for name in names:
        expected = getattr(original, name)
        try:
            arrays[name] = np.asarray(getattr(result, name), expected.dtype)
        except (TypeError, ValueError):
            raise InvalidHookResultError(f"{name} must be an array of numbers") from None
        if arrays[name].shape != expected.shape:
            raise InvalidHookResultError(
                f"{name} has the shape {arrays[name].shape}; expected {expected.shape}"
            )
    return arrays
