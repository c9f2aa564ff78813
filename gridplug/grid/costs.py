"""Convex operating costs, in one representation for linear, quadratic and piecewise curves."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gridplug.common.arrays import Bools, Floats, ReadOnly

# Relative to the largest slope. Rounding in published data can make a linear curve concave.
_CONVEXITY_TOLERANCE = 1e-3


class CostCurve(NamedTuple):
    """The cost of one unit in $/h: `quadratic * p_mw**2 + max(slopes * p_mw + intercepts)`."""

    slopes: tuple[float, ...]
    intercepts: tuple[float, ...] = (0.0,)
    quadratic: float = 0.0

    @classmethod
    def from_polynomial(cls, *coefficients: float) -> "CostCurve":
        """Build a curve from `coefficients` in ascending order: $/h, $/MWh, $/MW²h."""
        fixed, linear, quadratic, *higher_order = (*map(float, coefficients), 0.0, 0.0, 0.0)
        if any(higher_order):
            raise ValueError("its cost is a polynomial above second order")
        if quadratic < 0:
            raise ValueError(f"its cost is not convex: the quadratic term is {quadratic:g}")
        return cls((linear,), (fixed,), quadratic)

    @classmethod
    def from_points(
        cls, p_mw: Sequence[float] | Floats, cost: Sequence[float] | Floats
    ) -> "CostCurve":
        """Interpolate the points (`p_mw`, `cost` in $/h). The end segments are extrapolated."""
        breakpoints_mw, indices = np.unique(np.asarray(p_mw, float), return_index=True)
        costs = np.asarray(cost, float)[indices]
        if len(breakpoints_mw) < 2:
            return cls((0.0,), (float(costs[0]),))
        slopes = np.diff(costs) / np.diff(breakpoints_mw)
        concave = np.flatnonzero(np.diff(slopes) < -_CONVEXITY_TOLERANCE * np.abs(slopes).max())
        if concave.size:
            segment = concave[0]
            raise ValueError(
                f"its cost is not convex: the slope falls from {slopes[segment]:g} to "
                f"{slopes[segment + 1]:g} $/MWh at {breakpoints_mw[segment + 1]:g} MW"
            )
        return cls(tuple(slopes), tuple(costs[:-1] - slopes * breakpoints_mw[:-1]))


@dataclass(frozen=True, eq=False, repr=False)
class Costs(ReadOnly):
    """The `CostCurve` of every unit, as arrays. Shorter curves repeat their last segment."""

    slopes: Floats
    """Shape (units, segments), in $/MWh. Zero for a unit without cost data."""
    intercepts: Floats
    """Shape (units, segments), in $/h."""
    quadratic: Floats
    """The quadratic coefficient of each unit, in $/MW²h."""
    has_cost: Bools
    """Whether the case has cost data for each unit."""

    @classmethod
    def from_curves(cls, curves: Sequence[CostCurve | None]) -> "Costs":
        """Stack `curves`, which has one entry for each unit: None if it has no cost data."""
        complete_curves = [curve or CostCurve((0.0,)) for curve in curves]
        segment_count = max((len(curve.slopes) for curve in complete_curves), default=1)

        def pad_segments(rows: list[tuple[float, ...]]) -> Floats:
            padded = [row + row[-1:] * (segment_count - len(row)) for row in rows]
            return np.array(padded, float).reshape(len(rows), segment_count)

        return cls(
            pad_segments([curve.slopes for curve in complete_curves]),
            pad_segments([curve.intercepts for curve in complete_curves]),
            np.array([curve.quadratic for curve in complete_curves], float),
            np.array([curve is not None for curve in curves], bool),
        )

    @cached_property
    def curves(self) -> list[CostCurve | None]:
        """The curve of each unit without padding: the inverse of `from_curves`."""
        curves: list[CostCurve | None] = []
        for unit, has_cost in enumerate(self.has_cost):
            segments = dict.fromkeys(zip(self.slopes[unit], self.intercepts[unit], strict=True))
            slopes, intercepts = zip(*segments, strict=True)
            curves.append(CostCurve(slopes, intercepts, self.quadratic[unit]) if has_cost else None)
        return curves

    def per_hour(self, p_mw: Floats) -> Floats:
        """Return the cost of each unit in $/h at `p_mw`, which has shape (..., units)."""
        segment_costs = self.slopes * p_mw[..., None] + self.intercepts
        return self.quadratic * p_mw * p_mw + segment_costs.max(axis=-1)
