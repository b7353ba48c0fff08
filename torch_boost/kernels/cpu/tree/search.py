"""Finding one node's best split: the leader draws features, has them tried, and chooses among the candidates."""

from typing import Any

import numpy as np

from torch_boost.kernels.cpu.index.bins import is_sparse
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.tree import bounds, categories, constraints, draw, ranks, sparse
from torch_boost.kernels.cpu.tree.criteria import score_unsplit, within
from torch_boost.kernels.cpu.tree.intrinsics import load, store
from torch_boost.kernels.cpu.tree.phases import BOUND, SCAN, SCREEN, run, scan_feature
from torch_boost.kernels.cpu.tree.state import MOST_TAGS, WEIGHT, Tree

_LENT_TAG = MOST_TAGS + 1


@kernel
def search(tree: Tree, board: np.ndarray, place: int) -> bool:
    """Draw features until some can split the node, and write the best split. Say whether it is worth making."""
    job, node, best = tree.job[0], tree.open[place], np.inf
    lent = is_sparse(tree.index.bins) and not node.tag  # its rows are picked out of the sorted columns by their tag
    if lent:
        _retag(tree, node, _LENT_TAG)
    constraints.mark_usable(tree, node)
    job.last_drawn = 0
    while best == np.inf and job.last_drawn < len(tree.member.features):
        draw.draw_more(tree, node)
        best = _try_drawn(tree, board, place)
    gain, enough = score_unsplit(tree, node) - best, within(tree, node, best)
    found = best < np.inf and not job.failed and gain - (enough - best) > node.min_gain
    if found:
        node.gain = gain * node.worth if gain > enough - best else 0.0
        _choose(tree, node, enough)
    draw.put_back(tree)
    if lent:
        _retag(tree, node, 0)
    return found


@inline
def _retag(tree: Tree, node: Any, tag: int) -> None:
    rows, tags, node.tag = tree.rows[node.first : node.last], tree.tags, tag
    for place in range(len(rows)):
        tags[np.uint64(rows[place])] = tag


@kernel
def _try_drawn(tree: Tree, board: np.ndarray, place: int) -> float:
    """Write a candidate for each drawn feature that could win or tie, and return the best score of all ranks."""
    job, node, best, bar = tree.job[0], tree.open[place], np.inf, np.inf
    if not is_sparse(tree.index.bins):
        job.n_tried = draw.list_drawn(tree)
    elif node.slot < 0:
        job.n_tried = sparse.list_present(tree, node)
    else:
        _set_bar(tree, node, bar)
        run(tree, board, SCREEN, place, sparse.count_pieces(tree), draw.count_drawn(tree))
        for thread in range(len(tree.scratch.bar)):
            bar = min(bar, tree.scratch.bar[thread, 0])
        _set_bar(tree, node, bar)
        job.n_tried = sparse.list_screened(tree)
    for kind in range(BOUND if node.slot >= 0 else SCAN, SCAN + 1):
        _set_bar(tree, node, min(best, bar))
        n_parts = len(tree.candidates) if kind == SCAN and node.slot >= 0 else 1
        run(tree, board, kind, place, n_parts * job.n_tried, (node.last - node.first) * job.n_tried)
        for tried in range(job.n_tried):
            _join_parts(tree, tried, n_parts)
            best = min(best, tree.candidates[0, tried].score)
    return ranks.share_scores(tree) if tree.index.ranks.callback else best


@kernel
def _choose(tree: Tree, node: Any, enough: float) -> None:
    """Write the split of the first feature drawn that scores `enough` or less."""
    chosen, step = -1, tree.job[0].last_drawn
    for tried in range(tree.job[0].n_tried):
        if tree.candidates[0, tried].score <= enough and draw.step_of(tree, tree.tried[tried]) < step:
            chosen, step = tried, draw.step_of(tree, tree.tried[tried])
    first = ranks.first_shared(tree, enough) if tree.index.ranks.callback else step
    tree.nodes[node.number].feature = tree.member.features[first]
    if step == first:
        _write_split(tree, node, tree.tried[chosen], tree.candidates[0, chosen], enough)
    if tree.index.ranks.callback and tree.index.ranks.categorical[tree.member.features[first]]:
        ranks.share_set(tree, tree.nodes[node.number])


@inline
def _set_bar(tree: Tree, node: Any, score: float) -> None:
    for thread in range(len(tree.scratch.bar)):
        tree.scratch.bar[thread, 0] = score
    tree.job[0].cutoff = bounds.cutoff_for(tree, node, 0)


@inline
def _join_parts(tree: Tree, tried: int, n_parts: int) -> None:
    """Make the first of a feature's candidates the best of all, which are in the order of their thresholds."""
    for part in range(1, n_parts):
        best, later = tree.candidates[0, tried], tree.candidates[part, tried]
        if later.score < best.score:
            later.earlier = min(later.earlier, best.score)
            tree.candidates[0, tried] = later


@kernel
def _write_split(tree: Tree, node: Any, feature: int, candidate: Any, enough: float) -> None:
    split, by_set, n_groups, n_left = tree.nodes[node.number], tree.index.bins.categorical[feature], 0, 0
    if by_set or candidate.earlier <= enough:  # an earlier cut ties with the feature's best, and so wins
        _set_bar(tree, node, enough)
        n_groups, n_left = scan_feature(tree, node, feature, candidate, (0, enough), (0, 1))
    missing_left = categories.find_pool(tree, n_groups, n_left) if by_set else candidate.missing_left
    if missing_left < 0:  # missing values that the node has not seen go to its heavier side
        lead = candidate.left[WEIGHT] - (node.total[WEIGHT] - candidate.left[WEIGHT])
        missing_left = int(lead >= -tree.params.tolerance * node.total[WEIGHT])
    split.missing_left, node.last_left = missing_left, candidate.last_left
    store(node.left, 0, load(candidate.left, 0))
    if by_set:
        categories.write_set(tree, split, n_groups, n_left)
