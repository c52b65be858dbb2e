"""The ordered probit, with thresholds and a noise sd for each user."""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any, Self

import numpy as np

from bayesrec.data.ratings import Ratings
from bayesrec.data.scale import Scale
from bayesrec.factor.design import Design
from bayesrec.factor.kernels.latent import draw_latent
from bayesrec.factor.kernels.levels import ordinal_forecast
from bayesrec.factor.kernels.thresholds import draw_thresholds
from bayesrec.factor.likelihoods.base import Latent, Likelihood, ResponseStep
from bayesrec.factor.priors import UNIT_SD
from bayesrec.factor.sweep import Chain, Step
from bayesrec.factor.trace import Trace
from bayesrec.rating.prediction import Forecast
from bayesrec.rating.predictive import LevelDistribution

_TYPICAL_LATENT_SD = 1.3  # signal and noise together, in units of the noise
_UNIT_RATINGS = 10.0  # of everyone's, added to a user's own where those say which cutpoints matter
_NOTHING = np.empty((0, 0, 0), np.float32)


@dataclass(frozen=True, kw_only=True, eq=False)
class Ordinal(Likelihood):
    """The threshold numbered `anchor`, the one nearest the median rating, lies at `center` for every user."""

    n_levels: int
    anchor: int = 0

    @classmethod
    def of(cls, ratings: Ratings, **settings: Any) -> Self:
        """Return the likelihood for `ratings`."""
        cutpoints = _marginal_cutpoints(ratings)
        anchor = int(np.abs(cutpoints).argmin())
        return cls(n_levels=len(cutpoints) + 1, anchor=anchor, center=float(cutpoints[anchor]), **settings)

    @property
    def labels(self) -> list[str]:
        """The names of the response parameters."""
        return [*(f"log gap {gap}" for gap in range(self.n_levels - 2)), "log noise"]

    @cached_property
    def gap_signs(self) -> np.ndarray:
        """The matrix (cutpoints, gaps) of 0 and ±1 with ``cutpoints = center + gap_signs @ gaps``."""
        below = np.tri(self.n_levels - 1, self.n_levels - 2, -1, np.float32)
        return below - below[self.anchor]

    def mean_prior(self) -> np.ndarray:
        """Expect the levels to span four noise sds. The mean log noise sets the unit."""
        return np.transpose([(np.log(4 / self.n_levels), 1.0)] * (self.n_levels - 2) + [(0.0, UNIT_SD)])

    def step(self, chain: Chain) -> Step:
        """Start near the thresholds that give the levels their shares in each user's ratings."""
        design, ratings = chain.design, chain.design.ratings
        if "levels" not in design.memo:
            design.memo["levels"] = design.padded()
            for span, _ in design.blocks():
                design.memo["levels"][span] = ratings.scale.codes(ratings.values[design.rows[span]])
        initial = np.zeros((len(design.users.codes), self.n_levels - 1))
        if chain.learns:
            from scipy.special import ndtri

            # A few ratings say nothing of a user's gaps, and hundreds say nearly all.
            worth = 3 + 600 / np.maximum(np.diff(ratings.by_user.starts), 1)[:, None]
            cutpoints = _TYPICAL_LATENT_SD * ndtri(_cumulative_shares(ratings, worth)[design.users.codes])
            initial[:, :-1] = np.log(np.diff(cutpoints))
        return _Step(chain, self, design.memo["levels"], initial)

    def forecast(self, latent: Latent, scale: Scale, by_draw: np.ndarray = _NOTHING) -> Forecast:
        """Return expected ratings, their draws and the predictive. This uses up the scores."""
        cutpoints = self.center + self.gap_signs @ latent.sizes[:, :-1]
        levels = np.array(scale.levels, np.float32)
        shares = LevelDistribution(
            ordinal_forecast(*latent[:3], cutpoints, 1 / latent.sds, levels, by_draw), scale
        )
        return Forecast(shares.mean(), shares, latent.scores[:, : latent.n_draws])

    def expected_draws(self, latent: Latent, scale: Scale) -> np.ndarray:
        """Return the expected ratings, of shape (pairs, draws)."""
        self.forecast(latent, scale)
        return latent.scores[:, : latent.n_draws]

    def draw_predictive(self, latent: Latent, scale: Scale) -> LevelDistribution:
        """Return the levels' probabilities in each draw."""
        by_draw = np.empty((len(latent.scores), self.n_levels, latent.scores.shape[1]), np.float32)
        self.forecast(latent, scale, by_draw)
        probabilities = by_draw[:, :, : latent.n_draws].transpose(0, 2, 1).reshape(-1, self.n_levels)
        return LevelDistribution(probabilities.astype(np.float64), scale)

    def rating_units(self, sizes: np.ndarray, ratings: Ratings, users: np.ndarray) -> np.ndarray:
        """Compare the spreads of the cutpoints in ratings and on the latent scale.

        Each counts by how evenly it divides the user's ratings, since those say little of the outer ones.
        """
        if self.n_levels == 2:
            return np.ones(sizes.shape[:-1])
        levels, shares = np.array(ratings.scale.levels), _cumulative_shares(ratings, _UNIT_RATINGS)[users]
        weights = (shares * (1 - shares)) ** 2
        weights = np.float32(weights / weights.sum(axis=1, keepdims=True))
        middles = (levels[1:] + levels[:-1]) / 2
        middles = middles - (weights @ middles)[:, None]
        slopes = (
            np.float32(weights * middles / (weights * middles**2).sum(axis=1, keepdims=True)) @ self.gap_signs
        )
        return 1 / np.einsum("dug,ug->du", sizes[:, :, :-1], slopes)

    def normalized(self, draw: int) -> tuple[float, float, np.ndarray]:
        """Take the typical noise as the unit."""
        log_unit = float(self.responses.coefficients[draw, 0, -1])
        return np.exp(log_unit), self.center, np.full(len(self.labels), -log_unit, np.float32)

    def noise_contrast(self, means: np.ndarray) -> np.ndarray:
        """Noise that grows in step with a user's gaps changes none of their ratings."""
        gaps = np.exp(means[:, :-1])
        return np.c_[-gaps / gaps.sum(axis=1, keepdims=True), np.ones(len(gaps))]

    def twin(self, design: Design, scores: Any, users: np.ndarray) -> None:
        """Add the thresholds, the noise and the observed levels."""
        import pymc as pm
        import pytensor.tensor as pt

        pm.modelcontext(None).add_coord("cut", np.arange(self.n_levels - 1))
        cutpoints = pt.full((len(design.users.codes), self.n_levels - 1), self.center, dtype="float64")
        logs, noise = self.twin_parameters() if self.n_personal else None, pt.ones(len(users))
        if logs is not None and self.n_levels > 2:
            cutpoints += pt.exp(logs[:, : self.n_levels - 2]) @ self.gap_signs.T
        if logs is not None and self.user_noise:
            noise = pm.Deterministic("noise_sd", pt.exp(logs[:, -1]), dims="user")[users]
        cutpoints = pm.Deterministic("cutpoints", cutpoints, dims=("user", "cut"))[users] / noise[:, None]
        observed = design.ratings.scale.codes(design.ratings.values)
        pm.Data("levels", np.array(design.ratings.scale.levels), dims="level")  # a rating is levels[code]
        pm.OrderedProbit("rating", scores / noise, cutpoints, compute_p=False, observed=observed, dims="pair")

    def from_trace(self, trace: Trace) -> Self:
        """Read the thresholds and the noise."""
        rows = np.zeros((trace.run.total, len(trace.design.users.codes), self.n_levels - 1))
        if self.user_noise or "noise_sd" in trace:
            rows[:, :, -1] = np.log(trace["noise_sd"]).reshape(len(rows), -1)
        cutpoints = trace["cutpoints"].reshape(len(rows), -1, self.n_levels - 1)
        rows[:, :, :-1] = np.log(np.diff(cutpoints))
        trace.user_shift = cutpoints[:, :, self.anchor] - self.center
        return self.traced(trace, rows)


