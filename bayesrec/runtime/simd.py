"""Eight float32 lanes as one Numba value, so that kernels say exactly which loops are vectors.

LLVM lowers each operation to what the processor has: AVX, or pairs of SSE or NEON registers.
Loads and stores take flat offsets into C-contiguous arrays and check no bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 8

type Lanes = Any  # a vector, in kernels' annotations

intrinsic: Any = extending.intrinsic  # kernels call these without their first argument

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_FLOATS, _INTS = ir.VectorType(_FLOAT, LANES), ir.VectorType(_INT, LANES)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("float32x8")


_vector = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: Any) -> None:
        super().__init__(manager, vector_type, _FLOATS)


def padded(length: int) -> int:
    """Round `length` up to whole vectors."""
    return -(-length // LANES) * LANES


def aligned_zeros(n_rows: int, width: int) -> np.ndarray:
    """Return a float32 matrix that starts on a cache line, so that no vector straddles two."""
    spare = np.zeros(n_rows * width + 16, np.float32)
    start = -spare.ctypes.data % 64 // 4
    return spare[start : start + n_rows * width].reshape(n_rows, width)


def _shuffled(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT, len(lanes)), lanes))


def _repeated(builder: Any, scalar: Any, count: int = LANES) -> Any:
    single = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, count), None), scalar, _INT(0))
    return _shuffled(builder, single, single, [0] * count)


def _as_vectors(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    return [
        value if kind == _vector else _repeated(builder, context.cast(builder, value, kind, types.float32))
        for kind, value in zip(signature.args, arguments, strict=True)
    ]


def _lanewise(emit: Callable[..., Any], *kinds: Any) -> Any:
    """Type an operation on vectors; plain numbers among its arguments fill every lane."""
    return _vector(*kinds), lambda *call: emit(call[1], *_as_vectors(*call))


def _llvm(builder: Any, name: str, *arguments: Any) -> Any:
    kind = ir.FunctionType(_FLOATS, [_FLOATS] * len(arguments))
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v8f32"), arguments)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(data, [context.cast(builder, arguments[1], signature.args[1], types.intp)])


def _is_floats(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C"


@intrinsic
def load(typer: Any, array: Any, offset: Any) -> Any:
    """Read eight numbers."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4, typ=_FLOATS)

    return (_vector(array, offset), emit) if _is_floats(array) else None


@intrinsic
def load_one(typer: Any, array: Any, offset: Any) -> Any:
    """Read one number into every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _repeated(builder, builder.load(_address(context, builder, signature, arguments)))

    return (_vector(array, offset), emit) if _is_floats(array) else None


@intrinsic
def load_two(typer: Any, array: Any, offset: Any) -> Any:
    """Read two numbers, a and b, as a b a b a b a b."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        both = builder.load(_address(context, builder, signature, arguments), align=4, typ=ir.DoubleType())
        return builder.bitcast(_repeated(builder, both, LANES // 2), _FLOATS)

    return (_vector(array, offset), emit) if _is_floats(array) else None


@intrinsic
def load_four(typer: Any, array: Any, offset: Any) -> Any:
    """Read four numbers, as a b c d a b c d."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        four = builder.load(address, align=4, typ=ir.VectorType(_FLOAT, 4))
        # Unfenced, this and the next shuffle are merged into one that is slower than both.
        return _llvm(builder, "arithmetic.fence", _shuffled(builder, four, four, [0, 1, 2, 3] * 2))

    return (_vector(array, offset), emit) if _is_floats(array) else None


@intrinsic
def store(typer: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write eight numbers."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        builder.store(arguments[2], builder.bitcast(address, _FLOATS.as_pointer()), align=4)

    return (types.void(array, offset, value), emit) if _is_floats(array) else None


@intrinsic
def prefetch(typer: Any, array: Any, offset: Any) -> Any:
    """Start fetching a cache line. An offset past the end is harmless."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, arguments), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT(0), _INT(3), _INT(1)])

    return types.void(array, offset), emit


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
    return _lanewise(lambda builder, lanes: _llvm(builder, "sqrt", lanes), value)


@intrinsic
def magnitude(typer: Any, value: Any) -> Any:
    """Return the absolute values."""
    return _lanewise(lambda builder, lanes: _llvm(builder, "fabs", lanes), value)


@intrinsic
def bits_as_number(typer: Any, value: Any) -> Any:
    """Read each lane's bits as an integer: nearly 2^23 (log2(value) + 127)."""
    return _lanewise(lambda builder, lanes: builder.sitofp(builder.bitcast(lanes, _INTS), _FLOATS), value)


@intrinsic
def number_as_bits(typer: Any, value: Any) -> Any:
    """Undo `bits_as_number`."""
    return _lanewise(lambda builder, lanes: builder.bitcast(builder.fptosi(lanes, _INTS), _FLOATS), value)


@intrinsic
def total(typer: Any, value: Any) -> Any:
    """Add up the lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = arguments[0]
        for half in (4, 2, 1):
            low, high = (_shuffled(builder, lanes, lanes, list(range(at, at + half))) for at in (0, half))
            lanes = builder.fadd(low, high)
        return builder.extract_element(lanes, _INT(0))

    return types.float32(value), emit


def permutation(lanes: list[int]) -> Any:
    """Return a function for kernels that picks these `lanes` of a vector."""

    @intrinsic
    def permuted(typer: Any, value: Any) -> Any:
        return _lanewise(lambda builder, vector: _shuffled(builder, vector, vector, lanes), value)

    return permuted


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
                _shuffled(builder, lines[at & ~step], lines[at | step], high if at & step else low)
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
            words = builder.insert_element(words, word, _INT(place))
        odd = builder.or_(builder.lshr(builder.bitcast(words, _INTS), _INTS([8] * LANES)), _INTS([1] * LANES))
        return builder.fmul(builder.sitofp(odd, _FLOATS), _FLOATS([2.0**-24] * LANES))

    return _vector(*[types.uint64] * 4), emit


def _define(operators: tuple[Any, Any], instruction: str) -> None:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, instruction)(left, right, flags=("contract",))

    for symbol in operators:
        type_callable(symbol)(
            lambda context: lambda left, right: _vector if _vector in (left, right) else None
        )
        for kinds in ((_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)):
            lower_builtin(symbol, *kinds)(_lanewise(emit)[1])


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul, operator.imul), "fmul")
_define((operator.truediv, operator.itruediv), "fdiv")
