"""Drawing a node's features, as `kernels.trees` describes, and listing those that this rank is to try."""

from typing import Any

from torch_boost.kernels.cpu.draws import hashed
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.tree.constraints import is_usable
from torch_boost.kernels.cpu.tree.ranks import own_feature
from torch_boost.kernels.cpu.tree.state import Tree


@inline
def is_shuffled(tree: Tree) -> bool:
    """Say whether a node draws only some of the tree's features."""
    return tree.params.n_drawn < len(tree.member.features)


@kernel
def draw_more(tree: Tree, node: Any) -> None:
    """Draw the next features, whose steps then go from the job's `first_drawn` up to its `last_drawn`."""
    job, n_features = tree.job[0], len(tree.member.features)
    job.first_drawn, job.last_drawn = job.last_drawn, min(job.last_drawn + tree.params.n_drawn, n_features)
    for step in range(job.first_drawn, job.last_drawn if is_shuffled(tree) else 0):
        tree.swaps[step] = step + hashed(node.key, 2 + step) % (n_features - step)
        _swap(tree, step)


@kernel
def put_back(tree: Tree) -> None:
    """Undo a node's draws."""
    for step in range(tree.job[0].last_drawn - 1 if is_shuffled(tree) else -1, -1, -1):
        _swap(tree, step)


@inline
def _swap(tree: Tree, step: int) -> None:
    features, steps, other = tree.member.features, tree.member.steps, tree.swaps[step]
    features[step], features[other] = features[other], features[step]
    steps[features[step]], steps[features[other]] = step, other


@inline
def step_of(tree: Tree, feature: int) -> int:
    """Return when one of this rank's features was drawn."""
    return tree.member.steps[feature + tree.index.ranks.first_feature]


@inline
def is_drawn(tree: Tree, feature: int) -> bool:
    """Say whether one of this rank's features is among the last that were drawn, and may be used."""
    job = tree.job[0]
    drawn = job.first_drawn <= step_of(tree, feature) < job.last_drawn
    return drawn and is_usable(tree, feature + tree.index.ranks.first_feature)


@inline
def count_drawn(tree: Tree) -> int:
    """Return how many places `drawn_feature` has."""
    return len(tree.index.stored.kept) if _goes_by_kept(tree) else tree.job[0].last_drawn - tree.job[0].first_drawn


@inline
def drawn_feature(tree: Tree, place: int) -> int:
    """Return one of the last features that were drawn, by its number on this rank, or -1 if it is not to be tried."""
    if _goes_by_kept(tree):
        feature = tree.index.stored.kept[place]
    else:
        feature = own_feature(tree, tree.member.features[tree.job[0].first_drawn + place])
    return feature if feature >= 0 and is_drawn(tree, feature) else -1


@inline
def _goes_by_kept(tree: Tree) -> bool:
    return 0 < len(tree.index.stored.kept) < tree.params.n_drawn


@kernel
def list_drawn(tree: Tree) -> int:
    """Write the features to `tree.tried`, and return their number."""
    n_listed = 0
    for place in range(count_drawn(tree)):
        tree.tried[n_listed] = feature = drawn_feature(tree, place)
        n_listed += feature >= 0
    return n_listed
