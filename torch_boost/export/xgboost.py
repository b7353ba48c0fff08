"""A sum of trees as XGBoost's JSON model: its objective, its columns and the file."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from torch_boost.analysis.fitted import sum_of_trees
from torch_boost.analysis.shap import leaf_covers
from torch_boost.data.user_warnings import warn
from torch_boost.estimators.base import fitted
from torch_boost.export.xgboost_categories import counts_attribute, encode_categories, recoding_table
from torch_boost.export.xgboost_checks import expects_sparse_rows, find_differences, warn_of_cut_names
from torch_boost.export.xgboost_names import feature_names
from torch_boost.export.xgboost_trees import xgboost_trees
from torch_boost.io.atomic import FilePath, replacing
from torch_boost.learners.checks import check_flag
from torch_boost.models.adaboost import BoostedClasses
from torch_boost.models.base import Model
from torch_boost.models.blend import Blend
from torch_boost.models.gradient_boosting import GradientBoosted
from torch_boost.models.trees import Trees

VERSION = [3, 1, 0]  # the first to store the names of categories


def to_xgboost(
    model: Any,
    path: FilePath,
    *,
    reference: Any = None,
    category_names: bool = True,
    sparse: bool | None = None,
    strict: bool = True,
) -> None:
    """Write a sum or mean of trees as XGBoost's JSON model. XGBoost need not be installed.

    XGBoost's margin is then the score that `analysis.shap_values` explains, and `pred_contribs` gives those values.
    A model that XGBoost would not reproduce, such as one whose thresholds need float64, is refused with the cause.

    Parameters
    ----------
    model : fitted estimator
        One that has SHAP values, and does not predict a distribution. Of format 1, it needs `reference` for the file's
        SHAP values to be right.
    path : str or Path
        The file to write. End its name in ".json", since XGBoost tells the format by that.
    reference : table, optional
        Rows that are counted to give the nodes' covers, as in `analysis.shap_values`.
    category_names : bool
        Whether to store the names by which XGBoost matches a DataFrame's categories. Treelite refuses a file that has
        them. Without them, categories must be passed as `model.encode` gives them.
    sparse : bool, optional
        Whether XGBoost will be given sparse tables; by default, whether the model was fitted on one. It reads an absent
        cell as missing, so the file then sends missing values the way that zero goes.
    strict : bool
        False writes the file even if XGBoost's float32 or its reading of categories changes predictions, and warns.

    Notes
    -----
    The file's objective is `binary:logistic` or `multi:softprob` for gradient boosting's classes and a blend on logits;
    `count:poisson`, `reg:gamma` or `reg:tweedie` under those losses; `binary:hinge` or `multi:softmax` for AdaBoost;
    and otherwise `reg:squarederror`, with a target for each class. Pass XGBoost an offset as `base_margin`; an
    `offset_column` needs that too, and so `strict=False`.

    These are refused, each with its way out:

    - Thresholds beside which float32 merges training values.
    - Predictions that span fewer than 1,000 steps of float32, as with 1e9 ± 1.
    - Splits on categories that are numbers, but not whole ones from 0 to 131,071.
    - Two categories that are not ASCII, and that XGBoost 3.2 would confuse when it reads pandas.
    - A model that was fitted on a sparse table with NaN, or may have been fitted on either kind, unless `sparse` says.
    - An imported model that reads a number as missing.

    XGBoost refuses infinity, and a new value within float32's rounding of a threshold may take either side. From
    version 3.1 it matches `category` columns of text or int64 by name. Names that are not ASCII match from pandas only
    if the dtype lists exactly the model's `categories_`, in order. Column names are stored unless one holds `[`, `]`,
    `<` or a control character, or all are flat tuples; XGBoost then takes the columns by position.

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

    check_flag("category_names", category_names)
    check_flag("strict", strict)
    if sparse is not None:
        check_flag("sparse", sparse)

    trees = sum_of_trees("to_xgboost", model)
    fitted_model = fitted(model)
    if fitted_model.family is not None:
        raise ValueError("XGBoost has no objective that predicts a distribution. Export the model's module_ instead.")
    splits = trees.splits.with_levels_as_sets(fitted_model.schema)  # XGBoost matches only categories by name
    trees = Trees(splits, trees.is_split, trees.sizes, trees.gains, trees.covers, trees.leaf_values)
    is_sparse = expects_sparse_rows(fitted_model, trees.splits, sparse)
    encodings = [encode_categories(categories) for categories in fitted_model.schema.listed_categories]
    differences = " ".join(find_differences(fitted_model, trees, encodings, reference, category_names))
    if differences and strict:
        raise ValueError(f"{differences} To write the file as it is, pass strict=False.")
    if differences:
        warn(differences)
    if category_names:
        warn_of_cut_names(fitted_model, trees.splits, encodings)

    covers = leaf_covers(model, trees, reference)
    if covers is None:
        covers = torch.ones_like(trees.covers)
        warn(
            "This model was first saved in format 1, which did not store the weight of each leaf. Predictions do not "
            "depend on that, but SHAP values from the file need reference=, such as the training rows."
        )

    tree_entries = xgboost_trees(trees, covers, _tree_gains(fitted_model.module, trees), encodings, is_sparse)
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
        "attributes": counts_attribute(encodings if category_names else []),
        "feature_names": feature_names(fitted_model, is_sparse),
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
    if not isinstance(module, GradientBoosted | Blend) or module.link_name == "identity":
        return {"name": "reg:squarederror", **loss_params}, 0.0
    if module.link_name == "softmax":
        return {"name": "multi:softprob", **multiclass_params}, 0.0
    if module.link_name == "logit":
        return {"name": "binary:logistic", **loss_params}, 0.5

    assert isinstance(module, GradientBoosted)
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
