"""Each user's (or item's) factors and bias given everything else: a Gaussian regression per row.

The precision is the prior's plus the Gram matrix of the row's partners. That is summed in 8 x 8
tiles held in registers; then eight rows are solved at once, one in each vector lane.
"""

import numpy as np

from bayesrec.runtime.compiled import inline, kernel
from bayesrec.runtime.normal import at_least, normals
from bayesrec.runtime.simd import LANES, load, load_one, prefetch, splat, sqrt, store, transposed
from bayesrec.runtime.streams import branch

_CHUNK = 96  # ratings whose partners stay in the first-level cache while every tile passes over them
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
def _plus_outer(tile: tuple, factors: np.ndarray, at: int, across: object) -> tuple:
    return (
        tile[0] + load_one(factors, at) * across,
        tile[1] + load_one(factors, at + 1) * across,
        tile[2] + load_one(factors, at + 2) * across,
        tile[3] + load_one(factors, at + 3) * across,
        tile[4] + load_one(factors, at + 4) * across,
        tile[5] + load_one(factors, at + 5) * across,
        tile[6] + load_one(factors, at + 6) * across,
        tile[7] + load_one(factors, at + 7) * across,
    )


@inline
def _add_chunk(
    grams: np.ndarray, origin: int, factors: np.ndarray, offsets: np.ndarray, terms: np.ndarray, count: int
) -> None:
    """Add `count` ratings to the lower tiles of the Gram matrix, the bias's line and the targets' line."""
    width = factors.shape[1]
    for top in range(0, width, LANES):
        at, bias_at = origin + top * width + top, origin + width * width + top
        tile, with_bias, with_target = (
            _load_tile(grams, at, width),
            load(grams, bias_at),
            load(grams, bias_at + width),
        )
        for rating in range(count):
            across = load(factors, offsets[rating] + top)
            tile = _plus_outer(tile, factors, offsets[rating] + top, across)
            with_bias += load_one(terms, 2 * rating) * across
            with_target += load_one(terms, 2 * rating + 1) * across
        _store_tile(grams, at, width, tile)
        store(grams, bias_at, with_bias)
        store(grams, bias_at + width, with_target)
        for left in range(0, top, LANES):
            at = origin + top * width + left
            tile = _load_tile(grams, at, width)
            for rating in range(count):
                tile = _plus_outer(
                    tile, factors, offsets[rating] + top, load(factors, offsets[rating] + left)
                )
            _store_tile(grams, at, width, tile)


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
def _factorize(system: np.ndarray, size: int) -> None:
    """Cholesky in place, with inverse pivots. Line `size` holds b, and ends as L⁻¹b."""
    stride = system.shape[1] * LANES
    for column in range(size):
        own, at = column * stride, column * LANES
        least, inverse = load(system, own + at) * _LEAST_PIVOT, splat(0.0)
        for line in range(own, (size + 1) * stride, 4 * stride):
            first, second = load(system, line + at), load(system, line + stride + at)
            third, fourth = load(system, line + 2 * stride + at), load(system, line + 3 * stride + at)
            for inner in range(0, at, LANES):
                shared = load(system, own + inner)
                first -= load(system, line + inner) * shared
                second -= load(system, line + stride + inner) * shared
                third -= load(system, line + 2 * stride + inner) * shared
                fourth -= load(system, line + 3 * stride + inner) * shared
            if line == own:
                inverse = 1.0 / sqrt(at_least(first, least))
            store(system, line + at, inverse if line == own else first * inverse)
            store(system, line + stride + at, second * inverse)
            store(system, line + 2 * stride + at, third * inverse)
            store(system, line + 3 * stride + at, fourth * inverse)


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
    system = np.zeros((size + 4, width + 1, LANES), np.float32)
    offsets, terms = np.empty(_CHUNK, np.int64), np.empty((_CHUNK, 2), np.float32)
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
                    prefetch(factors, partner * width)
                    prefetch(factors, partner * width + 2 * LANES)
                    weight += root * root
                    weighted += root * target
                _add_chunk(grams, origin, factors, offsets, terms, length)
            scalars[0, lane], scalars[1, lane], scalars[2, lane] = weight, weighted, 1.0 / roots[row]
        _spread_over_lanes(grams, rank, system)
        result = size * (width + 1) * LANES
        store(system, rank * (width + 2) * LANES, load(scalars, 0))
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
