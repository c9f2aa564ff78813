"""The power flow keys of the `[grid]` table."""

from typing import Annotated, Literal

from gridplug.common.settings import CaseInsensitive, Settings


class PowerFlowSettings(Settings):
    """The solver and the model of the power flow."""

    backend: Annotated[str, CaseInsensitive] = "builtin"
    """The name of the solver in the entry-point group `gridplug.power_flow`."""
    power_flow: Annotated[Literal["ac", "dc"], CaseInsensitive] = "ac"
    """The network model: full AC equations, or the lossless DC approximation."""
    q_limits: bool = True
    """Whether to enforce the reactive limits of units."""
    slack: Annotated[Literal["shared", "reference"], CaseInsensitive] = "shared"
    """Which units supply losses and mismatch: all in proportion to margin, or the references."""
