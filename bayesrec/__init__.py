"""Recommendations with error bars that hold."""

from importlib import import_module
from typing import Any

from bayesrec.registry import MODELS

__version__ = "0.3.0"

# Names load on first use, so that `import bayesrec` and `bayesrec --help` stay instant.
_HOMES = {
    **{name: entry.module for name, entry in MODELS.items() if entry.name},
    "ConvergenceWarning": "errors",
    "DataWarning": "errors",
    "FactorPriors": "factor.priors",
    "InputError": "errors",
    "Ratings": "data.ratings",
    "check_intervals": "evaluation",
    "check_promises": "evaluation",
    "compare": "evaluation",
    "cross_validate": "evaluation",
    "evaluate": "evaluation",
    "load": "loading",
    "loo": "evaluation",
    "read_events": "data.readers",
    "read_features": "data.readers",
    "read_ratings": "data.ratings",
    "split_events": "data.event_splits",
    "tokenize": "data.tokens",
    "write_report": "report.page",
}
_MODULES = {"datasets": "data.datasets", "plots": "report.plots"}

__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{_MODULES[name]}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
