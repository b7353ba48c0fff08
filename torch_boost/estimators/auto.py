"""The most accurate model in one call: a blend whose members and settings are preset."""

import time
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from torch_boost.ensembles.blend_scoring import loss_scoring
from torch_boost.estimators.auto_preset import AutoLearner, preset_members
from torch_boost.estimators.base import Estimator, fitted
from torch_boost.estimators.blend_base import BlendEstimator, decision_scores
from torch_boost.estimators.blend_summary import leaderboard
from torch_boost.estimators.fitted import numbers_like
from torch_boost.estimators.mixins import Classifier, Regressor
from torch_boost.estimators.prepare import prepare_task
from torch_boost.estimators.storage import check_stored, storable
from torch_boost.estimators.task import LabelledRows
from torch_boost.estimators.training import LearnerTraining
from torch_boost.kernels.backends import Device
from torch_boost.models.blend import FoldMean
from torch_boost.models.checks import require
from torch_boost.models.combiners import WeightedSum


class _Auto(BlendEstimator):
    """The members come from the preset, and are not among the arguments."""

    cv: Any
    time_limit: float | None
    nets: bool

    set_params = Estimator.set_params

    def _begin(self, rows: LabelledRows) -> LearnerTraining:
        start = time.monotonic()  # preparing the table counts too
        learner = self._learner()
        task = prepare_task(self, learner, rows)
        return LearnerTraining(self, learner, task._replace(batch=learner.with_deadline(task.batch, start)))

    @property
    def leaderboard_(self) -> pd.DataFrame:
        """Each member's out-of-fold loss, weight, mean rounds or epochs, and seconds."""
        check_is_fitted(self)
        return leaderboard(self._model)

    @property
    def oof_prediction_(self) -> np.ndarray:
        """The blend's out-of-fold probabilities [rows, classes] or values [rows]. NaN where a row has none."""
        check_is_fitted(self)
        if self._model.out_of_fold.blended is None:
            raise AttributeError(
                f"This {type(self).__name__} has no oof_prediction_, since model files and checkpoints hold nothing "
                "for each training row. Read it before saving, or use pickle. leaderboard_ still has the losses."
            )
        scores = self._model.out_of_fold.blended.numpy()
        return scores[:, 0] if self._regression else scores

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's fraction of the decrease in impurity, over the members' trees."""
        check_is_fitted(self)
        if self._model.importances() is None:
            raise AttributeError(
                f"This {type(self).__name__} has no feature_importances_, since its network has none. Fit it with "
                "nets=False, or use sklearn.inspection.permutation_importance."
            )
        return super().feature_importances_

    def _learner(self) -> AutoLearner:
        check_stored("cv", self.cv)
        return AutoLearner(self._regression, self.cv, self.time_limit, self.nets)

    def _scoring(self) -> str:
        return loss_scoring(self._regression)

    def _named_members(self) -> list[tuple[str, Any]]:
        return []

    def _members_as_fitted(self) -> dict[str, Any]:
        members = preset_members(self._model.out_of_fold.n_rows, self._regression, nets=True)
        unknown = [name for name in self._model.names if name not in members]
        if unknown:
            raise ValueError(f"This release has no preset member {unknown[0]!r}, so it can only predict with it.")
        return {name: members[name] for name in self._model.names}

    def _check_members_match(self) -> None:
        """No argument names a member."""

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        blend = self._model
        record = blend.out_of_fold
        require(isinstance(blend.combiner, WeightedSum), "it does not hold weights")
        require(all(isinstance(member, FoldMean) for member in blend.submodels()), "a member has no folds")
        require(record and record.seconds is not None and isinstance(record.n_rows, int), "it has no leaderboard")
        require(not self._regression or record.intervals is not None, "it has no intervals")


@storable
class AutoClassifier(Classifier, _Auto):
    """The most accurate classifier with no tuning: gradient boosting and a network, fitted in folds and blended.

    Each fold's model stops early on that fold. The folds' logits are averaged, and the members are weighted by their
    out-of-fold log loss. That is a `BlendingClassifier` with `refit=False`, `method="greedy"` and `blend_on="logits"`.

    Parameters
    ----------
    cv : int, float, splitter or list of (train, test)
        The maximum number of folds. They are shuffled and stratified, and keep `groups` together. A large table gets
        fewer: at most 4 beyond 25,000 rows, 3 beyond 50,000, and one hold-out of a tenth beyond a million. A class with
        one row or one group is never held out. Anything but a whole number is as in `BlendingClassifier`, at any size.
    time_limit : float, optional
        Seconds. What has been fitted by then is blended, so the model depends on the machine's speed. Each member but
        the last may use half of the time that is left, and one whose turn comes too late is left out. Preparing the
        table, compiling the kernels and each fold's first round are not interrupted.
    nets : bool
        False uses only trees, so that the model has SHAP values and importances, and exports to XGBoost. The network is
        also left out beyond 2,000 columns, or 100 million cells of a sparse table.
    class_weight, categorical_features, device, backend, n_jobs, verbose, random_state
        As in `AdaBoostClassifier`.

    Attributes
    ----------
    leaderboard_ : DataFrame
        For each member: its out-of-fold `loss`, its `weight`, its folds' mean `rounds` or epochs, and its `seconds`.
    oof_prediction_ : ndarray
        Each training row's probabilities by models, rounds and weights that were chosen without it. `save` leaves
        them out.
    estimators_, named_estimators_
        For each member, the list of its folds' estimators.
    module_ : torch.nn.Module
        Gives `predict_proba`.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = AutoClassifier(cv=3, nets=False, random_state=0).fit(X[:400], y[:400])
    >>> model.score(X[400:], y[400:]) > 0.95
    True
    >>> list(model.leaderboard_)
    ['loss', 'weight', 'rounds', 'seconds']
    """

    def __init__(
        self,
        *,
        cv: Any = 5,
        time_limit: float | None = None,
        nets: bool = True,
        class_weight: Any = None,
        categorical_features: Any = None,
        device: Device = None,
        backend: str = "auto",
        n_jobs: int | None = None,
        verbose: str | bool = "auto",
        random_state: Any = None,
    ) -> None:
        self._store_arguments(locals())

    def decision_function(self, X: Any) -> Any:
        """Return the log odds of `classes_[1]` [rows] or, of more classes, the logits [rows, classes]."""
        return decision_scores(self, X)


@storable
class AutoRegressor(Regressor, _Auto):
    """The most accurate regressor with no tuning, with prediction intervals. Members are weighted by their RMSE.

    The parameters and attributes are those of `AutoClassifier`. `module_` gives `predict`.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = AutoRegressor(cv=3, nets=False, random_state=0).fit(X[:300], y[:300])
    >>> low, high = model.predict_interval(X[300:], coverage=0.8).T
    >>> bool(0.7 < ((low <= y[300:]) & (y[300:] <= high)).mean() < 0.9)
    True
    """

    def __init__(
        self,
        *,
        cv: Any = 5,
        time_limit: float | None = None,
        nets: bool = True,
        categorical_features: Any = None,
        device: Device = None,
        backend: str = "auto",
        n_jobs: int | None = None,
        verbose: str | bool = "auto",
        random_state: Any = None,
    ) -> None:
        self._store_arguments(locals())

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Any:
        """Return the lower and upper ends [rows, 2] of intervals that hold about `coverage` of new rows' targets.

        They are centred on `predict`, and are wider for predictions that had larger out-of-fold residuals.

        The coverage holds on average, not for each row. With `n` held-out rows, it cannot exceed `n / (n + 1)`.
        """
        if not (isinstance(coverage, Real) and 0 < coverage < 1):
            raise ValueError(f"coverage must be a fraction between 0 and 1, such as 0.9, not {coverage!r}.")
        predictions = fitted(self).decisions(X)
        return numbers_like(X, self._model.out_of_fold.intervals.around(predictions, float(coverage)))
