"""The public gradient-boosted trees."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor
from torch.distributions import Distribution

from torch_boost.estimators.fitted import device_of, numbers_like
from torch_boost.estimators.foreign_names import refuse_unknown
from torch_boost.estimators.gradient_base import GradientBoostedEstimator
from torch_boost.estimators.mixins import Classifier, Regressor
from torch_boost.estimators.storage import storable
from torch_boost.kernels.backends import Device


@storable
class GradientBoostingClassifier(Classifier, GradientBoostedEstimator):
    """Gradient-boosted trees for classification.

    `y` may also be a table [rows, labels] of 0 and 1, dense or sparse. Each round then grows a tree for each label, and
    `predict`, `predict_proba` and `decision_function` have a column for each. `classes_` numbers the labels, the loss
    curves are means over them, `scoring` takes multilabel scorers, and `validation_fraction` does not stratify. Such a
    model takes no `class_weight`, and cannot be a member of an ensemble.

    Parameters
    ----------
    loss : {"log_loss", "exponential"} or torch function
        With more than two classes, each round grows a tree for each. "exponential" is for two. A function or module
        `loss(raw, y)` returns one loss per row, given the log odds and `y` as 0.0 or 1.0; beyond two classes, given
        the logits [rows, classes] and each row's index in `classes_`. See `GradientBoostingRegressor` for its rules.
    n_estimators : int
        The maximum number of rounds.
    learning_rate : float
        Multiplies every leaf's step.
    max_depth : int or None
        The maximum number of splits from a tree's root to a leaf.
    max_leaf_nodes : int, optional
        Grow best first: split the leaf that gains most, within `max_depth`, until there are this many.
    max_bins : int or None
        The maximum number of bins of a numeric column, from 2 to 255, missing values aside. None tries every threshold.
    min_samples_leaf : int, float or "auto"
        The minimum number of rows in a leaf. A float is a fraction of the round's rows. "auto" is a tenth of them,
        but at least 1 and at most 20.
    min_child_weight : float
        The minimum sum of Hessians in a leaf. Weights are first scaled to a mean of 1. The derivatives of "poisson",
        "tweedie" and torch losses are scaled too, so that this and the penalties do not depend on the target's unit.
    l2_regularization : float
        Added to that sum, which shrinks the steps of light leaves.
    l1_regularization : float
        Taken off the size of a leaf's sum of gradients, so that a leaf with little to say adds nothing.
    min_gain : float
        What a split must gain, as XGBoost's `gamma`.
    category_smoothing : float
        When a node orders categories, it adds this many rows of its own mean to each. A set of categories must also
        gain more than noise would: in full from 10 on, and not at all at 0.
    min_samples_category : int or "auto"
        A category with fewer rows in a node goes with the node's missing values. "auto" is a twentieth of the round's
        rows, but at least 1 and at most 2; or at most 20, if a column of over 32 categories has no target statistics.
    target_statistics : bool
        Whether a column of over 32 categories is split by their mean targets and counts. The means are taken out of
        fold. The folds follow `random_state`, for which None stands for 0 unless `subsample`, `max_features` or
        `validation_fraction` draws at random. With False, the column is split into sets like any other.
    subsample : float or "auto"
        Each row's probability of taking part in a round. A round that would get no row takes them all. "auto" is 1,
        or 0.5 if the loss is a distribution with a location and a scale.
    max_features : int, float, "sqrt" or "log2", optional
        How many features each node draws: a count or, as a float, a fraction. By default all, unless there are target
        statistics. 1.0 tries all of those too.
    monotonic_cst : sequence or dict, optional
        For each feature, 1 if the raw score may only rise with it, -1 if it may only fall, and 0 if it is free. A dict
        or a Series gives some of them, by name or position. Not for unordered categories, nor for more than two
        classes. A warm start is refused if the rounds that it keeps break a constraint of either kind.
    interaction_cst : "pairwise", "no_interactions" or sequence of groups, optional
        The features on one path of a tree must all be in one group. Those that no group names form one more group.
        "pairwise" lists every pair, which for thousands of columns costs time and memory.
    offset_column : str or int, optional
        A numeric column of `X`, by name or position, that is added to the raw score and never split on, such as the
        logarithm of an exposure. It must be finite. Not for more than two classes. Boosting starts from the constant
        that is best beside it. To the other members of a blend, it is an ordinary feature.
    early_stopping_rounds : int, optional
        Stop when the validation rows have not improved for this many rounds, and keep the best round.
    validation_fraction : float, optional
        Without `eval_set`, hold this fraction of the rows out for validation, in proportion to the classes.
    validation_shuffle : bool
        False holds out the last rows, for data in time order.
    scoring : str or callable, optional
        What validation watches: a scikit-learn scorer, or its name. By default, the loss.
    class_weight : dict or "balanced", optional
        Multiplies the rows' weights, by label. "balanced" gives every class the same total weight.
    warm_start, distributed, categorical_features, device, backend, n_jobs, verbose, random_state
        As in `AdaBoostClassifier`.

    Attributes
    ----------
    loss_curve_ : ndarray
        The mean loss of the training rows after each round.
    validation_errors_ : ndarray or None
        The same on the validation rows, for each round that ran.
    validation_scores_, evals_result_
        As in `AdaBoostClassifier`.
    best_iteration_ : int or None
        The best round by `scoring` or the loss, counted from 1. Of equally good rounds, it is the earliest.
    stop_reason_ : {"n_estimators", "early_stopping", "callback", "time_limit"}
        What ended the fit. The last is for the folds of an `AutoClassifier`.
    estimators_ : list
        Each round's tree, which predicts what it adds to the raw score. The first also holds the starting score.
    feature_importances_ : ndarray
        Each feature's fraction of the splits' gains.
    module_ : torch.nn.Module
        Gives `decision_function`: the log odds for two classes.

    Notes
    -----
    The rows of a round, which the "auto" limits follow, are those that have weight and are not held out, times
    `subsample`. With more than two classes the Hessian is `2p(1 - p)`, as in XGBoost.

    Target statistics are a category's count and its mean target, from the other four of five folds. Validation rows are
    left out of them, and each member of a bag or a blend has its own. A mean is shrunk toward the overall one, and a
    column whose means differ only by chance gets none. A warm start on other rows gives the new rounds statistics of
    those rows.

    An integer weight equals repeating the row only without target statistics, `l2_regularization`, `min_child_weight`,
    `min_gain`, `max_bins` and the limits that count rows.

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
        min_samples_leaf: int | float | str = "auto",
        min_child_weight: float = 1e-3,
        l2_regularization: float = 1.0,
        l1_regularization: float = 0.0,
        min_gain: float = 0.0,
        category_smoothing: float = 10.0,
        min_samples_category: int | str = "auto",
        target_statistics: bool = True,
        subsample: float | str = "auto",
        max_features: int | float | str | None = None,
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        offset_column: str | int | None = None,
        class_weight: Any = None,
        early_stopping_rounds: int | None = None,
        validation_fraction: float | None = None,
        validation_shuffle: bool = True,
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
        self._store_arguments(locals())

    score = GradientBoostedEstimator.score  # which takes an offset, unlike the mixin's

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def predict_proba(self, X: Any, *, offset: Any = None, **unknown: Any) -> Any:
        """Return the probabilities [rows, classes], in the order of `classes_`; of several labels, [rows, labels]."""
        refuse_unknown(type(self), "predict_proba", unknown)
        return numbers_like(X, self._from_raw(X, self._link, offset))

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Any:
        """Return the logarithm of `predict_proba`."""
        return numbers_like(X, self._from_raw(X, lambda raw: self._link(raw).log(), offset))

    def decision_function(self, X: Any, *, offset: Any = None) -> Any:
        """Return the raw scores: the log odds of `classes_[1]` [rows] or, of more classes, logits [rows, classes]."""
        return self.raw_predict(X, offset=offset)

    def staged_predict_proba(self, X: Any, *, offset: Any = None) -> Iterator[Any]:
        """Yield `predict_proba` after each round."""
        return (numbers_like(X, self._link(raw)) for raw in self._staged_raw(X, offset))

    def staged_decision_function(self, X: Any, *, offset: Any = None) -> Iterator[Any]:
        """Yield `decision_function` after each round."""
        return (numbers_like(X, self._flattened(raw)) for raw in self._staged_raw(X, offset))


