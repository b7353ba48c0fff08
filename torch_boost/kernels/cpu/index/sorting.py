"""Sorting each column once, several times faster than `torch.sort`."""

import numpy as np
import torch

from torch_boost.data.sorted import ROW_BITS, TIED, SortedColumns
from torch_boost.data.sparse import dense
from torch_boost.data.table import Table
from torch_boost.kernels.cpu.runtime.instructions import prefetch_to_write
from torch_boost.kernels.cpu.runtime.jit import entry, inline
from torch_boost.kernels.cpu.runtime.threads import for_each, split_range, stop_if_cancelled, thread_count

_TILE_ROWS = 256
_MIN_RADIX_ROWS = 10_000  # for fewer, the radix sort is not worth its compiling

# The radix sort orders 64-bit keys: a value's rank among all float32s in the high half, and its row in the low half.
_RANK_SHIFT = 32
_ZERO_RANK = 2**31
_MISSING_RANK = 2**32 - 1  # of any NaN, above that of infinity
_MAGNITUDE_BITS = 2**31 - 1
_INFINITY_BITS = 0x7F800000
_DIGITS = 3
_DIGIT_BITS = 11
_RADIX = 2**_DIGIT_BITS


def sort_columns(table: Table) -> SortedColumns:
    """Sort every column of a table, on as many threads as are allowed."""
    order, n_present = sort_values(dense(table.values).cpu().numpy())
    return SortedColumns(torch.from_numpy(order), torch.from_numpy(n_present), table.schema.n_categories.tolist())


def sort_values(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the `order` and `n_present` of `SortedColumns`, for `values` [rows, features]."""
    n_rows, n_features = values.shape
    n_threads = thread_count(values.size)
    order = np.empty((n_features, n_rows), np.int32)
    n_present = np.empty(n_features, np.int64)
    as_float32 = order.view(np.float32)  # each column waits to be sorted in the memory of its result

    def transpose(rows: slice) -> None:
        _transpose(values, rows.start, rows.stop, as_float32)

    def sort(features: range) -> None:
        keys, counts = _radix_buffers(n_rows)
        for feature in features:
            stop_if_cancelled()
            if values.dtype == np.float64:
                column = values[:, feature].copy()
                if not _narrow(column, as_float32[feature]):
                    n_present[feature] = _sort_float64(column, order[feature])
                    continue
            n_present[feature] = _radix_sort(order[feature], keys, counts)

    if values.dtype == np.float32:
        for_each(transpose, split_range(n_rows, n_threads, n_features), n_threads)
    n_sorters = min(n_threads, max(2, n_features // 4))  # so that their keys take no more room than the result
    for_each(sort, [range(first, n_features, n_sorters) for first in range(n_sorters)], n_sorters)
    return order, n_present


def sorted_present(column: np.ndarray) -> np.ndarray:
    """Return a column's values in ascending order, without the missing ones."""
    if column.dtype != np.float32 or len(column) < _MIN_RADIX_ROWS:
        return np.sort(column[~np.isnan(column)])
    order = column.view(np.int32).copy()
    n_present = _radix_sort(order, *_radix_buffers(len(column)))
    return column.take(order[:n_present] & ROW_BITS)


def _narrow(column: np.ndarray, out: np.ndarray) -> bool:
    """Copy float64s to the float32s `out`, and say whether that kept every value."""
    with np.errstate(over="ignore", under="ignore"):
        out[:] = column
    return bool(((out == column) | np.isnan(column)).all())


def _sort_float64(column: np.ndarray, order: np.ndarray) -> int:
    """Write a column's `order`, and return how many values are present."""
    missing = np.isnan(column)
    rows = np.flatnonzero(~missing)  # a single NaN turns NumPy's vectorized sort off
    rows = rows[column[rows].argsort()]
    values = column[rows]
    rows[:-1] += np.where(values[1:] == values[:-1], TIED, 0)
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


def _radix_buffers(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `keys` and `counts` that `_radix_sort` works in."""
    return np.empty((2, n_rows), np.uint64), np.empty((_DIGITS, _RADIX), np.int32)


@entry
def _radix_sort(bits: np.ndarray, keys: np.ndarray, counts: np.ndarray) -> int:
    """Replace the `bits` of a float32 column by its order, and return how many values are present.

    NumPy's sort of the same keys is as fast on some processors, and five times slower on others. A column is long and
    its ranks take all 32 bits, so the digits are fixed and writes are prefetched, unlike in a node's `sort_keys`.
    """
    n_rows = len(bits)
    source = keys[0]
    target = keys[1]
    for row in range(n_rows):
        source[row] = (np.uint64(_rank(bits[row])) << np.uint64(_RANK_SHIFT)) | np.uint64(row)

    _count_digits(source, counts)
    for digit in range(_DIGITS):
        is_constant = counts[digit, _digit(source[0], digit)] == n_rows
        if not is_constant:
            _sort_by_digit(source, digit, counts[digit], target)
            source, target = target, source
    return _write_order(source, bits)


@inline
def _rank(bits: int) -> int:
    """Return a number that orders float32s as their values do, given their bits. Both zeros get the same."""
    magnitude = bits & _MAGNITUDE_BITS
    if magnitude > _INFINITY_BITS:
        return _MISSING_RANK
    return _ZERO_RANK + (-magnitude if bits < 0 else magnitude)


@inline
def _digit(key: np.uint64, digit: int) -> np.uint64:
    return (key >> np.uint64(_RANK_SHIFT + _DIGIT_BITS * digit)) & np.uint64(_RADIX - 1)


@inline
def _count_digits(keys: np.ndarray, counts: np.ndarray) -> None:
    for digit in range(_DIGITS):
        for value in range(_RADIX):
            counts[digit, value] = 0
    for row in range(len(keys)):
        for digit in range(_DIGITS):
            counts[digit, _digit(keys[row], digit)] += 1


@inline
def _sort_by_digit(keys: np.ndarray, digit: int, cursors: np.ndarray, out: np.ndarray) -> None:
    """Write the keys in a stable order of one digit. `cursors` starts as the count of each of its values."""
    n_before = 0
    for value in range(_RADIX):
        count = cursors[value]
        cursors[value] = n_before
        n_before += count

    for row in range(len(keys)):
        value = _digit(keys[row], digit)
        out[np.uint64(cursors[value])] = keys[row]
        prefetch_to_write(out, cursors[value] + 8)
        cursors[value] += 1


@inline
def _write_order(keys: np.ndarray, order: np.ndarray) -> int:
    """Write the rows of the sorted `keys`, with their ties marked, and return how many values are present."""
    n_rows = len(order)
    for index in range(n_rows - 1):
        is_tied = (keys[index] ^ keys[index + 1]) <= np.uint64(ROW_BITS)  # they differ only in their rows
        order[index] = (np.int64(keys[index]) & ROW_BITS) | (TIED if is_tied else 0)

    n_present = n_rows
    while n_present > 0 and keys[n_present - 1] >> np.uint64(_RANK_SHIFT) == np.uint64(_MISSING_RANK):
        n_present -= 1
    ends_with_missing = n_present < n_rows
    order[n_rows - 1] = (np.int64(keys[n_rows - 1]) & ROW_BITS) | (TIED if ends_with_missing else 0)
    return n_present
