"""How vectors of float32 become LLVM instructions: their Numba type, their arithmetic and their loads."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

intrinsic: Any = extending.intrinsic  # kernels call these without their first argument

INT = ir.IntType(32)


class Vector(types.Type):
    """The Numba type of `width` float32 numbers that stay in registers."""

    def __init__(self, width: int) -> None:
        super().__init__(f"float32x{width}")
        self.width = width


def floats(width: int) -> Any:
    """Return the LLVM type of `width` float32 numbers."""
    return ir.VectorType(ir.FloatType(), width)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, floats(vector.width))


def shuffled(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    """Pick `lanes` from two vectors laid end to end."""
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT, len(lanes)), lanes))


def repeated(builder: Any, scalar: Any, count: int) -> Any:
    """Fill `count` lanes with `scalar`."""
    single = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, count), None), scalar, INT(0))
    return shuffled(builder, single, single, [0] * count)


def llvm_function(builder: Any, name: str, vector: Any) -> Any:
    """Call one of LLVM's own functions of a vector."""
    kind, full_name = ir.FunctionType(vector.type, [vector.type]), f"llvm.{name}.v{vector.type.count}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, full_name), [vector])


def lanewise(emit: Callable[..., Any], result: Vector, *kinds: Any) -> Any:
    """Type ``emit(builder, *vectors)``. Plain numbers among its arguments fill every lane."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = [
            value
            if isinstance(kind, Vector)
            else repeated(builder, context.cast(builder, value, kind, types.float32), result.width)
            for kind, value in zip(signature.args, arguments, strict=True)
        ]
        return emit(builder, *vectors)

    return result(*kinds), lower


def addressing(emit: Callable[..., Any], result: Any, array: Any, offset: Any, *others: Any) -> Any:
    """Type ``emit(builder, address, *others)``, given a flat offset into a C-contiguous array."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.gep(data, [context.cast(builder, arguments[1], offset, types.intp)])
        return emit(builder, address, *arguments[2:])

    return result(array, offset, *others), lower


def accessing(emit: Callable[..., Any], result: Any, array: Any, *others: Any) -> Any:
    """Do as `addressing` does, but refuse any array that is not C-contiguous float32."""
    suits = isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C"
    return addressing(emit, result, array, *others) if suits else None


def _common_vector(left: Any, right: Any) -> Vector | None:
    vectors = {kind for kind in (left, right) if isinstance(kind, Vector)}
    return vectors.pop() if len(vectors) == 1 else None


def _define(operators: tuple[Any, Any], instruction: str) -> None:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, instruction)(left, right, flags=("contract",))

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return lanewise(emit, signature.return_type)[1](context, builder, signature, arguments)

    for symbol in operators:
        type_callable(symbol)(lambda context: _common_vector)
        for kinds in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
            lower_builtin(symbol, *kinds)(lower)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul, operator.imul), "fmul")
_define((operator.truediv, operator.itruediv), "fdiv")
