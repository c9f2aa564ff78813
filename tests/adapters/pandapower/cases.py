"""Small MATPOWER files and pandapower nets whose solutions can be calculated by hand."""

import copy
from functools import cache

import numpy as np
import pandapower as pp

from gridplug import State, read_grid
from gridplug.powerflow.settings import PowerFlowSettings
from gridplug.powerflow.solver import PowerFlowSolver


def make_bus_row(bus_number, bus_type=1, p=0, q=0, gs=0, bs=0, kv=230, va=0):
    return [bus_number, bus_type, p, q, gs, bs, 1, 1, va, kv, 1, 1.1, 0.9]


def make_gen_row(bus_number, p=0, low=0, high=200, status=1, vm=1, q=0, q_limit=300):
    return [bus_number, p, q, q_limit, -q_limit, vm, 100, status, high, low]


def make_branch_row(
    from_bus, to_bus, x=0.1, r=0, b=0, rate_a=0, rate_c=0, tap=0, shift=0, status=1
):
    return [from_bus, to_bus, r, x, b, rate_a, 0, rate_c, tap, shift, status, -360, 360]


def make_linear_cost_row(cost_per_mwh):
    return [2, 0, 0, 2, cost_per_mwh, 0]


def format_matpower_case(**tables):
    """Return three equal lines, units of 10 and 30 $/MWh at buses 1 and 2, and 90 MW at bus 3."""
    tables = {
        "bus": [make_bus_row(1, 3), make_bus_row(2, 2), make_bus_row(3, p=90)],
        "gen": [make_gen_row(1, 90), make_gen_row(2)],
        "branch": [make_branch_row(1, 2), make_branch_row(1, 3), make_branch_row(2, 3)],
        "gencost": [make_linear_cost_row(10), make_linear_cost_row(30)],
    } | tables
    text = "function mpc = small\nmpc.version = '2';\nmpc.baseMVA = 100;\n"
    for name, rows in tables.items():
        lines = "".join("\t" + "\t".join(map(str, row)) + ";\n" for row in rows)
        text += f"mpc.{name} = [\n{lines}];\n"
    return text


def write_matpower_case(directory, text=None, **tables):
    path = directory / "small.m"
    path.write_text(text or format_matpower_case(**tables), encoding="utf-8", newline="")
    return path


def solve_power_flow(source, power_flow="ac", **settings):
    state = source if isinstance(source, State) else State.of(read_grid(source))
    solver = PowerFlowSolver(PowerFlowSettings(power_flow=power_flow, **settings))
    return solver.solve_state(state.drop_deenergized_islands())


def index_by_id(table, parameters):
    return dict(zip(table.ids, parameters, strict=True))


def run_pandapower(net, **options):
    """Solve `net` with runpp. numba is off, because compilation takes longer than the tests."""
    pp.runpp(net, numba=False, lightsim2grid=False, tolerance_mva=1e-9, **options)
    return net


def add_line(net, from_bus, to_bus, **overrides):
    """Add a 100 MVA line of 0.01 + 0.1j pu. The base impedance at 110 kV is 121 ohms."""
    parameters = {
        "length_km": 1,
        "r_ohm_per_km": 1.21,
        "x_ohm_per_km": 12.1,
        "c_nf_per_km": 500,
        "max_i_ka": 100 / 110 / np.sqrt(3),
    }
    return pp.create_line_from_parameters(net, from_bus, to_bus, **parameters | overrides)


@cache
def _build_triangle_net():
    net = pp.create_empty_network(name="triangle", sn_mva=100)
    pp.create_buses(net, 3, 110)
    for from_bus, to_bus in ((0, 1), (0, 2), (1, 2)):
        add_line(net, from_bus, to_bus)
    pp.create_ext_grid(net, 0, min_p_mw=0, max_p_mw=200)
    pp.create_gen(net, 1, 20, min_p_mw=0, max_p_mw=200)
    pp.create_load(net, 2, 90, 10)
    pp.create_poly_cost(net, 0, "ext_grid", 10)
    pp.create_poly_cost(net, 0, "gen", 30)
    return net


