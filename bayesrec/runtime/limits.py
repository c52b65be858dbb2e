"""Checks that refuse a request before any work is spent on it."""

from numbers import Integral, Real
from typing import Any

from bayesrec.errors import InputError


def memory_size() -> int:
    """Return the machine's memory in bytes."""
    import psutil

    return psutil.virtual_memory().total


def format_size(n_bytes: float) -> str:
    """Spell a size in MB or GB."""
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:,.1f} MB"


def require_memory(n_bytes: float, what: str, remedy: str) -> None:
    """Refuse `what` if it needs more than three quarters of the machine's memory."""
    limit = 0.75 * memory_size()
    if n_bytes > limit:
        raise InputError(
            f"{what} would need {format_size(n_bytes)} of memory, and the limit on this machine is "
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
