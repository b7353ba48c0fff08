"""Making Triton's interpreter faster, and strict about what it lets pass but a GPU would not."""

from dataclasses import replace

import numpy as np
import torch
import triton.language as tl
from torch.utils._pytree import tree_leaves
from triton.runtime import interpreter

from torch_boost.kernels.cuda import shared

NOBODY = -1
SEVERAL = -2


class Shadow:
    """Which program of a launch has read and written each element of a tensor."""

    def __init__(self, tensor):
        self.start = tensor.data_ptr()
        self.size = tensor.element_size()
        count = 1 + sum((length - 1) * stride for length, stride in zip(tensor.shape, tensor.stride(), strict=True))
        self.end = self.start + count * self.size
        self.reader = np.full(count, NOBODY)
        self.writer = np.full(count, NOBODY)
        self.atomic = np.zeros(count, bool)

    def combine(self, addresses):
        indices = (addresses - self.start) // self.size
        assert (self.reader[indices] == NOBODY).all(), "a race: an atomic changes an element that is read"
        assert (self.writer[indices] == NOBODY).all(), "a race: an atomic changes an element that is written"
        self.atomic[indices] = True

    def touch(self, addresses, program, writing):
        indices = (addresses - self.start) // self.size
        assert not self.atomic[indices].any(), "a race: an atomic changes this element"
        reader = self.reader[indices]
        writer = self.writer[indices]
        unshared = (reader == NOBODY) | (reader == program)
        assert ((writer == NOBODY) | (writer == program)).all(), "a race: another program writes this element"
        if writing:
            assert unshared.all(), "a race: another program reads this element"
            self.writer[indices] = program
        else:
            self.reader[indices] = np.where(unshared, program, SEVERAL)


def tensors_in(arguments):
    """Return a launch's tensors, with those that it groups in tuples."""
    return [leaf for leaf in tree_leaves(arguments) if torch.is_tensor(leaf)]


def watch_memory(monkeypatch):
    """Fail a launch that reaches outside its tensors, or whose result could depend on the order of its programs."""
    builder = interpreter.interpreter_builder
    run_grid = interpreter.GridExecutor.__call__
    run_load = builder.create_masked_load
    run_store = builder.create_masked_store
    run_atomic = builder.create_atomic_rmw
    shadows = []

    def run_watched(executor, *arguments, **options):
        shadows[:] = [Shadow(tensor) for tensor in tensors_in(arguments) if tensor.numel()]
        return run_grid(executor, *arguments, **options)

    def unmasked(pointers, mask):
        return pointers.data[np.broadcast_to(mask.data.astype(bool), pointers.data.shape)]

    def shadow_of(addresses):
        low = int(addresses.min())
        high = int(addresses.max())
        for shadow in shadows:
            if shadow.start <= low and high < shadow.end:
                return shadow
        raise AssertionError("an access outside the kernel's tensors")

    def touch(pointers, mask, writing):
        addresses = unmasked(pointers, mask)
        if addresses.size:
            shadow_of(addresses).touch(addresses, builder.grid_idx[0], writing)

    def load(pointers, mask, *rest, **options):
        touch(pointers, mask, writing=False)
        return run_load(pointers, mask, *rest, **options)

    def store(pointers, values, mask, *rest, **options):
        touch(pointers, mask, writing=True)
        return run_store(pointers, values, mask, *rest, **options)

    def atomic(operation, pointers, values, mask, *rest):
        assert values.dtype.is_int(), "an atomic on floats, whose result depends on the order"
        addresses = unmasked(pointers, mask)
        if addresses.size:
            shadow_of(addresses).combine(addresses)
        return run_atomic(operation, pointers, values, mask, *rest)

    monkeypatch.setattr(interpreter.GridExecutor, "__call__", run_watched)
    monkeypatch.setattr(builder, "create_masked_load", load)
    monkeypatch.setattr(builder, "create_masked_store", store)
    monkeypatch.setattr(builder, "create_atomic_rmw", atomic)


def emulate_shared_memory(monkeypatch):
    """Replace the PTX of `kernels.cuda.shared`. An array begins as garbage, and its indices are checked."""

    def values_of(operand):
        return operand.handle.data if isinstance(operand, tl.tensor) else np.array(operand)

    def wanted(array, index, values, mask):
        index, values, mask = np.broadcast_arrays(*map(values_of, (index, values, mask)))
        mask = mask.astype(bool)
        assert ((index[mask] >= 0) & (index[mask] < len(array))).all(), "an access outside the shared array"
        return index[mask], values[mask]

    def load(array, index):
        indices, _ = wanted(array, index, 0, True)
        return tl.tensor(interpreter.TensorHandle(array[indices], tl.int64), index.to(tl.int64).type)

    def store(array, index, values, mask):
        np.put(array, *wanted(array, index, values, mask))

    def add_two(array, indices, amounts, mask):
        for index, amount in zip(indices, amounts, strict=True):
            np.add.at(array, *wanted(array, index, amount, mask))

    monkeypatch.setattr(shared, "allocate", lambda size: np.full(int(size), 2**62 + 12345))
    for function in (load, store, add_two):
        monkeypatch.setattr(shared, function.__name__, function)


def hasten(monkeypatch):
    """Spare the interpreter two pieces of work that take most of its time and change no result."""
    patch_language = interpreter._patch_lang
    run_grid = interpreter.GridExecutor.__call__
    patched = set()

    def patch_once_per_launch(function):  # the interpreter patches the language again at every call of a helper
        if function.__module__ not in patched:
            patched.add(function.__module__)
            return patch_language(function)

    def run_afresh(*arguments, **options):
        patched.clear()
        return run_grid(*arguments, **options)

    monkeypatch.setattr(interpreter, "_patch_lang", patch_once_per_launch)
    monkeypatch.setattr(interpreter.GridExecutor, "__call__", run_afresh)
    # It also repeats each 32-bit operation in 64 bits, for an assertion that only its debug mode makes.
    builder = interpreter.interpreter_builder
    monkeypatch.setattr(builder, "options", replace(builder.options, sanitize_overflow=False))
