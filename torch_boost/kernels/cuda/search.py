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
from torch_boost.kernels.cuda.packing import as_int32_rows, pack
from torch_boost.kernels.cuda.scan import BinScan, ThresholdSplits
from torch_boost.kernels.cuda.scores import bound_bins
from torch_boost.kernels.cuda.tree.engine import TritonTreeBuilder
from torch_boost.kernels.cuda.weights import HELD_BYTES, TritonWeights
from torch_boost.kernels.interface import FEATURE, Problem, SplitInfo, least_share, tolerance
from torch_boost.kernels.reference.scores import SplitEvaluator, best_set_score, first_set, first_true
from torch_boost.kernels.reference.search import BYTES_PER_SUM, DEVICE_BUDGET_BYTES, set_split, settle
from torch_boost.kernels.reference.tree.grow import TreeBuilder
from torch_boost.kernels.trees import Grower, Sample, TreeParams

WORD_BYTES = 16  # per row and member
CALLER_BYTES = 24  # per row: the labels and weights that a fit starts from


class MemberBlock(NamedTuple):
    """The members that are searched at once."""

    words: Tensor  # as `pack` returns them, perhaps with spare lanes
    members: range


def node_bytes(n_rows: int, n_categories: list[int], n_classes: int, tiling: Tiling) -> int:
    """Return the scratch memory that searching one node takes."""
    n_edges = ceil_div(n_rows, tiling.bin) + 2
    n_sets = sum(map(bool, n_categories))
    by_category = n_sets * (max(n_categories) + 2) * n_classes * (BYTES_PER_SUM + 16)
    return 8 * len(n_categories) * n_edges * (n_classes + 2) + by_category


def member_width(n_members: int, n_classes: int) -> int:
    """Return how many members share a gather: one, a 32-byte sector's worth, or a 128-byte line's."""
    if n_members <= 2:
        return 1
    return 16 if n_members > 12 and n_classes <= 8 else 4  # a wider block leaves registers for fewer sums


