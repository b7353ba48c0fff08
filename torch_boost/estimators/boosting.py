"""The boosting family: how AdaBoost and gradient boosting start a fit, and the record of their rounds."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from torch_boost.distributed.data import works_by_columns
from torch_boost.ensembles.driver import BoostingDriver, BoostingParams
from torch_boost.ensembles.validated import Validated
from torch_boost.ensembles.validation import Curves, ValidationParams, best_rounds
from torch_boost.estimators.base import Estimator, fitted
from torch_boost.estimators.boosting_training import BoostingTraining, checked_callbacks
from torch_boost.estimators.fitted import device_of
from torch_boost.estimators.foreign_names import refuse_foreign_names
from torch_boost.estimators.last_fit import LastFit
from torch_boost.estimators.members import as_estimator
from torch_boost.estimators.prepare import prepare_task
from torch_boost.estimators.ranks import boosting_task, find_ranks
from torch_boost.estimators.runtime import threads
from torch_boost.estimators.storage import check_stored
from torch_boost.estimators.task import LabelledRows, Task
from torch_boost.estimators.training import run_fit
from torch_boost.estimators.validation import ValidationRecord, check_same_held_out_rows, prepare_validation
from torch_boost.estimators.warm_start import earlier_model, is_warm, require_same
from torch_boost.learners.checks import check_flag
from torch_boost.learners.interface import Learner
from torch_boost.models.base import Model
from torch_boost.models.boosted import Boosted


class BoostedEstimator(Estimator):
    """An estimator whose learner is a `BoostingParams`, which a `BoostingDriver` runs round by round."""

    n_estimators: int
    learning_rate: Any
    early_stopping_rounds: int | None
    validation_fraction: float | None
    validation_shuffle: bool
    scoring: Any
    warm_start: bool
    distributed: bool

    _training_only: ClassVar[tuple[str, ...]] = ("scoring",)
    _derived = (*Estimator._derived, "_last_fit", "_validation_record")

    def __new__(cls, *positional: Any, **named: Any) -> Self:
        refuse_foreign_names(cls, named, TypeError)  # Python would refuse them before `__init__` could give advice
        return super().__new__(cls)

    def set_params(self, **params: Any) -> Self:
        """Change some of the constructor's arguments."""
        refuse_foreign_names(type(self), params, ValueError)
        return super().set_params(**params)

    def _run_fit(self, rows: LabelledRows, **options: Any) -> None:
        """Do the work of `fit`. Lightning starts at `_begin` instead, since it applies `scoring` to rows of its own."""
        has_eval_set = options["eval_set"] is not None or options["X_val"] is not None
        ranks = find_ranks(self, rows.X)
        if ranks is None:
            self._check_scoring_has_rows(has_eval_set)
        else:
            ranks.together(lambda: self._check_scoring_has_rows(has_eval_set))
        run_fit(self, rows, **options)

    def _check_scoring_has_rows(self, has_eval_set: bool) -> None:
        """Refuse a `scoring` that nothing would be scored by. In a warm start, it may have served the last fit."""
        if self.scoring is not None and self.validation_fraction is None and not has_eval_set and not is_warm(self):
            self._learner()  # which names any mistake in the arguments themselves first
            raise ValueError(
                "scoring requires a validation set, and changes neither training nor score(). Pass "
                "eval_set=(X_val, y_val) to fit, set validation_fraction, or set scoring=None."
            )

    def _begin(
        self, rows: LabelledRows, *, callbacks: Any = None, min_rounds: int | None = None, **eval_arguments: Any
    ) -> BoostingTraining:
        """Prepare the rows, hold some out, resume from the last fit, and return the rounds that are to come.

        `eval_arguments` are `eval_set`, `X_val` and the like. Early stopping keeps at least `min_rounds`: by default,
        all those of a warm start.
        """
        ranks = find_ranks(self, rows.X)
        if ranks is None:
            params = self._learner()
            task = prepare_task(self, params, rows)
        else:
            params = ranks.together(self._distributed_learner)
            task = boosting_task(self, params, ranks, rows, {"callbacks": callbacks, **eval_arguments})

        callbacks = task.together(lambda: checked_callbacks(callbacks))
        if task.offset is not None:
            offset = task.data.ranks.together(partial(params.checked_offset, task.offset, task.batch))
            task = task._replace(batch=replace(task.batch, offset=offset.to(task.data.device)))

        earlier = self._earlier_model(params, task) if is_warm(self) else None
        if min_rounds is None:
            min_rounds = 0 if earlier is None else earlier.n_stages

        task, validation = prepare_validation(self, params, task, eval_arguments, min_rounds)
        if earlier is not None and validation is not None and validation.held_out_checksum is not None:
            check_same_held_out_rows(self, earlier, validation)

        history = None if earlier is None else earlier.history
        driver = BoostingDriver(params, task.data, task.batch, history, validation)
        return BoostingTraining(self, task, driver, callbacks)

    def _earlier_model(self, params: BoostingParams, task: Task) -> Boosted:
        self._check_same_variant(params)
        require_same(type(self._model.ensemble) is params.learner.model_type, "kind of estimator")
        return earlier_model(self, task)

    @property
    def module_(self) -> Model:
        """The fitted `torch.nn.Module`, which gives a classifier's `decision_function` or a regressor's `predict`."""
        check_is_fitted(self)
        return self._model if self._regression else self._model.raw_model()

    @property
    def estimators_(self) -> list[Any]:
        """Each round's fitted learner; a list per round where each class has a learner of its own."""
        check_is_fitted(self)
        if not self._built:
            template = self._last_fit.template
            classes = self._learner_classes()
            learners = [as_estimator(template, model, self, classes) for model in self._model.learners()]
            per_round = self._model.ensemble.shape[1]
            if per_round > 1:
                learners = [learners[first : first + per_round] for first in range(0, len(learners), per_round)]
            self._built.extend(learners)
        return self._built

    def _from_raw(self, X: Any, finish: Callable[[Tensor], Tensor]) -> Tensor:
        """Return `finish` of the raw scores [rows, outputs], a chunk at a time, on the device of `X`."""
        rows = fitted(self).rows(X)
        with threads(self.n_jobs), torch.no_grad():
            return self._model.raw_model().chunked_scores(rows, lambda raw: finish(raw).to(device_of(X)))

    # What AdaBoost and gradient boosting each supply

    def _template(self) -> Any:
        """Return the estimator that each round's learner is a copy of."""
        raise NotImplementedError

    def _boosting_params(self) -> BoostingParams:
        raise NotImplementedError

    def _learner_classes(self) -> np.ndarray:
        """Return the classes that each round's learner was fitted on; none if it is a regressor."""
        return np.empty(0)

    def _check_same_variant(self, params: Any) -> None:
        """Raise unless `params` have the algorithm or the loss of the fitted model."""
        raise NotImplementedError

    def _warn_if_useless(self) -> None:
        raise NotImplementedError

    # The arguments

    def _learner(self) -> BoostingParams:
        check_flag("warm_start", self.warm_start)
        params = self._boosting_params()
        self._validation_params()
        return params

    def _members(self) -> list[Any]:
        return [self._template()]

    def _validation_params(self) -> ValidationParams:
        check_stored("scoring", self.scoring)
        return ValidationParams(
            patience=self.early_stopping_rounds,
            fraction=self.validation_fraction,
            shuffle=self.validation_shuffle,
            scoring=self.scoring,
        )

    def _distributed_learner(self) -> BoostingParams:
        params = self._learner()
        if not works_by_columns(params.learner):
            raise ValueError(
                "With distributed=True no rank has the whole table, so only this package's stumps and trees, and bags "
                f"of them, can be boosted, not this {type(self._template()).__name__}. Use one of those, or "
                "distributed=False."
            )
        return params

    def _as_member(self) -> Learner:
        params = self._learner()
        validation = self._validation_params()
        if validation.fraction is not None or validation.patience is not None:
            return Validated(params, validation)
        if self.scoring is not None:
            raise ValueError(
                "A member gets no eval_set, so its scoring needs a validation_fraction. Set that, or leave scoring out."
            )
        return params

    # The fitted attributes, and storage

    def _adopt(self, model: Boosted) -> None:
        super()._adopt(model)
        self.stop_reason_ = model.stop_reason
        self.loss_curve_ = model.history.loss_curve().numpy()
        self._set_validation([], ValidationRecord())

    def _set_validation(self, curves: list[Curves], record: ValidationRecord) -> None:
        """Set the attributes that describe the validation sets."""
        self.evals_result_ = {
            f"validation_{index}": {name: list(map(float, curve)) for name, curve in set_curves.items()}
            for index, set_curves in enumerate(curves)
        }
        last = curves[-1] if curves else {}
        self.validation_errors_ = np.array(last["error"], np.float64) if "error" in last else None
        self.validation_scores_ = np.array(last["score"], np.float64) if "score" in last else None
        self.best_iteration_ = int(best_rounds(last, record.min_rounds)[-1]) if last.get("error") else None
        self._validation_record = record

    def _remember_arguments(self, seed: int | None) -> None:
        self._last_fit = LastFit.of(seed, self._template())

    def _fitted_state(self, *, pickled: bool = False) -> dict[str, Any]:
        state = super()._fitted_state(pickled=pickled)
        state |= self._last_fit.state(self._template(), pickled=pickled)
        state["validation"] = list(self.evals_result_.values())
        state["validation_record"] = self._validation_record._asdict()
        return state

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._last_fit = LastFit.from_state(state, self)
        self._set_validation(state.get("validation", []), ValidationRecord.from_state(state.get("validation_record")))
