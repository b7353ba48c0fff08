"""The passes over the rows that a level of shallow trees makes, as kernels. `trees.nodes` has them in torch."""

import numpy as np
import torch
from torch import Tensor

from torch_boost.data import ragged
from torch_boost.data.sorted import Ordinals
from torch_boost.kernels.cpu.jit import entry, inline
from torch_boost.kernels.interface import FEATURE, LOW_ROW, MISSING_LEFT
from torch_boost.kernels.trees.interface import NODE_POWER
from torch_boost.kernels.trees.nodes import Entries, Weighed

NODE_UNITS = 2.0**NODE_POWER


@inline
def two_parts(exact: float, y: float, low: float, high: float) -> tuple[np.int64, np.int64]:
    """Return the units that a regression row of weight `exact` gives to the two classes."""
    half_range = high / 2 - low / 2
    upper = (y / 2 - low / 2) / half_range if half_range > 0 else 0.0
    return (
        max(np.int64(exact * (1 - upper) + 0.5), np.int64(upper < 1)),
        max(np.int64(exact * upper + 0.5), np.int64(upper > 0)),
    )


@inline
def write_value(total: np.ndarray, low: float, high: float, value: np.ndarray) -> None:
    """Write a node's class shares or, if `value` has one entry for two classes, its mean target."""
    whole = 0
    for k in range(len(total)):
        whole += total[k]
    if len(value) < len(total):
        half_way = (high / 2 - low / 2) * (total[1] / whole)
        value[0] = low + half_way + half_way
    else:
        for k in range(len(total)):
            value[k] = total[k] / whole


def weigh(entries: Entries, n_nodes: int, n_classes: int) -> Weighed:
    """Give each node units of its own."""
    units = torch.empty((1 if n_classes else 2, len(entries.node)), dtype=torch.int64, device="cpu")
    classes = entries.y.long()[None] if n_classes else torch.arange(2, device="cpu")[:, None].expand_as(units)
    total, count = units.new_zeros((n_nodes, n_classes or 2)), units.new_zeros(n_nodes)
    weight, value = entries.weight.new_zeros(n_nodes), entries.weight.new_empty((n_nodes, n_classes or 1))
    results = tuple(part.numpy() for part in (units, total, count, weight, value))
    ranges = np.tile([np.inf, -np.inf, 0.0], (n_nodes, 1))
    _weigh(entries.node.numpy(), entries.y.numpy(), entries.weight.numpy(), entries.count.numpy(), ranges, results)
    return Weighed(classes, units, total, count, weight, value)


@entry
def _weigh(
    nodes: np.ndarray, y: np.ndarray, weights: np.ndarray, counts: np.ndarray, ranges: np.ndarray, results: tuple
) -> None:
    units, total, count, weight, value = results
    regression = len(units) == 2
    for place in range(len(nodes)):
        node = np.uint64(nodes[place])
        weight[node] += weights[place]
        count[node] += counts[place]
        if regression:
            ranges[node, 0], ranges[node, 1] = min(ranges[node, 0], y[place]), max(ranges[node, 1], y[place])
    for number in range(len(weight)):
        ranges[number, 2] = NODE_UNITS / weight[number]
    for place in range(len(nodes)):
        node = np.uint64(nodes[place])
        exact = weights[place] * ranges[node, 2]
        if regression:
            units[0, place], units[1, place] = two_parts(exact, y[place], ranges[node, 0], ranges[node, 1])
            total[node, 0] += units[0, place]
            total[node, 1] += units[1, place]
        else:
            units[0, place] = max(np.int64(exact + 0.5), np.int64(1))
            total[node, np.uint64(y[place])] += units[0, place]
    for number in range(len(weight)):
        write_value(total[number], ranges[number, 0], ranges[number, 1], value[number])


def goes_right(ranks: Ordinals, entries: Entries, where: Tensor, sets: Tensor) -> Tensor:
    """Say which side each entry takes. Every node has a split."""
    feature = where[:, FEATURE]
    sizes, last_left = ranks.n_categories[feature], ranks.of_row[feature, where[:, LOW_ROW]]
    set_start = ragged.starts(sizes).where(sizes > 0, -1)
    tests = torch.stack([feature, last_left, ranks.missing[feature], where[:, MISSING_LEFT], set_start], 1)
    right = torch.empty_like(entries.node)
    _goes_right(*(part.numpy() for part in (ranks.of_row, entries.node, entries.row, tests, sets, right)))
    return right


@entry
def _goes_right(
    ranks: np.ndarray, nodes: np.ndarray, rows: np.ndarray, tests: np.ndarray, sets: np.ndarray, right: np.ndarray
) -> None:
    for place in range(len(nodes)):
        test = tests[np.uint64(nodes[place])]
        rank = ranks[np.uint64(test[0]), np.uint64(rows[place])]
        right[place] = 1 - goes_left(rank, test[1], test[2], test[3], sets, test[4])


@inline
def goes_left(rank: int, last_left: int, missing: int, missing_left: int, sets: np.ndarray, set_start: int) -> int:
    """Answer a split for one rank. `set_start` is -1 for a threshold."""
    if rank == missing:
        return missing_left
    return int(sets[set_start + rank]) if set_start >= 0 else int(rank <= last_left)
