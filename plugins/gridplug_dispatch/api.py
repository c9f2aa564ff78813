"""Standalone dispatch functions that return pandas objects."""

from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from gridplug import Grid, InputError, State
from gridplug.common.arrays import Floats
from gridplug.common.settings import validate_settings
from gridplug.io.state_builder import ContingencySource, build_state
from gridplug_dispatch.ac.batch import solve_ac_load_cases
from gridplug_dispatch.ac.dispatcher import AcDispatcher
from gridplug_dispatch.ac.predictor import AcPredictor, load_dispatch_model, require_dc_model
from gridplug_dispatch.ac.security_loop import StartPoint
from gridplug_dispatch.ac.solution import VIOLATION_COLUMNS, AcSolution
from gridplug_dispatch.batch import BatchSolution, solve_load_cases
from gridplug_dispatch.dispatcher import Dispatcher
from gridplug_dispatch.price_components import select_scarcity_price
from gridplug_dispatch.settings import DispatchSettings
from gridplug_dispatch.solution import (
    BINDING_COLUMNS,
    DEFICIT_COLUMNS,
    OVERLOAD_COLUMNS,
    Solution,
    Status,
)
from gridplug_dispatch.surrogate.predictor import DispatchPredictor


class DispatchResult:
    """The result of `solve`. Each Series is indexed by element id."""

    def __init__(self, solution: AcSolution | Solution, disconnected_mw: Floats) -> None:
        self._solution = solution
        self._grid = solution.state.grid
        self._disconnected_mw = disconnected_mw
        self.status: Status = "short" if disconnected_mw.any() else solution.status
        self.energy_cost = solution.energy_cost
        """Generation cost in $/h, excluding penalties."""
        self.iterations = solution.iterations

    def __repr__(self) -> str:
        return f"<Dispatch of {self._grid.name}: {self.status}, {self.energy_cost:,.2f} $/h>"

    @cached_property
    def p_mw(self) -> pd.Series:
        """Set-point of each unit. In AC, the sum includes losses."""
        return pd.Series(self._solution.p_mw, self._grid.units.ids, name="p_mw")

    @cached_property
    def state(self) -> State:
        """The AC power flow at the set-points, which `check_security` accepts. Only in AC."""
        return self._get_ac_solution("state").check.solved

    @cached_property
    def vm_set_pu(self) -> pd.Series:
        """Voltage set-point of each unit; NaN if it does not control voltage. Only in AC."""
        vm_set_pu = self._get_ac_solution("vm_set_pu").check.solved.vm_set_pu
        return pd.Series(vm_set_pu, self._grid.units.ids, name="vm_set_pu")

    @cached_property
    def q_mvar(self) -> pd.Series:
        """Reactive output of each unit. Only in AC."""
        q_mvar = self._get_ac_solution("q_mvar").check.solved.q_mvar
        return pd.Series(q_mvar, self._grid.units.ids, name="q_mvar")

    @cached_property
    def vm_pu(self) -> pd.Series:
        """Voltage magnitude of each bus. Only in AC."""
        vm_pu = self._get_ac_solution("vm_pu").check.solved.vm_pu
        return pd.Series(vm_pu, self._grid.buses.ids, name="vm_pu")

    @cached_property
    def violations(self) -> pd.DataFrame:
        """The violations that the AC check finds, by outage and element. Only in AC."""
        records = self._get_ac_solution("violations").list_violations()
        return pd.DataFrame(records, columns=list(VIOLATION_COLUMNS))

    def _get_ac_solution(self, name: str) -> AcSolution:
        if not isinstance(self._solution, AcSolution):
            raise AttributeError(f'a DC dispatch has no {name}; call solve(..., network="ac")')
        return self._solution

    @cached_property
    def lmp(self) -> pd.Series:
        """Locational marginal price of each bus in $/MWh; NaN where no unit sets a price."""
        return pd.Series(self._solution.lmp, self._grid.buses.ids, name="lmp")

    @cached_property
    def lmp_energy(self) -> pd.Series:
        """The demand-weighted mean LMP of the bus's island, in $/MWh."""
        return pd.Series(self._solution.prices.energy, self._grid.buses.ids, name="lmp_energy")

    @cached_property
    def lmp_loss(self) -> pd.Series:
        """The cost of marginal losses in $/MWh, which is 0 in the DC model."""
        return pd.Series(self._solution.prices.loss, self._grid.buses.ids, name="lmp_loss")

    @cached_property
    def lmp_congestion(self) -> pd.Series:
        """`lmp` minus `lmp_energy` and `lmp_loss`, in $/MWh."""
        congestion = self._solution.prices.congestion
        return pd.Series(congestion, self._grid.buses.ids, name="lmp_congestion")

    @cached_property
    def p_from_mw(self) -> pd.Series:
        """Active power at the from end of each branch."""
        return pd.Series(self._solution.flows_mw, self._grid.branches.ids, name="p_from_mw")

    @cached_property
    def shed_mw(self) -> pd.Series:
        """Unserved demand of each load, whether shed or disconnected from all units."""
        shed_mw = self._solution.shed_mw
        shed_mw = self._disconnected_mw + (0.0 if shed_mw is None else shed_mw)
        return pd.Series(shed_mw, self._grid.loads.ids, name="shed_mw")

    @cached_property
    def spill_mw(self) -> pd.Series:
        """Excess generation at each bus that the island cannot absorb."""
        spill_mw = self._solution.spill_mw
        return pd.Series(
            0.0 if spill_mw is None else spill_mw, self._grid.buses.ids, name="spill_mw"
        )

    @cached_property
    def overloads(self) -> pd.DataFrame:
        """Overloads by branch and outage, largest first. Outage "none" is the base case."""
        return pd.DataFrame(self._solution.list_overloads(), columns=list(OVERLOAD_COLUMNS))

    @cached_property
    def binding(self) -> pd.DataFrame:
        """Binding branch limits and their shadow prices in $/MWh."""
        return pd.DataFrame(
            self._solution.list_binding_constraints(), columns=list(BINDING_COLUMNS)
        )

    @cached_property
    def pickup_deficits(self) -> pd.DataFrame:
        """Unit outages whose lost output exceeds the margin of the other units, and the excess."""
        return pd.DataFrame(self._solution.list_pickup_deficits(), columns=list(DEFICIT_COLUMNS))

    @cached_property
    def left_out(self) -> list[str]:
        """Names of the contingencies that are excluded because they split the grid."""
        return self._solution.list_islanding_contingencies()


