import numpy as np
import pytest

from gridplug import State
from gridplug.grid.screening.load_at_risk import compute_load_at_risk_mw
from gridplug.testing import make_grid


@pytest.mark.parametrize("seed", range(10))
def test_load_at_risk_matches_opening_each_branch(seed):
    rng, bus_count = np.random.default_rng(seed), 15
    pairs = [(bus, rng.integers(bus)) for bus in range(1, bus_count)]
    pairs += [rng.choice(bus_count, 2, replace=False) for _ in range(3)]
    loads = dict(enumerate(rng.uniform(1, 9, bus_count)))
    state = State.of(make_grid([(*pair, 0.1, 99) for pair in pairs], [(0, 99, 1)], loads))
    state = state.replace(branch_on=np.arange(len(pairs)) != rng.integers(len(pairs)))
    separated = [state.topology.dc.cut_off([index]) for index in range(len(pairs))]
    expected_mw = [state.load_mw[buses].sum() for buses in separated if len(buses)]
    assert compute_load_at_risk_mw(state) == pytest.approx(expected_mw)
