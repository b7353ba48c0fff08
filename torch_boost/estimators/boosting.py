"""What all boosted estimators share: validation, warm start, and the record of the rounds."""

import warnings
from collections.abc import Callable, Iterator
from operator import call
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from torch_boost.data.rows import Rows
from torch_boost.data.targets import encode_target
from torch_boost.distributed.bagging import works_by_columns
from torch_boost.distributed.data import DistributedData
from torch_boost.distributed.shards import Shards, encoded_shard, find_schema, join_shards, read_shard, whole_table
from torch_boost.ensembles.driver import BoostingDriver, BoostingParams, Validation
from torch_boost.estimators.base import Classifier, fitted
from torch_boost.estimators.fitted import home_of, numbers_like
from torch_boost.estimators.homogeneous import HomogeneousEstimator
from torch_boost.estimators.members import as_estimator
from torch_boost.estimators.training import Task, Training, threads
from torch_boost.learners.checks import check_flag, whole_number
from torch_boost.models.base import Model
from torch_boost.models.boosted import Boosted
from torch_boost.models.history import History


class BoostedEstimator(HomogeneousEstimator):
    learning_rate: float
    early_stopping_rounds: int | None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, eval_set: Any = None) -> Self:
        """Boost on `X` [rows, features] and `y`, or on a Dataset or DataLoader. `eval_set` is `(X_val, y_val)`."""
        return self._train(X, y, sample_weight, eval_set=eval_set)

    @property
    def estimators_(self) -> list[Any]:
        """Each round's fitted learner; a list per round where each class has a learner of its own."""
        check_is_fitted(self)
        if not self._built:
            template, width = self._fitted_template, self._model.ensemble.shape[1]
            classes = self._learner_classes()
            built = [as_estimator(template, model, self, classes) for model in self._model.learners()]
            self._built.extend(built if width == 1 else (built[at : at + width] for at in range(0, len(built), width)))
        return self._built

    def staged_predict(self, X: Any) -> Iterator[Any]:
        """Yield `predict` after each round."""
        model = fitted(self)
        stages = self._model.stages(model.rows(X))
        return (model.predictions(X, model.decide(scores)) for scores in stages)

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """Yield `score` after each round."""
        model = fitted(self)
        rows = model.rows(X)
        metric = model.metric(model.truth(y, len(rows)), sample_weight)
        return (metric(model.decide(scores)) for scores in self._model.stages(rows))

    def _raw_scores(self, X: Any) -> Any:
        rows = fitted(self).rows(X)
        with threads(self.n_jobs), torch.no_grad():
            return numbers_like(X, self._model.ensemble.on(rows, lambda raw: raw.squeeze(1).to(home_of(X))))

    def _learner_classes(self) -> np.ndarray:
        """Return the classes that each round's learner was fitted on; none for a regressor."""
        return np.empty(0)

    def _same_variant(self, variant: str) -> tuple[bool, str]:
        return self._learner().variant == variant, "loss"  # type: ignore[attr-defined]

    def _warn_if_useless(self) -> None:
        raise NotImplementedError

    def _distributed_learner(self) -> BoostingParams:
        params: Any = self._learner()
        if not works_by_columns(params.learner):
            raise ValueError(
                "With distributed=True no rank has the whole table, so only this package's stumps and trees, and bags "
                f"of them, can be boosted, not this {type(self._template()).__name__}. Use one of those, or "
                "distributed=False."
            )
        return params

    def _distributed_data(self, learner: BoostingParams, shards: Shards, device: torch.device) -> DistributedData:
        schema = find_schema(shards, self._categorical_features())
        return DistributedData(shards.group, encoded_shard(shards, schema), shards.sizes, schema, device, self.backend)

    def _earlier_work(self) -> list[Tensor]:
        return [self._model.history.strengths, self._model.ensemble.leaf_values]

    def _start(self, learner: BoostingParams, task: Task, eval_set: Any = None) -> Training:
        validation, earlier = self._validation(learner, task, eval_set), self._earlier_history(learner, task)
        driver = BoostingDriver(learner, task.data, task.batch, earlier, validation)

        def publish(model: Callable[[], Boosted] = driver.model) -> None:
            driver.validate()
            self._publish(task, model())
            self._set_validation(None if validation is None else validation.errors)

        def finish() -> None:
            if self.early_stopping_rounds is not None:
                publish(driver.best_model)
            if earlier and driver.n_rounds and self._model.n_stages <= len(earlier):
                warnings.warn(
                    f"warm_start added no round to the model, though n_estimators allows {driver.n_rounds:,} more: "
                    f"stop_reason_ is {self.stop_reason_!r}.",
                    stacklevel=5,
                )
            self._warn_if_useless()

        return Training(driver.run(), driver.n_rounds, "round", publish, resumable=True, finish=finish)

    def _validation(self, params: BoostingParams, task: Task, eval_set: Any) -> Validation | None:
        patience, schema, device = self.early_stopping_rounds, task.data.schema, task.data.device
        if patience is not None and whole_number("early_stopping_rounds", patience) and eval_set is None:
            raise ValueError("early_stopping_rounds needs rows to judge by: pass eval_set=(X_val, y_val) to fit.")
        if eval_set is None:
            return None
        group = task.group
        together = call if group is None else group.together
        X, y = together(lambda: one_pair(eval_set))

        def read() -> Validation:
            rows = Rows.checked(X, schema, device, type(self).__name__)
            codes = encode_target(y, task.target.classes, len(rows.values if params.reads_numbers else rows))
            return Validation(rows, codes.to(device), patience)

        try:
            if group is not None:
                shards = join_shards(group, group.together(lambda: read_shard(X, y, None)))
                X, y = whole_table(shards, as_numbers=True), shards.y
            return together(read)
        except ValueError as error:
            raise ValueError(f"In eval_set: {error}") from error

    def _earlier_history(self, params: BoostingParams, task: Task) -> History | None:
        check_flag("warm_start", self.warm_start)
        if not self._is_warm():
            return None
        same_kind = type(self._model.ensemble) is params.learner.model_type
        conditions = self._same_variant(self._model.variant), (same_kind, "kind of estimator")
        return self._earlier_model(task, *conditions).history

    def _adopt(self, model: Boosted) -> None:
        super()._adopt(model)
        self.stop_reason_ = model.stop_reason
        self.loss_curve_ = model.history.loss_curve().numpy()
        self._set_validation(None)

    def _set_validation(self, errors: list[float] | None) -> None:
        self.validation_errors_ = None if errors is None else np.array(errors, np.float64)
        self.best_iteration_ = int(np.argmin(errors)) + 1 if errors else None

    def _fitted_state(self) -> dict[str, Any]:
        errors = None if self.validation_errors_ is None else self.validation_errors_.tolist()
        return {**super()._fitted_state(), "validation_errors": errors}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._set_validation(state["validation_errors"])


