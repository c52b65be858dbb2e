"""The posterior of naive Bayes on ratings."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from bayesrec.data.ids import Ids
from bayesrec.data.ratings import Ratings
from bayesrec.errors import InputError
from bayesrec.naive_bayes.ratings.draws import ExactDraws, MatchedDraws, Tilt
from bayesrec.naive_bayes.ratings.scores import LevelScorer
from bayesrec.naive_bayes.tempering import Tempering, softmax
from bayesrec.posterior.storage import Snapshot
from bayesrec.ranking.pairs import Pairs
from bayesrec.ranking.policies import nth_largest
from bayesrec.ranking.scorer import ALL_DRAWS, Block
from bayesrec.rating.fit import RatingFit
from bayesrec.rating.prediction import Forecast
from bayesrec.rating.predictive import LevelDistribution
from bayesrec.runtime.limits import require_count
from bayesrec.runtime.simd import LANES

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class NaiveBayesFit(RatingFit):
    """What `NaiveBayesCF.fit` returns.

    ``expected`` and ``predict_proba`` are the formula's, at the tables' posterior means. Intervals and
    ranks come from draws of the tables, so the formula can fall outside its own interval.
    """

    has_pointwise_likelihood = False

    scorer: LevelScorer
    tilt: Tilt = dataclasses.field(default_factory=Tilt)

    def explain(self, user: Any, item: Any, n: int | None = 10) -> pd.DataFrame:
        """List the `n` ratings that weighed most on one prediction, or all of them with ``n=None``.

        Returns
        -------
        DataFrame
            ``user, item, rating``: a rating by this user or of this item. ``effect``: how much it
            raised the expected rating. ``log_odds``: how much it raised the log odds of the most
            likely level. Each compares with leaving that one factor out of the product.
        """
        from scipy.special import logsumexp

        pair = Pairs(self.ratings.users.codes([user]), self.ratings.items.codes([item]))
        evidence = self.scorer.evidence(pair)
        scores = self.scorer.scores(evidence)
        factors, tables = [np.zeros_like(scores)], []
        for number, (side, source) in enumerate(zip(self.scorer.sides, evidence, strict=True)):
            case, target = (int(codes[0]) for codes in side.codes(pair))
            others, levels, log_factors = side.counts.factors(case, target)
            factors.append(self.scorer.weights(number, source.count)[1] * log_factors)
            ids = {"user": [user] * len(others), "item": [item] * len(others)}
            ids[side.target] = self._ids(side.target).labels[others].tolist()
            tables.append(pd.DataFrame({**ids, "rating": self._levels[levels]}, dtype=object))
        without = scores - np.concatenate(factors)  # the first row leaves nothing out
        expected, best = self._distribution(without).mean(), scores.argmax()
        log_odds = without[:, best] - logsumexp(np.delete(without, best, axis=1), axis=1)
        table = pd.concat(tables, ignore_index=True).infer_objects()
        table = table.assign(effect=expected[0] - expected[1:], log_odds=log_odds[0] - log_odds[1:])
        table = table.sort_values(["effect", "log_odds"], key=abs, ascending=False, ignore_index=True)
        return table if n is None else table.head(require_count("n", n))

    def dirichlet(self, item: Any = None, *, user: Any = None) -> "xr.Dataset":
        """Return the Dirichlet posteriors of one `item`, or of one `user` in the transposed model.

        Returns
        -------
        xarray.Dataset
            Concentrations, which are the prior plus the counts. ``shares`` (rating) is for the item's
            level, and ``tables`` (rating, other_item, other_rating) for each other item's level given
            that. A user's tables have ``other_user`` instead.
        """
        import xarray as xr

        if (item is None) == (user is None):
            raise InputError("Name either an item or a user, as in dirichlet(item) or dirichlet(user=user).")
        kind, label = ("item", item) if user is None else ("user", user)
        sides = {side.target: side for side in self.scorer.sides}
        if kind not in sides:
            raise InputError(
                f"With evidence={self.model.evidence!r} there are no tables for the {kind} {label!r}. "
                "Fit with evidence='both'."
            )
        ids = self._ids(kind)
        code = int(ids.codes([label])[0])
        shares, tables = sides[kind].counts.concentrations(code)
        others = np.flatnonzero(np.arange(len(ids)) != code)
        return xr.Dataset(
            {
                "shares": ("rating", shares),
                "tables": (("rating", f"other_{kind}", "other_rating"), tables[:, others]),
            },
            {
                "rating": self._levels,
                f"other_{kind}": ids.labels[others].to_numpy(),
                "other_rating": self._levels,
            },
        )

    def forecast(self, pairs: Pairs) -> Forecast:
        """Return the formula's expected ratings and probabilities."""
        predictive = self._distribution(self.scorer.scores(self.scorer.evidence(pairs)))
        return Forecast(predictive.mean(), predictive)

    def expected_draws(self, pairs: Pairs, draws: slice = ALL_DRAWS) -> np.ndarray:
        """Return the expected ratings in the chosen draws, of shape (pairs, draws)."""
        chosen = np.arange(self.run.total)[draws]
        if draws.step is None and len(chosen):
            return self._as_ratings(self._heights_of(pairs)(chosen[0], chosen[-1] + 1))
        return self.expected_draws(pairs)[:, chosen]

    def draw_predictive(self, pairs: Pairs) -> LevelDistribution:
        """Return the level probabilities in each draw."""
        indicators = np.eye(len(self._levels))
        take = self._heights_of(pairs)
        shares = np.stack(
            [take(0, self.run.total, heights=row).ravel() for row in indicators], axis=1, dtype=float
        )
        return LevelDistribution(
            self.scorer.with_label_noise(shares / shares.sum(axis=1, keepdims=True)), self.ratings.scale
        )

    def score_grid(self, users: np.ndarray, items: np.ndarray) -> Callable[[slice], np.ndarray]:
        """Count once for the whole grid, and return a function from draws to its scores."""
        take = self._heights_of(Pairs.crossing(users, items))

        @lru_cache(maxsize=4)  # draws come eight at a time, and may be asked for one by one
        def vector(number: int) -> np.ndarray:
            return np.ascontiguousarray(take(number * LANES, min((number + 1) * LANES, self.run.total)).T)

        def scores(draws: slice) -> np.ndarray:
            rows = [vector(draw // LANES)[draw % LANES] for draw in range(self.run.total)[draws]]
            return np.stack(rows).reshape(-1, len(users), len(items))

        return scores

    def shortlist(self, block: Block, n: int, n_sds: float) -> np.ndarray:
        """Keep exactly the best by expected rating: one pass for a whole block is far cheaper than many."""
        users, items, eligible = block
        if n_sds != 0:
            return eligible
        rows, columns = np.nonzero(eligible)
        expected = np.full(eligible.shape, -np.inf)
        expected[rows, columns] = self.expected(Pairs(users[rows], items[columns]))
        return eligible & (expected >= nth_largest(expected, n))

    def folded_in(self, merged: Ratings, new: Ratings) -> Self:
        """Count and temper afresh, which gives exactly the fit of all the ratings."""
        return dataclasses.replace(self, ratings=merged, scorer=self.model.scorer(merged, self.cores))

    def snapshot(self) -> Snapshot:
        """Add the tempering and the tilt; the counts follow from the ratings."""
        snapshot, tempering = super().snapshot(), self.scorer.tempering
        snapshot.header["tempering"] = tempering and dataclasses.asdict(tempering)
        snapshot.header["tilt"] = self.tilt._asdict()
        return snapshot

    @classmethod
    def restored_fields(cls, snapshot: Snapshot, model: Any) -> dict[str, Any]:
        """Return the ratings and their counts."""
        ratings, weights = super().restored_fields(snapshot, model)["ratings"], snapshot.header["tempering"]
        scorer = LevelScorer(model.counted(ratings).sides, weights and Tempering.from_settings(weights))
        return {"ratings": ratings, "scorer": scorer, "tilt": Tilt(**snapshot.header["tilt"])}

    def describe(self) -> dict[str, str]:
        """Return the lines that printing shows."""
        exact = self._exact is not None
        return {
            **super().describe(),
            "diagnostics": f"{'exact' if exact else 'moment-matched'}, independent draws",
        }

    @cached_property
    def _levels(self) -> np.ndarray:
        return np.asarray(self.ratings.scale.levels, np.float64)

    @cached_property
    def _heights(self) -> np.ndarray:
        """The levels from 0 to 1, where float32 is precise whatever the scale."""
        return (self._levels - self._levels[0]) / np.ptp(self._levels)

    @cached_property
    def _exact(self) -> ExactDraws | None:
        return ExactDraws(self.scorer, self.run) if ExactDraws.suit(self.scorer) else None

    def _heights_of(self, pairs: Pairs) -> Callable[..., np.ndarray]:
        if self._exact is not None:
            return partial(self._exact.take, pairs, heights=self._heights)
        return partial(
            MatchedDraws(self.scorer, self.run, pairs, self._heights, self.tilt).take, heights=self._heights
        )

    def _as_ratings(self, heights: np.ndarray) -> np.ndarray:
        noise = 0.0 if self.scorer.tempering is None else self.scorer.tempering.label_noise
        ratings = np.multiply(heights, (1 - noise) * np.ptp(self._levels), dtype=np.float64)
        ratings += (1 - noise) * self._levels[0] + noise * self._levels.mean()
        return np.clip(ratings, self._levels[0], self._levels[-1], out=ratings)

    def _distribution(self, scores: np.ndarray) -> LevelDistribution:
        return LevelDistribution(self.scorer.with_label_noise(softmax(scores)), self.ratings.scale)

    def _ids(self, kind: str) -> Ids:
        return self.ratings.items if kind == "item" else self.ratings.users
