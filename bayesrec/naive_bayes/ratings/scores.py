"""From counts to level scores: the textbook sum, or the tempered one and how its weights are learnt."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesrec.data.ratings import Ratings
from bayesrec.naive_bayes.dirichlet import posterior_mean
from bayesrec.naive_bayes.ratings.counts import CoRatings
from bayesrec.naive_bayes.ratings.grids import grid_log_likelihood
from bayesrec.naive_bayes.ratings.random_effects import RandomEffects
from bayesrec.naive_bayes.tempering import Evidence, Tempering, fit_tempering, softmax
from bayesrec.ranking.pairs import Pairs
from bayesrec.runtime.workers import parallel_map

_EVEN_SHARE = 0.25  # of a centred prior; keeps a rare level's pseudo-count away from zero
_MOST_ROWS, _FEWEST_ROWS = 26_000, 5_000  # left out in turn; more no longer move the few weights
_COUNTING_BUDGET = 2e10  # co-ratings to count for that, beyond which fewer rows are left out
_COLD_EVERY = 16  # one row in so many is scored again as a new user's, and another as a new item's
_COUNTING_TASKS = 16  # for each side: enough to keep a few workers busy


class Side(NamedTuple):
    """One naive Bayes model: with `target` "item" the classic one, with "user" its transpose."""

    target: str
    counts: CoRatings

    def codes(self, pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
        """Return whose ratings are the evidence for each pair, and whose tables weigh it."""
        return (pairs.users, pairs.items) if self.target == "item" else (pairs.items, pairs.users)


@dataclass(frozen=True, eq=False)
class LevelScorer:
    """The sides in use, and the weights on what they say.

    Attributes
    ----------
    sides : tuple of Side
    tempering : Tempering or None
        None for the textbook formula.
    inflation : tuple of float
        The tempered formula's `RandomEffects.inflation`, for users and for items.
    """

    sides: tuple[Side, ...]
    tempering: Tempering | None = None
    inflation: tuple[float, ...] = ()

    @classmethod
    def counted(cls, ratings: Ratings, alpha: float, evidence: str, centered: bool) -> Self:
        """Index `ratings`. A `centered` prior spreads its pseudo-counts much as all ratings are spread."""
        n_levels = len(ratings.scale.levels or ())
        prior = np.full(n_levels, alpha)
        if centered:
            shares = posterior_mean(np.bincount(ratings.scale.codes(ratings.values), minlength=n_levels), 1.0)
            prior *= _EVEN_SHARE + (1 - _EVEN_SHARE) * n_levels * shares
        counts = CoRatings.of(ratings, prior)
        items, users = Side("item", counts), Side("user", counts.transposed())
        return cls({"items": (items,), "users": (users,), "both": (items, users)}[evidence])

    def evidence(self, pairs: Pairs, held_out: np.ndarray | None = None) -> list[Evidence]:
        """Return what each side says of `pairs`, with their own ratings of levels `held_out` uncounted."""
        return [side.counts.evidence(*side.codes(pairs), held_out) for side in self.sides]

    def scores(self, evidence: list[Evidence]) -> np.ndarray:
        """Return unnormalised log probabilities, of shape (pairs, levels)."""
        if self.tempering is None:
            return np.sum([source.log_prior + source.log_likelihood for source in evidence], axis=0)
        return self.tempering.scores(self._sources(evidence))

    def grid_probabilities(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the formula (users, items, levels) to float32's precision, for a large grid."""
        n_levels = self.sides[0].counts.n_levels
        scores = np.zeros((n_levels, len(users), len(items)), np.float32)
        for number, side in enumerate(self.sides):
            cases, targets = side.codes(Pairs(users, items))
            lists, sums = side.counts.by_user, grid_log_likelihood(side.counts, cases, targets)
            count = np.diff(lists.starts)[lists.rows(cases)]
            sums *= self.likelihood_weight(number, count)[:, None].astype(np.float32)
            # The rest of the score is the case's weight times the target's log shares, plus a constant.
            lift, weight = side.counts.log_shares(targets), np.ones(len(cases))
            if self.tempering is not None:
                lift = self._lift(lift)
                weight = self.tempering.prior_weight[2 * number] + self.tempering.likelihood_weight(
                    count + 1, 2 * number + 1
                )
            for level in range(n_levels):
                part = sums[:, :, level] + np.outer(np.float32(lift[:, level]), np.float32(weight))
                scores[level] += part.T if side.target == "item" else part
        if self.tempering is not None:
            constant = self.tempering.offset + sum(self.tempering.prior_weight[1::2]) * self._overall
            scores += constant[:, None, None].astype(np.float32)
        return np.moveaxis(self.with_label_noise(softmax(scores, axis=0)), 0, 2)

    def likelihood_weight(self, side: int, count: np.ndarray) -> np.ndarray:
        """Return the weight (pairs,) on a side's log likelihood of `count` ratings."""
        if self.tempering is None:
            return np.ones(len(count))
        return self.tempering.likelihood_weight(count, 2 * side)

    def with_label_noise(self, probabilities: np.ndarray) -> np.ndarray:
        """Mix in the tempering's label noise, if there is any."""
        return probabilities if self.tempering is None else self.tempering.with_label_noise(probabilities)

    def tempered(self, ratings: Ratings, cores: int | None, client: Any) -> "LevelScorer":
        """Learn the weights by leave-one-out, on these sides' own `ratings`."""
        chosen, pairs, levels = self._left_out_rows(ratings)
        tasks, positions = [], []
        for number, side in enumerate(self.sides):
            cases, targets = side.codes(pairs)
            held_out = np.where(targets < 0, -1, levels)
            task_of = targets % _COUNTING_TASKS
            positions.append(np.argsort(np.argsort(task_of, kind="stable")))
            for task in range(_COUNTING_TASKS):
                rows = task_of == task
                tasks.append((number, cases[rows], targets[rows], held_out[rows]))
        parts = iter(parallel_map(_left_out, self.sides, tasks, cores=cores, client=client))
        evidence = []
        for position in positions:
            columns = zip(*(next(parts) for _ in range(_COUNTING_TASKS)), strict=True)
            evidence.append(Evidence(*(np.concatenate(column)[position] for column in columns)))
        sources = self._sources(evidence)
        tempering = fit_tempering(sources, levels)
        inflation = RandomEffects.of(ratings).inflation(
            chosen, tempering.probabilities(sources)[: len(chosen)]
        )
        return LevelScorer(self.sides, tempering, inflation)

    def _sources(self, evidence: list[Evidence]) -> list[Evidence]:
        """Split each side in two, so that the weight on its level shares can grow as evidence thins out."""
        sources = []
        for log_shares, log_likelihood, count in evidence:
            lift = self._lift(log_shares)
            sources += [Evidence(lift, log_likelihood, count), Evidence(self._overall, lift, count + 1)]
        return sources

    def _lift(self, log_shares: np.ndarray) -> np.ndarray:
        prior = self.sides[0].counts.prior
        return log_shares - np.log(prior / prior.sum())

    @property
    def _overall(self) -> np.ndarray:
        """Each side's part of the log shares of all ratings."""
        return np.log(posterior_mean(self.sides[0].counts.level_totals, 1.0)) / len(self.sides)

    def _left_out_rows(self, ratings: Ratings) -> tuple[np.ndarray, Pairs, np.ndarray]:
        """Choose the ratings to leave out, and return their rows, and the pairs and level codes to score.

        The choice hashes each rating's level and its user's and item's counts, so ids and row order play
        no part in it. Some rows come again with the user or the item hidden, to learn cold starts from.
        """
        levels = ratings.scale.codes(ratings.values)
        everything = Pairs(ratings.user_codes, ratings.item_codes)
        first = self.sides[0]
        cases, targets = first.codes(everything)
        keys = _hashed_rows(first.counts.transposed().level_counts)[cases] * np.uint64(3)
        keys += _hashed_rows(first.counts.level_counts)[targets]
        keys = pd.util.hash_array(keys + levels.astype(np.uint64))

        cost = sum(counts.costs @ counts.level_counts.sum(axis=1) for _, counts in self.sides) / len(ratings)
        count = min(int(np.clip(_COUNTING_BUDGET / cost, _FEWEST_ROWS, _MOST_ROWS)), len(keys))
        rows = np.flatnonzero(keys <= np.partition(keys, count - 1)[count - 1])
        new_user, new_item = (rows[keys[rows] % _COLD_EVERY == turn] for turn in (0, 1))
        chosen = np.concatenate([rows, new_user, new_item])
        users, items = (codes[chosen].astype(np.int64) for codes in (everything.users, everything.items))
        users[len(rows) : len(rows) + len(new_user)] = -1
        items[len(rows) + len(new_user) :] = -1
        return rows, Pairs(users, items), levels[chosen]


def _left_out(sides: tuple[Side, ...], task: tuple[int, np.ndarray, np.ndarray, np.ndarray]) -> Evidence:
    number, cases, targets, held_out = task
    return sides[number].counts.evidence(cases, targets, held_out)


def _hashed_rows(table: np.ndarray) -> np.ndarray:
    return pd.util.hash_pandas_object(pd.DataFrame(table), index=False).to_numpy()
