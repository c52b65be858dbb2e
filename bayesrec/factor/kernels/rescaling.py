"""Moves that multiply many parameters at once, along the ridges where Gibbs steps crawl.

A scale and the values that it governs hold each other in place. Multiplying them all by one number, drawn
from its conditional, is the non-centred half of interweaving (Yu and Meng, 2011; Liu and Sabatti, 2000).
"""

import numpy as np

from bayesrec.runtime import normal
from bayesrec.runtime.compiled import inline, kernel
from bayesrec.runtime.simd import LANES, if_less, lane_numbers, load, splat, store, total
from bayesrec.runtime.streams import branch, uniform

_WIDTH = 0.5  # of a slice's first bracket, on the log scale
_MAX_SHRINKS = 60  # by then the bracket is the current point
NOTHING = np.empty(0, np.float32)


def precision_powers(
    precision: np.ndarray, scatter: np.ndarray, degrees: float, projection: np.ndarray
) -> np.ndarray:
    """Return the `powers` that a Wishart prior gives when deviations are multiplied along a `projection`."""
    stretched = precision @ projection
    square = np.sum(projection.T @ stretched * scatter)
    cross = np.sum(stretched * scatter) - square
    return np.array([-degrees * projection.trace(), 0.0, 0.0, 0.0, -cross, -square / 2])


def rescaled_precision(precision: np.ndarray, projection: np.ndarray, multiplier: float) -> np.ndarray:
    """Return the precision of deviations that were multiplied along a `projection`."""
    inverse = np.eye(len(precision)) + (1 / multiplier - 1) * projection
    return inverse.T @ precision @ inverse


@inline
def _log_ratio(log: float, powers: np.ndarray, squares: np.ndarray, deviations: np.ndarray) -> float:
    up, down = np.expm1(log), np.expm1(-log)
    value = log * (powers[0] + powers[1] * log) + up * (powers[2] + powers[3] * (up + 2.0))
    for at in range(0, len(squares), LANES):
        change = normal.exp(normal.at_most(load(deviations, at) * (-2.0 * up), 80.0)) - normal.exp(splat(0.0))
        value -= 0.5 * total(load(squares, at) * change)
    return value + down * (powers[4] + powers[5] * (down + 2.0))


@kernel
def draw_multiplier(key: np.uint64, powers: np.ndarray, squares: np.ndarray, deviations: np.ndarray) -> float:
    """Return a multiplier a, by one step of slice sampling (Neal, 2003) from a = 1.

    The log density of log a is `powers` times (log a, log² a, a, a², 1/a, 1/a²), less half the sum of
    `squares` times exp(-2 (a - 1) `deviations`). Those two are padded with zeros to whole vectors.
    """
    floor, low = np.log(uniform(key, 0)), -_WIDTH * uniform(key, 1)
    high = low + _WIDTH
    for attempt in range(_MAX_SHRINKS):
        log = low + (high - low) * uniform(key, 2 + attempt)
        if _log_ratio(log, powers, squares, deviations) > floor:
            return np.exp(log)
        low, high = (log, high) if log < 0 else (low, log)
    return 1.0


@kernel
def draw_multipliers(key: np.uint64, gram: np.ndarray, prior: np.ndarray, degrees: float) -> np.ndarray:
    """Return a multiplier for each factor in turn, and 1 for the bias.

    `gram` is that of `products`. `prior` is a Wishart's inverse scale times the precision, entry by entry.
    """
    rank, nothing = len(gram) - 1, np.empty(0, np.float32)
    multipliers, powers = np.ones(rank + 1), np.zeros(6)
    for factor in range(rank):
        powers[0], powers[2], powers[4] = -degrees, gram[factor, rank] + gram[factor, factor], 0.0
        powers[3], powers[5] = -gram[factor, factor] / 2, -prior[factor, factor] / 2
        for other in range(rank + 1):
            if other != factor:
                powers[2] -= gram[factor, other] * (multipliers[other] - 1.0)
                powers[4] -= prior[factor, other] / multipliers[other]
        multipliers[factor] = draw_multiplier(branch(key, factor), powers, nothing, nothing)
    return multipliers


@kernel
def products(
    first: int,
    last: int,
    starts: np.ndarray,
    item_of: np.ndarray,
    users: np.ndarray,
    items: np.ndarray,
    latent: np.ndarray,
    scores: np.ndarray,
    roots: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Return each rating's products of factors and, last, its residual, all over its noise sd."""
    rank, count = users.shape[1], starts[last] - starts[first]
    columns, whole = np.empty((count, rank + 1), np.float32), rank & -LANES
    for user in range(first, last):
        for at in range(starts[user], starts[user + 1]):
            root, line = (
                roots[user] * (np.sqrt(weights[at]) if len(weights) else np.float32(1)),
                at - starts[first],
            )
            for column in range(0, whole, LANES):
                product = load(users, user * rank + column) * load(items, item_of[at] * rank + column)
                store(columns, line * (rank + 1) + column, product * root)
            for column in range(whole, rank):
                columns[line, column] = users[user, column] * items[item_of[at], column] * root
            columns[line, rank] = (latent[at] - scores[at]) * root
    return columns


@kernel
def sum_squared_errors(
    first: int,
    last: int,
    starts: np.ndarray,
    latent: np.ndarray,
    scores: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Fill in the weighted `sums` of squared residuals of users `first` to `last`."""
    for user in range(first, last):
        squares = splat(0.0)
        for at in range(starts[user], starts[user + 1], LANES):
            weight, residual = (
                load(weights, at) if len(weights) else splat(1.0),
                load(latent, at) - load(scores, at),
            )
            squares += if_less(lane_numbers(), starts[user + 1] - at, weight, 0.0) * residual * residual
        sums[user] = total(squares)
