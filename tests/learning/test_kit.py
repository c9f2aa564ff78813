"""The training kit, through a third-party plugin."""

import itertools

import h5py
import numpy as np
import pytest

import gridplug
from gridplug import InputError, State, hookimpl
from gridplug.learning import (
    DataSet,
    Kit,
    Model,
    compute_standardization,
    dense,
    export_onnx,
    load_predictor,
    mlp,
    weights_of,
)
from gridplug.testing import make_grid, triangle
from tests.helpers import make_scenario, write_profile, write_scenario

PLUGIN = """
from pathlib import Path
import numpy as np
from gridplug import hookimpl
from gridplug.learning import Model, dense, load_weights, mlp, weights_of

def label_flows(sample):
    state = sample.solve(sample.state)
    load, flow = state.load_mw / 10 - 9, state.p_from_mw / 100
    return {"load": load, "flow": flow, "draw": sample.rng.random()}

class Flows:
    def __init__(self, model: Path | None = None):
        self.model = model and Model.load(model, "flows")

    @hookimpl
    def on_train(self, kit):
        data = kit.label(label_flows, kit.sample(kit.samples or 300))
        network = mlp([1, 16, 3], "tanh")
        if kit.base:
            load_weights(network, kit.base.weights)
        pairs = [(split["load"], split["flow"]) for split in (data.train, data.valid)]
        kit.fit(network, *pairs, epochs=150, batch_size=16)
        weights, test = weights_of(network), data.test
        scores = {
            "error": np.abs(dense(weights, test["load"], "tanh") - test["flow"]).mean(),
            "baseline": np.abs(data.train["flow"].mean(0) - test["flow"]).mean(),
        }
        kit.save("flows", weights, inputs={"load": data.train["load"]}, scores=scores)

    @hookimpl
    def on_interval(self, state, run):
        if self.model:
            self.model.require(run.grid)
            run.record("flow", 100 * dense(self.model.weights, state.load_mw / 10 - 9, "tanh"))
"""


@pytest.fixture
def scenario_path(tmp_path):
    (tmp_path / "flows.py").write_text(PLUGIN)
    return write_scenario(tmp_path, '[plugins.flows]\nuse = "flows.py"\nmodel = "flows.h5"')


def test_train_writes_model_that_run_uses(scenario_path):
    with pytest.raises(InputError, match="`gridplug train` makes it"):
        gridplug.run(scenario_path)
    model = gridplug.train(scenario_path, "flows", workers=1)
    assert model.path == scenario_path.parent / "flows.h5"
    assert model.scores["error"] < model.scores["baseline"] / 4
    results = gridplug.run(scenario_path)
    assert results["flows/flow"].to_numpy() == pytest.approx(
        results["grid/p_from_mw"].to_numpy(), abs=1
    )

    loaded = Model.load(model.path)
    assert loaded.covers("load", np.array([[0.0], [11.0]])).tolist() == [True, False]
    with pytest.raises(InputError, match="exists already"):
        gridplug.train(scenario_path, "flows", workers=1)
    tuned = gridplug.train(
        scenario_path,
        "flows",
        scenario_path.parent / "tuned.h5",
        base=model.path,
        epochs=1,
        workers=1,
    )
    assert tuned.scores["error"] < model.scores["baseline"] / 4


def test_fine_tuning_draws_samples_disjoint_from_base(scenario_path):
    old, new = (scenario_path.parent / f"{name}.h5" for name in ("old", "new"))
    options = {"samples": 40, "epochs": 1, "workers": 1, "force": True}
    model = gridplug.train(scenario_path, "flows", keep_data=old, **options)
    gridplug.train(scenario_path, "flows", keep_data=new, base=model.path, **options)
    assert not np.isin(DataSet.read_file(new)["load"], DataSet.read_file(old)["load"]).any()


def test_data_set_is_independent_of_worker_count(scenario_path):
    for workers in (1, 2):
        data = scenario_path.parent / f"data{workers}.h5"
        gridplug.train(
            scenario_path,
            "flows",
            samples=40,
            epochs=1,
            workers=workers,
            keep_data=data,
            force=True,
        )
    serial, parallel = (
        DataSet.read_file(scenario_path.parent / f"data{workers}.h5") for workers in (1, 2)
    )
    assert all(serial[name] == pytest.approx(parallel[name], abs=1e-8) for name in serial)
    assert len(set(serial["draw"])) == 40
    with h5py.File(scenario_path.parent / "data2.h5") as h5:
        assert [h5[f"{split}/flow"].shape for split in ("train", "valid", "test")] == [
            (32, 3),
            (4, 3),
            (4, 3),
        ]


