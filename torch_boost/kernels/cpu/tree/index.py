"""The table as the engine reads it: each cell's ordinal and bin, and where the bins lie in a histogram."""

import math
from typing import NamedTuple

import numpy as np

from torch_boost.data.limits import check_memory
from torch_boost.data.sorted import ROW_BITS, SortedColumns, SparseColumns
from torch_boost.kernels.cpu.index import sparse
from torch_boost.kernels.cpu.index.bins import CACHED_BYTES, WHOLE_BINS, BinnedColumns, cut_bins
from torch_boost.kernels.cpu.runtime.jit import entry
from torch_boost.kernels.cpu.runtime.threads import for_each, thread_count
from torch_boost.kernels.cpu.tree.intrinsics import BLOCK_LANES

FEWEST_BINS, FEW_CELLS = 24, 1000
CACHED_BINS = 1000  # of each feature; beyond about this many, adding a row misses the cache
ROOT_BINS, NODE_BINS = 3.0, 6.0  # times sqrt(rows): more bins cost more to sum, fewer leave more rows to scan
SCAN_CELLS = 800  # that cost as much as refining and scanning a feature, which in a small node most features need

# A sparse column's cells in a histogram go from `first` up to `last`, and its zeros belong before the cell `zero`.
# One that is `plain` is numeric and has no missing value.
COLUMN = np.dtype([(name, np.int32) for name in ("first", "last", "zero", "plain")])


class Layout(NamedTuple):
    """Where bins lie in a histogram. Each *level* halves them, since a smaller node needs fewer.

    A feature's cell 0 has the sums of its missing rows, and cell `i` those and all up to the end of bin `i - 1`.
    """

    base: np.ndarray  # [features + 1]: each feature's cell 0
    shift: np.ndarray  # [levels, features]: how often its bins are halved
    n_cells: np.ndarray  # [levels]: with `SCAN_CELLS` more for each feature that may need a scan
    most_rows: np.ndarray  # [levels]: of a node that this level serves
    # A block's features are added to in two halves. [levels, blocks, halves, 5 * BLOCK_LANES], int32: for each feature
    # its first code, its missing code, its shift, its cell 0, and the lanes of a cell
    lanes: np.ndarray
    cached: np.ndarray  # [levels, blocks], bool: whether both halves fit the cache, and one pass over the rows does
    block: np.ndarray  # [features]
    first_ordinal: np.ndarray  # [bins]
    divisible: np.ndarray  # [features], bool: whether any of its bins holds several values


class Stored(NamedTuple):
    """What a sparse table adds to `Layout`.

    Its histograms have a node's total in cell 0, and then each bin's own sums, without the zeros. A *value* is
    an ordinal, counted through all features.
    """

    fewest: int = 1  # stored cells that a split needs. A column with fewer has no cells, and is in no row's list
    kept: np.ndarray = np.empty(0, np.int64)  # the other features
    columns: np.ndarray = np.empty(0, COLUMN)  # [features]
    cell: np.ndarray = np.empty(0, np.int64)  # [bins]; -1 for one that has none
    divisible: np.ndarray = np.empty(0, bool)  # [cells]
    first_value: np.ndarray = np.empty(0, np.int64)  # [features + 1]
    feature: np.ndarray = np.empty(0, np.int32)  # [values]
    values: np.ndarray = np.empty(0, np.int32)  # of the cells in `bins.by_row`


class Ranks(NamedTuple):
    """Where this index lies in a table whose columns may be on several ranks."""

    first_feature: int
    n_own: int
    n_features: int  # of all ranks, as are the next three
    categorical: np.ndarray  # [features], bool
    row_cells: float  # the mean number that a row has
    n_cells: np.ndarray  # [levels]
    callback: int  # the address of the function that sends a message; 0 on one rank


class Index(NamedTuple):
    """One table."""

    ordinals: np.ndarray  # [features, rows], int32; no features if the table is sparse
    missing: np.ndarray  # [features]: the ordinal of a missing value
    bins: BinnedColumns
    layout: Layout
    stored: Stored
    ranks: Ranks


