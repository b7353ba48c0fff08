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

BLOCK_LANES = 8  # the features that `find_cells` takes at once
_LANES = ir.VectorType(ir.IntType(64), 4)


class _LanesType(types.Type):
    pass


_LANES_TYPE = _LanesType("lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _LANES))


def _vector_at(context: Any, builder: Any, kinds: Any, arguments: Any, vector: Any) -> Any:
    """Return a pointer to the `vector` that starts at `array[index]`, given the array and the index."""
    data = context.make_array(kinds[0])(context, builder, arguments[0]).data
    index = context.cast(builder, arguments[1], kinds[1], types.intp)
    return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Return `array[index : index + 4]` as lanes, which `+` and `-` work on."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_vector_at(context, builder, signature.args, arguments, _LANES), align=8)

    return _LANES_TYPE(array, index), build


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write lanes to `array[index : index + 4]`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _vector_at(context, builder, signature.args, arguments, _LANES), align=8)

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


def _define(function: Any, instruction: str) -> None:
    type_callable(function)(lambda context: lambda first, second: first if first == second == _LANES_TYPE else None)
    lower = lower_builtin(function, _LanesType, _LanesType)
    lower(lambda context, builder, signature, pair: getattr(builder, instruction)(*pair))


_define(operator.add, "add")
_define(operator.sub, "sub")


@intrinsic
def find_cells(_: Any, codes: Any, index: Any, layout: Any, out: Any, place: Any) -> Any:
    """Write where eight uint16 `codes` fall in a histogram to the int32 `out`. `layout` is as in `Layout.blocks`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kinds, narrow, wide = signature.args, *(ir.VectorType(ir.IntType(bits), BLOCK_LANES) for bits in (16, 32))
        code = builder.zext(builder.load(_vector_at(context, builder, kinds, arguments, narrow), align=2), wide)
        first, missing, shift, base, width = (
            builder.load(_vector_at(context, builder, (kinds[2], types.intp), (arguments[2], at), wide), align=4)
            for at in map(cgutils.intp_t, range(0, 5 * BLOCK_LANES, BLOCK_LANES))
        )
        cell = builder.add(builder.lshr(builder.sub(code, first), shift), wide([1] * BLOCK_LANES))
        cell = builder.add(builder.select(builder.icmp_signed("==", code, missing), wide(None), cell), base)
        builder.store(builder.mul(cell, width), _vector_at(context, builder, kinds[3:], arguments[3:], wide), align=4)

    return types.void(codes, index, layout, out, place), build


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
    return models.PrimitiveModel(manager, kind, manager.lookup(kind.target).get_value_type().as_pointer())


@infer_getattr
class _Fields(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, kind: _Reference, name: str) -> Any:
        return kind.field(name) if name in kind.target.fields else None


@lower_getattr_generic(_Reference)
def _read_field(context: Any, builder: Any, kind: _Reference, pointer: Any, name: str) -> Any:
    field = cgutils.gep_inbounds(builder, pointer, 0, kind.target.fields.index(name))
    if isinstance(kind.field(name), _Reference):
        return field
    return impl_ret_borrowed(context, builder, kind.field(name), builder.load(field))


@intrinsic
def by_reference(_: Any, value: Any) -> Any:
    """Return a reference to a NamedTuple, which is valid until the calling function returns."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once_value(builder, arguments[0])

    return _Reference(value)(value), build
