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
from torch_boost.kernels.reference.tree.statistics import COUNT, Entries, Evaluator, Nodes, quantise, reduced
from torch_boost.kernels.trees import GAIN_TIE, Grower, Sample, TreeArrays, TreeParams


def row_bytes(n_classes: int) -> int:
    """Return about how much working memory each row of each member takes."""
    return 300 + 80 * max(n_classes, 2)


class New(NamedTuple):
    """What nodes inherit."""

    member: Tensor
    key: Tensor
    depth: Tensor
    limits: Tensor  # [nodes, 2]
    path: Tensor  # as in `Constraints`


class Made(NamedTuple):
    """The nodes of all members, in the order in which they were made."""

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


def roots(sample: Sample, constraints: Constraints) -> New:
    """Return each member's root."""
    members = torch.arange(len(sample.keys), device=sample.keys.device)
    unlimited = (torch.arange(2, dtype=torch.float64, device=members.device) - 0.5).expand(len(members), 2) * torch.inf
    return New(members, sample.keys, torch.zeros_like(members), unlimited, constraints.root_paths(len(members)))


def children(made: Made, chosen: Tensor, constraints: Constraints, draws: bool = True) -> New:
    """Return the two children of each `chosen` node, still with its limits. Only a tree that `draws` needs keys."""
    member, depth, limits = (part[chosen].repeat_interleave(2, 0) for part in (made.member, made.depth, made.limits))
    keys = hashed(made.key[chosen, None], torch.arange(2, device=chosen.device)).flatten() if draws else member
    return New(member, keys, depth + 1, limits, constraints.child_paths(made.path[chosen], made.where[chosen, FEATURE]))


def may_split(params: TreeParams, sample: Sample, new: New, nodes: Nodes) -> Tensor:
    """Say which nodes are searched."""
    return (new.depth < params.max_depth) & (nodes.size > 0) & (nodes.total[COUNT] >= sample.min_split[new.member])


def least_shares(params: TreeParams, sample: Sample, root_weight: Tensor, nodes: Nodes) -> Tensor:
    """Return the share of each node's weight that a side must have."""
    least = (params.min_share * root_weight).clamp(min=params.min_weight)
    return least / nodes.weight - tolerance(sample.weights.shape[1])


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
        (n_members, n_rows) = sample.weights.shape
        device = sample.weights.device
        check_memory(f"Growing trees on {n_rows:,} rows", n_members * n_rows * row_bytes(params.n_classes), device)
        owner, row = sample.counts.nonzero().unbind(1)
        entries = Entries(
            owner.clone(), row, sample.y[owner, row], sample.weights[owner, row], sample.counts[owner, row].long()
        )
        constraints = Constraints(params, device)
        made, sets = self._search(params, sample, constraints, entries, roots(sample, constraints), None)
        return self.finish(params, sample, constraints, entries, made, sets)

    def finish(
        self, params: TreeParams, sample: Sample, constraints: Constraints, entries: Entries, made: Made, sets: Tensor
    ) -> list[TreeArrays]:
        """Go on from nodes that have been `made` and searched."""
        n_members = len(sample.keys)
        device = sample.keys.device
        while len(chosen := _next_to_split(made, params.max_leaves, n_members)):
            n_made = len(made.member)
            made.child[chosen] = 2 * torch.arange(len(chosen), device=device)
            made.gain[chosen] = -1.0
            places = torch.isin(entries.node, chosen).nonzero()[:, 0]
            moving = Entries(*(part[places] for part in entries))
            moving = moving._replace(node=made.child[moving.node] + self.goes_right(moving, made.where, sets))
            made.child[chosen] += n_made
            entries.node[places] = moving.node + n_made

            new = children(made, chosen, constraints)
            if params.monotone:
                values = quantise(moving, new.limits.T, params).value
                limits = constraints.child_limits(made.limits[chosen].T, made.where[chosen, FEATURE], values)
                new = new._replace(limits=limits.T)
            later, later_sets = self._search(params, sample, constraints, moving, new, made)
            made = Made(*map(torch.cat, zip(made, later, strict=True)))
            sets = torch.cat([sets, later_sets + (n_made << CATEGORY_BITS)])
        return _by_tree(made, sets, entries, sample)

    def _search(
        self,
        params: TreeParams,
        sample: Sample,
        constraints: Constraints,
        entries: Entries,
        new: New,
        made: Made | None,
    ) -> tuple[Made, Tensor]:
        """Weigh the `new` nodes, and find their splits."""
        member, key, _, limits, path = new
        nodes = quantise(entries, limits.T, params)
        root_weight, root_size = (nodes.weight, nodes.size) if made is None else (made.weight, made.size)
        least = least_shares(params, sample, root_weight[member], nodes)
        wanted = may_split(params, sample, new, nodes)
        where = member.new_full((len(member), 5), -1)
        gain = torch.full_like(nodes.weight, -1.0)

        features = sample.features[member]
        n_features = sample.features.shape[1]
        sets = [member[:0]]
        for first in range(0, n_features, params.n_drawn):
            if not wanted.any():
                break
            drawn = range(first, min(first + params.n_drawn, n_features))
            for step in drawn if params.n_drawn < n_features else ():
                other = (step + hashed(key, 2 + step) % (n_features - step))[:, None]
                taken = features.gather(1, other)
                features.scatter_(1, other, features[:, step, None].clone())
                features[:, step] = taken[:, 0]
            own = wanted.nonzero()[:, 0]
            evaluator = self.evaluator_type(
                params, _subset(nodes, wanted), least[own], sample, member[own], constraints, path[own]
            )
            found = self.best_splits(evaluator, features[own, first : drawn.stop])
            where[own] = found.where
            gain[own] = evaluator.gains(found.score, root_size[member[own]])
            sets.append(own[found.sets >> CATEGORY_BITS] << CATEGORY_BITS | found.sets % 2**CATEGORY_BITS)
            wanted[own] = found.score.isinf()
        later = Made(*new, nodes.weight, nodes.size, nodes.value.T, where, gain, torch.zeros_like(member))
        return later, torch.cat(sets).sort().values

    def best_splits(self, evaluator: Evaluator, features: Tensor) -> NodeSplits:
        """Return each node's best split among its `features` [nodes, drawn]."""
        scan = Scan(self.ordinals, evaluator)
        scores, tries = scan.scores(features)
        lowest = scores.amin(1)
        return NodeSplits(lowest, *scan.first(features, scores, tries, evaluator.within(lowest)))

    def goes_right(self, entries: Entries, where: Tensor, sets: Tensor) -> Tensor:
        """Say which side each entry takes, given the splits of all nodes."""
        of_row = self.ordinals.of_row
        (feature, low_row, missing_left) = where[:, [FEATURE, LOW_ROW, MISSING_LEFT]][entries.node].T
        ordinal = of_row[feature, entries.row]
        as_missing = missing_left == 0
        by_threshold = torch.where(
            ordinal == self.ordinals.missing[feature], as_missing, ordinal > of_row[feature, low_row]
        )
        if not len(sets):
            return by_threshold
        by_set = as_missing ^ torch.isin(entries.node << CATEGORY_BITS | ordinal, sets)
        return torch.where(self.ordinals.categorical[feature], by_set, by_threshold)


