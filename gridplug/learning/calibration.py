"""Split conformal calibration of prediction intervals."""

import math

import numpy as np

from gridplug.common.arrays import Floats


def compute_conformal_quantile(scores: Floats, coverage: float) -> float:
    """Return the bound that a new, exchangeable score meets with probability `coverage` or more.

    It is the `ceil(coverage * (n + 1))`-th smallest of the `n` calibration `scores`. If that rank
    exceeds `n`, no finite bound has the guarantee, and the result is infinite.
    """
    rank = math.ceil(coverage * (len(scores) + 1))
    return float(np.sort(scores)[rank - 1]) if rank <= len(scores) else math.inf
