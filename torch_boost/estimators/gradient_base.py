"""What gradient boosting's classifier and regressor share: fitting and predicting with offsets, and warm starts."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted
from torch import Tensor
from torch.utils.data import DataLoader

from torch_boost.data.user_warnings import warn
from torch_boost.ensembles.driver import BoostingParams
from torch_boost.ensembles.gradient_boosting import GradientParams
from torch_boost.ensembles.offsets import COUNTED_TWICE, checked_offset, offset_position
from torch_boost.estimators.base import fitted
from torch_boost.estimators.boosting import BoostedEstimator
from torch_boost.estimators.fitted import numbers_like
from torch_boost.estimators.foreign_names import refuse_unknown
from torch_boost.estimators.gradient_params import gradient_params, has_several_levels, loss_arguments, tree_arguments
from torch_boost.estimators.modules import output_module
from torch_boost.estimators.runtime import on_threads
from torch_boost.estimators.task import LabelledRows, Task
from torch_boost.estimators.tree import DecisionTreeRegressor, leaf_nodes
from torch_boost.estimators.warm_start import START_ANEW, require_same
from torch_boost.learners.interface import Learner
from torch_boost.models.base import Model
from torch_boost.models.boosted import Boosted
from torch_boost.models.checks import require
from torch_boost.models.gradient_boosting import GradientBoosted


class GradientBoostedEstimator(BoostedEstimator):
    """The base of both public classes.

    An `offset` is [rows], or [rows, raw scores]. The model keeps none, so it is passed again to predict or score.
    """

    max_features: Any
    offset_column: str | int | None

    _several_targets = True
    _training_only = (*BoostedEstimator._training_only, "loss")

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        groups: Any = None,
        eval_set: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
        callbacks: Any = None,
        **unknown: Any,
    ) -> Self:
        """Boost on `X` [rows, features] and `y`. `X` may be Parquet files, an Arrow or torch dataset, or a loader.

        Parameters
        ----------
        offset : array, optional
            Added to each row's raw score, such as the logarithm of its exposure: [rows], or [rows, raw scores]. The
            model does not keep it, so `predict` adds only one that you pass, and `module_` none. Scoring, validation
            rows and a warm start then require one, which may be 0, and error curves and the report refuse the model.
            With `offset_column`, the model does all this by itself.
        eval_set : (X, y), (X, y, sample_weight), (X, y, sample_weight, offset), or a list of them
            Rows that are scored after each round. The last of a list picks the best round.
        X_val, y_val, sample_weight_val, offset_val
            The same, in the form that `Pipeline(transform_input=["X_val"])` can transform.
        groups, callbacks
            As in `AdaBoostClassifier.fit`.
        """
        refuse_unknown(type(self), "fit", unknown)
        if offset is not None and isinstance(X, DataLoader):
            raise ValueError("A DataLoader may reorder rows, so it cannot have an offset. Pass its Dataset.")
        self._run_fit(
            LabelledRows(X, y, sample_weight, offset, groups),
            eval_set=eval_set,
            X_val=X_val,
            y_val=y_val,
            sample_weight_val=sample_weight_val,
            offset_val=offset_val,
            callbacks=callbacks,
        )
        return self

    def predict(self, X: Any, *, offset: Any = None, **unknown: Any) -> Any:
        """Return each row's most probable class, as it was given in training, or its predicted values."""
        refuse_unknown(type(self), "predict", unknown)
        return fitted(self).predictions(X, self._from_raw(X, self._decide, offset))

    @property
    def module_(self) -> Model:
        """The fitted `torch.nn.Module`, which gives a classifier's `decision_function` or a regressor's `predict`."""
        module = super().module_
        conventions = self._schema.conventions
        if conventions is None or conventions.missing is None:
            return module
        return output_module(fitted(self), "predict" if self._regression else "raw", False, module.device)

    def raw_predict(self, X: Any, *, offset: Any = None) -> Any:
        """Return the sum of the trees and the offset, before the loss's link: [rows], or [rows, raw scores]."""
        return numbers_like(X, self._from_raw(X, self._flattened, offset))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Return the weighted accuracy, or R². For a list of quantiles, it is their mean `d2_pinball_score`."""
        model = fitted(self)
        model.check_offset_given(offset)
        X, y, sample_weight = model.opened(X, y, sample_weight)
        decisions = self._from_raw(X, self._decide, offset)
        metric = model.metric(model.truth(y, len(decisions)), sample_weight)
        return metric(decisions)

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Any]:
        """Yield `predict` after each round."""
        model = fitted(self)
        return (model.predictions(X, self._decide(raw)) for raw in self._staged_raw(X, offset))

    def staged_score(self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None) -> Iterator[float]:
        """Yield `score` after each round."""
        model = fitted(self)
        model.check_offset_given(offset)
        X, y, sample_weight = model.opened(X, y, sample_weight)
        metric = model.metric(model.truth(y, len(model.rows(X))), sample_weight)
        return (metric(self._decide(raw)) for raw in self._staged_raw(X, offset))

    def apply(self, X: Any) -> Any:
        """Return the number of each row's leaf in each tree: [rows, rounds], or [rows, rounds, raw scores]."""
        check_is_fitted(self)
        return leaf_nodes(self, self._model.ensemble, X)

    def _from_raw(self, X: Any, finish: Callable[[Tensor], Tensor], offset: Any = None) -> Tensor:
        if offset is None:
            return super()._from_raw(X, finish)
        raw = super()._from_raw(X, lambda raw: raw)
        return finish(raw + self._checked_offset(offset, len(raw)).to(raw.device))

    def _staged_raw(self, X: Any, offset: Any) -> Iterator[Tensor]:
        rows = fitted(self).rows(X)
        stages = on_threads(self.n_jobs, self._model.staged_raw(rows))
        if offset is None:
            return (raw.clone() for raw in stages)
        offset = self._checked_offset(offset, len(rows))
        return (raw + offset.to(raw.device) for raw in stages)

    def _checked_offset(self, offset: Any, n_rows: int) -> Tensor:
        model = self._model
        if model.offset is not None:
            raise ValueError(COUNTED_TWICE)
        return checked_offset(offset, n_rows, model.ensemble.n_outputs, model.n_classes, model.family)

    def _link(self, raw: Tensor) -> Tensor:
        return self._model.link(raw)

    def _decide(self, raw: Tensor) -> Tensor:
        return fitted(self).decide(self._link(raw))

    def _flattened(self, raw: Tensor) -> Tensor:
        return raw if fitted(self).has_quantile_axis else raw.squeeze(1)

    # The arguments

    def _boosting_params(self) -> GradientParams:
        return gradient_params(self)

    def _template(self) -> DecisionTreeRegressor:
        return DecisionTreeRegressor(**tree_arguments(self))

    def _is_stochastic(self) -> bool:
        # Target statistics draw folds and columns too, but nobody asked for those to vary.
        draws_validation_rows = self.validation_fraction is not None and self.validation_shuffle
        return self._boosting_params().subsample != 1 or self.max_features is not None or draws_validation_rows

    def _as_member(self) -> Learner:
        if has_several_levels(self._boosting_params().quantile):
            raise ValueError("A member predicts one value, so it cannot have several quantiles. Give it one level.")
        if loss_arguments(self).n_outputs is not None:
            raise ValueError("A member predicts one value for each target, so it cannot have n_outputs. Leave it out.")
        return super()._as_member()

    def _check_same_variant(self, params: GradientParams) -> None:
        model = self._model
        fitted_loss = (model.variant, model.quantile, model.tweedie_power)
        loss = (params.variant, params.quantile, params.tweedie_power)
        require_same(loss == fitted_loss, "loss, quantile and tweedie_power")
        require_same(params.loss.family == model.family, "distribution")

    def _earlier_model(self, params: BoostingParams, task: Task) -> Boosted:
        model = super()._earlier_model(params, task)
        position = offset_position(self.offset_column, task.data.schema)
        require_same(position == self._model.offset_position, "offset_column")
        assert isinstance(params, GradientParams)
        n_outputs = params.loss.n_outputs(task.batch.n_classes, task.batch.n_targets)
        require_same(n_outputs == model.ensemble.n_outputs, "n_outputs")
        if self._model.needs_offset and task.offset is None:
            raise ValueError(
                "warm_start adds to a model that was fitted with an offset. Pass these rows' offset too, or offset=0 "
                f"if they need none. {START_ANEW}"
            )
        return model

    # The fitted model

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        if self.offset_name_:
            self._model.needs_offset = True

    def _adopt(self, model: Any) -> None:
        require(isinstance(model, GradientBoosted), "it does not hold gradient-boosted trees")
        require(model.n_classes == len(self._classes), "the classes do not match the model")
        super()._adopt(model)
        if isinstance(model.quantile, list):
            model.flat = False
        if model.is_multilabel:  # scikit-learn then calls each column a class
            self.classes_ = np.arange(model.n_targets)
            self.n_classes_ = model.n_targets

    def _warn_if_useless(self) -> None:
        if len(self._classes) != 1 and not self._model.ensemble.sizes.any():
            warn(
                "No tree has a split, so the model predicts a constant. Check that the features and the target vary, "
                "or lower min_samples_leaf, min_child_weight, min_gain or l1_regularization."
            )
