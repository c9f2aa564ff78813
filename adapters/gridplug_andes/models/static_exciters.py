"""Excitation systems with a controlled rectifier."""

from gridplug_andes.models.exciter_base import Exciter


class SEXS(Exciter):
    """The simplified excitation system."""

    FIELDS = "TATB TB K TE EMIN EMAX"
    NONZERO = "K"

    def define_regulator(self) -> None:
        self.define_bridge("efd", "vf0")

    def define_bridge(self, name: str, initial: str) -> None:
        self.define_error(f"{initial}/K")
        self.add_lead_lag("compensated", "error", "TATB*TB", "TB", "error0")
        bounds = self.widen_limits("EMIN", "EMAX", initial)
        self.add_lag(name, "K*compensated", "TE", initial, bounds)


class SCRX(SEXS):
    """A bridge that is fed from the bus (CSWITCH = 0) or independently, with a crowbar."""

    FIELDS = "TATB TB K TE EMIN EMAX CSWITCH RCRFD"

    def define_regulator(self) -> None:
        self.connect_field_current()
        self.add_code_flag("is_bus_fed", "CSWITCH", 0)
        self.define_expression("supply", "is_bus_fed*v + 1 - is_bus_fed")
        self.define_bridge(
            "bridge", self.define_expression("bridge0", f"vf0/{self.derive_initial('supply')}")
        )
        self.add_flag("is_blocked", "RCRFD*ifd < 0")
        self.define_expression("efd", "(1 - is_blocked)*supply*bridge - is_blocked*RCRFD*ifd")


class EXAC4(Exciter):
    """IEEE type AC4 of 1981: an alternator with a controlled rectifier."""

    FIELDS = "TR VIMAX VIMIN TC TB KA TA VRMAX VRMIN KC"
    NONZERO = "KA"

    def define_regulator(self) -> None:
        self.define_amplifier("0", "1")

    def define_amplifier(self, feedback: str, supply: str) -> None:
        self.connect_field_current()
        self.define_error("vf0/KA", feedback)
        self.add_clip("vi", "error", self.widen_limits("VIMIN", "VIMAX", "error0"))
        self.add_lead_lag("compensated", "vi", "TC", "TB", "error0")
        self.add_lag("vr", "KA*compensated", "TA", "vf0")
        initial = f"(1 + KC)*vf0/{self.derive_initial(supply)}"
        lower, upper = self.widen_limits("VRMIN", "VRMAX", initial)
        self.add_clip("efd", "vr", (f"{supply}*{lower} - KC*ifd", f"{supply}*{upper} - KC*ifd"))


class EXST1(EXAC4):
    """IEEE type ST1 of 1981, whose ceiling is proportional to the terminal voltage."""

    FIELDS = "TR VIMAX VIMIN TC TB KA TA VRMAX VRMIN KC KF TF"

    def define_regulator(self) -> None:
        self.define_amplifier(self.add_rate_feedback("vr", "vf0"), "v")


class ESST1A(Exciter):
    """IEEE type ST1A. With VOS = 2, the stabilizer acts after the amplifier."""

    FIELDS = "UEL VOS TR VIMAX VIMIN TC TB TC1 TB1 KA TA VAMAX VAMIN VRMAX VRMIN KC KF TF KLR ILR"
    NONZERO = "KA"
    UNUSED = "UEL"

    def define_regulator(self) -> None:
        self.connect_field_current()
        self.add_code_flag("is_late", "VOS", 2)
        self.add_maximum("reduction", "KLR*(ifd - ILR)", "0")
        self.define_expression("va0", f"vf0 + {self.derive_initial('reduction')}")
        self.define_expression("demand", "va + is_late*vs - reduction")
        self.define_error("va0/KA", self.add_rate_feedback("demand", "vf0"), "(1 - is_late)*vs")
        self.add_clip("vi", "error", self.widen_limits("VIMIN", "VIMAX", "error0"))
        self.add_lead_lag("first", "vi", "TC", "TB", "error0")
        self.add_lead_lag("second", "first", "TC1", "TB1", "error0")
        self.add_lag("va", "KA*second", "TA", "va0", self.widen_limits("VAMIN", "VAMAX", "va0"))
        lower = self.widen_lower("VRMIN", "vf0/v0")
        upper = self.widen_upper("VRMAX", "(1 + KC)*vf0/v0")
        self.add_clip("efd", "demand", (f"v*{lower}", f"v*{upper} - KC*ifd"))


class CompoundExciter(Exciter):
    """An exciter that is supplied from the terminal voltage and current."""

    def add_source(self, name: str, reactance: str = "0", angle_deg: str = "0") -> str:
        """Add the rectified |KP V + j (KI + KP reactance) I|, where KP is at `angle_deg`."""
        self.connect_field_current()
        self.import_constants("machine", "p0", "q0")
        self.connect_variable("pe", "machine", "pe", "p0")
        self.connect_variable("qe", "machine", "qe", "q0")
        self.define_expression("kp_real", f"KP*cos({angle_deg}*pi/180)")
        self.define_expression("kp_imag", f"KP*sin({angle_deg}*pi/180)")
        self.define_expression("ki_real", f"KI + kp_real*{reactance}")
        self.define_expression("ki_imag", f"kp_imag*{reactance}")
        self.define_expression("source_real", "kp_real*v + (ki_real*qe - ki_imag*pe)/(v + 1e-12)")
        self.define_expression("source_imag", "kp_imag*v + (ki_real*pe + ki_imag*qe)/(v + 1e-12)")
        self.define_expression("ve", "sqrt(source_real**2 + source_imag**2 + 1e-12)")
        return self.add_rectifier(name, "ve")

    def define_bridge_supply(self) -> None:
        """Define `vb`, and the `firing0` that makes `efd` start at `vf0`."""
        self.requirements["KP or KI must be nonzero"] = "(KP != 0) | (KI != 0)"
        self.add_minimum("vb", self.add_source("source", "XL", "THETAP"), "VBMAX")
        self.add_ratio("firing0", "vf0", self.derive_initial("vb"))


