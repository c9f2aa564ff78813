import subprocess
import sys
from itertools import product

import numpy as np
import pytest

from gridplug import InputError
from gridplug_reserve import Area, adequacy
from gridplug_reserve.outage_table import build_outage_table
from gridplug_reserve.settings import NeighborSettings
from tests.plugins.reserve.rts79 import CAPACITY_MW, LOAD_MW, OUTAGE_RATE, PEAKS_MW


def enumerate_states(capacity_mw, outage_rate):
    for up in map(np.array, product([False, True], repeat=len(capacity_mw))):
        yield capacity_mw @ up, np.where(up, 1 - outage_rate, outage_rate).prod()


def test_adequacy_matches_published_rts_79_indices():
    hourly = adequacy(CAPACITY_MW, OUTAGE_RATE, LOAD_MW)
    assert hourly.lole == pytest.approx(9.39418, abs=1e-5)
    assert hourly.eens_mwh == pytest.approx(1176.298, abs=1e-3)
    assert adequacy(CAPACITY_MW, OUTAGE_RATE, PEAKS_MW).lole == pytest.approx(1.36886, abs=1e-5)


@pytest.mark.parametrize(("sigma", "days"), [(0.02, 1.451098), (0.05, 1.911288)])
def test_adequacy_of_rts_79_with_load_uncertainty(sigma, days):
    assert adequacy(CAPACITY_MW, OUTAGE_RATE, PEAKS_MW, load_sigma=sigma).lole == pytest.approx(
        days, abs=1e-6
    )


def test_adequacy_of_two_rts_79_areas_with_tie():
    neighbor = Area(CAPACITY_MW, OUTAGE_RATE, LOAD_MW, tie_mw=300)
    assert adequacy(CAPACITY_MW, OUTAGE_RATE, LOAD_MW, neighbours=[neighbor]).lole == pytest.approx(
        1.102509, abs=1e-6
    )


@pytest.mark.parametrize("decimals", [0, 1, 6])
def test_adequacy_matches_enumeration(decimals):
    rng = np.random.default_rng(decimals)
    capacity, rate = rng.uniform(5, 200, 8).round(decimals), rng.uniform(0, 0.3, 8)
    load = rng.uniform(0, 1.1 * capacity.sum(), 20)
    result, all_states = adequacy(capacity, rate, load), list(enumerate_states(capacity, rate))
    assert result.lolp == pytest.approx(sum(p * (mw < load) for mw, p in all_states))
    assert result.eens_mwh == pytest.approx(
        sum(p * np.maximum(load - mw, 0).sum() for mw, p in all_states)
    )


def test_adequacy_with_unreliable_ties_matches_enumeration():
    internal, external, rate = np.array([50.0, 30.0]), np.array([40.0, 25.5, 20.0]), np.full(3, 0.1)
    areas = [Area(external, rate, 30.0, 35.0, 0.2), Area(external, rate, 60.0, 100.0)]
    exports = [
        [
            (closed * np.clip(mw - area.load_mw, 0, area.tie_mw), p * q)
            for mw, p in enumerate_states(external, rate)
            for closed, q in ((1, 1 - area.tie_outage_rate), (0, area.tie_outage_rate))
        ]
        for area in areas
    ]
    all_states = [
        (sum(s[0] for s in c), np.prod([s[1] for s in c]))
        for c in product(enumerate_states(internal, rate[:2]), *exports)
    ]
    result = adequacy(internal, 0.1, [85.0], neighbours=areas)
    assert result.lole == pytest.approx(sum(p for mw, p in all_states if mw < 85))
    assert result.eens_mwh == pytest.approx(sum(p * max(85 - mw, 0) for mw, p in all_states))


def test_adequacy_counts_no_loss_when_capacity_equals_load():
    assert adequacy([0.1, 0.2], 0.5, [0.3]).lole == pytest.approx(0.75)
    assert adequacy([100], [0.1], [100, 100.001, 0, -5]).lolp == pytest.approx([0.1, 1, 0, 0])
    assert adequacy([], [], [10]).eens_mwh == 10


def test_adequacy_subtracts_uncertain_renewables():
    # Sigma is 50/5 + 100/50 = 12 MW around 90 MW, so the top three intervals exceed 100 MW.
    result = adequacy([100], 0.0, [140], renewable_mw=[50], installed_renewable_mw=100)
    assert result.lole == pytest.approx(0.242 + 0.061 + 0.006)
    assert result.eens_mwh == pytest.approx(0.242 * 2 + 0.061 * 14 + 0.006 * 26)
    assert adequacy([100], 0.0, [140], renewable_mw=50, renewable_sigma_mw=0).lole == 0


def test_coarsened_table_preserves_mean_and_variance():
    capacity = np.random.default_rng(0).uniform(10, 400, 30)
    levels, probability = build_outage_table(capacity, 0.05)
    mean = levels @ probability
    assert mean == pytest.approx(0.95 * capacity.sum(), rel=1e-8)
    assert (levels - mean) ** 2 @ probability == pytest.approx(
        0.05 * 0.95 * capacity @ capacity, rel=1e-6
    )


def test_export_table_preserves_mean_in_four_states():
    neighbor = NeighborSettings(
        capacity_mw=list(CAPACITY_MW), outage_rate=list(OUTAGE_RATE), load_mw=2850
    )
    levels, probability = build_outage_table(CAPACITY_MW, OUTAGE_RATE)
    export_table = neighbor.build_export_table(300)
    assert len(export_table.probability) == 4
    assert export_table.capacity_mw[[0, -1]] == pytest.approx([0, 300])
    assert export_table.capacity_mw @ export_table.probability == pytest.approx(
        np.clip(levels - 2850, 0, 300) @ probability
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([100, 50], [0.1, 4], [80]), r"outage_rate\[1\] is 4; .* from 0 to 1"),
        (([100, 50, 20], [0.1, 0.1], [80]), "outage_rate has 2 values; expected 1 or 3"),
        (([-1], 0.1, [80]), r"capacity_mw\[0\] is -1"),
        (([100], 0.1, [80, np.nan]), r"load_mw\[1\] is nan"),
        (([100], 0.1, [[80, 90]]), "one-dimensional series"),
        ((["big"], 0.1, [80]), "must be numbers"),
    ],
)
def test_adequacy_names_invalid_argument(arguments, message):
    with pytest.raises(InputError, match=message):
        adequacy(*arguments)


def test_adequacy_imports_no_slow_library():
    code = "import sys, gridplug_reserve as r; r.adequacy([1], 0.1, [1]); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"pyomo", "pgmpy", "highspy", "pandas", "pydantic"} & set(loaded.stdout.split())
