"""The `torch-boost` command: choose a subcommand, and turn a user's mistakes into one message."""

import argparse
import io
import itertools
import os
import re
import sys
import warnings
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from typing import NoReturn

import torch

from torch_boost.cli import compare, demo, evaluate, fit, predict, report, run, sweep
from torch_boost.cli.flags import as_flag, one_line
from torch_boost.io.names import suggestion
from torch_boost.io.options import worded_by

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
# What a shell reports for a program ended by SIGINT and by SIGPIPE.
INTERRUPTED = 130
PIPE_CLOSED = 141
ALIKE = 0.75  # the least likeness of a mistyped flag; any two share their dashes


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}{'' if message.endswith(('.', '?')) else '.'} See '{self.prog} --help'.\n")

    def refuse(self, words: Sequence[str]) -> NoReturn:
        """Say that a subcommand does not take `words`, and which of its flags may have been meant."""
        flags = re.findall(r"--[\w-]+", self.format_usage())
        self.error(f"unrecognized arguments: {' '.join(words)}.{suggestion(words[0].partition('=')[0], flags, ALIKE)}")


def build_parser() -> Parser:
    parser = Parser(prog="torch-boost", description="Train exact ensembles on tables, and predict with them.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {version('torch-boost')}")
    subcommands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        # An abbreviation that works today would break when a later flag shares its start.
        subparser = subcommands.add_parser(name, help=command.__doc__, description=command.__doc__, allow_abbrev=False)
        command.add_arguments(subparser)
        subparser.set_defaults(subcommand=command, refuse=subparser.refuse)
    return parser


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    """Parse a command line. A command that lists its `OWN_FLAGS` gets any other `--key VALUE` as `args.overrides`."""
    words = list(sys.argv[1:] if argv is None else argv)
    own_flags = getattr(COMMANDS.get(words[0]), "OWN_FLAGS", ()) if words else ()
    # Overrides are taken out first, or argparse would mistake their values for positional arguments.
    own = []
    overrides = []
    remaining = iter(words)
    for word in remaining:
        name = word.partition("=")[0]
        if own_flags and re.match(r"--\w", word) and ("." in name or not suggestion(name, own_flags, ALIKE)):
            overrides += [word] if "=" in word else [word, *itertools.islice(remaining, 1)]
        else:
            own.append(word)
    args, unknown = build_parser().parse_known_args(own)
    if unknown:
        args.refuse(unknown)
    args.overrides = overrides
    return args


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand, and give its exit status."""
    args = parse_arguments(argv)
    if getattr(args, "threads", None):
        torch.set_num_threads(args.threads)
    warn_once = cache(lambda text: print(f"warning: {text}", file=sys.stderr))  # each block of a file may repeat one
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        with worded_by(as_flag), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: warn_once(one_line(message))
            args.subcommand.run(args)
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


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error) or ("Out of memory." if isinstance(error, MemoryError) else type(error).__name__)
