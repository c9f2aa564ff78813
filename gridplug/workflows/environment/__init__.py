"""The Gymnasium environment: converts spaces and rewards, and delegates to `Simulation`."""
