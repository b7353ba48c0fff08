"""A node's rows as fixed-point lanes, on a scale that is fine enough for it."""

import math
from typing import Any

import numpy as np

from torch_boost.kernels.cpu.runtime.instructions import smaller
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.tree.criteria import NEWTON, SQUARED_ERROR
from torch_boost.kernels.cpu.tree.intrinsics import lanes, load, store
from torch_boost.kernels.cpu.tree.state import CHUNK_ROWS, CLASSES, MINUS, PART, PLUS, WEIGHT, Tree

_TINY = 1e-100  # the floor under `H + l2`, where a node's is 1
_LEAST_SIZE = 1e-289  # of a node's gradients, whose scale would overflow below it
_SHRINK = 2.0**-33  # keeps a sum of targets finite
_LEAST_ROW = 2.0**26  # the mean weight, in fixed point, of a leaf's rows
_LEAST_SLACK = 2.0**17  # in fixed point: rounding then all but never moves a score across the edge of a tie


@inline
def count_chunks(node: Any) -> int:
    """Return the chunks in which a node's rows are passed over."""
    return (node.last - node.first + CHUNK_ROWS - 1) // CHUNK_ROWS


@inline
def chunk_places(node: Any, chunk: int) -> tuple[np.uint64, np.uint64]:
    """Return where a chunk begins and ends in `Tree.rows`."""
    first = node.first + chunk * CHUNK_ROWS
    return np.uint64(first), np.uint64(min(first + CHUNK_ROWS, node.last))


@kernel
def measure(tree: Tree, node: Any, chunk: int) -> None:
    """Find a chunk's weight, and the size of its gradients or the sum and range of its targets."""
    rows, y, weights, criterion = tree.rows, tree.member.y, tree.member.weights, tree.params.criterion
    weight, size, low, high = 0.0, 0.0, np.inf, np.inf
    first, last = chunk_places(node, chunk)
    for place in range(first, last):
        row = np.uint64(rows[place])
        weight += weights[row]
        if criterion == NEWTON:
            size += abs(y[row])
        elif criterion == SQUARED_ERROR:
            size, low, high = size + weights[row] * _SHRINK * y[row], smaller(low, y[row]), smaller(high, -y[row])
    found = tree.measures[chunk]
    found[0], found[1], found[2], found[3] = weight, size, low, -high


@kernel
def sum_measures(tree: Tree, node: Any) -> tuple[float, float, float, float]:
    """Return the node's weight and size, its least target, and half the range of its targets."""
    weight, size, low, high = 0.0, 0.0, np.inf, -np.inf
    for chunk in range(count_chunks(node)):
        found = tree.measures[chunk]
        weight, size, low, high = weight + found[0], size + found[1], min(low, found[2]), max(high, found[3])
    return weight, size, low, high / 2 - low / 2


@kernel
def choose_scale(tree: Tree, node: Any, fixed_total: float) -> None:
    """Scale a measured node so that its weights, and the sizes of its gradients, add up to `fixed_total`."""
    job, params = tree.job[0], tree.params
    weight, size, job.low, node.half_range = sum_measures(tree, node)
    if params.criterion == SQUARED_ERROR:
        # Around their mean, the gradients' two parts are small, and so is the box that bounds a bin.
        centre = (size / weight / (2 * _SHRINK) - job.low / 2) / node.half_range
        job.centre, size = min(centre, 1.0) if centre > 0.0 else 0.0, node.half_range
    elif params.criterion != NEWTON:
        size = 1.0
    if node.depth == 0:
        job.root_weight, job.root_size = weight, size
    job.scale, job.gradient_scale = fixed_total / weight, fixed_total / size if size > _LEAST_SIZE else 0.0
    node.unit, node.weight_unit, node.gradient_unit = 1 / fixed_total, weight / fixed_total, size / fixed_total

    penalised, relative = weight + params.l2, size / job.root_size
    node.h_unit, node.l2 = node.unit * (weight / penalised), params.l2 / penalised + _TINY
    node.l1, node.step_unit = params.l1 / size, size / penalised
    node.worth = relative * relative * (1 / penalised if params.criterion == NEWTON else weight)
    node.min_gain = params.min_gain / size * penalised / size if params.criterion == NEWTON else -np.inf
    node.group_cost = tree.member.group_cost / size * penalised / size if tree.member.group_cost else 0.0
    for thread in range(len(tree.scratch.cells)):
        own = tree.scratch.cells[thread, PART]
        for lane in range(params.width):
            own[lane] = 0


