"""Growing one tree. The leader takes node after node, and shares each long pass with the other threads."""

from typing import Any

import numpy as np

from torch_boost.kernels.cpu import scheduler
from torch_boost.kernels.cpu.draws import hashed
from torch_boost.kernels.cpu.jit import entry, inline, kernel
from torch_boost.kernels.cpu.tree import bounds, categories, constraints, histogram, partition, ranks, statistics
from torch_boost.kernels.cpu.tree.criteria import SQUARED_ERROR, score_unsplit, within
from torch_boost.kernels.cpu.tree.histogram import cells_of, count_bins, level_for
from torch_boost.kernels.cpu.tree.intrinsics import by_reference, load, store
from torch_boost.kernels.cpu.tree.scan import scan_bins, scan_sorted
from torch_boost.kernels.cpu.tree.sorting import sort_keys
from torch_boost.kernels.cpu.tree.state import COUNT, LEFT, MINUS, PARENT, PLUS, RIGHT, WAITING, WEIGHT, Tree
from torch_boost.kernels.cpu.tree.statistics import count_chunks
from torch_boost.kernels.trees import GAIN_TIE, NODE_TOTAL

_MEASURE, _QUANTISE, _ADD, _SUM, _BOUND, _REFINE, _SCAN, _DIVIDE, _MERGE = range(1, 10)
_FEWEST_SHARED_CELLS = 2000  # a shorter phase is over before a helper has seen it
_ADD_COST, _CELL_COST = 0.8, 6.0  # about nanoseconds: of adding a row to a feature's histogram, and of a cell
_MOST_TAGS = 255
_HEADROOM = 4.0  # a histogram's scale must serve lighter descendants too


@entry
def grow(board: np.ndarray, thread: int, state: Tree) -> None:
    """As thread 0, grow the tree. As another, help until dismissed."""
    tree = by_reference(state)
    if thread == 0:
        return _lead(tree, board)
    phase = scheduler.current_phase(board)
    while phase.kind != scheduler.LEAVE:
        _take_part(tree, board, phase, thread)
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
    partition.mark_set(tree, split, 1)
    _run(tree, board, _DIVIDE, PARENT, count_chunks(parent), n_rows)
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
    if summed and job.n_tags < _MOST_TAGS and _histogram_pays(tree, small):
        small.tag = job.n_tags = job.n_tags + 1
    large.tag, job.sibling = large.tag * summed, LEFT + RIGHT - larger
    _run(tree, board, _MERGE, PARENT, count_chunks(parent), n_rows)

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
    n_rows, n_cells = node.last - node.first, tree.index.ranks.n_cells[node.level]
    cell_cost = _CELL_COST * (tree.params.n_classes if tree.params.n_classes > 2 else 1)
    cost = _ADD_COST * n_rows * tree.index.ranks.n_features + cell_cost * n_cells
    return cost < tree.params.sort_cost * n_rows * tree.params.n_drawn


@kernel
def _sum_histogram(tree: Tree, board: np.ndarray, place: int, sibling: int) -> None:
    job, node = tree.job[0], tree.open[place]
    job.n_free -= 1
    node.slot, job.sibling = tree.free[job.n_free], sibling
    if tree.params.by_chunks:
        _run(tree, board, _ADD, place, count_chunks(node), _FEWEST_SHARED_CELLS)
    _run(tree, board, _SUM, place, len(tree.index.bins.blocks) - 1, _FEWEST_SHARED_CELLS * (not tree.params.by_chunks))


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
    found = found and splittable and _search(tree, board, place)
    leaf = tree.nodes[node.number]
    leaf.value, leaf.weight = constraints.node_value(tree, node), node.total[WEIGHT] * node.weight_unit
    if found:
        tree.open[WAITING + job.n_waiting] = node
        job.n_waiting += 1
    else:
        _release(tree, node)


