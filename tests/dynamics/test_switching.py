from gridplug import Fault, Trip
from gridplug.contract.control_changes import ControlChanges
from gridplug.dynamics.switching import FaultSwitch, build_switching_sequence
from gridplug.testing import triangle


def test_build_switching_sequence_sorts_operations_and_opens_faulted_branch():
    events = [(1500, Fault("branch:2", 1e-6)), (2000, Trip("gen:1")), (900, Trip("load:3"))]
    bus = triangle().branches.from_bus[1]
    assert build_switching_sequence(triangle(), events, start_ns=1000) == [
        (0, ControlChanges(opened=("load:3",))),
        (500, FaultSwitch(0, True, bus, 1e-4)),
        (1000, ControlChanges(opened=("gen:1",))),
        (1500, FaultSwitch(0, False, bus, 1e-4)),
        (1500, ControlChanges(opened=("branch:2",))),
    ]
