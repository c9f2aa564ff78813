import numpy as np
import pytest

import gridplug
from gridplug import InputError
from gridplug.learning import weights_of
from gridplug.testing import make_grid
from gridplug_risk import rate
from gridplug_risk.nodal import cnn
from gridplug_risk.nodal.index import NodalData, sample_paper_cases
from tests.grid.networks import make_random_grid
from tests.plugins.risk.helpers import build_feeder, replace_columns


def test_nodal_index_matches_hand_calculation():
    lines = [(1, 2, 0.1, 500), (2, 3, 0.1, 500), (3, 4, 0.1, 500)]
    grid = make_grid(lines, [(1, 300, 1), (4, 100, 1)], {1: 276, 2: 10, 4: 125})
    sets = [[], "branch:1", "branch:3", "branch:2", ["branch:1", "branch:2"]]
    table = rate(grid, sets, index="nodal")
    p = 1 - np.exp(-0.5 / 8760)
    assert table["k_nodal"].tolist() == pytest.approx([0.2 * p, 0.08, 0.2, p, 1])
    assert table["rating"].tolist() == [1, 2, 3, 1, 4]


def test_sample_paper_cases_draws_without_replacement():
    grid = replace_columns(
        make_random_grid(0, buses=5, loops=2), "units", renewable=[0, 0, 0, 0, 1]
    )
    cases = sample_paper_cases(grid, 20 * 81, np.random.default_rng(0))
    assert len(np.unique(np.hstack(cases), axis=0)) == 20 * 81
    assert ((~cases.branch_on).sum(axis=1) == 3).all()
    wind, load = cases.p_max_mw[:, 4] / grid.units.p_max_mw[4], cases.load_mw / grid.loads.p_mw
    assert np.unique(wind.round(6)) == pytest.approx(np.arange(2, 11) / 10)
    assert np.unique(load.round(6)) == pytest.approx(np.arange(16, 25) / 20)
    with pytest.raises(InputError, match="1,620 cases"):
        sample_paper_cases(grid, 20 * 81 + 1, np.random.default_rng(0))


def test_cnn_shapes_match_paper_on_case39():
    grid = gridplug.read_grid("case39")
    nodal = NodalData.from_cases(
        grid, sample_paper_cases(grid, 20, np.random.default_rng(0)), np.zeros((1, 46))
    )
    layout = cnn.build_matrix_layout(grid, nodal)
    assert cnn.build_matrices(layout["mask"], *cnn.build_axis_features(layout, nodal)).shape == (
        20,
        38,
        46,
    )
    assert 30 not in layout["rows"]
    assert cnn.build_network((38, 46))[-1].weight.shape == (4, 756)


@pytest.mark.parametrize("shape", [(38, 46), (2, 3), (21, 33)])
def test_compute_logits_matches_torch(shape):
    import torch

    torch.manual_seed(0)
    network, matrix = cnn.build_network(shape), torch.randn(3, *shape)
    expected = network(matrix[:, None]).detach().numpy()
    np.testing.assert_allclose(
        cnn.compute_logits(weights_of(network), matrix.numpy()), expected, atol=1e-5
    )


def test_validate_matrix_size_rejects_large_grid():
    with pytest.raises(InputError, match="limit is 150,000"):
        cnn.validate_matrix_size(make_random_grid(0, buses=400))


def test_plugin_verifies_cnn_against_nodal_index(tmp_path):
    nodal, path = {"plugins.risk.index": "nodal"}, tmp_path / "cnn.h5"
    model = gridplug.train(
        "ieee39-wind-risk", "risk", path, samples=3500, epochs=3, workers=1, overrides=nodal
    )
    assert model.scores["error"] < 0.5 * model.scores["error_of_commonest_rating"]
    assert model.scores["error_of_is_a_bus_cut_off"] < 0.01
    exact = gridplug.run("ieee39-wind-risk", overrides=nodal)
    results = gridplug.run("ieee39-wind-risk", overrides=nodal | {"plugins.risk.model": str(path)})
    assert results["risk/rating"].equals(exact["risk/rating"])
    is_correct = results["risk/cnn_rating"] == exact["risk/rating"]
    assert (is_correct == (results["risk/method"] == "surrogate")).all()
    with pytest.raises(InputError, match="a model for risk-nodal, not for risk"):
        rate(build_feeder(), model=path)
