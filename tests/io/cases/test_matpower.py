import subprocess
import sys

import numpy as np
import pytest

import gridplug
from gridplug import InputError, read_grid
from gridplug.io.cases.registry import read_case
from tests.adapters.pandapower.cases import (
    format_matpower_case,
    make_branch_row,
    make_bus_row,
    make_gen_row,
    make_linear_cost_row,
    solve_power_flow,
    write_matpower_case,
)


def test_ids_use_bus_numbers(tmp_path):
    expected = solve_power_flow(write_matpower_case(tmp_path))
    renumbered = solve_power_flow(
        write_matpower_case(
            tmp_path,
            bus=[make_bus_row(10, 3), make_bus_row(7, 2), make_bus_row(9533, p=90)],
            gen=[make_gen_row(10, 90), make_gen_row(7)],
            branch=[make_branch_row(10, 7), make_branch_row(10, 9533), make_branch_row(7, 9533)],
        )
    )
    assert renumbered.grid.buses.ids == ("bus:10", "bus:7", "bus:9533")
    assert renumbered.grid.loads.ids == ("load:9533",)
    assert renumbered.grid.branches.ids == ("branch:1", "branch:2", "branch:3")
    assert renumbered.p_from_mw == pytest.approx(expected.p_from_mw)
    assert solve_power_flow(renumbered.grid, "dc").p_from_mw == pytest.approx([30, 60, 30])


def test_zero_rating_is_unlimited_and_rate_c_is_emergency_rating(tmp_path):
    rows = [
        make_branch_row(1, 2),
        make_branch_row(1, 3, rate_a=80),
        make_branch_row(2, 3, rate_a=60, rate_c=75),
    ]
    state = solve_power_flow(write_matpower_case(tmp_path, branch=rows), "dc")
    assert state.grid.branches.rating_mva.tolist() == [np.inf, 80, 60]
    assert state.grid.branches.emergency_mva.tolist() == [np.inf, 80, 75]
    assert state.loading_percent == pytest.approx([0, 75, 50])


