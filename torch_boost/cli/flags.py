"""Flags that several subcommands share."""

import argparse
import io

import torch

from torch_boost.io import ReadOptions

DATA_HELP = "a table: delimited text such as CSV, Parquet, .npy or LIBSVM"
SEPARATOR_WORDS = {"tab": "\t", "\\t": "\t", "whitespace": " "}


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1, not {text!r}")
    return int(text)


def add_file_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("how the files are written").add_argument
    add("--no-header", action="store_true", help="there is no row of names; columns are numbered from 0")
    add("--separator", type=_separator, metavar="CHAR", help="a character, 'tab' or 'whitespace' (default: detected)")
    add("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ',' (default: detected)")
    add("--thousands", choices=[",", ".", " ", "'"], metavar="MARK", help="the mark that groups digits")
    add("--encoding", type=_encoding, default="utf-8", metavar="NAME", help="such as cp1252 (default: utf-8)")
    add("--skip-rows", type=count_from_zero, metavar="N", help="lines above the table (default: detected)")
    add("--units-row", action="store_true", help="pass over the row under the header")
    add("--missing", action="append", default=[], metavar="TEXT", help="also means missing; may be repeated")
    add("--not-missing", action="append", default=[], metavar="TEXT", help="a marker such as NA that is a real value")
    add("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y (default: detected where unambiguous)")


def read_options(args: argparse.Namespace) -> ReadOptions:
    if args.decimal and args.decimal == args.thousands:
        raise ValueError("--decimal and --thousands must be different marks.")
    return ReadOptions(
        separator=args.separator,
        decimal=args.decimal,
        thousands=args.thousands,
        encoding=args.encoding,
        header=not args.no_header,
        skip_rows=args.skip_rows,
        units_row=args.units_row,
        missing=tuple(marker.strip() for marker in args.missing),
        not_missing=tuple(args.not_missing),
        date_format=args.date_format,
    )


def add_hardware_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("hardware").add_argument
    add("--device", type=_device, default="cpu", help="cpu, cuda, auto or any torch device (default: cpu)")
    add("--threads", type=positive_integer, metavar="N", help="CPU threads (default: as many as torch uses)")


def use_threads(args: argparse.Namespace) -> None:
    if args.threads:
        torch.set_num_threads(args.threads)


def _device(text: str) -> str:
    if text == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    try:
        torch.zeros(1, device=text).item()
    except (RuntimeError, AssertionError, ImportError):
        raise argparse.ArgumentTypeError(f"torch cannot use the device {text!r} on this machine") from None
    return text


def count_from_zero(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number from 0, not {text!r}")
    return int(text)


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
