"""The learned estimate of load shedding."""
