"""The published nodal risk index."""
