"""A blend's `summary` and `leaderboard_`: tables of each member's score and weight."""

from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torch_boost.data.weights import row_weights
from torch_boost.ensembles.scoring import Scorer
from torch_boost.estimators.fitted import FittedModel
from torch_boost.estimators.runtime import threads
from torch_boost.estimators.storage import is_placeholder
from torch_boost.estimators.task import LabelledRows
from torch_boost.models.base import Model
from torch_boost.models.blend import Blend

BLEND_ROW = "(blend)"


def held_out_summary(blend: Any) -> pd.DataFrame:
    """Return the summary of the rows that `fit` held out. A vote holds none out, and has only weights."""
    out_of_fold = blend.out_of_fold
    if out_of_fold is None:
        return _table(blend, "score", [np.nan] * (len(blend.names) + 1), blend.combiner.weights)
    return _table(blend, out_of_fold.metric, out_of_fold.scores.tolist(), out_of_fold.shares)


def leaderboard(blend: Any) -> pd.DataFrame:
    """Return a row for each member of a blend that was timed, scored by a loss, and has kept its folds."""
    out_of_fold = blend.out_of_fold
    columns = {
        "loss": (-out_of_fold.scores[:-1]).tolist(),
        "weight": out_of_fold.shares.tolist(),
        "rounds": [round(fmean(map(_rounds_or_epochs, member.submodels()))) for member in blend.submodels()],
        "seconds": out_of_fold.seconds.tolist(),
    }
    return pd.DataFrame(columns, pd.Index(blend.names, name="member"))


def _rounds_or_epochs(model: Model) -> int:
    return model.n_stages or getattr(model, "n_epochs", 0)


def summary_on(model: FittedModel, given: LabelledRows, scoring: Any) -> pd.DataFrame:
    """Return the summary of the `given` rows."""
    blend = model.module
    assert isinstance(blend, Blend)
    rows = model.rows(given.X)
    y = model.truth(given.y, len(rows))
    weights = torch.from_numpy(row_weights(given.sample_weight, len(rows)))

    if is_placeholder(scoring):
        scoring = None
    scorer = Scorer(y.to(rows.device), weights.to(rows.device), model.classes, scoring)
    if scoring is not None and not model.is_regression and (y < 0).any():
        raise ValueError(f"y has a class in row {int(y.argmin())} that the blend was not fitted on.")

    with threads(model.n_jobs), torch.no_grad():
        scores = [scorer(part.chunked_scores(rows)) for part in (*blend.submodels(), blend)]
        member_weights = blend.combiner.member_weights(len(blend.names), rows)
    return _table(blend, scorer.metric, scores, member_weights)


def _table(blend: Blend, metric: str, scores: list[float], member_weights: Tensor) -> pd.DataFrame:
    columns = {metric: scores, "weight": [*member_weights.tolist(), np.nan]}
    return pd.DataFrame(columns, pd.Index([*blend.names, BLEND_ROW], name="member"))
