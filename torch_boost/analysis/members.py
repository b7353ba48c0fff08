"""How the members of a uniform ensemble differ, and what their mean gains by it."""

from typing import Any, NamedTuple

import numpy as np
import torch

from torch_boost.analysis.fitted import labelled, refusal
from torch_boost.estimators.base import fitted
from torch_boost.models.base import likeliest, row_slices
from torch_boost.models.ensemble import Ensemble, one_hot


class Ambiguity(NamedTuple):
    """Mean squared errors, of which `member_error == blend_error + spread`."""

    member_error: float  # of the average member
    blend_error: float  # of the ensemble
    spread: float  # of the members around the ensemble, which needs no labels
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
    members = _members("ambiguity", model)
    totals = torch.zeros((members.shape[0] + 1, 2), dtype=torch.float64, device=module.device)
    for part in labelled(model, X, y, sample_weight).chunks(4 * module.n_outputs):
        blend = module.on(part.rows)
        truth = part.y.reshape(len(part.y), -1) if fitted(model).is_regression else one_hot(part.y, module.n_outputs)
        unknown = 0.0 if fitted(model).is_regression else (part.y < 0).double()  # a class that the model lacks
        totals[-1, 0] += part.mean((blend - truth).square().sum(1) + unknown)
        for member, outputs in enumerate(members.round_outputs(part.rows)):
            totals[member, 0] += part.mean((outputs - truth).square().sum(1) + unknown)
            totals[member, 1] += part.mean((outputs - blend).square().sum(1))
    errors, spreads = totals[:-1].T.cpu().numpy()
    return Ambiguity(float(errors.mean()), float(totals[-1, 0]), float(spreads.mean()), errors)


@torch.no_grad()
def disagreement(model: Any, X: Any) -> np.ndarray:
    """Return how far each two members of a uniform ensemble differ [members, members].

    That is the share of rows on which they predict different classes, or their mean squared difference.

    Examples
    --------
    >>> import torch_boost as tb
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> disagreement(tb.RandomForestClassifier(5).fit(X, y), X).diagonal()
    array([0., 0., 0., 0., 0.])
    """
    members = _members("disagreement", model)
    rows = fitted(model).rows(X)
    n_members = members.shape[0]
    total = torch.zeros((n_members, n_members), dtype=torch.float64, device=members.device)
    for own in row_slices(rows, 2 * n_members):
        outputs = members.round_outputs(rows[own])
        if fitted(model).is_regression:
            values = torch.stack([each.flatten() for each in outputs])
            total += torch.cdist(values, values, compute_mode="donot_use_mm_for_euclid_dist").square()
        else:
            choices = torch.stack([likeliest(each) for each in outputs]).double()
            total += torch.cdist(choices, choices, p=0)
    return (total / len(rows)).cpu().numpy()


def _members(what: str, model: Any) -> Ensemble:
    if (members := fitted(model).module.uniform_members()) is None:
        raise refusal(
            what, "a uniform ensemble", model, "Bagging, forests, and votes or blends with equal weights are."
        )
    return members
