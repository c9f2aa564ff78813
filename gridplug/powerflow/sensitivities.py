"""First-order sensitivities of solved AC power flows, by one adjoint solve for each quantity."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from gridplug.common.arrays import Bools, Complexes, Floats, Ints
from gridplug.common.jit import compile_unchecked_fma
from gridplug.grid.tables import Branches
from gridplug.powerflow.admittance import Network
from gridplug.powerflow.block_lu import SparsityPattern, factorize_blocks, substitute_blocks


class Quantity(IntEnum):
    FLOW = 0
    """A branch's apparent power or current at its more loaded end, times its loading factor."""
    VOLTAGE = 1
    ACTIVE_OUTPUT = 2
    """The output of the slack units at a bus."""
    REACTIVE_OUTPUT = 3
    """The output of the units that regulate a bus."""
    IMBALANCE = 4
    """The generation that the island of a bus lacks, if no unit responds."""


class SolvedCases(NamedTuple):
    """Power flow solutions on one network. Each array has one row for each case."""

    is_opened: Bools
    """By branch, whether the case opens it."""
    vm_pu: Floats
    """NaN at a bus that is de-energized, or fused to another."""
    va_rad: Floats
    island: Ints
    is_regulated: Bools
    is_slack: Bools
    """By bus, whether a unit holds its angle and supplies its mismatch."""
    participation: Floats
    """By bus, its fraction of the mismatch of an island that has no slack bus."""
    is_reference: Bools
    """By bus, whether it receives the mismatch of its island if no unit participates."""


class Sensitivities(NamedTuple):
    """Derivatives in per unit, with one row for each quantity and one column for each bus."""

    by_injection: Complexes
    """By active (real part) and reactive (imaginary part) injection."""
    by_voltage: Floats
    """By the set-point of a regulated bus."""


class _Jacobians(NamedTuple):
    is_opened: Bools
    voltage: Complexes
    is_free: Bools
    is_balancing: Bools
    """The one bus of an island without a slack bus whose angle is held."""
    imbalance: Complexes
    """Output: the adjoint of the mismatch at the balancing buses."""


def compute_sensitivities(
    pattern: SparsityPattern,
    network: Network,
    branches: Branches,
    load: Complexes,
    cases: SolvedCases,
    requests: Ints,
) -> Sensitivities:
    """Return the derivatives of `requests`, whose rows are (case, `Quantity`, bus or branch).

    They must be sorted by case. `load` is each bus's demand in per unit, as coefficients of
    (1, vm, vm**2).
    """
    case, quantity, element = requests.T
    is_live = ~np.isnan(cases.vm_pu)
    vm = np.where(is_live, cases.vm_pu, 1.0)
    voltage = vm * np.exp(1j * np.where(is_live, cases.va_rad, 0.0))
    # Each entry is the derivative by the angle (real part) and by the log magnitude (imaginary).
    adjoint = np.zeros((len(requests), vm.shape[1]), complex)
    rows = np.flatnonzero(quantity == Quantity.FLOW)
    _add_flow_gradients(adjoint, rows, network, branches, voltage, case[rows], element[rows])
    rows = np.flatnonzero(quantity == Quantity.VOLTAGE)
    adjoint[rows, element[rows]] = 1j * vm[case[rows], element[rows]]

    is_free = np.stack([is_live & ~cases.is_slack, is_live & ~cases.is_regulated], axis=2)
    balancing_bus = np.full(vm.shape, -1)
    for mask, has_no_slack in (
        (is_live, True),
        (cases.is_reference, True),
        (cases.is_slack, False),
    ):
        indices, buses = np.nonzero(mask & is_live)
        balancing_bus[indices, cases.island[indices, buses]] = buses if has_no_slack else -1
    indices, islands = np.nonzero(balancing_bus >= 0)
    is_free[indices, balancing_bus[indices, islands], 0] = False

    is_output = (quantity == Quantity.ACTIVE_OUTPUT) | (quantity == Quantity.REACTIVE_OUTPUT)
    direction = np.where(quantity == Quantity.REACTIVE_OUTPUT, 1j, 1.0)
    imbalance = np.zeros(vm.shape, complex)
    is_balancing = is_live & ~cases.is_slack & ~is_free[..., 0]
    _solve_adjoints(
        pattern,
        network,
        load,
        _Jacobians(cases.is_opened, voltage, is_free, is_balancing, imbalance),
        np.searchsorted(case, np.arange(len(vm) + 1)),
        np.where(is_output, element, -1),
        direction,
        adjoint,
    )

    # The adjoint of a held angle is no sensitivity to injection.
    imbalance.real = np.where(is_free[..., 0], imbalance.real, -1.0)
    adjoint.real *= is_free[case, :, 0]
    bus = np.where(quantity == Quantity.FLOW, network.from_bus.take(element, mode="clip"), element)
    island = cases.island[case, bus]
    in_island = (cases.island[case] == island[:, None]) & is_live[case]
    imbalance = imbalance[case] * (in_island & (balancing_bus[case, island] >= 0)[:, None])
    rows = np.flatnonzero(is_output)
    adjoint.real[rows, element[rows]] -= direction[rows].real
    participation = cases.participation[case]
    response, gain = (np.einsum("ij,ij->i", a.real, participation) for a in (adjoint, imbalance))
    factor = np.divide(-response, gain, out=np.zeros(len(gain)), where=gain != 0)
    adjoint += np.where(quantity == Quantity.IMBALANCE, 1.0, factor)[:, None] * imbalance
    adjoint *= in_island
    by_voltage = adjoint.imag * (cases.is_regulated / vm)[case]
    adjoint.imag *= is_free[case, :, 1]
    adjoint.imag[rows, element[rows]] -= direction[rows].imag
    return Sensitivities(adjoint, by_voltage)


