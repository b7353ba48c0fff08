"""The public random forests."""

from typing import Any

from sklearn.utils.validation import check_is_fitted

from torch_boost.estimators.bagged import BaggedEstimator
from torch_boost.estimators.mixins import Classifier, Regressor
from torch_boost.estimators.storage import storable
from torch_boost.estimators.tree import TREE_ARGUMENTS, DecisionTreeClassifier, DecisionTreeRegressor, leaf_nodes
from torch_boost.kernels.backends import Device


class _Forest(BaggedEstimator):
    def apply(self, X: Any) -> Any:
        """Return the number of each row's leaf in each tree: [rows, trees], or [rows, trees, targets]."""
        check_is_fitted(self)
        return leaf_nodes(self, self._model.members, X)

    def _tree_arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("criterion", *TREE_ARGUMENTS)}


@storable
class RandomForestClassifier(Classifier, _Forest):
    """Bagged trees whose nodes each look at a random draw of the features.

    Parameters
    ----------
    criterion, max_depth, min_samples_split, min_samples_leaf, min_weight_fraction_leaf, max_features
        As in `DecisionTreeClassifier`. A row that is drawn twice counts as two.
    max_leaf_nodes, max_bins, category_smoothing, min_samples_category
        The same.
    class_weight : dict, "balanced" or "balanced_subsample", optional
        The first two steer the draws, as in `BaggingClassifier`. The last draws evenly, then weighs classes alike.
    n_estimators, max_samples, bootstrap, oob_score, voting, warm_start, memory_budget, distributed
        As in `BaggingClassifier`, whose attributes it also has.
    categorical_features, device, backend, n_jobs, verbose, random_state
        As in `AdaBoostClassifier`.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> RandomForestClassifier(random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.95
    True
    """

    class_weight: Any

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: int | float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        max_bins: int | None = None,
        category_smoothing: float = 0.0,
        min_samples_category: int = 1,
        max_samples: int | float | None = None,
        bootstrap: bool = True,
        oob_score: bool = False,
        voting: str = "soft",
        warm_start: bool = False,
        distributed: bool = False,
        memory_budget: int | None = None,
        class_weight: Any = None,
        categorical_features: Any = None,
        device: Device = None,
        backend: str = "auto",
        n_jobs: int | None = None,
        verbose: str | bool = "auto",
        random_state: Any = None,
    ) -> None:
        self._store_arguments(locals())

    def _balances_each_draw(self) -> bool:
        return isinstance(self.class_weight, str) and self.class_weight == "balanced_subsample"

    def _class_weight(self) -> Any:
        return None if self._balances_each_draw() else self.class_weight

    def _template(self) -> DecisionTreeClassifier:
        class_weight = "balanced" if self._balances_each_draw() else None
        return DecisionTreeClassifier(**self._tree_arguments(), class_weight=class_weight)


@storable
class RandomForestRegressor(Regressor, _Forest):
    """The mean of bagged regression trees whose nodes each look at a random draw of the features.

    The parameters are those of `RandomForestClassifier`, and the attributes those of `BaggingRegressor`.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> X, y = make_friedman1(1000, random_state=0)
    >>> RandomForestRegressor(50, oob_score=True, random_state=0).fit(X, y).oob_score_ > 0.8
    True
    """

    _several_targets = True

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: int | float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        max_bins: int | None = None,
        category_smoothing: float = 0.0,
        min_samples_category: int = 1,
        max_samples: int | float | None = None,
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

    def _template(self) -> DecisionTreeRegressor:
        return DecisionTreeRegressor(**self._tree_arguments())
