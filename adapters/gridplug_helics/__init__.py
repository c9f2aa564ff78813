"""Joins a scenario to a HELICS federation."""

from gridplug_helics.federate import Federate

__all__ = ["Federate"]
