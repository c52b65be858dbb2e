"""Each user's (or item's) factors and bias given everything else: a Gaussian regression per row.

Its precision is the prior's plus the Gram matrix of the row's neighbours. The whole system is divided by the
weight that all of the row's ratings share, so that rows can share the sums over their common neighbours.
"""

import numpy as np

from bayesrec.factor.kernels.grams import add_segment, empty_scratch
from bayesrec.factor.kernels.lane_solves import empty_system, factorize, solve_upper
from bayesrec.runtime.compiled import inline, kernel
from bayesrec.runtime.normal import normals
from bayesrec.runtime.simd import LANES, aligned_zeros, load, prefetch, splat, store, transposed
from bayesrec.runtime.streams import branch


@inline
def _reorder(precision: np.ndarray, entries: np.ndarray, ordered: np.ndarray) -> None:
    """Copy `precision` into the order of the sums."""
    for at in range(len(entries)):
        line, column = np.uint64(entries[at, 0]), np.uint64(entries[at, 1])
        ordered[at] = precision[line, column] if entries[at, 0] < len(precision) else 0.0


@inline
def _start_from_prior(
    sums: np.ndarray,
    lane: int,
    ordered: np.ndarray,
    weighted_means: np.ndarray,
    row: int,
    width: int,
    lightness: float,
) -> None:
    rank, start, targets_line = (
        weighted_means.shape[1] - 1,
        lane * sums.shape[1],
        sums.shape[1] - width - LANES,
    )
    for at in range(0, targets_line + width, LANES):
        store(sums, start + at, load(ordered, at) * lightness)
    for column in range(rank):
        sums[lane, np.uint64(targets_line + column)] = weighted_means[row, column] * lightness
    store(sums, start + targets_line + width, splat(weighted_means[row, rank] * lightness))


@inline
def _spread_over_lanes(sums: np.ndarray, places: np.ndarray, system: np.ndarray) -> None:
    """Move eight rows' sums to their `places` in `system`, each a vector with one lane per row."""
    stride = sums.shape[1]
    for at in range(0, stride, LANES):
        vectors = transposed(
            (
                load(sums, at),
                load(sums, at + stride),
                load(sums, at + 2 * stride),
                load(sums, at + 3 * stride),
                load(sums, at + 4 * stride),
                load(sums, at + 5 * stride),
                load(sums, at + 6 * stride),
                load(sums, at + 7 * stride),
            )
        )
        for lane in range(LANES):
            store(system, places[np.uint64(at + lane)], vectors[lane])


@kernel
def draw_embeddings(
    key: np.uint64,
    first: int,
    last: int,
    batches: tuple,
    targets: np.ndarray,
    regressors: tuple,
    roots: np.ndarray,
    prior: tuple,
    relaxation: float,
    rows: np.ndarray,
) -> None:
    """Redraw the `rows` of batches `first` to `last`.

    Parameters
    ----------
    batches : Batches
    targets : float32 array (ratings,)
        Latent ratings less day effects, in user order.
    regressors : Regressors
        The other side's rows.
    roots : float32 array (n,)
        The root of the weight that all of a row's ratings share.
    prior : RowPrior
    relaxation : float
        The correlation between a row's old and new deviation from its conditional mean. Any value
        between -1 and 1 is exact; a negative one overrelaxes (Adler, 1981).
    """
    order, starts = batches[:2]
    precisions, prior_of, weighted_means = prior
    size, width, entries = rows.shape[1], regressors[0].shape[1], regressors[2]
    system, scratch = empty_system(size), empty_scratch(width)
    sums, ordered = aligned_zeros(LANES, len(entries)), np.empty(len(entries), np.float32)
    places, sds = np.empty(len(entries), np.int32), np.empty(LANES, np.float32)
    for at in range(len(entries)):
        places[at] = (entries[at, 0] * system.shape[1] + entries[at, 1]) * LANES
    result, own_prior = size * system.shape[1] * LANES, -1
    for batch in range(first, last):
        for lane in range(LANES):
            row = order[min(batch * LANES + lane, len(order) - 1)]
            later = order[min((batch + 1) * LANES + lane, len(order) - 1)] * size
            for at in range(later, later + size + 2 * LANES - 1, 2 * LANES):
                prefetch(weighted_means, at)
                prefetch(rows, at)
            if prior_of[row] != own_prior:
                own_prior = prior_of[row]
                _reorder(precisions[own_prior], entries, ordered)
            sds[lane] = 1.0 / roots[row]
            _start_from_prior(sums, lane, ordered, weighted_means, row, width, sds[lane] * sds[lane])
        listed, placed = starts[batch, 1], starts[batch, 2]
        for segment in range(starts[batch, 0], starts[batch + 1, 0]):
            listed, placed = add_segment(sums, batches, segment, listed, placed, regressors, targets, scratch)
        _spread_over_lanes(sums, places, system)
        factorize(system, size)
        own_key, spread = branch(key, batch * LANES), load(sds, 0) * np.sqrt(1.0 - relaxation * relaxation)
        for column in range(size):
            at = result + column * LANES
            store(system, at, load(system, at) * (1.0 - relaxation) + normals(own_key, column) * spread)
        solve_upper(system, size)
        for lane in range(min(LANES, len(order) - batch * LANES)):
            row = order[batch * LANES + lane]
            for column in range(size):
                rows[row, column] = np.float32(relaxation) * rows[row, column] + system[size, column, lane]
