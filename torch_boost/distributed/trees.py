"""Exact trees over the columns of all ranks, a level at a time. Every rank keeps all the nodes and their rows."""

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.sorted import SortedColumns, SparseColumns
from torch_boost.distributed.agreement import best_of_ranks, is_first
from torch_boost.distributed.columns import LocalColumns
from torch_boost.distributed.messages import pack_bits, unpack_bits, zeroed_outside
from torch_boost.kernels.cpu.runtime.team import Team
from torch_boost.kernels.cpu.trees import batch, ranks
from torch_boost.kernels.cpu.trees.engine import TreeEngine
from torch_boost.kernels.cpu.trees.records import OpenNode
from torch_boost.kernels.cpu.trees.state import Index, Ranks, Tree
from torch_boost.kernels.cpu.trees.workspace import Needs
from torch_boost.kernels.interface import FEATURE, Criterion
from torch_boost.kernels.levels.constraints import Constraints
from torch_boost.kernels.levels.grow import grow
from torch_boost.kernels.levels.nodes import NodeTable, as_slice
from torch_boost.kernels.reference.scores import first_true
from torch_boost.kernels.reference.tree.growth import SortedGrowth
from torch_boost.kernels.reference.tree.scan import NodeSplits, Ordinals, Scan
from torch_boost.kernels.reference.tree.statistics import Entries, Evaluator
from torch_boost.kernels.trees import Grower, Sample, TreeArrays, TreeParams


class SortedColumnGrowth(SortedGrowth):
    """The plain-torch engine. Its `ordinals` are this rank's, and its splits name features of the whole table."""

    def __init__(self, local: LocalColumns, ordinals: Ordinals, params: TreeParams, sample: Sample) -> None:
        super().__init__(ordinals, params, sample)
        self._local = local

    def best_splits(self, evaluator: Evaluator, features: Tensor) -> NodeSplits:
        local = self._local
        group = local.group

        # Score this rank's features among each node's `features` [nodes, drawn], in the order of their draw. Other
        # ranks' features fill the shorter lists, and score infinity.
        is_local = local.owns(features)
        max_local = max(1, int(is_local.sum(1).max()))
        turns = (~is_local).to(torch.uint8).argsort(dim=1, stable=True)[:, :max_local]
        local_features = local.local_indices(features.gather(1, turns))
        scan = Scan(self.ordinals, evaluator, local.features.start)
        scores, tries = scan.scores(local_features)
        tried_turns = turns[:, tries[:, 0]]
        scores = scores.where(is_local.gather(1, tried_turns), torch.inf)

        lowest = scores.amin(1)
        slack = (evaluator.tie_threshold(lowest) - lowest).nan_to_num()
        best_score, ties = best_of_ranks(group, lowest, slack, draw=torch.zeros_like(lowest))
        threshold = evaluator.tie_threshold(best_score)
        turn = tried_turns.gather(1, first_true(scores <= threshold[:, None])[:, None])[:, 0]

        has_split = best_score.isfinite()
        owns_split = is_first(group, ties, turn) & has_split
        where, sets = scan.first(local_features, scores, tries, threshold.where(owns_split, torch.inf))
        where[:, FEATURE] += local.features.start
        set_sizes = sets.new_zeros(group.size)
        set_sizes[group.rank] = len(sets)
        where, set_sizes = group.merged(zeroed_outside(owns_split, where), set_sizes)
        return NodeSplits(best_score, where.where(has_split[:, None], -1), group.joined(sets, set_sizes.tolist()))

    def goes_right(self, entries: Entries, where: Tensor, sets: Tensor) -> Tensor:
        local = self._local
        owns_split = local.owns(where[:, FEATURE])[entries.node]
        goes_right = super().goes_right(entries, local.with_local_features(where), sets)
        (bits,) = local.group.merged(pack_bits(goes_right & owns_split))
        return unpack_bits(bits, len(owns_split))


