"""The interface of every model of ratings, built on a few hooks that a model fills in."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesrec.data.ids import Ids
from bayesrec.data.pairs import read_pairs
from bayesrec.data.ratings import Ratings, as_ratings
from bayesrec.data.scale import Scale
from bayesrec.posterior import diagnostics, export, prediction, ranking
from bayesrec.posterior.fit import Fit
from bayesrec.posterior.intervals import CI_KIND, CI_PROB, Interval
from bayesrec.posterior.model import Seed
from bayesrec.posterior.pairs import Pairs
from bayesrec.posterior.prediction import Columns, joined
from bayesrec.posterior.predictive import Predictive
from bayesrec.posterior.storage import Snapshot, Variable
from bayesrec.runtime.workers import batches, spread

if TYPE_CHECKING:
    import xarray as xr

    from bayesrec.posterior.relevance import PickModel

ALL_DRAWS = slice(None)


class Forecast(NamedTuple):
    """The expected ratings (pairs,), their draws (pairs, draws), and the next ratings' distribution."""

    expected: np.ndarray
    draws: np.ndarray
    predictive: Predictive


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RatingFit(Fit):
    """A posterior over ratings.

    A model defines `expected_draws`, `predictive` and `absorbed`, and extends `snapshot` and
    `restored_fields`. The other hooks have defaults, which a model overrides only for speed.
    Hooks run on several threads at once, and draw d must be one world in every call and batch.

    Attributes
    ----------
    ratings : Ratings
        The training data. Its ids include those known only by their features.
    """

    batch_cells: ClassVar[int] = 2**22  # pairs x draws that one call of a hook is given
    grid_cells: ClassVar[int] = 2**19  # users x items that are ranked at a time
    axis_name: ClassVar[str] = "Rating"  # in plots

    ratings: Ratings

    def predict(self, pairs: Any, *, ci_prob: float = CI_PROB, ci_kind: str = CI_KIND) -> pd.DataFrame:
        """Predict ratings, with both kinds of uncertainty.

        Parameters
        ----------
        pairs : DataFrame or Ratings
            Columns ``user``, ``item`` and optionally ``time``; others are ignored.
        ci_prob, ci_kind
            The intervals' probability, and "eti" (equal-tailed) or "hdi" (highest-density).

        Returns
        -------
        DataFrame
            A row per pair, in order. ``expected, sd, lower, upper`` describe the expected rating,
            which more data could settle. ``most_likely, rating_sd, rating_lower, rating_upper``
            describe the next rating, with the user's own noise. ``known_user`` and ``known_item``
            are false for ids that had no ratings.
        """
        return prediction.prediction_table(self, read_pairs(pairs), Interval(ci_prob, ci_kind))

    def predict_proba(self, pairs: Any) -> pd.DataFrame:
        """Return the next rating's probabilities: a row per pair, a column per level."""
        return prediction.probability_table(self, read_pairs(pairs))

    def prefers(self, user: Any, item: Any, other: Any) -> float:
        """Return the posterior probability that `user` expects to rate `item` above `other`."""
        pairs = Pairs.crossing(self.ratings.users.codes([user]), self.ratings.items.codes([item, other]))
        first, second = self.expected_draws(pairs)
        return float(np.mean(first > second) + np.mean(first == second) / 2)

    def recommend(
        self,
        users: Any = None,
        n: int = 10,
        by: str = "expected",
        *,
        candidates: Any = None,
        exclude: Any = None,
        include_rated: bool = False,
        like_threshold: float | None = None,
        uncertainty: bool = True,
        ci_prob: float = CI_PROB,
        ci_kind: str = CI_KIND,
        random_seed: Seed = None,
        client: Any = None,
    ) -> pd.DataFrame:
        """List each user's `n` best eligible items, and how sure that is.

        Parameters
        ----------
        users : id or list of ids, optional
            All users by default. An unknown user gets the prior's list.
        n : int
        by : str
            "expected" rating; "lower" or "upper" end of its interval (safe bets, exploration);
            "thompson", one posterior draw per user; "like", P(rating >= `like_threshold`);
            "relevance", that times how likely the user is to pick the item; or "most_likely"
            level, with ties going to the larger probability.
        candidates, exclude : list of item ids, or DataFrame with columns user and item, optional
            The only items to consider, and items to leave out: for everyone, or user by user.
        include_rated : bool
            Whether items that the user has rated are eligible.
        like_threshold : float, optional
            Three quarters of the way up the scale by default.
        uncertainty : bool
            False leaves out the columns that need draws, and is much faster.
        ci_prob, ci_kind
            As in `predict`.
        random_seed : int, optional
            Picks the draws of "thompson". The fit's own seed by default; pass a new one each round.
        client : dask.distributed.Client, optional
            Ranks blocks of users on its workers.

        Returns
        -------
        DataFrame
            ``user, position, item, score, expected, lower, upper, p_top, position_lower,
            position_upper, known_user, known_item``. ``p_top`` is the posterior probability that
            the item is among the user's `n` best eligible items by expected rating, and the
            position interval is of its place among them all.
        """
        request = ranking.Request.checked(
            self,
            n=n,
            by=by,
            candidates=candidates,
            exclude=exclude,
            include_rated=include_rated,
            like_threshold=like_threshold,
            uncertainty=uncertainty,
            interval=Interval(ci_prob, ci_kind),
            random_seed=random_seed,
        )
        return ranking.top_table(request, users, client)

    def update(self, new_ratings: Any) -> Self:
        """Return a new fit that also knows `new_ratings`, from new or known users and items.

        A new rating of a pair replaces the old one. Closed forms are updated exactly; factor
        models condition on their stored draws.
        """
        new = as_ratings(new_ratings, scale=self.ratings.scale)
        return self.absorbed(self.ratings.merged(new), new)

    def to_arviz(
        self, pairs: Any = None, log_likelihood: bool = False, *, predictive: bool = True
    ) -> "xr.DataTree":
        """Return the posterior as a DataTree for ArviZ.

        Parameters
        ----------
        pairs : DataFrame or Ratings, optional
            The pairs of ``posterior["expected_rating"]``, with dims (chain, draw, pair). By default
            a few hundred training pairs, or all of them with `log_likelihood`.
        log_likelihood : bool
            Add the log likelihood of the pairs' ratings, for ``az.loo``.
        predictive : bool
            Add draws of the next rating as ``posterior_predictive["rating"]``, and, where the pairs
            have ratings, those as ``observed_data["rating"]``, for ArviZ's predictive checks.
        """
        return export.to_datatree(self, pairs, log_likelihood, predictive)

    def diagnose(self) -> pd.DataFrame:
        """Return R-hat (95th percentile) and bulk ESS (median) of monitored predictions and noise scales."""
        return self._diagnosis.copy()

    def expected_draws(self, pairs: Pairs, draws: slice = ALL_DRAWS) -> np.ndarray:
        """Hook: return the expected ratings in the chosen draws, of shape (pairs, draws)."""
        raise NotImplementedError

    def predictive(self, pairs: Pairs) -> Predictive:
        """Hook: return the posterior predictive distribution of each pair's next rating."""
        raise NotImplementedError

    def draw_predictive(self, pairs: Pairs) -> Predictive:
        """Hook: return the next rating's distribution given each draw; row ``pair * draws + draw``."""
        raise NotImplementedError

    def absorbed(self, merged: Ratings, new: Ratings) -> Self:
        """Hook: return the fit for `merged`, the training data with `new` added and old codes unchanged."""
        raise NotImplementedError

    def expected(self, pairs: Pairs) -> np.ndarray:
        """Hook: return the expected ratings, of shape (pairs,)."""
        return self.predictive(pairs).mean()

    def expected_and_predictive(self, pairs: Pairs) -> tuple[np.ndarray, Predictive]:
        """Hook: return `expected` and `predictive` together."""
        return self.expected(pairs), self.predictive(pairs)

    def log_odds(self, pairs: Pairs) -> np.ndarray | None:
        """Hook: with two levels, return log odds (pairs,) to order probabilities that round to 0 or 1."""
        return None

    def forecast(self, pairs: Pairs) -> Forecast:
        """Hook: return `expected`, `expected_draws` and `predictive` together."""
        predictive = self.predictive(pairs)
        return Forecast(predictive.mean(), self.expected_draws(pairs), predictive)

    def score_grid(self, users: np.ndarray, items: np.ndarray) -> Callable[[slice], np.ndarray]:
        """Hook: return a function from chosen draws to scores of shape (draws, users, items).

        Within a draw, a user's scores must be in the order of their expected ratings.
        """
        pairs = Pairs.crossing(users, items)
        return lambda draws: self.expected_draws(pairs, draws).T.reshape(-1, len(users), len(items))

    def shortlist(
        self, users: np.ndarray, items: np.ndarray, eligible: np.ndarray, n: int, tilt: float
    ) -> np.ndarray:
        """Hook: narrow the mask `eligible` (users, items) to those that may be among a user's best `n`.

        Best means by the posterior mean plus `tilt` standard deviations.
        """
        return eligible

    def parameter_draws(self) -> dict[str, Variable]:
        """Hook: return a few identified parameters to export and diagnose, each with draws first."""
        return {}

    def coded(self, table: pd.DataFrame) -> Pairs:
        """Turn a table from `read_pairs` into codes."""
        times = table["time"].to_numpy(np.float64) if "time" in table else None
        return Pairs(self.ratings.users.codes(table["user"]), self.ratings.items.codes(table["item"]), times)

    def training_pairs(self, rows: slice | np.ndarray = slice(None)) -> Pairs:
        """Return the pairs of the chosen training ratings."""
        data = self.ratings
        times = None if data.times is None else data.times[rows]
        return Pairs(data.user_codes[rows].astype(np.int64), data.item_codes[rows].astype(np.int64), times)

    def in_batches[Result](self, function: Callable[[Pairs, slice], Result], pairs: Pairs) -> list[Result]:
        """Call ``function(batch, rows)`` over `pairs` on this fit's threads, in bounded memory."""
        tasks = batches(len(pairs), self.batch_cells // self.run.total)
        return spread(lambda pairs, rows: function(pairs[rows], rows), pairs, tasks, cores=self.cores)

    def by_pair(self, columns: Callable[[Pairs, np.ndarray], Columns], pairs: Pairs) -> Columns:
        """Return ``columns(batch, rows)`` for all of `pairs`, in order, from batches that suit the fit."""
        order = np.argsort(pairs.users, kind="stable")  # few distinct users read far less of the posterior
        original = np.empty_like(order)
        original[order] = np.arange(len(order))
        parts = self.in_batches(lambda batch, rows: columns(batch, order[rows]), pairs[order])
        return {name: column[original] for name, column in joined(parts).items()}

    def known(self, pairs: Pairs) -> dict[str, np.ndarray]:
        """Return the columns ``known_user`` and ``known_item``."""
        rated_users, rated_items = self._has_ratings
        return {
            "known_user": (pairs.users >= 0) & rated_users[np.maximum(pairs.users, 0)],
            "known_item": (pairs.items >= 0) & rated_items[np.maximum(pairs.items, 0)],
        }

    @cached_property
    def pick_model(self) -> "PickModel":
        """Who picks what, for ``by="relevance"``; learnt on first use."""
        from bayesrec.posterior.relevance import PickModel

        return PickModel.learnt(self.ratings)

    @cached_property
    def _has_ratings(self) -> tuple[np.ndarray, np.ndarray]:
        data = self.ratings
        return np.diff(data.by_user.starts) > 0, np.bincount(data.item_codes, minlength=data.n_items) > 0

    @cached_property
    def _diagnosis(self) -> pd.DataFrame:
        return diagnostics.diagnosis(self)

    def data_checksum(self) -> str:
        """Return the SHA-256 of the training ratings."""
        return self.ratings.checksum()

    def describe(self) -> dict[str, str]:
        """Return the lines that printing shows."""
        data = self.ratings
        sizes = f"{len(data):,} ratings by {data.n_users:,} users of {data.n_items:,} items"
        return {"data": sizes, **super().describe(), "diagnostics": "exact, independent draws"}

    def snapshot(self) -> Snapshot:
        """Return the training data, and a small posterior for ArviZ."""
        data = self.ratings
        columns = {"user_code": data.user_codes, "item_code": data.item_codes, "value": data.values}
        if data.times is not None:
            columns["time"] = data.times
        tables = {"ratings": columns, "users": data.users.to_arrays(), "items": data.items.to_arrays()}
        groups: dict[str, dict[str, Variable]] = {
            group: {name: (("row",), array) for name, array in table.items()}
            for group, table in tables.items()
        }
        groups["posterior"] = export.posterior_group(
            self, self.training_pairs(diagnostics.monitored_rows(self))
        )
        return Snapshot({"scale": dataclasses.asdict(data.scale)}, groups)

    @classmethod
    def restored_fields(cls, snapshot: Snapshot) -> dict[str, Any]:
        """Return the training data."""
        columns, scale = snapshot.arrays("ratings"), snapshot.header["scale"]
        users, items = (Ids.from_arrays(snapshot.arrays(group)) for group in ("users", "items"))
        for codes, ids in ((columns["user_code"], users), (columns["item_code"], items)):
            if codes.min() < 0 or codes.max() >= len(ids):
                raise ValueError("its ratings name ids that it does not hold")
        ratings = Ratings(
            users,
            items,
            columns["user_code"],
            columns["item_code"],
            columns["value"],
            columns.get("time"),
            Scale(scale["low"], scale["high"], scale["levels"] and tuple(scale["levels"])),
        )
        return {"ratings": ratings}
