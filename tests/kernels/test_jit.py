"""Compiling with and without Numba's private hooks, and what makes cached machine code stale."""

import ast
import runpy
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from numba.core import codegen, dispatcher

from torch_boost.kernels.cpu import jit

SMALL_KERNEL = """
@inline
def clipped(value, most):
    return smaller(value, most)

@kernel
def total(values, most):
    found = 0.0
    for value in values:
        found += clipped(value, most)
    return found

@splice
def both(values):
    return total(values, 2.0) + total(values, 3.0)

@entry
def work(values, calls):
    atomic_add(calls, 0, 1)
    return both(values)
"""


def test_the_installed_numba_has_the_hooks():
    assert jit.HAS_HOOKS


@pytest.mark.parametrize("hooks", [True, False])
def test_a_kernel_gives_the_same_with_and_without_the_hooks(hooks, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        if not hooks:
            patch.delattr(codegen, "JITCodeLibrary")
        tools = runpy.run_path(jit.__file__)
    assert tools["HAS_HOOKS"] == hooks
    (source := tmp_path / "small.py").write_text(SMALL_KERNEL)
    work = runpy.run_path(str(source), tools, run_name=__name__)["work"]
    values, calls = np.arange(5.0), np.zeros(1, np.int64)
    assert tools["specialise"](work, values, calls)(values, calls) == work(values, calls) == 16.0
    assert calls[0] == 2
    assert ("_nrt" in work.targetoptions) == hooks


def test_the_checksum_covers_every_file_that_kernels_take_code_or_constants_from():
    needed = set(Path(jit.__file__).parent.rglob("*.py"))
    for node in [node for path in needed for node in ast.walk(ast.parse(path.read_text()))]:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("torch_boost"):
            module = import_module(node.module)
            taken = [getattr(module, alias.name, None) for alias in node.names]
            if any(isinstance(value, int | float | dispatcher.Dispatcher) for value in taken):
                needed.add(Path(module.__file__))
    assert needed <= set(jit._FILES)
