"""Frequency forecasting from PMU frames, predictive load shedding and trajectory fitting."""

import lazy_loader

# Lazy exports keep scipy.signal out of runs that fit no signal.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