def test_gencost_with_mixed_models(tmp_path):
    costs = [
        [1, 50, 0, 2, 0, 0, 100, 1000, 0, 0, 0, 0],
        [1, 0, 0, 4, 0, 5, 20, 205, 40, 605, 100, 2405],
        [2, 0, 0, 4, 0, 0.5, 2, 7, 0, 0, 0, 0],
        [2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
    ]
    units = read_grid(
        write_matpower_case(tmp_path, gen=[make_gen_row(1)] * 4, gencost=costs * 2)
    ).units
    assert units.costs.per_hour(np.full(4, 30.0)) == pytest.approx([300, 405, 517, 0])
    assert units.costs.has_cost.tolist() == [True, True, True, False]
    assert units.startup_cost[0] == 50


@pytest.mark.parametrize(
    ("cost", "cause"),
    [
        ([1, 0, 0, 3, 0, 0, 50, 1000, 100, 1500], "not convex"),
        ([2, 0, 0, 3, -0.1, 20, 0], "not convex"),
        ([2, 0, 0, 4, 1, 0, 20, 0], "above second order"),
        ([1, 0, 0, 3, 0, 0, 50, 1000], "NCOST"),
    ],
)
def test_invalid_cost_curve_error_names_unit(tmp_path, cost, cause):
    with pytest.raises(InputError, match=f"small.m.*gen:2.*{cause}"):
        read_grid(write_matpower_case(tmp_path, gencost=[make_linear_cost_row(10), cost]))


def test_zero_base_voltage_gives_same_per_unit_solution(tmp_path):
    expected = solve_power_flow(write_matpower_case(tmp_path))
    state = solve_power_flow(
        write_matpower_case(
            tmp_path,
            bus=[make_bus_row(1, 3, kv=0), make_bus_row(2, 2, kv=0), make_bus_row(3, p=90, kv=0)],
        )
    )
    assert state.vm_pu == pytest.approx(expected.vm_pu)
    assert np.isfinite(state.loading_percent).all()


@pytest.mark.parametrize("power_flow", ["ac", "dc"])
def test_tap_is_at_from_bus_when_it_is_the_low_voltage_side(tmp_path, power_flow):
    tables = {
        "bus": [make_bus_row(1, 3, kv=20), make_bus_row(2, kv=400, p=50)],
        "gen": [make_gen_row(1, 50)],
        "gencost": [make_linear_cost_row(10)],
        "branch": [make_branch_row(1, 2, x=0.2, tap=0.8, shift=10)],
    }
    state = solve_power_flow(write_matpower_case(tmp_path, **tables), power_flow)
    # The series side of the ideal transformer is at 1.25 pu, -10 degrees. With no Q, V2 = E cos(d).
    angle_rad = np.arcsin(2 * 0.5 * 0.2 / 1.25**2) / 2 if power_flow == "ac" else 0.5 * 0.2 * 0.8
    assert state.va_deg[1] == pytest.approx(-10 - np.degrees(angle_rad))
    assert state.vm_pu[1] == pytest.approx(1.25 * np.cos(angle_rad) if power_flow == "ac" else 1)


def test_phase_shifter_causes_circulating_flow(tmp_path):
    rows = [make_branch_row(1, 3), make_branch_row(1, 3, shift=10), make_branch_row(1, 2)]
    circulating_mw = 100 * np.radians(10) / 0.2
    flows = solve_power_flow(write_matpower_case(tmp_path, branch=rows), "dc").p_from_mw
    assert flows == pytest.approx([45 + circulating_mw, 45 - circulating_mw, 0])


@pytest.mark.parametrize("slack", ["shared", "reference"])
@pytest.mark.parametrize("power_flow", ["ac", "dc"])
def test_slack_moves_when_reference_bus_has_no_online_unit(tmp_path, power_flow, slack):
    state = solve_power_flow(
        write_matpower_case(tmp_path, gen=[make_gen_row(1, 90, status=0), make_gen_row(2)]),
        power_flow,
        slack=slack,
    )
    assert state.p_mw == pytest.approx([0, 90])
    assert state.va_deg[1] == 0


def test_unit_at_pq_bus_keeps_reactive_output(tmp_path):
    tables = {
        "bus": [make_bus_row(1, 3), make_bus_row(2), make_bus_row(3, p=90)],
        "gen": [make_gen_row(1, 90), make_gen_row(2, q=12, vm=1.08)],
    }
    state = solve_power_flow(write_matpower_case(tmp_path, **tables))
    assert state.q_mvar[1] == 12
    assert state.vm_pu[1] < 1.02


def test_isolated_bus_disconnects_its_elements(tmp_path):
    grid = read_grid(
        write_matpower_case(
            tmp_path, bus=[make_bus_row(1, 3), make_bus_row(2, 4, p=5, gs=1), make_bus_row(3, p=90)]
        )
    )
    assert grid.branches.in_service.tolist() == [False, True, False]
    assert solve_power_flow(grid, "dc").p_mw == pytest.approx([90, 0])


def test_dc_line_injects_set_point_minus_losses(tmp_path):
    dc_line = [1, 3, 1, 40, 0, 0, 0, 1.05, 0.99, 0, 100, -50, 50, -50, 50, 1, 0.025]
    state = solve_power_flow(write_matpower_case(tmp_path, dcline=[dc_line]), slack="reference")
    assert state.grid.units.ids[2:] == ("dcline:1#from", "dcline:1#to")
    assert state.p_mw == pytest.approx([92, 0, -40, 38], abs=1e-6)
    assert state.vm_pu[[0, 2]] == pytest.approx([1, 0.99])


@pytest.mark.parametrize("power_flow", ["ac", "dc"])
def test_islands_balance_separately_and_disconnected_load_is_unserved(tmp_path, power_flow):
    tables = {
        "bus": [
            make_bus_row(1, 3),
            make_bus_row(2, 2),
            make_bus_row(3, p=90),
            make_bus_row(4, p=25),
            make_bus_row(5, p=7),
        ],
        "branch": [
            make_branch_row(1, 3),
            make_branch_row(2, 4),
            make_branch_row(1, 2, status=0),
            make_branch_row(3, 5, status=0),
        ],
    }
    results = gridplug.run(
        {"grid": {"case": str(write_matpower_case(tmp_path, **tables)), "power_flow": power_flow}}
    )
    assert results["grid/p_mw"].iloc[0].tolist() == pytest.approx([90, 25])
    assert results["grid/unserved_mw"].iloc[0] == 7
    assert results["grid/vm_pu"].iloc[0].isna().tolist() == [False] * 4 + [True]


SYNTAX_VARIANTS = {
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "commas": lambda text: text.replace("\t", ", ").replace("\n, ", "\n"),
    "one line": lambda text: text.replace(";\n\t", "; "),
    "no semicolons": lambda text: text.replace(";", ""),
    "continued": lambda text: text.replace("\t230\t", "\t230 ... kV; [sic]\n\t"),
    "comments": lambda text: "% it's 100%];\n" + text.replace(";\n", "; % mpc.bus = [1];\n"),
    "block comment": lambda text: text + "%{\nmpc.gen = [\n1 2 3];\n%}\nend\n",
    "struct name": lambda text: text.replace("mpc", "s"),
    "reassignment": lambda text: text.replace("mpc.baseMVA", "mpc.baseMVA = 1; mpc.baseMVA"),
}


@pytest.mark.parametrize("transform", SYNTAX_VARIANTS.values(), ids=SYNTAX_VARIANTS)
def test_syntax_variants_give_same_grid(tmp_path, transform):
    expected = solve_power_flow(write_matpower_case(tmp_path))
    state = solve_power_flow(write_matpower_case(tmp_path, transform(format_matpower_case())))
    assert state.grid.fingerprint == expected.grid.fingerprint
    assert state.vm_pu.tolist() == expected.vm_pu.tolist()


@pytest.mark.parametrize(
    "code",
    [
        "mpc.bus(:, [PD, QD]) = mpc.bus(:, [PD, QD]) / unknown;",
        "mpc = scale_load(2, mpc);",
        "mpc.gen = [1 2 3]';",
        "for i = 1:2, mpc.baseMVA = 10; end",
    ],
)
def test_executable_statement_raises_with_line_number(tmp_path, code):
    text = format_matpower_case()
    with pytest.raises(InputError, match=f"line {text.count(chr(10)) + 1}: .* is code"):
        read_grid(write_matpower_case(tmp_path, text + code))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_matpower_case()[:150], "mpc.(gen|bus) has no closing bracket"),
        (format_matpower_case().partition("mpc.branch")[0], "mpc.branch is missing"),
        (format_matpower_case(gen=[make_gen_row(1), make_gen_row(8)]), "mpc.gen row 2.*no bus 8"),
        (
            format_matpower_case(gen=[make_gen_row(1), make_gen_row(2, low=300)]),
            "row 2.*PMIN is above PMAX",
        ),
        (
            format_matpower_case(gen=[make_gen_row(1), make_gen_row(2, p="1/x")]),
            "row 2.*'1/x' is not a numeric constant",
        ),
        (
            format_matpower_case(gen=[make_gen_row(1), make_gen_row(2, p="NaN")]),
            "row 2.*column 2 is nan",
        ),
        (format_matpower_case(gen=[make_gen_row(1), make_gen_row(2)[:-1]]), "row 2.*9 columns"),
        (
            format_matpower_case(bus=[make_bus_row(1), make_bus_row(2), make_bus_row(1)]),
            "row 3.*same bus number",
        ),
        (format_matpower_case(branch=[make_branch_row(1, 2, x=0)]), "row 1.*both 0"),
        (format_matpower_case(gencost=[make_linear_cost_row(1)]), "1 rows for 2 units"),
        (format_matpower_case(convdc=[[1, 2]]), "mpc.convdc.*no model"),
        ("function [baseMVA, bus] = old\n", "version 1"),
    ],
    ids=lambda value: value[:25] if "\n" not in value else "",
)
def test_invalid_file_error_names_location_and_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=f"small.m: .*({message})"):
        read_grid(write_matpower_case(tmp_path, text))


