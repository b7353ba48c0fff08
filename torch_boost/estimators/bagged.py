"""The bagging family: how bagging and forests start a fit, and their fitted members."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from torch_boost.data.table import Table
from torch_boost.data.weights import class_weight_for
from torch_boost.ensembles.bagging import Bagging
from torch_boost.estimators.bagging_training import BaggingTraining
from torch_boost.estimators.base import Estimator, fitted
from torch_boost.estimators.last_fit import LastFit
from torch_boost.estimators.members import as_estimator, as_learner
from torch_boost.estimators.out_of_bag import table_checksum
from torch_boost.estimators.prefit import first_adapter
from torch_boost.estimators.prepare import prepare_target, prepare_task
from torch_boost.estimators.ranks import find_ranks, task_by_members
from torch_boost.estimators.task import LabelledRows, Task
from torch_boost.estimators.training import run_fit
from torch_boost.estimators.warm_start import earlier_model, is_warm
from torch_boost.learners.checks import check_flag
from torch_boost.learners.data import Data
from torch_boost.learners.interface import Learner
from torch_boost.learners.wrappers import EachTarget
from torch_boost.models.bagged import BaggedModel, Draws
from torch_boost.models.base import keeps_row_data
from torch_boost.models.checks import require
from torch_boost.models.trees import Trees


class BaggedEstimator(Estimator):
    """An estimator whose members are copies of one `_template`, each fitted on its own draw of the rows."""

    n_estimators: int
    max_samples: Any
    bootstrap: bool
    oob_score: bool
    warm_start: bool
    distributed: bool
    memory_budget: int | None

    _oob_predictions: np.ndarray | None  # [rows, outputs]
    # Format-1 pickles hold the last two as plain attributes.
    _derived = (*Estimator._derived, "_last_fit", "_oob_predictions", "oob_decision_function_", "oob_prediction_")

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Train on `X` [rows, features] and `y`, or on a Dataset or DataLoader of `(X, y)`.

        A member that holds rows out for validation keeps those with the same entry of `groups` together.
        """
        run_fit(self, LabelledRows(X, y, sample_weight, groups=groups))
        return self

    def _begin(self, rows: LabelledRows, *, max_chunk_size: int | None = None) -> BaggingTraining:
        """Prepare the rows, resume from the last fit, and return the members to come, `max_chunk_size` in a step."""
        ranks = find_ranks(self, rows.X)
        if ranks is None:
            bagging = self._learner()
            task = prepare_task(self, bagging, rows)
        else:
            bagging = ranks.together(self._learner)
            task = task_by_members(self, bagging, ranks, rows)

        bagging = replace(bagging, max_chunk_size=max_chunk_size)
        if bagging.class_weight is not None:
            bagging, task = _with_weighted_draws(bagging, task)
        if task.batch.n_targets > 1:
            bagging = replace(bagging, learner=EachTarget(bagging.learner, task.batch.n_targets))

        earlier = earlier_model(self, task) if is_warm(self) else None
        return BaggingTraining(self, bagging, task, earlier)

    @property
    def estimators_(self) -> list[Any]:
        """The fitted members, built when first asked for. Ours take all the columns, whichever they drew.

        With several targets, a member that is not a tree is a list, with an estimator for each.
        """
        check_is_fitted(self)
        if not self._built:
            seeds = torch.cat([draws.seeds for draws in self._model.draws]).tolist()
            self._built.extend(map(self._member, self._member_models(), seeds))
        return self._built

    def _member_models(self) -> list[Any]:
        members = self._model.members
        if members.shape[1] == 1:
            return members.singles()
        by_member = [members.take(numbers) for numbers in members.numbers().split(1)]
        if isinstance(members, Trees):
            return by_member
        return [by_target.singles() for by_target in by_member]

    def _member(self, model: Any, seed: int) -> Any:
        if isinstance(model, list):
            return [self._member(of_target, seed) for of_target in model]
        return as_estimator(self._last_fit.template, model, self, self._classes, seed)

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """Each member's drawn rows, in ascending order, drawn again when asked for."""
        check_is_fitted(self)
        if not all(draws.is_complete for draws in self._model.draws):
            raise AttributeError(
                f"This {type(self).__name__} has no estimators_samples_, since its draws followed the rows' weights "
                "or classes, which model files and checkpoints do not hold. Read them before saving, or use pickle."
            )

        samples = []
        for draws in self._model.draws:
            for member in range(len(draws.seeds)):
                counts = draws.counts(slice(member, member + 1), torch.device("cpu"))[0]
                samples.append(np.arange(draws.n_rows).repeat(counts.numpy()))
        return samples

    @property
    def estimators_features_(self) -> list[np.ndarray]:
        """The features that each member may use."""
        check_is_fitted(self)
        return [features.numpy().copy() for draws in self._model.draws for features in draws.features]

    @property
    def oob_decision_function_(self) -> np.ndarray:
        """A classifier's out-of-bag probabilities [rows, classes]. A pickle keeps them, but a model file does not."""
        return self._out_of_bag("oob_decision_function_", applies=not self._regression)

    @property
    def oob_prediction_(self) -> np.ndarray:
        """A regressor's out-of-bag values [rows] or [rows, targets]. A pickle keeps them, but a model file does not."""
        predictions = self._out_of_bag("oob_prediction_", applies=self._regression)
        return predictions[:, 0] if predictions.shape[1] == 1 else predictions

    def _out_of_bag(self, name: str, applies: bool) -> np.ndarray:
        lacks = f"This {type(self).__name__} has no {name}"
        if not applies:
            raise AttributeError(f"{lacks}. A classifier has oob_decision_function_, and a regressor oob_prediction_.")
        if not hasattr(self, "oob_score_"):
            raise AttributeError(f"{lacks}. Fit it with oob_score=True.")
        if self._oob_predictions is None:
            raise AttributeError(
                f"{lacks}, since model files and checkpoints hold nothing for each training row. Read it before "
                "saving, or use pickle. oob_score_ is still there."
            )
        return self._oob_predictions

    # The arguments

    def _template(self) -> Any:
        """Return the estimator that each member is a copy of."""
        raise NotImplementedError

    def _features_per_member(self) -> Any:
        """Return how many features each member draws. None means all."""
        return None

    def _members(self) -> list[Any]:
        return [self._template()]

    def _learner(self) -> Bagging:
        check_flag("oob_score", self.oob_score)
        check_flag("warm_start", self.warm_start)
        return Bagging(
            as_learner(self._template(), self._regression),
            self.n_estimators,
            self.max_samples,
            self._features_per_member(),
            self.bootstrap,
            getattr(self, "voting", "soft"),
            self.memory_budget,
            class_weight=self._class_weight_of_draws(),
        )

    def _class_weight_of_draws(self) -> Any:
        return self._class_weight() if self.bootstrap else None  # otherwise it weighs the rows

    # The fitted attributes, and storage

    def _adopt(self, model: Any) -> None:
        super()._adopt(model)
        self._oob_predictions = None

    def _set_out_of_bag(self, score: float, predictions: Tensor | None) -> None:
        self.oob_score_ = score
        self._oob_predictions = None if predictions is None else predictions.numpy()

    def _remember_arguments(self, seed: int | None) -> None:
        self._last_fit = LastFit.of(seed, self._template())

    def _fitted_state(self, *, pickled: bool = False) -> dict[str, Any]:
        state = super()._fitted_state(pickled=pickled)
        state |= self._last_fit.state(self._template(), pickled=pickled)
        state["out_of_bag"] = None
        if hasattr(self, "oob_score_"):
            scores = None
            if self._oob_predictions is not None and keeps_row_data():
                scores = torch.tensor(self._oob_predictions, device="cpu")
            state["out_of_bag"] = {"score": self.oob_score_, "scores": scores}
        return state

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        require(isinstance(self._model, BaggedModel), "it does not hold bagged members")
        self._last_fit = LastFit.from_state(state, self)
        out_of_bag = state["out_of_bag"]
        if out_of_bag is not None:
            self._set_out_of_bag(float(out_of_bag["score"]), out_of_bag["scores"])


