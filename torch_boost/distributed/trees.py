"""The tree engines over the columns of all ranks.

Every rank keeps all the nodes and their rows. The ranks agree on each split, and its owner tells the others which
way the rows go.
"""

from ctypes import CFUNCTYPE, c_int64

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.sorted import SortedColumns, SparseColumns
from torch_boost.distributed.columns import OwnColumns
from torch_boost.distributed.group import only, packed, unpacked
from torch_boost.kernels.cpu.runtime.team import Team
from torch_boost.kernels.cpu.trees import batch, ranks
from torch_boost.kernels.cpu.trees.engine import TreeEngine
from torch_boost.kernels.cpu.trees.state import Index, Ranks, Tree
from torch_boost.kernels.cpu.trees.workspace import Needs
from torch_boost.kernels.interface import FEATURE
from torch_boost.kernels.reference.scores import first_true
from torch_boost.kernels.reference.tree.grow import TreeBuilder
from torch_boost.kernels.reference.tree.scan import NodeSplits, Scan
from torch_boost.kernels.reference.tree.statistics import Entries, Evaluator
from torch_boost.kernels.trees import Grower, Sample, TreeArrays, TreeParams


class DistributedTreeBuilder(TreeBuilder):
    """The plain-torch engine. Its `ordinals` are this rank's, and its splits name features of the whole table."""

    def __init__(self, own: OwnColumns, columns: SortedColumns) -> None:
        super().__init__(columns)
        self._own = own

    def best_splits(self, evaluator: Evaluator, features: Tensor) -> NodeSplits:
        own = self._own
        owned = self._own.owns(features)
        group = self._own.group
        # Each node's features of this rank, in the order of their draw; then others', to fill the longest list.
        drawn = (~owned).to(torch.uint8).argsort(dim=1, stable=True)[:, : max(1, int(owned.sum(1).max()))]
        scan = Scan(self.ordinals, evaluator, own.features.start)
        places = own.places(features.gather(1, drawn))
        scores, tries = scan.scores(places)
        tried = drawn[:, tries[:, 0]]
        scores = scores.where(owned.gather(1, tried), torch.inf)
        by_draw = group.lowest(scores.new_full(features.shape, torch.inf).scatter_reduce_(1, tried, scores, "amin"))
        cutoff = evaluator.within(lowest := by_draw.amin(1))
        feature = features.gather(1, first_true(by_draw <= cutoff[:, None])[:, None])[:, 0]

        mine = own.owns(feature) & lowest.isfinite()
        where, sets = scan.first(places, scores, tries, cutoff.where(mine, torch.inf))
        sizes = sets.new_zeros(group.size)
        sizes[group.rank] = len(sets)
        where, sizes = group.merged(only(mine, where), sizes)
        where[:, FEATURE] = feature
        return NodeSplits(lowest, where.where(lowest.isfinite()[:, None], -1), group.joined(sets, sizes.tolist()))

    def goes_right(self, entries: Entries, where: Tensor, sets: Tensor) -> Tensor:
        mine = self._own.owns(where[:, FEATURE])[entries.node]
        here = where.clone()
        here[:, FEATURE] = self._own.places(where[:, FEATURE])
        (bits,) = self._own.group.merged(packed(super().goes_right(entries, here, sets) & mine))
        return unpacked(bits, len(mine))


class DistributedTreeEngine(TreeEngine):
    """The CPU engine, whose leader calls back for each message. All its threads grow one node at a time."""

    has_branches = False

    def __init__(self, own: OwnColumns, columns: SortedColumns | SparseColumns) -> None:
        super().__init__(columns)
        self._own = own
        self._callback = CFUNCTYPE(None, *[c_int64] * 4)(self._send)

    def grower(self, params: TreeParams, sample: Sample) -> Grower:
        grow = super().grower(params, sample)
        return lambda: [self._completed(tree) for tree in grow()]

    def count_features(self) -> int:
        return self._own.schema.n_features

    def has_categories(self) -> bool:
        return bool(self._own.schema.n_categories.any())

    def count_alone(self, params: TreeParams, n_members: int, n_threads: int) -> int:
        return 0

    def workspace(self, index: Index, needs: Needs, n_threads: int, number: int = 0) -> Tree:
        tree = super().workspace(index, needs, n_threads, number)
        tree.first_feature = self._own.features.start
        tree.n_own_features = len(self._own.features)
        tree.ranks = Ranks(
            is_categorical=self._own.schema.n_categories > 0,
            scores=np.empty(needs.n_features),
            words=np.zeros(ranks.N_WORDS, np.int64),
            goes_left=np.empty(tree.index.n_rows, bool),
            send=self._callback,
            share_scores=ranks.share_scores,
            choose=ranks.choose,
            share_set=ranks.share_set,
            share_sides=ranks.share_sides,
            divide_chunk=ranks.divide_chunk,
        )
        return tree

    def run(self, team: Team, growth: batch.Batch, trees: list[Tree], n_steps: float) -> None:
        (self._tree,) = trees
        self._error: BaseException | None = None
        self._tree.is_cancelled = False
        team.for_each(batch.grow_all, growth, 1)
        if self._tree.is_cancelled:
            raise self._error or KeyboardInterrupt  # which ctypes swallows if it comes before the callback's first line

    def _send(self, kind: int, first: int, last: int, feature: int) -> None:
        message = self._tree.ranks
        group = self._own.group
        try:
            if kind == ranks.SCORES:
                scores = message.scores[first:last]
                scores[:] = group.stacked(torch.from_numpy(scores)).numpy().min(0)
            else:
                words = message.words.view(np.uint8)
                sent = np.append(words, np.packbits(message.goes_left[first:last]))
                group.spread(torch.from_numpy(sent), self._own.owner(feature))
                words[:] = sent[: len(words)]
                message.goes_left[first:last] = np.unpackbits(sent[len(words) :], count=last - first)
            self._tree.is_cancelled = False
        except BaseException as error:  # it cannot pass through machine code
            self._error = error

    def _completed(self, tree: TreeArrays) -> TreeArrays:
        """Return a tree with what only each split's owner has: the rows beside its threshold, and its set."""
        mine = self._own.owns(tree.where[:, FEATURE])
        where, sets = self._own.group.merged(
            only(mine, tree.where), only(mine.repeat_interleave(tree.set_sizes), tree.sets)
        )
        return tree._replace(where=where.where(tree.where[:, FEATURE, None] >= 0, -1), sets=sets)
