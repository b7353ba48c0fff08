"""The three kinds of `Index`: of a binned dense table, of an exact one, and of a sparse one."""

import math

import numpy as np

from torch_boost.data.sorted import SortedColumns
from torch_boost.kernels.bins import CodedTable
from torch_boost.kernels.cpu.index import sparse
from torch_boost.kernels.cpu.index.bins import BinnedColumns
from torch_boost.kernels.cpu.index.codes import by_row, exact_bins
from torch_boost.kernels.cpu.runtime.jit import entry
from torch_boost.kernels.cpu.trees import ordinals
from torch_boost.kernels.cpu.trees.layouts import BinValues, Codes, SortedIndex, SparseIndex
from torch_boost.kernels.cpu.trees.records import MISSING, CellRange
from torch_boost.kernels.cpu.trees.sparse import columns as sparse_columns
from torch_boost.kernels.cpu.trees.state import Index

MIN_BINS = 24
CACHED_BINS = 1000  # of each feature; beyond about this many, adding a row misses the cache
ROOT_BINS = 3.0  # times sqrt(rows): more bins cost more to sum, fewer leave more rows to scan
NODE_BINS = 12.0  # the same for a node
_SPACER_CELLS = 4  # after a feature of many bins, or else equal sizes would put all in the same cache sets
_SPARE_SHIFTS = 8  # which a vector may read past the last feature


def binned_index(table: CodedTable) -> Index:
    """Return the index of a dense table that is searched only at the edges of its bins."""
    codes, n_bins, is_categorical, bins = table
    index = _dense_index(codes.numpy(), is_categorical, n_bins, np.zeros((1, len(n_bins)), np.int64))
    n_numeric_bins = bins.first.diff().numpy()
    values = np.zeros(index.n_cells)
    values[_ragged_indices(index.first_cell, n_numeric_bins)] = bins.lowest.numpy()
    index.max_rows = np.array([index.n_rows])
    index.bins = BinValues(is_cut=bins.is_cut.numpy(), values=values)
    index.read_ordinals = ordinals.read_codes
    return index


def exact_index(columns: SortedColumns) -> Index:
    """Return the index of a dense table. A node of `n` rows gets about `NODE_BINS * sqrt(n)` bins of each feature."""
    n_features, n_rows = columns.order.shape
    fineness = min(1.0, 28 / n_features) ** 0.4  # all features are summed but only a few scanned, so many want few bins
    wanted = ROOT_BINS * fineness * math.sqrt(n_rows)
    root_bins = max(MIN_BINS, int(min(wanted, math.sqrt(wanted * CACHED_BINS))))
    levels = np.arange(int(math.log2(root_bins / MIN_BINS)) + 1)

    bins = exact_bins(columns, root_bins)
    n_bins = np.array([len(starts) - 1 for starts in bins.starts])
    shifts = np.where(bins.has_bin_per_value, 0, levels[:, None])
    index = _dense_index(bins.codes, np.array(columns.n_categories) > 0, n_bins, shifts)
    index.max_rows = (2 * (root_bins / 2**levels / NODE_BINS / fineness) ** 2).astype(np.int64)

    cells = _ragged_indices(index.first_cell, n_bins + 1)
    bin_start, first_ordinal = np.zeros((2, index.n_cells), np.int32)
    bin_start[cells] = np.concatenate(bins.starts)
    first_ordinal[cells] = np.concatenate(bins.first_ordinals)
    index.sorted = SortedIndex(
        order=columns.order.numpy().reshape(-1),
        offsets=n_rows * np.arange(n_features + 1),
        ordinals=bins.ordinals,
        is_divisible=~bins.has_bin_per_value,
        bin_start=bin_start,
        first_ordinal=first_ordinal,
    )
    index.read_ordinals = ordinals.read_ordinals
    return index


def _dense_index(codes: np.ndarray, is_categorical: np.ndarray, n_bins: np.ndarray, shifts: np.ndarray) -> Index:
    n_features, n_rows = codes.shape
    blocks, first_feature = by_row(codes)
    n_spacers = np.where(n_bins > 60, _SPACER_CELLS, 0)
    first_cell = np.append(0, np.cumsum(n_bins + 1 + n_spacers))
    level_bins = np.ceil(n_bins / 2**shifts).astype(np.int64)
    return Index(
        n_rows=n_rows,
        n_features=n_features,
        row_cells=n_features,
        is_categorical=is_categorical,
        first_cell=first_cell,
        n_cells=first_cell[-1],
        n_bins=level_bins.astype(np.int32),
        shifts=np.pad(shifts, [(0, 0), (0, _SPARE_SHIFTS)]).astype(np.int32),
        level_cells=(level_bins + 1).sum(1),
        codes=Codes(
            code_size=codes.itemsize,
            columns=codes.view(np.uint8),
            blocks=blocks.reshape(len(blocks), -1).view(np.uint8),
            record_size=blocks.shape[2],
            first_feature=first_feature,
        ),
    )


