"""Queries of interest profiles: P(like), its draws, new pages and a customer's words."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesrec.data.ratings import group_rows
from bayesrec.naive_bayes.dirichlet import draw_log_shares
from bayesrec.naive_bayes.moments import interval_of, log_share_cumulants, stratified_normals
from bayesrec.naive_bayes.profiles.catalogue import Catalogue, Contrast, History
from bayesrec.naive_bayes.shares import keyed_log_gammas
from bayesrec.naive_bayes.tempering import Tempering
from bayesrec.naive_bayes.tokens import as_texts
from bayesrec.posterior.intervals import CI_KIND, CI_PROB, Interval
from bayesrec.ranking.eligibility import distinct_ids
from bayesrec.ranking.pairs import Pairs
from bayesrec.ranking.scorer import ALL_DRAWS
from bayesrec.rating.fit import RatingFit
from bayesrec.rating.prediction import Forecast
from bayesrec.rating.predictive import LevelDistribution
from bayesrec.runtime.compiled import kernel
from bayesrec.runtime.limits import require_count
from bayesrec.runtime.streams import branch, stream_key, uniform

_WEIGHT_STREAM, _APPEAL_STREAM, _SHARE_STREAM = 2004, 2005, 2007
_UNIFORM_VARIANCE = np.pi**2 / 3  # of the log odds of a uniformly distributed probability
_LEAST_SEEN = 0.1  # one page repeats no term

type Drawer = Callable[[slice], np.ndarray]  # from chosen draws to log odds (draws, pages)


@kernel
def _keyed_shuffles(key: np.uint64, streams: np.ndarray, values: np.ndarray) -> np.ndarray:
    shuffles = np.empty((len(values), len(streams)), np.float32)
    for column in range(len(streams)):
        for draw in range(len(values)):
            other = int(uniform(branch(key, streams[column]), draw) * (draw + 1))
            shuffles[draw, column] = shuffles[other, column]
            shuffles[other, column] = values[draw]
    return shuffles


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ProfilePosterior(RatingFit):
    """P(like) for each customer and page.

    A calibrated draw gives a customer's opened pages gamma-distributed weights (the Bayesian bootstrap, to
    first order), and each page a normal term for the words that those pages don't show. A textbook draw
    takes both classes' word shares from their Dirichlet posteriors.

    Attributes
    ----------
    weights : ndarray (ratings,)
        What each opened page counts for.
    """

    axis_name = "P(like)"

    weights: np.ndarray
    catalogue: Catalogue
    tempering: Tempering

    def history(self, user: int) -> History:
        """Return what the customer with this code opened; nothing if the code is negative."""
        starts, order = self.ratings.by_user
        rows = order[starts[user] : starts[user + 1]] if user >= 0 else order[:0]
        return History(self.ratings.item_codes[rows], self.weights[rows])

    def expected(self, pairs: Pairs) -> np.ndarray:
        """Return P(like), of shape (pairs,). It is a half for an unknown customer or page."""
        return self._probability(self._log_odds(pairs))

    def tiebreak(self, pairs: Pairs) -> np.ndarray | None:
        """Return the log odds of like in the textbook form, whose P(like) rounds to 1 on long pages."""
        return None if self.model.calibrate else self._log_odds(pairs)

    def _log_odds(self, pairs: Pairs) -> np.ndarray:
        log_odds = np.zeros(len(pairs))
        for user, rows in _by_user(pairs):
            history, rows = self.history(user), rows[pairs.items[rows] >= 0]
            log_odds[rows] = self._tempered(history, self.catalogue.scores(history, pairs.items[rows]))
        return log_odds

    def expected_draws(self, pairs: Pairs, draws: slice = ALL_DRAWS) -> np.ndarray:
        """Return draws of P(like), of shape (pairs, draws)."""
        log_odds = np.empty((len(pairs), len(range(self.run.total)[draws])))
        for user, rows in _by_user(pairs):
            log_odds[rows] = self._drawer(user, pairs.items[rows])(draws).T
        return self._probability(log_odds, self._doubts[draws])

    def score_grid(self, users: np.ndarray, items: np.ndarray) -> Callable[[slice], np.ndarray]:
        """Return a function from chosen draws to log odds of shape (draws, users, items)."""
        drawers = [self._drawer(user, items) for user in users]
        return lambda draws: np.stack([drawer(draws) for drawer in drawers], axis=1)

    def forecast(self, pairs: Pairs) -> Forecast:
        """Return P(like), and the probabilities of dislike and like."""
        like = self.expected(pairs)
        return Forecast(like, self._on_levels(like))

    def draw_predictive(self, pairs: Pairs) -> LevelDistribution:
        """Return the probabilities of dislike and like in each draw."""
        return self._on_levels(self.expected_draws(pairs).ravel())

    def known(self, pairs: Pairs) -> dict[str, np.ndarray]:
        """Return the flags. A page is known by its text, whether or not anyone opened it."""
        return super().known(pairs) | {"known_item": pairs.items >= 0}

    def score_pages(
        self, user: Any, pages: Any, *, ci_prob: float = CI_PROB, ci_kind: str = CI_KIND
    ) -> pd.DataFrame:
        """Return ``expected, lower, upper`` of P(like), and ``known``, for pages outside the catalogue."""
        interval, catalogue = Interval(ci_prob, ci_kind), self.catalogue
        code = int(self.ratings.users.codes([user])[0])
        history, tables = self.history(code), []
        for bags in self.model.bags(as_texts(pages), self.cores):
            matrix, terms = bags.within(catalogue.features)
            scoring, known = catalogue.normalised(matrix), matrix.sum(axis=1) > 0
            log_ratio = catalogue.contrast(history, terms, own_page=False).log_ratio
            expected = self._probability(self._tempered(history, scoring @ log_ratio) * known)
            if self.model.calibrate:
                appeal = self._appeal_of(matrix.astype(np.uint64) @ catalogue.features.keys[terms])
                drawer = self._reweighted(code, terms, scoring, known, appeal, own_page=False)
            else:
                drawer = self._from_dirichlets(code, terms, scoring, known)
            lower, upper = interval.of(self._probability(drawer(ALL_DRAWS).T.astype(float), self._doubts))
            tables.append(
                pd.DataFrame({"expected": expected, "lower": lower, "upper": upper, "known": known})
            )
        table = pd.concat(tables, ignore_index=True)
        table = table.set_axis(pages.index) if isinstance(pages, pd.Series) else table
        table.attrs = interval.attrs
        return table

    def top_words(
        self, users: Any = None, n: int = 10, *, ci_prob: float = CI_PROB, ci_kind: str = CI_KIND
    ) -> pd.DataFrame:
        """Return ``user, word, weight, lower, upper`` for the `n` words that most mark each customer's pages.

        The weight is the log of the word's share in like over that in dislike. No events give no rows.
        """
        interval, n, catalogue = Interval(ci_prob, ci_kind), require_count("n", n), self.catalogue
        known, extra = self.ratings.users, float(self.model.calibrate)
        codes, labels = distinct_ids(known, known.labels if users is None else users)
        owners, chosen, numbers = [], [np.zeros(0, np.int64)], [np.zeros((3, 0))]
        for position, code in enumerate(codes):
            history = self.history(code)
            terms = np.unique(catalogue.matrix[history.pages].indices)
            found = catalogue.contrast(history, terms, own_page=False)
            best = np.argsort(-found.log_ratio, kind="stable")[:n]
            like = log_share_cumulants(found.like[best], found.like_total, extra)
            ratio = like.plus(log_share_cumulants(found.dislike[best], found.dislike_total, extra), -1.0)
            owners += [position] * len(best)
            chosen.append(terms[best])
            numbers.append(np.vstack([found.log_ratio[best], *interval_of(ratio, interval, self.run.total)]))
        words = self.model.encoder_for().spell(catalogue.features.take(np.concatenate(chosen)))
        ends = dict(zip(("weight", "lower", "upper"), np.hstack(numbers), strict=True))
        table = pd.DataFrame({"user": labels[np.array(owners, np.int64)], **words, **ends})
        table.attrs = interval.attrs
        return table

    def _drawer(self, user: int, items: np.ndarray) -> Drawer:
        catalogue, known = self.catalogue, items >= 0
        is_whole = np.array_equal(items, np.arange(self.ratings.n_items))
        scoring = catalogue.scoring if is_whole else catalogue.scoring[items * known]
        if not self.model.calibrate:
            return self._from_dirichlets(user, catalogue.terms, scoring, known)
        if is_whole:
            appeal = self._appeal
        else:
            appeal = self._appeal_of(np.where(known, self._page_keys[items * known], items.astype(np.uint64)))
        return self._reweighted(user, catalogue.terms, scoring, known, appeal, own_page=True)

    def _from_dirichlets(self, user: int, terms: np.ndarray, scoring: Any, known: np.ndarray) -> Drawer:
        history, catalogue = self.history(user), self.catalogue

        def log_odds(draws: slice) -> np.ndarray:
            found = catalogue.contrast(history, np.arange(len(catalogue.prior)))
            # Without events nothing counts as disliked, so both classes keep their prior.
            cells = np.stack([found.like, found.dislike if len(history.pages) else found.like])
            numbers = range(self.run.total)[draws]
            total = np.empty((len(numbers), len(known)))
            for row, draw in enumerate(numbers):
                like, dislike = draw_log_shares(
                    stream_key(self.run.seed, _SHARE_STREAM, user, draw), cells, 1
                )[0]
                total[row] = scoring @ (like - dislike)[terms]
            return total * known

        return log_odds

    def _reweighted(
        self,
        user: int,
        terms: np.ndarray,
        scoring: Any,
        known: np.ndarray,
        appeal: np.ndarray,
        own_page: bool,
    ) -> Drawer:
        history, catalogue = self.history(user), self.catalogue
        contrast = catalogue.contrast(history, terms, own_page)
        center = (self._tempered(history, scoring @ contrast.log_ratio) * known).astype(np.float32)
        weight = self.tempering.likelihood_weight(np.array(len(history.pages)))
        slopes = (catalogue.influence(history, contrast, terms, scoring).T * (weight * known)).astype(
            np.float32
        )
        shifts = self._shifts(user, history).astype(np.float32)
        sd = self._appeal_sd(history, contrast if own_page else catalogue.contrast(history, catalogue.terms))

        def log_odds(draws: slice) -> np.ndarray:
            total = shifts[draws] @ slopes
            total += center
            total += sd * appeal[draws]
            return total

        return log_odds

    def _appeal_sd(self, history: History, contrast: Contrast) -> float:
        """Return how far unseen words could move log odds: the more the seen ones tell, the further."""
        unseen = self.catalogue.unseen_share(history)
        told = self._tempered(history, self.catalogue.scoring @ contrast.log_ratio).var()
        return float(np.sqrt(unseen * (_UNIFORM_VARIANCE + told / max(1.0 - unseen, _LEAST_SEEN))))

    def _tempered(self, history: History, scores: np.ndarray) -> np.ndarray:
        if len(history.pages) == 0:
            return np.zeros(len(scores))
        dislike, like = self.tempering.offset
        return like - dislike + self.tempering.likelihood_weight(np.array(len(history.pages))) * scores

    def _shifts(self, user: int, history: History) -> np.ndarray:
        """Return how far each opened page's weight is from its mean, of shape (draws, opened)."""
        key, streams = stream_key(self.run.seed, _WEIGHT_STREAM, user), self._page_keys[history.pages]
        logs = keyed_log_gammas(key, streams, np.ones((len(streams), 1)), self.run.total)[:, :, 0]
        return np.expm1(logs.T) * history.weights

    @cached_property
    def _page_keys(self) -> np.ndarray:
        return pd.util.hash_array(self.ratings.items.texts.to_numpy())

    @cached_property
    def _appeal(self) -> np.ndarray:
        return self._appeal_of(self._page_keys)

    def _appeal_of(self, streams: np.ndarray) -> np.ndarray:
        """Return the normal quantiles in each stream's own order, so that no page's interval is lucky."""
        quantiles = stratified_normals(0, 1, self.run.total)[0].astype(np.float32)
        return _keyed_shuffles(stream_key(self.run.seed, _APPEAL_STREAM), streams, quantiles)

    @cached_property
    def _doubts(self) -> np.ndarray:
        return self.tempering.doubt_draws(self.run.seed, self.run.total)

    def _probability(self, log_odds: np.ndarray, doubt: np.ndarray | None = None) -> np.ndarray:
        from scipy.special import expit

        return self.tempering.hedge(expit(log_odds), doubt)

    def _on_levels(self, like: np.ndarray) -> LevelDistribution:
        return LevelDistribution(np.column_stack([1.0 - like, like]), self.ratings.scale)

    def data_checksum(self) -> str:
        """Return the SHA-256 of the events and the pages' terms."""
        parts = self.ratings.checksum().encode(), self.weights.tobytes(), self.catalogue.hashes.tobytes()
        return hashlib.sha256(b"".join(parts)).hexdigest()

    def describe(self) -> dict[str, str]:
        """Return the lines that printing shows."""
        data = self.ratings
        sizes = f"{len(data):,} pages opened by {data.n_users:,} customers, among {data.n_items:,} pages"
        return super().describe() | {"data": sizes, "diagnostics": "independent draws"}


def _by_user(pairs: Pairs) -> Iterator[tuple[int, np.ndarray]]:
    codes, users = pd.factorize(pairs.users)
    starts, order = group_rows(codes, len(users))
    for number, user in enumerate(users.tolist()):
        yield user, order[starts[number] : starts[number + 1]]
