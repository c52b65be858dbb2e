"""The sums that a row's regression needs: its partners' Gram matrix, and their products with its targets.

They are kept as a flat run of vectors, in whatever order is quickest to compute. `entries` says which entry
of the regression's system each number is.
"""

from typing import NamedTuple, Self

import numpy as np

from bayesrec.factor.batches import MEMBERS, N_MEMBERS
from bayesrec.runtime.compiled import inline, kernel
from bayesrec.runtime.simd import (
    LANES,
    aligned_zeros,
    load,
    load_four,
    load_one,
    load_two,
    padded,
    permutation,
    prefetch,
    splat,
    store,
)

_CHUNK = 64  # partners that stay in the first-level cache while every tile passes over them
_AHEAD = 32  # partners that are fetched before they are needed
_PANEL = (_CHUNK + 2) * LANES  # eight columns of a chunk; not a power of two, which would clash in the cache
# The scratch space holds the current block of columns swapped, the partners' terms, then every block.
_TERMS, _FIRST_BLOCK = _PANEL, _PANEL + 2 * _CHUNK
_STRIP = 4 * LANES  # columns that are multiplied by the targets at once

# Five products of a vector's lanes give every pair once. No shuffle crosses the middle, which is slow.
_SWAPPED, _TURNED = [1, 0, 3, 2, 5, 4, 7, 6], [2, 3, 1, 0, 6, 7, 5, 4]
_NEAR, _FAR = [0, 1, 2, 3, 5, 4, 7, 6], [2, 3, 0, 1, 7, 6, 5, 4]
_swapped, _turned, _near, _far = map(permutation, (_SWAPPED, _TURNED, _NEAR, _FAR))


class Regressors(NamedTuple):
    """One side's rows, as the other side's regressions read them. `pack` fills the first two.

    Attributes
    ----------
    factors : float32 array (rows, padded rank)
        Each times the root of its row's weight.
    extras : float32 array (rows, 2)
        That root, and the bias.
    entries : int64 array (sums, 2)
        Each sum's line and column. Lines up to the rank are the precision's, the next is the targets',
        and the one after that is for padding.
    """

    factors: np.ndarray
    extras: np.ndarray
    entries: np.ndarray

    @classmethod
    def empty(cls, n_rows: int, rank: int) -> Self:
        """Make room for `n_rows` rows."""
        return cls(aligned_zeros(n_rows, padded(rank)), np.zeros((n_rows, 2), np.float32), _entries(rank))


def _entries(rank: int) -> np.ndarray:
    """Follow `add_segment` with indices in place of numbers."""
    blocks = np.arange(padded(rank)).reshape(-1, LANES)
    factors = np.where(blocks < rank, blocks, rank + 2)
    vectors: list[tuple] = []
    for left in reversed(range(len(factors))):
        columns = factors[left]
        low, high = np.tile(columns[:4], 2), np.tile(columns[4:], 2)
        vectors += [(columns, other) for other in (columns, columns[_SWAPPED], columns[_TURNED])]
        vectors += [(high, low[_NEAR]), (high, low[_FAR]), (columns, np.full(LANES, rank))]
        for pair in factors[left + 1 :].reshape(-1, 2):
            vectors += [(np.tile(pair, 4), other) for other in (columns, columns[_SWAPPED])]
    bias = np.full(LANES, rank)
    vectors += [(bias, bias), *((bias + 1, columns) for columns in (*factors, bias))]
    first, second = np.transpose(vectors, (1, 0, 2)).reshape(2, -1)
    lines = np.maximum(first, second)
    return np.c_[lines, np.where(lines > rank + 1, 0, np.minimum(first, second))]


@kernel
def pack(rows: np.ndarray, roots: np.ndarray, regressors: tuple) -> None:
    """Fill `regressors` from `rows` (n, rank + 1) and the `roots` of their weights."""
    factors, extras, _ = regressors
    rank = rows.shape[1] - 1
    for row in range(len(rows)):
        root = roots[row]
        for column in range(rank):
            factors[row, column] = root * rows[row, column]
        extras[row, 0], extras[row, 1] = root, rows[row, rank]


