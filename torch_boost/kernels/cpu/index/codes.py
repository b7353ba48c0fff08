"""A dense table as the codes that trees are grown on: 0 for a missing value, or else its bin's number from 1."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from torch_boost.data.limits import check_memory
from torch_boost.data.sorted import ROW_BITS, SortedColumns
from torch_boost.kernels.bins import bin_fractions
from torch_boost.kernels.cpu.ordering import search_edges
from torch_boost.kernels.cpu.runtime.jit import entry, inline
from torch_boost.kernels.cpu.runtime.spans import LINE_BYTES, aligned
from torch_boost.kernels.cpu.runtime.threads import for_each, split_range, thread_count

_TILE_ROWS = 256
_BLOCK_ROWS = 8192  # that are copied from the columns at a time
_MAX_OWN_BINS = 256  # a column with no more values than this may have a bin for each, which are never joined


class ExactBins(NamedTuple):
    """The bins by which an exact search bounds its cuts. The lists have an entry for each bin, and one for the end."""

    codes: np.ndarray  # [features, rows], uint16
    ordinals: np.ndarray  # [features, rows], int32
    has_bin_per_value: np.ndarray  # [features], bool
    starts: list[np.ndarray]  # in the sorted column
    first_ordinals: list[np.ndarray]


class _ColumnBins(NamedTuple):
    """One feature's part of `ExactBins`."""

    codes: np.ndarray
    ordinals: np.ndarray
    starts: np.ndarray
    first_ordinals: np.ndarray


class PaddedEdges(NamedTuple):
    """Each feature's edges, followed by the infinity that `search_edges` expects."""

    edges: np.ndarray
    starts: np.ndarray  # [features + 1]


def pad_edges(edges: list[np.ndarray]) -> PaddedEdges:
    """Put the features' edges end to end."""
    sizes = [len(feature_edges) + 1 for feature_edges in edges]
    starts = np.append(0, np.cumsum(sizes))
    padded = np.full(starts[-1], np.inf)
    for start, feature_edges in zip(starts[:-1], edges, strict=True):
        padded[start : start + len(feature_edges)] = feature_edges
    return PaddedEdges(padded, starts)


def write_codes(values: np.ndarray, padded: PaddedEdges, codes: np.ndarray, first_row: int) -> None:
    """Write the codes of `values` [rows, features] into `codes` [features, all rows], from `first_row` on."""
    n_rows, n_features = values.shape

    def write(rows: slice) -> None:
        column = np.empty(_TILE_ROWS)
        n_below = np.empty(_TILE_ROWS, np.uint64)
        _write_codes(values, rows.start, min(rows.stop, n_rows), padded, column, n_below, codes, first_row)

    n_threads = thread_count(values.size)
    for_each(write, split_range(n_rows, n_threads, n_features), n_threads)


@entry
def _write_codes(
    values: np.ndarray,
    first: int,
    last: int,
    padded: PaddedEdges,
    column: np.ndarray,
    n_below: np.ndarray,
    codes: np.ndarray,
    first_row: int,
) -> None:
    """Write the codes of the rows from `first` up to `last`. `column` and `n_below` are working space for a tile."""
    edges, starts = padded
    for tile in range(first, last, _TILE_ROWS):
        n_rows = min(_TILE_ROWS, last - tile)
        for feature in range(values.shape[1]):
            for row in range(n_rows):
                column[row] = values[np.uint64(tile + row), feature]
                n_below[row] = 0

            search_edges(edges[starts[feature] : starts[feature + 1]], column, n_rows, n_below)

            for row in range(n_rows):
                is_present = column[row] == column[row]
                code = n_below[row] + np.uint64(1) if is_present else np.uint64(0)
                codes[feature, np.uint64(first_row + tile + row)] = code


