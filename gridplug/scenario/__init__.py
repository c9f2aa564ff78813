"""Conversion of a scenario file to a `Timeline` of input states, forecasts and events."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
