"""Excitation systems with an alternator and a rectifier."""

from gridplug_andes.models.base import Bounds
from gridplug_andes.models.blocks import UNLIMITED
from gridplug_andes.models.exciter_base import Exciter


class AcExciter(Exciter):
    """An alternator with the voltage `ve` and the field current `vfe`, which `vr` drives."""

    NONZERO = "KA TE"

    def define_alternator(self) -> None:
        self.connect_field_current()
        self.define_exciter_saturation()
        # The inverse of the rectifier characteristic. At the initial point, ifd equals vf0.
        self.add_flag("in_mode1", "KC <= 1/sqrt(3)")
        self.add_flag("in_mode3", "KC > sqrt(3)")
        self.define_expression(
            "ve0",
            "vf0*(in_mode1*(1 + KC/sqrt(3)) + in_mode3*(1/sqrt(3) + KC)"
            " + (1 - in_mode1 - in_mode3)*sqrt((1 + KC**2)/0.75))",
        )
        lower = self.widen_lower("VEMIN", "ve0") if "VEMIN" in self.num_params else "0"
        self.define_expression(
            "vfe0", f"KE*ve0 + {self.add_saturation('saturation0', 've0')} + KD*vf0"
        )
        self.define_expression("vfe", f"KE*ve + {self.add_saturation('saturation', 've')} + KD*ifd")
        upper = self._add_voltage_limit() if "VFEMAX" in self.num_params else UNLIMITED
        self.add_state("ve", "vr - vfe", "ve0", "TE", (lower, upper))
        self.add_rectifier("efd", "ve")

    def _add_voltage_limit(self) -> str:
        """Return the `ve` at which `vfe` equals VFEMAX: the root of the saturation quadratic."""
        self.define_expression(
            "excess", f"{self.widen_upper('VFEMAX', 'vfe0')} - KD*ifd - KE*sat_a"
        )
        self.add_maximum("saturated_excess", "excess", "0")
        return "sat_a + 2*excess/(KE + sqrt(KE**2 + 4*sat_b*saturated_excess) + 1e-12)"

    def define_amplifier(self, name: str, initial: str, bounds: Bounds) -> None:
        """Define the lead-lag compensator and the amplifier, with rate feedback from `vfe`."""
        self.define_error(f"{initial}/KA", self.add_rate_feedback("vfe", "vfe0"))
        self.add_lead_lag("compensated", "error", "TC", "TB", "error0")
        self.add_lag(name, "KA*compensated", "TA", initial, bounds)


class EXAC1(AcExciter):
    """IEEE type AC1 of 1981."""

    FIELDS = "TR TB TC KA TA VRMAX VRMIN TE KF TF KC KD KE E1 SE1 E2 SE2"

    def define_regulator(self) -> None:
        self.define_alternator()
        self.define_amplifier("vr", "vfe0", self.widen_limits("VRMIN", "VRMAX", "vfe0"))


class ESAC1A(AcExciter):
    """IEEE type AC1A."""

    FIELDS = "TR TB TC KA TA VAMAX VAMIN TE KF TF KC KD KE E1 SE1 E2 SE2 VRMAX VRMIN"

    def define_regulator(self) -> None:
        self.define_alternator()
        self.define_amplifier("va", "vfe0", self.widen_limits("VAMIN", "VAMAX", "vfe0"))
        self.add_clip("vr", "va", self.widen_limits("VRMIN", "VRMAX", "vfe0"))


class ESAC2A(AcExciter):
    """IEEE type AC2A, with high initial response."""

    FIELDS = "TR TB TC KA TA VAMAX VAMIN KB VRMAX VRMIN TE VFEMAX KH KF TF KC KD KE E1 SE1 E2 SE2"
    NONZERO = "KA KB TE"

    def define_regulator(self) -> None:
        self.define_alternator()
        self.define_expression("va0", "vfe0/KB + KH*vfe0")
        self.define_amplifier("va", "va0", self.widen_limits("VAMIN", "VAMAX", "va0"))
        limited = self.limit_field_current("va - KH*vfe")
        self.add_clip("vr", f"KB*({limited})", self.widen_limits("VRMIN", "VRMAX", "vfe0"))

    def limit_field_current(self, demand: str) -> str:
        return demand


class EXAC2(ESAC2A):
    """IEEE type AC2 of 1981, which limits the exciter field current with a low-value gate."""

    FIELDS = "TR TB TC KA TA VAMAX VAMIN KB VRMAX VRMIN TE KL KH KF TF KC KD KE VLR E1 SE1 E2 SE2"
    NONZERO = "KA KB KL TE"

    def limit_field_current(self, demand: str) -> str:
        reference = self.widen_upper("VLR", "vfe0 + vfe0/(KB*KL)")
        return self.add_minimum("gate", demand, f"KL*({reference} - vfe)")


class ESAC6A(AcExciter):
    """IEEE type AC6A, with a regulator that is supplied from the terminals."""

    FIELDS = (
        "TR KA TA TK TB TC VAMAX VAMIN VRMAX VRMIN TE VFELIM KH VHMAX TH TJ KC KD KE E1 SE1 E2 SE2"
    )

    def define_regulator(self) -> None:
        self.define_alternator()
        self.add_clip("vh", "KH*(vfe - VFELIM)", ("0", "VHMAX"))
        self.define_expression("vh0", self.derive_initial("vh"))
        self.add_lead_lag("feedback", "vh", "TJ", "TH", "vh0")
        self.define_expression("va0", "vfe0 + vh0")
        self.define_error("va0/KA")
        self.add_lead_lag("amplified", "KA*error", "TK", "TA", "va0")
        bounds = self.widen_limits("VAMIN", "VAMAX", "va0")
        self.add_lead_lag("va", "amplified", "TC", "TB", "va0", bounds)
        lower, upper = self.widen_limits("VRMIN", "VRMAX", "vfe0/v0")
        self.add_clip("vr", "va - feedback", (f"v*{lower}", f"v*{upper}"))


class AC8B(AcExciter):
    """IEEE type AC8B, with a PID regulator."""

    FIELDS = (
        "TR KPR KIR KDR TDR VPIDMAX VPIDMIN KA TA VRMAX VRMIN KC KD KE TE VFEMAX VEMIN "
        "E1 SE1 E2 SE2"
    )

    def define_regulator(self) -> None:
        self.define_alternator()
        self.requirements["TDR must be positive unless KDR is 0"] = "(TDR > 0) | (KDR == 0)"
        bounds = self.widen_limits("VPIDMIN", "VPIDMAX", self.define_expression("pid0", "vfe0/KA"))
        self.define_error("0")
        self.add_state("integral", "KIR*error", "pid0", bounds=bounds)
        self.add_washout("derivative", "error", "KDR", "TDR", "0")
        self.add_clip("pid", "KPR*error + integral + derivative", bounds)
        self.add_lag("vr", "KA*pid", "TA", "vfe0", self.widen_limits("VRMIN", "VRMAX", "vfe0"))
