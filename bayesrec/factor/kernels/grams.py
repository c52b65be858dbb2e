"""The sums that a row's regression needs: its neighbours' Gram matrix, and their products with its targets.

They are kept as a flat run of vectors, in whatever order is quickest to compute. `entries` says which entry
of the regression's system each number is.
"""

from typing import NamedTuple, Self

import numpy as np

from bayesrec.factor.kernels.batches import MEMBERS, N_MEMBERS
from bayesrec.runtime.compiled import inline, kernel
from bayesrec.runtime.simd import LANES, aligned_zeros, load, load_one, padded, prefetch, splat, store
from bayesrec.runtime.stacks import (
    DEPTH,
    STACK,
    folded,
    load_stack,
    permutation,
    picker,
    splat_stack,
    stacked,
)

_CHUNK = 64  # neighbours that stay in the first-level cache while every tile passes over them
_AHEAD = _CHUNK  # neighbours that are fetched before they are needed; a chunk is read a block at a time
_PANEL = (_CHUNK + 2) * LANES  # eight columns of a chunk; not a power of two, which would clash in the cache
# The panels hold the current block of columns swapped, the roots, the biases times those, then every block.
_ROOTS, _BIASES, _FIRST_BLOCK = _PANEL, 2 * _PANEL, 3 * _PANEL
_STRIP = 4 * LANES  # columns that are multiplied by the targets at once

# Five products of a vector's lanes give every pair once: three within its halves, and two across them.
_SWAPPED, _TURNED = [1, 0, 3, 2, 5, 4, 7, 6], [2, 3, 1, 0, 6, 7, 5, 4]
_HIGH, _NEAR, _FAR = [4, 5, 6, 7, 4, 5, 6, 7], [0, 1, 2, 3, 1, 0, 3, 2], [2, 3, 0, 1, 3, 2, 1, 0]
_swapped, _turned = map(permutation, (_SWAPPED, _TURNED))
_high, _near, _far = map(picker, (_HIGH, _NEAR, _FAR))
_first_pair, _second_pair, _third_pair, _fourth_pair = (picker([at, at + 1] * 4) for at in (0, 2, 4, 6))


