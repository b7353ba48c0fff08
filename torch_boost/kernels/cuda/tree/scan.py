"""Thresholds: scoring the bins' edges, bounding the cuts between them, and scanning the bins that could win or tie.

A scan walks a bin of the table's sorted column, and takes the rows that are in its node.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_boost.kernels.cuda.bins import ROW_BITS, Index
from torch_boost.kernels.cuda.launch import FEW_REGISTERS, INFINITY, Argument, Tiling, ceil_div, kernel, launch, unravel
from torch_boost.kernels.cuda.records import CUT, FEATURE, HIGH_ROW, LOW_ROW, MISSING_LEFT, N_WHERE
from torch_boost.kernels.cuda.scan import BIN_LAUNCH, bin_reaching, first_at_most, row_reaching
from torch_boost.kernels.cuda.scores import SQUARED_ERROR, class_bound, class_sums, open_column
from torch_boost.kernels.cuda.tree.criteria import (
    N_CONSTANTS,
    SLACK,
    FusedEvaluator,
    edge_sums,
    gradient_bound,
    open_node,
    score_cuts,
)
from torch_boost.kernels.cuda.tree.statistics import TreeRows

# The fewest registers with which these compile without spills
BOUND_LAUNCH = {"maxnreg": 168}
GRADIENT_SCAN_LAUNCH = {"warps": 16, **FEW_REGISTERS}


class NodeTensors(NamedTuple):
    """What the scores of the new nodes' cuts depend on."""

    left: Tensor  # [nodes, lanes, numeric features, edges]: the sums left of each edge
    present: Tensor  # as in `ThresholdBins`
    directions: Tensor  # [numeric features]
    minimums: Tensor  # from `FusedEvaluator.arguments`, as is the next
    constants: Tensor


class RowTensors(NamedTuple):
    """What leads from a node's bin to its rows."""

    order: Tensor  # of the sorted columns
    features: Tensor  # as in `BinEdges`, as is the next
    edges: Tensor
    node_of_row: Tensor  # as in `TreeRows`, as is the next
    records: Tensor
    members: Tensor  # [nodes]


@triton.jit
def _sizes(
    criterion: tl.tensor, n_own: tl.tensor, n_features: tl.tensor, n_edges: tl.tensor, HAS_CLASSES: tl.constexpr
) -> tl.tuple:
    """Tell the compiler which kind of criterion it is, so that the other kind's code takes no registers."""
    if HAS_CLASSES:
        criterion = tl.minimum(criterion, SQUARED_ERROR - 1)
    else:
        criterion = tl.full((), SQUARED_ERROR, tl.int64)
        n_own = tl.full((), 2, tl.int64)
    return criterion, n_own, n_features, n_edges


@triton.jit
def _open(nodes: tl.tuple, sizes: tl.tuple, number: tl.tensor, feature: tl.tensor) -> tl.tuple:
    """Return a node's `column`, whose classes are its own lanes; the `node`; and the weight of its missing values."""
    left, present, directions, minimums, constants = nodes
    criterion, n_own, n_features, n_edges = sizes
    first, stride, _, missing_edge, last = open_column(left, present, number, feature, n_own + 2, n_features, n_edges)
    column = (first, stride, n_own, missing_edge, last)
    node = open_node(minimums, constants, number, criterion, n_own, tl.load(directions + feature))
    return column, node, class_sums(column, n_own, 1)[1]


@triton.jit
def _lower_bound(column: tl.tuple, node: tl.tuple, bin: tl.tuple, missing_left: tl.tensor) -> tl.tensor:
    """Return what no allowed cut in a bin scores less than; infinity if the bin has none of the node's rows."""
    criterion, n_own, min_weight, min_count, _, penalties = node
    starts = (column, bin[0], missing_left)
    ends = (column, bin[1], missing_left)
    before, whole = edge_sums(starts, n_own)
    count_before, all_rows = edge_sums(starts, n_own + 1)
    after = edge_sums(ends, n_own)[0]
    count_after = edge_sums(ends, n_own + 1)[0]
    min_left = tl.maximum(before, min_weight)
    max_left = tl.minimum(after, whole - min_weight)
    if criterion < SQUARED_ERROR:
        bound = class_bound(column, whole, bin, (before, after), missing_left, criterion)
    else:
        bound = gradient_bound(starts, ends, (min_left, max_left, whole), penalties)
    has_count = tl.maximum(count_before, min_count) <= tl.minimum(count_after, all_rows - min_count)
    return tl.where((min_left <= max_left) & has_count & (before < after), bound, INFINITY)


