"""Network data, operating state and the DC model, shared by all plugins and adapters."""

import lazy_loader

# `__init__.pyi` lists the exports. The DC model and the screen load SciPy and numba on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
