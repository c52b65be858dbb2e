"""From a regression's unbounded scores to ratings on the scale."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesrec.data.scale import Scale
from bayesrec.rating.predictive import NormalMixture, Predictive

_ROUNDS = 12  # of a fixed-point iteration, which settles in fewer
_NODES = 9  # of Gauss-Hermite quadrature, ample for a smooth mean
_REACH = np.linspace(-3, 3, 121)  # in sds: the scores at which the rounded mean is tabulated
_MOST_STRETCH = 1.5  # very skewed ratings would ask for any stretch at all


@dataclass(frozen=True)
class Rounding:
    """A rating is ``shift + stretch * score``, plus noise times `noise_factor`, held to the scale.

    `center` and `spread` are the mean and sd of all scores. Without a spread there are no `corrections`.
    """

    scale: Scale
    shift: float = 0.0
    stretch: float = 1.0
    noise_factor: float = 1.0
    center: float = 0.0
    spread: float = 0.0

    @classmethod
    def preserving(cls, scale: Scale, score_mean: float, score_sd: float, noise_sd: float) -> Self:
        """Return the rounding that keeps the regression's mean and variance, over typical scores.

        Rounding to the nearest level pulls scores in from the ends of the scale. The regression was
        fitted to ratings that are already on it, so that pull would count twice.
        """
        if scale.levels is None:
            return cls(scale)
        nodes, weights = np.polynomial.hermite_e.hermegauss(_NODES)
        weights = weights / weights.sum()
        score_sd = max(score_sd, 0.01 * noise_sd)
        center, stretch, noise_factor = score_mean, 1.0, 1.0
        for _ in range(_ROUNDS):
            rounding = cls(scale, center - stretch * score_mean, stretch, noise_factor)
            ratings = rounding.predictive(
                score_mean + score_sd * nodes, np.zeros(_NODES), np.full(_NODES, noise_sd)
            )
            center += score_mean - weights @ ratings.mean()
            stretch = _bounded(stretch * score_sd, weights @ (nodes * ratings.mean()))
            noise_factor = _bounded(noise_factor * noise_sd, np.sqrt(weights @ ratings.sd() ** 2))
        return cls(
            scale, float(center - stretch * score_mean), stretch, noise_factor, float(score_mean), score_sd
        )

    def corrections(self, averages: np.ndarray, noise_sd: float) -> np.ndarray:
        """Return what to add to an item's scores for their rounded mean to stay at `averages`.

        The stretch is right for typical scores. Those near an end of the scale are pulled in further.
        """
        if not self.spread:
            return np.zeros(len(averages))
        scores = self.center + (self.spread + noise_sd) * _REACH
        # The items' averages take about half of the scores' variance.
        variances, noise = np.full(len(scores), self.spread**2 / 2), np.full(len(scores), noise_sd)
        means = self.predictive(scores, variances, noise).mean()
        wanted = np.interp(averages, means, scores)
        return np.clip(wanted - averages, -noise_sd / 2, noise_sd / 2)  # an end itself is infinitely far

    def predictive(self, means: np.ndarray, variances: np.ndarray, noise_sds: np.ndarray) -> Predictive:
        """Return the ratings' distribution, given normal scores. All three have shape (rows,)."""
        sds = np.sqrt(self.stretch**2 * variances + (self.noise_factor * noise_sds) ** 2)
        normal = NormalMixture(
            (self.shift + self.stretch * means)[:, None], sds[:, None], self.scale.low, self.scale.high
        )
        return normal.on(self.scale)

    def expected(self, scores: np.ndarray, noise_sds: np.ndarray) -> np.ndarray:
        """Return the mean rating for known `scores` and `noise_sds`, both (pairs, draws)."""
        from scipy.special import ndtr

        scores = self.shift + self.stretch * scores
        if self.scale.levels is None:
            return np.clip(scores, self.scale.low, self.scale.high)
        levels, sds = np.asarray(self.scale.levels), self.noise_factor * noise_sds
        ratings = np.full(scores.shape, levels[0], np.float64)
        for step, edge in zip(np.diff(levels), (levels[1:] + levels[:-1]) / 2, strict=True):
            ratings += step * ndtr((scores - edge) / sds)
        return np.minimum(ratings, levels[-1])


def _bounded(numerator: float, denominator: float) -> float:
    return float(np.clip(numerator / max(denominator, 1e-300), 1 / _MOST_STRETCH, _MOST_STRETCH))
