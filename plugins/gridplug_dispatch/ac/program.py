"""The nonlinear program of one AC dispatch, as arrays in scaled units.

The unknown `x` has four entries for each bus (angle, magnitude, P dual, Q dual), followed by the
injection variables. The inequalities `g(x) <= 0` are the branch limits, the bounds and the dense
rows, in that order. Each may be exceeded at the price `penalty`.
"""

from typing import NamedTuple

from gridplug.common.arrays import Complexes, Floats, Ints
from gridplug.powerflow.block_lu import SparsityPattern

POWER_LIMIT, CURRENT_LIMIT, ANGLE_LIMIT = 0, 1, 2
HARD_PENALTY = 1e9
"""The `penalty` of an inequality that must hold."""


class BranchArrays(NamedTuple):
    """The closed branches, oriented so that the first bus is eliminated before the second."""

    buses: Ints
    """Shape (branches, 2)."""
    block: Ints
    admittance: Complexes
    """Shape (branches, 4): the conjugates of y_11, y_12, y_22 and y_21."""
    limit_starts: Ints
    """For each branch, the start of its entries in the three arrays below."""
    limit_end: Ints
    """The end, 0 or 1, whose flow is limited, or whose angle minus the other end's is limited."""
    limit_type: Ints
    limit: Floats


class Terms(NamedTuple):
    """The sparse terms other than those of the branches."""

    demand: Complexes
    """Shape (buses, 3): the coefficients of (1, vm, vm**2), including shunts and fixed outputs."""
    injection_bus: Ints
    injection: Complexes
    """The power that one unit of each injection variable supplies to its bus."""
    cost: Floats
    """The objective is `cost @ x + curvature @ x**2 / 2`, plus the proximal term."""
    curvature: Floats
    regularization: Floats
    """Added to the KKT diagonal only. A magnitude of `FIXED` holds the entry of `x` constant."""
    bound_index: Ints
    bound_sign: Floats
    bound: Floats
    """Each bound is `bound_sign * x[bound_index] <= bound`."""
    proximal: Floats
    """Shape (branches, 4): weight and center of the angle difference, then of the magnitudes'."""


FIXED = 1e30


class DenseRows(NamedTuple):
    """`matrix @ x[columns] <= bound`: linearized post-contingency and contributed constraints."""

    matrix: Floats
    columns: Ints
    bound: Floats


class Program(NamedTuple):
    pattern: SparsityPattern
    branches: BranchArrays
    terms: Terms
    rows: DenseRows
    penalty: Floats
    gap_tolerance: float
    """The duality gap at which the solver stops."""
