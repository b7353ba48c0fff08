"""The public AdaBoost classifier and regressor."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from torch import Tensor

from torch_boost.data.rows import Rows
from torch_boost.data.user_warnings import warn
from torch_boost.ensembles.adaboost import AdaBoostParams
from torch_boost.ensembles.adaboost_r2 import R2Params
from torch_boost.ensembles.rules import RULES
from torch_boost.estimators.base import fitted
from torch_boost.estimators.boosting import BoostedEstimator
from torch_boost.estimators.fitted import numbers_like
from torch_boost.estimators.foreign_names import refuse_unknown
from torch_boost.estimators.members import as_learner, with_min_leaf_weight
from torch_boost.estimators.mixins import Classifier, Regressor
from torch_boost.estimators.runtime import on_threads
from torch_boost.estimators.storage import storable
from torch_boost.estimators.stump import DecisionStumpClassifier
from torch_boost.estimators.task import LabelledRows
from torch_boost.estimators.tree import DecisionTreeRegressor
from torch_boost.estimators.warm_start import require_same
from torch_boost.kernels.backends import Device
from torch_boost.models.adaboost import BoostedClasses, BoostedValues
from torch_boost.models.checks import require

# The regressor's default tree. A median of shallow trees is too coarse, and a tree that fits its rows exactly ends
# boosting, so the size of a leaf limits it. The depth and the fraction only bound the work on large tables.
REGRESSION_TREE: dict[str, Any] = {"max_depth": 20, "min_samples_leaf": 8, "min_weight_fraction_leaf": 1e-4}
REGRESSION_TREE_RATE = 2.0  # its residuals are mostly far below the largest, so at a rate of 1 the weights move slowly
SMALL_TABLE_DEPTH = 3


class _AdaBoost(BoostedEstimator):
    estimator: Any

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        eval_set: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        callbacks: Any = None,
        **unknown: Any,
    ) -> Self:
        """Boost on `X` [rows, features] and `y`, or on a Dataset or DataLoader.

        Parameters
        ----------
        groups : array, optional
            Rows with equal entries stay on one side of `validation_fraction`.
        eval_set : (X, y), (X, y, sample_weight), or a list of them
            Rows that are scored after each round. The last of a list picks the best round. A label that training did
            not see counts as wrong in the error rate, and is left out of losses and scores.
        X_val, y_val, sample_weight_val
            The same, in the form that `Pipeline(transform_input=["X_val"])` can transform.
        callbacks : list of functions
            Each is called as `f(estimator, round, scores)` after each round, and a true result ends the fit. `scores`
            has "train_loss", and "validation_error" and "validation_score" where there are such. `round` counts from 1.
            The estimator holds the rounds so far, which takes a little time, and keeps them if a callback raises.
        """
        refuse_unknown(type(self), "fit", unknown)
        self._run_fit(
            LabelledRows(X, y, sample_weight, groups=groups),
            eval_set=eval_set,
            X_val=X_val,
            y_val=y_val,
            sample_weight_val=sample_weight_val,
            callbacks=callbacks,
        )
        return self

    def staged_predict(self, X: Any) -> Iterator[Any]:
        """Yield `predict` after each round."""
        model = fitted(self)
        stages = self._stages(model.rows(X))
        return (model.predictions(X, model.decide(scores)) for scores in stages)

    def staged_score(self, X: Any, y: Any = None, sample_weight: Any = None) -> Iterator[float]:
        """Yield `score` after each round."""
        model = fitted(self)
        X, y, sample_weight = model.opened(X, y, sample_weight)
        rows = model.rows(X)
        metric = model.metric(model.truth(y, len(rows)), sample_weight)
        return (metric(model.decide(scores)) for scores in self._stages(rows))

    def _stages(self, rows: Rows) -> Iterator[Tensor]:
        return on_threads(self.n_jobs, self._model.stages(rows))

    def _adopt(self, model: Any) -> None:
        require(isinstance(model, BoostedClasses | BoostedValues), "it does not hold AdaBoost's rounds")
        super()._adopt(model)
        self.estimator_errors_ = model.history.errors.squeeze(1).numpy().copy()
        self.estimator_weights_ = model.history.alphas.squeeze(1).numpy().copy()


@storable
class AdaBoostClassifier(Classifier, _AdaBoost):
    """AdaBoost, with every threshold of every feature scored exactly in each round.

    Parameters
    ----------
    estimator : classifier, optional
        The weak learner: one of ours, or any scikit-learn-style one. By default a `DecisionStumpClassifier`.
    n_estimators : int
        The maximum number of rounds.
    learning_rate : float
        Multiplies every vote.
    algorithm : {"discrete", "real", "gentle"}
        "discrete", also called "SAMME", votes for one class per leaf. The others let each leaf vote with its own
        confidence, and set each class against the rest if there are more than two.
    smoothing : "auto" or float
        For "real" on trees: how strongly the leaves' votes are shrunk, which keeps the probabilities sound. "auto" is
        `learning_rate`. 0 gives Schapire and Singer's votes, which stumps always have.
    min_weight_fraction_leaf : float
        The minimum fraction of a round's weight that each leaf of a stump or tree must have; if 0, the learner's own.
    class_weight : dict or "balanced", optional
        Multiplies the starting weights, by label. "balanced" gives every class the same total weight in the training
        rows. A member's dict names your labels, even where each class is set against the rest; a third-party learner's
        can then only be "balanced".
    early_stopping_rounds : int, optional
        Stop when the validation rows have not been predicted better for this many rounds. Whatever ends the fit, the
        rounds after the best are dropped.
    validation_fraction : float, optional
        Without an `eval_set`, hold this fraction of each class out of training, to validate on: at least one row, but
        never its last. `groups` are stratified by their rarest class. With the same seed, the command line and configs
        hold out the same rows.
    validation_shuffle : bool
        False holds out the last rows, or the groups that begin last, for data in time order.
    scoring : str or callable, optional
        A scikit-learn scorer, such as "roc_auc", that picks the best round in place of the error. Its positive class is
        the label 1, or else `classes_[1]`. It gets the sample weights times the class weights; one without a
        `sample_weight` parameter gets no class weights. In a function `f(estimator, X, y)`, `estimator` is a stand-in
        and `X` holds its predictions, so pass that to `predict` or `predict_proba` unchanged. With weighted rows, the
        function must also take `sample_weight`. `save` stores no function.
    warm_start : bool
        Keep the rounds of the last `fit`, and add to them up to `n_estimators`.
    distributed : bool
        Each rank of a `torch.distributed` group passes its own rows, also in `eval_set`, and searches some of the
        features. All end with the model that one process would fit on all the rows in rank order.
    categorical_features : list of names or numbers, or boolean mask, optional
        Columns to treat as categories, beside the text and category columns of a DataFrame.
    device : str or torch.device, optional
        Where to train: by default where `X` is; "auto" takes CUDA if there is one. The device must have float64.
    backend : {"auto", "numba", "torch", "triton"}
        The implementation of the search. "auto" takes the fastest for the device, and `backend_` says which ran.
    n_jobs : int, optional
        Threads of the CPU kernels: by default torch's, and -1 for all usable cores. The model does not depend on it.
    verbose : "auto" or bool
        "auto" shows a progress bar on a terminal when the work is long.
    random_state : int or NumPy generator, optional
        Seeds `validation_fraction`, and a learner that draws random numbers. A stump draws none. By default, the seed
        comes from NumPy's global generator.

    Attributes
    ----------
    estimator_errors_, estimator_weights_ : ndarray
        The weighted error and the vote `alpha` of each round; [rounds, classes] for one class against the rest.
        Under "real" and "gentle", `alpha` is the size of the round's largest vote.
    loss_curve_ : ndarray
        The rows' total weight after each round, starting from 1.
    stop_reason_ : {"n_estimators", "early_stopping", "callback", "perfect", "chance"}
        A "perfect" learner made no mistake. Its vote is the sum of all earlier ones plus 18, so it decides alone. If no
        learner beats "chance" from the start, the model predicts the majority class, with a warning.
    validation_errors_, validation_scores_ : ndarray or None
        The validation rows' error, and their score by `scoring`, after each round that ran.
    evals_result_ : dict
        The same for each pair of `eval_set`, as `{"validation_0": {"error": [...], "score": [...]}, ...}`.
    best_iteration_ : int or None
        The number of rounds that gave the highest score or, without `scoring`, the lowest error.
    feature_importances_ : ndarray
        Each feature's fraction of the stumps' votes, or of the trees' decrease in impurity.
    module_ : torch.nn.Module
        Gives `decision_function`.

    Notes
    -----
    A round multiplies each row's weight by `exp(-margin)`, where the margin is its vote for the row's class. With `N`
    rows and `K` classes:

    - "discrete" votes `alpha = (ln((1 - e) / e) + ln(K - 1)) / 2`, where `e` is the weighted error. With two classes, a
      learner that is worse than chance gets a negative vote, and boosting goes on.
    - "real" votes half the log ratio of a leaf's class weights, each plus `1 / (2N)`. Its stumps minimise the weight
      that is left after the round. In a tree of more than one split, each class of a leaf of `n` rows instead gets
      `1/2 + smoothing * (n + 10 * sqrt(N * p * (1 - p)))` more rows at their starting weight, where `p` is either
      class's fraction of that weight. Such a tree is "perfect" only if every later one would be the same.
    - "gentle" votes a leaf's weighted mean label, of -1 and +1. Its stumps minimise Gini.

    For a learner that is not our stump or tree, or has its own `class_weight`, the rows of each predicted class are one
    leaf, and there is no smoothing.

    `predict_proba` is the sigmoid of twice the score, or under SAMME the softmax of twice the scores. With each class
    against the rest, it is their sigmoids divided by their sum.

    A warm start may have other rows, but no new class or column. Classes and categories that they lack stay known, and
    earlier rounds read a new category as missing. On rows of one class, no round is added. `loss_curve_` then has each
    round's loss on the rows that it was fitted on. A fit that adds nothing warns.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = AdaBoostClassifier(n_estimators=100).fit(X[:400], y[:400])
    >>> model.score(X[400:], y[400:]) > 0.95
    True
    """

    algorithm: str
    smoothing: float | str
    min_weight_fraction_leaf: float

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        algorithm: str = "discrete",
        smoothing: float | str = "auto",
        min_weight_fraction_leaf: float = 0.0,
        class_weight: Any = None,
        early_stopping_rounds: int | None = None,
        validation_fraction: float | None = None,
        validation_shuffle: bool = True,
        scoring: Any = None,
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

    def decision_function(self, X: Any) -> Any:
        """Return the raw scores: [rows] for two classes, positive for `classes_[1]`; else [rows, classes]."""
        return numbers_like(X, self._from_raw(X, lambda raw: raw.squeeze(1)))

    def staged_decision_function(self, X: Any) -> Iterator[Any]:
        """Yield `decision_function` after each round."""
        rows = fitted(self).rows(X)
        stages = on_threads(self.n_jobs, self._model.staged_raw(rows))
        return (numbers_like(X, raw.squeeze(1).clone()) for raw in stages)

    def staged_predict_proba(self, X: Any) -> Iterator[Any]:
        """Yield `predict_proba` after each round."""
        rows = fitted(self).rows(X)
        return (numbers_like(X, probabilities) for probabilities in self._stages(rows))

    def _template(self) -> Any:
        return DecisionStumpClassifier() if self.estimator is None else self.estimator

    def _boosting_params(self) -> AdaBoostParams:
        template = with_min_leaf_weight(self._template(), self.min_weight_fraction_leaf)
        learner = as_learner(template, regression=False)
        return AdaBoostParams(learner, self.n_estimators, self.learning_rate, self.algorithm, self.smoothing)

    def _learner_classes(self) -> np.ndarray:
        return self._classes if self._model.ensemble.shape[1] == 1 else np.array([False, True])

    def _check_same_variant(self, params: AdaBoostParams) -> None:
        require_same(RULES[params.variant] is RULES.get(self._model.variant), "algorithm")

    def _warn_if_useless(self) -> None:
        if len(self.classes_) > 1 and self._model.is_constant():
            warn("No split beats chance, so the model always predicts the majority class.")


@storable
class AdaBoostRegressor(Regressor, _AdaBoost):
    """Drucker's AdaBoost.R2, which predicts the weighted median of its learners.

    Each learner is fitted on the rows' weights; only one that takes no weights gets a resample.

    Parameters
    ----------
    estimator : regressor, optional
        One of ours, or any scikit-learn-style one. By default a deep `DecisionTreeRegressor` with at least 8 rows in a
        leaf, which also holds a ten-thousandth of the weight and is at most 20 deep. On fewer than 200 rows, the only
        limit is a depth of 3.
    loss : {"linear", "square", "exponential"}
        A row's loss, as a function of its residual relative to the round's largest.
    learning_rate : float or "auto"
        "auto" is 2 for the default tree, and Drucker's 1 for an `estimator` of yours.
    n_estimators, early_stopping_rounds, validation_fraction, validation_shuffle, scoring
        As in `AdaBoostClassifier`, whose attributes it also has. `validation_errors_` are mean squared errors.
    warm_start, distributed, categorical_features, device, backend, n_jobs, verbose, random_state
        The same.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> X, y = make_friedman1(1000, random_state=0)
    >>> AdaBoostRegressor().fit(X[:700], y[:700]).score(X[700:], y[700:]) > 0.85
    True
    """

    loss: str

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 200,
        learning_rate: float | str = "auto",
        loss: str = "linear",
        early_stopping_rounds: int | None = None,
        validation_fraction: float | None = None,
        validation_shuffle: bool = True,
        scoring: Any = None,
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

    def _template(self) -> Any:
        return DecisionTreeRegressor(**REGRESSION_TREE) if self.estimator is None else self.estimator

    def _boosting_params(self) -> R2Params:
        learner = as_learner(self._template(), regression=True)
        small_table_learner = None
        if self.estimator is None:
            small_table_learner = as_learner(DecisionTreeRegressor(max_depth=SMALL_TABLE_DEPTH), regression=True)
        return R2Params(learner, self.n_estimators, self._learning_rate(), self.loss, small_table_learner)

    def _learning_rate(self) -> Any:
        if isinstance(self.learning_rate, str) and self.learning_rate == "auto":
            return REGRESSION_TREE_RATE if self.estimator is None else 1.0
        return self.learning_rate

    def _check_same_variant(self, params: R2Params) -> None:
        require_same(params.variant == self._model.variant, "loss")

    def _warn_if_useless(self) -> None:
        if self.stop_reason_ == "chance" and self.estimator_errors_[0] > 0.5 - 1e-9:
            warn("The first learner's average loss is a half or more, so it is the only one.")
        if self.stop_reason_ == "perfect" and getattr(self._template(), "max_depth", 0) is None:
            warn(
                "A tree without max_depth fits every training row, so boosting stopped there and the model is that "
                "one tree. Give it a max_depth or a min_samples_leaf."
            )
