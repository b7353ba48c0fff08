"""Which rows are held out. `validation_fraction`, a blend's hold-out, flags and configs all draw them here."""

import numpy as np
import pandas as pd
import torch

from torch_boost.kernels.hashing import Stream, hashed


def held_out_rows(
    present: np.ndarray,
    fraction: float,
    seed: int,
    *,
    labels: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    shuffle: bool = True,
) -> np.ndarray:
    """Return a mask [rows] of about `fraction` of the `present` rows. It is empty if none can be spared.

    Parameters
    ----------
    present : ndarray of bool
        The rows that have weight. The others are never held out, and do not change the draw.
    labels : ndarray of int, optional
        Each row's class code. Every class then gives its fraction, and at least one row, but keeps one to train on.
    groups : ndarray, optional
        Rows with equal entries stay on one side.
    shuffle : bool
        False holds out the last rows, or the groups that begin last, whatever their classes.
    """
    rows = np.flatnonzero(present)
    labels, group_of_row = _labels_and_groups(rows, labels, groups)
    sizes = np.bincount(group_of_row)

    if shuffle:
        order = _shuffled(len(sizes), seed)
        is_held_out = _stratified(order, sizes, _rarest_class(group_of_row, labels), fraction)
        if not is_held_out.any():  # each stratum is a single group
            is_held_out = _stratified(order, sizes, np.zeros_like(sizes), fraction)
        _keep_every_class(is_held_out, group_of_row, labels)
    else:
        is_held_out = _stratified(np.arange(len(sizes))[::-1], sizes, np.zeros_like(sizes), fraction)

    mask = np.zeros(len(present), bool)
    mask[rows] = is_held_out[group_of_row]
    return mask


def held_out_folds(
    present: np.ndarray, n_folds: int, seed: int, *, labels: np.ndarray | None = None, groups: np.ndarray | None = None
) -> np.ndarray:
    """Return the masks [folds, rows] of shuffled, stratified folds. The arguments are those of `held_out_rows`.

    No fold holds out the whole of a class, so the only row or group of one is in none. A fold may be empty.
    """
    rows = np.flatnonzero(present)
    labels, group_of_row = _labels_and_groups(rows, labels, groups)
    sizes = np.bincount(group_of_row)

    # The groups are dealt like cards: a stratum at a time, and the largest first.
    order = _shuffled(len(sizes), seed)
    order = order[np.lexsort((-sizes[order], _rarest_class(group_of_row, labels)[order]))]
    masks = np.zeros((n_folds, len(present)), bool)
    for fold, mask in enumerate(masks):
        is_held_out = np.zeros(len(sizes), bool)
        is_held_out[order[fold::n_folds]] = True
        _keep_every_class(is_held_out, group_of_row, labels)
        mask[rows] = is_held_out[group_of_row]
    return masks


def _labels_and_groups(
    rows: np.ndarray, labels: np.ndarray | None, groups: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the class and the group of each of `rows`. By default all have one class, and each its own group."""
    labels = np.zeros(len(rows), np.int64) if labels is None else labels[rows].astype(np.int64)
    # Groups are numbered as they first appear, so that the type of their labels does not matter.
    group_of_row = np.arange(len(rows)) if groups is None else pd.factorize(groups[rows])[0]
    return labels, group_of_row


def _shuffled(n_groups: int, seed: int) -> np.ndarray:
    key = hashed(torch.tensor(seed, device="cpu"), Stream.ROWS)
    return hashed(key, torch.arange(n_groups, device="cpu")).argsort().numpy()


def _rarest_class(group_of_row: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the rarest of each group's classes, as its rank by frequency. That is the group's stratum."""
    rank_of_class = np.bincount(labels).argsort(kind="stable").argsort()
    strata = np.full(group_of_row.max() + 1, len(rank_of_class))
    np.minimum.at(strata, group_of_row, rank_of_class[labels])
    return strata


def _stratified(order: np.ndarray, sizes: np.ndarray, strata: np.ndarray, fraction: float) -> np.ndarray:
    """Mark the first groups of each stratum in `order`: those that come nearest to `fraction` of its rows."""
    by_stratum = order[strata[order].argsort(kind="stable")]
    is_held_out = np.zeros(len(sizes), bool)
    for groups in np.split(by_stratum, np.bincount(strata).cumsum()[:-1]):
        if len(groups) < 2:
            continue
        n_rows = sizes[groups].cumsum()
        quota = np.round(fraction * n_rows[-1])
        n_groups = 1 + np.abs(n_rows[:-1] - quota).argmin()  # at least one, and never all
        is_held_out[groups[:n_groups]] = True
    return is_held_out


def _keep_every_class(is_held_out: np.ndarray, group_of_row: np.ndarray, labels: np.ndarray) -> None:
    """Give a group back to training, in place, for each class that would have no row there."""
    n_training_rows = np.bincount(labels[~is_held_out[group_of_row]], minlength=labels.max() + 1)
    for label in np.flatnonzero((n_training_rows == 0) & (np.bincount(labels) > 0)):
        groups = group_of_row[labels == label]
        if is_held_out[groups].all():
            is_held_out[groups[0]] = False
