"""A sum of stumps, taken apart into one step function per feature and a constant."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_boost.analysis.fitted import add_offsets, has_one_score, not_applicable, sum_of_trees
from torch_boost.data import ragged
from torch_boost.data.columns import shared_tensor
from torch_boost.data.levels import Levels
from torch_boost.data.limits import check_memory
from torch_boost.data.schema import Schema
from torch_boost.data.sparse import Matrix, iter_columns
from torch_boost.estimators.base import fitted
from torch_boost.estimators.fitted import numbers_like
from torch_boost.models.predictor import tabulate
from torch_boost.models.trees import Stumps


class ShapeFunction(NamedTuple):
    """What one feature adds to the score. With several scores, `values` and `missing` have one more axis for them.

    A number `x` adds `values[numpy.searchsorted(thresholds, x)]`, and `categories[i]` adds `values[i]`.

    Attributes
    ----------
    thresholds : array or None
        Ascending, with dates as microseconds since 1970. None for a categorical feature.
    categories : array or None
        None for a numeric feature.
    values : array
        What each step or category adds.
    missing : array
        What a missing value or an unseen category adds.
    """

    thresholds: np.ndarray | None
    categories: np.ndarray | None
    values: np.ndarray
    missing: np.ndarray


def shape_functions(model: Any) -> dict[Any, ShapeFunction]:
    """Return each feature's exact step function, by name or index, for boosted or bagged stumps.

    The functions and a constant add up to the model's score, as in `shap_values`. Trees of depth 1 count as stumps.
    An `offset_column` has no steps, so its function is zero, and its own value is added beside them.

    Examples
    --------
    >>> import torch_boost as tb
    >>> model = tb.AdaBoostClassifier(n_estimators=3).fit([[0], [1], [2], [3]], ["a", "b", "b", "a"])
    >>> shape = shape_functions(model)[0]
    >>> shape.thresholds, shape.values.round(2)
    (array([0.5, 2.5]), array([ 0.26,  1.35, -0.26]))
    """
    used_shapes, constant = _decompose("shape_functions", model)
    n_scores = len(constant)

    schema = fitted(model).schema
    shapes = {feature: _zero_function(categories, n_scores) for feature, categories in schema.categorical.items()}
    shapes.update(used_shapes)
    unused = _zero_function(None, n_scores)  # shared, since a wide table has a million unused features
    for feature, levels in schema.levels.items():
        shapes[feature] = _by_level(shapes.get(feature, unused), levels)

    if has_one_score(model):
        shapes = {feature: _drop_score_axis(shape) for feature, shape in shapes.items()}
        unused = _drop_score_axis(unused)
    return {label: shapes.get(feature, unused) for feature, label in enumerate(model.feature_labels_)}


def contributions(model: Any, X: Any, *, reference: Any = None) -> Any:
    """Return what each feature adds to each row's score under `shape_functions`, and last the model's constant.

    Parameters
    ----------
    reference : table, optional
        Rows, such as the training rows, over which each feature's contribution is to average zero. The constant is
        then their mean score, and a contribution says how a row differs from them.

    Returns
    -------
    array or tensor
        [rows, features + 1], or [rows, features + 1, classes] for several scores. The sum over axis 1 is the score.

    Examples
    --------
    >>> import torch_boost as tb
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = tb.AdaBoostClassifier().fit(X, y)
    >>> np.allclose(contributions(model, X).sum(1), model.decision_function(X))
    True
    """
    shapes, constant = _decompose("contributions", model)
    fitted_model = fitted(model)
    table = fitted_model.rows(X).values

    size = torch.Size([len(table), table.shape[1] + 1, len(constant)])
    check_memory("The table of contributions", 8 * size.numel(), table.device)
    parts = torch.zeros(size, dtype=torch.float64, device=table.device)
    parts[:, -1] = constant
    for feature, values in _evaluate_all(shapes, fitted_model.schema, table):
        parts[:, feature] = values

    if reference is not None:
        reference_table = fitted_model.rows(reference).values
        for feature, values in _evaluate_all(shapes, fitted_model.schema, reference_table):
            mean = values.mean(0)
            parts[:, feature] -= mean
            parts[:, -1] += mean

    add_offsets(parts, model, X, reference)
    return numbers_like(X, parts[..., 0] if has_one_score(model) else parts)


def _evaluate_all(shapes: dict[int, ShapeFunction], schema: Schema, table: Matrix) -> Iterator[tuple[int, Tensor]]:
    """Yield each feature of `shapes` with its function's values [rows, scores] on an encoded table."""
    category_codes = schema.category_values()
    features = list(shapes)
    for feature, host_column in zip(features, iter_columns(table, features), strict=True):
        column = shared_tensor(host_column).to(table.device)
        yield feature, _evaluate(shapes[feature], category_codes[feature], column)


