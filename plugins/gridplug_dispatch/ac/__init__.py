"""Security-constrained dispatch in the AC model."""
