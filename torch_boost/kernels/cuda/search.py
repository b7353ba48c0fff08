"""The steps of a search in order: sum the bins, bound them, scan the survivors, and choose.

Nothing here reads a value back from the device, and no shape depends on the data.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from torch_boost.data.limits import check_memory
from torch_boost.data.sorted import sort_columns, sorting_bytes
from torch_boost.data.table import Table
from torch_boost.kernels.cuda.bins import BinEdges, CategoryBins, Index, cut_bins, left_sums
from torch_boost.kernels.cuda.launch import Tiling, ceil_div
from torch_boost.kernels.cuda.packing import LogScale, as_int32_rows, pack
from torch_boost.kernels.cuda.scan import BinScan, ThresholdSplits
from torch_boost.kernels.cuda.scores import bound_bins
from torch_boost.kernels.cuda.tree.engine import ExactTrees
from torch_boost.kernels.cuda.weights import HELD_BYTES, TritonWeights
from torch_boost.kernels.interface import FEATURE, Problem, SplitInfo, min_side_fraction, tolerance
from torch_boost.kernels.reference.scores import SplitEvaluator, best_set_score, first_set, first_true
from torch_boost.kernels.reference.search import (
    BYTES_PER_SUM,
    DEVICE_BUDGET_BYTES,
    finish_splits,
    join_splits,
    set_split,
)
from torch_boost.kernels.trees import Grower, Sample, TreeParams

WORD_BYTES = 16  # per row and member
CLASS_BYTES = 4  # per row and member
CALLER_BYTES = 24  # per row: the labels and weights that a fit starts from


class MemberBlock(NamedTuple):
    """The members that are searched at once."""

    words: Tensor  # as `pack` returns them, perhaps with spare lanes
    members: range


def node_bytes(n_rows: int, n_categories: list[int], n_classes: int, tiling: Tiling) -> int:
    """Return the scratch memory that searching one node takes."""
    n_edges = ceil_div(n_rows, tiling.bin) + 2
    by_bin = 8 * len(n_categories) * n_edges * (n_classes + 2)
    n_categorical = sum(count > 0 for count in n_categories)
    by_category = n_categorical * (max(n_categories) + 2) * n_classes * (BYTES_PER_SUM + 16)
    return by_bin + by_category


def member_width(n_members: int, n_classes: int) -> int:
    """Return how many members share a gather: one, a 32-byte sector's worth, or a 128-byte line's."""
    if n_members <= 2:
        return 1
    return 16 if n_members > 12 and n_classes <= 8 else 4  # a wider block leaves registers for fewer sums


class Search:
    """A search of one size, which may be run many times. Members are taken as many at a time as fit the `budget`."""

    def __init__(
        self, index: Index, problem: Problem, n_members: int, tiling: Tiling, budget: int, held_bytes: int
    ) -> None:
        """Refuse a search that does not fit beside `held_bytes` more per row and member."""
        self._index = index
        self._problem = problem
        self._tiling = tiling
        n_rows = index.columns.order.shape[1]
        device = index.columns.order.device

        scratch_bytes = node_bytes(n_rows, index.columns.n_categories, problem.n_classes, tiling)
        if problem.allreduce_best is None:
            self._width = tiling.width or member_width(min(n_members, budget // scratch_bytes), problem.n_classes)
            self._members_at_once = self._width * max(1, budget // (scratch_bytes * self._width))
        else:  # all ranks must take the same steps, whatever their number of columns
            self._width = 1
            self._members_at_once = 1
        word_bytes = WORD_BYTES * n_rows * self._width * ceil_div(n_members, self._width)
        needed = word_bytes + held_bytes * n_rows * n_members + scratch_bytes * min(n_members, self._members_at_once)
        check_memory(f"Searching {n_rows:,} rows for {n_members:,} members", needed, device)

        self._evaluator = SplitEvaluator(problem.criterion, min_side_fraction(problem, n_rows))
        self._tolerance = tolerance(n_rows)
        self._fractions = torch.full((2,), self._tolerance, dtype=torch.float64, device=device)
        self._fractions[1:].fill_(self._evaluator.min_fraction)  # a copy from the host would wait for the stream
        self._barred = None if problem.allowed is None else ~problem.allowed

    def __call__(self, weights: Tensor, classes: Tensor, scale: LogScale | None = None) -> SplitInfo:
        """Search under weights as `pack` takes them."""
        words = pack(weights, classes, self._problem.n_classes, self._width, self._tiling, scale)
        parts = []
        for number, block_words in enumerate(words.split(self._members_at_once // self._width)):
            first = number * self._members_at_once
            members = range(first, min(first + self._members_at_once, len(weights)))
            parts.append(self._search(MemberBlock(block_words, members)))
        return join_splits(parts)

    def _search(self, block: MemberBlock) -> SplitInfo:
        if self._index.categorical is not None:
            return self._search_with_categories(block, self._index.categorical)
        splits, _ = self._search_thresholds(block, set_score=None)
        no_sets = block.words.new_empty((len(block.members), 0), dtype=torch.bool)
        return SplitInfo(splits.where, no_sets, splits.class_weights)

    def _search_thresholds(self, block: MemberBlock, set_score: Tensor | None) -> tuple[ThresholdSplits, Tensor]:
        """Choose among thresholds that tie with or beat the best `set_score` [nodes]. Return the lower score too."""
        numeric = self._index.numeric
        assert numeric is not None
        left = self._left_sums(block, numeric.bins)
        barred = self._barred_features(block, numeric.bins)
        bounds, cutoffs = bound_bins(left, numeric, self._problem, self._fractions, self._tiling, barred)

        scan = BinScan(self._index, left, block.words, self._problem, self._fractions, self._tiling)
        by_bin = scan.lowest(bounds, cutoffs)
        by_feature = by_bin.amin(2)
        by_node = by_feature.amin(1)
        if set_score is not None:
            by_node = by_node.minimum(set_score)
        by_node = self._of_all_ranks(by_node, left)
        return scan.choose(by_node, by_feature, by_bin), by_node

    def _search_with_categories(self, block: MemberBlock, categorical: CategoryBins) -> SplitInfo:
        left = self._left_sums(block, categorical.bins)
        at_ends = left.gather(-1, categorical.end_edges.expand(*left.shape[:2], -1, -1))
        sums = at_ends.diff().transpose(1, 2)  # [nodes, features, classes, categories and then missing]
        scores = best_set_score(self._evaluator, sums)
        barred = self._barred_features(block, categorical.bins)
        if barred is not None:
            scores = scores.masked_fill(barred, torch.inf)

        thresholds = None
        if self._index.numeric is None:
            lowest = self._of_all_ranks(scores.amin(1), left)
        else:
            thresholds, lowest = self._search_thresholds(block, scores.amin(1))
        total = left[:, :, 0, -1]
        slack = total.sum(-1).double() * self._tolerance
        cutoff = lowest + slack

        ties = scores <= cutoff[:, None]
        first = first_true(ties)
        first_sums = sums.gather(1, first[:, None, None, None].expand(-1, 1, *sums.shape[2:]))[:, 0]
        goes_left, on_left = first_set(self._evaluator, first_sums, cutoff, slack)
        splits = SplitInfo(set_split(categorical.bins.features[first], goes_left[:, -1]), goes_left[:, :-1], on_left)
        if thresholds is not None:
            splits = _on_lower_feature(splits, ties.any(1), thresholds)
        return finish_splits(self._problem, splits, total, cutoff)

    def _left_sums(self, block: MemberBlock, bins: BinEdges) -> Tensor:
        return left_sums(block.words, self._index, bins, len(block.members), self._problem.n_classes, self._tiling)

    def _barred_features(self, block: MemberBlock, bins: BinEdges) -> Tensor | None:
        """Say which features of `bins` each node may not split on [nodes, features]."""
        if self._barred is None:
            return None
        return self._barred[block.members.start : block.members.stop].index_select(1, bins.features)

    def _of_all_ranks(self, lowest: Tensor, left: Tensor) -> Tensor:
        if self._problem.allreduce_best is None:
            return lowest
        slack = left[:, :, 0, -1].sum(-1).double() * self._tolerance
        return self._problem.allreduce_best(lowest, slack)


def _on_lower_feature(sets: SplitInfo, has_set: Tensor, thresholds: ThresholdSplits) -> SplitInfo:
    """Return each node's set or threshold, for `finish_splits`. Where it has both, the lower feature wins."""
    threshold_feature = thresholds.where[:, FEATURE]
    is_first = (threshold_feature < 0) | (sets.where[:, FEATURE] < threshold_feature)
    by_set = (has_set & is_first)[:, None]
    return SplitInfo(
        where=torch.where(by_set, sets.where, thresholds.where),
        left_categories=sets.left_categories & by_set,
        class_weights=torch.where(by_set, sets.class_weights, thresholds.left),
    )


