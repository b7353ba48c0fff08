"""The public gradient-boosted trees."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from torch_boost.ensembles.gradient_boosting import GradientParams
from torch_boost.estimators.base import Regressor
from torch_boost.estimators.boosting import BoostedClassifier, BoostedEstimator
from torch_boost.estimators.tree import DecisionTreeRegressor, leaf_nodes
from torch_boost.kernels.backends import Device
from torch_boost.kernels.interface import Criterion
from torch_boost.learners.tree import TreeLearner
from torch_boost.models.base import require
from torch_boost.models.boosted import GradientBoosted

_AS_ANY_TREE = (
    "max_depth",
    "max_leaf_nodes",
    "min_samples_leaf",
    "max_features",
    "category_smoothing",
    "min_samples_category",
)
_NEWTON = ("min_child_weight", "l2_regularization", "min_gain")


class _GradientBoosting(BoostedEstimator):
    loss: str
    subsample: float

    def raw_predict(self, X: Any) -> Any:
        """Return the sum of the trees, before the loss's link: [rows], or [rows, classes] beyond two classes."""
        return self._raw_scores(X)

    def apply(self, X: Any) -> Any:
        """Return the number of each row's leaf in each tree: [rows, rounds], or [rows, rounds, classes]."""
        check_is_fitted(self)
        nodes, (n_rounds, n_outputs) = leaf_nodes(self, self._model.ensemble, X), self._model.ensemble.shape
        return nodes if n_outputs == 1 else nodes.reshape(len(nodes), n_rounds, n_outputs)

    def _template(self) -> DecisionTreeRegressor:
        return DecisionTreeRegressor(**{name: getattr(self, name) for name in _AS_ANY_TREE})

    def _learner(self) -> GradientParams:
        tree = TreeLearner(Criterion.NEWTON, **{name: getattr(self, name) for name in _AS_ANY_TREE + _NEWTON})
        return GradientParams(tree, self.n_estimators, self.learning_rate, self.loss, self._regression, self.subsample)

    def _adopt(self, model: Any) -> None:
        require(isinstance(model, GradientBoosted), "it does not hold gradient-boosted trees")
        require(model.n_classes == len(self._classes), "the classes do not match the model")
        super()._adopt(model)

    def _warn_if_useless(self) -> None:
        if len(self._classes) != 1 and not self._model.ensemble.sizes.any():
            warnings.warn(
                "No tree has a split, so the model predicts a constant. With few rows, lower min_samples_leaf.",
                stacklevel=6,
            )


