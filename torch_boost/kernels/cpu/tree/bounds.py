"""The floors that a histogram's edges put under the cuts between them: of groups of bins, then of single ones."""

from typing import Any

import numpy as np

from torch_boost.kernels.cpu.runtime.instructions import smaller
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.tree.criteria import lower_to_floors, score_cells, within
from torch_boost.kernels.cpu.tree.histogram import cells_of, count_bins
from torch_boost.kernels.cpu.tree.intrinsics import load, store
from torch_boost.kernels.cpu.tree.state import COUNT, GROUP, NOTHING, Tree


@inline
def is_grouped(tree: Tree, node: Any, feature: int) -> bool:
    """Say whether a feature has so many bins that groups of them are bounded first."""
    return count_bins(tree, node.level, feature) > 4 * GROUP


@kernel
def bound_feature(tree: Tree, node: Any, feature: int, candidate: Any, thread: int) -> None:
    """Write the floors of a numeric feature's bins or groups. The candidate gets the best edge and lowest floor."""
    cells, n_bins, width = cells_of(tree, node, feature), count_bins(tree, node.level, feature), tree.params.width
    grouped, edges, n_groups = is_grouped(tree, node, feature), tree.scratch.left[thread], -(-n_bins // GROUP)
    for lane in range(0, width if grouped else 0, 4):
        for group in range(n_groups + 1):
            store(edges, width * group + lane, load(cells, width * min(GROUP * group, n_bins) + lane))
    floors = tree.floors[int(grouped)][tree.index.layout.base[feature] :][: n_groups if grouped else n_bins]
    divisible = grouped or _is_divisible(tree, node, feature)
    candidate.score, candidate.floor = _bound(
        tree, node, (edges if grouped else cells, cells, floors), divisible, candidate.direction, thread
    )


@kernel
def refine_feature(tree: Tree, node: Any, feature: int, candidate: Any, thread: int) -> None:
    """Write the floors of the bins in each group that could win or tie, and improve the candidate with them."""
    cells, n_bins, base = cells_of(tree, node, feature), count_bins(tree, node.level, feature), tree.index.layout.base
    floors, of_groups = tree.floors[0][base[feature] :][:n_bins], tree.floors[1][base[feature] :]
    cutoff, first, candidate.floor = tree.job[0].cutoff, 0, np.inf
    while first < n_bins:
        last, wanted = first + GROUP, of_groups[first // GROUP] <= cutoff
        while last < n_bins and (of_groups[last // GROUP] <= cutoff) == wanted:
            last += GROUP
        own = floors[first:last]
        if wanted:
            arrays = (cells[tree.params.width * first :], cells, own)
            score, floor = _bound(tree, node, arrays, _is_divisible(tree, node, feature), candidate.direction, thread)
            candidate.score, candidate.floor = min(candidate.score, score), min(candidate.floor, floor)
        for bin in range(0 if wanted else len(own)):
            own[bin] = np.inf
        first = last


@inline
def cutoff_for(tree: Tree, node: Any, thread: int) -> float:
    """Return the score above which nothing can win or tie. One more slack covers the rounding of floors."""
    return within(tree, node, within(tree, node, tree.scratch.bar[thread, 0]))


@inline
def _is_divisible(tree: Tree, node: Any, feature: int) -> bool:
    return tree.index.layout.divisible[feature] or tree.index.layout.shift[node.level, feature] > 0


@kernel
def _bound(tree: Tree, node: Any, arrays: tuple, divisible: bool, direction: int, thread: int) -> tuple[float, float]:
    """Write the floor between each two `edges`, and return the best edge's score and the lowest floor."""
    (edges, missing, floors), width = arrays, tree.params.width
    nothing, other = tree.scratch.cells[thread, NOTHING], tree.scratch.scores[thread, 0][: len(floors)]
    floor = score = score_cells(tree, node, edges[width:], missing, floors, direction)
    if missing[COUNT]:
        floor = min(floor, score_cells(tree, node, edges[width:], nothing, other, direction))
        for bin in range(len(floors)):
            floors[bin] = smaller(floors[bin], other[bin])
            if edges[width * (bin + 1) + COUNT] > missing[COUNT]:  # some present row is on its left
                score = smaller(score, other[bin])
    if divisible:
        floor = lower_to_floors(tree, node, edges, missing, floors)
        if missing[COUNT]:
            floor = lower_to_floors(tree, node, edges, nothing, floors)
    return score, floor
