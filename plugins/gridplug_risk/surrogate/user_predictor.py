"""The user's own model of the risk index."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gridplug import Grid, InputError, State
from gridplug.common.arrays import Floats
from gridplug.learning import load_predictor
from gridplug_risk.cases import OperatingPoints

_UNBOUNDED_MW = 1e9


class UserPredictor:
    """Wraps a model from the columns of `build_inputs` to one column, the index."""

    def __init__(self, source: Path | Callable[..., Any], grid: Grid, outage_count: int) -> None:
        """Raise `InputError` unless `source` accepts the case's own operating point."""
        inputs = build_inputs(
            OperatingPoints.from_states([State.of(grid)]),
            np.full((1, outage_count), 1 / max(outage_count, 1)),
        )
        try:
            self._predict = load_predictor(source, input_count=inputs.shape[1], output_count=1)
            self._predict(inputs)
        except InputError as error:
            raise InputError(
                f"{error}. On {grid.name} a predictor maps {inputs.shape[1]} columns "
                f"({len(grid.loads)} loads, {len(grid.units)} units, {len(grid.branches)} branches "
                f"and {outage_count} outage weights) to one column, the risk index."
            ) from error
        self.last_error = ""
        """The message of the most recent failure of the model, if there was one."""

    def predict_index(self, cases: OperatingPoints, outage_weights: Floats) -> Floats:
        """Return the predicted index of each case, or NaN if the model fails."""
        try:
            return self._predict(build_inputs(cases, outage_weights))[:, 0]
        except InputError as error:
            self.last_error = str(error)
            return np.full(cases.case_count, np.nan)


def build_inputs(cases: OperatingPoints, outage_weights: Floats) -> Floats:
    """Return each load's MW, each unit's available MW, each branch's status, and the weights."""
    available_mw = np.where(cases.unit_on, np.minimum(cases.p_max_mw, _UNBOUNDED_MW), 0.0)
    return np.hstack([cases.load_mw, available_mw, cases.branch_on, outage_weights])
