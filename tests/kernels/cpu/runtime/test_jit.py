"""Compiling through Numba's private hooks, and what makes cached machine code stale."""

import ast
import errno
import gc
import runpy
from importlib import import_module
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import caching, dispatcher

from torch_boost.kernels.cpu.runtime import disk_cache, jit

SMALL_KERNEL = """
from torch_boost.kernels.cpu.runtime.instructions import atomic_add, smaller

@inline
def clipped(value, limit):
    return smaller(value, limit)

@kernel
def total(values, limit):
    result = 0.0
    for value in values:
        result += clipped(value, limit)
    return result

@splice
def both(values):
    return total(values, 2.0) + total(values, 3.0)

@entry
def work(values, calls):
    atomic_add(calls, 0, 1)
    return both(values)
"""


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    path = tmp_path / "small.py"
    path.write_text(SMALL_KERNEL)
    return path


def load_kernel(source):
    """Define the small kernel as a new process would."""
    return runpy.run_path(str(source), vars(jit), run_name=__name__)["work"]


def test_a_kernel_can_be_specialised_and_call_every_kind_of_callee(source):
    work = load_kernel(source)
    values = np.arange(5.0)
    calls = np.zeros(1, np.int64)
    assert jit.specialise(work, values, calls)(values, calls) == work(values, calls) == 16.0
    assert calls[0] == 2


def compiled_afresh(source):
    """Run the small kernel, and say whether it had to be compiled."""
    work = load_kernel(source)
    assert work(np.arange(5.0), np.zeros(1, np.int64)) == 16.0
    return not work.stats.cache_hits


def one_bit_flipped(stored):
    middle = len(stored) // 2
    return stored[:middle] + bytes([stored[middle] ^ 1]) + stored[middle + 1 :]


def test_a_damaged_cache_is_compiled_afresh_and_repaired(source):
    assert compiled_afresh(source)
    for ending, damage in [
        ("nbi", lambda _: b""),
        ("nbi", bytes.swapcase),
        ("nbc", lambda stored: stored[:99]),
        ("nbc", one_bit_flipped),
    ]:
        (path,) = source.parent.rglob(f"*.{ending}")
        path.write_bytes(damage(path.read_bytes()))
        assert compiled_afresh(source)
        assert not compiled_afresh(source)


def test_a_full_disk_only_costs_the_cache(source, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(caching.IndexDataCacheFile, "_save_data", full)
    assert compiled_afresh(source)
    assert compiled_afresh(source)


def files_that_lend_to(path):
    """Yield the package's files from which a module imports a kernel or a number."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("torch_boost"):
            module = import_module(node.module)
            imported = [getattr(module, alias.name, None) for alias in node.names]
            if any(isinstance(value, int | float | dispatcher.Dispatcher) for value in imported):
                yield Path(module.__file__)


def test_the_checksum_covers_every_file_that_kernels_take_code_or_constants_from():
    for path in Path(jit.__file__).parents[1].rglob("*.py"):
        assert {path, *files_that_lend_to(path)} <= set(disk_cache.SOURCE_FILES)


def test_other_peoples_kernels_compile_as_before(capsys):
    namespace = {}
    exec("def one_more(number): return number + 1", namespace)  # which has no module
    assert numba.njit(namespace["one_more"])(1) == 2
    assert gc.isenabled()
    assert capsys.readouterr().err == ""
