"""Converters for units without a DYR record: typical grid-following, and droop grid-forming."""

from typing import ClassVar

from gridplug_andes.models.base import Bounds
from gridplug_andes.models.blocks import UNLIMITED
from gridplug_andes.models.machines import UnitModel, VoltageSource

_POWER_LIMITS = {"p_min": 0.0, "p_max": 1.0, "q_min": -1.0, "q_max": 1.0}
_STORAGE = {"energy": float(UNLIMITED), "free_capacity": float(UNLIMITED), "efficiency": 1.0}
"""Energies are in seconds at rated power. `efficiency` applies in each direction."""


class Converter(UnitModel):
    def add_storage(self, taper_time_s: float) -> Bounds:
        """Return the power limits, which fall to zero as the storage becomes full or empty."""
        self.add_flag("is_discharging", "pe > 0")
        self.add_flag("is_storage", f"energy < {UNLIMITED}")
        withdrawal = "is_storage*pe*(is_discharging/efficiency + (1 - is_discharging)*efficiency)"
        self.add_state("withdrawn", withdrawal, "0", starts_at_rest=False)
        self.add_maximum("remaining", "energy - withdrawn", "0")
        self.add_maximum("space", "free_capacity + withdrawn", "0")
        self.add_minimum("p_floor", "p_min", "p0")
        return (
            self.add_maximum("p_lower", "p_floor", f"-space/(efficiency*{taper_time_s})"),
            self.add_minimum("p_upper", "p_max", f"remaining*efficiency/{taper_time_s}"),
        )


class GFL(Converter):
    """A current source with constant power, voltage or reactive control, and fault ride-through.

    It is a reduction of REGCA1 and REECB1. Reactive current has priority.
    """

    GROUP = "GridFollowing"
    DEFAULTS: ClassVar = _POWER_LIMITS | {
        **dict.fromkeys(("Tg", "Trv", "Imax", "Kqv", "dbd", "Kvp", "Kvi"), 0.0),
        "controls_voltage": 0.0,
    }
    NONZERO = "Tg Trv Imax"

    def define_equations(self) -> None:
        self.connect_unit()
        self.add_references(dp_ref="1", dv_ref="controls_voltage", dq_ref="1 - controls_voltage")
        self.define_expression("p_limit", "p_max")
        self.define_power_order()
        self.add_lag("vm", "v", "Trv", "v0")
        self.add_maximum("divisor", "vm", "0.01")
        self.define_expression("error", "v0 + dv_ref - vm")
        self.add_deadband("ride_through", "error", ("-dbd", "dbd"))
        # The integrator stops gradually as the voltage error exceeds the deadband.
        self.add_maximum("integrates", "1 - 100*ride_through**2", "0")
        bounds = self.widen_limits("q_min", "q_max", "q0")
        error = "controls_voltage*error"
        self.add_pi("q_control", error, ("Kvp", "Kvi"), "q0", bounds, "integrates")
        limit = self.widen_upper("Imax", "sqrt(p0**2 + q0**2)/v0")
        order = "(q_control + dq_ref)/divisor + Kqv*ride_through"
        self.add_lag("iq", self.add_clip("iq_order", order, (f"-{limit}", limit)), "Tg", "q0/v0")
        self.define_expression("ip_max", f"sqrt({limit}**2 - iq_order**2 + 1e-6)")
        self.add_clip("ip_order", "p_order/divisor", ("-ip_max", "ip_max"))
        self.add_lag("ip", "ip_order", "Tg", "p0/v0")
        # Near a fault, the network can neither absorb active current nor supply reactive current.
        self.add_minimum("v_low", "0.8", "0.95*v0")
        self.add_clip("derating", "2*v/v_low - 1", ("0", "1"))
        self.add_flag("absorbs", "iq < 0")
        self.add_port("pe", "v*ip*derating", "p0")
        self.add_port("qe", f"v*iq*{self.add_fault_ramp()}*(1 - absorbs + absorbs*derating)", "q0")

    def define_power_order(self) -> None:
        self.add_clip(
            "p_order", "p0 + dp_ref", (self.add_minimum("p_floor", "p_min", "p0"), "p_max")
        )
        self.define_expression("p_gain", "0")


