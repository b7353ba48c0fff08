"""Boosting weights kept as logarithms, and updated in place by three passes over the rows."""

from collections.abc import Callable
from types import ModuleType

import torch
import triton.language as tl
from torch import Tensor

from torch_boost.kernels.cuda.bins import ROW_BITS, Index
from torch_boost.kernels.cuda.launch import INFINITY, Tiling, ceil_div, kernel, launch, unravel
from torch_boost.kernels.cuda.lookup import count_below
from torch_boost.kernels.cuda.packing import LogScale, below_peak
from torch_boost.kernels.cuda.records import CUT, FEATURE, MISSING_LEFT, N_WHERE
from torch_boost.kernels.interface import SplitInfo

LogSearch = Callable[[Tensor, Tensor, LogScale], SplitInfo]  # of log weights, classes and the weights' scale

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
    max_categories: tl.int64,
    n_rows: tl.int64,
    ROWS: tl.constexpr,
) -> None:
    """Write 1 for each row that goes right. The index tells which, so the table is not needed."""
    tile, member = unravel(tl.program_id(0), (n_rows + ROWS - 1) // ROWS)
    position = tile * ROWS + tl.arange(0, ROWS)
    where += member * N_WHERE
    feature = tl.maximum(tl.load(where + FEATURE), 0)
    present = position < tl.load(n_present + feature)
    left = position < tl.load(where + CUT)
    set_number = tl.load(set_numbers + feature)
    if set_number >= 0:
        category = count_below(ends + set_number * (max_categories + 2) + 1, max_categories, position + 1)
        left = tl.load(left_categories + member * max_categories + category, mask=present, other=0) != 0
    left = tl.where(present, left, tl.load(where + MISSING_LEFT) == 1)
    row = tl.load(order + feature * n_rows + position, mask=position < n_rows, other=0) & ROW_BITS
    tl.store(sides + member * n_rows + row, tl.where(left, 0, 1).to(tl.int8), mask=position < n_rows)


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
    """Add each row's log factor to its log weight, and write the tile's new peak."""
    tile, member = unravel(tl.program_id(0), (n_rows + ROWS - 1) // ROWS)
    row = tile * ROWS + tl.arange(0, ROWS)
    inside = row < n_rows
    side = tl.load(sides + member * n_rows + row, mask=inside, other=0).to(tl.int64)
    label = tl.load(classes + member * class_stride + row, mask=inside, other=-1)
    cell = (member * 2 + side) * n_classes + label
    factor = tl.load(log_factors + cell, mask=(label >= 0) & (label < n_classes), other=0.0)
    pointers = log_weights + member * n_rows + row
    # The rows that matter stay near 0, where floats are dense.
    scaled = below_peak(tl.load(pointers, mask=inside, other=-INFINITY), tl.load(peaks + member)) + factor
    tl.store(new_peaks + tl.program_id(0), tl.max(scaled, 0))
    tl.debug_barrier()  # the compiler may have several threads load one weight
    tl.store(pointers, scaled, mask=inside)


@kernel
def _bound_total(
    bounds: tl.tensor, log_weights: tl.tensor, peaks: tl.tensor, n_rows: tl.int64, ROWS: tl.constexpr
) -> None:
    """Write a tile's part of the bound from which `quantise` takes its scale."""
    tile, member = unravel(tl.program_id(0), (n_rows + ROWS - 1) // ROWS)
    row = tile * ROWS + tl.arange(0, ROWS)
    log_weight = tl.load(log_weights + member * n_rows + row, mask=row < n_rows, other=-INFINITY)
    weight = tl.exp(below_peak(log_weight, tl.load(peaks + member)))
    tl.store(bounds + tl.program_id(0), tl.sum(tl.ceil(weight * 2.0**30).to(tl.int64), 0))


class TritonWeights:
    """`BoostedWeights` that are put in fixed point as by `quantise_logs`, afresh in every round."""

    xp: ModuleType = torch

    def __init__(
        self, search: LogSearch, index: Index, tiling: Tiling, log_weights: Tensor, classes: Tensor, n_classes: int
    ) -> None:
        self._search = search
        self._columns = index.columns
        self._classes = classes
        self._n_classes = n_classes
        self._log_weights = log_weights.to(torch.float64, memory_format=torch.contiguous_format, copy=True)
        self._peaks = self._log_weights.amax(1)

        self._n_members, self._n_rows = log_weights.shape
        self._tile_rows = tiling.block
        self._n_tiles = ceil_div(self._n_rows, self._tile_rows)

        # Each feature's number among the categorical ones, or -1.
        self._set_numbers = torch.full_like(index.columns.n_present, -1)
        self._category_ends = index.columns.n_present  # not read, if no feature has a set number
        if index.categorical is not None:
            features = index.categorical.bins.features
            self._set_numbers.scatter_(0, features, torch.arange(len(features), device=features.device))
            self._category_ends = index.categorical.ends

    def _launch(self, function: Callable[..., None], *tensors: Tensor, **sizes: int) -> None:
        """Run a kernel on every tile of every member's rows."""
        launch(function, self._n_members * self._n_tiles, *tensors, n_rows=self._n_rows, ROWS=self._tile_rows, **sizes)

    def best_splits(self) -> SplitInfo:
        tile_bounds = self._peaks.new_empty((self._n_members, self._n_tiles), dtype=torch.int64)
        self._launch(_bound_total, tile_bounds, self._log_weights, self._peaks)
        self._splits = self._search(self._log_weights, self._classes, LogScale(self._peaks, tile_bounds.sum(1)))
        return self._splits

    def goes_right(self) -> Tensor:
        """Say which rows the last splits send right [members, rows]."""
        sides = torch.empty_like(self._log_weights, dtype=torch.int8)
        sets = self._splits.left_categories
        in_set = sets.contiguous().view(torch.int8) if sets.numel() else sides  # an empty tensor has no address
        self._launch(
            _mark_sides,
            sides,
            self._splits.where.contiguous(),
            in_set,
            self._columns.order,
            self._columns.n_present,
            self._set_numbers,
            self._category_ends,
            max_categories=sets.shape[-1],
        )
        return sides.view(torch.bool)

    def scale(self, log_factors: Tensor, running: Tensor) -> None:
        self.scale_sides(log_factors, self.goes_right())

    def scale_sides(self, log_factors: Tensor, goes_right: Tensor) -> None:
        """As `scale`, for a split that is given by its rows."""
        tile_peaks = self._peaks.new_empty((self._n_members, self._n_tiles))
        self._launch(
            _scale,
            tile_peaks,
            self._log_weights,
            self._peaks,
            log_factors.double().expand(self._n_members, 2, self._n_classes).contiguous(),
            goes_right.contiguous().view(torch.int8),
            self._classes,
            class_stride=self._classes.stride(0),
            n_classes=self._n_classes,
        )
        self._peaks = tile_peaks.amax(1)

    def log_weights(self) -> Tensor:
        return self._log_weights.clone()