def make_triangle_net():
    """Return the same three-bus case as a net, with the expensive unit at 20 MW."""
    return copy.deepcopy(_build_triangle_net())


def add_trafo3w(net, hv, **overrides):
    """Add a transformer with a negative mv star impedance, and return its mv and lv buses."""
    mv, lv = pp.create_bus(net, 20), pp.create_bus(net, 10)
    ratings = dict.fromkeys(("sn_hv_mva", "sn_mv_mva", "sn_lv_mva"), 100)
    losses = dict.fromkeys(("vkr_hv_percent", "vkr_mv_percent", "vkr_lv_percent"), 0.2)
    parameters = {"vk_hv_percent": 10, "vk_mv_percent": 6, "vk_lv_percent": 18} | ratings | losses
    parameters |= {"pfe_kw": 30, "i0_percent": 0.1} | overrides
    pp.create_transformer3w_from_parameters(net, hv, mv, lv, 110, 20, 10, **parameters)
    return mv, lv


@cache
def _build_all_elements_net():
    net = make_triangle_net()
    busbar, remote_bus, isolated_bus, radial_bus = (
        pp.create_bus(net, 110, index=label) for label in (40, 7, 9, 11)
    )
    net.bus.loc[isolated_bus, "in_service"] = False
    pp.create_switch(net, 2, busbar, "b")
    pp.create_switch(net, 1, radial_bus, "b", z_ohm=2.0, in_ka=0.5)
    pp.create_load(net, radial_bus, 3, 1)
    add_line(
        net, busbar, remote_bus, parallel=2, df=0.8, g_us_per_km=2, max_loading_percent=70, index=17
    )
    add_line(net, remote_bus, isolated_bus)
    pp.create_switch(net, remote_bus, add_line(net, 0, remote_bus), "l", closed=False)
    pp.create_impedance(net, 1, remote_bus, 0.02, 0.3, 50, rtf_pu=0.03, xtf_pu=0.33, bf_pu=0.01)

    lv_bus = pp.create_bus(net, 20)
    taps = {"tap_neutral": 0, "tap_step_percent": 1.5, "tap_changer_type": "Ratio"}
    for side, extra in (("hv", {"parallel": 2}), ("lv", {"tap_step_degree": 20}), ("hv", {})):
        trafo = pp.create_transformer_from_parameters(
            net,
            remote_bus,
            lv_bus,
            25,
            115,
            21,
            0.3,
            12,
            15,
            0.2,
            150,
            side,
            tap_pos=2,
            **taps,
            **extra,
        )
    pp.create_switch(net, lv_bus, trafo, "t", closed=False)
    mv, lv = add_trafo3w(net, busbar, shift_lv_degree=150, tap_side="mv", tap_pos=-1, **taps)

    pp.create_load(net, lv_bus, 12, 3, scaling=0.5, const_z_p_percent=30, const_i_q_percent=50)
    pp.create_sgen(net, mv, 2, 0.5, scaling=0.8, type="PV")
    pp.create_load(net, isolated_bus, 5)
    pp.create_motor(net, mv, 4, 0.8, efficiency_percent=90, loading_percent=75)
    pp.create_storage(net, lv, -3, 10, q_mvar=1)
    pp.create_asymmetric_load(net, lv, 1, 2, 3, 0.1, 0.2, 0.3)
    pp.create_asymmetric_sgen(net, mv, 0.5, 0.2, 0.1)
    pp.create_shunt(net, busbar, -4, 0.2, vn_kv=100, step=2, max_step=3)
    pp.create_ward(net, remote_bus, 2, 1, 0.5, 0.3)
    pp.create_xward(net, remote_bus, 1, 0.5, 0.2, 0.1, 3, 40, 1.01)
    pp.create_dcline(net, radial_bus, remote_bus, 10, 2, 0.1, 1.0, 0.99)
    return net


def make_all_elements_net():
    """Return a net with every element type that gridplug supports."""
    return copy.deepcopy(_build_all_elements_net())
