"""Boosting weights kept as logarithms, and updated in place by three passes over the rows."""

from types import ModuleType
from typing import TYPE_CHECKING

import torch
import triton.language as tl
from torch import Tensor

from torch_boost.kernels.cuda.bins import ROW_BITS
from torch_boost.kernels.cuda.launch import INFINITY, ceil_div, kernel, launch, peel
from torch_boost.kernels.cuda.lookup import count_below
from torch_boost.kernels.cuda.packing import below_peak
from torch_boost.kernels.cuda.scan import CUT, FEATURE, MISSING_LEFT
from torch_boost.kernels.interface import SplitInfo

if TYPE_CHECKING:
    from torch_boost.kernels.cuda.search import Search

HELD_BYTES = 13  # per row and member: a log weight, a class and a side


@kernel
def _mark_sides(
    sides: tl.tensor,
    where: tl.tensor,
    left_categories: tl.tensor,
    order: tl.tensor,
    n_present: tl.tensor,
    set_numbers: tl.tensor,
    ends: tl.tensor,
    most_categories: tl.int64,
    n_rows: tl.int64,
    ROWS: tl.constexpr,
) -> None:
    """Write 1 for each row that goes right. The index tells which, so the table is not needed."""
    tile, member = peel(tl.program_id(0), (n_rows + ROWS - 1) // ROWS)
    place = tile * ROWS + tl.arange(0, ROWS)
    where += member * 5
    feature = tl.maximum(tl.load(where + FEATURE), 0)
    present = place < tl.load(n_present + feature)
    left = place < tl.load(where + CUT)
    set_number = tl.load(set_numbers + feature)
    if set_number >= 0:
        category = count_below(ends + set_number * (most_categories + 2) + 1, most_categories, place + 1)
        left = tl.load(left_categories + member * most_categories + category, mask=present, other=0) != 0
    left = tl.where(present, left, tl.load(where + MISSING_LEFT) == 1)
    row = tl.load(order + feature * n_rows + place, mask=place < n_rows, other=0) & ROW_BITS
    tl.store(sides + member * n_rows + row, tl.where(left, 0, 1).to(tl.int8), mask=place < n_rows)


@kernel
def _scale(
    new_peaks: tl.tensor,
    log_weights: tl.tensor,
    peaks: tl.tensor,
    log_factors: tl.tensor,
    sides: tl.tensor,
    classes: tl.tensor,
    class_stride: tl.int64,
    n_classes: tl.int64,
    n_rows: tl.int64,
    ROWS: tl.constexpr,
) -> None:
    tile, member = peel(tl.program_id(0), (n_rows + ROWS - 1) // ROWS)
    row = tile * ROWS + tl.arange(0, ROWS)
    inside = row < n_rows
    side = tl.load(sides + member * n_rows + row, mask=inside, other=0).to(tl.int64)
    label = tl.load(classes + member * class_stride + row, mask=inside, other=-1)
    cell = (member * 2 + side) * n_classes + label
    factor = tl.load(log_factors + cell, mask=(label >= 0) & (label < n_classes), other=0.0)
    own = log_weights + member * n_rows + row
    # The rows that matter stay near 0, where floats are dense.
    scaled = below_peak(tl.load(own, mask=inside, other=-INFINITY), tl.load(peaks + member)) + factor
    tl.store(new_peaks + tl.program_id(0), tl.max(scaled, 0))
    tl.debug_barrier()  # the compiler may have several threads load one weight
    tl.store(own, scaled, mask=inside)


@kernel
def _bound_total(
    bounds: tl.tensor, log_weights: tl.tensor, peaks: tl.tensor, n_rows: tl.int64, ROWS: tl.constexpr
) -> None:
    """Write a tile's part of the bound from which `quantise` takes its scale."""
    tile, member = peel(tl.program_id(0), (n_rows + ROWS - 1) // ROWS)
    row = tile * ROWS + tl.arange(0, ROWS)
    own = tl.load(log_weights + member * n_rows + row, mask=row < n_rows, other=-INFINITY)
    weight = tl.exp(below_peak(own, tl.load(peaks + member)))
    tl.store(bounds + tl.program_id(0), tl.sum(tl.ceil(weight * 2.0**30).to(tl.int64), 0))


class TritonWeights:
    """`BoostedWeights` that are put in fixed point as by `quantise_logs`, afresh in every round."""

    xp: ModuleType = torch

    def __init__(self, search: "Search", log_weights: Tensor, classes: Tensor) -> None:
        self._search = search
        self._classes = classes
        self._rows = search.tiling.block
        self._log_weights = log_weights.to(torch.float64, memory_format=torch.contiguous_format, copy=True)
        self._peaks = self._log_weights.amax(1)
        self._tiles = (len(log_weights), ceil_div(log_weights.shape[1], self._rows))
        columns = search.index.columns
        categorical = search.index.categorical
        self._set_numbers = torch.full_like(columns.n_present, -1)
        self._ends = columns.n_present  # not read, if no feature has a set number
        if categorical is not None:
            self._ends = categorical.ends
            features = categorical.bins.features
            self._set_numbers.scatter_(0, features, torch.arange(len(features), device=features.device))

    def peaks_and_bounds(self) -> tuple[Tensor, Tensor]:
        """Return what `pack` needs to turn the log weights into fixed point."""
        bounds = self._peaks.new_empty(self._tiles, dtype=torch.int64)
        n_rows = self._log_weights.shape[1]
        launch(_bound_total, bounds.numel(), bounds, self._log_weights, self._peaks, n_rows, ROWS=self._rows)
        return self._peaks, bounds.sum(1)

    def best_splits(self) -> SplitInfo:
        self._splits = self._search(self._log_weights, self._classes, self.peaks_and_bounds())
        return self._splits

    def goes_right(self) -> Tensor:
        """Say which rows the last splits send right [members, rows]."""
        columns = self._search.index.columns
        n_rows = self._log_weights.shape[1]
        sides = torch.empty_like(self._log_weights, dtype=torch.int8)
        n_tiles = self._tiles[0] * self._tiles[1]
        where = self._splits.where.contiguous()
        sets = self._splits.left_categories
        in_set = sets.contiguous().view(torch.int8) if sets.numel() else sides
        index = (columns.order, columns.n_present, self._set_numbers, self._ends, sets.shape[-1])
        launch(_mark_sides, n_tiles, sides, where, in_set, *index, n_rows, ROWS=self._rows)
        return sides.view(torch.bool)

    def scale(self, log_factors: Tensor, running: Tensor) -> None:
        self.scale_sides(log_factors, self.goes_right())

    def scale_sides(self, log_factors: Tensor, goes_right: Tensor) -> None:
        """As `scale`, for a split that is given by its rows."""
        sides = goes_right.contiguous().view(torch.int8)
        peaks = self._peaks.new_empty(self._tiles)
        n_rows = self._log_weights.shape[1]
        n_classes = self._search.problem.n_classes
        factors = log_factors.double().expand(len(peaks), 2, n_classes).contiguous()
        cells = (sides, self._classes, self._classes.stride(0), n_classes)
        launch(_scale, peaks.numel(), peaks, self._log_weights, self._peaks, factors, *cells, n_rows, ROWS=self._rows)
        self._peaks = peaks.amax(1)

    def log_weights(self) -> Tensor:
        return self._log_weights.clone()
