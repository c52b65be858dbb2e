"""The interface of every model of ratings, built on two methods that a model defines."""

import dataclasses
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from bayesrec.choice import saved
from bayesrec.choice.fit import ChoiceFit
from bayesrec.choice.predictor import Predictor
from bayesrec.data import context as contexts
from bayesrec.data.features import Encoder
from bayesrec.data.ids import Ids
from bayesrec.data.ratings import Ratings, ratings_like
from bayesrec.data.readers import read_pairs
from bayesrec.data.scale import Scale
from bayesrec.errors import InputError, Keyword
from bayesrec.posterior.diagnostics import MONITORED, monitored_rows
from bayesrec.posterior.export import as_datatree
from bayesrec.posterior.intervals import CI_KIND, CI_PROB, Interval
from bayesrec.posterior.storage import Groups, Snapshot, Variable
from bayesrec.ranking.charts import chart
from bayesrec.ranking.pairs import Pairs
from bayesrec.ranking.recommender import Recommender
from bayesrec.ranking.scorer import ALL_DRAWS
from bayesrec.ranking.seen import Seen
from bayesrec.rating.export import Asked, arviz_groups, id_group
from bayesrec.rating.policies import POLICIES
from bayesrec.rating.prediction import Forecast, prediction_table, probability_table
from bayesrec.rating.predictive import Predictive
from bayesrec.rating.relevance import pick_model
from bayesrec.runtime.streams import generator
from bayesrec.runtime.workers import batches, parallel_map

if TYPE_CHECKING:
    import xarray as xr

