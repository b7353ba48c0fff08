"""The search of one node: the leader draws features, has them tried, and chooses among the candidates."""

import math

import numpy as np

from torch_boost.kernels.cpu.runtime.instructions import larger, smaller
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.runtime.vectors import load
from torch_boost.kernels.cpu.trees.criteria.measures import tie_threshold
from torch_boost.kernels.cpu.trees.records import WEIGHT, Candidate
from torch_boost.kernels.cpu.trees.search import draws
from torch_boost.kernels.cpu.trees.state import Search, Tree


@inline
def find_split(tree: Tree, search: Search) -> bool:
    """Draw features until some can split the node, and write the best split. Say whether it is worth making."""
    node = tree.node
    search.start(tree)
    node.total = load(tree.total, 0)
    if not tree.criterion.score_node(tree):
        return False
    _set_min_side_weight(tree)
    if tree.constraints.mark_usable:
        tree.constraints.mark_usable(tree)

    best = np.inf
    while best == np.inf and tree.draw.last < len(tree.draw.features):
        draws.draw_more(tree)
        best = search.try_drawn(tree)
    if tree.ranks:
        best = smaller(best, tree.ranks.best_score)
    node.best_score = best
    node.turn = tree.draw.first
    threshold = tie_threshold(tree, best)
    gain = node.score - best
    is_found = best < np.inf and not tree.is_cancelled and gain - (threshold - best) > node.scale.min_gain
    if is_found:
        node.gain = gain * node.scale.gain_scale if gain > threshold - best else 0.0
        _choose(tree, search, threshold)
    draws.put_back(tree)
    if tree.sparse:
        tree.sparse.clear_temporary_tag(tree)
    return is_found


@inline
def _set_min_side_weight(tree: Tree) -> None:
    node = tree.node
    params = tree.params
    weight = float(node.total[WEIGHT])
    min_weight = larger(params.min_weight, params.min_weight_fraction * tree.root.weight) / node.scale.weight_unit
    within_tolerance = math.ceil(smaller(min_weight, weight) - params.tolerance * weight)
    node.min_side_weight = max(within_tolerance, node.scale.min_row_weight)


@inline
def _choose(tree: Tree, search: Search, threshold: float) -> None:
    """Write the split of the first feature drawn that scores the `threshold` or less."""
    chosen = tree.candidates[0][0]
    tree.node.turn = tree.draw.last
    for candidate in tree.candidates[0][: tree.n_candidates]:
        if candidate.score <= threshold and draws.position_of(tree, candidate.feature) < tree.node.turn:
            chosen = candidate
            tree.node.turn = draws.position_of(tree, candidate.feature)
    tree.nodes[tree.node.number].feature = tree.draw.features[tree.node.turn]
    _write_split(tree, search, chosen, threshold)


@inline
def _write_split(tree: Tree, search: Search, candidate: Candidate, threshold: float) -> None:
    node = tree.node
    split = tree.nodes[node.number]
    if candidate.earlier <= threshold:  # an earlier cut may tie with the feature's best, and would then win
        tree.scratch[0].best = threshold
        search.scan(tree, candidate, threshold, 0)
    split.missing_left = candidate.missing_left
    if candidate.missing_left < 0:  # missing values that the node has not seen go to its heavier side
        lead = candidate.left[WEIGHT] - (node.total[WEIGHT] - candidate.left[WEIGHT])
        split.missing_left = lead >= -tree.params.tolerance * node.total[WEIGHT]
    node.last_left = candidate.last_left
    node.left = candidate.left
    if tree.index.is_categorical[candidate.feature]:
        tree.categories.write_set(tree, candidate)


@kernel
def lowest_score(tree: Tree) -> float:
    """Return the score of the best candidate."""
    lowest = np.inf
    for candidate in tree.candidates[0][: tree.n_candidates]:
        lowest = smaller(lowest, candidate.score)
    return lowest


@inline
def share_best(tree: Tree, score: float) -> None:
    """Tell every thread the score to beat."""
    for scratch in tree.scratch:
        scratch.best = score
