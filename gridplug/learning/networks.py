"""Multilayer perceptrons: training in torch, inference in NumPy, and weight transfer."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import torch

Activation = Literal["relu", "tanh"]


def mlp(sizes: Sequence[int], activation: Activation = "relu") -> "torch.nn.Sequential":
    """Build a torch multilayer perceptron with a linear output layer.

    `sizes` are the layer widths, from input to output. `dense` evaluates its weights in NumPy.
    """
    from torch import nn

    activation_class = {"relu": nn.ReLU, "tanh": nn.Tanh}[activation]
    layers: list[nn.Module] = []
    for input_size, output_size in pairwise(sizes):
        layers += [nn.Linear(input_size, output_size), activation_class()]
    return nn.Sequential(*layers[:-1])


def dense(
    weights: Mapping[str, NDArray[Any]],
    inputs: NDArray[Any],
    activation: Activation = "relu",
    prefix: str = "",
) -> NDArray[Any]:
    """Evaluate an `mlp` in NumPy, on `inputs` of shape (features,) or (samples, features).

    `weights` is the result of `weights_of` with the same `prefix`.
    """
    values, index = inputs, 0
    while (matrix := weights.get(f"{prefix}{index}.weight")) is not None:
        if index:
            values = np.maximum(values, 0) if activation == "relu" else np.tanh(values)
        bias = weights[f"{prefix}{index}.bias"]
        values = values.astype(matrix.dtype, copy=False) @ matrix.T + bias
        index += 2  # Activations have the odd indices.
    if not index:
        raise KeyError(f"weights has no layer '{prefix}0.weight'")
    return values


def weights_of(network: "torch.nn.Module", prefix: str = "") -> dict[str, NDArray[Any]]:
    """Copy the `state_dict` of `network` to NumPy arrays, with `prefix` before each name."""
    return {
        prefix + name: tensor.detach().cpu().numpy().copy()
        for name, tensor in network.state_dict().items()
    }


def load_weights(
    network: "torch.nn.Module", weights: Mapping[str, NDArray[Any]], prefix: str = ""
) -> None:
    """Copy `weights`, as `weights_of` returns them with the same `prefix`, into `network`."""
    import torch

    tensors = {name: torch.tensor(weights[prefix + name]) for name in network.state_dict()}
    network.load_state_dict(tensors)


def compute_standardization(samples: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the mean and standard deviation along axis 0. A constant column's deviation is 1."""
    mean, deviation = samples.mean(axis=0), samples.std(axis=0)
    return mean, np.where(deviation > 1e-6 * (1 + np.abs(mean)), deviation, 1.0)
