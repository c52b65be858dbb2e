"""Each user's (or item's) factors and bias given everything else: a Gaussian regression per row.

The precision is the prior's plus the Gram matrix of the row's partners. That is summed in 8 x 8
tiles held in registers; then eight rows are solved at once, one in each vector lane.
"""

import numpy as np

from bayesrec.runtime.compiled import inline, kernel
from bayesrec.runtime.normal import at_least, normals
from bayesrec.runtime.simd import (
    LANES,
    Lanes,
    even_lanes,
    load,
    load_two,
    odd_lanes,
    prefetch,
    splat,
    sqrt,
    store,
    swapped,
    transposed,
)
from bayesrec.runtime.streams import branch

_CHUNK = 80  # ratings whose partners stay in the first-level cache while every tile passes over them
_LEAST_PIVOT = 1e-6  # as a share of the diagonal: what float32 can still tell from zero


@kernel
def pack_partners(rows: np.ndarray, roots: np.ndarray, factors: np.ndarray, extras: np.ndarray) -> None:
    """Lay out `rows` (n, rank + 1) as regressors, each times the root of its weight.

    Fills `factors` (n, padded rank), and `extras` (n, 2) with that root and the bias.
    """
    rank = rows.shape[1] - 1
    for row in range(len(rows)):
        root = roots[row]
        for column in range(rank):
            factors[row, column] = root * rows[row, column]
        extras[row, 0], extras[row, 1] = root, rows[row, rank]


@inline
def _load_tile(array: np.ndarray, at: int, stride: int) -> tuple:
    return (
        load(array, at),
        load(array, at + stride),
        load(array, at + 2 * stride),
        load(array, at + 3 * stride),
        load(array, at + 4 * stride),
        load(array, at + 5 * stride),
        load(array, at + 6 * stride),
        load(array, at + 7 * stride),
    )


@inline
def _store_tile(array: np.ndarray, at: int, stride: int, tile: tuple) -> None:
    for line in range(LANES):
        store(array, at + line * stride, tile[line])


@inline
def _plus_outer(tile: tuple, factors: np.ndarray, at: int, across: Lanes) -> tuple:
    """Add an outer product, two lines mixed at a time. That halves the loads, which are what limits it."""
    first, second = load_two(factors, at), load_two(factors, at + 2)
    third, fourth = load_two(factors, at + 4), load_two(factors, at + 6)
    crossed = swapped(across)
    return (
        tile[0] + first * across,
        tile[1] + first * crossed,
        tile[2] + second * across,
        tile[3] + second * crossed,
        tile[4] + third * across,
        tile[5] + third * crossed,
        tile[6] + fourth * across,
        tile[7] + fourth * crossed,
    )


@inline
def _add_mixed(grams: np.ndarray, at: int, stride: int, lines: tuple) -> None:
    """Unmix pairs of `lines` as `_plus_outer` makes them, and add them to `grams`."""
    for line in range(0, len(lines), 2):
        upper, lower = at + line * stride, at + (line + 1) * stride
        store(grams, upper, load(grams, upper) + even_lanes(lines[line], lines[line + 1]))
        store(grams, lower, load(grams, lower) + odd_lanes(lines[line + 1], lines[line]))


@inline
def _add_chunk(
    grams: np.ndarray, origin: int, factors: np.ndarray, offsets: np.ndarray, terms: np.ndarray, count: int
) -> None:
    """Add `count` ratings to the lower tiles of the Gram matrix, the bias's line and the targets' line.

    `offsets` holds where their partners are, then where the next chunk's are. A large catalogue lies
    outside the cache, so those are fetched while this chunk is summed.
    """
    width = factors.shape[1]
    zero = splat(0.0)
    for top in range(0, width, LANES):
        tile, straight, crossed = (zero, zero, zero, zero, zero, zero, zero, zero), zero, zero
        for rating in range(count):
            across, both = load(factors, offsets[rating] + top), load_two(terms, 2 * rating)
            tile = _plus_outer(tile, factors, offsets[rating] + top, across)
            straight += both * across
            crossed += both * swapped(across)
            prefetch(factors, offsets[_CHUNK + rating] + top)
        _add_mixed(grams, origin + top * width + top, width, tile)
        _add_mixed(grams, origin + width * width + top, width, (straight, crossed))
        for left in range(0, top, LANES):
            tile = zero, zero, zero, zero, zero, zero, zero, zero
            for rating in range(count):
                tile = _plus_outer(
                    tile, factors, offsets[rating] + top, load(factors, offsets[rating] + left)
                )
            _add_mixed(grams, origin + top * width + left, width, tile)


@inline
def _spread_over_lanes(grams: np.ndarray, rank: int, system: np.ndarray) -> None:
    """Move eight rows' Gram matrices into `system`, each entry a vector with one lane per row."""
    width, stride = grams.shape[2], system.shape[1] * LANES
    for line in range(rank + 2):
        source = line if line < rank else width + line - rank
        for left in range(0, min(line + 1, rank), LANES):
            entries = transposed(_load_tile(grams, source * width + left, grams.shape[1] * width))
            _store_tile(system, line * stride + left * LANES, LANES, entries)


@inline
def _load_four(system: np.ndarray, at: int, stride: int) -> tuple:
    return (
        load(system, at),
        load(system, at + stride),
        load(system, at + 2 * stride),
        load(system, at + 3 * stride),
    )


@inline
def _less(four: tuple, others: tuple, times: Lanes) -> tuple:
    return (
        four[0] - others[0] * times,
        four[1] - others[1] * times,
        four[2] - others[2] * times,
        four[3] - others[3] * times,
    )


