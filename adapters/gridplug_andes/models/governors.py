"""Turbines and their speed governors."""

from gridplug_andes.models.base import Bounds
from gridplug_andes.models.blocks import UNLIMITED, BlockModel


class Governor(BlockModel):
    """Drives the machine's shaft with `pm`, which starts at `tm0`.

    A subclass defines `p_limit`, its largest steady output, and `p_gain`, its steady change in
    output per unit of speed. `dp_ref` changes the steady output at nominal speed.
    """

    GROUP = "Governor"

    def define_equations(self) -> None:
        self.add_link("machine", "Machine", is_parent=True)
        self.add_parameters(p_max=float(UNLIMITED))
        self.import_constants("machine", "p0", "tm0")
        self.connect_variable("omega", "machine", "omega", "1")
        self.connect_variable("tm", "machine", "tm", "tm0", "pm - tm0")
        self.add_references(dp_ref="1")
        self.define_expression("dw", "omega - 1")
        # Limits are widened to this output at most, so that they never exceed the unit's p_max.
        self.add_minimum("tm_allowed", "tm0", "p_max + tm0 - p0")
        self.define_turbine()

    def define_turbine(self) -> None:
        raise NotImplementedError

    def widen_valve_limits(self, lower: str, upper: str, position: str = "{}") -> Bounds:
        """Return the limits of a valve whose steady position is `position.format(output)`.

        Defines `valve0`, the position of the initial output, and `valve_start`, within the limits.
        """
        self.define_expression("valve0", position.format("tm0"))
        upper = self.widen_upper(upper, position.format("tm_allowed"))
        self.add_minimum("valve_start", "valve0", upper)
        return self.widen_lower(lower, "valve0"), upper


class TGOV1(Governor):
    """A steam turbine with one reheat stage."""

    FIELDS = "R T1 VMAX VMIN T2 T3 Dt"
    NONZERO = "R"

    def define_turbine(self) -> None:
        bounds = self.widen_valve_limits("VMIN", "VMAX")
        self.add_lag("valve", "tm0 + dp_ref - dw/R", "T1", "valve_start", bounds)
        self.define_expression(
            "pm", f"{self.add_lead_lag('turbine', 'valve', 'T2', 'T3', 'tm0')} - Dt*dw"
        )
        self.define_expression("p_limit", bounds[1])
        self.define_expression("p_gain", "1/R")


class IEESGO(Governor):
    """The IEEE standard governor of 1973."""

    FIELDS = "T1 T2 T3 T4 T5 T6 K1 K2 K3 PMAX PMIN"

    def define_turbine(self) -> None:
        bounds = self.widen_valve_limits("PMIN", "PMAX")
        self.add_lead_two_lags("control", "K1*dw", "T2", ("T1", "T3"), "0")
        self.add_lag("chest", self.add_clip("valve", "tm0 + dp_ref - control", bounds), "T4", "tm0")
        self.add_lag("reheater", "K2*chest", "T5", "K2*tm0")
        self.add_lag("crossover", "K3*reheater", "T6", "K2*K3*tm0")
        self.define_expression("pm", "(1 - K2)*chest + (1 - K3)*reheater + crossover")
        self.define_expression("p_limit", bounds[1])
        self.define_expression("p_gain", "K1")


class IEEEG1(Governor):
    """The IEEE steam turbine of 1981 on one shaft, where the even fractions K2 to K8 are unused."""

    FIELDS = "bus_id machine_id K T1 T2 T3 UO UC PMAX PMIN T4 K1 K2 T5 K3 K4 T6 K5 K6 T7 K7 K8"
    NONZERO = "T3"
    UNUSED = "K2 K4 K6 K8"

    def define_turbine(self) -> None:
        self.requirements["K1 + K3 + K5 + K7 must be positive"] = "K1 + K3 + K5 + K7 > 0"
        self.define_expression("fraction", "K1 + K3 + K5 + K7")
        bounds = self.widen_valve_limits("PMIN", "PMAX", "{}/fraction")
        self.add_lead_lag("control", "K*dw", "T2", "T1", "0")
        rate = "(valve0 + dp_ref/fraction - control - valve)/T3"
        self.add_clip("rate", rate, self.widen_limits("UC", "UO", "0"))
        flow = self.add_state("valve", "rate", "valve_start", bounds=bounds)
        for stage in range(4, 8):
            flow = self.add_lag(f"stage{stage}", flow, f"T{stage}", "valve0")
        self.define_expression("pm", "K1*stage4 + K3*stage5 + K5*stage6 + K7*stage7")
        self.define_expression("p_limit", f"fraction*{bounds[1]}")
        self.define_expression("p_gain", "fraction*K")


