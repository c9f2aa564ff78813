"""The power flow backend that calls `runpp` and the controllers of a net."""
