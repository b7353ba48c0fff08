"""Where `compare` writes. A file that the user did not name is replaced only if `compare` wrote it."""

import itertools
import os
import re
from collections.abc import Callable
from pathlib import Path

PLOT_STAMP = "torch-boost compare"  # in the PNG file's metadata
TABLE_HEADER = re.compile(rb"run,([^\n]*,)?n_estimators(,(plain_)?(cv|val|test|train)_\w+)+\r\n")
HEAD_BYTES = 2**16


def table_path(wanted: Path) -> Path:
    """Return `wanted` or, if that is some other file, the first of `name-2.csv`, `name-3.csv`, ... that is not."""
    return _first_usable(wanted, lambda head: TABLE_HEADER.match(head) is not None)


def plot_path(table: Path) -> Path:
    """Return the path of the plot that goes beside a table, numbered in the same way."""
    return _first_usable(table.with_suffix(".png"), lambda head: PLOT_STAMP.encode() in head)


def _first_usable(wanted: Path, is_ours: Callable[[bytes], bool]) -> Path:
    def is_usable(path: Path) -> bool:
        if not os.path.lexists(path):
            return True
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return is_ours(file.read(HEAD_BYTES))

    numbered = (wanted.with_stem(f"{wanted.stem}-{number}") for number in itertools.count(2))
    return next(filter(is_usable, itertools.chain([wanted], numbered)))
