"""Scalar blocks for reference diagrams, which share no code with the models."""

from math import inf, sqrt
from types import SimpleNamespace

from numpy.polynomial.polynomial import polymul

from tests.adapters.andes.models.equation_harness import INPUTS, STEP_S


def clip_value(value, lower, upper):
    return min(max(value, lower), upper)


def apply_deadband(value, lower, upper):
    return value - clip_value(value, lower, upper)


def multiply_lags(*times_s):
    """Return the coefficients of the product of (1 + s T), in ascending powers."""
    product = [1.0]
    for time_s in times_s:
        product = polymul(product, [1.0, time_s])
    return list(product)


def compute_saturation(voltage, e1, s1, e2, s2):
    """Return the quadratic saturation factor through (e1, s1) and (e2, s2)."""
    ratio = sqrt(e1 * s1 / (e2 * s2))
    knee = (e1 - ratio * e2) / (1 - ratio)
    return e2 * s2 * ((voltage - knee) / (e2 - knee)) ** 2 / voltage if voltage > knee else 0.0


def compute_rectifier_factor(current):
    """Return FEX of IEEE Std 421.5."""
    if current <= sqrt(3) / 4:
        return 1 - max(current, 0) / sqrt(3)
    return sqrt(0.75 - current**2) if current < 0.75 else max(sqrt(3) * (1 - current), 0.0)


class Diagram:
    """Named states that advance together by Euler's method."""

    def __init__(self):
        self._values, self._next_values = {}, {}

    def get_state(self, name, initial=0.0):
        return self._values.setdefault(name, initial)

    def integrate_state(self, name, rate, initial=0.0, lower=-inf, upper=inf):
        value = self.get_state(name, initial)
        self._next_values[name] = clip_value(value + STEP_S * rate, lower, upper)
        return value

    def apply_lag(self, name, value, time_s, lower=-inf, upper=inf):
        """A lag with a non-windup limit. It starts at its first input."""
        if time_s == 0:
            return clip_value(value, lower, upper)
        return self.integrate_state(
            name, (value - self.get_state(name, value)) / time_s, value, lower, upper
        )

    def apply_transfer(self, name, value, numerator, denominator):
        """A rational function in ascending powers of s. It starts in the steady state."""
        while denominator[-1] == 0:
            denominator = denominator[:-1]
        order = len(denominator) - 1
        derivatives = [self.get_state((name, k), 0.0 if k else value) for k in range(order)]
        balance = value - sum(a * x for a, x in zip(denominator, derivatives, strict=False))
        derivatives.append(balance / denominator[-1])
        for k in range(order):
            self.integrate_state((name, k), derivatives[k + 1])
        return sum(b * x for b, x in zip(numerator, derivatives, strict=False))

    def apply_lead_lag(self, name, value, lead_s, lag_s):
        return self.apply_transfer(name, value, [1, lead_s], [1, lag_s])

    def apply_washout(self, name, value, gain, time_s):
        return self.apply_transfer(name, value, [0, gain], [1, time_s])

    def apply_pi(self, name, error, kp, ki, initial, lower, upper):
        integral = self.integrate_state(name, ki * error, initial, lower, upper)
        return clip_value(kp * error + integral, lower, upper)

    def advance_step(self):
        self._values.update(self._next_values)


def simulate_diagram(compute_outputs, parameters):
    """Return `compute_outputs(diagram, parameters, inputs)` at each step."""
    diagram, namespace, history = Diagram(), SimpleNamespace(**parameters), []
    for inputs in INPUTS:
        history.append(compute_outputs(diagram, namespace, inputs))
        diagram.advance_step()
    return history