class Regressors(NamedTuple):
    """One side's rows, as the other side's regressions read them. `pack` fills the first two.

    Attributes
    ----------
    factors : float32 array (rows + 1, padded rank)
        Each times the root of its row's weight. The last row is blank.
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
        return cls(aligned_zeros(n_rows + 1, padded(rank)), np.zeros((n_rows, 2), np.float32), _entries(rank))


def _entries(rank: int) -> np.ndarray:
    """Follow `add_segment` with indices in place of numbers."""
    blocks = np.arange(padded(rank)).reshape(-1, LANES)
    factors = np.where(blocks < rank, blocks, rank + 2)
    bias = np.full(LANES, rank)
    vectors: list[tuple] = []
    for left in reversed(range(len(factors))):
        columns = factors[left]
        vectors += [(columns, other) for other in (columns, columns[_SWAPPED], columns[_TURNED])]
        vectors += [(columns[_HIGH], columns[_NEAR]), (columns[_HIGH], columns[_FAR]), (columns, bias)]
        for pair in factors[left + 1 :].reshape(-1, 2):
            vectors += [(np.tile(pair, 4), other) for other in (columns, columns[_SWAPPED])]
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
def empty_scratch(width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the scratch space of `add_segment`: panels that start on a cache line, and offsets."""
    panels = aligned_zeros(1, _FIRST_BLOCK + (width + _STRIP - LANES) // LANES * _PANEL)
    return panels, np.empty(_CHUNK + 1, np.int64)


@inline
def _add_to_members(sums: np.ndarray, lanes: int, at: int, stacks: tuple) -> None:
    for member in range(N_MEMBERS[lanes]):
        start = MEMBERS[lanes, np.uint64(member)] * sums.shape[1] + at
        for vector in range(len(stacks)):
            place = start + vector * LANES
            store(sums, place, load(sums, place) + folded(stacks[vector]))


@inline
def _tile(panels: np.ndarray, lines: int, columns: int, count: int) -> tuple:
    """Multiply two panels. Two lines are mixed in each vector, which saves a third of the loads."""
    zero = splat_stack(0.0)
    tile = zero, zero, zero, zero, zero, zero, zero, zero
    for at in range(0, count * LANES, STACK):
        straight, swapped = load_stack(panels, columns + at), load_stack(panels, at)
        place, stack = lines + at, load_stack(panels, lines + at)
        first, second = _first_pair(panels, place, stack), _second_pair(panels, place, stack)
        third, fourth = _third_pair(panels, place, stack), _fourth_pair(panels, place, stack)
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
def _stage(regressors: tuple, neighbours: np.ndarray, start: int, count: int, scratch: tuple) -> None:
    """Note where `count` neighbours' factors are, and their roots and biases. A blank pads them."""
    (factors, extras, _), (panels, sources) = regressors, scratch
    for slot in range(count):
        neighbour = np.int64(neighbours[np.uint64(start + slot)])
        root = load_one(extras, 2 * neighbour)
        store(panels, _ROOTS + slot * LANES, root)
        store(panels, _BIASES + slot * LANES, root * load_one(extras, 2 * neighbour + 1))
        sources[slot] = neighbour * factors.shape[1]
    store(panels, _ROOTS + count * LANES, splat(0.0))
    sources[np.uint64(count)] = factors.size - factors.shape[1]


@inline
def _add_products(
    sums: np.ndarray, lanes: int, factors: np.ndarray, later: tuple, count: int, scratch: tuple
) -> None:
    """Add the Gram matrix of the staged neighbours, copying them to the panels on the way."""
    (neighbours, ahead), (panels, sources) = later, scratch
    width, zero, at = factors.shape[1], splat_stack(0.0), 0
    for left in range(width - LANES, -1, -LANES):
        own, turn = _FIRST_BLOCK + left // LANES * _PANEL, ahead + left // LANES % DEPTH
        tile = zero, zero, zero, zero, zero, zero
        for slot in range(0, count, DEPTH):
            first, last = sources[np.uint64(slot)] + left, sources[np.uint64(slot + DEPTH - 1)] + left
            columns = stacked(load(factors, first), load(factors, last))
            high = _high(factors, first, columns)
            tile = (
                tile[0] + columns * columns,
                tile[1] + columns * _swapped(columns),
                tile[2] + columns * _turned(columns),
                tile[3] + high * _near(factors, first, columns),
                tile[4] + high * _far(factors, first, columns),
                tile[5] + columns * load_stack(panels, _ROOTS + slot * LANES),
            )
            store(panels, own + slot * LANES, columns)
            store(panels, slot * LANES, _swapped(columns))
            prefetch(factors, neighbours[np.uint64(turn + slot)] * width + left)
        _add_to_members(sums, lanes, at, tile)
        at += len(tile) * LANES
        for other in range(own + _PANEL, _FIRST_BLOCK + width // LANES * _PANEL, _PANEL):
            _add_to_members(sums, lanes, at, _tile(panels, other, own, count))
            at += LANES * LANES
    weight = zero
    for place in range(_ROOTS, _ROOTS + count * LANES, STACK):
        weight += load_stack(panels, place) * load_stack(panels, place)
    _add_to_members(sums, lanes, at, (weight,))


@inline
def _add_targets(
    sums: np.ndarray, lane: int, width: int, ratings: tuple, targets: np.ndarray, panels: np.ndarray
) -> None:
    """Add one row's targets, less the biases of the neighbours in `panels`, times those neighbours."""
    positions, placed, count, step = ratings
    zero, line = splat_stack(0.0), (lane + 1) * sums.shape[1] - width - LANES
    for left in range(0, width, _STRIP):
        strip, weighted = (zero, zero, zero, zero), zero
        for slot in range(0, count, DEPTH):
            first, last = placed + slot * step, placed + (slot + DEPTH - 1) * step
            at, roots = (
                _FIRST_BLOCK + left // LANES * _PANEL + slot * LANES,
                load_stack(panels, _ROOTS + slot * LANES),
            )
            target = stacked(
                load_one(targets, positions[np.uint64(first)]), load_one(targets, positions[np.uint64(last)])
            ) * roots - load_stack(panels, _BIASES + slot * LANES)
            strip = (
                strip[0] + target * load_stack(panels, at),
                strip[1] + target * load_stack(panels, at + _PANEL),
                strip[2] + target * load_stack(panels, at + 2 * _PANEL),
                strip[3] + target * load_stack(panels, at + 3 * _PANEL),
            )
            weighted += target * roots
            for rating in range(DEPTH):
                prefetch(targets, positions[np.uint64(first + rating * step + 3 * _AHEAD)])
        for block in range(4):
            if left + block * LANES < width:
                place = line + left + block * LANES
                store(sums, place, load(sums, place) + folded(strip[block]))
        if left == 0:
            store(sums, line + width, load(sums, line + width) + folded(weighted))


@inline
def add_segment(
    sums: np.ndarray,
    batches: tuple,
    segment: int,
    listed: int,
    placed: int,
    regressors: tuple,
    targets: np.ndarray,
    scratch: tuple,
) -> tuple[int, int]:
    """Add a segment to the `sums` (lanes, sums) of its rows.

    `listed` and `placed` say where it starts in the batches' neighbours and positions. Returns where it ends.
    """
    _, _, segments, neighbours, positions = batches
    lanes, end = np.uint64(segments[segment, 0]), listed + segments[segment, 1]
    n_members, width = N_MEMBERS[lanes], regressors[0].shape[1]
    while listed < end:
        count = min(_CHUNK, end - listed)
        # These are read in bursts, too far apart for the processor to see a stream.
        for at in range(0, count * n_members, 2 * LANES):
            prefetch(neighbours, listed + at + 6 * _CHUNK)
            prefetch(positions, placed + at + 12 * _CHUNK)
        _stage(regressors, neighbours, listed, count, scratch)
        _add_products(sums, lanes, regressors[0], (neighbours, listed + _AHEAD), count, scratch)
        for member in range(n_members):
            ratings = positions, placed + member, count, n_members
            _add_targets(sums, MEMBERS[lanes, np.uint64(member)], width, ratings, targets, scratch[0])
        listed, placed = listed + count, placed + count * n_members
    return listed, placed
