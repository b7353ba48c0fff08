"""Exact SHAP values for any sum or mean of trees."""

from typing import Any

import torch
from torch import Tensor

from torch_boost.analysis.fitted import NotApplicableError, add_offsets, has_one_score, sum_of_trees
from torch_boost.data.limits import check_memory
from torch_boost.estimators.base import fitted
from torch_boost.estimators.fitted import numbers_like
from torch_boost.estimators.runtime import threads
from torch_boost.models.chunks import row_slices
from torch_boost.models.nodes import tree_covers
from torch_boost.models.shap import TreeShap
from torch_boost.models.trees import Trees


@torch.no_grad()
def shap_values(model: Any, X: Any, *, reference: Any = None) -> Any:
    """Return each feature's exact path-dependent SHAP value in each row's score, and last the expected score.

    The score is `decision_function` for a boosted classifier or a blend on logits, `raw_predict` for a gradient
    boosting regressor, `predict_proba` for other classifiers and `predict` for other regressors. Where a feature is
    left out, a split on it averages its two sides by their *covers*: the weight of their training rows or, in boosting,
    their `H`. An `offset_column` gets its own value, less its mean over any `reference` rows.

    Parameters
    ----------
    reference : table, optional
        Rows that are counted to give the covers instead. The expected score is then their mean score. A model of
        format 1 stores no covers, and needs them.

    Returns
    -------
    array or tensor
        [rows, features + 1], or [rows, features + 1, scores] for several. The sum over axis 1 is the score.

    Notes
    -----
    A leaf that no `reference` row reaches counts as 1e-30 of its tree. The values are computed in float64, on `n_jobs`
    threads on a CPU, and in plain torch elsewhere. A row visits every node, at a cost that grows with half the number
    of features on the longest path. The result is dense, so pass a wide sparse table a few rows at a time.

    Examples
    --------
    >>> import torch_boost as tb
    >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> model = tb.DecisionTreeRegressor().fit(X, [0.0, 0.0, 0.0, 8.0])
    >>> shap_values(model, [[1, 1], [1, 0]]).round(6)
    array([[ 3.,  3.,  2.],
           [ 1., -3.,  2.]])
    """
    trees = sum_of_trees("shap_values", model)
    fitted_model = fitted(model)
    rows = fitted_model.rows(X)
    size = torch.Size([len(rows), rows.shape[1] + 1, trees.n_outputs])
    check_memory("The table of SHAP values", 8 * size.numel(), trees.device, "Pass fewer rows at a time.")

    with threads(fitted_model.n_jobs):
        covers = leaf_covers(model, trees, reference)
        if covers is None:
            raise NotApplicableError(
                "This model was first saved in format 1, which did not store the weight of each leaf. Pass reference=, "
                "such as the training rows."
            )

        explainer = TreeShap(trees, covers)
        values = covers.new_zeros(size)
        values[:, -1] = explainer.expected_value
        row_width = len(explainer.features) * (2 + trees.n_outputs)
        for chunk in row_slices(rows, row_width):
            values[chunk, explainer.features] = explainer(rows[chunk])
        add_offsets(values, model, X, reference)

    return numbers_like(X, values[..., 0] if has_one_score(model) else values)


def has_covers(trees: Trees) -> bool:
    """Say whether every tree stores the weights of its leaves. Those of format 1 do not."""
    return bool(tree_covers(trees, trees.covers).all())


def leaf_covers(model: Any, trees: Trees, reference: Any) -> Tensor | None:
    """Return how many `reference` rows reach each leaf or, without those, the stored covers if there are any."""
    if reference is None:
        return trees.covers if has_covers(trees) else None

    rows = fitted(model).rows(reference)
    counts = torch.zeros_like(trees.covers)
    for chunk in row_slices(rows, trees.sizes.numel()):
        counts += trees.leaves(rows[chunk]).flatten().bincount(minlength=len(counts))
    return counts
