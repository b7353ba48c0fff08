"""A sparse table's sorted and binned columns, which list only the cells that are not zero.

A column that has zeros lists one of them too, in a bin of its own. Nothing is ever added to that bin: its sums are a
node's total less those of the column's other bins.
"""

import math
from typing import NamedTuple

import numpy as np

from torch_boost.data.limits import check_memory
from torch_boost.data.sorted import ROW_BITS, TIED, SparseColumns
from torch_boost.data.sparse import SparseMatrix
from torch_boost.kernels.cpu.index.bins import MAX_BINS, BinnedColumns, RowLists, cut_column, pack_bin, unpack_bins
from torch_boost.kernels.cpu.index.sorting import sort_values
from torch_boost.kernels.cpu.runtime.jit import entry, inline
from torch_boost.kernels.cpu.runtime.threads import for_each, thread_count

MAX_STORED = 2**30  # cells, so that they and the columns' zeros can be numbered in 31 bits
_MIN_BINS = 4
_BINS_PER_SQRT = 0.5  # times the square root of a column's cells: most columns are summed, and never scanned
_CACHED_BYTES = 480_000  # of histograms that are added to at once: with the rows passing by, they fit a 1 MB cache
_SHORTEST_LIST = 16  # the cells of a row in one block, on average, below which finding them costs more than adding
_BIN_COST = 8  # of clearing and bounding a bin, against adding a cell

_NEGATIVE, _POSITIVE, _MISSING, _ZERO_ROW = range(4)  # a column's tally: three counts, and its first row that is zero
_NEXT, _ZERO, _LAST_ORDINAL = range(3)  # a column's cursor: two indices in `order`, and the last value that it got


class _Cells(NamedTuple):
    rows: np.ndarray
    features: np.ndarray
    values: np.ndarray


def sort_stored(X: SparseMatrix, n_categories: np.ndarray) -> SparseColumns:
    """Sort all stored cells by value at once, and distribute them to their columns in that order."""
    n_rows, n_features = X.shape
    n_cells = len(X.data)
    if n_cells > MAX_STORED:
        raise ValueError(f"The sparse X stores {n_cells:,} cells, and at most {MAX_STORED:,} fit. Use fewer rows.")
    check_memory(f"Indexing {n_cells:,} stored values", 32 * n_cells + 200 * n_features)

    features = X.indices.numpy()
    cells = _Cells(np.empty_like(features), features, X.data.numpy())
    by_value = _sort_cells(cells)
    tally = np.zeros((n_features, 4), np.int32)
    _tally_cells(X.indptr.numpy(), cells, tally)

    has_zero = tally[:, _ZERO_ROW] < n_rows
    n_present = tally[:, [_NEGATIVE, _POSITIVE]].sum(1) + has_zero
    offsets = np.append(0, (n_present + tally[:, _MISSING]).cumsum())
    zero = np.where(has_zero, tally[:, _NEGATIVE], np.int64(-1))

    cursors = np.empty((n_features, 3), np.int64)
    cursors[:, _NEXT] = offsets[:-1]
    cursors[:, _ZERO] = np.where(has_zero, offsets[:-1] + zero, -1)
    cursors[:, _LAST_ORDINAL] = -1
    order = np.empty(offsets[-1], np.int32)
    order[cursors[has_zero, _ZERO]] = tally[has_zero, _ZERO_ROW]
    _distribute(by_value, cells, cursors, order)
    return SparseColumns(n_rows, order, offsets, n_present, zero, n_categories)


def _sort_cells(cells: _Cells) -> np.ndarray:
    """Return the order of all cells, as if they were one column."""
    if not len(cells.values):
        return np.empty(0, np.int32)
    order, _ = sort_values(cells.values[:, None])
    return order[0]


@entry
def _tally_cells(indptr: np.ndarray, cells: _Cells, tally: np.ndarray) -> None:
    """Count each column's cells of each kind, and find its first row that is zero. Write each cell's row."""
    for row in range(len(indptr) - 1):
        for cell in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            cells.rows[cell] = row
            value = cells.values[cell]
            feature = np.uint64(cells.features[cell])
            if value != 0:
                tally[feature, _kind_of(value)] += 1
                tally[feature, _ZERO_ROW] += tally[feature, _ZERO_ROW] == row  # branchless: it stops at a gap


@inline
def _kind_of(value: float) -> int:
    if value < 0:
        return _NEGATIVE
    return _POSITIVE if value > 0 else _MISSING


@entry
def _distribute(by_value: np.ndarray, cells: _Cells, cursors: np.ndarray, order: np.ndarray) -> None:
    """Append each cell that is not zero to its column of `order`, and mark the ties."""
    ordinal = 0
    for index in range(len(by_value)):
        cell = np.uint64(by_value[index] & ROW_BITS)
        value = cells.values[cell]
        if value != 0:
            cursor = cursors[np.uint64(cells.features[cell])]
            target = cursor[_NEXT] + (cursor[_NEXT] == cursor[_ZERO])  # branchless: it steps over the zero's entry
            order[target] = cells.rows[cell] | (TIED if math.isnan(value) else 0)
            if cursor[_LAST_ORDINAL] == ordinal:
                order[target - 1] |= TIED
            cursor[_NEXT] = target + 1
            cursor[_LAST_ORDINAL] = ordinal
        ordinal += by_value[index] >= 0  # branchless: a tie keeps its ordinal


