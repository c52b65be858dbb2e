"""How far a score would move with another sample of users, as a function of its signals.

The signals are counted on two disjoint halves of the users. Half the squared difference between an item's two
log probabilities estimates the variance of either, and a gamma regression relates that to either's signals.
"""

from typing import NamedTuple

import numpy as np

from bayesrec.choice.logit import Logit, log_softmax

MAX_SD = 2.0  # a factor of 25 either way in an 89% interval, which is to know nothing
_PRIOR_PRECISION = 4.0  # an sd of 0.5, as for the weights
_STEPS, _MAX_PLACES = 12, 25_000  # enough to settle some fifty coefficients


class Replicates(NamedTuple):
    """Some places' signals (columns, choices, places) under each half's counts, and the places' offsets."""

    first: np.ndarray
    second: np.ndarray
    offsets: np.ndarray


def error_sds(logit: Logit, values: np.ndarray) -> np.ndarray:
    """Return the sd of the sampling error of each score, given `values` (columns, items)."""
    return np.exp(np.minimum((logit.error[:-1] @ values + logit.error[-1]) / 2, np.log(MAX_SD)), dtype="f")


def learnt_error(logit: Logit, blocks: list[Replicates]) -> np.ndarray:
    """Return the coefficients of `Logit.error`. The prior is a Poisson count's variance, 1 / count."""
    prior = np.r_[-1.0 * (logit.names == "popularity"), 0]
    if not blocks:
        return prior
    rows, squares, weights = [], [], []
    for *halves, offsets in blocks:
        (log_first, first), (log_second, second) = (log_softmax(logit.scores(x) + offsets) for x in halves)
        for values, chance in zip(halves, (first, second), strict=True):
            # Lists are made of likely items, so a place counts for less than all that it stands for.
            weight = chance * np.exp(-np.maximum(offsets, 0) / 2)
            kept = weight > 1e-3 * weight.max(axis=1, keepdims=True)
            rows.append(values[:, kept])
            squares.append(np.square(log_first - log_second)[kept] / 2)
            weights.append(np.sqrt(weight / weight.sum(axis=1, keepdims=True))[kept])
    stride = sum(map(len, squares)) // _MAX_PLACES + 1
    square, weight = np.concatenate(squares)[::stride], np.concatenate(weights)[::stride] * stride
    design = np.ones((len(prior), len(square)))
    design[:-1] = np.concatenate(rows, axis=1)[:, ::stride]
    curvature = (design * weight) @ design.T / 2 + _PRIOR_PRECISION * np.eye(len(prior))
    error = np.r_[np.zeros(len(prior) - 1), np.log(np.average(square, weights=weight) + 1e-6)]
    for _ in range(_STEPS):  # Fisher scoring; the cap keeps one wild square from throwing a step
        ratio = np.minimum(square * np.exp(np.minimum(-error @ design, 30)), 30)
        gradient = design @ (weight * (ratio - 1)) / 2 - _PRIOR_PRECISION * (error - prior)
        error += 0.7 * np.linalg.solve(curvature, gradient)
    return error
