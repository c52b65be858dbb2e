"""The posterior of a regression on item features."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesrec.content.design import Design
from bayesrec.content.gaussian import Gaussian, rows_of
from bayesrec.content.pooling import folded_posterior, newcomers_posterior
from bayesrec.content.rounding import Rounding
from bayesrec.data.ratings import Ratings
from bayesrec.errors import InputError
from bayesrec.posterior.intervals import CI_KIND, CI_PROB, Interval
from bayesrec.posterior.storage import Snapshot, Variable
from bayesrec.ranking.eligibility import distinct_ids
from bayesrec.ranking.pairs import Pairs
from bayesrec.ranking.recommender import VISITOR
from bayesrec.ranking.scorer import ALL_DRAWS
from bayesrec.rating.fit import RatingFit
from bayesrec.rating.missed_taste import MEAN_SHARE, MissedTaste, rated_rows
from bayesrec.rating.prediction import Forecast
from bayesrec.rating.predictive import Predictive
from bayesrec.rating.relearning import is_relearning_due
from bayesrec.runtime.workers import single_threaded_blas

_SAVED = ("learns_taste", "n_stale", "kept_rounding")
_DIMS = {
    "design": ("item", "weight"),
    "shared_mean": ("weight",),
    "shared_root": ("weight", "root"),
    "population_root": ("weight", "root"),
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

    Attributes
    ----------
    design : Design
    gaussian : Gaussian
    learns_taste : bool
        Whether a rated pair's missed taste is conditional on its rating, and rounding has its corrections.
    n_stale : int
        How many ratings have come since the variances were learnt.
    kept_rounding : five floats, or None
        In a fit without its history, the `Rounding` that the ratings gave.
    """

    design: Design
    gaussian: Gaussian
    learns_taste: bool
    n_stale: int = 0
    kept_rounding: Sequence[float] | None = None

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
        interval, ids, gaussian = Interval(ci_prob, ci_kind), self.ratings.users, self.gaussian
        codes, labels = (np.arange(len(ids)), ids.labels) if users is None else distinct_ids(ids, users)
        rows, names = rows_of(codes), self.design.names
        means = (gaussian.own_means[rows] + gaussian.shared_mean).ravel()
        sds = np.sqrt(
            (gaussian.own_roots[rows] ** 2).sum(axis=2) + (gaussian.shared_root**2).sum(axis=1)
        ).ravel()
        labelled = {"user": labels.repeat(len(names)), "feature": list(names) * len(codes)}
        return _normal_table(labelled, "weight", means, sds, interval)

    def effects(self, *, ci_prob: float = CI_PROB, ci_kind: str = CI_KIND) -> pd.DataFrame:
        """Return what each feature does to the average user's rating, with the other features held fixed.

        Returns
        -------
        DataFrame
            ``term, level, effect, sd, lower, upper``, in rating points. An effect is for having a label,
            which is then the ``level``, or for one standard deviation of a number.
        """
        if not self.model.pooled:
            raise InputError(
                "The textbook regression fits each user alone, so it has no average user. "
                "Use weights(), or fit ContentRegression()."
            )
        gaussian, interval = self.gaussian, Interval(ci_prob, ci_kind)
        sds = np.sqrt((gaussian.shared_root**2 + gaussian.population_root**2).sum(axis=1))
        names = [name.partition("=") for name in self.design.names[1:]]
        terms = {"term": [term for term, _, _ in names], "level": [level for _, _, level in names]}
        return _normal_table(terms, "effect", gaussian.shared_mean[1:], sds[1:], interval)

    def forecast(self, pairs: Pairs) -> Forecast:
        """Return the expected ratings and the Gaussian predictive distribution, held to the scale."""
        means, variances, noise = (
            self.gaussian.means(pairs),
            self.gaussian.variances(pairs),
            self._noise(pairs),
        )
        rated, values = self._rated(pairs)
        means[rated] += MEAN_SHARE * (values - means[rated])
        variances[rated] *= (1 - MEAN_SHARE) ** 2
        noise[rated] *= np.sqrt(1 - MEAN_SHARE**2)
        predictive = self._rounding.predictive(means + self._corrected(pairs), variances, noise)
        return Forecast(predictive.mean() if self.model.pooled else means, predictive)

    def rating_sds(self, pairs: Pairs, predictive: Predictive) -> np.ndarray:
        """Return the next ratings' sds. The textbook's ignore the ends of the scale, as its means do."""
        if self.model.pooled:
            return predictive.sd()
        return np.sqrt(self.expected_draws(pairs).var(axis=1) + 1.0)

    def expected_draws(self, pairs: Pairs, draws: slice = ALL_DRAWS) -> np.ndarray:
        """Return the expected ratings in the chosen draws, of shape (pairs, draws)."""
        chosen = self._draws[draws]
        scores = self.gaussian.score_draws(self.run, pairs, chosen)
        if not self.model.pooled:
            return scores
        scores = (
            self._with_taste(pairs, chosen, scores, *self._rated(pairs)) + self._corrected(pairs)[:, None]
        )
        return self._rounding.expected(
            scores, np.outer(self._noise(pairs), np.sqrt(1 - self._taste.shares[chosen]))
        )

    def draw_predictive(self, pairs: Pairs) -> Predictive:
        """Return the next rating's distribution given each draw, with missed taste counted as noise."""
        scores = (
            self.gaussian.score_draws(self.run, pairs, self._draws) + self._corrected(pairs)[:, None]
        ).ravel()
        return self._rounding.predictive(
            scores, np.zeros_like(scores), self._noise(pairs).repeat(self.run.total)
        )

    def predictive_given_taste(self, pairs: Pairs) -> Predictive:
        """Return the next rating's distribution given each draw and its missed taste."""
        if not self.model.pooled:
            return self.draw_predictive(pairs)
        scores = self.gaussian.score_draws(self.run, pairs, self._draws)
        scores = self._with_taste(pairs, self._draws, scores, *self._rated(pairs)).ravel()
        noise = np.outer(self._noise(pairs), np.sqrt(1 - self._taste.shares))
        return self._rounding.predictive(scores, np.zeros_like(scores), noise.ravel())

    def score_grid(self, users: np.ndarray, items: np.ndarray) -> Callable[[slice], np.ndarray]:
        """Return a function from draws to scores, which one user's expected ratings rise with."""
        gaussian, scale = self.gaussian, self.ratings.scale
        design, cells = gaussian.design[rows_of(items)].T, Pairs.crossing(users, items)
        rated, values = self._rated(cells)
        rated_pairs, every = cells[rated], np.arange(len(rated))

        def scores(draws: slice) -> np.ndarray:
            chosen = self._draws[draws]
            plain = gaussian.own_draws(self.run, users, chosen).transpose(2, 0, 1) @ design
            plain += gaussian.item_draws(self.run, items, chosen).T[:, None]
            grid = np.empty(plain.shape, np.float32)
            np.subtract(plain, scale.low, out=grid, casting="same_kind")
            if not self.model.pooled:
                return grid
            self._taste.add_to_grid(users, items, chosen, self._taste_sds(users, chosen).T, grid)
            given = self._with_taste(
                rated_pairs, chosen, plain.reshape(len(chosen), -1)[:, rated].T, every, values
            )
            grid.reshape(len(chosen), -1)[:, rated] = given.T - scale.low
            grid += self._corrections[rows_of(items)].astype(np.float32)
            return grid if scale.levels else grid.clip(0, scale.high - scale.low)

        return scores

    def parameter_draws(self) -> dict[str, Variable]:
        """Return the average user's weights, where they are learnt."""
        if not self.model.pooled:
            return {}
        return {"shared_weights": (("draw", "feature"), self.gaussian.shared_draws(self.run, self._draws).T)}

    def parameter_labels(self) -> dict[str, Any]:
        """Return the features' names."""
        return {"feature": self.design.names} if self.model.pooled else {}

    def folded_in(self, merged: Ratings, new: Ratings) -> Self:
        """Solve again for the users of `new` and for the items, or for everything when that is due."""
        users = merged.users.codes(new.users.labels[np.unique(new.user_codes)])
        design, n_stale = self.design.extended(merged.n_items), self.n_stale + len(new)
        if self.has_history and (not self.model.pooled or is_relearning_due(len(merged), n_stale)):
            return self._refitted(merged)
        with single_threaded_blas():
            if self.has_history:
                gaussian = folded_posterior(self.gaussian, merged, design, users)
            elif self.model.pooled:
                gaussian = newcomers_posterior(self.gaussian.grown(merged, design.matrix), merged, users)
            else:
                penalties = self.model.penalty * (np.arange(len(design.names)) >= self.model.intercept)
                gaussian = self.gaussian.grown(merged, design.matrix)
                gaussian.solve(merged, users, np.diag(penalties))
        return dataclasses.replace(self, ratings=merged, design=design, gaussian=gaussian, n_stale=n_stale)

    def with_visitor(self, history: Any) -> tuple[Self, Any]:
        """Solve for the visitor in a copy without other users, which is quick whatever the data's size."""
        return self._anonymous.update(self.visitor_ratings(history, VISITOR)), VISITOR

    def without_users(self, codes: np.ndarray) -> Self:
        """Fit afresh without those users. A fit without its history can only drop their weights."""
        fit = super().without_users(codes)
        if self.has_history:
            return self._refitted(fit.ratings)
        kept = np.delete(np.arange(self.ratings.n_users + 1), codes)
        return dataclasses.replace(fit, gaussian=self.gaussian.of(kept, np.arange(len(self.design.matrix))))

    def without_history(self) -> Self:
        """Leave out the ratings, and keep the little that predictions take from them."""
        rounding = self._rounding
        kept = rounding.shift, rounding.stretch, rounding.noise_factor, rounding.center, rounding.spread
        return dataclasses.replace(super().without_history(), kept_rounding=kept)

    @cached_property
    def _anonymous(self) -> Self:
        return self.without_history().without_users(np.arange(self.ratings.n_users))

    def _refitted(self, ratings: Ratings) -> Self:
        design = self.design.extended(ratings.n_items)
        gaussian = self.model.posterior(ratings, design, self.cores)
        return dataclasses.replace(
            self, ratings=ratings, design=design, gaussian=gaussian, learns_taste=self.model.pooled, n_stale=0
        )

    def with_features(self, ratings: Ratings, side: str, codes: np.ndarray, matrix: np.ndarray) -> Self:
        """Give the items that had no features these, and solve afresh."""
        design = self.design.extended(ratings.n_items)
        is_late = ~design.described[codes]
        design.matrix[codes[is_late]] = np.c_[np.ones((len(codes), int(self.model.intercept))), matrix][
            is_late
        ]
        design.described[codes] = True
        return dataclasses.replace(self, design=design).folded_in(ratings, ratings)

    def snapshot(self) -> Snapshot:
        """Add the features and the posterior."""
        snapshot = super().snapshot()
        snapshot.header |= {"weights": self.design.names} | {name: getattr(self, name) for name in _SAVED}
        snapshot.groups["regression"] = {
            "described": (("item",), self.design.described.astype(np.int8)),
            **{name: (dims, getattr(self.gaussian, name)) for name, dims in _DIMS.items()},
        }
        return snapshot

    @classmethod
    def restored_fields(cls, snapshot: Snapshot, model: Any) -> dict[str, Any]:
        """Return the ratings, the features and the posterior."""
        fields, arrays = super().restored_fields(snapshot, model), snapshot.arrays("regression")
        ratings = fields["ratings"]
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
        saved = {name: snapshot.header[name] for name in _SAVED}
        return fields | {"design": design, "gaussian": Gaussian(**arrays), **saved}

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
        if self.kept_rounding or not self.model.pooled:
            return Rounding(data.scale, *self.kept_rounding or ())
        noise = np.mean(self.gaussian.noise_sds[data.user_codes] ** 2)
        explained = max(data.values.var() - noise, 0.0)
        rounding = Rounding.preserving(data.scale, data.values.mean(), np.sqrt(explained), np.sqrt(noise))
        return rounding if self.learns_taste else dataclasses.replace(rounding, spread=0.0)

    @cached_property
    def _corrections(self) -> np.ndarray:
        """The rounding's correction of each item's scores."""
        gaussian = self.gaussian
        averages = (gaussian.design * gaussian.shared_mean).sum(axis=1) + gaussian.effect_means
        return self._rounding.corrections(averages, gaussian.noise_sds[-1])

    def _corrected(self, pairs: Pairs) -> np.ndarray:
        return self._corrections[rows_of(pairs.items)]

    def _noise(self, pairs: Pairs) -> np.ndarray:
        return self.gaussian.noise_sds[rows_of(pairs.users)]

    @cached_property
    def _taste(self) -> MissedTaste:
        return MissedTaste(self.run)

    def _taste_sds(self, users: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Return the sd (users, draws) of missed taste in a score, which rounding treats as it does noise."""
        noise = self.gaussian.noise_sds[rows_of(users)] * self._rounding.noise_factor / self._rounding.stretch
        return np.outer(noise, np.sqrt(self._taste.shares[draws]))

    def _rated(self, pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions of the `pairs` whose taste is conditional on a rating, and those ratings."""
        rows = rated_rows(self.ratings, pairs) if self.learns_taste else np.zeros(0, np.int64)
        return np.flatnonzero(rows >= 0), self.ratings.values[rows[rows >= 0]]

    def _with_taste(
        self, pairs: Pairs, draws: np.ndarray, scores: np.ndarray, rated: np.ndarray, values: np.ndarray
    ) -> np.ndarray:
        """Add missed taste to `scores` (pairs, draws). A `rated` pair's holds its share of the residual."""
        shares = self._taste.shares[draws]
        taste = self._taste_sds(pairs.users, draws) * self._taste.normals(pairs, draws)
        taste[rated] = shares * (values[:, None] - scores[rated]) + np.sqrt(1 - shares) * taste[rated]
        return scores + taste


def _normal_table(
    labels: dict[str, Any], name: str, means: np.ndarray, sds: np.ndarray, interval: Interval
) -> pd.DataFrame:
    from scipy.special import ndtri

    lower, upper = (means + ndtri(tail) * sds for tail in interval.tails)
    table = pd.DataFrame({**labels, name: means, "sd": sds, "lower": lower, "upper": upper})
    table.attrs = interval.attrs
    return table