@kernel
def _prepare(tree: Tree, board: np.ndarray, place: int) -> bool:
    """Give a node a histogram, or its rows' lanes in `tree.packed`. Say whether it could be split."""
    job, node, half_range = tree.job[0], tree.open[place], 0.0
    n_rows, measured = node.last - node.first, tree.params.criterion == SQUARED_ERROR
    if measured:
        _run(tree, board, _MEASURE, place, count_chunks(node), n_rows)
        half_range = statistics.sum_measures(tree, node)[3]
        if not half_range > 0:
            return False
    node.level = level_for(tree, node)
    pays = _histogram_pays(tree, node)
    if node.slot >= 0 and pays and statistics.set_limits(tree, node, half_range):
        last = cells_of(tree, node, 0)[tree.params.width * count_bins(tree, node.level, 0) :]
        for lane in range(tree.params.width):
            tree.total[lane] = last[lane]
        return statistics.is_mixed(tree, node)

    _release(tree, node)
    if not measured:
        _run(tree, board, _MEASURE, place, count_chunks(node), n_rows)
    job.by_row = pays and job.n_free > 0
    statistics.choose_scale(tree, node, NODE_TOTAL * (_HEADROOM if job.by_row else 1.0))
    _run(tree, board, _QUANTISE, place, count_chunks(node), n_rows)
    statistics.sum_totals(tree, node)
    statistics.set_limits(tree, node, half_range)
    if not (statistics.is_mixed(tree, node) and _may_split(tree, node)):
        return False
    if job.by_row:
        _sum_histogram(tree, board, place, place)
    return True


@kernel
def _search(tree: Tree, board: np.ndarray, place: int) -> bool:
    """Draw features until some can split the node, and write the best split. Say whether it is worth making."""
    job, node, features, n_drawn = tree.job[0], tree.open[place], tree.member.features, tree.params.n_drawn
    candidates, n_tried, best, n_cells = tree.candidates[0], 0, np.inf, (node.last - node.first) * n_drawn
    constraints.mark_usable(tree, node)
    while best == np.inf and n_tried < len(features):
        job.first_drawn, n_tried = n_tried, min(n_tried + n_drawn, len(features))
        for step in range(job.first_drawn, n_tried if n_drawn < len(features) else 0):
            other = tree.swaps[step] = step + hashed(node.key, 2 + step) % (len(features) - step)
            features[step], features[other] = features[other], features[step]
        job.n_steps = n_tried - job.first_drawn
        for kind in range(_BOUND if node.slot >= 0 else _SCAN, _SCAN + 1):
            _set_bar(tree, node, best)
            n_parts = len(tree.candidates) if kind == _SCAN and node.slot >= 0 else 1
            _run(tree, board, kind, place, n_parts * job.n_steps, n_cells)
            for step in range(job.first_drawn, n_tried):
                _join_parts(tree, step, n_parts)
            if kind == _SCAN and tree.index.ranks.callback:
                ranks.share_scores(tree, job.first_drawn, n_tried)
            for step in range(job.first_drawn, n_tried):
                best = min(best, candidates[step].score)

    chosen, enough = job.first_drawn, within(tree, node, best)
    while candidates[chosen].score > enough and chosen + 1 < n_tried:
        chosen += 1
    feature = features[chosen]
    for step in range(n_tried - 1 if n_drawn < len(features) else -1, -1, -1):
        features[step], features[tree.swaps[step]] = features[tree.swaps[step]], features[step]
    gain = score_unsplit(tree, node) - best
    if best == np.inf or job.failed or gain - (enough - best) <= node.min_gain:
        return False
    node.gain = gain * node.worth if gain > enough - best else 0.0
    tree.nodes[node.number].feature, own = feature, ranks.own_feature(tree, feature)
    if own >= 0:
        _write_split(tree, node, own, candidates[chosen], enough)
    if tree.index.ranks.callback:
        ranks.share_split(tree, node)
    return True


@inline
def _set_bar(tree: Tree, node: Any, score: float) -> None:
    for thread in range(len(tree.scratch.bar)):
        tree.scratch.bar[thread, 0] = score
    tree.job[0].cutoff = bounds.cutoff_for(tree, node, 0)


@inline
def _join_parts(tree: Tree, step: int, n_parts: int) -> None:
    """Make the first of a feature's candidates the best of all, which are in the order of their thresholds."""
    for part in range(1, n_parts):
        best, later = tree.candidates[0, step], tree.candidates[part, step]
        if later.score < best.score:
            later.earlier = min(later.earlier, best.score)
            tree.candidates[0, step] = later


@kernel
def _write_split(tree: Tree, node: Any, feature: int, candidate: Any, enough: float) -> None:
    split, by_set, n_groups, n_left = tree.nodes[node.number], tree.index.bins.categorical[feature], 0, 0
    if by_set or candidate.earlier <= enough:  # an earlier cut ties with the feature's best, and so wins
        _set_bar(tree, node, enough)
        n_groups, n_left = _scan(tree, node, feature, candidate, (0, enough), (0, 1))
    missing_left = categories.find_pool(tree, n_groups, n_left) if by_set else candidate.missing_left
    if missing_left < 0:  # missing values that the node has not seen go to its heavier side
        lead = candidate.left[WEIGHT] - (node.total[WEIGHT] - candidate.left[WEIGHT])
        missing_left = int(lead >= -tree.params.tolerance * node.total[WEIGHT])
    split.missing_left, node.last_left = missing_left, candidate.last_left
    store(node.left, 0, load(candidate.left, 0))
    if by_set:
        categories.write_set(tree, split, n_groups, n_left)


