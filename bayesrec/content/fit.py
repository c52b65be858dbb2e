"""The posterior of a regression on item features."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesrec.content.design import Design
from bayesrec.content.gaussian import Gaussian, rows_of
from bayesrec.content.rounding import Rounding
from bayesrec.data.ratings import Ratings
from bayesrec.posterior.intervals import CI_KIND, CI_PROB, Interval
from bayesrec.posterior.storage import Snapshot, Variable
from bayesrec.ranking.eligibility import distinct_ids
from bayesrec.ranking.pairs import Pairs
from bayesrec.ranking.scorer import ALL_DRAWS
from bayesrec.rating.fit import RatingFit
from bayesrec.rating.prediction import Forecast
from bayesrec.rating.predictive import Predictive

_DIMS = {
    "design": ("item", "weight"),
    "shared_mean": ("weight",),
    "shared_root": ("weight", "root"),
    "own_means": ("user", "weight"),
    "own_roots": ("user", "weight", "root"),
    "noise_sds": ("user",),
    "effect_means": ("item",),
    "effect_sds": ("item",),
    "effect_slack": ("item",),
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ContentFit(RatingFit):
    """What `ContentRegression.fit` returns.

    The default's expected ratings lie on the scale. The textbook's are the formula's, which may not.
    """

    design: Design
    gaussian: Gaussian

    def weights(self, users: Any = None, *, ci_prob: float = CI_PROB, ci_kind: str = CI_KIND) -> pd.DataFrame:
        """Return each user's weight on each feature, in rating points.

        A textbook weight is for one unit of the feature. The default centres features, so its intercept is
        for an average item, and a weight is for one standard deviation of a number, or for having a label.

        Parameters
        ----------
        users : id or list of ids, optional
            All users by default. An unknown user gets the prior's weights.
        ci_prob, ci_kind
            As in `predict`. The posterior is Gaussian, so the two kinds of interval are the same.

        Returns
        -------
        DataFrame
            ``user, feature, weight, sd, lower, upper``; the intercept comes first.
        """
        from scipy.special import ndtri

        interval, ids, gaussian = Interval(ci_prob, ci_kind), self.ratings.users, self.gaussian
        codes, labels = (np.arange(len(ids)), ids.labels) if users is None else distinct_ids(ids, users)
        rows, names = rows_of(codes), self.design.names
        means = (gaussian.own_means[rows] + gaussian.shared_mean).ravel()
        sds = np.sqrt(
            (gaussian.own_roots[rows] ** 2).sum(axis=2) + (gaussian.shared_root**2).sum(axis=1)
        ).ravel()
        lower, upper = (means + ndtri(tail) * sds for tail in interval.tails)
        ids_columns = {"user": labels.repeat(len(names)), "feature": list(names) * len(codes)}
        table = pd.DataFrame({**ids_columns, "weight": means, "sd": sds, "lower": lower, "upper": upper})
        table.attrs = interval.attrs
        return table

    def forecast(self, pairs: Pairs) -> Forecast:
        """Return the expected ratings and the Gaussian predictive distribution, held to the scale."""
        means = self.gaussian.means(pairs)
        predictive = self._rounding.predictive(means, self.gaussian.variances(pairs), self._noise(pairs))
        return Forecast(predictive.mean() if self.model.pooled else means, predictive)

    def expected_draws(self, pairs: Pairs, draws: slice = ALL_DRAWS) -> np.ndarray:
        """Return the expected ratings in the chosen draws, of shape (pairs, draws)."""
        scores = self.gaussian.score_draws(self.run, pairs, self._draws[draws])
        return self._rounding.expected(scores, self._noise(pairs)) if self.model.pooled else scores

    def draw_predictive(self, pairs: Pairs) -> Predictive:
        """Return the next rating's distribution given each draw."""
        scores = self.gaussian.score_draws(self.run, pairs, self._draws).ravel()
        return self._rounding.predictive(
            scores, np.zeros_like(scores), self._noise(pairs).repeat(self.run.total)
        )

    def score_grid(self, users: np.ndarray, items: np.ndarray) -> Callable[[slice], np.ndarray]:
        """Return a function from draws to scores, which one user's expected ratings rise with."""
        gaussian, scale = self.gaussian, self.ratings.scale
        design = gaussian.design[rows_of(items)].T

        def scores(draws: slice) -> np.ndarray:
            chosen = self._draws[draws]
            grid = gaussian.own_draws(self.run, users, chosen).transpose(2, 0, 1) @ design
            grid += gaussian.item_draws(self.run, items, chosen).T[:, None] - scale.low
            return (
                grid.clip(0, scale.high - scale.low) if self.model.pooled and scale.levels is None else grid
            )

        return scores

    def parameter_draws(self) -> dict[str, Variable]:
        """Return the average user's weights, where they are learnt."""
        if not self.model.pooled:
            return {}
        return {"shared_weights": (("draw", "feature"), self.gaussian.shared_draws(self.run, self._draws).T)}

    def folded_in(self, merged: Ratings, new: Ratings) -> Self:
        """Solve afresh, which gives exactly the fit of all the ratings."""
        design = self.design.extended(merged.n_items)
        return dataclasses.replace(
            self, ratings=merged, design=design, gaussian=self.model.posterior(merged, design)
        )

    def snapshot(self) -> Snapshot:
        """Add the features and the posterior."""
        snapshot = super().snapshot()
        snapshot.header["weights"] = self.design.names
        snapshot.groups["regression"] = {
            "described": (("item",), self.design.described.astype(np.int8)),
            **{name: (dims, getattr(self.gaussian, name)) for name, dims in _DIMS.items()},
        }
        return snapshot

    @classmethod
    def restored_fields(cls, snapshot: Snapshot, model: Any) -> dict[str, Any]:
        """Return the ratings, the features and the posterior."""
        ratings, arrays = super().restored_fields(snapshot, model)["ratings"], snapshot.arrays("regression")
        names = tuple(snapshot.header["weights"])
        sizes = {
            "user": ratings.n_users + 1,
            "item": ratings.n_items + 1,
            "weight": len(names),
            "root": len(names),
        }
        for name, dims in _DIMS.items():
            if arrays[name].shape != tuple(sizes[dim] for dim in dims):
                raise ValueError(f"its {name} do not match its users, items and features")
        design = Design(names, arrays["design"], arrays.pop("described").astype(bool))
        return {"ratings": ratings, "design": design, "gaussian": Gaussian(**arrays)}

    def describe(self) -> dict[str, str]:
        """Return the lines that printing shows."""
        names, kind = self.design.names, "variational" if self.model.pooled else "exact"
        shown = ", ".join(names[:8]) + f", ... ({len(names)})" * (len(names) > 8)
        return {**super().describe(), "diagnostics": f"{kind}, independent draws", "weights": shown}

    @cached_property
    def _draws(self) -> np.ndarray:
        return np.arange(self.run.total)

    @cached_property
    def _rounding(self) -> Rounding:
        data = self.ratings
        if not self.model.pooled:
            return Rounding(data.scale)
        noise = np.mean(self.gaussian.noise_sds[data.user_codes] ** 2)
        explained = max(data.values.var() - noise, 0.0)
        return Rounding.preserving(data.scale, data.values.mean(), np.sqrt(explained), np.sqrt(noise))

    def _noise(self, pairs: Pairs) -> np.ndarray:
        return self.gaussian.noise_sds[rows_of(pairs.users)]
