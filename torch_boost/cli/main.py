"""The `torch-boost` command: choose a subcommand, and turn a user's mistakes into one message."""

import argparse
import io
import itertools
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import torch

from torch_boost import __version__
from torch_boost.cli import compare, demo, evaluate, fit, predict, report, run, sweep
from torch_boost.cli.flags import as_flag, one_line
from torch_boost.data.wording import worded_by
from torch_boost.io.names import suggestion

COMMANDS = {
    "demo": demo,
    "fit": fit,
    "predict": predict,
    "evaluate": evaluate,
    "report": report,
    "run": run,
    "sweep": sweep,
    "compare": compare,
}
TAKE_OVERRIDES = ("run", "sweep")  # for these, any `--key VALUE` that is not exactly a flag overrides the config
# What a shell reports for a program ended by SIGINT and by SIGPIPE.
INTERRUPTED = 130
PIPE_CLOSED = 141
MIN_TYPO_SIMILARITY = 0.75  # above the usual, since any two flags share their dashes


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if not message.endswith((".", "?")):
            message += "."
        self.exit(2, f"error: {message} See '{self.prog} --help'.\n")

    def flags(self) -> list[str]:
        return ["--help", *re.findall(r"--[\w-]+", self.format_usage())]

    def suggest_flag(self, word: str) -> str:
        """Return a sentence that offers the flag that `word` may be a typo for, or else nothing."""
        return suggestion(word.partition("=")[0], self.flags(), MIN_TYPO_SIMILARITY)

    def refuse(self, words: Sequence[str]) -> NoReturn:
        self.error(f"unrecognized arguments: {' '.join(words)}.{self.suggest_flag(words[0])}")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand, and return its exit status."""
    args = parse_arguments(argv)
    if getattr(args, "threads", None):
        torch.set_num_threads(args.threads)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")

    try:
        with worded_by(as_flag), _warnings_as_lines():
            COMMANDS[args.command].run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes stdout again on exit, and would complain there.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return INTERRUPTED
    except (ValueError, TypeError, MemoryError, OSError) as error:
        print(f"error: {_explain(error)}", file=sys.stderr)
        return 1
    return 0


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    """Parse a command line. The words that override a config's keys become `args.overrides`."""
    words = list(sys.argv[1:] if argv is None else argv)
    parser, subparsers = _build_parsers()

    overrides: list[str] = []
    if words and words[0] in TAKE_OVERRIDES:
        # They are taken out first, or argparse would mistake their values for positional arguments.
        words, overrides = _split_overrides(words, subparsers[words[0]])

    args, unknown = parser.parse_known_args(words)
    if unknown:
        subparsers[args.command].refuse(unknown)
    args.overrides = overrides
    return args


def _build_parsers() -> tuple[Parser, dict[str, Parser]]:
    """Return the program's parser, and each subcommand's."""
    parser = Parser(prog="torch-boost", description="Train tree ensembles on tables, and predict with them.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    subcommands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        # An abbreviation that works today would break when a later flag shares its start.
        subparser = subcommands.add_parser(name, help=command.__doc__, description=command.__doc__, allow_abbrev=False)
        command.add_arguments(subparser)
    return parser, subcommands.choices


def _split_overrides(words: list[str], parser: Parser) -> tuple[list[str], list[str]]:
    """Return the words that are for `parser`, and those that are for the config."""
    flags = parser.flags()
    for_parser = []
    overrides = []
    remaining = iter(words)
    for word in remaining:
        name, has_value, _ = word.partition("=")
        if name in flags or not re.match(r"--\w", name):
            for_parser.append(word)
            continue
        if "." not in name and parser.suggest_flag(name):  # a clearer error than the config's for an unknown key
            parser.refuse([word])

        overrides.append(word)
        if not has_value:
            overrides.extend(itertools.islice(remaining, 1))
    return for_parser, overrides


@contextmanager
def _warnings_as_lines() -> Iterator[None]:
    """Print each warning as one line, and only once, since each block of a file may repeat it."""
    shown = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        text = one_line(message)
        if text not in shown:
            shown.add(text)
            print(f"warning: {text}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, MemoryError):
        return str(error) or "Out of memory."
    return str(error) or type(error).__name__
