"""Cutting each sorted column into bins, never inside a tie.

These serve stumps and sparse tables. Their number follows the ties, and they are never joined. A dense table's tree
joins bins as its nodes shrink, and so needs the fixed grid of `codes.exact_bins`.
"""

import math
from typing import NamedTuple

import numpy as np

from torch_boost.data.sorted import ROW_BITS, SortedColumns
from torch_boost.kernels.cpu.runtime.jit import entry, inline, kernel, splice
from torch_boost.kernels.cpu.runtime.threads import for_each, split_range, thread_count

BLOCK_WIDTH = 8  # features whose codes lie side by side, so that a row's update reads one cache line for them all
MAX_BINS = 8000  # of a numeric feature
_MAX_BLOCK_BINS = 2**16  # since a code has 16 bits


class RowLists(NamedTuple):
    """A label for each of a sparse table's stored cells, by block and row, and there in the order of the features."""

    starts: np.ndarray = np.empty((0, 0), np.int32)  # [blocks, rows + 2]: where each row's list begins in `labels`
    labels: np.ndarray = np.empty(0, np.int32)


class BinnedColumns(NamedTuple):
    """Bins are numbered through all features. A feature's last bin holds its missing rows, if any."""

    n_rows: int
    order: np.ndarray  # as in SortedColumns, column after column
    offsets: np.ndarray  # [features + 1]: where each column begins in `order`
    categorical: np.ndarray  # [features], bool: then each category is a bin
    first: np.ndarray  # [features + 1]: each feature's first bin
    start: np.ndarray  # [bins]: the bin's first index in its column
    divisible: np.ndarray  # [bins], bool: whether it holds more than one value
    blocks: np.ndarray  # [blocks + 1]: each block's first feature
    # If the table is dense, for each block [rows, its features]: the row's bin, counted from the block's first
    codes: np.ndarray = np.empty(0, np.uint16)
    by_row: RowLists = RowLists()  # the codes, if it is sparse
    zero_bin: np.ndarray = np.empty(0, np.int64)  # [features], if it is sparse: the bin of the zeros, or -1


@inline
def is_sparse(bins: BinnedColumns) -> bool:
    """Say whether the columns leave out their zeros, as `kernels.cpu.index.sparse` describes."""
    return len(bins.zero_bin) > 0


@inline
def zero_bin_of(bins: BinnedColumns, feature: int) -> int:
    """Return the bin that stands for a column's zeros, or -1 if the table is dense or the column has none."""
    return bins.zero_bin[np.uint64(feature)] if is_sparse(bins) else -1


@inline
def count_entries(bins: BinnedColumns, feature: int) -> int:
    """Return the length of a column, which in a sparse one is at least its number of stored cells."""
    return bins.offsets[np.uint64(feature + 1)] - bins.offsets[np.uint64(feature)]


@splice
def column_of(bins: BinnedColumns, feature: int) -> np.ndarray:
    """Return a feature's part of `order`."""
    return bins.order[bins.offsets[feature] : bins.offsets[feature + 1]]


def cut_bins(columns: SortedColumns, wanted: float) -> BinnedColumns:
    """Cut each column into about the `wanted` number of bins, and lay their codes out in blocks."""
    order = columns.order.numpy()
    n_features, n_rows = order.shape
    n_threads = thread_count(order.size)

    packed_bins = _cut_columns(columns, int(max(2, min(wanted, MAX_BINS))), n_threads)
    first = np.cumsum([0, *map(len, packed_bins)])
    start, divisible = unpack_bins(np.concatenate(packed_bins))
    bins = BinnedColumns(
        n_rows=n_rows,
        order=order.reshape(-1),
        offsets=n_rows * np.arange(n_features + 1),
        categorical=np.array(columns.n_categories) > 0,
        first=first,
        start=start,
        divisible=divisible,
        blocks=_divide_into_blocks(first, n_threads),
        codes=np.empty(order.size + BLOCK_WIDTH, np.uint16),
    )

    def write_codes(block: int) -> None:
        _write_codes(bins, block, np.empty(n_rows, np.uint16))

    for_each(write_codes, range(len(bins.blocks) - 1), n_threads)
    return bins


