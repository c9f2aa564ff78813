"""Contingency lists, monitored branches and redispatch, against hand calculations."""

import numpy as np
import pandas as pd
import pytest

import gridplug
from gridplug import InputError, check_security
from gridplug.grid import Costs
from gridplug.testing import make_grid


def make_corridor_grid():
    """Build three 100 MW circuits from a low-cost unit to a 250 MW load."""
    grid = make_grid([(1, 2, 0.03, 100)] * 3, [(1, 400, 10), (2, 200, 30), (2, 400, 60)], {2: 250})
    return grid.replace(buses=grid.buses.replace(vn_kv=np.array([380.0, 110.0])))


def run_dispatch(
    grid, directory=None, contingency_rows=None, plugins=("dispatch",), **grid_settings
):
    if contingency_rows:
        (directory / "list.csv").write_text(f"name,element\n{contingency_rows}")
        grid_settings["contingencies"] = str(directory / "list.csv")
    return gridplug.run(
        {"grid": {"case": grid, "power_flow": "dc"} | grid_settings}, plugins=plugins
    )


def test_dispatch_limits_import_for_double_circuit_outage(tmp_path):
    results = run_dispatch(make_corridor_grid(), tmp_path, "tower,branch:1\ntower,branch:2")
    assert results["dispatch/p_mw"].iloc[0].tolist() == pytest.approx([100, 150, 0])


def test_dispatch_reserves_capacity_for_unit_outage_pickup(tmp_path):
    # Unit 1 picks up half of unit 2's output: p1 + p2 / 2 <= 180, with p1 + p2 = 250.
    results = run_dispatch(make_corridor_grid(), tmp_path, "unit,gen:2", rating_scale=0.6)
    assert results["dispatch/p_mw"].iloc[0].tolist() == pytest.approx([110, 140, 0])


def test_unmonitored_branch_is_reported_but_not_enforced():
    grid = make_grid([(1, 2, 0.03, 50), (1, 2, 0.03, 500)], [(1, 400, 10), (2, 100, 30)], {2: 250})
    plugins = ("dispatch", "risk")
    all_monitored = run_dispatch(grid, plugins=plugins)
    assert all_monitored["dispatch/worst_overload_mw"].item() > 0
    assert all_monitored["risk/shed_mw"].item() > 0

    results = run_dispatch(grid, plugins=plugins, monitored="branch:2")
    assert results["dispatch/p_mw"].iloc[0].tolist() == pytest.approx([250, 0])
    assert results["dispatch/worst_overload_mw"].item() == results["risk/shed_mw"].item() == 0
    assert results["grid/loading_percent"]["branch:1"].item() == pytest.approx(250)
    assert set(check_security(grid).violations.element) == {"branch:1"}
    assert check_security(grid, monitored="branch:2").status == "secure"


@pytest.mark.parametrize(
    ("monitored", "overloaded"),
    [("380 kV", "1"), (">= 220kV", "12"), (["<220 kV", "branch:1"], "123"), ("branch:*", "123")],
)
def test_monitored_selects_branches_by_voltage_at_either_end(monitored, overloaded):
    grid = make_grid([(k, k + 1, 0.01, 5) for k in (1, 2, 3)], [(1, 99, 10)], {4: 10})
    grid = grid.replace(buses=grid.buses.replace(vn_kv=np.array([380.0, 220, 110, 110])))
    table = check_security(grid, monitored=monitored, contingencies="none").violations
    assert table.element.tolist() == [f"branch:{k}" for k in overloaded]


def test_monitored_rejects_absent_voltage_level():
    with pytest.raises(InputError, match=r"grid\.monitored: .* The levels are 110, 380 kV"):
        run_dispatch(make_corridor_grid(), monitored="400 kV")


def test_redispatch_minimizes_and_records_curtailment():
    grid = make_grid([(1, 2, 0.03, 100)] * 2, [(2, 500, 0), (1, 200, 0)], {2: 300})
    grid = grid.replace(units=grid.units.replace(costs=Costs.from_curves([None, None])))
    times = pd.date_range("2026-07-01", periods=2, freq="15min")
    tables = {
        "grid": {"case": grid, "power_flow": "dc", "units": {"gen:2*": {"renewable": True}}},
        "profiles": {"actual": pd.DataFrame({"gen:2": [80, 160]}, times)},
    }
    results = gridplug.run(tables, plugins=["dispatch"])
    assert results["dispatch/redispatch_mw"]["gen:2"].tolist() == pytest.approx([0, -60], abs=1e-5)
    assert results["dispatch/moved_mw"].tolist() == pytest.approx([0, 60], abs=1e-5)
    assert results["dispatch/curtailed_mwh"].tolist() == pytest.approx([0, 15], abs=1e-5)
