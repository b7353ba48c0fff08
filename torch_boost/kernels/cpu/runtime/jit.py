"""How kernels are compiled and cached.

It uses private hooks into Numba's compiler, which is why `pyproject.toml` caps Numba's version.
"""

import gc
import os
import pickle
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding
from numba import types
from numba.core import caching, codegen, compiler, compiler_lock, event, serialize

Kernel = Callable[..., Any]

# Numba notices edits only to a cached kernel's own file, not to those that it calls or takes constants from.
_PATTERNS = ("kernels/cpu/**/*", "kernels/trees", "kernels/hashing", "kernels/interface", "data/sorted")
_FILES = sorted(path for pattern in _PATTERNS for path in Path(__file__).parents[3].glob(f"{pattern}.py"))
_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in _FILES), bool(numba.config.BOUNDSCHECK))

if hasattr(os, "register_at_fork"):  # a child would wait for ever for a lock that another thread held
    _lock = compiler_lock.global_compiler_lock
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class _Compiling(event.Listener):
    """Tells someone at a terminal, once, what they are waiting for, and keeps the garbage collector out of the way."""

    told = False
    depth = 0
    collecting = False

    def on_start(self, started: Any) -> None:
        if self.depth or str(started.data["dispatcher"].__module__).startswith("torch_boost."):
            self.depth += 1
        if self.depth == 1:
            if not self.told and sys.stderr and sys.stderr.isatty():
                print("torch_boost is compiling its CPU kernels, which it keeps for later runs...", file=sys.stderr)
            self.told = True
            self.collecting = gc.isenabled()
            gc.disable()  # it would walk all of torch's objects again and again

    def on_end(self, ended: Any) -> None:
        if self.depth == 1 and self.collecting:
            gc.enable()
        self.depth = max(self.depth - 1, 0)


event.register("numba:compile", _Compiling())


def entry(function: Kernel) -> Any:
    """Compile a kernel that Python calls with arrays, on first use, and keep the machine code on disk."""
    return _cached(function, no_cpython_wrapper=False, no_cfunc_wrapper=True)


def machine_code(callee: Any, signature: Any) -> int:
    """Compile a `kernel` as a C function, keep that on disk, and return its address."""
    compiled = _cached(callee.py_func, no_cpython_wrapper=True, no_cfunc_wrapper=False, fastmath=callee.fastmath)
    compiled.compile(signature.args)
    result = compiled.overloads[signature.args]
    return result.library.get_pointer_to_function(result.fndesc.llvm_cfunc_wrapper_name)


def _cached(function: Kernel, **options: Any) -> Any:
    function.__qualname__ += f"_{_SOURCES:08x}"
    compiled = _njit(function, _EntryLibrary, **options)
    with suppress(RuntimeError):  # no folder is writable
        compiled._cache = _Cache(function)
    return compiled


class _Compressed(caching.CompileResultCacheImpl):
    """Compresses for the checksum's sake, since damaged machine code would crash the process."""

    def reduce(self, compiled: Any) -> bytes:
        return zlib.compress(serialize.dumps(super().reduce(compiled)), 1)

    def rebuild(self, context: Any, stored: bytes) -> Any:
        return super().rebuild(context, pickle.loads(zlib.decompress(stored)))


class _Cache(caching.FunctionCache):
    """What cannot be read is compiled afresh, and what cannot be written serves this process only."""

    _impl_class = _Compressed

    def load_overload(self, argument_types: Any, context: Any) -> Any:
        try:
            found = super().load_overload(argument_types, context)
        except Exception:  # unpickling damaged bytes can raise anything
            with suppress(OSError):
                self.flush()
            return None
        # After a write that failed halfway, the index may name an older file, compiled for other types.
        return found if found is not None and found.signature.args == tuple(argument_types) else None

    def save_overload(self, argument_types: Any, compiled: Any) -> None:
        with suppress(Exception):  # it reads the index too
            super().save_overload(argument_types, compiled)


