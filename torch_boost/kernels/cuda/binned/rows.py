"""The passes over a coded table's rows. A row's only state is its node: its lanes are worked out as they are added."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_boost.kernels.cuda.binned.histograms import Histograms
from torch_boost.kernels.cuda.launch import Argument, Scratch, Tiling, ceil_div, kernel, launch, unravel
from torch_boost.kernels.cuda.records import (
    CHILD,
    FEATURE,
    IS_LIGHT,
    LAST_LEFT,
    MEMBER,
    MISSING_LEFT,
    N_INTS,
    N_MEASURES,
    WHERE,
)
from torch_boost.kernels.levels import records
from torch_boost.kernels.levels.binned import BinnedProblem
from torch_boost.kernels.levels.nodes import NodeTable

NO_NODE = tl.constexpr(2**31 - 1)


class RowTensors(NamedTuple):
    """Each member's rows [members, rows]. All but the `counts` are contiguous."""

    node: Tensor
    gradients: Tensor
    weights: Tensor
    counts: Tensor


@triton.jit
def _clear_light(
    measures: tl.tensor, ints: tl.tensor, member: tl.tensor, n_new: tl.tensor, NODES: tl.constexpr
) -> tl.tensor:
    """Clear the measures of a member's light nodes, and return how many those are."""
    n_light = tl.full((), 0, tl.int64)
    start = tl.full((), 0, tl.int64)
    while start < n_new:
        node = start + tl.arange(0, NODES)
        is_own = tl.load(ints + node * N_INTS + MEMBER, mask=node < n_new, other=-1) == member
        is_light = tl.load(ints + node * N_INTS + IS_LIGHT, mask=is_own, other=0)
        for measure in tl.static_range(N_MEASURES):
            tl.store(measures + node * N_MEASURES + measure, tl.full((NODES,), 0, tl.float64), mask=is_light != 0)
        n_light += tl.sum(is_light, 0)
        start += NODES
    tl.debug_barrier()
    return n_light


@triton.jit
def add_to(total: tl.tensor, amounts: tl.tensor) -> None:
    """Add a block to one float that only this program writes."""
    tl.store(total, tl.load(total) + tl.sum(amounts, 0))


@triton.jit
def _raise_to(largest: tl.tensor, amounts: tl.tensor) -> None:
    tl.store(largest, tl.maximum(tl.load(largest), tl.max(amounts, 0)))


@kernel
def _measure(
    measures: tl.tensor,
    ints: tl.tensor,
    rows: tl.tuple,
    count_member_stride: tl.int64,
    count_row_stride: tl.int64,
    n_rows: tl.int64,
    first: tl.int64,
    n_new: tl.int64,
    n_parts: tl.int64,
    ROWS: tl.constexpr,
) -> None:
    """Each program has sums of its own, so floats are added in one order. Most levels have no light node at all."""
    part, member = unravel(tl.program_id(0), n_parts)
    measures += part * n_new * N_MEASURES
    ints += first * N_INTS
    start = tl.where(_clear_light(measures, ints, member, n_new, ROWS) > 0, part * ROWS, n_rows)
    while start < n_rows:
        row = start + tl.arange(0, ROWS)
        count = tl.load(rows.counts + member * count_member_stride + row * count_row_stride, mask=row < n_rows, other=0)
        node = tl.load(rows.node + member * n_rows + row, mask=count > 0, other=-1) - first
        is_light = tl.load(ints + node * N_INTS + IS_LIGHT, mask=node >= 0, other=0) != 0
        gradient = tl.load(rows.gradients + member * n_rows + row, mask=is_light, other=0)
        weight = tl.load(rows.weights + member * n_rows + row, mask=is_light, other=0)

        waiting = tl.where(is_light, node, NO_NODE)
        chosen = tl.min(waiting, 0)
        while chosen < NO_NODE:
            is_chosen = waiting == chosen
            own_gradient = tl.where(is_chosen, gradient, 0)
            own_weight = tl.where(is_chosen, weight, 0)
            own = measures + chosen * N_MEASURES
            add_to(own, tl.where(is_chosen, count, 0).to(tl.float64))
            add_to(own + 1, own_weight)
            add_to(own + 2, own_gradient)
            add_to(own + 3, tl.abs(own_gradient))
            _raise_to(own + 4, own_weight)
            _raise_to(own + 5, tl.abs(own_gradient))
            waiting = tl.where(is_chosen, NO_NODE, waiting)
            chosen = tl.min(waiting, 0)
        start += n_parts * ROWS


