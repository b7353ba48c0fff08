"""Finding the bins of a table, as `bins.py` defines them.

Only rows that have weight count, each once, and the target is never looked at. Distinct values are counted over all
those rows. The fractions come from a hashed sample of them, if there are many and the sample needs cutting.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.limits import check_memory
from torch_boost.data.sparse import Matrix, SparseMatrix
from torch_boost.data.table import Table
from torch_boost.kernels.bins import Bins, bin_fractions
from torch_boost.kernels.cpu.index.sorting import sorted_present
from torch_boost.kernels.cpu.runtime.threads import for_each, serial_torch, thread_count
from torch_boost.kernels.hashing import Stream, hashed

SAMPLE_ROWS = 2**18  # of which ten lie in the outermost of 255 bins
_MAX_SHIFT = 4  # distinct values
_MIN_FLOAT32_STEPS = 4
_COLUMNS_AT_ONCE = 8
_ROWS_AT_ONCE = 2**16


class ColumnBins(NamedTuple):
    """One column's bins, in ascending order."""

    lowest: np.ndarray  # each bin's minimum and maximum
    highest: np.ndarray
    is_cut: bool


def find_bins(table: Table, max_bins: int, has_weight: Tensor | None = None) -> Bins:
    """Return the bins of a table, by the rows that `has_weight` [rows] marks; by default, by all."""
    values = table.values
    features = np.flatnonzero(table.schema.n_categories == 0)
    if isinstance(values, SparseMatrix):
        n_stored = np.bincount(values.csr.indices, minlength=values.shape[1])
        features = features[n_stored[features] >= max_bins]  # no other can have too many values
    else:  # any binned form takes at least this much, which is known before the work
        check_memory(f"Binning {len(values):,} x {values.shape[1]:,} values", 2 * values.numel(), values.device)

    rows = None
    if has_weight is not None and not has_weight.all():
        rows = has_weight.cpu().nonzero()[:, 0]
    columns = _bin_by_sample(values, rows, features, max_bins)
    if isinstance(values, SparseMatrix):
        columns = {feature: column for feature, column in columns.items() if column.is_cut}
    return _gather_columns(columns, values)


def _bin_by_sample(values: Matrix, rows: Tensor | None, features: np.ndarray, max_bins: int) -> dict[int, ColumnBins]:
    """Bin columns by a sample of `rows`. One that the sample leaves uncut may have rare values, so it is read whole."""
    n_rows = len(values) if rows is None else len(rows)
    if n_rows <= SAMPLE_ROWS:
        return _bin_columns(values, rows, features, max_bins)

    sample = _sample(n_rows)
    if rows is not None:
        sample = rows[sample]
    columns = _bin_columns(values, sample, features, max_bins)
    uncut = [feature for feature in features.tolist() if not columns[feature].is_cut]
    return columns | _bin_columns(values, rows, np.array(uncut, np.int64), max_bins)


def _sample(n_rows: int) -> Tensor:
    """Return about `SAMPLE_ROWS` ascending indices below `n_rows`. They depend on nothing else."""
    key = torch.tensor(Stream.BINS, device="cpu")
    limit = 2**63 * SAMPLE_ROWS // n_rows
    chunks = []
    with serial_torch():
        for first in range(0, n_rows, _ROWS_AT_ONCE):
            indices = torch.arange(first, min(first + _ROWS_AT_ONCE, n_rows), device="cpu")
            chunks.append(indices[hashed(key, indices) < limit])
        return torch.cat(chunks)


def _bin_columns(values: Matrix, rows: Tensor | None, features: np.ndarray, max_bins: int) -> dict[int, ColumnBins]:
    """Return the bins of some columns, by all or some `rows`."""
    n_rows = len(values) if rows is None else len(rows)
    columns: dict[int, ColumnBins] = {}
    if not len(features):
        return columns
    if isinstance(values, SparseMatrix):
        selected = values if rows is None else values[rows]
        csc = selected.csr[:, features].tocsc()
        for index, feature in enumerate(features.tolist()):
            columns[feature] = _bin_column(csc.data[csc.indptr[index] : csc.indptr[index + 1]], n_rows, max_bins)
        return columns

    def bin_group(group: np.ndarray) -> None:
        for feature, cells in zip(group.tolist(), _read_columns(values, rows, group), strict=True):
            columns[feature] = _bin_column(cells, n_rows, max_bins)

    n_threads = thread_count(n_rows * len(features))
    for_two_groups_each = len(features) // (2 * n_threads)
    within_memory = _COLUMNS_AT_ONCE * SAMPLE_ROWS // n_rows
    step = max(1, min(_COLUMNS_AT_ONCE, for_two_groups_each, within_memory))
    groups = (features[first : first + step] for first in range(0, len(features), step))
    for_each(bin_group, groups, n_threads)
    return columns


