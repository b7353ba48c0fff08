"""A model's error as its rounds or members are added."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch

from torch_boost.analysis.fitted import NotApplicableError, not_applicable
from torch_boost.analysis.hardness import log_weight_factors
from torch_boost.analysis.labelled import EncodedRows, encode_rows
from torch_boost.estimators.bagged import draws_on
from torch_boost.estimators.base import fitted
from torch_boost.estimators.eval_sets import given_sets
from torch_boost.estimators.task import LabelledRows
from torch_boost.models.adaboost import BoostedClasses
from torch_boost.models.bagged import BaggedModel
from torch_boost.models.base import Model
from torch_boost.models.boosted import Boosted
from torch_boost.models.gradient_boosting import GradientBoosted


@torch.no_grad()
def error_curves(model: Any, X: Any, y: Any, *, eval_set: Any = None, sample_weight: Any = None) -> pd.DataFrame:
    """Return the error after each round of boosting, or each member of a uniform ensemble.

    The error is the fraction of misclassified rows, or the mean squared error.

    Parameters
    ----------
    X, y, sample_weight
        The training rows.
    eval_set : (X, y), (X, y, sample_weight), or a list of them, optional
        Held-out rows; of a list, the last. By default, the errors that boosting recorded for the validation rows of its
        fit. Gradient boosting records its loss, so it has a default only under the squared error: see `loss_curves`.

    Returns
    -------
    DataFrame
        Indexed from 1, with the columns `training`, `validation` if there is any, and for an AdaBoost classifier `U`:
        the total weight that the rounds leave on these rows, which the `training` error never exceeds.

    Notes
    -----
    `U` starts from `sample_weight`, so it bounds the error on whichever rows are passed. On the training rows, without
    `class_weight`, it equals `loss_curve_`; with `K` classes each set against the rest, `K / 2` times that.

    Examples
    --------
    >>> import torch_boost as tb
    >>> X, y = [[0], [1], [2], [3]], ["a", "b", "b", "a"]
    >>> error_curves(tb.AdaBoostClassifier(n_estimators=3).fit(X, y), X, y).round(2)  # doctest: +NORMALIZE_WHITESPACE
           training     U
    round
    1          0.25  0.87
    2          0.25  0.65
    3          0.00  0.52
    """
    module = fitted(model).module
    if module.n_stages is None and module.uniform_members() is None:
        raise not_applicable("error_curves", "boosting, bagging, a forest or an equal vote", model)

    errors, total_weights = _staged_errors_and_weights(module, encode_rows(model, X, y, sample_weight))
    index_name = "round" if isinstance(module, Boosted) else "members"
    table = pd.DataFrame({"training": errors}, pd.RangeIndex(1, len(errors) + 1, name=index_name))

    validation_errors = _recorded_errors(model) if eval_set is None else _held_out_errors(model, eval_set)
    if validation_errors is not None:
        table["validation"] = validation_errors[: len(table)]  # a record goes on beyond the best round
    if isinstance(module, BoostedClasses):
        table["U"] = total_weights
    return table


def loss_curves(model: Any) -> pd.DataFrame:
    """Return the mean loss that gradient boosting recorded after each round.

    Returns
    -------
    DataFrame
        Indexed from 1, with the column `training`, and `validation` if the fit had such rows. After an early
        stop, only `validation` goes on beyond the best round.

    Examples
    --------
    >>> import torch_boost as tb
    >>> X, y = [[0], [1], [2], [3]], ["a", "a", "b", "b"]
    >>> model = tb.GradientBoostingClassifier(n_estimators=2, min_samples_leaf=1).fit(X, y)
    >>> loss_curves(model)["training"].round(2).tolist()
    [0.66, 0.63]
    """
    if not isinstance(fitted(model).module, GradientBoosted):
        hint = "error_curves follows any model that has rounds."
        raise not_applicable("loss_curves", "gradient boosting", model, hint)

    if np.isnan(model.loss_curve_).all():
        raise NotApplicableError("An imported model has no record of its loss. error_curves follows it on your rows.")

    recorded = {"training": model.loss_curve_, "validation": model.validation_errors_}
    table = pd.DataFrame({name: pd.Series(losses) for name, losses in recorded.items() if losses is not None})
    return table.set_axis(pd.RangeIndex(1, len(table) + 1, name="round"))


@torch.no_grad()
def out_of_bag_curve(model: Any, X: Any, y: Any, *, sample_weight: Any = None) -> pd.DataFrame:
    """Return the error by member count, with each row predicted only by the members that did not draw it.

    `X` and `y` must be the training rows, in their order, and `sample_weight` must be zero where it was in the fit.
    Members that a warm start has kept from a fit on other rows do not vote.

    Returns
    -------
    DataFrame
        Indexed from 1, with the columns `error`, and `rows`: how many rows some member has left out so far.

    Examples
    --------
    >>> import torch_boost as tb
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> curve = out_of_bag_curve(tb.RandomForestClassifier(40, random_state=0).fit(X, y), X, y)
    >>> bool(curve["error"][40] < curve["error"][1])
    True
    """
    module = fitted(model).module
    data = encode_rows(model, X, y, sample_weight)
    if not isinstance(module, BaggedModel):
        raise not_applicable("out_of_bag_curve", "bagging or a forest", model)
    for draws in module.draws:
        if draws.n_rows != len(data.rows):
            raise NotApplicableError(
                f"out_of_bag_curve needs the {draws.n_rows:,} rows that the members were drawn from, in their order, "
                f"but X has {len(data.rows):,}. For other rows, use error_curves."
            )

    module = _on_training_rows(model, module, LabelledRows(X, y, sample_weight))

    errors = []
    row_counts = []
    for votes, n_voters in module.out_of_bag(data.rows, module.draws[-1].checksum):
        left_out = data._replace(weights=data.weights.where(n_voters > 0, 0.0))
        scores = votes / n_voters[:, None]
        errors.append(float(left_out.error(scores) / left_out.weights.sum()))
        row_counts.append(int(left_out.weights.count_nonzero()))

    if not row_counts[-1]:
        raise NotApplicableError("out_of_bag_curve needs rows that a member left out. Fit with bootstrap=True.")
    return pd.DataFrame({"error": errors, "rows": row_counts}, pd.RangeIndex(1, len(errors) + 1, name="members"))


def _on_training_rows(model: Any, module: BaggedModel, rows: LabelledRows) -> BaggedModel:
    """Return `module` with the row data that a file leaves out of its draws, unless `rows` are not the fit's."""
    refusal = NotApplicableError(
        "out_of_bag_curve needs the rows that the members were drawn from, in their order and with their "
        "sample_weight, but these differ. For other rows, use error_curves."
    )
    try:
        supplied = draws_on(model, rows)
    except ValueError as error:  # such as a label that no fit would take
        raise refusal from error

    draws = [part.completed_by(supplied) for part in module.draws]
    if not draws[-1].is_known_for(supplied.checksum):
        raise refusal
    return BaggedModel(module.ensemble, hard=False, draws=draws)


