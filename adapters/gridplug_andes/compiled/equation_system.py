"""The residual and the Jacobian of a whole system: the network and the models' kernels."""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gridplug.common.arrays import Floats, Ints
from gridplug.dynamics.structs import Indices, Struct, compile_struct_kernel, define_struct

_PERTURBATION = 2.0**-24


@define_struct
class EquationSystem(Struct):
    """The unknowns are those of the devices, and then the angle and magnitude of each bus.

    `residual` has f or g for each unknown, and then the lower and upper bound of each limiter.
    A bus has the active and reactive power that leaves it.
    """

    size: int
    residual_size: int
    residual: Floats

    model_count: int
    models: Ints
    """Shape (models, 6): the kernel's address, the device count, the input count of a device,
    and the offsets in `parameters`, `inputs` and `outputs`."""
    parameters: Floats
    input_count: int
    inputs: Floats
    input_addresses: Indices
    output_count: int
    outputs: Floats
    perturbed_outputs: Floats
    output_addresses: Indices

    bus_count: int
    admittance_starts: Indices
    """The admittance matrix in CSR form, with the buses in the order of their unknowns."""
    admittance_columns: Indices
    admittances: Floats
    """Pairs of conductance and susceptance."""
    phasors: Floats

    jacobian_size: int
    jacobian: Floats
    """The entries in the order of the LU factors."""
    derivative_starts: Indices
    """The bounds of each input of each model in `derivative_outputs` and its positions."""
    derivative_outputs: Indices
    derivative_positions: Indices
    admittance_positions: Indices
    """By admittance, the positions of dP/d(angle) and dQ/d(angle). The magnitude's follow."""


@intrinsic
def _call_kernel(
    typing_context: Any, models: Any, model: Any, parameters: Any, inputs: Any, outputs: Any
) -> Any:
    """Call the kernel in row `model` of `models`, with the row's offsets in the three arrays."""

    def generate_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        table, index, *arrays = arguments
        row = builder.gep(table, [builder.mul(index, index.type(6))])
        fields = [builder.load(builder.gep(row, [index.type(column)])) for column in range(6)]
        pointers = [builder.gep(a, [offset]) for a, offset in zip(arrays, fields[3:], strict=True)]
        function_type = ir.FunctionType(ir.VoidType(), [index.type, *(a.type for a in arrays)])
        builder.call(
            builder.inttoptr(fields[0], function_type.as_pointer()), [fields[1], *pointers]
        )
        return context.get_dummy_value()

    return types.void(models, types.int64, parameters, inputs, outputs), generate_call


@compile_struct_kernel
def evaluate_residual(system: EquationSystem, xy: Floats) -> None:
    """Write the residual at `xy` to `system.residual`."""
    inputs, outputs, residual = system.inputs, system.outputs, system.residual
    addresses = system.input_addresses
    for index in range(system.input_count):
        inputs[index] = xy[addresses[index]]
    for model in range(system.model_count):
        _call_kernel(system.models, model, system.parameters, inputs, outputs)  # type: ignore[call-arg]
    for index in range(system.residual_size):
        residual[index] = 0.0

    first, phasors = system.size - 2 * system.bus_count, system.phasors
    for bus in range(system.bus_count):
        angle_rad, vm_pu = xy[first + 2 * bus], xy[first + 2 * bus + 1]
        real, imaginary = vm_pu * math.cos(angle_rad), vm_pu * math.sin(angle_rad)
        phasors[2 * bus], phasors[2 * bus + 1] = real, imaginary
    starts, columns, y = system.admittance_starts, system.admittance_columns, system.admittances
    for bus in range(system.bus_count):
        real = imaginary = 0.0
        for index in range(starts[bus], starts[bus + 1]):
            e, f = phasors[2 * columns[index]], phasors[2 * columns[index] + 1]
            real += y[2 * index] * e - y[2 * index + 1] * f
            imaginary += y[2 * index] * f + y[2 * index + 1] * e
        e, f = phasors[2 * bus], phasors[2 * bus + 1]
        residual[first + 2 * bus] = e * real + f * imaginary
        residual[first + 2 * bus + 1] = f * real - e * imaginary

    addresses = system.output_addresses
    for index in range(system.output_count):
        residual[addresses[index]] += outputs[index]


@compile_struct_kernel
def evaluate_jacobian(system: EquationSystem, xy: Floats) -> None:
    """Write the Jacobian at `xy`, which must be the point of the last residual.

    The devices' entries are forward differences, with one input perturbed in all devices at once.
    """
    jacobian, inputs, perturbed = system.jacobian, system.inputs, system.perturbed_outputs
    for index in range(system.jacobian_size):
        jacobian[index] = 0.0
    column = 0
    for model in range(system.model_count):
        device_count, stride = system.models[6 * model + 1], system.models[6 * model + 2]
        for first in range(system.models[6 * model + 4], system.models[6 * model + 4] + stride):
            for device in range(device_count):
                inputs[first + device * stride] += _PERTURBATION
            _call_kernel(system.models, model, system.parameters, inputs, perturbed)  # type: ignore[call-arg]
            for device in range(device_count):
                inputs[first + device * stride] = xy[
                    system.input_addresses[first + device * stride]
                ]
            for index in range(
                system.derivative_starts[column], system.derivative_starts[column + 1]
            ):
                output = system.derivative_outputs[index]
                change = perturbed[output] - system.outputs[output]
                jacobian[system.derivative_positions[index]] += change / _PERTURBATION
            column += 1

    first, phasors, y = system.size - 2 * system.bus_count, system.phasors, system.admittances
    for bus in range(system.bus_count):
        # The diagonal block has the derivative of the bus's own phasor in the network terms. With
        # the residual subtracted, Newton's method acts on the current mismatch: the power
        # mismatch has a spurious root at zero voltage, which would persist after fault clearing.
        p_pu, q_pu = -system.residual[first + 2 * bus], -system.residual[first + 2 * bus + 1]
        p_diagonal = q_diagonal = 0
        for index in range(system.admittance_starts[bus], system.admittance_starts[bus + 1]):
            other = system.admittance_columns[index]
            e, f = phasors[2 * other], phasors[2 * other + 1]
            real = y[2 * index] * e - y[2 * index + 1] * f
            imaginary = y[2 * index] * f + y[2 * index + 1] * e
            p_term = phasors[2 * bus] * real + phasors[2 * bus + 1] * imaginary
            q_term = phasors[2 * bus + 1] * real - phasors[2 * bus] * imaginary
            p_pu, q_pu, inverse_vm = p_pu + p_term, q_pu + q_term, 1 / xy[first + 2 * other + 1]
            p_index = system.admittance_positions[2 * index]
            q_index = system.admittance_positions[2 * index + 1]
            jacobian[p_index] += q_term
            jacobian[q_index] -= p_term
            jacobian[p_index + 1] += p_term * inverse_vm
            jacobian[q_index + 1] += q_term * inverse_vm
            if other == bus:
                p_diagonal, q_diagonal = p_index, q_index
        jacobian[p_diagonal] -= q_pu
        jacobian[q_diagonal] += p_pu
        jacobian[p_diagonal + 1] += p_pu / xy[first + 2 * bus + 1]
        jacobian[q_diagonal + 1] += q_pu / xy[first + 2 * bus + 1]