class DenseIndexer:
    """Bins a table once, and lays the bins out for any criterion."""

    def __init__(self, columns: SortedColumns) -> None:
        order = columns.order.numpy()
        n_features, n_rows = order.shape
        check_memory(f"Indexing {n_rows:,} x {n_features:,} values for trees", 6 * order.size)
        self._ordinals, self._missing = np.empty_like(order), np.empty(n_features, np.int64)

        def number(feature: int) -> None:
            self._missing[feature] = _write_ordinals(order[feature], self._ordinals[feature])

        for_each(number, range(n_features), thread_count(order.size))
        n_bins, shared = count_root_bins(*order.shape), not has_few_values(self._missing)
        self.bins = cut_bins(columns, n_bins, 2 * BLOCK_LANES, isolate_ties=True, shared=shared)

    def index(self, width: int, fewest: int) -> Index:
        """Return the index for cells of `width` lanes."""
        layout, n_features = _lay_out(self.bins, self._ordinals, self._missing, width), len(self._missing)
        ranks = Ranks(0, n_features, n_features, self.bins.categorical, float(n_features), layout.n_cells, 0)
        return Index(self._ordinals, self._missing, self.bins, layout, Stored(), ranks)


class SparseIndexer:
    """The same for a sparse table, whose nodes never join bins."""

    def __init__(self, columns: SparseColumns) -> None:
        self.bins = sparse.cut_stored(columns)

    def index(self, width: int, fewest: int) -> Index:
        """Return the index for cells of `width` lanes, and for splits that need the `fewest` stored cells."""
        bins, sizes, n_bins = self.bins, sparse.bin_sizes(self.bins), np.diff(self.bins.first)
        n_features, n_stored = len(n_bins), np.diff(bins.offsets) - (bins.zero_bin >= 0)
        summed, kept = sparse.is_summed(bins) & (n_stored >= fewest).repeat(n_bins), np.flatnonzero(n_stored >= fewest)
        cells = np.append(1, 1 + summed.cumsum())
        bins = sparse.with_codes(bins, cell := np.where(summed, cells[:-1], -1), 8 * width)
        plain, columns = ~bins.categorical & (sizes[bins.first[1:] - 1] == 0), np.empty(n_features, COLUMN)
        columns["first"], columns["last"], columns["plain"] = cells[bins.first[:-1]], cells[bins.first[1:]], plain
        columns["zero"] = cells[np.maximum(bins.zero_bin, bins.first[:-1])]

        values, first_value = np.empty_like(bins.order), np.zeros(n_features + 1, np.int64)
        _write_values(bins.order, bins.offsets, values, first_value)
        missing, first_ordinal = np.diff(first_value) - 1, values.take(sizes.cumsum() - sizes, mode="clip")
        first_ordinal = first_ordinal - first_value[:-1].repeat(n_bins)
        first_ordinal[bins.first[1:] - 1], values[~summed.repeat(sizes)] = missing, -1
        of_value, by_row = np.arange(n_features, dtype=np.int32).repeat(missing + 1), sparse.list_by_row(bins, values)
        divisible = np.append(False, bins.divisible[summed])
        stored = Stored(fewest, kept, columns, cell, divisible, first_value, of_value, by_row.labels)

        layout = Layout(
            base=bins.first,
            shift=np.zeros((1, n_features), np.int64),
            n_cells=cells[-1:] + len(kept),
            most_rows=np.array([bins.n_rows]),
            lanes=np.empty((1, 0, 2, 0), np.int32),
            cached=np.empty((1, 0), bool),
            block=np.arange(len(bins.blocks) - 1).repeat(np.diff(bins.blocks)),
            first_ordinal=first_ordinal,
            divisible=np.add.reduceat(bins.divisible, bins.first[:-1]) > 0,
        )
        row_cells = float(n_stored[kept].sum() / bins.n_rows)
        ranks = Ranks(0, n_features, n_features, bins.categorical, row_cells, layout.n_cells, 0)
        return Index(np.empty((0, bins.n_rows), np.int32), missing, bins, layout, stored, ranks)