def _read_columns(values: Tensor, rows: Tensor | None, features: np.ndarray) -> Iterable[np.ndarray]:
    """Return some neighbouring columns on the host. Read together, they pass over the table's memory once."""
    columns = torch.from_numpy(features).to(values.device)
    with serial_torch():
        block = values.index_select(1, columns) if rows is None else values[rows.to(values.device)[:, None], columns]
        return block.T.contiguous().cpu().numpy()


def _bin_column(cells: np.ndarray, n_rows: int, max_bins: int) -> ColumnBins:
    """Return the bins of a column that has these `cells`, and zeros in the rest of its rows."""
    values, counts = _count_distinct(cells, n_implicit_zeros=n_rows - len(cells))
    if len(values) <= max_bins:
        return ColumnBins(values, values, is_cut=False)

    ends = counts.cumsum()
    middles = ends - counts / 2
    firsts = middles.searchsorted(ends[-1] * bin_fractions(max_bins))
    firsts = np.unique(_off_float32_ties(firsts[firsts < len(values)], values))
    lasts = np.append(firsts[1:], len(values)) - 1
    return ColumnBins(values[firsts], values[lasts], is_cut=True)


def _off_float32_ties(firsts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Move a bin's first value up a little, where float32 has no room for a threshold below it.

    A float32 copy of the table, which is what an exported model reads, then falls into the same bins. Where float32 is
    too coarse for the whole neighbourhood, as for timestamps, the bin stays as it is.
    """
    if values.dtype == np.float32:
        return firsts
    candidates = np.minimum(firsts[:, None] + np.arange(_MAX_SHIFT + 1), len(values) - 1)
    low = values[candidates - 1]
    high = values[candidates]
    with np.errstate(over="ignore", invalid="ignore"):
        is_apart = high - low > _MIN_FLOAT32_STEPS * np.finfo(np.float32).eps * np.abs(high)
    is_apart |= np.isinf(high)
    is_apart[firsts == 0] = True
    return candidates[np.arange(len(firsts)), is_apart.argmax(1)]  # with none apart, argmax is 0


def _count_distinct(cells: np.ndarray, n_implicit_zeros: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a column's distinct values in ascending order, and how many rows have each."""
    values = sorted_present(cells)
    if n_implicit_zeros:
        values = np.insert(values, values.searchsorted(0), 0)
    starts = np.flatnonzero(np.append(len(values) > 0, values[1:] != values[:-1]))
    counts = np.diff(starts, append=len(values))
    values = values[starts] + 0  # without a negative zero
    if n_implicit_zeros:
        counts[values.searchsorted(0)] += n_implicit_zeros - 1
    return values, counts


def _gather_columns(columns: dict[int, ColumnBins], values: Matrix) -> Bins:
    """Put the bins of some of a table's columns end to end."""
    n_features = values.shape[1]
    no_values = torch.empty(0, dtype=values.dtype, device="cpu").numpy()
    lowest = [no_values]
    highest = [no_values]
    n_bins = np.zeros(n_features + 1, np.int64)
    is_cut = np.zeros(n_features, bool)
    for feature in sorted(columns):
        column = columns[feature]
        lowest.append(column.lowest)
        highest.append(column.highest)
        n_bins[feature + 1] = len(column.lowest)
        is_cut[feature] = column.is_cut

    bins = Bins(
        lowest=torch.from_numpy(np.concatenate(lowest)),
        highest=torch.from_numpy(np.concatenate(highest)),
        first=torch.from_numpy(n_bins.cumsum()),
        is_cut=torch.from_numpy(is_cut),
        zero=torch.zeros(n_features, dtype=torch.int64, device="cpu"),
    )
    if isinstance(values, SparseMatrix):
        for feature in columns:
            bins.zero[feature] = (bins.edges(feature) < 0).sum()
    return bins
