"""Security-constrained economic dispatch, with an optional learned warm start."""

import lazy_loader

# Lazy imports keep pandas out of a run that uses only the plugin.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
