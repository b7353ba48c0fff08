"""Picking each node's threshold among the scanned runs, by the tie rules of the interface."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_boost.kernels import interface
from torch_boost.kernels.cuda.launch import INFINITY, Tiling, kernel, launch
from torch_boost.kernels.cuda.runs import ThresholdRuns
from torch_boost.kernels.cuda.scan import RUN_LAUNCH, gather_run, open_rows, score_cuts
from torch_boost.kernels.cuda.scores import TOLERANCE, class_units, open_column, open_node, score_to_beat, units_at
from torch_boost.kernels.cuda.sums import ROW_BITS
from torch_boost.kernels.interface import Problem

FEATURE, CUT, LOW_ROW, HIGH_ROW, MISSING_LEFT = map(
    tl.constexpr, (interface.FEATURE, interface.CUT, interface.LOW_ROW, interface.HIGH_ROW, interface.MISSING_LEFT)
)


class Choice(NamedTuple):
    """Each node's first threshold that ties with its best split; no split if there is none, or none worth making."""

    where: Tensor  # [nodes, 5], as in SplitInfo
    class_weights: Tensor  # [nodes, 2 sides, classes], as in SplitInfo
    left: Tensor  # [nodes, classes], int64: the units on the left


@triton.jit
def _first_at_most(scores: tl.tensor, count: tl.tensor, enough: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    """Return the place of the first of `count` scores that is `enough` or less, or `count`."""
    found, start = count.to(tl.int64), tl.full((), 0, tl.int64)
    while start < found:
        place = start + tl.arange(0, BLOCK)
        score = tl.load(scores + place, mask=place < count, other=INFINITY)
        found = tl.minimum(found, tl.min(tl.where(score <= enough, place, count), 0))
        start += BLOCK
    return found


@triton.jit
def _row_holding(
    column: tl.tuple, rows: tl.tuple, order: tl.tensor, edges: tl.tensor, unit: tl.tensor, PLACES: tl.constexpr
) -> tl.tensor:
    """Return the row that holds a node's `unit`, counted from 1 in sorted order. No weightless row is walked over."""
    low, high = tl.full((), 0, tl.int64), column[4].to(tl.int64)
    while high - low > 1:
        middle = (low + high) >> 1
        passed = units_at(column, middle) >= unit
        low, high = tl.where(passed, low, middle), tl.where(passed, middle, high)
    entries, units, _ = gather_run(rows, order, edges, high, PLACES)
    through = tl.cumsum(units, 0) + units_at(column, low)
    return tl.max(tl.where((through >= unit) & (through - units < unit), entries & ROW_BITS, -1), 0)


@kernel
def _choose(
    where: tl.tensor,
    class_weights: tl.tensor,
    left_units: tl.tensor,
    by_node: tl.tensor,
    by_feature: tl.tensor,
    by_run: tl.tensor,
    left: tl.tensor,
    words: tl.tensor,
    order: tl.tensor,
    features: tl.tensor,
    edges: tl.tensor,
    present: tl.tensor,
    shares: tl.tensor,
    n_classes: tl.int64,
    n_features: tl.int64,
    n_edges: tl.int64,
    n_rows: tl.int64,
    width: tl.int64,
    n_nodes: tl.int64,
    allow_constant: tl.int64,
    CRITERION: tl.constexpr,
    BLOCK: tl.constexpr,
    PLACES: tl.constexpr,
) -> None:
    number = tl.program_id(0).to(tl.int64)
    weight = units_at(open_column(left, present, number, 0, n_classes, n_features, n_edges), n_edges - 1).to(tl.float64)
    slack = weight * tl.load(shares + TOLERANCE)
    enough = tl.load(by_node + number) + slack

    # A node without a split takes the same steps on some run, and what they find is dropped.
    first = _first_at_most(by_feature + number * n_features, n_features, enough, BLOCK)
    feature = tl.minimum(first, n_features - 1)
    edge = _first_at_most(by_run + (number * n_features + feature) * n_edges, n_edges, enough, BLOCK)
    edge = tl.maximum(tl.minimum(edge, n_edges - 1), 1)
    column = open_column(left, present, number, feature, n_classes, n_features, n_edges)
    node, missing = open_node(column, shares)
    splits = (first < n_features) & (enough < score_to_beat(column, node, allow_constant, CRITERION))
    rows = open_rows(words, number, n_nodes, n_classes, n_rows, width)
    order += tl.load(features + feature) * n_rows
    edges += feature * n_edges

    run, step = gather_run(rows, order, edges, edge, PLACES), tl.arange(0, PLACES)
    rank, placement = tl.full((), 2 * PLACES, tl.int64), tl.full((), 0, tl.int64)
    while placement <= tl.minimum(missing, 1):
        good = score_cuts(column, node, run, edge, placement, CRITERION) <= enough
        rank = tl.minimum(rank, tl.min(tl.where(good, step.to(tl.int64) * 2 + placement, 2 * PLACES), 0))
        placement += 1
    passed = tl.where(step <= (rank >> 1), run[1], 0)
    at_cut = units_at(column, edge - 1) + tl.sum(passed, 0)
    heavier = (at_cut * 2 - node[0]).to(tl.float64) >= -slack
    missing_left = tl.where(missing > 0, rank & 1, heavier.to(tl.int64))

    k = tl.full((), 0, tl.int64)
    while k < n_classes:
        own, shift, total = class_units(column, k, missing_left)
        units = tl.where(splits, tl.load(own + edge - 1) + shift + tl.sum(tl.where(run[2] == k, passed, 0), 0), 0)
        tl.store(left_units + number * n_classes + k, units)
        sides = class_weights + number * 2 * n_classes + k
        tl.store(sides, units.to(tl.float64) / tl.maximum(weight, 1.0))
        tl.store(sides + n_classes, (total - units).to(tl.float64) / tl.maximum(weight, 1.0))
        k += 1

    low_row = _row_holding(column, rows, order, edges, at_cut, PLACES)
    high_row = _row_holding(column, rows, order, edges, at_cut + 1, PLACES)
    where += number * 5
    tl.store(where + FEATURE, tl.where(splits, tl.load(features + feature), -1))
    tl.store(where + CUT, tl.where(splits, tl.load(edges + edge - 1) + (rank >> 1) + 1, 0))
    tl.store(where + LOW_ROW, tl.where(splits, low_row, -1).to(tl.int64))
    tl.store(where + HIGH_ROW, tl.where(splits & (at_cut + missing < node[0]), high_row, -1).to(tl.int64))
    tl.store(where + MISSING_LEFT, tl.where(splits, missing_left, 0))


def choose(
    lowest: tuple[Tensor, Tensor, Tensor],
    left: Tensor,
    words: Tensor,
    order: Tensor,
    numeric: ThresholdRuns,
    problem: Problem,
    shares: Tensor,
    n_nodes: int,
    tiling: Tiling,
) -> Choice:
    """Choose, given the `lowest` scores by node (categories included), by feature and by run."""
    count, n_classes = left.shape[:2]
    class_weights = left.new_empty((count, 2, n_classes), dtype=torch.float64)
    choice = Choice(left.new_empty((count, 5)), class_weights, left.new_empty((count, n_classes)))
    tensors = (*choice, *lowest, left, words, order, *numeric.runs, numeric.present, shares)
    counts = (*left.shape[1:], *words.shape[2:], n_nodes, int(problem.allow_constant))
    sizes = {"CRITERION": int(problem.criterion), "BLOCK": tiling.block, "PLACES": 2 * tiling.run}
    launch(_choose, count, *tensors, *counts, **RUN_LAUNCH, **sizes)
    return choice
