"""Time-domain simulation, independent of the backend."""
