import pickle
import sys

import numpy as np
import pytest
import torch

from gridplug import InputError
from gridplug.learning import load_predictor

MATRIX = np.arange(6.0).reshape(3, 2)
INPUTS = np.random.default_rng(0).normal(size=(5, 3))


def write_onnx_file(path, input_shape):
    onnx = pytest.importorskip("onnx")
    helper = onnx.helper
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"])],
        "linear",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, input_shape)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [*input_shape[:-1], 2])],
        [onnx.numpy_helper.from_array(MATRIX.astype("f4"), "w")],
    )
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


def test_callable_maps_batches_and_single_samples_without_modifying_inputs():
    def predict_outputs(batch):
        batch *= 2
        return batch @ MATRIX

    predictor, inputs = (
        load_predictor(predict_outputs, input_count=3, output_count=2),
        INPUTS.copy(),
    )
    assert predictor(inputs) == pytest.approx(2 * INPUTS @ MATRIX)
    assert predictor(inputs[0]) == pytest.approx(2 * INPUTS[0] @ MATRIX)
    assert load_predictor(lambda batch: batch.sum(axis=1))(inputs).shape == (5, 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_module_runs_in_evaluation_mode_and_keeps_its_training_flags(dtype):
    module = torch.nn.Sequential(torch.nn.Linear(3, 2, bias=False), torch.nn.Dropout(0.9))
    module[0].weight.data = torch.tensor(MATRIX.T, dtype=dtype)
    module[0].eval()
    assert load_predictor(module)(INPUTS) == pytest.approx(INPUTS @ MATRIX, abs=1e-5)
    assert [child.training for child in module.modules()] == [True, False, True]


@pytest.mark.parametrize("input_shape", [["n", 3], [1, 3], [2, 3], [3]])
def test_onnx_file_accepts_any_batch_size_and_is_picklable(tmp_path, input_shape):
    predictor = load_predictor(write_onnx_file(tmp_path / "m.onnx", input_shape), output_count=2)
    restored = pickle.loads(pickle.dumps(predictor))
    assert restored(INPUTS) == pytest.approx(INPUTS @ MATRIX, abs=1e-5)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda batch: batch, r"expected outputs of shape \(5, 2\), got \(5, 3\)"),
        (lambda batch: batch[0, :2], r"expected outputs of shape \(5, 2\), got \(2,\)"),
        (lambda batch: None, "expected one array of real numbers, got NoneType"),
        (lambda batch: (batch, batch[0]), "expected one array of real numbers, got tuple"),
        (torch.nn.Linear(4, 2), r"predictor Linear: failed on inputs of shape \(5, 3\)"),
        (torch.nn.Linear, "must be a function, a torch.nn.Module instance"),
    ],
)
def test_invalid_predictor_raises_input_error(function, message):
    with pytest.raises(InputError, match=message):
        load_predictor(function, input_count=3, output_count=2)(INPUTS)


def test_invalid_onnx_file_raises_input_error(tmp_path, monkeypatch):
    path = write_onnx_file(tmp_path / "m.onnx", ["n", 3])
    with pytest.raises(InputError, match=r"m\.onnx: expected 4 input columns, but the graph has 3"):
        load_predictor(path, input_count=4)
    with pytest.raises(InputError, match=r"expected inputs of shape \(samples, 3\), got \(5, 2\)"):
        load_predictor(path)(INPUTS[:, :2])
    with pytest.raises(InputError, match=r"absent\.onnx: no such ONNX file"):
        load_predictor(tmp_path / "absent.onnx")
    path.write_text("not a graph")
    with pytest.raises(InputError, match=r"m\.onnx: not a valid ONNX model"):
        load_predictor(path)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match=r"need onnxruntime: pip install"):
        load_predictor(path)