def test_sample_returns_steps_of_results_file(scenario_path):
    scales = np.linspace(0.2, 0.5, 12)
    profile = write_profile(scenario_path.parent / "p.csv", load_scale=scales)
    results_path, data = scenario_path.parent / "results_path.h5", scenario_path.parent / "data.h5"
    gridplug.run(
        scenario_path,
        results_path,
        overrides={"plugins": {}, "profiles.actual": profile, "time.steps": 12},
    )
    gridplug.train(
        scenario_path,
        "flows",
        results=results_path,
        samples=12,
        epochs=1,
        workers=1,
        keep_data=data,
    )
    assert np.sort(DataSet.read_file(data)["load"][:, 0]) == pytest.approx(9 * scales - 9)


def test_require_rejects_other_grid_and_accepts_outage(tmp_path):
    grid = triangle()
    Model("flows", {"a/b": np.ones(2)}, grid.name, grid.fingerprint).write_file(tmp_path / "m.h5")
    model = Model.load(tmp_path / "m.h5", "flows")
    assert model.weights["a/b"].tolist() == [1, 1]
    model.require(grid.replace(branches=grid.branches.replace(in_service=np.arange(3) > 0)))
    with pytest.raises(InputError, match=r"m\.h5 was trained on triangle.*this grid is pair"):
        model.require(make_grid([(1, 2, 0.1, 10)], [(1, 10, 1)], {2: 5}, "pair"))
    with pytest.raises(InputError, match="a model for flows, not for risk"):
        Model.load(tmp_path / "m.h5", "risk")


def test_dense_matches_torch():
    import torch

    network, x = mlp([3, 5, 4, 2]), np.random.default_rng(0).normal(size=(7, 3))
    expected = network(torch.tensor(x, dtype=torch.float32)).detach().numpy()
    assert dense(weights_of(network), x) == pytest.approx(expected, abs=1e-6)


def test_early_stopping_restores_best_weights():
    from gridplug.learning.trainer import train_network

    # The validation targets oppose the training ones, so every epoch is worse than the start.
    network, x = mlp([1, 1]), np.ones((32, 1))
    before = weights_of(network)
    result = train_network(network, (x, 5 * x), (x, -5 * x), early_stopping_epochs=3)
    assert (result.epochs, result.best_epoch) == (3, 0)
    assert weights_of(network)["0.bias"] == before["0.bias"]


def test_compute_standardization_only_centers_constant_column():
    mean, deviation = compute_standardization(np.array([[1.0, 7.0], [5.0, 7.0]]))
    assert (mean.tolist(), deviation.tolist()) == ([3, 7], [2, 1])


def test_build_model_stores_ranges_and_only_save_sets_result():
    kit = Kit(triangle(), None, None, None, seed=7, label_states=None)
    inputs = {"x": np.array([[1, 8], [3, 2]])}
    model = kit.build_model("flows", {}, inputs=inputs)
    assert kit.model is None
    assert model.ranges["x"].tolist() == [[1, 2], [3, 8]]
    assert (model.fingerprint, model.seed) == (kit.grid.fingerprint, 7)
    assert kit.save("flows", {}, inputs=inputs, scores={"error": 1}) is kit.model


class FlowSurrogate:
    """Fits branch flows under outages, with the user's architecture if there is one."""

    @hookimpl
    def on_train(self, kit):
        def label_sample(sample):
            state = sample.solve(sample.state)
            inputs = np.append(state.branch_on, state.load_mw / 100)
            return {"x": inputs, "flow": state.p_from_mw / 100, "name": "é"}

        states = kit.sample(60, branch_outage_probability=0.5)
        data = kit.label(label_sample, states, columns={"flow": ("pu", kit.grid.branches.ids)})
        weights = {}
        self.network = kit.build_network(4, 3)
        if self.network is not None:
            kit.fit(self.network, *((s["x"], s["flow"]) for s in (data.train, data.valid)))
            weights["network.onnx"] = export_onnx(self.network, data.train["x"])
        kit.save("flows", weights, inputs={"x": data.train["x"]}, scores={})


