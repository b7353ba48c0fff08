"""One rank's targets, weights and groups, coded as they are among the rows of all ranks. No row's are sent."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from torch_boost.data.groups import group_codes
from torch_boost.data.limits import check_classes
from torch_boost.data.targets import Target, is_multilabel, label_vector
from torch_boost.data.weights import row_weights
from torch_boost.distributed.group import Group
from torch_boost.distributed.shards import Shard, joined_arrays
from torch_boost.estimators.base import Estimator
from torch_boost.estimators.prepare import prepare_target


def own_target(estimator: Estimator, group: Group, shard: Shard, n_rows: int) -> Target:
    """Return this rank's part of what `prepare_target` gives for all `n_rows`, up to the unit of the weights."""
    y = shard.y
    assert y is not None
    weights = np.ones(len(y)) if shard.weights is None else shard.weights
    max_weight = max(group.each(lambda: row_weights(weights, len(y)).max() if weights.any() else 0.0))
    if not max_weight:
        row_weights(weights, len(y))  # which refuses them
    given_weights = torch.from_numpy(weights)

    if estimator._regression or is_multilabel(y):
        target = group.together(lambda: prepare_target(estimator, y, len(y), None))
        classes = group.each(lambda: target.classes)[0]
        return Target(classes, target.y, given_weights, given_weights, shard.name)

    codes, labels = group.together(lambda: pd.factorize(label_vector(y, len(y))))
    relative_weights = _keeping_positive(weights / max_weight, weights > 0)
    totals = np.bincount(codes, relative_weights)
    by_label = _target_of_labels(estimator, group, labels, totals, n_rows)

    target = Target(
        by_label.classes, torch.from_numpy(by_label.y.numpy()[codes]), given_weights, given_weights, shard.name
    )
    if estimator._class_weight() is None:
        return target
    factors = (by_label.weights / by_label.given_weights).nan_to_num().numpy()[codes]
    weights = _keeping_positive(relative_weights * factors, (weights > 0) & (factors > 0))
    return replace(target, weights=torch.from_numpy(weights))


def _target_of_labels(estimator: Estimator, group: Group, labels: Any, totals: np.ndarray, n_rows: int) -> Target:
    """Return a target with a row for each of this rank's distinct `labels`, which weighs as much as all its rows."""
    all_labels, own = _of_all_ranks(group, labels)
    all_totals, _ = _of_all_ranks(group, totals)
    n_classes = len(pd.unique(all_labels))
    check_classes("The target", n_classes, n_rows, "Is it the right column for a classifier?")

    # Each label is given twice, or else many of them would be taken for identifiers.
    target = prepare_target(estimator, np.tile(all_labels, 2), 2 * len(all_labels), np.tile(all_totals, 2))
    return Target(target.classes, target.y[own], target.weights[own], target.given_weights[own])


def own_group_codes(group: Group, groups: np.ndarray | None) -> np.ndarray | None:
    """Return this rank's part of the `group_codes` of all rows."""
    if groups is None:
        return None
    codes, labels = pd.factorize(groups)
    all_labels, own = _of_all_ranks(group, labels)
    all_codes = group_codes(all_labels, len(all_labels))
    assert all_codes is not None
    return all_codes[own][codes]


def _of_all_ranks(group: Group, values: Any) -> tuple[np.ndarray, slice]:
    """Return the ranks' `values` end to end, and where this rank's are."""
    by_rank = group.each(lambda: values)
    first = sum(map(len, by_rank[: group.rank]))
    return joined_arrays(by_rank), slice(first, first + len(values))


def _keeping_positive(weights: np.ndarray, is_positive: np.ndarray) -> np.ndarray:
    """Undo an underflow, which would make a row absent."""
    return np.maximum(weights, np.finfo(np.float64).tiny, out=weights, where=is_positive)
