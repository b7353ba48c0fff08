"""Measure how well a saved model predicts labelled rows."""

import argparse
from dataclasses import replace
from inspect import signature
from pathlib import Path
from typing import Any

from sklearn.base import is_classifier

import torch_boost as tb
from torch_boost.analysis import measure
from torch_boost.cli.flags import DATA_HELP, add_file_flags, add_hardware_flags
from torch_boost.cli.saved_flags import options_for
from torch_boost.io import Labelled, ModelColumns

TARGET_HELP = "the column to compare with (default: as in training)"
FURTHER_LINES = {"log_loss": "log loss: {:.4f}", "auc": "AUC: {:.4f}", "pinball_loss": "pinball loss: {:.6g}"}


def add_arguments(parser: argparse.ArgumentParser, target_help: str = TARGET_HELP) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a file that fit --out or save() wrote")
    parser.add_argument("data", type=Path, metavar="DATA", help=DATA_HELP)
    parser.add_argument("--target", metavar="COLUMN", help=target_help)
    parser.add_argument("--offset", metavar="COLUMN", help="added to the raw scores, or none (default: as in training)")
    parser.add_argument("--no-saved-flags", action="store_true", help="read DATA without the flags that fit was given")
    add_file_flags(parser)
    add_hardware_flags(parser)


def model_columns(model: Any, args: argparse.Namespace) -> ModelColumns:
    """Give the columns to read for a model, under the arguments of `add_arguments`."""
    columns = ModelColumns.of_model(model, args.target)
    if args.offset is None:
        return columns
    if "offset" not in signature(model.predict).parameters:
        raise ValueError(f"--offset applies only to gradient boosting, not to this {type(model).__name__}.")
    return replace(columns, offset=None if args.offset == "none" else args.offset)


def read_labelled(model: Any, path: Path, args: argparse.Namespace) -> Labelled:
    """Read a file for a model, under the arguments of `add_arguments`."""
    columns = model_columns(model, args)
    return columns.read_labelled(path, options_for(path, args, model.read_options_, columns))


def run(args: argparse.Namespace) -> None:
    model = tb.load(args.model, device=args.device)
    print(*describe_measures("test", model, *read_labelled(model, args.data, args)), sep="\n")


def describe_measures(rows_name: str, model: Any, X: Any, y: Any, offset: Any = None) -> list[str]:
    """Say how well a model does on labelled rows: a line for the error, and one for each further measure."""
    found = measure(model, X, y, offset=offset)
    n_rows = X.shape[0]
    if is_classifier(model):
        error = f"{found['error']:.2%} ({round(found['error'] * n_rows):,} of {n_rows:,} rows)"
    else:
        explained = f", R2 {found['r2']:.4f}" if "r2" in found else ""
        error = f"RMSE {found['rmse']:.6g}, MAE {found['mae']:.6g}{explained} ({n_rows:,} rows)"
    further = [f"{rows_name} {line.format(found[name])}" for name, line in FURTHER_LINES.items() if name in found]
    return [f"{rows_name} error: {error}", *further]
