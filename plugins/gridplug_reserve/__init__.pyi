from .outage_table import Adequacy, Area, adequacy
from .plugin import ReservePlugin
from .settings import ReserveSettings

__all__ = ["Adequacy", "Area", "ReservePlugin", "ReserveSettings", "adequacy"]
