"""Queries of interest profiles: P(like), its draws, new pages and a customer's words."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesrec.data.ratings import group_rows
from bayesrec.data.readers import read_pairs
from bayesrec.data.scale import Scale
from bayesrec.data.tokens import as_texts
from bayesrec.naive_bayes.dirichlet import draw_log_shares
from bayesrec.naive_bayes.moments import (
    interval_of,
    log_gamma_cumulants,
    log_share_cumulants,
    sampling_shapes,
    stratified_normals,
)
from bayesrec.naive_bayes.profiles.catalogue import Catalogue, History
from bayesrec.naive_bayes.shares import keyed_log_gammas
from bayesrec.naive_bayes.tempering import Tempering
from bayesrec.posterior.export import as_datatree
from bayesrec.posterior.intervals import CI_KIND, CI_PROB, Interval
from bayesrec.ranking.eligibility import distinct_ids
from bayesrec.ranking.pairs import Pairs
from bayesrec.ranking.policies import POLICIES
from bayesrec.ranking.recommender import Recommender
from bayesrec.ranking.scorer import ALL_DRAWS
from bayesrec.ranking.seen import Seen
from bayesrec.rating.export import Asked, arviz_groups, id_group
from bayesrec.rating.prediction import Forecast, prediction_table, probability_table
from bayesrec.rating.predictive import LevelDistribution
from bayesrec.runtime.compiled import kernel
from bayesrec.runtime.limits import require_count
from bayesrec.runtime.streams import branch, stream_key, uniform
from bayesrec.runtime.workers import joined

if TYPE_CHECKING:
    import xarray as xr

_LIKE_SCALE = Scale(0.0, 1.0, (0.0, 1.0))
_WEIGHT_STREAM, _UNSEEN_STREAM, _SHARE_STREAM = 2004, 2005, 2007
_UNIFORM_VARIANCE = np.pi**2 / 3  # of the log odds of a uniformly distributed probability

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
class ProfilePosterior(Recommender):
    """P(like) for each customer and page.

    A calibrated draw gives a customer's opened pages gamma-distributed weights (the Bayesian bootstrap, to
    first order), and each page a normal term for the words that those pages don't show. A textbook draw
    takes both classes' word shares from their Dirichlet posteriors.

    Attributes
    ----------
    opened : Seen
    weights : ndarray
        What each opened page counts for, in the order of ``opened.item_codes``.
    """

    axis_name = "P(like)"
    policies = POLICIES | {"like": POLICIES["expected"]}

    opened: Seen
    weights: np.ndarray
    catalogue: Catalogue
    tempering: Tempering

    @property
    def seen(self) -> Seen:
        """The ids, and the pages that each customer opened."""
        return self.opened

    def history(self, user: int) -> History:
        """Return what the customer with this code opened; nothing if the code is negative."""
        rows = slice(*self.seen.starts[user : user + 2]) if user >= 0 else slice(0)
        counts = self.weights[rows] > 0  # a page that was turned down stays in the dislike class
        return History(self.seen.item_codes[rows][counts], self.weights[rows][counts])

    def predict(self, pairs: Any, *, ci_prob: float = CI_PROB, ci_kind: str = CI_KIND) -> pd.DataFrame:
        """Return P(like) as ``expected``, with the columns of a model of ratings: like is 1, dislike 0."""
        return prediction_table(self, self.forecast, read_pairs(pairs), Interval(ci_prob, ci_kind))

    def predict_proba(self, pairs: Any) -> pd.DataFrame:
        """Return the probabilities of dislike and like, as columns 0 and 1."""
        return probability_table(self, self.forecast, _LIKE_SCALE, read_pairs(pairs))

    def to_arviz(self, pairs: Any = None) -> "xr.DataTree":
        """Return draws of P(like) as ``posterior["expected_rating"]``, by default for a few pairs."""
        asked = Asked.known(self, self.monitored_pairs()) if pairs is None else Asked.given(self, pairs)
        groups = arviz_groups(self, self.draw_predictive, _LIKE_SCALE, asked, is_brief=pairs is None)
        return as_datatree(groups | id_group(asked), self.manifest)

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
        return self._probability(log_odds, self._label_noise[draws])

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

    def score_pages(
        self, user: Any, pages: Any, *, ci_prob: float = CI_PROB, ci_kind: str = CI_KIND
    ) -> pd.DataFrame:
        """Return ``expected, lower, upper`` of P(like), and ``known``, for pages outside the catalogue."""
        interval, catalogue = Interval(ci_prob, ci_kind), self.catalogue
        code = int(self.seen.users.codes([user])[0])
        history, tables = self.history(code), []
        for bags in self.model.bags(as_texts(pages), self.cores):
            matrix, terms = bags.within(catalogue.features)
            scoring, known = catalogue.normalised(matrix), matrix.sum(axis=1) > 0
            log_ratio = catalogue.contrast(history, terms, own_page=False).log_ratio
            expected = self._probability(self._tempered(history, scoring @ log_ratio) * known)
            if self.model.calibrate:
                normals = self._unseen_of(matrix.astype(np.uint64) @ catalogue.features.keys[terms])
                drawer = self._reweighted(code, terms, scoring, known, normals, own_page=False)
            else:
                drawer = self._from_dirichlets(code, terms, scoring, known)
            draws = self._probability(drawer(ALL_DRAWS).T.astype(float), self._label_noise)
            lower, upper = interval.of(draws)
            tables.append({"expected": expected, "lower": lower, "upper": upper, "known": known})
        table = pd.DataFrame(joined(tables), pages.index if isinstance(pages, pd.Series) else None)
        table.attrs = interval.attrs
        return table

    def top_words(
        self, users: Any = None, n: int = 10, *, ci_prob: float = CI_PROB, ci_kind: str = CI_KIND
    ) -> pd.DataFrame:
        """Return ``user, word, weight, lower, upper`` for each customer's `n` most typical words.

        The weight is the log of the word's share in like over that in dislike. No events give no rows.
        """
        interval, n, catalogue = Interval(ci_prob, ci_kind), require_count("n", n), self.catalogue
        known = self.seen.users
        codes, labels = distinct_ids(known, known.labels if users is None else users)
        owners, chosen, numbers = [], [np.zeros(0, np.int64)], [np.zeros((3, 0))]
        for position, code in enumerate(codes):
            history = self.history(code)
            terms = np.unique(catalogue.matrix[history.pages].indices)
            found = catalogue.contrast(history, terms, own_page=False)
            best = np.argsort(-found.log_ratio, kind="stable")[:n]
            if self.model.calibrate:  # the catalogue is all there is of dislike, so only like is a sample
                cells = found.like[best]
                shapes = sampling_shapes(cells, cells - catalogue.prior[terms[best]])
                ratio = log_gamma_cumulants(shapes, np.exp(found.log_ratio[best]))
            else:
                like = log_share_cumulants(found.like[best], found.like_total)
                ratio = like.plus(log_share_cumulants(found.dislike[best], found.dislike_total), -1.0)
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
        is_whole = np.array_equal(items, np.arange(len(self.seen.items)))
        scoring = catalogue.scoring if is_whole else catalogue.scoring[items * known]
        if not self.model.calibrate:
            return self._from_dirichlets(user, catalogue.terms, scoring, known)
        if is_whole:
            normals = self._unseen
        else:
            normals = self._unseen_of(
                np.where(known, self._page_keys[items * known], items.astype(np.uint64))
            )
        return self._reweighted(user, catalogue.terms, scoring, known, normals, own_page=True)

    def _from_dirichlets(self, user: int, terms: np.ndarray, scoring: Any, known: np.ndarray) -> Drawer:
        history, catalogue = self.history(user), self.catalogue

        def log_odds(draws: slice) -> np.ndarray:
            found = catalogue.contrast(history, np.arange(len(catalogue.prior)))
            # Without events nothing counts as disliked, so both classes keep their prior.
            cells = np.stack([found.like, found.dislike if len(history.pages) else found.like])
            numbers = range(self.run.total)[draws]
            total = np.empty((len(numbers), len(known)))
            for row, draw in enumerate(numbers):
                key = stream_key(self.run.seed, _SHARE_STREAM, user, draw)
                like, dislike = draw_log_shares(key, cells, 1)[0]
                total[row] = scoring @ (like - dislike)[terms]
            return total * known

        return log_odds

    def _reweighted(
        self, user: int, terms: np.ndarray, scoring: Any, known: Any, normals: np.ndarray, own_page: bool
    ) -> Drawer:
        history, catalogue = self.history(user), self.catalogue
        contrast = catalogue.contrast(history, terms, own_page)
        center = (self._tempered(history, scoring @ contrast.log_ratio) * known).astype(np.float32)
        weight = self.tempering.likelihood_weight(np.array(len(history.pages)))
        slopes = np.float32(catalogue.influence(history, contrast, terms, scoring).T * (weight * known))
        shifts = self._shifts(user, history).astype(np.float32)
        unseen = weight**2 * (scoring.power(2) @ catalogue.unseen_variances(history)[terms])
        sds = np.sqrt(np.where(known & (len(history.pages) > 0), unseen, _UNIFORM_VARIANCE), dtype=np.float32)

        def log_odds(draws: slice) -> np.ndarray:
            total = shifts[draws] @ slopes
            total += center
            total += sds * normals[draws]
            total *= self._sharpness[draws, None]
            return total

        return log_odds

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
        return pd.util.hash_array(self.seen.items.texts.to_numpy())

    @cached_property
    def _unseen(self) -> np.ndarray:
        return self._unseen_of(self._page_keys)

    def _unseen_of(self, streams: np.ndarray) -> np.ndarray:
        """Return the normal quantiles in each stream's own order, so that no page's interval is lucky."""
        quantiles = stratified_normals(0, 1, self.run.total)[0].astype(np.float32)
        return _keyed_shuffles(stream_key(self.run.seed, _UNSEEN_STREAM), streams, quantiles)

    @cached_property
    def _label_noise(self) -> np.ndarray:
        return self.tempering.label_noise_draws(self.run.seed, self.run.total)

    @cached_property
    def _sharpness(self) -> np.ndarray:
        return self.tempering.sharpness_draws(self.run.seed, self.run.total).astype(np.float32)

    def _probability(self, log_odds: np.ndarray, noise: np.ndarray | None = None) -> np.ndarray:
        from scipy.special import expit

        return self.tempering.with_label_noise(expit(log_odds), noise)

    def _on_levels(self, like: np.ndarray) -> LevelDistribution:
        return LevelDistribution(np.column_stack([1.0 - like, like]), _LIKE_SCALE)


def _by_user(pairs: Pairs) -> Iterator[tuple[int, np.ndarray]]:
    codes, users = pd.factorize(pairs.users)
    starts, order = group_rows(codes, len(users))
    for number, user in enumerate(users.tolist()):
        yield user, order[starts[number] : starts[number + 1]]