def test_read_case_returns_names_fuels_and_ignored_fields(tmp_path):
    extra = "mpc.bus_name = {'a'; 'O''Hare 5%'; 'c}'};\nmpc.genfuel = {\n'coal';\n'wind';\n};\n"
    case = read_case(
        write_matpower_case(tmp_path, format_matpower_case() + extra + "mpc.reserves.req = 5;")
    )
    assert case.grid.buses.names == ("a", "O'Hare 5%", "c}")
    assert case.grid.units.synchronous.tolist() == [True, False]
    assert case.notes == ("small.m: ignored fields: mpc.reserves.req.",)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_read_grid_detects_text_encoding(tmp_path, encoding):
    path = tmp_path / "small.m"
    names = "mpc.bus_name = {'Zürich'; 'Genève'; 'Bern'};\n"
    path.write_text(format_matpower_case() + names, encoding=encoding, newline="\r\n")
    assert read_grid(path).buses.names == ("Zürich", "Genève", "Bern")


@pytest.mark.parametrize("encoding", ["gbk", "shift_jis"])
def test_read_grid_ignores_comment_in_unsupported_encoding(tmp_path, encoding):
    path = tmp_path / "small.m"
    path.write_text("% データ、系統\n" + format_matpower_case(), encoding=encoding)
    assert read_grid(path).loads.p_mw.tolist() == [90]


def test_read_grid_does_not_import_pandapower(tmp_path):
    code = "import sys, gridplug; gridplug.read_grid(sys.argv[1]); print(*sys.modules)"
    command = [sys.executable, "-c", code, write_matpower_case(tmp_path)]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert not {"pandapower", "pandas", "numba"} & set(modules)


def test_angle_limits_follow_matpower_conventions(tmp_path):
    limits = [(-5, 5), (0, 0), (-360, 360), (-400, 30), (0, 10)]
    rows = [[*make_branch_row(1, 2)[:11], *pair] for pair in limits]
    branches = read_grid(write_matpower_case(tmp_path, branch=rows)).branches
    assert branches.angle_min_deg.tolist() == [-5, -np.inf, -np.inf, -np.inf, 0]
    assert branches.angle_max_deg.tolist() == [5, np.inf, np.inf, 30, 10]


def test_emergency_voltage_limits_default_to_widened_normal_limits(tmp_path):
    buses = read_grid(write_matpower_case(tmp_path)).buses
    assert (buses.emergency_min_pu[0], buses.emergency_max_pu[0]) == pytest.approx((0.85, 1.15))
