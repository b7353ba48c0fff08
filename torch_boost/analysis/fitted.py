"""What an analysis starts from: a fitted estimator's module, its features, and labelled rows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor

from torch_boost.data.rows import Rows
from torch_boost.data.targets import row_weights, target_vector
from torch_boost.estimators.base import fitted
from torch_boost.models.base import likeliest, row_slices
from torch_boost.models.boosted import BoostedValues, GradientBoosted
from torch_boost.models.trees import Trees


class NotApplicableError(ValueError):
    """The analysis is not defined for this kind of model."""


class CheckedRows(NamedTuple):
    """Rows and their truth, on the model's device."""

    rows: Rows
    y: Tensor  # [rows] or [rows, targets]: float64 values, or int64 classes with -1 for one that training did not see
    weights: Tensor  # [rows], float64, summing to 1 over the whole table
    compared: slice  # the model's outputs that predict `y`

    def misses(self, scores: Tensor) -> Tensor:
        """Return the true values less a model's `scores` [rows, targets]."""
        return self.y.reshape(len(self.y), -1) - scores[:, self.compared]

    def losses(self, scores: Tensor) -> Tensor:
        """Return each row's mean squared miss, or 1 for a wrong class, given a model's `scores` [rows, outputs]."""
        if self.y.is_floating_point():
            return self.misses(scores).square().mean(1)
        return (likeliest(scores) != self.y).double()

    def mean(self, values: Tensor) -> Tensor:
        """Return the weighted sum of `values` [rows], to which a row without weight adds nothing, not even NaN."""
        return values.where(self.weights > 0, 0.0) @ self.weights

    def chunks(self, row_width: int) -> Iterator["CheckedRows"]:
        """Yield the rows a few at a time, for work that holds `row_width` numbers for each."""
        for own in row_slices(self.rows, row_width):
            yield CheckedRows(self.rows[own], self.y[own], self.weights[own], self.compared)


def labelled(model: Any, X: Any, y: Any, sample_weight: Any = None) -> CheckedRows:
    """Check rows and their labels against `model`."""
    device = fitted(model).module.device
    rows = fitted(model).rows(X)
    weights = torch.from_numpy(row_weights(sample_weight, len(rows)))
    weights = weights / weights.max()
    truth = _truth(model, y, len(rows)).to(device)
    weights = (weights / weights.sum()).to(device)
    return CheckedRows(rows, truth, weights, fitted(model).central_outputs)


def _truth(model: Any, y: Any, n_rows: int) -> Tensor:
    if fitted(model).is_regression:
        return fitted(model).truth(y, n_rows)
    labels = target_vector(y, n_rows)
    if not (known := pd.Index(labels, dtype=object).isin(fitted(model).classes.tolist())).any():
        return fitted(model).truth(labels, n_rows)
    # -1 also stands for a label of another type, such as a stray word among numbers.
    codes = torch.full((n_rows,), -1, device="cpu")
    codes[torch.from_numpy(known)] = fitted(model).truth(labels[known], int(known.sum()))
    return codes


def refusal(what: str, needs: str, model: Any, way_out: str = "") -> NotApplicableError:
    """Return the error for an analysis that does not apply to `model`."""
    return NotApplicableError(f"{what} needs {needs}, which this {type(model).__name__} is not. {way_out}".strip())


def sum_of_trees(what: str, model: Any, needs: str = "a sum or mean of trees") -> Trees:
    """Return trees that add up to the model's raw score, or refuse `what`."""
    module = fitted(model).module
    if (trees := module.additive_terms()) is not None:
        return trees
    cause = ""
    if isinstance(module, BoostedValues):
        cause = "It takes a median, which no feature has a share of. Gradient boosting and bagging are such sums."
    elif isinstance(module, GradientBoosted):
        cause = "It sorts its several quantiles so that they never cross. Fit a model for each level."
    raise refusal(what, needs, model, cause)


def has_one_score(model: Any) -> bool:
    """Say whether the model's raw scores have no axis for classes or targets."""
    return model.module_.flat and model.module_.n_outputs == 1


def feature_place(model: Any, feature: Any) -> int:
    """Return the number of a feature that is given by name or by number."""
    keys = model.feature_labels_
    if feature in keys:
        return keys.index(feature)
    if feature in range(len(keys)):
        return int(feature)
    raise ValueError(f"The model has no feature {feature!r}. Give a column's name, or a number below {len(keys)}.")


def importances(model: Any) -> pd.Series:
    """Return `feature_importances_` by feature, the largest first.

    Examples
    --------
    >>> import torch_boost as tb
    >>> X = pd.DataFrame({"noise": [1, 1, 1, 1], "size": [1, 2, 8, 9]})
    >>> importances(tb.DecisionTreeClassifier().fit(X, [0, 0, 1, 1])).to_dict()
    {'size': 1.0, 'noise': 0.0}
    """
    if (shares := fitted(model).module.importances()) is None:
        way_out = "sklearn.inspection.permutation_importance works on any model."
        raise refusal("importances", "a model whose learners all rate their features", model, way_out)
    return pd.Series(shares.numpy(), model.feature_labels_, name="importance").sort_values(
        ascending=False, kind="stable"
    )