class IEEEG1CC(IEEEG1):
    """A cross-compound IEEEG1, whose even fractions drive a second machine."""

    UNUSED = ""

    def define_turbine(self) -> None:
        super().define_turbine()
        self.add_link("machine2", "Machine")
        self.import_constants("machine", "Sn")
        self.import_constants("machine2", "Sn", "tm0", suffix="_second")
        change = " + ".join(f"K{2 * stage - 6}*(stage{stage} - valve0)" for stage in range(4, 8))
        self.connect_variable(
            "tm_second", "machine2", "tm", "tm0_second", f"Sn/Sn_second*({change})"
        )


class HYGOV(Governor):
    """A hydro turbine with a rigid water column, and a governor with temporary droop."""

    FIELDS = "R r Tr Tf Tg VELM GMAX GMIN Tw At Dturb qNL"
    NONZERO = "R r Tr Tf Tw At"

    def define_turbine(self) -> None:
        bounds = self.widen_valve_limits("GMIN", "GMAX", "{}/At + qNL")
        self.define_expression("error", "R*(valve0 + dp_ref/At - demand) - dw")
        self.add_lag("filtered", "error", "Tf", "0")
        self.add_clip("rate", "((error - filtered)/Tf + filtered/Tr)/r", ("-VELM", "VELM"))
        self.add_state("demand", "rate", "valve_start", bounds=bounds)
        self.add_lag("gate", "demand", "Tg", "valve0")
        # A closed gate would make the head infinite.
        self.define_expression("head", f"(flow/{self.add_maximum('opening', 'gate', '0.001')})**2")
        self.add_state("flow", "1 - head", self.derive_initial("opening"), "Tw")
        self.define_expression("pm", "At*head*(flow + valve0 - opening_init - qNL) - Dturb*gate*dw")
        self.define_expression("p_limit", f"At*({bounds[1]} - qNL)")
        self.define_expression("p_gain", "At/R")


class GAST(Governor):
    """A gas turbine with an exhaust temperature limit."""

    FIELDS = "R T1 T2 T3 AT KT VMAX VMIN Dt"
    NONZERO = "R"

    def define_turbine(self) -> None:
        bounds = self.widen_valve_limits("VMIN", "VMAX")
        ambient = self.widen_upper("AT", "tm_allowed")
        self.add_minimum("demand", "tm0 + dp_ref - dw/R", f"{ambient} + KT*({ambient} - exhaust)")
        self.add_lag("valve", "demand", "T1", "valve_start", bounds)
        self.add_lag("fuel", "valve", "T2", "tm0")
        self.add_lag("exhaust", "fuel", "T3", "tm0")
        self.define_expression("pm", "fuel - Dt*dw")
        self.add_minimum("p_limit", bounds[1], ambient)
        self.define_expression("p_gain", "1/R")


