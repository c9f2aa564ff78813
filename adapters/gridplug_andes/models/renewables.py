"""WECC's second-generation generic models of wind, solar and storage plants."""

from itertools import pairwise
from typing import ClassVar

from gridplug_andes.models.blocks import UNLIMITED, BlockModel
from gridplug_andes.models.machines import UnitModel


class REGCA1(UnitModel):
    """The converter: a current source in phase with its bus, which follows `ipcmd` and `iqcmd`."""

    GROUP = "GridFollowing"
    FIELDS = (
        "Lvplsw Tg Rrpwr Brkpt Zerox Lvpl1 Volim Lvpnt1 Lvpnt0 Iolim Tfltr Khv Iqrmax Iqrmin Accel"
    )
    NONZERO = "Tg"
    UNUSED = "Accel"

    def define_equations(self) -> None:
        self.connect_unit()
        self.requirements["Lvpnt0 must be less than Lvpnt1"] = "Lvpnt0 < Lvpnt1"
        self.requirements["Zerox must be less than Brkpt"] = "(Zerox < Brkpt) | (Lvplsw == 0)"
        self.add_clip("derating", "(v - Lvpnt0)/(Lvpnt1 - Lvpnt0)", ("0", "1"))
        self.add_maximum("absorbed", "Khv*(v - Volim)", "0")
        self.add_ratio("ip0", "p0/v0", self.derive_initial("derating"))
        self.define_expression("iq0", f"q0/v0 + {self.derive_initial('absorbed')}")
        self.add_port("ipcmd", "ip0", "ip0")
        self.add_port("iqcmd", "iq0", "iq0")

        self.add_lag("vm", "v", "Tfltr", "v0")
        self.add_ratio("lvpl_slope", "1", "Brkpt - Zerox")
        self.add_maximum("lvpl_fraction", "lvpl_slope*(vm - Zerox)", "0")
        self.add_flag("is_limited", "Lvplsw*(vm - Brkpt) < 0")
        initial = self.derive_initial("is_limited*ip0"), self.derive_initial("lvpl_fraction")
        limit = self.widen_upper("Lvpl1", self.add_ratio("lvpl_required", *initial))
        upper = f"is_limited*{limit}*lvpl_fraction + (1 - is_limited)*{UNLIMITED}"
        self.add_minimum("ip_rate", "(ipcmd - ip)/Tg", "Rrpwr")
        self.add_state("ip", "ip_rate", "ip0", bounds=(f"-{UNLIMITED}", upper))

        # The sign of the initial reactive power selects the rate limit that applies.
        self.add_flag("injects", "q0 > 0")
        self.add_flag("absorbs", "q0 < 0")
        self.define_expression("rate_min", f"absorbs*Iqrmin - (1 - absorbs)*{UNLIMITED}")
        self.define_expression("rate_max", f"injects*Iqrmax + (1 - injects)*{UNLIMITED}")
        self.add_state(
            "iq", self.add_clip("iq_rate", "(iqcmd - iq)/Tg", ("rate_min", "rate_max")), "iq0"
        )
        self.add_maximum("iq_net", "iq - absorbed", self.widen_lower("Iolim", "q0/v0"))
        ramp = self.add_fault_ramp()
        self.add_port("pe", f"v*ip*derating*{ramp}", "p0")
        self.add_port("qe", f"v*iq_net*{ramp}", "q0")


class ConverterControl(BlockModel):
    def connect_converter(self) -> None:
        self.add_link("converter", "GridFollowing", is_parent=True)
        self.import_constants("converter", "p0", "q0", "v0")
        self.connect_variable("pe", "converter", "pe", "p0")
        self.connect_variable("qe", "converter", "qe", "q0")
        self.add_link("remote1", "Bus")
        self.add_parameters(remote1_v0=1.0)
        self.connect_variable("v", "remote1", "v", "remote1_v0")


