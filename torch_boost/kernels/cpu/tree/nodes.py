"""A grown tree's nodes, level by level, with their weights and values."""

import numpy as np

from torch_boost.kernels.cpu.runtime.instructions import smaller
from torch_boost.kernels.cpu.runtime.jit import entry, inline
from torch_boost.kernels.cpu.runtime.threads import for_each
from torch_boost.kernels.cpu.tree.state import Tree
from torch_boost.kernels.interface import CUT, FEATURE, HIGH_ROW, LOW_ROW, MISSING_LEFT, Criterion
from torch_boost.kernels.trees import NODE_TOTAL

_SPAN_ROWS, _SPAN_ROWS_PER_SUM = 2**16, 16


def read_tree(tree: Tree, n_threads: int) -> tuple[np.ndarray, ...]:
    """Return the fields of `TreeArrays`."""
    n_nodes, n_in_sets, params, n_rows = tree.job[0]["n_nodes"], tree.job[0]["sets_used"], tree.params, len(tree.tags)
    where, order = np.empty((n_nodes, 5), np.int64), np.empty(n_nodes, np.int64)
    set_sizes, sets = np.empty_like(order), np.empty(n_in_sets, np.int32)
    sets = sets[: _by_level(tree.nodes, tree.sets, order, where, set_sizes, sets)]
    nodes, node_of_row, n_lanes = tree.nodes[order], np.empty(n_rows, np.int32), params.n_classes or 2

    # The spans do not depend on the threads, so neither do the sums.
    step = max(_SPAN_ROWS, _SPAN_ROWS_PER_SUM * n_nodes * n_lanes)
    spans = [(number, first, min(first + step, n_rows)) for number, first in enumerate(range(0, n_rows, step))]
    n_threads = min(n_threads, 1 + len(spans) // 4)
    for_each(lambda span: _number_rows(nodes, tree.rows, span, node_of_row), spans, n_threads)
    if params.criterion == Criterion.NEWTON:
        return where, set_sizes, sets, nodes["weight"].copy(), nodes["value"][:, None].copy(), node_of_row

    # Each leaf is summed on a scale of its own, so that its value does not depend on how it was found.
    member = tree.member
    rows = (member.labels, member.y, member.weights, member.counts, node_of_row)
    weights, ends = np.zeros((len(spans), n_nodes + 1)), np.full((len(spans), n_nodes, 2), np.inf)
    for_each(lambda span: _weigh(rows, span, weights[span[0]], ends[span[0]]), spans, n_threads)
    weight, (low, minus_high) = weights.sum(0), ends.min(0).T
    with np.errstate(divide="ignore"):
        scales = np.stack([NODE_TOTAL / weight[:-1], low, -minus_high / 2 - low / 2], 1)
    sums, value = np.zeros((len(spans), n_nodes, n_lanes), np.int64), np.empty((n_nodes, params.n_classes or 1))
    for_each(lambda span: _sum_lanes(rows, span, scales, sums[span[0]]), spans, n_threads)
    _write_values(where, sums.sum(0) if len(spans) > 1 else sums[0], scales, weight, value)
    return where, set_sizes, sets, weight[:-1], value, node_of_row


@entry
def _by_level(
    nodes: np.ndarray,
    all_sets: np.ndarray,
    order: np.ndarray,
    where: np.ndarray,
    set_sizes: np.ndarray,
    sets: np.ndarray,
) -> int:
    order[0], n_listed, n_in_sets = 0, 1, 0
    for place in range(len(order)):
        node, own = nodes[order[place]], where[place]
        if not node.child:
            own[FEATURE] = own[CUT] = own[LOW_ROW] = own[HIGH_ROW] = own[MISSING_LEFT] = -1
            set_sizes[place] = 0
            continue
        own[FEATURE], own[CUT], own[MISSING_LEFT], set_sizes[place] = node.feature, 0, node.missing_left, node.set_size
        own[LOW_ROW], own[HIGH_ROW] = node.low_row, node.high_row
        for step in range(node.set_size):
            sets[n_in_sets + step] = all_sets[node.set_start + step]
        order[n_listed], order[n_listed + 1] = node.child, node.child + 1
        n_listed, n_in_sets = n_listed + 2, n_in_sets + node.set_size
    return n_in_sets


@entry
def _number_rows(nodes: np.ndarray, rows: np.ndarray, span: tuple[int, int, int], node_of_row: np.ndarray) -> None:
    """Write the leaves of a span of rows, which stays in the cache while every leaf's rows are looked through."""
    _, first, last = span
    for row in range(np.uint64(first), np.uint64(last if nodes[0].last < len(node_of_row) else first)):
        node_of_row[row] = 0
    for number in range(len(nodes)):
        own = rows[nodes[number].first : 0 if nodes[number].child else nodes[number].last]
        place, size = 0, len(own)
        while size and first:
            place += (size - size // 2) * (own[place + size // 2] < first)
            size //= 2
        while place < len(own) and own[np.uint64(place)] < last:
            node_of_row[np.uint64(own[np.uint64(place)])] = number
            place += 1


@entry
def _weigh(rows: tuple, span: tuple[int, int, int], weight: np.ndarray, ends: np.ndarray) -> None:
    """Add up each leaf's weight, then the root's, and find each leaf's least target and negated target."""
    (_, y, weights, counts, node_of_row), whole = rows, 0.0
    for row in range(np.uint64(span[1]), np.uint64(span[2])):
        node, own = np.uint32(node_of_row[row]), weights[row] if len(counts) == 1 or counts[row] else 0.0
        weight[node], whole = weight[node] + own, whole + own
        if len(y):
            ends[node, 0], ends[node, 1] = (
                smaller(ends[node, 0], y[row] if own else np.inf),
                smaller(ends[node, 1], -y[row] if own else np.inf),
            )
    weight[-1] = whole


@entry
def _sum_lanes(rows: tuple, span: tuple[int, int, int], scales: np.ndarray, sums: np.ndarray) -> None:
    """A regression row gives its target's place in the leaf's range to one lane, and the rest to the other."""
    labels, y, weights, counts, node_of_row = rows
    for row in range(np.uint64(span[1]), np.uint64(span[2])):
        node, present = np.uint32(node_of_row[row]), len(counts) == 1 or counts[row] > 0
        exact = weights[row] * scales[node, 0] if present else 0.0
        if not len(y):
            sums[node, np.uint64(labels[row] * present)] += max(int(exact + 0.5), present)
        elif present:
            upper = (y[row] / 2 - scales[node, 1] / 2) / scales[node, 2] if scales[node, 2] > 0 else 0.0
            sums[node, 0] += max(int(exact * (1 - upper) + 0.5), int(upper < 1))
            sums[node, 1] += max(int(exact * upper + 0.5), int(upper > 0))


@entry
def _write_values(
    where: np.ndarray, sums: np.ndarray, scales: np.ndarray, weight: np.ndarray, value: np.ndarray
) -> None:
    child = len(where)
    for number in range(len(where) - 1, -1, -1):
        if where[number, FEATURE] < 0:
            _write_value(sums[number], scales[number, 1], scales[number, 2], value[number])
            continue
        child -= 2
        weight[number] = weight[child] + weight[child + 1]
        left, right = weight[child] / weight[number], weight[child + 1] / weight[number]
        for output in range(value.shape[1]):
            value[number, output] = left * value[child, output] + right * value[child + 1, output]
    weight[0] = weight[-1]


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
