"""Two pandapower controllers that invoke callbacks at each step of `run_timeseries`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from pandapower.control import ConstControl
from pandapower.control.basic_controller import Controller

from gridplug_pandapower import private_api
from gridplug_pandapower.private_api import Net

_OUTERMOST_LEVEL = 10**9


class StepCallbacks(NamedTuple):
    """The calls of one time step, in order."""

    before_profiles: Callable[[], None]
    """Runs before the user's controllers apply their profiles."""
    before_power_flow: Callable[[Any], None]
    """Runs after the profiles, with pandapower's `time_step`."""
    after_power_flow: Callable[[bool, bool], object]
    """Runs last, with whether the step converged and whether the net has feedback controllers."""


class _CallbackController(Controller):
    # Slots are neither copied nor serialized, so these controllers are inactive in a copied net.
    __slots__ = ("attached_net", "callbacks")
    attached_net: Net
    callbacks: StepCallbacks

    def __init__(self, net: Net, callbacks: StepCallbacks, level: int) -> None:
        super().__init__(
            net,
            name="gridplug",
            # A negative label leaves the numbering of the user's controllers unchanged.
            index=min([0, *net.controller.index]) - 1,
            level=level,
            initial_run=False,
            # Only "trafo" keeps recycling on and disables batch mode, which does not update the
            # result tables. `_LastController` clears the flag after the first step.
            recycle={"trafo": True, "gen": False, "bus_pq": False},
        )
        self.attached_net, self.callbacks = net, callbacks

    def is_converged(self, net: Net) -> bool:
        return True

    def is_attached_to(self, net: Net) -> bool:
        return getattr(self, "attached_net", None) is net


class _FirstController(_CallbackController):
    def time_step(self, net: Net, time: Any) -> None:
        if self.is_attached_to(net):
            self.callbacks.before_profiles()


class _LastController(_CallbackController):
    """Runs after the user's controllers, and requests a power flow if none of them did."""

    has_requested_solve = has_converged = False

    def time_step(self, net: Net, time: Any) -> None:
        self.has_converged = False
        if self.is_attached_to(net):
            self.callbacks.before_power_flow(time)

    def initialize_control(self, net: Net) -> None:
        self.has_requested_solve = False
        private_api.mark_unsolved(net)

    def is_converged(self, net: Net) -> bool:
        return self.has_requested_solve or private_api.is_solved(net)

    def control_step(self, net: Net) -> None:
        self.has_requested_solve = True

    def finalize_control(self, net: Net) -> None:
        # Called only on convergence. `net.converged` can remain true after a recycled failure.
        self.has_converged = True

    def finalize_step(self, net: Net, time: Any) -> None:
        if not self.is_attached_to(net):
            return
        controllers = private_api.get_column_array(net.controller, "object")
        options = private_api.get_recycle_options(net)
        if options and options["trafo"]:
            recycle_flags = private_api.get_column_array(net.controller, "recycle")
            options["trafo"] = any(
                flags["trafo"]
                for controller, flags in zip(controllers, recycle_flags, strict=True)
                if not isinstance(controller, _CallbackController)
            )
        has_feedback = any(type(controller) not in _OPEN_LOOP_CLASSES for controller in controllers)
        self.callbacks.after_power_flow(self.has_converged, has_feedback)


_OPEN_LOOP_CLASSES = (ConstControl, _FirstController, _LastController)


def find_profiled_ids(net: Net, column: str) -> set[str]:
    """Return the ids of the elements whose `column` is set by a `ConstControl`."""
    return {
        f"{controller.element}:{label}"
        for controller in net.controller["object"]
        if isinstance(controller, ConstControl) and controller.variable == column
        for label in np.atleast_1d(controller.element_index)
    }


@contextmanager
def install_controllers(net: Net, callbacks: StepCallbacks) -> Iterator[None]:
    """Add both controllers to `net`, and remove them and their columns on exit."""
    original_columns = net.controller.columns
    installed = [
        _FirstController(net, callbacks, -_OUTERMOST_LEVEL),
        _LastController(net, callbacks, _OUTERMOST_LEVEL),
    ]
    added_columns = net.controller.columns.difference(original_columns)
    try:
        yield
    finally:
        frame = net.controller
        is_installed = [
            any(entry is controller for controller in installed) for entry in frame["object"]
        ]
        frame.drop(index=frame.index[is_installed], inplace=True)
        unused_columns = [
            name for name in added_columns if name in frame and frame[name].isna().all()
        ]
        frame.drop(columns=unused_columns, inplace=True)
        for controller in installed:
            del controller.attached_net, controller.callbacks
