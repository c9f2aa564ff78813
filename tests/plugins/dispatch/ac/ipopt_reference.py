"""An independent reference: the AC optimal power flow and its N-1 extensive form, in Ipopt.

It shares only the grid's tables with the plugin. It handles one island without fused buses, with
polynomial costs, constant-power loads and apparent-power ratings.
"""

import casadi as ca
import numpy as np
from scipy.sparse import coo_array, csc_matrix
from scipy.sparse.csgraph import connected_components

WARM_OPTIONS = {
    "warm_start_init_point": "yes",
    "mu_init": 1e-5,
    "warm_start_bound_push": 1e-6,
    "warm_start_slack_bound_push": 1e-6,
    "warm_start_mult_bound_push": 1e-6,
}


def build_incidence(buses, bus_count):
    ones = np.ones(len(buses))
    return ca.DM(csc_matrix((ones, (buses, np.arange(len(buses)))), (bus_count, len(buses))))


def clip_smoothly(value, low, high, width):
    def compute_ramp(x):
        return (x + ca.sqrt(x * x + width * width)) / 2

    return value + compute_ramp(low - value) - compute_ramp(value - high)


class IpoptReference:
    """The problem of `state`, with the bus loads and a smoothing width as parameters.

    After an outage, units pick up in proportion to capacity up to their limits, and hold their
    voltage up to their reactive limits. Both limits are smoothed, and `solve` shrinks the width.
    """

    def __init__(self, state, outages=(), options=()):
        self._state, grid = state, state.grid
        self._has_outages, self._variables, self._constraints = bool(outages), [], []
        self._units = units = np.flatnonzero(state.unit_on)
        base, bus_count, table = grid.base_mva, len(grid.buses), grid.units
        self._load, self._width = ca.SX.sym("load", bus_count, 2), ca.SX.sym("width")
        self._p_limits = state.p_min_mw[units] / base, state.p_max_mw[units] / base
        self._q_limits = table.q_min_mvar[units] / base, table.q_max_mvar[units] / base
        self._p = self._add_variable(*self._p_limits, np.mean(self._p_limits, axis=0))
        q = self._add_variable(*self._q_limits, 0.0)
        limits_pu = grid.buses.vm_min_pu, grid.buses.vm_max_pu
        everywhere = np.ones(bus_count, bool)
        self._vm = self._add_network(state.branch_on, everywhere, self._p, q, limits_pu, False)
        for outage in outages:
            self._add_outage(grid.contingencies[outage])
        p_mw, costs = self._p * base, table.costs
        cost = ca.dot(costs.quadratic[units], p_mw**2) + ca.dot(costs.slopes[units, 0], p_mw)
        x, self._low, self._high, self._start = zip(*self._variables, strict=True)
        g, self._g_low, self._g_high = zip(*self._constraints, strict=True)
        self._problem = {
            "x": ca.vertcat(*x),
            "p": ca.vertcat(ca.vec(self._load), self._width),
            "f": cost + costs.intercepts[units, 0].sum(),
            "g": ca.vertcat(*g),
        }
        self._bounds = {
            name: ca.DM(np.concatenate(values))
            for name, values in zip(
                ("lbx", "ubx", "lbg", "ubg"),
                (self._low, self._high, self._g_low, self._g_high),
                strict=True,
            )
        }
        self.solver = self.build_solver(dict(options))

    def build_solver(self, options):
        ipopt = {"print_level": 0, "sb": "yes", "tol": 1e-6, "max_iter": 500, **options}
        return ca.nlpsol("opf", "ipopt", self._problem, {"ipopt": ipopt, "print_time": False})

    def solve(self, state=None, previous=None, solver=None):
        """Return Ipopt's result for the loads of `state`, or None if it fails."""
        state, solver = state or self._state, solver or self.solver
        grid = state.grid
        load = [
            np.bincount(grid.loads.bus, values, len(grid.buses)) / grid.base_mva
            for values in (state.load_mw, state.load_mvar)
        ]
        start = {"x0": np.concatenate(self._start)}
        for width in (1e-1, 1e-2, 1e-3, 1e-4) if self._has_outages else (0.0,):
            if previous is not None:
                start = {f"{name}0": previous[name] for name in ("x", "lam_x", "lam_g")}
            previous = solver(p=np.concatenate([*load, [width]]), **self._bounds, **start)
        return previous if solver.stats()["success"] else None

    def get_lmps(self, result):
        grid = self._state.grid
        return result["lam_g"].full()[: len(grid.buses), 0] / grid.base_mva

    def _add_variable(self, low, high, start):
        variable = ca.SX.sym("x", len(low))
        self._variables.append((variable, low, high, np.broadcast_to(start, len(low))))
        return variable

    def _add_constraint(self, value, low, high):
        count = value.numel()
        self._constraints.append((value, np.broadcast_to(low, count), np.broadcast_to(high, count)))

    def _add_network(self, branch_on, is_live, p, q, limits_pu, is_outage):
        grid, bus_count = self._state.grid, len(is_live)
        branches, buses, base = grid.branches, grid.buses, grid.base_mva
        is_fixed = ~is_live
        unit_buses = grid.units.bus[self._units]
        is_fixed[unit_buses[is_live[unit_buses]][0]] = True
        va = self._add_variable(np.where(is_fixed, 0, -np.inf), np.where(is_fixed, 0, np.inf), 0.0)
        vm = self._add_variable(*(np.where(is_live, limit, 1.0) for limit in limits_pu), 1.0)
        closed = np.flatnonzero(branch_on & is_live[branches.from_bus])
        ends = branches.from_bus[closed], branches.to_bus[closed]
        series = 1 / (branches.r_pu + 1j * branches.x_pu)[closed]
        ratio = (branches.tap * np.exp(1j * np.radians(branches.shift_deg)))[closed]
        own = (
            (series + branches.shunt_from_pu[closed]) / abs(ratio) ** 2,
            series + branches.shunt_to_pu[closed],
        )
        mutual = -series / ratio.conj(), -series / ratio
        to_bus = build_incidence(unit_buses, bus_count)
        p_balance = self._load[:, 0] + buses.shunt_mw / base * vm**2 - to_bus @ p
        q_balance = self._load[:, 1] + buses.shunt_mvar / base * vm**2 - to_bus @ q
        angle, flows = va[ends[0]] - va[ends[1]], []
        product = vm[ends[0]] * vm[ends[1]]
        cos, sin = product * ca.cos(angle), product * ca.sin(angle)
        for bus, y, y_mutual, sign in zip(ends, own, mutual, (1, -1), strict=True):
            p_flow = y.real * vm[bus] ** 2 + y_mutual.real * cos + sign * y_mutual.imag * sin
            q_flow = -y.imag * vm[bus] ** 2 - y_mutual.imag * cos + sign * y_mutual.real * sin
            p_balance += build_incidence(bus, bus_count) @ p_flow
            q_balance += build_incidence(bus, bus_count) @ q_flow
            flows.append(p_flow**2 + q_flow**2)
        for balance in (p_balance, q_balance):
            self._add_constraint(balance[np.flatnonzero(is_live)], 0.0, 0.0)
        rating = branches.limits_mva[is_outage][closed] / base
        for flow in flows:
            self._add_constraint(flow, -np.inf, rating**2)
        if not is_outage:
            limits_deg = branches.angle_min_deg[closed], branches.angle_max_deg[closed]
            self._add_constraint(angle, *np.radians(limits_deg))
        return vm

    def _add_outage(self, contingency):
        grid, units = self._state.grid, self._units
        branch_on, unit_bus = self._state.branch_on.copy(), grid.units.bus[units]
        branch_on[list(contingency.branches)] = False
        edges = grid.branches.from_bus[branch_on], grid.branches.to_bus[branch_on]
        graph = coo_array((np.ones(len(edges[0])), edges), shape=(len(grid.buses),) * 2)
        labels = connected_components(graph, directed=False)[1]
        is_live = labels == np.bincount(labels).argmax()
        is_running = is_live[unit_bus] & ~np.isin(units, contingency.units)
        pickup = self._add_variable(np.array([-np.inf]), np.array([np.inf]), 0.0)
        weight = self._p_limits[1] / self._p_limits[1].sum()
        p = clip_smoothly(self._p + weight * pickup, *self._p_limits, self._width)
        is_reference = grid.units.reference[units]
        q = self._add_variable(
            np.where(is_running, np.where(is_reference, self._q_limits[0], -np.inf), 0.0),
            np.where(is_running, np.where(is_reference, self._q_limits[1], np.inf), 0.0),
            0.0,
        )
        limits_pu = grid.buses.emergency_min_pu, grid.buses.emergency_max_pu
        vm = self._add_network(branch_on, is_live, p * (1.0 * is_running), q, limits_pu, True)
        error = 10 * (self._vm[unit_bus] - vm[unit_bus])
        switching = clip_smoothly(q + error, *self._q_limits, self._width) - q
        control = error * (1.0 * is_reference) + switching * (1.0 - is_reference)
        self._add_constraint(control[np.flatnonzero(is_running)], 0.0, 0.0)
