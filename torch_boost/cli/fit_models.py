"""The models that `fit` offers, and which flags each takes."""

import argparse
from collections.abc import Callable
from typing import Any, NamedTuple

import pandas as pd

import torch_boost as tb
from torch_boost.cli.flags import as_flag
from torch_boost.ensembles import adaboost_r2
from torch_boost.ensembles.losses import CLASS_LOSSES, VALUE_LOSSES
from torch_boost.estimators.gradient_boosting import LOSS_OF_ARGUMENT, NEWTON_ARGUMENTS
from torch_boost.estimators.tree import SIZE_ARGUMENTS
from torch_boost.io import TrainingTable
from torch_boost.io.names import listing

TREE = ("criterion", *SIZE_ARGUMENTS)
BOOSTING = ("n_estimators", "learning_rate", "loss", "early_stopping_rounds", "validation_fraction", "scoring")
GRADIENT = (*SIZE_ARGUMENTS, *NEWTON_ARGUMENTS, *LOSS_OF_ARGUMENT, "subsample", "monotonic_cst", "interaction_cst")
BAGGING = ("n_estimators", "max_samples", "oob_score", "voting")
FOR_CLASSES = ("algorithm", "class_weight", "criterion", "voting")
LOSSES = {  # by model: those for classes, and those for values
    "adaboost": ((), tuple(adaboost_r2.LOSSES)),
    "gradient-boosting": (tuple(CLASS_LOSSES), tuple(VALUE_LOSSES)),
}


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
    if tree_params.get("max_bins") is None:  # the default, and what a stump does too
        tree_params.pop("max_bins", None)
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
    "gradient-boosting": ModelChoice(_gradient_boosting, (*BOOSTING, *GRADIENT, "max_features", "class_weight")),
    "stump": ModelChoice(_stump, ("criterion", "class_weight")),
    "tree": ModelChoice(_tree, (*TREE, "max_features", "class_weight")),
    "bagging": ModelChoice(_bagging, (*BAGGING, *TREE, "max_features", "class_weight")),
    "forest": ModelChoice(_forest, (*BAGGING, *TREE, "max_features", "class_weight")),
}


def check_model_flags(args: argparse.Namespace) -> None:
    """Refuse the flags that the chosen model has no use for, which is known before any file is read."""
    choice = MODELS[args.model]
    if (args.validation or args.validation_fraction) and "validation_fraction" not in choice.settings:
        raise ValueError(f"--validation does not apply to --model {args.model}. Use --test.")
    if args.offset and args.model != "gradient-boosting":
        raise ValueError("--offset applies only to --model gradient-boosting.")
    for name in _given(args):
        if name not in choice.settings:
            raise ValueError(f"{as_flag(name)} does not apply to --model {args.model}.")
    if args.loss and args.loss not in (losses := sum(LOSSES[args.model], ())):
        raise ValueError(f"--loss {args.loss} does not apply to --model {args.model}, which has {', '.join(losses)}.")
    for name, loss in LOSS_OF_ARGUMENT.items():
        if getattr(args, name) is not None and args.loss != loss:
            raise ValueError(f"{as_flag(name)} applies only to --loss {loss}. Pass that too, or leave it out.")
    for name in ("early_stopping_rounds", "scoring"):
        if getattr(args, name) and not (args.validation or args.validation_fraction):
            raise ValueError(f"{as_flag(name)} needs rows to judge by. Pass --validation FILE, or a share such as 0.2.")


def build_model(args: argparse.Namespace, table: TrainingTable) -> Any:
    """Make the chosen estimator. A flag that is left out keeps the estimator's own default."""
    given = _given(args)
    regression = table.regression
    task = "regression" if regression else "classification"
    other = as_flag("regression", not regression)
    misplaced = [as_flag(name) for name in FOR_CLASSES if regression and name in given]
    if args.loss and args.loss not in (losses := LOSSES[args.model][regression]):
        misplaced.append(as_flag("loss", args.loss if losses else None))
    if misplaced:
        raise ValueError(f"{misplaced[0]} does not apply to {task}. Leave it out, or pass {other}.")
    build = MODELS[args.model].build
    given = given | _naming_the_table(args, table)
    return build(regression, **given, random_state=args.seed, device=args.device, backend=args.backend)


def _naming_the_table(args: argparse.Namespace, table: TrainingTable) -> dict[str, Any]:
    """Give the arguments that name columns or labels, with those as the estimator will see them."""
    found: dict[str, Any] = {}
    if args.monotonic_cst:
        names, signs = zip(*args.monotonic_cst, strict=True)
        features = _features("monotonic_cst", table.file.find(names), table)
        found["monotonic_cst"] = dict(zip(features, signs, strict=True))
    if (groups := args.interaction_cst) in (["pairwise"], ["no_interactions"]):
        found["interaction_cst"] = groups[0]
    elif groups:
        found["interaction_cst"] = [
            _features("interaction_cst", table.file.find_listed([own]), table) for own in groups
        ]
    if isinstance(args.class_weight, dict):
        labels = {str(label): label for label in table.y.drop_duplicates().tolist()}
        if unknown := [text for text in args.class_weight if text not in labels]:
            raise ValueError(f"--class-weight names {listing(unknown)}, but the classes are {listing([*labels])}.")
        found["class_weight"] = {label: args.class_weight.get(text, 1.0) for text, label in labels.items()}
    return found


def _features(setting: str, names: list[str], table: TrainingTable) -> list[Any]:
    """Give columns by name or, since a sparse matrix has no names, by position."""
    if others := [name for name in names if name not in table.kinds]:
        raise ValueError(f"{as_flag(setting)} names {listing(others)}, which the model does not get as a feature.")
    return names if isinstance(table.X, pd.DataFrame) else pd.Index(table.kinds).get_indexer(names).tolist()


def _given(args: argparse.Namespace) -> dict[str, Any]:
    every_setting = sorted({name for model in MODELS.values() for name in model.settings})
    given = {name: getattr(args, name) for name in every_setting if getattr(args, name) not in (None, "auto")}
    return {name: None if value == "none" else value for name, value in given.items()}
