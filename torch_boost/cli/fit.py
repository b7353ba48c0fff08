"""Train a model on a table."""

import argparse
import re
import sys
import time
from pathlib import Path
from typing import Any

from torch_boost.analysis.measures import LOSS_MEASURES
from torch_boost.cli.evaluate import describe_metrics
from torch_boost.cli.fit_rows import read_validation, split_as_in_fit
from torch_boost.cli.flags import DATA_HELP, add_file_flags, add_hardware_flags, check_destination, read_options
from torch_boost.cli.model.build import build_estimator
from torch_boost.cli.model.flags import add_model_flags
from torch_boost.cli.model.from_flags import check_model_flags, describe_model
from torch_boost.estimators.base import record_file
from torch_boost.estimators.task import LabelledRows
from torch_boost.estimators.validation import validation_weights
from torch_boost.io import read_training_table
from torch_boost.io.row_columns import read_groups

IS_REGRESSION = {"auto": None, "classification": False, "regression": True}
COLUMN_ROLES = ("ignore", "categorical", "weight", "offset")
NUMBER = r"[-+]?\d*[.,]?\d+%?"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help=DATA_HELP)
    add(
        "--target",
        metavar="COLUMN",
        help="the column to predict: a name, or a number from 0; -1 is the last. LIBSVM needs none",
    )
    add("--task", choices=IS_REGRESSION, default="auto", help="default: auto, which infers it from the target")
    add("--test", type=Path, metavar="FILE", help="a test set to report the metrics on")
    add("--validation", type=Path, metavar="FILE", help="a validation set, or a fraction to hold out, such as 0.2")
    add("--out", type=Path, metavar="MODEL", help="where to save the model, such as model.safetensors")
    add("--weight", metavar="COLUMN", help="a column of sample weights, which is not a feature")
    add("--groups", metavar="COLUMN", help="rows with the same value, such as a patient's, are held out together")
    add(
        "--offset",
        metavar="COLUMN",
        help="a column that gradient-boosting adds to the raw scores, such as the logarithm of an exposure",
    )
    add("--ignore", action="append", default=[], metavar="COLUMNS", help="columns to leave out, comma-separated")
    add("--categorical", action="append", default=[], metavar="COLUMNS", help="columns to read as categories")
    add_model_flags(parser)
    add_file_flags(parser)
    add_hardware_flags(parser)


def run(args: argparse.Namespace) -> None:
    _interpret_validation(args)
    if args.groups and args.groups == args.target:
        raise ValueError(f"Column {args.groups!r} is the --target, so it cannot also be the --groups.")
    check_model_flags(args)
    if args.out:
        check_destination(args.out, [args.data, args.test, args.validation])

    options = read_options(args)
    roles = {name: getattr(args, name) for name in COLUMN_ROLES}
    if args.groups:
        roles["ignore"] = [*args.ignore, args.groups]
    regression = IS_REGRESSION[args.task]
    table = read_training_table(args.data, args.target, options, regression=regression, stream=True, **roles)
    print(table.describe(), file=sys.stderr)
    model = build_estimator(describe_model(args, table))

    # Every file is read before training, so that a mistake in one costs no work.
    columns = table.columns()
    groups = read_groups(table, args.groups) if args.groups else None
    rows = LabelledRows(table.X, table.y, table.weights, groups=groups)
    validation = read_validation(args.validation, options, table, groups) if args.validation else None
    test = columns.read_labelled(args.test, options, stream=True) if args.test else None

    start = time.perf_counter()
    model.fit(table.X, table.y, **_fit_arguments(rows, validation))
    seconds = time.perf_counter() - start
    print(_describe_training(model, args), file=sys.stderr)

    if args.out:
        record_file(model, [*table.kinds], columns.completed(options))
        model.save(args.out)
        print(f"Saved {args.out}", file=sys.stderr)

    training = rows
    if args.validation_fraction:
        training, validation = split_as_in_fit(model, rows)
    print(*describe_metrics("training", model, training.X, training.y), sep="\n")
    if validation is not None:
        print(*_describe_validation(model, training, validation, args), sep="\n")
    if test is not None:
        print(*describe_metrics("test", model, *test), sep="\n")
    if hasattr(model, "oob_score_"):
        score = model.oob_score_
        print(f"out-of-bag R2: {score:.4f}" if table.regression else f"out-of-bag error: {1 - score:.2%}")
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


def _fit_arguments(rows: LabelledRows, validation: LabelledRows | None) -> dict[str, Any]:
    arguments: dict[str, Any] = {"sample_weight": rows.sample_weight, "groups": rows.groups}
    if validation is not None:
        arguments |= {"X_val": validation.X, "y_val": validation.y}
        arguments |= {"sample_weight_val": validation.sample_weight}
    return {name: value for name, value in arguments.items() if value is not None}


def _describe_training(model: Any, args: argparse.Namespace) -> str:
    summary = f"Trained {args.model} with the {model.backend_} back end on {args.device}"
    if hasattr(model, "stop_reason_"):
        summary += f": {len(model.loss_curve_):,} rounds, stop reason: {model.stop_reason_}"
        if model.best_iteration_:
            summary += f", best round: {model.best_iteration_:,}"
    elif hasattr(model, "leaderboard_"):
        summary += "\n" + model.leaderboard_.reset_index().to_string(index=False, float_format="{:.4g}".format)
    elif hasattr(model, "n_estimators"):
        summary += f": {model.n_estimators:,} trees"
    elif hasattr(model, "get_depth"):
        summary += f": depth {model.get_depth()}, {model.get_n_leaves():,} leaves"
    return summary


def _describe_validation(
    model: Any, training: LabelledRows, validation: LabelledRows, args: argparse.Namespace
) -> list[str]:
    """Return the metrics of the validation rows under their weights in the fit, and whatever else that measured."""
    weights = validation_weights(model, training, validation)
    lines = describe_metrics("validation", model, validation.X, validation.y, weights=weights)
    last_round = len(model.loss_curve_) - 1  # early stopping has also scored the rounds that it dropped
    if last_round < 0:
        return lines

    if args.model == "gradient-boosting":
        # Its loss leaves out the labels that training did not see, which the metrics count as mistakes.
        has_unseen_labels = hasattr(model, "classes_") and not validation.y.isin(model.classes_).all()
        if model.loss not in LOSS_MEASURES or has_unseen_labels:
            lines.append(f"validation loss ({model.loss}): {model.validation_errors_[last_round]:.6g}")
    if args.scoring:
        lines.append(f"validation {args.scoring}: {model.validation_scores_[last_round]:.6g}")
    return lines
