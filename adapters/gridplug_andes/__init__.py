"""The ANDES adapter: the dynamics backends, and plugins in a user's `TDS.run()`.

Each name is imported on first use, since the models import ANDES.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
