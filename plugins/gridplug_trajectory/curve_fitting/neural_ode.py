"""One segment's neural ODE, dx/dt = f(x) from x(0) = 0 to t = 1, with exact gradients and Adam.

The networks have a few dozen weights, so a tensor library would spend its time on overhead. Here
the Runge-Kutta steps and their reverse pass are compiled loops.

`weights[layer, neuron]` contains that neuron's input weights and then its bias. The first layer
reads one input and the last has one linear neuron; their unused entries stay zero.
"""

import numpy as np

from gridplug.common.arrays import Floats
from gridplug.common.jit import compile_fastmath

STEPS = 24
NODES = (1 - np.cos(np.linspace(0, np.pi, STEPS + 1))) / 2
"""Step times, densest at the ends, where f is steepest because the curve is near an extremum."""

_RK4_OFFSETS = (0.0, 0.5, 0.5, 1.0)
_RK4_WEIGHTS = (1 / 6, 1 / 3, 1 / 3, 1 / 6)


def initialize_weights(layers: int, width: int, rng: np.random.Generator) -> Floats:
    """Return Glorot-uniform weights, with first-layer transitions spread over the range of x."""
    weights = np.zeros((layers + 1, width, width + 1))
    weights[0, :, 0] = rng.uniform(2, 6, width) * rng.choice([-1, 1], width)
    weights[0, :, -1] = -weights[0, :, 0] * rng.permutation(np.linspace(0, 1, width))
    weights[1:-1, :, :-1] = rng.uniform(-1, 1, (layers - 1, width, width)) * np.sqrt(3 / width)
    weights[-1, 0, :-1] = rng.uniform(-1, 1, width) * np.sqrt(6 / (width + 1))
    return weights


@compile_fastmath
def _evaluate_network(weights: Floats, x: float, activations: Floats) -> float:
    """Return f(`x`), and store each layer's inputs in `activations` for the reverse pass."""
    last, width = weights.shape[0] - 1, weights.shape[1]
    activations[0, 0] = x
    for layer in range(last):
        for neuron in range(width):
            total = weights[layer, neuron, width]
            for source in range(width if layer else 1):
                total += weights[layer, neuron, source] * activations[layer, source]
            # Equal to tanh, at a third of the cost of np.tanh.
            activations[layer + 1, neuron] = 1 - 2 / (np.exp(min(2 * total, 80.0)) + 1)
    total = weights[last, 0, width]
    for source in range(width):
        total += weights[last, 0, source] * activations[last, source]
    return total


@compile_fastmath
def _backpropagate_adjoint(
    weights: Floats, activations: Floats, adjoint: float, gradient: Floats, scratch: Floats
) -> float:
    """Add `adjoint` times df/dweights to `gradient`, and return `adjoint` times df/dx."""
    last, width = weights.shape[0] - 1, weights.shape[1]
    scratch[last, 0] = adjoint
    for layer in range(last, 0, -1):
        for source in range(width):
            scratch[layer - 1, source] = 0.0
        for neuron in range(1 if layer == last else width):
            adjoint = scratch[layer, neuron]
            gradient[layer, neuron, width] += adjoint
            for source in range(width):
                gradient[layer, neuron, source] += adjoint * activations[layer, source]
                scratch[layer - 1, source] += adjoint * weights[layer, neuron, source]
        for source in range(width):
            scratch[layer - 1, source] *= 1 - activations[layer, source] ** 2
    total = 0.0
    for neuron in range(width):
        gradient[0, neuron, 0] += scratch[0, neuron] * activations[0, 0]
        gradient[0, neuron, width] += scratch[0, neuron]
        total += scratch[0, neuron] * weights[0, neuron, 0]
    return total


@compile_fastmath
def _integrate_rk4(
    weights: Floats, nodes: Floats, x: Floats, slope: Floats, activations: Floats
) -> None:
    x[0] = 0.0
    for step in range(len(nodes) - 1):
        h, k = nodes[step + 1] - nodes[step], 0.0
        x[step + 1] = x[step]
        for stage in range(4):
            k = _evaluate_network(
                weights, x[step] + _RK4_OFFSETS[stage] * h * k, activations[4 * step + stage]
            )
            x[step + 1] += _RK4_WEIGHTS[stage] * h * k
            if stage == 0:
                slope[step] = k
    slope[-1] = _evaluate_network(weights, x[-1], activations[-1])


def _allocate_activations(weights: Floats, nodes: Floats) -> Floats:
    return np.zeros((4 * len(nodes) - 3, *weights.shape[:2]))


def solve_ode(weights: Floats, nodes: Floats) -> tuple[Floats, Floats]:
    """Return x and dx/dt at `nodes`, which are also the integration steps."""
    x, slope = np.empty(len(nodes)), np.empty(len(nodes))
    _integrate_rk4(weights, nodes, x, slope, _allocate_activations(weights, nodes))
    return x, slope


