"""Minimum load shedding after an outage."""
