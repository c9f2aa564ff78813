"""Dispatch of edge-case grids, against hand-calculated optima."""

import numpy as np
import pandapower as pp
import pytest

import gridplug
from gridplug import ShedLoad
from gridplug_dispatch import solve
from tests.adapters.pandapower.cases import (
    add_line,
    make_branch_row,
    make_bus_row,
    make_gen_row,
    make_linear_cost_row,
    make_triangle_net,
    write_matpower_case,
)
from tests.adapters.pandapower.time_series import add_profile, make_profiled_net, run_series
from tests.helpers import StateObserver


def test_prices_are_indexed_by_bus_number(tmp_path):
    # After an outage of 10-9533, the rating of 10-7 limits the cheaper unit to 50 MW.
    rows = [make_branch_row(10, 7, rate_a=50), make_branch_row(10, 9533), make_branch_row(7, 9533)]
    buses = [make_bus_row(10, 3), make_bus_row(7, 2), make_bus_row(9533, p=90)]
    result = solve(
        write_matpower_case(
            tmp_path, bus=buses, gen=[make_gen_row(10), make_gen_row(7)], branch=rows
        )
    )
    assert result.p_mw.tolist() == pytest.approx([50, 40])
    assert result.lmp.to_dict() == pytest.approx({"bus:10": 10, "bus:7": 30, "bus:9533": 30})


def test_emergency_rating_limits_post_contingency_flow(tmp_path):
    rows = [
        make_branch_row(1, 2, rate_a=50, rate_c=70),
        make_branch_row(1, 3),
        make_branch_row(2, 3),
    ]
    assert solve(write_matpower_case(tmp_path, branch=rows)).p_mw.tolist() == pytest.approx(
        [70, 20]
    )


def test_islanding_contingency_is_excluded_and_reported(tmp_path):
    buses = [make_bus_row(1, 3), make_bus_row(2, 2), make_bus_row(3, p=90), make_bus_row(4, p=10)]
    rows = [
        make_branch_row(1, 2),
        make_branch_row(1, 3),
        make_branch_row(2, 3),
        make_branch_row(3, 4, x=0.137, rate_a=11),
    ]
    result = solve(write_matpower_case(tmp_path, bus=buses, branch=rows))
    assert (result.status, result.left_out) == ("secure", ["branch:4"])


def test_out_of_service_unit_and_line_are_excluded(tmp_path):
    tables = {
        "gen": [make_gen_row(1, status=0), make_gen_row(2, high=60), make_gen_row(1)],
        "gencost": [make_linear_cost_row(1), make_linear_cost_row(20), make_linear_cost_row(30)],
        "branch": [
            make_branch_row(1, 2),
            make_branch_row(1, 3, status=0, rate_a=1),
            make_branch_row(2, 3),
        ],
    }
    result = solve(write_matpower_case(tmp_path, **tables))
    assert result.p_mw.tolist() == pytest.approx([0, 60, 30])
    assert result.energy_cost == pytest.approx(2100)
    assert result.p_from_mw.tolist() == pytest.approx([30, 0, 90])


def test_negative_loads_minimums_reactances_and_shunt_conductance(tmp_path):
    tables = {
        "bus": [make_bus_row(1, 3), make_bus_row(2, 2, p=-20), make_bus_row(3, p=90, gs=5)],
        "gen": [make_gen_row(1), make_gen_row(2, low=-30, high=0)],
        "branch": [make_branch_row(1, 2), make_branch_row(1, 3), make_branch_row(2, 3, x=-0.05)],
    }
    result = solve(write_matpower_case(tmp_path, **tables))
    # The pump bids 30 $/MWh and runs. Loop equation: 0.1 a - 0.05 (a - 10) = 0.1 (105 - a).
    assert result.p_mw.tolist() == pytest.approx([105, -30])
    assert result.p_from_mw["branch:1"] == pytest.approx(10 / 0.15)

    observer = StateObserver({0: [ShedLoad(fraction=0.5)]})
    scenario = {"grid": {"case": str(tmp_path / "small.m")}, "time": {"steps": 2}}
    gridplug.run(scenario, plugins=[observer])
    assert observer.states[1].load_mw.tolist() == [-20, 45]


def test_fused_buses_have_equal_prices():
    net = make_triangle_net()
    net.line.loc[0, "max_i_ka"] /= 2
    net.gen["bus"] = busbar = pp.create_bus(net, 110)
    pp.create_switch(net, 1, busbar, "b")
    assert solve(net).lmp.tolist() == pytest.approx([10, 30, 30, 30])