def draws_on(estimator: BaggedEstimator, rows: LabelledRows) -> Draws:
    """Return the checksum and the row data that a fitted estimator's draws have, if these are its training rows."""
    model = fitted(estimator)
    # A loaded model may lack code that `_learner` needs, but one with third-party members is never loaded.
    reads_numbers = first_adapter(model.module) is None or estimator._learner().reads_numbers
    checked = model.rows(rows.X)
    table = Table(checked.values, model.schema) if reads_numbers else None
    target = prepare_target(estimator, rows.y, len(checked), rows.sample_weight)
    task = Task.of(Data(checked, table, "torch"), target, seed=0)

    bagging = Bagging(Learner(), n_members=1, class_weight=estimator._class_weight_of_draws())
    if bagging.class_weight is not None:
        bagging, task = _with_weighted_draws(bagging, task)
    return replace(bagging.plan(task.batch, 0), checksum=table_checksum(task, reads_numbers))


def _with_weighted_draws(bagging: Bagging, task: Task) -> tuple[Bagging, Task]:
    """Take the class weights off the rows, since they set each row's probability of being drawn instead."""
    target = task.target
    bagging = replace(bagging, class_weight=class_weight_for(bagging.class_weight, target.classes))
    target = replace(target, weights=target.given_weights * (target.weights > 0))
    return bagging, Task.of(task.data, target, task.seed, ranks=task.ranks)
