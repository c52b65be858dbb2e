"""How far the tempered formula may be off for all of a user's pairs, or all of an item's.

The yardstick is the additive model: a rating's normal score is a user's effect plus an item's plus noise.
The formula's error in an effect is that model's posterior variance, plus the squared distance between the
two estimates. That distance is measured on left-out ratings, as a multiple of the posterior variance.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesrec.data.ratings import Ratings
from bayesrec.naive_bayes.dirichlet import posterior_mean
from bayesrec.runtime.normal import FAR

_EFFECT_GUESS, _GUESS_CASES = 0.2, 4.0  # an effect's share of the variance before any data, and its weight
_EFFECT_SHARES = np.linspace(0.005, 0.4, 40)  # those considered; a moment estimate could be anything
_NODES = 31  # of Gauss-Hermite quadrature
_BACKFITTING_ROUNDS = 5  # users and items are nearly orthogonal, so it settles at once
_TEMPERING_WEIGHTS = 10  # five for each side, besides the levels' offsets
_LEAST_TAIL = 1e-12


@dataclass(frozen=True, eq=False)
class RandomEffects:
    """The additive model of `ratings`. Pairs are for users and items; arrays end with an unknown id.

    Attributes
    ----------
    ratings : Ratings
    level_scores : ndarray (levels,)
        An unbiased estimate of the effects' sum from one rating of each level.
    error : float
        That estimate's variance.
    priors : pair of float
        The effects' variances, as shares of the score's.
    posteriors : pair of ndarray
        Each effect's posterior variance.
    """

    ratings: Ratings
    level_scores: np.ndarray
    error: float
    priors: list[float]
    posteriors: list[np.ndarray]

    @classmethod
    def of(cls, ratings: Ratings) -> Self:
        """Estimate the variances by the method of moments."""
        levels = ratings.scale.codes(ratings.values)
        shares = posterior_mean(np.bincount(levels, minlength=len(ratings.scale.levels or ())), 1.0)
        means = level_moments(shares[None])[0][0]
        told = shares @ means**2  # the share of a score's variance that its level tells
        scores, priors, counts = means[levels] / told, [], []
        covariances = _covariances(shares, means / told)
        for codes, size in _sides(ratings):
            counts.append(np.bincount(codes, minlength=size))
            total = _cross_products(codes, counts[-1], scores) + _GUESS_CASES * _EFFECT_GUESS
            cases = np.maximum(counts[-1] - 1, 0).sum() + _GUESS_CASES
            priors.append(float(np.interp(total / cases, covariances, _EFFECT_SHARES)))
        error = 1 / told - sum(priors)
        posteriors = [1 / (1 / prior + n / error) for prior, n in zip(priors, counts, strict=True)]
        return cls(ratings, means / told, error, priors, posteriors)

    def variances(self, inflation: tuple[float, ...]) -> list[np.ndarray]:
        """Return the variance of the formula's error in each effect, in units of the noise's.

        Learning k weights from n ratings adds k / n to a prediction's variance, which tells on tiny data.
        """
        learning = (_TEMPERING_WEIGHTS + len(self.level_scores) - 1) / len(self.ratings)
        return [
            np.minimum(factor * posterior, prior) / (1 - sum(self.priors)) + learning / 2
            for factor, prior, posterior in zip(inflation, self.priors, self.posteriors, strict=True)
        ]

    def inflation(self, rows: np.ndarray, probabilities: np.ndarray) -> tuple[float, ...]:
        """Return error over posterior variance, from the formula's `probabilities` of left-out `rows`."""
        distances, factors = probabilities @ self.level_scores - self._left_out(rows), []
        for (codes, size), posterior in zip(_sides(self.ratings), self.posteriors, strict=True):
            counts = np.bincount(codes[rows], minlength=size)
            shared = max(_cross_products(codes[rows], counts, distances), 0.0)
            factors.append(float(1 + shared / (np.maximum(counts - 1, 0) @ posterior + posterior[-1])))
        return tuple(factors)

    def _left_out(self, rows: np.ndarray) -> np.ndarray:
        """Return this model's prediction of each of `rows` without its own rating."""
        data, sides = self.ratings, _sides(self.ratings)
        scores = self.level_scores[data.scale.codes(data.values)]
        residuals, effects = scores.copy(), [np.zeros(size) for _, size in sides]
        for _ in range(_BACKFITTING_ROUNDS):
            for side, (codes, size) in enumerate(sides):
                residuals += effects[side][codes]
                effects[side] = self.posteriors[side] * np.bincount(codes, residuals, size) / self.error
                residuals -= effects[side][codes]
        users, items = (1 - self.posteriors[side][sides[side][0][rows]] / self.error for side in (0, 1))
        return scores[rows] - residuals[rows] * (1 / users + 1 / items - 1)


def thresholds_of(probabilities: np.ndarray) -> np.ndarray:
    """Return the cuts (rows, levels - 1) of a standard normal score that give these `probabilities`."""
    from scipy.special import ndtri

    return ndtri(
        np.clip(probabilities[:, :-1].cumsum(axis=1, dtype=np.float64), _LEAST_TAIL, 1 - _LEAST_TAIL)
    )


def level_moments(probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and variance (rows, levels) of a standard normal score, given its level."""
    edges = np.pad(thresholds_of(probabilities), ((0, 0), (1, 1)), constant_values=(-FAR, FAR))
    densities = np.exp(-(edges**2) / 2) / np.sqrt(2 * np.pi)
    means = -np.diff(densities) / probabilities
    return means, np.clip(1 - np.diff(edges * densities) / probabilities - means**2, 0.0, 1.0)


def _covariances(shares: np.ndarray, level_scores: np.ndarray) -> np.ndarray:
    """Return the covariance of two ratings' level scores, if they share an effect of each considered size."""
    from scipy.special import ndtr

    nodes, weights = np.polynomial.hermite_e.hermegauss(_NODES)
    sizes = _EFFECT_SHARES[:, None, None]
    above = ndtr((np.sqrt(sizes) * nodes[:, None] - thresholds_of(shares[None])) / np.sqrt(1 - sizes))
    return (level_scores[0] + above @ np.diff(level_scores)) ** 2 @ weights / weights.sum()


def _sides(ratings: Ratings) -> list[tuple[np.ndarray, int]]:
    return [(ratings.user_codes, ratings.n_users + 1), (ratings.item_codes, ratings.n_items + 1)]


def _cross_products(codes: np.ndarray, counts: np.ndarray, values: np.ndarray) -> float:
    """Sum the mean product of two different `values` of each group, times its size less one."""
    products = np.bincount(codes, values, len(counts)) ** 2 - np.bincount(codes, values**2, len(counts))
    return float(np.sum(products / np.maximum(counts, 1)))
