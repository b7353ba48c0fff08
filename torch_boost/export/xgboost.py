"""A sum of trees as XGBoost's JSON model: its objective, its columns and the file."""

import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_boost.analysis.fitted import sum_of_trees
from torch_boost.analysis.shap import leaf_covers
from torch_boost.data.table import Schema
from torch_boost.estimators.base import fitted
from torch_boost.export.xgboost_categories import Encoding, encode_categories, recoding_table
from torch_boost.export.xgboost_trees import xgboost_trees
from torch_boost.io.atomic import FilePath, replacing
from torch_boost.models.base import Model
from torch_boost.models.boosted import BoostedClasses, GradientBoosted
from torch_boost.models.splits import Splits
from torch_boost.models.trees import Trees

VERSION = [3, 1, 0]  # the first to store the names of categories
MAX_NAMED_COLUMNS = 5  # in a warning


def to_xgboost(model: Any, path: FilePath, *, reference: Any = None, category_names: bool = True) -> None:
    """Write a sum or mean of trees as XGBoost's JSON model. XGBoost need not be installed.

    XGBoost's margin is then the score that `analysis.shap_values` explains, and `pred_contribs` gives those values.
    It computes in float32, and a warning names the columns whose thresholds need more.

    Parameters
    ----------
    reference : table, optional
        Rows that are counted to give the nodes' covers, as in `analysis.shap_values`.
    category_names : bool
        Whether to store the names by which XGBoost matches a DataFrame's categories. Treelite refuses a file that has
        them. Without them, categories must be passed as `model.encode` gives them.

    Examples
    --------
    >>> import tempfile
    >>> import torch_boost as tb
    >>> model = tb.GradientBoostingRegressor(n_estimators=2).fit([[0], [1]], [0.0, 1.0])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     tb.to_xgboost(model, f"{folder}/model.json")
    """
    if Path(path).suffix == ".ubj":
        raise ValueError(f"XGBoost would read '{path}' as binary, but the file is JSON. End its name in .json.")

    trees = sum_of_trees("to_xgboost", model)
    covers = leaf_covers(model, trees, reference)
    if covers is None:
        covers = torch.ones_like(trees.covers)
        warnings.warn(
            "This model was trained by release 1, which did not store the weight of each leaf. The file's predictions "
            "are right, but SHAP values from it need reference=, such as the training rows.",
            stacklevel=2,
        )

    fitted_model = fitted(model)
    encodings = [encode_categories(categories) for categories in fitted_model.schema.categories]
    _warn_of_rounded_thresholds(model, trees.splits)
    _warn_of_recoded_categories(model, trees.splits, encodings)

    codes = np.concatenate([encoding.codes for encoding in encodings])
    tree_entries = xgboost_trees(trees, covers, _tree_gains(fitted_model.module, trees), codes)
    booster = {
        "cats": recoding_table(encodings if category_names else []),
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(tree_entries))},
        "iteration_indptr": list(range(0, len(tree_entries) + 1, trees.n_outputs)),
        "tree_info": list(range(trees.n_outputs)) * trees.shape[0],
        "trees": tree_entries,
    }

    objective, base_score = _objective(fitted_model.module, trees.n_outputs)
    is_multiclass = objective["name"].startswith("multi:")
    learner = {
        "attributes": {},
        "feature_names": _feature_names(fitted_model.schema),
        "feature_types": ["c" if encoding.is_categorical else "float" for encoding in encodings],
        "gradient_booster": {"name": "gbtree", "model": booster},
        "learner_model_param": {
            "base_score": str(base_score),
            "num_class": str(trees.n_outputs if is_multiclass else 0),
            "num_feature": str(fitted_model.schema.n_features),
            "num_target": str(1 if is_multiclass else trees.n_outputs),
        },
        "objective": objective,
    }
    _write_json({"learner": learner, "version": VERSION}, path)


