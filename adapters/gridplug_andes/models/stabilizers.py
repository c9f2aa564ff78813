"""Power system stabilizers. Their signals are deviations from the initial point."""

from gridplug_andes.models.blocks import BlockModel

_MEASUREMENT_TIME_S = "(1/30)"
"""The filter on bus frequency and on the derivative of voltage."""


class Stabilizer(BlockModel):
    """Adds `output` to the exciter's summing junction."""

    GROUP = "Stabilizer"

    def define_equations(self) -> None:
        self.add_link("machine", "Machine", is_parent=True)
        self.add_link("exciter", "Excitation")
        self.import_constants("machine", "p0", "tm0", "v0", "fn")
        self.connect_variable("omega", "machine", "omega", "1")
        self.connect_variable("vs", "exciter", "vs", "0", "output")
        self.define_filter()

    def define_filter(self) -> None:
        raise NotImplementedError

    def add_input(self, channel: int) -> str:
        """Add the signal that the code `MODE<channel>` selects, at the bus `remote<channel>`."""
        name, mode, bus = f"input{channel}", f"MODE{channel}", f"remote{channel}"
        if channel == 1:
            self.connect_variable("pe", "machine", "pe", "p0")
            self.connect_variable("tm", "machine", "tm", "tm0")
        self.requirements[f"{mode} must be an input code from 0 to 6"] = (
            f"({mode} >= 0) & ({mode} <= 6) & ({mode} % 1 == 0)"
        )
        self.add_link(bus, "Bus")
        self.add_parameters(**{f"{bus}_v0": 1.0, f"{bus}_a0": 0.0})
        self.connect_variable(f"{bus}_v", bus, "v", f"{bus}_v0")
        self.connect_variable(f"{bus}_a", bus, "a", f"{bus}_a0")
        is_code = {code: self.add_code_flag(f"{name}_is{code}", mode, code) for code in range(1, 7)}
        # One state filters either the bus angle or the voltage.
        change = self.define_expression(
            f"{name}_change",
            f"{is_code[2]}*sin({bus}_a - {bus}_a0 - {name}_x) + {is_code[6]}*({bus}_v - {bus}_v0)"
            f" - (1 - {is_code[2]})*{name}_x",
        )
        self.add_state(f"{name}_x", change, "0", _MEASUREMENT_TIME_S)
        signals = {
            1: "omega - 1",
            2: f"{change}/(2*pi*fn*{_MEASUREMENT_TIME_S})",
            3: "pe - p0",
            4: "tm - tm0 - pe + p0",
            5: f"{bus}_v - {bus}_v0",
            6: f"{change}/{_MEASUREMENT_TIME_S}",
        }
        return self.define_expression(
            name, " + ".join(f"{is_code[code]}*({signals[code]})" for code in signals)
        )

    def add_reset(self, name: str, value: str, gain: str, time: str) -> str:
        """Add s gain / (1 + s time). As in PSS/E, the numerator is 1 if `gain` is 0."""
        self.requirements[f"{time} must be positive unless {gain} is 0"] = (
            f"({time} > 0) | ({gain} == 0)"
        )
        washout = self.add_washout(f"{name}_washout", value, gain, time, "0")
        is_lag = self.add_code_flag(f"{name}_is_lag", gain, 0)
        return self.define_expression(name, f"{washout} + {is_lag}*{washout}_x")

    def add_lead_lags(self, value: str, *times: tuple[str, str]) -> str:
        for lead, lag in times:
            value = self.add_lead_lag(f"after_{lag}", value, lead, lag, "0")
        return value

    def define_output(self, value: str, offset: str) -> None:
        """Limit `value`, and block it while `v - offset` is beyond a nonzero VCL or VCU."""
        self.add_link("bus", "Bus")
        self.connect_variable("v", "bus", "v", "v0")
        self.add_clip("limited", value, self.widen_limits("LSMIN", "LSMAX", "0"))
        self.add_flag("is_high", f"Abs(VCU)*(v - {offset} - VCU) > 0")
        self.add_flag("is_low", f"Abs(VCL)*(v - {offset} - VCL) < 0")
        self.define_expression("output", "(1 - is_high)*(1 - is_low)*limited")


class IEEEST(Stabilizer):
    """The IEEE single-input stabilizer."""

    FIELDS = "MODE1 remote1_id A1 A2 A3 A4 A5 A6 T1 T2 T3 T4 T5 T6 KS LSMAX LSMIN VCU VCL"

    def define_filter(self) -> None:
        self.requirements["the filter A1 to A6 must not have more zeros than poles"] = (
            "((A6 == 0) | (A2 != 0) | (A4 != 0) | (A1*A3 != 0))"
            " & ((A5 == 0) | (A1 != 0) | (A2 != 0) | (A3 != 0) | (A4 != 0))"
        )
        # The numerator needs derivatives, so the second stage gets the higher-order denominator.
        self.add_flag("keeps_order", "Abs(A4) > 0")
        self.add_code_flag("merges", "Abs(A2) + Abs(A4)", 0)
        self.define_expression("first1", "keeps_order*A1 + (1 - keeps_order - merges)*A3")
        self.define_expression("first2", "keeps_order*A2")
        self.define_expression("second1", "A1 + A3 - first1")
        self.define_expression("second2", "A2 + A4 - first2 + merges*A1*A3")
        self._add_second_order("second", self._add_second_order("first", self.add_input(1)))
        self.add_ratio("feedthrough", "A6", "second2")
        self.define_expression("notch", "second + A5*second_rate + feedthrough*second_balance")
        compensated = self.add_lead_lags("notch", ("T1", "T2"), ("T3", "T4"))
        self.define_output(self.add_reset("reset", f"KS*{compensated}", "T5", "T6"), "0")

    def _add_second_order(self, name: str, value: str) -> str:
        """Add 1 / (1 + s <name>1 + s**2 <name>2), where either coefficient may be zero."""
        bypass = self.add_code_flag(f"{name}_bypass", f"Abs({name}1) + Abs({name}2)", 0)
        difference = self.define_expression(f"{name}_difference", f"{value} - {name}")
        balance = f"(1 - {bypass})*{difference} - ({name}1 + {bypass})*{name}_rate"
        self.add_state(
            f"{name}_rate", self.define_expression(f"{name}_balance", balance), "0", f"{name}2"
        )
        return self.add_state(name, f"{name}_rate + {bypass}*{difference}", "0", f"1 - {bypass}")


