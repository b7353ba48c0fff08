"""The tree engines over the columns of all ranks.

Every rank keeps all the nodes and their rows. The ranks agree on each split, and its owner tells the others which
way the rows go.
"""

from ctypes import CFUNCTYPE, c_int64, c_void_p, cast

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.sorted import SortedColumns, SparseColumns
from torch_boost.distributed.columns import OwnColumns
from torch_boost.distributed.group import only, packed, unpacked
from torch_boost.kernels.cpu.tree.engine import TreeEngine
from torch_boost.kernels.cpu.tree.index import Ranks
from torch_boost.kernels.cpu.tree.ranks import LOWEST, SIDES_WORDS
from torch_boost.kernels.cpu.tree.state import Tree
from torch_boost.kernels.interface import FEATURE
from torch_boost.kernels.reference.scores import first_true
from torch_boost.kernels.reference.tree.grow import TreeBuilder
from torch_boost.kernels.reference.tree.scan import NodeSplits, Scan
from torch_boost.kernels.reference.tree.statistics import Entries, Evaluator
from torch_boost.kernels.trees import Sample, TreeArrays, TreeParams


class DistributedTreeBuilder(TreeBuilder):
    """The plain-torch engine. Its `ordinals` are this rank's, and its splits name features of the whole table."""

    def __init__(self, own: OwnColumns, columns: SortedColumns) -> None:
        super().__init__(columns)
        self._own = own

    def best_splits(self, evaluator: Evaluator, features: Tensor) -> NodeSplits:
        own, owned, group = self._own, self._own.owns(features), self._own.group
        # Each node's features of this rank, in the order of their draw; then others', to fill the longest list.
        drawn = (~owned).to(torch.uint8).argsort(dim=1, stable=True)[:, : max(1, int(owned.sum(1).max()))]
        scan, places = Scan(self.ordinals, evaluator, own.features.start), own.places(features.gather(1, drawn))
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


class DistributedTreeEngine(TreeEngine):
    """The CPU engine, whose leader calls back for each message."""

    def __init__(self, own: OwnColumns, columns: SortedColumns | SparseColumns) -> None:
        super().__init__(columns)
        self._own, self._callback = own, CFUNCTYPE(None, *[c_int64] * 4)(self._send)

    def ranks(self, alone: Ranks) -> Ranks:
        own, address = self._own, cast(self._callback, c_void_p).value
        sizes = torch.from_numpy(np.append(float(alone.row_cells), alone.n_cells) * bool(own.features))
        row_cells, *n_cells = own.group.stacked(sizes).sum(0).tolist()
        return Ranks(
            own.features.start,
            len(own.features),
            own.schema.n_features,
            own.schema.n_categories > 0,
            row_cells,
            np.array(n_cells, np.int64),
            address or 0,
        )

    def grow(self, params: TreeParams, sample: Sample) -> list[TreeArrays]:
        members = (Sample(*parts) for parts in zip(*(part.split(1) for part in sample), strict=True))
        return [self._completed(*TreeEngine.grow(self, params, member)) for member in members]

    def run(self, tree: Tree, n_threads: int) -> int:
        self._tree = tree
        self._error: BaseException | None = None
        needed = super().run(tree, n_threads)
        if tree.job[0]["failed"]:
            raise self._error or KeyboardInterrupt  # which ctypes swallows if it comes before the callback's first line
        return needed

    def _send(self, kind: int, first: int, last: int, feature: int) -> None:
        tree, group = self._tree, self._own.group
        try:
            if kind == LOWEST:
                tree.message[first:last] = group.stacked(torch.from_numpy(tree.message[first:last])).numpy().min(0)
            else:
                words = tree.message[:SIDES_WORDS].view(np.uint8)
                sent = np.append(words, np.packbits(tree.goes_left[first:last]))
                group.spread(torch.from_numpy(sent), self._own.owner(feature))
                words[:] = sent[: len(words)]
                tree.goes_left[first:last] = np.unpackbits(sent[len(words) :], count=last - first)
            tree.job[0]["failed"] = 0
        except BaseException as error:  # it cannot pass through machine code
            self._error = error

    def _completed(self, tree: TreeArrays) -> TreeArrays:
        """Return a tree with what only each split's owner has: the rows beside its threshold, and its set."""
        mine = self._own.owns(tree.where[:, FEATURE])
        where, sets = self._own.group.merged(
            only(mine, tree.where), only(mine.repeat_interleave(tree.set_sizes), tree.sets)
        )
        return tree._replace(where=where.where(tree.where[:, FEATURE, None] >= 0, -1), sets=sets)
