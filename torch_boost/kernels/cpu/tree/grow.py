"""Growing one tree. The leader takes node after node, and shares each long pass with the other threads."""

from typing import Any

import numpy as np

from torch_boost.kernels.cpu.draws import hashed
from torch_boost.kernels.cpu.index.bins import is_sparse
from torch_boost.kernels.cpu.runtime import scheduler
from torch_boost.kernels.cpu.runtime.jit import entry, inline, kernel
from torch_boost.kernels.cpu.tree import constraints, partition, ranks, sparse, statistics
from torch_boost.kernels.cpu.tree.criteria import SQUARED_ERROR
from torch_boost.kernels.cpu.tree.histogram import cells_of, count_bins, level_for
from torch_boost.kernels.cpu.tree.intrinsics import by_reference, load, store
from torch_boost.kernels.cpu.tree.phases import (
    ADD,
    DIVIDE,
    FEWEST_SHARED_CELLS,
    MEASURE,
    MERGE,
    QUANTISE,
    SUM,
    run,
    take_part,
)
from torch_boost.kernels.cpu.tree.search import search
from torch_boost.kernels.cpu.tree.state import COUNT, LEFT, MINUS, MOST_TAGS, PARENT, PLUS, RIGHT, WAITING, WEIGHT, Tree
from torch_boost.kernels.cpu.tree.statistics import count_chunks
from torch_boost.kernels.trees import GAIN_TIE, NODE_TOTAL

_ADD_COST, _CELL_COST = 0.8, 6.0  # about nanoseconds: of adding a row to a feature's histogram, and of a cell
_HEADROOM = 4.0  # a histogram's scale must serve lighter descendants too


@entry
def grow(board: np.ndarray, thread: int, state: Tree) -> None:
    """As thread 0, grow the tree. As another, help until dismissed."""
    tree = by_reference(state)
    if thread == 0:
        return _lead(tree, board)
    phase = scheduler.current_phase(board)
    while phase.kind != scheduler.LEAVE:
        take_part(tree, board, phase, thread)
        phase = scheduler.next_phase(board, phase)


@kernel
def _lead(tree: Tree, board: np.ndarray) -> None:
    job = tree.job[0]
    _plant(tree, board)
    while job.n_waiting and job.n_nodes != 2 * tree.params.max_leaves - 1:
        if job.failed or job.sets_used > len(tree.sets):
            break
        job.n_waiting -= 1
        chosen = WAITING + (_best_waiting(tree) if tree.params.max_leaves else job.n_waiting)
        tree.open[PARENT] = tree.open[chosen]
        tree.open[chosen] = tree.open[WAITING + job.n_waiting]
        larger = _split(tree, board)
        for child in (larger, LEFT + RIGHT - larger):  # the smaller is split first, so few nodes wait
            _consider(tree, board, child)


@kernel
def _plant(tree: Tree, board: np.ndarray) -> None:
    job, counts, rows, tags, n_present = tree.job[0], tree.member.counts, tree.rows, tree.tags, 0
    if len(counts) == 1:
        for row in range(len(tags)):
            rows[row], tags[row] = row, 1
    for row in range(len(tags) if len(counts) > 1 else 0):
        rows[np.uint64(n_present)], tags[row] = row, counts[row] > 0
        n_present += counts[row] > 0
    for slot in range(len(tree.free)):
        tree.free[slot] = slot
    job.n_nodes, job.n_waiting, job.n_free, job.sets_used, job.n_present = 0, 0, len(tree.free), 0, 0
    root = tree.open[LEFT]
    root.first, root.last, root.depth, root.key = 0, n_present or len(tags), 0, tree.member.key
    root.slot, root.tag, job.n_tags = -1, 1, 1
    root.low, root.high = -np.inf, np.inf
    _add_node(tree, root)
    _consider(tree, board, LEFT)


@inline
def _best_waiting(tree: Tree) -> int:
    waiting, most, chosen = tree.open[WAITING : WAITING + tree.job[0].n_waiting + 1], 0.0, -1
    for place in range(len(waiting)):
        most = max(most, waiting[place].gain)
    for place in range(len(waiting)):
        if waiting[place].gain >= most * (1 - GAIN_TIE) and (
            chosen < 0 or waiting[place].number < waiting[chosen].number
        ):
            chosen = place
    return chosen


@kernel
def _add_node(tree: Tree, node: Any) -> None:
    leaf = tree.nodes[tree.job[0].n_nodes]
    leaf.parent, node.number = node.number, tree.job[0].n_nodes  # it began as a copy of its parent
    tree.job[0].n_nodes += 1
    leaf.child, leaf.first, leaf.last, leaf.set_start, leaf.set_size = 0, node.first, node.last, 0, 0


