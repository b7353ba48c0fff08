"""Instructions on 64 neighbouring items of an array at once, with one bit of a uint64 for each."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from torch_boost.kernels.cpu.runtime.instructions import element_pointer

WORD_BITS = 64


def _repeated(builder: Any, value: Any) -> Any:
    """Return a vector that has `value` in every lane."""
    vector = ir.VectorType(value.type, WORD_BITS)(ir.Undefined)
    in_first_lane = builder.insert_element(vector, value, ir.IntType(32)(0))
    zeros = ir.VectorType(ir.IntType(32), WORD_BITS)(None)
    return builder.shuffle_vector(in_first_lane, in_first_lane, zeros)


def _comparison(method: str) -> Any:
    @intrinsic
    def compare(_: Any, array: Any, index: Any, threshold: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            thresholds = _repeated(builder, arguments[2])
            first = element_pointer(context, builder, signature, arguments)
            values = builder.load(builder.bitcast(first, thresholds.type.as_pointer()), align=4)
            is_above = getattr(builder, method)(">", values, thresholds)
            return builder.bitcast(is_above, ir.IntType(WORD_BITS))

        return types.uint64(array, index, array.dtype), build

    return compare


# Each takes (array, index, threshold), and returns a bit for each of the 64 floats from `array[index]` on.
above = _comparison("fcmp_ordered")
above_or_missing = _comparison("fcmp_unordered")


@intrinsic
def fill_where(_: Any, array: Any, index: Any, bits: Any, value: Any) -> Any:
    """Write `value` to those of the 64 bytes from `array[index]` on whose `bits` are set."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        new = _repeated(builder, arguments[3])
        is_set = builder.bitcast(arguments[2], ir.VectorType(ir.IntType(1), WORD_BITS))
        first = element_pointer(context, builder, signature, arguments)
        target = builder.bitcast(first, new.type.as_pointer())
        old = builder.load(target, align=1)
        builder.store(builder.select(is_set, new, old), target, align=1)

    return types.void(array, index, types.uint64, types.uint8), build
