"""Growing one tree. The leader takes node after node, and shares each long pass with the other threads."""

import numpy as np

from torch_boost.kernels.cpu.draws import hashed
from torch_boost.kernels.cpu.runtime.instructions import larger
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.runtime.vectors import lanes
from torch_boost.kernels.cpu.trees import branches, constraints, partition
from torch_boost.kernels.cpu.trees.access import is_aborted, own_feature, run
from torch_boost.kernels.cpu.trees.records import (
    COUNT,
    FIRST_CLASS,
    GRADIENT,
    SECOND_CLASS,
    TEMPORARY_TAG,
    WEIGHT,
    Node,
    OpenNode,
)
from torch_boost.kernels.cpu.trees.search.draws import take_features
from torch_boost.kernels.cpu.trees.search.node import find_split
from torch_boost.kernels.cpu.trees.state import Tree
from torch_boost.kernels.trees import GAIN_TIE

ADD_COST = 0.6  # of adding a row to one feature's histogram, in about nanoseconds


@kernel
def grow(tree: Tree) -> None:
    """Grow the tree of `tree.member` or, in a branch, what lies below the node that waits there."""
    reset(tree)
    if not tree.is_branch:
        plant(tree)
        consider(tree)
    while tree.n_waiting and not _is_full(tree) and not is_aborted(tree):
        chosen = _choose_waiting(tree)
        if chosen < 0:
            tree.branches.share_out(tree)
            continue
        tree.n_waiting -= 1
        tree.node = tree.waiting[chosen]
        if chosen < tree.n_waiting:
            tree.waiting[chosen] = tree.waiting[tree.n_waiting]
        larger_child, smaller_child = split_node(tree)
        tree.node = larger_child
        consider(tree)
        tree.node = smaller_child  # it is split first, so that few nodes wait
        consider(tree)


@inline
def reset(tree: Tree) -> None:
    take_features(tree)
    histograms = tree.histograms
    histograms.n_free = len(histograms.free)
    for slot in range(len(histograms.free)):
        histograms.free[slot] = slot
    if tree.is_branch and tree.waiting[0].slot >= 0:  # which is the last
        histograms.n_free -= 1
    tree.n_tags = 1


@inline
def plant(tree: Tree) -> None:
    """Make the root the node in hand."""
    tree.n_nodes = 0
    tree.n_waiting = 0
    tree.n_in_sets[0] = 0

    n_rows = tree.index.n_rows
    n_chunks = partition.start_division(tree, 0, n_rows)
    run(tree, tree.list_chunk, n_chunks, n_rows)
    count = 0
    for chunk in tree.chunks[:n_chunks]:
        count += chunk.count
    n_present = n_rows
    if tree.member.count_stride:
        n_present = partition.place_chunks(tree)
        partition.merge(tree)

    root = tree.node
    root.first = 0
    root.last = n_present
    root.depth = 0
    root.key = tree.member.key
    root.slot = -1
    root.tag = 1 if len(tree.tags) else 0
    root.total = lanes(0, 0, 0, count)
    root.lower_bound = -np.inf
    root.upper_bound = np.inf
    _add_node(tree, root, n_present, n_rows if tree.params.routes_absent else n_present)


@inline
def _is_full(tree: Tree) -> bool:
    return tree.n_nodes == 2 * tree.params.max_leaves - 1


@inline
def _choose_waiting(tree: Tree) -> int:
    """Return the node to split next, or -1 if it is time to share the small ones out."""
    if tree.params.max_leaves:
        return _best_waiting(tree)
    if not tree.branches:
        return tree.n_waiting - 1
    if tree.n_waiting + 1 < len(tree.waiting):
        for index in range(tree.n_waiting):
            if branches.is_large(tree, tree.waiting[index]):
                return index
    return -1


@inline
def _best_waiting(tree: Tree) -> int:
    """Return the node whose split gains most; of those that tie, the one made first."""
    waiting = tree.waiting[: tree.n_waiting]
    max_gain = 0.0
    for node in waiting:
        max_gain = larger(max_gain, node.gain)
    chosen = -1
    for index in range(len(waiting)):
        is_earliest = chosen < 0 or waiting[index].number < waiting[chosen].number
        if waiting[index].gain >= max_gain * (1 - GAIN_TIE) and is_earliest:
            chosen = index
    return chosen


@kernel
def _add_node(tree: Tree, node: OpenNode, first_absent: int, last_absent: int) -> None:
    """Add an open node, which began as a copy of its parent, to the tree as a leaf."""
    leaf = tree.nodes[tree.n_nodes]
    leaf.parent = node.number
    leaf.child = 0
    leaf.first = node.first
    leaf.last = node.last
    leaf.first_absent = first_absent
    leaf.last_absent = last_absent
    leaf.set_start = 0
    leaf.set_size = 0
    node.number = tree.n_nodes
    node.level = 0
    max_rows = tree.index.max_rows
    while node.level + 1 < len(max_rows) and max_rows[node.level + 1] >= node.last - node.first:
        node.level += 1
    tree.n_nodes += 1


@kernel
def consider(tree: Tree) -> None:
    """Find the best split of the new node in hand, and let the node wait if it has one."""
    node = tree.node
    may_split = tree.criterion.prepare(tree, _may_split(tree, node)) and not tree.is_cancelled
    by_histogram = may_split and _histogram_pays(tree, node)
    if not by_histogram or node.scale.node == node.number:  # what it inherited is on another scale
        _release_histogram(tree, node)
    if by_histogram and node.slot < 0:
        _sum_histogram(tree, node, node.level, -1)
    has_split = may_split and find_split(tree, tree.by_histogram if by_histogram else tree.by_sorting)

    leaf = tree.nodes[node.number]
    leaf.value = constraints.node_value(tree, node)
    leaf.weight = node.weight
    if not has_split or not tree.histograms.n_free:  # the next node may need a slot
        _release_histogram(tree, node)
    if has_split:
        tree.waiting[tree.n_waiting] = node
        tree.n_waiting += 1


