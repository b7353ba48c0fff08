"""The public bagging estimators."""

import warnings
import zlib
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted

from torch_boost.data.checksum import hash_rows
from torch_boost.data.targets import Target
from torch_boost.distributed.bagging import DistributedBagging
from torch_boost.distributed.shards import Shards, whole_table
from torch_boost.ensembles.bagging import Bagging, out_of_bag
from torch_boost.estimators.base import Classifier, Regressor, fitted
from torch_boost.estimators.homogeneous import HomogeneousEstimator
from torch_boost.estimators.members import as_estimator, as_learner, with_leaf_share
from torch_boost.estimators.training import Task, Training
from torch_boost.estimators.tree import DecisionTreeClassifier, DecisionTreeRegressor
from torch_boost.kernels.backends import Device
from torch_boost.learners.batch import Batch
from torch_boost.learners.checks import check_flag
from torch_boost.learners.data import Data
from torch_boost.learners.wrappers import EachTarget
from torch_boost.models.bagged import BaggedModel, Draws
from torch_boost.models.base import require
from torch_boost.models.ensemble import Ensemble
from torch_boost.models.trees import Trees

CHECKED_ROWS = 1024  # about so many, evenly spread, tell one table from another


class Bagged(HomogeneousEstimator):
    """What bagging and forests share."""

    max_samples: Any
    bootstrap: bool
    oob_score: bool
    memory_budget: int | None
    _derived = (*HomogeneousEstimator._derived, "oob_decision_function_", "oob_prediction_")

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
        each = [members.take(numbers) for numbers in members.numbers().split(1)]
        return each if isinstance(members, Trees) else [own.singles() for own in each]

    def _member(self, model: Any, seed: int) -> Any:
        if isinstance(model, list):
            return [self._member(own, seed) for own in model]
        return as_estimator(self._fitted_template, model, self, self._classes, seed)

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """Each member's drawn rows, in ascending order, drawn again when asked for."""
        check_is_fitted(self)
        return [
            np.arange(draws.n_rows).repeat(draws.counts(slice(member, member + 1), torch.device("cpu"))[0].numpy())
            for draws in self._model.draws
            for member in range(len(draws.seeds))
        ]

    @property
    def estimators_features_(self) -> list[np.ndarray]:
        """The features that each member may use."""
        check_is_fitted(self)
        return [features.numpy().copy() for draws in self._model.draws for features in draws.features]

    def _features_per_member(self) -> Any:
        return None

    def _learner(self) -> Bagging:
        check_flag("oob_score", self.oob_score)
        check_flag("warm_start", self.warm_start)
        member = as_learner(self._template(), self._regression)
        voting = getattr(self, "voting", "soft")
        draws = (self.max_samples, self._features_per_member(), self.bootstrap)
        return Bagging(member, self.n_estimators, *draws, voting, self.memory_budget, self._steering())

    def _steering(self) -> Any:
        """Return the class weights that steer the draws. Without `bootstrap`, they weigh the rows instead."""
        return self._class_weight() if self.bootstrap else None

    def _target(self, y: Any, n_rows: int, sample_weight: Any) -> Target:
        target = super()._target(y, n_rows, sample_weight)
        if self._steering() is None:
            return target
        return replace(target, weights=target.given_weights * (target.weights > 0))

    def _distributed_data(self, learner: Bagging, shards: Shards, device: torch.device) -> Data:
        X = whole_table(shards, learner.reads_numbers)
        return shards.group.together(lambda: self._data(learner, X, device))

    def _earlier_work(self) -> list[torch.Tensor]:
        return [self._model.members.leaf_values, *(draws.seeds for draws in self._model.draws)]

    def _start(self, learner: Bagging, task: Task, most_at_once: int | None = None) -> Training:
        class_weight = learner.class_weight
        if isinstance(class_weight, Mapping):  # a class of weight zero is gone by now
            class_weight = {label: class_weight.get(label, 1.0) for label in task.target.classes.tolist()}
        learner = replace(learner, class_weight=class_weight, most_at_once=most_at_once)
        if task.batch.n_targets > 1:
            learner = replace(learner, learner=EachTarget(learner.learner, task.batch.n_targets))
        (data, _, batch, group) = task
        parts = list[Ensemble]()
        records = []
        if self._is_warm():
            earlier = self._earlier_model(task)
            parts = [earlier.members.to(data.device)]
            records = earlier.draws
        first = parts[0].shape[0] if parts else 0
        draws = replace(learner.plan(batch, 0, first), checksum=_checksum(learner, task))
        if self.oob_score and not self.bootstrap and draws.size == batch.counts.sum():
            raise ValueError("oob_score needs rows that are left out: set bootstrap=True, or a smaller max_samples.")
        if self.oob_score and any(record.n_rows != data.n_rows for record in records):
            raise ValueError("oob_score with warm_start needs the same rows as the last fit.")

        shared = None if group is None else DistributedBagging(group)

        def steps() -> Iterator[int]:
            for part in (shared.fit if shared else _fit_chunks)(learner, data, batch, draws):
                self._require_same((not parts or type(part) is type(parts[0]), "kind of estimator"))
                parts.append(part)
                yield part.shape[0]

        def publish() -> None:
            n_new = sum(part.shape[0] for part in parts) - first
            model = learner.model(parts, [*records, draws.first(n_new)] if n_new else records)
            parts[:] = [model.members]
            self._publish(task, model)
            self.backend_ = shared.backend_name if shared else data.backend_name

        finish = (lambda: self._score_out_of_bag(task, draws.checksum)) if self.oob_score else lambda: None
        return Training(steps(), len(draws.seeds), "member", publish, resumable=True, finish=finish)

    def _score_out_of_bag(self, task: Task, checksum: int | None) -> None:
        if n_others := sum(len(draws.seeds) for draws in self._model.draws if draws.checksum not in (None, checksum)):
            warnings.warn(
                f"warm_start has kept {n_others:,} members that were fitted on other rows, or on these in another "
                "order. The out-of-bag predictions and oob_score_ leave those members out.",
                stacklevel=4,
            )
        ((total, n_voters),) = deque(out_of_bag(self._model, task.data.rows, checksum), maxlen=1)
        scores = (total / n_voters[:, None]).cpu()
        has_weight = task.target.weights > 0
        scored = (n_voters > 0).cpu() & has_weight
        if n_never := int(has_weight.sum() - scored.sum()):
            warnings.warn(
                f"{n_never:,} rows were drawn by every member, so oob_score_ leaves them out and their out-of-bag "
                "predictions are NaN. Use more members.",
                stacklevel=4,
            )
        score = np.nan
        if scored.any():
            model = fitted(self)
            score = model.metric(task.target.y[scored], task.target.given_weights[scored])(model.decide(scores[scored]))
        self._set_out_of_bag(score, scores)

    def _set_out_of_bag(self, score: float, scores: torch.Tensor) -> None:
        self.oob_score_ = score
        if self._regression:
            self.oob_prediction_ = scores.squeeze(1).numpy()
        else:
            self.oob_decision_function_ = scores.numpy()

    def _fitted_state(self) -> dict[str, Any]:
        state = {**super()._fitted_state(), "out_of_bag": None}
        if hasattr(self, "oob_score_"):
            scores = self.oob_prediction_ if self._regression else self.oob_decision_function_
            scores = scores.reshape(len(scores), -1)
            state["out_of_bag"] = {"score": self.oob_score_, "scores": torch.tensor(scores, device="cpu")}
        return state

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        require(isinstance(self._model, BaggedModel), "it does not hold bagged members")
        if (found := state["out_of_bag"]) is not None:
            self._set_out_of_bag(float(found["score"]), found["scores"])