def has_few_values(n_values: np.ndarray) -> bool:
    """Say whether a histogram of features with so many values is small enough for each thread to have its own."""
    return int(n_values.sum()) + len(n_values) <= FEW_CELLS


def count_root_bins(n_features: int, n_rows: int) -> float:
    """Return about how many bins each column is cut into."""
    wanted = ROOT_BINS * _fineness(n_features) * math.sqrt(n_rows)
    return min(wanted, math.sqrt(wanted * CACHED_BINS))


def _fineness(n_features: int) -> float:
    """Every feature is summed but only a few are scanned, so a wide table does better with fewer bins."""
    return min(1.0, 28 / n_features) ** 0.4


def _lay_out(bins: BinnedColumns, ordinals: np.ndarray, missing: np.ndarray, width: int) -> Layout:
    """Give a node of `n` rows about `NODE_BINS * sqrt(n)` bins of each feature, as far as it has them."""
    (n_features, n_rows), n_bins = ordinals.shape, np.diff(bins.first) - 1
    feature = np.arange(n_features).repeat(n_bins + 1)
    first_ordinal = ordinals[feature, bins.order[bins.offsets[feature] + bins.start.clip(max=n_rows - 1)] & ROW_BITS]
    first_ordinal = np.where(bins.start == bins.start[bins.first[1:] - 1][feature], missing[feature], first_ordinal)
    divisible = np.add.reduceat(bins.divisible, bins.first[:-1]) > 0
    whole = bins.categorical | (~divisible & (n_bins <= WHOLE_BINS))

    most = max(FEWEST_BINS, count_root_bins(n_features, n_rows))
    wanted = most / 2 ** np.arange(int(math.log2(most / FEWEST_BINS)) + 1)
    shift = np.log2(np.maximum(n_bins / wanted[:, None], 1) * 1.25).astype(np.int64) * ~whole
    base, block = np.append(0, (n_bins + 1).cumsum()), np.arange(len(bins.blocks) - 1).repeat(np.diff(bins.blocks))
    leader = bins.blocks[block]
    codes = (bins.first[:-1] - bins.first[leader], bins.first[1:] - 1 - bins.first[leader])
    lanes = np.zeros((len(wanted), len(bins.blocks) - 1, 2, 5, BLOCK_LANES), np.int32)
    widths = np.diff(bins.blocks)
    half, lane = np.divmod(
        np.arange(n_features) - leader, np.where(widths > BLOCK_LANES, (widths + 1) // 2, widths)[block]
    )
    for row, values in enumerate((*codes, shift, base[:-1] - base[leader], width)):
        lanes[:, block, half, row, lane] = values
    n_cells = -(-n_bins >> shift) + 1
    most_rows = (2 * (wanted / NODE_BINS / _fineness(n_features)) ** 2).astype(np.int64)
    cached = np.add.reduceat(n_cells, bins.blocks[:-1], 1) * 8 * width <= CACHED_BYTES
    flat, charged = lanes.reshape(*lanes.shape[:3], -1), n_cells.sum(1) + SCAN_CELLS * (~whole).sum()
    return Layout(base, shift, charged, most_rows, flat, cached, block, first_ordinal, divisible)


@entry
def _write_ordinals(order: np.ndarray, ordinals: np.ndarray) -> int:
    """Give each row its value's place among the column's distinct ones, and return their number."""
    ordinal = 0
    for place in range(len(order)):
        ordinals[np.uint64(order[place] & ROW_BITS)] = ordinal
        ordinal += order[place] >= 0
    return ordinal


@entry
def _write_values(order: np.ndarray, offsets: np.ndarray, values: np.ndarray, first_value: np.ndarray) -> None:
    """Give each entry of the sparse columns its value. Every column has one for its missing rows."""
    for feature in range(len(offsets) - 1):
        value = first_value[feature]
        for place in range(np.uint64(offsets[feature]), np.uint64(offsets[feature + 1])):
            values[place] = value
            value += order[place] >= 0
        first_value[feature + 1] = value + 1
