"""The blocks of the published diagrams. Each method returns the name of the block's output."""

from gridplug_andes.models.base import Bounds, EquationModel

UNLIMITED = "1000000"


class BlockModel(EquationModel):
    """A model that is composed of transfer functions, limiters and gates."""

    def add_maximum(self, name: str, first: str, second: str) -> str:
        """Add a high-value gate, which selects `first` at equality."""
        flag = self.add_flag(f"{name}_z", f"{first} < {second}")
        return self.define_expression(name, f"(1 - {flag})*({first}) + {flag}*({second})")

    def add_minimum(self, name: str, first: str, second: str) -> str:
        """Add a low-value gate, which selects `first` at equality."""
        flag = self.add_flag(f"{name}_z", f"{first} > {second}")
        return self.define_expression(name, f"(1 - {flag})*({first}) + {flag}*({second})")

    def add_clip(self, name: str, value: str, bounds: Bounds) -> str:
        """Add a windup limit. The upper bound has priority."""
        return self.add_minimum(name, self.add_maximum(f"{name}_low", value, bounds[0]), bounds[1])

    def add_deadband(self, name: str, value: str, bounds: Bounds) -> str:
        """Add a deadband whose output is continuous."""
        below = self.add_flag(f"{name}_zl", f"{value} < {bounds[0]}")
        above = self.add_flag(f"{name}_zu", f"{value} >= {bounds[1]}")
        offset = f"{below}*({bounds[0]}) + {above}*({bounds[1]})"
        return self.define_expression(name, f"({below} + {above})*({value}) - ({offset})")

    def add_code_flag(self, name: str, parameter: str, code: int) -> str:
        """Define a constant that is 1 if `parameter` equals `code`."""
        return self.add_flag(name, f"Abs({parameter} - ({code})) < 1e-12")

    def add_ratio(self, name: str, numerator: str, denominator: str) -> str:
        """Define a constant quotient, which is 0 if `denominator` is 0."""
        is_zero = self.add_code_flag(f"{name}_z", denominator, 0)
        return self.define_expression(
            name, f"(1 - {is_zero})*({numerator})/({denominator} + {is_zero})"
        )

    def widen_lower(self, limit: str, initial: str) -> str:
        """Return the effective value of the parameter `limit`, which is at most `initial`."""
        self.widened_limits[limit] = self.add_minimum(f"{limit}_w", limit, initial)
        return self.widened_limits[limit]

    def widen_upper(self, limit: str, initial: str) -> str:
        """Return the effective value of the parameter `limit`, which is at least `initial`."""
        self.widened_limits[limit] = self.add_maximum(f"{limit}_w", limit, initial)
        return self.widened_limits[limit]

    def widen_limits(self, lower: str, upper: str, initial: str) -> Bounds:
        return self.widen_lower(lower, initial), self.widen_upper(upper, initial)

    def add_lag(
        self, name: str, value: str, time: str, initial: str, bounds: Bounds | None = None
    ) -> str:
        """Add 1 / (1 + s time), with a non-windup limit."""
        return self.add_state(name, f"{value} - {name}", initial, time, bounds)

    def add_lead_lag(
        self,
        name: str,
        value: str,
        lead: str,
        lag: str,
        initial: str,
        bounds: Bounds | None = None,
    ) -> str:
        """Add (1 + s lead) / (1 + s lag). As in PSS/E, a zero `lag` bypasses the block."""
        state = self.add_lag(f"{name}_x", value, lag, initial, bounds)
        ratio = self.add_ratio(f"{name}_ratio", lead, lag)
        output = f"{ratio}*({value}) + (1 - {ratio})*{state}"
        return (
            self.add_clip(name, output, bounds) if bounds else self.define_expression(name, output)
        )

    def add_lead_two_lags(
        self, name: str, value: str, lead: str, lags: tuple[str, str], initial: str
    ) -> str:
        """Add (1 + s lead) / ((1 + s lags[0]) (1 + s lags[1])). Either lag may be zero."""
        longer = self.add_maximum(f"{name}_longer", *lags)
        first = self.add_lag(f"{name}_first", value, f"{lags[0]} + {lags[1]} - {longer}", initial)
        return self.add_lead_lag(name, first, lead, longer, initial)

    def add_washout(self, name: str, value: str, gain: str, time: str, initial: str) -> str:
        """Add s gain / (1 + s time), whose input starts at `initial`."""
        state = self.add_lag(f"{name}_x", value, time, initial)
        ratio = self.add_ratio(f"{name}_ratio", gain, time)
        return self.define_expression(name, f"{ratio}*({value} - {state})")

    def add_pi(
        self,
        name: str,
        error: str,
        gains: tuple[str, str],
        initial: str,
        bounds: Bounds,
        enabled: str = "1",
    ) -> str:
        """Add a PI controller whose integrator and output are both limited to `bounds`."""
        state = self.add_state(
            f"{name}_x", f"({enabled})*{gains[1]}*({error})", initial, bounds=bounds
        )
        return self.add_clip(name, f"{gains[0]}*({error}) + {state}", bounds)

    def add_frequency_meter(self, name: str, angle: str, time: str, initial: str) -> str:
        """Add a first-order phase-locked loop. Its output is the frequency deviation in pu."""
        state = self.add_state(f"{name}_x", f"sin({angle} - {name}_x)", initial, time)
        return self.define_expression(name, f"sin({angle} - {state})/(2*pi*fn*{time})")

    def add_saturation_constants(self, first: tuple[str, str], second: tuple[str, str]) -> None:
        """Fit `sat_b * (E - sat_a)**2 = E * S(E)` through two points `(E, S)`.

        A zero in either point disables saturation, as in PSS/E.
        """
        (e1, s1), (e2, s2) = first, second
        self.add_flag("has_sat", f"({e1})*({s1})*({e2})*({s2}) > 0")
        self.requirements["saturation must increase with voltage"] = (
            f"({e1}*{s1}*{e2}*{s2} == 0) | (({e2} - {e1})*({e2}*{s2} - {e1}*{s1}) > 0)"
        )
        root1, root2 = f"sqrt(Abs({e1}*{s1}))", f"sqrt(Abs({e2}*{s2}))"
        self.add_ratio("sat_slope", f"has_sat*({root2} - {root1})", f"{e2} - {e1}")
        self.add_ratio("sat_offset", root1, "sat_slope")
        self.define_expression("sat_a", f"{e1} - sat_offset")
        self.define_expression("sat_b", "sat_slope**2")

    def add_saturation(self, name: str, voltage: str) -> str:
        """Add `voltage` times the saturation factor at that voltage."""
        flag = self.add_flag(f"{name}_z", f"{voltage} > sat_a")
        return self.define_expression(name, f"{flag}*sat_b*({voltage} - sat_a)**2")