def _ragged_indices(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return so many consecutive indices from each of the `starts` on."""
    return np.arange(sizes.sum()) + (starts[: len(sizes)] - (sizes.cumsum() - sizes)).repeat(sizes)


def sparse_index(bins: BinnedColumns, width: int, min_stored: int) -> Index:
    """Return the index for cells of `width` lanes, and for splits that need at least `min_stored` stored cells."""
    sizes = sparse.bin_sizes(bins)
    n_bins = np.diff(bins.first)  # with one for the missing rows
    n_features = len(n_bins)
    n_stored = np.diff(bins.offsets) - (bins.zero_bin >= 0)
    is_summed = sparse.is_summed(bins) & (n_stored >= min_stored).repeat(n_bins)
    next_cell = np.append(1, 1 + is_summed.cumsum())
    cell = np.where(is_summed, next_cell[:-1], -1)
    bins = sparse.with_codes(bins, cell, 8 * width)

    columns = CellRange.array(n_features)
    columns["first"] = next_cell[bins.first[:-1]]
    columns["last"] = next_cell[bins.first[1:]]
    columns["zero"] = next_cell[np.maximum(bins.zero_bin, bins.first[:-1])]
    columns["is_plain"] = ~bins.categorical & (sizes[bins.first[1:] - 1] == 0)

    values = np.empty_like(bins.order)
    first_value = np.zeros(n_features + 1, np.int64)
    _write_values(bins.order, bins.offsets, bins.start[bins.first[1:] - 1], values, first_value)
    first_ordinal = values.take(sizes.cumsum() - sizes, mode="clip") - first_value[:-1].repeat(n_bins)
    first_ordinal[bins.first[1:] - 1] = np.diff(first_value)
    values[~is_summed.repeat(sizes)] = -1

    splittable = np.flatnonzero(n_stored >= min_stored)
    return Index(
        n_rows=bins.n_rows,
        n_features=n_features,
        row_cells=n_stored[splittable].sum() / bins.n_rows,
        is_categorical=bins.categorical,
        first_cell=bins.first,
        n_cells=next_cell[-1],
        n_bins=(n_bins - 1).astype(np.int32)[None],
        shifts=np.zeros((1, n_features), np.int32),
        max_rows=np.array([bins.n_rows]),
        level_cells=next_cell[-1:] + len(splittable),
        sorted=SortedIndex(
            order=bins.order,
            offsets=bins.offsets,
            is_divisible=np.add.reduceat(bins.divisible, bins.first[:-1]) > 0,
            bin_start=bins.start.astype(np.int32),
            first_ordinal=first_ordinal.astype(np.int32),
        ),
        sparse=SparseIndex(
            min_stored=min_stored,
            splittable=splittable,
            columns=columns,
            zero_bin=bins.zero_bin,
            cell=cell,
            is_divisible=np.append(False, bins.divisible[is_summed]),
            first_value=first_value,
            feature=np.arange(n_features, dtype=np.int32).repeat(np.diff(first_value)),
            first_feature=bins.blocks,
            block=np.arange(len(bins.blocks) - 1).repeat(np.diff(bins.blocks)),
            row_starts=bins.by_row.starts,
            cells=bins.by_row.labels,
            values=sparse.list_by_row(bins, values).labels,
        ),
        load_column=sparse_columns.load_column,
        read_ordinals=sparse_columns.read_ordinals,
    )


@entry
def _write_values(
    order: np.ndarray, offsets: np.ndarray, n_present: np.ndarray, values: np.ndarray, first_value: np.ndarray
) -> None:
    """Give each entry of the sparse columns its value. Every column has one for its missing rows."""
    for feature in range(len(n_present)):
        value = first_value[feature] + 1
        first_missing = offsets[feature] + n_present[feature]
        for index in range(np.uint64(offsets[feature]), np.uint64(first_missing)):
            values[index] = value
            value += order[index] >= 0
        for missing in range(first_missing, offsets[feature + 1]):
            values[missing] = first_value[feature] + MISSING
        first_value[feature + 1] = value