def _cut_columns(columns: SortedColumns, n_bins: int, n_threads: int) -> list[np.ndarray]:
    """Return each column's packed bins."""
    order = columns.order.numpy()
    n_present = columns.n_present.numpy()
    n_features, n_rows = order.shape
    packed_bins: list[np.ndarray] = [np.empty(0)] * n_features

    def cut(features: slice) -> None:
        buffer = np.empty(n_rows + 1, np.int64)
        for feature in range(n_features)[features]:
            present = order[feature, : n_present[feature]]
            count = _cut_dense_column(present, columns.n_categories[feature] or n_bins, buffer)
            packed_bins[feature] = buffer[:count].copy()

    for_each(cut, split_range(n_features, n_threads, n_rows), n_threads)
    return packed_bins


@inline
def pack_bin(start: int, is_divisible: bool) -> int:
    """Return a bin's start and whether it is divisible as one number."""
    return 2 * start + int(is_divisible)


def unpack_bins(packed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the `start` and `divisible` of packed bins."""
    return packed >> 1, packed % 2 == 1


@entry
def _cut_dense_column(order: np.ndarray, n_bins: int, out: np.ndarray) -> int:
    return cut_column(order, n_bins, -1, out)


@kernel
def cut_column(order: np.ndarray, n_bins: int, zeros_index: int, out: np.ndarray) -> int:
    """Write the packed bins of the present rows in `order`, and then one for the missing rows. Return their number.

    The entry at `zeros_index`, unless that is -1, stands for a long tie.
    """
    n_values = 0
    for index in range(len(order)):
        n_values += order[index] >= 0

    count = 0
    bin_start = 0
    value_start = 0
    wanted_length = 1
    for index in range(len(order)):
        if order[index] < 0:  # tied with the next
            continue
        value_end = index + 1
        if index == zeros_index:
            wanted_length = 1

        if value_end - value_start >= wanted_length and bin_start < value_start:
            # A long tie gets a bin of its own, which never needs a scan.
            out[count] = pack_bin(bin_start, True)
            count += 1
            bin_start = value_start
        if value_end - bin_start >= wanted_length or value_end == len(order):
            out[count] = pack_bin(bin_start, bin_start < value_start)
            count += 1
            bin_start = value_end
            if n_values > n_bins:
                # Near the ends, where one side is small, a row moves the score most, so bins there are shorter.
                wanted_length = 1 + int(math.pi * math.sqrt(bin_start * (len(order) - bin_start)) / n_bins)
        value_start = value_end

    out[count] = pack_bin(len(order), False)
    return count + 1


def _divide_into_blocks(first: np.ndarray, n_threads: int) -> np.ndarray:
    """Divide the features evenly into a multiple of `n_threads` blocks, and further where codes would not fit."""
    n_features = len(first) - 1
    n_blocks = min(n_features, n_threads * math.ceil(n_features / (BLOCK_WIDTH * n_threads)))
    blocks = [0]
    for block in range(1, n_blocks + 1):
        edges = _divide_until_codes_fit(first, blocks[-1], block * n_features // n_blocks)
        blocks.extend(edges[1:])
    return np.array(blocks, np.int64)


def _divide_until_codes_fit(first: np.ndarray, first_feature: int, last_feature: int) -> np.ndarray:
    """Return the edges of the fewest equal parts of a range of features in which no part has too many bins."""
    n_parts = 1
    while True:
        edges = np.linspace(first_feature, last_feature, n_parts + 1).round().astype(int)
        if np.diff(first[edges]).max() <= _MAX_BLOCK_BINS:
            return edges
        n_parts += 1


@entry
def _write_codes(bins: BinnedColumns, block: int, column: np.ndarray) -> None:
    n_rows = len(column)
    first_feature = bins.blocks[block]
    width = bins.blocks[block + 1] - first_feature
    for feature in range(first_feature, first_feature + width):
        # Scattering into one column stays in the cache; scattering into the block would not.
        order = column_of(bins, feature)
        missing_bin = bins.first[feature + 1] - 1
        for bin in range(bins.first[feature], missing_bin + 1):
            code = bin - bins.first[first_feature]
            end = bins.start[bin + 1] if bin < missing_bin else n_rows
            for index in range(np.uint64(bins.start[bin]), np.uint64(end)):
                column[order[index] & ROW_BITS] = code

        codes = bins.codes[first_feature * n_rows + feature - first_feature :]
        for row in range(n_rows):
            codes[np.uint64(row * width)] = column[row]