class BatchResult:
    """The result of `solve_batch`. Each Series and DataFrame has one row per load case."""

    def __init__(
        self,
        batch: BatchSolution,
        grid: Grid,
        index: pd.Index | None,
        disconnected_mw: Floats,
        scarcity_price: float,
    ) -> None:
        self._batch, self._grid, self._scarcity_price = batch, grid, scarcity_price
        self.p_mw = pd.DataFrame(batch.p_mw, index, list(grid.units.ids), copy=False)
        self.energy_cost = pd.Series(batch.energy_cost, index, name="energy_cost")
        self.status = pd.Series(
            np.where(disconnected_mw > 0, "short", batch.status), index, name="status"
        )
        self.overload_mw = pd.Series(batch.overload_mw, index, name="overload_mw")
        """Largest overload of each case."""
        self.shed_mw = pd.Series(batch.shed_mw + disconnected_mw, index, name="shed_mw")
        self.certified = pd.Series(batch.certified, index, name="certified")
        """Whether the predicted active set of each case was optimal without a pivot."""

    @cached_property
    def lmp(self) -> pd.DataFrame:
        """Locational marginal prices in $/MWh, cases by buses. Computed on first access."""
        lmp = np.empty((len(self.p_mw), len(self._grid.buses)))
        for indices, compute_block_lmps in self._batch.lmp_blocks:
            lmp[indices] = compute_block_lmps()
        lmp.clip(-self._scarcity_price, self._scarcity_price, out=lmp)
        return pd.DataFrame(lmp, self.p_mw.index, list(self._grid.buses.ids), copy=False)

    def __repr__(self) -> str:
        counts = ", ".join(f"{n} {status}" for status, n in self.status.value_counts().items())
        return f"<Dispatch of {len(self.status)} cases: {counts}>"


