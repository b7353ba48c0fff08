"""What all boosted estimators share: validation, warm start, and the record of the rounds."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self, cast

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from torch_boost.data.rows import Rows
from torch_boost.data.table import outline
from torch_boost.distributed.bagging import works_by_columns
from torch_boost.distributed.data import DistributedData
from torch_boost.distributed.shards import Shards, encoded_shard, find_schema
from torch_boost.ensembles.driver import BoostingDriver, BoostingParams, Validated
from torch_boost.ensembles.validation import Curves, Validation, ValidationParams, held_out_rows, hold_out, merits
from torch_boost.estimators.base import Classifier, fitted
from torch_boost.estimators.fitted import home_of, numbers_like
from torch_boost.estimators.homogeneous import HomogeneousEstimator
from torch_boost.estimators.members import as_estimator
from torch_boost.estimators.peer_names import refuse_peer_names, refuse_unknown
from torch_boost.estimators.storage import check_stored
from torch_boost.estimators.training import Task, Training, threads
from torch_boost.estimators.validation import checked_callbacks, read_sets
from torch_boost.estimators.warm_start import joined_schema
from torch_boost.learners.batch import Batch
from torch_boost.learners.checks import check_flag
from torch_boost.learners.data import Data
from torch_boost.learners.interface import Learner
from torch_boost.models.base import Model
from torch_boost.models.boosted import Boosted
from torch_boost.models.history import History


class BoostedEstimator(HomogeneousEstimator):
    learning_rate: float
    early_stopping_rounds: int | None
    validation_fraction: float | None = None  # these two have defaults for the pickles from before them
    scoring: Any = None
    _training_only: ClassVar[tuple[str, ...]] = ("scoring",)

    def __new__(cls, *positional: Any, **named: Any) -> Self:
        refuse_peer_names(cls, named, TypeError)  # Python would refuse them before `__init__` could give advice
        return super().__new__(cls)

    def set_params(self, **params: Any) -> Self:
        """Change some of the constructor's arguments."""
        refuse_peer_names(type(self), params, ValueError)
        return super().set_params(**params)

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        eval_set: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        callbacks: Any = None,
        **unknown: Any,
    ) -> Self:
        """Boost on `X` [rows, features] and `y`, or on a Dataset or DataLoader.

        Parameters
        ----------
        eval_set : (X, y), (X, y, sample_weight), or a list of them
            Rows that are scored after each round. The last of a list picks the best round.
        X_val, y_val, sample_weight_val
            The same, in the form that `Pipeline(transform_input=["X_val"])` can transform.
        callbacks : list of functions
            Each is called as `f(estimator, round, scores)` after each round, and a true result ends the fit. `scores`
            has "train_loss", and "validation_error" and "validation_score" where there are such.
        """
        refuse_unknown(type(self), "fit", unknown)
        validation = {"eval_set": eval_set, "X_val": X_val, "y_val": y_val, "sample_weight_val": sample_weight_val}
        return self._train(X, y, sample_weight, callbacks=callbacks, **validation)

    @property
    def estimators_(self) -> list[Any]:
        """Each round's fitted learner; a list per round where each class has a learner of its own."""
        check_is_fitted(self)
        if not self._built:
            template = self._fitted_template
            width = self._model.ensemble.shape[1]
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

    def _from_raw(self, X: Any, finish: Callable[[Tensor], Tensor]) -> Tensor:
        """Return `finish` of the raw scores [rows, outputs], a chunk at a time, on the device of `X`."""
        rows = fitted(self).rows(X)
        with threads(self.n_jobs), torch.no_grad():
            return self._model.ensemble.on(rows, lambda raw: finish(raw).to(home_of(X)))

    def _learner_classes(self) -> np.ndarray:
        """Return the classes that each round's learner was fitted on; none for a regressor."""
        return np.empty(0)

    def _same_variant(self, variant: str) -> tuple[bool, str]:
        """Say whether the arguments still name the fitted `variant`, and which of them do so."""
        raise NotImplementedError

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
        own = find_schema(shards, self._categorical_features())
        schema = joined_schema(own, self._schema) if self._is_warm() else own
        data = DistributedData(shards.group, encoded_shard(shards, schema), shards.sizes, schema, device, self.backend)
        if schema is not own:
            data.index_occurring_categories()
        return data

    def _earlier_work(self) -> list[Tensor]:
        return [self._model.history.strengths, self._model.ensemble.leaf_values]

    def _start(self, learner: BoostingParams, task: Task, callbacks: Any = None, **given: Any) -> Training:
        callbacks = task.together(lambda: checked_callbacks(callbacks))
        task, validation = self._validation(learner, task, given)
        earlier = self._earlier_history(learner, task)
        driver = BoostingDriver(learner, task.data, task.batch, earlier, validation)
        stop_reason = None

        def publish(model: Boosted | None = None) -> None:
            driver.validate()
            self._publish(task, driver.model(stop_reason=stop_reason) if model is None else model)
            self._set_validation([] if validation is None else validation.curves)

        def steps_with_callbacks() -> Iterator[int]:
            nonlocal stop_reason
            for number, step in enumerate(driver.run(), len(earlier or ()) + 1):
                yield step
                publish()
                if self._model.n_stages == number and self._call_back(callbacks, task):  # a last step may add nothing
                    stop_reason = "callback"
                    return

        def keep(n_rounds: int) -> None:
            publish(driver.model(0, n_rounds, "early_stopping"))

        def finish() -> None:
            if self.early_stopping_rounds is not None:
                publish(driver.best_model(stop_reason))
            if earlier and driver.n_rounds and self._model.n_stages <= len(earlier):
                dropped = (
                    f" The validation rows judge the earlier {len(earlier):,} rounds too, and keep only the first "
                    f"{self._model.n_stages:,}. To keep all, set early_stopping_rounds=None."
                )
                warnings.warn(
                    f"warm_start added no round to the model, though n_estimators allows {driver.n_rounds:,} more: "
                    f"stop_reason_ is {self.stop_reason_!r}." + dropped * (self._model.n_stages < len(earlier)),
                    stacklevel=5,
                )
            self._warn_if_useless()

        steps = steps_with_callbacks() if callbacks else driver.run()
        return Training(steps, driver.n_rounds, "round", publish, resumable=True, finish=finish, keep=keep)

    def _call_back(self, callbacks: list[Callable[..., Any]], task: Task) -> bool:
        """Tell every callback of the latest round, and say whether one of them, on any rank, ends the fit."""
        curves = {"validation_error": self.validation_errors_, "validation_score": self.validation_scores_}
        curves = {"train_loss": self.loss_curve_, **curves}
        scores = {name: float(values[-1]) for name, values in curves.items() if values is not None}

        def ask() -> bool:
            answers = [callback(self, self._model.n_stages, dict(scores)) for callback in callbacks]
            return any(answers)

        return ask() if task.group is None else any(task.group.each(ask))

    def _validation(self, params: BoostingParams, task: Task, given: dict[str, Any]) -> tuple[Task, Validation | None]:
        """Return the task without any rows that are held out of it, and what judges its rounds."""
        settings = self._validation_params()
        target = task.target
        sets = read_sets(task, given, type(self).__name__, params.reads_numbers)
        if not sets and settings.share is not None:
            rest, *sets = hold_out(task.data, task.batch, settings.share, target.given_weights)
            task.data.has_weight = rest.counts[0] > 0
            task = task._replace(batch=rest)
        if not sets and settings.patience is not None:
            raise ValueError(
                "early_stopping_rounds needs rows to judge by: pass eval_set=(X_val, y_val) to fit, or set "
                "validation_fraction."
            )
        for held_out in sets:
            params.check_validation(held_out, task.batch)
        return task, Validation(settings, sets, params.validation_errors, target.classes) if sets else None

    def _validation_params(self) -> ValidationParams:
        check_stored("scoring", self.scoring)
        return ValidationParams(self.early_stopping_rounds, self.validation_fraction, self.scoring)

    def _as_member(self) -> Learner:
        settings = self._validation_params()
        params = cast(BoostingParams, self._learner())
        if settings.share is None and settings.patience is not None:
            raise ValueError(
                "A member gets no eval_set, so its early_stopping_rounds needs a validation_fraction. Set that, or "
                "set only its n_estimators."
            )
        return params if settings.share is None else Validated(params, settings)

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
        self._set_validation([])

    def _set_validation(self, curves: list[Curves]) -> None:
        self.evals_result_ = {
            f"validation_{place}": {name: [float(value) for value in values] for name, values in own.items()}
            for place, own in enumerate(curves)
        }
        last = {name: np.array(values, np.float64) for name, values in curves[-1].items()} if curves else {}
        self.validation_errors_ = last.get("error")
        self.validation_scores_ = last.get("score")
        self.best_iteration_ = int(merits(curves[-1]).argmax()) + 1 if curves and curves[-1]["error"] else None

    def _fitted_state(self) -> dict[str, Any]:
        return {**super()._fitted_state(), "validation": list(self.evals_result_.values())}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        errors = state.get("validation_errors")  # all that release 1 kept
        self._set_validation(state.get("validation", []) if errors is None else [{"error": errors}])