def _recorded_errors(model: Any) -> np.ndarray | None:
    """Return the validation errors that the fit recorded, unless it recorded none, or a loss that is not the error."""
    module = fitted(model).module
    if isinstance(module, GradientBoosted) and module.variant != "squared_error":
        return None
    return getattr(model, "validation_errors_", None)


def _held_out_errors(model: Any, eval_set: Any) -> np.ndarray:
    """Return the error after each stage on the last set of rows in `eval_set`."""
    X, y, sample_weight, offset, _ = given_sets(eval_set)[-1]
    if offset is not None:
        raise ValueError("error_curves predicts without an offset. Fit with offset_column, or see loss_curves.")
    errors, _ = _staged_errors_and_weights(fitted(model).module, encode_rows(model, X, y, sample_weight))
    return errors


def _staged_errors_and_weights(module: Model, data: EncodedRows) -> tuple[np.ndarray, np.ndarray]:
    """Return the error and `U` after each stage. `U` is NaN for any model but an AdaBoost classifier."""
    by_chunk = [list(_chunk_sums(module, chunk)) for chunk in data.chunks(module.row_width)]
    totals = torch.tensor(by_chunk, dtype=torch.float64, device="cpu").sum(0)
    errors, total_weights = totals.view(-1, 2).numpy().T
    return errors, total_weights


def _chunk_sums(module: Model, chunk: EncodedRows) -> Iterator[tuple[float, float]]:
    """Yield what these rows add to the error and to `U`, after each stage."""
    if not isinstance(module, BoostedClasses):
        for scores in module.stages(chunk.rows):
            yield float(chunk.error(scores)), np.nan
        return

    for votes in module.staged_raw(chunk.rows):
        factors = log_weight_factors(module, votes, chunk.y).exp()  # [rows, members]
        row_factors = factors.sum(1)
        if factors.shape[1] > 1:
            # Against the rest, a wrong row has a weight of at least 2 in its own class and the winner's together.
            row_factors /= 2
        yield float(chunk.error(module.link(votes))), float(chunk.weighted_sum(row_factors))
