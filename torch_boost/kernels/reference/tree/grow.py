"""Growing a batch of trees: search all new nodes, split those whose turn it is, and begin again."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from torch_boost.data import ragged
from torch_boost.data.limits import check_memory
from torch_boost.data.sorted import SortedColumns
from torch_boost.kernels.hashing import hashed
from torch_boost.kernels.interface import FEATURE, LOW_ROW, MISSING_LEFT, tolerance
from torch_boost.kernels.reference.tree.constraints import Constraints
from torch_boost.kernels.reference.tree.scan import CATEGORY_BITS, NodeSplits, Scan, find_ordinals
from torch_boost.kernels.reference.tree.statistics import COUNT, Entries, Evaluator, Nodes, quantise, reduce_by_node
from torch_boost.kernels.trees import GAIN_TIE, Grower, Sample, TreeArrays, TreeParams


def row_bytes(n_classes: int) -> int:
    """Return about how much working memory each row of each member takes."""
    return 300 + 80 * max(n_classes, 2)


class NewNodes(NamedTuple):
    """Nodes that are yet to be searched, with what they inherit."""

    member: Tensor
    key: Tensor
    depth: Tensor
    limits: Tensor  # [nodes, 2]
    path: Tensor  # as in `Constraints`


class GrownNodes(NamedTuple):
    """The nodes of all members, in the order in which they were made. The first fields are those of `NewNodes`."""

    member: Tensor
    key: Tensor
    depth: Tensor
    limits: Tensor
    path: Tensor
    weight: Tensor
    size: Tensor
    value: Tensor
    where: Tensor
    gain: Tensor  # -1 if the node cannot be split, or has been
    child: Tensor  # the left one, or 0


class _TreeProblem(NamedTuple):
    """What stays the same while a batch of trees grows."""

    params: TreeParams
    sample: Sample
    constraints: Constraints


def roots(sample: Sample, constraints: Constraints) -> NewNodes:
    """Return each member's root."""
    n_members = len(sample.keys)
    members = torch.arange(n_members, device=sample.keys.device)
    limits = members.new_full((n_members, 2), torch.inf, dtype=torch.float64)
    limits[:, 0].neg_()
    return NewNodes(members, sample.keys, torch.zeros_like(members), limits, constraints.root_paths(n_members))


def children(grown: GrownNodes, chosen: Tensor, constraints: Constraints, draws: bool = True) -> NewNodes:
    """Return the two children of each `chosen` node, still with its limits. Only a tree that `draws` needs keys."""
    member = grown.member[chosen].repeat_interleave(2, 0)
    keys = member
    if draws:
        keys = hashed(grown.key[chosen, None], torch.arange(2, device=chosen.device)).flatten()
    return NewNodes(
        member=member,
        key=keys,
        depth=grown.depth[chosen].repeat_interleave(2, 0) + 1,
        limits=grown.limits[chosen].repeat_interleave(2, 0),
        path=constraints.child_paths(grown.path[chosen], grown.where[chosen, FEATURE]),
    )


def may_split(params: TreeParams, sample: Sample, new: NewNodes, nodes: Nodes) -> Tensor:
    """Say which nodes are searched."""
    return (new.depth < params.max_depth) & (nodes.size > 0) & (nodes.total[COUNT] >= sample.min_split[new.member])


def min_fractions(params: TreeParams, sample: Sample, root_weight: Tensor, nodes: Nodes) -> Tensor:
    """Return the fraction of each node's weight that a side must have."""
    min_weight = (params.min_weight_fraction * root_weight).clamp(min=params.min_weight)
    return min_weight / nodes.weight - tolerance(sample.weights.shape[1])


