"""The pandapower adapter: converts nets to grids, and runs plugins inside a user's script."""
