"""The tree engines over the columns of all ranks.

Every rank keeps all the nodes and their rows. The ranks agree on each split, and its owner tells the others which
way the rows go.
"""

import torch
from torch import Tensor

from torch_boost.data.sorted import SortedColumns
from torch_boost.distributed.columns import OwnColumns
from torch_boost.distributed.group import only, packed, unpacked
from torch_boost.kernels.interface import FEATURE
from torch_boost.kernels.reference.scores import first_true
from torch_boost.kernels.reference.tree.grow import TreeBuilder
from torch_boost.kernels.reference.tree.scan import NodeSplits, Scan
from torch_boost.kernels.reference.tree.statistics import Entries, Evaluator


class DistributedTreeBuilder(TreeBuilder):
    """The plain-torch engine. Its `ordinals` are this rank's, and its splits name features of the whole table."""

    def __init__(self, own: OwnColumns, columns: SortedColumns) -> None:
        super().__init__(columns)
        self._own = own

    def best_splits(self, evaluator: Evaluator, features: Tensor) -> NodeSplits:
        own, owned, group = self._own, self._own.owns(features), self._own.group
        # Each node's features of this rank, in the order of their draw; then others', to fill the longest list.
        drawn = (~owned).to(torch.uint8).argsort(dim=1, stable=True)[:, : max(1, int(owned.sum(1).max()))]
        scan, places = Scan(self.ordinals, evaluator), own.places(features.gather(1, drawn))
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
        mine, here = self._own.owns(where[:, FEATURE])[entries.node], where.clone()
        here[:, FEATURE] = self._own.places(where[:, FEATURE])
        (bits,) = self._own.group.merged(packed(super().goes_right(entries, here, sets) & mine))
        return unpacked(bits, len(mine))
