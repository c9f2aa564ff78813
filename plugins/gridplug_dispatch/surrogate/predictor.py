"""Inference: predicts unit outputs, and from them the binding constraints."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gridplug import Grid, InputError, State
from gridplug.common.arrays import Floats
from gridplug.common.jit import compile_fma
from gridplug.grid import Screen
from gridplug.learning import Model, load_predictor
from gridplug_dispatch.constraint_set import ConstraintSet, encode_constraint_keys
from gridplug_dispatch.surrogate.warm_start import WarmStart, balance_outputs

MODEL_TYPE = "dispatch"
ONNX_KEY = "network.onnx"
"""The weight that contains a user's architecture, in place of the dense layers."""
# With about 100 features, 1% of in-distribution samples slightly exceed some training extreme.
_RANGE_MARGIN = 0.15


def get_feature_ids(grid: Grid) -> list[str]:
    return [
        *grid.loads.ids,
        *(grid.units.ids[index] for index in np.flatnonzero(grid.units.renewable)),
    ]


def build_features(state: State, load_mw: Floats | None = None) -> Floats:
    """Return the loads, then the available renewable outputs, in MW.

    `load_mw` (cases by loads) overrides the loads of `state` and gives one feature row per case.
    """
    load_mw = state.load_mw if load_mw is None else load_mw
    available_mw = state.p_max_mw[state.grid.units.renewable]
    if not len(available_mw):
        return load_mw
    available_mw = np.where(np.isfinite(available_mw), available_mw, 0.0)
    return np.concatenate([load_mw, np.tile(available_mw, (*load_mw.shape[:-1], 1))], axis=-1)


class DispatchModel:
    """A trained model whose inputs are `build_features`."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def validate_grid(self, grid: Grid) -> None:
        """Raise `InputError` unless the model was trained on `grid`."""
        self.model.require(grid)
        if get_feature_ids(grid) != self.model.settings["inputs"]:
            raise InputError(
                f"{self.model.path} was trained with different renewable units of {grid.name}. "
                "Retrain it, or fine-tune it with `gridplug train --from`."
            )

    def is_in_range(self, state: State) -> bool:
        """Return whether `state` has the training grid and features within the training range."""
        features = build_features(state)
        return (
            state.grid.fingerprint == self.model.fingerprint
            and len(features) == len(self.model.settings["inputs"])
            and bool(self.model.covers("inputs", features, _RANGE_MARGIN))
        )


class DispatchPredictor(DispatchModel):
    """Runs a trained dispatch model with NumPy."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        weights = model.weights
        self._layers = [
            (
                np.array(weights[f"{k}.weight"].T, np.float32, order="C"),
                weights[f"{k}.bias"].astype(np.float32),
            )
            for k in range(0, 2 * sum(name.endswith(".bias") for name in weights), 2)
        ]
        self._network = load_predictor(weights[ONNX_KEY]) if ONNX_KEY in weights else None
        self._input_mean, self._input_deviation = weights["input_scale"]
        self._output_mean, self._output_deviation = weights["output_scale"]
        self._training_constraints: tuple[ConstraintSet, Floats] | None = None

    @classmethod
    def from_file(cls, path: str | Path) -> "DispatchPredictor":
        return cls(Model.load(path, MODEL_TYPE))

    def predict_outputs(self, features: Floats) -> Floats:
        """Return unit outputs in MW for one row of `features` or many."""
        activations = ((features - self._input_mean) / self._input_deviation).astype(np.float32)
        if self._network:
            return self._output_mean + self._output_deviation * self._network(activations)
        for depth, (matrix, bias) in enumerate(self._layers):
            if activations.ndim == 1:
                activations = _apply_layer(activations, matrix, bias, depth > 0)
            else:
                activations = (np.maximum(activations, 0) if depth else activations) @ matrix + bias
        return self._output_mean + self._output_deviation * activations

    def get_training_constraints(self, state: State) -> tuple[ConstraintSet, Floats]:
        """Return the constraints that bound in training and apply to `state`, with margins."""
        screen = Screen.of(state)
        if self._training_constraints is None or self._training_constraints[0].screen is not screen:
            self._training_constraints = build_named_constraints(
                state, self.model.settings["limits"]
            )
        return self._training_constraints

    def build_warm_start(self, state: State) -> WarmStart:
        """Return the balanced predicted outputs and the constraints expected to bind.

        A constraint that bound in training is included if its predicted slack is below its margin.
        An N-1 screen of the prediction adds constraints for any other overloaded branch.
        """
        training_constraints, margin_mw = self.get_training_constraints(state)
        p_mw, injection_mw = balance_outputs(state, self.predict_outputs(build_features(state)))
        constraints = training_constraints.select_subset(
            training_constraints.rows.compute_violation_mw(injection_mw, p_mw) > -margin_mw
        )
        overloads = training_constraints.screen.worst(
            training_constraints.screen.outages.dc.flows_mw(injection_mw), p_mw
        )
        if uncovered_branches := set(overloads.branch.tolist()).difference(
            constraints.branch.tolist()
        ):
            branch_count = len(state.branch_on)
            constraints.add_keys(
                [
                    key
                    for key in constraints.find_missing_keys(overloads)
                    if (key >> 1) % branch_count in uncovered_branches
                ]
            )
        return WarmStart(p_mw, constraints)


@compile_fma
def _apply_layer(features: Floats, matrix: Floats, bias: Floats, rectify: bool) -> Floats:
    """Apply one dense layer to one sample, skipping the weights of inactive ReLUs."""
    outputs = bias.copy()
    for i in range(len(features)):
        value = features[i]
        if value > 0 or not rectify:
            for j in range(len(outputs)):
                outputs[j] += value * matrix[i, j]
    return outputs


def build_named_constraints(
    state: State, records: Sequence[Sequence[Any]]
) -> tuple[ConstraintSet, Floats]:
    """Return the constraints of `records` that apply to `state`, and their values.

    Each record is a branch id, an outage name (None for the base case), a flow sign and a value.
    """
    screen, branches = Screen.of(state), state.grid.branches
    starts, contingencies = screen.outages.term_starts.tolist(), screen.outages.contingencies
    outage_by_name = {
        contingency.name: index
        for index, contingency in enumerate(contingencies)
        if starts[index] < starts[index + 1] and not contingency.units
    }
    applicable = []
    for branch_id, name, direction, value in records:
        branch = branches.rows[branch_id][0]
        outage = -1 if name is None else outage_by_name.get(name)
        if outage is not None and (outage < 0 or branch not in contingencies[outage].branches):
            applicable.append((branch, outage, direction, value))
    table = np.array(applicable, float).reshape(-1, 4)
    table = table[np.isfinite(screen.get_limits_mw(*table.T[:2].astype(np.int64)))].T.copy()
    constraints = ConstraintSet(screen)
    branch_indices, outage_indices = table[:2].astype(np.int64)
    constraints.add_keys(
        encode_constraint_keys(branch_indices, outage_indices, table[2], len(branches)).tolist()
    )
    return constraints, table[3]
