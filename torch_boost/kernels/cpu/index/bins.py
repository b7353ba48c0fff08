"""Sorting each column once, several times faster than `torch.sort`, and cutting it into bins, never inside a tie."""

import math
from typing import NamedTuple

import numpy as np
import torch

from torch_boost.data.sorted import ROW_BITS, TIED, SortedColumns
from torch_boost.data.sparse import dense
from torch_boost.data.table import Table
from torch_boost.kernels.cpu.runtime.instructions import prefetch_to_write
from torch_boost.kernels.cpu.runtime.jit import entry, inline, kernel, splice
from torch_boost.kernels.cpu.runtime.threads import for_each, spans, stop_if_cancelled, thread_count

_INFINITY = 0x7F800000
_MISSING = 2**31 - 1  # the key of any NaN, above that of infinity
_TILE_ROWS = 256
_DIGITS = 3
_DIGIT_BITS = 11
_RADIX = 2**_DIGIT_BITS
_FEWEST_RADIX_ROWS = 10_000  # for fewer, it is not worth its compiling
BLOCK_WIDTH = 8  # features whose codes lie side by side, so that a row's update reads one cache line for them all
MAX_BINS = 8000
CACHED_BYTES = 480_000  # of histograms that are added to at once: with the rows passing by, they fit a 1 MB cache


def sort_columns(table: Table) -> SortedColumns:
    """Sort every column of a table, on as many threads as are allowed."""
    order, n_present = sort_values(dense(table.values).cpu().numpy())
    return SortedColumns(torch.from_numpy(order), torch.from_numpy(n_present), table.schema.n_categories.tolist())


