import numpy as np
import pytest

from gridplug import GridplugError
from gridplug.testing import Harness
from tests.plugins.dispatch.grids import build_corridor


def run_with_predictor(predictor, scales=(1.0, 0.9)):
    harness = Harness({"dispatch": {"predictor": predictor}}, grid=build_corridor())
    for scale in scales:
        harness.step(scale)
    assert harness.results["dispatch/p_mw"]["gen:1"].tolist() == pytest.approx([100] * len(scales))
    assert not harness.unsavable
    return harness.results


def test_exact_prediction_needs_one_iteration():
    results = run_with_predictor(lambda load_mw: np.hstack([0 * load_mw + 100, load_mw - 100]))
    assert results["dispatch/iterations"].tolist() == [1, 1]
    assert results["dispatch/prediction_error_mw"].max() < 1e-6


@pytest.mark.parametrize("output_mw", [0.0, -1e300, 1e300])
def test_wrong_prediction_does_not_change_dispatch(output_mw):
    results = run_with_predictor(lambda load_mw: np.full((1, 2), output_mw))
    assert results["dispatch/prediction_error_mw"].min() >= 100 - 1e-6


def test_failing_predictor_falls_back_with_note():
    def predict_outputs(load_mw):
        if load_mw[0, 0] > 150:
            raise ValueError("untrained load")
        return np.full((1, 2), np.nan if load_mw[0, 0] < 150 else 75.0)

    results = run_with_predictor(predict_outputs, (1.0, 1.1, 0.9))
    assert results["dispatch/start"].tolist() == ["learned", "fallback", "fallback"]
    assert any("untrained load" in note for note in results.notes)


def test_wrong_column_count_is_an_error():
    with pytest.raises(GridplugError, match="expected 2 output columns, got 1"):
        run_with_predictor(lambda load_mw: load_mw)