class BoostedClassifier(Classifier, BoostedEstimator, stored=False):
    """A boosted classifier, whose module gives raw scores."""

    @property
    def module_(self) -> Model:
        """The fitted `torch.nn.Module`, which gives `decision_function`."""
        check_is_fitted(self)
        return self._model.ensemble

    def decision_function(self, X: Any) -> Any:
        """Return the raw scores: [rows] for two classes, positive for `classes_[1]`; else [rows, classes]."""
        return self._raw_scores(X)

    def staged_decision_function(self, X: Any) -> Iterator[Any]:
        """Yield `decision_function` after each round."""
        rows = fitted(self).rows(X)
        return (numbers_like(X, raw.squeeze(1).clone()) for raw in self._model.staged_raw(rows))

    def staged_predict_proba(self, X: Any) -> Iterator[Any]:
        """Yield `predict_proba` after each round."""
        rows = fitted(self).rows(X)
        return (numbers_like(X, shares) for shares in self._model.stages(rows))


def one_pair(eval_set: Any) -> tuple[Any, Any]:
    """Return the rows and the targets of an `eval_set`."""
    pair = eval_set[0] if isinstance(eval_set, list) and len(eval_set) == 1 else eval_set
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise ValueError("eval_set must be one pair, (X_val, y_val).")
    return pair[0], pair[1]
