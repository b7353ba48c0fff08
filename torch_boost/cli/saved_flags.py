"""The reading flags that a model was fitted with, as the defaults for later files."""

import argparse
import sys
import warnings
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from torch_boost.cli.flags import as_flag, given_file_flags, read_options
from torch_boost.io import ModelColumns, ReadOptions

# These describe one file more than its data, and would take rows off a tidier one without an error.
LAYOUT = ("separator", "skip_rows", "units_row")
OTHER_MARK = {"decimal": "thousands", "thousands": "decimal"}


def options_for(path: Path, args: argparse.Namespace, saved: ReadOptions | None, columns: ModelColumns) -> ReadOptions:
    """Fill in the flags that `args` lacks from those `saved` in a model, and say which were taken."""
    options = read_options(args)
    given = given_file_flags(args)
    usual = asdict(ReadOptions())
    if saved is None or args.no_saved_flags:
        return options
    taken = {
        name: value
        for name, value in asdict(saved).items()
        if value != usual[name] and name not in given and value != given.get(OTHER_MARK.get(name, ""))
    }
    without_layout = {name: value for name, value in taken.items() if name not in LAYOUT}
    if taken != without_layout and _starts_well(path, replace(options, **without_layout), columns):
        taken = without_layout
    if taken:
        flags = " ".join(flag for name, value in taken.items() for flag in _as_flags(name, value))
        print(f"Reading {path} with the model's {flags} (--no-saved-flags leaves them out)", file=sys.stderr)
    return replace(options, **taken)


def _starts_well(path: Path, options: ReadOptions, columns: ModelColumns) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            next(columns.feature_blocks(path, options))
    except ValueError:
        return False
    return True


def _as_flags(name: str, value: Any) -> list[str]:
    return [as_flag(name, [item]) for item in value] if isinstance(value, tuple | list) else [as_flag(name, value)]
