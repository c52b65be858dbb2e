"""Moves that multiply many parameters at once, along the ridges where Gibbs steps crawl.

A scale and the values that it governs hold each other in place. Multiplying them all by one number, drawn
from its conditional, is the non-centred half of interweaving (Yu and Meng, 2011; Liu and Sabatti, 2000).
"""

import numpy as np

from bayesrec.runtime import normal
from bayesrec.runtime.compiled import inline, kernel
from bayesrec.runtime.simd import LANES, if_less, lane_numbers, load, splat, total
from bayesrec.runtime.streams import uniform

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
def sum_by_user(
    first: int,
    last: int,
    starts: np.ndarray,
    latent: np.ndarray,
    scores: np.ndarray,
    column: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Fill `sums` (3, users) with the weighted sums of residual², residual x `column` and `column`²."""
    for user in range(first, last):
        squares = products = signal = splat(0.0)
        for at in range(starts[user], starts[user + 1], LANES):
            weight = load(weights, at) if len(weights) else splat(1.0)
            weight = if_less(lane_numbers(), starts[user + 1] - at, weight, 0.0)
            residual, value = load(latent, at) - load(scores, at), load(column, at)
            squares += weight * residual * residual
            products += weight * residual * value
            signal += weight * value * value
        sums[0, user], sums[1, user], sums[2, user] = total(squares), total(products), total(signal)
