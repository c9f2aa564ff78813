import copy
import json
import pickle
import sys

import numpy as np
import pandapower as pp
import pandas as pd
import pytest

from gridplug import InputError, read_grid
from gridplug.io.cases.registry import read_case
from tests.adapters.pandapower.cases import (
    add_line,
    add_trafo3w,
    index_by_id,
    make_all_elements_net,
    make_triangle_net,
    run_pandapower,
    solve_power_flow,
)


def assert_equals_runpp(state, net):
    grid, bus_count = state.grid, len(net.bus)
    assert state.vm_pu[:bus_count] == pytest.approx(
        net.res_bus.vm_pu.to_numpy(), abs=1e-8, nan_ok=True
    )
    assert state.va_deg[:bus_count] == pytest.approx(
        net.res_bus.va_degree.to_numpy(), abs=1e-6, nan_ok=True
    )
    for table, column in (("line", "p_from_mw"), ("trafo", "p_hv_mw"), ("trafo3w", "p_hv_mw")):
        for index, result in net[f"res_{table}"].dropna(subset="loading_percent").iterrows():
            indices = grid.branches.rows[f"{table}:{index}"]
            assert state.loading_percent[indices].max() == pytest.approx(
                result.loading_percent, abs=1e-5
            )
            indices = indices[:1] if table == "trafo3w" else indices
            assert state.p_from_mw[indices].sum() == pytest.approx(result[column], abs=1e-5)
    for table in ("ext_grid", "gen", "sgen"):
        for index, result in net[f"res_{table}"].iterrows():
            [unit] = grid.units.rows[f"{table}:{index}"]
            assert (state.p_mw[unit], state.q_mvar[unit]) == pytest.approx(
                (result.p_mw, result.q_mvar), abs=1e-5
            )


def test_all_element_types_match_runpp_and_net_is_unmodified():
    net = make_all_elements_net()
    before = copy.deepcopy(net)
    state = solve_power_flow(net, slack="reference")
    assert net.keys() == before.keys()
    assert net._ppc is None
    for name, table in before.items():
        if isinstance(table, pd.DataFrame):
            assert table.equals(net[name]), name
    assert_equals_runpp(state, run_pandapower(net))


@pytest.mark.parametrize("seed", range(6))
def test_random_switching_state_matches_runpp(seed):
    net, rng = make_all_elements_net(), np.random.default_rng(seed)
    net.dcline = net.dcline.iloc[:0]
    for side in ("mv_bus", "lv_bus"):
        pp.create_switch(net, net.trafo3w[side].iloc[0], 0, "t3")
    net.switch["closed"] = rng.random(len(net.switch)) < 0.6
    for table in ("trafo", "shunt", "ward", "xward", "motor", "sgen"):
        net[table]["in_service"] = rng.random(len(net[table])) < 0.7
    net.bus.loc[rng.choice(net.trafo3w[["mv_bus", "lv_bus"]].iloc[0]), "in_service"] = seed % 2 == 0
    assert_equals_runpp(solve_power_flow(net, slack="reference"), run_pandapower(net))


def test_dc_power_flow_matches_rundcpp():
    net = make_all_elements_net()
    net.asymmetric_load["in_service"] = net.asymmetric_sgen["in_service"] = False  # As rundcpp.
    state = solve_power_flow(net, "dc", slack="reference")
    pp.rundcpp(net, numba=False)
    assert state.va_deg[: len(net.bus)] == pytest.approx(
        net.res_bus.va_degree.to_numpy(), nan_ok=True
    )


@pytest.mark.parametrize("power_flow", ["ac", "dc"])
def test_unbounded_external_grids_fix_their_angles(power_flow):
    net = make_triangle_net()
    net.ext_grid = net.ext_grid.drop(columns=["min_p_mw", "max_p_mw"])
    pp.create_ext_grid(net, 2, vm_pu=0.99, va_degree=-1.5)
    pp.create_ext_grid(net, 2, vm_pu=0.99, va_degree=-1.5)
    state = solve_power_flow(net, power_flow)
    run_pandapower(net) if power_flow == "ac" else pp.rundcpp(net, numba=False)
    assert state.va_deg == pytest.approx(net.res_bus.va_degree.to_numpy())
    assert state.p_mw == pytest.approx([*net.res_ext_grid.p_mw, 20])


