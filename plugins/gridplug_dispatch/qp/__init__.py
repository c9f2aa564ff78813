"""The QP solver, with no grid knowledge."""
