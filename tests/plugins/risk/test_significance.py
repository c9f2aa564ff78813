"""Tests that negligible elements do not change the rating, and that storage is energy-limited."""

import numpy as np
import pytest

import gridplug
from gridplug import State
from gridplug.testing import make_grid
from gridplug_risk import rate
from gridplug_risk.cases import OperatingPoints, list_next_outages
from gridplug_risk.significance import SIGNIFICANT_FRACTION, OutageSizes
from tests.plugins.risk.helpers import replace_columns

INF = np.inf
SMALL_BUSES = range(3, 63)


def build_grid(lines=(), units=(), loads=None):
    return make_grid(
        [(1, 2, 0.1, 5000)] * 2 + list(lines), [(1, 1000, 10), *units], {2: 900, **(loads or {})}
    )


@pytest.mark.parametrize(
    "additions",
    [
        {"units": [(1, 0.01, 10)] * 20},
        {"units": [(2, 0.01, 10)] * 200},
        {"units": [(1, 0.0, 10)] * 20},
        {"lines": [(2, bus, 0.1, INF) for bus in SMALL_BUSES]},
        {
            "lines": [(2, bus, 0.1, INF) for bus in SMALL_BUSES],
            "units": [(bus, 0.01, 10) for bus in SMALL_BUSES],
        },
        {
            "lines": [(bus - 1, bus, 0.1, INF) for bus in SMALL_BUSES] + [(62, 2, 0.1, INF)],
            "loads": dict.fromkeys(SMALL_BUSES, 0.001),
        },
        {"lines": [(1, 2, 1e4, INF)] * 60},
    ],
    ids=["units", "many units", "condensers", "stubs", "units on spurs", "ring", "weak lines"],
)
def test_negligible_elements_do_not_change_rating(additions):
    expected, actual = rate(build_grid()).iloc[0], rate(build_grid(**additions)).iloc[0]
    assert actual.rating == expected.rating == 4
    assert actual.k_next == pytest.approx(expected.k_next, rel=5e-3)


def test_isolated_negligible_bus_does_not_change_nodal_rating():
    grid = build_grid([(2, 3, 0.1, INF)], loads={3: 0.01})
    assert rate(grid, ["branch:3"], index="nodal").rating.item() == 1


def test_small_element_with_large_consequence_has_full_weight():
    # The condenser is the only voltage source, so the outage of either unit loses all load.
    grid = replace_columns(
        build_grid(units=[(1, 0.0, 10)]), "units", synchronous=[False, True], vm_set_pu=[np.nan, 1]
    )
    assert rate(grid).k_next.item() == pytest.approx(16 / 17, rel=1e-4)


def test_all_elements_of_case39_are_significant():
    grid = gridplug.read_grid("case39")
    cases = OperatingPoints.from_states([State.of(grid)])
    sizes = OutageSizes(grid, list_next_outages(grid)).compute_fractions(cases)
    assert sizes.min() > SIGNIFICANT_FRACTION


def test_storage_replaces_lost_output_only_within_its_energy():
    grid = replace_columns(
        build_grid(units=[(2, 900, 0)]),
        "units",
        energy_mwh=[np.nan, 1000],
        initial_energy_mwh=[np.nan, 100],
        round_trip_efficiency=[1, 0.81],
    )
    assert rate(grid).worst_mw.item() == pytest.approx(900 - 90)