_AVERAGED_PAIRS, _LEAST_AVERAGED = 400_000, 100  # in the items' averages: pairs in all, and users at least


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RatingFit(Recommender):
    """A posterior over ratings.

    A model defines `draw_predictive` and `folded_in`. It overrides `forecast` and `expected_draws` where it
    has a closed form or a faster way, and extends `snapshot` and `restored_fields` to save its own state.

    Attributes
    ----------
    ratings : Ratings
        The training data. Its ids include those known only by their features.
    encoders : dict of Encoder
        For "users" and "items", where the fit was given their features.
    had_ratings : two bool arrays, or None
        In a fit without its history, the users and the items that had ratings in it.
    picks : Predictor or None
        What `pick_model` learnt, perhaps from fewer ratings. It is kept through updates and saving.
    """

    policies = POLICIES
    axis_name = "Rating"
    has_pointwise_likelihood: ClassVar[bool] = True  # whether ratings are independent given a draw
    likes_follow_scores: ClassVar[bool] = True  # whether a user's P(like) rises with `score_grid` in a draw

    ratings: Ratings
    encoders: dict[str, Encoder] = field(default_factory=dict)
    had_ratings: tuple[np.ndarray, np.ndarray] | None = None
    picks: Predictor | None = None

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
        return prediction_table(self, self.forecast_with_draws, self.asked(pairs), interval, self.rating_sds)

    def predict_proba(self, pairs: Any) -> pd.DataFrame:
        """Return the next rating's probabilities: a row per pair, a column per level."""
        return probability_table(self, self.forecast, self.ratings.scale, self.asked(pairs))

    def update(
        self, new_ratings: Any = None, *, user_features: Any = None, item_features: Any = None
    ) -> Self:
        """Return a new fit that also knows `new_ratings`, from new or known users and items.

        A new rating of a pair replaces the old one. A few new ratings leave what was learnt from all
        users, such as variances, as it is.

        `user_features` and `item_features` describe ids that came after the fit, in the columns that it was
        made with. Such an id can be predicted and listed without ratings. Other rows are ignored.
        """
        if user_features is not None or item_features is not None:
            fit = self._described("users", user_features)._described("items", item_features)
            is_empty = new_ratings is None or (hasattr(new_ratings, "__len__") and len(new_ratings) == 0)
            return fit if is_empty else fit.update(new_ratings)
        new = ratings_like(self.ratings, new_ratings)
        for role in new.extras.keys() - self.ratings.extras.keys():
            raise InputError("The fit was made without ", Keyword(role), ". Leave it out, or fit again.")
        new = dataclasses.replace(new, context=contexts.aligned(new.context, self.ratings.context))
        if self.had_ratings is not None:
            users = self.ratings.users.codes(new.users.labels)
            if self.seen.known_users[users[users >= 0]].any():
                self.require_history("Updating a known user")
        updated = self.folded_in(self.ratings.merged(new), new)
        return updated if updated.picks is self.picks else dataclasses.replace(updated, picks=self.picks)

    def top_items(self, n: int = 10, *, ci_prob: float = CI_PROB, ci_kind: str = CI_KIND) -> pd.DataFrame:
        """List the `n` items with the highest expected rating, averaged over all users.

        An item with few ratings is shrunk towards its like, so one rave does not lead the chart.

        Returns
        -------
        DataFrame
            ``position, item, expected, lower, upper, p_top, position_lower, position_upper``, as in
            `recommend`.
        """
        items = np.arange(self.ratings.n_items)
        draws = self.item_average_draws(items)
        return chart(
            "item", self.ratings.items.labels, draws, draws.mean(axis=1), n, Interval(ci_prob, ci_kind)
        )

    def item_average_draws(self, items: np.ndarray) -> np.ndarray:
        """Return the items' expected ratings averaged over a sample of users, of shape (items, draws)."""
        users = np.flatnonzero(self.seen.known_users)
        users = np.sort(
            generator(0).permutation(users)[: max(_AVERAGED_PAIRS // len(items), _LEAST_AVERAGED)]
        )

        def summed(_: None, part: slice) -> np.ndarray:
            draws = self.expected_draws(Pairs.crossing(users, items[part]))
            return draws.reshape(len(users), -1, self.run.total).mean(axis=0, dtype=np.float64)

        parts = batches(len(items), self.batch_cells // (len(users) * self.run.total))
        return np.concatenate(parallel_map(summed, None, parts, cores=self.cores))

    @property
    def has_history(self) -> bool:
        """Whether the fit holds the ratings that it was made from."""
        return self.had_ratings is None

    def require_history(self, what: str) -> None:
        """Refuse `what` on a fit without its history."""
        if not self.has_history:
            raise InputError(
                f"{what} needs the training ratings, and this fit was saved with ",
                Keyword("history", False),
                ". Use the whole fit.",
            )

    @property
    def has_joint_draws(self) -> bool:
        """Whether the draws keep the correlations between users and items."""
        return True

    def require_joint_draws(self, what: str) -> None:
        """Refuse `what` if the fit has dropped the correlations between users and items."""

    def visitor_ratings(self, history: Any, user: Any) -> Ratings:
        """Return a visitor's `history`, a table or dict of items and ratings, as those of `user`."""
        if isinstance(history, dict | pd.Series) and not {"item", "rating"} <= set(history.keys()):
            history = {"item": list(history.keys()), "rating": [history[item] for item in history.keys()]}  # noqa: SIM118
        frame = history.to_frame() if isinstance(history, Ratings) else history
        frame = pd.DataFrame(frame) if isinstance(frame, dict) else frame
        if not hasattr(frame, "columns"):
            raise InputError(
                "For a model of ratings, ", Keyword("history"), " is a table with columns item and rating."
            )
        frame = frame if isinstance(frame, pd.DataFrame) else frame.to_pandas()
        if "user" in frame and frame["user"].nunique() > 1:
            raise InputError(
                Keyword("history"), " holds one visitor's ratings. For several users, use update."
            )
        return ratings_like(self.ratings, frame.assign(user=user))

    def without_users(self, codes: np.ndarray) -> Self:
        """Return the fit with those users' ids and ratings gone. A model drops what it has of them too."""
        data, kept = self.ratings, np.ones(self.ratings.n_users, bool)
        kept[codes] = False
        rows = kept[data.user_codes]
        if self.has_history and not rows.any():
            raise InputError("That would erase every rating. Keep some, or delete the fit.")
        numbers = (np.cumsum(kept, dtype=np.int32) - 1)[data.user_codes[rows]]
        ratings = dataclasses.replace(
            data.take(rows),
            users=Ids(data.users.labels[kept]),
            items=data.items,
            user_codes=numbers,
            item_codes=data.item_codes[rows],
        )
        had = self.had_ratings and (self.seen.known_users[kept], self.had_ratings[1])
        return dataclasses.replace(self, ratings=ratings, had_ratings=had, picks=None)

    def without_history(self) -> Self:
        """Return the fit with every id, and no rating."""
        ratings = dataclasses.replace(
            self.ratings.take(slice(0)), users=self.ratings.users, items=self.ratings.items
        )
        return dataclasses.replace(
            self, ratings=ratings, had_ratings=(self.seen.known_users, self.seen.known_items), picks=None
        )

    def _described(self, side: str, table: Any) -> Self:
        if table is None:
            return self
        if side not in self.encoders:
            keyword = Keyword(f"{side[:-1]}_features")
            raise InputError(
                "The fit holds no encoding of ", keyword, ". Leave them out, or fit again with them."
            )
        ids, codes, matrix = self.encoders[side].encode(table, getattr(self.ratings, side))
        return self.with_features(self.ratings.with_ids(**{side: ids}), side, codes, matrix)

    def with_features(self, ratings: Ratings, side: str, codes: np.ndarray, matrix: np.ndarray) -> Self:
        """Return the fit for `ratings`, which have more ids, given the features of some on one `side`."""
        raise NotImplementedError

    def to_arviz(
        self, pairs: Any = None, log_likelihood: bool = False, *, predictive: bool = True
    ) -> "xr.DataTree":
        """Return the posterior as a DataTree for ArviZ.

        Parameters
        ----------
        pairs : DataFrame or Ratings, optional
            The pairs of ``posterior["expected_rating"]``, with dims (chain, draw, pair). By default
            the tree is small enough to plot whole: its posterior has ten training pairs, and its other
            groups, the log likelihood too, a few hundred.
        log_likelihood : bool
            Add the log likelihood of the pairs' ratings, or of all the training ratings, for ``az.loo``.
        predictive : bool
            Add draws of the next rating as ``posterior_predictive["rating"]``, and, where the pairs
            have ratings, those as ``observed_data["rating"]``, for ArviZ's predictive checks.
        """
        if pairs is not None:
            asked = Asked.given(self, ratings_like(self.ratings, pairs) if log_likelihood else pairs)
        elif log_likelihood:
            asked = Asked.known(self, Pairs.of(self.ratings), self.ratings.values)
        else:
            asked = self._sampled()
        groups = self._arviz_groups(asked, pairs is None, predictive, log_likelihood)
        return as_datatree(groups | id_group(asked), self.manifest)

    def _sampled(self) -> Asked:
        """Return a few hundred training pairs, or any pairs if the fit has dropped its ratings."""
        data, rows = self.ratings, monitored_rows(len(self.ratings))
        if len(rows) == 0:
            return Asked.known(self, self.monitored_pairs())
        return Asked.known(self, Pairs.of(data, rows), data.values[rows])

    def _arviz_groups(self, asked: Asked, is_brief: bool, predictive: bool, log_likelihood: bool) -> Groups:
        return arviz_groups(
            self,
            self.draw_predictive,
            self.ratings.scale,
            asked,
            is_brief=is_brief,
            predictive=predictive,
            log_likelihood=log_likelihood
            or (is_brief and self.has_pointwise_likelihood and self.has_joint_draws),
        )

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

    def predictive_given_taste(self, pairs: Pairs) -> Predictive:
        """Return `draw_predictive` given each draw's missed taste too, where that one counts it as noise."""
        return self.draw_predictive(pairs)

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

    def forecast_with_draws(self, pairs: Pairs) -> Forecast:
        """Return `forecast`, with the expected ratings' draws if those come cheaply with it."""
        return self.forecast(pairs)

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
        (starts, order), items = data.by_user, np.zeros(data.n_items, bool)
        items[data.item_codes] = True
        known = np.diff(starts) > 0, items
        for now, earlier in zip(known, self.had_ratings or (), strict=False):
            now[: len(earlier)] |= earlier
        return Seen(data.users, data.items, starts, data.item_codes[order], *known)

    def monitored_pairs(self) -> Pairs:
        """Pair users and items at random, each as often as it occurs in the ratings."""
        data = self.ratings
        if len(data) == 0:
            users, items = (
                np.flatnonzero(known)[:MONITORED] for known in (self.seen.known_users, self.seen.known_items)
            )
            return Pairs(users, np.resize(items, len(users)))
        own = Pairs.of(data, monitored_rows(len(data)))
        return Pairs(own.users, generator(1).permutation(own.items))

    @cached_property
    def pick_model(self) -> ChoiceFit:
        """Who picks what, for ``by="relevance"``; learnt on first use."""
        self.require_history('by="relevance"')
        fit = pick_model(self.ratings, self.picks, self.run, self.cores)
        object.__setattr__(self, "picks", fit.predictor)
        return fit

    def data_checksum(self) -> str:
        """Return the SHA-256 of the training ratings."""
        return self.ratings.checksum()

    def describe(self) -> dict[str, str]:
        """Return the lines that printing shows."""
        data = self.ratings
        sizes = f"{len(data):,} ratings by {data.n_users:,} users of {data.n_items:,} items"
        if not self.has_history:
            sizes = f"{data.n_users:,} users and {data.n_items:,} items, without their ratings"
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
        tables |= {
            f"encoder_of_{side}": {"packed": encoder.packed} for side, encoder in self.encoders.items()
        }
        groups: dict[str, dict[str, Variable]] = {
            group: {name: (("row",), array) for name, array in table.items()}
            for group, table in tables.items()
        }
        groups |= self._arviz_groups(self._sampled(), is_brief=True, predictive=True, log_likelihood=False)
        if not self.has_history:
            groups["had_ratings"] = {
                "users": (("user",), self.seen.known_users),
                "items": (("item",), self.seen.known_items),
            }
        snapshot = Snapshot({"scale": dataclasses.asdict(data.scale), "extras": data.extras}, groups)
        if self.picks is not None:
            saved.add_predictor(snapshot, self.picks)
        return snapshot

    @classmethod
    def restored_fields(cls, snapshot: Snapshot, model: Any) -> dict[str, Any]:
        """Return the training data."""
        columns, scale = snapshot.arrays("ratings"), snapshot.header["scale"]
        users, items = (Ids.from_arrays(snapshot.arrays(group)) for group in ("users", "items"))
        for codes, ids in ((columns["user_code"], users), (columns["item_code"], items)):
            if codes.min(initial=0) < 0 or codes.max(initial=-1) >= len(ids):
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
        had = snapshot.arrays("had_ratings") if "had_ratings" in snapshot.groups else None
        groups = {side: f"encoder_of_{side}" for side in ("users", "items")}
        encoders = {
            side: Encoder(**snapshot.arrays(name)) for side, name in groups.items() if name in snapshot.groups
        }
        return {
            "ratings": ratings,
            "encoders": encoders,
            "picks": saved.saved_predictor(snapshot) if saved.has_predictor(snapshot) else None,
            "had_ratings": had and (had["users"] > 0, had["items"] > 0),
        }
