"""Static loads, per unit on the system base."""

from typing import ClassVar

from gridplug.dynamics.stability import LOW_VOLTAGE_PU
from gridplug_andes.models.blocks import BlockModel


class ZIPLoad(BlockModel):
    """A load whose current and impedance shares apply at its initial voltage.

    Below `v_low` it is an impedance, because constant power has no solution near a fault.
    """

    GROUP = "Demand"
    DEFAULTS: ClassVar = {
        "scale": 1.0,
        **dict.fromkeys(("p_current", "p_impedance", "q_current", "q_impedance"), 0.0),
    }

    def define_equations(self) -> None:
        self.define_demand("p_load", "q_load")

    def define_demand(self, p_pu: str, q_pu: str) -> None:
        self.connect_bus(p_pu, q_pu)
        self.add_minimum("v_low", str(LOW_VOLTAGE_PU), "0.95*v0")
        self.add_flag("low", "v < v_low")
        self.define_expression("power_term", "1 - low + low*(v/v_low)**2")
        self.define_expression("current_term", "(1 - low + low*v/v_low)*v/v0")
        for name in "pq":
            terms = (
                f"(1 - {name}_current - {name}_impedance)*power_term"
                f" + {name}_current*current_term + {name}_impedance*(v/v0)**2"
            )
            self.define_expression(f"{name}_load", f"scale*{name}0*({terms})")


class ZIPFLoad(ZIPLoad):
    """A `ZIPLoad` that also changes in proportion to the frequency deviation of its bus."""

    DEFAULTS: ClassVar = ZIPLoad.DEFAULTS | {"p_frequency": 0.0, "q_frequency": 0.0, "fn": 60.0}

    def define_equations(self) -> None:
        self.define_demand("p_load*(1 + p_frequency*df)", "q_load*(1 + q_frequency*df)")
        self.add_frequency_meter("df", "a", "0.1", "a0")
