"""The public bagging estimators."""

from typing import Any

from torch_boost.estimators.bagged import BaggedEstimator
from torch_boost.estimators.members import has_offset_column, is_ours, with_min_leaf_weight
from torch_boost.estimators.mixins import Classifier, Regressor
from torch_boost.estimators.storage import storable
from torch_boost.estimators.tree import DecisionTreeClassifier, DecisionTreeRegressor
from torch_boost.kernels.backends import Device


class _Bagging(BaggedEstimator):
    estimator: Any
    max_features: Any

    def _template(self) -> Any:
        default = DecisionTreeRegressor if self._regression else DecisionTreeClassifier
        template = default() if self.estimator is None else self.estimator
        return with_min_leaf_weight(template, getattr(self, "min_weight_fraction_leaf", 0.0))

    def _features_per_member(self) -> Any:
        uses_all = self.max_features is None or (isinstance(self.max_features, float) and self.max_features == 1)
        if not uses_all and not is_ours(self.estimator) and has_offset_column(self.estimator):
            raise ValueError(
                f"With max_features, a {type(self.estimator).__name__} gets only the columns that it drew, which need "
                "not include its offset_column. Leave max_features out, or bag the gradient boosting directly."
            )
        return self.max_features


@storable
class BaggingClassifier(Classifier, _Bagging):
    """Equal votes of members that are each fitted on a random draw of the rows.

    Parameters
    ----------
    estimator : classifier, optional
        One of ours, whose members are fitted as one batch, or any scikit-learn-style one. By default a full tree.
    n_estimators : int
        The number of members.
    max_samples : int or float, optional
        The size of each draw: a count, or a multiple of the rows that have weight. It may exceed their number.
    max_features : int or float
        How many features each member draws, without replacement.
    bootstrap : bool
        Whether rows are drawn with replacement.
    oob_score : bool
        Whether to score each row by the members that did not draw it. A row that every member drew is left out, with a
        warning.
    voting : {"soft", "hard"}
        Average the members' probabilities, or count their predictions. A member without probabilities votes one-hot.
    warm_start : bool
        Keep the members of the last `fit`, and add to them up to `n_estimators`.
    memory_budget : int, optional
        The bytes of working memory for the members that are fitted at once. The model does not depend on it.
    distributed : bool
        Each rank of a `torch.distributed` group passes its own rows. All get the whole table, fit some of the
        members, and end with the model that one process would fit on all the rows in rank order.
    class_weight : dict or "balanced", optional
        A row is drawn in proportion to its class's weight. With `bootstrap=False`, that multiplies its own weight.
    min_weight_fraction_leaf, categorical_features, device, backend, n_jobs, verbose, random_state
        As in `AdaBoostClassifier`.

    Attributes
    ----------
    estimators_, estimators_samples_, estimators_features_ : list
        The fitted members, and the rows and features that each drew. A model file keeps the rows only if all were
        equally likely, so not under `class_weight` or weights of 0.
    oob_score_ : float
        The out-of-bag accuracy.
    oob_decision_function_ : ndarray
        The out-of-bag probabilities [rows, classes]; NaN for a row that every member drew.
    feature_importances_ : ndarray
        The mean of the members' importances.
    module_ : torch.nn.Module
        Gives `predict_proba`, which under a hard vote is each class's fraction of the votes.

    Notes
    -----
    Every row with a `sample_weight` above 0 is equally likely to be drawn, and keeps its weight, scaled to a mean of 1.
    A member's draws depend only on `random_state` and its index. All members know all the classes, so a draw that lacks
    one changes neither a stump's "auto" criterion nor the order in which categories are tried.

    After `load`, a warm start with `oob_score=True` on the same rows and weights gives the out-of-bag results of one
    longer fit. If other rows have weight, or `class_weight` has changed, members whose draws followed those are left
    out of the score, with a warning.

    A warm start on other rows follows the rules of `AdaBoostClassifier`. `oob_score` then uses only the members that
    were drawn from those rows, with a warning, and refuses another number of rows.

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
        self._store_arguments(locals())


@storable
class BaggingRegressor(Regressor, _Bagging):
    """The mean of members that are each fitted on a random draw of the rows.

    The parameters are those of `BaggingClassifier`. `oob_score_` is R², `oob_prediction_` holds the out-of-bag
    values, and `module_` gives `predict`. With `y` of shape [rows, targets], a member is fitted on each target by
    itself, with the same draw. `score`, `oob_score_` and `feature_importances_` are then means over the targets, and
    `oob_prediction_` has a last axis for them.

    Examples
    --------
    >>> import numpy as np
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
        self._store_arguments(locals())
