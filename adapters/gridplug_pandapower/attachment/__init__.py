"""Runs plugins inside the user's pandapower script."""
