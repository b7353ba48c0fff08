"""Train a model on a table."""

import argparse
import re
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from torch_boost.cli.evaluate import describe_measures
from torch_boost.cli.fit_flags import add_model_flags
from torch_boost.cli.fit_models import build_model, check_model_flags
from torch_boost.cli.flags import (
    DATA_HELP,
    LeftOut,
    add_file_flags,
    add_hardware_flags,
    check_destination,
    read_options,
)
from torch_boost.data.containers import take_rows
from torch_boost.estimators.base import record_file
from torch_boost.estimators.boosting import validation_mask
from torch_boost.io import Labelled, TrainingTable, read_training_table

TASKS = {"auto": None, "classification": False, "regression": True}
ROLES = ("ignore", "categorical", "weight", "offset")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help=DATA_HELP)
    add("--target", metavar="COLUMN", help="the column to predict; only a LIBSVM file needs none")
    add("--task", choices=TASKS, default="auto", help="whether the target holds classes or values (default: auto)")
    add("--test", type=Path, metavar="FILE", help="labelled rows to report the error on")
    add(
        "--validation",
        type=Path,
        metavar="FILE",
        help="labelled rows to watch while training, or a share of DATA's, such as 0.2",
    )
    add("--out", type=Path, metavar="MODEL", help="where to save the model, such as model.safetensors")
    add("--weight", metavar="COLUMN", help="a column of row weights")
    add("--offset", metavar="COLUMN", help="a column that gradient-boosting adds to the raw scores")
    add("--ignore", action="append", default=[], metavar="COLUMNS", help="columns to leave out, comma-separated")
    add("--categorical", action="append", default=[], metavar="COLUMNS", help="columns to read as categories")
    add_model_flags(parser)
    add_file_flags(parser)
    add_hardware_flags(parser)


def run(args: argparse.Namespace) -> None:
    _settle_validation(args)
    check_model_flags(args)
    if args.out:
        check_destination(args.out, [args.data, args.test, args.validation])
    options = read_options(args)
    roles = {name: getattr(args, name) for name in ROLES}
    table = read_training_table(args.data, args.target, options, regression=TASKS[args.task], **roles)
    print(table.describe(), file=sys.stderr)
    model = build_model(args, table)
    # Every file is read before training, so that a mistake in one costs no work.
    columns = table.columns()
    others = {"validation": args.validation, "test": args.test}
    held_out = {name: columns.read_labelled(path, options) for name, path in others.items() if path}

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

    for name, rows in (_own_rows(model, table) | held_out).items():
        print(*describe_measures(name, model, *rows), sep="\n")
        if name == "validation" and args.scoring and len(model.loss_curve_):
            print(f"validation {args.scoring}: {model.validation_scores_[len(model.loss_curve_) - 1]:.6g}")
    if hasattr(model, "oob_score_"):
        score = model.oob_score_
        print(f"out-of-bag R2: {score:.4f}" if table.regression else f"out-of-bag error: {1 - score:.2%}")
    print(f"fit time: {seconds:.2f} s")


def _settle_validation(args: argparse.Namespace) -> None:
    """Take a `--validation` that is a number, and no file's name, as the share to hold out."""
    if args.validation and args.validation_fraction:
        raise ValueError("--validation and --validation-fraction both choose the rows to watch. Leave one out.")
    if re.fullmatch(r"[-+]?\d*[.,]?\d+%?", text := str(args.validation)) and not args.validation.exists():
        if text.endswith("%") or "," in text or not 0 < float(text) < 1:
            raise ValueError(f"--validation {text} is neither a file nor a share between 0 and 1, such as 0.2.")
        args.validation = None
        args.validation_fraction = float(text)


def _fit_arguments(table: TrainingTable, watched: Labelled | None) -> dict[str, Any]:
    arguments: dict[str, Any] = {"sample_weight": table.weights, "offset": table.offset}
    if watched:
        arguments |= {"X_val": watched.X, "y_val": watched.y, "offset_val": watched.offset}
    return {name: value for name, value in arguments.items() if value is not None}


def _own_rows(model: Any, table: TrainingTable) -> dict[str, Labelled]:
    """Give the table's rows by the part that they had in the fit."""
    whole = Labelled(table.X, table.y, table.offset)
    if getattr(model, "validation_fraction", None) is None:
        return {"training": whole}
    held_out = validation_mask(model, table.X, table.y, table.weights)
    return {
        name: Labelled._make(None if column is None else take_rows(column, np.flatnonzero(chosen)) for column in whole)
        for name, chosen in {"training": ~held_out, "validation": held_out}.items()
    }


def _describe_training(model: Any, args: argparse.Namespace) -> str:
    summary = f"Trained {args.model} with the {model.backend_} back end on {args.device}"
    if hasattr(model, "stop_reason_"):
        summary += f": {len(model.loss_curve_):,} rounds, stop reason: {model.stop_reason_}"
        summary += f", best round: {model.best_iteration_:,}" if model.best_iteration_ else ""
    elif hasattr(model, "n_estimators"):
        summary += f": {model.n_estimators:,} trees"
    elif hasattr(model, "get_depth"):
        summary += f": depth {model.get_depth()}, {model.get_n_leaves():,} leaves"
    return summary
