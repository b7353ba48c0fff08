"""The engine's passes over rows, for `levels.binned`: that is how ranks that share out the rows grow trees on a CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.runtime.spans import Bytes, Floats, Int64s
from torch_boost.kernels.cpu.runtime.structs import Struct
from torch_boost.kernels.cpu.runtime.team import team_of
from torch_boost.kernels.cpu.runtime.vectors import load, store
from torch_boost.kernels.cpu.trees import grow
from torch_boost.kernels.cpu.trees.access import node_rows
from torch_boost.kernels.cpu.trees.criteria.measures import measure_node
from torch_boost.kernels.cpu.trees.engine import bind_member, count_threads
from torch_boost.kernels.cpu.trees.output import label_rows
from torch_boost.kernels.cpu.trees.partition import partition_rows
from torch_boost.kernels.cpu.trees.records import COUNT, Node, Nodes
from torch_boost.kernels.cpu.trees.state import Index, Tree
from torch_boost.kernels.cpu.trees.workspace import HISTOGRAM_BYTES, Needs, allocate
from torch_boost.kernels.interface import FEATURE, MISSING_LEFT
from torch_boost.kernels.levels import records
from torch_boost.kernels.levels.binned import BinnedProblem
from torch_boost.kernels.levels.nodes import NodeTable
from torch_boost.kernels.trees import N_LANES, SIZE_BITS

_TOO_MANY_TO_SORT = 2**31  # as the rows of the smallest leaf


class TableViews(Struct):
    """A `NodeTable` as kernels read it, and the members' workspaces."""

    trees: list[Tree]  # [members]: each has its own order of the rows
    row_ranges: Nodes  # where the rows of each node lie in that
    ints: Int64s  # the table's records, end to end
    floats: Floats
    values: Floats
    listed: Bytes
    max_categories: int
    numbers: Int64s  # of the nodes in hand
    measures: Floats  # that a pass writes for those, as is the next
    cells: Int64s


class CpuRows:
    """`RowPasses` on a table of at least one row."""

    def __init__(self, problem: BinnedProblem, index: Index) -> None:
        sample = problem.sample
        n_members, n_rows = sample.weights.shape
        n_features = int(index.n_features)
        max_categories = problem.columns.max_categories
        self._n_threads = count_threads(1, n_rows, n_features)
        self._n_cells = problem.columns.n_cells
        self._leaves = np.empty((n_members, n_rows), np.int32)
        self._memory = np.empty(0, np.int64)
        self._bound_ints: Tensor | None = None
        self._bound_numbers: Tensor | None = None

        # A workspace has one node in hand at a time, and never sorts.
        params = problem.params._replace(max_depth=1, max_leaves=0, routes_absent=True)
        packs = int(sample.counts.max()) <= 1
        needs = Needs(params, n_features, sample.features.shape[1], packs, _TOO_MANY_TO_SORT, max_categories)
        trees = [allocate(index, needs, self._n_threads) for _ in range(n_members)]
        for number, tree in enumerate(trees):
            tree.member = bind_member(sample, number, 1, 1)
            tree.member.node_of_row = self._leaves[number]
        self.table = TableViews(trees=trees, row_ranges=Node.array(n_members), max_categories=max_categories)

    def run(self, task: Any, state: Struct, nodes: NodeTable, numbers: Tensor) -> None:
        """Run a task on its `state`, with the nodes of these `numbers` in hand."""
        table = self.table
        if self._bound_ints is not nodes.ints:  # the table has been enlarged
            self._bound_ints = nodes.ints
            table.row_ranges = np.append(table.row_ranges, Node.array(len(nodes.ints) - len(table.row_ranges)))
            table.ints = nodes.ints.numpy().reshape(-1)
            table.floats = nodes.floats.numpy().reshape(-1)
            table.values = nodes.value.numpy().reshape(-1)
            table.listed = nodes.listed.numpy().view(np.uint8).reshape(-1)
        if self._bound_numbers is not numbers:
            self._bound_numbers = numbers
            table.numbers = numbers.numpy()
        team_of(self._n_threads).for_each(task, state, 1)

    def plant(self) -> None:
        team = team_of(self._n_threads)
        for tree in self.table.trees:
            tree.board = team.board
        team.for_each(_plant, self.table, 1)

    def measure(self, nodes: NodeTable, new: range) -> Tensor:
        self.table.measures = np.zeros(len(new) * records.N_MEASURES)
        self.run(_measure, self.table, nodes, nodes.numbers(new))
        return torch.from_numpy(self.table.measures).view(1, len(new), records.N_MEASURES)

    def add(self, nodes: NodeTable, new: range) -> Tensor:
        size = len(new) * self._n_cells * N_LANES
        if size > len(self._memory):
            self._memory = np.empty(size, np.int64)
        self.table.cells = self._memory[:size]
        self.run(_add, self.table, nodes, nodes.numbers(new))
        return torch.from_numpy(self.table.cells).view(1, len(new), self._n_cells, N_LANES)

    def route(self, nodes: NodeTable, parents: Tensor) -> None:
        self.run(_route, self.table, nodes, parents)

    def leaves(self, nodes: NodeTable, index_in_tree: Tensor) -> Tensor:
        for member, tree in enumerate(self.table.trees):
            numbers = (nodes.member == member).nonzero()[:, 0]
            by_level = numbers[index_in_tree[numbers].argsort()].numpy()
            tree.nodes = self.table.row_ranges[by_level]
            tree.by_level = np.arange(len(by_level))
            tree.n_nodes = len(by_level)
        team_of(self._n_threads).for_each(_label, self.table, 1)
        return torch.from_numpy(self._leaves)