class IEE2ST(Stabilizer):
    """The IEEE dual-input stabilizer."""

    FIELDS = (
        "MODE1 remote1_id MODE2 remote2_id K1 K2 T1 T2 T3 T4 T5 T6 T7 T8 T9 T10 LSMAX LSMIN VCU VCL"
    )
    CUTOFF_OFFSET = "0"

    def define_filter(self) -> None:
        self.add_lag("lag1", f"K1*{self.add_input(1)}", "T1", "0")
        self.add_lag("lag2", f"K2*{self.add_input(2)}", "T2", "0")
        self.add_reset("reset", "lag1 + lag2", "T3", "T4")
        compensated = self.add_lead_lags("reset", ("T5", "T6"), ("T7", "T8"), ("T9", "T10"))
        self.define_output(compensated, self.CUTOFF_OFFSET)


class ST2CUT(IEE2ST):
    """IEE2ST with cutoff voltages that are relative to the initial voltage."""

    CUTOFF_OFFSET = "v0"


class PSS2A(Stabilizer):
    """IEEE type PSS2A, which uses the integral of accelerating power."""

    FIELDS = (
        "MODE1 remote1_id MODE2 remote2_id M N Tw1 Tw2 T6 Tw3 Tw4 T7 KS2 KS3 T8 T9 KS1 "
        "T1 T2 T3 T4 VSTMAX VSTMIN"
    )
    _MAX_ORDER = 8

    def define_filter(self) -> None:
        self.requirements[f"M times N must be from 0 to {self._MAX_ORDER}"] = (
            f"(M >= 0) & (N >= 0) & (M*N <= {self._MAX_ORDER})"
        )
        self.add_lag("lag1", self._add_washouts(self.add_input(1), "Tw1", "Tw2"), "T6", "0")
        self.add_lag(
            "lag2", f"KS2*{self._add_washouts(self.add_input(2), 'Tw3', 'Tw4')}", "T7", "0"
        )
        # The ramp-tracking filter ((1 + s T8) / (1 + s T9)**M)**N. Unneeded stages are bypassed.
        value = self.define_expression("mechanical", "lag1 + KS3*lag2")
        for stage in range(self._MAX_ORDER):
            has_lead = self.add_flag(f"has_lead{stage}", f"N > {stage}")
            has_lag = self.add_flag(f"has_lag{stage}", f"M*N > {stage}")
            value = self.add_lead_lag(f"ramp{stage}", value, f"{has_lead}*T8", f"{has_lag}*T9", "0")
        compensated = self.add_lead_lags(f"KS1*({value} - lag2)", ("T1", "T2"), ("T3", "T4"))
        self.add_clip("output", compensated, self.widen_limits("VSTMIN", "VSTMAX", "0"))

    def _add_washouts(self, value: str, *times: str) -> str:
        for time in times:
            value = self.add_reset(f"after_{time}", value, time, time)
        return value


class STAB1(Stabilizer):
    """A speed-sensitive stabilizer, whose record has the ratios K/T, T1/T3 and T2/T4."""

    FIELDS = "KT T T1T3 T3 T2T4 T4 HLIM"
    NONZERO = "T"

    def define_filter(self) -> None:
        self.add_washout("reset", "omega - 1", "KT*T", "T", "0")
        compensated = self.add_lead_lags("reset", ("T1T3*T3", "T3"), ("T2T4*T4", "T4"))
        self.add_clip("output", compensated, ("-HLIM", "HLIM"))


class STAB2A(Stabilizer):
    """ASEA's power-sensitive stabilizer."""

    FIELDS = "K2 T2 K3 T3 K4 K5 T5 HLIM"
    NONZERO = "T2"

    def define_filter(self) -> None:
        self.connect_variable("pe", "machine", "pe", "p0")
        value = "p0 - pe"
        for stage in range(3):
            value = self.add_washout(f"reset{stage}", value, "K2*T2", "T2", "0")
        self.add_lag("parallel", f"K3*{value}", "T3", "0")
        self.add_lag("first", f"K5*(parallel + K4*{value})", "T5", "0")
        self.add_clip("output", self.add_lag("second", "K5*first", "T5", "0"), ("-HLIM", "HLIM"))
