"""The full minimum load shedding LP in HiGHS, for cases that the dual simplex does not certify."""

import numpy as np

from gridplug import GridplugError
from gridplug.common.arrays import Floats
from gridplug.grid.screening.incremental_outages import IncrementalNetwork

_INFEASIBLE = 2


def solve_with_highs(
    network: IncrementalNetwork, breakpoints: Floats, limit_mw: Floats
) -> Floats | None:
    """Return the shedding at each bus in MW, or None if the LP is infeasible.

    `breakpoints` has the four injection breakpoints of each bus, as defined in `dual_simplex`.
    """
    from scipy import sparse
    from scipy.optimize import linprog

    bus_count = len(network.energized)
    closed_branches = np.flatnonzero(network.closed & network.energized[network.from_bus])
    identity = sparse.eye_array(bus_count, format="csr")
    incidence = (
        identity[network.from_bus[closed_branches]] - identity[network.to_bus[closed_branches]]
    )
    low, _, high, high_with_shedding = breakpoints.T
    # Columns: injection, shedding, angle, flow. Angles are relative to those at zero injection.
    equality_matrix = sparse.block_array(
        [
            [identity, identity, None, -incidence.T],
            [
                None,
                None,
                -sparse.diags_array(network.mw_per_rad[closed_branches]) @ incidence,
                sparse.eye_array(len(closed_branches)),
            ],
        ]
    )
    solution = linprog(
        np.r_[np.zeros(bus_count), np.ones(bus_count), np.zeros(bus_count + len(closed_branches))],
        A_eq=equality_matrix,
        b_eq=np.r_[np.zeros(bus_count), network.flow_offset_mw[closed_branches]],
        bounds=np.c_[
            np.r_[
                low, np.zeros(bus_count), np.full(bus_count, -np.inf), -limit_mw[closed_branches]
            ],
            np.r_[
                high,
                high_with_shedding - high,
                np.full(bus_count, np.inf),
                limit_mw[closed_branches],
            ],
        ],
    )
    if solution.status == _INFEASIBLE:
        return None
    if not solution.success:
        raise GridplugError(f"HiGHS failed on the minimum load shedding LP: {solution.message}")
    return np.maximum(solution.x[bus_count : 2 * bus_count], 0.0)
