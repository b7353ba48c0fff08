"""Target statistics: a column of many categories becomes each category's mean target, and its count.

A member's rows are dealt into folds, and a row gets the mean of the other folds, so that none sees its own target. A
statistic is thus a small table of bins by fold and category, and a row's bin is one lookup in it.

With several such columns, a category's mean is that of what the other columns leave unexplained. Together the means
are a ridge regression on the categories, which is fitted a column at a time.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_boost.ensembles.target_statistics.variance import Variances
from torch_boost.kernels.bins import bin_fractions
from torch_boost.kernels.hashing import Stream, hashed
from torch_boost.learners.ranks import ONE_RANK, Ranks

N_FOLDS = 5  # with more, trees can better tell a fold's targets from how its means differ from the others'
UNSEEN = N_FOLDS  # the fold of the rows that a member does not train on, whose statistics come from all the folds
MIN_ROWS = 2  # of a category that has a mean. A single row's would put its target into the model
N_SWEEPS = 3  # over several columns
FIXED_POINT = 2.0**30  # the largest term of a sum, so that no number of rows overflows an int64
MEAN_STEPS = 2.0**20  # means are rounded to this many steps of the largest, so that ties tie


class CategoryColumn(NamedTuple):
    feature: int
    codes: Tensor  # [rows]: a category's number from 1, or 0 for a missing value
    n_categories: int
    ranks: Ranks = ONE_RANK  # which share out its rows


class Statistic(NamedTuple):
    """One numeric column that is made of a categorical one."""

    feature: int
    bins: Tensor  # [folds + 1, categories + 1], uint8, from 1


def assign_folds(is_present: Tensor, seed: Tensor, groups: np.ndarray | None, ranks: Ranks = ONE_RANK) -> Tensor:
    """Return each row's fold: a hash of its group, or of its number among a member's rows.

    Unlike `held_out_folds`, this does not stratify, so no fold depends on a target and ranks need not gather rows.
    """
    numbers = ranks.numbered(is_present) if groups is None else torch.as_tensor(groups, device=seed.device)
    folds = hashed(hashed(seed, Stream.BINS), numbers.long()) % N_FOLDS
    return folds.where(is_present, UNSEEN)


def sum_by_category(terms: Tensor, folds: Tensor, column: CategoryColumn) -> tuple[Tensor, Tensor]:
    """Return the sums of `terms` [rows] as whole numbers [folds, categories + 1], and their unit.

    No other step combines rows. The sums are exact in any order, however ranks share out the rows.
    """
    terms = terms.where(folds != UNSEEN, 0.0)
    largest = column.ranks.max(terms.abs().max())
    fixed = terms.div_(largest).mul_(FIXED_POINT).nan_to_num_().round_().long()

    sums = fixed.new_zeros((N_FOLDS + 1, column.n_categories + 1))
    cells = column.codes.long().add(folds, alpha=column.n_categories + 1)
    sums.view(-1).scatter_add_(0, cells, fixed)
    return column.ranks.sum(sums[:N_FOLDS]), largest / FIXED_POINT


def count_rows(folds: Tensor, column: CategoryColumn) -> Tensor:
    """Return the number of rows [folds, categories + 1]."""
    sums, _ = sum_by_category(torch.ones_like(folds, dtype=torch.float64), folds, column)
    return sums // int(FIXED_POINT)


def has_effect(targets: Tensor, weights: Tensor, folds: Tensor, column: CategoryColumn) -> bool:
    """Say whether the categories' means may differ by more than chance."""
    target_sums, _ = sum_by_category(targets, folds, column)
    weight_sums, _ = sum_by_category(weights, folds, column)
    return not Variances.of(target_sums, weight_sums).is_chance()


def out_of_fold_means(
    targets: Tensor, weights: Tensor, folds: Tensor, columns: Sequence[CategoryColumn], rows: Sequence[Tensor]
) -> list[Tensor]:
    """Return each column's shrunken means [folds + 1, categories + 1], given its `count_rows`.

    The `targets` [rows] are centred, and multiplied by the `weights`.
    """
    added_weights = []
    total_weights = []
    for column, column_rows in zip(columns, rows, strict=True):
        target_sums, _ = sum_by_category(targets, folds, column)
        weight_sums, unit = sum_by_category(weights, folds, column)
        added_weights.append(Variances.of(target_sums, weight_sums).shrinkage(int(column_rows.sum())) * unit)
        total_weights.append(_out_of_fold(weight_sums) * unit + added_weights[-1])

    means = [torch.zeros_like(totals) for totals in total_weights]
    # The finest column goes first, so that where it decides the target, the others leave that to it.
    sweep = sorted(range(len(columns)), key=lambda number: int(rows[number].any(0).sum()), reverse=True)
    for fold in range(N_FOLDS + 1):
        other_folds = folds.masked_fill(folds == fold, UNSEEN)
        residuals = targets
        for number in sweep * (N_SWEEPS if len(columns) > 1 else 1):
            sums, unit = sum_by_category(residuals, other_folds, columns[number])
            unexplained = sums.sum(0) * unit - added_weights[number] * means[number][fold]
            step = (unexplained / total_weights[number][fold]).nan_to_num()
            means[number][fold] += step
            residuals = residuals - weights * step[columns[number].codes.long()]
    return means


def _out_of_fold(sums: Tensor) -> Tensor:
    """Return, for each fold and then for `UNSEEN`, the total of the other folds' `sums`."""
    total = sums.sum(0, keepdim=True)
    return torch.cat([total - sums, total]).double()


def binned_means(means: Tensor, rows: Tensor, max_bins: int, min_rows: int) -> Tensor:
    """Return `Statistic.bins` for a column's `means`. A category of too few `rows` gets 0, the overall mean."""
    means = means.where(rows.sum(0) >= max(min_rows, MIN_ROWS), 0.0)
    rounded = (means / means.abs().max() * MEAN_STEPS).nan_to_num().round()
    return _binned(rounded, rows, max_bins)


def binned_counts(rows: Tensor, max_bins: int) -> Tensor:
    """Return `Statistic.bins` for the number of `rows` that each category has."""
    return _binned(rows.sum(0).double().repeat(N_FOLDS + 1, 1), rows, max_bins)


def _binned(values: Tensor, rows: Tensor, max_bins: int) -> Tensor:
    """Cut `values` as `kernels.bins` cuts a column in which each has so many `rows`. 0 gets a bin of its own."""
    has_rows = rows > 0
    distinct, indices = values[:N_FOLDS][has_rows].unique(return_inverse=True)
    counts = rows.new_zeros(len(distinct)).index_add_(0, indices, rows[has_rows])

    firsts = torch.arange(len(distinct), device=rows.device)
    if len(distinct) > max_bins:
        middles = counts.cumsum(0) - counts.double() / 2
        fractions = values.new_tensor(bin_fractions(max(max_bins - 2, 1)))
        around_zero = torch.stack([(distinct <= 0).sum(), (distinct < 0).sum()])[: max_bins - 1]
        firsts = torch.cat([torch.searchsorted(middles, fractions * counts.sum()), around_zero]).unique()

    firsts = firsts[(firsts > 0) & (firsts < len(distinct))]
    edges = (distinct[firsts - 1] + distinct[firsts]) / 2
    return (torch.searchsorted(edges, values) + 1).to(torch.uint8)
