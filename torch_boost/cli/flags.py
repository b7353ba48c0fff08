"""Flags that several subcommands share, and their checks."""

import argparse
import io
import os
import shlex
from collections.abc import Iterable
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import torch

from torch_boost.io.options import WHITESPACE, ReadOptions

DATA_HELP = "a table: delimited text such as CSV, an .xlsx workbook, .npy, LIBSVM, or Parquet files"
SEPARATOR_WORDS = {"tab": "\t", "\\t": "\t", "whitespace": WHITESPACE}
SEPARATOR_NAMES = {"\t": "tab", WHITESPACE: "whitespace"}


def natural_number(text: str, minimum: int = 0) -> int:
    if not text.isdecimal() or int(text) < minimum:
        raise argparse.ArgumentTypeError(f"expected a whole number from {minimum}, not {text!r}")
    return int(text)


positive_integer = partial(natural_number, minimum=1)


def add_file_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("file format").add_argument
    add("--no-header", action="store_true", help="there is no row of names; columns are numbered from 0")
    add("--separator", type=_separator, metavar="CHAR", help="a character, 'tab' or 'whitespace' (default: detected)")
    add("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ',' (default: detected)")
    add("--thousands", choices=[",", ".", " ", "'"], metavar="MARK", help="the thousands separator (default: detected)")
    add("--encoding", type=_encoding, metavar="NAME", help="such as cp1251 (default: UTF-8, UTF-16 or cp1252)")
    add("--skip-rows", type=natural_number, metavar="N", help="lines above the table (default: detected)")
    add("--units-row", action="store_true", help="skip the row of units under the header")
    add(
        "--missing",
        action="append",
        default=[],
        metavar="TEXT",
        help="a missing-value marker, such as --missing=-999; may be repeated",
    )
    add("--not-missing", action="append", default=[], metavar="TEXT", help="a marker such as NA that is a real value")
    add("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y (default: detected where unambiguous)")
    add("--first-index", type=int, choices=[0, 1], help="where a LIBSVM file's indices start (default: detected)")


def passed_file_flags(args: argparse.Namespace) -> dict[str, Any]:
    """Return the fields of `ReadOptions` that the command line sets."""
    names = [field.name for field in fields(ReadOptions) if field.name not in ("header", "known_marks", "known_dates")]
    values = {name: getattr(args, name) for name in names}
    values["missing"] = tuple(marker.strip() for marker in args.missing)
    values["not_missing"] = tuple(args.not_missing)

    passed = {name: value for name, value in values.items() if value or type(value) is int}  # 0 is a choice too
    if args.no_header:
        passed["header"] = False
    return passed


def read_options(args: argparse.Namespace) -> ReadOptions:
    if args.decimal and args.decimal == args.thousands:
        raise ValueError("--decimal and --thousands must be different marks.")
    return ReadOptions(**passed_file_flags(args))


def as_flag(name: str, value: Any = None) -> str:
    """Write an option of the reader or of an estimator as it is typed."""
    if name == "regression":
        return f"--task {'regression' if value else 'classification'}"
    if name == "categorical_features":
        return "--categorical"

    prefix = "--no-" if value is False else "--"
    flag = prefix + name.replace("_", "-")
    if value is None or isinstance(value, bool):
        return flag
    if name in ("decimal", "thousands", "date_format"):  # marks, which would be lost in a sentence without quotes
        return f"{flag} {value!r}"

    text = value[0] if isinstance(value, list) else SEPARATOR_NAMES.get(value, str(value))
    if name.endswith("missing") and text.startswith("-"):  # or argparse would take it for a flag
        return f"{flag}={shlex.quote(text)}"
    return f"{flag} {shlex.quote(text)}"


def one_line(message: object) -> str:
    """Write another library's error or warning as the command's own are written."""
    return " ".join(str(message).split())


def add_hardware_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("hardware").add_argument
    add("--device", type=_device, default="cpu", help="cpu, cuda, auto or any torch device (default: cpu)")
    add("--threads", type=positive_integer, metavar="N", help="CPU threads (default: as many as torch uses)")


def _device(text: str) -> str:
    if text == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    try:
        torch.zeros(1, device=text).item()
    except (RuntimeError, AssertionError, ImportError):
        raise argparse.ArgumentTypeError(f"torch cannot use the device {text!r} on this machine") from None
    return text


def _separator(text: str) -> str:
    separator = SEPARATOR_WORDS.get(text, text)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
        raise argparse.ArgumentTypeError(f"expected one ASCII character, 'tab' or 'whitespace', not {text!r}")
    return separator


def _encoding(text: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding=text)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a text encoding") from None
    return text


def check_destination(out: Path, inputs: Iterable[Path | None]) -> None:
    """Refuse an `--out` that cannot be written, or that is one of the `inputs`."""
    if out.exists():
        if not out.is_file():
            raise ValueError(f"--out {out} is a folder or a device. Name a file.")
        for source in inputs:
            if source is not None and source.exists() and out.samefile(source):
                raise ValueError(f"--out {out} would overwrite the input {source}. Name another file.")

    folder = out.resolve().parent
    if not folder.is_dir():
        raise ValueError(f"--out {out}: the folder {folder} does not exist.")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise ValueError(f"--out {out}: the folder {folder} is not writable.")
