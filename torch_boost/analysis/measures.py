"""The standard measures of how well a model predicts labelled rows."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import get_scorer_names, mean_pinball_loss, mean_tweedie_deviance, r2_score
from torch import Tensor

from torch_boost.analysis.labelled import encode_rows
from torch_boost.data.weights import row_weights
from torch_boost.estimators.base import fitted
from torch_boost.estimators.fitted import FittedModel, device_of
from torch_boost.models.base import predicted_class
from torch_boost.models.families import TORCH_FAMILIES
from torch_boost.models.gradient_boosting import LIKELIHOOD, predicted_labels

MIN_PROBABILITY = 1e-15  # keeps the log loss finite under a hard vote, and for a class that training did not see
# Gradient boosting's losses, by the name of the measure that equals each.
LOSS_MEASURES = {
    "log_loss": "log_loss",
    "squared_error": "error",
    "absolute_error": "mae",
    "quantile": "pinball_loss",
    "poisson": "deviance",
    "gamma": "deviance",
    "tweedie": "deviance",
    **{prefix + name: LIKELIHOOD for name in TORCH_FAMILIES for prefix in ("", "torch.distributions.")},
}


def measure(model: Any, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None) -> dict[str, float]:
    """Return how well `model` predicts `y`, by name. A measure that these rows leave undefined is left out.

    A classifier has "error", "log_loss" and "auc". A label that training did not see is a mistake. With more than
    two classes, the AUC is the mean of each class against the rest, over the classes that the rows have.

    A regressor has "error", which is the mean squared error, "rmse", "mae" and "r2". A model of quantiles adds
    "pinball_loss", the mean over its levels, and has the others for the level that is nearest the median. Under the
    Poisson, gamma and Tweedie losses there is also "deviance", the mean of that loss. A model of a
    distribution adds the mean "negative_log_likelihood". With several labels for each row, "error" counts the rows
    with any wrong label, and the others are means over the labels.

    `offset` is for gradient boosting, as in its `predict`. A model that was fitted with one requires it.

    The log loss counts a probability as at least 1e-15. Each row counts once, or by its `sample_weight`.

    Returns
    -------
    dict
        Each metric by its name.

    Examples
    --------
    >>> import torch_boost as tb
    >>> model = tb.DecisionStumpClassifier().fit([[1], [2], [3], [4]], ["a", "a", "b", "b"])
    >>> measures = measure(model, [[1], [2], [3], [4]], ["a", "b", "b", "b"])
    >>> measures["error"], round(measures["auc"], 3)
    (0.25, 0.833)
    """
    fitted_model = fitted(model)
    X, y, sample_weight = fitted_model.opened(X, y, sample_weight)
    if fitted_model.is_multilabel:
        fitted_model.check_offset_given(offset)
        scores = torch.as_tensor(model.predict_proba(X, offset=offset), device="cpu")
        weights = torch.from_numpy(row_weights(sample_weight, len(scores)))
        return measure_scores(model, scores, fitted_model.truth(y, len(scores)), weights)

    data = encode_rows(model, X, y, sample_weight, offset)
    if offset is None:
        scores = fitted_model.scores(X)
    else:
        predict = model.predict if fitted_model.is_regression else model.predict_proba
        scores = torch.as_tensor(predict(X, offset=offset), device="cpu").reshape(len(data.y), -1)
    return measure_scores(model, scores, data.y, data.weights, likelihood_losses(model, X, data.y, offset))


def likelihood_losses(model: Any, X: Any, y: Tensor, offset: Any = None) -> Tensor:
    """Return each row's negative log-likelihood, on the CPU; none unless the model predicts distributions."""
    family = fitted(model).family
    if family is None:
        return torch.empty(0, dtype=torch.float64, device="cpu")
    y = y.to(device_of(X))
    losses = -model.predict_distribution(X, offset=offset).log_prob(y)
    return losses.where(family.support.check(y), torch.inf).cpu()


def measure_scores(
    model: Any, scores: Tensor, y: Tensor, weights: Tensor | None = None, losses: Tensor | None = None
) -> dict[str, float]:
    """Return `measure` of `scores` [rows, outputs] that `model` has given, against `y` as `FittedModel.truth` codes it.

    An AUC is not a sum over rows, so the caller must gather the scores of all its batches and ranks. `losses` are
    the rows' `likelihood_losses`.
    """
    sample_weight = np.ones(len(y)) if weights is None else (weights / weights.max()).numpy(force=True)
    rows = slice(None) if sample_weight.all() else sample_weight > 0  # a slice copies nothing
    sample_weight = sample_weight[rows]
    y_score = scores.double().numpy(force=True)[rows]
    y_true = y.numpy(force=True)[rows]

    fitted_model = fitted(model)
    if fitted_model.is_regression:
        measures = _regression_measures(fitted_model, y_true.reshape(len(y_true), -1), y_score, sample_weight)
    elif fitted_model.is_multilabel:
        measures = _multilabel_measures(y_true.astype(np.int64), y_score, sample_weight)
    else:
        y_predicted = predicted_class(scores).numpy(force=True)[rows]
        measures = _classification_measures(y_true, y_predicted, y_score, sample_weight)
    if losses is not None and len(losses):
        measures[LIKELIHOOD] = np.average(losses.numpy()[rows], weights=sample_weight)
    return {name: float(value) for name, value in measures.items()}


