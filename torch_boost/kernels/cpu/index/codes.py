"""A dense table as the codes that trees are grown on: 0 for a missing value, or else its bin's number from 1."""

from typing import NamedTuple

import numpy as np

from torch_boost.data.limits import check_memory
from torch_boost.data.sorted import ROW_BITS, SortedColumns
from torch_boost.data.table import Table
from torch_boost.kernels.bins import Bins, bin_fractions
from torch_boost.kernels.cpu.runtime.jit import entry
from torch_boost.kernels.cpu.runtime.spans import aligned
from torch_boost.kernels.cpu.runtime.threads import for_each, spans, thread_count

LINE_BYTES = 64
_TILE_ROWS = 256
_BLOCK_ROWS = 8192  # that are copied from the columns at a time
_MOST_WHOLE = 256  # a column with no more values than this may have a bin for each, which are never joined


class ExactBins(NamedTuple):
    """The bins by which an exact search bounds its cuts. The lists have an entry for each bin, and one for the end."""

    codes: np.ndarray  # [features, rows], uint16
    ordinals: np.ndarray  # [features, rows], int32
    is_whole: np.ndarray  # [features]: whether each value has a bin
    starts: list[np.ndarray]  # in the sorted column
    first_ordinals: list[np.ndarray]


def binned_codes(table: Table, bins: Bins) -> tuple[np.ndarray, np.ndarray]:
    """Return the codes [features, rows] and each feature's number of bins. Each category is a bin."""
    values = table.values.cpu().numpy()  # type: ignore[union-attr]
    n_rows, n_features = values.shape
    categories = table.schema.category_values()
    edges = [(known[:-1] if len(known) else bins.edges(feature)).numpy() for feature, known in enumerate(categories)]
    n_bins = np.array([len(own) + 1 for own in edges])
    dtype = np.dtype(np.uint8 if n_bins.max() <= np.iinfo(np.uint8).max else np.uint16)
    check_memory(f"Binning {n_rows:,} x {n_features:,} values", 3 * values.size * dtype.itemsize)

    sizes = 2 ** np.ceil(np.log2(n_bins)).astype(np.int64)  # so that a binary search needs no check of its range
    starts = np.append(0, sizes.cumsum())
    padded = np.full(starts[-1], np.inf)
    for start, own in zip(starts, edges, strict=False):
        padded[start : start + len(own)] = own
    codes = np.empty((n_features, n_rows), dtype)

    def write(rows: slice) -> None:
        tile = (np.empty(_TILE_ROWS), np.empty(_TILE_ROWS, np.uint64))
        _write_codes(values, rows.start, min(rows.stop, n_rows), (padded, starts), tile, codes)

    n_threads = thread_count(values.size)
    for_each(write, spans(n_rows, n_threads, n_features), n_threads)
    return codes, n_bins


@entry
def _write_codes(values: np.ndarray, first: int, last: int, search: tuple, tile: tuple, codes: np.ndarray) -> None:
    """The rows of a tile take each step of their binary searches together, so that none waits for the step before."""
    edges, starts = search
    column, found = tile
    for start in range(first, last, _TILE_ROWS):
        n_rows = min(_TILE_ROWS, last - start)
        for feature in range(values.shape[1]):
            for row in range(n_rows):
                column[row] = values[np.uint64(start + row), feature]
                found[row] = 0
            step = (starts[feature + 1] - starts[feature]) // 2
            while step:
                probed = edges[starts[feature] + step - 1 :]
                for row in range(n_rows):
                    found[row] += np.uint64(step * (probed[found[row]] < column[row]))
                step //= 2
            for row in range(n_rows):
                codes[feature, np.uint64(start + row)] = found[row] + np.uint64(1) if column[row] == column[row] else 0


def exact_bins(columns: SortedColumns, n_bins: int) -> ExactBins:
    """Cut each sorted column into `n_bins`, spaced as `kernels.bins` describes, unless it has only a few values.

    Empty bins stay, so that a heavy tie is still alone when neighbouring bins are joined.
    """
    order = columns.order.numpy()
    n_present = columns.n_present.tolist()
    n_features, n_rows = order.shape
    check_memory(f"Indexing {n_rows:,} x {n_features:,} values for trees", 9 * order.size)
    nothing = [np.empty(0)] * n_features
    found = ExactBins(
        np.empty(order.shape, np.uint16), np.empty_like(order), np.empty(n_features, bool), nothing, nothing.copy()
    )
    fractions = np.append(bin_fractions(n_bins), np.inf)

    def write(feature: int) -> None:
        n_values = int(np.count_nonzero(order[feature] >= 0))
        is_whole = columns.n_categories[feature] > 0 or n_values <= min(n_bins, _MOST_WHOLE)
        starts = np.empty((max(n_values, 1) if is_whole else n_bins) + 1, np.int32)
        first_ordinals = np.empty_like(starts)
        limits = fractions[:0] if is_whole else fractions * n_present[feature]
        by_row = (found.codes[feature], found.ordinals[feature])
        _cut_sorted(order[feature], n_present[feature], limits, by_row, (starts, first_ordinals))
        found.is_whole[feature] = is_whole
        found.starts[feature] = starts
        found.first_ordinals[feature] = first_ordinals

    for_each(write, range(n_features), thread_count(order.size))
    return found


@entry
def _cut_sorted(order: np.ndarray, n_present: int, limits: np.ndarray, by_row: tuple, by_bin: tuple) -> None:
    """Put each tie in the bin of its middle index or, without `limits`, in a bin of its own."""
    codes, ordinals = by_row
    starts, first_ordinals = by_bin
    first = n_started = 0
    ordinal = 1
    while first < n_present:
        last = first + 1
        while order[last - 1] < 0:
            last += 1
        while limits[n_started] <= (first + last) / 2 if len(limits) else n_started < ordinal:
            starts[n_started] = first
            first_ordinals[n_started] = ordinal
            n_started += 1
        for index in range(first, last):
            row = np.uint64(order[np.uint64(index)] & ROW_BITS)
            codes[row] = n_started
            ordinals[row] = ordinal
        ordinal += 1
        first = last
    for later in range(n_started, len(starts)):
        starts[later] = n_present
        first_ordinals[later] = ordinal
    for index in range(n_present, len(order)):
        codes[order[index] & ROW_BITS] = 0
        ordinals[order[index] & ROW_BITS] = 0


def by_row(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `codes` [features, rows] as blocks [blocks, rows and spare ones, record], and each block's first feature.

    A record's size is a power of two, so that none straddles two cache lines.
    """
    n_features, n_rows = codes.shape
    n_blocks = -(-n_features * codes.itemsize // LINE_BYTES)
    first_features = np.arange(n_blocks + 1) * n_features // n_blocks
    record_size = 1 << (int(np.diff(first_features).max()) - 1).bit_length()
    blocks = aligned((n_blocks, n_rows + LINE_BYTES, record_size), codes.dtype)

    def copy(item: tuple[int, int]) -> None:
        block, first = item
        own = codes[first_features[block] : first_features[block + 1], first : first + _BLOCK_ROWS]
        blocks[block, first : first + own.shape[1], : len(own)] = own.T

    items = ((block, first) for block in range(n_blocks) for first in range(0, n_rows, _BLOCK_ROWS))
    for_each(copy, items, thread_count(codes.size))
    return blocks, first_features