@inline
def empty_panels(width: int) -> np.ndarray:
    """Return the scratch space of `add_segment`."""
    return np.zeros(_FIRST_BLOCK + (width + _STRIP - LANES) // LANES * _PANEL, np.float32)


@inline
def _add_to_members(sums: np.ndarray, lanes: int, at: int, vectors: tuple) -> None:
    for member in range(N_MEMBERS[lanes]):
        start = MEMBERS[lanes, np.uint64(member)] * sums.shape[1] + at
        for vector in range(len(vectors)):
            place = start + vector * LANES
            store(sums, place, load(sums, place) + vectors[vector])


@inline
def _tile(panels: np.ndarray, lines: int, columns: int, count: int) -> tuple:
    """Multiply two panels. Two lines are mixed in each vector, which saves a third of the loads."""
    zero = splat(0.0)
    tile = zero, zero, zero, zero, zero, zero, zero, zero
    for at in range(0, count * LANES, LANES):
        straight, swapped = load(panels, columns + at), load(panels, at)
        first, second = load_two(panels, lines + at), load_two(panels, lines + at + 2)
        third, fourth = load_two(panels, lines + at + 4), load_two(panels, lines + at + 6)
        tile = (
            tile[0] + first * straight,
            tile[1] + first * swapped,
            tile[2] + second * straight,
            tile[3] + second * swapped,
            tile[4] + third * straight,
            tile[5] + third * swapped,
            tile[6] + fourth * straight,
            tile[7] + fourth * swapped,
        )
    return tile


@inline
def _add_products(
    sums: np.ndarray,
    lanes: int,
    regressors: tuple,
    partners: np.ndarray,
    start: int,
    count: int,
    panels: np.ndarray,
) -> None:
    """Add the Gram matrix of `count` partners, copying them to `panels` on the way."""
    factors, extras, _ = regressors
    width, zero, at = factors.shape[1], splat(0.0), 0
    ahead, weight = min(start + _AHEAD, len(partners) - count), np.float32(0.0)
    for slot in range(count):
        partner = np.uint32(partners[np.uint64(start + slot)])
        root, bias = extras[partner, 0], extras[partner, 1]
        panels[np.uint64(_TERMS + 2 * slot)], panels[np.uint64(_TERMS + 2 * slot + 1)] = root, root * bias
        weight += root * root
    for left in range(width - LANES, -1, -LANES):
        own = _FIRST_BLOCK + left // LANES * _PANEL
        tile = zero, zero, zero, zero, zero, zero
        for slot in range(count):
            source = partners[np.uint64(start + slot)] * width + left
            columns, low, high = (
                load(factors, source),
                load_four(factors, source),
                load_four(factors, source + 4),
            )
            tile = (
                tile[0] + columns * columns,
                tile[1] + columns * _swapped(columns),
                tile[2] + columns * _turned(columns),
                tile[3] + high * _near(low),
                tile[4] + high * _far(low),
                tile[5] + columns * load_one(panels, _TERMS + 2 * slot),
            )
            store(panels, own + slot * LANES, columns)
            store(panels, slot * LANES, _swapped(columns))
            prefetch(factors, partners[np.uint64(ahead + slot)] * width + left)
        _add_to_members(sums, lanes, at, tile)
        at += len(tile) * LANES
        for other in range(own + _PANEL, _FIRST_BLOCK + width // LANES * _PANEL, _PANEL):
            _add_to_members(sums, lanes, at, _tile(panels, other, own, count))
            at += LANES * LANES
    _add_to_members(sums, lanes, at, (splat(weight),))


@inline
def _add_targets(
    sums: np.ndarray, lane: int, width: int, ratings: tuple, targets: np.ndarray, panels: np.ndarray
) -> None:
    """Add one row's targets, less the biases of the partners in `panels`, times those partners."""
    positions, placed, count, step = ratings
    zero, line = splat(0.0), (lane + 1) * sums.shape[1] - width - LANES
    ahead = min(4 * _AHEAD, len(positions) - 1 - placed - (count - 1) * step)
    for left in range(0, width, _STRIP):
        strip, weighted = (zero, zero, zero, zero), np.float32(0.0)
        for slot in range(count):
            rating, at = placed + slot * step, _FIRST_BLOCK + left // LANES * _PANEL + slot * LANES
            root, offset = panels[np.uint64(_TERMS + 2 * slot)], panels[np.uint64(_TERMS + 2 * slot + 1)]
            target = targets[np.uint32(positions[np.uint64(rating)])] * root - offset
            strip = (
                strip[0] + target * load(panels, at),
                strip[1] + target * load(panels, at + _PANEL),
                strip[2] + target * load(panels, at + 2 * _PANEL),
                strip[3] + target * load(panels, at + 3 * _PANEL),
            )
            weighted += target * root
            prefetch(targets, positions[np.uint64(rating + ahead)])
        for block in range(4):
            if left + block * LANES < width:
                place = line + left + block * LANES
                store(sums, place, load(sums, place) + strip[block])
        if left == 0:
            store(sums, line + width, load(sums, line + width) + weighted)


@inline
def add_segment(
    sums: np.ndarray,
    batches: tuple,
    segment: int,
    listed: int,
    placed: int,
    regressors: tuple,
    targets: np.ndarray,
    panels: np.ndarray,
) -> tuple[int, int]:
    """Add a segment to the `sums` (lanes, sums) of its rows.

    `listed` and `placed` say where it starts in the batches' partners and positions. Returns where it ends.
    """
    _, _, segments, partners, positions = batches
    lanes, end = np.uint64(segments[segment, 0]), listed + segments[segment, 1]
    n_members, width = N_MEMBERS[lanes], regressors[0].shape[1]
    while listed < end:
        count = min(_CHUNK, end - listed)
        # These are read in bursts, too far apart for the processor to see a stream.
        for at in range(0, count * n_members, 2 * LANES):
            prefetch(partners, listed + at + 6 * _CHUNK)
            prefetch(positions, placed + at + 12 * _CHUNK)
        _add_products(sums, lanes, regressors, partners, listed, count, panels)
        for member in range(n_members):
            ratings = positions, placed + member, count, n_members
            _add_targets(sums, MEMBERS[lanes, np.uint64(member)], width, ratings, targets, panels)
        listed, placed = listed + count, placed + count * n_members
    return listed, placed
