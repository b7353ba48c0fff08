"""Measure how well a saved model predicts labelled rows."""

import argparse
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.base import is_classifier

import torch_boost as tb
from torch_boost.analysis import measure
from torch_boost.cli.flags import DATA_HELP, add_file_flags, add_hardware_flags
from torch_boost.cli.saved_flags import options_for
from torch_boost.io import Features, ModelColumns

TARGET_HELP = "the column to compare with (default: as in training)"
FURTHER_LINES = {"log_loss": "log loss: {:.4f}", "auc": "AUC: {:.4f}", "pinball_loss": "pinball loss: {:.6g}"}


def add_arguments(parser: argparse.ArgumentParser, target_help: str = TARGET_HELP) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a file that fit --out or save() wrote")
    parser.add_argument("data", type=Path, metavar="DATA", help=DATA_HELP)
    parser.add_argument("--target", metavar="COLUMN", help=target_help)
    parser.add_argument("--no-saved-flags", action="store_true", help="read DATA without the flags that fit was given")
    add_file_flags(parser)
    add_hardware_flags(parser)


def read_labelled(model: Any, path: Path, args: argparse.Namespace) -> tuple[Features, pd.Series]:
    """Give the features and the target of a file, read as the arguments of `add_arguments` say."""
    columns = ModelColumns.of_model(model, args.target)
    return columns.read_labelled(path, options_for(path, args, model.read_options_, columns))


def load_labelled(args: argparse.Namespace) -> tuple[Any, Features, pd.Series]:
    """Give the model, the features and the target that the arguments of `add_arguments` name."""
    model = tb.load(args.model, device=args.device)
    return model, *read_labelled(model, args.data, args)


def run(args: argparse.Namespace) -> None:
    print(*describe_measures("test", *load_labelled(args)), sep="\n")


def describe_measures(rows_name: str, model: Any, X: Any, y: Any) -> list[str]:
    """Say how well a model does on labelled rows: a line for the error, and one for each further measure."""
    found, n_rows = measure(model, X, y), X.shape[0]
    if is_classifier(model):
        error = f"{found['error']:.2%} ({round(found['error'] * n_rows):,} of {n_rows:,} rows)"
    else:
        explained = f", R2 {found['r2']:.4f}" if "r2" in found else ""
        error = f"RMSE {found['rmse']:.6g}, MAE {found['mae']:.6g}{explained} ({n_rows:,} rows)"
    further = [f"{rows_name} {line.format(found[name])}" for name, line in FURTHER_LINES.items() if name in found]
    return [f"{rows_name} error: {error}", *further]
