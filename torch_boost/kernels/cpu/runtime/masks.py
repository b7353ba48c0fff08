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


def _load_floats(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    first = element_pointer(context, builder, signature, arguments)
    lanes = ir.VectorType(context.get_value_type(signature.args[0].dtype), WORD_BITS)
    return builder.load(builder.bitcast(first, lanes.as_pointer()), align=4)


@intrinsic
def above(_: Any, array: Any, index: Any, threshold: Any) -> Any:
    """Return a bit for each of the 64 floats from `array[index]` on, which is set if it exceeds `threshold`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = _load_floats(context, builder, signature, arguments)
        is_above = builder.fcmp_ordered(">", values, _repeated(builder, arguments[2]))
        return builder.bitcast(is_above, ir.IntType(WORD_BITS))

    return types.uint64(array, index, array.dtype), build


@intrinsic
def missing(_: Any, array: Any, index: Any) -> Any:
    """Return a bit for each of the 64 floats from `array[index]` on, which is set if it is NaN."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = _load_floats(context, builder, signature, arguments)
        return builder.bitcast(builder.fcmp_unordered("uno", values, values), ir.IntType(WORD_BITS))

    return types.uint64(array, index), build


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
