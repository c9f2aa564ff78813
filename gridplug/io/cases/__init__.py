"""Network case formats."""
