import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gridplug.grid.graph import find_component_roots, label_components


@pytest.mark.parametrize("seed", range(10))
def test_label_components_and_roots_match_scipy(seed):
    from_bus, to_bus = np.random.default_rng(seed).integers(40, size=(2, 30))
    graph = coo_array((np.ones(30), (from_bus, to_bus)), shape=(40, 40))
    expected = connected_components(graph, directed=False)[1]
    assert label_components(np.arange(40), from_bus, to_bus).tolist() == expected.tolist()
    roots = find_component_roots(40, from_bus, to_bus, np.ones(30, bool))
    assert roots.tolist() == np.unique(expected, return_index=True)[1][expected].tolist()


def test_label_components_rejects_bus_index_out_of_range():
    with pytest.raises(ValueError, match="from 0 to 1"):
        label_components(np.arange(2), np.array([0]), np.array([2]))
