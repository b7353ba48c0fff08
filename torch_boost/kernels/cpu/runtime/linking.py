"""Private hooks into Numba's compiler, which cut the time that compiling takes to a third.

Numba would optimise each function and make its machine code, and then do both again in every caller. Here a callee is
only translated, and an entry is linked with all its callees and optimised once. These hooks and those in `disk_cache`
are why `pyproject.toml` caps Numba's version.
"""

import os
from typing import Any

from llvmlite import binding
from numba import types
from numba.core import codegen, compiler
from numba.core.compiler_lock import global_compiler_lock

if hasattr(os, "register_at_fork"):  # a child would wait for ever for a lock that another thread held
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


class _Library(codegen.JITCodeLibrary):
    """Skips the passes over single functions. Those over the linked entry do their work."""

    _final_module: Any
    _linking_libraries: list[Any]

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._final_module.data_layout


class _CalleeLibrary(_Library):
    """Holds a function only for an entry to link. Numba would link all that it calls, and make machine code."""

    def finalize(self) -> None:
        self.callees = self._linking_libraries
        self._linking_libraries = []

        self._linkable = self._final_module
        for function in self._linkable.functions:
            if not function.is_declaration and function.linkage.name != "internal":
                function.linkage = "linkonce_odr"

        self._final_module = _environments_of(self._linkable)
        super().finalize()

    def _optimize_final_module(self) -> None:
        pass

    def _get_module_for_linking(self) -> Any:
        return self._linkable


def _environments_of(module: Any) -> Any:
    """Return a module that has only the variables in which Numba notes each function's environment."""
    names = [variable.name for variable in module.global_variables if "NumbaEnv" in variable.name]
    return binding.parse_assembly("".join(f'@"{name}" = common global i64 0\n' for name in names))


class _EntryLibrary(_Library):
    """Keeps callees private, which lets the optimiser drop the many arguments that they do not use."""

    def finalize(self) -> None:
        self._linking_libraries = _callers_first(self._linking_libraries)
        super().finalize()

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            is_wrapper = function.name.startswith(("cfunc.", "_ZN7cpython"))
            if not function.is_declaration and not is_wrapper:
                function.linkage = "internal"
        super()._optimize_final_module()


def _callers_first(libraries: list[Any]) -> list[Any]:
    """Return `libraries` and all that they call, each after its callers. The linker drops what nothing calls yet."""
    callees_first: dict[Any, None] = {}

    def visit(library: Any) -> None:
        if library not in callees_first:
            for callee in getattr(library, "callees", []):  # the libraries of Numba's own functions have none
                visit(callee)
            callees_first[library] = None

    for library in libraries:
        visit(library)
    return list(reversed(callees_first))


class _Compiler(compiler.Compiler):
    library_class: type[_Library]

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library_class(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class CalleeCompiler(_Compiler):
    """The pipeline for a function that only kernels call."""

    library_class = _CalleeLibrary


class EntryCompiler(_Compiler):
    """The pipeline for a function that gets machine code."""

    library_class = _EntryLibrary


def ignore_literals(dispatcher: Any) -> None:
    """Keep Numba from compiling a copy of a callee for each constant argument, which LLVM folds anyway."""
    get_call_template = dispatcher.get_call_template

    def for_plain_types(arguments: Any, keywords: Any) -> Any:
        return get_call_template(tuple(map(types.unliteral, arguments)), keywords)

    dispatcher.get_call_template = for_plain_types


def c_function_address(compiled: Any) -> int:
    """Return the address of the C wrapper in a result of Numba's compiler."""
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_cfunc_wrapper_name)
