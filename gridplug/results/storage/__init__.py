"""Version 1 of the results file format."""
