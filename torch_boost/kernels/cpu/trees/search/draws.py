"""Drawing a node's features, as `kernels.trees` describes, and listing those that this rank is to try."""

import numpy as np

from torch_boost.kernels.cpu.draws import hashed
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.runtime.structs import address_of
from torch_boost.kernels.cpu.trees.access import own_feature
from torch_boost.kernels.cpu.trees.constraints import direction, is_usable
from torch_boost.kernels.cpu.trees.state import Draw, Tree


@inline
def take_features(tree: Tree) -> None:
    """Start from the features of a new member. Boosting keeps its member, so a wide table pays for this only once."""
    draw = tree.draw
    if draw.member == address_of(tree.member):
        return
    draw.member = address_of(tree.member)
    for feature in draw.features:
        draw.positions[feature] = -1
    for position in range(len(draw.features)):
        draw.features[position] = tree.member.features[position]
        draw.positions[draw.features[position]] = position


@inline
def is_shuffled(tree: Tree) -> bool:
    """Say whether a node draws only some of the tree's features."""
    return tree.params.n_drawn < len(tree.draw.features)


@inline
def draw_more(tree: Tree) -> None:
    """Draw the node's next features."""
    draw = tree.draw
    n_features = len(draw.features)
    draw.first = draw.last
    draw.last = min(draw.first + tree.params.n_drawn, n_features)
    if is_shuffled(tree):
        for position in range(draw.first, draw.last):
            draw.swaps[position] = position + hashed(tree.node.key, 2 + position) % (n_features - position)
            _swap(draw, position)


@inline
def put_back(tree: Tree) -> None:
    """Undo the node's draws."""
    draw = tree.draw
    if is_shuffled(tree):
        for step in range(draw.last):
            _swap(draw, draw.last - 1 - step)
    draw.last = 0


@inline
def _swap(draw: Draw, position: int) -> None:
    other = draw.swaps[position]
    drawn = draw.features[other]
    displaced = draw.features[position]
    draw.features[position] = drawn
    draw.features[other] = displaced
    draw.positions[displaced] = other
    draw.positions[drawn] = position


@inline
def position_of(tree: Tree, feature: int) -> int:
    """Return when one of this rank's features was drawn."""
    return tree.draw.positions[feature + tree.first_feature]


@inline
def is_drawn(tree: Tree, feature: int) -> bool:
    """Say whether one of this rank's features is in the latest draw, and may be used."""
    is_latest = tree.draw.first <= position_of(tree, feature) < tree.draw.last
    return is_latest and is_usable(tree, feature + tree.first_feature)


@inline
def write_candidate(tree: Tree, index: int, feature: int) -> None:
    """Make one of this rank's features a candidate, which has no split yet."""
    candidate = tree.candidates[0][index]
    candidate.feature = feature
    candidate.direction = direction(tree, feature + tree.first_feature)
    candidate.score = np.inf


@kernel
def list_drawn(tree: Tree) -> None:
    """Make candidates of the latest draw."""
    tree.n_candidates = 0
    for drawn in tree.draw.features[tree.draw.first : tree.draw.last]:
        feature = own_feature(tree, drawn)
        if feature >= 0 and is_usable(tree, drawn):
            write_candidate(tree, tree.n_candidates, feature)
            tree.n_candidates += 1
