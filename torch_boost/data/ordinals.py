"""Each cell's place among the distinct values of its column: what a tree builder needs to know about the features."""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_boost.data.limits import check_memory
from torch_boost.data.sorted import ROW_BITS, SortedColumns


class Ordinals(NamedTuple):
    """Equal values have equal ranks. A category's rank is its place in the feature's list."""

    of_row: Tensor  # [features, rows], int32
    missing: Tensor  # [features], int64: the rank of a missing value, one above all others
    n_categories: Tensor  # [features], int64; 0 for a numeric feature


def find_ordinals(columns: SortedColumns) -> Ordinals:
    """Return the ranks, on the device of `columns`."""
    n_features, n_rows = columns.order.shape
    check_memory(f"Ranking {n_rows:,} x {n_features:,} values", n_rows * (4 * n_features + 20), columns.order.device)
    of_row, missing = torch.empty_like(columns.order), torch.empty_like(columns.n_present)
    step = max(1, 2**18 // n_rows)
    for first in range(0, n_features, step):
        order = columns.order[first : first + step]
        ends_value = (order >= 0).int()
        finished = ends_value.cumsum(1, dtype=torch.int32)
        missing[first : first + step] = finished[:, -1]
        of_row[first : first + step].scatter_(1, (order & ROW_BITS).long(), finished - ends_value)
    return Ordinals(of_row, missing, missing.new_tensor(columns.n_categories))
