"""The numbers that a fit logs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch.callbacks import Callback, EarlyStopping, ModelCheckpoint
from sklearn.metrics import get_scorer_names
from torch import Tensor

from torch_boost.analysis.measures import higher_is_better, measure_scores
from torch_boost.ensembles.scoring import Scorer
from torch_boost.estimators.base import fitted


class Predictions(NamedTuple):
    """A batch, on the CPU. Batches and ranks are joined before they are measured, since an AUC is no sum over rows."""

    scores: Tensor
    truth: Tensor


def predict_batch(estimator: Any, X: Any, y: Any) -> Predictions | None:
    """Return the estimator's scores of some rows beside their targets; None if there are no rows."""
    n_rows = X.shape[0]
    if n_rows == 0:
        return None
    model = fitted(estimator)
    return Predictions(model.scores(X).cpu(), model.truth(y, n_rows).cpu())


def measure_batches(estimator: Any, batches: Sequence[Predictions], scorers: Sequence[str]) -> dict[str, float]:
    """Return the standard measures of all the `batches`, and what the named `scorers` give."""
    if not batches:
        return {}
    scores = torch.cat([batch.scores for batch in batches])
    truth = torch.cat([batch.truth for batch in batches])
    measures = measure_scores(estimator, scores, truth)

    classes = fitted(estimator).classes
    weights = torch.ones(len(truth), dtype=torch.float64, device="cpu")
    if len(classes):
        weights[truth < 0] = 0  # a scorer cannot take a label that training did not see
    for name in scorers:
        if name not in measures:
            measures[name] = Scorer(truth, weights, classes, name)(scores)
    return measures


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
    if hasattr(estimator, "early_stopping_rounds"):
        names.append(getattr(estimator, "scoring", None))

    for callback in callbacks:
        if isinstance(callback, EarlyStopping | ModelCheckpoint) and callback.monitor:
            name = callback.monitor.partition("_")[2]
            if higher_is_better(name) and callback.mode == "min":
                raise ValueError(
                    f"{type(callback).__name__} would look for the lowest {callback.monitor}, but higher is better. "
                    "Give it the mode 'max'."
                )
            names.append(name)
    return [name for name in names if isinstance(name, str) and name in get_scorer_names()]


def model_size(estimator: Any) -> int:
    """Return the number of rounds, or of bagged members, that the estimator holds; 1 for any other model."""
    n_stages = fitted(estimator).module.n_stages
    return 1 if n_stages is None else n_stages


def round_records(estimator: Any) -> dict[str, np.ndarray]:
    """Return what training recorded of each round."""
    records = fitted(estimator).module.records()
    return {name: values.numpy() for name, values in records.items()}
