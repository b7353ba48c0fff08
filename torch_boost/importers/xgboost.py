"""`from_xgboost`: an XGBoost model's objective, rounds and settings."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from torch_boost.data.conventions import XGBOOST, Conventions
from torch_boost.data.limits import MAX_CLASSES
from torch_boost.importers import ubjson
from torch_boost.importers.estimator import ImportedModel, Objective, fitted_estimator, monotone_signs
from torch_boost.importers.source import UnsupportedModelError, read_model_file, reporting_faults
from torch_boost.importers.trees import LinkedTree, listed_codes
from torch_boost.importers.xgboost_columns import read_columns
from torch_boost.importers.xgboost_trees import read_trees
from torch_boost.kernels.backends import Device, resolve_device
from torch_boost.learners.checks import check_flag
from torch_boost.models.checks import require
from torch_boost.models.gradient_boosting import LOG_LINK_LOSSES

_LOGISTIC = ("binary:logistic", "reg:logistic")
_LOSSES = {
    **dict.fromkeys((*_LOGISTIC, "multi:softprob", "multi:softmax"), "log_loss"),
    "reg:squarederror": "squared_error",
    "reg:linear": "squared_error",
    "reg:absoluteerror": "absolute_error",
    "count:poisson": "poisson",
    "reg:gamma": "gamma",
}
# These predict their raw scores, by a loss that we do not have.
_RAW = ("reg:pseudohubererror", "reg:squaredlogerror", "binary:logitraw", "rank:pairwise", "rank:ndcg", "rank:map")
_NUMERIC_SETTINGS = {
    "eta": "learning_rate",
    "min_child_weight": "min_child_weight",
    "lambda": "l2_regularization",
    "alpha": "l1_regularization",
    "gamma": "min_gain",
    "subsample": "subsample",
}
_MIN_PROBABILITY = 1e-6  # of a base score


def from_xgboost(
    model: Any,
    *,
    categories: Mapping[Any, Sequence[Any]] | None = None,
    best_iteration: bool | None = None,
    device: Device = "cpu",
) -> Any:
    """Return a fitted `GradientBoostingClassifier` or `GradientBoostingRegressor` that predicts as `model` does.

    A model whose predictions cannot be kept, or a damaged file, is refused with the cause.

    Parameters
    ----------
    model : XGBoost estimator, Booster or path
        A file is the JSON or UBJSON that `save_model` writes, and needs no XGBoost.
    categories : dict, optional
        By a column's name or position, its categories in the order of their codes, where the model lacks them.
    best_iteration : bool, optional
        Whether to drop the rounds after the best one of early stopping. By default, as XGBoost predicts: a scikit-learn
        estimator and its file drop them, and a Booster and its file keep them.
    device : str or torch.device
        Where the model predicts.

    Notes
    -----
    Each number takes the side that it does in XGBoost. NaN, an estimator's `missing` and an absent cell of a sparse
    table are missing, in a module too.

    Categories are matched by value, and one that training did not see counts as missing, with a warning. XGBoost stores
    none before 3.1, or when trained on an array. Without `categories`, the column must then hold the codes, and one
    that is over 255 and twice the highest in any split counts as unseen. Names that are not ASCII need `categories`
    too, since XGBoost may cut them short.

    `reg:logistic` makes a classifier. An objective that we lack but that predicts its raw score, such as a ranking or a
    list of quantiles, makes a regressor; to train that further, set `loss` to a torch function. Each tree of DART or of
    a forest is a round, with its weight in its leaves. `gblinear`, `binary:hinge`, `survival:cox` and `survival:aft`
    are refused.

    For a warm start, the rate, the trees' sizes, the penalties, `subsample` and monotonic constraints are kept, but not
    class weights or interaction constraints. A file stores none of them, nor `missing`. `loss_curve_` is NaN for
    imported rounds. Pass any `base_margin` to `predict` as `offset`, which is added to the base score instead of
    replacing it.

    Examples
    --------
    >>> import tempfile
    >>> import torch_boost as tb
    >>> model = tb.GradientBoostingClassifier(n_estimators=2).fit([[0], [1]], [0, 1])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     tb.to_xgboost(model, f"{folder}/model.json")
    ...     tb.from_xgboost(f"{folder}/model.json").predict([[1], [0]])
    array([1, 0])
    """
    if best_iteration is not None:
        check_flag("best_iteration", best_iteration)
    target = resolve_device(device, torch.device("cpu"))

    is_wrapper = hasattr(model, "get_booster")
    if isinstance(model, str | os.PathLike):
        subject = f"'{model}'"
        contents = read_model_file(model, XGBOOST)
        config = None  # a file has no training settings
    elif is_wrapper or hasattr(model, "save_raw"):
        subject = f"This {type(model).__name__}"
        booster = model.get_booster() if is_wrapper else model
        contents = bytes(booster.save_raw("ubj"))
        config = json.loads(booster.save_config())
    else:
        raise TypeError(f"from_xgboost takes an XGBoost estimator, a Booster or a path, not a {type(model).__name__}.")

    with reporting_faults(subject):
        document = ubjson.loads(contents) if ubjson.is_ubjson(contents) else json.loads(contents)
        learner = document["learner"]
        if best_iteration is None:
            best_iteration = is_wrapper or "scikit_learn" in learner["attributes"]

        by_output = _trees_by_output(learner, best_iteration)
        objective = _objective(learner["objective"], len(by_output))
        codes = listed_codes([tree for trees in by_output for tree in trees])
        conventions = Conventions(XGBOOST, _missing_value(model))
        columns = read_columns(learner, _tree_model(learner), codes, categories, conventions)
        base_scores = _base_scores(learner, objective, len(by_output))
        arguments = {} if config is None else _arguments(config, columns.schema.n_features)
        return fitted_estimator(ImportedModel(by_output, base_scores, columns, objective, arguments), model, target)


def _missing_value(model: Any) -> float | None:
    """Return the number that a scikit-learn estimator reads as missing, if it has one."""
    missing = getattr(model, "missing", None)
    return None if missing is None or np.isnan(missing) else float(missing)


def _tree_model(learner: dict[str, Any]) -> dict[str, Any]:
    booster = learner["gradient_booster"]
    if booster["name"] == "gblinear":
        raise UnsupportedModelError("it is linear (booster='gblinear'), and only trees can be imported.")
    return booster.get("gbtree", booster)["model"]  # dart wraps one


def _trees_by_output(learner: dict[str, Any], best_iteration: bool) -> list[list[LinkedTree]]:
    """Return the trees that predict. Each tree of a forest becomes a round, since its leaves are already averaged."""
    model = _tree_model(learner)
    shape = learner["learner_model_param"]
    n_outputs = max(int(shape["num_class"]), int(shape.get("num_target", 1)))
    require(0 < n_outputs <= MAX_CLASSES, "its number of outputs is out of range")

    n_trees = int(model["gbtree_model_param"]["num_trees"])
    dart_weights = learner["gradient_booster"].get("weight_drop", model.get("weight_drop", [1.0] * len(model["trees"])))
    lengths = {len(model["trees"]), len(model["tree_info"]), len(dart_weights)}
    require(lengths == {n_trees}, "some of its trees are missing")
    if best_iteration and "best_iteration" in learner["attributes"]:
        n_trees = _count_trees(model, int(learner["attributes"]["best_iteration"]) + 1, n_outputs)

    by_output: list[list[LinkedTree]] = [[] for _ in range(n_outputs)]
    for entry, first_output, weight in zip(model["trees"][:n_trees], model["tree_info"], dart_weights, strict=False):
        for output, tree in enumerate(read_trees(entry), int(first_output)):
            require(0 <= output < n_outputs, "a tree's output is out of range")
            by_output[output].append(tree.scaled(float(np.float32(weight))))
    return by_output


def _count_trees(model: dict[str, Any], n_rounds: int, n_outputs: int) -> int:
    """Return the number of trees in the first rounds."""
    require(n_rounds > 0, "its best iteration is out of range")
    if "iteration_indptr" in model:
        bounds = model["iteration_indptr"]
        return int(bounds[min(n_rounds, len(bounds) - 1)])  # a slice of a booster may end before its best round
    return n_rounds * n_outputs * int(model["gbtree_model_param"].get("num_parallel_tree", 1))


def _objective(entry: dict[str, Any], n_outputs: int) -> Objective:
    name = entry["name"]
    if name in _LOGISTIC and n_outputs > 1:
        return Objective(name, {"loss": "log_loss"}, is_multilabel=True)
    if name in _LOSSES:
        return Objective(name, {"loss": _LOSSES[name]})
    if name in _RAW:
        return Objective.without_loss(name)
    if name == "reg:tweedie":
        power = entry["tweedie_regression_param"]["tweedie_variance_power"]
        return Objective(name, {"loss": "tweedie", "tweedie_power": _decimal(power)})
    if name == "reg:quantileerror":
        levels = _numbers(entry["quantile_loss_param"]["quantile_alpha"])
        if len(levels) > 1:  # our own quantiles are sorted, which would change the rows on which XGBoost's cross
            return Objective.without_loss(name)
        return Objective(name, {"loss": "quantile", "quantile": _decimal(levels[0])})
    raise UnsupportedModelError(f"no loss here turns raw scores into predictions as its objective {name!r} does.")


def _base_scores(learner: dict[str, Any], objective: Objective, n_outputs: int) -> np.ndarray:
    """Return the raw scores [outputs] from which boosting started. XGBoost stores most of them as predictions."""
    scores = _numbers(learner["learner_model_param"]["base_score"])
    with np.errstate(divide="ignore", invalid="ignore"):  # what is not finite is refused with the leaves
        if objective.name in _LOGISTIC:
            scores = -np.log(1 / scores.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY) - 1)
        elif objective.arguments["loss"] in LOG_LINK_LOSSES:
            scores = np.log(scores)
    return (scores.repeat(n_outputs) if len(scores) == 1 else scores).astype(np.float64)


def _arguments(config: dict[str, Any], n_features: int) -> dict[str, Any]:
    """Return the training settings that a warm start goes on with."""
    booster = config["learner"]["gradient_booster"]
    settings = booster.get("gbtree", booster).get("tree_train_param")
    if settings is None:  # before XGBoost 2
        return {}

    arguments: dict[str, Any] = {ours: _decimal(settings[theirs]) for theirs, ours in _NUMERIC_SETTINGS.items()}
    arguments["max_depth"] = int(settings["max_depth"]) or None
    arguments["max_leaf_nodes"] = int(settings["max_leaves"]) or None
    arguments["min_samples_leaf"] = 1
    if signs := monotone_signs(settings["monotone_constraints"]):
        arguments["monotonic_cst"] = signs + [0] * (n_features - len(signs))
    return arguments


def _numbers(text: str) -> np.ndarray:
    """Parse a number or a list of them, which XGBoost stores as text, into float32."""
    return np.array([float(number) for number in text.strip("[]()").split(",") if number.strip()], np.float32)


def _decimal(value: Any) -> float:
    """Return the shortest decimal for a float32, which is what the user typed: 0.3 for 0.300000012."""
    return float(str(np.float32(value)))
