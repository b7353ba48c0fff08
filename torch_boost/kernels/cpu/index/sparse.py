"""A sparse table's sorted and binned columns, which list only the cells that are not zero.

A column that has zeros lists one of them too, in a bin of its own. Nothing is ever added to that bin: its sums are a
node's total less those of the column's other bins.
"""

import math

import numpy as np

from torch_boost.data.limits import check_memory
from torch_boost.data.sorted import ROW_BITS, TIED, SparseColumns
from torch_boost.data.sparse import SparseMatrix
from torch_boost.kernels.cpu.index.bins import CACHED_BYTES, MAX_BINS, BinnedColumns, RowLists, cut_column, sort_values
from torch_boost.kernels.cpu.runtime.jit import entry
from torch_boost.kernels.cpu.runtime.threads import for_each, thread_count

MAX_STORED = 2**30  # cells, so that they and the columns' zeros can be numbered in 31 bits
FEWEST_BINS, BINS_PER_ROOT = 4, 0.5  # of the root of a column's cells: most columns are summed, and never scanned
_SHORTEST_LIST = 16  # the cells of a row in one block, on average, below which finding them costs more than adding
_BIN_COST = 8  # of clearing and bounding a bin, against adding a cell
_NEGATIVE, _POSITIVE, _MISSING, _ZERO_ROW = range(4)


def sort_stored(X: SparseMatrix, n_categories: np.ndarray) -> SparseColumns:
    """Sort all stored cells by value at once, and deal them out to their columns in that order."""
    (n_rows, n_features) = X.shape
    (indptr, indices, data) = (part.numpy() for part in (X.indptr, X.indices, X.data))
    if len(data) > MAX_STORED:
        raise ValueError(f"The sparse X stores {len(data):,} cells, and at most {MAX_STORED:,} fit. Use fewer rows.")
    check_memory(f"Indexing {len(data):,} stored values", 32 * len(data) + 200 * n_features)
    by_value = sort_values(data[:, None])[0][0] if len(data) else indices
    found = np.zeros((n_features, 4), np.int32)
    rows = np.empty_like(indices)
    _count_cells(indptr, indices, data, found, rows)

    has_zero = found[:, _ZERO_ROW] < n_rows
    n_present = found[:, :_MISSING].sum(1) + has_zero
    offsets = np.append(0, (n_present + found[:, _MISSING]).cumsum())
    zero = np.where(has_zero, found[:, _NEGATIVE], np.int64(-1))
    order = np.empty(offsets[-1], np.int32)
    order[(offsets[:-1] + zero)[has_zero]] = found[has_zero, _ZERO_ROW]
    cursors = np.stack([offsets[:-1], np.where(has_zero, offsets[:-1] + zero, -1), np.full(n_features, -1)], 1)
    _deal(by_value, (rows, indices, data), cursors, order)
    return SparseColumns(n_rows, order, offsets, n_present, zero, n_categories)


@entry
def _count_cells(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, found: np.ndarray, rows: np.ndarray
) -> None:
    """Count each column's cells of each kind, and find its first row that is zero. Write each cell's row."""
    for row in range(len(indptr) - 1):
        for cell in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            rows[cell] = row
            value = data[cell]
            feature = np.uint64(indices[cell])
            if value != 0:
                found[feature, _NEGATIVE if value < 0 else _POSITIVE if value > 0 else _MISSING] += 1
                found[feature, _ZERO_ROW] += found[feature, _ZERO_ROW] == row


@entry
def _deal(by_value: np.ndarray, cells: tuple, cursors: np.ndarray, order: np.ndarray) -> None:
    """`cursors` has each column's next place in `order`, the place of its zero, and the ordinal that it got last."""
    (rows, indices, data) = cells
    ordinal = 0
    for place in range(len(by_value)):
        cell = np.uint64(by_value[place] & ROW_BITS)
        if data[cell] != 0:
            cursor = cursors[np.uint64(indices[cell])]
            to = cursor[0] + (cursor[0] == cursor[1])
            order[to] = rows[cell] | (TIED if data[cell] != data[cell] else 0)
            if cursor[2] == ordinal:
                order[to - 1] |= TIED
            cursor[0] = to + 1
            cursor[2] = ordinal
        ordinal += by_value[place] >= 0