def test_train_accepts_object_and_keeps_data_with_columns_and_outages(tmp_path):
    data_path = tmp_path / "data.h5"
    model = gridplug.train(make_scenario(), FlowSurrogate(), keep_data=data_path, workers=1)
    assert (model.kind, model.path, list(tmp_path.iterdir())) == ("flows", None, [data_path])
    data = DataSet.read_file(data_path)
    assert data.columns == {"flow": ("pu", ("branch:1", "branch:2", "branch:3"))}
    assert set(data["name"]) == {"é"}
    is_open = data["x"][:, :3] == 0
    assert (is_open.any(axis=0).all(), is_open.sum(axis=1).max()) == (True, 1)
    assert 15 < is_open.sum() < 45
    assert not data["flow"][is_open].any()
    # Without branch 1-3, branch 2-3 carries the whole load.
    assert data["flow"][is_open[:, 1], 2] == pytest.approx(data["x"][is_open[:, 1], 3])
    with pytest.raises(InputError, match=r"2 ids for 'x', whose shape is \(60, 4\)"):
        DataSet(data, data.split, {"x": ("", "ab")})


def test_train_stores_user_architecture_as_onnx(tmp_path):
    pytest.importorskip("onnxscript")
    import torch

    layers = torch.nn.LazyLinear(8), torch.nn.GELU(), torch.nn.Linear(8, 3)
    architecture, plugin, path = torch.nn.Sequential(*layers), FlowSurrogate(), tmp_path / "m.h5"
    initial_weights = layers[2].weight.clone()
    gridplug.train(make_scenario(), plugin, path, architecture=architecture, epochs=3, workers=1)
    assert torch.equal(layers[2].weight, initial_weights)
    assert not torch.equal(plugin.network[2].weight, initial_weights)
    graph, inputs = (
        Model.load(path).weights["network.onnx"],
        np.random.default_rng(0).random((5, 4)),
    )
    expected = load_predictor(plugin.network)(inputs)
    assert load_predictor(graph)(inputs) == pytest.approx(expected, abs=1e-5)
    assert b".py" not in graph.tobytes()


def test_train_rejects_architecture_that_is_unused_or_misshapen(scenario_path):
    pytest.importorskip("onnxscript")
    import torch

    with pytest.raises(InputError, match="'flows' does not accept an architecture"):
        gridplug.train(
            scenario_path, "flows", architecture=torch.nn.Linear, samples=9, epochs=1, workers=1
        )
    assert not (scenario_path.parent / "flows.h5").exists()
    with pytest.raises(InputError, match=r"expected outputs of shape \(2, 3\), got \(2, 5\)"):
        gridplug.train(
            make_scenario(), FlowSurrogate, architecture=torch.nn.Linear(4, 5), workers=1
        )


def test_sample_draws_every_outage_set_that_keeps_load_served():
    # Two rings share bus 3, and bus 6 is radial. Only the 100 MW unit is indispensable.
    edges = [(1, 2), (2, 3), (1, 3), (3, 4), (4, 5), (3, 5), (5, 6)]
    units = [(1, 100, 1), (2, 20, 1), (4, 20, 1)]
    grid = make_grid([(*edge, 0.1, 100) for edge in edges], units, {6: 60})
    kit = Kit(grid, None, None, None, 0, None, recorded_states=[State.of(grid)] * 300)
    states = kit.sample(300, branch_outage_probability=1, max_outages=3)
    opened = {tuple(np.flatnonzero(~state.branch_on)) for state in states}
    assert opened == set(itertools.product(range(3), range(3, 6)))
    states = kit.sample(30, unit_outage_probability=1)
    assert {tuple(state.p_max_mw) for state in states} == {(100, 0, 20), (100, 20, 0)}

    radial = State.of(make_grid([(1, 2, 0.1, 10)], [(1, 10, 1)], {2: 5}))
    kit = Kit(radial.grid, None, None, None, 0, None, recorded_states=[radial])
    with pytest.raises(InputError, match="branch_outage_probability has no effect"):
        kit.sample(1, branch_outage_probability=1)
