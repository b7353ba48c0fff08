"""Spans: one-dimensional arrays that a kernel holds as only an address and a length.

They compile several times faster than Numba's own arrays, and a kernel can pass or return one for free. A span has
`len`, indexing, slices without a step, and iteration. A negative index does not count from the end, and any integer is
read as an int64. With `NUMBA_BOUNDSCHECK=1`, an index out of range ends the process.

In Python a span is a contiguous NumPy array, under one of the annotations below.
"""

import operator
from functools import cache
from typing import Annotated, Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numba.np.numpy_support import as_dtype

Bools = Annotated[np.ndarray, types.boolean]
Bytes = Annotated[np.ndarray, types.uint8]
Int16s = Annotated[np.ndarray, types.int16]
Int32s = Annotated[np.ndarray, types.int32]
Int64s = Annotated[np.ndarray, types.int64]
Floats = Annotated[np.ndarray, types.float64]

LINE_BYTES = 64  # of the cache
LINE_INT32S = LINE_BYTES // 4
INT64 = ir.IntType(64)
ADDRESS = cgutils.voidptr_t
_SPAN = ir.LiteralStructType([ADDRESS, INT64])
_CURSOR = ir.LiteralStructType([_SPAN, INT64.as_pointer()])


class StoredType(types.Type):
    """A Numba type, other than a number, whose values can lie in a span or a struct."""

    dtype: np.dtype  # in memory
    llvm: Any  # in a kernel

    def load(self, builder: Any, address: Any) -> Any:
        """Only Python stores such a value, and not while a kernel runs, so the optimiser may keep what it has read."""
        value = builder.load(builder.bitcast(address, self.llvm.as_pointer()))
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    def store(self, builder: Any, address: Any, value: Any) -> None:
        raise TypeError(f"A kernel cannot store a {self}.")


def stored_type(cls: type) -> type:
    """Tell Numba that the values of a `StoredType` are its `llvm` ones."""
    register_model(cls)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.llvm))
    return cls


@cache
def memory_dtype(kind: Any) -> np.dtype:
    """Return how a value of a Numba type lies in memory."""
    return kind.dtype if isinstance(kind, StoredType) else as_dtype(kind)


def value_type(kind: Any) -> Any:
    """Return the type that `load` gives."""
    return types.int64 if isinstance(kind, types.Integer) else kind


def load(context: Any, builder: Any, kind: Any, address: Any) -> Any:
    """For an intrinsic: read the value of type `kind` that lies at `address`."""
    if isinstance(kind, StoredType):
        return kind.load(builder, address)
    pointer = builder.bitcast(address, context.get_data_type(kind).as_pointer())
    return context.cast(builder, context.unpack_value(builder, kind, pointer), kind, value_type(kind))


def store(context: Any, builder: Any, kind: Any, address: Any, value: Any) -> None:
    """For an intrinsic: write a `value` of `value_type(kind)` to `address`."""
    if isinstance(kind, StoredType):
        kind.store(builder, address, value)
        return
    pointer = builder.bitcast(address, context.get_data_type(kind).as_pointer())
    context.pack_value(builder, kind, context.cast(builder, value, value_type(kind), kind), pointer)


@stored_type
class SpanType(StoredType):
    """A span of items of one type."""

    dtype = np.dtype([("address", np.int64), ("length", np.int64)])
    llvm = _SPAN

    def __init__(self, item: Any) -> None:
        self.item = item
        super().__init__(f"span({item})")

    @property
    def key(self) -> Any:
        return self.item

    def address(self, builder: Any, span: Any, index: Any, n_read: int = 1) -> Any:
        """Return where an item lies. `n_read` items from there on must exist."""
        if config.BOUNDSCHECK and n_read:
            _trap_if_out_of_range(builder, span, index, n_read)
        item = ir.ArrayType(ir.IntType(8), memory_dtype(self.item).itemsize)
        first = builder.bitcast(builder.extract_value(span, 0), item.as_pointer())
        return builder.bitcast(builder.gep(first, [index], inbounds=n_read > 0), ADDRESS)


def _trap_if_out_of_range(builder: Any, span: Any, index: Any, n_read: int) -> None:
    end = builder.add(index, INT64(n_read))
    is_beyond = builder.icmp_signed(">", end, builder.extract_value(span, 1))
    is_negative = cgutils.is_neg_int(builder, index)
    with builder.if_then(builder.or_(is_beyond, is_negative), likely=False):
        cgutils.printf(builder, f"Index %ld is out of range in {builder.function.name:.120}\n", index)
        trap = builder.module.declare_intrinsic("llvm.trap", fnty=ir.FunctionType(ir.VoidType(), []))
        builder.call(trap, [])


