"""For each item, the shares of what follows it, of what lies near it, and of what shares a user with it.

A row is the counts over (their total + the median total): the data's part of a Dirichlet posterior mean. It
is kept as a multiple of `usual_shares`.
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from bayesrec.choice.histories import Histories, scaled, unit_rows
from bayesrec.choice.products import product, top_pairs, top_product
from bayesrec.choice.signals.base import Column, Items, Setting, State, item_counts, usual_shares
from bayesrec.choice.signals.low_rank import cosines, embedded
from bayesrec.data.ratings import group_rows
from bayesrec.runtime.streams import generator

ROW_SIZE = 256  # entries kept for each item
_FOLLOWS = np.array([0, 1, 0.5, 0.3, 0.2])  # by distance
_NEAR = np.r_[1, np.arange(1, 13) ** -0.5]
_LENGTH_POWER = -0.7  # a long history says less about each pair in it
_MAX_LENGTH = 384  # of a history that adds to the rows of all its items
_BROAD_RANKS, _FINE_RANKS = (16, 64), (32, 128)
_STEPPING_STONES = 48  # items through which the second step goes


def count_follows(log: Histories, setting: Setting) -> State:
    """Count what comes within four events after each item."""
    return _windowed(log, _FOLLOWS, both_ways=False) if log.ordered else {}


def count_near(log: Histories, setting: Setting) -> State:
    """Count what comes within twelve events of each item, and embed the items by that."""
    if not log.ordered:
        return {}
    state = _windowed(log, _NEAR, both_ways=True)
    table, counts = state["table"], item_counts(log) + 1
    logs = csr_array((np.log1p(table.data), table.indices, table.indptr), shape=table.shape)
    # The counts again, over the roots of both items' totals. Their embedding tells small groups apart.
    even = scaled(table, (counts + np.median(counts)) / np.sqrt(counts), usual_shares(log) / np.sqrt(counts))
    return state | embedded("near, broad", logs, _BROAD_RANKS) | embedded("near, fine", even, _FINE_RANKS)


def count_shared(log: Histories, setting: Setting) -> State:
    """Count the items that have a user in common. For the next pick, nearness says all that this does."""
    return {} if log.ordered and setting.is_next else shared_users(log)


def shared_users(log: Histories) -> State:
    """Return the table of items that have a user in common."""
    pattern = log.pattern
    lengths = np.maximum(np.diff(pattern.indptr), 1)
    left = scaled(pattern, lengths**_LENGTH_POWER)
    totals = lengths @ left
    # A very long history adds to the rows of only a sample of its items, which keeps the cost linear.
    chance = np.repeat(np.minimum(_MAX_LENGTH / lengths, 1), np.diff(pattern.indptr))
    left.data *= (generator(0).random(left.nnz) < chance) / chance
    left = left.T.tocsr()
    left.eliminate_zeros()
    right = scaled(pattern, columns=1 / usual_shares(log))
    return _as_shares(top_product(left, right, ROW_SIZE, np.arange(log.n_items)), totals)


def follows(state: State, histories: Histories, items: Items, setting: Setting) -> Iterator[Column]:
    """Yield a column for each weighting of the history, and for two steps from it."""
    if state:
        yield from _read("follows", state["table"], histories, items)
        yield _two_steps("follows, two steps", state, histories.queries["recent"], items)


def near(state: State, histories: Histories, items: Items, setting: Setting) -> Iterator[Column]:
    """Yield a column for each weighting of the history, for two steps from it, and for the embeddings."""
    if state:
        yield from _read("near", state["table"], histories, items)
        for weighting, query in histories.queries.items():
            yield _two_steps(f"near, two steps, {weighting}", state, query, items)
        for name in ("near, broad", "near, fine"):
            yield from cosines(name, state, histories, items)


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
    factors, by_item = (weights, weights / usual_shares(log)[log.items]), group_rows(log.items, log.n_items)
    table = top_pairs(by_item, log.items, factors, (low, high), (first, end), by_distance, ROW_SIZE)
    return _as_shares(table, np.bincount(log.items, totals, log.n_items))


def _as_shares(table: csr_array, totals: np.ndarray) -> State:
    return {"table": scaled(table, 1 / (totals + (np.median(totals[totals > 0]) if totals.any() else 1)))}
