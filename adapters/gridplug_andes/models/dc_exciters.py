"""Excitation systems with a DC commutator exciter."""

from gridplug_andes.models.base import Bounds
from gridplug_andes.models.blocks import UNLIMITED
from gridplug_andes.models.exciter_base import Exciter


class DcExciter(Exciter):
    """Implements PSS/E's codes: a zero VRMAX or KE is computed from the saturation data."""

    NONZERO = "KA"
    UNUSED = "SWITCH"
    IS_BUS_FED = False
    """Whether the regulator limits are proportional to the terminal voltage."""
    IS_UNIPOLAR = False

    def define_exciter(self) -> Bounds:
        """Define `efd` as the response to `vr`, and return the limits of `vr`."""
        self.define_exciter_saturation()
        self.add_saturation("saturation0", "vf0")
        self.add_code_flag("computes_limits", "VRMAX", 0)
        self.add_code_flag("computes_ke", "KE", 0)
        self.add_maximum("ke_positive", "KE", "0")
        self.define_expression("VRMAX_used", "VRMAX + computes_limits*(SE2 + ke_positive)*E2")
        self.define_expression(
            "VRMIN_used", "(1 - computes_limits)*VRMIN - computes_limits*VRMAX_used"
        )
        # A self-excited machine's rheostat is set so that the regulator starts at VRMAX / 10.
        self.add_ratio("ke_computed", "VRMAX_used/10 - saturation0", "vf0")
        self.define_expression("ke", "KE + computes_ke*ke_computed")
        self.define_expression("vr0", "ke*vf0 + saturation0")
        self.add_saturation("saturation", "efd")
        bounds = (self.add_minimum("efd_min", "0", "vf0"), UNLIMITED) if self.IS_UNIPOLAR else None
        self.add_state("efd", "vr - ke*efd - saturation", "vf0", "TE", bounds)
        if not self.IS_BUS_FED:
            return self.widen_limits("VRMIN_used", "VRMAX_used", "vr0")
        lower, upper = self.widen_limits("VRMIN_used", "VRMAX_used", "vr0/v0")
        return f"v*{lower}", f"v*{upper}"


class IEEET1(DcExciter):
    """IEEE type 1 of 1968."""

    FIELDS = "TR KA TA VRMAX VRMIN KE TE KF TF SWITCH E1 SE1 E2 SE2"

    def define_regulator(self) -> None:
        bounds = self.define_exciter()
        self.define_error("vr0/KA", self.add_rate_feedback("efd", "vf0"))
        self.add_lag("vr", "KA*error", "TA", "vr0", bounds)


class IEEET2(DcExciter):
    """IEEE type 2 of 1968, with rate feedback from the regulator output."""

    FIELDS = "TR KA TA VRMAX VRMIN KE TE KF TF1 TF2 E1 SE1 E2 SE2"
    UNUSED = ""

    def define_regulator(self) -> None:
        bounds = self.define_exciter()
        feedback = self.add_rate_feedback("vr", "vr0", "TF1")
        self.define_error("vr0/KA", self.add_lag("feedback_lag", feedback, "TF2", "0"))
        self.add_lag("vr", "KA*error", "TA", "vr0", bounds)


class IEEEX1(DcExciter):
    """IEEE type DC1 of 1981."""

    FIELDS = "TR KA TA TB TC VRMAX VRMIN KE TE KF TF SWITCH E1 SE1 E2 SE2"

    def define_regulator(self) -> None:
        bounds = self.define_exciter()
        self.define_error("vr0/KA", self.add_rate_feedback("efd", "vf0"))
        self.add_lead_lag("compensated", "error", "TC", "TB", "error0")
        self.add_lag("vr", "KA*compensated", "TA", "vr0", bounds)


class EXDC2(IEEEX1):
    """IEEE type DC2 of 1981."""

    IS_BUS_FED = True


class ESDC1A(IEEEX1):
    """IEEE type DC1A."""

    IS_UNIPOLAR = True


class ESDC2A(ESDC1A):
    """IEEE type DC2A."""

    IS_BUS_FED = True
