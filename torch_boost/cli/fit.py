"""Train a model on a table."""

import argparse
import re
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from torch_boost.cli.evaluate import describe_metrics
from torch_boost.cli.flags import (
    DATA_HELP,
    LeftOut,
    add_file_flags,
    add_hardware_flags,
    check_destination,
    read_options,
)
from torch_boost.cli.model.build import build_estimator
from torch_boost.cli.model.flags import add_model_flags
from torch_boost.cli.model.from_flags import check_model_flags, describe_model
from torch_boost.data.containers import take_rows
from torch_boost.estimators.base import record_file
from torch_boost.estimators.validation import validation_mask
from torch_boost.io import Labelled, TrainingTable, read_training_table

IS_REGRESSION = {"auto": None, "classification": False, "regression": True}
COLUMN_ROLES = ("ignore", "categorical", "weight", "offset")
NUMBER = r"[-+]?\d*[.,]?\d+%?"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help=DATA_HELP)
    add("--target", metavar="COLUMN", help="the column to predict; only a LIBSVM file needs none")
    add("--task", choices=IS_REGRESSION, default="auto", help="default: auto, which infers it from the target")
    add("--test", type=Path, metavar="FILE", help="a test set to report the metrics on")
    add("--validation", type=Path, metavar="FILE", help="a validation set, or a fraction to hold out, such as 0.2")
    add("--out", type=Path, metavar="MODEL", help="where to save the model, such as model.safetensors")
    add("--weight", metavar="COLUMN", help="a column of sample weights")
    add("--offset", metavar="COLUMN", help="a column that gradient-boosting adds to the raw scores")
    add("--ignore", action="append", default=[], metavar="COLUMNS", help="columns to leave out, comma-separated")
    add("--categorical", action="append", default=[], metavar="COLUMNS", help="columns to read as categories")
    add_model_flags(parser)
    add_file_flags(parser)
    add_hardware_flags(parser)


def run(args: argparse.Namespace) -> None:
    _interpret_validation(args)
    check_model_flags(args)
    if args.out:
        check_destination(args.out, [args.data, args.test, args.validation])

    options = read_options(args)
    roles = {name: getattr(args, name) for name in COLUMN_ROLES}
    table = read_training_table(args.data, args.target, options, regression=IS_REGRESSION[args.task], **roles)
    print(table.describe(), file=sys.stderr)
    model = build_estimator(describe_model(args, table))

    # Every file is read before training, so that a mistake in one costs no work.
    columns = table.columns()
    paths = {"validation": args.validation, "test": args.test}
    held_out = {name: columns.read_labelled(path, options) for name, path in paths.items() if path}

    start = time.perf_counter()
    model.fit(table.X, table.y, **_fit_arguments(table, held_out.get("validation")))
    seconds = time.perf_counter() - start
    print(_describe_training(model, args), file=sys.stderr)
    if isinstance(args.model, LeftOut):
        print("That is the default model. --model gradient-boosting is often more accurate.", file=sys.stderr)

    if args.out:
        record_file(model, [*table.kinds], options, columns.offset)
        model.save(args.out)
        print(f"Saved {args.out}", file=sys.stderr)

    _print_metrics(model, _split_as_in_fit(model, table) | held_out, args.scoring, table.regression)
    print(f"fit time: {seconds:.2f} s")


def _interpret_validation(args: argparse.Namespace) -> None:
    """Move a `--validation` that is a number, and no file's name, to `args.validation_fraction`."""
    if args.validation and args.validation_fraction:
        raise ValueError("--validation and --validation-fraction both choose the validation set. Leave one out.")

    text = str(args.validation)
    if not re.fullmatch(NUMBER, text) or args.validation.exists():
        return
    if text.endswith("%") or "," in text or not 0 < float(text) < 1:
        raise ValueError(f"--validation {text} is neither a file nor a fraction between 0 and 1, such as 0.2.")
    args.validation = None
    args.validation_fraction = float(text)


def _fit_arguments(table: TrainingTable, validation: Labelled | None) -> dict[str, Any]:
    arguments: dict[str, Any] = {"sample_weight": table.weights, "offset": table.offset}
    if validation:
        arguments |= {"X_val": validation.X, "y_val": validation.y, "offset_val": validation.offset}
    return {name: value for name, value in arguments.items() if value is not None}


def _describe_training(model: Any, args: argparse.Namespace) -> str:
    summary = f"Trained {args.model} with the {model.backend_} back end on {args.device}"
    if hasattr(model, "stop_reason_"):
        summary += f": {len(model.loss_curve_):,} rounds, stop reason: {model.stop_reason_}"
        if model.best_iteration_:
            summary += f", best round: {model.best_iteration_:,}"
    elif hasattr(model, "n_estimators"):
        summary += f": {model.n_estimators:,} trees"
    elif hasattr(model, "get_depth"):
        summary += f": depth {model.get_depth()}, {model.get_n_leaves():,} leaves"
    return summary


def _split_as_in_fit(model: Any, table: TrainingTable) -> dict[str, Labelled]:
    """Return the table's training rows and, if the model held some out, its validation rows."""
    rows = Labelled(table.X, table.y, table.offset)
    if getattr(model, "validation_fraction", None) is None:
        return {"training": rows}
    is_held_out = validation_mask(model, table.y, table.weights)
    return {"training": _select(rows, ~is_held_out), "validation": _select(rows, is_held_out)}


def _select(rows: Labelled, mask: np.ndarray) -> Labelled:
    indices = np.flatnonzero(mask)
    offset = None if rows.offset is None else take_rows(rows.offset, indices)
    return Labelled(take_rows(rows.X, indices), take_rows(rows.y, indices), offset)


def _print_metrics(model: Any, splits: dict[str, Labelled], scoring: str | None, regression: bool) -> None:
    for name, rows in splits.items():
        print(*describe_metrics(name, model, *rows), sep="\n")
        if name == "validation" and scoring and len(model.loss_curve_):
            last_round = len(model.loss_curve_) - 1  # early stopping has also scored the rounds that it dropped
            print(f"validation {scoring}: {model.validation_scores_[last_round]:.6g}")

    if hasattr(model, "oob_score_"):
        score = model.oob_score_
        print(f"out-of-bag R2: {score:.4f}" if regression else f"out-of-bag error: {1 - score:.2%}")
