"""Stacks: as many vectors of eight lanes as fill a register, which is two with AVX-512 and one without.

A sum over neighbours that takes `DEPTH` of them at a time, and is folded at the end, is written once and
uses the whole of either register. What `simd` and `normal` do to a vector, they do to a stack too.
"""

from typing import Any

from llvmlite import ir
from numba.core.registry import cpu_target

from bayesrec.runtime.lowering import (
    INT,
    Vector,
    accessing,
    floats,
    intrinsic,
    lanewise,
    llvm_function,
    shuffled,
)
from bayesrec.runtime.simd import LANES

# These features are part of the key of Numba's cache, so no kernel is read back at another depth.
_, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
DEPTH = 2 if "+avx512f" in _FEATURES else 1
STACK = DEPTH * LANES
WIDEST_STACK = 2 * LANES  # pads arrays that may be sent to another processor

_stack = Vector(STACK)


def _in_each(builder: Any, stack: Any, lanes: list[int]) -> Any:
    return shuffled(builder, stack, stack, [at + lane for at in range(0, STACK, LANES) for lane in lanes])


@intrinsic
def stacked(typer: Any, first: Any, last: Any) -> Any:
    """Stack two vectors. At a depth of one, `last` is not used."""
    lanes = list(range(STACK))
    return lanewise(lambda builder, low, high: shuffled(builder, low, high, lanes), _stack, first, last)


@intrinsic
def splat_stack(typer: Any, value: Any) -> Any:
    """Fill every lane with one number."""
    return lanewise(lambda builder, stack: stack, _stack, value)


@intrinsic
def stack_numbers(typer: Any) -> Any:
    """Return 0, 1, 2 and so on."""
    return lanewise(
        lambda builder: ir.Constant(floats(STACK), [float(lane) for lane in range(STACK)]), _stack
    )


@intrinsic
def folded(typer: Any, stack: Any) -> Any:
    """Add up a stack's vectors."""

    def emit(builder: Any, stack: Any) -> Any:
        first, *rest = (
            shuffled(builder, stack, stack, list(range(at, at + LANES))) for at in range(0, STACK, LANES)
        )
        return builder.fadd(first, *rest) if rest else first

    return lanewise(emit, Vector(LANES), stack)


@intrinsic
def load_stack(typer: Any, array: Any, offset: Any) -> Any:
    """Read vectors that follow each other."""
    return accessing(lambda builder, at: builder.load(at, align=4, typ=floats(STACK)), _stack, array, offset)


def picker(lanes: list[int]) -> Any:
    """Return a function for kernels that gives the `permutation` of a stack that is in memory too.

    It takes the array, the offset of the first vector, and the stack. `lanes` all lie in one half.
    """
    span = 2 if len(set(lanes)) == 2 else 4
    start = min(lanes) // span * span

    def emit(builder: Any, address: Any, stack: Any) -> Any:
        if DEPTH > 1:
            return _in_each(builder, stack, lanes)
        # Without AVX-512 a shuffle across the middle is slow, and a load that repeats itself is not.
        part = builder.load(builder.gep(address, [INT(start)]), align=4, typ=floats(span))
        copies = shuffled(builder, part, part, list(range(span)) * (LANES // span))
        # Unfenced, this and the next shuffle are merged into the slow one.
        copies = llvm_function(builder, "arithmetic.fence", copies)
        return shuffled(
            builder, copies, copies, [at // span * span + lanes[at] - start for at in range(LANES)]
        )

    return intrinsic(lambda typer, array, offset, stack: accessing(emit, _stack, array, offset, stack))


def permutation(lanes: list[int]) -> Any:
    """Return a function for kernels that picks these `lanes` of each vector in a stack."""
    return intrinsic(
        lambda typer, stack: lanewise(lambda builder, value: _in_each(builder, value, lanes), _stack, stack)
    )
