"""Latent scores: a user's factors times an item's, plus both biases."""

import numpy as np

from bayesrec.runtime.compiled import inline, kernel
from bayesrec.runtime.simd import LANES, load, load_one, prefetch, splat, total

_AHEAD = 8  # rows fetched before they are needed


def factors_of(rows: np.ndarray) -> tuple[bool, ...]:
    """Return a tuple as long as the rank. That length is in its type, so kernels compile unrolled."""
    return (True,) * (rows.shape[-1] - 1)


@inline
def score(users: np.ndarray, user_at: int, items: np.ndarray, item_at: int, factors: tuple) -> float:
    """Return the score of the rows that start at the two flat offsets."""
    rank = len(factors)
    whole = rank & -LANES
    products = splat(0.0)
    for column in range(0, whole, LANES):
        products += load(users, user_at + column) * load(items, item_at + column)
    rest = load_one(users, user_at + rank) + load_one(items, item_at + rank)
    for column in range(whole, rank):
        rest += load_one(users, user_at + column) * load_one(items, item_at + column)
    return total(products + rest * (1 / LANES))


@kernel
def score_ratings(
    first: int,
    last: int,
    starts: np.ndarray,
    neighbours: np.ndarray,
    users: np.ndarray,
    items: np.ndarray,
    factors: tuple,
    scores: np.ndarray,
) -> None:
    """Fill in the scores of the ratings by users `first` to `last`."""
    size = len(factors) + 1
    for user in range(first, last):
        for at in range(np.uint64(starts[user]), np.uint64(starts[user + 1])):
            ahead = neighbours[min(at + np.uint64(4 * _AHEAD), np.uint64(len(neighbours) - 1))] * size
            for line in range(0, size, 2 * LANES):
                prefetch(items, ahead + line)
            scores[at] = score(users, user * size, items, neighbours[at] * size, factors)


@kernel
def score_pairs(
    users: np.ndarray,
    user_draws: np.ndarray,
    user_slots: np.ndarray,
    items: np.ndarray,
    item_draws: np.ndarray,
    item_slots: np.ndarray,
    factors: tuple,
    places: np.ndarray,
    first_column: int,
    scores: np.ndarray,
) -> None:
    """Add each pair's score in each draw to ``scores[places[pair], first_column + draw]``.

    `users` and `items` are (draws, rows, rank + 1), indexed by the given draws and slots.
    """
    size = len(factors) + 1
    user_stride, item_stride = users.shape[1] * size, items.shape[1] * size
    # One draw's rows stay in the cache from pair to pair; a few draws then go out together.
    held = np.empty((LANES, len(places)), np.float32)
    for block in range(0, len(user_draws), LANES):
        count = min(LANES, len(user_draws) - block)
        for draw in range(count):
            users_at, items_at = (
                user_draws[block + draw] * user_stride,
                item_draws[block + draw] * item_stride,
            )
            for pair in range(len(places)):
                ahead = items_at + item_slots[np.uint64(min(pair + _AHEAD, len(places) - 1))] * size
                for line in range(0, size, 2 * LANES):
                    prefetch(items, ahead + line)
                user_at, item_at = users_at + user_slots[pair] * size, items_at + item_slots[pair] * size
                held[draw, pair] = score(users, user_at, items, item_at, factors)
        for pair in range(len(places)):
            for draw in range(count):
                scores[np.uint64(places[pair]), np.uint64(first_column + block + draw)] += held[draw, pair]


@kernel
def score_catalogue(users: np.ndarray, items: np.ndarray, factors: tuple) -> np.ndarray:
    """Return the scores (draws, users, items) of rows (draws, rows, rank + 1). For one user it beats BLAS."""
    size = len(factors) + 1
    scores = np.empty((len(users), users.shape[1], items.shape[1]), np.float32)
    for draw in range(len(users)):
        for user in range(users.shape[1]):
            user_at, items_at = (draw * users.shape[1] + user) * size, draw * items.shape[1] * size
            for item in range(items.shape[1]):
                for line in range(0, size - 1, 2 * LANES):
                    prefetch(items, items_at + (item + 4 * _AHEAD) * size + line)
                scores[draw, user, item] = score(users, user_at, items, items_at + item * size, factors)
    return scores
