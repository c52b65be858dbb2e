"""One normal distribution for each row, in place of its draws, and the running moments that give it."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Self

import numpy as np

from bayesrec.posterior.storage import Variable
from bayesrec.runtime.compiled import inline, kernel
from bayesrec.runtime.streams import branch, generator
from bayesrec.runtime.workers import batches

_POOL = 2**18  # tabulated normals; two rows then share a stretch about once in a thousand pairs
_BLOCK_CELLS = 2**22
_JITTER = 1e-5  # of a row's largest variance, which covers float32's rounding


@dataclass(frozen=True)
class Normals:
    """Row r in draw d is ``means[r] + loadings[r] * shared + root[r] @ own``, for keyed standard normals.

    `shared` belongs to the row's owner, and is that of their bias, so that what moves with a user's bias
    still does. Successive draws mirror each other, which keeps their average at the mean.

    Attributes
    ----------
    means, loadings : float32 arrays (rows, size)
    roots : float32 array (rows, size (size + 1) / 2)
        Lower triangles, line by line.
    owners : int64 array (rows,)
    keys : uint64 array (2,)
        Of the owners' streams and of the rows' own.
    """

    means: np.ndarray
    loadings: np.ndarray
    roots: np.ndarray
    owners: np.ndarray
    keys: np.ndarray

    def take(self, codes: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Return the rows `codes` in `draws`, as (draws, codes, size)."""
        return _drawn(
            self.keys,
            _pool(),
            codes,
            self.owners[codes],
            draws,
            self.means[codes],
            self.loadings[codes],
            self.roots[codes],
        )

    def of_rows(self, rows: np.ndarray, owners: np.ndarray) -> Self:
        """Return only some `rows`, whose owners now have these codes."""
        return replace(
            self, means=self.means[rows], loadings=self.loadings[rows], roots=self.roots[rows], owners=owners
        )

    def widened(self, factor: float) -> Self:
        """Return these with their sds multiplied."""
        return replace(
            self, loadings=self.loadings * np.float32(factor), roots=self.roots * np.float32(factor)
        )

    @cached_property
    def covariances(self) -> np.ndarray:
        """The lower triangles of the rows' covariances."""
        size, found = self.means.shape[1], np.empty_like(self.roots)
        lines, columns = np.tril_indices(size)
        for rows in batches(len(found), _BLOCK_CELLS // size**2):
            roots = np.zeros((len(found[rows]), size, size + 1), np.float32)
            roots[:, lines, columns], roots[:, :, -1] = self.roots[rows], self.loadings[rows]
            found[rows] = (roots @ roots.mT)[:, lines, columns]
        return found

    def variables(self) -> dict[str, Variable]:
        """Return the arrays to save. A byte holds a root's entry to within 0.4% of the largest."""
        spread = np.hstack([self.loadings, self.roots])
        steps = np.maximum(np.abs(spread).max(axis=1, initial=0), 1e-30) / 127
        return {
            "means": (("row", "entry"), self.means),
            "spread": (("row", "spread_entry"), np.rint(spread / steps[:, None]).astype(np.int8)),
            "steps": (("row",), steps),
            "owners": (("row",), self.owners),
            "streams": (("stream",), self.keys),
        }

    @classmethod
    def restored(cls, arrays: dict[str, np.ndarray]) -> Self:
        """Undo `variables`."""
        means, steps = np.array(arrays["means"]), arrays["steps"][:, None]
        loadings, roots = np.hsplit(arrays["spread"], [means.shape[1]])
        if roots.shape != (len(means), means.shape[1] * (means.shape[1] + 1) // 2):
            raise ValueError("its covariances have the wrong shape")
        return cls(means, loadings * steps, roots * steps, arrays["owners"], arrays["streams"])

    def as_saved(self) -> Self:
        """Return these as they will be read back, so that saving changes no draw."""
        return self.restored({name: array for name, (_, array) in self.variables().items()})


class Moments:
    """Running means and covariances of rows (rows, size), whose last entry is their owner's bias."""

    def __init__(self, n_rows: int, size: int) -> None:
        self.count, self.means = 0, np.zeros((n_rows, size), np.float32)
        self.squares = np.zeros((n_rows, size * (size + 1) // 2), np.float32)

    def add(self, rows: np.ndarray) -> None:
        """Take in one draw."""
        self.count += 1
        _accumulate(np.ascontiguousarray(rows, np.float32), self.count, self.means, self.squares)

    def normals(self, size: int, owners: np.ndarray, keys: np.ndarray) -> Normals:
        """Return the normals of the first `size` entries. This uses up the moments."""
        whole, (lines, columns) = self.means.shape[1], np.tril_indices(self.means.shape[1])
        loadings, roots = np.empty((len(owners), size), np.float32), self.squares[:, : size * (size + 1) // 2]
        for rows in batches(len(owners), _BLOCK_CELLS // whole**2):
            covariances = np.empty((len(owners[rows]), whole, whole))
            covariances[:, lines, columns] = covariances[:, columns, lines] = self.squares[rows] / max(
                self.count - 1, 1
            )
            loadings[rows] = shared = covariances[:, -1, :size] / np.sqrt(covariances[:, -1, -1:] + 1e-20)
            jitter = 1e-20 + _JITTER * covariances[:, :size, :size].max(axis=(1, 2), initial=0, keepdims=True)
            own = covariances[:, :size, :size] - shared[:, :, None] * shared[:, None] + jitter * np.eye(size)
            roots[rows] = np.linalg.cholesky(own)[:, *np.tril_indices(size)]
        return Normals(
            np.ascontiguousarray(self.means[:, :size]), loadings, np.ascontiguousarray(roots), owners, keys
        )


@cache
def _pool() -> np.ndarray:
    return generator(0).standard_normal(_POOL, np.float32)


@kernel
def _accumulate(rows: np.ndarray, count: int, means: np.ndarray, squares: np.ndarray) -> None:
    """Add a draw to the running means and summed products (Welford, 1962)."""
    deviations, share = np.empty(rows.shape[1], np.float32), np.float32(1 / count)
    for row in range(len(rows)):
        own, start = squares[row], np.uint64(0)
        for line in range(np.uint64(len(deviations))):
            deviations[line] = rows[row, line] - means[row, line]
            means[row, line] += share * deviations[line]
            scaled = (np.float32(1) - share) * deviations[line]
            for column in range(line + np.uint64(1)):
                own[start + column] += scaled * deviations[column]
            start += line + np.uint64(1)


@inline
def _fill(pool: np.ndarray, key: np.uint64, draws: np.ndarray, noise: np.ndarray) -> None:
    for at in range(len(draws)):
        noise[at] = pool[(key + np.uint64(draws[at] >> 1)) % np.uint64(_POOL)] * np.float32(
            1 - 2 * (draws[at] & 1)
        )


@kernel
def _drawn(
    keys: np.ndarray,
    pool: np.ndarray,
    codes: np.ndarray,
    owners: np.ndarray,
    draws: np.ndarray,
    means: np.ndarray,
    loadings: np.ndarray,
    roots: np.ndarray,
) -> np.ndarray:
    size, count = means.shape[1], len(draws)
    rows, noise = np.empty((count, len(codes), size), np.float32), np.empty((size + 2, count), np.float32)
    shared, values = noise[size], noise[size + 1]
    for row in range(len(codes)):
        _fill(pool, branch(keys[0], owners[row]), draws, shared)
        for line in range(size):
            _fill(pool, branch(branch(keys[1], codes[row]), line), draws, noise[line])
            mean, loading = means[row, line], loadings[row, line]
            for at in range(count):
                values[at] = mean + loading * shared[at]
            for column in range(line + 1):
                root, own = roots[row, line * (line + 1) // 2 + column], noise[column]
                for at in range(count):
                    values[at] += root * own[at]
            for at in range(count):
                rows[at, row, line] = values[at]
    return rows
