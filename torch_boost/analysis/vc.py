"""The VC bound on boosting's test error, with all its constants.

Theorem 2.5 of Abu-Mostafa, Magdon-Ismail and Lin, *Learning From Data*, needs the number of ways in which the models
can label 2N rows. The notes of `bounds` derive the count that is used here.
"""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from torch_boost.analysis.curves import error_curves
from torch_boost.analysis.fitted import NotApplicableError, not_applicable
from torch_boost.estimators.base import fitted
from torch_boost.learners.checks import whole_number
from torch_boost.models.adaboost import BoostedClasses
from torch_boost.models.trees import Stumps, Trees

CHANCE_ERROR = 0.5  # a bound that reaches it promises no more than a coin does


def bounds(model: Any, X: Any, y: Any, *, delta: float = 0.05, vc_dimension: int | None = None) -> pd.DataFrame:
    """Return what theory promises about a two-class AdaBoost model after each round.

    If the N rows are drawn independently, then with probability at least `1 - delta`, in all rounds at once,

        test error <= training error + sqrt(8 / N * ln(4 * m(2N) * (Q + 1) * (Q + 2) / delta))

    where `Q` is the number of splits so far, and `m(2N)` bounds the ways in which such models can label 2N rows.
    This is Theorem 2.5 of Abu-Mostafa, Magdon-Ismail and Lin, *Learning From Data*, with `delta` divided among all `Q`.

    Parameters
    ----------
    X, y
        The training rows.
    delta : float
        The probability with which the bound may fail.
    vc_dimension : int, optional
        The learner's VC dimension, which is needed unless it is our stump or tree. `Q` then counts the learners.

    Returns
    -------
    DataFrame
        Indexed by round, with the columns `training` and `U` of `error_curves`, `vc_gap` (the square root),
        `vc_bound` (the whole right side), and `vacuous`: whether that is 1/2 or more, which a coin achieves.

    Notes
    -----
    The theorem is applied to each `Q` with `delta / ((Q + 1) * (Q + 2))`, and those add up to `delta`. A model is the
    sign of a linear function of `Q` indicators and a constant, so by Sauer's lemma

        m(n) = min(2^n, S^Q * (e * n / (Q + 1))^(Q + 1))

    where `S` is the number of ways to choose one split. For a stump it is the sum over the features of `2n` for a
    numeric one, and `2^(c + 1)` for one with `c` categories, which are taken as known before the rows were drawn. For a
    tree it is four times that, since `Q` splits form trees in at most `4^Q` ways. For another learner it is
    `(e * n / d)^d`, where `d` is `vc_dimension`.

    Examples
    --------
    >>> import torch_boost as tb
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> bounds(tb.AdaBoostClassifier().fit(X, y), X, y)["vacuous"].all().item()
    True
    """
    module = fitted(model).module
    if not isinstance(module, BoostedClasses) or module.n_outputs != 2:
        raise not_applicable("bounds", "an AdaBoost classifier of two classes", model)
    if not isinstance(delta, Real) or not 0 < float(delta) < 1:
        raise ValueError(
            f"delta is the probability that the bound fails, so it must lie between 0 and 1, not {delta!r}."
        )

    n_rows = len(fitted(model).rows(X))
    n_points = 2 * n_rows
    if isinstance(module.ensemble, Trees):
        if vc_dimension is not None:
            raise ValueError(
                "vc_dimension is for other learners: the splits of stumps and trees are counted. Leave it out."
            )
        n_splits = (module.ensemble.leaf_counts() - 1).cumsum(0).numpy()
        log_choices = _log_split_choices(module.ensemble, n_points)
    else:
        if vc_dimension is None:
            raise NotApplicableError("bounds does not know the capacity of this learner. Pass its vc_dimension.")
        whole_number("vc_dimension", vc_dimension)
        n_splits = np.arange(1, module.ensemble.shape[0] + 1)  # each learner counts as one split
        log_choices = float(_log_sauer(n_points, vc_dimension))

    table = error_curves(model, X, y)[["training", "U"]]
    table["vc_gap"] = _gap(n_rows, n_splits, log_choices, delta)
    table["vc_bound"] = table["training"] + table["vc_gap"]
    table["vacuous"] = table["vc_bound"] >= CHANCE_ERROR
    return table


def _gap(n_rows: int, n_splits: np.ndarray, log_choices: float, delta: float) -> np.ndarray:
    """Return the square root in `bounds`, for models of `n_splits` splits with exp(`log_choices`) choices each."""
    n_points = 2 * n_rows
    # Once the splits are chosen, the model is a half-space in their indicators and a constant.
    log_growth = n_splits * log_choices + _log_sauer(n_points, n_splits + 1)
    log_growth = np.minimum(log_growth, n_points * np.log(2))  # there are no more labellings than that

    log_confidence = np.log(4 * (n_splits + 1.0) * (n_splits + 2) / delta)
    return np.sqrt(8 / n_rows * (log_growth + log_confidence))


def _log_split_choices(trees: Trees, n_points: int) -> float:
    """Return the logarithm of the number of ways in which one split of these trees can divide `n_points` rows."""
    n_categories = trees.splits.n_categories.cpu().numpy()
    # A threshold has a position among the rows and a set has its categories. Either sends missing values to one side.
    log_thresholds = np.log(2 * n_points)
    log_sets = (n_categories + 1) * np.log(2)
    log_choices = logsumexp(np.where(n_categories > 0, log_sets, log_thresholds))
    if isinstance(trees, Stumps):
        return log_choices
    return log_choices + np.log(4)  # Q splits can be arranged into trees in at most 4^Q ways


def _log_sauer(n_points: int, dimension: Any) -> np.ndarray:
    """Return the logarithm of Sauer's bound on the labellings of `n_points` by a class of this VC dimension."""
    dimension = np.minimum(dimension, n_points)
    return dimension * np.log(np.e * n_points / dimension)