@kernel
def _route_codes(
    node_of_row: tl.tensor,
    codes: tl.tensor,
    is_categorical: tl.tensor,
    ints: tl.tensor,
    listed: tl.tensor,
    max_categories: tl.int64,
    n_rows: tl.int64,
    ROWS: tl.constexpr,
) -> None:
    tile, member = unravel(tl.program_id(0), (n_rows + ROWS - 1) // ROWS)
    row = tile * ROWS + tl.arange(0, ROWS)
    node = tl.load(node_of_row + member * n_rows + row, mask=row < n_rows, other=0).to(tl.int64)
    record = ints + node * N_INTS
    left_child = tl.load(record + CHILD, mask=row < n_rows, other=0)
    moves = left_child > 0
    feature = tl.load(record + WHERE + FEATURE, mask=moves, other=0)
    code = tl.load(codes + feature * n_rows + row, mask=moves, other=0).to(tl.int64)
    by_set = tl.load(is_categorical + feature) != 0
    is_listed = tl.load(listed + node * max_categories + code - 1, mask=by_set & (code > 0), other=0)
    right_by_missing = tl.load(record + WHERE + MISSING_LEFT, mask=moves, other=0) == is_listed
    right_by_code = code > tl.load(record + LAST_LEFT, mask=moves, other=0)
    goes_right = tl.where(by_set | (code == 0), right_by_missing, right_by_code)
    tl.debug_barrier()  # the compiler may have several threads load one row's node
    tl.store(node_of_row + member * n_rows + row, left_child + goes_right.to(tl.int64), mask=moves)


@kernel
def _renumber(node_of_row: tl.tensor, index_in_tree: tl.tensor, size: tl.int64, ROWS: tl.constexpr) -> None:
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    index = tl.load(index_in_tree + tl.load(node_of_row + row, mask=row < size, other=0))
    tl.debug_barrier()
    tl.store(node_of_row + row, index, mask=row < size)


class TritonRows:
    """`RowPasses`. The sample's gradients and weights must be contiguous, since they are read in place."""

    def __init__(self, problem: BinnedProblem, tiling: Tiling) -> None:
        sample = problem.sample
        assert sample.y.is_contiguous()
        assert sample.weights.is_contiguous()
        self._codes = problem.table.codes
        self._columns = problem.columns
        self._tiling = tiling
        self._node = torch.empty_like(sample.y, dtype=torch.int32)
        self._n_members, self._n_rows = self._node.shape
        self._roots = torch.arange(self._n_members, device=self._node.device)[:, None]
        rows = RowTensors(self._node, sample.y, sample.weights, sample.counts)
        self._rows: tuple[Argument, ...] = (rows, *sample.counts.stride(), self._n_rows)
        self._measures = Scratch(torch.float64, self._node.device)
        self._histograms = Histograms(problem, self._rows, tiling)

    def plant(self) -> None:
        self._node.copy_(self._roots)

    def measure(self, nodes: NodeTable, new: range) -> Tensor:
        n_parts = self._tiling.count_parts(self._n_rows, len(new))
        measures = self._measures(n_parts, len(new), records.N_MEASURES)
        arguments = (nodes.ints, *self._rows, new.start, len(new), n_parts)
        launch(_measure, self._n_members * n_parts, measures, *arguments, warps=8, ROWS=self._tiling.block)
        return measures

    def add(self, nodes: NodeTable, new: range) -> Tensor:
        return self._histograms(nodes, new)

    def route(self, nodes: NodeTable, parents: Tensor) -> None:
        block = self._tiling.block
        tables = (self._codes, self._columns.is_categorical, nodes.ints, nodes.listed, self._columns.max_categories)
        n_programs = self._n_members * ceil_div(self._n_rows, block)
        launch(_route_codes, n_programs, self._node, *tables, self._n_rows, warps=8, ROWS=block)

    def leaves(self, nodes: NodeTable, index_in_tree: Tensor) -> Tensor:
        size = self._node.numel()
        block = self._tiling.block
        launch(_renumber, ceil_div(size, block), self._node, index_in_tree, size, ROWS=block)
        return self._node
