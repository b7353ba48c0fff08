"""Rows with their labels and weights, checked against a model."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor

from torch_boost.analysis.fitted import NotApplicableError
from torch_boost.data.rows import Rows
from torch_boost.data.targets import target_vector
from torch_boost.data.weights import row_weights
from torch_boost.estimators.base import fitted
from torch_boost.estimators.fitted import FittedModel
from torch_boost.models.base import predicted_class
from torch_boost.models.chunks import row_slices


class EncodedRows(NamedTuple):
    """Rows with their targets and weights, on the model's device."""

    rows: Rows
    y: Tensor  # [rows] or [rows, targets]: float64 values, or int64 classes with -1 for one that training did not see
    weights: Tensor  # [rows], float64, summing to 1 over the whole table
    central_outputs: slice  # the model's outputs that predict `y`

    @property
    def targets(self) -> Tensor:
        """A regressor's `y` as [rows, targets], even if there is only one target."""
        return self.y.reshape(len(self.y), -1)

    def residuals(self, scores: Tensor) -> Tensor:
        """Return the targets minus the predictions [rows, targets], given a regressor's `scores` [rows, outputs]."""
        return self.targets - scores[:, self.central_outputs]

    def error(self, scores: Tensor) -> Tensor:
        """Return the `weighted_sum` of the squared errors, or of the wrong classes, of `scores` [rows, outputs]."""
        if self.y.is_floating_point():
            return self.weighted_sum(self.residuals(scores).square().mean(1))
        is_wrong = predicted_class(scores) != self.y
        return self.weighted_sum(is_wrong.double())

    def weighted_sum(self, values: Tensor) -> Tensor:
        """Sum `values` [rows] by weight, which over the whole table is their mean.

        A row without weight adds nothing, not even NaN.
        """
        return values.where(self.weights > 0, 0.0) @ self.weights

    def chunks(self, row_width: int) -> Iterator["EncodedRows"]:
        """Yield the rows a few at a time, for work that holds `row_width` numbers for each."""
        for chunk in row_slices(self.rows, row_width):
            yield EncodedRows(self.rows[chunk], self.y[chunk], self.weights[chunk], self.central_outputs)


def encode_rows(model: Any, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> EncodedRows:
    """Check rows and their labels against `model`, and normalise their weights. The caller adds any `offset`."""
    fitted_model = fitted(model)
    if fitted_model.is_multilabel:
        raise NotApplicableError("This analysis needs one class for each row, but the model predicts several labels.")
    fitted_model.check_offset_given(offset)
    rows = fitted_model.rows(X)

    weights = torch.from_numpy(row_weights(sample_weight, len(rows)))
    weights = weights / weights.max()  # so that their sum cannot overflow
    weights = weights / weights.sum()

    encoded_y = _encode_y(fitted_model, y, len(rows))
    device = fitted_model.module.device
    return EncodedRows(rows, encoded_y.to(device), weights.to(device), fitted_model.central_outputs)


def _encode_y(fitted_model: FittedModel, y: Any, n_rows: int) -> Tensor:
    if fitted_model.is_regression:
        return fitted_model.truth(y, n_rows)

    labels = target_vector(y, n_rows)
    is_known = pd.Index(labels, dtype=object).isin(fitted_model.classes.tolist())
    if not is_known.any():
        return fitted_model.truth(labels, n_rows)

    # -1 also stands for a label of another type, such as a stray word among numbers.
    codes = torch.full((n_rows,), -1, device="cpu")
    codes[torch.from_numpy(is_known)] = fitted_model.truth(labels[is_known], int(is_known.sum()))
    return codes
