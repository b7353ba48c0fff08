"""Train a model on a table."""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch_boost as tb
from torch_boost.cli.evaluate import describe_measures
from torch_boost.cli.flags import (
    DATA_HELP,
    add_file_flags,
    add_hardware_flags,
    as_flag,
    check_destination,
    natural_number,
    positive_integer,
    read_options,
)
from torch_boost.ensembles.losses import CLASS_LOSSES, VALUE_LOSSES
from torch_boost.estimators.base import record_file
from torch_boost.io import read_training_table

TASKS = {"auto": None, "classification": False, "regression": True}
GROWTH = ("max_depth", "max_leaf_nodes", "min_samples_leaf", "category_smoothing", "min_samples_category")
TREE = ("criterion", *GROWTH)
BOOSTING = ("n_estimators", "learning_rate", "loss", "early_stopping_rounds")
GRADIENT = ("min_child_weight", "l2_regularization", "min_gain", "subsample")
BAGGING = ("n_estimators", "max_samples", "oob_score", "voting")
FOR_CLASSES = ("algorithm", "class_weight", "criterion", "voting")
LOSSES = {  # by model: those for classes, and those for values
    "adaboost": ((), ("linear", "square", "exponential")),
    "gradient-boosting": (tuple(CLASS_LOSSES), tuple(VALUE_LOSSES)),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help=DATA_HELP)
    add("--target", metavar="COLUMN", help="the column to predict; only a LIBSVM file needs none")
    add("--task", choices=TASKS, default="auto", help="whether the target holds classes or values (default: auto)")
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
    check_model_flags(args)
    if args.out:
        check_destination(args.out, [args.data, args.test, args.validation])
    options, roles = read_options(args), {"ignore": args.ignore, "categorical": args.categorical, "weight": args.weight}
    table = read_training_table(args.data, args.target, options, regression=TASKS[args.task], **roles)
    print(table.describe(), file=sys.stderr)
    model = build_model(args, table.regression)
    # Every file is read before training, so that a mistake in one costs no work.
    columns = table.columns()
    others = {"validation": args.validation, "test": args.test}
    held_out = {name: columns.read_labelled(path, options) for name, path in others.items() if path}

    watched = {"eval_set": held_out["validation"]} if args.validation else {}
    start = time.perf_counter()
    model.fit(table.X, table.y, sample_weight=table.weights, **watched)
    seconds = time.perf_counter() - start
    print(_describe_training(model, args), file=sys.stderr)
    if args.out:
        record_file(model, [*table.kinds], options)
        model.save(args.out)
        print(f"Saved {args.out}", file=sys.stderr)

    for name, (X, y) in {"training": (table.X, table.y), **held_out}.items():
        print(*describe_measures(name, model, X, y), sep="\n")
    if hasattr(model, "oob_score_"):
        score = model.oob_score_
        print(f"out-of-bag R2: {score:.4f}" if table.regression else f"out-of-bag error: {1 - score:.2%}")
    print(f"fit time: {seconds:.2f} s")


def _describe_training(model: Any, args: argparse.Namespace) -> str:
    summary = f"Trained {args.model} with the {model.backend_} back end on {args.device}"
    if hasattr(model, "stop_reason_"):
        summary += f": {len(model.loss_curve_):,} rounds, stop reason: {model.stop_reason_}"
    elif hasattr(model, "n_estimators"):
        summary += f": {model.n_estimators:,} trees"
    elif hasattr(model, "get_depth"):
        summary += f": depth {model.get_depth()}, {model.get_n_leaves():,} leaves"
    return summary


class ModelChoice(NamedTuple):
    build: Callable[..., Any]  # of whether the task is regression, and the settings
    settings: tuple[str, ...]  # the flags that `build` takes, under their argument names


def _take(settings: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: settings.pop(name) for name in names if name in settings}


def _tree(regression: bool, **settings: Any) -> Any:
    return (tb.DecisionTreeRegressor if regression else tb.DecisionTreeClassifier)(**settings)


def _stump(regression: bool, **settings: Any) -> Any:
    return _tree(True, max_depth=1, **settings) if regression else tb.DecisionStumpClassifier(**settings)


def _adaboost(regression: bool, **settings: Any) -> Any:
    depth = None if "max_leaf_nodes" in settings else 3 if regression else 1
    tree_params = {"max_depth": depth} | _take(settings, (*TREE, "max_features"))
    is_stump = tree_params["max_depth"] == 1 and tree_params.keys() <= {"max_depth", "criterion"}
    learner = _stump(regression, **_take(tree_params, ("criterion",))) if is_stump else _tree(regression, **tree_params)
    return (tb.AdaBoostRegressor if regression else tb.AdaBoostClassifier)(learner, **settings)


def _gradient_boosting(regression: bool, **settings: Any) -> Any:
    return (tb.GradientBoostingRegressor if regression else tb.GradientBoostingClassifier)(**settings)


def _bagging(regression: bool, **settings: Any) -> Any:
    member = _tree(regression, **_take(settings, TREE))
    return (tb.BaggingRegressor if regression else tb.BaggingClassifier)(member, **settings)


def _forest(regression: bool, **settings: Any) -> Any:
    return (tb.RandomForestRegressor if regression else tb.RandomForestClassifier)(**settings)


