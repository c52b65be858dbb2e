"""How much an item's features or text resemble the history's, which needs no events on the item."""

from collections.abc import Iterator

import numpy as np

from bayesrec.choice.histories import Histories
from bayesrec.choice.products import product, row_dots
from bayesrec.choice.signals.base import Column, Items, Setting, State

_SCALE = 4  # puts a cosine's weight on the scale of the others


def count(log: Histories, setting: Setting) -> State:
    """Count nothing: the terms come with the setting."""
    return {}


def columns(state: State, histories: Histories, items: Items, setting: Setting) -> Iterator[Column]:
    """Yield the TF-IDF cosine for each weighting of the history."""
    if setting.terms is None:
        return
    for weighting, query in histories.queries.items():
        profiles = product(query, setting.terms, None)
        profiles *= _SCALE / np.maximum(np.linalg.norm(profiles, axis=1, keepdims=True), 1e-12)
        prior = 0.5 / len(histories.queries)
        yield Column(f"features, {weighting}", row_dots(profiles, setting.terms, items), prior)
