"""Products of sparse matrices that keep only what is wanted, so that nothing is items by items."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from bayesrec.runtime.compiled import inline, kernel
from bayesrec.runtime.simd import prefetch
from bayesrec.runtime.workers import batches

_BUCKET_SHIFT = 19  # of a float32's bits, which leaves 16 buckets to each doubling
_BLOCK_ROWS = 8192
_MAX_PARTNERS = 192  # of one event; more are sampled at a stride, which keeps counting linear in events


def product(
    left: csr_array, right: csr_array, columns: np.ndarray | None, squared: bool = False
) -> np.ndarray:
    """Return ``left @ right``, or ``left @ right**2``, dense: all of it, or each row's `columns`."""
    wanted = np.empty((0, 0), np.int32) if columns is None else columns
    out = np.zeros((left.shape[0], right.shape[1]) if columns is None else columns.shape, np.float32)
    _product(*_parts(left), *_parts(right), right.shape[1], squared, wanted, out)
    return out


def entries(matrix: csr_array, columns: np.ndarray | None) -> np.ndarray:
    """Return `matrix`, dense: all of it, or each row's `columns` (rows, wanted)."""
    n = matrix.shape[0]
    identity = csr_array((np.ones(n, np.float32), np.arange(n), np.arange(n + 1)), shape=(n, n))
    return product(identity, matrix, columns)


def dense_product(left: csr_array, right: np.ndarray) -> np.ndarray:
    """Return ``left @ right`` in float32. It uses the processor's widest vectors, which SciPy does not."""
    out = np.zeros((left.shape[0], right.shape[1]), np.float32)
    _add_rows(*_parts(left), np.ascontiguousarray(right), out)
    return out


def row_dots(left: np.ndarray, right: csr_array, rows: np.ndarray | None) -> np.ndarray:
    """Return ``left @ right.T``: all of it, or for each row of `left` with its own `rows` of `right`."""
    if rows is None:
        return (right @ left.T).T
    out = np.zeros(rows.shape, np.float32)
    _row_dots(left, *_parts(right), rows, out)
    return out


def top_product(left: csr_array, right: csr_array, size: int, skipped: np.ndarray | None = None) -> csr_array:
    """Return at most the `size` largest entries in each row of ``left @ right``, bar its `skipped` column."""
    (starts, *rest), others = _parts(left), _parts(right)
    skipped = np.full(left.shape[0], -1) if skipped is None else skipped.astype(np.int64)
    shape = left.shape[0], right.shape[1]

    def fill(rows: slice, *out: np.ndarray) -> None:
        _top_product(starts[rows.start :], *rest, *others, skipped[rows], shape[1], *out)

    return _assembled(fill, shape, size)


def top_pairs(
    by_item: tuple[np.ndarray, np.ndarray],
    items: np.ndarray,
    weights: tuple[np.ndarray, np.ndarray],
    windows: tuple[np.ndarray, np.ndarray],
    baskets: tuple[np.ndarray, np.ndarray],
    by_distance: np.ndarray,
    size: int,
) -> csr_array:
    """Sum over pairs of events by their two items, and keep at most the `size` largest sums in each row.

    Parameters
    ----------
    by_item : (starts, order)
        The events, grouped by item.
    items : int32 array of shape (events,)
    weights : two float32 arrays of shape (events,)
        An event's factor as the first of a pair, and as the second.
    windows, baskets : two int32 arrays of shape (events,) each
        The range of events that each is paired with, and the range of its own basket.
    by_distance : float32 array
        A pair's factor if in one basket, in adjacent ones, with one event between those, and so on.
    """
    starts, order = by_item
    n = len(starts) - 1
    # What a pair reads of an event lies together, since events are visited in no order.
    partners = np.stack(
        [items, np.asarray(weights[1], np.float32).view(np.int32), *baskets], 1, dtype=np.int32
    )
    own = order, windows[0][order], windows[1][order], np.asarray(weights[0], np.float32)[order]
    arrays = (
        *(np.asarray(part, np.int32) for part in own[:3]),
        own[3],
        partners,
        by_distance.astype(np.float32),
    )
    return _assembled(lambda rows, *out: _top_pairs(rows.start, starts, *arrays, *out), (n, n), size)