def has_room_for_histograms(index: Index) -> bool:
    """Say whether the engine would sum this table's histograms at all."""
    return bool(8 * N_LANES * index.n_cells <= HISTOGRAM_BYTES)


@kernel
def _plant(state: TableViews, item: int, thread: int) -> None:
    for member in range(len(state.trees)):
        tree = state.trees[member]
        grow.plant(tree)
        state.row_ranges[member] = tree.nodes[0]
        state.row_ranges[member].child = 0


@inline
def ints_of(state: TableViews, number: int) -> Int64s:
    """Return a node's record of integers."""
    return state.ints[number * records.N_INTS :]


@inline
def floats_of(state: TableViews, number: int) -> Floats:
    """Return its record of floats."""
    return state.floats[number * records.N_FLOATS :]


@inline
def take_rows(state: TableViews, number: int) -> Tree:
    """Return the workspace of a node's member, with the node's rows in hand."""
    tree = state.trees[ints_of(state, number)[records.MEMBER]]
    tree.node.slot = 0
    tree.node.first = state.row_ranges[number].first
    tree.node.last = state.row_ranges[number].last
    return tree


@kernel
def _measure(state: TableViews, item: int, thread: int) -> None:
    for index in range(len(state.numbers)):
        number = state.numbers[index]
        tree = take_rows(state, number)
        if not ints_of(state, number)[records.IS_LIGHT] or not len(node_rows(tree)):
            continue
        measured = measure_node(tree)
        out = state.measures[index * records.N_MEASURES :]
        out[0] = tree.node.total[COUNT] if number < len(state.trees) else _count(tree)
        out[1] = measured.weight
        out[2] = measured.y
        out[3] = measured.size
        out[4] = measured.max_row_weight
        out[5] = measured.max_row_size


@inline
def _count(tree: Tree) -> int:
    total = 0
    for row in node_rows(tree):
        total += tree.member.counts[row * tree.member.count_stride]
    return total


@kernel
def _add(state: TableViews, item: int, thread: int) -> None:
    size = len(state.cells) // len(state.numbers)
    for index in range(len(state.numbers)):
        number = state.numbers[index]
        record = ints_of(state, number)
        if record[records.SOURCE] != records.SUMMED:
            continue
        tree = take_rows(state, number)
        cells = state.cells[index * size :][:size]
        if len(node_rows(tree)):
            _set_scale(tree, record, floats_of(state, number))
            _sum_cells(tree, cells)
        else:
            for word in range(size):
                cells[word] = 0


@inline
def _set_scale(tree: Tree, record: Int64s, floats: Floats) -> None:
    scale = tree.node.scale
    scale.gradient_factor = floats[records.GRADIENT_FACTOR]
    scale.weight_factor = 1 / floats[records.WEIGHT_UNIT]
    scale.size_shift = record[records.SIZE_SHIFT]
    scale.count_bits = (63 - SIZE_BITS - scale.size_shift) // 2


@inline
def _sum_cells(tree: Tree, out: Int64s) -> None:
    """Have the engine write its running sums of the node in hand, and take their differences."""
    summation = tree.histograms.summation
    summation.first = tree.node.first
    summation.last = tree.node.last
    summation.parent_slot = -1
    tree.histograms.sum(tree)

    word = 0
    for feature in range(tree.index.n_features):
        running = tree.histograms.slots[summation.slot][N_LANES * tree.index.first_cell[feature] :]
        before = load(tree.zero_cell, 0)
        for cell in range(tree.index.n_bins[0][feature] + 1):
            after = load(running, N_LANES * cell)
            store(out, word, after - before)
            before = after
            word += N_LANES


@kernel
def _route(state: TableViews, item: int, thread: int) -> None:
    for number in state.numbers:
        record = ints_of(state, number)
        tree = take_rows(state, number)
        division = tree.division
        division.feature = record[records.WHERE + FEATURE]
        division.missing_left = record[records.WHERE + MISSING_LEFT]
        division.last_left = record[records.LAST_LEFT]
        if tree.index.is_categorical[division.feature]:
            listed = state.listed[number * state.max_categories :]
            for category in range(tree.index.n_bins[0][division.feature]):
                tree.categories.in_set[category + 1] = listed[category]

        parent = state.row_ranges[number]
        left = state.row_ranges[record[records.CHILD]]
        right = state.row_ranges[record[records.CHILD] + 1]
        state.row_ranges[record[records.CHILD]] = parent
        state.row_ranges[record[records.CHILD] + 1] = parent
        parent.child = record[records.CHILD]
        left.last = partition_rows(tree, parent.first, parent.last)
        right.first = left.last
        left.last_absent = partition_rows(tree, parent.first_absent, parent.last_absent)
        right.first_absent = left.last_absent


@kernel
def _label(state: TableViews, item: int, thread: int) -> None:
    for member in range(len(state.trees)):
        label_rows(state.trees[member])
