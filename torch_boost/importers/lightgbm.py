"""`from_lightgbm`: a LightGBM model's text, objective and settings."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from torch_boost.data.conventions import LIGHTGBM, Conventions
from torch_boost.importers.columns import Header
from torch_boost.importers.estimator import ImportedModel, Objective, fitted_estimator, monotone_signs
from torch_boost.importers.lightgbm_columns import read_columns
from torch_boost.importers.lightgbm_trees import read_tree, takes_zero_for_missing
from torch_boost.importers.source import UnsupportedModelError, read_model_file, reporting_faults
from torch_boost.importers.trees import listed_codes
from torch_boost.kernels.backends import Device, resolve_device
from torch_boost.models.checks import require

_LOSSES = {
    "binary": "log_loss",
    "cross_entropy": "log_loss",
    "multiclass": "log_loss",
    "regression": "squared_error",
    "regression_l1": "absolute_error",
    "poisson": "poisson",
    "gamma": "gamma",
}
# Each of these has a setting: its name in LightGBM and here, and LightGBM's default.
_LOSSES_WITH_SETTING = {
    "huber": ("alpha", "huber_delta", 0.9),
    "quantile": ("alpha", "quantile", 0.9),
    "tweedie": ("tweedie_variance_power", "tweedie_power", 1.5),
}
_RAW = ("fair", "mape", "lambdarank", "rank_xendcg", "custom")  # these predict their raw scores, by a loss that we lack
_NUMERIC_SETTINGS = {
    "learning_rate": "learning_rate",
    "min_sum_hessian_in_leaf": "min_child_weight",
    "lambda_l2": "l2_regularization",
    "lambda_l1": "l1_regularization",
    "min_gain_to_split": "min_gain",
}


class _Sections(NamedTuple):
    """A model's text, in its parts."""

    head: dict[str, str]
    trees: list[dict[str, str]]
    settings: dict[str, str]
    pandas_categories: list[list[Any]]  # of each category column of the training DataFrame


def from_lightgbm(model: Any, *, categories: Mapping[Any, Sequence[Any]] | None = None, device: Device = "cpu") -> Any:
    """Return a fitted `GradientBoostingClassifier` or `GradientBoostingRegressor` that predicts as `model` does.

    As in LightGBM, the rounds after the best one of early stopping are left out. A model whose predictions cannot be
    kept, or a damaged file, is refused with the cause.

    Parameters
    ----------
    model : LightGBM estimator, Booster or path
        A file is the text that `save_model` writes, and needs no LightGBM.
    categories : dict, optional
        For every category column, by name or position, its categories in the order of their codes. They are needed
        only where the model does not show which of its lists belongs to which column.
    device : str or torch.device
        Where the model predicts.

    Notes
    -----
    Categories, settings and other objectives are treated as in `from_xgboost`. `zero_as_missing` is kept, and
    `cross_entropy` makes a classifier. `linear_tree`, `reg_sqrt`, `multiclassova` and `cross_entropy_lambda` are
    refused. LightGBM does not store `init_score`, so pass it to `predict` as `offset`.

    Examples
    --------
    >>> import lightgbm
    >>> model = lightgbm.LGBMClassifier(verbose=-1).fit([[0], [1]] * 20, ["no", "yes"] * 20)
    >>> from_lightgbm(model).predict([[1], [0]]).tolist()
    ['yes', 'no']
    """
    target = resolve_device(device, torch.device("cpu"))
    if isinstance(model, str | os.PathLike):
        subject = f"'{model}'"
        contents = read_model_file(model, LIGHTGBM)
    elif hasattr(type(model), "booster_") or hasattr(model, "model_to_string"):
        subject = f"This {type(model).__name__}"
        booster = model if hasattr(model, "model_to_string") else model.booster_
        contents = booster.model_to_string().encode()
    else:
        raise TypeError(f"from_lightgbm takes a LightGBM estimator, a Booster or a path, not a {type(model).__name__}.")

    with reporting_faults(subject):
        return fitted_estimator(_imported(_sections(contents.decode()), categories), model, target)


