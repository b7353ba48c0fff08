"""How hard each row is for a model: its margin, and the weight that boosting gives it."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torch_boost.analysis.fitted import not_applicable
from torch_boost.analysis.labelled import EncodedRows, encode_rows
from torch_boost.data.rows import Rows
from torch_boost.data.targets import target_vector
from torch_boost.data.weights import with_class_weights
from torch_boost.ensembles.adaboost_r2 import LOSSES
from torch_boost.estimators.base import fitted
from torch_boost.estimators.fitted import numbers_like
from torch_boost.learners.checks import whole_number
from torch_boost.models.adaboost import BoostedClasses, BoostedValues
from torch_boost.models.base import Model


class _RowResults(NamedTuple):
    """How a model does on each row."""

    labels: np.ndarray  # as the table shows them
    decisions: Tensor  # the predicted classes' indices, or the predicted values
    hardness: Tensor  # larger for a harder row
    columns: dict[str, Tensor]  # the table's other columns


@torch.no_grad()
def margins(model: Any, X: Any, y: Any, *, n_estimators: int | None = None) -> Any:
    """Return each row's normalised margin [rows]: from -1 to 1, and negative where the model is wrong.

    It is the lead of the true class over the best other one: for AdaBoost in votes, as a fraction of the largest lead
    that its rounds could give, and for any other classifier in probability. An unknown label has the margin -1.

    For AdaBoost on two classes, that is `y * decision_function / sum(|alpha|)`, with `y` as -1 or +1.

    Parameters
    ----------
    n_estimators : int, optional
        Use only this many of the first rounds of boosting, or members of bagging.

    Examples
    --------
    >>> import torch_boost as tb
    >>> X, y = [[0], [1], [2], [3]], ["a", "b", "b", "a"]
    >>> margins(tb.AdaBoostClassifier(n_estimators=3).fit(X, y), X, y).round(2)
    array([0.21, 0.32, 0.32, 0.46])
    """
    data = encode_rows(model, X, y)
    if fitted(model).is_regression:
        raise not_applicable("margins", "a classifier", model, "hardest_rows lists a regressor's largest residuals.")
    module = _first_stages(model, n_estimators)
    return numbers_like(X, _margins(module, data))


@torch.no_grad()
def hardest_rows(model: Any, X: Any, y: Any, n: int = 10, *, sample_weight: Any = None) -> pd.DataFrame:
    """Return the `n` rows that AdaBoost weighs most, the heaviest first. They are often mislabelled.

    For any other model, they are those with the lowest margin or the largest residual.

    Returns
    -------
    DataFrame
        Indexed like `X` if that is a DataFrame, and otherwise by row number. Its columns are `label`, `prediction`,
        `margin` for a classifier or `residual` for a regressor, and for AdaBoost `weight`: the row's fraction of the
        weight after the last round, starting from `sample_weight` and the model's `class_weight`. Of several
        targets, a row shows the `target` with its largest residual.

    Examples
    --------
    >>> import torch_boost as tb
    >>> import numpy as np
    >>> X = np.arange(100.0)[:, None]
    >>> y = X[:, 0] >= 50
    >>> y[20] = True
    >>> hardest_rows(tb.AdaBoostClassifier(n_estimators=1).fit(X, y), X, y, 1).round(2)
        label  prediction  margin  weight
    20   True       False    -1.0     0.5
    """
    whole_number("n", n)
    fitted_model = fitted(model)
    module = fitted_model.module
    data = encode_rows(model, X, y, sample_weight)
    if fitted_model.is_regression:
        results = _regression_results(module, data, y)
    else:
        results = _classification_results(module, data, y)

    if isinstance(module, BoostedClasses | BoostedValues):
        log_weights = _final_log_weights(module, data, _initial_weights(model, data))
        results = results._replace(hardness=log_weights, columns={**results.columns, "weight": log_weights.exp()})

    order = results.hardness.argsort(descending=True, stable=True)
    hardest = order[data.weights[order] > 0][:n]
    positions = hardest.cpu().numpy()

    table = {
        "label": results.labels[positions],
        "prediction": fitted_model.predictions(None, results.decisions[hardest]),
    }
    for name, values in results.columns.items():
        table[name] = values[hardest].cpu().numpy()
    index = X.index[positions] if isinstance(X, pd.DataFrame) else positions
    return pd.DataFrame(table, index)


def log_weight_factors(module: BoostedClasses, votes: Tensor, y: Tensor) -> Tensor:
    """Return the logarithm of the factor by which the summed `votes` have multiplied each weight [rows, members]."""
    if module.n_outputs == 1:  # a lone class gets negative votes, as the first of two does
        voted_classes = y.new_tensor([1])
    else:
        voted_classes = torch.arange(module.n_outputs, device=y.device)[-votes.shape[1] :]

    votes_against = torch.where(y[:, None] == voted_classes, -votes, votes)
    n_members = module.ensemble.shape[1]
    if n_members <= 1:
        votes_against = votes_against.sum(1, keepdim=True)

    # An unknown label is wrong whichever way the vote goes.
    return torch.where(y[:, None] >= 0, votes_against, votes_against.abs())


def _classification_results(module: Model, data: EncodedRows, y: Any) -> _RowResults:
    row_margins = _margins(module, data)
    return _RowResults(
        labels=target_vector(y, len(data.rows)),
        decisions=module.choices(data.rows),
        hardness=-row_margins,
        columns={"margin": row_margins},
    )


def _regression_results(module: Model, data: EncodedRows, y: Any) -> _RowResults:
    """Describe each row by the target with its largest residual."""
    scores = module.chunked_scores(data.rows)
    hardness, worst_target = data.residuals(scores).abs().max(1)
    predicted = scores[:, data.central_outputs].gather(1, worst_target[:, None])[:, 0]
    actual = data.targets.gather(1, worst_target[:, None])[:, 0]
    residuals = actual - predicted

    if data.y.ndim == 1:
        return _RowResults(target_vector(y, len(data.rows)), predicted, hardness, {"residual": residuals})
    return _RowResults(actual.cpu().numpy(), predicted, hardness, {"target": worst_target, "residual": residuals})


def _first_stages(model: Any, n_estimators: int | None) -> Model:
    """Return the model of the first `n_estimators` rounds or members; for None, the whole model."""
    module = fitted(model).module
    if n_estimators is None:
        return module

    whole_number("n_estimators", n_estimators)
    truncated = module.first(n_estimators)
    if truncated is None:
        raise not_applicable("n_estimators", "a boosted or bagged model", model)
    return truncated


def _margins(module: Model, data: EncodedRows) -> Tensor:
    if module.n_outputs == 1:  # the only class is always predicted
        return torch.where(data.y == 0, 1.0, -1.0).double()

    leads = []
    for chunk in data.chunks(module.row_width):
        if isinstance(module, BoostedClasses):
            scores = _normalised_votes(module, chunk.rows)
        else:
            scores = module.chunked_scores(chunk.rows)
        true_class = chunk.y.clamp(min=0)[:, None]
        true_score = scores.gather(1, true_class)[:, 0]
        best_other_score = scores.scatter(1, true_class, -torch.inf).amax(1)
        leads.append(true_score - best_other_score)
    return torch.cat(leads).clamp(-1, 1).where(data.y >= 0, -1.0)


def _normalised_votes(module: BoostedClasses, rows: Rows) -> Tensor:
    """Return the votes [rows, classes], in units of the largest lead that one class could have over another."""
    votes = module.ensemble.chunked_scores(rows)
    max_votes = module.history.alphas.abs().sum(0)
    if votes.shape[1] == 1:  # one column votes for the second class and against the first
        votes = torch.cat([-votes, votes], 1)
        max_votes = max_votes.repeat(2)

    max_lead = float(max_votes.sort().values[-2:].sum())
    return votes / max_lead if max_lead else votes


def _initial_weights(model: Any, data: EncodedRows) -> Tensor:
    """Return the rows' weights before the first round: `sample_weight` times the model's `class_weight`."""
    class_weight = fitted(model).class_weight
    if class_weight is None:
        return data.weights

    weights = data.weights.cpu().numpy()
    codes = data.y.clamp(min=0).cpu().numpy()
    return data.weights.new_tensor(with_class_weights(weights, class_weight, model.classes_, codes))


def _final_log_weights(module: BoostedClasses | BoostedValues, data: EncodedRows, initial_weights: Tensor) -> Tensor:
    """Replay the rounds, and return the logarithm of each row's fraction of the weight of all the members."""
    log_weights = initial_weights.log()[:, None]  # [rows, members], by broadcasting
    if isinstance(module, BoostedClasses):
        log_weights = log_weights + log_weight_factors(module, module.ensemble.chunked_scores(data.rows), data.y)
    else:
        loss = LOSSES[module.variant]
        has_weight = initial_weights[:, None] > 0
        for predicted, alpha in zip(module.ensemble.round_outputs(data.rows), module.alphas, strict=True):
            residuals = (predicted / 2 - data.y[:, None] / 2).abs()  # halved, so that the difference cannot overflow
            residuals = residuals.where(has_weight, 0.0)
            relative_residuals = (residuals / residuals.max()).nan_to_num()
            log_weights = log_weights + 2 * alpha * loss(relative_residuals)
    return log_weights.logsumexp(1).log_softmax(0)
