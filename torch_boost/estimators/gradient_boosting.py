"""The public gradient-boosted trees."""

import warnings
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from torch_boost.data.targets import Target
from torch_boost.ensembles.gradient_boosting import GradientParams
from torch_boost.ensembles.losses import CLASS_LOSSES, VALUE_LOSSES, named_loss
from torch_boost.ensembles.torch_loss import TorchLoss
from torch_boost.ensembles.validation import ValidationParams
from torch_boost.estimators.base import Regressor
from torch_boost.estimators.offsets import OffsetClassifier, OffsetEstimator
from torch_boost.estimators.peer_names import refuse_peer_values
from torch_boost.estimators.storage import check_stored
from torch_boost.estimators.tree import SIZE_ARGUMENTS, DecisionTreeRegressor, leaf_nodes
from torch_boost.kernels.backends import Device
from torch_boost.kernels.interface import Criterion
from torch_boost.learners.checks import check_choice, check_positive
from torch_boost.learners.interface import Learner
from torch_boost.learners.tree import TreeLearner
from torch_boost.models.base import require
from torch_boost.models.boosted import GradientBoosted

NEWTON_ARGUMENTS = ("min_child_weight", "l1_regularization", "l2_regularization", "min_gain")
LOSS_OF_ARGUMENT = {"quantile": "quantile", "huber_delta": "huber", "tweedie_power": "tweedie"}
_AS_ANY_TREE = (*SIZE_ARGUMENTS, "max_features")


class _GradientBoosting(OffsetEstimator):
    loss: Any
    subsample: float
    monotonic_cst: Any
    interaction_cst: Any
    quantile: Any = 0.5  # a classifier has these three only here
    huber_delta: float | None = None
    tweedie_power: float = 1.5
    _training_only = (*OffsetEstimator._training_only, "loss")

    def apply(self, X: Any) -> Any:
        """Return the number of each row's leaf in each tree: [rows, rounds], or [rows, rounds, raw scores]."""
        check_is_fitted(self)
        return leaf_nodes(self, self._model.ensemble, X)

    def _template(self) -> DecisionTreeRegressor:
        return DecisionTreeRegressor(**{name: getattr(self, name) for name in _AS_ANY_TREE})

    def _learner(self) -> GradientParams:
        refuse_peer_values(self)
        name = self._loss_name()
        quantile = _checked_quantile(self.quantile)
        if self.huber_delta is not None:
            check_positive("huber_delta", self.huber_delta, np.inf)
        if not isinstance(self.tweedie_power, Real) or not 1 <= self.tweedie_power <= 2:
            raise ValueError(f"tweedie_power must be from 1 (Poisson) to 2 (gamma), not {self.tweedie_power!r}.")
        levels = tuple(np.ravel(quantile).tolist())
        power = float(self.tweedie_power)
        delta = None if self.huber_delta is None else float(self.huber_delta)
        return GradientParams(
            TreeLearner(Criterion.NEWTON, **{name: getattr(self, name) for name in _AS_ANY_TREE + NEWTON_ARGUMENTS}),
            self.n_estimators,
            self.learning_rate,
            variant=name,
            loss=TorchLoss(self.loss, self._regression) if name == "torch" else named_loss(name, levels, delta, power),
            quantile=quantile if name == "quantile" else None,
            tweedie_power=power if name == "tweedie" else None,
            subsample=self.subsample,
            monotonic_cst=self.monotonic_cst,
            interaction_cst=self.interaction_cst,
        )

    def _loss_name(self) -> str:
        if callable(self.loss):
            return "torch"
        check_stored("loss", self.loss)
        choices = VALUE_LOSSES if self._regression else CLASS_LOSSES
        check_choice("loss, unless it is a torch function,", self.loss, choices)
        return self.loss

    def _as_member(self) -> Learner:
        if self._learner().loss.n_outputs(0, 1) > 1:
            raise ValueError("A member predicts one value, so it cannot have several quantiles. Give it one level.")
        return super()._as_member()

    def _validation_params(self) -> ValidationParams:
        if isinstance(self.scoring, str) and self.loss == "quantile" and np.size(self.quantile) > 1:
            raise ValueError(
                f"scoring={self.scoring!r} judges one prediction a row, but there are several quantiles. Leave it out "
                "to watch their mean pinball loss, or pass a function."
            )
        return super()._validation_params()

    def _target(self, y: Any, n_rows: int, sample_weight: Any) -> Target:
        target = super()._target(y, n_rows, sample_weight)
        if target.n_targets > 1 and self.loss == "quantile" and np.shape(self.quantile) == (1,):
            raise ValueError(
                f"A list of quantiles needs one target, but y has {target.n_targets}. Give the level as a number."
            )
        return target

    def _same_variant(self, variant: str) -> tuple[bool, str]:
        params = self._learner()
        model = self._model
        asked = (params.variant, params.quantile, params.tweedie_power)
        return asked == (variant, model.quantile, model.tweedie_power), "loss, quantile and tweedie_power"

    def _adopt(self, model: Any) -> None:
        require(isinstance(model, GradientBoosted), "it does not hold gradient-boosted trees")
        require(model.n_classes == len(self._classes), "the classes do not match the model")
        super()._adopt(model)
        model.flat = model.flat and not isinstance(model.quantile, list)

    def _warn_if_useless(self) -> None:
        if len(self._classes) != 1 and not self._model.ensemble.sizes.any():
            warnings.warn(
                "No tree has a split, so the model predicts a constant. With few rows, lower min_samples_leaf.",
                stacklevel=6,
            )
        for name, loss in LOSS_OF_ARGUMENT.items() if self.loss == "squared_error" else ():
            if np.any(np.ravel(getattr(self, name)) != getattr(_GradientBoosting, name)):
                warnings.warn(f"{name} has no effect on the squared error. Set loss={loss!r} too.", stacklevel=6)