class Search:
    """A search of one size, which may be run many times. Members are taken as many at a time as fit the `budget`."""

    def __init__(self, index: Index, problem: Problem, n_members: int, tiling: Tiling, budget: int, held: int) -> None:
        """Refuse a search that does not fit beside `held` more bytes per row and member."""
        self.index = index
        self.problem = problem
        self.tiling = tiling
        n_rows = index.columns.order.shape[1]
        device = index.columns.order.device
        scratch = node_bytes(n_rows, index.columns.n_categories, problem.n_classes, tiling)
        self._width = tiling.width or member_width(min(n_members, budget // scratch), self.problem.n_classes)
        self._step = self._width * max(1, budget // (scratch * self._width))
        if problem.allreduce_best is not None:  # all ranks must take the same steps, whatever their number of columns
            self._width = self._step = 1
        words = WORD_BYTES * n_rows * self._width * ceil_div(n_members, self._width)
        needed = words + held * n_rows * n_members + scratch * min(n_members, self._step)
        check_memory(f"Searching {n_rows:,} rows for {n_members:,} members", needed, device)

        self._evaluator = SplitEvaluator(problem.criterion, least_share(problem, n_rows))
        self._tolerance = tolerance(n_rows)
        self._shares = torch.full((2,), self._tolerance, dtype=torch.float64, device=device)
        self._shares[1:].fill_(self._evaluator.least_share)  # a copy from the host would wait for the stream
        self._barred = None if problem.allowed is None else ~problem.allowed

    def __call__(self, weights: Tensor, classes: Tensor, scale: tuple[Tensor, Tensor] | None = None) -> SplitInfo:
        """Search under weights as `pack` takes them."""
        words = pack(weights, classes, self.problem.n_classes, self._width, self.tiling, scale)
        members = range(len(weights))
        blocks = words.split(self._step // self._width)
        found = [
            self._search(MemberBlock(own, members[first : first + self._step]))
            for first, own in zip(members[:: self._step], blocks, strict=True)
        ]
        return found[0] if len(found) == 1 else SplitInfo(*map(torch.cat, zip(*found, strict=True)))

    def _left_sums(self, part: MemberBlock, bins: BinEdges) -> Tensor:
        return left_sums(part.words, self.index, bins, len(part.members), self.problem.n_classes, self.tiling)

    def _barred_features(self, part: MemberBlock, bins: BinEdges) -> Tensor | None:
        """Say which features of `bins` each node may not split on [nodes, features]."""
        if self._barred is None:
            return None
        return self._barred[part.members.start : part.members.stop].index_select(1, bins.features)

    def _search(self, part: MemberBlock) -> SplitInfo:
        if (categorical := self.index.categorical) is not None:
            return self._search_with_categories(part, categorical)
        choice = self._thresholds(part, None)[0]
        no_sets = part.words.new_empty((len(choice.where), 0), dtype=torch.bool)
        return SplitInfo(choice.where, no_sets, choice.class_weights)

    def _thresholds(self, part: MemberBlock, set_score: Tensor | None) -> tuple[ThresholdSplits, Tensor]:
        """Choose among thresholds that tie with or beat the best `set_score` [nodes]. Return the lower score too."""
        numeric = self.index.numeric
        assert numeric is not None
        left = self._left_sums(part, numeric.bins)
        barred = self._barred_features(part, numeric.bins)
        scan = BinScan(self.index, left, part.words, self.problem, self._shares, self.tiling)
        by_bin = scan.lowest(*bound_bins(left, numeric, self.problem, self._shares, self.tiling, barred))
        by_feature = by_bin.amin(2)
        by_node = by_feature.amin(1) if set_score is None else by_feature.amin(1).minimum(set_score)
        by_node = self._of_all_ranks(by_node, left)
        return scan.choose(by_node, by_feature, by_bin), by_node

    def _of_all_ranks(self, lowest: Tensor, left: Tensor) -> Tensor:
        if self.problem.allreduce_best is None:
            return lowest
        return self.problem.allreduce_best(lowest, left[:, :, 0, -1].sum(-1).double() * self._tolerance)

    def _search_with_categories(self, part: MemberBlock, categorical: CategoryBins) -> SplitInfo:
        left = self._left_sums(part, categorical.bins)
        sums = left.gather(-1, categorical.end_edges.expand(*left.shape[:2], -1, -1)).diff().transpose(1, 2)
        scores = best_set_score(self._evaluator, sums)
        total = left[:, :, 0, -1]
        if (barred := self._barred_features(part, categorical.bins)) is not None:
            scores = scores.masked_fill(barred, torch.inf)
        choice = None
        lowest = scores.amin(1)
        if self.index.numeric is not None:
            choice, lowest = self._thresholds(part, lowest)
        else:
            lowest = self._of_all_ranks(lowest, left)

        slack = total.sum(-1).double() * self._tolerance
        cutoff = lowest + slack
        good = scores <= cutoff[:, None]
        first = first_true(good)
        own = sums.gather(1, first[:, None, None, None].expand(-1, 1, *sums.shape[2:]))[:, 0]
        goes_left, on_left = first_set(self._evaluator, own, cutoff, slack)
        where = set_split(categorical.bins.features[first], goes_left[:, -1])
        if choice is not None:
            other = choice.where[:, FEATURE]
            by_set = (good.any(1) & ((other < 0) | (where[:, FEATURE] < other)))[:, None]
            where = where.where(by_set, choice.where)
            on_left = on_left.where(by_set, choice.left)
            goes_left = goes_left & by_set
        return settle(self.problem, SplitInfo(where, goes_left[:, :-1], on_left), total, cutoff)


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
        searching = n_rows * (WORD_BYTES + HELD_BYTES + CALLER_BYTES)
        searching += node_bytes(n_rows, table.schema.n_categories.tolist(), n_classes, self.tiling)
        index = n_rows * n_features * (4 + 9 / self.tiling.bin)
        needed = index + max(sorting_bytes(table), searching)
        check_memory(f"Searching {n_rows:,} x {n_features:,} values in {n_classes:,} classes", needed, device)
        self.columns = sort_columns(table, device)
        self.index = cut_bins(self.columns, self.tiling.bin)

    def grower(self, params: TreeParams, sample: Sample) -> Grower:
        return self._trees.grower(params, sample)

    @cached_property
    def _trees(self) -> TreeBuilder:
        return TritonTreeBuilder(self.index, self.tiling) if self._trusts_trees() else TreeBuilder(self.columns)

    def boost(self, problem: Problem, log_weights: Tensor, classes: Tensor) -> TritonWeights:
        search = Search(self.index, problem, len(log_weights), self.tiling, self.budget, HELD_BYTES)
        return TritonWeights(search, log_weights, as_int32_rows(classes.expand_as(log_weights)))

    def search(self, problem: Problem, weights: Tensor, classes: Tensor) -> SplitInfo:
        search = Search(self.index, problem, len(weights), self.tiling, self.budget, held=4)
        return search(weights.contiguous(), as_int32_rows(classes.expand_as(weights)))
