"""Quadratic dense output for a time integrator."""

import numpy as np

from gridplug.common.arrays import Floats


class QuadraticInterpolant:
    """The polynomial `values + slope * s + quadratic * s**2` through the last three points.

    `s` is the time in seconds since `t_s`, the time of the last point. The polynomial is linear
    with two points, and constant with one.
    """

    def __init__(self, t_s: float, values: Floats) -> None:
        self.t_s, self.values = t_s, values
        self.slope = self.quadratic = self._secant = np.zeros(len(values))
        self._step_s = 0.0

    def add_point(self, t_s: float, values: Floats) -> None:
        """Append `values` at `t_s`, which must be later than the last point."""
        step_s = t_s - self.t_s
        self.slope = secant = (values - self.values) / step_s
        if self._step_s:
            self.quadratic = (secant - self._secant) / (step_s + self._step_s)
            self.slope = secant + self.quadratic * step_s
        self.t_s, self.values, self._secant, self._step_s = t_s, values, secant, step_s

    def compute_values(self, t_s: float) -> Floats:
        """Interpolate or extrapolate to `t_s`, and return a new array."""
        offset_s = t_s - self.t_s
        return self.values + offset_s * (self.slope + offset_s * self.quadratic)
