"""Batched AC solutions after the contingencies of a grid."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gridplug.common.arrays import Bools, Floats, Ints, sum_by_group
from gridplug.grid import Contingency, State, compute_pickup_weights
from gridplug.powerflow import columns as col
from gridplug.powerflow import contingency_kernels as kernels
from gridplug.powerflow.ac import AcPowerFlow
from gridplug.powerflow.ac_model import sort_into_tiers
from gridplug.powerflow.lanes import LANE_COUNT, allocate_lanes
from gridplug.powerflow.settings import PowerFlowSettings
from gridplug.powerflow.solver import PowerFlowSolver
from gridplug.powerflow.workspace import Model, Workspace, allocate_workspace

_TOLERANCE_MVA = 1e-5
_MAX_VALUES_PER_BLOCK = 2**19


class ContingencyResults(NamedTuple):
    """One row for each outage. The arrays by bus, branch or unit are NaN unless it converged."""

    outages: Ints
    """Indices into `grid.contingencies`, or -1 for the intact grid."""
    converged: Bools
    vm_pu: Floats
    """NaN at de-energized buses."""
    flow_mva: Floats
    """The flow of each branch, on the scale of its rating."""
    p_mw: Floats
    """The output of each unit: 0 if it is lost. Excludes `imbalance_mw`."""
    q_mvar: Floats
    imbalance_mw: Floats
    """The deficit (positive) or surplus that the units of an island cannot pick up."""
    lost_load_mw: Floats
    lost_output_mw: Floats
    va_rad: Floats
    """This field and the following ones have no columns in the results of `solve_blocks`."""
    at_limit: Floats
    """By bus: -1 at the lower reactive limit of its units, 1 at the upper one, otherwise 0."""
    island: Ints
    """By bus, a label of the buses that share a distributed slack. -1 if it is de-energized."""
    participation: Floats
    """The derivative of each unit's output by that slack. Not valid beside a fixed-angle slack."""


