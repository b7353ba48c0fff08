"""A model's features: their importances, and finding one by its name."""

from typing import Any

import pandas as pd

from torch_boost.analysis.fitted import not_applicable
from torch_boost.estimators.base import fitted


def importances(model: Any) -> pd.Series:
    """Return `feature_importances_` by feature, the largest first.

    Examples
    --------
    >>> import torch_boost as tb
    >>> X = pd.DataFrame({"noise": [1, 1, 1, 1], "size": [1, 2, 8, 9]})
    >>> importances(tb.DecisionTreeClassifier().fit(X, [0, 0, 1, 1])).to_dict()
    {'size': 1.0, 'noise': 0.0}
    """
    values = fitted(model).module.importances()
    if values is None:
        hint = "sklearn.inspection.permutation_importance works on any model."
        raise not_applicable("importances", "a model whose learners all have feature importances", model, hint)

    by_feature = pd.Series(values.numpy(), model.feature_labels_, name="importance")
    return by_feature.sort_values(ascending=False, kind="stable")


def feature_index(model: Any, feature: Any) -> int:
    """Return the index of a feature that is given by name or by index."""
    labels = model.feature_labels_
    if feature in labels:
        return labels.index(feature)
    if feature in range(len(labels)):
        return int(feature)
    raise ValueError(f"The model has no feature {feature!r}. Give a column's name, or an index below {len(labels)}.")
