import numpy as np
import pytest

from gridplug.grid.screening.incremental_outages import (
    build_incremental_network,
    compute_flows_into,
    compute_sensitivities_into,
    label_islands,
    open_branch,
)
from gridplug.testing import make_grid


def build_network():
    """Return a triangle of buses 1 to 3 with a double circuit 1-3, and a spur to bus 4."""
    ends = [(1, 2), (2, 3), (1, 3), (1, 3), (3, 4)]
    grid = make_grid([(i, j, 0.1, 100) for i, j in ends], [(1, 200, 10)], {3: 80, 4: 10})
    return build_incremental_network(grid.get_topology(grid.branches.in_service).dc, 3)


@pytest.mark.parametrize(
    ("outaged", "expected_mw"),
    [([], [18, 18, 36, 36, 10]), ([3], [30, 30, 60, 0, 10]), ([3, 0], [0, 0, 90, 0, 10])],
)
def test_flows_and_sensitivities_match_hand_calculation(outaged, expected_mw):
    network, depth = build_network(), 0
    for branch in outaged:
        depth = open_branch(network, branch, depth, np.zeros(4))
    injection_mw, flows_mw, by_bus = np.array([90.0, 0, -80, -10]), np.zeros(5), np.zeros(4)
    compute_flows_into(flows_mw, injection_mw, network, depth, 1.0)
    assert flows_mw == pytest.approx(expected_mw, abs=1e-9)

    weights = np.arange(1.0, 6.0)
    compute_sensitivities_into(by_bus, weights.copy(), network, depth)
    assert by_bus @ injection_mw == pytest.approx(weights @ expected_mw)


def test_open_branch_keeps_depth_for_bridge():
    network = build_network()
    assert open_branch(network, 4, 0, np.zeros(4)) == 0
    assert label_islands(network) == 2
    assert network.island.tolist() == [0, 0, 0, 1]