def test_parallel_circuits_are_dispatched_as_separate_lines():
    parallel_net, separate_net = make_triangle_net(), make_triangle_net()
    for net in (parallel_net, separate_net):
        net.load["p_mw"], net.line["in_service"] = 130.0, [False, True, True]
    parallel_net.line.loc[1, "parallel"] = 2
    add_line(separate_net, 0, 2)
    assert solve(parallel_net).p_mw.tolist() == pytest.approx([100, 30])
    assert solve(separate_net).p_mw.tolist() == pytest.approx([100, 30])


def test_unit_without_cost_stays_at_set_point():
    net = make_triangle_net()
    net.poly_cost = net.poly_cost.iloc[:1]
    assert solve(net).p_mw.tolist() == pytest.approx([70, 20])


def test_attach_and_scenario_give_same_dispatch(tmp_path):
    loads, in_service = [90.0, 60.0, 65.0, 40.0], [True, True, False, False]
    net = make_triangle_net()
    for variant in (net, attached := make_profiled_net(loads)):
        add_line(variant, 0, 1)
        variant.line.loc[[0, 3], "max_i_ka"] *= 0.35
    pp.to_json(net, tmp_path / "net.json")
    rows = "".join(f"2026-01-01T0{k}:00Z,{p_mw}\n" for k, p_mw in enumerate(loads))
    (tmp_path / "day.csv").write_text("time,load:0\n" + rows)
    scenario = {
        "grid": {"case": str(tmp_path / "net.json")},
        "profiles": {"actual": str(tmp_path / "day.csv")},
        "events": [{"at": "2026-01-01T02:00Z", "outage": "line:3"}],
    }
    plugins = [{"dispatch": {"network": "dc"}}]
    expected = gridplug.run(scenario, plugins=plugins)
    add_profile(attached, "line", "in_service", in_service, index=3)
    with gridplug.attach(attached, plugins, start="2026-01-01T00:00Z") as run:
        run_series(attached, range(4))
    assert expected["dispatch/p_mw"]["ext_grid:0"].tolist() == pytest.approx([70, 60, 35, 35])
    for key in ("dispatch/p_mw", "dispatch/lmp"):
        assert run.results[key].index.equals(expected[key].index)
        assert np.abs(run.results[key] - expected[key]).max().max() < 1e-9


@pytest.mark.parametrize("seed", range(4))
def test_dispatch_of_multiple_external_grids_matches_rundcpp(seed):
    rng, net = np.random.default_rng(seed), pp.create_empty_network()
    pp.create_buses(net, 7, 110)
    # Bus 6 is radial, but it has an external grid, so its line is a valid contingency.
    for ends in [(0, 1), (1, 2), (2, 3), (3, 4), (4, 0), (1, 5), (5, 3), (4, 6)]:
        pp.create_line_from_parameters(net, *ends, rng.uniform(15, 25), 0, 0.4, 0, 0.4)
    for bus, price in [(0, 10), (2, 14), (6, 12)]:
        slack = pp.create_ext_grid(net, bus, va_degree=rng.uniform(-0.3, 0.3))
        pp.create_poly_cost(net, slack, "ext_grid", price)
    for bus in (3, 5):
        pp.create_load(net, bus, 85)
        unit = pp.create_gen(net, bus, 0, min_p_mw=0, max_p_mw=100, controllable=True)
        pp.create_poly_cost(net, unit, "gen", 40 + bus)

    result = solve(net)
    assert (result.status, result.left_out) == ("secure", [])
    net.gen["p_mw"] = result.p_mw[["gen:0", "gen:1"]].to_numpy()
    pp.rundcpp(net)
    slacks_mw = result.p_mw[[f"ext_grid:{n}" for n in range(3)]]
    assert slacks_mw.tolist() == pytest.approx(net.res_ext_grid["p_mw"].tolist())
    assert result.p_from_mw.tolist() == pytest.approx(net.res_line["p_from_mw"].tolist())

    max_loading_percent = []
    for outaged_line in net.line.index:
        net.line["in_service"] = net.line.index != outaged_line
        pp.rundcpp(net)
        max_loading_percent.append(net.res_line["loading_percent"].max())
    assert max(max_loading_percent) == pytest.approx(100)

    net.line["in_service"] = True
    pp.create_load(net, 1, 0.01)
    assert (solve(net).energy_cost - result.energy_cost) / 0.01 == pytest.approx(
        result.lmp["bus:1"], abs=1e-3
    )
