"""Eight float32 lanes as one Numba value, so that kernels say exactly which loops are vectors.

LLVM lowers each operation to what the processor has: AVX, or pairs of SSE or NEON registers.
Loads and stores take flat offsets into C-contiguous arrays and check no bounds.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from bayesrec.runtime.compiled import kernel
from bayesrec.runtime.lowering import (
    INT,
    Vector,
    accessing,
    addressing,
    floats,
    intrinsic,
    lanewise,
    llvm_function,
    repeated,
    shuffled,
)

LANES = 8

type Lanes = Any  # a vector, in kernels' annotations

_FLOATS, _INTS = floats(LANES), ir.VectorType(INT, LANES)
_vector = Vector(LANES)


def padded(length: int) -> int:
    """Round `length` up to whole vectors."""
    return -(-length // LANES) * LANES


@kernel
def aligned_zeros(n_rows: int, width: int) -> np.ndarray:
    """Return a float32 matrix that starts on a cache line, so that no vector straddles two."""
    spare = np.zeros(n_rows * width + 16, np.float32)
    start = -np.int64(spare.ctypes.data) % 64 // 4
    return spare[start : start + n_rows * width].reshape(n_rows, width)


def _lanewise(emit: Callable[..., Any], *kinds: Any) -> Any:
    """Type an operation that is as wide as the vectors among its arguments, so that it suits stacks too."""
    return lanewise(emit, next((kind for kind in kinds if isinstance(kind, Vector)), _vector), *kinds)


def _integers(vector: Any) -> Any:
    return ir.VectorType(INT, vector.type.count)


@intrinsic
def load(typer: Any, array: Any, offset: Any) -> Any:
    """Read eight numbers."""
    return accessing(lambda builder, at: builder.load(at, align=4, typ=_FLOATS), _vector, array, offset)


@intrinsic
def load_one(typer: Any, array: Any, offset: Any) -> Any:
    """Read one number into every lane."""
    return accessing(lambda builder, at: repeated(builder, builder.load(at), LANES), _vector, array, offset)


@intrinsic
def store(typer: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write a vector."""

    def emit(builder: Any, address: Any, vector: Any) -> None:
        builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=4)

    return accessing(emit, types.void, array, offset, value)


@intrinsic
def prefetch(typer: Any, array: Any, offset: Any) -> Any:
    """Start fetching a cache line. An offset past the end is harmless."""

    def emit(builder: Any, address: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT, INT, INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), INT(0), INT(3), INT(1)])

    return addressing(emit, types.void, array, offset)


@intrinsic
def splat(typer: Any, value: Any) -> Any:
    """Fill every lane with one number."""
    return _lanewise(lambda builder, lanes: lanes, value)


@intrinsic
def lane_numbers(typer: Any) -> Any:
    """Return 0, 1, ..., 7."""
    return _lanewise(lambda builder: ir.Constant(_FLOATS, [float(lane) for lane in range(LANES)]))


@intrinsic
def if_less(typer: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Choose `then` in the lanes where left < right, and `otherwise` elsewhere."""

    def emit(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)

    return _lanewise(emit, left, right, then, otherwise)


@intrinsic
def sqrt(typer: Any, value: Any) -> Any:
    """Return the square roots."""
    return _lanewise(lambda builder, lanes: llvm_function(builder, "sqrt", lanes), value)


@intrinsic
def magnitude(typer: Any, value: Any) -> Any:
    """Return the absolute values."""
    return _lanewise(lambda builder, lanes: llvm_function(builder, "fabs", lanes), value)


@intrinsic
def bits_as_number(typer: Any, value: Any) -> Any:
    """Read each lane's bits as an integer: nearly 2^23 (log2(value) + 127)."""
    return _lanewise(
        lambda builder, lanes: builder.sitofp(builder.bitcast(lanes, _integers(lanes)), lanes.type), value
    )


@intrinsic
def number_as_bits(typer: Any, value: Any) -> Any:
    """Undo `bits_as_number`."""
    return _lanewise(
        lambda builder, lanes: builder.bitcast(builder.fptosi(lanes, _integers(lanes)), lanes.type), value
    )


@intrinsic
def total(typer: Any, value: Any) -> Any:
    """Add up the lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = arguments[0]
        while half := lanes.type.count // 2:
            low, high = (shuffled(builder, lanes, lanes, list(range(at, at + half))) for at in (0, half))
            lanes = builder.fadd(low, high)
        return builder.extract_element(lanes, INT(0))

    return types.float32(value), emit


@intrinsic
def transposed(typer: Any, rows: Any) -> Any:
    """Transpose a tuple of eight vectors."""
    rounds = (
        (1, [0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]),
        (2, [0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15]),
        (4, [0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]),
    )

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lines = cgutils.unpack_tuple(builder, arguments[0])
        for step, low, high in rounds:
            lines = [
                shuffled(builder, lines[at & ~step], lines[at | step], high if at & step else low)
                for at in range(LANES)
            ]
        return context.make_tuple(builder, rows, [lines[at] for at in (0, 2, 1, 3, 4, 6, 5, 7)])

    return rows(rows), emit


@intrinsic
def uniform_lanes(typer: Any, first_bits: Any, second_bits: Any, third_bits: Any, fourth_bits: Any) -> Any:
    """Turn four words of 64 random bits into eight numbers strictly between 0 and 1."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = ir.Constant(ir.VectorType(ir.IntType(64), 4), None)
        for place, word in enumerate(arguments):
            words = builder.insert_element(words, word, INT(place))
        odd = builder.or_(builder.lshr(builder.bitcast(words, _INTS), _INTS([8] * LANES)), _INTS([1] * LANES))
        return builder.fmul(builder.sitofp(odd, _FLOATS), _FLOATS([2.0**-24] * LANES))

    return _vector(*[types.uint64] * 4), emit
