import numpy as np
import pandapower as pp
import pandapower.networks as pn
import pytest

import gridplug
from gridplug import InputError, State, check_security
from gridplug.grid import Contingency
from gridplug.powerflow.settings import PowerFlowSettings
from gridplug.security.ac_check import SecurityChecker
from gridplug.security.violations import ViolationKind
from gridplug.testing import make_grid
from tests.helpers import StateObserver, make_scenario, make_timestamp
from tests.security.runpp_reference import (
    find_runpp_violations,
    index_violations,
    list_branch_outages,
)


def make_radial_grid(load_mw, rating_mva=np.inf, x_pu=0.2):
    """Build a grid in which one unit supplies one load over a double circuit."""
    return set_low_voltage_limit(
        make_grid([(1, 2, x_pu, rating_mva)] * 2, [(1, 1000, 10)], {2: load_mw})
    )


def set_low_voltage_limit(grid, emergency_min_pu=0.9):
    return grid.replace(buses=grid.buses.replace(emergency_min_pu=np.full(2, emergency_min_pu)))


def compute_receiving_voltage_pu(p_pu, x_pu):
    return np.sqrt(0.5 + np.sqrt(0.25 - (p_pu * x_pu) ** 2))


@pytest.fixture(scope="module")
def case30():
    net = pn.case30()
    net.gen["max_q_mvar"] *= 0.7
    net.bus["min_vm_pu"] = 0.99
    return net


@pytest.mark.parametrize("q_limits", [True, False])
def test_check_security_matches_runpp_loop(case30, q_limits, tmp_path):
    outages = dict(list(list_branch_outages(case30).items())[q_limits::3])
    outages |= {"unit": [("gen", 1)], "both": [("gen", 4), ("line", 2)], "stub": [("line", 15)]}
    rows = [f"{name},{t}:{i}" for name, elements in outages.items() for t, i in elements]
    (path := tmp_path / "list.csv").write_text("\n".join(["name,element", *rows]))
    status, table = check_security(
        case30, contingencies=path, slack="reference", q_limits=q_limits, repeats=True
    )
    expected = find_runpp_violations(case30, outages, q_limits)
    assert status == "insecure"
    assert {kind for _, kind, _ in expected} >= {"overload", "low voltage"}
    assert index_violations(table) == pytest.approx(expected, abs=1e-4, nan_ok=True)


def test_check_security_reports_violations_that_dc_misses():
    status, table = check_security(make_radial_grid(200, rating_mva=210))
    rows = table[table.outage == "branch:1"].set_index("kind")
    vm_pu = compute_receiving_voltage_pu(2.0, 0.2)
    assert status == "insecure"
    assert list(table.outage.unique()) == ["branch:1", "branch:2"]
    assert rows.vm_pu["low voltage"] == pytest.approx(vm_pu)
    assert rows.loading_percent["overload"] == pytest.approx(100 * 200 / vm_pu / 210)
    assert rows.dc_loading_percent["overload"] == pytest.approx(100 * 200 / 210)
    assert set(rows.seen_by) == {"ac only"}


def test_check_security_is_secure_with_dc_only_overload():
    grid = make_radial_grid(100, rating_mva=95, x_pu=0.01)
    units = grid.units.replace(vm_set_pu=np.array([1.08]))
    by_current = grid.branches.replace(by_current=np.ones(2, bool))
    status, table = check_security(grid.replace(units=units, branches=by_current))
    assert (status, set(table.seen_by)) == ("secure", {"dc only"})
    assert table.loading_percent.tolist() == pytest.approx([100 * 100 / 1.08 / 95] * 2, rel=1e-3)


def test_check_security_reports_divergence():
    status, table = check_security(make_radial_grid(260))  # One circuit's nose is at 250 MW.
    assert (status, table.kind.tolist()) == ("insecure", ["diverged"] * 2)
    status, table = check_security(make_radial_grid(510))
    assert (status, table.outage.tolist()) == ("diverged", ["none"])


def test_check_security_applies_q_limits():
    grid = make_grid([(1, 2, 0.2, np.inf)] * 2, [(1, 1000, 10), (2, 0, 10)], {2: 200})
    grid = grid.replace(units=grid.units.replace(q_max_mvar=np.array([np.inf, 0.0])))
    grid = set_low_voltage_limit(grid)
    assert check_security(grid, q_limits=False).status == "secure"
    assert check_security(grid).violations.vm_pu[0] == pytest.approx(
        compute_receiving_voltage_pu(2.0, 0.2)
    )