class TreeBuilder:
    """Grows trees on one table. Only `best_splits` and `goes_right` read its features."""

    evaluator_type = Evaluator

    def __init__(self, columns: SortedColumns) -> None:
        self.ordinals = find_ordinals(columns)

    def grower(self, params: TreeParams, sample: Sample) -> Grower:
        """Return `grow` for a sample."""
        return partial(self.grow, params, sample)

    def grow(self, params: TreeParams, sample: Sample) -> list[TreeArrays]:
        """Grow one tree per member."""
        n_members, n_rows = sample.weights.shape
        device = sample.weights.device
        check_memory(f"Growing trees on {n_rows:,} rows", n_members * n_rows * row_bytes(params.n_classes), device)

        member, row = sample.counts.nonzero().unbind(1)
        entries = Entries(
            node=member.clone(),  # a root has its member's number
            row=row,
            y=sample.y[member, row],
            weight=sample.weights[member, row],
            count=sample.counts[member, row].long(),
        )
        constraints = Constraints(params, device)
        grown, sets = self._search(_TreeProblem(params, sample, constraints), entries, roots(sample, constraints), None)
        return self.finish(params, sample, constraints, entries, grown, sets)

    def finish(
        self,
        params: TreeParams,
        sample: Sample,
        constraints: Constraints,
        entries: Entries,
        grown: GrownNodes,
        sets: Tensor,
    ) -> list[TreeArrays]:
        """Go on from nodes that have been `grown` and searched."""
        problem = _TreeProblem(params, sample, constraints)
        while True:
            chosen = _next_to_split(grown, params.max_leaves, len(sample.keys))
            if not len(chosen):
                return _by_tree(grown, sets, entries, sample)
            moved = self._split(grown, sets, entries, chosen)

            new = children(grown, chosen, constraints)
            if params.monotone:
                values = quantise(moved, new.limits.T, params).value
                limits = constraints.child_limits(grown.limits[chosen].T, grown.where[chosen, FEATURE], values)
                new = new._replace(limits=limits.T)

            searched, new_sets = self._search(problem, moved, new, grown)
            sets = torch.cat([sets, new_sets + (len(grown.member) << CATEGORY_BITS)])
            grown = GrownNodes(*map(torch.cat, zip(grown, searched, strict=True)))

    def _split(self, grown: GrownNodes, sets: Tensor, entries: Entries, chosen: Tensor) -> Entries:
        """Send the `chosen` nodes' entries to their children, in place. Return those, with the children from 0 on."""
        n_grown = len(grown.member)
        grown.child[chosen] = n_grown + 2 * torch.arange(len(chosen), device=chosen.device)
        grown.gain[chosen] = -1.0

        indices = torch.isin(entries.node, chosen).nonzero()[:, 0]
        moved = Entries(*(field[indices] for field in entries))
        child = grown.child[moved.node] + self.goes_right(moved, grown.where, sets)
        entries.node[indices] = child
        return moved._replace(node=child - n_grown)

    def _search(
        self, problem: _TreeProblem, entries: Entries, new: NewNodes, earlier: GrownNodes | None
    ) -> tuple[GrownNodes, Tensor]:
        """Weigh the `new` nodes, and return them with their splits, and their sets."""
        params, sample, constraints = problem
        nodes = quantise(entries, new.limits.T, params)
        from_roots = nodes if earlier is None else earlier  # either begins with each member's root
        min_fraction = min_fractions(params, sample, from_roots.weight[new.member], nodes)
        needs_split = may_split(params, sample, new, nodes)
        where = new.member.new_full((len(new.member), 5), -1)
        gain = torch.full_like(nodes.weight, -1.0)
        sets = [new.member[:0]]

        features = sample.features[new.member]
        n_features = features.shape[1]
        for first in range(0, n_features, params.n_drawn):
            if not needs_split.any():
                break
            last = min(first + params.n_drawn, n_features)
            if params.n_drawn < n_features:
                _shuffle(features, new.key, range(first, last))

            searched = needs_split.nonzero()[:, 0]
            member = new.member[searched]
            subset = nodes.subset(needs_split)
            evaluator = self.evaluator_type(
                params, subset, min_fraction[searched], sample, member, constraints, new.path[searched]
            )
            splits = self.best_splits(evaluator, features[searched, first:last])
            where[searched] = splits.where
            gain[searched] = evaluator.gains(splits.score, from_roots.size[member])
            sets.append(searched[splits.sets >> CATEGORY_BITS] << CATEGORY_BITS | splits.sets % 2**CATEGORY_BITS)
            needs_split[searched] = splits.score.isinf()

        grown = GrownNodes(*new, nodes.weight, nodes.size, nodes.value.T, where, gain, torch.zeros_like(new.member))
        return grown, torch.cat(sets).sort().values

    def best_splits(self, evaluator: Evaluator, features: Tensor) -> NodeSplits:
        """Return each node's best split among its `features` [nodes, drawn]."""
        scan = Scan(self.ordinals, evaluator)
        scores, tries = scan.scores(features)
        lowest = scores.amin(1)
        where, sets = scan.first(features, scores, tries, evaluator.tie_threshold(lowest))
        return NodeSplits(lowest, where, sets)

    def goes_right(self, entries: Entries, where: Tensor, sets: Tensor) -> Tensor:
        """Say which side each entry takes, given the splits of all nodes."""
        of_row = self.ordinals.of_row
        feature, low_row, missing_left = where[:, [FEATURE, LOW_ROW, MISSING_LEFT]][entries.node].T
        ordinal = of_row[feature, entries.row]
        missing_right = missing_left == 0
        is_missing = ordinal == self.ordinals.missing[feature]
        by_threshold = torch.where(is_missing, missing_right, ordinal > of_row[feature, low_row])
        if not len(sets):
            return by_threshold
        by_set = missing_right ^ torch.isin(entries.node << CATEGORY_BITS | ordinal, sets)
        return torch.where(self.ordinals.categorical[feature], by_set, by_threshold)


