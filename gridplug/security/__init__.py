"""Security assessment of one state."""