class GFLFFR(GFL):
    """GFL with fast frequency response: droop and synthetic inertia, within its stored energy."""

    DEFAULTS: ClassVar = (
        GFL.DEFAULTS | _STORAGE | dict.fromkeys(("p_gain", "H", "Tpll", "Tf", "fdbd"), 0.0)
    )
    NONZERO = "Tg Trv Imax Tpll Tf"

    def define_power_order(self) -> None:
        self.add_washout("rocof", self.add_frequency_meter("df", "a", "Tpll", "a0"), "1", "Tf", "0")
        self.add_deadband("deviation", "rocof_x", ("-fdbd", "fdbd"))
        order = "p0 + dp_ref - p_gain*deviation - 2*H*rocof"
        self.add_clip("p_order", order, self.add_storage(taper_time_s=0.1))


class REGFMA1(VoltageSource, Converter):
    """A voltage source with P-f and Q-V droop, after WECC's REGFM_A1, with an energy limit.

    An inertia constant `H` lengthens the droop's power filter to 2 H mp, which is equivalent.
    """

    GROUP = "GridForming"
    DEFAULTS: ClassVar = (
        _POWER_LIMITS
        | _STORAGE
        | dict.fromkeys(("mp", "H", "XL", "mq", "kpv", "kiv", "Emax", "Emin", "ImaxF"), 0.0)
        | dict.fromkeys(("kppmax", "kipmax", "kpqmax", "kiqmax", "TPf", "TQf", "TVf"), 0.0)
    )
    NONZERO = "mp XL ImaxF TPf"

    def define_equations(self) -> None:
        self.connect_unit()
        self.add_references(dp_ref="1", dv_ref="1")
        self.define_expression("p_limit", "p_max")
        self.define_expression("p_gain", "1/mp")
        self.define_rotor_frame("0", "XL")

        self.add_lag("pf", "pe", "TPf", "p0")
        self.add_lag("p_droop", "pe", self.add_maximum("droop_time", "TPf", "2*H*mp"), "p0")
        self.define_expression("M", "droop_time/mp")
        overload = self._add_overload_control("p", self.add_storage(taper_time_s=1.0))
        self.add_lag("omega", f"1 + mp*(p0 + dp_ref - p_droop) + {overload}", "0", "1")

        self.add_lag("qf", "qe", "TQf", "q0")
        self.add_lag("vm", "v", "TVf", "v0")
        overload = self._add_overload_control("q", self.widen_limits("q_min", "q_max", "q0"))
        self.define_expression("error", f"v0 + dv_ref + mq*(q0 - qf) + {overload} - vm")
        bounds = self.widen_limits(
            "Emin", "Emax", self.define_expression("e0", "sqrt(er0**2 + ei0**2)")
        )
        self.add_pi("e", "error", ("kpv", "kiv"), "e0", bounds)

        # The fault current limit scales the current phasor and preserves its angle.
        limit = self.widen_upper("ImaxF", "sqrt(p0**2 + q0**2)/v0")
        self.add_maximum("current_squared", f"{limit}**2", "((e - vq)**2 + vd**2)/XL**2")
        self.define_expression("admittance", f"{limit}/(XL*sqrt(current_squared))")
        self.define_expression("id", "admittance*(e - vq)")
        self.define_expression("iq", "admittance*vd")
        self.define_output()

    def _add_overload_control(self, name: str, bounds: Bounds) -> str:
        """Add two one-sided PI controllers, which act while `<name>f` is outside `bounds`."""
        gains = f"kp{name}max", f"ki{name}max"
        below = self.add_pi(f"{name}_below", f"{bounds[0]} - {name}f", gains, "0", ("0", "1"))
        above = self.add_pi(f"{name}_above", f"{bounds[1]} - {name}f", gains, "0", ("-1", "0"))
        return f"{below} + {above}"
