"""A sum of stumps, taken apart into one step function per feature and a constant."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_boost.analysis.fitted import has_one_score, refusal, sum_of_trees
from torch_boost.data import ragged
from torch_boost.data.columns import shared_tensor
from torch_boost.data.limits import check_memory
from torch_boost.data.sparse import Matrix, each_column
from torch_boost.estimators.base import fitted
from torch_boost.estimators.fitted import numbers_like
from torch_boost.models.predictor import tabulate
from torch_boost.models.trees import Stumps


class ShapeFunction(NamedTuple):
    """What one feature adds to the score. With several scores, `values` and `missing` have one more axis for them.

    A number `x` adds `values[numpy.searchsorted(thresholds, x)]`, and `categories[i]` adds `values[i]`.
    """

    thresholds: np.ndarray | None  # ascending; None for a categorical feature. Dates are microseconds since 1970
    categories: np.ndarray | None  # None for a numeric feature
    values: np.ndarray
    missing: np.ndarray  # what a missing value or an unseen category adds


def shape_functions(model: Any) -> dict[Any, ShapeFunction]:
    """Return each feature's exact step function, by name or number, for boosted or bagged stumps.

    The functions and a constant add up to the model's score, as in `shap_values`. Trees of depth 1 count as stumps.

    Examples
    --------
    >>> import torch_boost as tb
    >>> model = tb.AdaBoostClassifier(n_estimators=3).fit([[0], [1], [2], [3]], ["a", "b", "b", "a"])
    >>> shape = shape_functions(model)[0]
    >>> shape.thresholds, shape.values.round(2)
    (array([0.5, 2.5]), array([ 0.26,  1.35, -0.26]))
    """
    (shapes, constant) = _decomposed("shape_functions", model)
    schema = fitted(model).schema
    shapes = {place: _flat(known, len(constant)) for place, known in schema.categorical.items()} | shapes
    unused = _flat(None, len(constant))  # one for all, since a wide table has a million
    if has_one_score(model):
        shapes = {place: _only_score(shape) for place, shape in shapes.items()}
        unused = _only_score(unused)
    return {key: shapes.get(place, unused) for place, key in enumerate(model.feature_labels_)}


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
    (shapes, constant) = _decomposed("contributions", model)
    values = fitted(model).rows(X).values
    size = (len(values), values.shape[1] + 1, len(constant))
    check_memory("The table of contributions", 8 * size[0] * size[1] * size[2], values.device)
    parts = torch.zeros(size, dtype=torch.float64, device=values.device)
    parts[:, -1] = constant
    known = fitted(model).schema.category_values()

    def heights(table: Matrix) -> Iterator[tuple[int, Tensor]]:
        for feature, column in zip(shapes, each_column(table, list(shapes)), strict=True):
            yield feature, _heights(shapes[feature], known[feature], shared_tensor(column).to(values.device))

    for feature, own in heights(values):
        parts[:, feature] = own
    for feature, others in heights(fitted(model).rows(reference).values) if reference is not None else ():
        parts[:, feature] -= others.mean(0)
        parts[:, -1] += others.mean(0)
    return numbers_like(X, parts[..., 0] if has_one_score(model) else parts)


def _heights(shape: ShapeFunction, known: Tensor, column: Tensor) -> Tensor:
    """Return the function's values [rows, scores] on an encoded column, whose categories stand as `known`."""
    column = column.double().contiguous()
    levels = torch.from_numpy(np.vstack([shape.values, shape.missing])).to(column.device)
    if shape.categories is None:
        place = torch.searchsorted(column.new_tensor(shape.thresholds), column)
        present = ~column.isnan()
    else:
        known = known.to(column.device)
        place = torch.searchsorted(known, column).clamp(max=len(known) - 1)
        present = known[place] == column
    return levels[place.where(present, -1)]


def _decomposed(what: str, model: Any) -> tuple[dict[int, ShapeFunction], Tensor]:
    """Return the functions of the features that some stump names, and the constant."""
    stumps, constant = _as_stumps(what, model)
    # A stump whose sides vote alike names a feature, but belongs to the constant.
    alike = ~stumps.depend_on_rows()
    constant = constant + (stumps.sides[:, :, 0] * alike[..., None]).sum(0).flatten()
    steps = tabulate(stumps.splits, stumps.sides * ~alike[..., None, None])
    spans = {feature: slice(*steps.first[place : place + 2]) for place, feature in enumerate(steps.features.tolist())}
    shapes = {}
    categories = fitted(model).schema.categories
    for feature, span in spans.items():
        cuts = steps.edges[span][:-2]
        levels = steps.heights[span]
        if (known := categories[feature]) is not None:
            if len(known):
                shapes[feature] = ShapeFunction(None, known, levels[1:-1:2], levels[-1])
            continue
        asked = stumps.splits.threshold[(stumps.splits.feature == feature) & ~alike.flatten()].cpu().numpy()
        is_step = np.isin(cuts, asked) & (cuts < np.inf)  # infinity only sets missing values apart
        shapes[feature] = ShapeFunction(cuts[is_step], None, levels[:-1][np.append(True, is_step)], levels[-1])
    return shapes, constant


def _flat(known: np.ndarray | None, n_scores: int) -> ShapeFunction:
    levels = np.zeros((2 if known is None else len(known) + 1, n_scores))
    levels.flags.writeable = False  # features share it
    return ShapeFunction(np.empty(0) if known is None else None, known, levels[:-1], levels[-1])


def _only_score(shape: ShapeFunction) -> ShapeFunction:
    return shape._replace(values=shape.values[:, 0], missing=shape.missing[0])


def _as_stumps(what: str, model: Any) -> tuple[Stumps, Tensor]:
    """Return stumps and a constant that add up to the model's score."""
    needs = "a sum of stumps, or of trees of depth 1"
    if (trees := sum_of_trees(what, model, needs)).depth > 1:
        raise refusal(what, needs, model, "shap_values explains deeper trees.")
    # Each split becomes a round, which votes only in the columns of its own member.
    n_members = trees.shape[1]
    values = trees.leaf_values
    sizes = trees.sizes.flatten()
    tree = torch.repeat_interleave(sizes + 1)
    wide = values.new_zeros((len(values), n_members, values.shape[1]))
    wide[torch.arange(len(values), device=values.device), tree % n_members] = values
    wide = wide.flatten(1)
    left = ragged.starts(sizes + 1)[sizes > 0]
    sides = torch.stack([wide[left], wide[left + 1]], 1)
    return Stumps.of(trees.splits, sides[:, None]), wide[sizes[tree] == 0].sum(0)
