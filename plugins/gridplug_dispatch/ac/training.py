"""Training of the AC start model: labels, a ridge regression or the user's network, and scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gridplug import InputError, State
from gridplug.common.arrays import Floats
from gridplug.learning import Kit, Sample, compute_standardization, export_onnx
from gridplug.powerflow.settings import PowerFlowSettings
from gridplug_dispatch.ac.dispatcher import AcDispatcher
from gridplug_dispatch.ac.predictor import AC_MODEL_TYPE, AcPredictor
from gridplug_dispatch.ac.row_selection import ACTIVE_DUAL
from gridplug_dispatch.surrogate.predictor import ONNX_KEY, build_features, get_feature_ids

_SAMPLE_COUNT, _MAX_TEST_COUNT = 600, 30
_MAX_ROWS_PER_SAMPLE = 200
_RIDGE_PENALTIES = np.logspace(-2, 4, 13)


class AcLabeler:
    """Labels a sample with its AC dispatch, from a cold start so that workers do not matter."""

    def __init__(self, power_flow: PowerFlowSettings) -> None:
        self._power_flow = power_flow

    def __call__(self, sample: Sample) -> dict[str, Any] | None:
        state, dispatcher = sample.state.drop_deenergized_islands(), AcDispatcher(self._power_flow)
        status = dispatcher.solve(state).status
        start = dispatcher.history.start if dispatcher.history else None
        if status == "short" or start is None or start.intact is None or start.rows is None:
            return None
        is_critical = np.zeros(len(state.grid.contingencies), bool)
        is_critical[start.outages] = True
        largest = np.argsort(-start.rows.dual)[:_MAX_ROWS_PER_SAMPLE]
        rows = np.zeros((_MAX_ROWS_PER_SAMPLE, 3))
        rows[: len(largest)] = np.column_stack(
            [start.rows.outage, start.rows.group, start.rows.dual]
        )[largest]
        buses, p_mw, q_mvar, duals = start.intact
        return {
            "inputs": build_features(state),
            "point": np.concatenate([buses.ravel(), p_mw, q_mvar]),
            "limit_duals": duals,
            "rows": rows,
            "is_critical": is_critical,
            "is_secure": status == "secure",
        }


def train_ac_predictor(kit: Kit, power_flow: PowerFlowSettings) -> None:
    """Train a start model for the AC dispatch with the settings `power_flow`, and save it."""
    if kit.base:
        raise InputError(f"{kit.base.path}: an AC dispatch model is not fine-tuned; omit --from")
    states = kit.sample(kit.samples or _SAMPLE_COUNT)
    test_count = min(_MAX_TEST_COUNT, max(len(states) // 6, 1))
    data = kit.label(AcLabeler(power_flow), states, valid=0.15, test=test_count)
    if not (len(data.train["inputs"]) and len(data.valid["inputs"])):
        raise InputError(f"only {len(data['inputs'])} samples have a dispatch; increase --samples")
    # The duals of an insecure sample are penalties, which would dominate a regression.
    train, valid = (
        {
            name: split[name][split["is_secure"] | (split["is_secure"].mean() < 0.5)]
            for name in ("inputs", "point", "limit_duals", "rows")
        }
        for split in (data.train, data.valid)
    )
    limit_keys = np.flatnonzero(train["limit_duals"].max(axis=0) > ACTIVE_DUAL)
    rows = train["rows"].reshape(-1, 3)
    row_keys = np.unique(rows[rows[:, 2] > ACTIVE_DUAL, :2], axis=0).astype(np.int64)
    targets = [_build_targets(split, limit_keys, row_keys) for split in (train, valid)]
    input_scale, output_scale = (
        np.stack(compute_standardization(values)) for values in (train["inputs"], targets[0])
    )
    pairs = [
        (
            (split["inputs"] - input_scale[0]) / input_scale[1],
            (values - output_scale[0]) / output_scale[1],
        )
        for split, values in zip((train, valid), targets, strict=True)
    ]
    outages = np.flatnonzero(data.train["is_critical"].any(axis=0))
    weights: dict[str, Any] = {
        "input_scale": input_scale,
        "output_scale": output_scale,
        "output_range": np.stack([targets[0].min(axis=0), targets[0].max(axis=0)]),
        "limit_keys": limit_keys,
        "row_outage": np.searchsorted(outages, row_keys[:, 0]),
        "row_group": row_keys[:, 1],
    }
    network = kit.build_network(input_scale.shape[1], output_scale.shape[1])
    if network is None:
        weights |= _fit_ridge(*pairs)
    else:
        kit.fit(network, *pairs)
        weights[ONNX_KEY] = export_onnx(network, pairs[0][0])
    settings = {
        "inputs": get_feature_ids(kit.grid),
        "outages": [kit.grid.contingencies[index].name for index in outages],
    }
    ranges = {"inputs": data.train["inputs"]}
    predictor = AcPredictor(
        kit.build_model(AC_MODEL_TYPE, weights, inputs=ranges, settings=settings)
    )
    scores = compute_scores(predictor, states[-test_count:], power_flow)
    scores["training_samples"] = len(train["inputs"])
    kit.save(AC_MODEL_TYPE, weights, inputs=ranges, scores=scores, settings=settings)


def _build_targets(
    split: dict[str, Floats], limit_keys: np.ndarray, row_keys: np.ndarray
) -> Floats:
    column_by_key = {tuple(key): column for column, key in enumerate(row_keys.tolist())}
    row_duals = np.zeros((len(split["rows"]), len(row_keys)))
    for sample, rows in enumerate(split["rows"].tolist()):
        for outage, group, dual in rows:
            if (column := column_by_key.get((int(outage), int(group)))) is not None:
                row_duals[sample, column] += dual
    return np.hstack([split["point"], split["limit_duals"][:, limit_keys], row_duals])


def _fit_ridge(train: tuple[Floats, Floats], valid: tuple[Floats, Floats]) -> dict[str, Floats]:
    """Return the ridge regression with the least validation error, as two low-rank factors."""
    left, singular, right = np.linalg.svd(train[0], full_matrices=False)
    projected, valid_inputs = left.T @ train[1], valid[0] @ right.T
    gains = singular / (singular**2 + _RIDGE_PENALTIES[:, None])
    errors = [np.abs(valid_inputs * gain @ projected - valid[1]).mean() for gain in gains]
    encoder = right.T * gains[np.argmin(errors)]
    return {"encoder": encoder.astype(np.float32), "decoder": projected.astype(np.float32)}


def compute_scores(
    predictor: AcPredictor, states: Sequence[State], power_flow: PowerFlowSettings
) -> dict[str, float]:
    """Return the mean work of cold solves of `states`, with and without the predicted start."""
    counts = []
    for state in (entry.drop_deenergized_islands() for entry in states):
        seeded = AcDispatcher(power_flow).solve(state, predictor.build_warm_start(state))
        unseeded = AcDispatcher(power_flow).solve(state)
        counts.append(
            (seeded.iterations, unseeded.iterations, seeded.check_count, unseeded.check_count)
        )
    names = ("iterations", "iterations_unseeded", "full_checks", "full_checks_unseeded")
    return {"test_samples": len(states)} | dict(
        zip(names, np.mean(counts, axis=0).tolist(), strict=True)
    )
