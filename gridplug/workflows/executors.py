"""Executors on local processes or on a Dask cluster."""

import logging
import os
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from typing import Any

from gridplug.errors import GridplugError, InputError

_SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"
)
_CONNECT_TIMEOUT_S = 15


@contextmanager
def open_executor(workers: int | None, scheduler: str | None = None) -> Iterator[Executor | None]:
    """Yield the cluster at `scheduler`, or `workers` local processes, or None for one worker."""
    if scheduler:
        with open_dask_client(scheduler) as client, client.get_executor(pure=False) as executor:
            yield executor
        return
    # Unlike the standard pool, loky needs no `__main__` guard and never forks a threaded solver.
    import loky

    workers = workers or loky.cpu_count()
    if workers == 1:
        yield None
        return
    executor = loky.ProcessPoolExecutor(workers, env=_SINGLE_THREAD_ENVIRONMENT)
    try:
        yield executor
    finally:
        executor.shutdown(kill_workers=True)


@contextmanager
def open_dask_client(
    scheduler: str | None, workers: int | None = None, max_workers: int = 1
) -> Iterator[Any]:
    """Connect to `scheduler`, or start at most `max_workers` local processes on loopback."""
    try:
        import distributed
    except ImportError:
        raise InputError('Dask is not installed: pip install ".[dask]"') from None
    with ExitStack() as stack:
        cluster = scheduler or stack.enter_context(
            distributed.LocalCluster(
                n_workers=min(workers or os.cpu_count() or 1, max_workers),
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                memory_limit=0,
                silence_logs=logging.CRITICAL,
            )
        )
        try:
            client = distributed.Client(cluster, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
        except (OSError, ValueError) as error:
            raise GridplugError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
        yield stack.enter_context(client)