def specialise(function: Any, *arguments: Any) -> Kernel:
    """Return an `entry` for the types of `arguments` only. Working them out in each call can cost a millisecond."""
    return function.compile(tuple(map(numba.typeof, arguments)))


def kernel(function: Kernel) -> Kernel:
    """Compile a function that other kernels call."""
    return _callee(function, forceinline=False)  # or else it would inherit that from its first caller


def reordered(function: Kernel) -> Kernel:
    """Compile a sum or product of floats, which may then be taken in several vector lanes."""
    return _callee(function, forceinline=False, fastmath={"reassoc"})


def fused(function: Kernel) -> Kernel:
    """Compile a function whose multiplications and additions may be joined, with one rounding."""
    return _callee(function, forceinline=False, fastmath={"contract"})


def inline(function: Kernel) -> Kernel:
    """Compile a small function into its callers, where constant arguments specialise it."""
    return _callee(function, forceinline=True)


def splice(function: Kernel) -> Kernel:
    """Paste a function into its callers, so that it can return a view of an array without reference counts."""
    return _callee(function, inline="always")


def _callee(function: Kernel, fastmath: set[str] | bool = False, **options: Any) -> Any:
    options.update(no_cpython_wrapper=True, no_cfunc_wrapper=True, fastmath=fastmath)
    compiled = _njit(function, _CalleeLibrary, **options)
    compiled.fastmath = fastmath
    # Numba would compile a copy for each constant argument, which LLVM folds anyway.
    for_types = compiled.get_call_template
    compiled.get_call_template = lambda given, named: for_types(tuple(map(types.unliteral, given)), named)
    return compiled


def _njit(function: Kernel, library: type, **options: Any) -> Any:
    class LinkingCompiler(compiler.Compiler):
        def compile_extra(self, function: Any) -> Any:
            self.state.library = library(self.state.targetctx.codegen(), function.__qualname__)
            self.state.library.enable_object_caching()
            return super().compile_extra(function)

    # Kernels allocate nothing. Without reference counts, threads do not fight over the counters of shared arrays.
    return numba.njit(pipeline_class=LinkingCompiler, nogil=True, error_model="numpy", _nrt=False, **options)(function)


class _Library(codegen.JITCodeLibrary):
    """Optimises a kernel once with its callees. Numba would optimise each, and do so again in every caller."""

    _final_module: Any
    _linking_libraries: list[Any]

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._final_module.data_layout  # the passes over the linked kernel do the rest


class _CalleeLibrary(_Library):
    """Holds a function only for an entry to link. Numba would link all that it calls, and make machine code."""

    def finalize(self) -> None:
        self.callees = self._linking_libraries
        self._linkable = self._final_module
        self._linking_libraries = []
        for function in self._linkable.functions:
            if not function.is_declaration and function.linkage.name != "internal":
                function.linkage = "linkonce_odr"
        # Numba still wants somewhere to note the function's environment.
        names = [found.name for found in self._linkable.global_variables if "NumbaEnv" in found.name]
        self._final_module = binding.parse_assembly("".join(f'@"{name}" = common global i64 0\n' for name in names))
        super().finalize()

    def _optimize_final_module(self) -> None:
        pass

    def _get_module_for_linking(self) -> Any:
        return self._linkable


class _EntryLibrary(_Library):
    """Keeps callees private, which lets the optimiser drop the many arguments that they do not use."""

    def finalize(self) -> None:
        callees_first: dict[Any, None] = {}

        def visit(libraries: list[Any]) -> None:
            for library in libraries:
                if library not in callees_first:
                    visit(getattr(library, "callees", []))
                    callees_first[library] = None

        visit(self._linking_libraries)
        self._linking_libraries = list(reversed(callees_first))  # the linker drops a function that nothing calls yet
        super().finalize()

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            is_wrapper = function.name.startswith(("cfunc.", "_ZN7cpython"))
            if not function.is_declaration and not is_wrapper:
                function.linkage = "internal"
        super()._optimize_final_module()