@inline
def split_node(tree: Tree) -> tuple[OpenNode, OpenNode]:
    """Make the children of the node in hand, with histograms if those pay. Return the larger and the smaller."""
    parent = tree.node
    split = tree.nodes[parent.number]
    middle = _divide(tree, split)
    left = tree.left
    right = tree.right
    tree.left = parent
    tree.right = parent
    left.last = middle
    right.first = middle
    left.total = parent.left
    right.total = parent.total - parent.left
    split.child = tree.n_nodes
    for side in range(2):
        child = right if side else left
        child.depth = parent.depth + 1
        child.key = hashed(parent.key, side)
        child.gradient = child.total[GRADIENT] * child.scale.gradient_unit
        child.weight = child.total[WEIGHT] * child.scale.weight_unit
        _add_node(tree, child, split.first_absent, split.last_absent)
    constraints.narrow_children(tree, split.feature)

    left_is_larger = middle - parent.first > parent.last - middle
    larger_child = left if left_is_larger else right
    smaller_child = right if left_is_larger else left
    smaller_child.slot = -1
    subtracts = _may_split(tree, larger_child) and _histogram_pays(tree, larger_child) and not tree.is_cancelled
    _pass_tags_on(tree, larger_child, smaller_child, subtracts)
    partition.merge(tree)
    if split.last_absent > split.first_absent:
        middle_absent = partition.divide_absent(tree, split)
        tree.nodes[left.number].last_absent = middle_absent
        tree.nodes[right.number].first_absent = middle_absent
    if own_feature(tree, split.feature) >= 0:
        partition.mark_set(tree, split, 0)

    if subtracts and parent.slot >= 0:
        _sum_histogram(tree, smaller_child, larger_child.level, parent.slot)
    else:
        _release_histogram(tree, larger_child)
    return larger_child, smaller_child


@inline
def _divide(tree: Tree, split: Node) -> int:
    """Divide the rows of the node in hand, and return where those of its right child will begin."""
    if tree.ranks:
        n_chunks = partition.start_division(tree, split.first, split.last)
        run(tree, tree.ranks.divide_chunk, n_chunks, split.last - split.first)
    else:
        divide_by_split(tree, split)
    return partition.place_chunks(tree)


@inline
def divide_by_split(tree: Tree, split: Node) -> None:
    """Divide each chunk of the rows of the node in hand, whose split is on one of this rank's features."""
    n_chunks = partition.start_division(tree, split.first, split.last)
    feature = own_feature(tree, split.feature)
    tree.division.feature = feature
    tree.division.last_left = tree.node.last_left
    tree.division.missing_left = split.missing_left
    tree.division.finds_neighbours = True
    partition.mark_set(tree, split, 1)
    if tree.index.load_column:
        tree.index.load_column(tree, feature)
    run(tree, tree.divide_chunk, n_chunks, split.last - split.first)
    partition.note_neighbours(tree, split)


@inline
def _pass_tags_on(tree: Tree, larger_child: OpenNode, smaller_child: OpenNode, has_histogram: bool) -> None:
    """A tag serves the scans of a histogram. The larger child keeps its parent's, so only the other's rows change."""
    smaller_child.tag = 0
    if not has_histogram:
        larger_child.tag = 0
    elif len(tree.tags) and tree.n_tags + 1 < TEMPORARY_TAG and _histogram_pays(tree, smaller_child):
        tree.n_tags += 1
        smaller_child.tag = tree.n_tags
    if larger_child.tag or smaller_child.tag:
        tree.division.tagged_side = smaller_child.first > larger_child.first
        tree.division.tag = smaller_child.tag


@kernel
def _may_split(tree: Tree, node: OpenNode) -> bool:
    if node.depth >= tree.params.max_depth or _is_full(tree):
        return False
    if tree.params.n_classes == 2 and node.depth > 0 and not (node.total[FIRST_CLASS] and node.total[SECOND_CLASS]):
        return False
    return node.total[COUNT] >= tree.member.min_split and node.total[COUNT] >= 2 * tree.member.min_leaf


@kernel
def _histogram_pays(tree: Tree, node: OpenNode) -> bool:
    """Both searches find the same split, so this is a matter of speed alone."""
    if not tree.by_sorting or not tree.by_histogram:
        return not tree.by_sorting
    n_cells = (node.last - node.first) * tree.index.row_cells
    sorting_cost = tree.params.sort_cost * n_cells
    return ADD_COST * n_cells + tree.histograms.costs[node.level] < sorting_cost


@kernel
def _sum_histogram(tree: Tree, node: OpenNode, level: int, parent_slot: int) -> None:
    """Sum a node's histogram at a `level`, and subtract it from any `parent_slot` of the node in hand."""
    histograms = tree.histograms
    histograms.n_free -= 1
    node.slot = histograms.free[histograms.n_free]
    summation = histograms.summation
    summation.first = node.first
    summation.last = node.last
    summation.slot = node.slot
    summation.level = level
    summation.final_level = node.level
    summation.parent_slot = parent_slot
    summation.parent_level = tree.node.level
    histograms.sum(tree)


@kernel
def _release_histogram(tree: Tree, node: OpenNode) -> None:
    if node.slot >= 0:
        tree.histograms.free[tree.histograms.n_free] = node.slot
        tree.histograms.n_free += 1
        node.slot = -1
