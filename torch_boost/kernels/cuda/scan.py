"""Scoring every cut of the bins that could still win or tie, and picking each node's threshold by the tie rules."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_boost.kernels.cuda.bins import ROW_BITS, Index
from torch_boost.kernels.cuda.launch import INFINITY, NO_SPILLS, Tiling, kernel, launch, unravel
from torch_boost.kernels.cuda.packing import gather
from torch_boost.kernels.cuda.records import CUT, FEATURE, HIGH_ROW, LOW_ROW, MISSING_LEFT, N_WHERE
from torch_boost.kernels.cuda.scores import (
    TOLERANCE,
    class_sums,
    fold,
    impurity,
    is_allowed,
    no_terms,
    open_column,
    open_node,
    score_to_beat,
    sum_at,
)
from torch_boost.kernels.interface import Problem

BIN_LAUNCH = {"warps": 8, **NO_SPILLS}  # a bin is then at most four entries for each thread


class ScanTensors(NamedTuple):
    """What the scan and the choice both read."""

    left: Tensor  # [nodes, classes, features, edges]: the sums left of each edge
    words: Tensor  # from `pack`
    order: Tensor  # of the sorted columns
    features: Tensor  # as in `ThresholdBins`, as are the next two
    edges: Tensor
    present: Tensor
    fractions: Tensor  # of a node's weight: the tolerance, and a side's minimum


@triton.jit
def open_rows(words: tl.tensor, member: tl.tensor, n_rows: tl.tensor, width: tl.tensor) -> tl.tuple:
    """Return a member's `rows`: its first word, and the strides to a row and to the second half."""
    lane, block = unravel(member, width)
    return words + block * 2 * n_rows * width + lane, width, n_rows * width


@triton.jit
def gather_bin(
    rows: tl.tuple, order: tl.tensor, edges: tl.tensor, edge: tl.tensor, POSITIONS: tl.constexpr
) -> tl.tuple:
    """Return a bin's entries of `order`, their weights, and their classes. Spare positions are tied."""
    words, width, half = rows
    position = tl.load(edges + edge - 1) + tl.arange(0, POSITIONS)
    inside = position < tl.load(edges + edge)
    entries = tl.load(order + position, mask=inside, other=-1)
    fixed, classes = gather(words + (entries & ROW_BITS).to(tl.int64) * width, half, inside)
    return entries, fixed, classes


@triton.jit
def score_cuts(
    column: tl.tuple, node: tl.tuple, bin: tl.tuple, edge: tl.tensor, missing_left: tl.tensor, criterion: tl.tensor
) -> tl.tensor:
    """Score the cut after each entry of a gathered `bin`; infinity where there is none, or it is not allowed."""
    entries, fixed, classes = bin
    node_sum, inverse, _ = node
    left = no_terms(fixed, criterion)
    right = no_terms(fixed, criterion)
    side = tl.full(fixed.shape, 0, tl.int64)
    missing = tl.full((), 0, tl.int64)
    k = tl.full((), 0, tl.int64)
    while k < column[2]:
        edges, shift, total = class_sums(column, k, missing_left)
        class_left = tl.cumsum(tl.where(classes == k.to(tl.int32), fixed, 0), 0) + (tl.load(edges + edge - 1) + shift)
        left = fold(left, class_left, inverse, criterion)
        right = fold(right, total - class_left, inverse, criterion)
        side += class_left
        missing += shift
        k += 1
    score = impurity(left, side, inverse, criterion) + impurity(right, node_sum - side, inverse, criterion)
    return tl.where((entries >= 0) & is_allowed(side, missing, node), score, INFINITY)


@kernel
def _scan_bins(
    lowest: tl.tensor,
    bounds: tl.tensor,
    cutoffs: tl.tensor,
    tensors: tl.tuple,
    n_classes: tl.int64,
    n_features: tl.int64,
    n_edges: tl.int64,
    n_rows: tl.int64,
    width: tl.int64,
    n_groups: tl.int64,
    criterion: tl.int64,
    BINS: tl.constexpr,
    POSITIONS: tl.constexpr,
) -> None:
    """Write the lowest score in each of a group of one column's bins; infinity if its bound is beyond the cutoff."""
    left, words, order, features, edges, present, fractions = tensors
    group, rest = unravel(tl.program_id(0), n_groups)
    feature, number = unravel(rest, n_features)
    # Survivors are mostly neighbours, so neighbours go to different programs.
    bins = group + tl.arange(0, BINS) * n_groups
    bound = tl.load(bounds + rest * n_edges + bins, mask=bins < n_edges, other=INFINITY)
    waiting = tl.where((bound <= tl.load(cutoffs + number)) & (bound < INFINITY), bins, n_edges)
    scores = tl.full((BINS,), INFINITY, tl.float64)
    edge = tl.min(waiting, 0)
    if edge < n_edges:
        column = open_column(left, present, number, feature, n_classes, n_features, n_edges)
        node, missing = open_node(column, fractions)
        rows = open_rows(words, number, n_rows, width)
        in_order = order + tl.load(features + feature) * n_rows
        while edge < n_edges:
            bin = gather_bin(rows, in_order, edges + feature * n_edges, edge, POSITIONS)
            missing_left = tl.full((), 0, tl.int64)
            while missing_left <= tl.minimum(missing, 1):
                score = tl.min(score_cuts(column, node, bin, edge, missing_left, criterion), 0)
                scores = tl.where(bins == edge, tl.minimum(scores, score), scores)
                missing_left += 1
            edge = tl.min(tl.where(waiting > edge, waiting, n_edges), 0)
    tl.store(lowest + rest * n_edges + bins, scores, mask=bins < n_edges)


