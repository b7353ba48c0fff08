"""A sum of trees as XGBoost's JSON model: its objective, its columns and the file."""

import json
import warnings
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_boost.analysis.fitted import sum_of_trees
from torch_boost.analysis.shap import leaf_covers
from torch_boost.data.table import Schema
from torch_boost.estimators.base import fitted
from torch_boost.export.xgboost_trees import MOST_CODES, xgboost_trees
from torch_boost.io.atomic import FilePath, replacing
from torch_boost.models.base import Model
from torch_boost.models.boosted import BoostedClasses, GradientBoosted
from torch_boost.models.trees import Trees

VERSION = [3, 1, 0]  # the first to store the names of categories
INT64 = 15  # XGBoost's number for that type
MOST_NAMED = 5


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
    module = fitted(model).module
    schema = fitted(model).schema
    if (covers := leaf_covers(model, trees, reference)) is None:
        covers = torch.ones_like(trees.covers)
        warnings.warn(
            "This model was trained by release 1, which did not store the weight of each leaf. The file predicts "
            "alike, but SHAP values from it need reference=, such as the training rows.",
            stacklevel=2,
        )
    coded = [_coded(found) for found in schema.categories]
    _warn_of_differences(model, trees, coded)
    codes = [np.empty(0, np.int64) if own is None else own[0] for own in coded]
    listed = xgboost_trees(trees, covers, _tree_gains(module, trees), np.concatenate(codes))
    names = [np.empty(0, object) if own is None else own[1] for own in coded]
    booster = {
        "cats": _category_names(names if category_names else []),
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(listed))},
        "iteration_indptr": list(range(0, len(listed) + 1, trees.n_outputs)),
        "tree_info": list(range(trees.n_outputs)) * trees.shape[0],
        "trees": listed,
    }
    objective, base_score = _objective(module, trees.n_outputs)
    n_classes, n_targets = (trees.n_outputs, 1) if objective["name"].startswith("multi:") else (0, trees.n_outputs)
    sizes = {"num_class": n_classes, "num_feature": schema.n_features, "num_target": n_targets}
    learner = {
        "attributes": {},
        "feature_names": _feature_names(schema),
        "feature_types": ["float" if own is None else "c" for own in coded],
        "gradient_booster": {"name": "gbtree", "model": booster},
        "learner_model_param": {name: str(value) for name, value in {"base_score": base_score, **sizes}.items()},
        "objective": objective,
    }
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        # XGBoost does not read JSON's escapes of other alphabets.
        file.write(json.dumps({"learner": learner, "version": VERSION}, ensure_ascii=False, separators=(",", ":")))


def _objective(module: Model, n_outputs: int) -> tuple[dict[str, Any], float]:
    """Return the objective that has the model's link, and the base score that stands for a margin of 0."""
    classes = {"softmax_multiclass_param": {"num_class": str(n_outputs)}}
    plain = {"reg_loss_param": {"scale_pos_weight": "1"}}
    if isinstance(module, BoostedClasses):  # no objective turns votes into their probabilities, so these give the class
        return {"name": "multi:softmax", **classes} if n_outputs > 1 else {"name": "binary:hinge"}, 0.0
    if not isinstance(module, GradientBoosted) or module.link_name == "identity":
        return {"name": "reg:squarederror", **plain}, 0.0
    if module.link_name == "softmax":
        return {"name": "multi:softprob", **classes}, 0.0
    if module.link_name == "logit":
        return {"name": "binary:logistic", **plain}, 0.5
    power = {"tweedie_variance_power": str(module.tweedie_power)}
    return {
        "poisson": {"name": "count:poisson", "poisson_regression_param": {"max_delta_step": "0.7"}},
        "gamma": {"name": "reg:gamma", **plain},
        "tweedie": {"name": "reg:tweedie", "tweedie_regression_param": power},
    }[module.variant], 1.0


def _tree_gains(module: Model, trees: Trees) -> Tensor:
    """Return what each tree counts in `feature_importances_` [trees]."""
    if isinstance(module, GradientBoosted | BoostedClasses):
        return module.history.strengths.flatten() ** (2 if isinstance(module, GradientBoosted) else 1)
    return trees.gains.new_ones(trees.sizes.numel())


def _feature_names(schema: Schema) -> list[Any]:
    """Return the columns' names, or none if XGBoost would refuse one."""
    names = list(schema.names or ())
    accepted = all(isinstance(name, str) and name.isprintable() and not set(name) & set("[]<") for name in names)
    return names if accepted else []


def _coded(categories: np.ndarray | None) -> tuple[np.ndarray, np.ndarray] | None:
    """Return each category's code, and the name of every code. Where it can be, a code is what `encode` gives."""
    if categories is None or not len(categories):
        return None
    places = np.arange(len(categories))
    if categories.dtype.kind != "f":
        return places, categories.astype(object)
    if not ((categories == categories.round()) & (np.abs(categories) < 2**63)).all():
        return places, categories.astype(str).astype(object)
    whole = categories.astype(np.int64)
    return (whole, np.arange(whole[-1] + 1)) if whole[0] >= 0 and whole[-1] < MOST_CODES else (places, whole)


def _category_names(names: list[np.ndarray]) -> dict[str, Any]:
    """Return the table by which XGBoost recodes a DataFrame's categories."""
    if not any(map(len, names)):
        return {"enc": [], "feature_segments": [], "sorted_idx": []}
    columns = list[dict[str, Any]]()
    order = list[int]()
    for own in names:
        if own.dtype.kind == "i":
            columns.append({"type": INT64, "values": own.tolist()})
            order += range(len(own))
        else:
            texts = [name.encode() for name in own]
            offsets = [0, *accumulate(map(len, texts))] if texts else []
            columns.append({"offsets": offsets, "values": np.frombuffer(b"".join(texts), np.int8).tolist()})
            order += sorted(range(len(texts)), key=texts.__getitem__)
    return {"enc": columns, "feature_segments": [0, *accumulate(map(len, names))], "sorted_idx": order}


def _warn_of_differences(model: Any, trees: Trees, coded: list[tuple[np.ndarray, np.ndarray] | None]) -> None:
    keys = model.feature_labels_
    splits = trees.splits

    def named(features: list[int]) -> str:
        more = f" and {len(features) - MOST_NAMED:,} more" if len(features) > MOST_NAMED else ""
        return ", ".join(repr(keys[feature]) for feature in features[:MOST_NAMED]) + more

    if len(close := splits.feature[splits.needs_float64]):
        warnings.warn(
            f"XGBoost reads values as float32, which may not keep the two sides of {len(close):,} of the "
            f"{len(splits.feature):,} thresholds apart, in the columns {named(close.unique().tolist())}. Rows next to "
            "those may take the other side. Round these columns to float32 before training, shifted if they are large.",
            stacklevel=3,
        )
    values = splits.categories.cpu().split(splits.n_categories.tolist())
    if recoded := [place for place, own in enumerate(coded) if own and not np.array_equal(own[0], values[place])]:
        warnings.warn(
            f"XGBoost's categories are whole numbers from 0, and those of the columns {named(recoded)} are not, or are "
            "too large. In an array, give it each one's place in categories_ instead.",
            stacklevel=3,
        )
