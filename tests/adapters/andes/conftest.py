from pathlib import Path

import pytest
from filelock import FileLock

from tests.adapters.andes.helpers import build_ring_grid, solve_power_flow


@pytest.fixture(scope="session")
def state():
    return solve_power_flow(build_ring_grid())


@pytest.fixture(scope="session")
def andes():
    """Import ANDES and generate its model code under a lock: generation is not process-safe."""
    import andes

    directory = Path.home() / ".andes"
    directory.mkdir(exist_ok=True)
    with FileLock(directory / "tests.lock"):
        andes.System(default_config=True, no_output=True)
    return andes
