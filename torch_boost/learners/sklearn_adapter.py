"""Any scikit-learn-style estimator as a learner. These are the only members that are fitted in a Python loop."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn import get_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter
from torch import Tensor

from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data
from torch_boost.learners.interface import Learner
from torch_boost.models.base import Model
from torch_boost.models.ensemble import Constant, ModelList
from torch_boost.models.sklearn_adapter import SklearnAdapter


@dataclass(frozen=True)
class SklearnLearner(Learner):
    """Each member is a clone, fitted on its drawn rows as the user gave them, with the user's labels."""

    estimator: Any
    keeps_seeds: bool = False  # whether a `random_state` that the user has set stays
    methods: tuple[str, ...] = ("predict_proba",)  # a classifier's scores come from the first that it has
    reads_numbers = False

    def fit(self, data: Data, batch: Batch) -> ModelList:
        if batch.labels and any(
            isinstance(value, Mapping) for value in _named(self.estimator, "class_weight").values()
        ):
            raise ValueError(
                f"Under algorithm 'real' or 'gentle', this {type(self.estimator).__name__} is fitted on one class "
                "against the rest, so its class_weight cannot name labels. Give class_weight to AdaBoostClassifier."
            )
        return ModelList.of([self._fit_one(data, member) for member in batch.singles()])

    def adopt(self, fitted: Any, data: Data, features: Tensor, places: dict[Any, int]) -> SklearnAdapter:
        """Return a fitted estimator as a model. `places` gives each of its labels' class."""
        method = next((name for name in self.methods if places and hasattr(fitted, name)), "predict")
        return SklearnAdapter(fitted, data.schema, features, places, method)

    def _fit_one(self, data: Data, member: Batch) -> Model:
        seed, features = int(member.seeds), member.features[0].clone()
        rows, weights = self._sample(member, seed)
        X, y = data.rows[rows].as_given(features), member.y[0].cpu()[rows].numpy()
        if not member.n_classes:
            return self.adopt(self._fitted(X, y, weights, seed), data, features, {})
        present = np.unique(y)
        if len(present) == 1:  # which many estimators refuse
            shares = torch.arange(member.n_classes, device=data.device) == int(present[0])
            return Constant(shares.double(), data.n_features)
        try:
            fitted, labels = self._fitted(X, member.classes[y], weights, seed), member.classes.tolist()
        except ValueError as refusal:
            # XGBoost takes no labels but 0, 1, 2 and so on, without a gap.
            if member.classes[present].tolist() == list(range(len(present))):
                raise
            try:
                fitted = self._fitted(X, present.searchsorted(y), weights, seed)
            except ValueError as error:
                if str(error) != str(refusal):
                    refusal.add_note(f"It also refused the labels as 0, 1, 2 and so on: {error}")
                raise refusal from None
            absent = np.setdiff1d(np.arange(member.n_classes), present)
            return self.adopt(fitted, data, features, dict(enumerate([*present.tolist(), *absent.tolist()])))
        return self.adopt(fitted, data, features, {label: place for place, label in enumerate(labels)})

    def _sample(self, member: Batch, seed: int) -> tuple[Tensor, dict[str, np.ndarray]]:
        """Return the rows to fit on, and their weights. An estimator without weights gets a weighted resample."""
        rows = torch.repeat_interleave(member.counts[0].cpu().long())
        if member.weights is None:
            return rows, {}
        weights = member.weights[0].cpu()[rows].numpy()
        if (name := _weight_argument(self.estimator)) is not None:
            return rows, {name: weights}
        if (weights == weights[0]).all():
            return rows, {}
        weights = weights / weights.max()
        return rows[np.sort(np.random.default_rng(seed).choice(len(rows), len(rows), p=weights / weights.sum()))], {}

    def _fitted(self, X: Any, y: np.ndarray, weights: dict[str, np.ndarray], seed: int) -> Any:
        estimator = clone(self.estimator, safe=False)
        given = _named(estimator, "random_state")
        if seeds := {name: seed for name in given if given[name] is None or not self.keeps_seeds}:
            estimator.set_params(**seeds)
        estimator.fit(X, y, **weights)
        return estimator


def _named(estimator: Any, argument: str) -> dict[str, Any]:
    """Return each `argument` of an estimator, and of those within it."""
    given = estimator.get_params() if hasattr(estimator, "get_params") else {}
    return {name: value for name, value in given.items() if name.rpartition("__")[2] == argument}


def _weight_argument(estimator: Any) -> str | None:
    """Return the argument of `fit` that takes the rows' weights. A pipeline's go to its last step."""
    if isinstance(estimator, Pipeline) and not get_config()["enable_metadata_routing"]:
        step, last = estimator.steps[-1]
        return (name := _weight_argument(last)) and f"{step}__{name}"
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None