def exact_bins(columns: SortedColumns, n_bins: int) -> ExactBins:
    """Cut each sorted column into `n_bins`, spaced as `kernels.bins` describes, unless it has only a few values.

    Unlike in `bins.cut_column`, empty bins stay, so that a heavy tie is still alone when neighbouring bins are joined.
    """
    order = columns.order.numpy()
    n_present = columns.n_present.tolist()
    n_features, n_rows = order.shape
    check_memory(f"Indexing {n_rows:,} x {n_features:,} values for trees", 9 * order.size)
    bins = ExactBins(
        codes=np.empty(order.shape, np.uint16),
        ordinals=np.empty_like(order),
        has_bin_per_value=np.empty(n_features, bool),
        starts=[np.empty(0)] * n_features,
        first_ordinals=[np.empty(0)] * n_features,
    )
    fractions = np.append(bin_fractions(n_bins), np.inf)

    def cut(feature: int) -> None:
        n_values = int(np.count_nonzero(order[feature] >= 0))
        has_bin_per_value = columns.n_categories[feature] > 0 or n_values <= min(n_bins, _MAX_OWN_BINS)
        if has_bin_per_value:
            limits = np.empty(0)
            starts = np.empty(max(n_values, 1) + 1, np.int32)
        else:
            limits = fractions * n_present[feature]
            starts = np.empty(n_bins + 1, np.int32)

        out = _ColumnBins(bins.codes[feature], bins.ordinals[feature], starts, np.empty_like(starts))
        _cut_on_grid(order[feature], n_present[feature], limits, out)
        bins.has_bin_per_value[feature] = has_bin_per_value
        bins.starts[feature] = out.starts
        bins.first_ordinals[feature] = out.first_ordinals

    for_each(cut, range(n_features), thread_count(order.size))
    return bins


@entry
def _cut_on_grid(order: np.ndarray, n_present: int, limits: np.ndarray, out: _ColumnBins) -> None:
    """Put each tie in the bin of its middle index or, without `limits`, in a bin of its own."""
    codes, ordinals, starts, first_ordinals = out
    n_started = 0
    ordinal = 1
    first = 0
    while first < n_present:
        last = first + 1
        while order[last - 1] < 0:  # tied with the next
            last += 1

        while _reaches_bin(n_started, limits, (first + last) / 2, ordinal):
            starts[n_started] = first
            first_ordinals[n_started] = ordinal
            n_started += 1
        for index in range(first, last):
            row = np.uint64(order[np.uint64(index)] & ROW_BITS)
            codes[row] = n_started
            ordinals[row] = ordinal
        ordinal += 1
        first = last

    for bin in range(n_started, len(starts)):
        starts[bin] = n_present
        first_ordinals[bin] = ordinal
    for index in range(n_present, len(order)):
        codes[order[index] & ROW_BITS] = 0
        ordinals[order[index] & ROW_BITS] = 0


@inline
def _reaches_bin(bin: int, limits: np.ndarray, middle: float, ordinal: int) -> bool:
    """Say whether the tie with this middle index and ordinal belongs to `bin` or a later one."""
    if len(limits):
        return limits[bin] <= middle
    return bin < ordinal


def by_row(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `codes` [features, rows] as blocks [blocks, rows and spare ones, record], and each block's first feature.

    A record's size is a power of two, so that none straddles two cache lines.
    """
    n_features, n_rows = codes.shape
    n_blocks = math.ceil(n_features * codes.itemsize / LINE_BYTES)
    first_features = np.arange(n_blocks + 1) * n_features // n_blocks
    max_width = int(np.diff(first_features).max())
    record_size = 1 << (max_width - 1).bit_length()
    blocks = aligned((n_blocks, n_rows + LINE_BYTES, record_size), codes.dtype)

    def copy(item: tuple[int, int]) -> None:
        block, first_row = item
        features = slice(first_features[block], first_features[block + 1])
        records = codes[features, first_row : first_row + _BLOCK_ROWS].T
        n_records, width = records.shape
        blocks[block, first_row : first_row + n_records, :width] = records

    items = itertools.product(range(n_blocks), range(0, n_rows, _BLOCK_ROWS))
    for_each(copy, items, thread_count(codes.size))
    return blocks, first_features
