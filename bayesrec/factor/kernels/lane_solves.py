"""Eight linear systems solved at once, one in each vector lane.

A `system` is a float32 array (lines, columns, lanes). Its first `size` lines hold the lower triangle of a
positive definite matrix, and line `size` holds a right-hand side b.
"""

import numpy as np

from bayesrec.runtime.compiled import inline
from bayesrec.runtime.normal import at_least
from bayesrec.runtime.simd import LANES, Lanes, aligned_zeros, load, sqrt, store
from bayesrec.runtime.stacks import STACK, folded, load_stack, splat_stack

_LEAST_PIVOT = 1e-6  # as a share of the diagonal: what float32 can still tell from zero
_BLOCK = 4  # columns


@inline
def empty_system(size: int) -> np.ndarray:
    """Return a system with spare lines and columns, which blocks may run into."""
    n_columns = (size + _BLOCK + 1) // 4 * 4 + 2  # an odd number of cache lines, so that lines do not clash
    return aligned_zeros(size + _BLOCK, n_columns * LANES).reshape(size + _BLOCK, n_columns, LANES)


@inline
def _load_three(system: np.ndarray, at: int, stride: int) -> tuple:
    return load(system, at), load(system, at + stride), load(system, at + 2 * stride)


@inline
def _less(three: tuple, others: tuple, times: Lanes) -> tuple:
    return three[0] - others[0] * times, three[1] - others[1] * times, three[2] - others[2] * times


@inline
def _subtract_earlier(system: np.ndarray, stride: int, line: int, own: int, at: int) -> None:
    """Take what the columns before `at` explain from three lines of the block with its top at `own`."""
    first = second = third = fourth = splat_stack(0.0), splat_stack(0.0), splat_stack(0.0)
    for inner in range(0, at, STACK):
        start = line + inner
        earlier = (
            load_stack(system, start),
            load_stack(system, start + stride),
            load_stack(system, start + 2 * stride),
        )
        first = _less(first, earlier, load_stack(system, own + inner))
        second = _less(second, earlier, load_stack(system, own + stride + inner))
        third = _less(third, earlier, load_stack(system, own + 2 * stride + inner))
        fourth = _less(fourth, earlier, load_stack(system, own + 3 * stride + inner))
    for step in range(3):
        for column, change in enumerate((first[step], second[step], third[step], fourth[step])):
            place = line + step * stride + at + column * LANES
            store(system, place, load(system, place) + folded(change))


@inline
def _finish_block(system: np.ndarray, stride: int, corner: int, end: int, diagonal: tuple) -> None:
    """Factorize the 4 x 4 block at `corner`, given its original `diagonal`; solve the lines below."""
    step = stride + LANES
    for line in range(_BLOCK):
        start = corner + line * stride
        pivot = load(system, start + line * LANES)
        for column in range(line):
            entry = load(system, start + column * LANES)
            for inner in range(column):
                entry -= load(system, start + inner * LANES) * load(
                    system, corner + column * stride + inner * LANES
                )
            entry *= load(system, corner + column * step)
            store(system, start + column * LANES, entry)
            pivot -= entry * entry
        store(system, start + line * LANES, 1.0 / sqrt(at_least(pivot, diagonal[line] * _LEAST_PIVOT)))
    inverse = (load(system, corner), *_load_three(system, corner + step, step))
    by_first, by_second = (
        _load_three(system, corner + stride, stride),
        _load_three(system, corner + step, stride),
    )
    by_third = load(system, corner + stride + 2 * step)
    for start in range(corner + _BLOCK * stride, end, stride):
        first = load(system, start) * inverse[0]
        rest = _less(_load_three(system, start + LANES, LANES), by_first, first)
        second = rest[0] * inverse[1]
        third = (rest[1] - second * by_second[1]) * inverse[2]
        store(system, start, first)
        store(system, start + LANES, second)
        store(system, start + 2 * LANES, third)
        store(system, start + 3 * LANES, (rest[2] - second * by_second[2] - third * by_third) * inverse[3])


@inline
def factorize(system: np.ndarray, size: int) -> None:
    """Overwrite the matrix with its Cholesky factor L, with the pivots inverted, and b with L⁻¹b."""
    stride = system.shape[1] * LANES
    step, end = stride + LANES, (size + 1) * stride
    for column in range(0, size, _BLOCK):
        own, at = column * stride, column * LANES
        diagonal = (load(system, own + at), *_load_three(system, own + at + step, step))
        for line in range(own, end if column else 0, 3 * stride):
            _subtract_earlier(system, stride, line, own, at)
        _finish_block(system, stride, own + at, end, diagonal)


@inline
def solve_lower(system: np.ndarray, size: int) -> None:
    """Overwrite line `size` with L⁻¹ times it."""
    stride = system.shape[1] * LANES
    result = size * stride
    for line in range(size):
        value = load(system, result + line * LANES)
        for at in range(0, line * LANES, LANES):
            value -= load(system, line * stride + at) * load(system, result + at)
        store(system, result + line * LANES, value * load(system, line * (stride + LANES)))


@inline
def solve_upper(system: np.ndarray, size: int) -> None:
    """Overwrite line `size` with L⁻ᵀ times it."""
    stride = system.shape[1] * LANES
    result = size * stride
    for line in range(size - 1, -1, -1):
        value = load(system, result + line * LANES) * load(system, line * (stride + LANES))
        store(system, result + line * LANES, value)
        for at in range(0, line * LANES, LANES):
            store(system, result + at, load(system, result + at) - load(system, line * stride + at) * value)