class TritonBackend:
    """The fused search. Only the index lives on the device, never the table."""

    name = "triton"

    def __init__(
        self,
        table: Table,
        device: torch.device,
        n_classes: int,
        tiling: Tiling | None = None,
        trusts_trees: Callable[[], bool] = lambda: True,
    ) -> None:
        """`trusts_trees` is asked before the first tree, so that stumps do not wait for those kernels to compile."""
        self.tiling = tiling or Tiling()
        self.budget = DEVICE_BUDGET_BYTES
        self._trusts_trees = trusts_trees

        n_rows, n_features = table.values.shape
        search_bytes = n_rows * (WORD_BYTES + HELD_BYTES + CALLER_BYTES)
        search_bytes += node_bytes(n_rows, table.schema.n_categories.tolist(), n_classes, self.tiling)
        index_bytes = n_rows * n_features * (4 + 9 / self.tiling.bin)
        needed = index_bytes + max(sorting_bytes(table), search_bytes)
        check_memory(f"Searching {n_rows:,} x {n_features:,} values in {n_classes:,} classes", needed, device)

        self.columns = sort_columns(table, device)
        self.index = cut_bins(self.columns, self.tiling.bin)

    def grower(self, params: TreeParams, sample: Sample) -> Grower:
        return self._trees.grower(params, sample)

    @cached_property
    def _trees(self) -> ExactTrees:
        return ExactTrees(self.index, self.tiling, self._trusts_trees())

    def boost(self, problem: Problem, log_weights: Tensor, labels: Tensor) -> TritonWeights:
        search = Search(self.index, problem, len(log_weights), self.tiling, self.budget, HELD_BYTES)
        classes = as_int32_rows(labels.expand_as(log_weights))
        return TritonWeights(search, self.index, self.tiling, log_weights, classes, problem.n_classes)

    def search(self, problem: Problem, weights: Tensor, labels: Tensor) -> SplitInfo:
        search = Search(self.index, problem, len(weights), self.tiling, self.budget, CLASS_BYTES)
        return search(weights.contiguous(), as_int32_rows(labels.expand_as(weights)))
