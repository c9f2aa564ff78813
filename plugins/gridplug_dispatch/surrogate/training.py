"""Training of the dispatch model: labels, network fit, margin calibration and scores."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from gridplug import InputError, State
from gridplug.common.arrays import Floats, Ints
from gridplug.grid import Screen
from gridplug.learning import Kit, Sample, compute_standardization, export_onnx, weights_of
from gridplug_dispatch.constraint_set import decode_constraint_keys
from gridplug_dispatch.dispatcher import Dispatcher
from gridplug_dispatch.surrogate import autoencoder
from gridplug_dispatch.surrogate.predictor import (
    MODEL_TYPE,
    ONNX_KEY,
    DispatchPredictor,
    build_features,
    build_named_constraints,
    get_feature_ids,
)
from gridplug_dispatch.surrogate.warm_start import balance_outputs

_TRAINING_COUNT, _VALIDATION_COUNT, _TEST_COUNT = 30_000, 1000, 2000
# Mean number of initial constraints per binding constraint. The paper's network gives 3.5.
_SEEDED_PER_BINDING = 2.75
# Added to the largest predicted slack of a constraint in the samples where it was binding.
_MIN_MARGIN_MW = 2.0
_MAX_MARGIN_FACTOR = 4.0


class DispatchLabeler:
    """Labels a sample with its exact dispatch. Each worker process reuses one `Dispatcher`."""

    def __init__(self, max_binding: int) -> None:
        self._dispatcher, self._max_binding = Dispatcher(), max_binding

    def __call__(self, sample: Sample) -> dict[str, Any]:
        solution = self._dispatcher.solve(sample.state.drop_deenergized_islands())
        binding_keys = compress(solution.constraints.keys, solution.shadow_prices)
        # Angle limits have negative keys, and a model file has no record type for them.
        keys = sorted(key for key in binding_keys if key >= 0)[: self._max_binding]
        binding = np.array(keys + [-1] * (self._max_binding - len(keys)))
        return {"inputs": build_features(solution.state), "p_mw": solution.p_mw, "binding": binding}


def train_predictor(kit: Kit, hidden: Sequence[int]) -> None:
    """Train a model with `hidden` layer sizes, or fine-tune `kit.base`, and save it to `kit`."""
    if kit.base and kit.base.kind != MODEL_TYPE:
        raise InputError(f"{kit.base.path}: a model for {kit.base.kind}, not for {MODEL_TYPE}")
    inputs, outputs = get_feature_ids(kit.grid), list(kit.grid.units.ids)
    user_network = kit.build_network(len(inputs), len(outputs))
    if kit.base and (user_network is not None or ONNX_KEY in kit.base.weights):
        raise InputError(f"{kit.base.path}: only the default architecture can be fine-tuned")
    states = kit.sample(
        kit.samples or _TRAINING_COUNT // (2 if kit.base else 1) + _VALIDATION_COUNT + _TEST_COUNT
    )
    validation_count, test_count = (
        min(max_count, max(len(states) // 6, 1)) for max_count in (_VALIDATION_COUNT, _TEST_COUNT)
    )
    pilot_solutions = [Dispatcher().solve(state.drop_deenergized_islands()) for state in states[:3]]
    max_binding = 30 + 2 * max(
        int(np.count_nonzero(entry.shadow_prices)) for entry in pilot_solutions
    )
    data = kit.label(
        DispatchLabeler(max_binding),
        states,
        valid=validation_count,
        test=test_count,
        columns={"inputs": ("MW", inputs), "p_mw": ("MW", outputs)},
    )
    states = [state.drop_deenergized_islands() for state in states]

    input_scale, output_scale = (
        np.stack(compute_standardization(data.train[name])) for name in ("inputs", "p_mw")
    )
    train, valid = (
        (
            (split["inputs"] - input_scale[0]) / input_scale[1],
            (split["p_mw"] - output_scale[0]) / output_scale[1],
        )
        for split in (data.train, data.valid)
    )
    if user_network is not None:
        network = user_network
    elif kit.base:
        network = autoencoder.transfer_network(kit.base, inputs, outputs)
    else:
        network = autoencoder.pretrain_network(
            kit, [len(inputs), *hidden, len(outputs)], train, valid
        )
    epochs = autoencoder.fine_tune_network(kit, network, train, valid)

    weights: dict[str, Any]
    if user_network is not None:
        weights = {ONNX_KEY: export_onnx(network, train[0])}
    else:  # float16 halves the file size, and its rounding is far below the prediction error
        weights = {name: array.astype(np.float16) for name, array in weights_of(network).items()}
    weights |= {"input_scale": input_scale, "output_scale": output_scale}
    settings: dict[str, Any] = {"inputs": inputs, "outputs": outputs, "limits": []}
    scores: dict[str, Any] = {"training_samples": len(train[0]), "epochs": epochs}
    ranges = {"inputs": data.train["inputs"]}
    predictor = DispatchPredictor(
        kit.build_model(MODEL_TYPE, weights, inputs=ranges, scores={}, settings=settings)
    )
    base_records = kit.base.settings["limits"] if kit.base else ()
    binding = data["binding"][:-test_count]
    settings["limits"] = calibrate_margins(
        predictor, states[:-test_count], binding, validation_count, base_records
    )
    predictor = DispatchPredictor(replace(predictor.model, settings=settings))
    scores |= compute_scores(predictor, states[-test_count:]) | {
        "limits_ever_binding": len(settings["limits"])
    }
    scores["mean_error_mw_of_the_mean"] = float(np.abs(data.test["p_mw"] - output_scale[0]).mean())
    kit.save(MODEL_TYPE, weights, inputs=ranges, scores=scores, settings=settings)


def calibrate_margins(
    predictor: DispatchPredictor,
    states: Sequence[State],
    binding: Ints,
    validation_count: int,
    base_records: Sequence[Sequence[Any]],
) -> list[tuple[str, str | None, int, float]]:
    """Return (branch id, outage name, flow sign, margin in MW) for each constraint in `binding`.

    The margins are scaled to give `_SEEDED_PER_BINDING` on the last `validation_count` samples. The
    margins of `base_records`, from the model being fine-tuned, are lower bounds.
    """
    grid, keys = states[0].grid, np.unique(binding[binding >= 0])
    ids, outages = grid.branches.ids, [entry.name for entry in grid.contingencies]
    records = [
        (ids[branch], None if outage < 0 else outages[outage], int(direction), index)
        for index, (branch, outage, direction) in enumerate(
            zip(*decode_constraint_keys(keys, len(ids)), strict=True)
        )
    ]
    slack_mw, constraints = np.full((len(states), len(keys)), np.inf, np.float32), None
    predicted_mw = predictor.predict_outputs(np.array([build_features(state) for state in states]))
    for case in sorted(range(len(states)), key=lambda case: states[case].branch_on.tobytes()):
        if constraints is None or constraints.screen is not Screen.of(states[case]):
            constraints, indices = build_named_constraints(states[case], records)
            columns = indices.astype(np.int64)
        p_mw, injection_mw = balance_outputs(states[case], predicted_mw[case])
        slack_mw[case, columns] = -constraints.rows.compute_violation_mw(injection_mw, p_mw)

    cases, slots = np.nonzero(binding >= 0)
    columns, margin_mw = np.searchsorted(keys, binding[cases, slots]), np.zeros(len(keys))
    np.maximum.at(margin_mw, columns, slack_mw[cases, columns])
    base_margin_mw = {tuple(record[:3]): record[3] / _MAX_MARGIN_FACTOR for record in base_records}
    margin_mw = np.maximum(
        margin_mw + _MIN_MARGIN_MW, [base_margin_mw.get(n[:3], 0) for n in records]
    )
    slack_ratios = np.sort(slack_mw[-validation_count:] / margin_mw, axis=None)
    max_seeded = int(_SEEDED_PER_BINDING * np.count_nonzero(binding[-validation_count:] >= 0))
    margin_factor = slack_ratios[max_seeded] if max_seeded < len(slack_ratios) else np.inf
    margin_mw *= np.clip(margin_factor, 0.1, _MAX_MARGIN_FACTOR)
    return [(*name[:3], round(mw, 3)) for name, mw in zip(records, margin_mw.tolist(), strict=True)]


def compute_scores(predictor: DispatchPredictor, states: Sequence[State]) -> dict[str, float]:
    """Return the paper's metrics from cold solves of `states` with and without the warm start."""
    counts, errors_mw, outputs_mw = [], [], []
    for state in states:
        warm_start = predictor.build_warm_start(state)
        seeded_count = len(warm_start.constraints)
        seeded, unseeded = Dispatcher().solve(state, warm_start), Dispatcher().solve(state)
        binding = int(np.count_nonzero(unseeded.shadow_prices))
        counts.append((seeded.iterations == 1, unseeded.iterations == 1, seeded_count, binding))
        errors_mw.append(np.abs(warm_start.p_mw - unseeded.p_mw))
        outputs_mw.append(np.abs(unseeded.p_mw))
    single_iteration, single_iteration_unseeded, mean_seeded, mean_binding = np.mean(
        counts, axis=0
    ).tolist()
    running = np.max(outputs_mw, axis=0) > 0  # exclude condensers and idle units
    error_mw: Floats = np.array(errors_mw)[:, running]
    exceeds_5_percent = error_mw > np.maximum(0.05 * np.array(outputs_mw)[:, running], 0.1)
    return {
        "test_samples": len(states),
        "one_iteration_percent": 100 * single_iteration,
        "one_iteration_percent_unseeded": 100 * single_iteration_unseeded,
        "limits_seeded": mean_seeded,
        "limits_binding": mean_binding,
        "off_by_5_mw_percent": 100 * float(np.mean(error_mw > 5)),
        "off_by_5_percent_percent": 100 * float(exceeds_5_percent.mean()),
        "mean_error_mw": float(np.mean(errors_mw)),
    }
