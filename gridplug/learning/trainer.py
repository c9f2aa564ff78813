"""The torch training loop."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from gridplug.errors import GridplugError

_VALIDATION_BATCH_SIZE = 4096


class TrainingResult(NamedTuple):
    epochs: int
    """The number of epochs that ran."""
    best_epoch: int
    """The epoch of the final weights, or 0 if the initial weights were best."""
    valid_loss: float


def train_network(
    network: torch.nn.Module,
    train: Sequence[Any],
    valid: Sequence[Any],
    *,
    loss: Callable[..., torch.Tensor] | None = None,
    optimizer: torch.optim.Optimizer | None = None,
    anneal: bool = False,
    epochs: int = 500,
    batch_size: int = 256,
    early_stopping_epochs: int = 20,
    seed: int = 0,
    progress: Callable[[int, int], None] | None = None,
) -> TrainingResult:
    """Train `network`, and leave it on the CPU with the weights of the lowest validation loss.

    `train` and `valid` are sequences of arrays with samples along axis 0. `loss(network, *tensors)`
    receives `batch_size` samples of each; the default is mean squared error on `(inputs, targets)`.
    The default `optimizer` is Adam, and `anneal` applies a cosine learning-rate schedule. Training
    stops after `epochs`, or after `early_stopping_epochs` epochs without improvement.
    It uses a GPU if present.
    """
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    network.to(device)
    loss = loss or _compute_squared_error
    optimizer = optimizer or torch.optim.Adam(network.parameters(), fused=True)
    train = [_convert_to_tensor(array, device) for array in train]
    valid = [_convert_to_tensor(array, device) for array in valid]
    sample_count = len(train[0])
    if not (sample_count and len(valid[0])):
        raise GridplugError("training needs at least one training and one validation sample")
    step_count = epochs * math.ceil(sample_count / batch_size)
    scheduler = (
        torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, step_count) if anneal else None
    )
    generator = torch.Generator().manual_seed(seed)

    # The initial weights are a candidate, so fine-tuning never increases the validation loss.
    best_epoch, best_loss = 0, _compute_mean_loss(network, loss, valid)
    best_weights = copy.deepcopy(network.state_dict())
    epoch = 0
    while epoch < epochs and epoch - best_epoch < early_stopping_epochs:
        epoch += 1
        network.train()
        for indices in (
            torch.randperm(sample_count, generator=generator).to(device).split(batch_size)
        ):
            optimizer.zero_grad()
            loss(network, *(tensor[indices] for tensor in train)).backward()
            optimizer.step()
            if scheduler:
                scheduler.step()
        if (valid_loss := _compute_mean_loss(network, loss, valid)) < best_loss:
            best_epoch, best_loss = epoch, valid_loss
            best_weights = copy.deepcopy(network.state_dict())
        if progress:
            progress(epoch, epochs)
    network.load_state_dict(best_weights)
    network.cpu().eval()
    if not math.isfinite(best_loss):
        raise GridplugError("training gave no finite validation loss; check the data for NaN")
    return TrainingResult(epoch, best_epoch, best_loss)


def _compute_squared_error(
    network: torch.nn.Module, inputs: torch.Tensor, targets: torch.Tensor
) -> torch.Tensor:
    return torch.nn.functional.mse_loss(network(inputs).view_as(targets), targets)


def _compute_mean_loss(
    network: torch.nn.Module, loss: Callable[..., torch.Tensor], tensors: Sequence[torch.Tensor]
) -> float:
    network.eval()
    with torch.no_grad():
        batches = zip(*(tensor.split(_VALIDATION_BATCH_SIZE) for tensor in tensors), strict=True)
        total = sum(float(loss(network, *batch)) * len(batch[0]) for batch in batches)
    return total / len(tensors[0])


def _convert_to_tensor(array: Any, device: torch.device) -> torch.Tensor:
    tensor = array if isinstance(array, torch.Tensor) else torch.tensor(np.asarray(array))
    return tensor.to(device, torch.float32 if tensor.is_floating_point() else tensor.dtype)
