"""Growing deep trees depth first, one tree per thread, sorting only the features that a node draws."""

from typing import NamedTuple

import numpy as np
import torch

from torch_boost.data import ragged
from torch_boost.data.limits import check_memory
from torch_boost.data.sorted import Ordinals
from torch_boost.kernels.cpu.draws import hashed
from torch_boost.kernels.cpu.jit import entry, splice
from torch_boost.kernels.cpu.levels import NODE_UNITS, goes_left, two_parts, write_value
from torch_boost.kernels.cpu.node_scan import TILE, Rows, first_group, first_threshold
from torch_boost.kernels.cpu.node_sort import DIGIT_BITS, PLACE_BITS, sort_rows
from torch_boost.kernels.cpu.scores import NodeTotals, weigh
from torch_boost.kernels.cpu.threads import for_each, thread_count
from torch_boost.kernels.interface import FEATURE, HIGH_ROW, LOW_ROW, MISSING_LEFT, tolerance
from torch_boost.kernels.trees.interface import Grown, Growth, Sample

FIRST_SET_BYTES = 2**24  # a tree whose sets of categories need more is grown again with more


class _Task(NamedTuple):
    ranks: np.ndarray
    missing_rank: np.ndarray
    n_categories: np.ndarray
    y: np.ndarray  # float64, also for classes
    weights: np.ndarray
    counts: np.ndarray
    features: np.ndarray  # shuffled in place, and put back after each node
    criterion: int
    max_depth: int
    min_share: float
    n_drawn: int
    min_split: int
    min_leaf: int
    tolerance: float


class _Space(NamedTuple):
    rows: np.ndarray  # int32: each waiting node's rows lie together, in ascending order
    keys: np.ndarray  # [3, rows + 1], int64: the best feature so far, the one in hand, and spare
    digits: np.ndarray
    stack: np.ndarray  # [depth, 5]: a waiting node's number, first and last place in `rows`, depth and key
    swaps: np.ndarray  # [features]
    lowest: np.ndarray  # [features]
    classes: np.ndarray  # [2, classes], int64: the node's total, and its missing units
    scale: np.ndarray  # [classes]


class _Nodes(NamedTuple):
    """In the order in which they were made."""

    where: np.ndarray
    links: np.ndarray  # [nodes, 2]: the left child, and where the split's set begins
    sets: np.ndarray
    weight: np.ndarray
    value: np.ndarray
    of_row: np.ndarray
    by_level: np.ndarray


def grow_depth_first(ranks: Ordinals, growth: Growth, sample: Sample) -> list[Grown]:
    """Grow one tree per member."""
    n_members, n_rows = sample.weights.shape
    n_threads = min(n_members, thread_count(10 * n_members * n_rows * growth.n_drawn))
    most_nodes = 2 * min(n_rows, 2 ** min(growth.max_depth, 31))
    needed = n_threads * (80 * n_rows + most_nodes * (72 + 8 * growth.n_classes))
    check_memory(f"Growing trees on {n_rows:,} rows in {growth.n_classes or 1:,} classes", needed)
    trees: dict[int, Grown] = {}

    def grow(member: int) -> None:
        task = _Task(
            ranks.of_row.numpy(),
            ranks.missing.numpy(),
            ranks.n_categories.numpy(),
            sample.y[member].numpy().astype(np.float64),
            np.ascontiguousarray(sample.weights[member].numpy()),
            np.ascontiguousarray(sample.counts[member].numpy()),
            sample.features[member].numpy().copy(),
            int(growth.criterion),
            growth.max_depth,
            growth.min_share,
            growth.n_drawn,
            int(sample.min_split[member]),
            int(sample.min_leaf[member]),
            tolerance(n_rows),
        )
        trees[member] = _grow_one(task, int(sample.keys[member]), growth.n_classes, most_nodes)

    for_each(grow, range(n_members), n_threads)
    return [trees[member] for member in range(n_members)]


