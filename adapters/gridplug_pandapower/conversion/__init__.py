"""Converts a pandapower net to a Grid and a State."""
