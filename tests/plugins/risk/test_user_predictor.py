import numpy as np
import pytest

from gridplug import InputError
from gridplug.testing import Harness
from gridplug_risk import rate
from tests.plugins.risk.helpers import build_feeder

LOAD_SCALES = (1.0, 0.5, 0.9, 0.8)


def run_plugin(**settings):
    harness = Harness({"risk": settings}, grid=build_feeder())
    for scale in LOAD_SCALES:
        harness.step(scale)
    assert not harness.unsavable
    return harness.results


def test_predictions_are_verified_by_exact_method():
    def predict_outputs(inputs):
        return np.array([{100: 0.5, 50: 0.5, 90: np.nan}[round(inputs[0, 0])]])

    results, expected = run_plugin(predictor=predict_outputs), run_plugin()
    assert results["risk/rating"].tolist() == expected["risk/rating"].tolist()
    assert results["risk/k_next"].tolist() == expected["risk/k_next"].tolist()
    assert results["risk/handover"].tolist() == ["", "wrong", "failed", "failed"]
    assert results["risk/method"].tolist() == ["surrogate", "exact", "exact", "exact"]
    assert any("KeyError" in note for note in results.notes)


def test_input_columns_follow_documented_order():
    batches = []

    def predict_outputs(inputs):
        batches.append(inputs)
        return np.zeros(len(inputs))

    rate(build_feeder(), [["gen:1", "branch:2"]], predictor=predict_outputs, line_rate=0)
    assert batches[-1].tolist() == [[100, 20, 0, 80, 1, 0, 1, 0, 0, 0, 0, 1]]


def test_wrong_column_count_is_an_error():
    with pytest.raises(InputError, match="maps 12 columns"):
        rate(build_feeder(), predictor=lambda inputs: inputs)