def _grow_one(task: _Task, key: int, n_classes: int, most_nodes: int) -> Grown:
    width, most_groups = n_classes or 2, 1 + task.n_categories.max()
    n_cuts, n_nodes, set_bytes = max(TILE, most_groups), 0, FIRST_SET_BYTES if most_groups > 1 else 0
    while not n_nodes:
        alive = np.flatnonzero(task.weights).astype(np.int32)
        space = _Space(
            rows=alive,
            keys=np.empty((3, len(alive) + 1), np.int64),
            digits=np.empty(2**DIGIT_BITS, np.int32),
            stack=np.empty((min(task.max_depth, len(alive)) + 2, 5), np.int64),
            swaps=np.empty_like(task.features),
            lowest=np.empty(len(task.features)),
            classes=np.empty((2, width), np.int64),
            scale=np.full(width, 1 / NODE_UNITS),
        )
        rows = Rows(
            parts=np.empty((len(alive), 2), np.int64),
            counts=np.empty_like(alive),
            before=np.empty(width, np.int64),
            left=np.empty((width, n_cuts), np.int64),
            scores=np.empty((2, n_cuts)),
            ends=np.empty(n_cuts, np.int64),
            groups=np.empty((width + 2, most_groups), np.int64),
        )
        nodes = _Nodes(
            where=np.empty((most_nodes, 5), np.int64),
            links=np.empty((most_nodes, 2), np.int64),
            sets=np.empty(set_bytes, bool),
            weight=np.empty(most_nodes),
            value=np.empty((most_nodes, n_classes or 1)),
            of_row=np.zeros(len(task.weights), np.int64),
            by_level=np.empty(most_nodes, np.int64),
        )
        n_nodes, set_bytes = _grow(task, space, rows, nodes, key), 4 * set_bytes + most_groups

    order = nodes.by_level[:n_nodes]
    number, where = np.empty_like(order), nodes.where[order]
    number[order] = np.arange(n_nodes)
    sets = nodes.sets[:0].copy()
    if most_groups > 1:
        sizes = torch.from_numpy(task.n_categories[where[:, FEATURE]] * (where[:, FEATURE] >= 0))
        shifts = (nodes.links[order, 1] - ragged.starts(sizes).numpy()).repeat(sizes.numpy())
        sets = nodes.sets[shifts + np.arange(len(shifts))]
    return Grown(*map(torch.from_numpy, (where, sets, nodes.weight[order], nodes.value[order], number[nodes.of_row])))


@entry
def _grow(task: _Task, space: _Space, rows: Rows, nodes: _Nodes, root_key: int) -> int:
    """Return the number of nodes, or 0 if the sets of categories do not fit."""
    stack, n_waiting, n_nodes, sets_used = space.stack, 1, 1, 0
    stack[0, 0], stack[0, 1], stack[0, 2], stack[0, 3], stack[0, 4] = 0, 0, len(space.rows), 0, root_key
    while n_waiting:
        n_waiting -= 1
        waiting = stack[n_waiting]
        number, first, last, depth, key = waiting[0], waiting[1], waiting[2], waiting[3], waiting[4]
        own, where = space.rows[first:last], nodes.where[number]
        count, n_classes_present = _weigh_node(task, own, rows, space.classes[0], nodes, number)
        share = max(0.0, task.min_share * nodes.weight[0] / nodes.weight[number] - task.tolerance)
        node = NodeTotals(task.criterion, share, space.classes[0], space.scale, space.classes[1])
        for place in range(5):
            where[place] = -1
        nodes.links[number, 0], nodes.links[number, 1] = n_nodes, sets_used
        if depth < task.max_depth and n_classes_present > 1 and count >= task.min_split and share <= 0.5:
            sets_used += _split(task, space, rows, node, own, (key, count), where, nodes.sets[sets_used:])
        if sets_used > len(nodes.sets):
            return 0
        if where[FEATURE] < 0:
            for place in range(len(own)):
                nodes.of_row[own[place]] = number
            continue
        middle = first + _partition(task, own, space.keys[2], where, nodes.sets, nodes.links[number, 1])
        for side in (1, 0):
            waiting = stack[n_waiting]
            waiting[0], waiting[3], waiting[4] = n_nodes + side, depth + 1, hashed(key, side)
            waiting[1], waiting[2] = (middle, last) if side else (first, middle)
            n_waiting += 1
        n_nodes += 2

    nodes.by_level[0], n_listed = 0, 1
    for place in range(n_nodes):
        if nodes.where[nodes.by_level[place], FEATURE] >= 0:
            child = nodes.links[nodes.by_level[place], 0]
            nodes.by_level[n_listed], nodes.by_level[n_listed + 1] = child, child + 1
            n_listed += 2
    return n_nodes


@splice
def _weigh_node(
    task: _Task, own: np.ndarray, rows: Rows, total: np.ndarray, nodes: _Nodes, number: int
) -> tuple[int, int]:
    """Write the units of a node's rows, and its weight and value. Return its count, and how many classes it has."""
    weight, count, low, high = 0.0, 0, np.inf, -np.inf
    for place in range(len(own)):
        row = np.uint64(own[place])
        weight, count, rows.counts[place] = weight + task.weights[row], count + task.counts[row], task.counts[row]
        low, high = min(low, task.y[row]), max(high, task.y[row])
    scale, parts, total0, total1 = NODE_UNITS / weight, rows.parts, 0, 0
    for k in range(len(total)):
        total[k] = 0
    for place in range(len(own)):
        exact, y = task.weights[np.uint64(own[place])] * scale, task.y[np.uint64(own[place])]
        units, k = max(int(exact + 0.5), 1), int(y)
        if len(total) > 2:
            parts[place, 0], parts[place, 1] = units, k
            total[np.uint64(k)] += units
            continue
        part0, part1 = two_parts(exact, y, low, high) if nodes.value.shape[1] == 1 else (units * (1 - k), units * k)
        parts[place, 0], parts[place, 1], total0, total1 = part0, part1, total0 + part0, total1 + part1
    total[0] += total0
    total[1] += total1
    nodes.weight[number], n_classes_present = weight, 0
    write_value(total, low, high, nodes.value[number])
    for k in range(len(total)):
        n_classes_present += total[k] > 0
    return count, n_classes_present


