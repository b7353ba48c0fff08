"""An ensemble's `estimator` argument as a learner, and its fitted members as estimators again."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.dummy import DummyClassifier
from torch import nn

from torch_boost.ensembles.bagging import Bagging
from torch_boost.estimators.base import Estimator
from torch_boost.estimators.runtime import seed_of
from torch_boost.learners.interface import Learner
from torch_boost.learners.sklearn_adapter import SklearnLearner
from torch_boost.learners.wrappers import WithClassWeightAndSeed
from torch_boost.models.base import Model
from torch_boost.models.ensemble import Constant
from torch_boost.models.sklearn_adapter import SklearnAdapter

# Flags that act only in an estimator's own `fit`, and why they cannot in a member.
OUTERMOST_ONLY = {
    "warm_start": "is fitted anew each time (to keep a fitted member of a blend, wrap it in FrozenEstimator)",
    "oob_score": "gets no out-of-bag score",
}


class Relabelled(ClassifierMixin, BaseEstimator):
    """A fitted member that took only the codes 0, 1, 2 and so on, answering with the `labels` that they stand for."""

    def __init__(self, estimator: Any, labels: np.ndarray) -> None:
        self.estimator = estimator
        self.labels = labels

    @property
    def classes_(self) -> np.ndarray:
        return self.labels[getattr(self.estimator, "classes_", slice(None))]

    def predict(self, X: Any) -> np.ndarray:
        return self.labels[np.asarray(self.estimator.predict(X), np.int64)]

    def predict_proba(self, X: Any) -> np.ndarray:
        return self.estimator.predict_proba(X)


def is_ours(estimator: Any) -> bool:
    """Say whether `estimator` can be fitted in a batch. A subclass with a `fit` of its own must have that called."""
    return isinstance(estimator, Estimator) and type(estimator).fit.__module__.startswith("torch_boost.")


def check_member(estimator: Any, regression: bool, name: str = "estimator") -> None:
    """Raise unless `estimator` is a classifier, or a regressor, as the ensemble needs."""
    if isinstance(estimator, type):
        raise TypeError(f"{name} is the class {estimator.__name__}. Pass an instance: {estimator.__name__}().")
    if isinstance(estimator, nn.Module) and not hasattr(estimator, "fit"):
        raise TypeError(
            f"{name} is a torch module. Wrap it in NetClassifier or NetRegressor, or if trained in Trained."
        )
    if not (hasattr(estimator, "fit") and hasattr(estimator, "predict")):
        raise TypeError(f"{name} must be an estimator, with fit and predict, not {estimator!r}.")
    role = estimator.__sklearn_tags__().estimator_type if isinstance(estimator, BaseEstimator) else None
    wanted = "regressor" if regression else "classifier"
    if role in ("regressor", "classifier") and role != wanted:
        raise ValueError(f"{name} must be a {wanted}, but {type(estimator).__name__} is a {role}.")


def has_offset_column(estimator: Any) -> bool:
    """Say whether `estimator`, or any estimator within it, reads an offset from a column."""
    if not hasattr(estimator, "get_params") or isinstance(estimator, type):
        return False
    arguments = estimator.get_params().items()
    return any(name.rpartition("__")[2] == "offset_column" and value is not None for name, value in arguments)


def with_min_leaf_weight(template: Any, fraction: Any) -> Any:
    """Return a member with its ensemble's `min_weight_fraction_leaf`, unless that is 0."""
    if not fraction:
        return template
    if not hasattr(template, "min_weight_fraction_leaf"):
        raise ValueError(f"min_weight_fraction_leaf does not apply to a {type(template).__name__}.")
    return clone(template).set_params(min_weight_fraction_leaf=fraction)


def as_learner(estimator: Any, regression: bool, keeps_seeds: bool = False) -> Learner:
    """Return a member as a learner. Unless it `keeps_seeds`, the ensemble gives each copy a seed of its own."""
    check_member(estimator, regression)
    if not is_ours(estimator):
        return SklearnLearner(estimator, keeps_seeds)
    _check_flags_can_act(estimator)
    learner = estimator._as_member()
    class_weight = estimator._class_weight()
    if isinstance(learner, Bagging) and learner.class_weight is not None:  # it steers the draws instead
        class_weight = None
    seed = None
    if keeps_seeds and estimator.random_state is not None:
        seed = seed_of(estimator.random_state)
    if class_weight is None and seed is None:
        return learner
    return WithClassWeightAndSeed(learner, class_weight, seed)


def _check_flags_can_act(member: Estimator) -> None:
    for name, reason in OUTERMOST_ONLY.items():
        if getattr(member, name, False):
            raise ValueError(
                f"A {type(member).__name__} inside another estimator {reason}, so its {name}=True has no effect. "
                "Leave it out, or set it on the outermost estimator if that takes it."
            )


def as_estimator(template: Any, model: Model, owner: Estimator, classes: np.ndarray, seed: int | None = None) -> Any:
    """Return a member of `owner` that was fitted from `template`, as a fitted estimator."""
    if isinstance(model, SklearnAdapter):
        labels = model.stands_for(classes)
        return model.estimator if labels is None else Relabelled(model.estimator, labels)
    if isinstance(model, Constant):
        return DummyClassifier().fit(np.zeros((len(classes), 1)), classes, model.shares.cpu().numpy())
    member = template._fitted_as(model, owner, classes)
    return member if seed is None else member.set_params(random_state=seed)
