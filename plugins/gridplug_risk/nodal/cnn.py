"""The paper's input matrix and 6c-2s-12c-2s CNN. Training uses torch and inference uses NumPy."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from gridplug import Grid, InputError
from gridplug.common.arrays import Ints
from gridplug.learning import compute_standardization
from gridplug_risk.nodal.index import NodalData

if TYPE_CHECKING:
    import torch

Weights = Mapping[str, NDArray[Any]]

MODEL_TYPE = "risk-nodal"

MAX_MATRIX_ENTRIES = 150_000
"""Size limit of the input matrix, sufficient for the IEEE 300-bus case."""

_FAILURE_GAIN = 4.0
_INJECTION_GAIN = 1.0
_MIN_SIDE = 14  # the two convolution and pooling stages reduce this to 1
_MAX_BATCH_ENTRIES = 2**18


def validate_matrix_size(grid: Grid) -> None:
    if (entry_count := (len(grid.buses) - 1) * len(grid.branches)) > MAX_MATRIX_ENTRIES:
        raise InputError(
            f"the CNN input matrix of {grid.name} has {entry_count:,} entries, and the limit "
            f"is {MAX_MATRIX_ENTRIES:,}. The nodal index itself needs no model and has no limit."
        )


def build_matrix_layout(grid: Grid, training: NodalData) -> dict[str, NDArray[Any]]:
    """Return the row and column order, the incidence mask and the injection standardization.

    Reverse Cuthill-McKee order makes the branches of a bus adjacent, so one kernel covers them.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    node, bus_count, branch_count = grid.buses.node, len(grid.buses), len(grid.branches)
    incidence = np.zeros((bus_count, branch_count), np.float32)
    for end in (grid.branches.from_bus, grid.branches.to_bus):
        incidence[node[end], np.arange(branch_count)] = 1.0
    columns = reverse_cuthill_mckee(csr_array(incidence.T @ incidence), symmetric_mode=True)
    mean_column = (
        incidence[:, columns] @ np.arange(branch_count) / np.maximum(incidence.sum(axis=1), 1)
    )
    rows = np.argsort(mean_column, kind="stable")
    rows = rows[rows != node[grid.units.bus[grid.units.reference.argmax()]]]
    mean, deviation = compute_standardization(training.injection_mw[:, rows])
    mask = incidence[np.ix_(rows, columns)]
    return {"rows": rows, "columns": columns, "mask": mask, "mean": mean, "deviation": deviation}


def build_axis_features(
    layout: Weights, nodal: NodalData
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the scaled injections (cases by rows) and failure probabilities (cases by columns)."""
    scaled = (nodal.injection_mw[:, layout["rows"]] - layout["mean"]) / layout["deviation"]
    failure = nodal.failure[:, layout["columns"]]
    return (_INJECTION_GAIN * scaled).astype("f4"), (_FAILURE_GAIN * failure).astype("f4")


def build_matrices(mask: Any, by_row: Any, by_column: Any) -> Any:
    """Return `by_row + by_column` at each bus-branch incidence. Accepts arrays or tensors."""
    return mask * (by_row[:, :, None] + by_column[:, None, :])


def get_batch_size(mask: Any) -> int:
    """Return the number of matrices to evaluate in one batch."""
    return max(_MAX_BATCH_ENTRIES // (mask.shape[0] * mask.shape[1]), 1)


def build_network(shape: tuple[int, ...]) -> "torch.nn.Sequential":
    from torch import nn

    below, right = _compute_padding(shape)
    height, width = (((max(side, _MIN_SIDE) - 4) // 2 - 3) // 2 for side in shape)
    # Pooling before the ReLU is equivalent and evaluates a quarter of the activations.
    return nn.Sequential(
        nn.ZeroPad2d((0, right, 0, below)),
        *(nn.Conv2d(1, 6, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(6, 12, 4), nn.MaxPool2d(2), nn.ReLU()),
        nn.Flatten(),
        nn.Linear(12 * height * width, 4),
    )


def compute_logits(weights: Weights, matrix: NDArray[np.float32]) -> NDArray[np.float32]:
    below, right = _compute_padding(matrix.shape[1:])
    feature_maps = np.pad(matrix, [(0, 0), (0, below), (0, right)])[..., None]
    for layer in ("1", "4"):
        kernels = weights[f"{layer}.weight"]
        windows = sliding_window_view(feature_maps, kernels.shape[2:], axis=(1, 2))
        feature_maps = np.tensordot(windows, kernels, axes=([3, 4, 5], [1, 2, 3]))
        height, width = (side // 2 * 2 for side in feature_maps.shape[1:3])
        feature_maps = np.maximum(feature_maps[:, 0:height:2], feature_maps[:, 1:height:2])
        feature_maps = np.maximum(feature_maps[:, :, 0:width:2], feature_maps[:, :, 1:width:2])
        feature_maps = np.maximum(feature_maps + weights[f"{layer}.bias"], 0)
    flat = feature_maps.transpose(0, 3, 1, 2).reshape(len(feature_maps), -1)
    return flat @ weights["8.weight"].T + weights["8.bias"]


def predict_ratings(weights: Weights, nodal: NodalData) -> Ints:
    by_row, by_column = build_axis_features(weights, nodal)
    mask, batch_size = weights["mask"], get_batch_size(weights["mask"])
    batch_logits = [
        compute_logits(
            weights, build_matrices(mask, by_row[i : i + batch_size], by_column[i : i + batch_size])
        )
        for i in range(0, len(by_row), batch_size)
    ]
    return np.concatenate(batch_logits).argmax(axis=1) + 1


def _compute_padding(shape: tuple[int, ...]) -> list[int]:
    return [max(_MIN_SIDE - side, 0) for side in shape]
