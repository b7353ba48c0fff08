"""Measure a saved model's error on labelled rows."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

import torch_boost as tb
from torch_boost.cli.flags import DATA_HELP, add_file_flags, add_hardware_flags, read_options
from torch_boost.io import ModelColumns

TARGET_HELP = "the column to compare with (default: as in training)"


def add_arguments(parser: argparse.ArgumentParser, target_help: str = TARGET_HELP) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a file that fit --out or save() wrote")
    parser.add_argument("data", type=Path, metavar="DATA", help=DATA_HELP)
    parser.add_argument("--target", metavar="COLUMN", help=target_help)
    add_file_flags(parser)
    add_hardware_flags(parser)


def load_labelled(args: argparse.Namespace) -> tuple[Any, pd.DataFrame, pd.Series]:
    """Give the model, the features and the target that the arguments of `add_arguments` name."""
    model = tb.load(args.model, device=args.device)
    return model, *ModelColumns.of_model(model, args.target).read_labelled(args.data, read_options(args))


def run(args: argparse.Namespace) -> None:
    print(f"test error: {describe_error(*load_labelled(args))}")


def describe_error(model: Any, X: Any, y: Any) -> str:
    """Say how well a model does on labelled rows."""
    if not is_classifier(model):
        return _describe_residuals(model.predict(X), np.asarray(y, dtype=np.float64))
    # As objects, a text label among numeric classes is simply unequal.
    wrong = np.asarray(model.predict(X), dtype=object) != np.asarray(y, dtype=object)
    return f"{wrong.mean():.2%} ({wrong.sum():,} of {len(wrong):,} rows)"


def _describe_residuals(predicted: np.ndarray, y: np.ndarray) -> str:
    residuals = predicted - y
    squared = np.mean(residuals**2)
    explained = f", R2 {1 - squared / y.var():.4f}" if np.ptp(y) else ""
    return f"RMSE {np.sqrt(squared):.6g}, MAE {np.abs(residuals).mean():.6g}{explained} ({len(y):,} rows)"
