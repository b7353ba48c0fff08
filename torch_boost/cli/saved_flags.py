"""The reading flags that a model was fitted with, as the defaults for later files.

A passed flag replaces the saved one, so a new --missing must list every marker. A saved --separator, --skip-rows or
--units-row applies only to a file whose start cannot be read without it, so that a tidier file loses no row.
"""

import argparse
import codecs
import sys
import warnings
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from torch_boost.cli.flags import as_flag, passed_file_flags, read_options
from torch_boost.io import ModelColumns, ReadOptions
from torch_boost.io.text import UNICODE, is_text_in

# These describe one file more than its data, and would take rows off a tidier one without an error.
LAYOUT = ("separator", "skip_rows", "units_row")
OTHER_MARK = {"decimal": "thousands", "thousands": "decimal"}


def options_for(path: Path, args: argparse.Namespace, saved: ReadOptions | None, columns: ModelColumns) -> ReadOptions:
    """Fill in the flags that `args` lacks from those `saved` in a model, and say which were taken."""
    options = read_options(args)
    if saved is None or args.no_saved_flags:
        return options

    inherited = _inherited_flags(saved, passed_file_flags(args))
    if "encoding" in inherited and not _needs_encoding(path, inherited["encoding"]):
        del inherited["encoding"]

    without_layout = {name: value for name, value in inherited.items() if name not in LAYOUT}
    if inherited != without_layout and _can_read_first_block(path, replace(options, **without_layout), columns):
        inherited = without_layout

    if inherited:
        flags = " ".join(_as_flags(name, value) for name, value in inherited.items())
        print(f"Reading {path} with the model's {flags} (--no-saved-flags leaves them out)", file=sys.stderr)
    return replace(options, **inherited)


def _inherited_flags(saved: ReadOptions, passed: dict[str, Any]) -> dict[str, Any]:
    """Return the `saved` options that are not defaults, and that no `passed` flag replaces or contradicts."""
    defaults = asdict(ReadOptions(known_marks=saved.known_marks, known_dates=saved.known_dates))  # which are no flag
    inherited = {}
    for name, value in asdict(saved).items():
        is_contradicted = name in OTHER_MARK and value == passed.get(OTHER_MARK[name])
        if value != defaults[name] and name not in passed and not is_contradicted:
            inherited[name] = value
    return inherited


def _needs_encoding(path: Path, saved: str) -> bool:
    """Say whether a saved encoding applies. It would garble a file that was since saved as Unicode, and shows it."""
    name = codecs.lookup(saved).name
    if name in ("utf-8", "utf-8-sig", "utf-16"):
        return False
    if name.startswith("utf") or not path.is_file():  # without a byte-order mark, nothing shows UTF-16
        return True
    return not any(is_text_in(path, encoding) for encoding in UNICODE)


def _can_read_first_block(path: Path, options: ReadOptions, columns: ModelColumns) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            next(columns.feature_blocks(path, options))
    except ValueError:
        return False
    return True


def _as_flags(name: str, value: Any) -> str:
    if isinstance(value, tuple | list):
        return " ".join(as_flag(name, [item]) for item in value)
    return as_flag(name, value)
