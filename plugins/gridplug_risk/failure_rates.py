"""Outage rates and probabilities, including weather multipliers."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridplug import Grid, InputError
from gridplug.common.arrays import Bools, Floats, Ints
from gridplug.grid import Contingency
from gridplug_risk.cases import OperatingPoints, pack_ragged, sum_rows_by_group
from gridplug_risk.settings import RiskSettings, WeatherPeriod
from gridplug_risk.significance import OutageSizes, compute_significance

HOURS_PER_YEAR = 8760.0


class FailureRates:
    """The failure rates per year of one grid's next outages."""

    def __init__(
        self,
        grid: Grid,
        outages: Sequence[Contingency],
        settings: RiskSettings,
    ) -> None:
        branches, units = grid.branches, grid.units
        self._branch_count, self._element_count = len(branches), len(branches) + len(units)
        self._synchronous = units.synchronous
        self.sizes = OutageSizes(grid, outages)
        # Element indices list the branches first, then the units.
        self._starts, self._elements = pack_ragged(
            (*outage.branches, *(len(branches) + unit for unit in outage.units))
            for outage in outages
        )
        self._outage_by_name = {outage.name: index for index, outage in enumerate(outages)}

        branch_rates = np.where(branches.transformer, settings.transformer_rate, settings.line_rate)
        default_rates = np.r_[branch_rates, np.full(len(units), settings.unit_rate)]
        case_rates = np.r_[branches.outages_per_year, HOURS_PER_YEAR / units.mttf_h]
        by_element: Floats = np.nan_to_num(case_rates) + default_rates * np.isnan(case_rates)
        contingency_rates = {}
        for name, rate in (settings.rates or {}).items():
            if (indices := self._find_elements(grid, name, "rates")) is None:
                contingency_rates[self._outage_by_name[name]] = rate
            else:
                by_element[indices] = rate
        # The rate of a common-mode outage is at most that of its most reliable element.
        self.per_year = self._reduce_by_outage(np.minimum, by_element)
        self.per_year[list(contingency_rates)] = list(contingency_rates.values())
        self.is_line_outage = self._reduce_by_outage(
            np.maximum, np.r_[~branches.transformer, np.zeros(len(units), bool)]
        )
        self._weather = [
            (period, self._select_exposed_outages(grid, period)) for period in settings.weather
        ]

    def compute_mean_rates(self, time_ns: int, step_ns: int) -> Floats:
        """Return each outage's mean rate per year over a step. Overlapping weather multiplies."""
        periods = [pair for pair in self._weather if pair[0].has_overlap(time_ns, step_ns)]
        if not periods:
            return self.per_year
        end_ns = time_ns + step_ns
        boundaries = {time_ns, end_ns}
        boundaries |= {
            t
            for period, _ in periods
            for t in (period.start_ns, period.end_ns)
            if time_ns < t < end_ns
        }
        mean = np.zeros(len(self.per_year))
        for start, end in pairwise(sorted(boundaries)):
            factor = np.full(len(mean), (end - start) / step_ns)
            for period, exposed in periods:
                if period.start_ns <= start < period.end_ns:
                    factor[exposed] *= period.factor
            mean += factor
        return self.per_year * mean

    def compute_probabilities(
        self, cases: OperatingPoints, per_year: Floats, step_h: float
    ) -> Floats:
        """Return probabilities within `step_h`, cases by outages; 0 if no element is running."""
        can_fail = self._synchronous | (cases.p_max_mw > 0) | (cases.p_min_mw < 0)
        running = np.concatenate([cases.branch_on, cases.unit_on & can_fail], axis=1)
        probabilities = -np.expm1(per_year * (-step_h / HOURS_PER_YEAR))
        return self._reduce_by_outage(np.maximum, running) * probabilities

    def sum_by_branch(self, probabilities: Floats) -> Floats:
        """Return each branch's failure probability (cases by branches), summed over outages."""
        by_outage_element = np.repeat(probabilities, np.diff(self._starts), axis=1)
        by_element = sum_rows_by_group(self._elements, by_outage_element, self._element_count)
        return np.minimum(by_element[:, : self._branch_count], 1.0)

    def _reduce_by_outage(self, reduction: np.ufunc, by_element: NDArray[Any]) -> NDArray[Any]:
        values = by_element[..., self._elements]
        if len(self._elements) == len(self._starts) - 1:
            return values
        return reduction.reduceat(values, self._starts[:-1], axis=-1)

    def _find_elements(self, grid: Grid, name: str, setting: str) -> Ints | None:
        """Return the element indices of the id `name`, or None if it names a contingency."""
        try:
            element_type, indices = grid.find_element(name, "branch", "unit")
        except InputError as error:
            if name in self._outage_by_name:
                return None
            raise InputError(f"{setting}: {error}") from None
        return np.array(indices) + (self._branch_count if element_type == "unit" else 0)

    def _select_exposed_outages(self, grid: Grid, period: WeatherPeriod) -> Bools:
        if period.elements is None:
            return self.is_line_outage
        exposed = np.zeros(len(self.per_year), bool)
        elements = np.zeros(self._element_count, bool)
        for name in period.elements:
            if (indices := self._find_elements(grid, name, "weather")) is None:
                exposed[self._outage_by_name[name]] = True
            else:
                elements[indices] = True
        return exposed | self._reduce_by_outage(np.maximum, elements)


def compute_outage_weights(probabilities: Floats, load_fractions: Floats) -> Floats:
    """Return probability times significance, with each nonzero row scaled to sum to 1."""
    weights = probabilities * compute_significance(load_fractions)
    total = weights.sum(axis=1, keepdims=True)
    return weights / np.where(total > 0, total, 1.0)
