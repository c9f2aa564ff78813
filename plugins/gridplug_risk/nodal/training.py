"""Training of the paper's CNN with the paper's sampling scheme."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gridplug.common.arrays import Floats, Ints
from gridplug.learning import DataSet, Kit, load_weights, weights_of
from gridplug_risk.nodal import cnn
from gridplug_risk.nodal.index import NodalData, compute_nodal_index, sample_paper_cases
from gridplug_risk.ratings import compute_confusion_matrix, compute_rating

if TYPE_CHECKING:
    import torch

SAMPLE_COUNT = 70_000
"""Split 5:1:1 into training, validation and test samples."""
EPOCHS = 14
LEARNING_RATE = 0.005
RARE_CLASS_REPEATS = 10

_RARE_CLASS_FRACTION = 0.01


def build_paper_dataset(kit: Kit, probability: Floats) -> DataSet:
    """Return labeled samples, given each branch's failure `probability` within an interval."""
    count = max(kit.samples or SAMPLE_COUNT, 7)
    nodal = NodalData.from_cases(
        kit.grid, sample_paper_cases(kit.grid, count, kit.rng), probability
    )
    rating = compute_rating(compute_nodal_index(kit.grid, nodal).max(axis=1))
    split = np.repeat(range(3), [count - count // 7 * 2, count // 7, count // 7])
    columns = {
        "supply_mw": ("MW", kit.grid.buses.ids),
        "load_mw": ("MW", kit.grid.buses.ids),
        "failure": ("", kit.grid.branches.ids),
    }
    return kit.save_data_set(DataSet(nodal._asdict() | {"rating": rating}, split, columns))


def fit_cnn(kit: Kit, data: DataSet) -> dict[str, NDArray[Any]]:
    """Return the weights and the matrix layout, using only the training and validation splits."""
    import torch

    layout = cnn.build_matrix_layout(kit.grid, get_nodal_data(data.train))
    network = cnn.build_network(layout["mask"].shape)
    if (
        kit.base
        and kit.base.kind == cnn.MODEL_TYPE
        and kit.base.fingerprint == kit.grid.fingerprint
    ):
        layout = {name: kit.base.weights[name] for name in layout}
        load_weights(network, kit.base.weights)
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    mask = torch.tensor(layout["mask"])
    batch_size = cnn.get_batch_size(mask)

    def compute_cross_entropy(network: "torch.nn.Module", *batch: "torch.Tensor") -> "torch.Tensor":
        total = batch[0].new_zeros(())
        for by_row, by_column, label in zip(
            *(tensor.split(batch_size) for tensor in batch), strict=True
        ):
            scores = network(cnn.build_matrices(mask.to(label.device), by_row, by_column)[:, None])
            total = total + torch.nn.functional.cross_entropy(scores, label, reduction="sum")
        return total / len(batch[0])

    train, valid = (
        (*cnn.build_axis_features(layout, get_nodal_data(split_arrays)), split_arrays["rating"] - 1)
        for split_arrays in (data.train, data.valid)
    )
    # Ratings II and III occur in one sample in 700, so they are oversampled.
    counts = np.bincount(train[2])[train[2]]
    repeats = np.where(counts < _RARE_CLASS_FRACTION * len(counts), RARE_CLASS_REPEATS, 1)
    repeated = [np.repeat(column, repeats, axis=0) for column in train]
    optimizer = torch.optim.AdamW(network.parameters(), LEARNING_RATE, fused=True)
    kit.fit(
        network,
        repeated,
        valid,
        loss=compute_cross_entropy,
        optimizer=optimizer,
        anneal=True,
        epochs=EPOCHS,
        batch_size=50,
    )
    return weights_of(network) | layout


def train_cnn(kit: Kit, probability: Floats) -> None:
    cnn.validate_matrix_size(kit.grid)
    data = build_paper_dataset(kit, probability)
    weights = fit_cnn(kit, data)
    test, true_ratings = get_nodal_data(data.test), data.test["rating"]
    predicted_ratings: Ints = cnn.predict_ratings(weights, test)
    has_isolated_bus = (
        compute_nodal_index(kit.grid, test._replace(failure=test.failure // 1)).max(axis=1) > 0
    )
    scores = {
        "error": np.mean(predicted_ratings != true_ratings),
        "error_of_is_a_bus_cut_off": np.mean(np.where(has_isolated_bus, 4, 1) != true_ratings),
        "error_of_commonest_rating": np.mean(
            np.bincount(data.train["rating"]).argmax() != true_ratings
        ),
        "confusion": compute_confusion_matrix(true_ratings, predicted_ratings),
    }
    inputs = {"injection_mw": get_nodal_data(data.train).injection_mw}
    kit.save(cnn.MODEL_TYPE, weights, inputs=inputs, scores=scores)


def get_nodal_data(split_arrays: dict[str, NDArray[Any]]) -> NodalData:
    return NodalData(*(split_arrays[name] for name in NodalData._fields))