def sort_values(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the `order` and `n_present` of `SortedColumns`."""
    n_rows, n_features = values.shape
    n_threads = thread_count(values.size)
    order = np.empty((n_features, n_rows), np.int32)
    n_present = np.empty(n_features, np.int64)
    narrow = order.view(np.float32)  # each column waits to be sorted in the place of its result
    if values.dtype == np.float32:
        pieces = spans(n_rows, n_threads, n_features)
        for_each(lambda rows: _transpose(values, rows.start, rows.stop, narrow), pieces, n_threads)

    def sort(features: slice) -> None:
        keys = np.empty((2, n_rows), np.uint64)
        counts = np.empty((_DIGITS, _RADIX), np.int32)
        for feature in range(n_features)[features]:
            stop_if_cancelled()
            if values.dtype == np.float64:
                column = values[:, feature].copy()
                with np.errstate(over="ignore", under="ignore"):
                    narrow[feature] = column
                if ((narrow[feature] != column) & (column == column)).any():
                    n_present[feature] = _sort_wide(column, order[feature])
                    continue
            n_present[feature] = _radix_sort(order[feature], keys, counts)

    n_threads = min(n_threads, max(2, n_features // 4))  # so that their keys take no more room than the result
    for_each(sort, [slice(first, None, n_threads) for first in range(n_threads)], n_threads)
    return order, n_present


def sorted_present(column: np.ndarray) -> np.ndarray:
    """Return a column's values in ascending order, without the missing ones."""
    if column.dtype != np.float32 or len(column) < _FEWEST_RADIX_ROWS:
        return np.sort(column[column == column])
    order = column.view(np.int32).copy()
    n_present = _radix_sort(order, np.empty((2, len(column)), np.uint64), np.empty((_DIGITS, _RADIX), np.int32))
    return column.take(order[:n_present] & ROW_BITS)


def _sort_wide(column: np.ndarray, order: np.ndarray) -> int:
    missing = np.isnan(column)
    rows = np.flatnonzero(~missing)  # a single NaN turns NumPy's vectorized sort off
    rows = rows[column[rows].argsort()]
    values = column[rows]
    rows[:-1] += TIED * (values[1:] == values[:-1])
    order[: len(rows)] = rows
    order[len(rows) :] = np.flatnonzero(missing) + TIED
    return len(rows)


@entry
def _transpose(values: np.ndarray, first: int, last: int, out: np.ndarray) -> None:
    last = min(last, values.shape[0])
    for tile in range(first, last, _TILE_ROWS):
        for feature in range(values.shape[1]):
            for row in range(np.uint64(tile), np.uint64(min(tile + _TILE_ROWS, last))):
                out[feature, row] = values[row, feature]


@entry
def _radix_sort(bits: np.ndarray, keys: np.ndarray, counts: np.ndarray) -> int:
    """Replace the `bits` of a float32 column by its order, and return how many values are present.

    NumPy's sort of the same keys is as fast on some processors, and five times slower on others.
    """
    n_rows = len(bits)
    source = keys[0]
    target = keys[1]
    for row in range(n_rows):
        size = bits[row] & ROW_BITS
        key = _MISSING if size > _INFINITY else -size if bits[row] < 0 else size  # both zeros get the same key
        source[row] = np.uint64(key + 2**31) << np.uint64(32) | np.uint64(row)
    for digit in range(_DIGITS):
        for value in range(_RADIX):
            counts[digit, value] = 0
    for row in range(n_rows):
        for digit in range(_DIGITS):
            counts[digit, _digit(source[row], digit)] += 1
    for digit in range(_DIGITS):
        places = counts[digit]
        if places[_digit(source[0], digit)] == n_rows:
            continue
        before = 0
        for value in range(_RADIX):
            before, places[value] = before + places[value], before
        for row in range(n_rows):
            value = _digit(source[row], digit)
            target[np.uint64(places[value])] = source[row]
            prefetch_to_write(target, places[value] + 8)
            places[value] += 1
        source, target = target, source

    for place in range(n_rows - 1):
        tied = source[place] ^ source[place + 1] <= np.uint64(ROW_BITS)
        bits[place] = np.int64(source[place]) & ROW_BITS | (TIED if tied else 0)
    n_present = n_rows
    while n_present > 0 and source[n_present - 1] >> np.uint64(32) == np.uint64(_MISSING + 2**31):
        n_present -= 1
    bits[n_rows - 1] = np.int64(source[n_rows - 1]) & ROW_BITS | (TIED if n_present < n_rows else 0)
    return n_present


@inline
def _digit(key: np.uint64, digit: int) -> np.uint64:
    return key >> np.uint64(32 + _DIGIT_BITS * digit) & np.uint64(_RADIX - 1)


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
    start: np.ndarray  # [bins]: the bin's first place in its column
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


@splice
def column_of(bins: BinnedColumns, feature: int) -> np.ndarray:
    """Return a feature's part of `order`."""
    return bins.order[bins.offsets[feature] : bins.offsets[feature + 1]]


def cut_bins(columns: SortedColumns, wanted: float) -> BinnedColumns:
    """Cut each column into about the `wanted` number of bins, and lay their codes out in blocks."""
    order = columns.order.numpy()
    n_present = columns.n_present.numpy()
    n_features, n_rows = order.shape
    n_threads = thread_count(order.size)
    n_bins = int(max(2, min(wanted, MAX_BINS)))
    starts: list[np.ndarray] = [np.empty(0)] * n_features

    def cut(features: slice) -> None:
        found = np.empty(n_rows + 1, np.int64)
        for feature in range(n_features)[features]:
            most = columns.n_categories[feature] or n_bins
            starts[feature] = found[: _cut(order[feature, : n_present[feature]], most, found)].copy()

    for_each(cut, spans(n_features, n_threads, n_rows), n_threads)
    first = np.cumsum([0] + [len(found) for found in starts])
    bins = BinnedColumns(
        n_rows=n_rows,
        order=order.reshape(-1),
        offsets=n_rows * np.arange(n_features + 1),
        categorical=np.array(columns.n_categories) > 0,
        first=first,
        start=np.concatenate(starts) >> 1,
        divisible=np.concatenate(starts) % 2 == 1,
        blocks=_blocks(first, n_threads),
        codes=np.empty(order.size + BLOCK_WIDTH, np.uint16),
    )
    for_each(
        lambda block: _write_codes(bins, block, np.empty(n_rows, np.uint16)), range(len(bins.blocks) - 1), n_threads
    )
    return bins


def _blocks(first: np.ndarray, n_threads: int) -> np.ndarray:
    """Share the features evenly among a multiple of `n_threads` blocks, whose codes must fit in 16 bits."""
    n_features = len(first) - 1
    n_blocks = min(n_features, n_threads * math.ceil(n_features / (BLOCK_WIDTH * n_threads)))
    blocks = [0]
    for block in range(1, n_blocks + 1):
        end = block * n_features // n_blocks
        pieces = 1
        while np.diff(first[edges := np.linspace(blocks[-1], end, pieces + 1).round().astype(int)]).max() > 2**16:
            pieces += 1
        blocks.extend(edges[1:])
    return np.array(blocks, np.int64)


@entry
def _cut(order: np.ndarray, n_bins: int, found: np.ndarray) -> int:
    return cut_column(order, n_bins, -1, found)


@kernel
def cut_column(order: np.ndarray, n_bins: int, zero: int, found: np.ndarray) -> int:
    """Write `2 * start + divisible` for each bin of the present rows, then for the missing ones; return the count.

    The entry at the place `zero` stands for a long tie.
    """
    n_values = 0
    for place in range(len(order)):
        n_values += order[place] >= 0
    count = bin_start = value_start = 0
    length = 1
    for place in range(len(order)):
        if order[place] < 0:
            continue
        length = 1 if place == zero else length
        if place + 1 - value_start >= length and bin_start < value_start:
            # A long tie gets a bin of its own, which never needs a scan.
            found[count] = 2 * bin_start + 1
            count += 1
            bin_start = value_start
        if place + 1 - bin_start >= length or place + 1 == len(order):
            found[count] = 2 * bin_start + (bin_start < value_start)
            count += 1
            bin_start = place + 1
            if n_values > n_bins:
                # Near the ends, where one side is small, a row moves the score most, so bins there are shorter.
                length = 1 + int(math.pi * math.sqrt(bin_start * (len(order) - bin_start)) / n_bins)
        value_start = place + 1
    found[count] = 2 * len(order)
    return count + 1


@entry
def _write_codes(bins: BinnedColumns, block: int, column: np.ndarray) -> None:
    n_rows = len(column)
    first_feature = bins.blocks[block]
    width = bins.blocks[block + 1] - first_feature
    for feature in range(first_feature, first_feature + width):
        order = column_of(bins, feature)
        last_bin = bins.first[feature + 1] - 1
        # Scattering into one column stays in the cache; scattering into the block would not.
        for bin in range(bins.first[feature], last_bin + 1):
            code = bin - bins.first[first_feature]
            for place in range(
                np.uint64(bins.start[bin]), np.uint64(bins.start[bin + 1] if bin < last_bin else n_rows)
            ):
                column[order[place] & ROW_BITS] = code
        codes = bins.codes[first_feature * n_rows + feature - first_feature :]
        for row in range(n_rows):
            codes[np.uint64(row * width)] = column[row]