def test_check_security_distributes_lost_reference_output_by_capacity():
    lines = [(1, 4, 0.01, 1), (2, 4, 0.01, 1), (3, 4, 0.01, 1)]
    grid = make_grid(lines, [(1, 200, 10), (2, 100, 10), (3, 300, 10)], {4: 100})
    grid = grid.replace(
        units=grid.units.replace(p_mw=np.array([80.0, 10, 10])),
        listed_contingencies=(Contingency("unit", units=(0,)), Contingency("its line", (0,))),
    )
    table = check_security(grid, repeats=True).violations
    for name in ("unit", "its line"):
        rows = table[(table.outage == name) & (table.kind == "overload")].set_index("element")
        assert rows.loading_percent[["branch:2", "branch:3"]].tolist() == pytest.approx(
            [3000, 7000], rel=1e-3
        )
    assert table[table.kind == "islanded"].lost_output_mw.tolist() == pytest.approx([80])


def test_check_security_reports_islanded_and_unserved_load():
    grid = make_grid(
        [(1, 2, 0.01, np.inf), (2, 3, 0.01, np.inf)], [(1, 100, 10), (2, 30, 10)], {2: 50, 3: 20}
    )
    table = check_security(grid).violations.set_index("outage")
    assert table.kind.to_dict() == {"branch:1": "short", "branch:2": "islanded"}
    assert table.lost_load_mw.tolist() == pytest.approx([40, 20])


def test_check_security_keeps_components_with_slack_energized():
    net = pp.create_empty_network()
    buses = pp.create_buses(net, 4, 110, min_vm_pu=0.999, max_vm_pu=1.1)
    for bus in (0, 3):
        pp.create_ext_grid(net, bus)
    pp.create_lines(net, buses[:3], buses[1:], 30, "149-AL1/24-ST1A 110.0", max_loading_percent=40)
    pp.create_loads(net, [1, 2], [30, 20], 5)
    violations_by_key = index_violations(check_security(net, repeats=True).violations)
    assert violations_by_key == pytest.approx(
        find_runpp_violations(net, list_branch_outages(net)), abs=1e-4
    )
    assert ("line:0", "overload", "line:2") in violations_by_key


def test_check_security_repeats_base_violation_only_if_worse():
    lines = [(1, 2, 0.01, 40), (1, 2, 0.01, 40), (1, 3, 0.01, 500), (1, 3, 0.01, 500)]
    grid = make_grid(lines, [(1, 500, 10)], {2: 100, 3: 10})
    assert set(check_security(grid).violations.outage) == {"none", "branch:1", "branch:2"}
    assert "branch:3" in set(check_security(grid, repeats=True).violations.outage)


def test_check_security_applies_emergency_limits_after_outage():
    grid = make_radial_grid(200, rating_mva=150)
    buses = grid.buses.replace(emergency_min_pu=np.full(2, 0.85))
    branches = grid.branches.replace(emergency_mva=np.full(2, 230.0))
    assert check_security(grid.replace(buses=buses, branches=branches)).status == "secure"


def test_scheduled_check_matches_check_security():
    observer = StateObserver()
    tables = make_scenario(4, grid={"case": make_radial_grid(200, 210)}, security={"every": "2h"})
    results = gridplug.run(tables, plugins=[observer])
    assert results["grid/security_status"].index.hour.tolist() == [0, 2]
    recorded = results["grid/security"].loc[[make_timestamp("02:00:00")]]
    standalone = check_security(observer.states[2]).violations
    assert recorded.kind.tolist() == standalone.kind.tolist()
    np.testing.assert_allclose(recorded.loading_percent.astype(float), standalone.loading_percent)


def test_check_security_skips_open_branches():
    state = State.of(make_radial_grid(50)).replace(branch_on=np.array([False, True]))
    assert check_security(state).violations.outage.tolist() == ["branch:2"]


def test_schedule_rejects_time_outside_run():
    with pytest.raises(InputError, match=r"security: .* is outside the run"):
        gridplug.run(make_scenario(security={"at": make_timestamp("09:00:00")}))


def make_star_grid(p_mw, p_max_mw, **unit_columns):
    """Build three units around a load. The only contingency is the loss of the first unit."""
    lines = [(bus, 4, 0.01, np.inf) for bus in (1, 2, 3)]
    grid = make_grid(lines, [(i + 1, high, 10) for i, high in enumerate(p_max_mw)], {4: sum(p_mw)})
    columns = {name: np.array(values, float) for name, values in unit_columns.items()}
    return grid.replace(
        units=grid.units.replace(p_mw=np.array(p_mw, float), **columns),
        listed_contingencies=(Contingency("unit", units=(0,)),),
    )


def test_pickup_stays_within_unit_limits():
    checker = SecurityChecker(PowerFlowSettings())
    check = checker.check_state(State.of(make_star_grid([80, 10, 290], [200, 100, 300])))
    results = checker.solver.solve_outages([0])
    assert check.status == "secure"
    assert results.p_mw[0] == pytest.approx([0, 80, 300], abs=1e-4)
    assert results.participation[0] == pytest.approx([0, 1, 0])


