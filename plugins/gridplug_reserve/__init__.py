"""Probabilistic spinning reserve: adequacy, stochastic commitment and hourly rescheduling."""

import lazy_loader

# Lazy exports let `adequacy` load only NumPy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
