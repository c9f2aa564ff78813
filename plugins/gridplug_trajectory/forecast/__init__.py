"""Online frequency forecast."""
