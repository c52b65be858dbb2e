"""Ruling items out of a list from a few draws, so that only contenders are scored with all of them."""

from collections.abc import Callable

import numpy as np

from bayesrec.factor.draws import PopulationDraws
from bayesrec.ranking.pairs import Pairs
from bayesrec.ranking.policies import nth_largest
from bayesrec.ranking.scorer import Block, Grid, Scorer
from bayesrec.runtime.compiled import kernel
from bayesrec.runtime.workers import batches

_FIRST_DRAWS, _SECOND_DRAWS = 30, 100  # the quickest pair on MovieLens 100K and 1M
_STANDARD_ERRORS = 2.5  # allowed to an item, and half as many to the list's last place
_BEND = 0.3  # allowed, per unit of latent variance, for the curve from scores to expected ratings
_SKEW = 0.2  # allowed, per sd from the mean, between a quantile and the normal's


def shortlist(
    fit: Scorer,
    grid: Grid,
    expected_draws: Callable,
    embeddings: PopulationDraws,
    block: Block,
    n: int,
    n_sds: float,
) -> np.ndarray:
    """Narrow the block's mask in two rounds: all items by latent score, then by expected rating."""
    users, items, eligible = block
    if fit.run.total < 2 * _FIRST_DRAWS or len(items) <= 4 * n:
        return eligible
    draws = _spaced(fit, _FIRST_DRAWS)
    biases = embeddings.take(users, draws)[:, :, -1].copy()
    means, squares = np.zeros((2, *eligible.shape), np.float32)
    for part in batches(len(draws), fit.grid_cells // eligible.size):
        chosen = draws[part]
        _accumulate(
            grid(slice(chosen[0], chosen[-1] + 1, draws[1])), biases[part], part.start, means, squares
        )
    variances = squares / (len(draws) - 1)
    sds = np.sqrt(variances)
    slack = _allowance(len(draws), n_sds) * sds + _BEND * variances
    centers = np.where(eligible, means + n_sds * sds, -np.inf)
    eligible = eligible & (centers + slack >= nth_largest(centers - slack / 2, n))
    if fit.run.total < 2 * _SECOND_DRAWS:
        return eligible

    rows, columns = np.nonzero(eligible)
    pairs, draws = Pairs(users[rows], items[columns]), _spaced(fit, _SECOND_DRAWS)
    center, slack = np.empty((2, len(pairs)), np.float32)
    for part in batches(len(pairs), fit.batch_cells // len(draws)):
        expected = expected_draws(pairs[part], slice(0, None, draws[1]))
        mean = expected.mean(axis=1)
        expected -= mean[:, None]
        sd = np.sqrt(np.einsum("pd,pd->p", expected, expected) / (len(draws) - 1))
        center[part], slack[part] = mean + n_sds * sd, _allowance(len(draws), n_sds) * sd
    centers[:] = -np.inf
    centers[rows, columns] = center - slack / 2
    eligible[rows, columns] = center + slack >= nth_largest(centers, n)[rows, 0]
    return eligible


def _spaced(fit: Scorer, count: int) -> np.ndarray:
    return np.arange(0, fit.run.total, fit.run.total // count)


def _allowance(n_draws: int, n_sds: float) -> float:
    """Return how far, in posterior sds, an estimate of mean + n_sds * sd from `n_draws` may be off."""
    return _STANDARD_ERRORS * ((1 + n_sds**2 / 2) / n_draws) ** 0.5 + _SKEW * abs(n_sds)


@kernel
def _accumulate(
    scores: np.ndarray, biases: np.ndarray, seen: int, means: np.ndarray, squares: np.ndarray
) -> None:
    """Add draws of `scores` plus users' `biases` to running means and summed squares (Welford, 1962)."""
    for draw in range(scores.shape[0]):
        share = np.float32(1 / (seen + draw + 1))
        for user in range(scores.shape[1]):
            bias = biases[draw, user]
            for item in range(scores.shape[2]):
                deviation = scores[draw, user, item] + bias - means[user, item]
                means[user, item] += share * deviation
                squares[user, item] += (np.float32(1) - share) * deviation * deviation