def _make_span(builder: Any, address: Any, length: Any) -> Any:
    span = builder.insert_value(_SPAN(ir.Undefined), address, 0)
    return builder.insert_value(span, length, 1)


@type_callable(len)
def _type_length(context: Any) -> Any:
    return lambda span: types.int64 if isinstance(span, SpanType) else None


@lower_builtin(len, SpanType)
def _length(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.extract_value(arguments[0], 1)


@type_callable(operator.getitem)
def _type_getitem(context: Any) -> Any:
    def typer(span: Any, index: Any) -> Any:
        if isinstance(span, SpanType) and isinstance(index, types.Integer):
            return value_type(span.item)(span, types.int64)
        if isinstance(span, SpanType) and index == types.slice2_type:
            return span(span, types.slice2_type)
        return None

    return typer


@lower_builtin(operator.getitem, SpanType, types.int64)
def _getitem(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind = signature.args[0]
    return load(context, builder, kind.item, kind.address(builder, *arguments))


@lower_builtin(operator.getitem, SpanType, types.slice2_type)
def _slice(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    span, ends = arguments
    start = builder.extract_value(ends, 0)
    stop = builder.extract_value(ends, 1)
    length = builder.extract_value(span, 1)
    stop = builder.select(builder.icmp_signed("<", stop, length), stop, length)
    first = signature.args[0].address(builder, span, start, n_read=0)
    return _make_span(builder, first, builder.sub(stop, start))


@type_callable(operator.setitem)
def _type_setitem(context: Any) -> Any:
    def typer(span: Any, index: Any, value: Any) -> Any:
        if isinstance(span, SpanType) and isinstance(index, types.Integer):
            return types.none(span, types.int64, value_type(span.item))
        return None

    return typer


@lower_builtin(operator.setitem, SpanType, types.int64, types.Any)
def _setitem(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind = signature.args[0]
    span, index, value = arguments
    store(context, builder, kind.item, kind.address(builder, span, index), value)
    return context.get_dummy_value()


@stored_type
class _CursorType(types.SimpleIteratorType):
    llvm = _CURSOR

    def __init__(self, span: SpanType) -> None:
        self.span = span
        super().__init__(f"iter({span})", value_type(span.item))


@type_callable("getiter")
def _type_iterator(context: Any) -> Any:
    return lambda span: _CursorType(span) if isinstance(span, SpanType) else None


@lower_builtin("getiter", SpanType)
def _iterator(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    cursor = builder.insert_value(_CURSOR(ir.Undefined), arguments[0], 0)
    return builder.insert_value(cursor, cgutils.alloca_once_value(builder, INT64(0)), 1)


@lower_builtin("iternext", _CursorType)
@iternext_impl(RefType.UNTRACKED)
def _next(context: Any, builder: Any, signature: Any, arguments: Any, result: Any) -> None:
    kind = signature.args[0].span
    span = builder.extract_value(arguments[0], 0)
    counter = builder.extract_value(arguments[0], 1)
    index = builder.load(counter)
    has_more = builder.icmp_signed("<", index, builder.extract_value(span, 1))
    result.set_valid(has_more)
    with builder.if_then(has_more):
        result.yield_(load(context, builder, kind.item, kind.address(builder, span, index)))
        builder.store(cgutils.increment_index(builder, index), counter)


def viewer(item: Any) -> Any:
    """Return the intrinsic that gives a span's memory as items of this Numba type."""

    @intrinsic
    def view(_: Any, span: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            n_bytes = builder.mul(builder.extract_value(arguments[0], 1), INT64(memory_dtype(span.item).itemsize))
            length = builder.sdiv(n_bytes, INT64(memory_dtype(item).itemsize))
            return builder.insert_value(arguments[0], length, 1)

        return SpanType(item)(span), build

    return view


as_bytes = viewer(types.uint8)
as_uint16s = viewer(types.uint16)


def aligned(shape: int | tuple[int, ...], dtype: Any) -> np.ndarray:
    """Return zeros that start on a cache line, so that no vector straddles two. Untouched pages cost no memory."""
    n_bytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(n_bytes + 2 * LINE_BYTES, np.uint8)  # nor does the last line hold what another thread writes
    first = -memory.ctypes.data % LINE_BYTES
    return memory[first : first + n_bytes].view(dtype).reshape(shape)