def cut_stored(columns: SparseColumns) -> BinnedColumns:
    """Cut each column into bins. `with_codes` gives them their blocks and codes."""
    n_features = len(columns.zero)
    packed_bins = np.empty(len(columns.order) + n_features, np.int64)
    first = np.zeros(n_features + 1, np.int64)
    zero_bin = np.full(n_features, -1)
    _cut_columns(columns, packed_bins, first, zero_bin)

    start, divisible = unpack_bins(packed_bins[: first[-1]])
    return BinnedColumns(
        n_rows=columns.n_rows,
        order=columns.order,
        offsets=columns.offsets,
        categorical=columns.n_categories > 0,
        first=first,
        start=start,
        divisible=divisible,
        blocks=np.empty(0, np.int64),
        zero_bin=zero_bin,
    )


@entry
def _cut_columns(columns: SparseColumns, packed_bins: np.ndarray, first: np.ndarray, zero_bin: np.ndarray) -> None:
    for feature in range(len(zero_bin)):
        present = columns.order[columns.offsets[feature] :][: columns.n_present[feature]]
        zeros_index = columns.zero[feature]
        wanted = columns.n_categories[feature]
        if wanted == 0:
            wanted = min(max(_MIN_BINS, int(_BINS_PER_SQRT * math.sqrt(len(present)))), MAX_BINS)

        n_bins = cut_column(present, wanted, zeros_index, packed_bins[first[feature] :])
        first[feature + 1] = first[feature] + n_bins
        for bin in range(first[feature], first[feature + 1]):
            if packed_bins[bin] == pack_bin(zeros_index, False):
                zero_bin[feature] = bin


def bin_sizes(bins: BinnedColumns) -> np.ndarray:
    """Return how many entries each bin lists."""
    column_offsets = bins.offsets[:-1].repeat(np.diff(bins.first))
    return np.diff(column_offsets + bins.start, append=len(bins.order))


def is_summed(bins: BinnedColumns) -> np.ndarray:
    """Say which bins rows are added to."""
    summed = bin_sizes(bins) > 0
    summed[bins.zero_bin[bins.zero_bin >= 0]] = False
    return summed


def with_codes(bins: BinnedColumns, codes: np.ndarray, bin_bytes: int) -> BinnedColumns:
    """Return `bins` with each row's `codes` [bins], but for those of -1, in blocks of about equal work."""
    sizes = bin_sizes(bins)
    has_code = codes >= 0
    n_blocks = _count_blocks(bins, int(np.count_nonzero(has_code)) * bin_bytes)

    bin_work = np.where(has_code, sizes + _BIN_COST, 0)
    work_before = np.append(0, bin_work.cumsum())[bins.first]  # [features + 1]
    inner_edges = work_before.searchsorted(work_before[-1] * np.arange(1, n_blocks) / n_blocks)
    n_features = len(bins.first) - 1
    bins = bins._replace(blocks=np.unique(np.concatenate([[0], inner_edges, [n_features]])))
    return bins._replace(by_row=list_by_row(bins, codes.astype(np.int32).repeat(sizes)))


def _count_blocks(bins: BinnedColumns, histogram_bytes: int) -> int:
    """Return a multiple of the threads: enough for a block's histograms to fit the cache, if rows are long enough."""
    n_threads = thread_count(len(bins.order))
    to_fit_cache = histogram_bytes / _CACHED_BYTES
    to_keep_lists_long = len(bins.order) / bins.n_rows / _SHORTEST_LIST
    blocks_per_thread = int(min(to_fit_cache, to_keep_lists_long) / n_threads + 0.5)
    return n_threads * max(1, blocks_per_thread)


def list_by_row(bins: BinnedColumns, labels: np.ndarray) -> RowLists:
    """Return the `labels` of the entries of `bins.order`, but for those of -1, by block and row."""
    n_blocks = len(bins.blocks) - 1
    lists = RowLists(np.zeros((n_blocks, bins.n_rows + 2), np.int32), np.empty_like(labels))

    def transpose(block: int) -> None:
        first = bins.offsets[bins.blocks[block]]
        last = bins.offsets[bins.blocks[block + 1]]
        _transpose(bins.order[first:last], labels[first:last], first, lists.starts[block], lists.labels)

    for_each(transpose, range(n_blocks), thread_count(len(labels)))
    return lists


@entry
def _transpose(order: np.ndarray, labels: np.ndarray, first: int, starts: np.ndarray, out: np.ndarray) -> None:
    """Write the labels row by row, from `out[first]` on.

    `starts[row + 1]` serves as the row's cursor, and so ends where the next row begins.
    """
    for index in range(len(order)):
        row = order[index] & ROW_BITS
        starts[np.uint64(row + 2)] += labels[index] >= 0
    starts[0] = starts[1] = first
    for row in range(2, len(starts)):
        starts[row] += starts[row - 1]

    for index in range(len(order)):
        if labels[index] >= 0:
            cursor = np.uint64((order[index] & ROW_BITS) + 1)
            out[np.uint64(starts[cursor])] = labels[index]
            starts[cursor] += 1
