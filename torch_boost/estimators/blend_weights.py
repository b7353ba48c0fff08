"""Blending weights straight from predictions, with no estimator."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torch_boost.data.columns import shared_tensor
from torch_boost.data.targets import class_codes, label_vector, make_regression_target
from torch_boost.data.user_warnings import warn
from torch_boost.data.weights import row_weights
from torch_boost.ensembles.scoring import Scorer
from torch_boost.ensembles.weights import METHODS, fixed_weights
from torch_boost.estimators.fitted import numbers_like
from torch_boost.learners.checks import check_choice


def blend_weights(
    predictions: Any,
    y: Any,
    method: str = "linear",
    *,
    sample_weight: Any = None,
    scoring: Any = None,
    classes: Any = None,
) -> Any:
    """Return a weight for each member, from its predictions for rows that it was not trained on.

    The rows are reduced on the predictions' device, a few at a time, so the predictions are never copied whole.

    Parameters
    ----------
    predictions : tensor, array, or a list with one for each member
        Values [members, rows], or probabilities [members, rows, classes].
    y : tensor or array
        Values, or each row's class as its index on the last axis. Other labels are taken in sorted order.
    method : {"linear", "greedy", "select", "uniform"}
        As in `BlendingClassifier`.
    sample_weight : tensor or array, optional
        A row of weight zero does not count, and may hold NaN.
    scoring : str or callable, optional
        As in `BlendingClassifier`. A scorer runs on the host.
    classes : sequence, optional
        The labels of the class axis, ascending; needed if `y` lacks a class and its labels are not those indices.

    Returns
    -------
    tensor or ndarray
        [members]; a tensor on the same device for tensors. All but linear weights sum to one.

    Examples
    --------
    >>> predictions = torch.tensor([[1.0, 0.0, 2.0], [0.0, 4.0, 4.0], [3.0, 3.0, -9.0]])
    >>> blend_weights(predictions, torch.tensor([0.5, 1.0, 2.0])).round(decimals=4)
    tensor([0.5000, 0.2500, 0.0000])
    """
    if isinstance(method, str) and method == "conditional":
        raise ValueError("A conditional blend reads the features. Use BlendingClassifier or BlendingRegressor.")
    check_choice("method", method, METHODS)
    members = _members(predictions)
    first = members[0]
    weights = torch.from_numpy(row_weights(sample_weight, len(first))).to(first.device)
    if first.ndim == 1:
        classes = np.empty(0)
        target = make_regression_target(y, len(first)).y
    else:
        classes, target = _labels(y, len(first), first.shape[1], classes)
    scorer = Scorer(target.to(first.device), weights, classes, scoring)
    outputs = [member[:, None] if member.ndim == 1 else member for member in members]
    member_weights = fixed_weights(outputs, scorer, method)
    like = predictions[0] if isinstance(predictions, list | tuple) else predictions
    return numbers_like(like, torch.from_numpy(member_weights))


def _members(predictions: Any) -> list[Tensor]:
    if isinstance(predictions, list | tuple):
        members = list(map(_tensor, predictions))
    else:
        members = list(torch.atleast_1d(_tensor(predictions)))

    shapes = {tuple(member.shape) for member in members}
    if len(shapes) != 1 or members[0].ndim not in (1, 2) or not members[0].numel() or members[0].shape[1:] == (1,):
        raise ValueError(
            "predictions must be [members, rows] or [members, rows, classes], with at least two classes, but there "
            f"are {len(members)} members with the shapes {sorted(shapes)[:3]}."
        )
    if len({member.device for member in members}) > 1:
        raise ValueError("The members' predictions are on different devices. Move them to one.")
    return members


def _tensor(values: Any) -> Tensor:
    if not isinstance(values, Tensor):
        values = np.asarray(values)
        if values.dtype.kind not in "biuf":
            raise ValueError(f"predictions must be values or probabilities, but they hold {values.dtype}.")
        values = shared_tensor(values)
    return values.detach()


def _labels(y: Any, n_rows: int, n_classes: int, given: Any) -> tuple[np.ndarray, Tensor]:
    if given is not None:
        return _given_labels(y, n_rows, label_vector(given, len(given)), n_classes)
    labels = label_vector(y, n_rows)
    codes, classes = pd.factorize(labels, sort=True)
    if len(classes) == n_classes:
        return classes, torch.from_numpy(codes)
    if labels.dtype.kind in "biuf" and classes[0] >= 0 and classes[-1] < n_classes:
        if classes[0] > 0:
            warn("y has no 0, but is read as indices from 0. If its labels start at 1, pass classes=.")
        return np.arange(n_classes), torch.from_numpy(labels.astype(np.int64))
    raise ValueError(
        f"predictions has {n_classes} classes, but y has {len(classes)}, from {classes.tolist()[0]!r} to "
        f"{classes.tolist()[-1]!r}. Pass classes=, with the label of each."
    )


def _given_labels(y: Any, n_rows: int, classes: np.ndarray, n_classes: int) -> tuple[np.ndarray, Tensor]:
    if len(classes) != n_classes or (classes[1:] <= classes[:-1]).any():
        raise ValueError(f"classes must be {n_classes} labels in ascending order, not {classes.tolist()}.")
    codes = class_codes(y, classes, n_rows)
    if (codes < 0).any():
        raise ValueError(f"y has a label in row {int(codes.argmin())} that is not among {classes.tolist()}.")
    return classes, codes
