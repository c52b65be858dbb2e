"""For each item, the shares of what follows it, of what lies near it, and of what shares a user with it.

A row is the counts over (their total + the median total): the data's part of a Dirichlet posterior mean.
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from bayesrec.choice.histories import Histories, scaled, unit_rows
from bayesrec.choice.products import product, top_pairs, top_product
from bayesrec.choice.signals.base import Column, Items, Setting, State, usual_shares
from bayesrec.choice.signals.low_rank import cosines, embedded
from bayesrec.data.ratings import group_rows

ROW_SIZE = 256  # entries kept for each item
_FOLLOWS = np.array([0, 1, 0.5, 0.3, 0.2])  # by distance
_NEAR = np.r_[1, np.arange(1, 13) ** -0.5]
_LENGTH_POWER = -0.7  # a long history says less about each pair in it
_STEPPING_STONES = 32  # items through which the second step goes


def count_follows(log: Histories, setting: Setting) -> State:
    """Count what comes within four events after each item."""
    return _windowed(log, _FOLLOWS, both_ways=False) if log.ordered else {}


def count_near(log: Histories, setting: Setting) -> State:
    """Count what comes within twelve events of each item, and embed the items by that."""
    if not log.ordered:
        return {}
    state = _windowed(log, _NEAR, both_ways=True)
    table = state["table"]
    return state | embedded(csr_array((np.log1p(table.data), table.indices, table.indptr), shape=table.shape))


def count_shared(log: Histories, setting: Setting) -> State:
    """Count the items that have a user in common. For the next pick, nearness says all that this does."""
    return {} if log.ordered and setting.is_next else shared_users(log)


def shared_users(log: Histories) -> State:
    """Return the table of items that have a user in common."""
    pattern = log.pattern
    rows = np.repeat(np.arange(len(log)), np.diff(pattern.indptr))
    bounds = pattern.indptr[rows], pattern.indptr[rows + 1]
    lengths = (bounds[1] - bounds[0]).astype(np.float32)
    first = pattern.data * lengths**_LENGTH_POWER
    return _table(log, pattern.indices, (first, pattern.data), bounds, bounds, np.ones(1), first * lengths)


def follows(state: State, histories: Histories, items: Items, setting: Setting) -> Iterator[Column]:
    """Yield a column for each weighting of the history."""
    if state:
        yield from _read("follows", state["table"], histories, items)


def near(state: State, histories: Histories, items: Items, setting: Setting) -> Iterator[Column]:
    """Yield a column for each weighting of the history, and for two steps from it."""
    if state:
        yield from _read("near", state["table"], histories, items)
        yield _two_steps("near, two steps", state, histories.queries["recent"], items)
        yield from cosines("near, rank", state, histories, items)


def shared(state: State, histories: Histories, items: Items, setting: Setting) -> Iterator[Column]:
    """Yield a column for each weighting of the history and, without order, for two steps from it."""
    if state:
        yield from _read("shared users", state["table"], histories, items)
    if not histories.ordered:
        yield _two_steps("shared users, two steps", state, histories.queries["all"], items)
        squares = product(histories.queries["all"], state["table"], items, squared=True)
        yield Column("shared users, strongest", np.log1p(np.sqrt(squares)))


def _read(name: str, table: csr_array, histories: Histories, items: Items) -> Iterator[Column]:
    for weighting, query in histories.queries.items():
        yield Column(
            f"{name}, {weighting}", np.log1p(product(query, table, items)), 0.1 if histories.ordered else 0.7
        )


def _two_steps(name: str, state: State, query: csr_array, items: Items) -> Column:
    stones = unit_rows(top_product(query, state["table"], _STEPPING_STONES))
    return Column(name, np.log1p(product(stones, state["table"], items)))


def _windowed(log: Histories, by_distance: np.ndarray, both_ways: bool) -> State:
    """Pair each event with those in reach. A basket is in reach as a whole, so its order can't matter."""
    (first, end), reach = log.basket_bounds, len(by_distance) - 1
    high = end[np.minimum(end + reach, log.starts[1:][log.rows]) - 1]
    low = first[np.maximum(first - reach, log.starts[log.rows])] if both_ways else end
    weights = log.weights / np.sqrt(end - first, dtype=np.float32)
    totals = weights * np.minimum(high - low, (1 + both_ways) * reach) * by_distance[1:].mean()
    return _table(log, log.items, (weights, weights), (low, high), (first, end), by_distance, totals)


def _table(
    log: Histories,
    items: np.ndarray,
    weights: tuple[np.ndarray, np.ndarray],
    windows: tuple[np.ndarray, np.ndarray],
    baskets: tuple[np.ndarray, np.ndarray],
    by_distance: np.ndarray,
    totals: np.ndarray,
) -> State:
    """Return the shares, over the geometric mean of an item's popularity and an even share."""
    weights = weights[0], weights[1] / usual_shares(log)[items]
    table = top_pairs(group_rows(items, log.n_items), items, weights, windows, baskets, by_distance, ROW_SIZE)
    totals = np.bincount(items, totals, log.n_items)
    return {"table": scaled(table, 1 / (totals + (np.median(totals[totals > 0]) if totals.any() else 1)))}