class GGOV1(Governor):
    """The general governor: speed, acceleration and load controllers at a low-value gate.

    The integrators of the controllers that are not selected track the gate's output `fsr`.
    """

    FIELDS = (
        "Rsel Flag R Tpelec maxerr minerr Kpgov Kigov Kdgov Tdgov Vmax Vmin Tact Kturb Wfnl Tb Tc "
        "Teng Tfload Kpload Kiload Ldref Dm Ropen Rclose Kimw Aset Ka Ta Trate db Tsa Tsb Rup Rdown"
    )
    NONZERO = "Tact Kturb"
    UNUSED = "Rup Rdown"
    _SAMPLE_TIME_S = 0.05
    """The lag that represents the previous sample of `fsr` in the acceleration limiter."""

    def define_turbine(self) -> None:
        self.import_constants("machine", "Sn")
        self.add_flag("has_rating", "Trate > 0")
        self.define_expression("rating", "has_rating*Trate/Sn + 1 - has_rating")
        bounds = self.widen_valve_limits("Vmin", "Vmax", "{}/(rating*Kturb) + Wfnl")
        self.define_expression("fuel", "valve*(1 + Flag*dw)")
        self._define_speed_controller()
        load_limit = self._define_load_limiter()
        self.add_washout("acceleration", "dw", "1", "Ta", "0")
        self.add_flag("limits_acceleration", "Ka*Ta > 0")
        margin = f"{self._SAMPLE_TIME_S}*Ka*(Aset - acceleration)"
        self.define_expression(
            "fsra", f"previous + {margin} + (1 - limits_acceleration)*{UNLIMITED}"
        )
        self.add_minimum("lowest_fsr", self.add_minimum("governed", "fsrn", "fsrt"), "fsra")
        self.add_clip("fsr", "lowest_fsr", bounds)
        self.add_lag("previous", "fsr", str(self._SAMPLE_TIME_S), "valve0")
        self.add_clip("rate", "(fsr - valve)/Tact", self.widen_limits("Rclose", "Ropen", "0"))
        self.add_state("valve", "rate", "valve0")
        # The transport delay is a first-order Pade approximation.
        self.add_lead_lag("delayed", "fuel", "-Teng/2", "Teng/2", "valve0")
        self.add_lead_lag("turbine", "delayed", "Tc", "Tb", "valve0")
        self.add_maximum("damping", "Dm", "0")
        self.define_expression("pm", "rating*(Kturb*(turbine - Wfnl) - damping*dw)")
        self.add_minimum("p_limit", f"rating*Kturb*({bounds[1]} - Wfnl)", f"rating*{load_limit}")

    def _add_tracking_rate(self, name: str, proportional: str, integral: str) -> str:
        """Define the rate at which an integrator tracks `fsr`: the corner frequency of its PI."""
        self.add_ratio(f"{name}_corner", integral, proportional)
        return self.define_expression(name, f"{name}_corner + {name}_corner_z*10*{integral}")

    def _define_speed_controller(self) -> None:
        self.connect_variable("pe", "machine", "pe", "p0")
        for name, code in (("by_power", 1), ("by_valve", -1), ("by_demand", -2)):
            self.add_code_flag(name, "Rsel", code)
        self.define_expression("droop", "R*(by_power + (by_valve + by_demand)/Kturb)")
        self.define_expression(
            "p_gain", f"rating/{self.add_maximum('reported_droop', 'droop', '0.001')}"
        )
        self.add_lag("power", "(pe - p0)/rating", "Tpelec", "0")
        self.add_state("trim", "Kimw*(dp_ref/rating - power)", "0", bounds=("-1.1*R", "1.1*R"))
        signal = "by_power*power + by_valve*(valve - valve0) + by_demand*(previous - valve0)"
        self.define_expression("deviation", f"droop*dp_ref/rating + trim - dw - R*({signal})")
        self.add_deadband("outside", "deviation", ("-db", "db"))
        self.add_clip("error", "outside", self.widen_limits("minerr", "maxerr", "0"))
        self.add_washout("derivative", "error", "Kdgov", "Tdgov", "0")
        self.define_expression("fsrn", "Kpgov*error + integral + derivative")
        self._add_tracking_rate("tracking", "Kpgov", "Kigov")
        self.add_state("integral", "Kigov*error + tracking*(fsr - fsrn)", "valve0")

    def _define_load_limiter(self) -> str:
        """Define `fsrt`, and return the effective load limit."""
        limit = self.widen_upper("Ldref", "tm_allowed/rating")
        self.add_minimum("exponent", "Dm", "0")
        self.add_lead_lag("heat", "fuel*omega**exponent", "Tsa", "Tsb", "valve0")
        self.add_lag("exhaust", "heat", "Tfload", "valve0")
        self.define_expression("margin", f"{limit}/Kturb + Wfnl - exhaust")
        self.add_code_flag("is_unlimited", "Kpload + Kiload", 0)
        self.define_expression("fsrt", f"Kpload*margin + load_integral + is_unlimited*{UNLIMITED}")
        self._add_tracking_rate("load_tracking", "Kpload", "Kiload")
        initial = f"valve0 + load_tracking_corner_z*{self.derive_initial('margin')}/10"
        self.add_state("load_integral", "Kiload*margin + load_tracking*(fsr - fsrt)", initial)
        return limit
