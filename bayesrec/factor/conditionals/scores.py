"""Latent scores: a user's factors times an item's, plus both biases."""

import numpy as np

from bayesrec.runtime.compiled import inline, kernel
from bayesrec.runtime.simd import LANES, load, load_one, splat, total


@inline
def score(users: np.ndarray, user_at: int, items: np.ndarray, item_at: int, rank: int) -> float:
    """Return the score of the rows that start at the two flat offsets."""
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
    side: tuple,
    users: np.ndarray,
    items: np.ndarray,
    day_of: np.ndarray,
    day_effects: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Fill in the scores of the ratings by users `first` to `last`, day effects included."""
    starts, partners, _ = side
    size = users.shape[1]
    for user in range(first, last):
        for at in range(np.uint64(starts[user]), np.uint64(starts[user + 1])):
            scores[at] = score(users, user * size, items, partners[at] * size, size - 1)
    if len(day_of):
        for at in range(np.uint64(starts[first]), np.uint64(starts[last])):
            scores[at] += day_effects[np.uint32(day_of[at])]


@kernel
def score_pairs(
    users: np.ndarray,
    user_draws: np.ndarray,
    user_slots: np.ndarray,
    items: np.ndarray,
    item_draws: np.ndarray,
    item_slots: np.ndarray,
    places: np.ndarray,
    first_column: int,
    scores: np.ndarray,
) -> None:
    """Write each pair's score in each draw to ``scores[places[pair], first_column + draw]``.

    `users` and `items` are (draws, rows, rank + 1), indexed by the given draws and slots.
    """
    size = users.shape[2]
    user_stride, item_stride = users.shape[1] * size, items.shape[1] * size
    # Few draws at a time, so that their rows stay in the cache from pair to pair.
    for block in range(0, len(user_draws), LANES):
        for pair in range(len(places)):
            user_at, item_at, place = (
                user_slots[pair] * size,
                item_slots[pair] * size,
                np.uint64(places[pair]),
            )
            for draw in range(np.uint64(block), np.uint64(min(block + LANES, len(user_draws)))):
                scores[place, np.uint64(first_column) + draw] = score(
                    users,
                    user_draws[draw] * user_stride + user_at,
                    items,
                    item_draws[draw] * item_stride + item_at,
                    size - 1,
                )
