"""The public voting estimators."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted

from torch_boost.ensembles.blending import Voting
from torch_boost.estimators.blend_base import BlendEstimator
from torch_boost.estimators.mixins import Classifier, Regressor
from torch_boost.estimators.storage import storable
from torch_boost.kernels.backends import Device
from torch_boost.learners.checks import check_choice
from torch_boost.models.checks import require
from torch_boost.models.combiners import WeightedSum


class _Voting(BlendEstimator):
    weights: Any

    @property
    def weights_(self) -> np.ndarray:
        """Each member's fraction of the vote."""
        check_is_fitted(self)
        weights = self._model.combiner.weights
        return (weights / weights.sum()).numpy(force=True)

    def _learner(self) -> Voting:
        voting = getattr(self, "voting", "soft")
        check_choice("voting", voting, ("hard", "soft"))
        members = self._member_learners()
        return Voting(members, torch.from_numpy(self._member_weights()), voting == "hard")

    def _member_weights(self) -> np.ndarray:
        """Check `weights`, and return those of the members that are not dropped."""
        names = [name for name, _ in self._named_members()]
        _check_same_order(self.weights, names)
        listed = self.weights.tolist() if hasattr(self.weights, "tolist") else self.weights
        try:
            weights = np.ones(len(names)) if listed is None else np.array(listed, np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"weights must be a list of numbers, not {self.weights!r}.") from error
        if weights.shape != (len(names),):
            raise ValueError(f"weights must have one number for each of the {len(names)} estimators: {self.weights!r}.")

        used = self._used_members()
        weights = weights[[name in used for name in names]]
        if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
            raise ValueError(f"weights must be finite, at least 0 and not all 0, but they are {self.weights!r}.")
        if 1e-100 < weights.max() < 1e100:
            return weights
        # Scale by a power of two, so that no sum overflows and whole numbers still tie exactly.
        _, exponent = np.frexp(weights.max())
        return np.ldexp(weights, -exponent)

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        require(isinstance(self._model.combiner, WeightedSum) and self._model.combiner.mean, "it does not hold a vote")


def _check_same_order(weights: Any, names: list[str]) -> None:
    """Refuse a Series whose index names the members in another order, since weights are taken by position."""
    if isinstance(weights, pd.Series) and weights.index.isin(names).any() and weights.index.tolist() != names:
        raise ValueError(
            f"weights are taken in the order of estimators, {names}, but their index is {weights.index.tolist()}. "
            f"Pass weights[{names}]."
        )


@storable
class VotingClassifier(Classifier, _Voting):
    """A vote of different classifiers, with weights that you choose.

    Parameters
    ----------
    estimators : list of (str, classifier)
        Ours, any scikit-learn-style ones, fitted ones in scikit-learn's `FrozenEstimator`, or networks in `Trained`.
        "drop" leaves one out. A member whose `random_state` is None is seeded from the ensemble's, and our members take
        its `device`, `backend`, `n_jobs`, `verbose` and `categorical_features`.
    voting : {"hard", "soft"}
        Count the members' predictions, or average their probabilities. A member without probabilities votes one-hot.
        A tie goes to the lowest class.
    weights : sequence of float, optional
        One for each member, at least 0. By default, they are equal.
    categorical_features, device, backend, n_jobs, verbose, random_state
        As in `AdaBoostClassifier`. A member keeps a `random_state` of its own.

    Attributes
    ----------
    estimators_, named_estimators_
        The fitted members, as a list and by name.
    weights_ : ndarray
        Each member's fraction of the vote.
    module_ : torch.nn.Module
        Gives `predict_proba`, which under a hard vote is each class's fraction of the votes.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.naive_bayes import GaussianNB
    >>> import torch_boost as tb
    >>> X, y = load_wine(return_X_y=True)
    >>> members = [("bayes", GaussianNB()), ("boost", tb.AdaBoostClassifier())]
    >>> VotingClassifier(members, voting="soft").fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """

    def __init__(
        self,
        estimators: Any,
        *,
        voting: str = "hard",
        weights: Any = None,
        categorical_features: Any = None,
        device: Device = None,
        backend: str = "auto",
        n_jobs: int | None = None,
        verbose: str | bool = "auto",
        random_state: Any = None,
    ) -> None:
        self._store_arguments(locals())


@storable
class VotingRegressor(Regressor, _Voting):
    """The weighted mean of different regressors. The parameters are those of `VotingClassifier`.

    Examples
    --------
    >>> from sklearn.dummy import DummyRegressor
    >>> members = [("mean", DummyRegressor()), ("median", DummyRegressor(strategy="median"))]
    >>> VotingRegressor(members, weights=[1, 3]).fit([[0], [1], [2]], [0, 0, 12]).predict([[5]])
    array([1.])
    """

    def __init__(
        self,
        estimators: Any,
        *,
        weights: Any = None,
        categorical_features: Any = None,
        device: Device = None,
        backend: str = "auto",
        n_jobs: int | None = None,
        verbose: str | bool = "auto",
        random_state: Any = None,
    ) -> None:
        self._store_arguments(locals())