class ESST3A(CompoundExciter):
    """IEEE type ST3A, with an inner field voltage regulator."""

    FIELDS = (
        "TR VIMAX VIMIN KM TC TB KA TA VRMAX VRMIN KG KP KI VBMAX KC XL VGMAX THETAP TM VMMAX VMMIN"
    )
    NONZERO = "KA KM VBMAX"

    def define_regulator(self) -> None:
        self.define_bridge_supply()
        self.define_expression("efd", "vb*firing")
        self.add_minimum("vg", "KG*efd", "VGMAX")
        self.define_expression("vr0", f"firing0/KM + {self.add_minimum('vg0', 'KG*vf0', 'VGMAX')}")
        self.define_error("vr0/KA")
        self.add_clip("vi", "error", self.widen_limits("VIMIN", "VIMAX", "error0"))
        self.add_lead_lag("compensated", "vi", "TC", "TB", "error0")
        self.add_lag(
            "vr", "KA*compensated", "TA", "vr0", self.widen_limits("VRMIN", "VRMAX", "vr0")
        )
        bounds = self.widen_limits("VMMIN", "VMMAX", "firing0")
        self.add_lag("firing", "KM*(vr - vg)", "TM", "firing0", bounds)


class ESST4B(CompoundExciter):
    """IEEE type ST4B, with an outer and an inner PI regulator."""

    FIELDS = "TR KPR KIR VRMAX VRMIN TA KPM KIM VMMAX VMMIN KG KP KI VBMAX KC XL THETAP"
    NONZERO = "VBMAX"

    def define_regulator(self) -> None:
        self.define_bridge_supply()
        self.requirements["KPM or KIM must be nonzero"] = "(KPM != 0) | (KIM != 0)"
        self.add_flag("has_integral", "KIM > 0")
        self.add_ratio("inner_error0", "(1 - has_integral)*firing0", "KPM")
        self.define_expression("vr0", "KG*vf0 + inner_error0")
        self.define_error("0")
        bounds = self.widen_limits("VRMIN", "VRMAX", "vr0")
        self.add_lag(
            "vr", self.add_pi("outer", "error", ("KPR", "KIR"), "vr0", bounds), "TA", "vr0"
        )
        lower, upper = self.widen_limits("VMMIN", "VMMAX", "firing0")
        bounds = f"has_integral*{lower}", f"has_integral*{upper}"
        self.add_state("inner", "KIM*(vr - KG*efd)", "has_integral*firing0", bounds=bounds)
        # The solution of the algebraic loop through KPM, vb and KG.
        self.add_clip("firing", "(KPM*vr + inner)/(1 + KPM*KG*vb)", (lower, upper))
        self.define_expression("efd", "vb*firing")


class EXPIC1(CompoundExciter):
    """A PI regulator. KP = KI = 0 selects a constant supply, and TE = 0 a static exciter."""

    FIELDS = (
        "TR KA TA1 VR1 VR2 TA2 TA3 TA4 VRMAX VRMIN KF TF1 TF2 EFDMAX EFDMIN KE TE E1 SE1 E2 SE2 "
        "KP KI KC"
    )

    def define_regulator(self) -> None:
        self.add_code_flag("is_independent", "Abs(KP) + Abs(KI)", 0)
        self.define_expression(
            "vb", f"is_independent + (1 - is_independent)*{self.add_source('source')}"
        )
        self.define_exciter_saturation()
        self.add_flag("is_rotating", "TE > 0")
        self.add_saturation("saturation", "efd")
        self.define_expression("field", "is_rotating*(KE*efd + saturation) + (1 - is_rotating)*efd")
        self.add_state("efd", "e0 - field", "vf0", "TE")
        self.define_expression("field0", self.derive_initial("field"))
        self.add_ratio("vr0", "field0", self.derive_initial("vb"))
        feedback = self.add_rate_feedback("efd", "vf0", "TF1")
        self.define_error("0", self.add_lag("feedback_lag", feedback, "TF2", "0"))
        self.add_pi("va", "error", ("KA*TA1", "KA"), "vr0", self.widen_limits("VR2", "VR1", "vr0"))
        self.add_lead_two_lags("compensated", "va", "TA3", ("TA2", "TA4"), "vr0")
        self.add_clip("vr", "compensated", self.widen_limits("VRMIN", "VRMAX", "vr0"))
        self.add_clip("e0", "vb*vr", self.widen_limits("EFDMIN", "EFDMAX", "field0"))
