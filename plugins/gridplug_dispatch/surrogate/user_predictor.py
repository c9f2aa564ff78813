"""A warm start from the user's own model of the unit outputs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gridplug import Grid, InputError, State
from gridplug.common.arrays import Floats
from gridplug.grid import Screen
from gridplug.grid.screening.dispatch_limits import find_dispatch_overloads
from gridplug.learning import load_predictor
from gridplug_dispatch.constraint_set import ConstraintSet
from gridplug_dispatch.cost_segments import UNBOUNDED_MW
from gridplug_dispatch.surrogate.predictor import build_features, get_feature_ids
from gridplug_dispatch.surrogate.warm_start import WarmStart, balance_outputs

# The initial constraints are the limits that the prediction loads to this fraction.
_MIN_PREDICTED_LOADING = 0.95
_MAX_OUTAGES_PER_BRANCH = 2


class UserPredictor:
    """Wraps a model from `build_features` (samples by inputs) to MW (samples by units)."""

    def __init__(self, source: Path | Callable[..., Any]) -> None:
        self._predict = load_predictor(source)

    def validate_grid(self, grid: Grid) -> None:
        """Raise `InputError` unless the model has the input and output columns of `grid`."""
        try:
            self._predict_outputs(State.of(grid))
        except InputError as error:
            raise InputError(
                f"{error}. On {grid.name} a predictor maps {len(get_feature_ids(grid))} columns "
                f"(MW of each load, then available MW of each renewable unit) to "
                f"{len(grid.units)} columns (MW of each unit)."
            ) from error

    def build_warm_start(self, state: State) -> WarmStart:
        """Return the balanced prediction and the limits that it nearly reaches.

        Raises `InputError` if the model fails, or if its prediction is not finite.
        """
        p_mw = self._predict_outputs(state)
        if not np.isfinite(p_mw).all():
            raise InputError(f"{self._predict.name}: an output is not finite")
        p_mw, injection_mw = balance_outputs(state, p_mw.clip(-UNBOUNDED_MW, UNBOUNDED_MW))
        screen = Screen.of(state)
        flows_mw, constraints = screen.outages.dc.flows_mw(injection_mw), ConstraintSet(screen)
        overloads = find_dispatch_overloads(
            screen, state, flows_mw, p_mw, _MIN_PREDICTED_LOADING, _MAX_OUTAGES_PER_BRANCH
        )
        constraints.add_keys(constraints.find_missing_keys(overloads))
        return WarmStart(p_mw, constraints)

    def _predict_outputs(self, state: State) -> Floats:
        p_mw, unit_count = self._predict(build_features(state)), len(state.grid.units)
        if len(p_mw) != unit_count:
            raise InputError(
                f"{self._predict.name}: expected {unit_count} output columns, got {len(p_mw)}"
            )
        return p_mw
