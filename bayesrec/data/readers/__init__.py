"""Files and frames to tables. Nothing else parses text."""

from importlib import import_module
from typing import Any

from bayesrec.data.readers.attributes import read_features, read_pages, read_texts, read_titles
from bayesrec.data.readers.logs import read_events, read_pairs

__all__ = ["read_events", "read_features", "read_pages", "read_pairs", "read_texts", "read_titles"]


def __getattr__(name: str) -> Any:
    if name == "read_ratings":  # it returns `Ratings`, which are built on this package
        return import_module("bayesrec").read_ratings
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