class REECB1(ConverterControl):
    """The electrical controller of a solar plant, which follows `pref` and `qref`."""

    GROUP = "ElectricalControl"
    FIELDS = (
        "remote1_id PFFLAG VFLAG QFLAG PQFLAG Vdip Vup Trv dbd1 dbd2 Kqv Iqh1 Iql1 Vref0 Tp "
        "QMAX QMIN VMAX VMIN Kqp Kqi Kvp Kvi Tiq dPmax dPmin PMAX PMIN Imax Tpord"
    )
    NONZERO = "Tiq Tpord"

    def define_equations(self) -> None:
        self.connect_converter()
        self.add_link("bus", "Bus")
        self.connect_variable("vt", "bus", "v", "v0")
        self.import_constants("converter", "ip0", "iq0")
        self.connect_variable("ipcmd", "converter", "ipcmd", "ip0", "ip_order - ip0")
        self.connect_variable("iqcmd", "converter", "iqcmd", "iq0", "iq_order - iq0")
        self.add_lag("vm", "vt", "Trv", "v0")
        self.add_maximum("divisor", "vm", "0.01")
        self.add_flag("is_low", "vm < Vdip")
        self.add_flag("is_high", "vm > Vup")
        self.define_expression("is_normal", "(1 - is_low)*(1 - is_high)")
        self.add_code_flag("computes_vref", "Vref0", 0)
        self.add_deadband("deviation", "Vref0 + computes_vref*v0 - vm", ("dbd1", "dbd2"))
        self.add_clip("support", "Kqv*deviation", ("Iql1", "Iqh1"))
        self.define_injection()
        self.define_expression("iq_control0", f"iq0 - {self.derive_initial('injection')}")
        self._define_power_order()

        limit = self.widen_upper("Imax", "sqrt(ip0**2 + iq0**2)")
        ip_limit, iq_limit = self.limit_currents(limit)
        self.add_minimum("ip_min", "0", "ip0")
        self.add_clip("ip_demand", "p_order/divisor", ("ip_min", ip_limit))
        self.add_maximum("iq_room", f"{limit}**2 - PQFLAG*ip_demand**2", "0")
        self.add_minimum("iq_max", iq_limit, "sqrt(iq_room + 1e-6)")
        self._define_reactive_control()
        self.add_clip("iq_order", "iq_control + injection", ("-iq_max", "iq_max"))
        self.add_maximum("ip_room", f"{limit}**2 - (1 - PQFLAG)*iq_order**2", "0")
        self.add_minimum("ip_order", "ip_demand", self.hold_limit("sqrt(ip_room + 1e-6)", ip_limit))

    def define_injection(self) -> None:
        self.define_expression("injection", "support")

    def limit_currents(self, limit: str) -> tuple[str, str]:
        """Return the separate limits of active and reactive current."""
        return limit, limit

    def hold_limit(self, limit: str, ip_limit: str) -> str:
        return limit

    def _define_power_order(self) -> None:
        self.define_expression("pref0", "ip0*v0")
        self.add_port("pref", "pref0 + dp_ref", "pref0")
        bounds = self.widen_limits("PMIN", "PMAX", "pref0")
        self.add_clip("p_rate", "(pref - p_order)/Tpord", self.widen_limits("dPmin", "dPmax", "0"))
        self.add_state("p_order", "is_normal*p_rate", "pref0", bounds=bounds)
        self.define_expression("p_limit", bounds[1])
        self.define_expression("p_gain", "0")

    def _define_reactive_control(self) -> None:
        self.define_expression("by_voltage", "QFLAG*(1 - VFLAG)")
        self.define_expression("by_both", "QFLAG*VFLAG")
        self.define_expression(
            "qref0", "(1 - QFLAG)*iq_control0*v0 + by_both*q0 + by_voltage*remote1_v0"
        )
        self.add_references(
            dp_ref="1", dv_ref="by_voltage*(1 - PFFLAG)", dq_ref="(1 - by_voltage)*(1 - PFFLAG)"
        )
        self.add_port("qref", "qref0 + dv_ref + dq_ref", "qref0")
        self.add_lag("pm", "pe", "Tp", "p0")
        self.add_ratio("tan_phi", "q0", "p0")
        self.define_expression("q_demand", "PFFLAG*(qref0 + tan_phi*(pm - p0)) + (1 - PFFLAG)*qref")
        # A limit in a path that the flags disconnect is not widened.
        lower = self.widen_lower("QMIN", "by_both*q0 + (1 - by_both)*QMIN")
        upper = self.widen_upper("QMAX", "by_both*q0 + (1 - by_both)*QMAX")
        self.define_expression(
            "q_error", f"{self.add_clip('q_limited', 'q_demand', (lower, upper))} - qe"
        )
        bounds = (
            self.widen_lower("VMIN", "QFLAG*remote1_v0 + (1 - QFLAG)*VMIN"),
            self.widen_upper("VMAX", "QFLAG*remote1_v0 + (1 - QFLAG)*VMAX"),
        )
        self.add_clip("v_demand0", "remote1_v0", bounds)
        self.add_state("q_integral", "is_normal*by_both*Kqi*q_error", "v_demand0", bounds=bounds)
        self.add_clip("v_demand", "VFLAG*(Kqp*q_error + q_integral) + (1 - VFLAG)*q_demand", bounds)
        self.add_lag("v_controlled", "v", "Trv", "remote1_v0")
        error, bounds = "QFLAG*(v_demand - v_controlled)", ("-iq_max", "iq_max")
        self.add_pi("iq_voltage", error, ("Kvp", "Kvi"), "QFLAG*iq_control0", bounds, "is_normal")
        derivative = "is_normal*((1 - QFLAG)*q_demand/divisor - iq_direct)"
        self.add_state("iq_direct", derivative, "(1 - QFLAG)*iq_control0", "Tiq")
        self.define_expression("iq_control", "iq_voltage + iq_direct")


