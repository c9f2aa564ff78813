from .attachment import attach
from .backend import AndesDynamics, CompiledDynamics

__all__ = ["AndesDynamics", "CompiledDynamics", "attach"]
