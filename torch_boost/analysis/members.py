"""How the members of a uniform ensemble differ, and what their mean gains by it."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_boost.analysis.fitted import not_applicable
from torch_boost.analysis.labelled import EncodedRows, encode_rows
from torch_boost.estimators.base import fitted
from torch_boost.models.base import predicted_class
from torch_boost.models.chunks import row_slices
from torch_boost.models.ensemble import Ensemble, one_hot


class Ambiguity(NamedTuple):
    """Mean squared errors, of which `member_error == blend_error + spread`.

    Attributes
    ----------
    member_error : float
        Of the average member.
    blend_error : float
        Of the ensemble.
    spread : float
        Of the members around the ensemble, which needs no labels.
    member_errors : array
        Of each member.
    """

    member_error: float
    blend_error: float
    spread: float
    member_errors: np.ndarray  # [members]


@torch.no_grad()
def ambiguity(model: Any, X: Any, y: Any, *, sample_weight: Any = None) -> Ambiguity:
    """Split the average member's squared error into the ensemble's error and the members' spread around it.

    It applies to bagging, forests, and votes or blends with equal weights. A classifier's squared error is the Brier
    score: that of its probabilities, or of its one-hot votes under a hard vote, summed over the classes. Several
    targets are summed too.

    Examples
    --------
    >>> import torch_boost as tb
    >>> from sklearn.datasets import make_friedman1
    >>> X, y = make_friedman1(400, random_state=0)
    >>> split = ambiguity(tb.BaggingRegressor(random_state=0).fit(X[:200], y[:200]), X[200:], y[200:])
    >>> bool(np.isclose(split.member_error, split.blend_error + split.spread))
    True
    """
    module = fitted(model).module
    members = _uniform_members("ambiguity", model)
    data = encode_rows(model, X, y, sample_weight)

    member_errors = data.weights.new_zeros(members.shape[0])
    spreads = torch.zeros_like(member_errors)
    blend_error = data.weights.new_zeros(())
    for chunk in data.chunks(4 * module.n_outputs):
        targets, unseen_class_error = _ideal_outputs(chunk, module.n_outputs)
        blend = module.chunked_scores(chunk.rows)
        blend_error += chunk.weighted_sum(_squared_distance(blend, targets) + unseen_class_error)
        for member, outputs in enumerate(members.round_outputs(chunk.rows)):
            member_errors[member] += chunk.weighted_sum(_squared_distance(outputs, targets) + unseen_class_error)
            spreads[member] += chunk.weighted_sum(_squared_distance(outputs, blend))

    return Ambiguity(
        member_error=float(member_errors.mean()),
        blend_error=float(blend_error),
        spread=float(spreads.mean()),
        member_errors=member_errors.cpu().numpy(),
    )


@torch.no_grad()
def disagreement(model: Any, X: Any) -> np.ndarray:
    """Return how much each pair of members of a uniform ensemble differs [members, members].

    That is the fraction of rows on which they predict different classes, or their mean squared difference. Several
    targets are summed.

    Examples
    --------
    >>> import torch_boost as tb
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> disagreement(tb.RandomForestClassifier(5).fit(X, y), X).diagonal()
    array([0., 0., 0., 0., 0.])
    """
    members = _uniform_members("disagreement", model)
    fitted_model = fitted(model)
    rows = fitted_model.rows(X)
    n_members = members.shape[0]

    total = torch.zeros((n_members, n_members), dtype=torch.float64, device=members.device)
    for chunk in row_slices(rows, 2 * n_members):
        member_outputs = members.round_outputs(rows[chunk])
        if fitted_model.is_regression:
            values = torch.stack([outputs.flatten() for outputs in member_outputs])
            total += torch.cdist(values, values, compute_mode="donot_use_mm_for_euclid_dist").square()
        else:
            classes = torch.stack([predicted_class(outputs) for outputs in member_outputs]).double()
            total += torch.cdist(classes, classes, p=0)  # the number of rows on which they differ
    return (total / len(rows)).cpu().numpy()


def _uniform_members(caller: str, model: Any) -> Ensemble:
    members = fitted(model).module.uniform_members()
    if not isinstance(members, Ensemble):
        hint = "Bagging, forests, and votes or blends with equal weights are."
        raise not_applicable(caller, "a uniform ensemble", model, hint)
    return members


def _ideal_outputs(data: EncodedRows, n_outputs: int) -> tuple[Tensor, Tensor | float]:
    """Return a perfect model's outputs [rows, outputs], and each row's squared error in a class that has no output."""
    if data.y.is_floating_point():
        return data.targets, 0.0
    return one_hot(data.y, n_outputs), (data.y < 0).double()


def _squared_distance(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs - targets).square().sum(1)
