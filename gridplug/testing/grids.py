"""Small grids whose solutions can be calculated by hand."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from gridplug.grid import Branches, Buses, CostCurve, Costs, Grid, Loads, Units


def make_grid(
    branches: Sequence[tuple[int, int, float, float]],
    units: Sequence[tuple[int, float, float | CostCurve]],
    loads: Mapping[int, float],
    name: str = "test grid",
) -> Grid:
    """Build a lossless grid, with ids as in a MATPOWER file.

    Each branch is `(from bus, to bus, x_pu, rating_mva)`, each unit `(bus, p_max_mw, cost)` with a
    cost in $/MWh or a `CostCurve`, and `loads` maps buses to MW. The first unit is the reference.
    """
    terminals = {bus for branch in branches for bus in branch[:2]}
    bus_numbers = sorted(terminals | {unit[0] for unit in units} | set(loads))
    branch_data = np.array(branches, float).reshape(-1, 4)
    return Grid(
        name=name,
        buses=Buses(ids=tuple(f"bus:{number}" for number in bus_numbers)),
        branches=Branches(
            ids=tuple(f"branch:{index + 1}" for index in range(len(branch_data))),
            from_bus=np.searchsorted(bus_numbers, branch_data[:, 0]),
            to_bus=np.searchsorted(bus_numbers, branch_data[:, 1]),
            x_pu=branch_data[:, 2],
            rating_mva=branch_data[:, 3],
        ),
        units=Units(
            ids=tuple(f"gen:{index + 1}" for index in range(len(units))),
            bus=np.searchsorted(bus_numbers, [unit[0] for unit in units]),
            p_max_mw=np.array([unit[1] for unit in units], float),
            costs=Costs.from_curves(
                [
                    cost if isinstance(cost, CostCurve) else CostCurve((cost,))
                    for _, _, cost in units
                ]
            ),
            reference=np.arange(len(units)) == 0,
        ),
        loads=Loads(
            ids=tuple(f"load:{number}" for number in loads),
            bus=np.searchsorted(bus_numbers, list(loads)),
            p_mw=np.array(list(loads.values()), float),
        ),
    )


def triangle() -> Grid:
    """Build three buses joined by identical 100 MW lines.

    200 MW units cost 10 $/MWh at bus 1 and 30 $/MWh at bus 2. Bus 3 has 150 MW of load. An N-1
    secure dispatch exists only for a load of up to 100 MW.
    """
    lines = [(1, 2, 0.1, 100.0), (1, 3, 0.1, 100.0), (2, 3, 0.1, 100.0)]
    return make_grid(lines, [(1, 200.0, 10.0), (2, 200.0, 30.0)], {3: 150.0}, "triangle")


def five_bus() -> Grid:
    """Build a meshed grid with 500 MW of load, and commitment, reliability and dynamic data.

    `gen:1` to `gen:4` total 1,000 MW, in order of increasing cost, and `gen:5` is 60 MW of wind.
    N-1 limits bind before base-case limits. `branch:6` is the only connection of bus 5, which has
    a unit and a load, so its outage creates two islands.
    """
    lines = [
        (1, 2, 0.03, 260.0),
        (1, 3, 0.05, 220.0),
        (2, 3, 0.04, 200.0),
        (2, 4, 0.05, 200.0),
        (3, 4, 0.04, 200.0),
        (4, 5, 0.03, 150.0),
    ]
    unit_data: list[tuple[int, float, float | CostCurve]] = [
        (1, 350.0, CostCurve.from_polynomial(300, 15, 0.005)),
        (2, 250.0, CostCurve.from_polynomial(200, 24, 0.01)),
        (3, 250.0, CostCurve.from_polynomial(150, 35, 0.01)),
        (5, 150.0, CostCurve.from_polynomial(50, 60)),
        (4, 60.0, 0.0),
    ]
    grid = make_grid(lines, unit_data, {2: 100.0, 3: 200.0, 4: 150.0, 5: 50.0}, "five_bus")
    is_wind = np.arange(5) == 4
    units = replace(
        grid.units,
        p_mw=np.array([200.0, 140.0, 80.0, 20.0, 60.0]),
        p_min_mw=np.array([60.0, 40.0, 30.0, 10.0, 0.0]),
        renewable=is_wind,
        synchronous=~is_wind,
        vm_set_pu=np.where(is_wind, np.nan, 1.0),
        ramp_mw_per_min=np.array([4.0, 5.0, 8.0, 15.0, np.inf]),
        startup_cost=np.array([4000.0, 2000.0, 800.0, 100.0, 0.0]),
        min_up_h=np.array([4.0, 3.0, 1.0, 1.0, 0.0]),
        min_down_h=np.array([3.0, 2.0, 1.0, 1.0, 0.0]),
        mttf_h=np.array([1150.0, 950.0, 950.0, 450.0, np.nan]),
        mttr_h=np.array([100.0, 50.0, 50.0, 50.0, np.nan]),
        sn_mva=grid.units.p_max_mw / 0.85,
        inertia_s=np.array([4.0, 5.0, 5.0, 4.0, np.nan]),
        droop_pu=np.where(is_wind, np.nan, 0.05),
    )
    return grid.replace(units=units, branches=replace(grid.branches, outages_per_year=np.ones(6)))
