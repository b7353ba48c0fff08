"""The out-of-bag score: each training row, predicted by the members that did not draw it."""

import math
import zlib
from collections import deque

import numpy as np
from torch import Tensor

from torch_boost.data.checksum import hash_rows
from torch_boost.data.user_warnings import warn
from torch_boost.ensembles.bagging import Bagging
from torch_boost.estimators.fitted import FittedModel
from torch_boost.estimators.task import Task
from torch_boost.models.bagged import BaggedModel, Draws

CHECKED_ROWS = 1024  # about so many, evenly spread, tell one table from another


def table_checksum(task: Task, reads_numbers: bool) -> int:
    """Return a number by which a warm start can tell whether earlier members drew from the same rows."""
    data = task.data
    y = task.target.y
    chosen = slice(None, None, math.ceil(data.n_rows / CHECKED_ROWS))
    X = data.table.values[chosen] if reads_numbers else data.rows[chosen].given
    return zlib.crc32(hash_rows(X, y[chosen]).tobytes(), zlib.crc32(y.numpy().tobytes()))


def check_out_of_bag(bagging: Bagging, task: Task, draws: Draws, earlier_draws: list[Draws]) -> None:
    """Raise unless a fit with these draws can have an honest out-of-bag score."""
    if not bagging.bootstrap and draws.size == task.batch.counts.sum():
        raise ValueError("oob_score needs rows that are left out: set bootstrap=True, or a smaller max_samples.")
    if any(earlier.n_rows != task.data.n_rows for earlier in earlier_draws):
        raise ValueError("oob_score with warm_start needs the same rows as the last fit.")
    if task.data.groups is not None:
        raise ValueError(
            "oob_score would be too good with groups, since a member draws rows and so sees most groups. Leave it "
            "out, and score the model on held-out groups."
        )


def score_out_of_bag(model: FittedModel, task: Task, checksum: int | None) -> tuple[float, Tensor]:
    """Return the accuracy or R², and the out-of-bag predictions [rows, outputs]."""
    bagged = model.module
    assert isinstance(bagged, BaggedModel)
    n_unrelated = sum(len(draws.seeds) for draws in bagged.draws if not draws.is_known_for(checksum))
    if n_unrelated:
        warn(
            f"warm_start has kept {n_unrelated:,} members that were fitted on other rows, or on these in another "
            "order or, before the model was saved, with other weights. The out-of-bag predictions and oob_score_ leave "
            "those members out."
        )

    total, n_voters = deque(bagged.out_of_bag(task.data.rows, checksum), maxlen=1).pop()
    predictions = (total / n_voters[:, None]).cpu()

    has_weight = task.target.weights > 0
    scored = (n_voters > 0).cpu() & has_weight
    n_always_drawn = int(has_weight.sum() - scored.sum())
    if n_always_drawn:
        warn(
            f"{n_always_drawn:,} rows were drawn by every member, so oob_score_ leaves them out and their out-of-bag "
            "predictions are NaN. Use more members."
        )
    if not scored.any():
        return np.nan, predictions

    metric = model.metric(task.target.y[scored], task.target.given_weights[scored])
    return metric(model.decide(predictions[scored])), predictions
