"""Measure a saved model's error on labelled rows."""

import argparse
from pathlib import Path
from typing import Any

import pandas as pd

import torch_boost as tb
from torch_boost.cli.flags import DATA_HELP, add_file_flags, add_hardware_flags, read_options, use_threads
from torch_boost.cli.scores import describe_error
from torch_boost.io import ModelColumns


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a file that fit --out or save() wrote")
    parser.add_argument("data", type=Path, metavar="DATA", help=DATA_HELP)
    parser.add_argument("--target", metavar="COLUMN", help="the column to compare with (default: as in training)")
    add_file_flags(parser)
    add_hardware_flags(parser)


def load_labelled(args: argparse.Namespace) -> tuple[Any, pd.DataFrame, pd.Series]:
    """Give the model, the features and the target that the arguments of `add_arguments` name."""
    use_threads(args)
    model = tb.load(args.model, device=args.device)
    return model, *ModelColumns.of_model(model, args.target).read_labelled(args.data, read_options(args))


def run(args: argparse.Namespace) -> None:
    print(f"test error: {describe_error(*load_labelled(args))}")
