"""Running independent tasks on threads or on a Dask cluster."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from bayesrec import __version__
from bayesrec.errors import InputError
from bayesrec.runtime.limits import dask_worker, require_count

type Columns = dict[str, np.ndarray]


def resolve_cores(cores: int | None) -> int:
    """Return the number of threads to use: `cores`, or all that this process may run on."""
    if cores is not None:
        return require_count("cores", cores)
    worker, allowed = dask_worker(), _cpu_count()
    return min(
        allowed,
        worker.state.nthreads if worker else allowed,
        int(os.environ.get("SLURM_CPUS_PER_TASK", allowed)),
    )


@cache
def _cpu_count() -> int:
    import joblib

    return joblib.cpu_count()  # which heeds affinity and a container's quota


@cache
def _blas() -> ThreadpoolController:
    # SciPy has a BLAS of its own, and a controller sees only what is loaded.
    import scipy.linalg  # noqa: F401

    return ThreadpoolController().select(user_api="blas")


class _BlasLimit:
    """BLAS's thread count is process-wide, so overlapping callers share one limit and the last lifts it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.limiter: Any = None


_limit = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _BlasLimit.__init__(_limit))


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS to one thread, so that results don't depend on the core count, then restore it."""
    with _limit.lock:
        if _limit.holders == 0:
            _limit.limiter = _blas().limit(limits=1)
        _limit.holders += 1
    try:
        yield
    finally:
        with _limit.lock:
            _limit.holders -= 1
            if _limit.holders == 0:
                _limit.limiter.restore_original_limits()


def parallel_map[Shared, Task, Result](
    function: Callable[[Shared, Task], Result],
    shared: Shared,
    tasks: Iterable[Task],
    *,
    cores: int | None = None,
    client: Any = None,
) -> list[Result]:
    """Return ``[function(shared, task) for task in tasks]``, computed on threads or on Dask workers.

    With a ``dask.distributed`` `client`, `shared` is sent once. It travels in the task graph rather
    than by ``scatter``, so the scheduler can rebuild it when a worker dies.
    """
    tasks = list(tasks)
    if client is not None:
        return _map_on_cluster(function, shared, tasks, client)
    threads = min(resolve_cores(cores), len(tasks))
    with single_threaded_blas():
        if threads <= 1:
            return [function(shared, task) for task in tasks]
        pool = ThreadPoolExecutor(threads)
        try:
            pending = [pool.submit(function, shared, task) for task in tasks]
            return [future.result() for future in pending]
        finally:
            pool.shutdown(cancel_futures=True)


def _map_on_cluster(function: Callable[..., Any], shared: Any, tasks: list[Any], client: Any) -> list[Any]:
    import warnings

    from dask import delayed

    # The function travels whole, so that a worker with any version, or none, can run it.
    versions = client.run(lambda: __import__("bayesrec").__version__, on_error="return")
    if others := {version if isinstance(version, str) else "none" for version in versions.values()} - {
        __version__
    }:
        raise InputError(
            f"This is bayesrec {__version__}, and a Dask worker has {', '.join(sorted(others))}. "
            "Install the same version on every worker."
        )
    sent = delayed(_Parcel(shared), traverse=False)
    graph = [delayed(_run_on_worker)(function, sent, _Parcel(task)) for task in tasks]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.gather(client.compute(graph))


class _Parcel:
    """Keeps Dask from taking dataclasses and tuples apart in search of tasks."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _run_on_worker(function: Callable[..., Any], shared: _Parcel, task: _Parcel) -> Any:
    with single_threaded_blas():
        return function(shared.content, task.content)


def batches(length: int, size: int) -> list[slice]:
    """Cut ``range(length)`` into slices of at most `size`. An empty range gives one empty slice."""
    size = max(1, size)
    return [slice(start, min(start + size, length)) for start in range(0, max(length, 1), size)]


def joined(parts: list[Columns]) -> Columns:
    """Join batches of columns end to end."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