def test_parallel_circuits_are_separate_contingencies():
    parallel_net, separate_net = make_triangle_net(), make_triangle_net()
    parallel_net.line.loc[1, "parallel"] = 2
    add_line(separate_net, 0, 2)
    state = solve_power_flow(parallel_net)
    assert state.vm_pu == pytest.approx(solve_power_flow(separate_net).vm_pu)
    assert state.grid.branches.rating_mva == pytest.approx([100] * 4)
    names = [contingency.name for contingency in state.grid.contingencies]
    assert names == ["line:0", "line:1#1", "line:1#2", "line:2"]


def test_trafo3w_contingency_opens_all_windings():
    net = make_triangle_net()
    add_trafo3w(net, 2, pfe_kw=0, i0_percent=0)
    grid = read_grid(net)
    contingency = grid.contingencies[-1]
    assert contingency.name == "trafo3w:0"
    assert grid.branches.x_pu[list(contingency.branches)] == pytest.approx(
        [0.11, -0.01, 0.07], abs=1e-4
    )
    assert grid.find_element("trafo3w:0") == ("branch", list(contingency.branches))


def test_wards_storage_and_dc_lines_are_fixed_at_set_points():
    net = make_triangle_net()
    pp.create_ward(net, 2, 5, 0, 2, 0)
    pp.create_storage(net, 1, -4, 10)
    pp.create_dcline(net, 0, 2, 20, 5, 1, 1, 1)
    state = solve_power_flow(net, "dc")
    outputs = index_by_id(state.grid.units, state.p_mw)
    assert outputs == pytest.approx(
        {"ext_grid:0": 75, "gen:0": 20, "dcline:0#from": -20, "dcline:0#to": 18}
    )
    assert index_by_id(state.grid.loads, state.grid.loads.fixed) == {
        "load:0": False,
        "storage:0": True,
        "ward:0": True,
    }


def test_unit_flags_costs_and_optional_columns():
    net = make_triangle_net()
    pp.create_gen(net, 1, 5, controllable=False)
    pp.create_pwl_cost(net, pp.create_gen(net, 1, 5), "gen", [[10, 20, 3], [20, 40, 5]])
    pp.create_sgen(net, 2, 5, type="wind")
    pp.create_poly_cost(net, pp.create_sgen(net, 1, 5, controllable=True, max_p_mw=9), "sgen", 7)
    net.gen.loc[2, "controllable"] = True
    net.gen.loc[0, ["controllable", "ramp_mw_per_min"]] = True, 2.5
    case = read_case(net)
    units = case.grid.units
    assert units.ids == ("ext_grid:0", "gen:0", "gen:1", "gen:2", "sgen:0", "sgen:1")
    assert units.dispatchable.tolist() == [True, True, False, True, False, True]
    assert units.synchronous.tolist() == [True, True, True, True, False, True]
    assert units.costs.per_hour(np.full(6, 30.0)) == pytest.approx([300, 900, 0, 110, 0, 210])
    assert units.costs.has_cost.tolist() == [True, True, False, True, False, True]
    assert units.ramp_mw_per_min[1] == 2.5
    assert case.notes == ("triangle: no max_p_mw, so no upper limit: gen:2.",)


def test_ratings_are_read_from_element_tables():
    net = make_triangle_net()
    net.line["max_i_ka"] *= [2, 1, 0]
    assert read_grid(net).branches.rating_mva == pytest.approx([200, 100, np.inf])
    net.line["max_loading_percent"] = [50, np.nan, 100]
    net.line["max_loading_percent_nminus1"] = [120, np.nan, np.nan]
    branches = read_grid(net).branches
    assert branches.rating_mva == pytest.approx([100, 100, np.inf])
    assert branches.emergency_mva == pytest.approx([240, 100, np.inf])


def test_rts_24_preserves_machines_and_frequency():
    grid = read_grid("case24_ieee_rts")
    assert (grid.units.synchronous & grid.units.dispatchable).sum() == 33
    assert grid.units.p_max_mw.sum() == pytest.approx(3405)
    assert (len(grid.contingencies), grid.f_hz) == (38, 60)


