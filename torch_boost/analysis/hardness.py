"""How hard each row is for a model: its margin, and the weight that boosting gives it."""

from typing import Any

import pandas as pd
import torch
from torch import Tensor

from torch_boost.analysis.fitted import CheckedRows, labelled, refusal
from torch_boost.data.targets import target_vector, with_class_weights
from torch_boost.ensembles.adaboost_r2 import LOSSES
from torch_boost.estimators.base import fitted
from torch_boost.estimators.fitted import numbers_like
from torch_boost.learners.checks import whole_number
from torch_boost.models.base import Model
from torch_boost.models.boosted import BoostedClasses, BoostedValues


@torch.no_grad()
def margins(model: Any, X: Any, y: Any, *, n_estimators: int | None = None) -> Any:
    """Return each row's normalised margin [rows]: from -1 to 1, and negative where the model is wrong.

    It is the lead of the true class over the best other one: for AdaBoost in votes, as a share of the largest lead
    that its rounds could give, and for any other classifier in probability. An unknown label has the margin -1.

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
    data = labelled(model, X, y)
    if fitted(model).is_regression:
        raise refusal("margins", "a classifier", model, "hardest_rows lists a regressor's largest misses.")
    return numbers_like(X, _margins(_first(model, n_estimators), data))


@torch.no_grad()
def hardest_rows(model: Any, X: Any, y: Any, n: int = 10, *, sample_weight: Any = None) -> pd.DataFrame:
    """Return the `n` rows that AdaBoost weighs most, which are often mislabelled, the heaviest first.

    For any other model, they are those with the lowest margin or the largest miss.

    Returns
    -------
    DataFrame
        Indexed like `X` if that is a DataFrame, and otherwise by row number. Its columns are `label`, `prediction`,
        `margin` for a classifier or `residual` for a regressor, and for AdaBoost `weight`: the row's share of the
        weight after the last round, starting from `sample_weight` and the model's `class_weight`. Of several
        targets, a row shows the `target` that it misses most.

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
    module = fitted(model).module
    data = labelled(model, X, y, sample_weight)
    if fitted(model).is_regression:
        scores = module.on(data.rows)
        hardness, worst = data.misses(scores).abs().max(1)
        predicted, truth = (
            part.reshape(len(part), -1).gather(1, worst[:, None])[:, 0] for part in (scores[:, data.compared], data.y)
        )
        labels = truth.cpu().numpy() if data.y.ndim > 1 else target_vector(y, len(data.rows))
        columns = ({"target": worst} if data.y.ndim > 1 else {}) | {"residual": truth - predicted}
    else:
        predicted = module.choices(data.rows)
        labels = target_vector(y, len(data.rows))
        columns = {"margin": _margins(module, data)}
        hardness = -columns["margin"]
    if isinstance(module, BoostedClasses | BoostedValues):
        hardness = _log_shares(module, data, _starting_weights(model, data))
        columns["weight"] = hardness.exp()
    order = hardness.argsort(descending=True, stable=True)
    order = order[data.weights[order] > 0][:n]
    chosen = order.cpu().numpy()
    table = {
        "label": labels[chosen],
        "prediction": fitted(model).predictions(None, predicted[order]),
    }
    table |= {name: values[order].cpu().numpy() for name, values in columns.items()}
    return pd.DataFrame(table, X.index[chosen] if isinstance(X, pd.DataFrame) else chosen)


def exponents(module: BoostedClasses, votes: Tensor, y: Tensor) -> Tensor:
    """Return the logarithm of the factor that the summed `votes` have put on each row's weight [rows, members]."""
    classes = torch.arange(module.n_outputs, device=y.device)[-votes.shape[1] :]
    if module.n_outputs == 1:  # its votes are negative, as for the first of two classes
        classes = classes + 1
    against = torch.where(y[:, None] == classes, -votes, votes)
    against = against if module.ensemble.shape[1] > 1 else against.sum(1, keepdim=True)
    return against.where(y[:, None] >= 0, against.abs())  # an unknown label is wrong whichever way the vote goes


def _first(model: Any, n_estimators: int | None) -> Model:
    module = fitted(model).module
    if n_estimators is None:
        return module
    whole_number("n_estimators", n_estimators)
    if (first := module.first(n_estimators)) is None:
        raise refusal("n_estimators", "a boosted or bagged model", model)
    return first


def _margins(module: Model, data: CheckedRows) -> Tensor:
    if module.n_outputs == 1:
        return (data.y == 0).double() * 2 - 1
    leads = []
    for part in data.chunks(module.row_width):
        scores = _vote_shares(module, part) if isinstance(module, BoostedClasses) else module.on(part.rows)
        own = part.y.clamp(min=0)[:, None]
        leads.append(scores.gather(1, own)[:, 0] - scores.scatter(1, own, -torch.inf).amax(1))
    return torch.cat(leads).clamp(-1, 1).where(data.y >= 0, -1.0)


def _vote_shares(module: BoostedClasses, data: CheckedRows) -> Tensor:
    """Return the classes' votes, in units of the largest lead that one could have over another."""
    votes = module.ensemble.on(data.rows)
    reaches = module.history.alphas.abs().sum(0)
    if votes.shape[1] == 1:
        votes = torch.cat([-votes, votes], 1)
        reaches = reaches.repeat(2)
    return votes / (float(reaches.sort().values[-2:].sum()) or 1.0)


def _starting_weights(model: Any, data: CheckedRows) -> Tensor:
    if (class_weight := fitted(model).class_weight) is None:
        return data.weights
    weights = data.weights.cpu().numpy()
    codes = data.y.clamp(min=0).cpu().numpy()
    return data.weights.new_tensor(with_class_weights(weights, class_weight, model.classes_, codes))


def _log_shares(module: BoostedClasses | BoostedValues, data: CheckedRows, start: Tensor) -> Tensor:
    """Replay the rounds, and return the logarithms of the rows' shares of all the members' weight."""
    logs = start.log()[:, None]
    if isinstance(module, BoostedClasses):
        logs = logs + exponents(module, module.ensemble.on(data.rows), data.y)
    else:
        for values, alpha in zip(module.ensemble.round_outputs(data.rows), module.alphas, strict=True):
            misses = (values / 2 - data.y[:, None] / 2).abs() * (start > 0)[:, None]
            logs = logs + 2 * alpha * LOSSES[module.variant]((misses / misses.max()).nan_to_num())
    return logs.logsumexp(1).log_softmax(0)
