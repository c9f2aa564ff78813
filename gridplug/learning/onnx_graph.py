"""Export of torch modules to ONNX, and inference with ONNX Runtime."""

import copy
import logging
import warnings
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gridplug.common.arrays import Floats
from gridplug.errors import InputError

if TYPE_CHECKING:
    import torch

_DTYPE_BY_TYPE = {"tensor(float)": "f4", "tensor(double)": "f8", "tensor(float16)": "f2"}
_FATAL_LOG_LEVEL = 4
_MAX_CHECKED_SAMPLES = 64
_EXPORT_TOLERANCE = 1e-3  # relative to the largest output; above float32 rounding


class OnnxGraph:
    """A graph with one floating-point input. A call returns its first output for a batch."""

    def __init__(self, source: Path | bytes) -> None:
        self._source = source
        self.name = str(source) if isinstance(source, Path) else "the ONNX graph"
        self._session = _open_session(source, self.name)
        inputs, output = self._session.get_inputs(), self._session.get_outputs()[0]
        if len(inputs) != 1 or inputs[0].type not in _DTYPE_BY_TYPE or len(inputs[0].shape) > 2:
            raise InputError(
                f"{self.name}: expected one floating-point input of shape (samples, features), got "
                + (
                    ", ".join(f"'{item.name}' {item.type} {item.shape}" for item in inputs)
                    or "none"
                )
            )
        self._input_name, self._dtype = inputs[0].name, _DTYPE_BY_TYPE[inputs[0].type]
        self._output_names = [output.name]
        input_sizes, output_sizes = (
            [size if isinstance(size, int) else None for size in item.shape]
            for item in (inputs[0], output)
        )
        self._has_batch_axis = len(input_sizes) != 1
        self._batch_size = input_sizes[0] if len(input_sizes) == 2 else None
        self.input_count = input_sizes[-1] if input_sizes else None
        self.output_count = output_sizes[1] if len(output_sizes) == 2 else None

    def __reduce__(self) -> tuple[Any, ...]:
        return OnnxGraph, (self._source,)  # A session cannot be pickled.

    def __call__(self, batch: Floats) -> NDArray[Any]:
        batch = batch.astype(self._dtype)
        if not self._has_batch_axis:
            return np.stack([self._run_session(sample) for sample in batch])
        if self._batch_size is None:
            return self._run_session(batch)
        # Exporters fix the batch size to that of their example, unless told otherwise.
        chunk_count = -(-len(batch) // self._batch_size)
        chunks = np.resize(batch, (chunk_count, self._batch_size, batch.shape[1]))
        return np.concatenate([self._run_session(chunk) for chunk in chunks])[: len(batch)]

    def _run_session(self, inputs: NDArray[Any]) -> NDArray[Any]:
        return self._session.run(self._output_names, {self._input_name: inputs})[0]


def export_onnx(network: "torch.nn.Module", inputs: ArrayLike) -> NDArray[np.uint8]:
    """Serialize `network` as an ONNX graph, for the `weights` of a model and `load_predictor`.

    `inputs` has shape (samples, features). Raises `InputError` if the network cannot be exported,
    or if the graph does not reproduce its outputs on `inputs`.
    """
    import torch

    import_onnx_package("onnxscript")
    network = copy.deepcopy(network).cpu().float().eval()
    samples = np.asarray(inputs, np.float32)[:_MAX_CHECKED_SAMPLES]
    # torch.export treats a size of 1 as a constant.
    example = torch.tensor(np.resize(samples, (2, samples.shape[1])))
    name, logger = type(network).__name__, logging.getLogger("torch")
    previous_level = logger.level
    try:
        logger.setLevel(logging.CRITICAL)
        with warnings.catch_warnings(action="ignore"):
            dynamic_shapes = ({0: torch.export.Dim("samples")},)
            program = torch.onnx.export(
                network, (example,), dynamic_shapes=dynamic_shapes, dynamo=True, verbose=False
            )
    except Exception as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(f"cannot export {name} to ONNX: {cause}") from error
    finally:
        logger.setLevel(previous_level)
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        node.ClearField("metadata_props")  # stack traces, with the paths of the user's source files
    data = model.SerializeToString()
    with torch.no_grad():
        expected = network(torch.tensor(samples)).numpy()
    difference = np.abs(OnnxGraph(data)(samples) - expected).max()
    if not difference <= _EXPORT_TOLERANCE * max(np.abs(expected).max(), 1.0):
        raise InputError(
            f"cannot export {name} to ONNX: the graph's outputs differ from the module's by "
            f"{difference:.3g}"
        )
    return np.frombuffer(data, np.uint8)


def import_onnx_package(name: str) -> ModuleType:
    """Import a package of the `onnx` extra. Raises `InputError` if it is not installed."""
    try:
        return import_module(name)
    except ImportError:
        raise InputError(f'ONNX models need {name}: pip install ".[onnx]"') from None


def _open_session(source: Path | bytes, name: str) -> Any:
    if isinstance(source, Path) and not source.is_file():
        raise InputError(f"{name}: no such ONNX file")
    runtime = import_onnx_package("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1  # A thread pool spins between the steps of a run.
    options.log_severity_level = _FATAL_LOG_LEVEL
    try:
        model = str(source) if isinstance(source, Path) else source
        return runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its exception classes have no common base class.
        raise InputError(
            f"{name}: not a valid ONNX model: {' '.join(str(error).split())}"
        ) from None