@storable
class GradientBoostingRegressor(Regressor, GradientBoostedEstimator):
    """Gradient-boosted trees for regression.

    The parameters and attributes are those of `GradientBoostingClassifier`. `module_` gives `predict`. With `y` of
    shape [rows, targets], each round grows a tree for each target. The loss curves are then means over the targets, and
    the importances add up their gains.

    Parameters
    ----------
    loss : {"squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"}, function or class
        Under the last three names, the prediction is the exponential of the raw score. A function or module
        `loss(raw, y)` returns one loss per row; the prediction is then the raw score. With a class of
        `torch.distributions`, or its name, each parameter is fitted by likelihood, and the prediction is the mean.
    quantile : float or list of floats
        The level of "quantile". With a list, `predict` has a column for each, in its order. Each level has its own
        trees, and a row's predictions are sorted so that they never cross; `raw_predict` is unsorted. Several levels
        take one target, and only a function as `scoring`, and cannot be a member of an ensemble.
    huber_delta : float, optional
        The residual beyond which "huber" is a straight line. By default, each round's 0.9 quantile of |residual|, or
        the smallest residual above 0 if that is 0. Each loss curve then uses the quantile of its own rows.
    tweedie_power : float
        From 1, which is "poisson", to 2, which is "gamma".
    n_outputs : int, optional
        For a torch function, the number of raw scores of each row. By default, one for each target. Only the loss knows
        what they mean, so `score` and the metrics refuse the model, and it cannot be a member of an ensemble.

    Notes
    -----
    **Units.** Multiplying the target by a constant multiplies a built-in loss's predictions by it. Only `huber_delta`
    and, under squared error and Huber's loss, `min_gain` and `l1_regularization` must follow. Poisson's and Tweedie's
    derivatives are divided by `m ** (2 - power)`, where `m` is the weighted median of the positive targets. For the
    same model from XGBoost or scikit-learn, multiply both penalties, `min_child_weight` and `min_gain` by that number.

    **Absolute, quantile and Huber losses** split on the gradient, with a Hessian of 1. A leaf then takes the step that
    minimises its rows' loss, which the penalties do not shrink. Unlike in scikit-learn, a row that is predicted exactly
    has the gradient 0, and of equally good steps the shortest is taken.

    **A torch function** gets float64 tensors on the training device, some rows at a time and possibly on several
    threads. A module is copied and cast to float64. It is also called at extreme trial scores, where it may return NaN
    or raise; at the model's own scores, that is an error. No round raises the loss of the rows that it drew. A loss
    that is flat at the residuals has no gradient to learn from. If an output's gradient depends on the other outputs,
    time is quadratic in their number. Pickle keeps a function that can be imported by name.

    **A distribution** has a raw score for each parameter, on the last axis of `raw_predict` and of SHAP values. An
    `offset_column` shifts only the first. `module_.distribution(X)` gives the distribution. A family is refused if a
    parameter is not one real number, its support moves, or it has no mean. A target outside the support is an error,
    and so is one where the density can be infinite. The raw scores are:

    - `Normal`, `Laplace`, `Gumbel`, `LogNormal`: `loc` and log `scale`. `StudentT` adds log (`df` - 1).
    - `Gamma`: log mean and log `concentration`. `InverseGamma`: log harmonic mean and log (`concentration` - 1).
    - `Weibull`: log `scale` and log `concentration`.
    - `NegativeBinomial`: log mean and log `total_count`. `Poisson`, `Geometric`, `Exponential`: log mean.
    - `Beta`: the logit of the mean, and the log of the summed concentrations.
    - Any other: each parameter, before `transform_to` of its constraint.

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
        loss: str | Callable[..., Tensor] | type[Distribution] = "squared_error",
        quantile: float | Sequence[float] = 0.5,
        huber_delta: float | None = None,
        tweedie_power: float = 1.5,
        n_outputs: int | None = None,
        n_estimators: int = 100,
        learning_rate: float = 0.1,
        max_depth: int | None = 6,
        max_leaf_nodes: int | None = None,
        max_bins: int | None = 255,
        min_samples_leaf: int | float | str = "auto",
        min_child_weight: float = 1e-3,
        l2_regularization: float = 1.0,
        l1_regularization: float = 0.0,
        min_gain: float = 0.0,
        category_smoothing: float = 10.0,
        min_samples_category: int | str = "auto",
        target_statistics: bool = True,
        subsample: float | str = "auto",
        max_features: int | float | str | None = None,
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        offset_column: str | int | None = None,
        early_stopping_rounds: int | None = None,
        validation_fraction: float | None = None,
        validation_shuffle: bool = True,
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
        self._store_arguments(locals())

    score = GradientBoostedEstimator.score  # which takes an offset, unlike the mixin's

    def predict_distribution(self, X: Any, *, offset: Any = None) -> Distribution:
        """Return each row's distribution, of the family that was the `loss`.

        Its parameters are float64 tensors [rows], on the device of `X`.

        Examples
        --------
        >>> import torch
        >>> from sklearn.datasets import make_friedman1
        >>> X, y = make_friedman1(300, noise=1, random_state=0)
        >>> model = GradientBoostingRegressor(loss=torch.distributions.Normal, n_estimators=20).fit(X, y)
        >>> model.predict_distribution(X[:5]).icdf(torch.tensor(0.95)).shape
        torch.Size([5])
        """
        check_is_fitted(self)
        family = self._model.checked_family()
        return family(self._from_raw(X, lambda raw: raw, offset))

    def staged_predict_distribution(self, X: Any, *, offset: Any = None) -> Iterator[Distribution]:
        """Yield `predict_distribution` after each round."""
        check_is_fitted(self)
        family = self._model.checked_family()
        return (family(raw.to(device_of(X))) for raw in self._staged_raw(X, offset))
