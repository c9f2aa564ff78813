import numpy as np
import pytest
from scipy.integrate import solve_ivp

from gridplug import InputError
from gridplug_trajectory import fit
from gridplug_trajectory.curve_fitting import neural_ode
from gridplug_trajectory.curve_fitting.segmentation import find_breakpoints, smooth_samples

T = np.linspace(0, 1.5 * np.pi, 1200)


def evaluate_network(weights, x):
    values = np.tanh(weights[0, :, 0] * x + weights[0, :, -1])
    for layer in weights[1:-1]:
        values = np.tanh(layer[:, :-1] @ values + layer[:, -1])
    return weights[-1, 0, :-1] @ values + weights[-1, 0, -1]


@pytest.mark.parametrize(("noise", "tolerance"), [(0.0, 0.01), (0.01, 0.2), (0.05, 0.4)])
def test_find_breakpoints_finds_peak_and_inflection_of_sine(noise, tolerance):
    for seed in range(5):
        x = np.sin(T) + np.random.default_rng(seed).normal(0, noise, len(T))
        cuts = find_breakpoints(T, smooth_samples(T, x))
        assert cuts == pytest.approx(np.pi * np.array([0, 0.5, 1, 1.5]), abs=tolerance)


def test_find_breakpoints_ignores_noise_on_line():
    for seed in range(20):
        x = T + np.random.default_rng(seed).normal(0, 0.3, len(T))
        assert len(find_breakpoints(T, smooth_samples(T, x))) == 2


def test_max_segments_prioritizes_extrema():
    assert fit(T, np.sin(T), max_segments=2, epochs=3).cuts == pytest.approx([np.pi / 2], abs=0.01)


@pytest.mark.parametrize("layers", [1, 3])
def test_loss_gradient_matches_finite_difference(layers):
    rng = np.random.default_rng(1)
    weights, t = neural_ode.initialize_weights(layers, 3, rng), np.linspace(0, 1, 20)
    target, activations = np.array([t, t**2 + 0.01, 2 * t]), np.zeros((97, layers + 1, 3))
    gradient, direction = np.zeros_like(weights), rng.normal(size=weights.shape)
    neural_ode.compute_trajectory_loss(weights, target, 0.7, gradient, activations)
    up, down = (
        neural_ode.compute_trajectory_loss(
            weights + h * direction, target, 0.7, gradient.copy(), activations
        )
        for h in (1e-6, -1e-6)
    )
    assert (gradient * direction).sum() == pytest.approx((up - down) / 2e-6, rel=1e-5)


def test_fit_curve_solves_each_segment_ode():
    fitted = fit(T, 40 + 25 * np.sin(T))
    assert fitted.scaled_mae < 0.0005
    assert np.abs(fitted.slope(T) - 25 * np.cos(T)).mean() < 0.25
    for segment in fitted.segments:
        solved = solve_ivp(
            lambda _, x, segment=segment: evaluate_network(segment.weights, x[0]),
            (0, 0.9),
            [0],
            rtol=1e-9,
            atol=1e-11,
        )
        t = segment.t_start + solved.t * (segment.t_end - segment.t_start)
        assert fitted(t) == pytest.approx(segment.x_start + segment.scale * solved.y[0], abs=1e-3)
    assert np.isnan(fitted(-1.0))


def test_fit_with_one_segment_cannot_represent_oscillation():
    assert fit(T, np.sin(T), max_segments=1).scaled_mae > 0.1


def test_fit_recovers_curve_from_noisy_unordered_samples():
    rng = np.random.default_rng(2)
    t = rng.permutation(np.r_[T[:500], T[560:], T[:5]])
    x = np.where(rng.random(len(t)) < 0.1, np.nan, np.sin(t) + rng.normal(0, 0.02, len(t)))
    first, second = (fit(t + 1.8e9, x)(T[20:-20] + 1.8e9) for _ in range(2))
    assert np.abs(first - np.sin(T[20:-20])).mean() < 0.005
    assert np.array_equal(first, second)


@pytest.mark.parametrize(
    ("x", "settings", "message"),
    [
        (np.ones(len(T)), {}, "constant at 1"),
        (T[1:], {}, "of equal length"),
        (np.where(T < 0.01, T, np.nan), {}, "8 finite samples or more, not 3"),
        (np.sin(T), {"neurons": 2}, "has 3 segments"),
        (T, {"epochs": 0}, "epochs must be 1 or more"),
        (T, {"slope_weight": -1}, "slope_weight must be 0 or more"),
    ],
)
def test_fit_rejects_invalid_input(x, settings, message):
    with pytest.raises(InputError, match=message):
        fit(T, x, **settings)
