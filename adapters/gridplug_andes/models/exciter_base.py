"""The terminals and the blocks that excitation systems have in common (IEEE Std 421.5)."""

from gridplug_andes.models.blocks import BlockModel


class Exciter(BlockModel):
    """Drives the machine's field voltage with `efd`, which starts at `vf0`."""

    GROUP = "Excitation"

    def define_equations(self) -> None:
        self.add_link("machine", "Machine", is_parent=True)
        self.add_link("bus", "Bus")
        self.import_constants("machine", "v0", "vf0")
        self.connect_variable("v", "bus", "v", "v0")
        self.connect_variable("vf", "machine", "vf", "vf0", "efd - vf0")
        self.add_port("vs", "0", "0")
        self.add_references(dv_ref="1")
        self.define_regulator()

    def define_regulator(self) -> None:
        raise NotImplementedError

    def connect_field_current(self) -> None:
        self.connect_variable("ifd", "machine", "ifd", "vf0")

    def define_error(self, initial: str, feedback: str = "0", stabilizer: str = "vs") -> str:
        """Define the summing junction. The voltage reference makes it start at `initial`."""
        measured = self.add_lag("vm", "v", "TR", "v0") if "TR" in self.num_params else "v"
        self.define_expression("error0", initial)
        return self.define_expression(
            "error", f"error0 + v0 + dv_ref - {measured} + {stabilizer} - {feedback}"
        )

    def add_rate_feedback(self, value: str, initial: str, time: str = "TF") -> str:
        self.requirements[f"{time} must be positive unless KF is 0"] = f"({time} > 0) | (KF == 0)"
        return self.add_washout("feedback", value, "KF", time, initial)

    def define_exciter_saturation(self) -> None:
        self.add_saturation_constants(("E1", "SE1"), ("E2", "SE2"))

    def add_rectifier(self, name: str, voltage: str) -> str:
        """Add `voltage * FEX(KC * ifd / voltage)`, the output of a loaded rectifier."""
        drop = self.add_maximum(f"{name}_drop", "KC*ifd", "0")
        first = self.add_flag(f"{name}_z1", f"{drop} <= sqrt(3)/4*{voltage}")
        below_third = self.add_flag(f"{name}_z2", f"{drop} <= 0.75*{voltage}")
        conducting = self.add_flag(f"{name}_z3", f"{drop} <= {voltage}")
        second = f"({below_third} - {first})"
        return self.define_expression(
            name,
            f"{first}*({voltage} - {drop}/sqrt(3))"
            f" + {second}*sqrt({second}*(0.75*{voltage}**2 - {drop}**2 - 1) + 1)"
            f" + ({conducting} - {below_third})*sqrt(3)*({voltage} - {drop})",
        )
