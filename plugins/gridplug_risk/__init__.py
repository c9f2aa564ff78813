"""Operational risk rating by the expected load loss of the next outage."""

from gridplug_risk.api import rate, rate_plans
from gridplug_risk.plugin import RiskPlugin
from gridplug_risk.settings import RiskSettings

__all__ = ["RiskPlugin", "RiskSettings", "rate", "rate_plans"]
