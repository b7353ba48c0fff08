"""What Numba lacks: four int64 lanes as one machine vector, calling an address, and passing a tuple by reference."""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    models,
    register_model,
    type_callable,
)

from torch_boost.kernels.cpu.runtime.instructions import vector_at

BLOCK_LANES = 8  # the features that `find_cells` takes at once
_LANES = ir.VectorType(ir.IntType(64), 4)


class _LanesType(types.Type):
    pass


_LANES_TYPE = _LanesType("lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _LANES))


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Return `array[index : index + 4]` as lanes, which `+` and `-` work on."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(vector_at(context, builder, signature.args, arguments, _LANES), align=8)

    return _LANES_TYPE(array, index), build


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write lanes to `array[index : index + 4]`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], vector_at(context, builder, signature.args, arguments, _LANES), align=8)

    return types.void(array, index, value), build


@intrinsic
def lanes(_: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    """Return four integers as lanes."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = _LANES(ir.Undefined)
        for place, value in enumerate(arguments):
            vector = builder.insert_element(vector, value, ir.IntType(32)(place))
        return vector

    return _LANES_TYPE(*[types.int64] * 4), build


@intrinsic
def widen(_: Any, array: Any, index: Any, count: Any) -> Any:
    """Return the lanes of a row that `array[index : index + 2]` has as a signed number and a weight."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pair = vector_at(context, builder, signature.args, arguments, ir.VectorType(ir.IntType(64), 2))
        spread, pick = builder.load(pair, align=8), ir.VectorType(ir.IntType(32), 4)
        spread = builder.shuffle_vector(spread, spread, pick([0, 0, 1, 1]))
        signed = builder.shuffle_vector(spread, builder.sub(_LANES(None), spread), pick([0, 5, 2, 3]))
        parts = builder.select(builder.icmp_signed(">", signed, _LANES(None)), signed, _LANES(None))
        counts = builder.insert_element(_LANES(ir.Undefined), arguments[2], ir.IntType(32)(0))
        return builder.shuffle_vector(parts, counts, pick([0, 1, 2, 4]))

    return _LANES_TYPE(array, index, types.int64), build


def _define(function: Any, instruction: str) -> None:
    type_callable(function)(lambda context: lambda first, second: first if first == second == _LANES_TYPE else None)
    lower = lower_builtin(function, _LanesType, _LanesType)
    lower(lambda context, builder, signature, pair: getattr(builder, instruction)(*pair))


_define(operator.add, "add")
_define(operator.sub, "sub")


@intrinsic
def find_cells(_: Any, codes: Any, step: Any, rows: Any, layout: Any, out: Any) -> Any:
    """Write to the int32 `out` where each row's eight uint16 `codes`, from `row * step` on, fall in a histogram.

    `layout` is as in `Layout.lanes`.
    """

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        narrow, wide = (ir.VectorType(ir.IntType(bits), BLOCK_LANES) for bits in (16, 32))

        def pointer(argument: int, index: Any, kind: Any) -> Any:
            kinds = (signature.args[argument], types.intp)
            return vector_at(context, builder, kinds, (arguments[argument], index), kind)

        places = map(cgutils.intp_t, range(0, 5 * BLOCK_LANES, BLOCK_LANES))
        first, missing, shift, base, width = (builder.load(pointer(3, at, wide), align=4) for at in places)
        n_rows = context.make_array(signature.args[2])(context, builder, arguments[2]).nitems
        with cgutils.for_range(builder, n_rows) as loop:
            row = builder.sext(builder.load(pointer(2, loop.index, ir.IntType(32))), cgutils.intp_t)
            code = builder.zext(builder.load(pointer(0, builder.mul(row, arguments[1]), narrow), align=2), wide)
            cell = builder.add(builder.lshr(builder.sub(code, first), shift), wide([1] * BLOCK_LANES))
            cell = builder.add(builder.select(builder.icmp_signed("==", code, missing), wide(None), cell), base)
            target = pointer(4, builder.mul(loop.index, cgutils.intp_t(BLOCK_LANES)), wide)
            builder.store(builder.mul(cell, width), target, align=4)

    return types.void(codes, types.intp, rows, layout, out), build


@intrinsic
def call(_: Any, address: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    """Call the C function at `address`, which takes four int64s and returns nothing."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * 4)
        builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), arguments[1:])

    return types.void(*[types.int64] * 5), build


class _Reference(types.Type):
    """A pointer to a NamedTuple, with the same attributes. By value, each array in one is seven arguments of a call."""

    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"reference to {target.instance_class.__name__}")

    @property
    def key(self) -> Any:
        return self.target

    def field(self, name: str) -> Any:
        found = self.target[self.target.fields.index(name)]
        return _Reference(found) if isinstance(found, types.BaseNamedTuple) else found


@register_model(_Reference)
def _pointer_model(manager: Any, kind: _Reference) -> Any:
    return models.PrimitiveModel(
        manager, kind, cgutils.voidptr_t
    )  # naming the tuple's type in each access slows compiling


@infer_getattr
class _Fields(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, kind: _Reference, name: str) -> Any:
        return kind.field(name) if name in kind.target.fields else None


_OFFSETS: dict[Any, list[int]] = {}


def _offsets(context: Any, target: Any) -> list[int]:
    """Return the byte at which each field of a tuple begins."""
    if target not in _OFFSETS:
        end, _OFFSETS[target] = 0, []
        for field in map(context.get_value_type, target):
            _OFFSETS[target].append(end + -end % context.get_abi_alignment(field))
            end = _OFFSETS[target][-1] + context.get_abi_sizeof(field)
    return _OFFSETS[target]


@lower_getattr_generic(_Reference)
def _read_field(context: Any, builder: Any, kind: _Reference, pointer: Any, name: str) -> Any:
    place = kind.target.fields.index(name)
    field = builder.gep(pointer, [cgutils.intp_t(_offsets(context, kind.target)[place])], inbounds=True)
    if isinstance(kind.field(name), _Reference):
        return field
    return impl_ret_borrowed(
        context,
        builder,
        kind.field(name),
        builder.load(builder.bitcast(field, context.get_value_type(kind.field(name)).as_pointer())),
    )


@intrinsic
def by_reference(_: Any, value: Any) -> Any:
    """Return a reference to a NamedTuple, which is valid until the calling function returns."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(cgutils.alloca_once_value(builder, arguments[0]), cgutils.voidptr_t)

    return _Reference(value)(value), build
