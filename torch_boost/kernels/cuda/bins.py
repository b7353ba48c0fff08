"""Sorted columns cut into bins of bounded length, and the sums left of every edge.

The number of bins follows from the table's shape. A bin gathers its rows' words, as long as those can be kept in the
cache. Beyond that the rows are read in their own order, and added to their bins by integer atomics.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

from torch_boost.data import sorted as sorted_columns
from torch_boost.data.limits import check_memory
from torch_boost.data.sorted import SORT_CELLS, SortedColumns
from torch_boost.kernels.cuda.launch import Tiling, ceil_div, kernel, launch, unravel
from torch_boost.kernels.cuda.packing import gather
from torch_boost.kernels.reference.scores import running_sums
from torch_boost.kernels.reference.search import value_ends

ROW_BITS = tl.constexpr(sorted_columns.ROW_BITS)
BINNED_CELLS = 2**22  # at once, so that a wide table does not cost launches for each column
MAX_BANDS = 8  # each reads the index again, 4 bytes a cell; a gather that misses the cache moves 32 or more


class BinEdges(NamedTuple):
    """The bins of some features. A bin has the number of the edge at which it ends, so bin 0 is empty."""

    features: Tensor  # [features], int64, ascending
    edges: Tensor  # [features, edges], int64: positions in the sorted column, from 0 up to the number of rows


class ThresholdBins(NamedTuple):
    """The numeric features. A bin either ends at a threshold, or holds none."""

    bins: BinEdges
    has_cut: Tensor  # [features, edges], int8
    present: Tensor  # [features], int64: the edge at which missing values begin


class CategoryBins(NamedTuple):
    """The categorical features. A category is a whole number of bins."""

    bins: BinEdges
    ends: Tensor  # [features, categories of the feature that has most + 2], int64: as `value_ends` gives them
    end_edges: Tensor  # the same, as numbers of edges


@dataclass(frozen=True)
class Index:
    """What all searches of a table share."""

    columns: SortedColumns
    numeric: ThresholdBins | None
    categorical: CategoryBins | None

    @cached_property
    def bin_of_cell(self) -> Tensor:
        """Each cell's bin [features, rows], int32."""
        order = self.columns.order
        n_features, n_rows = order.shape
        step = max(1, BINNED_CELLS // n_rows)
        needed = n_rows * (4 * n_features + 28 * min(step, n_features))
        check_memory(f"Binning {n_rows:,} x {n_features:,} values", needed, order.device)

        bin_of_cell = torch.empty_like(order)
        for kind in (self.numeric, self.categorical):
            if kind is None:
                continue
            for features, edges in zip(kind.bins.features.split(step), kind.bins.edges.split(step), strict=True):
                positions = torch.arange(n_rows, device=order.device).expand(len(edges), -1).contiguous()
                bin_of_position = torch.searchsorted(edges, positions, right=True, out_int32=True)
                bin_of_cell[features[:, None], order[features] & sorted_columns.ROW_BITS] = bin_of_position
        return bin_of_cell


def cut_bins(columns: SortedColumns, length: int) -> Index:
    """Cut every sorted column into bins of about `length` entries."""
    numeric = [feature for feature, count in enumerate(columns.n_categories) if not count]
    categorical = [feature for feature, count in enumerate(columns.n_categories) if count]
    return Index(
        columns=columns,
        numeric=_threshold_bins(columns, numeric, length) if numeric else None,
        categorical=_category_bins(columns, categorical, length) if categorical else None,
    )


def _threshold_bins(columns: SortedColumns, numeric: list[int], length: int) -> ThresholdBins:
    """Put an edge at the last threshold of every `length` entries, or at their end if they have none."""
    n_rows = columns.order.shape[1]
    device = columns.order.device
    features = torch.tensor(numeric, device=device)
    chunks = features.split(max(1, SORT_CELLS // n_rows))
    last_cut = torch.cat([_last_cuts(columns.order[chunk], length) for chunk in chunks])
    has_cut = last_cut > 0

    starts = torch.arange(0, n_rows, length, device=device)
    ends = (starts + last_cut.where(has_cut, length)).clamp(max=n_rows)
    edges = pad(ends, (1, 1))
    edges[:, -1] = n_rows
    present = torch.searchsorted(edges, columns.n_present[features, None])[:, 0]  # a column's last cut is an edge
    return ThresholdBins(BinEdges(features, edges), pad(has_cut, (1, 1)).to(torch.int8), present)


def _last_cuts(order: Tensor, length: int) -> Tensor:
    """Return how far into each run of `length` entries its last threshold lies, or 0 [features, runs]."""
    n_features, n_rows = order.shape
    ends_value = pad(order >= 0, (0, -n_rows % length)).view(n_features, ceil_div(n_rows, length), length)
    distances = torch.arange(1, length + 1, dtype=torch.int16, device=order.device)
    return torch.where(ends_value, distances, 0).amax(-1)


def _category_bins(columns: SortedColumns, categorical: list[int], length: int) -> CategoryBins:
    """Put an edge after each category, and after every `length` entries."""
    n_rows = columns.order.shape[1]
    device = columns.order.device
    features = torch.tensor(categorical, device=device)
    ends = value_ends(columns, columns.n_categories)[features]
    regular = torch.arange(length, max(length, n_rows), length, device=device).expand(len(features), -1)
    edges = torch.cat([ends, regular], 1).sort().values
    return CategoryBins(BinEdges(features, edges), ends, torch.searchsorted(edges, ends))


@kernel
def _sum_bins(
    sums: tl.tensor,
    words: tl.tensor,
    order: tl.tensor,
    features: tl.tensor,
    edges: tl.tensor,
    n_members: tl.int64,
    n_classes: tl.int64,
    n_features: tl.int64,
    n_edges: tl.int64,
    n_rows: tl.int64,
    first_row: tl.int64,
    last_row: tl.int64,
    BINS: tl.constexpr,
    POSITIONS: tl.constexpr,
    CLASSES: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Write each bin's sums by member and class, over the rows from `first_row` up to `last_row`."""
    chunk, rest = unravel(tl.program_id(0), (n_classes + CLASSES - 1) // CLASSES)
    group, rest = unravel(rest, (n_edges + BINS - 1) // BINS)
    feature, block = unravel(rest, n_features)
    lane = tl.arange(0, WIDTH)[None, :]
    step = tl.arange(0, POSITIONS)
    slot = tl.arange(0, CLASSES)[:, None]
    member = block * WIDTH + lane
    label = chunk * CLASSES + slot
    is_used = (member < n_members) & (label < n_classes)
    begun = is_used & (tl.broadcast_to(first_row, is_used.shape) > 0)  # by the bands of earlier rows
    first_class = (chunk * CLASSES).to(tl.int32)
    n_slots = tl.minimum(n_classes - chunk * CLASSES, CLASSES).to(tl.int32)
    sums += ((member * n_classes + label) * n_features + feature) * n_edges
    words += block * 2 * n_rows * WIDTH
    order += tl.load(features + feature) * n_rows
    edges += feature * n_edges

    edge = group * BINS
    position = tl.load(edges + tl.maximum(edge - 1, 0))
    while edge < tl.minimum(group * BINS + BINS, n_edges):
        end = tl.load(edges + edge)
        bin_sums = tl.load(sums + edge, mask=begun, other=0)
        while position < end:
            # The index is read once, and must not push the words out of the cache.
            inside = step < (end - position).to(tl.int32)
            row = tl.load(order + position + step, mask=inside, other=-1, eviction_policy="evict_first") & ROW_BITS
            wanted = ((row >= first_row.to(tl.int32)) & (row < last_row.to(tl.int32)))[:, None]
            fixed, classes = gather(words + row.to(tl.int64)[:, None] * WIDTH + lane, n_rows * WIDTH, wanted)
            turn = 0
            while turn < n_slots:
                part = tl.sum(tl.where(classes == first_class + turn, fixed, 0), 0)
                bin_sums += tl.where(slot == turn, part[None, :], 0)
                turn += 1
            position += POSITIONS
        tl.debug_barrier()  # the compiler may have several threads load one sum
        tl.store(sums + edge, bin_sums, mask=is_used)
        position = end
        edge += 1


@kernel
def _add_words(
    sums: tl.tensor,
    words: tl.tensor,
    bins: tl.tensor,
    features: tl.tensor,
    n_classes: tl.int64,
    n_features: tl.int64,
    n_edges: tl.int64,
    n_rows: tl.int64,
    ROWS: tl.constexpr,
) -> None:
    """Do as `_sum_bins`, for members that do not share their words. One feature's sums stay in the cache."""
    tile, rest = unravel(tl.program_id(0), (n_rows + ROWS - 1) // ROWS)
    feature, member = unravel(rest, n_features)
    row = tile * ROWS + tl.arange(0, ROWS)
    fixed, classes = gather(words + member * 2 * n_rows + row, n_rows, row < n_rows)
    bin = tl.load(bins + tl.load(features + feature) * n_rows + row, mask=fixed > 0, other=0)
    sums += ((member * n_classes + classes) * n_features + feature) * n_edges + bin
    tl.atomic_add(sums, fixed, mask=fixed > 0, sem="relaxed")


def count_bands(n_bytes: int, device: torch.device) -> int:
    """Return in how many passes to gather from `n_bytes` of words, so that each finds its part in the cache; or 0."""
    if device.type != "cuda":
        return 1
    # Large cards have the cache in two halves, and each keeps its own copy of what all multiprocessors read.
    n_bands = ceil_div(n_bytes, max(1, torch.cuda.get_device_properties(device).L2_cache_size // 2))
    return n_bands if n_bands <= MAX_BANDS else 0


def left_sums(words: Tensor, index: Index, bins: BinEdges, n_members: int, n_classes: int, tiling: Tiling) -> Tensor:
    """Return the sums left of each edge [members, classes, features, edges]."""
    _, _, n_rows, width = words.shape
    n_bands = tiling.bands
    if n_bands is None:
        n_bands = count_bands(8 * n_rows * width, words.device)

    sums = words.new_empty((n_members, n_classes, *bins.edges.shape))
    if not n_bands and width == 1:  # wider gathers fill their sectors, and lose little by missing the cache
        _sum_by_atomics(sums, words, index, bins, tiling)
    else:
        _sum_by_gathers(sums, words, index, bins, tiling, max(1, n_bands))
    return running_sums(sums)


def _sum_by_atomics(sums: Tensor, words: Tensor, index: Index, bins: BinEdges, tiling: Tiling) -> None:
    n_members, n_classes, n_features, n_edges = sums.shape
    n_rows = words.shape[2]
    sums.zero_()
    launch(
        _add_words,
        n_members * n_features * ceil_div(n_rows, tiling.block),
        sums,
        words,
        index.bin_of_cell,
        bins.features,
        n_classes=n_classes,
        n_features=n_features,
        n_edges=n_edges,
        n_rows=n_rows,
        ROWS=tiling.block,
        warps=8,
    )


def _sum_by_gathers(sums: Tensor, words: Tensor, index: Index, bins: BinEdges, tiling: Tiling, n_bands: int) -> None:
    n_members, n_classes, n_features, n_edges = sums.shape
    n_blocks, _, n_rows, width = words.shape
    classes_at_once = max(1, tiling.sums // width)
    n_programs = n_blocks * n_features * ceil_div(n_edges, tiling.summed_bins) * ceil_div(n_classes, classes_at_once)
    band_rows = ceil_div(n_rows, n_bands)
    for first_row in range(0, n_rows, band_rows):
        launch(
            _sum_bins,
            n_programs,
            sums,
            words,
            index.columns.order,
            bins.features,
            bins.edges,
            n_members=n_members,
            n_classes=n_classes,
            n_features=n_features,
            n_edges=n_edges,
            n_rows=n_rows,
            first_row=first_row,
            last_row=min(first_row + band_rows, n_rows),
            BINS=tiling.summed_bins,
            POSITIONS=max(1, tiling.cells // width),
            CLASSES=classes_at_once,
            WIDTH=width,
            warps=1,
        )
