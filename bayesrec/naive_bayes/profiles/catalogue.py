"""The numerics of interest profiles: one customer's like and dislike classes, built when they are needed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from bayesrec.naive_bayes.bags import Features
from bayesrec.naive_bayes.tempering import Evidence, Tempering, fit_tempering
from bayesrec.runtime.streams import generator

# Opened pages left out for tempering, and unopened ones set against each: plenty for three weights.
_HELD_OUT, _UNOPENED_EACH = 400, 16


class History(NamedTuple):
    """The pages that a customer opened, and how much each weighs."""

    pages: np.ndarray
    weights: np.ndarray


class Contrast(NamedTuple):
    """For some terms: the log of like's share over dislike's, and both Dirichlets' cells and totals."""

    log_ratio: np.ndarray
    like: np.ndarray
    like_total: float
    dislike: np.ndarray
    dislike_total: float


@dataclass(frozen=True)
class Catalogue:
    """The terms of all pages, as a `matrix` (pages, features). `centered` is false in the textbook form."""

    matrix: csr_array
    features: Features
    alpha: float
    centered: bool

    @cached_property
    def frequency(self) -> np.ndarray:
        """Each term's count in the whole catalogue."""
        return self.matrix.sum(axis=0)

    @cached_property
    def prior(self) -> np.ndarray:
        """Each term's prior count in the like class."""
        shape = np.sqrt(self.frequency) if self.centered else np.ones(len(self.frequency))
        return self.alpha * shape / (shape[self.terms].mean() if len(self.terms) else 1.0)

    @cached_property
    def terms(self) -> np.ndarray:
        """The terms that score the catalogue's pages. With its page left out, one seen once is unknown."""
        return np.flatnonzero(self.frequency > self.centered)

    @cached_property
    def scoring(self) -> csr_array:
        """The weight of each of `terms` in each page's score."""
        return self.normalised(self.matrix[:, self.terms])

    @cached_property
    def hashes(self) -> np.ndarray:
        """A hash of each page's content, which keys its random numbers whatever its id."""
        return self.matrix.astype(np.uint64) @ self.features.keys

    def normalised(self, pages: Any) -> csr_array:
        """Divide by the root of each page's length, so that long pages don't crowd the lists."""
        if not self.centered:
            return csr_array(pages)
        return csr_array(pages / np.sqrt(np.maximum(pages.sum(axis=1), 1.0))[:, None])

    def contrast(self, history: History, terms: np.ndarray, own_page: bool = True) -> Contrast:
        """Compare the classes at `terms`. With `own_page`, the page being scored is among the unopened."""
        opened = self.matrix[history.pages]
        liked = np.bincount(
            opened.indices, opened.data * np.repeat(history.weights, np.diff(opened.indptr)), len(self.prior)
        )
        unopened = self.frequency[terms] - np.bincount(opened.indices, opened.data, len(self.prior))[terms]
        like_size, dislike_size = liked.sum(), self.frequency.sum() - opened.data.sum()
        prior, strength, stretch = self.prior[terms], self.prior.sum(), 1.0
        if self.centered:
            # Smoothing both classes equally keeps a word that neither has seen from favouring one.
            stretch = (dislike_size + 1.0) / (like_size + 1.0)
            unopened = np.maximum(unopened - own_page, 0.0)
        like, like_total = liked[terms] + prior, like_size + strength
        dislike, dislike_total = unopened + stretch * prior, dislike_size + stretch * strength
        log_ratio = np.log(like * dislike_total / (dislike * like_total))
        return Contrast(log_ratio, like, like_total, dislike, dislike_total)

    def scores(self, history: History, pages: np.ndarray) -> np.ndarray:
        """Return the untempered log odds of like for `pages` (pages,)."""
        log_ratio = self.contrast(history, self.terms).log_ratio
        if 4 * len(pages) > self.scoring.shape[0]:
            return (self.scoring @ log_ratio)[pages]
        return self.scoring[pages] @ log_ratio

    def influence(self, history: History, contrast: Contrast, terms: np.ndarray, scoring: Any) -> np.ndarray:
        """Return how each score moves with the weight of each opened page, of shape (scores, opened)."""
        opened = self.matrix[history.pages]
        held = opened[:, terms]
        used = np.unique(held.indices)
        shared = scoring[:, used] @ (held[:, used].toarray() / contrast.like[used]).T
        return shared - np.outer(scoring @ np.ones(len(terms)), opened.sum(axis=1) / contrast.like_total)

    def unseen_variances(self, history: History) -> np.ndarray:
        """Return the variance of each term's log share in like from its missing in these pages by chance.

        Another history as long would hold as many new terms as this one has terms in one page only (Good,
        1953). They fall on the unseen terms by their frequency, and each would move as an empty cell does.
        """
        pages_with = np.bincount(self.matrix[history.pages].indices, minlength=len(self.prior))
        unseen = np.where(pages_with == 0, self.frequency, 0.0)
        rates = (np.count_nonzero(pages_with == 1) + 1.0) * unseen / max(unseen.sum(), 1.0)
        return np.exp(-rates) * -np.expm1(-rates) * np.log1p(1.0 / self.prior) ** 2

    def tempering(self, histories: list[History]) -> Tempering:
        """Learn to tell opened pages, each left out in turn, from unopened ones at even odds."""
        by_content = np.argsort(self.hashes, kind="stable")
        scores, sizes, outcomes, repeats = [np.zeros(0)], [], [], []
        for history in histories:
            unopened = by_content[~np.isin(by_content, history.pages)]
            for held in np.argsort(self.hashes[history.pages])[: max(1, _HELD_OUT // len(histories))]:
                if len(unopened) == 0:
                    break
                rest = History(np.delete(history.pages, held), np.delete(history.weights, held))
                random = generator(int(self.hashes[rest.pages].sum()))
                pages = np.r_[history.pages[held], random.choice(unopened, _UNOPENED_EACH)]
                scores.append(self.scores(rest, pages))
                sizes += [len(rest.pages)] * len(pages)
                outcomes += [1] + [0] * _UNOPENED_EACH
                repeats += [1.0] + [1.0 / _UNOPENED_EACH] * _UNOPENED_EACH
        evidence = as_evidence(np.concatenate(scores), np.array(sizes))
        found = fit_tempering(evidence, np.array(outcomes, np.int64), repeats=np.array(repeats))
        # With nothing to leave out, a label noise of 1 would tie every page.
        return replace(found, label_noise=min(found.label_noise, 0.5))


def as_evidence(scores: np.ndarray, n_opened: np.ndarray) -> list[Evidence]:
    """Return log odds (rows,) as evidence for dislike and like, resting on `n_opened` pages."""
    return [Evidence(np.zeros(2), np.column_stack([np.zeros_like(scores), scores]), n_opened)]


def calibration_users(starts: np.ndarray, page_hashes: np.ndarray) -> np.ndarray:
    """Choose customers with two pages or more, by what they opened rather than by their ids."""
    sums = np.diff(np.r_[np.uint64(0), np.cumsum(page_hashes)][starts])
    users = np.flatnonzero(np.diff(starts) > 1)
    return users[np.argsort(sums[users], kind="stable")[:_HELD_OUT]]