class _Step(ResponseStep):
    @property
    def can_rescale(self) -> bool:
        return len(self.chain.design.weights) == 0  # a weighted rating's latent values are averaged

    def draw_users(self, first: int, last: int) -> None:
        chain, likelihood = self.chain, self.likelihood
        arguments = *self.ratings, likelihood.anchor, likelihood.center
        if likelihood.n_personal:
            draw_thresholds(
                chain.key("thresholds"), first, min(last, self.n_free), *arguments, self.prior, self.rows
            )
        draw_latent(chain.key("latent"), first, last, *arguments, self.rows, chain.latent)


def _marginal_cutpoints(ratings: Ratings) -> np.ndarray:
    counts = ratings.level_counts + 1.0
    if ratings.weights is not None:
        counts += np.bincount(ratings.scale.codes(ratings.values), ratings.weights - 1, len(counts))
    shares = counts.cumsum()[:-1] / counts.sum()
    return _TYPICAL_LATENT_SD * np.array([NormalDist().inv_cdf(share) for share in shares])


def _cumulative_shares(ratings: Ratings, worth: Any) -> np.ndarray:
    """Return each user's share of ratings below each cutpoint, with everyone's shares `worth` some more."""
    overall = ratings.level_counts + 1.0
    counts = (ratings.user_level_counts + worth * overall / overall.sum()).cumsum(axis=1)
    return counts[:, :-1] / counts[:, -1:]