MODELS = {
    "adaboost": ModelChoice(_adaboost, (*BOOSTING, *TREE, "algorithm", "max_features", "class_weight")),
    "gradient-boosting": ModelChoice(
        _gradient_boosting, (*BOOSTING, *GROWTH, *GRADIENT, "max_features", "class_weight")
    ),
    "stump": ModelChoice(_stump, ("criterion", "class_weight")),
    "tree": ModelChoice(_tree, (*TREE, "max_features", "class_weight")),
    "bagging": ModelChoice(_bagging, (*BAGGING, *TREE, "max_features", "class_weight")),
    "forest": ModelChoice(_forest, (*BAGGING, *TREE, "max_features", "class_weight")),
}


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("model").add_argument
    add("--model", choices=list(MODELS), default="adaboost", help="default: adaboost")
    add("--n-estimators", type=positive_integer, metavar="N", help="default: 100; adaboost 50, bagging 10")
    add("--class-weight", choices=["balanced"], help="give every class the same total weight")
    add("--seed", type=natural_number, default=0, metavar="N", help="seeds the draws of rows and features (default: 0)")
    add("--backend", choices=["auto", "numba", "torch", "triton"], default="auto", help="default: the device's fastest")

    add = parser.add_argument_group("trees").add_argument
    add(
        "--max-depth",
        type=lambda text: text if text == "none" else positive_integer(text),
        metavar="N",
        help="or none for no limit (default: none; gradient-boosting 6; adaboost 1, or 3 for regression)",
    )
    add("--max-leaf-nodes", type=partial(natural_number, least=2), metavar="N", help="grow best first, to N leaves")
    add(
        "--min-samples-leaf",
        type=positive_integer,
        metavar="N",
        help="the fewest rows in a leaf (default: 1; gradient-boosting 20)",
    )
    add(
        "--category-smoothing",
        type=float,
        metavar="ROWS",
        help="rows at the node's mean that are added to each category (default: 0; gradient-boosting 10)",
    )
    add(
        "--min-samples-category",
        type=positive_integer,
        metavar="N",
        help="rarer categories in a node go with its missing values (default: 1; gradient-boosting 20)",
    )
    add(
        "--max-features",
        type=lambda text: text if text in ("sqrt", "log2") else _count_or_share(text),
        metavar="N",
        help="features drawn for each split, or under bagging each tree: a count, a share such as 0.5, sqrt or log2",
    )
    add("--criterion", choices=["auto", "error", "gini", "entropy"], help="how splits of classes are scored")

    add = parser.add_argument_group("adaboost and gradient-boosting").add_argument
    add("--learning-rate", type=float, metavar="RATE", help="scales each round (default: 1; gradient-boosting 0.1)")
    add("--algorithm", choices=["discrete", "real", "gentle"], help="for adaboost on classes (default: discrete)")
    add(
        "--loss",
        choices=list(dict.fromkeys(loss for tasks in LOSSES.values() for losses in tasks for loss in losses)),
        help="default: linear for adaboost on values; log_loss or squared_error for gradient-boosting",
    )
    add(
        "--early-stopping-rounds",
        type=positive_integer,
        metavar="N",
        help="stop after N rounds without a gain on --validation, and keep the best round",
    )

    add = parser.add_argument_group("gradient-boosting").add_argument
    add("--subsample", type=float, metavar="SHARE", help="each row's chance of taking part in a round (default: 1)")
    add("--l2-regularization", type=float, metavar="X", help="shrinks the steps of light leaves (default: 1)")
    add("--min-child-weight", type=float, metavar="X", help="a leaf's least sum of second derivatives (default: 0.001)")
    add("--min-gain", type=float, metavar="X", help="what a split must gain (default: 0)")

    add = parser.add_argument_group("bagging and forest").add_argument
    add("--max-samples", type=_count_or_share, metavar="N", help="rows in a draw: a count, or a multiple such as 0.5")
    add("--voting", choices=["soft", "hard"], help="average probabilities, or count votes (default: soft)")
    add("--oob-score", action="store_true", default=None, help="judge each row by the trees that did not draw it")


def check_model_flags(args: argparse.Namespace) -> None:
    """Refuse the flags that the chosen model has no use for, which is known before any file is read."""
    choice = MODELS[args.model]
    for name in _given(args):
        if name not in choice.settings:
            raise ValueError(f"{as_flag(name)} does not apply to --model {args.model}.")
    if args.loss and args.loss not in (losses := sum(LOSSES[args.model], ())):
        raise ValueError(f"--loss {args.loss} does not apply to --model {args.model}, which has {', '.join(losses)}.")
    if args.validation and "early_stopping_rounds" not in choice.settings:
        raise ValueError(f"--validation does not apply to --model {args.model}. Use --test.")
    if args.early_stopping_rounds and not args.validation:
        raise ValueError("--early-stopping-rounds needs rows to judge by. Pass --validation FILE.")


def build_model(args: argparse.Namespace, regression: bool) -> Any:
    """Make the chosen estimator. A flag that is left out keeps the estimator's own default."""
    given = _given(args)
    task, other = "regression" if regression else "classification", as_flag("regression", not regression)
    misplaced = [as_flag(name) for name in FOR_CLASSES if regression and name in given]
    if args.loss and args.loss not in (losses := LOSSES[args.model][regression]):
        misplaced.append(as_flag("loss", args.loss if losses else None))
    if misplaced:
        raise ValueError(f"{misplaced[0]} does not apply to {task}. Leave it out, or pass {other}.")
    build = MODELS[args.model].build
    return build(regression, **given, random_state=args.seed, device=args.device, backend=args.backend)


def _given(args: argparse.Namespace) -> dict[str, Any]:
    every_setting = sorted({name for model in MODELS.values() for name in model.settings})
    given = {name: getattr(args, name) for name in every_setting if getattr(args, name) not in (None, "auto")}
    return {name: None if value == "none" else value for name, value in given.items()}


def _count_or_share(text: str) -> int | float:
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a count such as 10 or a share such as 0.5, not {text!r}") from None