@kernel
def _scan(tree: Tree, node: Any, feature: int, candidate: Any, task: tuple[int, float], part: tuple) -> tuple[int, int]:
    """Write a feature's best split. For categories, return the groups and how many of them the set has."""
    keys, spare = tree.scratch.keys[task[0], 0][: node.last - node.first], tree.scratch.keys[task[0], 1]
    candidate.score = np.inf
    if node.slot < 0:
        ordinals, rows, differ = tree.index.ordinals[feature], tree.rows[node.first : node.last], 0
        for place in range(len(rows)):
            spare[place] = key = np.int64(ordinals[np.uint64(rows[place])]) << 32 | place
            differ |= key ^ spare[0]
        if not differ >> 32:
            return 0, 0
        sort_keys(spare[: len(rows)], keys, tree.scratch.digits[task[0]])
    if tree.index.bins.categorical[feature]:
        n_groups = categories.sum_groups(tree, node, feature, keys, task[0])
        return n_groups, categories.try_sets(tree, node, candidate, n_groups, task)
    if node.slot < 0:
        scan_sorted(tree, node, feature, candidate, keys, task)
    else:
        scan_bins(tree, node, feature, candidate, task, part)
    return 0, 0


@kernel
def _run(tree: Tree, board: np.ndarray, kind: int, place: int, n_items: int, n_cells: int) -> None:
    """Do a phase on the open node at `place`, together with the helpers if it is long enough."""
    tree.job[0].node = place
    if len(tree.scratch.bar) == 1 or n_items == 1 or n_cells < _FEWEST_SHARED_CELLS:
        return _do(tree, kind, 0, n_items, 0)
    phase = scheduler.announce(board, kind, n_items)
    _take_part(tree, board, phase, 0)
    scheduler.wait_until_done(board, phase)


@inline
def _take_part(tree: Tree, board: np.ndarray, phase: scheduler.Phase, thread: int) -> None:
    for turn in range(scheduler.count_pieces(board, phase)):
        first, last = scheduler.claim(board, phase, thread, turn)
        if first < last:
            _do(tree, phase.kind, first, last, thread)
            scheduler.mark_done(board, last - first)


@kernel
def _do(tree: Tree, kind: int, first: int, last: int, thread: int) -> None:
    job = tree.job[0]
    node, sibling = tree.open[job.node], tree.open[job.sibling]
    for item in range(first, last):
        if kind == _MEASURE:
            statistics.measure(tree, node, item)
        elif kind == _QUANTISE:
            statistics.quantise(tree, node, item, thread)
        elif kind == _ADD:
            histogram.add_chunk(tree, node, sibling.level, item, thread)
        elif kind == _SUM:
            histogram.sum_block(tree, node, sibling, item, thread)
        elif kind == _DIVIDE:
            partition.decide(tree, node, item, thread)
            partition.divide(tree, node, item)
        elif kind == _MERGE:
            partition.merge(tree, node, sibling, item)
        else:
            _try_feature(tree, kind, node, item, thread)


@kernel
def _try_feature(tree: Tree, kind: int, node: Any, item: int, thread: int) -> None:
    """With a histogram, sets of categories are scored along with the bounds, which they may tighten."""
    job = tree.job[0]
    part, step = item // job.n_steps, job.first_drawn + item % job.n_steps
    feature, candidate = ranks.own_feature(tree, tree.member.features[step]), tree.candidates[part, step]
    skipped = feature < 0 or job.failed != 0 or not constraints.is_usable(tree, tree.member.features[step])
    if skipped or part:
        candidate.score = np.inf
    if skipped:
        return
    by_set, candidate.direction = (
        tree.index.bins.categorical[feature],
        constraints.direction(tree, tree.member.features[step]),
    )
    if node.slot >= 0 and kind != _BOUND and (by_set or tree.candidates[0, step].floor > job.cutoff):
        return
    if by_set or kind == _SCAN:
        _scan(tree, node, feature, candidate, (thread, -np.inf), (part, len(tree.candidates)))
    elif kind == _BOUND:
        bounds.bound_feature(tree, node, feature, candidate, thread)
    elif bounds.is_grouped(tree, node, feature):
        bounds.refine_feature(tree, node, feature, candidate, thread)
