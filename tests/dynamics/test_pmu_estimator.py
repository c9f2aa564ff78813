"""`PmuEstimator` on analytical signals, without a simulator."""

import numpy as np
import pytest

from gridplug import Stream
from gridplug.dynamics.layout import VariableAddresses, find_machine_islands
from gridplug.dynamics.pmu_estimator import PmuEstimator

INERTIA_MWS = np.array([100.0, 300.0])
# xy is (voltage, bus angle, two speeds, two rotor angles).
ADDRESSES = VariableAddresses(*map(np.array, ([0], [1], [2, 3], [4, 5])))


def build_xy(angle_rad):
    return np.array([1.02, angle_rad, 0.99, 1.01, 0.1, 0.2])


def find_islands(running=(True, True)):
    return find_machine_islands(np.zeros(1, int), np.zeros(2, int), np.array(running), INERTIA_MWS)


@pytest.fixture
def estimator():
    stream = Stream.create_empty(50.0, 50, ("bus:1", "bus:2"))
    estimator = PmuEstimator(stream, ADDRESSES, np.array([0, -1]), INERTIA_MWS)
    estimator.set_islands(find_islands())
    estimator.reset_history(0.0, build_xy(0.0))
    return estimator


def test_bus_frequency_is_first_order_response_to_frequency_step(estimator):
    for end_s in np.arange(1, 8) * 0.03:
        estimator.add_step(end_s, build_xy(2 * np.pi * 0.5 * end_s))
        t_s = end_s - 0.01
        frame = estimator.compute_frame(t_s, 0)
        assert frame.f_hz[0] == pytest.approx(50 + 0.5 * (1 - np.exp(-t_s / 0.04)), abs=1e-9)
        assert frame.va_deg[0] == pytest.approx(180 * t_s)
        assert np.isnan([frame.f_hz[1], frame.vm_pu[1], frame.va_deg[1]]).all()


def test_reset_history_ignores_angle_jump_and_excludes_tripped_machine(estimator):
    assert estimator.compute_frame(0.0, 0).f_coi_hz == pytest.approx(50 * 1.005)
    estimator.set_islands(find_islands(running=(True, False)))
    estimator.reset_history(0.0, build_xy(1.0))
    estimator.add_step(0.02, build_xy(1.0))
    frame = estimator.compute_frame(0.02, 0)
    assert (frame.f_hz[0], frame.f_coi_hz) == pytest.approx((50, 50 * 0.99))
    assert np.isnan(frame.speed_pu[1])
