"""The critical clearing time of faults, by bisection of all of them in one batch per round."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from gridplug.contract.disturbances import Fault
from gridplug.contract.pmu import Window

RESOLUTION_S = 0.001
MAX_DURATION_S = 1.0


def find_critical_clearing_times(
    faults: Sequence[Fault], simulate_batch: Callable[[list[Fault]], Iterable[Window]]
) -> list[float]:
    """Return the longest duration of each of `faults` that is neither unstable nor collapsed.

    It is infinite above `MAX_DURATION_S`, 0 if even `RESOLUTION_S` is too long, and NaN if a solver
    failure bounds it.
    """
    max_count = round(MAX_DURATION_S / RESOLUTION_S)
    lower, upper = np.zeros(len(faults), int), np.full(len(faults), max_count + 1)
    is_unknown = np.zeros(len(faults), bool)
    while len(indices := np.flatnonzero(upper - lower > 1)):
        counts = (lower + upper)[indices] // 2
        trials = [
            replace(faults[int(index)], duration_s=float(count * RESOLUTION_S))
            for index, count in zip(indices, counts, strict=True)
        ]
        for index, count, window in zip(indices, counts, simulate_batch(trials), strict=True):
            if window.is_complete:
                lower[index] = count
            else:
                upper[index], is_unknown[index] = count, window.outcome == "failed"
    times_s = np.where(lower == max_count, np.inf, lower * RESOLUTION_S)
    return np.where(is_unknown, np.nan, times_s).tolist()
