"""The few machine instructions that Numba does not expose."""

import platform
import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from torch_boost.kernels.cpu.runtime.spans import SpanType


def element_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """For an intrinsic whose first arguments are an array or a span, and an index: return a pointer to that item."""
    kind = signature.args[0]
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    if isinstance(kind, SpanType):
        address = kind.address(builder, arguments[0], index, n_read=0)
        return builder.bitcast(address, context.get_data_type(kind.item).as_pointer())
    return builder.gep(context.make_array(kind)(context, builder, arguments[0]).data, [index])


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _hide(builder: Any, value: Any) -> Any:
    """Pass a value through empty assembly code, which the optimiser cannot see into."""
    return builder.asm(ir.FunctionType(value.type, [value.type]), "", "=r,0", [value], False)


def _prefetch(to_write: bool) -> Any:
    @intrinsic
    def fetch(_: Any, array: Any, index: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            address = builder.bitcast(element_pointer(context, builder, signature, arguments), cgutils.voidptr_t)
            access = ir.IntType(32)(int(to_write))
            into_first_cache = ir.IntType(32)(3)
            as_data = ir.IntType(32)(1)
            _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, access, into_first_cache, as_data)

        return types.void(array, index), build

    return fetch


# Each starts loading `array[index]` into the cache. An index out of range is harmless.
prefetch = _prefetch(to_write=False)
prefetch_to_write = _prefetch(to_write=True)


@intrinsic
def offset(_: Any, array: Any, index: Any) -> Any:
    """Return a pointer to `array[index]`, which the optimiser cannot fold back into each later index."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _hide(builder, element_pointer(context, builder, signature, arguments))

    return types.CPointer(array.dtype)(array, index), build


@intrinsic
def opaque(_: Any, value: Any) -> Any:
    """Return an int64 as it is, but so that the optimiser no longer knows where it came from."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _hide(builder, arguments[0])

    return types.int64(types.int64), build


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """Return the position of the lowest set bit of a uint64, or 64."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return types.int64(types.uint64), build


@intrinsic
def popcount(_: Any, word: Any) -> Any:
    """Return how many bits of an int64 are set."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), build


@intrinsic
def reinterpret(_: Any, value: Any) -> Any:
    """Return the bits of a float64 as an int64, or the other way round."""
    result = types.int64 if value == types.float64 else types.float64

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return result(value), build


@intrinsic
def smaller(_: Any, first: Any, second: Any) -> Any:
    """Return the smaller of two float64s that are not NaN. Unlike `min`, it is a single instruction."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments), *arguments)

    return types.float64(types.float64, types.float64), build


@intrinsic
def larger(_: Any, first: Any, second: Any) -> Any:
    """Return the larger of two float64s that are not NaN."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments), *arguments)

    return types.float64(types.float64, types.float64), build


@intrinsic
def minimum(_: Any, first: Any, second: Any) -> Any:
    """Return what `smaller` does, in a form that lets a loop that keeps a running minimum be vectorized."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()] * 2)
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.minnum.f64")
        return builder.call(function, arguments, fastmath=("nnan", "nsz"))

    return types.float64(types.float64, types.float64), build


@intrinsic
def nearest(_: Any, value: Any) -> Any:
    """Return the int64 nearest to a float64; of two, the even one."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call(builder, "llvm.llrint.i64.f64", ir.IntType(64), arguments[0])

    return types.int64(types.float64), build


@intrinsic
def pause(_: Any) -> Any:
    """Let the core's other hardware thread run while this one waits."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if platform.machine().lower() in ("x86_64", "amd64"):
            _call(builder, "llvm.x86.sse2.pause", ir.VoidType())

    return types.void(), build


@intrinsic
def yield_core(_: Any) -> Any:
    """Let the operating system run another thread on this core, if one is ready."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _call(builder, "SwitchToThread" if sys.platform == "win32" else "sched_yield", ir.IntType(32))

    return types.void(), build


@intrinsic
def atomic_load(_: Any, array: Any, index: Any) -> Any:
    """Read an int64, and see everything that its writer did before."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = element_pointer(context, builder, signature, arguments)
        return builder.load_atomic(address, "acquire", 8, typ=ir.IntType(64))

    return types.int64(array, index), build


@intrinsic
def atomic_store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write an int64, after everything that this thread did before."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = element_pointer(context, builder, signature, arguments)
        builder.store_atomic(arguments[2], address, "release", 8)

    return types.void(array, index, types.int64), build


def _atomic(operation: str) -> Any:
    @intrinsic
    def update(_: Any, array: Any, index: Any, value: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            address = element_pointer(context, builder, signature, arguments)
            return builder.atomic_rmw(operation, address, arguments[2], "acq_rel")

        return types.int64(array, index, types.int64), build

    return update


# Each takes (array, index, value), and returns the int64 that was there.
atomic_add = _atomic("add")
atomic_max = _atomic("max")
