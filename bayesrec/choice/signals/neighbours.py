"""What the users with the most similar histories picked."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from bayesrec.choice.histories import Histories, scaled, unit_rows
from bayesrec.choice.products import product, top_product
from bayesrec.choice.signals.base import Column, Items, Setting, State, item_counts, usual_shares

_NEIGHBOURS = 64
_MAX_PICKERS = 512  # of one item; more say little of who is alike, and would cost the most
_SHARPNESS = 2  # the power of similarity by which a neighbour counts


def count(log: Histories, setting: Setting) -> State:
    """Index who picked what, both ways."""
    pattern = log.pattern
    lengths = np.maximum(np.diff(pattern.indptr), 1)
    pickers = scaled(pattern, lengths**-0.5, (item_counts(log) + 1) ** -0.5).T.tocsr()
    sizes = np.diff(pickers.indptr)
    kept = np.repeat(sizes <= max(_MAX_PICKERS, 8 * np.quantile(sizes, 0.9)), sizes)
    pickers.data *= kept
    pickers.eliminate_zeros()
    return {"pickers": pickers, "picks": scaled(pattern, 1 / lengths, 1 / usual_shares(log))}


def columns(state: State, histories: Histories, items: Items, setting: Setting) -> Iterator[Column]:
    """Yield the neighbours' shares of each item. Nobody is their own neighbour."""
    similar = unit_rows(top_product(histories.queries["all"], state["pickers"], _NEIGHBOURS, histories.users))
    weights = csr_array((similar.data**_SHARPNESS, similar.indices, similar.indptr), shape=similar.shape)
    yield Column("neighbours", np.log1p(product(unit_rows(weights), state["picks"], items)))
