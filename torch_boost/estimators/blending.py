"""The public blending estimators."""

from typing import Any

import torch
from sklearn.utils.metaestimators import available_if

from torch_boost.ensembles.blending import Blending
from torch_boost.estimators.base import fitted, is_fitted
from torch_boost.estimators.blend_base import BlendEstimator, decision_scores
from torch_boost.estimators.fitted import numbers_like
from torch_boost.estimators.mixins import Classifier, Regressor
from torch_boost.estimators.runtime import threads
from torch_boost.estimators.storage import check_stored, storable
from torch_boost.kernels.backends import Device
from torch_boost.learners.checks import check_choice
from torch_boost.models.checks import require
from torch_boost.models.combiners import Gate, WeightedSum


class _Blending(BlendEstimator):
    cv: Any
    method: str
    refit: bool
    scoring: Any

    def gate(self, X: Any) -> Any:
        """Return the weight that each member has in each row [rows, members]; fixed weights are the same in all."""
        rows = fitted(self).rows(X)
        combiner = self._model.combiner
        if isinstance(combiner, Gate):
            with threads(self.n_jobs), torch.no_grad():
                return numbers_like(X, combiner.row_weights(rows))
        return numbers_like(X, combiner.weights.repeat(len(rows), 1))

    def _learner(self) -> Blending:
        blend_on = getattr(self, "blend_on", "proba")
        check_choice("blend_on", blend_on, ("proba", "logits"))
        members = self._member_learners()
        splitting = self._splitting(self.cv)
        check_stored("scoring", self.scoring)
        return Blending(members, splitting, self.scoring, self.method, refit=self.refit, on_logits=blend_on == "logits")

    def _blends_logits(self) -> bool:
        if is_fitted(self):
            return self._model.combiner.on_logits
        return getattr(self, "blend_on", None) == "logits"

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        require(self._model.out_of_fold is not None, "it has no held-out predictions")
        require(isinstance(self._model.combiner, Gate | WeightedSum), "it holds neither weights nor a gate")


@storable
class BlendingClassifier(Classifier, _Blending):
    """Different classifiers, weighted by how they do on rows that they have not seen.

    Parameters
    ----------
    estimators : list of (str, classifier)
        As in `VotingClassifier`. Frozen and `Trained` members must not have been trained on the rows given to `fit`.
    method : {"linear", "greedy", "select", "uniform", "conditional"}
        Least squares with weights of at least 0; selection with replacement; the best member alone; equal weights;
        or a small network that reads each row and weights the members for it.
    cv : int, float, splitter, list of (train, test) or "prefit"
        A number of folds, or the fraction of the rows to hold out; both are stratified, and keep `groups` together.
        "prefit" uses all members as they are. A generator is refused, since one fit would use it up.
    refit : bool
        Whether each member is fitted again on all rows. False keeps the folds' models and averages them; a member
        with `early_stopping_rounds`, or a default network, then stops early on its fold.
    blend_on : {"proba", "logits"}
        What is averaged, over members and over kept folds. On logits, "linear" minimises the log loss, and a blend of
        gradient boosting, or of two-class AdaBoost, is a sum of trees, which has SHAP values. The weights then sum to
        1, and "conditional" is refused. Other members give the logarithms of their probabilities, taken as at least
        1e-15.
    scoring : str or callable, optional
        A scikit-learn scorer, for "select", "greedy" and `summary`. By default accuracy, with ties broken by the
        probabilities' squared error.
    categorical_features, device, backend, n_jobs, verbose, random_state
        As in `AdaBoostClassifier`. A member keeps a `random_state` of its own.

    Attributes
    ----------
    weights_ : ndarray
        Linear ones need not sum to one; the blended probabilities are renormalised.
    oof_predictions_ : ndarray
        The held-out predictions [members, rows, classes]: the mean if several folds held a row out, and NaN if none
        did. The blend is fitted without the latter rows. `save` leaves them all out.
    estimators_, named_estimators_
        The fitted members, as a list and by name. With `refit=False`, each is a list of its folds' estimators.
    module_ : torch.nn.Module
        Gives `predict_proba`.

    Notes
    -----
    The gate of a conditional blend has 32 hidden units. It starts as the linear blend, and stops early on a fifth of
    the rows, by squared error. It reads a missing value as the column's mean, an infinity as its furthest finite value,
    and a column's 64 most frequent categories one-hot.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> import torch_boost as tb
    >>> X, y = load_wine(return_X_y=True)
    >>> members = [("stump", tb.DecisionStumpClassifier()), ("forest", tb.RandomForestClassifier(random_state=0))]
    >>> BlendingClassifier(members, method="select").fit(X, y).weights_
    array([0., 1.])
    """

    def __init__(
        self,
        estimators: Any,
        *,
        method: str = "linear",
        cv: Any = 5,
        refit: bool = True,
        blend_on: str = "proba",
        scoring: Any = None,
        categorical_features: Any = None,
        device: Device = None,
        backend: str = "auto",
        n_jobs: int | None = None,
        verbose: str | bool = "auto",
        random_state: Any = None,
    ) -> None:
        self._store_arguments(locals())

    @available_if(_Blending._blends_logits)
    def decision_function(self, X: Any) -> Any:
        """Return, on logits, the log odds of `classes_[1]` [rows] or, of more classes, the logits [rows, classes]."""
        return decision_scores(self, X)


@storable
class BlendingRegressor(Regressor, _Blending):
    """Different regressors, weighted by how they do on rows that they have not seen. The default score is R².

    The parameters are those of `BlendingClassifier`, but for `blend_on`.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LinearRegression
    >>> import torch_boost as tb
    >>> X = np.linspace(0, 1, 50)[:, None]
    >>> members = [("line", LinearRegression()), ("tree", tb.DecisionTreeRegressor())]
    >>> BlendingRegressor(members).fit(X, 3 * X[:, 0]).weights_.round(6)
    array([1., 0.])
    """

    def __init__(
        self,
        estimators: Any,
        *,
        method: str = "linear",
        cv: Any = 5,
        refit: bool = True,
        scoring: Any = None,
        categorical_features: Any = None,
        device: Device = None,
        backend: str = "auto",
        n_jobs: int | None = None,
        verbose: str | bool = "auto",
        random_state: Any = None,
    ) -> None:
        self._store_arguments(locals())