def _shuffle(features: Tensor, keys: Tensor, steps: range) -> None:
    """Take some `steps` of each node's Fisher-Yates shuffle of its `features` [nodes, features], in place."""
    n_features = features.shape[1]
    for step in steps:
        other = (step + hashed(keys, 2 + step) % (n_features - step))[:, None]
        drawn = features.gather(1, other)
        features.scatter_(1, other, features[:, step, None].clone())
        features[:, step] = drawn[:, 0]


def _next_to_split(grown: GrownNodes, max_leaves: int, n_members: int) -> Tensor:
    """Return all the nodes that can be split or, under a limit, each member's best."""
    if not max_leaves:
        return (grown.gain >= 0).nonzero()[:, 0]
    max_gain = reduce_by_node(grown.gain, grown.member, n_members, "amax")
    is_best = grown.gain >= (max_gain * (1 - GAIN_TIE))[grown.member]
    numbers = torch.arange(len(grown.gain), device=grown.gain.device)
    first_best = reduce_by_node(numbers.where(is_best, len(numbers)), grown.member, n_members, "amin")
    has_room = grown.member.bincount() < 2 * max_leaves - 1
    return first_best[(max_gain >= 0) & has_room]


def _level_order(grown: GrownNodes, n_members: int) -> Tensor:
    """Return the nodes' numbers tree after tree, level by level, and from left to right."""
    levels = []
    level = torch.arange(n_members, device=grown.child.device)
    while len(level):
        levels.append(level)
        left = grown.child[level]
        left = left[left > 0]
        level = torch.stack([left, left + 1], 1).flatten()
    order = torch.cat(levels)
    return order[grown.member[order].argsort(stable=True)]


def _by_tree(grown: GrownNodes, sets: Tensor, entries: Entries, sample: Sample) -> list[TreeArrays]:
    """Return each member's nodes as a tree."""
    n_members = len(sample.keys)
    order = _level_order(grown, n_members)
    n_nodes = grown.member.bincount()
    number_in_tree = order.argsort() - ragged.starts(n_nodes)[grown.member]
    node_of_row = torch.zeros_like(sample.weights, dtype=torch.int32)
    node_of_row[grown.member[entries.node], entries.row] = number_in_tree[entries.node].int()

    is_split = grown.child > 0
    sets = sets[is_split[sets >> CATEGORY_BITS]]
    set_sizes = (sets >> CATEGORY_BITS).bincount(minlength=len(order))
    categories = (sets[ragged.indices(set_sizes, order)] % 2**CATEGORY_BITS).int()
    n_categories = reduce_by_node(set_sizes, grown.member, n_members, "sum")

    tree_sizes = n_nodes.tolist()
    trees = zip(
        grown.where.where(is_split[:, None], -1)[order].split(tree_sizes),
        set_sizes[order].split(tree_sizes),
        categories.split(n_categories.tolist()),
        grown.weight[order].split(tree_sizes),
        grown.value[order].split(tree_sizes),
        node_of_row,
        strict=True,
    )
    return [TreeArrays(*fields) for fields in trees]
