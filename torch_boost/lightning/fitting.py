"""One `fit`, taken a step at a time on every rank."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from torch_boost.estimators.bagged import BaggedEstimator
from torch_boost.estimators.base import Estimator
from torch_boost.estimators.boosting import BoostedEstimator
from torch_boost.estimators.prepare import categorical_features
from torch_boost.estimators.runtime import training_mode
from torch_boost.estimators.task import LabelledRows
from torch_boost.estimators.training import begin_training
from torch_boost.lightning.data import TableData
from torch_boost.lightning.parts import Part

# Bagging that is validated takes enough steps for a curve, but still fits its members in batches.
MIN_STEPS = 10
MIN_CHUNK_SIZE = 8


class Fitting:
    """Drives the estimator's own `Training`. What cannot be resumed is done in one step."""

    def __init__(
        self, estimator: Estimator, parts: dict[str, Part], overrides: dict[str, Any], min_rounds: int
    ) -> None:
        """`overrides` replace some of the estimator's arguments while it works. Early stopping keeps `min_rounds`."""
        self._estimator = estimator
        self._overrides = overrides

        train = parts["train"]
        rows = LabelledRows(train.X, train.y, train.weights, groups=train.groups)
        options = _training_options(estimator, parts.get("validation"), min_rounds)
        with self._working():
            self.training = begin_training(estimator, rows, **options)

        self.n_done = 0
        self.has_stepped = False
        self.is_finished = False
        self._is_published = True

    def step(self) -> None:
        """Do one round or chunk, and finish if it was the last."""
        training = self.training
        self.has_stepped = True
        self._is_published = False
        with self._working():
            for n_units in training.steps:
                self.n_done += n_units
                if training.resumable and self.n_done < training.total:
                    return
        self.finish()

    def publish(self) -> None:
        """Give the estimator the model so far. This costs more than a round's bookkeeping, so it waits to be asked."""
        if not self._is_published:
            with self._working():
                self.training.publish()
            self._is_published = True

    def finish(self, best_size: int | None = None) -> None:
        """End here, with what only a complete model has: the best round, the out-of-bag score."""
        if self.has_stepped and not self.is_finished:
            self.publish()
            with self._working():
                if best_size is not None:
                    self.training.keep(best_size)
                self.training.finish()
        self.is_finished = True

    @contextmanager
    def _working(self) -> Iterator[None]:
        """Enter what `fit` works under, and apply the overrides for that time."""
        estimator = self._estimator
        originals = {name: getattr(estimator, name) for name in self._overrides}
        estimator.__dict__.update(self._overrides)
        try:
            with training_mode(estimator.n_jobs):
                yield
        finally:
            estimator.__dict__.update(originals)


def argument_overrides(
    estimator: Estimator, data: TableData, device: torch.device, n_ranks: int, is_resumed: bool
) -> dict[str, Any]:
    """Return the estimator's arguments that the trainer and the data decide."""
    overrides: dict[str, Any] = {"device": device}
    if is_resumed and hasattr(estimator, "warm_start"):
        overrides["warm_start"] = True
    if hasattr(estimator, "distributed"):
        overrides["distributed"] = n_ranks > 1
    if data.categorical_features and categorical_features(estimator) is None:
        overrides["categorical_features"] = list(data.categorical_features)
    return overrides


def _training_options(estimator: Any, validation: Part | None, min_rounds: int) -> dict[str, Any]:
    """Return what the estimator's family takes beside the training rows."""
    if isinstance(estimator, BoostedEstimator):
        return {"min_rounds": min_rounds} | _eval_set(estimator, validation)

    if isinstance(estimator, BaggedEstimator) and estimator.memory_budget is None and validation is not None:
        return {"max_chunk_size": max(MIN_CHUNK_SIZE, math.ceil(estimator.n_estimators / MIN_STEPS))}
    return {}


def _eval_set(estimator: BoostedEstimator, validation: Part | None) -> dict[str, Any]:
    """Return the rows that the estimator's own early stopping scores after every round."""
    if estimator.early_stopping_rounds is None:
        return {}
    if validation is not None:
        return {"eval_set": (validation.X, validation.y, validation.weights)}
    if estimator.validation_fraction is None:
        raise ValueError("early_stopping_rounds requires a validation set. Give the data a validation part.")
    return {}
