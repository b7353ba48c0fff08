"""Run a config once for each combination of the values that it lists, and compare the runs."""

import argparse
from pathlib import Path

from torch_boost.data.wording import worded_by


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("config", type=Path, metavar="CONFIG", help="a config of a run, with a section sweep that lists values by key")
    add("--out", type=Path, metavar="DIR", help="a new or empty folder, which gets a folder for each run")
    add("--draws", type=int, metavar="N", help="random search: try N combinations, not the whole grid")
    add("--resume", action="store_true", help="continue the sweep in DIR, and keep its finished runs")
    add("--dry-run", action="store_true", help="check and list the runs, without data or devices")
    parser.epilog = (
        "Set any key for all runs with --section.key VALUE, such as --data.train customers.csv. List values to try "
        "with --sweep.section.key, such as --sweep.model.max_depth '[3, 6]'."
    )


def run(args: argparse.Namespace) -> None:
    if args.out is None and not args.dry_run:
        raise ValueError("Name a folder for the results with --out DIR.")

    # Lightning takes seconds to import.
    from torch_boost.cli.experiment.setup import as_key
    from torch_boost.cli.experiment.sweep import run_sweep

    with worded_by(as_key):
        run_sweep(args)