def cut_stored(columns: SparseColumns) -> BinnedColumns:
    """Cut each column into bins. `list_by_row` gives them their blocks and codes."""
    n_features = len(columns.zero)
    found = np.empty(len(columns.order) + n_features, np.int64)
    first = np.zeros(n_features + 1, np.int64)
    zero_bin = np.full(n_features, -1)
    _cut_columns(columns, found, first, zero_bin)
    found = found[: first[-1]]
    categorical = columns.n_categories > 0
    in_columns = (columns.n_rows, columns.order, columns.offsets, categorical, first, found >> 1, found % 2 == 1)
    return BinnedColumns(*in_columns, blocks=first[:0], zero_bin=zero_bin)


@entry
def _cut_columns(columns: SparseColumns, found: np.ndarray, first: np.ndarray, zero_bin: np.ndarray) -> None:
    for feature in range(len(zero_bin)):
        order = columns.order[columns.offsets[feature] :][: columns.n_present[feature]]
        zero = columns.zero[feature]
        wanted = min(max(FEWEST_BINS, int(BINS_PER_ROOT * math.sqrt(len(order)))), MAX_BINS)
        n_bins = cut_column(order, columns.n_categories[feature] or wanted, zero, found[first[feature] :])
        first[feature + 1] = first[feature] + n_bins
        for bin in range(first[feature], first[feature + 1]):
            if found[bin] == 2 * zero:
                zero_bin[feature] = bin


def bin_sizes(bins: BinnedColumns) -> np.ndarray:
    """Return how many entries each bin lists."""
    return np.diff(bins.start + bins.offsets[:-1].repeat(np.diff(bins.first)), append=len(bins.order))


def is_summed(bins: BinnedColumns) -> np.ndarray:
    """Say which bins rows are added to."""
    summed = bin_sizes(bins) > 0
    summed[bins.zero_bin[bins.zero_bin >= 0]] = False
    return summed


def with_codes(bins: BinnedColumns, codes: np.ndarray, bin_bytes: int) -> BinnedColumns:
    """Return `bins` with each row's `codes` [bins], but for those of -1, in blocks of about equal work."""
    sizes = bin_sizes(bins)
    n_threads = thread_count(len(bins.order))
    work = np.append(0, ((sizes + _BIN_COST) * (codes >= 0)).cumsum())[bins.first]
    n_cached = np.count_nonzero(codes >= 0) * bin_bytes / CACHED_BYTES
    n_blocks = n_threads * max(1, int(min(n_cached, len(bins.order) / bins.n_rows / _SHORTEST_LIST) / n_threads + 0.5))
    inner = work.searchsorted(work[-1] * np.arange(1, n_blocks) / n_blocks)
    bins = bins._replace(blocks=np.unique(np.concatenate([[0], inner, [len(bins.first) - 1]])))
    return bins._replace(by_row=list_by_row(bins, codes.astype(np.int32).repeat(sizes)))


def list_by_row(bins: BinnedColumns, labels: np.ndarray) -> RowLists:
    """Return the `labels` of the entries of `bins.order`, but for those of -1, by block and row."""
    n_blocks = len(bins.blocks) - 1
    lists = RowLists(np.zeros((n_blocks, bins.n_rows + 2), np.int32), np.empty_like(labels))

    def transpose(block: int) -> None:
        own = slice(*bins.offsets[bins.blocks[block : block + 2]])
        _transpose(bins.order[own], labels[own], own.start, lists.starts[block], lists.labels)

    for_each(transpose, range(n_blocks), thread_count(len(labels)))
    return lists


@entry
def _transpose(order: np.ndarray, labels: np.ndarray, first: int, starts: np.ndarray, out: np.ndarray) -> None:
    """`starts[row + 1]` serves as the row's cursor, and so ends where the next row begins."""
    for place in range(len(order)):
        starts[np.uint64((order[place] & ROW_BITS) + 2)] += labels[place] >= 0
    starts[0] = starts[1] = first
    for row in range(2, len(starts)):
        starts[row] += starts[row - 1]
    for place in range(len(order)):
        if labels[place] >= 0:
            at = np.uint64((order[place] & ROW_BITS) + 1)
            out[np.uint64(starts[at])] = labels[place]
            starts[at] += 1
