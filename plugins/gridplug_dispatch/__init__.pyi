from .ac.dispatcher import AcDispatcher as AcDispatcher
from .api import BatchResult as BatchResult
from .api import DispatchResult as DispatchResult
from .api import solve as solve
from .api import solve_batch as solve_batch
from .dispatcher import Dispatcher as Dispatcher
from .plugin import DispatchPlugin as DispatchPlugin
from .settings import DispatchSettings as DispatchSettings