@pytest.mark.parametrize(
    ("table", "column", "value", "message"),
    [
        ("load", "p_mw", np.nan, "load:0: p_mw is not a finite number"),
        ("load", "bus", 8, "load:0: bus is not in the table bus"),
        ("line", "length_km", 0, "line:0: the impedance is 0"),
        ("gen", "min_p_mw", 300, "gen:0: min_p_mw is above"),
        ("bus", "vn_kv", 0, "bus:0: vn_kv must be positive"),
        ("poly_cost", "cp2_eur_per_mw2", -1, "ext_grid:0 .*not convex"),
    ],
)
def test_invalid_value_error_names_element(table, column, value, message):
    net = make_triangle_net()
    net[table].loc[0, column] = value
    with pytest.raises(InputError, match=f"triangle: {message}"):
        read_grid(net)


def test_device_requires_pandapower_only_in_service():
    net = make_triangle_net()
    pp.create_svc(net, 2, 1, -10, 1.0, 145)
    assert read_grid(net).source_model.required_for == ("svc:0",)
    net.svc["in_service"] = False
    assert read_grid(net).source_model is None


def test_zero_max_loading_is_reported_but_not_enforced():
    net = make_triangle_net()
    net.line["max_loading_percent"] = 0.0
    state = solve_power_flow(net, slack="reference")
    assert_equals_runpp(state, run_pandapower(net))
    assert np.isinf(state.grid.branches.limits_mva).all()


def test_static_generator_is_clipped_before_scaling():
    net = make_triangle_net()
    pp.create_sgen(net, 2, 3, 4, min_q_mvar=-1, max_q_mvar=1, scaling=0.5)
    state = solve_power_flow(net, slack="reference", q_limits=True)
    assert state.q_mvar[2] == 0.5
    assert_equals_runpp(state, run_pandapower(net, enforce_q_lims=True))


def test_note_names_buses_where_runpp_averages_zip_fractions():
    net = make_triangle_net()
    net.load["const_z_p_percent"] = 50.0
    pp.create_load(net, 2, 5, const_z_p_percent=50)
    assert not read_case(net).notes
    pp.create_sgen(net, 2, 1)
    pp.create_load(net, 1, 1, const_i_p_percent=100)
    pp.create_load(net, 1, 50)
    assert "runpp gives another result at bus:1, bus:2" in read_case(net).notes[0]


def test_json_file_gives_same_grid_as_net(tmp_path):
    net = make_all_elements_net()
    pp.create_pwl_cost(net, 0, "sgen", [[0, 5, 3]])
    pp.to_json(net, tmp_path / "all.json")
    expected, state = solve_power_flow(net), solve_power_flow(tmp_path / "all.json")
    assert state.grid.fingerprint == expected.grid.fingerprint
    assert state.vm_pu == pytest.approx(expected.vm_pu, nan_ok=True)
    assert state.grid.units.costs.slopes.tolist() == expected.grid.units.costs.slopes.tolist()


@pytest.mark.parametrize("in_table_cell", [False, True])
def test_module_named_in_json_is_not_imported(tmp_path, monkeypatch, in_table_cell):
    (tmp_path / "named_by_a_file.py").write_text("class Thing: pass")
    monkeypatch.syspath_prepend(tmp_path)
    content = json.loads(pp.to_json(make_triangle_net()))
    serialized = {"_module": "named_by_a_file", "_class": "Thing", "_object": "{}"}
    if in_table_cell:
        table = json.loads(content["_object"]["bus"]["_object"])
        table["data"][0][0] = serialized
        content["_object"]["bus"]["_object"] = json.dumps(table)
    else:
        content["_object"]["extra"] = serialized
    (tmp_path / "net.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=r"names named_by_a_file\.Thing"):
        read_grid(tmp_path / "net.json")
    assert "named_by_a_file" not in sys.modules


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("net.p", pickle.dumps({}), "pickle"),
        ("net.json", pickle.dumps({}), "not valid JSON"),
        ("net.json", b'{"_module": "pandapower.auxiliary", "_cl', "line 1 column"),
        ("net.json", b"[1, 2]", "not a net"),
        ("net.txt", b"", "a case is a MATPOWER"),
        ("net.m", None, "No such file"),
    ],
)
def test_invalid_file_error_names_cause(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        read_grid(tmp_path / name)


@pytest.mark.parametrize(("name", "hint"), [("case_39", "'case39'"), ("runpp", "")])
def test_unknown_network_name_raises_with_suggestion(name, hint):
    with pytest.raises(InputError, match=f"nor a net of pandapower.networks.*{hint}"):
        read_grid(name)
