"""Piecewise neural ODE fit of a signal."""
