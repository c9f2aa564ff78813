"""The settling criteria and the damping estimate, on analytical signals."""

import numpy as np
import pytest

from gridplug.contract.damping import estimate_damping_ratio
from gridplug.dynamics.settling import describe_angle_growth, describe_frequency_drift

T_S = np.arange(451) / 30


@pytest.mark.parametrize(
    ("deviation_hz", "is_settled"),
    [
        (0 * T_S, True),
        (-0.5 * T_S * np.exp(-T_S / 3), True),
        (-0.3 * (1 - np.exp(-T_S)), True),
        (-0.5 * np.exp(-T_S / 6) * np.sin(0.7 * T_S), True),
        (-0.01 * T_S, False),
        (0.1 * T_S, False),
        (-np.interp(T_S, [0, 3, 8, 15], [0, 1.1, 0.1, 0.6]), False),
    ],
)
def test_frequency_is_unsettled_only_while_it_moves_away(deviation_hz, is_settled):
    assert (describe_frequency_drift(50 + deviation_hz, 50, 30) is None) == is_settled


@pytest.mark.parametrize(
    ("swing_deg", "description"),
    [
        (20 * np.sin(4 * T_S), None),
        (10 + 20 * np.exp(-0.1 * T_S) * np.sin(4 * T_S), None),
        (5 * np.exp(0.05 * T_S) * np.sin(4 * T_S + 1), "a rotor angle oscillation is growing"),
        (2 * T_S, "rotor angles are still separating"),
    ],
)
def test_growing_angles_are_unsettled(swing_deg, description):
    common_deg = -100 * T_S
    swings_deg = np.column_stack([common_deg, common_deg + swing_deg])
    assert describe_angle_growth(swings_deg, 30) == description


@pytest.mark.parametrize("ratio", [-0.01, 0.03, 0.15])
def test_damping_ratio_is_that_of_the_largest_mode(ratio):
    def build_mode(ratio, f_hz, shape):
        rate = 2 * np.pi * f_hz * (-ratio + 1j * np.sqrt(1 - ratio**2))
        return np.outer(np.exp(rate * T_S).imag, shape)

    speed_pu = build_mode(ratio, 0.5, [1, 1, -2, np.nan]) + build_mode(0.08, 1.4, [0.5, -0.5, 0, 0])
    speed_pu = 1 + 1e-3 * speed_pu - 0.01 * (1 - np.exp(-T_S))[:, None]
    assert estimate_damping_ratio(speed_pu, np.ones(4), 30) == pytest.approx(ratio, abs=1e-3)
    assert np.isnan(estimate_damping_ratio(np.ones((451, 4)), np.ones(4), 30))