def _add_flow_gradients(
    gradients: Complexes,
    rows: Ints,
    network: Network,
    branches: Branches,
    voltage: Complexes,
    case: Ints,
    branch: Ints,
) -> None:
    buses = np.array([network.from_bus[branch], network.to_bus[branch]])
    v, by_power = voltage[case, buses], ~branches.by_current[branch]
    own = np.array([network.y_ff[branch], network.y_tt[branch]]) * v
    mutual = np.array([network.y_ft[branch], network.y_tf[branch]]) * v[::-1]
    flow = np.abs(own + mutual) * np.where(by_power, np.abs(v), 1.0)
    flow *= [branches.loading_from[branch], branches.loading_to[branch]]
    end, columns = flow.argmax(axis=0), np.arange(len(branch))
    flow, own, mutual = flow[end, columns], own[end, columns], mutual[end, columns]
    # The derivative of log(current) by log(far voltage) is `ratio`, and by the near one 1 - ratio.
    ratio = np.divide(mutual, own + mutual, out=np.zeros_like(own), where=flow > 0)
    gradients[rows, buses[end, columns]] += 1j * flow * (1 - ratio + by_power)
    gradients[rows, buses[1 - end, columns]] += 1j * flow * ratio


@compile_unchecked_fma
def _solve_adjoints(
    pattern: SparsityPattern,
    network: Network,
    load: Complexes,
    jacobians: _Jacobians,
    starts: Ints,
    output_bus: Ints,
    direction: Complexes,
    adjoint: Complexes,
) -> None:
    """Solve the transposed Jacobian of each case for its rows of `adjoint` and its imbalance.

    A row with an `output_bus` first receives the gradient of that bus's power along `direction`.
    A held variable has an identity row, so its entry is the derivative by its set-point.
    """
    bus_count, branch_count = len(load), len(network.from_bus)
    blocks = np.empty((bus_count + 2 * len(pattern.indices), 4))
    has_output_row = np.zeros(bus_count, np.bool_)
    for bus in output_bus:
        has_output_row[bus] |= bus >= 0
    for case in range(len(starts) - 1):
        start, end = starts[case], starts[case + 1]
        if start == end:
            continue
        voltage, is_free = jacobians.voltage[case], jacobians.is_free[case]
        blocks.fill(0.0)
        for entry in range(bus_count + 2 * branch_count):
            mutual = own = 0j
            if entry < bus_count:
                i = j = block = np.int64(entry)
                vm = abs(voltage[i])
                own = vm * (load[i, 1] + 2 * vm * (load[i, 2] + network.y_diagonal[i].conjugate()))
                blocks[i, 0], blocks[i, 3] = 1.0 - is_free[i, 0], 1.0 - is_free[i, 1]
            else:
                branch = (entry - bus_count) // 2
                i, j = np.int64(network.from_bus[branch]), np.int64(network.to_bus[branch])
                y, y_own = network.y_ft[branch], network.y_ff[branch]
                block = np.int64(pattern.to_block[branch])
                if (entry - bus_count) % 2:
                    i, j, y, y_own = j, i, network.y_tf[branch], network.y_tt[branch]
                    block = np.int64(pattern.from_block[branch])
                if jacobians.is_opened[case, branch]:
                    own = -2 * abs(voltage[i]) ** 2 * y_own.conjugate()
                else:
                    mutual = voltage[i] * (y * voltage[j]).conjugate()
            for is_own in range(2):
                column, target = (i, i) if is_own else (j, block)
                by_angle, by_vm = (1j * mutual, mutual + own) if is_own else (-1j * mutual, mutual)
                if is_free[i, 0]:
                    blocks[target, 0] += by_angle.real
                    blocks[target, 2] += by_vm.real
                elif jacobians.is_balancing[case, i]:
                    jacobians.imbalance[case, column] += complex(by_angle.real, by_vm.real)
                if is_free[i, 1]:
                    blocks[target, 1] += by_angle.imag
                    blocks[target, 3] += by_vm.imag
                for row in range(start, end if has_output_row[i] else start):
                    if output_bus[row] == i:
                        turn = direction[row].conjugate()
                        adjoint[row, column] += complex((by_angle * turn).real, (by_vm * turn).real)
        factorize_blocks(pattern, blocks)
        for row in range(start, end + 1):
            vector = adjoint[row] if row < end else jacobians.imbalance[case]
            substitute_blocks(pattern, blocks, vector.view(np.float64).reshape(bus_count, 2))