def _sections(text: str) -> _Sections:
    body, end, tail = text.replace("\r\n", "\n").partition("\nend of trees\n")
    require(end and ("\nparameters:\n" in tail) == ("\nend of parameters" in tail), "it is cut short")

    head_text, *tree_texts = re.split(r"^(?=Tree=\d+$)", body + "\n", flags=re.MULTILINE)
    head = _entries(head_text)
    if "tree_sizes" in head:
        sizes = [int(size) for size in head["tree_sizes"].split()]
        require(sizes == [len(tree) for tree in tree_texts], "its trees do not have the lengths that it lists")

    settings = dict(re.findall(r"^\[(\w+): (.*)\]$", tail, re.MULTILINE))
    _, has_categories, listed = tail.partition("\npandas_categorical:")
    pandas_categories = json.loads(listed) if has_categories else None
    return _Sections(head, [_entries(tree) for tree in tree_texts], settings, pandas_categories or [])


def _entries(text: str) -> dict[str, str]:
    lines = (line.partition("=") for line in text.split("\n"))
    return {key: value for key, _, value in lines}


def _imported(sections: _Sections, categories: Mapping[Any, Sequence[Any]] | None) -> ImportedModel:
    head = sections.head
    n_outputs = int(head["num_tree_per_iteration"])
    if not sections.trees:
        raise UnsupportedModelError("it has no trees. Train it for at least one round.")
    require(n_outputs > 0 and len(sections.trees) % n_outputs == 0, "its outputs have different numbers of trees")

    objective, scale = _objective(head.get("objective", "custom"), sections.settings)
    if "average_output" in head:  # a random forest
        scale /= len(sections.trees) // n_outputs
    trees = [read_tree(entries).scaled(scale) for entries in sections.trees]

    conventions = Conventions(LIGHTGBM, 0.0 if takes_zero_for_missing(sections.trees) else None)
    header = Header.checked(int(head["max_feature_idx"]) + 1, head["feature_names"].split(" "), conventions)
    columns = read_columns(
        header,
        descriptions=head["feature_infos"].split(" "),
        declared=sections.settings.get("categorical_feature", ""),
        listed=listed_codes(trees),
        stored=sections.pandas_categories,
        given=categories,
    )
    by_output = [trees[output::n_outputs] for output in range(n_outputs)]
    base_scores = np.zeros(n_outputs)  # the first trees hold them
    return ImportedModel(by_output, base_scores, columns, objective, _arguments(sections.settings))


def _objective(description: str, settings: dict[str, str]) -> tuple[Objective, float]:
    """Return the objective, and the factor that turns LightGBM's raw scores into ours."""
    name, *words = description.split(" ")
    if "sqrt" in words:
        raise UnsupportedModelError("with reg_sqrt it squares its raw scores, which no loss here does.")
    if name in _RAW:
        return Objective.without_loss(name), 1.0
    if name in _LOSSES_WITH_SETTING:
        theirs, ours, default = _LOSSES_WITH_SETTING[name]
        return Objective(name, {"loss": name, ours: float(settings.get(theirs, default))}), 1.0
    if name in _LOSSES:
        options = dict(word.split(":") for word in words)
        return Objective(name, {"loss": _LOSSES[name]}), float(options.get("sigmoid", 1.0))
    raise UnsupportedModelError(f"no loss here turns raw scores into predictions as its objective {name!r} does.")


def _arguments(settings: dict[str, str]) -> dict[str, Any]:
    """Return the training settings that a warm start goes on with."""
    if not settings:
        return {}

    arguments: dict[str, Any] = {ours: float(settings[theirs]) for theirs, ours in _NUMERIC_SETTINGS.items()}
    max_depth = int(settings["max_depth"])
    arguments["max_depth"] = max_depth if max_depth > 0 else None
    arguments["max_leaf_nodes"] = int(settings["num_leaves"])
    arguments["min_samples_leaf"] = max(1, int(settings["min_data_in_leaf"]))
    arguments["monotonic_cst"] = monotone_signs(settings.get("monotone_constraints", ""))
    if int(settings["bagging_freq"]) > 0:
        arguments["subsample"] = float(settings["bagging_fraction"])
    return arguments
