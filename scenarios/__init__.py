"""The scenarios that ship with gridplug and run by name."""
