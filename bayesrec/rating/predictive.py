"""Distributions of the next rating, one per row: over levels, or over a continuous scale."""

from dataclasses import dataclass

import numpy as np

from bayesrec.data.scale import Scale
from bayesrec.posterior.intervals import Interval
from bayesrec.rating.mixtures import mixture_quantiles, mixture_tails

_ROUNDING = 1e-9
_QUADRATURE_NODES = 16


@dataclass(frozen=True)
class LevelDistribution:
    """Probabilities of shape (rows, levels) for the levels of `scale`."""

    probabilities: np.ndarray
    scale: Scale

    @property
    def levels(self) -> np.ndarray:
        """The rating that each column stands for."""
        return np.asarray(self.scale.levels, dtype=np.float64)

    def mean(self) -> np.ndarray:
        """Return the probability-weighted average rating."""
        return np.clip((self.probabilities * self.levels).sum(axis=1), self.levels[0], self.levels[-1])

    def mixed(self, count: int) -> "LevelDistribution":
        """Return the equal-weight mixture of each run of `count` rows."""
        by_run = self.probabilities.reshape(-1, count, self.probabilities.shape[1])
        return LevelDistribution(by_run.mean(axis=1), self.scale)

    def sd(self) -> np.ndarray:
        """Return the standard deviation."""
        return np.sqrt((self.probabilities * (self.levels - self.mean()[:, None]) ** 2).sum(axis=1))

    def most_likely(self) -> np.ndarray:
        """Return the most probable level."""
        return self.levels[self.probabilities.argmax(axis=1)]

    def quantile(self, share: float | np.ndarray) -> np.ndarray:
        """Return the lowest level whose cumulative probability reaches `share` (one, or one per row)."""
        short = self.probabilities[:, :-1].cumsum(axis=1) < np.reshape(share, (-1, 1)) - _ROUNDING
        return self.levels[short.sum(axis=1)]

    def interval(self, interval: Interval) -> tuple[np.ndarray, np.ndarray]:
        """Return the ends of a run of levels that holds at least the interval's probability."""
        if interval.kind == "eti":
            return self.quantile(interval.tails[0]), self.quantile(interval.tails[1])
        rows, count = self.probabilities.shape
        cumulative = np.pad(self.probabilities.cumsum(axis=1), ((0, 0), (1, 0)))
        first, last = np.zeros(rows, int), np.full(rows, count - 1)
        for span in range(count - 1, 0, -1):
            mass = cumulative[:, span:] - cumulative[:, :-span]
            enough = mass.max(axis=1) >= interval.prob - _ROUNDING
            first[enough] = mass.argmax(axis=1)[enough]
            last[enough] = first[enough] + span - 1
        return self.levels[first], self.levels[last]

    def below_and_up_to(self, ratings: float | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return P(next < rating) and P(next <= rating)."""
        excess = (self.levels - np.reshape(ratings, (-1, 1))) / (self.scale.high - self.scale.low)
        below, up_to = excess < -_ROUNDING, excess <= _ROUNDING
        return (self.probabilities * below).sum(axis=1), (self.probabilities * up_to).sum(axis=1)

    def log_score(self, ratings: np.ndarray) -> np.ndarray:
        """Return the log probability of each rating."""
        chosen = self.probabilities[np.arange(len(ratings)), self.scale.codes(ratings)]
        return np.log(np.maximum(chosen, np.finfo(np.float64).tiny))

    def crps(self, ratings: np.ndarray) -> np.ndarray:
        """Return the continuous ranked probability score, the integral of (F(x) - [rating <= x])^2."""
        reached = self.scale.codes(ratings)[:, None] <= np.arange(len(self.levels) - 1)
        return (self.probabilities[:, :-1].cumsum(axis=1) - reached) ** 2 @ np.diff(self.levels)


@dataclass(frozen=True)
class NormalMixture:
    """Equal-weight mixtures of normals, with `means` and `sds` of shape (rows, components).

    Quantiles are held between `low` and `high`; the density is the mixture's own.
    """

    means: np.ndarray
    sds: np.ndarray
    low: float = -np.inf
    high: float = np.inf

    def mean(self) -> np.ndarray:
        """Return the mean."""
        return np.clip(self.means.mean(axis=1, dtype=np.float64), self.low, self.high)

    def mixed(self, count: int) -> "NormalMixture":
        """Return the equal-weight mixture of each run of `count` rows."""
        width = count * self.means.shape[1]
        return NormalMixture(self.means.reshape(-1, width), self.sds.reshape(-1, width), self.low, self.high)

    def sd(self) -> np.ndarray:
        """Return the standard deviation."""
        return np.sqrt(
            self.means.var(axis=1, dtype=np.float64) + np.mean(self.sds**2, axis=1, dtype=np.float64)
        )

    def most_likely(self) -> np.ndarray:
        """Return the median, which for these nearly symmetric mixtures stands in for the mode."""
        return self.quantile(0.5)

    def quantile(self, share: float | np.ndarray) -> np.ndarray:
        """Return the rating whose cumulative probability is `share` (one, or one per row)."""
        return np.clip(mixture_quantiles(self.means, self.sds, share), self.low, self.high)

    def interval(self, interval: Interval) -> tuple[np.ndarray, np.ndarray]:
        """Return the equal-tailed interval; for nearly symmetric mixtures it is the densest one too."""
        return self.quantile(interval.tails[0]), self.quantile(interval.tails[1])

    def below_and_up_to(self, ratings: float | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return P(next < rating) and P(next <= rating). They differ only at the ends of the scale."""
        cumulative = mixture_tails(self.means, self.sds, np.reshape(ratings, (-1, 1)))[0][:, 0]
        below = np.where(ratings <= self.low, 0.0, np.where(ratings > self.high, 1.0, cumulative))
        return below, np.where(ratings >= self.high, 1.0, np.where(ratings < self.low, 0.0, cumulative))

    def log_score(self, ratings: np.ndarray) -> np.ndarray:
        """Return the log density of each rating."""
        logs = -0.5 * ((ratings[:, None] - self.means) / self.sds) ** 2 - np.log(self.sds)
        peak = logs.max(axis=1)
        return peak + np.log(np.exp(logs - peak[:, None]).mean(axis=1)) - 0.5 * np.log(2 * np.pi)

    def crps(self, ratings: np.ndarray) -> np.ndarray:
        """Return the continuous ranked probability score, by Gauss-Legendre on each side of the rating."""
        nodes, weights = np.polynomial.legendre.leggauss(_QUADRATURE_NODES)
        center, reach = self.mean(), 5 * self.sd()
        start, end = np.maximum(center - reach, self.low), np.minimum(center + reach, self.high)
        middle = np.clip(ratings, start, end)
        score = np.abs(ratings - middle)
        for side, (left, right) in enumerate(((start, middle), (middle, end))):
            half = (right - left) / 2
            tail = mixture_tails(self.means, self.sds, left[:, None] + half[:, None] * (1 + nodes))[side]
            score += half * (tail**2 @ weights)
        return score

    def on(self, scale: Scale) -> "Predictive":
        """Return the distribution of the nearest level where `scale` has levels, or else this one."""
        if scale.levels is None:
            return self
        levels = np.asarray(scale.levels, dtype=np.float64)
        below, above = mixture_tails(self.means, self.sds, (levels[None, :-1] + levels[None, 1:]) / 2)
        from_below = np.diff(below, axis=1, prepend=0.0, append=1.0)
        from_above = -np.diff(above, axis=1, prepend=1.0, append=0.0)
        in_lower_half = np.pad(below, ((0, 0), (0, 1)), constant_values=1.0) < 0.5
        probabilities = np.maximum(np.where(in_lower_half, from_below, from_above), 0.0)
        return LevelDistribution(probabilities / probabilities.sum(axis=1, keepdims=True), scale)


type Predictive = LevelDistribution | NormalMixture
