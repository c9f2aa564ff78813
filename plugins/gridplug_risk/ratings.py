"""The paper's four risk ratings."""

import numpy as np
from numpy.typing import ArrayLike

from gridplug.common.arrays import Ints

THRESHOLDS = np.array([0.07, 0.10, 0.30])
NUMERALS = ("I", "II", "III", "IV")

# Gives a fraction that equals a threshold the same rating regardless of rounding.
_ROUNDING_TOLERANCE = 1e-9


def compute_rating(loss_fraction: ArrayLike) -> Ints:
    """Return 1 for a `loss_fraction` below 7%, 2 from 7%, 3 from 10% and 4 from 30%."""
    return np.asarray(
        THRESHOLDS.searchsorted(np.add(loss_fraction, _ROUNDING_TOLERANCE), "right") + 1
    )


def compute_confusion_matrix(true_ratings: Ints, predicted_ratings: Ints) -> Ints:
    """Return counts by true rating (rows) and predicted rating (columns)."""
    return np.bincount(4 * (true_ratings - 1) + predicted_ratings - 1, minlength=16).reshape(4, 4)