class ContingencySolver:
    """Solves a base case and then its outages. Reuses its setup from one state to the next."""

    def __init__(self, settings: PowerFlowSettings) -> None:
        self._solver = PowerFlowSolver(settings.model_copy(update={"power_flow": "ac"}))
        self._solved: State | None = None
        self._model: Model | None = None
        self._setup: _TopologySetup | None = None

    @property
    def power_flow(self) -> AcPowerFlow:
        """The model of the last `solve_state` call."""
        assert isinstance(self._solver.model, AcPowerFlow)
        return self._solver.model

    def solve_state(self, state: State) -> State:
        """Solve the intact grid from the set-points of `state`, as the base case of the outages."""
        state.grid.raise_if_unmodeled("the AC contingency check")
        self._solved, self._model = self._solver.solve_state(state), None
        return self._solved

    def discard_warm_start(self) -> None:
        """Make the next `solve_state` independent of earlier ones."""
        if self._solver.model:
            self.power_flow.warm_start = None

    def solve_outages(self, outages: Sequence[int] | Ints) -> ContingencyResults:
        """Return all fields for `outages`: indices into `grid.contingencies`, or -1 for none."""
        return self._solve_block(np.asarray(outages, np.int64), is_detailed=True)

    def solve_blocks(self, outages: Sequence[int] | Ints) -> Iterator[ContingencyResults]:
        """Yield the results of `outages` in consecutive blocks of bounded size, without details."""
        work, indices = self.power_flow.work, np.asarray(outages, np.int64)
        row_count = max(_MAX_VALUES_PER_BLOCK // (len(work.buses) + len(work.branches)), LANE_COUNT)
        for start in range(0, len(indices), row_count):
            yield self._solve_block(indices[start : start + row_count], is_detailed=False)

    def list_effective_outages(self) -> Ints:
        """Return the indices of the contingencies that remove an element that is in service."""
        solved = self._get_solved_state()
        starts, elements = _flatten_contingencies(_ContingencyKey.from_state(solved))
        counts = np.append(0, np.concatenate([solved.branch_on, solved.unit_on])[elements].cumsum())
        return np.flatnonzero(counts[starts[1:]] > counts[starts[:-1]])

    def _get_solved_state(self) -> State:
        if self._solved is None or self._solved.status != "ok":
            raise ValueError("outages need a base case for which solve_state has converged")
        return self._solved

    def _solve_block(self, outages: Ints, is_detailed: bool) -> ContingencyResults:
        solved, power_flow = self._get_solved_state(), self.power_flow
        grid, row_count = solved.grid, len(outages)
        starts, elements = _flatten_contingencies(_ContingencyKey.from_state(solved))
        if row_count and not -1 <= outages.min() <= outages.max() < len(starts) - 2:
            raise ValueError(f"outages must be from -1 to {len(starts) - 3}")
        if self._setup is None or self._setup.base_model is not power_flow.model:
            self._setup = _TopologySetup(power_flow, solved)
        setup = self._setup
        model = self._model = self._model or setup.build_model(solved)
        bus_count, unit_count = len(grid.buses), len(grid.units)
        results = kernels.OutageResults(
            summary=np.empty((row_count, kernels.SUMMARY_COLUMN_COUNT)),
            vm=np.empty((row_count, bus_count)),
            flow=np.empty((row_count, len(grid.branches))),
            unit_output=np.empty((row_count, 2, unit_count)),
            bus_details=np.empty((row_count, 3, bus_count * is_detailed)),
            participation=np.empty((row_count, unit_count * is_detailed)),
        )
        indices = outages % (len(starts) - 1)
        # Lanes iterate together, so outages of similar severity are grouped.
        flows_mw = np.append(np.abs(np.concatenate([solved.p_from_mw, solved.p_mw]))[elements], 0)
        rows = flows_mw[starts[indices]].argsort()
        for is_robust in (False, True):
            if rows.size:
                kernels.solve_outages(
                    model,
                    power_flow.work,
                    setup.tables,
                    kernels.Outages(starts, elements, setup.is_bridge),
                    setup.components,
                    np.column_stack([rows, indices[rows]]),
                    _TOLERANCE_MVA / grid.base_mva,
                    is_robust,
                    results,
                )
                rows = np.flatnonzero(results.summary[:, kernels.CONVERGED] == 0)
        for values in results[1:]:
            values[rows] = np.nan
        return _convert_results(solved, outages, results, bool(power_flow.builder.is_node.all()))


def _convert_results(
    solved: State, outages: Ints, results: kernels.OutageResults, has_no_fused_buses: bool
) -> ContingencyResults:
    base_mva, node, topology = solved.grid.base_mva, solved.grid.buses.node, solved.topology
    converged, summary_mw = results.summary[:, kernels.CONVERGED] > 0, results.summary * base_mva
    vm_pu, details = results.vm, results.bus_details
    if not has_no_fused_buses:
        vm_pu, details = vm_pu.take(node, 1), details.take(node[: details.shape[2]], 2)
    layer = details[:, 2]
    island = np.where(
        layer >= 0, topology.island[: layer.shape[1]] + layer * topology.n_islands, -1
    )
    results.unit_output[:] *= base_mva
    return ContingencyResults(
        outages=outages,
        converged=converged,
        vm_pu=vm_pu,
        flow_mva=results.flow,
        p_mw=results.unit_output[:, 0],
        q_mvar=results.unit_output[:, 1],
        imbalance_mw=np.where(
            converged, summary_mw[:, kernels.IMBALANCE], summary_mw[:, kernels.LOSSLESS_DEFICIT]
        ),
        lost_load_mw=summary_mw[:, kernels.LOST_LOAD],
        lost_output_mw=summary_mw[:, kernels.LOST_OUTPUT],
        va_rad=details[:, 0],
        at_limit=details[:, 1],
        island=island.astype(np.int64),
        participation=results.participation,
    )


class _TopologySetup:
    """The kernel arguments that stay valid as long as the model of the base case does."""

    def __init__(self, power_flow: AcPowerFlow, solved: State) -> None:
        self.base_model = model = power_flow.model
        self._bus_types, self._rounding_error_pu = (
            power_flow.bus_types,
            power_flow.rounding_error_pu,
        )
        grid, bus_types = solved.grid, self._bus_types
        branches, island_count = grid.branches, len(bus_types.reference_bus)
        self.tables: Workspace = allocate_workspace(model, island_count, allocate_lanes)
        self.is_bridge = solved.topology.dc.bridges.copy()
        from_bus, to_bus = np.ascontiguousarray(model.branch_buses.T, np.int64)
        self.components = kernels.Components(
            from_bus=from_bus,
            to_bus=to_bus,
            closed=model.admittance[1] != 0,
            reference_bus=bus_types.reference_bus,
            label=np.empty(len(grid.buses), np.int64),
            main=np.empty(island_count, np.int64),
            data=np.empty((len(grid.buses), kernels.COMPONENT_COLUMN_COUNT)),
            unit_on=np.empty(len(grid.units)),
            lane_tasks=np.empty((LANE_COUNT, 2), np.int64),
        )
        scale = solved.branch_on * grid.base_mva * 100 / branches.allowed_percent
        weights = (branches.loading_from * scale, branches.loading_to * scale)
        unit_order, tier_starts = sort_into_tiers(bus_types, is_second_tier=False)
        self._template = model._replace(
            branch_data=np.column_stack([*weights, branches.by_current]),
            unit_order=unit_order,
            tier_starts=tier_starts,
        )

    def build_model(self, solved: State) -> Model:
        """Return the model in which units pick up from their outputs in `solved`, within limits."""
        bus_types, base_mva = self._bus_types, solved.grid.base_mva
        data, bus_data = self.base_model.unit_data.copy(), self.base_model.bus_data.copy()
        bus_data[:, col.ERROR_SCALE] = 1 / (1 + self._rounding_error_pu * base_mva / _TOLERANCE_MVA)
        weight = compute_pickup_weights(solved.grid, bus_types.unit_on)
        island_weight = sum_by_group(bus_types.unit_island, weight, len(bus_types.reference_bus))
        # In an island without governors, the voltage-controlling units respond equally.
        is_fallback = (island_weight == 0)[bus_types.unit_island] & bus_types.unit_on
        weight = weight + is_fallback * data[:, col.CONTROLS_VOLTAGE]
        data[:, col.UP_WEIGHT] = data[:, col.DOWN_WEIGHT] = weight
        data[:, col.P_SET], data[:, col.TAKES_OVERFLOW] = solved.p_mw / base_mva, 0.0
        margins_mw = np.maximum([solved.p_max_mw - solved.p_mw, solved.p_mw - solved.p_min_mw], 0.0)
        data[:, col.UP_MARGIN], data[:, col.DOWN_MARGIN] = np.where(
            weight, margins_mw / base_mva, 0
        )
        return self._template._replace(unit_data=data, bus_data=bus_data)


class _ContingencyKey:
    """A cache key that compares a contingency list by identity, because hashing it is slow."""

    def __init__(self, contingencies: Sequence[Contingency], branch_count: int) -> None:
        self.contingencies, self.branch_count = contingencies, branch_count

    @classmethod
    def from_state(cls, state: State) -> "_ContingencyKey":
        return cls(state.grid.contingencies, len(state.grid.branches))

    def __hash__(self) -> int:
        return hash((id(self.contingencies), self.branch_count))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ContingencyKey) and other.contingencies is self.contingencies


@lru_cache(maxsize=4)
def _flatten_contingencies(key: _ContingencyKey) -> tuple[Ints, Ints]:
    """Return `Outages.starts` and `Outages.elements`. A last, empty outage is the intact grid."""
    element_lists = [
        [*branches, *(key.branch_count + unit for unit in units)]
        for _, branches, units in key.contingencies
    ]
    elements = np.array([index for indices in element_lists for index in indices], np.int64)
    return np.cumsum([0, *map(len, element_lists), 0]), elements