def _parts(matrix: csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a matrix's arrays in one set of types; unsigned indices spare Numba a check of the sign."""
    starts, columns = (np.asarray(part, np.int32).view(np.uint32) for part in (matrix.indptr, matrix.indices))
    return starts, columns, np.asarray(matrix.data, np.float32)


def _assembled(fill: Callable[..., None], shape: tuple[int, int], size: int) -> csr_array:
    parts = []
    for rows in batches(shape[0], _BLOCK_ROWS):
        room = (rows.stop - rows.start, min(size, shape[1]))
        lengths, columns, values = (
            np.zeros(room[0], int),
            np.empty(room, np.int32),
            np.empty(room, np.float32),
        )
        fill(rows, lengths, columns, values)
        used = np.arange(room[1]) < lengths[:, None]
        parts.append((lengths, columns[used], values[used]))
    lengths, columns, values = map(np.concatenate, zip(*parts, strict=True))
    return csr_array((values, columns, np.r_[0, np.cumsum(lengths)].astype(np.int32)), shape=shape)


@kernel
def _product(
    starts: np.ndarray,
    middles: np.ndarray,
    weights: np.ndarray,
    right_starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    width: int,
    squared: bool,
    wanted: np.ndarray,
    out: np.ndarray,
) -> None:
    scratch = np.zeros(width, np.float32)
    for row in range(len(out)):
        sums = scratch if len(wanted) else out[row]
        for entry in range(starts[row], starts[row + 1]):
            middle, weight = middles[entry], weights[entry]
            for other in range(right_starts[middle], right_starts[middle + 1]):
                sums[columns[other]] += weight * values[other] * (values[other] if squared else np.float32(1))
        if len(wanted):
            for index in range(wanted.shape[1]):
                out[row, index] = scratch[wanted[row, index]]
            scratch[:] = 0


@kernel
def _add_rows(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, dense: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(out)):
        for entry in range(starts[row], starts[row + 1]):
            other, value = columns[entry], values[entry]
            for index in range(out.shape[1]):
                out[row, index] += value * dense[other, index]


@kernel
def _row_dots(
    left: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    wanted: np.ndarray,
    out: np.ndarray,
) -> None:
    for row in range(len(out)):
        for index, other in enumerate(wanted[row]):
            for entry in range(starts[other], starts[other + 1]):
                out[row, index] += left[row, columns[entry]] * values[entry]


@inline
def _keep_largest(
    sums: np.ndarray, touched: np.ndarray, tally: np.ndarray, columns: np.ndarray, values: np.ndarray
) -> int:
    """Move the largest of the `touched` `sums` out, and clear the rest. Equals stay or go together."""
    bits, lowest = sums.view(np.uint32), 1
    if len(touched) > len(columns):
        tally[:] = 0
        for column in touched:
            tally[bits[column] >> _BUCKET_SHIFT] += 1
        lowest, room = len(tally), len(columns)
        while lowest > 1 and tally[lowest - 1] <= room:
            lowest -= 1
            room -= tally[lowest]
    kept = 0
    for column in touched:
        if bits[column] >> _BUCKET_SHIFT >= lowest:
            columns[kept], values[kept] = column, sums[column]
            kept += 1
        sums[column] = 0
    return kept


@inline
def _add(sums: np.ndarray, touched: np.ndarray, count: np.uint64, column: int, value: float) -> np.uint64:
    """Add to a sum, and note its column the first time, without a branch. Return how many are noted."""
    old = sums[column]
    touched[count] = column
    sums[column] = old + value + np.float32(1e-30)
    return count + np.uint64(old == 0)


@kernel
def _top_product(
    starts: np.ndarray,
    middles: np.ndarray,
    weights: np.ndarray,
    right_starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    skipped: np.ndarray,
    width: int,
    lengths: np.ndarray,
    out_columns: np.ndarray,
    out_values: np.ndarray,
) -> None:
    sums, touched = np.zeros(width, np.float32), np.empty(width + 1, np.uint32)
    tally = np.empty(2 ** (31 - _BUCKET_SHIFT), np.int32)
    for row in range(len(lengths)):
        count = np.uint64(0)
        for entry in range(starts[row], starts[row + 1]):
            middle, weight = middles[entry], weights[entry]
            for other in range(right_starts[middle], right_starts[middle + 1]):
                count = _add(sums, touched, count, columns[other], weight * values[other])
        if 0 <= skipped[row] < width:
            sums[skipped[row]] = 0
        lengths[row] = _keep_largest(sums, touched[:count], tally, out_columns[row], out_values[row])


@kernel
def _top_pairs(
    first_item: int,
    starts: np.ndarray,
    order: np.ndarray,
    lows: np.ndarray,
    highs: np.ndarray,
    first: np.ndarray,
    partners: np.ndarray,
    by_distance: np.ndarray,
    lengths: np.ndarray,
    out_columns: np.ndarray,
    out_values: np.ndarray,
) -> None:
    sums, touched = np.zeros(len(starts) - 1, np.float32), np.empty(len(starts), np.uint32)
    tally, farthest = np.empty(2 ** (31 - _BUCKET_SHIFT), np.int32), len(by_distance) - 1
    second = partners.view(np.float32)
    lines = second.reshape(-1)
    for row in range(len(lengths)):
        item, count = first_item + row, np.uint64(0)
        for at in range(starts[item], starts[item + 1]):
            ahead = min(at + 4, len(order) - 1)
            for line in range(lows[ahead], min(highs[ahead] + 3, lows[ahead] + 28), 4):
                prefetch(lines, 4 * line)
            event, position, high, stride = order[at], np.int64(lows[at]), highs[at], 1
            if high - position > _MAX_PARTNERS:
                stride += (high - position) // _MAX_PARTNERS
                position += event % stride
            weight, own_low, own_high = first[at] * np.float32(stride), partners[event, 2], partners[event, 3]
            while position < high:
                other = np.uint64(position)
                distance = max(partners[other, 2] - own_high + 1, own_low - partners[other, 3] + 1, 0)
                value = weight * second[other, 1] * by_distance[np.uint64(min(distance, farthest))]
                count = _add(sums, touched, count, np.uint32(partners[other, 0]), value)
                position += stride
        sums[item] = 0
        lengths[row] = _keep_largest(sums, touched[:count], tally, out_columns[row], out_values[row])
