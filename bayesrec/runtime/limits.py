"""Checks that refuse a request before any work is spent on it."""

import os
import sys
from contextlib import suppress
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from bayesrec.errors import InputError


def memory_size() -> int:
    """Return the bytes that this process may use: the least of its machine, container, job and ulimit."""
    import psutil

    limits, job = [psutil.virtual_memory().total, *_cgroup_limits()], os.environ
    megabytes = int(job.get("SLURM_MEM_PER_NODE", 0)) or int(job.get("SLURM_MEM_PER_CPU", 0)) * int(
        job.get("SLURM_CPUS_ON_NODE", 1)
    )
    limits.append(megabytes * 2**20)
    if sys.platform != "win32":
        import resource

        limits += [
            resource.getrlimit(kind)[0]
            for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA, resource.RLIMIT_RSS)
        ]
    if worker := dask_worker():
        limits.append(worker.memory_manager.memory_limit or 0)
    return min(limit for limit in limits if limit > 0)


@cache
def _cgroup_limits() -> list[int]:
    """Return the memory limits of this process's control groups and of those above them."""
    own, root = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
    groups = [Path(line.split(":", 2)[2]) for line in own.read_text().splitlines()] if own.exists() else []
    folders = {str(folder).lstrip("/") for group in groups for folder in (group, *group.parents)}
    files = [
        file
        for folder in folders
        for file in (root / folder / "memory.max", root / "memory" / folder / "memory.limit_in_bytes")
    ]
    return [
        int(text)
        for file in files
        if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdigit()
    ]


def dask_worker() -> Any:
    """Return the Dask worker that runs this thread, if one does."""
    with suppress(ValueError):
        return sys.modules["distributed"].get_worker() if "distributed" in sys.modules else None
    return None


def format_size(n_bytes: float) -> str:
    """Spell a size in MB or GB."""
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:,.1f} MB"


def require_memory(n_bytes: float, what: str, remedy: str) -> None:
    """Refuse `what` if it needs more than three quarters of the memory that this process may use."""
    limit = 0.75 * memory_size()
    if n_bytes > limit:
        raise InputError(
            f"{what} would need {format_size(n_bytes)} of memory, and the limit here is "
            f"{format_size(limit)}. {remedy}"
        )


def require_count(name: str, value: Any, minimum: int = 1) -> int:
    """Return `value` if it is a whole number of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)


def require_positive(name: str, value: Any) -> float:
    """Return `value` if it is a finite number above zero."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < float("inf"):
        raise InputError(f"{name} must be a positive number, not {value!r}.")
    return float(value)


def require_choice(name: str, value: Any, choices: Any) -> None:
    """Refuse a `value` that is not among `choices`."""
    if value not in tuple(choices):
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
