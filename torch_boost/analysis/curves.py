"""A model's error as its rounds or members are added."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from torch_boost.analysis.fitted import CheckedRows, NotApplicableError, labelled, refusal
from torch_boost.analysis.hardness import exponents
from torch_boost.ensembles.bagging import out_of_bag
from torch_boost.estimators.base import fitted
from torch_boost.estimators.validation import given_sets
from torch_boost.models.bagged import BaggedModel
from torch_boost.models.boosted import BoostedClasses, GradientBoosted


@torch.no_grad()
def error_curves(model: Any, X: Any, y: Any, *, eval_set: Any = None, sample_weight: Any = None) -> pd.DataFrame:
    """Return the error after each round of boosting, or each member of a uniform ensemble.

    The error is the share of wrong classes, or the mean squared error.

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
        raise refusal("error_curves", "boosting, bagging, a forest or an equal vote", model)
    found = _curves(module, labelled(model, X, y, sample_weight))
    columns = {"training": found[:, 0]}
    records_losses = isinstance(module, GradientBoosted) and module.variant != "squared_error"
    if eval_set is not None:
        *given, offset = given_sets(eval_set)[-1]
        if offset is not None:
            raise ValueError("error_curves predicts without an offset, so leave it out, or see loss_curves.")
        columns["validation"] = _curves(module, labelled(model, *given))[:, 0]
    elif (recorded := getattr(model, "validation_errors_", None)) is not None and not records_losses:
        columns["validation"] = recorded[: len(found)]
    if isinstance(module, BoostedClasses):
        columns["U"] = found[:, 1]
    return pd.DataFrame(columns, pd.RangeIndex(1, len(found) + 1, name=module.stage_name))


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
        raise refusal("loss_curves", "gradient boosting", model, "error_curves follows any model that has rounds.")
    recorded = {"training": model.loss_curve_, "validation": model.validation_errors_}
    table = pd.DataFrame({name: pd.Series(losses) for name, losses in recorded.items() if losses is not None})
    return table.set_axis(pd.RangeIndex(1, len(table) + 1, name="round"))


@torch.no_grad()
def out_of_bag_curve(model: Any, X: Any, y: Any, *, sample_weight: Any = None) -> pd.DataFrame:
    """Return the error by member count, with each row judged only by the members that did not draw it.

    `X` and `y` must be the training rows, in their order. Only their number is checked. Members that a
    warm start has kept from other rows judge none.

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
    data = labelled(model, X, y, sample_weight)
    if not isinstance(module, BaggedModel):
        raise refusal("out_of_bag_curve", "bagging or a forest", model)
    if sizes := {draws.n_rows for draws in module.draws} - {len(data.rows)}:
        raise NotApplicableError(
            f"out_of_bag_curve needs the {sizes.pop():,} rows that the members were drawn from, in their order, but X "
            f"has {len(data.rows):,}. For other rows, use error_curves."
        )
    errors = []
    counts = []
    for total, n_voters in out_of_bag(module, data.rows, module.draws[-1].checksum):
        judged = data._replace(weights=data.weights * (n_voters > 0))
        errors.append(float(judged.mean(data.losses(total / n_voters[:, None])) / judged.weights.sum()))
        counts.append(int(judged.weights.count_nonzero()))
    if not counts[-1]:
        raise NotApplicableError("out_of_bag_curve needs rows that a member left out. Fit with bootstrap=True.")
    return pd.DataFrame({"error": errors, "rows": counts}, pd.RangeIndex(1, len(errors) + 1, name="members"))


def _curves(module: Any, data: CheckedRows) -> Any:
    """Return the error and `U` of each stage, as an array [stages, 2]."""
    parts = [
        torch.tensor(
            [[float(value) for value in stage] for stage in _stages(module, part)], dtype=torch.float64, device="cpu"
        )
        for part in data.chunks(module.row_width)
    ]
    return torch.stack(parts).sum(0).view(-1, 2).numpy()


def _stages(module: Any, data: CheckedRows) -> Iterator[tuple[Tensor, Tensor | float]]:
    if isinstance(module, BoostedClasses):
        for votes in module.staged_raw(data.rows):
            weights = exponents(module, votes, data.y).exp()
            # Against the rest, a wrong row has a weight of at least 2 in its own class and the winner's together.
            total = weights.sum(1) / min(weights.shape[1], 2)
            yield data.mean(data.losses(module.link(votes))), data.mean(total)
    else:
        yield from ((data.mean(data.losses(scores)), torch.nan) for scores in module.stages(data.rows))
