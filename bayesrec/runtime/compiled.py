"""The one way functions are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba

from bayesrec import __version__

# Fused multiply-adds only: infinities, NaNs and the order of sums keep their meaning.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. It releases the GIL, so threads run it side by side.

    Numba's own ``parallel=True`` is avoided: it kills forked children or fails under two callers.
    """
    # This names the cache's files. An upgrade leaves the old ones behind, and Numba would read them.
    function.__qualname__ += "_" + __version__.replace(".", "_")
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # nowhere to write: compile in each process instead
        compiled.enable_caching()
    return compiled


def inline(function: Callable[..., Any]) -> Any:
    """Compile a small function that only kernels call, into its callers."""
    options: dict[str, Any] = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}
    return numba.njit(**options)(function)
