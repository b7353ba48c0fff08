"""State that Python and kernels share, declared by annotations and passed by address.

A field is an `int`, a `float`, a `bool`, a span, a `Record`, a `Struct`, a `list` of spans or structs, or a `Callable`.
A kernel is compiled, by itself, when it is first assigned to a `Callable` field. So a fit compiles only the parts that
it uses, and each part once, however they are combined. A struct or a kernel that was not assigned is false.
"""

import ctypes
import operator
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import templates
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    type_callable,
)

from torch_boost.kernels.cpu.runtime import spans
from torch_boost.kernels.cpu.runtime.jit import Kernel, machine_code
from torch_boost.kernels.cpu.runtime.spans import ADDRESS, INT64, SpanType, StoredType, memory_dtype, stored_type

_PLAIN = {int: types.int64, float: types.float64, bool: types.boolean, None: types.none, type(None): types.none}
_C_TYPES: dict[Any, Any] = {types.int64: ctypes.c_int64, types.float64: ctypes.c_double, types.none: None}


class Record:
    """Numbers that lie within a span, a struct or another record. In a kernel, assigning one there copies it."""

    @classmethod
    def array(cls, shape: int | tuple[int, ...]) -> np.ndarray:
        """Return records of zeros, as a structured array."""
        return np.zeros(shape, _layout(cls).dtype)


class Struct:
    """It keeps alive what Python assigns to it. Only Python may assign a span, a list or a kernel."""

    def __init__(self, **fields: Any) -> None:
        memory = spans.aligned(1, _layout(type(self)).dtype)
        vars(self).update(_memory=memory, _tables={}, _as_parameter_=ctypes.c_void_p(memory.ctypes.data))
        for name, value in fields.items():
            setattr(self, name, value)

    def __reduce__(self) -> Any:
        raise TypeError(f"A {type(self).__name__} holds addresses, so it cannot be copied.")

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            kind = _layout(type(self)).kinds.get(name)
            if kind is None or isinstance(kind, StoredType):
                raise AttributeError(f"This {type(self).__name__} has no {name}.")
            return self._memory[name][0]

        def __setattr__(self, name: str, value: Any) -> None:
            kind = _layout(type(self)).kinds[name]
            if not isinstance(kind, StoredType):
                self._memory[name] = value
                return
            vars(self)[name] = value
            if isinstance(kind, SpanType) and _is_address(kind.item):
                value = _address_table(kind.item, value)
                self._tables[name] = value
            self._memory[name] = _stored_form(kind, value)


def address(struct: Struct) -> int:
    """Return where a struct lies."""
    return vars(struct)["_as_parameter_"].value


@stored_type
class _ReferenceType(StoredType):
    """A record or a struct, as its address."""

    llvm = ADDRESS

    def __init__(self, cls: type) -> None:
        self.cls = cls
        self.is_record = issubclass(cls, Record)
        super().__init__(cls.__name__)

    @property
    def key(self) -> Any:
        return self.cls

    @property
    def dtype(self) -> np.dtype:  # type: ignore[override]
        return _layout(self.cls).dtype if self.is_record else np.dtype(np.int64)

    def load(self, builder: Any, address: Any) -> Any:
        return address if self.is_record else builder.load(builder.bitcast(address, ADDRESS.as_pointer()))

    def store(self, builder: Any, address: Any, value: Any) -> None:
        if self.is_record:
            cgutils.raw_memcpy(builder, address, value, INT64(1), self.dtype.itemsize, align=8)
        else:
            builder.store(value, builder.bitcast(address, ADDRESS.as_pointer()))


@stored_type
class _KernelType(StoredType, types.Callable):
    """A compiled kernel, as its address."""

    dtype = np.dtype(np.int64)
    llvm = ADDRESS

    def __init__(self, result: Any, *arguments: Any) -> None:
        self.result = result
        self.arguments = arguments
        super().__init__(f"kernel{arguments} -> {result}")

    @property
    def key(self) -> Any:
        return self.result, self.arguments

    def get_call_type(self, context: Any, arguments: Any, keywords: Any) -> Any:
        pairs = zip(arguments, self.arguments, strict=True)
        if any(context.can_convert(actual, declared) is None for actual, declared in pairs):
            return None
        return templates.signature(self.result, *self.arguments, recvr=self)

    def get_call_signatures(self) -> Any:
        return [self.result(*self.arguments)], False

    def get_impl_key(self, signature: Any) -> Any:
        return _KernelType


class _Layout(NamedTuple):
    kinds: dict[str, Any]  # each field's Numba type
    dtype: np.dtype


def _lay_out(cls: type) -> _Layout:
    kinds = {name: _numba_type(hint) for name, hint in get_type_hints(cls, include_extras=True).items()}
    return _Layout(kinds, np.dtype([(name, memory_dtype(kind)) for name, kind in kinds.items()], align=True))


_layout: Callable[[type], _Layout] = cache(_lay_out)


def _numba_type(hint: Any) -> Any:
    """Return the Numba type that an annotation stands for."""
    origin = get_origin(hint)
    if origin is Annotated:
        python_type, item = get_args(hint)
        if isinstance(item, type):
            item = _numba_type(item)
        return SpanType(item) if python_type is np.ndarray else item
    if origin is list:
        (item,) = get_args(hint)
        return SpanType(_numba_type(item))
    if origin is Callable:
        arguments, result = get_args(hint)
        return _KernelType(_numba_type(result), *map(_numba_type, arguments))
    if hint in _PLAIN:
        return _PLAIN[hint]
    return _ReferenceType(hint)


