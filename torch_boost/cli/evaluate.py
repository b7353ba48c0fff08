"""Evaluate a saved model on labelled rows."""

import argparse
from pathlib import Path
from typing import Any

from sklearn.base import is_classifier

from torch_boost.analysis import measure
from torch_boost.cli.flags import DATA_HELP, add_file_flags, add_hardware_flags
from torch_boost.cli.offsets import OffsetSource
from torch_boost.cli.saved_flags import options_for
from torch_boost.importers.files import load_any
from torch_boost.io import Labelled

MODEL_HELP = "a file that fit --out or save() wrote, or a model file of XGBoost or LightGBM"
TARGET_HELP = "the target column (default: as in training)"
METRIC_FORMATS = {
    "log_loss": "log loss: {:.4f}",
    "auc": "AUC: {:.4f}",
    "pinball_loss": "pinball loss: {:.6g}",
    "deviance": "deviance: {:.6g}",
    "negative_log_likelihood": "negative log-likelihood: {:.6g}",
}


def add_arguments(parser: argparse.ArgumentParser, target_help: str = TARGET_HELP) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("data", type=Path, metavar="DATA", help=DATA_HELP)
    parser.add_argument("--target", metavar="COLUMN", help=target_help)
    parser.add_argument("--offset", metavar="COLUMN", help="added to the raw scores, or none (default: as in training)")
    parser.add_argument("--no-saved-flags", action="store_true", help="read DATA without the flags that fit was given")
    add_file_flags(parser)
    add_hardware_flags(parser)


def read_labelled(model: Any, path: Path, args: argparse.Namespace, *, stream: bool = False) -> Labelled:
    """Read a file for a model, under the arguments of `add_arguments`. With `stream`, a folder stays on disk."""
    offsets = OffsetSource(model, args.offset)
    columns = offsets.columns(args.target)
    options = options_for(path, args, model.read_options_, columns)
    rows = columns.read_labelled(path, options, stream=stream and args.offset is None)  # --offset changes X
    offsets.check_scorable(rows)
    return offsets.for_model(rows)


def run(args: argparse.Namespace) -> None:
    model = load_any(args.model, args.device)
    rows = read_labelled(model, args.data, args, stream=True)
    print(*describe_metrics("test", model, *rows), sep="\n")


def describe_metrics(split: str, model: Any, X: Any, y: Any, offset: Any = None, weights: Any = None) -> list[str]:
    """Return a line for the error on the rows called `split`, and one for each further metric."""
    metrics = measure(model, X, y, weights, offset=offset)
    n_rows = X.shape[0]
    rows = f"{n_rows:,} rows" if weights is None else f"{n_rows:,} weighted rows"
    if is_classifier(model):
        if weights is None:
            n_wrong = round(metrics["error"] * n_rows)
            rows = f"{n_wrong:,} of {rows}"
        error = f"{metrics['error']:.2%} ({rows})"
    else:
        r2 = f", R2 {metrics['r2']:.4f}" if "r2" in metrics else ""
        error = f"RMSE {metrics['rmse']:.6g}, MAE {metrics['mae']:.6g}{r2} ({rows})"

    lines = [f"{split} error: {error}"]
    for name, template in METRIC_FORMATS.items():
        if name in metrics:
            lines.append(f"{split} {template.format(metrics[name])}")
    return lines
