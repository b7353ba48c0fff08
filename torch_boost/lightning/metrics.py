"""The numbers that a fit logs.

`val_`, `cv_` and `train_` metrics count the row weights and the estimator's `class_weight`, of which "balanced" is
worked out on the training rows. `test_` and `plain_` metrics count only the row weights. A scorer that takes no weights
counts each row of positive weight once. Every rank gets all the predictions, since an AUC needs them together.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from lightning.pytorch.callbacks import Callback, EarlyStopping, ModelCheckpoint
from sklearn.metrics import get_scorer_names
from torch import Tensor

from torch_boost.analysis.measures import higher_is_better, likelihood_losses, measure_scores
from torch_boost.data.weights import class_factors, class_weight_for, row_weights, weight_vector
from torch_boost.ensembles.scoring import Scorer, takes_sample_weight
from torch_boost.ensembles.validation import class_weights_by_row
from torch_boost.estimators.base import fitted
from torch_boost.estimators.boosting import BoostedEstimator
from torch_boost.lightning.totals import Totals

PREFIXES = {"train": "train_", "validation": "val_", "fold": "cv_", "test": "test_"}
PLAIN = "plain_"  # before a metric's name: without the estimator's class weights


class Predictions(NamedTuple):
    """A batch, on the CPU. Batches and ranks are joined before they are measured, since an AUC is no sum over rows."""

    scores: Tensor
    truth: Tensor
    weights: Tensor  # [rows]
    losses: Tensor  # [rows] for a model of distributions, and otherwise empty


def predict_batch(estimator: Any, X: Any, y: Any, weights: Any = None) -> Predictions | None:
    """Return the estimator's scores of some rows beside their targets; None if there are no rows."""
    n_rows = X.shape[0]
    if n_rows == 0:
        return None
    model = fitted(estimator)
    model.check_offset_given()
    weights = np.ones(n_rows) if weights is None else weight_vector(weights, n_rows)
    scores = model.scores(X).cpu()
    truth = model.truth(y, n_rows).cpu()
    return Predictions(scores, truth, torch.from_numpy(weights), likelihood_losses(estimator, X, truth))


def join_batches(batches: Sequence[Predictions]) -> Predictions:
    """Return all the `batches` as one, with weights of at most 1."""
    rows = Predictions(*map(torch.cat, zip(*batches, strict=True)))
    weights = row_weights(rows.weights, len(rows.weights))
    return rows._replace(weights=torch.from_numpy(weights / weights.max()))


def measure_part(
    estimator: Any, part: str, rows: Predictions, scorers: Sequence[str], training: Totals | None
) -> dict[str, float]:
    """Return a part's metrics. Those that may stop or rank a run weigh the classes as training does."""
    prefix = PREFIXES[part]
    if part == "test" or getattr(estimator, "class_weight", None) is None:
        return measure_rows(estimator, rows, scorers, prefix)
    metrics = measure_rows(estimator, _with_class_weights(estimator, rows, training), scorers, prefix)
    return metrics | measure_rows(estimator, rows, scorers, PLAIN + prefix)


def _with_class_weights(estimator: Any, rows: Predictions, training: Totals | None) -> Predictions:
    """Weigh `rows` by the estimator's `class_weight`, as its own early stopping does.

    "balanced" is worked out on the `training` rows, or on `rows` themselves where there are none.
    """
    classes = fitted(estimator).classes
    if isinstance(estimator.class_weight, Mapping):
        factors = np.array([*class_weight_for(estimator.class_weight, classes).values()], np.float64)
    elif training is not None:
        factors = class_factors("balanced", classes, np.arange(len(classes)), training.class_totals(classes))
    else:
        is_known = rows.truth >= 0
        factors = class_factors("balanced", classes, rows.truth[is_known].numpy(), rows.weights[is_known].numpy())

    weights = rows.weights * class_weights_by_row(torch.from_numpy(factors), rows.truth)
    if not weights.any():
        raise ValueError("class_weight leaves every validation row with zero weight.")
    return rows._replace(weights=weights)


def measure_rows(estimator: Any, rows: Predictions, scorers: Sequence[str], prefix: str) -> dict[str, float]:
    """Return the standard measures of `rows`, and what the named `scorers` give, each named after `prefix`."""
    measures = measure_scores(estimator, rows.scores, rows.truth, rows.weights, rows.losses)

    classes = fitted(estimator).classes
    weights = rows.weights
    if not rows.truth.is_floating_point():
        weights = weights.where(rows.truth >= 0, 0.0)  # a scorer cannot take a label that training did not see
    for name in scorers:
        if name not in measures:
            scorer_weights = weights if takes_sample_weight(name) else weights.sign()
            measures[name] = Scorer(rows.truth, scorer_weights, classes, name)(rows.scores)
    return {prefix + name: value for name, value in measures.items()}


def scorer_names(scorers: Any) -> list[str]:
    """Return the argument `scorers` as a list of the names of scikit-learn's scorers."""
    if scorers is None:
        return []
    names = list(scorers) if isinstance(scorers, list | tuple) else [scorers]
    for name in names:
        if name not in get_scorer_names():
            raise ValueError(f"scorers takes the names in sklearn.metrics.get_scorer_names(), not {name!r}.")
    return names


def monitored_scorers(estimator: Any, callbacks: Sequence[Callback]) -> list[str]:
    """Return the scorer that a boosted estimator's `scoring` names, and those that callbacks monitor."""
    names = []
    if isinstance(estimator, BoostedEstimator):
        names.append(getattr(estimator, "scoring", None))

    for callback in callbacks:
        if isinstance(callback, EarlyStopping | ModelCheckpoint) and callback.monitor:
            metric = callback.monitor.removeprefix(PLAIN)
            name = metric.partition("_")[2]
            if metric.startswith(PREFIXES["fold"]):
                raise ValueError(
                    f"{type(callback).__name__} would choose a model by {callback.monitor}, which would then be too "
                    f"good. Monitor val_{name}, whose rows are not the fold's."
                )
            if higher_is_better(name) and callback.mode == "min":
                raise ValueError(
                    f"{type(callback).__name__} would look for the lowest {callback.monitor}, but higher is better. "
                    "Give it the mode 'max'."
                )
            names.append(name)
    return [name for name in names if isinstance(name, str) and name in get_scorer_names()]


def best_size(history: pd.DataFrame, stopping: EarlyStopping) -> int | None:
    """Return the size, in the index of `history`, at which the monitored metric is best; the earliest of equals."""
    curve = history.get(stopping.monitor)
    if curve is None or curve.isna().all():
        return None
    return int(curve.idxmin() if stopping.mode == "min" else curve.idxmax())


def training_metrics(estimator: Any) -> dict[str, float]:
    """Return the model's size, and what training recorded of its last round."""
    latest = {name: values[-1] for name, values in round_records(estimator).items() if len(values)}
    return {"n_estimators": model_size(estimator), **latest}


def model_size(estimator: Any) -> int:
    """Return the number of rounds, or of bagged members, that the estimator holds; 1 for any other model."""
    n_stages = fitted(estimator).module.n_stages
    return 1 if n_stages is None else n_stages


def round_records(estimator: Any) -> dict[str, np.ndarray]:
    """Return what training recorded of each round."""
    records = fitted(estimator).module.records()
    return {name: values.numpy() for name, values in records.items()}