@inline
def _factorize(system: np.ndarray, size: int) -> None:
    """Cholesky in place, in 4 x 2 blocks, with inverse pivots. Line `size` holds b, and ends as L⁻¹b."""
    stride = system.shape[1] * LANES
    for column in range(0, size, 2):
        own, at = column * stride, column * LANES
        least, next_least = load(system, own + at), load(system, own + stride + at + LANES)
        inverse = next_inverse = link = splat(0.0)
        for line in range(own, (size + 1) * stride, 4 * stride):
            left, right = _load_four(system, line + at, stride), _load_four(system, line + at + LANES, stride)
            for inner in range(0, at, LANES):
                earlier = _load_four(system, line + inner, stride)
                left = _less(left, earlier, load(system, own + inner))
                right = _less(right, earlier, load(system, own + stride + inner))
            if line == own:
                inverse = 1.0 / sqrt(at_least(left[0], least * _LEAST_PIVOT))
                link = left[1] * inverse
                next_inverse = 1.0 / sqrt(at_least(right[1] - link * link, next_least * _LEAST_PIVOT))
            for step in range(4):
                entry = left[step] * inverse
                store(system, line + step * stride + at, entry)
                store(system, line + step * stride + at + LANES, (right[step] - entry * link) * next_inverse)
        store(system, own + at, inverse)
        store(system, own + stride + at + LANES, next_inverse)


@inline
def _solve_upper(system: np.ndarray, size: int) -> None:
    """Overwrite line `size` with L⁻ᵀ times it."""
    stride = system.shape[1] * LANES
    result = size * stride
    for line in range(size - 1, -1, -1):
        value = load(system, result + line * LANES) * load(system, line * (stride + LANES))
        store(system, result + line * LANES, value)
        for at in range(0, line * LANES, LANES):
            store(system, result + at, load(system, result + at) - load(system, line * stride + at) * value)


@kernel
def draw_rows(
    key: np.uint64,
    first: int,
    last: int,
    side: tuple,
    targets: np.ndarray,
    partners: tuple,
    roots: np.ndarray,
    prior: tuple,
    carry: float,
    rows: np.ndarray,
) -> None:
    """Redraw ``rows[first:last]``; `first` is a multiple of eight.

    Parameters
    ----------
    side : Side
    targets : float32 array (ratings,)
        Latent ratings less day effects, in user order.
    partners : tuple
        The other side's `factors` and `extras`, from `pack_partners`.
    roots : float32 array (n,)
        The root of the weight that all of a row's ratings share.
    prior : RowPrior
    carry : float
        The correlation between a row's old and new deviation from its conditional mean. Any value
        between -1 and 1 is exact; a negative one overrelaxes (Adler, 1981).
    """
    starts, partner_of, positions = side
    factors, extras = partners
    precisions, worlds, pulls = prior
    rank, width = rows.shape[1] - 1, factors.shape[1]
    size = rank + 1
    grams = np.zeros((LANES, width + 2, width), np.float32)
    system = np.zeros((size + 4, width + 3, LANES), np.float32)
    offsets, terms = np.empty(2 * _CHUNK, np.int64), np.empty((_CHUNK, 2), np.float32)
    scalars = np.empty((3, LANES), np.float32)
    for batch in range(first, last, LANES):
        count = min(LANES, last - batch)
        for lane in range(LANES):
            row = batch + min(lane, count - 1)
            # The whole system is divided by the row's weight, so its ratings need no scaling.
            world, lightness = worlds[row], np.float32(1.0) / (roots[row] * roots[row])
            origin, source = lane * (width + 2) * width, world * size * size
            for line in range(size):
                at = origin + (line if line < rank else width) * width
                for left in range(0, min(line + 1, rank), LANES):
                    store(grams, at + left, load(precisions, source + line * size + left) * lightness)
            for column in range(rank):
                grams[lane, width + 1, column] = pulls[row, column] * lightness
            weight, weighted = precisions[source + size * size - 1] * lightness, pulls[row, rank] * lightness
            for start in range(starts[row], starts[row + 1] if lane < count else 0, _CHUNK):
                length = min(_CHUNK, starts[row + 1] - start)
                for rating in range(length):
                    at = np.uint64(start + rating)
                    partner = np.uint32(partner_of[at])
                    root = extras[partner, 0]
                    target = (targets[np.uint32(positions[at])] - extras[partner, 1]) * root
                    offsets[rating], terms[rating, 0], terms[rating, 1] = partner * width, root, target
                    later = np.uint64(min(start + rating + _CHUNK, len(partner_of) - 1))
                    offsets[_CHUNK + rating] = partner_of[later] * width
                    prefetch(targets, positions[later])
                    prefetch(extras, 2 * partner_of[later])
                    weight += root * root
                    weighted += root * target
                _add_chunk(grams, origin, factors, offsets, terms, length)
            scalars[0, lane], scalars[1, lane], scalars[2, lane] = weight, weighted, 1.0 / roots[row]
        _spread_over_lanes(grams, rank, system)
        result = size * system.shape[1] * LANES
        store(system, rank * (system.shape[1] + 1) * LANES, load(scalars, 0))
        store(system, result + rank * LANES, load(scalars, LANES))
        _factorize(system, size)
        own_key, spread = branch(key, batch), load(scalars, 2 * LANES) * np.sqrt(1.0 - carry * carry)
        for column in range(size):
            at = result + column * LANES
            store(system, at, load(system, at) * (1.0 - carry) + normals(own_key, column) * spread)
        _solve_upper(system, size)
        for lane in range(count):
            for column in range(size):
                rows[batch + lane, column] = (
                    np.float32(carry) * rows[batch + lane, column] + system[size, column, lane]
                )
