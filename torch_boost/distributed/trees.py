"""The tree engines over the columns of all ranks.

Every rank keeps all the nodes and their rows. The ranks agree on each split, and its owner tells the others which
way the rows go.
"""

from ctypes import CFUNCTYPE, c_int64

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.sorted import SortedColumns, SparseColumns
from torch_boost.distributed.columns import LocalColumns
from torch_boost.distributed.group import pack_bits, unpack_bits, zeroed_outside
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

    def __init__(self, local: LocalColumns, columns: SortedColumns) -> None:
        super().__init__(columns)
        self._local = local

    def best_splits(self, evaluator: Evaluator, features: Tensor) -> NodeSplits:
        local = self._local
        group = local.group

        # Score this rank's features among each node's `features` [nodes, drawn], in the order of their draw. Other
        # ranks' features fill the shorter lists, and score infinity.
        is_local = local.owns(features)
        max_local = max(1, int(is_local.sum(1).max()))
        draw_positions = (~is_local).to(torch.uint8).argsort(dim=1, stable=True)[:, :max_local]
        local_features = local.local_indices(features.gather(1, draw_positions))
        scan = Scan(self.ordinals, evaluator, local.features.start)
        scores, tries = scan.scores(local_features)
        tried_positions = draw_positions[:, tries[:, 0]]
        scores = scores.where(is_local.gather(1, tried_positions), torch.inf)

        # Agree on each node's feature: the first drawn that ties with the best.
        local_scores = scores.new_full(features.shape, torch.inf).scatter_reduce_(1, tried_positions, scores, "amin")
        feature_scores = group.minimum(local_scores)
        best_score = feature_scores.amin(1)
        tie_threshold = evaluator.tie_threshold(best_score)
        best_position = first_true(feature_scores <= tie_threshold[:, None])
        best_feature = features.gather(1, best_position[:, None])[:, 0]

        # Its owner picks the split, and sends it to the others.
        has_split = best_score.isfinite()
        owns_split = local.owns(best_feature) & has_split
        where, sets = scan.first(local_features, scores, tries, tie_threshold.where(owns_split, torch.inf))
        set_sizes = sets.new_zeros(group.size)
        set_sizes[group.rank] = len(sets)
        where, set_sizes = group.merged(zeroed_outside(owns_split, where), set_sizes)
        where[:, FEATURE] = best_feature
        return NodeSplits(best_score, where.where(has_split[:, None], -1), group.joined(sets, set_sizes.tolist()))

    def goes_right(self, entries: Entries, where: Tensor, sets: Tensor) -> Tensor:
        local = self._local
        owns_split = local.owns(where[:, FEATURE])[entries.node]
        goes_right = super().goes_right(entries, local.with_local_features(where), sets)
        (bits,) = local.group.merged(pack_bits(goes_right & owns_split))
        return unpack_bits(bits, len(owns_split))


class DistributedTreeEngine(TreeEngine):
    """The CPU engine, whose leader calls back for each message. All its threads grow one node at a time."""

    has_branches = False

    def __init__(self, local: LocalColumns, columns: SortedColumns | SparseColumns) -> None:
        super().__init__(columns)
        self._local = local
        self._callback = CFUNCTYPE(None, c_int64, c_int64, c_int64, c_int64)(self._send)

    def grower(self, params: TreeParams, sample: Sample) -> Grower:
        grow = super().grower(params, sample)
        return lambda: [self._completed(tree) for tree in grow()]

    def count_features(self) -> int:
        return self._local.schema.n_features

    def has_categories(self) -> bool:
        return bool(self._local.schema.n_categories.any())

    def count_alone(self, params: TreeParams, n_members: int, n_threads: int) -> int:
        return 0

    def workspace(self, index: Index, needs: Needs, n_threads: int, number: int = 0) -> Tree:
        tree = super().workspace(index, needs, n_threads, number)
        tree.first_feature = self._local.features.start
        tree.n_own_features = len(self._local.features)
        tree.ranks = Ranks(
            is_categorical=self._local.schema.n_categories > 0,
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

    def run(self, team: Team, growth: batch.TreeBatch, trees: list[Tree], n_steps: float) -> None:
        (self._tree,) = trees
        self._error: BaseException | None = None
        self._tree.is_cancelled = False
        team.for_each(batch.grow_all, growth, 1)
        if self._tree.is_cancelled:
            # Without an error it was Ctrl-C, which ctypes swallows if it comes before the callback's first line.
            raise self._error or KeyboardInterrupt

    def _send(self, kind: int, first: int, last: int, feature: int) -> None:
        """The kernel's callback. It has marked the tree as cancelled, which stands unless the message gets through."""
        try:
            if kind == ranks.SCORES:
                self._share_scores(slice(first, last))
            else:
                self._share_words(slice(first, last), self._local.owner(feature))
            self._tree.is_cancelled = False
        except BaseException as error:  # it cannot pass through machine code
            self._error = error

    def _share_scores(self, positions: slice) -> None:
        scores = self._tree.ranks.scores[positions]
        by_rank = self._local.group.stacked(torch.from_numpy(scores))
        scores[:] = by_rank.numpy().min(0)

    def _share_words(self, rows: slice, owner: int) -> None:
        """Overwrite the kernel's words, and the sides of these `rows`, with the `owner`'s."""
        words = self._tree.ranks.words.view(np.uint8)
        goes_left = self._tree.ranks.goes_left[rows]
        message = np.append(words, np.packbits(goes_left))
        self._local.group.broadcast(torch.from_numpy(message), owner)
        words[:] = message[: len(words)]
        goes_left[:] = np.unpackbits(message[len(words) :], count=len(goes_left))

    def _completed(self, tree: TreeArrays) -> TreeArrays:
        """Return a tree with what only each split's owner has: the rows beside its threshold, and its set."""
        owns_split = self._local.owns(tree.where[:, FEATURE])
        local_where = zeroed_outside(owns_split, tree.where)
        local_sets = zeroed_outside(owns_split.repeat_interleave(tree.set_sizes), tree.sets)
        where, sets = self._local.group.merged(local_where, local_sets)

        is_split = tree.where[:, FEATURE, None] >= 0
        return tree._replace(where=where.where(is_split, -1), sets=sets)
