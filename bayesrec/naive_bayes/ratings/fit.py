"""The posterior of naive Bayes on ratings."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from bayesrec.data.ids import Ids
from bayesrec.data.ratings import Ratings
from bayesrec.errors import InputError, Keyword
from bayesrec.naive_bayes.ratings.draws import TableDraws
from bayesrec.naive_bayes.ratings.probit import ProbitDraws
from bayesrec.naive_bayes.ratings.scores import LevelScorer
from bayesrec.naive_bayes.tempering import Tempering, softmax
from bayesrec.posterior.storage import Snapshot
from bayesrec.ranking.pairs import Pairs
from bayesrec.ranking.policies import nth_largest
from bayesrec.ranking.recommender import VISITOR
from bayesrec.ranking.scorer import ALL_DRAWS, Block, Grid
from bayesrec.rating.fit import RatingFit
from bayesrec.rating.missed_taste import rated_rows
from bayesrec.rating.prediction import Forecast
from bayesrec.rating.predictive import LevelDistribution, Predictive
from bayesrec.rating.relearning import is_relearning_due
from bayesrec.runtime.limits import require_count

if TYPE_CHECKING:
    import xarray as xr

_GRID_NUMBERS = 5 * 2**22  # cells x levels in a block of lists, which then takes about half a gigabyte
_LARGE_BLOCK = 2**15  # cells, from which tables of vectors repay their making
_GRID_ERROR = 1e-4  # of the scale: well above what float32 loses in a grid
_SAVED = ("holds_out", "n_stale")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class NaiveBayesFit(RatingFit):
    """What `NaiveBayesCF.fit` returns.

    ``expected`` and ``predict_proba`` are the formula's. The default's draws average to it. An untempered
    fit's come from the tables' posteriors, so there the formula can fall outside its own interval.

    Attributes
    ----------
    scorer : LevelScorer
    holds_out : bool
        Whether a rated pair is scored without its rating, which then informs its missed taste.
    n_stale : int
        How many ratings have come since the tempering was learnt.
    """

    has_pointwise_likelihood = False
    likes_follow_scores = False  # each pair has its own thresholds

    scorer: LevelScorer
    holds_out: bool
    n_stale: int = 0

    @property
    def grid_cells(self) -> int:  # type: ignore[override]
        """Many, since every block counts the items' tables again; but draws of tables take far more room."""
        return _GRID_NUMBERS // len(self._levels) if self.model.calibrate else RatingFit.grid_cells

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
        held_out = self._held_out(pair)
        evidence = self.scorer.evidence(pair, held_out)
        scores = self.scorer.scores(evidence)
        factors, tables = [np.zeros_like(scores)], []
        for number, (side, source) in enumerate(zip(self.scorer.sides, evidence, strict=True)):
            case, target = (int(codes[0]) for codes in side.codes(pair))
            others, levels, log_factors = side.counts.factors(case, target, held_out[0])
            factors.append(self.scorer.likelihood_weight(number, source.count) * log_factors)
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
        predictive = LevelDistribution(self._formula(pairs)[0], self.ratings.scale)
        return Forecast(predictive.mean(), predictive)

    def rating_sds(self, pairs: Pairs, predictive: Predictive) -> np.ndarray:
        """Return the next ratings' sds. The untempered formula's would leave out the tables' uncertainty."""
        if self.model.calibrate:
            return predictive.sd()
        return self.draw_predictive(pairs).mixed(self.run.total).sd()

    def expected_draws(self, pairs: Pairs, draws: slice = ALL_DRAWS) -> np.ndarray:
        """Return the expected ratings in the chosen draws, of shape (pairs, draws)."""
        if self.model.calibrate:
            return self._probit.expected(pairs, *self._formula(pairs), draws)
        return self._tables.expected(pairs, draws)

    def draw_predictive(self, pairs: Pairs) -> LevelDistribution:
        """Return the level probabilities in each draw."""
        if self.model.calibrate:
            shares = self._probit.probabilities(pairs, *self._formula(pairs))
        else:
            shares = self._tables.probabilities(pairs)
        return LevelDistribution(shares.reshape(-1, len(self._levels)), self.ratings.scale)

    def score_grid(self, users: np.ndarray, items: np.ndarray) -> Grid:
        """Count once for the whole grid, and return a function from draws to its scores."""
        if self.model.calibrate:
            return self.block_grid(Block(users, items, np.ones((len(users), len(items)), bool)))
        return self._tables.grid(users, items)

    def block_grid(self, block: Block) -> Grid:
        """Return `score_grid`, by a quicker route where the block is large."""
        if not self.model.calibrate:
            return self.score_grid(block.users, block.items)
        return self._probit.grid(block.users, block.items, *self._block_formula(block))

    def shortlist(self, block: Block, n: int, n_sds: float) -> np.ndarray:
        """Keep the best by expected rating: one pass for a whole block is far cheaper than many."""
        if n_sds != 0:
            return block.eligible
        heights = np.float32((self._levels - self._levels[0]) / np.ptp(self._levels))
        expected = np.where(block.eligible, self._block_formula(block)[0] @ heights, -np.inf)
        return block.eligible & (expected >= nth_largest(expected, n) - _GRID_ERROR)

    def _block_formula(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """Return `_formula` for the eligible cells of a block, as arrays (users, items, ...)."""
        users, items, exact = block
        rated = np.zeros(exact.shape, bool)
        if np.count_nonzero(exact) < _LARGE_BLOCK:
            shares = np.full((*exact.shape, len(self._levels)), 1 / len(self._levels))
        else:
            shares = self.scorer.grid_probabilities(users, items)
            exact = exact & (rated_rows(self.ratings, Pairs.crossing(users, items)) >= 0).reshape(exact.shape)
        rows, columns = np.nonzero(exact)
        shares[rows, columns], rated[rows, columns] = self._formula(Pairs(users[rows], items[columns]))
        return shares, rated

    def folded_in(self, merged: Ratings, new: Ratings) -> Self:
        """Add the new ratings to the counts, and temper afresh when that is due."""
        if is_relearning_due(len(merged), self.n_stale + len(new)):
            return self._refitted(merged)
        return self._recounted(merged, self.n_stale + len(new))

    def with_visitor(self, history: Any) -> tuple[Self, Any]:
        """Count the visitor's ratings too, with the tempering as it is."""
        numbered = dataclasses.replace(self.ratings, users=Ids(pd.RangeIndex(self.ratings.n_users)))
        return self._recounted(numbered.merged(self.visitor_ratings(history, VISITOR)), self.n_stale), VISITOR

    def without_users(self, codes: np.ndarray) -> Self:
        """Fit afresh without those users, so that nothing of them remains."""
        return self._refitted(super().without_users(codes).ratings)

    def without_history(self) -> Self:
        """Refuse: the counts are made from the ratings at every query."""
        raise InputError(
            "Naive Bayes predicts from the ratings themselves, so it can't be saved with ",
            Keyword("history", False),
            ". Use MatrixFactorization or ContentRegression.",
        )

    def _refitted(self, ratings: Ratings) -> Self:
        scorer = self.model.scorer(ratings, self.cores)
        return dataclasses.replace(
            self, ratings=ratings, scorer=scorer, holds_out=self.model.calibrate, n_stale=0
        )

    def _recounted(self, ratings: Ratings, n_stale: int) -> Self:
        scorer = dataclasses.replace(self.scorer, sides=self.model.counted(ratings).sides)
        return dataclasses.replace(self, ratings=ratings, scorer=scorer, n_stale=n_stale)

    def snapshot(self) -> Snapshot:
        """Add the tempering; the counts follow from the ratings."""
        snapshot, tempering = super().snapshot(), self.scorer.tempering
        snapshot.header["tempering"] = tempering and dataclasses.asdict(tempering)
        snapshot.header["inflation"] = self.scorer.inflation
        snapshot.header |= {name: getattr(self, name) for name in _SAVED}
        return snapshot

    @classmethod
    def restored_fields(cls, snapshot: Snapshot, model: Any) -> dict[str, Any]:
        """Return the ratings and their counts."""
        fields, weights = super().restored_fields(snapshot, model), snapshot.header["tempering"]
        tempering, inflation = (
            weights and Tempering.from_settings(weights),
            tuple(snapshot.header["inflation"]),
        )
        scorer = LevelScorer(model.counted(fields["ratings"]).sides, tempering, inflation)
        return fields | {"scorer": scorer} | {name: snapshot.header[name] for name in _SAVED}

    def describe(self) -> dict[str, str]:
        """Return the lines that printing shows."""
        kind = "probit" if self.model.calibrate else "exact" if self._tables.exact else "moment-matched"
        return {**super().describe(), "diagnostics": f"{kind}, independent draws"}

    @cached_property
    def _levels(self) -> np.ndarray:
        return np.asarray(self.ratings.scale.levels, np.float64)

    @cached_property
    def _probit(self) -> ProbitDraws:
        return ProbitDraws(self.ratings, self.run, self.scorer.inflation)

    @cached_property
    def _tables(self) -> TableDraws:
        return TableDraws(self.scorer, self.run, self._levels)

    def _held_out(self, pairs: Pairs) -> np.ndarray:
        """Return the level code of each pair's own rating, or -1 where there is none to hold out."""
        levels = np.full(len(pairs), -1)
        if self.holds_out:
            rows = rated_rows(self.ratings, pairs)
            levels[rows >= 0] = self.ratings.scale.codes(self.ratings.values[rows[rows >= 0]])
        return levels

    def _formula(self, pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
        """Return the next rating's probabilities (pairs, levels), and which are given a first one."""
        held_out = self._held_out(pairs)
        shares = self._distribution(self.scorer.scores(self.scorer.evidence(pairs, held_out))).probabilities
        rated = held_out >= 0
        if rated.any():
            shares[rated] = self._probit.given_rating(pairs[rated], shares[rated], held_out[rated])
        return shares, rated

    def _distribution(self, scores: np.ndarray) -> LevelDistribution:
        return LevelDistribution(self.scorer.with_label_noise(softmax(scores)), self.ratings.scale)

    def _ids(self, kind: str) -> Ids:
        return self.ratings.items if kind == "item" else self.ratings.users