class GradientBoostingClassifier(BoostedClassifier, _GradientBoosting):
    """Gradient-boosted trees whose every split is the best among all thresholds.

    Parameters
    ----------
    loss : {"log_loss"}
        With more than two classes, each round grows a tree for each.
    n_estimators : int
        The most rounds to run.
    learning_rate : float
        Multiplies every leaf's step.
    max_depth : int or None
    max_leaf_nodes : int, optional
        Grow best first: split the leaf that gains most, until there are this many.
    min_samples_leaf : int or float
        The fewest rows that a leaf must have. A float is a share of the round's rows.
    min_child_weight : float
        The least sum of second derivatives that a leaf must have. Weights are first scaled to a mean of 1.
    l2_regularization : float
        Added to that sum, which shrinks the steps of light leaves.
    l1_regularization : float
        Taken off the size of a leaf's sum of first derivatives, so that a leaf with little to say adds nothing.
    min_gain : float
        What a split must gain, as XGBoost's `gamma`.
    category_smoothing : float
        When a node orders categories, it adds this many rows of its own mean to each. A set of categories must also
        gain more than noise would: in full from 10 on, and not at all at 0.
    min_samples_category : int
        A category with fewer rows in a node goes with the node's missing values.
    subsample : float
        Each row's chance of taking part in a round.
    max_features : int, float, "sqrt" or "log2", optional
        How many features each node draws.
    monotonic_cst : sequence or dict, optional
        For each feature, 1 if the raw score may only rise with it, -1 if it may only fall, and 0 if it is free. A dict
        gives some of them, by name or position. Not for categories, nor for more than two classes.
    interaction_cst : "pairwise", "no_interactions" or sequence of groups, optional
        The features on one path of a tree must all be in one group. Those that no group names form one more group.
    early_stopping_rounds : int, optional
        Stop when the validation rows have not improved for this many rounds, and keep the best round.
    validation_fraction : float, optional
        Without `eval_set`, hold this share of the rows out for validation, in proportion to the classes.
    scoring : str or callable, optional
        What validation watches: a scikit-learn scorer, or its name. By default, the loss.
    class_weight, warm_start, distributed, categorical_features, device, backend, n_jobs, verbose, random_state
        As in `AdaBoostClassifier`.

    Attributes
    ----------
    loss_curve_ : ndarray
        The mean loss of the training rows after each round.
    validation_errors_ : ndarray or None
        The same on `eval_set`, for each round that ran.
    best_iteration_ : int or None
        The number of rounds that gave the lowest of those.
    stop_reason_ : {"n_estimators", "early_stopping"}
    estimators_ : list
        Each round's tree, which predicts what it adds to the raw score. The first also holds the starting score.
    feature_importances_ : ndarray
        Each feature's share of the splits' gains.
    module_ : torch.nn.Module
        Gives `decision_function`: the log odds for two classes.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> GradientBoostingClassifier().fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.95
    True
    """

    def __init__(
        self,
        *,
        loss: str | Callable[..., Tensor] = "log_loss",
        n_estimators: int = 100,
        learning_rate: float = 0.1,
        max_depth: int | None = 6,
        max_leaf_nodes: int | None = None,
        min_samples_leaf: int | float = 20,
        min_child_weight: float = 1e-3,
        l2_regularization: float = 1.0,
        l1_regularization: float = 0.0,
        min_gain: float = 0.0,
        category_smoothing: float = 10.0,
        min_samples_category: int = 20,
        subsample: float = 1.0,
        max_features: int | float | str | None = None,
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        class_weight: Any = None,
        early_stopping_rounds: int | None = None,
        validation_fraction: float | None = None,
        scoring: str | Callable[..., float] | None = None,
        warm_start: bool = False,
        distributed: bool = False,
        categorical_features: Any = None,
        device: Device = None,
        backend: str = "auto",
        n_jobs: int | None = None,
        verbose: str | bool = "auto",
        random_state: Any = None,
    ) -> None:
        self._keep(locals())


class GradientBoostingRegressor(Regressor, _GradientBoosting):
    """Gradient-boosted trees for values.

    The parameters and attributes are those of `GradientBoostingClassifier`. `module_` gives `predict`.

    Parameters
    ----------
    loss : {"squared_error"}

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> X, y = make_friedman1(1000, random_state=0)
    >>> GradientBoostingRegressor().fit(X[:700], y[:700]).score(X[700:], y[700:]) > 0.9
    True
    """

    def __init__(
        self,
        *,
        loss: str | Callable[..., Tensor] = "squared_error",
        quantile: float | Sequence[float] = 0.5,
        huber_delta: float | None = None,
        tweedie_power: float = 1.5,
        n_estimators: int = 100,
        learning_rate: float = 0.1,
        max_depth: int | None = 6,
        max_leaf_nodes: int | None = None,
        min_samples_leaf: int | float = 20,
        min_child_weight: float = 1e-3,
        l2_regularization: float = 1.0,
        l1_regularization: float = 0.0,
        min_gain: float = 0.0,
        category_smoothing: float = 10.0,
        min_samples_category: int = 20,
        subsample: float = 1.0,
        max_features: int | float | str | None = None,
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        early_stopping_rounds: int | None = None,
        validation_fraction: float | None = None,
        scoring: str | Callable[..., float] | None = None,
        warm_start: bool = False,
        distributed: bool = False,
        categorical_features: Any = None,
        device: Device = None,
        backend: str = "auto",
        n_jobs: int | None = None,
        verbose: str | bool = "auto",
        random_state: Any = None,
    ) -> None:
        self._keep(locals())
