"""The options that say which tables and models to run, and where the figures go."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from experiments.benchmarks.accuracy.models import MODELS
from experiments.benchmarks.accuracy.tables import BUNDLED, TABLES, files_of

SOURCES = "experiments/benchmarks/accuracy/README.md"


class Selection(NamedTuple):
    tables: Sequence[str] = BUNDLED
    models: Sequence[str] = tuple(MODELS)
    data: Path | None = None
    figures: Path | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the part accuracy").add_argument
    add("--data", type=Path, metavar="DIR", help=f"the folder of public files; see {SOURCES}")
    add("--tables", nargs="+", choices=TABLES, help="by default all or, without --data, scikit-learn's two")
    add("--models", nargs="+", choices=MODELS, default=list(MODELS), help="by default all that are installed")
    add("--figures", type=Path, metavar="DIR", help="a folder for the two plots, and the results as a CSV file")


def read_selection(parser: argparse.ArgumentParser, options: argparse.Namespace) -> Selection:
    """Return what the `options` select. A missing file stops the program now, not after the other tables' fits."""
    tables = list(dict.fromkeys(options.tables or (TABLES if options.data else BUNDLED)))
    needed = [file for name in tables for file in files_of(name)]
    if needed and options.data is None:
        parser.error(f"--tables needs {', '.join(needed)}. Name their folder with --data")
    missing = [file for file in needed if not (options.data / file).is_file()]
    if missing:
        parser.error(f"{options.data} lacks {', '.join(missing)}. {SOURCES} says where they come from")
    if options.figures and options.figures.exists() and not options.figures.is_dir():
        parser.error(f"--figures {options.figures} is a file. Name a folder")
    return Selection(tables, [name for name in MODELS if name in options.models], options.data, options.figures)
