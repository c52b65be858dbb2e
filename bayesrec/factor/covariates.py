"""What a row's prior mean is a linear map of: a constant, who rated what, and features."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bayesrec.data.features import Features
from bayesrec.runtime.streams import generator
from bayesrec.runtime.workers import batches, parallel_map

_POWER_STEPS = 2
_SPARE_COMPONENTS = 16
_DONORS = 1024
_ARRIVAL_SHARE = 0.01  # of future ratings, assumed to come from users or items that are new, not just rare
_RIDGE = 5.0  # rows' worth of penalty per feature, when the pattern is guessed from features
# Who rated what is divided by these powers of the counts, which were chosen on validation splits.
_USER_POWER, _ITEM_POWER = 0.4, 0.15  # before the SVD
_COUNT_POWER = 0.35  # of a row's own count, after summing its partners' loadings


def _product(pattern: Any, vectors: np.ndarray, cores: int | None) -> np.ndarray:
    """Return ``pattern @ vectors`` a few columns at a time, which suits the cache and threads."""
    parts = batches(vectors.shape[1], 48)
    return np.hstack(
        parallel_map(
            lambda _, part: pattern @ np.ascontiguousarray(vectors[:, part]), None, parts, cores=cores
        )
    )


def pattern_loadings(pattern: Any, rank: int, cores: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Return loadings (items, rank) and (users, rank) from a truncated SVD of the degree-scaled `pattern`.

    A few steps of subspace iteration are enough: any fixed basis gives a valid prior.
    """
    user_counts, item_counts = pattern.sum(axis=1), pattern.sum(axis=0)
    rank = min(rank, *(int(np.count_nonzero(counts)) // 3 for counts in (user_counts, item_counts)))
    if rank == 0:
        return np.empty((pattern.shape[1], 0), np.float32), np.empty((pattern.shape[0], 0), np.float32)
    user_scale = np.maximum(user_counts, 1)[:, None] ** -_USER_POWER
    item_scale = np.maximum(item_counts, 1)[:, None] ** -_ITEM_POWER

    def to_users(vectors: np.ndarray) -> np.ndarray:
        return user_scale * _product(pattern, item_scale * vectors, cores)

    def to_items(vectors: np.ndarray) -> np.ndarray:
        return item_scale * _product(pattern.T, user_scale * vectors, cores)

    start = generator(0).standard_normal((pattern.shape[1], rank + _SPARE_COMPONENTS), np.float32)
    basis = _orthonormal(to_users(start))
    for _ in range(_POWER_STEPS):
        basis = _orthonormal(to_users(to_items(basis)))
    right, _, rotation = np.linalg.svd(to_items(basis), full_matrices=False)
    return item_scale * right[:, :rank], user_scale * (basis @ rotation[:rank].T)


@dataclass(frozen=True)
class Covariates:
    """One side's covariates: 1, then the pattern's components and the log count, then features.

    Attributes
    ----------
    rated : float32 array (rated rows, covariates)
    loadings : float32 array (partners, components)
        What each partner adds to the components of a row that rated it.
    pattern_scaling : float32 array (4, pattern columns)
        The least and greatest raw value of each pattern column, its mean and its inverse sd.
    features : float32 array (all rows, features)
    groups : int64 array (covariates,)
        Covariates of a group share a learnt level of shrinkage.
    was_rated : bool array (all rows,)
    donors : int64 array
        Lines of `rated` that lend their covariates to rows without ratings.
    """

    rated: np.ndarray
    loadings: np.ndarray
    pattern_scaling: np.ndarray
    features: np.ndarray
    groups: np.ndarray
    was_rated: np.ndarray
    donors: np.ndarray

    @classmethod
    def of(
        cls,
        pattern: Any,
        loadings: np.ndarray | None,
        features: Features | None,
        counts: np.ndarray,
        cores: int | None = 1,
    ) -> Self:
        """Build them from `pattern` (rows, partners) and rows' `counts`. No `loadings`, no pattern prior."""
        has_ratings = counts > 0
        table = np.empty((len(has_ratings), 0)) if features is None else features.matrix
        sources = np.empty(0, np.int64) if features is None else np.asarray(features.sources)
        n_rated = int(has_ratings.sum())
        if loadings is None:
            loadings, raw = np.empty((0, 0), np.float32), np.empty((n_rated, 0), np.float32)
        else:
            raw = _raw_pattern(pattern, loadings, cores)[has_ratings]
        sds = raw.std(axis=0, dtype=np.float64)
        varies = sds > 1e-4 * np.abs(raw).max(axis=0)
        inverse_sds = np.divide(1, sds, out=np.zeros_like(sds), where=varies)
        scaling = np.array([raw.min(axis=0), raw.max(axis=0), raw.mean(axis=0), inverse_sds], np.float32)
        rated = np.hstack(
            [np.ones((n_rated, 1)), _scaled(raw, scaling), table[has_ratings]], dtype=np.float32
        )
        groups = np.concatenate([[0], np.full(raw.shape[1], 1), 2 + sources])
        groups, donors = np.unique(groups, return_inverse=True)[1], _donors(counts[has_ratings])
        return cls(rated, loadings, scaling, table.astype(np.float32), groups, has_ratings, donors)

    def of_newly_rated(self, codes: np.ndarray, pattern: Any) -> np.ndarray:
        """Return the covariates of the rows `codes`, whose ratings are now `pattern` (rows, partners)."""
        known = codes < len(self.features)
        features = np.tile(self._rated_features.mean(axis=0), (len(codes), 1))
        features[known] = self.features[codes[known]]
        columns = [np.ones((len(codes), 1)), features]
        if self.pattern_scaling.size:
            columns.insert(1, _scaled(_raw_pattern(pattern, self.loadings, 1), self.pattern_scaling))
        return np.hstack(columns, dtype=np.float32)

    def of_unrated(self, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return what the features of rows `codes` say about their covariates, and what they leave open.

        Such a row's pattern is unknown. In each draw it is the regression of the pattern on the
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
    """Pick rows that resemble a stranger, at even steps through their cumulative weight.

    A stranger is either from the tail, as often as rows rated once turn up (Good, 1953), or a new
    arrival, who resembles the owner of a random rating.
    """
    order = np.argsort(counts, kind="stable")
    cumulative = np.cumsum((counts[order] == 1) + _ARRIVAL_SHARE * counts[order])
    return order[np.searchsorted(cumulative, (np.arange(_DONORS) + 0.5) / _DONORS * cumulative[-1])]


def _raw_pattern(pattern: Any, loadings: np.ndarray, cores: int | None) -> np.ndarray:
    counts = np.maximum(pattern.sum(axis=1), 1).astype(np.float32)[:, None]
    if pattern.shape[1] > len(loadings):  # partners that came with an update have no loadings
        pattern = pattern[:, : len(loadings)]
    return np.hstack([_product(pattern, loadings, cores) / counts**_COUNT_POWER, np.log(counts)])


def _scaled(raw: np.ndarray, scaling: np.ndarray) -> np.ndarray:
    least, greatest, mean, inverse_sd = scaling
    return (np.clip(raw, least, greatest) - mean) * inverse_sd
