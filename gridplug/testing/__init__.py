"""Support for plugin tests: small grids, states, frames, and a harness on the real host."""

from gridplug.testing.conformance import CheckResult, check, run_conformance_cases
from gridplug.testing.frames import frequency_dip, make_frames
from gridplug.testing.grids import five_bus, make_grid, triangle
from gridplug.testing.harness import Harness
from gridplug.testing.states import DAY, make_forecast, make_state

__all__ = [
    "DAY",
    "CheckResult",
    "Harness",
    "check",
    "five_bus",
    "frequency_dip",
    "make_forecast",
    "make_frames",
    "make_grid",
    "make_state",
    "run_conformance_cases",
    "triangle",
]
