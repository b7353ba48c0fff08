"""Exact trees of any depth on any device, by sorting each level's rows by node and value."""

import torch
from torch import Tensor

from torch_boost.data.limits import check_memory
from torch_boost.kernels.hashing import hashed
from torch_boost.kernels.interface import FEATURE, LOW_ROW, MISSING_LEFT, tolerance
from torch_boost.kernels.levels import records
from torch_boost.kernels.levels.constraints import Constraints
from torch_boost.kernels.levels.grow import grow
from torch_boost.kernels.levels.nodes import CATEGORY_BITS, NodeTable, as_slice
from torch_boost.kernels.reference.tree.scan import NodeSplits, Ordinals, Scan
from torch_boost.kernels.reference.tree.statistics import COUNT, Entries, Evaluator, Nodes, quantise
from torch_boost.kernels.trees import Sample, TreeArrays, TreeParams


def row_bytes(n_classes: int) -> int:
    """Return about how much working memory each row of each member takes."""
    return 300 + 80 * max(n_classes, 2)


class SortedGrowth:
    """A `Growth`, and a `Grower`. Only `best_splits` and `goes_right` read the table's features."""

    evaluator_type = Evaluator
    unread_levels = 0
    _entries: Entries  # every present row
    _moved: Entries  # those in the new nodes, which are numbered from 0 here
    _weighed: Nodes  # the new nodes

    def __init__(self, ordinals: Ordinals, params: TreeParams, sample: Sample, n_categories: int = 0) -> None:
        self.ordinals = ordinals
        self.params = params
        self.sample = sample
        constraints = Constraints(params, sample.keys.device)
        self.nodes = NodeTable(sample.keys, params.n_classes or 1, constraints, n_categories)
        self.check_memory()

    def check_memory(self) -> None:
        """Refuse a batch that does not fit its device."""
        n_members, n_rows = self.sample.weights.shape
        n_bytes = n_members * n_rows * row_bytes(self.params.n_classes)
        check_memory(f"Growing trees on {n_rows:,} rows", n_bytes, self.sample.keys.device)

    def __call__(self) -> list[TreeArrays]:
        grow(self, self.params.max_depth, self.params.max_leaves)
        return self.trees()

    def plant(self) -> None:
        member, row = self.sample.counts.nonzero().unbind(1)
        self.take_rows(member, row, member.clone(), sets=member[:0])  # a root has its member's number

    def take_rows(self, member: Tensor, row: Tensor, node: Tensor, sets: Tensor) -> None:
        """Go on from these present rows, given their nodes and the sets of the splits so far."""
        sample = self.sample
        self._entries = Entries(
            node, row, sample.y[member, row], sample.weights[member, row], sample.counts[member, row].long()
        )
        self._member = member
        self._moved = self._entries
        self._sets = sets

    def weigh(self, new: range) -> None:
        self.record(new, quantise(self._moved, self.nodes.limits[as_slice(new)].T, self.params))

    def record(self, new: range, weighed: Nodes) -> None:
        """Write the new nodes' weights and values. They were `weighed` within their parents' limits."""
        nodes = self.nodes
        if self.params.monotone and new.start:
            nodes.narrow_limits(new, weighed.value)
            limits = nodes.limits[as_slice(new)].T
            weighed = weighed._replace(limits=limits, value=weighed.value.clamp(*limits))
        self._weighed = weighed
        nodes.floats[as_slice(new), records.WEIGHT] = weighed.weight
        nodes.floats[as_slice(new), records.SIZE] = weighed.size
        nodes.value[as_slice(new)] = weighed.value.T

    def may_split(self, new: range) -> Tensor:
        """Say which of the new nodes are searched."""
        ints = self.nodes.ints[as_slice(new)]
        has_rows = self._weighed.total[COUNT] >= self.sample.min_split[ints[:, records.MEMBER]]
        return has_rows & (self._weighed.size > 0) & (ints[:, records.DEPTH] < self.params.max_depth)

    def evaluator(self, numbers: Tensor, weighed: Nodes) -> Evaluator:
        """Return what scores the splits of the nodes with these `numbers`."""
        params = self.params
        nodes = self.nodes
        member = nodes.member[numbers]
        min_weight = (params.min_weight_fraction * nodes.floats[member, records.WEIGHT]).clamp(min=params.min_weight)
        min_fraction = min_weight / weighed.weight - tolerance(self.sample.weights.shape[1])
        paths = nodes.path[numbers]
        return self.evaluator_type(params, weighed, min_fraction, self.sample, member, nodes.constraints, paths)

    def write_splits(self, numbers: Tensor, evaluator: Evaluator, score: Tensor, where: Tensor) -> None:
        """Write the best splits of the nodes with these `numbers`."""
        nodes = self.nodes
        nodes.where[numbers] = where
        nodes.gain[numbers] = evaluator.gains(score, nodes.floats[nodes.member[numbers], records.SIZE])

    def search(self, new: range) -> None:
        """Draw features until each node has a split, or has tried them all."""
        nodes = self.nodes
        needs_split = self.may_split(new)
        nodes.gain[as_slice(new)] = -1.0
        sets = [self._sets]

        features = self.sample.features[nodes.member[as_slice(new)]]
        n_features = features.shape[1]
        n_drawn = self.params.n_drawn
        for first in range(0, n_features, n_drawn):
            if not needs_split.any():
                break
            last = min(first + n_drawn, n_features)
            if n_drawn < n_features:
                shuffle(features, nodes.ints[as_slice(new), records.KEY], range(first, last))

            searched = needs_split.nonzero()[:, 0]
            numbers = new.start + searched
            evaluator = self.evaluator(numbers, self._weighed.subset(needs_split))
            splits = self.best_splits(evaluator, features[searched, first:last])
            self.write_splits(numbers, evaluator, splits.score, splits.where)
            sets.append(numbers[splits.sets >> CATEGORY_BITS] << CATEGORY_BITS | splits.sets % 2**CATEGORY_BITS)
            needs_split[searched] = splits.score.isinf()
        self._sets = torch.cat(sets).sort().values

    def best_splits(self, evaluator: Evaluator, features: Tensor) -> NodeSplits:
        """Return each node's best split among its `features` [nodes, drawn]."""
        scan = Scan(self.ordinals, evaluator)
        scores, tries = scan.scores(features)
        lowest = scores.amin(1)
        where, sets = scan.first(features, scores, tries, evaluator.tie_threshold(lowest))
        return NodeSplits(lowest, where, sets)

    def split(self, parents: Tensor, new: range) -> None:
        nodes = self.nodes
        nodes.open_children(parents, new)
        indices = nodes.child[self._entries.node].nonzero()[:, 0]
        moved = Entries(*(field[indices] for field in self._entries))
        child = nodes.child[moved.node] + self.goes_right(moved, nodes.where, self._sets)
        self._entries.node[indices] = child
        self._moved = moved._replace(node=child - new.start)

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

    def trees(self) -> list[TreeArrays]:
        """Return the finished trees, and let go of the rows."""
        order, index_in_tree = self.nodes.level_order()
        node_of_row = torch.zeros_like(self.sample.weights, dtype=torch.int32)
        node_of_row[self._member, self._entries.row] = index_in_tree[self._entries.node]
        del self._entries, self._moved, self._weighed, self._member
        return self.nodes.trees(order, self._sets, node_of_row)


def shuffle(features: Tensor, keys: Tensor, steps: range) -> None:
    """Take some `steps` of each node's Fisher-Yates shuffle of its `features` [nodes, features], in place."""
    positions = torch.arange(steps.start, steps.stop, device=keys.device)
    others = positions + hashed(keys[:, None], 2 + positions) % (features.shape[1] - positions)
    for step, other in zip(steps, others.split(1, 1), strict=True):
        drawn = features.gather(1, other)
        features.scatter_(1, other, features[:, step, None].clone())
        features[:, step] = drawn[:, 0]