def _subset(nodes: Nodes, kept: Tensor) -> Nodes:
    return nodes if kept.all() else nodes.subset(kept)


def _next_to_split(made: Made, max_leaves: int, n_members: int) -> Tensor:
    """Return all the nodes that can be split or, under a limit, each member's best."""
    if not max_leaves:
        return (made.gain >= 0).nonzero()[:, 0]
    most = reduced(made.gain, made.member, n_members, "amax")
    numbers = torch.arange(len(made.gain), device=made.gain.device)
    best = numbers.where(made.gain >= (most * (1 - GAIN_TIE))[made.member], len(numbers))
    return reduced(best, made.member, n_members, "amin")[(most >= 0) & (made.member.bincount() < 2 * max_leaves - 1)]


def _by_tree(made: Made, sets: Tensor, entries: Entries, sample: Sample) -> list[TreeArrays]:
    """Put the nodes tree after tree, and level by level."""
    levels = [torch.arange(len(sample.keys), device=sets.device)]
    while len(left := (child := made.child[levels[-1]])[child > 0]):
        levels.append(torch.stack([left, left + 1], 1).flatten())
    order = torch.cat(levels)
    sizes = made.member.bincount()
    is_split = made.child > 0
    order = order[made.member[order].argsort(stable=True)]
    number = order.argsort() - ragged.starts(sizes)[made.member]
    node_of_row = torch.zeros_like(sample.weights, dtype=torch.int32)
    node_of_row[made.member[entries.node], entries.row] = number[entries.node].int()

    sets = sets[is_split[sets >> CATEGORY_BITS]]
    set_sizes = (sets >> CATEGORY_BITS).bincount(minlength=len(order))
    sets = (sets[ragged.places(set_sizes, order)] % 2**CATEGORY_BITS).int()
    where, own_sizes, weight, value = (
        part[order].split(sizes.tolist())
        for part in (made.where.where(is_split[:, None], -1), set_sizes, made.weight, made.value)
    )
    own_sets = sets.split(reduced(set_sizes, made.member, len(sizes), "sum").tolist())
    return [TreeArrays(*tree) for tree in zip(where, own_sizes, own_sets, weight, value, node_of_row, strict=True)]