class CpuColumnGrowth:
    """A `Growth` of one member by the CPU engine. That keeps the tree, so `nodes` has only what the loop reads."""

    unread_levels = 0

    def __init__(self, local: LocalColumns, team: Team, growth: batch.TreeBatch, params: TreeParams) -> None:
        keys = torch.zeros(1, dtype=torch.int64, device="cpu")
        self.nodes = NodeTable(keys, 0, Constraints(params._replace(interactions=()), keys.device))
        self._local = local
        self._team = team
        self._batch = growth
        self._tree = growth.shared_tree
        self._params = params

    def plant(self) -> None:
        self._tree.n_in_sets[0] = 0
        self._make_room_for_sets()
        self._team.for_each(ranks.plant, self._batch, 1)

    def weigh(self, new: range) -> None:
        """The engine weighs a node and searches this rank's features as it makes it."""

    def search(self, new: range) -> None:
        group = self._local.group
        searched = self._tree.ranks.open[as_slice(new)]
        splits = self._tree.nodes[as_slice(new)]
        lowest = torch.from_numpy(searched["best_score"].copy())
        slack = torch.from_numpy(searched["slack"].copy())
        if self._params.criterion == Criterion.NEWTON:
            slack += self._tree.params.tolerance * lowest.nan_to_num(posinf=0).abs()
        draw = torch.from_numpy(searched["turn"] // self._params.n_drawn)
        best_score, ties = best_of_ranks(group, lowest, slack, draw)

        # A rank that is a shade worse than the best has taken too much for a tie, and chooses again.
        for index in (ties[:, group.rank] & (lowest > best_score)).nonzero()[:, 0].tolist():
            self._tree.ranks.in_hand = np.array([new[index]])
            self._tree.ranks.best_score = float(best_score[index])
            self._make_room_for_sets()
            self._team.for_each(ranks.search_again, self._tree, 1)

        owns_split = is_first(group, ties, torch.from_numpy(searched["turn"].copy()))
        fields = (searched["gain"], searched["left"], splits["feature"], splits["missing_left"])
        received = group.merged(*(zeroed_outside(owns_split, torch.from_numpy(field.copy())) for field in fields))
        for field, values in zip(fields, received, strict=True):
            field[:] = values.numpy()
        splits["set_size"] *= owns_split.numpy()
        self.nodes.gain[as_slice(new)] = received[0]

    def split(self, parents: Tensor, new: range) -> None:
        tree = self._tree
        self.nodes.open_children(parents, new)
        tree.ranks.in_hand = parents.numpy()
        splits = tree.nodes[tree.ranks.in_hand]
        goes_left = torch.from_numpy(tree.ranks.goes_left[splits["first"].min() : splits["last"].max()])

        goes_left.zero_()
        self._team.for_each(ranks.note_sides, tree, 1)
        (bits,) = self._local.group.merged(pack_bits(goes_left))
        goes_left.copy_(unpack_bits(bits, len(goes_left)))
        self._make_room_for_sets()
        self._team.for_each(ranks.split_parents, tree, 1)

    def _make_room_for_sets(self) -> None:
        """A level's sets have at most a category for each row. One rank could not give up a tree without the others."""
        tree = self._tree
        needed = int(tree.n_in_sets[0] + tree.index.n_rows)
        if tree.index.is_categorical.any() and len(tree.sets) < needed:
            tree.sets = np.append(tree.sets, np.empty(needed, np.int32))

    def write_tree(self) -> None:
        """Write the tree to its member."""
        member = self._batch.members[self._batch.in_hand]
        if len(member.sets) < self._tree.n_in_sets[0]:
            member.sets = np.empty(self._tree.n_in_sets[0], np.int32)
        self._team.for_each(ranks.write_tree, self._tree, 1)


class DistributedTreeEngine(TreeEngine):
    """The CPU engine. All its threads grow one node at a time."""

    has_branches = False

    def __init__(self, local: LocalColumns, columns: SortedColumns | SparseColumns) -> None:
        super().__init__(columns)
        self._local = local

    def grower(self, params: TreeParams, sample: Sample) -> Grower:
        grow_locally = super().grower(params, sample)
        return lambda: [self._completed(tree) for tree in grow_locally()]

    def count_features(self) -> int:
        return self._local.schema.n_features

    def count_alone(self, params: TreeParams, n_members: int, n_threads: int) -> int:
        return 0

    def workspace(self, index: Index, needs: Needs, n_threads: int, number: int = 0) -> Tree:
        tree = super().workspace(index, needs, n_threads, number)
        tree.first_feature = self._local.features.start
        tree.n_own_features = len(self._local.features)
        tree.ranks = Ranks(
            open=OpenNode.array(len(tree.nodes)),
            goes_left=np.empty(tree.index.n_rows, bool),
            best_score=np.inf,
            divide_chunk=ranks.divide_chunk,
        )
        return tree

    def run(self, team: Team, growth: batch.TreeBatch, trees: list[Tree], params: TreeParams, n_steps: float) -> None:
        by_columns = CpuColumnGrowth(self._local, team, growth, params)
        for member in range(len(growth.members)):
            growth.in_hand = member
            grow(by_columns, params.max_depth, params.max_leaves)
            by_columns.write_tree()

    def _completed(self, tree: TreeArrays) -> TreeArrays:
        """Return a tree with what only each split's owner has: the rows beside its threshold, and its set."""
        group = self._local.group
        owns_split = self._local.owns(tree.where[:, FEATURE])
        where, set_sizes = group.merged(zeroed_outside(owns_split, tree.where), tree.set_sizes)
        sets = tree.sets.new_zeros(int(set_sizes.sum()))
        if len(sets):
            (sets,) = group.merged(sets.masked_scatter_(owns_split.repeat_interleave(set_sizes), tree.sets))

        is_split = tree.where[:, FEATURE, None] >= 0
        return tree._replace(where=where.where(is_split, -1), set_sizes=set_sizes, sets=sets)