def _write_json(document: dict[str, Any], path: FilePath) -> None:
    text = json.dumps(document, ensure_ascii=False, separators=(",", ":"))  # XGBoost does not read Unicode escapes
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def _objective(module: Model, n_outputs: int) -> tuple[dict[str, Any], float]:
    """Return the objective that has the model's link, and the base score that stands for a margin of 0."""
    multiclass_params = {"softmax_multiclass_param": {"num_class": str(n_outputs)}}
    loss_params = {"reg_loss_param": {"scale_pos_weight": "1"}}

    if isinstance(module, BoostedClasses):  # no objective turns votes into their probabilities, so these give the class
        if n_outputs == 1:
            return {"name": "binary:hinge"}, 0.0
        return {"name": "multi:softmax", **multiclass_params}, 0.0
    if not isinstance(module, GradientBoosted) or module.link_name == "identity":
        return {"name": "reg:squarederror", **loss_params}, 0.0
    if module.link_name == "softmax":
        return {"name": "multi:softprob", **multiclass_params}, 0.0
    if module.link_name == "logit":
        return {"name": "binary:logistic", **loss_params}, 0.5

    tweedie_params = {"tweedie_variance_power": str(module.tweedie_power)}
    log_link_objectives: dict[str, dict[str, Any]] = {
        "poisson": {"name": "count:poisson", "poisson_regression_param": {"max_delta_step": "0.7"}},
        "gamma": {"name": "reg:gamma", **loss_params},
        "tweedie": {"name": "reg:tweedie", "tweedie_regression_param": tweedie_params},
    }
    return log_link_objectives[module.variant], 1.0


def _tree_gains(module: Model, trees: Trees) -> Tensor:
    """Return each tree's weight in `feature_importances_` [trees]."""
    if isinstance(module, GradientBoosted):
        return module.history.strengths.flatten().square()  # it stores the square roots of its gains
    if isinstance(module, BoostedClasses):
        return module.history.strengths.flatten()
    return trees.gains.new_ones(trees.sizes.numel())


def _feature_names(schema: Schema) -> list[Any]:
    """Return the columns' names, or an empty list if XGBoost would refuse one."""
    names = list(schema.names or ())
    return names if all(map(_is_valid_name, names)) else []


def _is_valid_name(name: Any) -> bool:
    return isinstance(name, str) and name.isprintable() and set(name).isdisjoint("[]<")


def _warn_of_rounded_thresholds(model: Any, splits: Splits) -> None:
    features = splits.feature[splits.needs_float64]  # one for each threshold that needs float64
    if not len(features):
        return
    columns = _list_columns(model, features.unique().tolist())
    warnings.warn(
        f"XGBoost reads values as float32, which may not keep the two sides of {len(features):,} of the "
        f"{len(splits.feature):,} thresholds apart, in the columns {columns}. Rows next to those may take the other "
        "side. Round these columns to float32 before training, shifted if they are large.",
        stacklevel=3,
    )


def _warn_of_recoded_categories(model: Any, splits: Splits, encodings: list[Encoding]) -> None:
    our_codes = splits.categories.cpu().split(splits.n_categories.tolist())
    features = [
        feature
        for feature, encoding in enumerate(encodings)
        if encoding.is_categorical and not np.array_equal(encoding.codes, our_codes[feature])
    ]
    if not features:
        return
    warnings.warn(
        f"XGBoost's categories are whole numbers from 0, and those of the columns {_list_columns(model, features)} are "
        "not, or are too large. In an array, give it each category's index in categories_ instead.",
        stacklevel=3,
    )


def _list_columns(model: Any, features: list[int]) -> str:
    """Name the first few `features`, and count the others."""
    labels = model.feature_labels_
    text = ", ".join(repr(labels[feature]) for feature in features[:MAX_NAMED_COLUMNS])
    if len(features) > MAX_NAMED_COLUMNS:
        text += f" and {len(features) - MAX_NAMED_COLUMNS:,} more"
    return text
