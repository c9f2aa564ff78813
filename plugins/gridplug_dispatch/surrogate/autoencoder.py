"""The stacked denoising autoencoder: layer-wise pre-training, then supervised fine-tuning."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from gridplug.learning import Kit, Model, load_weights, mlp

_NOISE_LEVEL = 0.1  # in standard deviations of each input
_BATCH_SIZE = 128
# The paper allows 300 and 500 epochs. With annealing, these give equally good warm starts.
_PRETRAINING_EPOCHS = 5
_TUNING_EPOCHS = 100

InputsAndTargets = tuple[NDArray[Any], NDArray[Any]]


def pretrain_network(
    kit: Kit, sizes: Sequence[int], train: InputsAndTargets, valid: InputsAndTargets
) -> nn.Sequential:
    """Return an MLP of layer `sizes`, each hidden layer trained as a denoising autoencoder."""
    network = mlp(sizes)
    activations = [torch.tensor(inputs, dtype=torch.float32) for inputs, _ in (train, valid)]
    for depth in range(len(sizes) - 2):
        encoder = network[2 * depth : 2 * depth + 2]
        # The decoder is linear because a ReLU cannot reconstruct negative z-scores.
        autoencoder = nn.Sequential(encoder, nn.Linear(sizes[depth + 1], sizes[depth]))
        kit.fit(
            autoencoder,
            activations[:1],
            activations[1:],
            label=f"Pre-training layer {depth + 1}",
            loss=partial(
                _compute_denoising_loss, _NOISE_LEVEL * activations[0].std(dim=0, correction=0)
            ),
            optimizer=_build_optimizer(autoencoder),
            anneal=True,
            epochs=_PRETRAINING_EPOCHS,
            batch_size=_BATCH_SIZE,
        )
        with torch.no_grad():
            activations = [encoder(inputs) for inputs in activations]
    return network


def transfer_network(base: Model, inputs: Sequence[str], outputs: Sequence[str]) -> nn.Sequential:
    """Return the network of `base` for the ids `inputs` and `outputs`. New ids get zero weights."""
    weights = {k: v.astype(np.float32) for k, v in base.weights.items() if k[0].isdigit()}
    last_layer = len(weights) - 2
    weights["0.weight"] = _reindex_by_id(weights["0.weight"].T, base.settings["inputs"], inputs).T
    for name in (f"{last_layer}.weight", f"{last_layer}.bias"):
        weights[name] = _reindex_by_id(weights[name], base.settings["outputs"], outputs)
    network = mlp([len(inputs), *(len(weights[f"{k}.bias"]) for k in range(0, last_layer + 1, 2))])
    load_weights(network, weights)
    return network


def fine_tune_network(
    kit: Kit, network: nn.Module, train: InputsAndTargets, valid: InputsAndTargets
) -> int:
    """Train all layers on the dispatch targets and return the number of epochs."""
    return kit.fit(
        network,
        train,
        valid,
        label="Tuning",
        optimizer=_build_optimizer(network),
        anneal=True,
        epochs=_TUNING_EPOCHS // 2 if kit.base else _TUNING_EPOCHS,
        batch_size=_BATCH_SIZE,
        early_stopping_epochs=40,
    ).epochs


def _compute_denoising_loss(
    noise: torch.Tensor, autoencoder: nn.Module, clean: torch.Tensor
) -> torch.Tensor:
    corrupted = (
        clean + noise.to(clean.device) * torch.randn_like(clean) if autoencoder.training else clean
    )
    return nn.functional.mse_loss(autoencoder(corrupted), clean)


def _build_optimizer(network: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.RMSprop(network.parameters(), lr=1e-3, alpha=0.99, eps=1e-8, foreach=True)


def _reindex_by_id(rows: NDArray[Any], old_ids: Sequence[str], ids: Sequence[str]) -> NDArray[Any]:
    index_by_id = {name: index for index, name in enumerate(old_ids)}
    padded = np.concatenate([rows, np.zeros_like(rows[:1])])
    return padded[[index_by_id.get(name, -1) for name in ids]]
