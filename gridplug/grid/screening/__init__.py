"""DC contingency screening."""