def _checksum(bagging: Bagging, task: Task) -> int:
    chosen = slice(None, None, -(-task.data.n_rows // CHECKED_ROWS))
    X = task.data.table.values[chosen] if bagging.reads_numbers else task.data.rows[chosen].given
    return zlib.crc32(hash_rows(X, task.target.y[chosen]).tobytes(), zlib.crc32(task.target.y.numpy().tobytes()))


def _fit_chunks(bagging: Bagging, data: Data, batch: Batch, draws: Draws) -> Iterator[Ensemble]:
    return (bagging.fit_members(data, batch, [draws], chunk) for chunk in bagging.member_chunks(data, batch, [draws]))


class _Bagging(Bagged):
    estimator: Any
    max_features: Any

    def _template(self) -> Any:
        default = DecisionTreeRegressor if self._regression else DecisionTreeClassifier
        template = default() if self.estimator is None else self.estimator
        return with_leaf_share(template, getattr(self, "min_weight_fraction_leaf", 0.0))

    def _features_per_member(self) -> Any:
        return self.max_features


class BaggingClassifier(Classifier, _Bagging):
    """Equal votes of members that are each fitted on a random draw of the rows.

    Parameters
    ----------
    estimator : classifier, optional
        One of ours, whose members are fitted as one batch, or any scikit-learn-style one. By default a full tree.
    n_estimators : int
    max_samples : int or float, optional
        The size of each draw: a count, or a multiple of the rows that have weight. It may exceed their number.
    max_features : int or float
        How many features each member draws, without replacement.
    bootstrap : bool
        Whether rows are drawn with replacement.
    oob_score : bool
        Whether to judge each row by the members that did not draw it.
    voting : {"soft", "hard"}
        Average the members' probabilities, or count their predictions. A member without probabilities votes one-hot.
    warm_start : bool
        Keep the members of the last `fit`, and add to them up to `n_estimators`.
    memory_budget : int, optional
        The bytes of working memory for the members that are fitted at once. The model does not depend on it.
    distributed : bool
        Each rank of a `torch.distributed` group passes its own rows. All get the whole table, fit a share of the
        members, and end with the model that one process would fit on all the rows in rank order.
    class_weight : dict or "balanced", optional
        A row is drawn in proportion to its class's weight. With `bootstrap=False`, that multiplies its own weight.
    min_weight_fraction_leaf, categorical_features, device, backend, n_jobs, verbose, random_state
        As in `AdaBoostClassifier`.

    Attributes
    ----------
    estimators_, estimators_samples_, estimators_features_ : list
    oob_score_ : float
    oob_decision_function_ : ndarray
        The out-of-bag probabilities [rows, classes]; NaN for a row that every member drew.
    feature_importances_ : ndarray
    module_ : torch.nn.Module
        Gives `predict_proba`, which under a hard vote is each class's share of the votes.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> BaggingClassifier(n_estimators=40, oob_score=True, random_state=0).fit(X, y).oob_score_ > 0.9
    True
    """

    def __init__(
        self,
        estimator: Any = None,
        n_estimators: int = 10,
        *,
        max_samples: int | float | None = None,
        max_features: int | float = 1.0,
        bootstrap: bool = True,
        oob_score: bool = False,
        voting: str = "soft",
        warm_start: bool = False,
        distributed: bool = False,
        memory_budget: int | None = None,
        min_weight_fraction_leaf: float = 0.0,
        class_weight: Any = None,
        categorical_features: Any = None,
        device: Device = None,
        backend: str = "auto",
        n_jobs: int | None = None,
        verbose: str | bool = "auto",
        random_state: Any = None,
    ) -> None:
        self._keep(locals())


class BaggingRegressor(Regressor, _Bagging):
    """The mean of members that are each fitted on a random draw of the rows.

    The parameters are those of `BaggingClassifier`. `oob_score_` is R², `oob_prediction_` holds the out-of-bag
    values, and `module_` gives `predict`. With `y` of shape [rows, targets], a member is fitted on each target by
    itself, with the same draw.

    Examples
    --------
    >>> X = np.linspace(0, 1, 200)[:, None]
    >>> BaggingRegressor(random_state=0).fit(X, 2 * X[:, 0]).predict([[0.25]]).round(1)
    array([0.5])
    """

    _several_targets = True

    def __init__(
        self,
        estimator: Any = None,
        n_estimators: int = 10,
        *,
        max_samples: int | float | None = None,
        max_features: int | float = 1.0,
        bootstrap: bool = True,
        oob_score: bool = False,
        warm_start: bool = False,
        distributed: bool = False,
        memory_budget: int | None = None,
        categorical_features: Any = None,
        device: Device = None,
        backend: str = "auto",
        n_jobs: int | None = None,
        verbose: str | bool = "auto",
        random_state: Any = None,
    ) -> None:
        self._keep(locals())