@splice
def _split(
    task: _Task,
    space: _Space,
    rows: Rows,
    node: NodeTotals,
    own: np.ndarray,
    about: tuple,
    where: np.ndarray,
    sets: np.ndarray,
) -> int:
    """Write a node's best split, if it has one, and return the size of its set of categories."""
    key, limits = about[0], (about[1], task.min_leaf)
    features, n_keys, slack = task.features, len(own) + 1, task.tolerance * weigh(node.total, node.scale)
    best, kept, buffer, n_tried = np.inf, -1, 0, 0
    while n_tried < len(features) and (best == np.inf or n_tried % task.n_drawn):
        other = n_tried + (hashed(key, 2 + n_tried) % (len(features) - n_tried) if task.n_drawn < len(features) else 0)
        feature = features[other]
        features[other], features[n_tried], space.swaps[n_tried] = features[n_tried], feature, other
        keys, score = space.keys[buffer, :n_keys], np.inf
        if sort_rows(task.ranks[feature], own, keys, space.keys[2], space.digits):
            if task.n_categories[feature]:
                score = first_group(node, rows, keys, task.min_leaf, -np.inf)[0]
            else:
                score = first_threshold(node, rows, keys, task.missing_rank[feature], limits, -np.inf)[0]
        if score < best - slack:
            kept, buffer = n_tried, 1 - buffer
        space.lowest[n_tried], best = score, min(best, score)
        n_tried += 1
    chosen = 0
    while space.lowest[chosen] > best + slack:
        chosen += 1
    feature, keys = features[chosen], space.keys[1 - buffer, :n_keys]
    for step in range(n_tried - 1, -1, -1):
        features[step], features[space.swaps[step]] = features[space.swaps[step]], features[step]
    size, missing_rank = task.n_categories[feature], task.missing_rank[feature]
    if best == np.inf or size > len(sets):
        return 0 if best == np.inf else size

    if chosen != kept:
        sort_rows(task.ranks[feature], own, keys, space.keys[2], space.digits)
    missing_left, n_left, n_groups, group_rank = 0, 0, 0, rows.groups[len(node.total) + 1]
    if size:
        _, n_left, n_groups = first_group(node, rows, keys, task.min_leaf, best + slack)
        for place in range(n_left):
            missing_left |= group_rank[rows.ends[place]] == missing_rank
    else:
        _, cut, missing_left = first_threshold(node, rows, keys, missing_rank, limits, best + slack)
        where[LOW_ROW] = own[keys[cut - 1] & PLACE_BITS]
        where[HIGH_ROW] = -1 if keys[cut] >> 32 == missing_rank else own[keys[cut] & PLACE_BITS]
    if keys[n_keys - 1] >> 32 != missing_rank:
        missing_left = int(2.0 * weigh(rows.before, node.scale) - weigh(node.total, node.scale) >= -slack)
    for category in range(size):
        sets[category] = missing_left
    for place in range(n_groups):
        if group_rank[rows.ends[place]] != missing_rank:
            sets[group_rank[rows.ends[place]]] = place < n_left
    where[FEATURE], where[MISSING_LEFT] = feature, missing_left
    return size


@splice
def _partition(
    task: _Task, own: np.ndarray, spare: np.ndarray, where: np.ndarray, sets: np.ndarray, set_start: int
) -> int:
    """Move the rows that go left to the front, keeping their order, and return their number."""
    ranks, missing_rank, missing_left = (
        task.ranks[where[FEATURE]],
        task.missing_rank[where[FEATURE]],
        where[MISSING_LEFT],
    )
    last_left, start = ranks[where[LOW_ROW]], set_start if task.n_categories[where[FEATURE]] else -1
    n_left = 0
    for place in range(len(own)):
        row = own[place]
        own[np.uint64(n_left)] = spare[np.uint64(place - n_left)] = row
        n_left += goes_left(ranks[np.uint64(row)], last_left, missing_rank, missing_left, sets, start)
    for place in range(len(own) - n_left):
        own[n_left + place] = spare[place]
    return n_left
