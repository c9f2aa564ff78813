"""The addresses, elimination order and sparsity pattern of a system. It has no numeric values."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gridplug.common.arrays import Complexes, Ints
from gridplug.dynamics.network import Admittances, NetworkLayout
from gridplug_andes.compiled.equation_system import EquationSystem
from gridplug_andes.compiled.kernel_generation import ModelKernel, load_kernel
from gridplug_andes.compiled.model_equations import Link, ModelEquations, build_system_equations
from gridplug_andes.compiled.sparse_lu import analyze_pattern, compute_elimination_ranks
from gridplug_andes.device_tables import DeviceTable
from gridplug_andes.models import get_model


class ModelBlock(NamedTuple):
    """The devices of one model."""

    equations: ModelEquations
    kernel: ModelKernel
    elements: Ints
    addresses: Ints
    """Shape (devices, unknowns)."""
    parameter_indices: Ints
    """Shape (devices, parameter columns): indices into `EquationSystem.parameters`."""


def compute_structure_key(layout: NetworkLayout, tables: Mapping[str, DeviceTable]) -> object:
    """Return a hashable value that is equal for operating points with equal structure."""
    devices = tuple(
        (name, *(array.tobytes() for array in (table.elements, *table.links.values())))
        for name, table in tables.items()
    )
    return len(layout.vm_pu), layout.branch_buses.tobytes(), devices


class SystemStructure:
    """Unknowns are numbered in elimination order: the devices', and then two for each bus.

    Eliminating the devices first adds their admittances to the buses' pivots.
    """

    def __init__(self, layout: NetworkLayout, tables: Mapping[str, DeviceTable]) -> None:
        self._tables, self._bus_count = tables, len(layout.vm_pu)
        self._equations = build_system_equations(tuple(tables))
        rows, columns = layout.list_admittance_entries()
        bus_ranks = compute_elimination_ranks(self._bus_count, rows, columns)
        keys = bus_ranks[rows] * self._bus_count + bus_ranks[columns]
        self._admittance_keys, self._admittance_entries = np.unique(keys, return_inverse=True)

        counts = [
            len(tables[name].elements) * len(e.unknowns) for name, e in self._equations.items()
        ]
        first_bus = sum(counts)
        self.size = first_bus + 2 * self._bus_count
        self.bus_angle = first_bus + 2 * bus_ranks
        self._assign_addresses(np.arange(first_bus), counts)
        ranks = compute_elimination_ranks(self.size, *self._list_entries()[:2])
        self._assign_addresses(np.argsort(np.argsort(ranks[:first_bus])), counts)
        self._build_system()

    def assemble_admittances(self, admittances: Admittances) -> Complexes:
        """Return the values of the admittance matrix, ordered as `EquationSystem.admittances`."""
        values = np.zeros(len(self._admittance_keys), complex)
        terms = np.concatenate([admittances.branch_pu.ravel(), admittances.shunt_pu])
        np.add.at(values, self._admittance_entries, terms)
        return values

    def find_addresses(self, groups: tuple[str, ...], variable: str, elements: Ints) -> Ints:
        """Return the address of `variable` in the device of each of `elements` in `groups`."""
        address_by_element: dict[int, int] = {}
        for name, equations in self._equations.items():
            if get_model(name).group in groups and variable in equations.unknowns:
                addresses = self._addresses[name][:, equations.unknowns.index(variable)].tolist()
                devices = self._tables[name].elements.tolist()
                address_by_element.update(zip(devices, addresses, strict=True))
        return np.array([address_by_element[element] for element in elements.tolist()], np.int64)

    def _assign_addresses(self, addresses: Ints, counts: list[int]) -> None:
        parts = np.split(addresses, np.cumsum(counts)[:-1])
        self._addresses = {
            name: part.reshape(len(self._tables[name].elements), len(equations.unknowns))
            for (name, equations), part in zip(self._equations.items(), parts, strict=True)
        }
        self._inputs = {
            name: dict(zip(equations.unknowns, self._addresses[name].T, strict=True))
            | {key: self._resolve_link(name, link) for key, link in equations.links.items()}
            for name, equations in self._equations.items()
        }

    def _resolve_link(self, name: str, link: Link) -> Ints:
        indices = self._tables[name].links[link.indexer]
        if link.group == "Bus":
            return self.bus_angle[indices] + (link.source == "v")
        return self.find_addresses((link.group,), link.source, indices)

    def _list_entries(self) -> tuple[Ints, Ints, list[Ints]]:
        """Return the Jacobian's rows and columns, and the dependent outputs of each model input.

        The devices' entries come first. Four for each admittance follow.
        """
        rows, columns, outputs, offset = [], [], [], 0
        for name, equations in self._equations.items():
            inputs, output_count = self._inputs[name], len(equations.outputs)
            first_outputs = offset + output_count * np.arange(len(self._tables[name].elements))
            offset += output_count * len(first_outputs)
            for variable, addresses in inputs.items():
                dependent = [
                    (index, residual)
                    for index, residual in enumerate(equations.residuals)
                    if variable in equations.dependencies[residual]
                ]
                rows += [inputs[residual] for _, residual in dependent]
                columns += len(dependent) * [addresses]
                indices = np.array([index for index, _ in dependent], np.int64)
                outputs.append(np.add.outer(indices, first_outputs).ravel())
        first_bus = self.size - 2 * self._bus_count
        bus_rows, bus_columns = np.divmod(self._admittance_keys, self._bus_count)
        rows.append(np.add.outer(first_bus + 2 * bus_rows, [0, 1, 0, 1]).ravel())
        columns.append(np.add.outer(first_bus + 2 * bus_columns, [0, 0, 1, 1]).ravel())
        return np.concatenate(rows), np.concatenate(columns), outputs

    def _build_system(self) -> None:
        """Set `blocks`, `limited_addresses`, and the templates `system` and `lu`."""
        self.blocks: list[ModelBlock] = []
        models, input_addresses, output_addresses, limited = [], [], [], []
        offsets, residual_size = np.zeros(3, np.int64), self.size
        for name, equations in self._equations.items():
            kernel, inputs = load_kernel(equations), self._inputs[name]
            elements = self._tables[name].elements
            count, targets = len(elements), [inputs[residual] for residual in equations.residuals]
            for state in equations.bounds:
                limited.append(inputs[state])
                lower = residual_size + 2 * np.arange(count)
                targets += [lower, lower + 1]
                residual_size += 2 * count
            input_addresses.append(np.column_stack([*inputs.values()]).ravel())
            output_addresses.append(np.column_stack(targets).ravel())
            indices = offsets[0] + np.arange(count * len(kernel.parameters)).reshape(count, -1)
            self.blocks.append(
                ModelBlock(equations, kernel, elements, self._addresses[name], indices)
            )
            models.append([kernel.function.address, count, len(inputs), *offsets])
            offsets = offsets + count * np.array(
                [len(kernel.parameters), len(inputs), len(targets)]
            )
        self.limited_addresses = np.concatenate([np.zeros(0, np.int64), *limited])

        rows, columns, outputs = self._list_entries()
        self.lu, positions = analyze_pattern(self.size, rows, columns)
        derivative_starts = np.cumsum([0, *map(len, outputs)])
        bus_rows, bus_columns = np.divmod(self._admittance_keys, self._bus_count)
        self.system = EquationSystem(
            size=self.size,
            residual_size=residual_size,
            residual=np.zeros(residual_size),
            model_count=len(models),
            models=models,
            parameters=np.zeros(offsets[0]),
            input_count=offsets[1],
            inputs=np.zeros(offsets[1]),
            input_addresses=np.concatenate(input_addresses),
            output_count=offsets[2],
            outputs=np.zeros(offsets[2]),
            perturbed_outputs=np.zeros(offsets[2]),
            output_addresses=np.concatenate(output_addresses),
            bus_count=self._bus_count,
            admittance_starts=np.searchsorted(bus_rows, np.arange(self._bus_count + 1)),
            admittance_columns=bus_columns,
            phasors=np.zeros(2 * self._bus_count),
            jacobian_size=len(self.lu.factors),
            jacobian=np.zeros(len(self.lu.factors)),
            derivative_starts=derivative_starts,
            derivative_outputs=np.concatenate(outputs),
            derivative_positions=positions[: derivative_starts[-1]],
            admittance_positions=positions[derivative_starts[-1] :].reshape(-1, 4)[:, :2],
        )
