"""The one way that a kernel is compiled: on first use, without the GIL, and unable to allocate.

A function that is called from outside other kernels is linked with all that it calls, optimised once, and kept on disk.
That is an `entry`, or a callee whose `machine_code` is asked for. The other decorators mark callees, which get no
machine code of their own:

| Decorator | For |
|---|---|
| `kernel` | Any function |
| `inline` | A small or hot one, which is always compiled into its callers |
| `splice` | One that returns a view of an array |
| `reordered` | A float sum or product that should vectorize |
| `fused` | Float arithmetic that may use fused multiply-adds |
"""

import gc
import sys
from collections.abc import Callable
from typing import Any

import numba
from numba.core import event

from torch_boost.kernels.cpu.runtime import disk_cache, linking

Kernel = Callable[..., Any]


def entry(function: Kernel) -> Any:
    """Compile a kernel that Python calls with arrays."""
    return _standalone(function, no_cpython_wrapper=False, no_cfunc_wrapper=True)


def kernel(function: Kernel) -> Kernel:
    """Compile a function that other kernels call."""
    return _callee(function, forceinline=False)  # or else it would inherit that from its first caller


def inline(function: Kernel) -> Kernel:
    """Compile a small function into its callers, where constant arguments specialise it."""
    return _callee(function, forceinline=True)


def splice(function: Kernel) -> Kernel:
    """Paste a function into its callers, so that it can return a view of an array without reference counts."""
    return _callee(function, inline="always")


def reordered(function: Kernel) -> Kernel:
    """Compile a sum or product of floats, which may then be taken in several vector lanes."""
    return _callee(function, forceinline=False, fastmath={"reassoc"})


def fused(function: Kernel) -> Kernel:
    """Compile a function whose multiplications and additions may be joined, with one rounding."""
    return _callee(function, forceinline=False, fastmath={"contract"})


def specialise(function: Any, *arguments: Any) -> Kernel:
    """Return an `entry` for the types of `arguments` only. Working them out in each call can cost a millisecond."""
    return function.compile(tuple(map(numba.typeof, arguments)))


def machine_code(callee: Any, signature: Any) -> int:
    """Compile a callee by itself, as a C function, and return its address."""
    dispatcher = _standalone(callee.py_func, no_cpython_wrapper=True, no_cfunc_wrapper=False, fastmath=callee.fastmath)
    dispatcher.compile(signature.args)
    return linking.c_function_address(dispatcher.overloads[signature.args])


def _standalone(function: Kernel, **options: Any) -> Any:
    function.__qualname__ += f"_{disk_cache.CHECKSUM:08x}"  # the cache's files are named after the function
    dispatcher = _njit(function, linking.EntryCompiler, **options)
    disk_cache.attach(dispatcher)
    return dispatcher


def _callee(function: Kernel, fastmath: set[str] | bool = False, **options: Any) -> Any:
    dispatcher = _njit(
        function, linking.CalleeCompiler, no_cpython_wrapper=True, no_cfunc_wrapper=True, fastmath=fastmath, **options
    )
    dispatcher.fastmath = fastmath  # for `machine_code`
    linking.ignore_literals(dispatcher)
    return dispatcher


def _njit(function: Kernel, compiler: type, **options: Any) -> Any:
    # Kernels allocate nothing. Without reference counts, threads do not fight over the counters of shared arrays.
    return numba.njit(pipeline_class=compiler, nogil=True, error_model="numpy", _nrt=False, **options)(function)


class _WhileCompiling(event.Listener):
    """Tells someone at a terminal, once, what they are waiting for, and pauses the garbage collector.

    The collector would walk all of torch's objects again and again. Other packages' kernels are left alone.
    """

    def __init__(self) -> None:
        self._depth = 0  # a kernel's callees are compiled within its own compilation
        self._has_compiled = False
        self._was_collecting = False

    def on_start(self, started: Any) -> None:
        if self._depth > 0:
            self._depth += 1
        elif str(started.data["dispatcher"].__module__).startswith("torch_boost."):
            self._depth = 1
            self._announce()
            self._was_collecting = gc.isenabled()
            gc.disable()

    def on_end(self, ended: Any) -> None:
        if self._depth == 0:
            return
        self._depth -= 1
        if self._depth == 0 and self._was_collecting:
            gc.enable()

    def _announce(self) -> None:
        if not self._has_compiled and sys.stderr and sys.stderr.isatty():
            print("torch_boost is compiling its CPU kernels, which it keeps for later runs...", file=sys.stderr)
        self._has_compiled = True


event.register("numba:compile", _WhileCompiling())
