"""The cosine of a history with an item, in a truncated SVD: of who picked what, or of a table."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from bayesrec.choice.histories import Histories, scaled
from bayesrec.choice.products import dense_product
from bayesrec.choice.signals.base import Column, Items, Setting, State, item_counts, of_items
from bayesrec.runtime.streams import generator

# Several ranks let the weights choose how much to smooth. Without order this signal carries more of the load.
_RANKS, _UNORDERED_RANKS = (24, 192), (16, 64, 256)
# A sparse matrix has a flat spectrum, which takes more steps to resolve; and its steps are cheap.
_POWER_STEPS, _STEPPED_ENTRIES = (3, 7), 1_200_000
_SCALE = 4  # puts a cosine's weight on the scale of the others


def count(log: Histories, setting: Setting) -> State:
    """Embed the items by who picked them, with users and items scaled by their counts."""
    pattern = log.pattern
    matrix = scaled(pattern, (np.diff(pattern.indptr) + 1.0) ** -0.5, (item_counts(log) + 1) ** -0.5)
    return embedded("low rank", matrix, _RANKS if log.ordered else _UNORDERED_RANKS)


def columns(state: State, histories: Histories, items: Items, setting: Setting) -> Iterator[Column]:
    """Yield a column for each rank and each weighting of the history."""
    return cosines("low rank", state, histories, items)


def embedded(name: str, matrix: csr_array, ranks: tuple[int, ...]) -> State:
    """Return an embedding of each column, in bands of components, and its inverse length at each rank."""
    bands = np.split(_right_vectors(matrix, ranks[-1]), ranks[:-1], axis=1)
    norms = np.sqrt(np.cumsum([np.square(band).sum(axis=1) for band in bands], axis=0))
    state = {f"{name}: band {index}": np.ascontiguousarray(band) for index, band in enumerate(bands)}
    return state | {f"{name}: inverse norms": 1 / np.maximum(norms, np.float32(1e-6))}


def cosines(name: str, state: State, histories: Histories, items: Items) -> Iterator[Column]:
    """Read what `embedded` returned."""
    inverse_norms = state[f"{name}: inverse norms"]
    queries = [scaled(query, columns=inverse_norms[-1]) for query in histories.queries.values()]
    dots, squares, rank = np.zeros(1, np.float32), np.full(1, 1e-12, np.float32), 0
    for index, inverse in enumerate(inverse_norms):
        band = state[f"{name}: band {index}"]
        tastes = np.stack([dense_product(query, band) for query in queries])
        rank += band.shape[1]
        squares = squares + np.square(tastes).sum(axis=2, keepdims=True)
        dots = dots + _dots(tastes, band, items)
        values = dots * (_SCALE / np.sqrt(squares))
        values *= of_items(inverse, items)
        for weighting, column in zip(histories.queries, values, strict=True):
            yield Column(f"{name} {rank}, {weighting}", column)
    for weighting, length in zip(histories.queries, np.sqrt(squares), strict=True):
        if weighting != "last":  # a mean of unit vectors is long where they agree
            yield Column(f"{name} {rank}, agreement, {weighting}", length * _SCALE, None)


def _dots(tastes: np.ndarray, band: np.ndarray, items: Items) -> np.ndarray:
    """Return (queries, rows, items) from `tastes` (queries, rows, rank) and `band` (all items, rank)."""
    if items is None:
        return (tastes.reshape(-1, band.shape[1]) @ band.T).reshape(*tastes.shape[:2], len(band))
    return (band.take(items, axis=0) @ tastes.transpose(1, 2, 0)).transpose(2, 0, 1)


def _right_vectors(matrix: csr_array, rank: int) -> np.ndarray:
    """Return the leading right singular vectors (columns, rank), by subspace iteration (Halko et al., 2011).

    Vectors beyond the matrix's own rank are zero.
    """
    basis, transposed = generator(0).standard_normal((matrix.shape[1], rank), np.float32), matrix.T.tocsr()
    for _ in range(np.clip(_STEPPED_ENTRIES // max(matrix.nnz, 1), *_POWER_STEPS)):
        basis = dense_product(transposed, dense_product(matrix, basis))
        values, vectors = np.linalg.eigh((basis.T @ basis).astype(float))
        kept = values > 1e-6 * values[-1]
        basis = basis @ (vectors * kept / np.sqrt(np.where(kept, values, 1))).astype(np.float32)
    image = dense_product(matrix, basis)
    return basis @ np.linalg.eigh((image.T @ image).astype(float))[1][:, ::-1].astype(np.float32)