def test_check_security_is_insecure_if_pickup_is_insufficient():
    status, table = check_security(make_star_grid([80, 50, 290], [200, 100, 300]))
    assert (status, table.kind.tolist()) == ("insecure", ["short"])
    assert table.lost_load_mw[0] == pytest.approx(20, abs=1e-4)


def test_check_security_is_insecure_if_units_cannot_reduce_output():
    lines = [(1, 2, 0.01, np.inf), (1, 2, 0.01, np.inf), (2, 3, 0.01, np.inf)]
    grid = make_grid(lines, [(1, 100, 10)], {2: 30, 3: 40})
    status, table = check_security(
        grid.replace(units=grid.units.replace(p_min_mw=np.array([50.0])))
    )
    assert (status, table.kind.tolist()) == ("insecure", ["surplus"])
    assert table.value[0] == pytest.approx(-20, abs=1e-4)


def test_check_security_checks_separated_island_that_balances_itself():
    lines = [(1, 2, 0.01, np.inf), (2, 3, 0.01, np.inf), (3, 4, 0.01, np.inf), (4, 5, 0.01, 45)]
    grid = make_grid(lines, [(1, 200, 10), (5, 100, 10)], {2: 30, 4: 60})
    grid = grid.replace(
        units=grid.units.replace(p_mw=np.array([70.0, 20])),
        listed_contingencies=(Contingency("tie", (2,)),),
    )
    status, table = check_security(grid)
    assert (status, table.element.tolist()) == ("insecure", ["branch:4"])
    assert table.value[0] == pytest.approx(60, rel=1e-3)


def test_check_security_reports_reference_beyond_its_limits():
    grid = make_star_grid([80, 50, 30], [100, 100, 100], q_max_mvar=[1, np.inf, np.inf])
    grid = grid.replace(listed_contingencies=(Contingency("unit", units=(1,)),))
    table = check_security(grid, slack="reference").violations.set_index("kind")
    assert table.outage.to_dict() == {"active limit": "unit", "reactive limit": "unit"}
    assert table.loc["active limit", ["value", "limit"]].tolist() == pytest.approx([130, 100])
    grid = grid.replace(loads=grid.loads.replace(p_mw=np.array([190.0])))
    table = check_security(grid, contingencies="none", slack="reference", q_limits=False).violations
    assert table[["outage", "element"]].to_numpy().tolist() == [["none", "gen:1"]]
    assert table.value[0] == pytest.approx(110)


def test_check_security_applies_angle_limits_to_intact_grid_only():
    grid = make_radial_grid(100)
    angle_deg = np.degrees(np.arcsin(0.2) / 2)
    for limit_deg, expected in ((angle_deg + 0.1, []), (angle_deg - 0.1, [angle_deg])):
        branches = grid.branches.replace(angle_max_deg=np.array([limit_deg, np.inf]))
        table = check_security(grid.replace(branches=branches)).violations
        assert table.value.tolist() == pytest.approx(expected)
        assert set(table.kind) <= {"angle difference"}


def test_check_security_widens_voltage_limits_after_outage():
    def check_load(load_mw):
        return check_security(make_grid([(1, 2, 0.2, np.inf)] * 2, [(1, 1000, 10)], {2: load_mw}))

    assert 0.85 < compute_receiving_voltage_pu(2.0, 0.2) < 0.9
    assert check_load(200).status == "secure"
    assert check_load(230).violations.limit_pu.tolist() == pytest.approx([0.85] * 2)


def test_check_state_lists_limits_within_margin_without_changing_status():
    checker, state = (
        SecurityChecker(PowerFlowSettings()),
        State.of(make_radial_grid(100, 101, 0.01)),
    )
    assert not checker.check_state(state).violations.outage.size
    check = checker.check_state(state, outages=[1], margin=0.02)
    assert (check.status, check.violations.is_violated.tolist()) == ("secure", [False])
    assert [values[0] for values in check.violations[:3]] == [1, ViolationKind.OVERLOAD, 0]
    with pytest.raises(ValueError, match="from -1 to 1"):
        checker.check_state(state, outages=[2])


def test_separated_island_without_capacity_for_losses_is_deenergized():
    lines = [(1, 2, 0.01, np.inf), (2, 3, 0.01, np.inf), (3, 4, 0.01, np.inf), (4, 5, 0.1, np.inf)]
    grid = make_grid(lines, [(1, 200, 10), (5, 60.1, 10)], {2: 30, 4: 60})
    grid = grid.replace(
        branches=grid.branches.replace(r_pu=np.full(4, 0.02)),
        listed_contingencies=(Contingency("tie", (2,)),),
    )
    status, table = check_security(grid)
    assert (status, table.kind.tolist()) == ("secure", ["islanded"])
    assert table.lost_load_mw[0] == pytest.approx(60)
