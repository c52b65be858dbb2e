"""What was picked in the most similar histories or, for the next pick, in similar stretches of them."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from bayesrec.choice.histories import Histories, scaled, unit_rows
from bayesrec.choice.products import product, top_product
from bayesrec.choice.signals.base import Column, Items, Setting, State, item_counts, usual_shares

_NEIGHBOURS = 64
_MAX_PICKERS = 2048  # of one item; more say little of who is alike, and would cost the most
_STRETCH, _STRETCH_DECAY = 12, 0.85  # events in a stretch, and the weight of one a step further back
_SHARPNESS = 3  # the power of similarity by which a neighbour counts


def count(log: Histories, setting: Setting) -> State:
    """Index the neighbours: those that hold each item, what each suggests, and whose each is."""
    if setting.is_next:
        held, suggested, owners = _stretches(log)
    else:
        held, suggested, owners = log.pattern, log.pattern, np.arange(len(log))
    power = -0.3 if setting.is_next else -0.5  # stretches are alike in length, and need less evening out
    lengths = np.maximum(np.diff(held.indptr), 1)
    pickers = scaled(held, lengths**power, (item_counts(log) + 1) ** power).T.tocsr()
    sizes = np.diff(pickers.indptr)
    pickers.data *= np.repeat(sizes <= _MAX_PICKERS, sizes)
    pickers.eliminate_zeros()
    picks = scaled(unit_rows(suggested), columns=1 / usual_shares(log))
    return {"pickers": pickers, "picks": picks, "owners": owners}


def columns(state: State, histories: Histories, items: Items, setting: Setting) -> Iterator[Column]:
    """Yield the neighbours' shares of each item. Nobody is their own neighbour."""
    query, back = histories.queries["all"], histories.steps_back
    if setting.is_next:
        query = histories.matrix(histories.weights * _STRETCH_DECAY ** np.minimum(back, 16) * (back < 16))
    similar = top_product(query, state["pickers"], _NEIGHBOURS)
    similar.data *= state["owners"][similar.indices] != np.repeat(histories.users, np.diff(similar.indptr))
    similar = unit_rows(similar)
    similar.data **= _SHARPNESS
    yield Column("neighbours", np.log1p(product(unit_rows(similar), state["picks"], items)))


def _stretches(log: Histories) -> tuple[csr_array, csr_array, np.ndarray]:
    """Cut histories up from their ends. A stretch suggests its own items and the first half of the next."""
    number, place = np.divmod(log.starts[1:][log.rows] - log.basket_bounds[1], _STRETCH)
    sizes = -(-log.lengths // _STRETCH)
    rows, shape = (np.cumsum(sizes) - sizes)[log.rows] + number, (sizes.sum(), log.n_items)
    held = csr_array((log.weights, (rows, log.items)), shape=shape)
    early = (place >= _STRETCH // 2) & (number + 1 < sizes[log.rows])
    following = csr_array((log.weights[early], (rows[early] + 1, log.items[early])), shape=shape)
    return held, held + following, np.repeat(np.arange(len(log)), sizes)