@compile_fastmath
def compute_trajectory_loss(
    weights: Floats, target: Floats, slope_weight: float, gradient: Floats, activations: Floats
) -> float:
    """Return MAE(x) + `slope_weight` MAE(dx/dt), and add its gradient to `gradient`.

    `target` has the rows time, x and dx/dt. The solution is interpolated by cubic Hermite splines.
    """
    x, slope = np.empty(STEPS + 1), np.empty(STEPS + 1)
    _integrate_rk4(weights, NODES, x, slope, activations)
    x_adjoint, slope_adjoint = np.zeros(STEPS + 1), np.zeros(STEPS + 1)
    loss, step, point_count = 0.0, 0, target.shape[1]
    for point in range(point_count):
        while target[0, point] > NODES[step + 1]:
            step += 1
        h = NODES[step + 1] - NODES[step]
        s = (target[0, point] - NODES[step]) / h
        for quantity in (1, 2):
            if quantity == 1:
                weight, start = 1 / point_count, 1.0
                end_basis = s * s * (3 - 2 * s)
                start_slope_basis = h * s * (1 - s) ** 2
                end_slope_basis = h * s * s * (s - 1)
            else:
                weight, start = slope_weight / point_count, 0.0
                end_basis = 6 * s * (1 - s) / h
                start_slope_basis = (1 - s) * (1 - 3 * s)
                end_slope_basis = s * (3 * s - 2)
            error = (
                (start - end_basis) * x[step] + end_basis * x[step + 1] - target[quantity, point]
            )
            error += start_slope_basis * slope[step] + end_slope_basis * slope[step + 1]
            adjoint = weight if error > 0 else -weight
            loss += adjoint * error
            x_adjoint[step] += adjoint * (start - end_basis)
            x_adjoint[step + 1] += adjoint * end_basis
            slope_adjoint[step] += adjoint * start_slope_basis
            slope_adjoint[step + 1] += adjoint * end_slope_basis

    scratch = np.empty(weights.shape[:2])
    x_adjoint[-1] += _backpropagate_adjoint(
        weights, activations[-1], slope_adjoint[-1], gradient, scratch
    )
    for step in range(STEPS - 1, -1, -1):
        h, stage_adjoint = NODES[step + 1] - NODES[step], 0.0
        x_adjoint[step] += x_adjoint[step + 1]
        for stage in range(3, -1, -1):
            adjoint = _RK4_WEIGHTS[stage] * h * x_adjoint[step + 1] + stage_adjoint
            if stage == 0:
                adjoint += slope_adjoint[step]
            adjoint = _backpropagate_adjoint(
                weights, activations[4 * step + stage], adjoint, gradient, scratch
            )
            x_adjoint[step] += adjoint
            stage_adjoint = _RK4_OFFSETS[stage] * h * adjoint
    return loss


@compile_fastmath
def _compute_slope_loss(
    weights: Floats, target: Floats, gradient: Floats, activations: Floats
) -> float:
    """Return the mean squared error of f(x) against the slope, at every second point."""
    scratch = np.empty(weights.shape[:2])
    loss, point_count = 0.0, target.shape[1]
    for point in range(0, point_count, 2):
        error = _evaluate_network(weights, target[1, point], activations[0]) - target[2, point]
        loss += 2 * error * error / point_count
        _backpropagate_adjoint(weights, activations[0], 4 * error / point_count, gradient, scratch)
    return loss


def train_weights(
    weights: Floats, target: Floats, epochs: int, learning_rate: float, slope_weight: float | None
) -> Floats:
    """Return the weights of minimum loss. If `slope_weight` is None, fit only the slopes."""
    best = weights.copy()
    weight = -1.0 if slope_weight is None else slope_weight
    _run_adam(
        weights.copy(),
        target,
        epochs,
        learning_rate,
        weight,
        _allocate_activations(weights, NODES),
        best,
    )
    return best


@compile_fastmath
def _run_adam(
    weights: Floats,
    target: Floats,
    epochs: int,
    learning_rate: float,
    slope_weight: float,
    activations: Floats,
    best: Floats,
) -> None:
    gradient = np.zeros(weights.shape)
    flat_weights, flat_gradient, flat_best = weights.ravel(), gradient.ravel(), best.ravel()
    first_moment, second_moment = np.zeros(len(flat_weights)), np.zeros(len(flat_weights))
    best_loss = 1e300
    for epoch in range(epochs):
        if slope_weight < 0:
            loss = _compute_slope_loss(weights, target, gradient, activations)
        else:
            loss = compute_trajectory_loss(weights, target, slope_weight, gradient, activations)
        # The gradient of an absolute error does not vanish, so the step size must decay to zero.
        step = learning_rate * min(1.0, (epoch + 1) / 20) * (1 - epoch / epochs) ** 2
        step *= np.sqrt(1 - 0.99 ** (epoch + 1.0)) / (1 - 0.9 ** (epoch + 1.0))
        for i in range(len(flat_weights)):
            if loss < best_loss:
                flat_best[i] = flat_weights[i]
            first_moment[i] += 0.1 * (flat_gradient[i] - first_moment[i])
            second_moment[i] += 0.01 * (flat_gradient[i] ** 2 - second_moment[i])
            flat_weights[i] -= step * first_moment[i] / (np.sqrt(second_moment[i]) + 1e-12)
            flat_gradient[i] = 0.0
        best_loss = min(best_loss, loss)
