"""What an embedding's prior mean is linear in: a constant, implicit feedback and features."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayesrec.data.features import Features
from bayesrec.factor.design import Design
from bayesrec.runtime.streams import generator
from bayesrec.runtime.workers import batches, parallel_map, single_threaded_blas

_POWER_STEPS, _SPARE_COMPONENTS = 2, 16  # of the randomised SVD; more changed no validation score
_DONORS = 1024  # more than a fit has draws
_ARRIVAL_SHARE = 0.01  # of future ratings, assumed to come from users or items that are new, not just rare
_RIDGE = 5.0  # rows' worth of penalty per feature, when implicit feedback is guessed from features
# Who rated what is divided by these powers of the counts, which were chosen on validation splits.
_USER_POWER, _ITEM_POWER = 0.4, 0.15  # before the SVD
_COUNT_POWER = 0.35  # of a row's own count, after summing its neighbours' loadings


def covariates_of(design: Design, n_components: int, cores: int | None) -> "dict[str, Covariates]":
    """Return the covariates of the users and of the items."""
    ratings = design.ratings
    counts = (
        np.bincount(ratings.user_codes, None, ratings.n_users),
        np.bincount(ratings.item_codes, None, ratings.n_items),
    )
    with single_threaded_blas():
        feedback = ratings.pattern() if n_components else None
        matrices = (None, None) if feedback is None else (feedback, feedback.T)
        loadings = (None, None) if feedback is None else feedback_loadings(feedback, n_components, cores)
        return {
            name: Covariates.of(matrices[at], loadings[at], side.features, counts[at], cores)
            for at, (name, side) in enumerate(design.sides.items())
        }


def _product(feedback: Any, vectors: np.ndarray, cores: int | None) -> np.ndarray:
    """Return ``feedback @ vectors`` a few columns at a time, which suits the cache and threads."""
    if feedback.nnz < len(vectors):  # copying the columns would cost more than the product
        return feedback @ np.ascontiguousarray(vectors)
    parts = batches(vectors.shape[1], 48)
    return np.hstack(
        parallel_map(
            lambda _, part: feedback @ np.ascontiguousarray(vectors[:, part]), None, parts, cores=cores
        )
    )


def feedback_loadings(feedback: Any, rank: int, cores: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Return loadings (items, rank) and (users, rank) from a truncated SVD of the degree-scaled `feedback`.

    A few steps of subspace iteration are enough: any fixed basis gives a valid prior.
    """
    user_counts, item_counts = feedback.sum(axis=1), feedback.sum(axis=0)
    rank = min(rank, *(int(np.count_nonzero(counts)) // 3 for counts in (user_counts, item_counts)))
    if rank == 0:
        return np.empty((feedback.shape[1], 0), np.float32), np.empty((feedback.shape[0], 0), np.float32)
    user_scale = np.maximum(user_counts, 1)[:, None] ** -_USER_POWER
    item_scale = np.maximum(item_counts, 1)[:, None] ** -_ITEM_POWER

    def to_users(vectors: np.ndarray) -> np.ndarray:
        return user_scale * _product(feedback, item_scale * vectors, cores)

    def to_items(vectors: np.ndarray) -> np.ndarray:
        return item_scale * _product(feedback.T, user_scale * vectors, cores)

    start = generator(0).standard_normal((feedback.shape[1], rank + _SPARE_COMPONENTS), np.float32)
    basis = _orthonormal(to_users(start))
    for _ in range(_POWER_STEPS):
        basis = _orthonormal(to_users(to_items(basis)))
    right, _, rotation = np.linalg.svd(to_items(basis), full_matrices=False)
    return item_scale * right[:, :rank], user_scale * (basis @ rotation[:rank].T)


@dataclass(frozen=True)
class Covariates:
    """One side's covariates: 1, then the feedback's components and the log count, then features.

    Attributes
    ----------
    rated : float32 array (rated rows, covariates)
    loadings : float32 array (neighbours, components)
        What each neighbour adds to the components of a row that rated it.
    pattern_scaling : float32 array (4, feedback columns)
        The least and greatest raw value of each feedback column, its mean and its inverse sd.
    features : float32 array (all rows, features)
    groups : int64 array (covariates,)
        Covariates of a group share a learnt level of shrinkage.
    was_rated : bool array (all rows,)
    line_codes : int64 array
        Whose each line of `rated` is; -1 if that is not kept.
    donors : int64 array
        Hot-deck donors: lines of `rated` whose covariates stand in for those of rows without ratings.
    """

    rated: np.ndarray
    loadings: np.ndarray
    pattern_scaling: np.ndarray
    features: np.ndarray
    groups: np.ndarray
    was_rated: np.ndarray
    donors: np.ndarray
    line_codes: np.ndarray

    @classmethod
    def of(
        cls,
        feedback: Any,
        loadings: np.ndarray | None,
        features: Features | None,
        counts: np.ndarray,
        cores: int | None = 1,
    ) -> Self:
        """Build them from rows' `counts` and, given `loadings`, from `feedback` (rows, neighbours)."""
        has_ratings = counts > 0
        table = np.empty((len(has_ratings), 0)) if features is None else features.matrix
        sources = np.empty(0, np.int64) if features is None else np.asarray(features.sources)
        n_rated = int(has_ratings.sum())
        if loadings is None:
            loadings, raw = np.empty((0, 0), np.float32), np.empty((n_rated, 0), np.float32)
        else:
            raw = _raw_feedback(feedback, loadings, cores)[has_ratings]
        sds = raw.std(axis=0, dtype=np.float64)
        varies = sds > 1e-4 * np.abs(raw).max(axis=0)
        inverse_sds = np.divide(1, sds, out=np.zeros_like(sds), where=varies)
        scaling = np.array([raw.min(axis=0), raw.max(axis=0), raw.mean(axis=0), inverse_sds], np.float32)
        rated = np.hstack(
            [np.ones((n_rated, 1)), _scaled(raw, scaling), table[has_ratings]], dtype=np.float32
        )
        groups = np.concatenate([[0], np.full(raw.shape[1], 1), 2 + sources])
        groups, donors = np.unique(groups, return_inverse=True)[1], _donors(counts[has_ratings])
        return cls(
            rated,
            loadings,
            scaling,
            table.astype(np.float32),
            groups,
            has_ratings,
            donors,
            np.flatnonzero(has_ratings),
        )

    @classmethod
    def constant(cls, was_rated: np.ndarray) -> Self:
        """Return the covariates of a population with one mean."""
        return cls.of(None, None, None, was_rated.astype(np.int64))

    @cached_property
    def gram(self) -> np.ndarray:
        """The Gram matrix of `rated`."""
        return self.rated.T.astype(np.float64) @ self.rated

    def slimmed(self, linked: bool = True) -> Self:
        """Keep only the donors' lines of `rated`, at half precision; and their codes, if still `linked`."""
        lines, donors = np.unique(self.donors, return_inverse=True)
        rated, loadings = self.rated[lines].astype(np.float16), self.loadings.astype(np.float16)
        return replace(
            self,
            rated=rated,
            loadings=loadings,
            donors=donors,
            line_codes=np.where(linked, self.line_codes[lines], -1),
        )

    def of_rows(self, kept: np.ndarray) -> Self:
        """Return the covariates of the rows `kept` (sorted) alone. A lost donor's neighbour stands in."""
        kept, lines = kept[kept < len(self.was_rated)], (self.line_codes < 0) | np.isin(self.line_codes, kept)
        rated = self.rated[lines]
        codes = np.where(self.line_codes < 0, -1, np.searchsorted(kept, self.line_codes))[lines]
        if not lines.any():
            rated, codes = self.rated.mean(axis=0, keepdims=True), np.array([-1])
        donors = np.maximum(lines.cumsum()[self.donors] - 1, 0)
        return replace(
            self,
            rated=rated,
            line_codes=codes,
            donors=donors,
            features=self.features[kept],
            was_rated=self.was_rated[kept],
        )

    def of_newly_rated(self, design: Design, name: str) -> np.ndarray:
        """Return the covariates of the free rows on one side of an update's `design`."""
        from scipy.sparse import csr_array

        own, other = (design.users, design.items)[:: 1 if name == "users" else -1]
        first_copy = design.item_of % design.n_copies == 0
        cells = [numbers[first_copy] // design.n_copies for numbers in (design.user_of, design.item_of)]
        rows, columns = cells[:: 1 if name == "users" else -1]
        entries = np.ones(len(rows), np.float32), (rows, other.codes[columns])
        codes, feedback = own.free, csr_array(entries, (len(own.codes), other.n_ids))[: own.n_free]
        return self.given(codes, feedback)

    def given(self, codes: np.ndarray, feedback: Any) -> np.ndarray:
        """Return the covariates of the rows `codes`, if their ratings are `feedback` (rows, neighbours)."""
        known = (codes >= 0) & (codes < len(self.features))
        features = np.tile(self._rated_features.mean(axis=0, dtype=np.float32), (len(codes), 1))
        features[known] = self.features[codes[known]]
        columns: list[np.ndarray] = [np.ones((len(codes), 1)), features]
        if self.pattern_scaling.size:
            columns.insert(1, _scaled(_raw_feedback(feedback, self._wide_loadings, 1), self.pattern_scaling))
        return np.hstack(columns, dtype=np.float32)

    @cached_property
    def _wide_loadings(self) -> np.ndarray:
        return self.loadings.astype(np.float32, copy=False)

    def with_features(self, codes: np.ndarray, features: np.ndarray) -> Self:
        """Return covariates in which the rows `codes` have these `features`; other added rows, the mean."""
        mean = self._rated_features.mean(axis=0, dtype=np.float32)
        table = np.vstack([self.features, np.tile(mean, (max(codes.max() + 1 - len(self.features), 0), 1))])
        table[codes] = features
        return replace(self, features=table)

    def of_unrated(self, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return what the features of rows `codes` say about their covariates, and what they leave open.

        Such a row's feedback is unknown. In each draw it is the regression of the feedback on the
        features, plus the residual of a donor picked at random.
        """
        features = self._rated_features.astype(np.float64)
        center, count = features.mean(axis=0), features.shape[1]
        features -= center
        slopes = np.linalg.solve(
            features.T @ features + _RIDGE * count * np.eye(count), features.T @ self.rated
        )
        slopes[:, self.rated.shape[1] - count :] = np.eye(count)
        explained = (self.features[codes] - center) @ slopes
        return explained.astype(np.float32), (self.rated - features @ slopes)[self.donors].astype(np.float32)

    @property
    def _rated_features(self) -> np.ndarray:
        return self.rated[:, self.rated.shape[1] - self.features.shape[1] :]


def _orthonormal(vectors: np.ndarray) -> np.ndarray:
    """Return a basis of the columns' span, from their Gram matrix: for tall matrices, quicker than QR."""
    vectors = vectors.astype(np.float64)
    squares, directions = np.linalg.eigh(vectors.T @ vectors)
    real = squares > 1e-12 * squares[-1]
    return (vectors @ (directions * real / np.sqrt(np.where(real, squares, 1)))).astype(np.float32)


def _donors(counts: np.ndarray) -> np.ndarray:
    """Pick rows that resemble a cold-start id, at even steps through their cumulative weight.

    A cold-start id is either from the tail, as often as rows rated once turn up (Good, 1953), or a new
    arrival, who resembles the owner of a random rating.
    """
    order = np.argsort(counts, kind="stable")
    cumulative = np.cumsum((counts[order] == 1) + _ARRIVAL_SHARE * counts[order])
    return order[np.searchsorted(cumulative, (np.arange(_DONORS) + 0.5) / _DONORS * cumulative[-1])]


def _raw_feedback(feedback: Any, loadings: np.ndarray, cores: int | None) -> np.ndarray:
    counts = np.maximum(feedback.sum(axis=1), 1).astype(np.float32)[:, None]
    if feedback.shape[1] > len(loadings):  # neighbours that came with an update have no loadings
        feedback = feedback[:, : len(loadings)]
    return np.hstack([_product(feedback, loadings, cores) / counts**_COUNT_POWER, np.log(counts)])


def _scaled(raw: np.ndarray, scaling: np.ndarray) -> np.ndarray:
    least, greatest, mean, inverse_sd = scaling
    return (np.clip(raw, least, greatest) - mean) * inverse_sd