@kernel
def _split(tree: Tree, board: np.ndarray) -> int:
    """Make the parent's children, with histograms if those pay. Return the larger child."""
    job, parent, left, right = tree.job[0], tree.open[PARENT], tree.open[LEFT], tree.open[RIGHT]
    split, n_rows = tree.nodes[parent.number], parent.last - parent.first
    if is_sparse(tree.index.bins) and ranks.own_feature(tree, split.feature) >= 0:
        sparse.write_ordinals(tree, parent, ranks.own_feature(tree, split.feature))
    partition.mark_set(tree, split, 1)
    run(tree, board, DIVIDE, PARENT, count_chunks(parent), n_rows)
    partition.mark_set(tree, split, 0)
    if tree.index.ranks.callback:
        ranks.share_sides(tree, parent)
        for chunk in range(count_chunks(parent) if ranks.own_feature(tree, split.feature) < 0 else 0):
            partition.divide(tree, parent, chunk)

    tree.open[LEFT] = tree.open[RIGHT] = parent
    left.last = right.first = partition.place_chunks(tree, parent)
    store(left.total, 0, load(parent.left, 0))
    store(right.total, 0, load(parent.total, 0) - load(parent.left, 0))
    constraints.narrow_children(tree, split.feature)
    larger = LEFT if 2 * (left.last - left.first) > n_rows else RIGHT
    large, small = tree.open[larger], tree.open[LEFT + RIGHT - larger]
    split.child, small.tag, small.slot = job.n_nodes, 0, -1
    for side in range(2):
        child = tree.open[LEFT + side]
        child.depth, child.key, child.level = parent.depth + 1, hashed(parent.key, side), level_for(tree, child)
        _add_node(tree, child)
    summed = not job.failed and _may_split(tree, large) and _histogram_pays(tree, large)
    if summed and job.n_tags < MOST_TAGS and _histogram_pays(tree, small):
        small.tag = job.n_tags = job.n_tags + 1
    large.tag, job.sibling = large.tag * summed, LEFT + RIGHT - larger
    run(tree, board, MERGE, PARENT, count_chunks(parent), n_rows)

    if summed and large.slot >= 0 and job.n_free:
        _sum_histogram(tree, board, LEFT + RIGHT - larger, larger)
    else:
        _release(tree, large)
    return larger


@inline
def _may_split(tree: Tree, node: Any) -> bool:
    if node.depth >= tree.params.max_depth or tree.job[0].n_nodes == 2 * tree.params.max_leaves - 1:
        return False
    pure = tree.params.n_classes == 2 and min(node.total[PLUS], node.total[MINUS]) == 0
    return node.total[COUNT] >= max(tree.member.min_split, 2 * tree.member.min_leaf) and not pure


@kernel
def _histogram_pays(tree: Tree, node: Any) -> bool:
    whole = tree.index.ranks
    n_added, n_cells = (node.last - node.first) * whole.row_cells, whole.n_cells[node.level]
    cell_cost = _CELL_COST * (tree.params.n_classes if tree.params.n_classes > 2 else 1)
    cost = _ADD_COST * n_added + cell_cost * n_cells
    return cost < tree.params.sort_cost * n_added * tree.params.n_drawn / whole.n_features


@kernel
def _sum_histogram(tree: Tree, board: np.ndarray, place: int, sibling: int) -> None:
    job, node = tree.job[0], tree.open[place]
    job.n_free -= 1
    node.slot, job.sibling = tree.free[job.n_free], sibling
    if tree.params.by_chunks:
        run(tree, board, ADD, place, count_chunks(node), FEWEST_SHARED_CELLS)
    run(tree, board, SUM, place, len(tree.index.bins.blocks) - 1, FEWEST_SHARED_CELLS * (not tree.params.by_chunks))


@inline
def _release(tree: Tree, node: Any) -> None:
    if node.slot >= 0:
        tree.free[tree.job[0].n_free] = node.slot
        tree.job[0].n_free += 1
        node.slot = -1


@kernel
def _consider(tree: Tree, board: np.ndarray, place: int) -> None:
    """Find a new node's best split, and let the node wait if it has one."""
    job, node = tree.job[0], tree.open[place]
    splittable = node.depth == 0 or _may_split(tree, node)
    found = (splittable or statistics.is_too_light(tree, node)) and not job.failed and _prepare(tree, board, place)
    found = found and splittable and search(tree, board, place)
    leaf = tree.nodes[node.number]
    leaf.value, leaf.weight = constraints.node_value(tree, node), node.total[WEIGHT] * node.weight_unit
    if found:
        tree.open[WAITING + job.n_waiting] = node
        job.n_waiting += 1
    else:
        _release(tree, node)


@kernel
def _prepare(tree: Tree, board: np.ndarray, place: int) -> bool:
    """Give a node a histogram, or its rows' lanes. Say whether it could be split."""
    job, node, half_range = tree.job[0], tree.open[place], 0.0
    n_rows, measured = node.last - node.first, tree.params.criterion == SQUARED_ERROR
    if measured:
        run(tree, board, MEASURE, place, count_chunks(node), n_rows)
        half_range = statistics.sum_measures(tree, node)[3]
        if not half_range > 0:
            return False
    node.level = level_for(tree, node)
    pays = _histogram_pays(tree, node)
    if node.slot >= 0 and pays and statistics.set_limits(tree, node, half_range):
        last = cells_of(tree, node, 0)[tree.params.width * count_bins(tree, node.level, 0) :]
        last = tree.histograms[node.slot] if is_sparse(tree.index.bins) else last
        for lane in range(tree.params.width):
            tree.total[lane] = last[lane]
        return statistics.is_mixed(tree, node)

    _release(tree, node)
    if not measured:
        run(tree, board, MEASURE, place, count_chunks(node), n_rows)
    summed = pays and job.n_free > 0
    job.by_row = summed or is_sparse(tree.index.bins)
    statistics.choose_scale(tree, node, NODE_TOTAL * (_HEADROOM if summed else 1.0))
    run(tree, board, QUANTISE, place, count_chunks(node), n_rows)
    statistics.sum_totals(tree, node)
    statistics.set_limits(tree, node, half_range)
    if not (statistics.is_mixed(tree, node) and _may_split(tree, node)):
        return False
    if summed:
        _sum_histogram(tree, board, place, place)
    return True