def higher_is_better(name: str) -> bool:
    """Say whether a measure, or a scikit-learn scorer, of this name grows as a model improves."""
    return name == "auc" or name in get_scorer_names()


def _classification_measures(
    y: np.ndarray, predicted: np.ndarray, probabilities: np.ndarray, weights: np.ndarray
) -> dict[str, Any]:
    true_class_probability = np.where(y >= 0, probabilities[np.arange(len(y)), y], 0.0)
    log_losses = -np.log(true_class_probability.clip(MIN_PROBABILITY, 1))
    measures = {
        "error": np.average(predicted != y, weights=weights),
        "log_loss": np.average(log_losses, weights=weights) + 0.0,  # never -0
    }

    present = np.unique(y)
    first_positive = 1 if probabilities.shape[1] == 2 else 0  # of two classes, the second stands for both
    positives = present[present >= first_positive]
    if len(present) > 1 and len(positives):
        measures["auc"] = np.mean([_auc(y == code, probabilities[:, code], weights) for code in positives])
    return measures


def _auc(is_positive: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
    """Return `roc_auc_score`, whose 70 bytes a row would exceed the memory of a streamed fit."""
    negative_scores, negative_weights = _sorted_by_score(scores, weights, ~is_positive)
    fraction_below = np.append(0.0, negative_weights.cumsum())
    fraction_below /= fraction_below[-1]

    positive_scores, positive_weights = _sorted_by_score(scores, weights, is_positive)  # so the searches stay in cache
    beaten = fraction_below[negative_scores.searchsorted(positive_scores, "left")]
    beaten += fraction_below[negative_scores.searchsorted(positive_scores, "right")]  # so a tie counts half
    return np.average(beaten, weights=positive_weights) / 2


def _sorted_by_score(scores: np.ndarray, weights: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scores = scores[mask]
    order = scores.argsort()
    return scores[order], weights[mask][order]


def _multilabel_measures(y: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> dict[str, Any]:
    predicted = predicted_labels(torch.from_numpy(probabilities)).numpy()
    by_label = [
        _classification_measures(truth, choices, np.column_stack([1 - positive, positive]), weights)
        for truth, choices, positive in zip(y.T, predicted.T, probabilities.T, strict=True)
    ]
    measures = pd.DataFrame(by_label).mean().to_dict()  # a label without an AUC is left out of that mean
    return measures | {"error": np.average((predicted != y).any(1), weights=weights)}


def _has_deviance(y: np.ndarray, predicted: np.ndarray, power: float) -> bool:
    is_in_domain = y > 0 if power == 2 else y >= 0
    return bool(is_in_domain.all() and (predicted > 0).all() and np.isfinite(predicted).all())


def _regression_measures(
    fitted_model: FittedModel, y: np.ndarray, predicted: np.ndarray, weights: np.ndarray
) -> dict[str, Any]:
    """Compare `y` [rows, targets] with `predicted` [rows, targets or levels]. All targets count equally."""
    central = predicted[:, fitted_model.central_outputs]
    residuals = y - central
    mean_squared_error = np.average(np.square(residuals).mean(1), weights=weights)
    measures = {
        "error": mean_squared_error,
        "rmse": np.sqrt(mean_squared_error),
        "mae": np.average(np.abs(residuals).mean(1), weights=weights),
    }

    every_target_varies = np.ptp(y, axis=0).all()
    if every_target_varies and np.isfinite(mean_squared_error):
        measures["r2"] = r2_score(y, central, sample_weight=weights)

    power = fitted_model.deviance_power
    if power is not None and _has_deviance(y, predicted, power):
        by_target = zip(y.T, predicted.T, strict=True)
        deviances = [mean_tweedie_deviance(*pair, sample_weight=weights, power=power) for pair in by_target]
        measures["deviance"] = np.mean(deviances)

    levels = fitted_model.levels
    if levels:
        losses = [
            mean_pinball_loss(y, quantiles, sample_weight=weights, alpha=level)
            for level, quantiles in zip(levels, np.split(predicted, len(levels), axis=1), strict=True)
        ]
        measures["pinball_loss"] = np.mean(losses)
    return measures
