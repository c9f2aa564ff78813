"""One NumPy interface to a user's model: a callable, a torch module or an ONNX graph."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gridplug.common.arrays import Floats
from gridplug.errors import InputError
from gridplug.learning.onnx_graph import OnnxGraph

PredictorSource = Callable[..., Any] | str | os.PathLike[str] | NDArray[np.uint8]


@dataclass(frozen=True)
class Predictor:
    """A batch function with validated shapes, as `load_predictor` returns it."""

    name: str
    """The model's label in error messages."""
    function: Callable[[Floats], Any]
    input_count: int | None
    """The number of input columns, or None if any number is accepted."""
    output_count: int | None
    """The number of output columns, or None if any number is accepted."""

    def __call__(self, inputs: ArrayLike) -> Floats:
        """Map `inputs` of shape (samples, input_count) to shape (samples, output_count).

        A one-dimensional sample gives a one-dimensional result. The result is a new float64
        array, and may contain NaN. Raises `InputError` if a shape is wrong or the model raises.
        """
        batch = np.array(inputs, float)  # a copy, which the model may modify
        if batch.ndim == 1:
            return self(batch[None])[0]
        if batch.ndim != 2 or self.input_count not in (None, batch.shape[1]):
            raise InputError(
                f"{self.name}: expected inputs of shape (samples, "
                f"{self.input_count or 'features'}), got {batch.shape}"
            )
        try:
            result = self.function(batch)
        except Exception as error:
            raise InputError(
                f"{self.name}: failed on inputs of shape {batch.shape}: "
                f"{type(error).__name__}: {' '.join(str(error).split())}"
            ) from error
        return self._convert_outputs(result, len(batch))

    def _convert_outputs(self, result: Any, sample_count: int) -> Floats:
        if (torch := sys.modules.get("torch")) and isinstance(result, torch.Tensor):
            result = result.detach().cpu().double().numpy()
        try:
            outputs = np.asarray(result)
        except (TypeError, ValueError, RuntimeError):
            outputs = np.empty(0, object)
        if outputs.dtype.kind not in "biuf":
            raise InputError(
                f"{self.name}: expected one array of real numbers, got {type(result).__name__}"
            )
        if outputs.shape == (sample_count,) and self.output_count in (None, 1):
            outputs = outputs[:, None]
        if outputs.ndim != 2 or outputs.shape != (
            sample_count,
            outputs.shape[1] if self.output_count is None else self.output_count,
        ):
            raise InputError(
                f"{self.name}: expected outputs of shape ({sample_count}, "
                f"{self.output_count or 'outputs'}), got {outputs.shape}"
            )
        return outputs.astype(float)


def load_predictor(
    source: PredictorSource, *, input_count: int | None = None, output_count: int | None = None
) -> Predictor:
    """Return `source` as a function from (samples, input_count) to (samples, output_count).

    `source` is a function of a NumPy batch, a `torch.nn.Module`, the path of an ONNX file, or an
    array from `export_onnx`. A module runs in evaluation mode, without gradients, with its current
    weights. Raises `InputError` if an ONNX graph declares other column counts.
    """
    if isinstance(source, str | os.PathLike | np.ndarray):
        graph = OnnxGraph(source.tobytes() if isinstance(source, np.ndarray) else Path(source))
        for side, declared, expected in (
            ("input", graph.input_count, input_count),
            ("output", graph.output_count, output_count),
        ):
            if None not in (declared, expected) and declared != expected:
                raise InputError(
                    f"{graph.name}: expected {expected} {side} columns, but the graph has "
                    f"{declared}"
                )
        return Predictor(graph.name, graph, input_count or graph.input_count, output_count)
    if isinstance(source, type) or not callable(source):
        raise InputError(
            "a predictor must be a function, a torch.nn.Module instance or the path of an ONNX "
            f"file, not {source!r:.60}"
        )
    name = f"predictor {getattr(source, '__name__', type(source).__name__)}"
    if (torch := sys.modules.get("torch")) and isinstance(source, torch.nn.Module):
        source = partial(_evaluate_module, source)
    return Predictor(name, source, input_count, output_count)


def _evaluate_module(module: Any, batch: Floats) -> Any:
    """Evaluate `module` in its own dtype and device, and restore its training flags."""
    import torch

    tensors = (*module.parameters(), *module.buffers())
    reference = next((tensor for tensor in tensors if tensor.is_floating_point()), torch.empty(0))
    training_modules = [child for child in module.modules() if child.training]
    if training_modules:
        module.eval()
    try:
        with torch.no_grad():
            return module(torch.from_numpy(batch).to(reference))
    finally:
        for child in training_modules:
            child.training = True
