"""Generation adequacy: the capacity outage probability table, LOLE and EENS."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gridplug import InputError
from gridplug.common.arrays import Floats
from gridplug_reserve import forecast_errors

MAX_LEVELS = 2**22
# Integer watts make 0.1 + 0.2 MW equal a load of 0.3 MW exactly.
_WATTS_PER_MW = 10**6


class CapacityTable(NamedTuple):
    """Ascending levels of available capacity and their probabilities."""

    capacity_mw: Floats
    probability: Floats

    def compute_shortfall(self, load_mw: Floats) -> tuple[Floats, Floats]:
        """Return P(capacity < load) and the expected deficit in MW, for each of `load_mw`."""
        index = np.searchsorted(self.capacity_mw, load_mw, side="left")
        probability = np.concatenate([[0.0], np.cumsum(self.probability)])[index]
        partial_mean_mw = np.concatenate([[0.0], np.cumsum(self.probability * self.capacity_mw)])[
            index
        ]
        return probability, np.maximum(probability * load_mw - partial_mean_mw, 0.0)


class Area(NamedTuple):
    """A neighboring system that exports its surplus capacity, up to `tie_mw`."""

    capacity_mw: ArrayLike
    """The capacity of each of its two-state units."""
    outage_rate: ArrayLike
    """The forced outage rate: one value, or one for each unit."""
    load_mw: ArrayLike
    """Its load: one value, or one for each period of the assisted system's load."""
    tie_mw: float
    """The capacity of the tie line."""
    tie_outage_rate: float = 0.0
    """The probability that the tie line is unavailable."""


@dataclass(frozen=True, eq=False)
class Adequacy:
    """The reliability indices that `adequacy` returns."""

    lole: float
    """Loss-of-load expectation in periods: hours for hourly loads, days for daily peaks."""
    eens_mwh: float
    """Expected energy not served, for periods of one hour."""
    lolp: Floats
    """Loss-of-load probability in each period."""
    table: CapacityTable
    """The capacity outage probability table, excluding neighbors."""


def adequacy(
    capacity_mw: ArrayLike,
    outage_rate: ArrayLike,
    load_mw: ArrayLike,
    *,
    load_sigma: float = 0.0,
    renewable_mw: ArrayLike = 0.0,
    renewable_sigma_mw: ArrayLike | None = None,
    installed_renewable_mw: float | None = None,
    neighbours: Sequence[Area] = (),
) -> Adequacy:
    """Compute LOLE and EENS of two-state units for the series `load_mw`.

    `capacity_mw` has a value for each unit. `outage_rate` is the forced outage rate of each unit,
    or of all. `load_sigma` is the standard deviation of the load, as a fraction of it.

    `renewable_mw` is subtracted from the load. Its standard deviation is `renewable_sigma_mw`, by
    default `renewable_mw / 5 + installed_renewable_mw / 50`. `installed_renewable_mw` defaults to
    the maximum of `renewable_mw`. Each of `neighbours` exports its surplus capacity.

    Raises `InputError` for an invalid value or shape.
    """
    table = build_outage_table(capacity_mw, outage_rate)
    load = _validate_series("load_mw", load_mw)
    renewable = _validate_series("renewable_mw", renewable_mw, 0.0, length=len(load))
    if renewable_sigma_mw is not None:
        renewable_sigma = _validate_series(
            "renewable_sigma_mw", renewable_sigma_mw, 0.0, length=len(load)
        )
    else:
        installed = installed_renewable_mw or renewable.max(initial=0.0)
        renewable_sigma = forecast_errors.compute_sigma_mw(0 * load, renewable, installed, 0.0)
    sigma = np.hypot(_validate_series("load_sigma", load_sigma, 0.0, 1.0) * load, renewable_sigma)
    steps, weights = (
        (forecast_errors.SCENARIO_SIGMAS, forecast_errors.SCENARIO_PROBABILITIES)
        if sigma.any()
        else ([0.0], [1.0])
    )
    demand = (load - renewable)[:, None] + np.outer(sigma, steps)

    if not neighbours:
        probability, deficit_mw = table.compute_shortfall(demand)
    else:
        probability, deficit_mw = np.empty_like(demand), np.empty_like(demand)
        tables = [build_outage_table(area.capacity_mw, area.outage_rate) for area in neighbours]
        neighbor_loads = [
            _validate_series("Area.load_mw", a.load_mw, length=len(load)) for a in neighbours
        ]
        for period, period_loads in enumerate(zip(*neighbor_loads, strict=True)):
            imports = CapacityTable(np.zeros(1), np.ones(1))
            for area, area_table, area_load in zip(neighbours, tables, period_loads, strict=True):
                imports = _convolve_tables(
                    imports,
                    build_assistance_table(
                        area_table, area_load, area.tie_mw, area.tie_outage_rate
                    ),
                )
            residual_mw = demand[period] - imports.capacity_mw[:, None]
            # Rounding prevents a subtraction error from turning an equality into a loss of load.
            probabilities, deficits_mw = table.compute_shortfall(residual_mw.round(9))
            probability[period] = imports.probability @ probabilities
            deficit_mw[period] = imports.probability @ deficits_mw
    lolp = probability @ weights
    return Adequacy(float(lolp.sum()), float((deficit_mw @ weights).sum()), lolp, table)


