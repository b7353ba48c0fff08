"""Keeping machine code on disk, through Numba's private cache classes. No failure of the cache fails a fit."""

import pickle
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize

# Numba notices edits only to a cached kernel's own file, not to those that it calls or takes constants from.
_PATTERNS = (
    "kernels/cpu/**/*",
    "kernels/trees",
    "kernels/levels/records",
    "kernels/hashing",
    "kernels/interface",
    "kernels/criterion",
    "data/sorted",
)
_PACKAGE = Path(__file__).parents[3]
SOURCE_FILES = sorted(path for pattern in _PATTERNS for path in _PACKAGE.glob(f"{pattern}.py"))


def _checksum() -> int:
    """Return a number that changes with anything that goes into the machine code, and that Numba does not check."""
    sources = b"".join(path.read_bytes() for path in SOURCE_FILES)
    seed = 1 if numba.config.BOUNDSCHECK else 0
    return zlib.crc32(sources, seed)


CHECKSUM = _checksum()


def attach(dispatcher: Any) -> None:
    """Keep what a dispatcher compiles on disk, if some folder is writable."""
    with suppress(RuntimeError):  # none is
        dispatcher._cache = _ForgivingCache(dispatcher.py_func)


class _Compressed(caching.CompileResultCacheImpl):
    """Compresses for the sake of zlib's checksum, since damaged machine code would crash the process."""

    def reduce(self, compiled: Any) -> bytes:
        return zlib.compress(serialize.dumps(super().reduce(compiled)), 1)

    def rebuild(self, context: Any, stored: bytes) -> Any:
        return super().rebuild(context, pickle.loads(zlib.decompress(stored)))


class _ForgivingCache(caching.FunctionCache):
    """What cannot be read is compiled afresh, and what cannot be written serves this process only."""

    _impl_class = _Compressed

    def load_overload(self, argument_types: Any, context: Any) -> Any:
        try:
            compiled = super().load_overload(argument_types, context)
        except Exception:  # unpickling damaged bytes can raise anything
            with suppress(OSError):
                self.flush()
            return None

        # After a write that failed halfway, the index may name an older file, compiled for other types.
        if compiled is None or compiled.signature.args != tuple(argument_types):
            return None
        return compiled

    def save_overload(self, argument_types: Any, compiled: Any) -> None:
        with suppress(Exception):  # it reads the index too
            super().save_overload(argument_types, compiled)