def _checked_quantile(quantile: Any) -> float | list[float]:
    given = quantile.tolist() if hasattr(quantile, "tolist") else quantile
    levels = list(given) if isinstance(given, list | tuple) else [given]
    if not (levels and all(isinstance(level, Real) and 0 < float(level) < 1 for level in levels)):
        raise ValueError(f"quantile must be a level between 0 and 1, or a list of such, not {quantile!r}.")
    if len(set(levels)) < len(levels):
        raise ValueError(f"quantile names a level twice: {quantile!r}.")
    return [float(level) for level in levels] if isinstance(given, list | tuple) else float(given)


class GradientBoostingClassifier(OffsetClassifier, _GradientBoosting):
    """Gradient-boosted trees for classes.

    Parameters
    ----------
    loss : {"log_loss", "exponential"} or torch function
        With more than two classes, each round grows a tree for each. "exponential" is for two. A function or module
        `loss(raw, y)` returns one loss per row, given the log odds and `y` as 0.0 or 1.0; beyond two classes, given
        the logits [rows, classes] and each row's place in `classes_`.
    n_estimators : int
        The most rounds to run.
    learning_rate : float
        Multiplies every leaf's step.
    max_depth : int or None
    max_leaf_nodes : int, optional
        Grow best first: split the leaf that gains most, until there are this many.
    max_bins : int or None
        The most bins of a numeric column, from 2 to 255, missing values aside. None tries every threshold.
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
        The same on the validation rows, for each round that ran.
    best_iteration_ : int or None
        The number of rounds that gave the lowest of those.
    stop_reason_ : {"n_estimators", "early_stopping", "callback"}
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
        max_bins: int | None = 255,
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


class GradientBoostingRegressor(_GradientBoosting, Regressor):
    """Gradient-boosted trees for values.

    The parameters and attributes are those of `GradientBoostingClassifier`. `module_` gives `predict`. With `y` of
    shape [rows, targets], each round grows a tree for each target.

    Parameters
    ----------
    loss : {"squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"} or torch function
        Under the last three names, the prediction is the exponential of the raw score. A function or module
        `loss(raw, y)` returns one loss per row; the prediction is then the raw score.
    quantile : float or list of floats
        The level of "quantile". With a list, `predict` has a column for each, and the columns never cross.
    huber_delta : float, optional
        The miss beyond which "huber" is a straight line. By default, each round's 0.9 quantile of the misses.
    tweedie_power : float
        From 1, which is "poisson", to 2, which is "gamma".

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> X, y = make_friedman1(1000, random_state=0)
    >>> GradientBoostingRegressor().fit(X[:700], y[:700]).score(X[700:], y[700:]) > 0.9
    True
    """

    _several_targets = True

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
        max_bins: int | None = 255,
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