class REECA1(REECB1):
    """The electrical controller of a wind plant, with voltage-dependent current limits.

    There is no drive train, so the rotor speed that PFLAG selects is constant.
    """

    FIELDS = (
        "remote1_id PFFLAG VFLAG QFLAG PFLAG PQFLAG Vdip Vup Trv dbd1 dbd2 Kqv Iqh1 Iql1 Vref0 "
        "Iqfrz Thld Thld2 Tp QMAX QMIN VMAX VMIN Kqp Kqi Kvp Kvi Vbias Tiq dPmax dPmin PMAX PMIN "
        "Imax Tpord Vq1 Iq1 Vq2 Iq2 Vq3 Iq3 Vq4 Iq4 Vp1 Ip1 Vp2 Ip2 Vp3 Ip3 Vp4 Ip4"
    )
    UNUSED = "PFLAG Vbias"

    def _add_hold_timer(self, name: str, duration: str) -> str:
        """Add a flag that is 1 for `duration` after the voltage returns to normal."""
        duration = self.define_expression(f"{name}_time", duration)
        rate = f"(1 - is_normal)*100*{duration} - is_normal"
        timer = self.add_state(f"{name}_x", rate, "0", bounds=("0", duration))
        return self.define_expression(
            name, f"is_normal*{self.add_flag(f'{name}_z', f'{timer} > 1e-9')}"
        )

    def define_injection(self) -> None:
        self._add_hold_timer("holds_iq", "Abs(Thld)")
        self.add_flag("freezes", "Thld > 0")
        held = "freezes*Iqfrz + (1 - freezes)*support"
        self.define_expression("injection", f"(1 - is_normal)*support + holds_iq*({held})")

    def limit_currents(self, limit: str) -> tuple[str, str]:
        ip_limit = self.add_minimum("ip_limit", limit, self._add_limit_curve("p", "ip0"))
        return ip_limit, self.add_minimum("iq_limit", limit, self._add_limit_curve("q", "Abs(iq0)"))

    def _add_limit_curve(self, axis: str, initial: str) -> str:
        """Interpolate the four points of `axis`. Points that are zero are unused."""
        is_absent = self.add_code_flag(f"no_{axis}_curve", f"V{axis}1 + V{axis}2 + I{axis}1", 0)
        terms = [f"I{axis}1 + {is_absent}*{UNLIMITED}"]
        for start, end in pairwise(f"{axis}{point}" for point in range(1, 5)):
            width = self.add_maximum(f"width_{start}", f"V{end} - V{start}", "0")
            slope = self.add_ratio(f"slope_{start}", f"I{end} - I{start}", width)
            terms.append(
                f"{slope}*{self.add_clip(f'span_{start}', f'vm - V{start}', ('0', width))}"
            )
        curve = self.define_expression(f"{axis}_curve", " + ".join(terms))
        start_limit = self.define_expression(f"I{axis}_curve", self.derive_initial(curve))
        return f"{curve} + {self.widen_upper(start_limit, initial)} - {start_limit}"

    def hold_limit(self, limit: str, ip_limit: str) -> str:
        self._add_hold_timer("holds_ip", "Thld2")
        self.add_minimum("ip_max", limit, ip_limit)
        self.add_state("ip_held", "(1 - is_normal)*(ip_max - ip_held)", "ip0", "0.01")
        return "holds_ip*ip_held + (1 - holds_ip)*ip_max"


