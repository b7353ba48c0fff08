"""The VC bound on boosting's test error, with all its constants.

Theorem 2.5 of Abu-Mostafa, Magdon-Ismail and Lin, *Learning From Data*, needs the number of ways in which the models
can label 2N rows. docs/analysis.md derives the count that is used here.
"""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from torch_boost.analysis.curves import error_curves
from torch_boost.analysis.fitted import NotApplicableError, refusal
from torch_boost.estimators.base import fitted
from torch_boost.learners.checks import whole_number
from torch_boost.models.boosted import BoostedClasses
from torch_boost.models.trees import Stumps, Trees

CHANCE = 0.5  # a bound that reaches it promises no more than a coin does


def bounds(model: Any, X: Any, y: Any, *, delta: float = 0.05, vc_dimension: int | None = None) -> pd.DataFrame:
    """Return what theory promises about a two-class AdaBoost model after each round.

    If the N rows are drawn independently, then with probability at least `1 - delta`, in all rounds at once,

        test error <= training error + sqrt(8 / N * ln(4 * m(2N) * (Q + 1) * (Q + 2) / delta))

    where `Q` is the number of splits so far, and `m(2N)` bounds the ways in which such models can label 2N rows.
    This is Theorem 2.5 of Abu-Mostafa, Magdon-Ismail and Lin, *Learning From Data*, with `delta` shared out over `Q`.

    Parameters
    ----------
    X, y
        The training rows.
    vc_dimension : int, optional
        That of the learner, which is needed unless it is our stump or tree. `Q` then counts the learners.

    Returns
    -------
    DataFrame
        Indexed by round, with the columns `training` and `U` of `error_curves`, `vc_gap` (the square root),
        `vc_bound` (the whole right side), and `vacuous`: whether that is 1/2 or more, which a coin achieves.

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
        raise refusal("bounds", "an AdaBoost classifier of two classes", model)
    if not isinstance(delta, Real) or not 0 < float(delta) < 1:
        raise ValueError(f"delta is the chance that the bound fails, so it must lie between 0 and 1, not {delta!r}.")
    n_rows = len(fitted(model).rows(X))
    n_splits, log_choices = _splits(module, 2 * n_rows, vc_dimension)
    # Once the splits are chosen, the model is a half-space in their indicators and a constant.
    log_growth = np.minimum(n_splits * log_choices + _log_sauer(2 * n_rows, n_splits + 1), 2 * n_rows * np.log(2))
    table = error_curves(model, X, y)[["training", "U"]]
    table["vc_gap"] = np.sqrt(8 / n_rows * (log_growth + np.log(4 * (n_splits + 1.0) * (n_splits + 2) / delta)))
    table["vc_bound"] = table["training"] + table["vc_gap"]
    table["vacuous"] = table["vc_bound"] >= CHANCE
    return table


def _splits(module: BoostedClasses, n_points: int, vc_dimension: int | None) -> tuple[np.ndarray, float]:
    """Return the splits up to each round, and the logarithm of the ways in which one can divide `n_points` rows."""
    ensemble = module.ensemble
    if not isinstance(ensemble, Trees):
        if vc_dimension is None:
            raise NotApplicableError("bounds cannot tell how flexible this model's learner is. Pass its vc_dimension.")
        whole_number("vc_dimension", vc_dimension)
        return np.arange(1, ensemble.shape[0] + 1), float(_log_sauer(n_points, vc_dimension))
    if vc_dimension is not None:
        raise ValueError(
            "vc_dimension is for other learners: the splits of stumps and trees are counted. Leave it out."
        )
    n_categories = ensemble.splits.n_categories.cpu().numpy()
    # A threshold has a place among the rows and a set has its categories. Either sends missing values to one side.
    log_choices = logsumexp(np.where(n_categories > 0, (n_categories + 1) * np.log(2), np.log(2 * n_points)))
    log_shapes = 0.0 if isinstance(ensemble, Stumps) else np.log(4)
    return (ensemble.leaf_counts() - 1).cumsum(0).numpy(), log_choices + log_shapes


def _log_sauer(n_points: int, dimension: Any) -> np.ndarray:
    """Return the logarithm of Sauer's bound on the labellings of `n_points` by a class of this VC dimension."""
    dimension = np.minimum(dimension, n_points)
    return dimension * np.log(np.e * n_points / dimension)
