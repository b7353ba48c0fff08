"""Run the experiment that a YAML file describes."""

import argparse
from pathlib import Path

from torch_boost.data.wording import worded_by


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("config", type=Path, metavar="CONFIG", help="a YAML file that names the data, the model and the trainer")
    add("--out", type=Path, metavar="DIR", help="a new or empty folder for the results")
    add("--resume", action="store_true", help="continue the run in DIR from its checkpoint")
    add("--dry-run", action="store_true", help="check the config and print it in full, without data or devices")
    parser.epilog = (
        "Override any key with --section.key VALUE, such as --model.n_estimators 500 or --trainer.devices 2."
    )


def run(args: argparse.Namespace) -> None:
    if args.out is None and not args.dry_run:
        raise ValueError("Name a folder for the results with --out DIR.")

    # Lightning takes seconds to import.
    from torch_boost.cli.experiment.setup import as_key
    from torch_boost.cli.experiment.training import run_experiment

    with worded_by(as_key):
        run_experiment(args)
