"""The learned warm start."""
