"""The `NodeSteps` of CPU ranks, and their search by the engine. In plain torch that would take a tenth of a round."""

from torch import Tensor

from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.runtime.spans import Bytes, Floats, Int64s
from torch_boost.kernels.cpu.runtime.structs import Struct
from torch_boost.kernels.cpu.runtime.vectors import load, store
from torch_boost.kernels.cpu.trees.access import running_sums
from torch_boost.kernels.cpu.trees.criteria.newton import set_score_units
from torch_boost.kernels.cpu.trees.level_nodes import Opening, has_rows_to_split, open_children
from torch_boost.kernels.cpu.trees.records import COUNT
from torch_boost.kernels.cpu.trees.row_passes import CpuRows, TableViews, floats_of, ints_of, take_rows
from torch_boost.kernels.cpu.trees.search.draws import take_features
from torch_boost.kernels.cpu.trees.search.node import find_split
from torch_boost.kernels.cpu.trees.state import Tree
from torch_boost.kernels.interface import CUT, FEATURE, HIGH_ROW, LOW_ROW, MISSING_LEFT
from torch_boost.kernels.levels import records
from torch_boost.kernels.levels.binned import BinnedProblem
from torch_boost.kernels.levels.nodes import NodeTable
from torch_boost.kernels.reference.binned.steps import TorchSteps
from torch_boost.kernels.trees import N_LANES


class _Search(Struct):
    table: TableViews
    summed: Int64s  # the histograms of the nodes in hand, end to end
    kept: Int64s
    n_words: int  # of a histogram
    max_depth: int
    min_split: Int64s  # [members], as are the next two
    min_leaf: Int64s
    group_cost: Floats
    first_pair: Int64s  # as in `Columns`, and so is the next
    last_left: Bytes


class CpuSteps(TorchSteps):
    """`NodeSteps` that search in the workspaces of `rows`. Those know no node's path, so all features must interact."""

    def __init__(self, problem: BinnedProblem, rows: CpuRows) -> None:
        super().__init__(problem)
        self._rows = rows
        self._state = _Search(
            table=rows.table,
            n_words=problem.columns.n_cells * N_LANES,
            max_depth=problem.params.max_depth,
            min_split=problem.sample.min_split.numpy(),
            min_leaf=problem.sample.min_leaf.numpy(),
            group_cost=problem.sample.group_cost.numpy(),
            first_pair=problem.columns.first_pair.numpy(),
            last_left=problem.columns.last_left.numpy(),
        )
        self._opening = Opening(
            table=rows.table,
            max_depth=problem.params.max_depth,
            min_split=problem.sample.min_split.numpy(),
            min_leaf=problem.sample.min_leaf.numpy(),
        )

    def open_children(self, nodes: NodeTable, parents: Tensor, new: range, first_kept: int) -> None:
        self._opening.first_new = new.start
        self._opening.first_kept = first_kept
        self._rows.run(open_children, self._opening, nodes, parents)

    def weigh(self, nodes: NodeTable, new: range, measures: Tensor) -> None:
        if len(measures):  # only light nodes are left, since the others were weighed as they were opened
            super().weigh(nodes, new, measures)

    def search(self, nodes: NodeTable, new: range, summed: Tensor, kept: Tensor) -> None:
        self._state.summed = summed.numpy().reshape(-1)
        self._state.kept = kept.numpy().reshape(-1)
        self._rows.run(_search, self._state, nodes, nodes.numbers(new))


@kernel
def _search(state: _Search, item: int, thread: int) -> None:
    table = state.table
    for index in range(len(table.numbers)):
        number = table.numbers[index]
        record = ints_of(table, number)
        floats = floats_of(table, number)
        floats[records.GAIN] = -1.0
        if record[records.SOURCE] == records.NO_HISTOGRAM:
            continue
        tree = take_rows(table, number)
        _complete(state, tree, index, record)

        if has_rows_to_split(record, state.min_split, state.min_leaf) and floats[records.GRADIENT_FACTOR] > 0:
            _take_node(state, tree, record, floats)
            if find_split(tree, tree.by_histogram):
                floats[records.GAIN] = tree.node.gain
                _write_split(state, tree, number, record)