class BoostedClassifier(Classifier, BoostedEstimator, stored=False):
    """A boosted classifier, whose module gives raw scores."""

    @property
    def module_(self) -> Model:
        """The fitted `torch.nn.Module`, which gives `decision_function`."""
        check_is_fitted(self)
        return self._model.ensemble

    def decision_function(self, X: Any) -> Any:
        """Return the raw scores: [rows] for two classes, positive for `classes_[1]`; else [rows, classes]."""
        return numbers_like(X, self._from_raw(X, lambda raw: raw.squeeze(1)))

    def staged_decision_function(self, X: Any) -> Iterator[Any]:
        """Yield `decision_function` after each round."""
        rows = fitted(self).rows(X)
        return (numbers_like(X, raw.squeeze(1).clone()) for raw in self._model.staged_raw(rows))

    def staged_predict_proba(self, X: Any) -> Iterator[Any]:
        """Yield `predict_proba` after each round."""
        rows = fitted(self).rows(X)
        return (numbers_like(X, shares) for shares in self._model.stages(rows))


def validation_mask(estimator: BoostedEstimator, X: Any, y: Any, sample_weight: Any) -> np.ndarray:
    """Return which of these rows `fit` holds out under `validation_fraction`, given an integer `random_state`."""
    assert estimator.validation_fraction is not None
    data = Data(Rows(X, outline(X), torch.device("cpu")), None, "auto")
    batch = Batch.whole(data, estimator._target(y, data.n_rows, sample_weight), estimator._seed())
    return held_out_rows(batch, estimator.validation_fraction).numpy()
