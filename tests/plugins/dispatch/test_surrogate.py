from dataclasses import replace

import numpy as np
import pytest

import gridplug
from gridplug import InputError, State
from gridplug.learning import dense, weights_of
from gridplug.testing import Harness, triangle
from gridplug_dispatch import Dispatcher, solve, solve_batch
from gridplug_dispatch.surrogate.predictor import DispatchPredictor

BUSES = [(1, 3, 0), (2, 1, 60), (3, 2, 50), (4, 1, 90), (5, 2, 40)]
LINES = [(1, 2, 90), (1, 3, 90), (2, 3, 70), (2, 4, 110), (3, 4, 110), (4, 5, 100), (3, 5, 100)]


def write_case(path, buses=BUSES, lines=LINES):
    tables = {
        "bus": [f"{n} {bus_type} {mw} 0 0 0 1 1 0 230 1 1.1 0.9" for n, bus_type, mw in buses],
        "gen": [f"{bus} 0 0 99 -99 1 100 1 250 0" for bus in (1, 3, 5)],
        "branch": [f"{i} {j} 0 0.1 0 {mva} 0 0 0 0 1 -360 360" for i, j, mva in lines],
        "gencost": [f"2 0 0 3 {q} {c} 0" for q, c in ((0, 10), (0.05, 25), (0, 32))],
    }
    sections = [f"mpc.{name} = [\n" + ";\n".join(rows) + ";\n];" for name, rows in tables.items()]
    header = "function mpc = case\nmpc.version = '2';\nmpc.baseMVA = 100;\n"
    path.write_text(header + "\n".join(sections) + "\n")
    return path


def train_model(case, **options):
    scenario = {"grid": {"case": str(case)}, "plugins": {"dispatch": {"hidden": [48, 48]}}}
    return gridplug.train(scenario, "dispatch", case.with_suffix(".h5"), workers=1, **options)


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    return write_case(tmp_path_factory.mktemp("dispatch") / "five.m")


@pytest.fixture(scope="module")
def model(case):
    return train_model(case, samples=1500, epochs=25)


def sample_load_cases(grid, low, high, count=40):
    return grid.loads.p_mw * np.random.default_rng(1).uniform(low, high, (count, len(grid.loads)))


def test_train_beats_mean_baseline_and_saves_iterations(model):
    scores = model.scores
    assert scores["mean_error_mw"] < 0.3 * scores["mean_error_mw_of_the_mean"]
    assert scores["one_iteration_percent"] > 99 > 10 > scores["one_iteration_percent_unseeded"]
    assert scores["limits_seeded"] <= 3 * scores["limits_binding"]


def test_train_is_deterministic(case):
    first, second = (train_model(write_case(case.with_stem(n)), samples=60, epochs=1) for n in "ab")
    assert all(np.array_equal(first.weights[name], second.weights[name]) for name in first.weights)


@pytest.mark.parametrize("weights", ["trained", "random", "huge", "nan"])
def test_solution_is_independent_of_network_weights(case, model, weights):
    scale = {"trained": None, "random": 0.5, "huge": 1e3, "nan": np.nan}[weights]
    rng, grid = np.random.default_rng(0), gridplug.read_grid(case)
    noise = {
        k: rng.normal(size=w.shape) * scale
        for k, w in model.weights.items()
        if scale and k[0].isdigit()
    }
    predictor = DispatchPredictor(replace(model, weights={**model.weights, **noise}))
    for load_mw in sample_load_cases(grid, 0.0, 2.0, 30) * np.linspace(0.1, 4, 30)[:, None]:
        state = State.of(grid, load_mw=load_mw)
        seeded = Dispatcher().solve(state, predictor.build_warm_start(state))
        exact = Dispatcher().solve(state)
        assert seeded.status == exact.status
        assert seeded.p_mw == pytest.approx(exact.p_mw, abs=1e-4)


def test_solve_and_solve_batch_accept_model(case, model):
    assert solve(case, model=model.path).iterations == 1 < solve(case).iterations
    load_mw = sample_load_cases(gridplug.read_grid(case), 0.85, 1.15)
    learned, exact = solve_batch(case, load_mw, model=model.path), solve_batch(case, load_mw)
    assert np.allclose(learned.p_mw, exact.p_mw, atol=1e-5)
    assert learned.certified[:32].mean() > 0.7  # the first block, which uses the network


def test_plugin_uses_network_only_after_topology_change(case, model):
    harness = Harness({"dispatch": {"model": model.path}}, grid=gridplug.read_grid(case))
    harness.run(2)
    harness.step(outage="branch:1")
    harness.step(0.1, restore="branch:1")
    assert harness.results["dispatch/start"].tolist() == [
        "learned",
        "warm",
        "learned",
        "out of range",
    ]


def test_model_rejects_different_grid(model):
    with pytest.raises(InputError, match="was trained on"):
        solve(triangle(), model=model.path)
    with pytest.raises(InputError, match="was trained on"):
        Harness({"dispatch": {"model": model.path}}, grid=triangle()).step()


def test_transfer_network_preserves_weights_and_learns_added_bus(case, model):
    from gridplug_dispatch.surrogate.autoencoder import transfer_network

    ids = model.settings["inputs"]
    extended_weights = weights_of(
        transfer_network(model, ["load:6", *ids], model.settings["outputs"][::-1])
    )
    base_weights = {name: array.astype(np.float32) for name, array in model.weights.items()}
    inputs = np.random.default_rng(0).normal(size=len(ids) + 1)
    assert dense(extended_weights, inputs)[::-1] == pytest.approx(
        dense(base_weights, inputs[1:]), abs=1e-5
    )

    lines = [*LINES, (6, 5, 100), (6, 2, 100)]
    larger = write_case(case.with_stem("six"), [*BUSES, (6, 1, 30)], lines)
    scores = train_model(larger, base=model.path, samples=750, epochs=10).scores
    assert scores["mean_error_mw"] < 0.3 * scores["mean_error_mw_of_the_mean"]
    assert scores["one_iteration_percent"] > 99


def test_train_stores_user_architecture(case):
    import torch

    scenario = {"grid": {"case": str(case), "power_flow": "dc"}, "plugins": {"dispatch": {}}}
    path = case.with_name("linear.h5")
    model = gridplug.train(
        scenario, "dispatch", path, workers=1, samples=1200, architecture=torch.nn.Linear
    )
    assert model.scores["mean_error_mw"] < 0.7 * model.scores["mean_error_mw_of_the_mean"]
    assert solve(case, model=path).p_mw.tolist() == pytest.approx(solve(case).p_mw.tolist())