class REPCA1(ConverterControl):
    """The plant controller, which measures the output of its converter."""

    GROUP = "PlantControl"
    FIELDS = (
        "remote1_id from_id to_id circuit_id VCFlag RefFlag Fflag Tfltr Kp Ki Tft Tfv Vfrz Rc Xc "
        "Kc emax emin dbd1 dbd2 Qmax Qmin Kpg Kig Tp fdbd1 fdbd2 femax femin Pmax Pmin Tg Ddn Dup"
    )

    def define_equations(self) -> None:
        self.connect_converter()
        self.add_link("control", "ElectricalControl")
        self.import_constants("converter", "fn")
        self.import_constants("control", "pref0", "qref0", "PFFLAG", "PMAX_w")
        self.connect_variable("pref", "control", "pref", "pref0", "p_order - pref0")
        self.connect_variable("qref", "control", "qref", "qref0", "q_order - qref0")
        self.add_references(
            dp_ref="1", dv_ref="RefFlag*(1 - PFFLAG)", dq_ref="(1 - RefFlag)*(1 - PFFLAG)"
        )
        self.define_measurement()
        self._define_reactive_control()
        self._define_frequency_control()

    def define_measurement(self) -> None:
        """Define the measured power flow, and the voltage at which it is measured."""
        self.define_expression("p_flow", "pe")
        self.define_expression("q_flow", "qe")
        self.define_expression("v_flow", "v + 1e-12")

    def _define_reactive_control(self) -> None:
        self.define_expression("drop_real", "(Rc*p_flow + Xc*q_flow)/v_flow")
        self.define_expression("drop_imag", "(Xc*p_flow - Rc*q_flow)/v_flow")
        compensated = "sqrt((v - drop_real)**2 + drop_imag**2 + 1e-12)"
        self.define_expression("voltage", f"VCFlag*{compensated} + (1 - VCFlag)*(v + Kc*q_flow)")
        self.define_expression("controlled", "RefFlag*voltage + (1 - RefFlag)*q_flow")
        self.define_expression("controlled0", self.derive_initial("controlled"))
        self.add_lag("filtered", "controlled", "Tfltr", "controlled0")
        self.add_deadband("deviation", "controlled0 + dv_ref + dq_ref - filtered", ("dbd1", "dbd2"))
        self.add_clip("error", "deviation", self.widen_limits("emin", "emax", "0"))
        self.add_flag("integrates", "v >= Vfrz")
        bounds = self.widen_limits("Qmin", "Qmax", "qref0")
        self.add_pi("q_control", "error", ("Kp", "Ki"), "qref0", bounds, "integrates")
        self.add_lead_lag("q_order", "q_control", "Tft", "Tfv", "qref0")

    def _define_frequency_control(self) -> None:
        self.add_parameters(remote1_a0=0.0)
        self.connect_variable("a", "remote1", "a", "remote1_a0")
        self.add_frequency_meter("df", "a", "(1/30)", "remote1_a0")
        self.add_deadband("f_error", "-df", ("fdbd1", "fdbd2"))
        self.add_flag("is_under", "f_error > 0")
        self.define_expression("p_flow0", self.derive_initial("p_flow"))
        self.add_lag("p_filtered", "p_flow", "Tp", "p_flow0")
        error = "p_flow0 + dp_ref - p_filtered + (is_under*Dup + (1 - is_under)*Ddn)*f_error"
        self.add_clip("p_error", f"Fflag*({error})", self.widen_limits("femin", "femax", "0"))
        bounds = self.widen_limits("Pmin", "Pmax", "pref0")
        self.add_pi("p_control", "p_error", ("Kpg", "Kig"), "pref0", bounds)
        self.add_lag("p_lagged", "p_control", "Tg", "pref0")
        self.define_expression("p_order", "p_lagged + (1 - Fflag)*dp_ref")
        self.add_minimum("p_limit", "PMAX_w", f"{bounds[1]} + (1 - Fflag)*{UNLIMITED}")
        self.define_expression("p_gain", "Fflag*Dup")


class REPCA1B(REPCA1):
    """A REPCA1 that measures the flow into a branch, from its admittances on the unit's rating."""

    DEFAULTS: ClassVar = dict.fromkeys(("g_self", "b_self", "g_mutual", "b_mutual"), 0.0)

    def define_measurement(self) -> None:
        for end in ("near", "far"):
            self.add_link(end, "Bus")
            self.add_parameters(**{f"{end}_v0": 1.0, f"{end}_a0": 0.0})
            self.connect_variable(f"{end}_v", end, "v", f"{end}_v0")
            self.connect_variable(f"{end}_a", end, "a", f"{end}_a0")
        self.define_expression("in_phase", "near_v*far_v*cos(near_a - far_a)")
        self.define_expression("quadrature", "near_v*far_v*sin(near_a - far_a)")
        self.define_expression(
            "p_flow", "g_self*near_v**2 + g_mutual*in_phase + b_mutual*quadrature"
        )
        self.define_expression(
            "q_flow", "-b_self*near_v**2 - b_mutual*in_phase + g_mutual*quadrature"
        )
        self.define_expression("v_flow", "near_v + 1e-12")
