"""A fitted model together with its columns and classes: all that the layers above see of an estimator."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
import torch
from sklearn.metrics import d2_pinball_score, r2_score
from torch import Tensor

from torch_boost.data.few_rows import encode_few_rows
from torch_boost.data.rows import Rows
from torch_boost.data.schema import Schema
from torch_boost.data.sources import OpenRows, open_rows
from torch_boost.data.targets import encode_target
from torch_boost.data.weights import row_weights
from torch_boost.estimators.runtime import reading_progress, threads
from torch_boost.estimators.table_form import TableForm
from torch_boost.models.base import Model, output_dtype, predicted_class
from torch_boost.models.families import Family
from torch_boost.models.gradient_boosting import GradientBoosted, predicted_labels


@dataclass(frozen=True)
class FittedModel:
    """A *decision* is a class's index in `classes` or, for regression, a value, or a row of targets or quantiles."""

    module: Model
    schema: Schema
    table_form: TableForm
    classes: np.ndarray  # none for regression
    class_weight: Any
    name: str  # of the estimator's class, for messages
    n_jobs: int | None
    verbose: Any

    @property
    def is_regression(self) -> bool:
        return not len(self.classes)

    @property
    def levels(self) -> list[float]:
        """The quantiles that the model predicts; none under any other loss."""
        return np.atleast_1d(self._quantile or []).tolist()

    @property
    def has_quantile_axis(self) -> bool:
        """Whether the model was asked for a list of quantiles, so that its outputs are those, and not targets."""
        return isinstance(self._quantile, list)

    @property
    def central_outputs(self) -> slice:
        """The outputs that predict `y`: all of them or, of a list of quantiles, the one nearest the median."""
        if not self.has_quantile_axis:
            return slice(None)
        nearest = int(np.abs(np.subtract(self.levels, 0.5)).argmin())
        return slice(nearest, nearest + 1)

    @property
    def _quantile(self) -> float | list[float] | None:
        return self.module.quantile if isinstance(self.module, GradientBoosted) else None

    @property
    def n_targets(self) -> int:
        """The number of columns in `y`."""
        if isinstance(self.module, GradientBoosted):
            return self.module.n_targets
        return self.module.n_outputs if self.is_regression else 1

    @property
    def is_multilabel(self) -> bool:
        return not self.is_regression and self.n_targets > 1

    @property
    def family(self) -> Family | None:
        """The distributions whose parameters the raw scores stand for, if the loss was a likelihood."""
        return self.module.family if isinstance(self.module, GradientBoosted) else None

    @property
    def deviance_power(self) -> float | None:
        """The Tweedie power of the deviance that the model, or all gradient boosting within it, has minimised."""
        powers = {part.deviance_power for part in self._gradient_boosted_parts()}
        return powers.pop() if len(powers) == 1 else None

    def _gradient_boosted_parts(self) -> list[GradientBoosted]:
        return [part for part in self.module.modules() if isinstance(part, GradientBoosted)]

    def check_offset_given(self, offset: Any = None) -> None:
        """Refuse to compare predictions with targets without an offset that the fit had."""
        if offset is not None or not any(part.needs_offset for part in self._gradient_boosted_parts()):
            return
        if isinstance(self.module, GradientBoosted):
            raise ValueError(
                f"This {self.name} was fitted with an offset, so its errors without one would be wrong. Pass offset= "
                "to score, staged_score or analysis.measure: 0 if the rows need none. For cross-validation, curves "
                "and reports, put the offset in a column of X, and fit with offset_column."
            )
        raise ValueError(
            f"A member of this {self.name} was fitted with an offset, so the errors without one would be wrong. Put "
            "the offset in a column of X, and fit that member with offset_column."
        )

    def rows(self, X: Any) -> Rows:
        """Check a table against the model's columns."""
        encoded = encode_few_rows(X, self.schema)
        if encoded is not None:
            return Rows(X, self.schema, self.module.device, encoded)
        return Rows.checked(X, self.schema, self.module.device, self.name, partial(reading_progress, self.verbose))

    def opened(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
        """Return the targets and weights that a dataset or a loader holds, with its features as a stream."""
        if not self.schema.is_table:
            return X, y, sample_weight
        progress = partial(reading_progress, self.verbose)
        return open_rows(OpenRows(X, y, sample_weight), stream=True, features=self.schema.names, progress=progress)[:3]

    def truth(self, y: Any, n_rows: int) -> Tensor:
        """Return the right decisions; -1 for a label that training did not see."""
        if isinstance(self.module, GradientBoosted) and not self.module.predicts_targets:
            raise ValueError(
                f"With n_outputs, this {self.name} predicts raw scores, which cannot be compared with y. Apply your "
                "loss to them, or read validation_errors_."
            )
        return encode_target(y, self.classes, n_rows, self.n_targets)

    def scores(self, X: Any, finish: Callable[[Tensor], Tensor] = lambda scores: scores) -> Tensor:
        """Return `finish` of the probabilities [rows, classes] or values [rows, outputs], on the device of `X`."""
        rows = self.rows(X)
        with threads(self.n_jobs), torch.no_grad():
            return self.module.chunked_scores(rows, lambda scores: finish(scores).to(device_of(X)))

    def decide(self, scores: Tensor) -> Tensor:
        """Return the decisions [rows] that follow from `scores`."""
        if self.is_multilabel:
            return predicted_labels(scores)
        if not self.is_regression:
            return predicted_class(scores)
        return scores if self.has_quantile_axis else scores.squeeze(1)

    def decisions(self, X: Any) -> Tensor:
        """Return the decisions [rows] for a table."""
        return self.scores(X, self.decide)

    def predictions(self, X: Any, decisions: Tensor) -> Any:
        """Return `decisions` as the user's labels or as values, in the kind of container that `X` is."""
        if self.is_regression:
            return numbers_like(X, decisions)
        if isinstance(X, Tensor) and self.classes.dtype.kind in "biuf":
            return torch.tensor(self.classes, device=X.device)[decisions.to(X.device)]
        return self.classes[decisions.cpu().numpy()]

    def metric(self, truth: Tensor, sample_weight: Any) -> Callable[[Tensor], float]:
        """Return the function that gives the accuracy, or R², of decisions; for a list of quantiles, the mean D²."""
        weights = row_weights(sample_weight, len(truth))
        weights = weights / weights.max()

        def accuracy(decisions: Tensor) -> float:
            is_correct = (decisions.cpu() == truth).reshape(len(truth), -1).all(1)  # in all of a row's labels
            return float(np.average(is_correct.numpy(), weights=weights))

        def r2(decisions: Tensor) -> float:
            return float(r2_score(truth.numpy(), decisions.numpy(force=True), sample_weight=weights))

        def mean_d2(decisions: Tensor) -> float:
            d2 = partial(d2_pinball_score, truth.numpy(), sample_weight=weights)
            by_level = zip(self.levels, decisions.numpy(force=True).T, strict=True)
            return fmean(d2(quantiles, alpha=level) for level, quantiles in by_level)

        if self.has_quantile_axis:
            return mean_d2
        return r2 if self.is_regression else accuracy

    def score(self, X: Any, y: Any, sample_weight: Any) -> float:
        """Return the `metric` of the decisions for a table or a dataset."""
        self.check_offset_given()
        X, y, sample_weight = self.opened(X, y, sample_weight)
        decisions = self.decisions(X)
        return self.metric(self.truth(y, len(decisions)), sample_weight)(decisions)


def device_of(X: Any) -> torch.device:
    """Return the device of a tensor, or the CPU for any other table. The results for `X` belong there."""
    return X.device if isinstance(X, Tensor) else torch.device("cpu")


def numbers_like(X: Any, values: Tensor) -> Any:
    """Return `values` as a tensor like the module's output if `X` is a tensor, and otherwise as NumPy."""
    return values.detach().to(X.device, output_dtype(X)) if isinstance(X, Tensor) else values.numpy(force=True)
