"""The search of a node that is too small for a histogram to pay: its rows are sorted by each feature in turn."""

import numpy as np

from torch_boost.kernels.cpu.runtime.jit import kernel
from torch_boost.kernels.cpu.runtime.vectors import lanes, load, store
from torch_boost.kernels.cpu.trees.access import node_rows, run
from torch_boost.kernels.cpu.trees.records import CLASS_LANE, CLASSES, WEIGHT, Candidate
from torch_boost.kernels.cpu.trees.search.draws import list_drawn
from torch_boost.kernels.cpu.trees.search.keys import scan_all, sort_keys
from torch_boost.kernels.cpu.trees.search.node import lowest_score, share_best
from torch_boost.kernels.cpu.trees.state import Tree


@kernel
def start(tree: Tree) -> None:
    """Read the lanes of the node's rows, and add them up."""
    rows = node_rows(tree)
    row_lanes = tree.lanes
    total = tree.total
    tree.criterion.read_lanes(tree, rows, row_lanes)
    sums = lanes(0, 0, 0, 0)
    for index in range(len(rows)):
        sums += load(row_lanes, 4 * index)
    store(total, 0, sums)
    if tree.params.n_classes > 2:
        for lane in range(CLASSES, len(total)):
            total[lane] = 0
        for index in range(len(rows)):
            total[row_lanes[4 * index + CLASS_LANE]] += row_lanes[4 * index + WEIGHT]


@kernel
def try_drawn(tree: Tree) -> float:
    list_drawn(tree)
    return try_listed(tree)


@kernel
def try_listed(tree: Tree) -> float:
    """Scan every candidate, and return the lowest score."""
    share_best(tree, np.inf)
    run(tree, tree.by_sorting.try_feature, tree.n_candidates, tree.n_candidates * len(node_rows(tree)))
    return lowest_score(tree)


@kernel
def try_feature(tree: Tree, item: int, thread: int) -> None:
    tree.by_sorting.scan(tree, tree.candidates[0][item], -np.inf, thread)


@kernel
def scan(tree: Tree, candidate: Candidate, threshold: float, thread: int) -> None:
    scratch = tree.scratch[thread]
    rows = node_rows(tree)
    ordinals = scratch.ordinals[: len(rows)]
    unsorted = scratch.spare_keys[: len(rows)]
    candidate.score = np.inf
    tree.index.read_ordinals(tree, candidate.feature, rows, ordinals)
    differences = 0
    for index in range(len(rows)):
        unsorted[index] = ordinals[index] << 32 | index
        differences |= ordinals[index] ^ ordinals[0]
    if differences:
        sort_keys(unsorted, scratch.keys, scratch.digits)
        scan_all(tree, candidate, scratch.keys[: len(rows)], tree.lanes, threshold, thread)
