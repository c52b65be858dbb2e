"""The interface of every model of ratings, built on two methods that a model defines."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from bayesrec.data import context as contexts
from bayesrec.data.ids import Ids
from bayesrec.data.ratings import Ratings, ratings_like
from bayesrec.data.readers import read_pairs
from bayesrec.data.scale import Scale
from bayesrec.errors import InputError, Keyword
from bayesrec.posterior.diagnostics import monitored_rows
from bayesrec.posterior.intervals import CI_KIND, CI_PROB, Interval
from bayesrec.posterior.storage import Snapshot, Variable
from bayesrec.ranking.pairs import Pairs
from bayesrec.ranking.recommender import Recommender
from bayesrec.ranking.scorer import ALL_DRAWS
from bayesrec.ranking.seen import Seen
from bayesrec.rating import export
from bayesrec.rating.policies import POLICIES
from bayesrec.rating.prediction import Forecast, prediction_table, probability_table
from bayesrec.rating.predictive import Predictive
from bayesrec.rating.relevance import PickModel

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RatingFit(Recommender):
    """A posterior over ratings.

    A model defines `draw_predictive` and `folded_in`. It overrides `forecast` and `expected_draws` where it
    has a closed form or a faster way, and extends `snapshot` and `restored_fields` to save its own state.

    Attributes
    ----------
    ratings : Ratings
        The training data. Its ids include those known only by their features.
    """

    policies = POLICIES
    axis_name = "Rating"
    has_pointwise_likelihood: ClassVar[bool] = True  # whether ratings are independent given a draw

    ratings: Ratings

    def predict(self, pairs: Any, *, ci_prob: float = CI_PROB, ci_kind: str = CI_KIND) -> pd.DataFrame:
        """Predict ratings, with both kinds of uncertainty.

        Parameters
        ----------
        pairs : DataFrame or Ratings
            Columns ``user``, ``item`` and optionally ``time`` and the fit's context; others are ignored.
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
        interval = Interval(ci_prob, ci_kind)
        return prediction_table(self, self.forecast, self.asked(pairs), interval, self.rating_sds)

    def predict_proba(self, pairs: Any) -> pd.DataFrame:
        """Return the next rating's probabilities: a row per pair, a column per level."""
        return probability_table(self, self.forecast, self.ratings.scale, self.asked(pairs))

    def update(self, new_ratings: Any) -> Self:
        """Return a new fit that also knows `new_ratings`, from new or known users and items.

        A new rating of a pair replaces the old one. Closed forms are updated exactly; factor
        models condition on their stored draws.
        """
        new = ratings_like(self.ratings, new_ratings)
        for role in new.extras.keys() - self.ratings.extras.keys():
            raise InputError("The fit was made without ", Keyword(role), ". Leave it out, or fit again.")
        new = dataclasses.replace(new, context=contexts.aligned(new.context, self.ratings.context))
        return self.folded_in(self.ratings.merged(new), new)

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
        if pairs is None:
            pairs = self.ratings if log_likelihood else self.ratings.take(monitored_rows(len(self.ratings)))
        elif log_likelihood:
            pairs = ratings_like(self.ratings, pairs)
        return export.to_datatree(self, self.draw_predictive, pairs, log_likelihood, predictive)

    def asked(self, pairs: Any) -> pd.DataFrame:
        """Return `pairs` as `read_pairs` does, with the fit's context columns where they have them."""
        return read_pairs(pairs, context=self.ratings.extras.get("context"))

    def coded(self, table: pd.DataFrame) -> Pairs:
        """Turn a table from `asked` into codes."""
        return dataclasses.replace(
            super().coded(table), context=contexts.aligned(table, self.ratings.context)
        )

    def draw_predictive(self, pairs: Pairs) -> Predictive:
        """Return the next rating's distribution given each draw; row ``pair * draws + draw``."""
        raise NotImplementedError

    def folded_in(self, merged: Ratings, new: Ratings) -> Self:
        """Return the fit for `merged`, the training data with `new` added and old codes unchanged."""
        raise NotImplementedError

    def expected_draws(self, pairs: Pairs, draws: slice = ALL_DRAWS) -> np.ndarray:
        """Return the expected ratings in the chosen draws, of shape (pairs, draws)."""
        return self.draw_predictive(pairs).mean().reshape(len(pairs), self.run.total)[:, draws]

    def forecast(self, pairs: Pairs) -> Forecast:
        """Return the expected ratings and the posterior predictive distribution of the next ratings."""
        predictive = self.draw_predictive(pairs).mixed(self.run.total)
        return Forecast(predictive.mean(), predictive)

    def rating_sds(self, pairs: Pairs, predictive: Predictive) -> np.ndarray:
        """Return the next ratings' sds, which hold all the uncertainty of the expected ratings."""
        return predictive.sd()

    def expected(self, pairs: Pairs) -> np.ndarray:
        """Return the expected ratings, of shape (pairs,)."""
        return self.forecast(pairs).expected

    def predictive(self, pairs: Pairs) -> Predictive:
        """Return the posterior predictive distribution of each pair's next rating."""
        return self.forecast(pairs).predictive

    def checked_threshold(self, like_threshold: float | None) -> float:
        """Return the least liked rating."""
        return self.ratings.scale.checked_threshold(like_threshold)

    @cached_property
    def seen(self) -> Seen:
        """The ids, and who rated what."""
        data = self.ratings
        return Seen.of(data.users, data.items, data.user_codes, data.item_codes)

    @cached_property
    def pick_model(self) -> PickModel:
        """Who picks what, for ``by="relevance"``; learnt on first use."""
        return PickModel.learnt(self.ratings)

    def data_checksum(self) -> str:
        """Return the SHA-256 of the training ratings."""
        return self.ratings.checksum()

    def describe(self) -> dict[str, str]:
        """Return the lines that printing shows."""
        data = self.ratings
        sizes = f"{len(data):,} ratings by {data.n_users:,} users of {data.n_items:,} items"
        return {"data": sizes, **super().describe()}

    def snapshot(self) -> Snapshot:
        """Return the training data, and a small posterior for ArviZ."""
        data = self.ratings
        columns = {"user_code": data.user_codes, "item_code": data.item_codes, "value": data.values}
        optional = {"time": data.times, "weight": data.weights, "assigned": data.assigned}
        columns |= {name: array for name, array in optional.items() if array is not None}
        tables = {"ratings": columns, "users": data.users.to_arrays(), "items": data.items.to_arrays()}
        for number, name in enumerate(data.extras.get("context", ())):
            columns[f"context_{number}"], categories = contexts.to_arrays(data.context[name])  # type: ignore[index]
            tables |= {f"context_{number}": categories} if categories else {}
        groups: dict[str, dict[str, Variable]] = {
            group: {name: (("row",), array) for name, array in table.items()}
            for group, table in tables.items()
        }
        groups["posterior"] = export.posterior_group(self, Pairs.of(data, monitored_rows(len(data))))
        return Snapshot({"scale": dataclasses.asdict(data.scale), "extras": data.extras}, groups)

    @classmethod
    def restored_fields(cls, snapshot: Snapshot, model: Any) -> dict[str, Any]:
        """Return the training data."""
        columns, scale = snapshot.arrays("ratings"), snapshot.header["scale"]
        users, items = (Ids.from_arrays(snapshot.arrays(group)) for group in ("users", "items"))
        for codes, ids in ((columns["user_code"], users), (columns["item_code"], items)):
            if codes.min() < 0 or codes.max() >= len(ids):
                raise ValueError("its ratings name ids that it does not hold")
        extras, context = snapshot.header.get("extras", {}), {}
        for number, name in enumerate(extras.get("context", ())):
            cells = columns[key := f"context_{number}"]
            context[name] = contexts.from_arrays(
                cells, {} if cells.dtype.kind == "f" else snapshot.arrays(key)
            )
        ratings = Ratings(
            users,
            items,
            columns["user_code"],
            columns["item_code"],
            columns["value"],
            columns.get("time"),
            Scale(
                scale["low"],
                scale["high"],
                scale["levels"] and tuple(scale["levels"]),
                tuple(scale.get("words", ())),
            ),
            pd.DataFrame(context) if context else None,
            columns.get("weight"),
            columns["assigned"].astype(bool) if "assigned" in columns else None,
            extras.get("weight", "weight"),
            extras.get("assigned", "assigned"),
        )
        return {"ratings": ratings}