def solve(
    source: Any,
    *,
    rating_scale: float = 1.0,
    load_scale: float = 1.0,
    contingencies: ContingencySource = None,
    model: str | Path | None = None,
    scarcity_price: float | None = None,
    network: Literal["ac", "dc"] = "dc",
) -> DispatchResult:
    """Solve one security-constrained economic dispatch in the `network` model, DC or AC.

    `source` is a pandapower net, a case file or name, a `Grid` or a `State`. `rating_scale` and
    `load_scale` multiply all branch ratings and all non-fixed loads. `contingencies` is "n-1",
    "none", a CSV file or a list of `Contingency`; None uses the grid's list, which defaults to N-1.
    `model` is a file from `gridplug train`, used only for the warm start. `scarcity_price` is
    the setting of the plugin.
    """
    input_state = build_state(
        source, rating_scale=rating_scale, load_scale=load_scale, contingencies=contingencies
    )
    input_state.grid.raise_if_unmodeled("dispatch")
    state = input_state.drop_deenergized_islands()
    is_ac, scarcity_price = _is_ac_network(network), _validate_scarcity_price(scarcity_price)
    predictor = _load_predictor(model, input_state.grid)
    if not is_ac:
        require_dc_model(predictor)
    warm_start = (
        predictor.build_warm_start(state) if predictor and predictor.is_in_range(state) else None
    )
    solution: AcSolution | Solution
    if is_ac:
        solution = AcDispatcher(scarcity_price=scarcity_price).solve(state, warm_start)
    else:
        assert not isinstance(warm_start, StartPoint)
        solution = Dispatcher(scarcity_price).solve(state, warm_start)
    return DispatchResult(solution, state.unserved_mw - input_state.unserved_mw)


def solve_batch(
    source: Any,
    load_mw: pd.DataFrame | Floats,
    *,
    rating_scale: float = 1.0,
    contingencies: ContingencySource = None,
    model: str | Path | None = None,
    scarcity_price: float | None = None,
    network: Literal["ac", "dc"] = "dc",
) -> BatchResult:
    """Solve the dispatch of many load cases on one grid, to the same accuracy as `solve`.

    `load_mw` has one row per case. It is an array with one column per load, or a DataFrame whose
    columns are load ids; loads without a column keep their case values. The other parameters are
    those of `solve`.
    """
    state = build_state(
        source, rating_scale=rating_scale, contingencies=contingencies
    ).drop_deenergized_islands()
    grid, index = state.grid, load_mw.index if isinstance(load_mw, pd.DataFrame) else None
    grid.raise_if_unmodeled("dispatch")
    cases = _build_load_matrix(grid, load_mw)
    served = grid.loads.in_service & state.energized[grid.loads.bus]
    disconnected_mw = np.zeros(len(cases))
    if not served.all():
        disconnected_mw = np.maximum(cases[:, grid.loads.in_service & ~served], 0.0).sum(axis=1)
        cases = cases * served
    scarcity_price = select_scarcity_price(grid.units, _validate_scarcity_price(scarcity_price))
    predictor = _load_predictor(model, grid)
    if _is_ac_network(network):
        batch = solve_ac_load_cases(state, cases, predictor, scarcity_price)
    else:
        batch = solve_load_cases(state, cases, require_dc_model(predictor), scarcity_price)
    return BatchResult(batch, grid, index, disconnected_mw, scarcity_price)


def _is_ac_network(network: str) -> bool:
    return (
        network != "dc"
        and validate_settings(DispatchSettings, {"network": network}, "").network == "ac"
    )


def _validate_scarcity_price(price: float | None) -> float | None:
    if price is None:
        return None
    return validate_settings(DispatchSettings, {"scarcity_price": price}, "").scarcity_price


def _load_predictor(path: str | Path | None, grid: Grid) -> AcPredictor | DispatchPredictor | None:
    if path is None:
        return None
    predictor = load_dispatch_model(path)
    predictor.validate_grid(grid)
    return predictor


def _build_load_matrix(grid: Grid, load_mw: pd.DataFrame | Floats) -> Floats:
    loads = grid.loads
    if isinstance(load_mw, pd.DataFrame):
        indices = [grid.find_element(str(name), "load")[1][0] for name in load_mw.columns]
        if len(set(indices)) < len(indices):
            duplicate = next(load_index for load_index in indices if indices.count(load_index) > 1)
            raise InputError(f"load_mw has two columns for {loads.ids[duplicate]}")
        cases = np.tile(loads.p_mw, (len(load_mw), 1))
        cases[:, indices] = load_mw.to_numpy(float)
    else:
        cases = np.asarray(load_mw, float)
    if cases.ndim != 2 or cases.shape[1] != len(loads):
        raise InputError(
            f"load_mw has the shape {cases.shape}; expected one row for each case and one "
            f"column for each of the {len(loads)} loads of {grid.name}"
        )
    if not np.isfinite(cases).all():
        case, load_index = np.argwhere(~np.isfinite(cases))[0]
        raise InputError(
            f"load_mw of {loads.ids[load_index]} is {cases[case, load_index]} in row {case}"
        )
    return cases
