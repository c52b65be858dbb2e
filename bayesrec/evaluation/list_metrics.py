"""How well top-N lists find the items that users went on to like."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesrec.data.ids import Ids
from bayesrec.data.ratings import Ratings, pair_keys
from bayesrec.evaluation.estimates import Estimate, clustered_mean
from bayesrec.evaluation.held_out import are_liked, coded_pairs, seen_in_training
from bayesrec.evaluation.hits import hit_scores
from bayesrec.rating.fit import RatingFit
from bayesrec.runtime.workers import Columns, batches

_LISTED_ROWS = 2**19


class Lists(NamedTuple):
    """Listed items, a row each: the user's code in the test set, the item's in the fit, and the position."""

    users: np.ndarray
    items: np.ndarray
    positions: np.ndarray


@dataclass(frozen=True)
class ListTest:
    """Test ratings as the judge of lists of length `n`, chosen among the "catalogue" or the "test" items."""

    fit: RatingFit
    test: Ratings
    n: int
    like_threshold: float
    among: str

    @cached_property
    def _fresh(self) -> np.ndarray:
        return ~seen_in_training(self.fit, self.test)  # a trained pair is never listed

    @cached_property
    def _liked(self) -> np.ndarray:
        return self._fresh & are_liked(self.test, self.like_threshold)

    @cached_property
    def _catalogue(self) -> Ids:
        return self.fit.ratings.items.extended(self.test.items.labels)

    @cached_property
    def _items(self) -> np.ndarray:
        """Each test row's item: its code in the fit, or one past those codes."""
        return self._catalogue.codes(self.test.items.labels)[self.test.item_codes]

    @cached_property
    def users(self) -> np.ndarray:
        """The test set's codes of the users who can be scored: those who liked a test item."""
        return np.unique(self.test.user_codes[self._liked])

    def recommended(self, by: str, random_seed: int) -> Lists:
        """Return the fit's lists."""
        test, catalogue, parts = self.test, self._catalogue, []
        for part in batches(len(self.users), _LISTED_ROWS // self.n):
            users = self.users[part]
            table = self.fit.recommend(
                test.users.labels[users],
                self.n,
                by,
                candidates=test.take(np.isin(test.user_codes, users)) if self.among == "test" else None,
                like_threshold=self.like_threshold,
                uncertainty=False,
                random_seed=random_seed,
            )
            parts.append((test.users.codes(table["user"]), catalogue.codes(table["item"]), table["position"]))
        return Lists(*map(np.concatenate, zip(*parts, strict=True)))

    def popular(self) -> Lists:
        """Return each user's eligible items that were liked most often in training."""
        train, test = self.fit.ratings, self.test
        likes = np.bincount(
            train.item_codes, are_liked(train, self.like_threshold), train.n_items + test.n_items
        )
        most_liked = np.argsort(-likes[: train.n_items], kind="stable")
        trained_as = coded_pairs(self.fit, test).users
        lists = [np.empty(0, np.int64)]
        for user in self.users:
            rows = _rows_of(test, user)
            if self.among == "test":
                own = np.sort(self._items[rows[self._fresh[rows]]])
                ranked = own[np.argsort(-likes[own], kind="stable")]
            elif (code := trained_as[rows[0]]) < 0:
                ranked = most_liked
            else:
                rated = train.item_codes[_rows_of(train, code)]
                ranked = most_liked[: self.n + len(rated)]
                ranked = ranked[~np.isin(ranked, rated)]
            lists.append(ranked[: self.n].copy())
        users = np.repeat(self.users, [len(listed) for listed in lists[1:]])
        return Lists(users, np.concatenate(lists), np.arange(len(users)) - np.searchsorted(users, users) + 1)

    def judged(self, lists: Lists) -> Columns:
        """Score `lists`, with a row for each of `users`."""
        test, users = self.test, self.users
        liked = pair_keys(test.user_codes[self._liked], self._items[self._liked])
        is_hit = np.isin(pair_keys(lists.users, lists.items), liked)
        n_liked = np.bincount(test.user_codes, self._liked)[users].astype(np.int64)
        owners = np.searchsorted(users, lists.users[is_hit])
        n_items = self.fit.ratings.n_items
        coverage = len(np.unique(lists.items[lists.items < n_items])) / n_items
        scores = hit_scores(owners, lists.positions[is_hit], n_liked, self.n)
        return scores | {"catalogue_coverage": np.full(len(users), coverage)}


def list_metrics(scores: Columns, users: np.ndarray) -> dict[str, Estimate]:
    """Average the columns of `ListTest.judged`, with standard errors clustered by `users`."""
    metrics = {name: clustered_mean(column, users) for name, column in scores.items()}
    # Coverage belongs to all the lists together, so users give it no standard error.
    return metrics | {"catalogue_coverage": Estimate(metrics["catalogue_coverage"].value)}


def ndcg_metric(name: str, scores: Columns, users: np.ndarray) -> dict[str, Estimate]:
    """Return the nDCG of `list_metrics` alone, under this `name`."""
    return {name: clustered_mean(scores["ndcg"], users)}


def _rows_of(ratings: Ratings, user: int) -> np.ndarray:
    starts, order = ratings.by_user
    return order[starts[user] : starts[user + 1]]