class ThresholdSplits(NamedTuple):
    """Each node's first threshold that ties with its best split; no split if there is none, or none worth making."""

    where: Tensor  # [nodes, 5], as in SplitInfo
    class_weights: Tensor  # [nodes, 2 sides, classes], as in SplitInfo
    left: Tensor  # [nodes, classes], int64: the sums on the left


@triton.jit
def first_at_most(scores: tl.tensor, count: tl.tensor, cutoff: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    """Return the index of the first of `count` scores that is `cutoff` or less, or `count`."""
    first = count.to(tl.int64)
    start = tl.full((), 0, tl.int64)
    while start < first:
        position = start + tl.arange(0, BLOCK)
        score = tl.load(scores + position, mask=position < count, other=INFINITY)
        first = tl.minimum(first, tl.min(tl.where(score <= cutoff, position, count), 0))
        start += BLOCK
    return first


@triton.jit
def bin_reaching(sum_left_of: tl.constexpr, sums: tl.tuple, last_edge: tl.tensor, target: tl.tensor) -> tl.tensor:
    """Return the first edge at which `sum_left_of(sums, edge)` reaches the `target`."""
    low = tl.full((), 0, tl.int64)
    high = last_edge.to(tl.int64)
    while high - low > 1:
        middle = (low + high) >> 1
        passed = sum_left_of(sums, middle) >= target
        low = tl.where(passed, low, middle)
        high = tl.where(passed, middle, high)
    return high


@triton.jit
def row_reaching(entries: tl.tensor, weights: tl.tensor, target: tl.tensor) -> tl.tensor:
    """Return the row of a bin at which its running weight reaches the `target`. No weightless row is walked over."""
    through = tl.cumsum(weights, 0)
    return tl.max(tl.where((through >= target) & (through - weights < target), entries & ROW_BITS, -1), 0)


@triton.jit
def _row_holding(
    column: tl.tuple, rows: tl.tuple, order: tl.tensor, edges: tl.tensor, target: tl.tensor, POSITIONS: tl.constexpr
) -> tl.tensor:
    edge = bin_reaching(sum_at, column, column[4], target)
    entries, fixed, _ = gather_bin(rows, order, edges, edge, POSITIONS)
    return row_reaching(entries, fixed, target - sum_at(column, edge - 1))


@kernel
def _choose(
    where: tl.tensor,
    class_weights: tl.tensor,
    left_sums: tl.tensor,
    by_node: tl.tensor,
    by_feature: tl.tensor,
    by_bin: tl.tensor,
    tensors: tl.tuple,
    n_classes: tl.int64,
    n_features: tl.int64,
    n_edges: tl.int64,
    n_rows: tl.int64,
    width: tl.int64,
    criterion: tl.int64,
    BLOCK: tl.constexpr,
    POSITIONS: tl.constexpr,
) -> None:
    """Write one node's split: the first feature, then bin, then cut whose score ties with the lowest."""
    left, words, order, features, edges, present, fractions = tensors
    number = tl.program_id(0).to(tl.int64)
    weight = sum_at(open_column(left, present, number, 0, n_classes, n_features, n_edges), n_edges - 1).to(tl.float64)
    slack = weight * tl.load(fractions + TOLERANCE)
    cutoff = tl.load(by_node + number) + slack

    # A node without a split takes the same steps on some bin, and what they find is dropped.
    first = first_at_most(by_feature + number * n_features, n_features, cutoff, BLOCK)
    feature = tl.minimum(first, n_features - 1)
    edge = first_at_most(by_bin + (number * n_features + feature) * n_edges, n_edges, cutoff, BLOCK)
    edge = tl.maximum(tl.minimum(edge, n_edges - 1), 1)
    column = open_column(left, present, number, feature, n_classes, n_features, n_edges)
    node, missing = open_node(column, fractions)
    splits = (first < n_features) & (cutoff < score_to_beat(column, node, criterion))
    rows = open_rows(words, number, n_rows, width)
    order += tl.load(features + feature) * n_rows
    edges += feature * n_edges

    bin = gather_bin(rows, order, edges, edge, POSITIONS)
    step = tl.arange(0, POSITIONS)
    rank = tl.full((), 2 * POSITIONS, tl.int64)
    placement = tl.full((), 0, tl.int64)
    while placement <= tl.minimum(missing, 1):
        ties = score_cuts(column, node, bin, edge, placement, criterion) <= cutoff
        rank = tl.minimum(rank, tl.min(tl.where(ties, step.to(tl.int64) * 2 + placement, 2 * POSITIONS), 0))
        placement += 1
    passed = tl.where(step <= (rank >> 1), bin[1], 0)
    at_cut = sum_at(column, edge - 1) + tl.sum(passed, 0)
    heavier = (at_cut * 2 - node[0]).to(tl.float64) >= -slack
    missing_left = tl.where(missing > 0, rank & 1, heavier.to(tl.int64))

    k = tl.full((), 0, tl.int64)
    while k < n_classes:
        class_edges, shift, total = class_sums(column, k, missing_left)
        before_bin = tl.load(class_edges + edge - 1) + shift
        fixed = tl.where(splits, before_bin + tl.sum(tl.where(bin[2] == k, passed, 0), 0), 0)
        tl.store(left_sums + number * n_classes + k, fixed)
        sides = class_weights + number * 2 * n_classes + k
        tl.store(sides, fixed.to(tl.float64) / tl.maximum(weight, 1.0))
        tl.store(sides + n_classes, (total - fixed).to(tl.float64) / tl.maximum(weight, 1.0))
        k += 1

    low_row = _row_holding(column, rows, order, edges, at_cut, POSITIONS)
    high_row = _row_holding(column, rows, order, edges, at_cut + 1, POSITIONS)
    where += number * N_WHERE
    tl.store(where + FEATURE, tl.where(splits, tl.load(features + feature), -1))
    tl.store(where + CUT, tl.where(splits, tl.load(edges + edge - 1) + (rank >> 1) + 1, 0))
    tl.store(where + LOW_ROW, tl.where(splits, low_row, -1).to(tl.int64))
    tl.store(where + HIGH_ROW, tl.where(splits & (at_cut + missing < node[0]), high_row, -1).to(tl.int64))
    tl.store(where + MISSING_LEFT, tl.where(splits, missing_left, 0))


class BinScan:
    """The scan and the choice, given the sums `left` of each edge [nodes, classes, features, edges]."""

    def __init__(
        self, index: Index, left: Tensor, words: Tensor, problem: Problem, fractions: Tensor, tiling: Tiling
    ) -> None:
        assert index.numeric is not None
        self._left = left
        self._tiling = tiling

        # Both kernels take these.
        bins = index.numeric.bins
        self._tensors = ScanTensors(left, words, index.columns.order, *bins, index.numeric.present, fractions)
        _, n_classes, n_features, n_edges = left.shape
        _, _, n_rows, width = words.shape
        self._sizes = {
            "n_classes": n_classes,
            "n_features": n_features,
            "n_edges": n_edges,
            "n_rows": n_rows,
            "width": width,
            "criterion": int(problem.criterion),
            "POSITIONS": 2 * tiling.bin,
            **BIN_LAUNCH,
        }

    def lowest(self, bounds: Tensor, cutoffs: Tensor) -> Tensor:
        """Return the best score in each bin whose bound is within its cutoff, or infinity [nodes, features, edges]."""
        n_nodes, n_features, n_edges = bounds.shape
        n_groups = self._tiling.scan_groups(n_nodes * n_features, n_edges)
        lowest = torch.empty_like(bounds)
        launch(
            _scan_bins,
            n_nodes * n_features * n_groups,
            lowest,
            bounds,
            cutoffs,
            self._tensors,
            n_groups=n_groups,
            BINS=self._tiling.scanned_bins,
            **self._sizes,
        )
        return lowest

    def choose(self, by_node: Tensor, by_feature: Tensor, by_bin: Tensor) -> ThresholdSplits:
        """Choose, given the lowest scores. Those `by_node` include the categories'."""
        n_nodes, n_classes = self._left.shape[:2]
        splits = ThresholdSplits(
            where=self._left.new_empty((n_nodes, N_WHERE.value)),
            class_weights=self._left.new_empty((n_nodes, 2, n_classes), dtype=torch.float64),
            left=self._left.new_empty((n_nodes, n_classes)),
        )
        lowest = (by_node, by_feature, by_bin)
        launch(_choose, n_nodes, *splits, *lowest, self._tensors, BLOCK=self._tiling.block, **self._sizes)
        return splits
