"""Linear constraints on the controls, independent of the cost segments of any one step."""

from typing import NamedTuple

import numpy as np

from gridplug.common.arrays import Bools, Complexes, Floats, Ints


class RowDuals(NamedTuple):
    """The identities and duals of rows, without their coefficients."""

    group: Ints
    outage: Ints
    dual: Floats


class LinearRows(NamedTuple):
    """Each row requires `compute_values(...) <= 0`, in per unit."""

    group: Ints
    """Rows of one group limit the same quantity. Only their largest excess is penalized."""
    outage: Ints
    weight: Floats
    """The price of the group's excess, as a multiple of the overload penalty."""
    dual: Floats
    """The dual in the last solution."""
    constant: Floats
    by_output: Floats
    """Shape (rows, units): the coefficients of active outputs."""
    by_voltage: Floats
    """Shape (rows, buses): the coefficients of regulated voltage magnitudes."""
    by_injection: Complexes
    """Shape (rows, buses): the coefficients of other P (real) and Q (imaginary) injections."""

    @classmethod
    def create_zeros(cls, count: int, unit_count: int, bus_count: int) -> "LinearRows":
        return cls._make(
            [
                *np.zeros((2, count), np.int64),
                *np.zeros((3, count)),
                np.zeros((count, unit_count)),
                np.zeros((count, bus_count)),
                np.zeros((count, bus_count), complex),
            ]
        )

    def compute_values(self, output: Floats, vm_pu: Floats, injection: Complexes) -> Floats:
        values = self.constant + self.by_output @ output + self.by_voltage @ vm_pu
        return values + self.by_injection.view(float) @ injection.view(float)

    def select_rows(self, selection: Bools | Ints) -> "LinearRows":
        if not len(self.group):
            return self
        return LinearRows._make(column[selection] for column in self)

    def append_rows(self, other: "LinearRows") -> "LinearRows":
        if not len(other.group):
            return self
        return LinearRows._make(map(np.concatenate, zip(self, other, strict=True)))