@kernel
def _bound_tree_bins(
    scores: tl.tensor,
    lower_bounds: tl.tensor,
    usable: tl.tensor,
    has_cut: tl.tensor,
    nodes: tl.tuple,
    criterion: tl.int64,
    n_own: tl.int64,
    n_features: tl.int64,
    n_edges: tl.int64,
    BINS: tl.constexpr,
    HAS_CLASSES: tl.constexpr,
) -> None:
    group, rest = unravel(tl.program_id(0), (n_edges + BINS - 1) // BINS)
    feature, number = unravel(rest, n_features)
    edge = group * BINS + tl.arange(0, BINS)
    score = tl.full((BINS,), INFINITY, tl.float64)
    bound = tl.full((BINS,), INFINITY, tl.float64)
    if tl.load(usable + rest) != 0:
        sizes = _sizes(criterion, n_own, n_features, n_edges, HAS_CLASSES)
        column, node, missing = _open(nodes, sizes, number, feature)
        end = tl.minimum(edge, n_edges - 1)
        missing_left = tl.full((), 0, tl.int64)
        while missing_left <= tl.minimum(missing, 1):
            own, weight = score_cuts(edge_sums, (column, end, missing_left), node)
            score = tl.minimum(score, tl.where(weight > missing * missing_left, own, INFINITY))
            bound = tl.minimum(bound, _lower_bound(column, node, (tl.maximum(end - 1, 0), end), missing_left))
            missing_left += 1
    cuttable = tl.load(has_cut + feature * n_edges + edge, mask=edge < n_edges, other=0) != 0
    tl.store(scores + rest * n_edges + edge, tl.where(cuttable, score, INFINITY), mask=edge < n_edges)
    tl.store(lower_bounds + rest * n_edges + edge, tl.where(cuttable, bound, INFINITY), mask=edge < n_edges)


@triton.jit
def _open_rows(
    tensors: tl.tuple, first: tl.tensor, number: tl.tensor, feature: tl.tensor, n_rows: tl.tensor, n_edges: tl.tensor
) -> tl.tuple:
    """Return the `rows` of one node and feature: the sorted column, its edges, the member's rows, and the node."""
    start = tl.load(tensors.members + number) * n_rows
    order = tensors.order + tl.load(tensors.features + feature) * n_rows
    edges = tensors.edges + feature * n_edges
    return order, edges, tensors.node_of_row + start, tensors.records + start * 4, first + number


@triton.jit
def _gather_bin(rows: tl.tuple, edge: tl.tensor, POSITIONS: tl.constexpr) -> tl.tuple:
    """Return a bin's entries of the sorted column, and the four words of their records; zeros for other nodes' rows."""
    order, edges, node_of_row, records, number = rows
    position = tl.load(edges + edge - 1) + tl.arange(0, POSITIONS)
    inside = position < tl.load(edges + edge)
    entries = tl.load(order + position, mask=inside, other=-1)
    row = (entries & ROW_BITS).to(tl.int64)
    is_own = tl.load(node_of_row + row, mask=inside, other=-1) == number
    records += row * 4
    own = tl.load(records, mask=is_own, other=0)
    weight = tl.load(records + 1, mask=is_own, other=0)
    return entries, own, weight, tl.load(records + 2, mask=is_own, other=0), tl.load(records + 3, mask=is_own, other=0)


@triton.jit
def _scanned_sums(cuts: tl.tuple, lane: tl.tensor) -> tl.tuple:
    """The `sums` of the cuts after each position of a gathered bin."""
    column, edge, missing_left, bin = cuts
    _, own, weight, count, own_lane = bin
    amount = tl.where(lane < column[2], tl.where(own_lane == lane, own, 0), tl.where(lane == column[2], weight, count))
    before, total = edge_sums((column, edge - 1, missing_left), lane)
    return before + tl.cumsum(amount, 0), total


@triton.jit
def _score_bin(opened: tl.tuple, bin: tl.tuple, edge: tl.tensor, missing_left: tl.tensor) -> tl.tensor:
    column, node, missing = opened
    score, weight = score_cuts(_scanned_sums, (column, edge, missing_left, bin), node)
    return tl.where((bin[0] >= 0) & (weight > missing * missing_left), score, INFINITY)


@kernel
def _scan_tree_bins(
    scores: tl.tensor,
    lower_bounds: tl.tensor,
    cutoffs: tl.tensor,
    row_tensors: tl.tuple,
    first: tl.int64,
    n_rows: tl.int64,
    nodes: tl.tuple,
    criterion: tl.int64,
    n_own: tl.int64,
    n_features: tl.int64,
    n_edges: tl.int64,
    n_groups: tl.int64,
    BINS: tl.constexpr,
    POSITIONS: tl.constexpr,
    HAS_CLASSES: tl.constexpr,
) -> None:
    group, rest = unravel(tl.program_id(0), n_groups)
    feature, number = unravel(rest, n_features)
    own = group + tl.arange(0, BINS) * n_groups  # survivors are mostly neighbours, so these go to different programs
    bound = tl.load(lower_bounds + rest * n_edges + own, mask=own < n_edges, other=INFINITY)
    waiting = tl.where((bound <= tl.load(cutoffs + rest)) & (bound < INFINITY), own, n_edges)
    edge = tl.min(waiting, 0)
    if edge < n_edges:
        sizes = _sizes(criterion, n_own, n_features, n_edges, HAS_CLASSES)
        opened = _open(nodes, sizes, number, feature)
        rows = _open_rows(row_tensors, first, number, feature, n_rows, n_edges)
        while edge < n_edges:
            bin = _gather_bin(rows, edge, POSITIONS)
            lowest = tl.full((), INFINITY, tl.float64)
            missing_left = tl.full((), 0, tl.int64)
            while missing_left <= tl.minimum(opened[2], 1):
                lowest = tl.minimum(lowest, tl.min(_score_bin(opened, bin, edge, missing_left), 0))
                missing_left += 1
            tl.store(scores + rest * n_edges + edge, lowest)
            edge = tl.min(tl.where(waiting > edge, waiting, n_edges), 0)


@triton.jit
def _weight_at(weights: tl.tensor, edge: tl.tensor) -> tl.tensor:
    return tl.load(weights + edge)


@triton.jit
def _row_in_node(
    weights: tl.tensor, last: tl.tensor, rows: tl.tuple, target: tl.tensor, POSITIONS: tl.constexpr
) -> tl.tensor:
    """Return the row at which the node's running weight reaches `target`, given its `weights` left of each edge."""
    edge = bin_reaching(_weight_at, weights, last, target)
    entries, _, weight, _, _ = _gather_bin(rows, edge, POSITIONS)
    return row_reaching(entries, weight, target - _weight_at(weights, edge - 1))


@kernel
def _choose_threshold(
    where: tl.tensor,
    scores: tl.tensor,
    chosen: tl.tensor,
    cutoffs: tl.tensor,
    row_tensors: tl.tuple,
    first: tl.int64,
    n_rows: tl.int64,
    nodes: tl.tuple,
    criterion: tl.int64,
    n_own: tl.int64,
    n_features: tl.int64,
    n_edges: tl.int64,
    BLOCK: tl.constexpr,
    POSITIONS: tl.constexpr,
    HAS_CLASSES: tl.constexpr,
) -> None:
    number = tl.program_id(0).to(tl.int64)
    feature = tl.load(chosen + number)
    cutoff = tl.load(cutoffs + number)
    if feature >= 0:
        sizes = _sizes(criterion, n_own, n_features, n_edges, HAS_CLASSES)
        opened = _open(nodes, sizes, number, feature)
        rows = _open_rows(row_tensors, first, number, feature, n_rows, n_edges)
        edge = first_at_most(scores + (number * n_features + feature) * n_edges, n_edges, cutoff, BLOCK)

        bin = _gather_bin(rows, edge, POSITIONS)
        step = tl.arange(0, POSITIONS).to(tl.int64)
        missing = opened[2]
        rank = tl.full((), 2 * POSITIONS, tl.int64)
        placement = tl.full((), 0, tl.int64)
        while placement <= tl.minimum(missing, 1):
            ties = _score_bin(opened, bin, edge, placement) <= cutoff
            rank = tl.minimum(rank, tl.min(tl.where(ties, step * 2 + placement, 2 * POSITIONS), 0))
            placement += 1
        weights, _, whole = class_sums(opened[0], n_own, 0)
        at_cut = tl.load(weights + edge - 1) + tl.sum(tl.where(step <= (rank >> 1), bin[2], 0), 0)
        heavier = (at_cut * 2 - whole).to(tl.float64) >= -tl.load(nodes.constants + number * N_CONSTANTS + SLACK)

        own = where + number * N_WHERE
        high_row = _row_in_node(weights, n_edges - 1, rows, at_cut + 1, POSITIONS)
        tl.store(own + FEATURE, tl.load(row_tensors.features + feature))
        tl.store(own + CUT, 0)
        tl.store(own + LOW_ROW, _row_in_node(weights, n_edges - 1, rows, at_cut, POSITIONS).to(tl.int64))
        tl.store(own + HIGH_ROW, tl.where(at_cut + missing < whole, high_row, -1).to(tl.int64))
        tl.store(own + MISSING_LEFT, tl.where(missing > 0, rank & 1, heavier.to(tl.int64)))


class ThresholdSearch:
    """The nodes from number `first` on, given the sums `left` of each edge [nodes, lanes, numeric features, edges]."""

    def __init__(
        self,
        index: Index,
        rows: TreeRows,
        first: int,
        members: Tensor,
        left: Tensor,
        evaluator: FusedEvaluator,
        tiling: Tiling,
    ) -> None:
        assert index.numeric is not None
        numeric = index.numeric
        n_rows = rows.node.shape[1]
        self._has_cut = numeric.has_cut
        self._tiling = tiling
        self._kind = {"HAS_CLASSES": evaluator.params.n_classes > 0}
        directions = evaluator.directions(numeric.bins.features)
        minimums, constants, criterion = evaluator.arguments
        row_tensors = RowTensors(index.columns.order, *numeric.bins, rows.node, rows.records, members)
        node_tensors = NodeTensors(left, numeric.present, directions, minimums, constants)
        self._rows: tuple[Argument, ...] = (row_tensors, first, n_rows)
        self._nodes: tuple[Argument, ...] = (node_tensors, criterion, rows.n_own, *left.shape[2:])
        self._scores = left.new_empty(left[:, 0].shape, dtype=torch.float64)
        self._lower_bounds = torch.empty_like(self._scores)

    def bound(self, usable: Tensor) -> Tensor:
        """Return the best score at an edge of each feature that is `usable` [nodes, features], or else infinity."""
        bins = self._tiling.bounded_bins
        tensors = (self._scores, self._lower_bounds, usable.view(torch.int8), self._has_cut)
        n_programs = usable.numel() * ceil_div(self._scores.shape[2], bins)
        launch(_bound_tree_bins, n_programs, *tensors, *self._nodes, **self._kind, **BOUND_LAUNCH, BINS=bins)
        return self._scores.amin(2)

    def scan(self, cutoffs: Tensor) -> Tensor:
        """Return each feature's best score, which is exact if it is within its cutoff [nodes, features]."""
        tiling = self._tiling
        n_groups = tiling.scan_groups(cutoffs.numel(), self._scores.shape[2])
        arguments = (self._lower_bounds, cutoffs, *self._rows, *self._nodes, n_groups)
        sizes = {"BINS": tiling.scanned_bins, "POSITIONS": 2 * tiling.bin, **self._kind}
        options = BIN_LAUNCH if self._kind["HAS_CLASSES"] else GRADIENT_SCAN_LAUNCH
        launch(_scan_tree_bins, cutoffs.numel() * n_groups, self._scores, *arguments, **options, **sizes)
        return self._scores.amin(2)

    def choose(self, where: Tensor, chosen: Tensor, cutoff: Tensor) -> None:
        """Write each node's first threshold within its `cutoff` on the `chosen` numeric feature, unless that is -1."""
        arguments = (self._scores, chosen, cutoff, *self._rows, *self._nodes)
        sizes = {"BLOCK": self._tiling.block, "POSITIONS": 2 * self._tiling.bin, **self._kind}
        launch(_choose_threshold, len(where), where, *arguments, **BIN_LAUNCH, **sizes)