def _evaluate(shape: ShapeFunction, category_codes: Tensor, column: Tensor) -> Tensor:
    """Return the function's values [rows, scores] on an encoded column."""
    column = column.double().contiguous()
    if shape.categories is None:
        step = torch.searchsorted(column.new_tensor(shape.thresholds), column)
        is_present = ~column.isnan()
    else:
        category_codes = category_codes.to(column.device)
        step = torch.searchsorted(category_codes, column).clamp(max=len(category_codes) - 1)
        is_present = category_codes[step] == column

    heights = torch.from_numpy(np.vstack([shape.values, shape.missing])).to(column.device)
    return heights[step.where(is_present, -1)]


def _decompose(caller: str, model: Any) -> tuple[dict[int, ShapeFunction], Tensor]:
    """Return the step function of each feature that some stump splits on, and the constant [scores]."""
    stumps, constant = _as_stumps(caller, model)
    splits = stumps.splits

    # A stump whose sides vote alike names a feature, but belongs to the constant.
    is_constant = ~stumps.depend_on_rows()  # [rounds, members]
    constant_votes = stumps.sides[:, :, 0].masked_fill(~is_constant[..., None], 0.0)
    constant = constant + constant_votes.sum(0).flatten()
    steps = tabulate(splits, stumps.sides.masked_fill(is_constant[..., None, None], 0.0))

    categories_by_feature = fitted(model).schema.categories
    shapes = {}
    for index, feature in enumerate(steps.features.tolist()):
        span = slice(steps.first[index], steps.first[index + 1])
        categories = categories_by_feature[feature]
        if categories is None:
            is_real_split = (splits.feature == feature) & ~is_constant.flatten()
            thresholds = splits.threshold[is_real_split].cpu().numpy()
            shapes[feature] = _numeric_function(steps.edges[span], steps.heights[span], thresholds)
        elif len(categories):
            shapes[feature] = _categorical_function(categories, steps.heights[span])
    return shapes, constant


def _numeric_function(edges: np.ndarray, heights: np.ndarray, thresholds: np.ndarray) -> ShapeFunction:
    """Convert one function of `Steps`, keeping only the edges that are among `thresholds`."""
    edges = edges[:-2]  # `Steps` ends each function with two infinities
    is_step = np.isin(edges, thresholds) & (edges < np.inf)  # a threshold of infinity only sets missing values apart
    starts_step = np.append(True, is_step)
    return ShapeFunction(
        thresholds=edges[is_step], categories=None, values=heights[:-1][starts_step], missing=heights[-1]
    )


def _categorical_function(categories: np.ndarray, heights: np.ndarray) -> ShapeFunction:
    """Convert one function of `Steps`, whose heights alternate between a gap and a category."""
    return ShapeFunction(thresholds=None, categories=categories, values=heights[1:-1:2], missing=heights[-1])


def _by_level(shape: ShapeFunction, levels: Levels) -> ShapeFunction:
    """Convert a function of an ordered column's codes to one of its levels."""
    assert shape.thresholds is not None
    steps = np.searchsorted(shape.thresholds, levels.codes)
    return shape._replace(thresholds=None, categories=levels.names, values=shape.values[steps])


def _zero_function(categories: np.ndarray | None, n_scores: int) -> ShapeFunction:
    """Return the function of a feature that no stump splits on."""
    thresholds = np.empty(0) if categories is None else None
    n_steps = 1 if categories is None else len(categories)
    heights = np.zeros((n_steps + 1, n_scores))
    heights.flags.writeable = False  # features share it
    return ShapeFunction(thresholds, categories, values=heights[:-1], missing=heights[-1])


def _drop_score_axis(shape: ShapeFunction) -> ShapeFunction:
    return shape._replace(values=shape.values[:, 0], missing=shape.missing[0])


def _as_stumps(caller: str, model: Any) -> tuple[Stumps, Tensor]:
    """Return stumps and a constant [scores] that add up to the model's score."""
    needs = "a sum of stumps, or of trees of depth 1"
    trees = sum_of_trees(caller, model, needs)
    if trees.depth > 1:
        raise not_applicable(caller, needs, model, "shap_values explains deeper trees.")

    n_splits = trees.sizes.flatten()  # [trees], 0 or 1
    tree_of_leaf = torch.repeat_interleave(n_splits + 1)

    # Each split becomes a round, which votes only in the columns of its own member.
    n_members = trees.shape[1]
    n_leaves, n_outputs = trees.leaf_values.shape
    votes = trees.leaf_values.new_zeros((n_leaves, n_members, n_outputs))
    votes[torch.arange(n_leaves, device=votes.device), tree_of_leaf % n_members] = trees.leaf_values
    votes = votes.flatten(1)  # [leaves, scores]

    left_leaf = ragged.starts(n_splits + 1)[n_splits > 0]
    sides = torch.stack([votes[left_leaf], votes[left_leaf + 1]], 1)
    is_lone_leaf = n_splits[tree_of_leaf] == 0
    return Stumps.of(trees.splits, sides[:, None]), votes[is_lone_leaf].sum(0)
