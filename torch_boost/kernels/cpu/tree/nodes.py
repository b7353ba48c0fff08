"""A grown tree's nodes, level by level, with their weights and values."""

import numpy as np

from torch_boost.kernels.cpu.jit import entry, inline
from torch_boost.kernels.cpu.threads import for_each, spans
from torch_boost.kernels.cpu.tree.state import Tree
from torch_boost.kernels.interface import CUT, FEATURE, HIGH_ROW, LOW_ROW, MISSING_LEFT, Criterion
from torch_boost.kernels.trees import NODE_TOTAL


def read_tree(tree: Tree, n_threads: int) -> tuple[np.ndarray, ...]:
    """Return the fields of `TreeArrays`."""
    n_nodes, n_in_sets, params, member = tree.job[0]["n_nodes"], tree.job[0]["sets_used"], tree.params, tree.member
    where, order = np.empty((n_nodes, 5), np.int64), np.empty(n_nodes, np.int64)
    set_sizes, sets, node_of_tag = np.empty_like(order), np.empty(n_in_sets, np.int32), np.zeros(n_nodes + 1, np.int32)
    sets = sets[: _by_level(tree.nodes, tree.sets, order, where, set_sizes, sets, node_of_tag)]
    tags, node_of_row = tree.tags, np.empty_like(tree.tags)
    for_each(lambda own: _look_up(node_of_tag, tags[own], node_of_row[own]), spans(len(tags), n_threads), n_threads)

    if params.criterion == Criterion.NEWTON:
        weight = tree.nodes["weight"][order]
        step = -tree.nodes["gradient"][order] / (weight + params.l2)
        return where, set_sizes, sets, weight, step[:, None], node_of_row
    weight, value = np.zeros(n_nodes), np.empty((n_nodes, params.n_classes or 1))
    sums, ranges = np.zeros((n_nodes, params.n_classes or 2), np.int64), np.tile([np.inf, -np.inf, 0.0], (n_nodes, 1))
    _weigh(member.labels, member.y, member.weights, tree.tags, node_of_row, where, sums, ranges, weight, value)
    return where, set_sizes, sets, weight, value, node_of_row


@entry
def _by_level(
    nodes: np.ndarray,
    all_sets: np.ndarray,
    order: np.ndarray,
    where: np.ndarray,
    set_sizes: np.ndarray,
    sets: np.ndarray,
    node_of_tag: np.ndarray,
) -> int:
    order[0], n_listed, n_in_sets = 0, 1, 0
    for place in range(len(order)):
        node, own = nodes[order[place]], where[place]
        if not node.child:
            own[FEATURE] = own[CUT] = own[LOW_ROW] = own[HIGH_ROW] = own[MISSING_LEFT] = -1
            set_sizes[place], node_of_tag[node.tag] = 0, place
            continue
        own[FEATURE], own[CUT], own[MISSING_LEFT], set_sizes[place] = node.feature, 0, node.missing_left, node.set_size
        own[LOW_ROW], own[HIGH_ROW] = node.low_row, node.high_row
        for step in range(node.set_size):
            sets[n_in_sets + step] = all_sets[node.set_start + step]
        order[n_listed], order[n_listed + 1] = node.child, node.child + 1
        n_listed, n_in_sets = n_listed + 2, n_in_sets + node.set_size
    return n_in_sets


@entry
def _look_up(table: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        out[row] = table[np.uint32(places[row])]


@entry
def _weigh(
    labels: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    tags: np.ndarray,
    node_of_row: np.ndarray,
    where: np.ndarray,
    sums: np.ndarray,
    ranges: np.ndarray,
    weight: np.ndarray,
    value: np.ndarray,
) -> None:
    """Sum each leaf's rows on a scale of its own, so that its value does not depend on how it was found.

    A regression row gives its target's place in the leaf's range to one lane, and the rest of its weight to the other.
    """
    whole = 0.0
    for row in range(len(tags)):
        if tags[row]:
            node, whole = np.uint32(node_of_row[row]), whole + weights[row]
            weight[node] += weights[row]
            if len(y):
                ranges[node, 0], ranges[node, 1] = min(ranges[node, 0], y[row]), max(ranges[node, 1], y[row])
    for number in range(len(weight)):
        ranges[number, 1], ranges[number, 2] = (
            ranges[number, 1] / 2 - ranges[number, 0] / 2,
            NODE_TOTAL / weight[number],
        )
    for row in range(len(tags)):
        node = np.uint32(node_of_row[row])
        exact = weights[row] * ranges[node, 2]
        if tags[row] and len(y):
            upper = (y[row] / 2 - ranges[node, 0] / 2) / ranges[node, 1] if ranges[node, 1] > 0 else 0.0
            sums[node, 0] += max(int(exact * (1 - upper) + 0.5), int(upper < 1))
            sums[node, 1] += max(int(exact * upper + 0.5), int(upper > 0))
        elif tags[row]:
            sums[node, np.uint64(labels[row])] += max(int(exact + 0.5), 1)

    child = len(weight)
    for number in range(len(weight) - 1, -1, -1):
        if where[number, FEATURE] < 0:
            _write_value(sums[number], ranges[number, 0], ranges[number, 1], value[number])
            continue
        child -= 2
        weight[number] = weight[child] + weight[child + 1]
        left, right = weight[child] / weight[number], weight[child + 1] / weight[number]
        for output in range(value.shape[1]):
            value[number, output] = left * value[child, output] + right * value[child + 1, output]
    weight[0] = whole


@inline
def _write_value(sums: np.ndarray, low: float, half_range: float, value: np.ndarray) -> None:
    whole = 0
    for lane in range(len(sums)):
        whole += sums[lane]
    if len(value) < len(sums):
        half_way = half_range * (sums[1] / whole)
        value[0] = low + half_way + half_way
    else:
        for lane in range(len(sums)):
            value[lane] = sums[lane] / whole
