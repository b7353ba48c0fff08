"""Train a model on a table."""

import argparse
import sys
import time
from pathlib import Path
from typing import Any

from torch_boost.cli.destination import check_destination
from torch_boost.cli.flags import DATA_HELP, add_file_flags, add_hardware_flags, read_options, use_threads
from torch_boost.cli.model_choices import add_model_flags, build_model, check_model_flags
from torch_boost.cli.scores import describe_error
from torch_boost.io import read_training_table

TASKS = {"auto": None, "classification": False, "regression": True}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help=DATA_HELP)
    add("--target", metavar="COLUMN", help="the column to predict; only a LIBSVM file needs none")
    add(
        "--task", choices=list(TASKS), default="auto", help="whether the target holds classes or values (default: auto)"
    )
    add("--test", type=Path, metavar="FILE", help="labelled rows to report the error on")
    add("--validation", type=Path, metavar="FILE", help="labelled rows to watch while training")
    add("--out", type=Path, metavar="MODEL", help="where to save the model, such as model.safetensors")
    add("--weight", metavar="COLUMN", help="a column of row weights")
    add("--ignore", action="append", default=[], metavar="COLUMNS", help="columns to leave out, comma-separated")
    add("--categorical", action="append", default=[], metavar="COLUMNS", help="columns to read as categories")
    add_model_flags(parser)
    add_file_flags(parser)
    add_hardware_flags(parser)


def run(args: argparse.Namespace) -> None:
    use_threads(args)
    check_model_flags(args)
    if args.out:
        check_destination(args.out, [args.data, args.test, args.validation])
    table = read_training_table(
        args.data,
        args.target,
        read_options(args),
        ignore=args.ignore,
        categorical=args.categorical,
        weight=args.weight,
        regression=TASKS[args.task],
    )
    print(table.describe(), file=sys.stderr)
    model = build_model(args, table.regression)
    # Every file is read before training, so that a mistake in one costs no work.
    columns = table.columns()
    others = {"validation": args.validation, "test": args.test}
    held_out = {name: columns.read_labelled(path, read_options(args)) for name, path in others.items() if path}

    watched = {"eval_set": held_out["validation"]} if args.validation else {}
    start = time.perf_counter()
    model.fit(table.X, table.y, sample_weight=table.weights, **watched)
    seconds = time.perf_counter() - start
    print(_describe_training(model, args), file=sys.stderr)
    if args.out:
        model.save(args.out)
        print(f"Saved {args.out}", file=sys.stderr)
        if args.missing or args.not_missing or args.thousands or args.decimal or args.date_format:
            print("The model does not store how the file was read, so give predict the same flags.", file=sys.stderr)

    for name, (X, y) in {"training": (table.X, table.y), **held_out}.items():
        print(f"{name} error: {describe_error(model, X, y)}")
    if hasattr(model, "oob_score_"):
        print(
            f"out-of-bag R2: {model.oob_score_:.4f}"
            if table.regression
            else f"out-of-bag error: {1 - model.oob_score_:.2%}"
        )
    print(f"fit time: {seconds:.2f} s")


def _describe_training(model: Any, args: argparse.Namespace) -> str:
    account = f"Trained {args.model} with the {model.backend_} back end on {args.device}"
    if hasattr(model, "stop_reason_"):
        account += f": {len(model.estimator_errors_):,} rounds, stop reason: {model.stop_reason_}"
    elif hasattr(model, "n_estimators"):
        account += f": {model.n_estimators:,} trees"
    elif hasattr(model, "get_depth"):
        account += f": depth {model.get_depth()}, {model.get_n_leaves():,} leaves"
    return account
