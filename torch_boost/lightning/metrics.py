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


class Predicted(NamedTuple):
    """A batch, on the CPU. Batches and ranks are joined before they are measured, since an AUC is no sum over rows."""

    scores: Tensor
    truth: Tensor


def predicted(estimator: Any, X: Any, y: Any) -> Predicted | None:
    """Return the estimator's scores of some rows beside their targets; None if there are no rows."""
    if not X.shape[0]:
        return None
    model = fitted(estimator)
    return Predicted(model.scores(X).cpu(), model.truth(y, X.shape[0]).cpu())


def measured(estimator: Any, batches: Sequence[Predicted], scorers: Sequence[str]) -> dict[str, float]:
    """Return the everyday measures of all the `batches`, and what the named `scorers` give."""
    if not batches:
        return {}
    (scores, truth) = map(torch.cat, zip(*batches, strict=True))
    classes = fitted(estimator).classes
    known = (truth >= 0).double() if len(classes) else scores.new_ones(len(truth))
    found = measure_scores(estimator, scores, truth)
    return found | {name: Scorer(truth, known, classes, name)(scores) for name in scorers if name not in found}


def scorer_names(scorers: str | Sequence[str] | None) -> list[str]:
    """Return `scorers` as a list of the names of scikit-learn's scorers."""
    names: list[Any] = [] if scorers is None else list(scorers) if isinstance(scorers, list | tuple) else [scorers]
    for name in names:
        if name not in get_scorer_names():
            raise ValueError(f"scorers takes the names in sklearn.metrics.get_scorer_names(), not {name!r}.")
    return names


def watched_scorers(estimator: Any, callbacks: Sequence[Callback]) -> list[str]:
    """Return the scorers that the estimator's `scoring` names, and those that callbacks monitor."""
    names = [getattr(estimator, "scoring", None) if hasattr(estimator, "early_stopping_rounds") else None]
    for callback in callbacks:
        if isinstance(callback, EarlyStopping | ModelCheckpoint) and callback.monitor:
            names.append(name := callback.monitor.partition("_")[2])
            if higher_is_better(name) and callback.mode == "min":
                raise ValueError(
                    f"{type(callback).__name__} would look for the lowest {callback.monitor}, but higher is better. "
                    "Give it the mode 'max'."
                )
    return [name for name in names if isinstance(name, str) and name in get_scorer_names()]


def model_size(estimator: Any) -> int:
    """Return the number of rounds, or of bagged members, that the estimator holds; 1 for any other model."""
    n_stages = fitted(estimator).module.n_stages
    return 1 if n_stages is None else n_stages


def round_records(estimator: Any) -> dict[str, np.ndarray]:
    """Return what training recorded of each round."""
    return {name: values.numpy() for name, values in fitted(estimator).module.records().items()}
