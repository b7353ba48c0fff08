"""The everyday measures of how well a model predicts labelled rows."""

from typing import Any

import numpy as np
import torch
from sklearn.metrics import get_scorer_names, mean_pinball_loss, r2_score, roc_auc_score
from torch import Tensor

from torch_boost.analysis.fitted import labelled
from torch_boost.estimators.base import fitted
from torch_boost.estimators.fitted import FittedModel
from torch_boost.models.base import likeliest

LEAST_PROBABILITY = 1e-15  # keeps the log loss finite under a hard vote, and for a class that training did not see
# Gradient boosting's losses, by the name of the measure that equals each.
LOSS_MEASURES = {"log_loss": "log_loss", "squared_error": "error", "absolute_error": "mae", "quantile": "pinball_loss"}


def measure(model: Any, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> dict[str, float]:
    """Return how well `model` predicts `y`, by name. A measure that these rows leave undefined is left out.

    Classes have "error", "log_loss" and "auc". A label that training did not see is a mistake. With more than two
    classes, the AUC is the mean of each class against the rest, over the classes that the rows have.

    Values have "error", which is the mean squared error, "rmse", "mae" and "r2". A model of quantiles adds
    "pinball_loss", the mean over its levels, and has the others for the level that is nearest the median.

    `offset` is for gradient boosting, as in its `predict`.

    Examples
    --------
    >>> import torch_boost as tb
    >>> model = tb.DecisionStumpClassifier().fit([[1], [2], [3], [4]], ["a", "a", "b", "b"])
    >>> found = measure(model, [[1], [2], [3], [4]], ["a", "b", "b", "b"])
    >>> found["error"], round(found["auc"], 3)
    (0.25, 0.833)
    """
    data = labelled(model, X, y, sample_weight)
    if offset is None:
        return measure_scores(model, fitted(model).scores(X), data.y, data.weights)
    predict = model.predict if fitted(model).is_regression else model.predict_proba
    scores = torch.as_tensor(predict(X, offset=offset), device="cpu").reshape(len(data.y), -1)
    return measure_scores(model, scores, data.y, data.weights)


def measure_scores(model: Any, scores: Tensor, y: Tensor, weights: Tensor | None = None) -> dict[str, float]:
    """Return `measure` of `scores` [rows, outputs] that `model` has given, against `y` as `FittedModel.truth` codes it.

    An AUC is no sum over rows, so batches and ranks must bring their scores together.
    """
    masses = np.ones(len(y)) if weights is None else (weights / weights.max()).numpy(force=True)
    rows = slice(None) if masses.all() else masses > 0
    given = scores.double().numpy(force=True)[rows]
    truth = y.numpy(force=True)[rows]
    if fitted(model).is_regression:
        found = _of_values(fitted(model), given, truth.reshape(len(truth), -1), masses[rows])
    else:
        found = _of_classes(given, likeliest(scores).numpy(force=True)[rows], truth, masses[rows])
    return {name: float(value) for name, value in found.items()}


def higher_is_better(name: str) -> bool:
    """Say whether a measure, or a scikit-learn scorer, of this name grows as a model improves."""
    return name == "auc" or name in get_scorer_names()


def _of_classes(shares: np.ndarray, chosen: np.ndarray, y: np.ndarray, weights: np.ndarray) -> dict[str, Any]:
    own_shares = np.where(y >= 0, shares[np.arange(len(y)), y], 0.0)
    found = {
        "error": np.average(chosen != y, weights=weights),
        "log_loss": np.average(-np.log(own_shares.clip(LEAST_PROBABILITY, 1)), weights=weights) + 0.0,  # never -0
    }
    present = np.unique(y)
    ranked = present[present >= (1 if shares.shape[1] == 2 else 0)]  # of two classes, the second stands for both
    if len(present) > 1 and len(ranked):
        found["auc"] = np.mean([roc_auc_score(y == one, shares[:, one], sample_weight=weights) for one in ranked])
    return found


def _of_values(model: FittedModel, predicted: np.ndarray, y: np.ndarray, weights: np.ndarray) -> dict[str, Any]:
    """Take `predicted` [rows, targets or levels] and `y` [rows, targets]. Targets count alike."""
    central = predicted[:, model.central_outputs]
    squared = np.average(np.square(central - y).mean(1), weights=weights)
    found = {
        "error": squared,
        "rmse": np.sqrt(squared),
        "mae": np.average(np.abs(central - y).mean(1), weights=weights),
    }
    if np.ptp(y, axis=0).all() and np.isfinite(squared):
        found["r2"] = r2_score(y, central, sample_weight=weights)
    if model.levels:
        pairs = zip(np.split(predicted, len(model.levels), 1), model.levels, strict=True)
        found["pinball_loss"] = np.mean([mean_pinball_loss(y, own, sample_weight=weights, alpha=q) for own, q in pairs])
    return found