@kernel
def quantise(tree: Tree, node: Any, chunk: int, thread: int) -> None:
    """Write a chunk's lanes, by row or else packed, and add them to this thread's part of the total."""
    if tree.job[0].by_row and _is_plain_root(tree, node):
        return _quantise_root(tree, node, chunk, thread)
    job, member, rows, total = tree.job[0], tree.member, tree.rows, tree.scratch.cells[thread, PART]
    y, labels, weights, counts, step = member.y, member.labels, member.weights, member.counts, len(member.counts) > 1
    criterion, many, by_row, start = tree.params.criterion, tree.params.n_classes > 2, job.by_row, node.first
    scale, gradient_scale, low, half_range, centre = job.scale, job.gradient_scale, job.low, node.half_range, job.centre
    out, sums, lightest = tree.stats if by_row else tree.packed, load(total, 0), 2**62
    first, last = chunk_places(node, chunk)
    for place in range(first, last):
        row = np.int64(rows[place])
        exact = weights[np.uint64(row)] * scale
        weight = max(int(exact + 0.5), 1)
        if criterion >= SQUARED_ERROR:
            value = y[np.uint64(row)]
            if criterion == SQUARED_ERROR:
                value = exact * ((value / 2 - low / 2) / half_range - centre)
            gradient = int(np.rint(value * gradient_scale if criterion == NEWTON else value))
            plus, minus = max(gradient, 0), max(-gradient, 0)
        elif many:
            plus, minus = labels[np.uint64(row)] + CLASSES, 0
            total[np.uint64(plus)] += weight
        else:
            minus = weight * labels[np.uint64(row)]
            plus = weight - minus
        own = lanes(plus, minus, weight, counts[np.uint64(row * step)])
        if by_row:
            out[np.uint64(2 * row)], out[np.uint64(2 * row + 1)] = plus - minus, weight
        else:
            store(out, 4 * (np.int64(place) - start), own)
        sums, lightest = sums + own, min(lightest, weight)
    store(total, 0, sums)
    tree.counted[chunk, 0] = lightest


@inline
def _is_plain_root(tree: Tree, node: Any) -> bool:
    whole = node.last - node.first == len(tree.tags) and len(tree.member.counts) == 1
    return whole and (tree.params.criterion == NEWTON or tree.params.n_classes == 2)


@kernel
def _quantise_root(tree: Tree, node: Any, chunk: int, thread: int) -> None:
    """Do what `quantise` does, in a loop that vectorizes. Boosting spends a good part of each round here."""
    (first, last), member, total = chunk_places(node, chunk), tree.member, tree.scratch.cells[thread, PART]
    weights, y, labels = member.weights[first:last], member.y[first:], member.labels[first:]
    scale, gradient_scale, newton = tree.job[0].scale, tree.job[0].gradient_scale, tree.params.criterion == NEWTON
    out, plus, signed, whole, lightest = tree.stats[first + first :], 0, 0, 0, 2**62
    for row in range(len(weights)):
        weight = max(int(weights[row] * scale + 0.5), 1)
        own = int(np.rint(y[row] * gradient_scale)) if newton else weight * (1 - 2 * labels[row])
        out[np.uint64(2 * row)], out[np.uint64(2 * row + 1)] = own, weight
        plus, signed, whole, lightest = plus + max(own, 0), signed + own, whole + weight, min(lightest, weight)
    store(total, 0, load(total, 0) + lanes(plus, plus - signed, whole, member.counts[0] * len(weights)))
    tree.counted[chunk, 0] = lightest


@kernel
def sum_totals(tree: Tree, node: Any) -> None:
    """Gather what `quantise` found."""
    for lane in range(tree.params.width):
        tree.total[lane] = 0
        for thread in range(len(tree.scratch.cells)):
            tree.total[lane] += tree.scratch.cells[thread, PART, lane]
    store(node.total, 0, load(tree.total, 0))
    node.lightest = 2**62
    for chunk in range(count_chunks(node)):
        node.lightest = min(node.lightest, tree.counted[chunk, 0])


@kernel
def set_limits(tree: Tree, node: Any, half_range: float) -> bool:
    """Work out the node's slack and least side. Say whether its scale keeps rounding well within that slack."""
    params, weight, n_rows = tree.params, float(node.total[WEIGHT]), node.last - node.first
    least = max(params.min_weight, params.min_share * tree.job[0].root_weight) / node.weight_unit
    node.least_weight = max(math.ceil(min(least, weight) - params.tolerance * weight), node.lightest)
    if params.criterion == NEWTON:  # its gradients are rounded to the nearest, so their errors mostly cancel
        size = float(node.total[PLUS] + node.total[MINUS])
        node.slack = params.tolerance * (size * node.unit) ** 2 / (weight * node.h_unit + node.l2)
        return params.tolerance * min(size, weight) >= 2 * math.sqrt(n_rows)
    # Squared error is half the Gini impurity of the targets, scaled to their range, as shares of two classes.
    narrowed = (half_range / node.half_range) ** 2 / 2 if params.criterion == SQUARED_ERROR else 1.0
    node.slack = params.tolerance * weight * node.unit * narrowed
    needed = 2 * math.sqrt(n_rows) if params.criterion == SQUARED_ERROR else max(2 * n_rows, _LEAST_SLACK)
    return node.slack / node.unit >= needed


@inline
def is_too_light(tree: Tree, node: Any) -> bool:
    """Say whether a leaf's Newton step needs a finer scale than it has inherited."""
    return tree.params.criterion == NEWTON and node.total[WEIGHT] < _LEAST_ROW * (node.last - node.first)


@kernel
def is_mixed(tree: Tree, node: Any) -> bool:
    """Say whether a split could gain anything. With many classes, list those that `tree.total` has."""
    if tree.params.criterion >= SQUARED_ERROR:
        return tree.params.criterion == SQUARED_ERROR or node.total[PLUS] + node.total[MINUS] > 0
    if tree.params.n_classes == 2:
        return min(node.total[PLUS], node.total[MINUS]) > 0
    n_present = 0
    for lane in range(CLASSES, CLASSES + tree.params.n_classes):
        tree.present[n_present] = lane
        n_present += tree.total[lane] > 0
    tree.job[0].n_present = n_present
    return n_present > 1