@inline
def _kept(state: _Search, number: int) -> Int64s:
    return state.kept[number % (len(state.kept) // state.n_words) * state.n_words :]


@inline
def _complete(state: _Search, tree: Tree, index: int, record: Int64s) -> None:
    """Keep a node's histogram if its children may be searched, and give the engine its running sums."""
    subtracts = record[records.SOURCE] == records.SUBTRACTED
    summed = state.summed[(index ^ 1 if subtracts else index) * state.n_words :]
    parent = _kept(state, record[records.PARENT])
    own = _kept(state, state.table.numbers[index])
    is_needed_again = record[records.DEPTH] + 1 < state.max_depth
    word = 0
    for feature in range(tree.index.n_features):
        out = running_sums(tree, feature)
        running = load(tree.zero_cell, 0)
        for cell in range(tree.index.n_bins[0][feature] + 1):
            sums = load(parent, word) - load(summed, word) if subtracts else load(summed, word)
            if is_needed_again:
                store(own, word, sums)
            running += sums
            store(out, N_LANES * cell, running)
            word += N_LANES


@inline
def _take_node(state: _Search, tree: Tree, record: Int64s, floats: Floats) -> None:
    """Make a node of the table the engine's node in hand, under the number 0."""
    member = record[records.MEMBER]
    root = floats_of(state.table, member)
    tree.root.weight = root[records.WEIGHT]
    tree.root.size = root[records.SIZE]
    tree.member.min_leaf = state.min_leaf[member]
    tree.member.group_cost = state.group_cost[member]
    tree.n_in_sets[0] = 0
    take_features(tree)

    node = tree.node
    node.number = 0
    node.key = record[records.KEY]
    node.lower_bound = floats[records.LOWER_BOUND]
    node.upper_bound = floats[records.UPPER_BOUND]
    node.scale.gradient_unit = floats[records.GRADIENT_UNIT]
    node.scale.weight_unit = floats[records.WEIGHT_UNIT]
    node.scale.size_shift = record[records.SIZE_SHIFT]
    node.scale.min_row_weight = 1
    set_score_units(tree, floats[records.CURVATURE])


@inline
def _write_split(state: _Search, tree: Tree, number: int, record: Int64s) -> None:
    split = tree.nodes[0]
    store(record, records.TOTAL, tree.node.total)
    store(record, records.LEFT, tree.node.left)
    where = record[records.WHERE :]
    where[FEATURE] = split.feature
    where[CUT] = 0
    where[LOW_ROW] = -1
    where[HIGH_ROW] = -1
    where[MISSING_LEFT] = split.missing_left

    listed = state.table.listed[number * state.table.max_categories :][: state.table.max_categories]
    for category in range(len(listed)):
        listed[category] = 0
    if not tree.index.is_categorical[split.feature]:
        _write_threshold(state, tree, split.feature, record)
        return
    for category in tree.sets[split.set_start :][: split.set_size]:
        listed[category] = 1


@inline
def _write_threshold(state: _Search, tree: Tree, feature: int, record: Int64s) -> None:
    """Write the bins beside the threshold, and the last code that the finished model sends left."""
    running = running_sums(tree, feature)
    n_bins = tree.index.n_bins[0][feature]
    low = tree.node.last_left - 1
    high = low + 1
    while high < n_bins and running[N_LANES * (high + 1) + COUNT] == running[N_LANES * high + COUNT]:
        high += 1

    record[records.WHERE + LOW_ROW] = low
    record[records.LAST_LEFT] = n_bins
    if high < n_bins:
        first_pair = state.first_pair[feature]
        last_bin = state.last_left[first_pair + low * n_bins + high] if first_pair >= 0 else (low + high) >> 1
        record[records.WHERE + HIGH_ROW] = high
        record[records.LAST_LEFT] = last_bin + 1
