"""The steps of the level-by-level builder that read features, over the columns of all ranks.

Every rank keeps all the nodes and their rows. For each level the ranks agree on the splits, and then each tells the
others which way the rows of its own splits go.
"""

import torch
from torch import Tensor

from torch_boost.data.sorted import Ordinals
from torch_boost.distributed.columns import OwnColumns
from torch_boost.distributed.group import only
from torch_boost.distributed.search import packed, unpacked
from torch_boost.kernels.cpu import levels as on_cpu
from torch_boost.kernels.interface import FEATURE
from torch_boost.kernels.reference.scores import first_true
from torch_boost.kernels.trees import nodes
from torch_boost.kernels.trees.by_sorting import Scan
from torch_boost.kernels.trees.interface import Growth
from torch_boost.kernels.trees.nodes import Entries, Level


class DistributedLevels:
    """`outline` stands for the whole table's `Ordinals`: it has their shape and categories, and no values."""

    def __init__(self, own: OwnColumns, ranks: Ordinals, numba: bool) -> None:
        self._own, self._ranks, self._passes = own, ranks, on_cpu if numba else nodes
        counts = ranks.n_categories.new_tensor([len(values) for values in own.schema.category_values()])
        shape = (len(counts), ranks.of_row.shape[1])
        self.outline = Ordinals(torch.empty(shape, dtype=torch.int32, device="meta"), counts.to("meta"), counts)

    def best(
        self, outline: Ordinals, growth: Growth, level: Level, min_leaf: Tensor, features: Tensor
    ) -> tuple[Tensor, Tensor]:
        """As `best_by_sorting`."""
        own, owned = self._own, self._own.owns(features)
        # Each node's features of this rank, in the order of their draw; then others', to fill the longest list.
        drawn = (~owned).to(torch.uint8).argsort(dim=1, stable=True)[:, : max(1, int(owned.sum(1).max()))]
        scan, places = Scan(self._ranks, growth, level, min_leaf), own.places(features.gather(1, drawn))
        scores, tries = scan.scores(places)
        tried = drawn[:, tries[:, 0]]
        scores = scores.where(owned.gather(1, tried), torch.inf)

        by_draw = scores.new_full(features.shape, torch.inf).scatter_reduce_(1, tried, scores, "amin")
        by_draw = own.group.lowest(by_draw)
        cutoff = by_draw.amin(1) + scan.slack
        feature = features.gather(1, first_true(by_draw <= cutoff[:, None])[:, None])[:, 0]
        possible = cutoff.isfinite()
        mine = own.owns(feature) & possible
        where, own_sets = scan.first(places, scores, tries, cutoff.where(mine, torch.inf))

        in_mine = mine.repeat_interleave(outline.n_categories[feature] * possible)
        where, sets = own.group.merged(only(mine, where), torch.zeros_like(in_mine).masked_scatter_(in_mine, own_sets))
        where[:, FEATURE] = feature
        return where.where(possible[:, None], -1), sets

    def goes_right(self, outline: Ordinals, entries: Entries, where: Tensor, sets: Tensor) -> Tensor:
        """As `nodes.goes_right`."""
        mine = self._own.owns(where[:, FEATURE])
        own_where, own_sets = where[mine], sets[mine.repeat_interleave(outline.n_categories[where[:, FEATURE]])]
        own_where[:, FEATURE] -= self._own.features.start
        chosen = mine[entries.node]
        found = self._passes.goes_right(self._ranks, entries.subset(mine), own_where, own_sets)
        (bits,) = self._own.group.merged(packed(torch.zeros_like(chosen).masked_scatter_(chosen, found.bool())))
        return unpacked(bits, len(chosen))