def _is_address(kind: Any) -> bool:
    return isinstance(kind, SpanType) or (isinstance(kind, _ReferenceType) and not kind.is_record)


def _stored_form(kind: Any, value: Any) -> Any:
    """Return what stands in memory for an array, a struct or a kernel. Kernels trust it, so it is checked here."""
    if isinstance(kind, SpanType):
        _check_array(kind, value)
        return value.ctypes.data, len(value)
    if isinstance(kind, _ReferenceType):
        if not isinstance(value, kind.cls):
            raise TypeError(f"Expected a {kind}, not a {type(value).__name__}.")
        return address(value)  # type: ignore[arg-type]
    if isinstance(value, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        return ctypes.cast(value, ctypes.c_void_p).value
    if _kernel_type(value) != kind:
        raise TypeError(f"Expected a {kind}, but {value.__name__} is a {_kernel_type(value)}.")
    return kernel_address(value)


def _check_array(kind: SpanType, array: np.ndarray) -> None:
    is_contiguous = array.ndim == 1 and array.flags.c_contiguous
    if array.dtype != memory_dtype(kind.item) or not is_contiguous:
        raise TypeError(f"Expected a contiguous {kind}, not {array.dtype} with the strides {array.strides}.")


def _address_table(item: Any, values: Any) -> np.ndarray:
    """Return what a `list` field points to. A matrix is the list of its rows."""
    if not isinstance(values, np.ndarray) or not values.size:
        return np.array([_stored_form(item, value) for value in values], item.dtype)

    first_address, length = _stored_form(item, values[0])
    table = np.empty(len(values), item.dtype)
    table["address"] = first_address + values.strides[0] * np.arange(len(values))
    table["length"] = length
    return table


@cache
def _kernel_type(kernel: Any) -> _KernelType:
    hints = get_type_hints(kernel.py_func, include_extras=True)
    result = hints.pop("return")
    return _KernelType(_numba_type(result), *map(_numba_type, hints.values()))


@cache
def kernel_address(kernel: Any) -> int:
    """Compile a kernel for the types in its annotations, and return the address of its machine code."""
    kind = _kernel_type(kernel)
    return machine_code(kernel, kind.result(*kind.arguments))


@cache
def from_python(kernel: Any) -> Kernel:
    """Return a kernel that takes only structs and numbers as a Python function, which releases the GIL."""
    kind = _kernel_type(kernel)
    arguments = [_C_TYPES.get(argument, ctypes.c_void_p) for argument in kind.arguments]
    return ctypes.CFUNCTYPE(_C_TYPES[kind.result], *arguments)(kernel_address(kernel))


@infer_getattr
class _Fields(templates.AttributeTemplate):
    key = _ReferenceType

    def generic_resolve(self, reference: _ReferenceType, name: str) -> Any:
        return spans.value_type(_layout(reference.cls).kinds.get(name))


def _field(builder: Any, reference: _ReferenceType, base: Any, name: str) -> tuple[Any, Any]:
    """Return a field's type and its address."""
    layout = _layout(reference.cls)
    offset = layout.dtype.fields[name][1]  # type: ignore[index]
    return layout.kinds[name], builder.gep(base, [INT64(offset)], inbounds=True)


@lower_getattr_generic(_ReferenceType)
def _read_field(context: Any, builder: Any, reference: _ReferenceType, base: Any, name: str) -> Any:
    return spans.load(context, builder, *_field(builder, reference, base, name))


@lower_setattr_generic(_ReferenceType)
def _write_field(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    spans.store(context, builder, *_field(builder, signature.args[0], arguments[0], name), arguments[1])


@type_callable(bool)
@type_callable(operator.not_)
def _type_is_set(context: Any) -> Any:
    return lambda value: types.boolean if isinstance(value, _ReferenceType | _KernelType) else None


@lower_builtin(bool, _ReferenceType)
@lower_builtin(bool, _KernelType)
def _is_set(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return cgutils.is_not_null(builder, arguments[0])


@lower_builtin(operator.not_, _ReferenceType)
@lower_builtin(operator.not_, _KernelType)
def _is_unset(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return cgutils.is_null(builder, arguments[0])


def _call(builder: Any, function: Any, result: Any, arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(builder.bitcast(function, kind.as_pointer()), arguments)


@lower_builtin(_KernelType, _KernelType, types.VarArg(types.Any))
def _call_kernel(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return _call(builder, arguments[0], context.get_value_type(signature.return_type), arguments[1:])


@intrinsic
def address_of(_: Any, value: Any) -> Any:
    """In a kernel, return the address of a struct, or of the kernel in a `Callable` field."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(arguments[0], INT64)

    return types.int64(value), build


@intrinsic
def call_task(_: Any, task: Any, state: Any, item: Any, thread: Any) -> Any:
    """In a kernel, call `task(state, item, thread)`, given the addresses of the first two."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        function = builder.inttoptr(arguments[0], ADDRESS)
        struct = builder.inttoptr(arguments[1], ADDRESS)
        _call(builder, function, context.get_value_type(types.none), [struct, *arguments[2:]])

    return types.void(*[types.int64] * 4), build
