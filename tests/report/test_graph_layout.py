import numpy as np
import pytest
from scipy.spatial import KDTree

from gridplug.report.graph_layout import compute_layout


@pytest.mark.parametrize("shape", [(8, 4), (60, 30)])
def test_compute_layout_unfolds_lattice_with_long_axis_horizontal(shape):
    bus = np.random.default_rng(0).permutation(np.prod(shape)).reshape(shape)
    from_bus = np.r_[bus[1:].ravel(), bus[:, 1:].ravel()]
    to_bus = np.r_[bus[:-1].ravel(), bus[:, :-1].ravel()]
    x, y = compute_layout(bus.size, from_bus, to_bus)[bus].transpose(2, 0, 1)
    for coordinate, axis in ((x, 0), (y, 1)):
        assert len(np.unique(np.sign(np.diff(coordinate, axis=axis)))) == 1


@pytest.mark.parametrize(
    ("bus_count", "edges"),
    [
        (1, []),
        (2, [(0, 1)]),
        (3, []),
        (4, [(0, 1), (1, 2), (2, 3)]),
        (3, [(0, 1), (0, 1), (1, 1), (1, 2), (0, 2)]),
        (9, [(0, leaf) for leaf in range(1, 9)]),
        (7, [(0, 1), (1, 2), (3, 4), (4, 5), (5, 3)]),
    ],
)
def test_compute_layout_separates_buses_of_degenerate_networks(bus_count, edges):
    positions = compute_layout(bus_count, *np.array(edges, int).reshape(-1, 2).T)
    assert positions.shape == (bus_count, 2)
    assert not KDTree(positions).query_pairs(0.3)
