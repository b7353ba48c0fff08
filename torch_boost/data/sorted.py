"""Each column's rows in ascending order: all that a split search needs to know about the features."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.table import Table
from torch_boost.data.transfer import columns_on

ROW_BITS = 2**31 - 1
TIED = -(2**31)
SORT_CELLS = 2**25  # sorted at once, which bounds the scratch memory
FLOAT32_DIGITS = 6  # float32 keeps apart all decimals with this many significant digits
MAX_DECIMAL_PLACES = 15  # up to which a power of ten, rounded to a whole number, is exact on every device


@dataclass(frozen=True)
class SortedColumns:
    """The one sort that all rounds, members and nodes share.

    An entry of `order` is a row number in its `ROW_BITS`. Its sign bit, `TIED`, says that the next entry has the
    same value, so that no threshold lies between them. Missing values come last, all marked as tied.
    """

    order: Tensor  # [features, rows], int32
    n_present: Tensor  # [features], int64: the rows that are not missing
    n_categories: list[int]  # per feature; 0 for a numeric one


class SparseColumns(NamedTuple):
    """The same for a sparse table: each column's cells that are not zero, and one that stands for its zeros."""

    n_rows: int
    order: np.ndarray  # int32
    offsets: np.ndarray  # [features + 1]: where each column begins in `order`
    n_present: np.ndarray  # [features]
    zero: np.ndarray  # [features]: the index of the zero in its column, or -1
    n_categories: np.ndarray  # [features]


def _columns_per_chunk(n_rows: int) -> int:
    return max(1, SORT_CELLS // n_rows)


def sorting_bytes(table: Table) -> int:
    """Return the scratch memory of `sort_columns`: a few copies of a chunk's values, and of its int64 rows."""
    n_rows, n_features = table.values.shape
    n_cells = n_rows * min(n_features, _columns_per_chunk(n_rows))
    return n_cells * (6 * table.values.dtype.itemsize + 40)


def sort_columns(table: Table, device: torch.device) -> SortedColumns:
    """Sort on `device`, a few columns at a time, so that the table itself need not fit there."""
    n_rows, n_features = table.values.shape
    order = torch.empty((n_features, n_rows), dtype=torch.int32, device=device)
    n_present = torch.empty(n_features, dtype=torch.int64, device=device)

    step = _columns_per_chunk(n_rows)
    for start, chunk in zip(range(0, n_features, step), columns_on(device, table.values, step), strict=True):
        # A radix sort tells -0.0 from 0.0, and may put a NaN with its sign bit set first.
        values, rows = torch.where(chunk.isnan(), torch.nan, chunk + 0.0).sort(stable=True)
        missing = values.isnan()
        tied = missing.clone()
        tied[:, :-1] |= values[:, 1:] == values[:, :-1]
        order[start : start + step] = torch.where(tied, rows + TIED, rows)
        n_present[start : start + step] = n_rows - missing.sum(1)
    return SortedColumns(order, n_present, table.schema.n_categories.tolist())


def midpoints(low: Tensor, high: Tensor) -> Tensor:
    """Return the float64 thresholds between two values of a table, with `low <= threshold < high`.

    A threshold is rounded up to a float32 where that stays below `high`, so a new value on the midpoint goes left as
    float32 and as float64.

    >>> midpoints(torch.tensor([0.1, 1], dtype=torch.float64), torch.tensor([0.3, 9], dtype=torch.float64)).tolist()
    [0.20000000298023224, 5.0]
    """
    dtype = high.dtype
    low, high = _as_written(torch.stack([low, high]).double())
    midpoint = low / 2 + high / 2  # (low + high) / 2 overflows near the largest float
    # Checked in the table's own dtype, in which a user may well compare.
    inside = (low <= midpoint) & (midpoint.to(dtype) < high.to(dtype))
    midpoint = torch.where(inside, midpoint, low)

    nearest = midpoint.float()
    rounded_up = torch.where(nearest < midpoint, nearest.nextafter(torch.full_like(nearest, torch.inf)), nearest)
    return torch.where(rounded_up < high.float(), rounded_up.double(), midpoint) + 0.0  # which turns -0.0 into 0.0


def _as_written(pairs: Tensor) -> Tensor:
    """Restore the decimals of the float64 `pairs` [2, ...] in which both values are short decimals rounded to float32.

    The midpoint of the rounded values can lie just below the decimal that is halfway, which would then go right.
    """
    places = FLOAT32_DIGITS - 1 - pairs.abs().log10().floor()
    scale = (10.0 ** places.clamp(0, MAX_DECIMAL_PLACES)).round()
    decimals = (pairs * scale).round() / scale
    return torch.where((decimals.float() == pairs).all(0), decimals, pairs)