def build_outage_table(capacity_mw: ArrayLike, outage_rate: ArrayLike) -> CapacityTable:
    """Convolve two-state units into a table, without truncating unlikely states."""
    capacity = _validate_series("capacity_mw", capacity_mw, 0.0, 1e9)
    rate = _validate_series("outage_rate", outage_rate, 0.0, 1.0, len(capacity))
    watts = np.rint(capacity * _WATTS_PER_MW).astype(np.int64)
    step = max(int(np.gcd.reduce(watts)), 1)
    if watts.sum() // step >= MAX_LEVELS and 2 ** len(watts) <= MAX_LEVELS:
        table = CapacityTable(np.zeros(1), np.ones(1))
        for size, unit_rate in zip(capacity, rate, strict=True):
            table = _convolve_tables(
                table, CapacityTable(np.array([0.0, size]), np.array([unit_rate, 1 - unit_rate]))
            )
        return table
    while watts.sum() // step >= MAX_LEVELS:
        step *= 10
    sizes, remainders = np.divmod(watts, step)
    probability = np.zeros(sizes.sum() + np.count_nonzero(remainders) + 1)
    probability[0], level_count = 1.0, 1
    for unit in np.argsort(sizes):
        size = sizes[unit]
        fraction = remainders[unit] / step
        available = probability[:level_count] * (1 - rate[unit])
        probability[:level_count] *= rate[unit]
        # In a coarsened table, splitting a capacity between two levels preserves its mean.
        probability[size : size + level_count] += (
            available * (1 - fraction) if fraction else available
        )
        if fraction:
            probability[size + 1 : size + 1 + level_count] += available * fraction
        level_count += size + bool(fraction)
    levels = np.flatnonzero(probability)
    return CapacityTable(levels * step / _WATTS_PER_MW, probability[levels])


def build_assistance_table(
    table: CapacityTable, load_mw: float, tie_mw: float, tie_outage_rate: float = 0.0
) -> CapacityTable:
    """Return a neighbor's equivalent multi-state unit: its surplus, limited to `tie_mw`."""
    if not (tie_mw >= 0 and 0 <= tie_outage_rate <= 1):
        raise InputError(
            f"tie_mw is {tie_mw} and tie_outage_rate is {tie_outage_rate}; tie_mw must be "
            "0 or more, and tie_outage_rate from 0 to 1."
        )
    surplus_mw = table.capacity_mw - load_mw
    first = np.searchsorted(surplus_mw, 0.0, side="right")
    last = max(np.searchsorted(surplus_mw, tie_mw), first)
    closed = table.probability * (1 - tie_outage_rate)
    levels = np.concatenate([[0.0], surplus_mw[first:last], [tie_mw]])
    zero_probability, full_probability = closed[:first].sum() + tie_outage_rate, closed[last:].sum()
    probabilities = np.concatenate([[zero_probability], closed[first:last], [full_probability]])
    return CapacityTable(levels[probabilities > 0], probabilities[probabilities > 0])


def _convolve_tables(first: CapacityTable, second: CapacityTable) -> CapacityTable:
    """Return the distribution of the sum of two independent capacities."""
    if len(first.probability) == 1:
        return CapacityTable(second.capacity_mw + first.capacity_mw, second.probability)
    if len(first.probability) * len(second.probability) > MAX_LEVELS:
        raise InputError(
            f"The combined table of neighbours exceeds {MAX_LEVELS:,} capacity levels. "
            "Round their capacity_mw to integers."
        )
    sums = np.add.outer(first.capacity_mw, second.capacity_mw).ravel().round(9)
    levels, level_indices = np.unique(sums, return_inverse=True)
    return CapacityTable(
        levels,
        np.bincount(level_indices, np.outer(first.probability, second.probability).ravel()) + 0.0,
    )


def _validate_series(
    name: str,
    values: ArrayLike,
    low: float = -np.inf,
    high: float = np.inf,
    length: int | None = None,
) -> Floats:
    """Return `values` as a finite series in [`low`, `high`], broadcast to `length` if set."""
    try:
        series = np.atleast_1d(np.asarray(values, float))
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numbers.") from None
    if series.ndim > 1:
        raise InputError(
            f"{name} must be a one-dimensional series, not an array of shape {series.shape}."
        )
    if length is not None and len(series) not in (1, length):
        raise InputError(f"{name} has {len(series)} values; expected 1 or {length}.")
    if (invalid := ~(np.isfinite(series) & (series >= low) & (series <= high))).any():
        valid_range = f" from {low:g} to {high:g}" if np.isfinite(high) else f" of {low:g} or more"
        raise InputError(
            f"{name}[{invalid.argmax()}] is {series[invalid.argmax()]:g}; "
            f"it must be a finite number{valid_range if np.isfinite(low) else ''}."
        )
    return series if length is None else np.broadcast_to(series, length)
