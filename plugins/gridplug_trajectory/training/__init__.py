"""Offline training of the frequency forecast."""
