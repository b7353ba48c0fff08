"""Show runs side by side: the settings that differ and the held-out scores, best first."""

import argparse
from pathlib import Path

from torch_boost.cli.experiment.comparison import TABLE, compare


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folders", type=Path, nargs="+", metavar="DIR", help="the folder of a run, or of a sweep")
    add("--by", metavar="METRIC", help="such as val_auc or cv_auc (default: what the runs monitor, or the error)")
    add(
        "--out",
        type=Path,
        metavar="FILE",
        help=f"a CSV file; the plot goes beside it (default: {TABLE} in the sweep's folder, or else in this one)",
    )


def run(args: argparse.Namespace) -> None:
    compare(args.folders, args.by, args.out)
