"""Gradient boosting's `fit` and predicting methods, each of which takes an `offset` to add to the raw scores."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Self

from torch import Tensor
from torch.utils.data import DataLoader

from torch_boost.ensembles.gradient_boosting import checked_offset
from torch_boost.estimators.base import fitted
from torch_boost.estimators.boosting import BoostedClassifier, BoostedEstimator
from torch_boost.estimators.fitted import numbers_like
from torch_boost.estimators.peer_names import refuse_unknown
from torch_boost.estimators.training import Task, Training


class OffsetEstimator(BoostedEstimator):
    """An offset is [rows], or [rows, raw scores]. The model keeps none, so it is passed again to predict."""

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        eval_set: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
        callbacks: Any = None,
        **unknown: Any,
    ) -> Self:
        """Boost on `X` [rows, features] and `y`, or on a Dataset or DataLoader.

        Parameters
        ----------
        offset : array, optional
            Added to each row's raw score, such as the logarithm of its exposure. Pass one to `predict` too.
        eval_set : (X, y), (X, y, sample_weight), (X, y, sample_weight, offset), or a list of them
            Rows that are scored after each round. The last of a list picks the best round.
        X_val, y_val, sample_weight_val, offset_val
            The same, in the form that `Pipeline(transform_input=["X_val"])` can transform.
        callbacks : list of functions
            As in `AdaBoostClassifier.fit`.
        """
        refuse_unknown(type(self), "fit", unknown)
        if offset is not None and isinstance(X, DataLoader):
            raise ValueError("A DataLoader may reorder rows, so it cannot have an offset. Pass its Dataset.")
        held_out = {"X_val": X_val, "y_val": y_val, "sample_weight_val": sample_weight_val, "offset_val": offset_val}
        return self._train(X, y, sample_weight, offset=offset, eval_set=eval_set, callbacks=callbacks, **held_out)

    def raw_predict(self, X: Any, *, offset: Any = None) -> Any:
        """Return the sum of the trees and the offset, before the loss's link: [rows], or [rows, raw scores]."""
        return numbers_like(X, self._from_raw(X, self._flattened, offset))

    def predict(self, X: Any, *, offset: Any = None, **unknown: Any) -> Any:
        """Return each row's most probable class, as it was given in training, or its predicted values."""
        refuse_unknown(type(self), "predict", unknown)
        return fitted(self).predictions(X, self._from_raw(X, self._decide, offset))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Return the weighted accuracy, or R². For a list of quantiles, it is their mean `d2_pinball_score`."""
        model = fitted(self)
        decisions = self._from_raw(X, self._decide, offset)
        return model.metric(model.truth(y, len(decisions)), sample_weight)(decisions)

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Any]:
        """Yield `predict` after each round."""
        model = fitted(self)
        return (model.predictions(X, self._decide(raw)) for raw in self._staged_raw(X, offset))

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> Iterator[float]:
        """Yield `score` after each round."""
        model = fitted(self)
        metric = model.metric(model.truth(y, len(model.rows(X))), sample_weight)
        return (metric(self._decide(raw)) for raw in self._staged_raw(X, offset))

    def _start(self, learner: Any, task: Task, callbacks: Any = None, offset: Any = None, **given: Any) -> Training:
        if offset is not None:
            n_outputs = learner.loss.n_outputs(task.batch.n_classes, task.batch.n_targets)
            offset = checked_offset(offset, task.data.n_rows, n_outputs, task.batch.n_classes).to(task.data.device)
        return super()._start(learner, task._replace(batch=replace(task.batch, offset=offset)), callbacks, **given)

    def _from_raw(self, X: Any, finish: Callable[[Tensor], Tensor], offset: Any = None) -> Tensor:
        if offset is None:
            return super()._from_raw(X, finish)
        raw = super()._from_raw(X, lambda raw: raw)
        return finish(raw + self._offset(offset, len(raw)).to(raw.device))

    def _staged_raw(self, X: Any, offset: Any) -> Iterator[Tensor]:
        rows = fitted(self).rows(X)
        offset = None if offset is None else self._offset(offset, len(rows))
        stages = self._model.staged_raw(rows)
        return (raw.clone() if offset is None else raw + offset.to(raw.device) for raw in stages)

    def _offset(self, offset: Any, n_rows: int) -> Tensor:
        return checked_offset(offset, n_rows, self._model.ensemble.n_outputs, self._model.n_classes)

    def _decide(self, raw: Tensor) -> Tensor:
        return fitted(self).decide(self._model.link(raw))

    def _flattened(self, raw: Tensor) -> Tensor:
        return raw if fitted(self).has_quantile_axis else raw.squeeze(1)


class OffsetClassifier(OffsetEstimator, BoostedClassifier, stored=False):
    def decision_function(self, X: Any, *, offset: Any = None) -> Any:
        """Return the raw scores: the log odds of `classes_[1]` [rows] or, of more classes, logits [rows, classes]."""
        return self.raw_predict(X, offset=offset)

    def predict_proba(self, X: Any, *, offset: Any = None, **unknown: Any) -> Any:
        """Return the probabilities [rows, classes], in the order of `classes_`."""
        refuse_unknown(type(self), "predict_proba", unknown)
        return numbers_like(X, self._from_raw(X, lambda raw: self._model.link(raw), offset))

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Any:
        """Return the logarithm of `predict_proba`."""
        return numbers_like(X, self._from_raw(X, lambda raw: self._model.link(raw).log(), offset))

    def staged_decision_function(self, X: Any, *, offset: Any = None) -> Iterator[Any]:
        """Yield `decision_function` after each round."""
        return (numbers_like(X, self._flattened(raw)) for raw in self._staged_raw(X, offset))

    def staged_predict_proba(self, X: Any, *, offset: Any = None) -> Iterator[Any]:
        """Yield `predict_proba` after each round."""
        return (numbers_like(X, self._model.link(raw)) for raw in self._staged_raw(X, offset))
