"""Short vectors of integers, which LLVM maps to whatever vector registers the processor has.

They have `+`, `-`, `*`, `&` and `>>`, with another vector or a number, and a lane is read by its index.
"""

import operator
from typing import Annotated, Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, type_callable

from torch_boost.kernels.cpu.runtime.spans import StoredType, memory_dtype, stored_type, viewer

_INT32 = ir.IntType(32)


@stored_type
class VectorType(StoredType):
    """Some integers in one register."""

    def __init__(self, item: Any, length: int) -> None:
        self.item = item
        self.length = length
        super().__init__(f"{item}x{length}")

    @property
    def key(self) -> Any:
        return self.item, self.length

    @property
    def dtype(self) -> np.dtype:  # type: ignore[override]
        return np.dtype((memory_dtype(self.item), (self.length,)))

    @property
    def llvm(self) -> Any:
        return ir.VectorType(ir.IntType(self.item.bitwidth), self.length)

    def load(self, builder: Any, address: Any) -> Any:
        return builder.load(builder.bitcast(address, self.llvm.as_pointer()), align=1)

    def store(self, builder: Any, address: Any, value: Any) -> None:
        builder.store(value, builder.bitcast(address, self.llvm.as_pointer()), align=1)

    def build(self, builder: Any, values: Any) -> Any:
        """Return the vector of these `values`."""
        vector = self.llvm(ir.Undefined)
        for index, value in enumerate(values):
            vector = builder.insert_element(vector, value, _INT32(index))
        return vector


_PAIR = VectorType(types.int64, 2)
_LANES = VectorType(types.int64, 4)
_EIGHT = VectorType(types.int32, 8)

Lanes = Annotated[Any, _LANES]  # four int64s
as_pairs = viewer(_PAIR)
as_lanes = viewer(_LANES)


def _define_operator(function: Any, instruction: str) -> None:
    """Make an operator on a vector, and another vector or a number, the LLVM instruction of this name."""

    @type_callable(function)
    def declare(context: Any) -> Any:
        def typer(vector: Any, other: Any) -> Any:
            if not isinstance(vector, VectorType):
                return None
            operand = vector.item if isinstance(other, types.Integer) else vector
            return vector(vector, operand)

        return typer

    @lower_builtin(function, VectorType, types.Any)
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind, other_kind = signature.args
        vector, other = arguments
        if other_kind != kind:
            other = kind.build(builder, [other] * kind.length)
        return getattr(builder, instruction)(vector, other)


_define_operator(operator.add, "add")
_define_operator(operator.iadd, "add")
_define_operator(operator.sub, "sub")
_define_operator(operator.isub, "sub")
_define_operator(operator.mul, "mul")
_define_operator(operator.and_, "and_")
_define_operator(operator.rshift, "ashr")


@type_callable(operator.getitem)
def _type_lane(context: Any) -> Any:
    def typer(vector: Any, index: Any) -> Any:
        return vector.item(vector, types.int64) if isinstance(vector, VectorType) else None

    return typer


@lower_builtin(operator.getitem, VectorType, types.int64)
def _lane(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.extract_element(*arguments)


@intrinsic
def lanes(_: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    """Return four integers as a vector."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _LANES.build(builder, arguments)

    return _LANES(*[types.int64] * 4), build


def _loader(kind: VectorType) -> Any:
    @intrinsic
    def load(_: Any, span: Any, index: Any) -> Any:
        stored = VectorType(span.item, kind.length)

        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            vector = stored.load(builder, span.address(builder, *arguments, n_read=kind.length))
            return vector if stored == kind else builder.zext(vector, kind.llvm)

        return kind(span, types.int64), build

    return load


# Each returns the items of a span from an index on. Narrower items are taken as unsigned.
load_pair = _loader(_PAIR)
load = _loader(_LANES)
load_eight = _loader(_EIGHT)


@intrinsic
def store(_: Any, span: Any, index: Any, vector: Any) -> Any:
    """Write a vector to a span, from an index on."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = span.address(builder, *arguments[:2], n_read=vector.length)
        vector.store(builder, address, arguments[2])

    if span.item != vector.item:
        return None
    return types.void(span, types.int64, vector), build


@intrinsic
def add_to(_: Any, span: Any, index: Any, vector: Any) -> Any:
    """Add a vector to a span, from an index on."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = span.address(builder, *arguments[:2], n_read=vector.length)
        total = builder.add(vector.load(builder, address), arguments[2])
        vector.store(builder, address, total)

    if span.item != vector.item:
        return None
    return types.void(span, types.int64, vector), build


@intrinsic
def sign_bits(_: Any, vector: Any) -> Any:
    """Return an integer that has a bit for each negative lane."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        is_negative = builder.icmp_signed("<", arguments[0], vector.llvm(None))
        return builder.zext(builder.bitcast(is_negative, ir.IntType(vector.length)), ir.IntType(64))

    return types.int64(vector), build


@intrinsic
def permuted(_: Any, vector: Any, indices: Any) -> Any:
    """Return the lanes at `indices`. LLVM knows this pattern, and uses one instruction where there is one."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        chosen = [builder.extract_element(arguments[1], _INT32(lane)) for lane in range(vector.length)]
        return vector.build(builder, [builder.extract_element(arguments[0], index) for index in chosen])

    return vector(vector, indices), build
