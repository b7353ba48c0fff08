"""Exact trees whose upper levels are searched by histograms, bounds and scans. Those wait for no read of the device.

A histogram costs the same whatever its node's size. So deep levels, whose nodes are many and small, are sorted instead:
they take the reference's steps, with this engine's kernel for the scores.
"""

import triton.language as tl
from torch import Tensor

from torch_boost.kernels.cuda.bins import Index
from torch_boost.kernels.cuda.launch import Tiling, ceil_div, kernel, launch, unravel
from torch_boost.kernels.cuda.records import CHILD, FEATURE, LOW_ROW, MISSING_LEFT, N_INTS, WHERE
from torch_boost.kernels.cuda.tree.criteria import FusedEvaluator
from torch_boost.kernels.cuda.tree.histogram import plan_sums
from torch_boost.kernels.cuda.tree.search import HistogramSearch
from torch_boost.kernels.cuda.tree.statistics import Scales, TreeRows
from torch_boost.kernels.cuda.turns import draw_turns
from torch_boost.kernels.interface import Criterion
from torch_boost.kernels.levels.nodes import NEVER, as_slice, feature_positions
from torch_boost.kernels.reference.tree.growth import SortedGrowth
from torch_boost.kernels.reference.tree.scan import Ordinals
from torch_boost.kernels.trees import Sample, TreeArrays, TreeParams


@kernel
def _route(
    node_of_row: tl.tensor,
    ints: tl.tensor,
    listed: tl.tensor,
    ordinals: tl.tensor,
    missing: tl.tensor,
    max_categories: tl.int64,
    n_rows: tl.int64,
    ROWS: tl.constexpr,
) -> None:
    """Move each row of a node that has a child to its side."""
    tile, member = unravel(tl.program_id(0), (n_rows + ROWS - 1) // ROWS)
    row = tile * ROWS + tl.arange(0, ROWS)
    node = tl.load(node_of_row + member * n_rows + row, mask=row < n_rows, other=-1).to(tl.int64)
    record = ints + node * N_INTS
    where = record + WHERE
    left_child = tl.load(record + CHILD, mask=node >= 0, other=0)
    moves = left_child > 0
    feature = tl.load(where + FEATURE, mask=moves, other=0)
    low_row = tl.load(where + LOW_ROW, mask=moves, other=0)
    ordinal = tl.load(ordinals + feature * n_rows + row, mask=moves, other=0)
    present = ordinal != tl.load(missing + feature)
    by_set = low_row < 0
    highest_left = tl.load(ordinals + feature * n_rows + low_row, mask=moves & ~by_set, other=0)
    in_set = tl.load(listed + node * max_categories + ordinal, mask=moves & present & by_set, other=0)
    as_missing = tl.load(where + MISSING_LEFT, mask=moves, other=0) == in_set
    goes_right = tl.where(present & ~by_set, ordinal > highest_left, as_missing)
    tl.debug_barrier()  # the compiler may have several threads load one row's node
    tl.store(node_of_row + member * n_rows + row, left_child + goes_right.to(tl.int64), mask=moves)


class BoundedGrowth(SortedGrowth):
    """The first `n_levels` have histograms or, under a limit on the leaves, all nodes."""

    evaluator_type = FusedEvaluator

    def __init__(
        self, index: Index, ordinals: Ordinals, params: TreeParams, sample: Sample, tiling: Tiling, n_levels: int
    ) -> None:
        super().__init__(ordinals, params, sample, max(index.columns.n_categories))
        self._index = index
        self._tiling = tiling
        self._positions = feature_positions(sample.features, len(ordinals.of_row))
        self._ends_by_sorting = n_levels < params.max_depth and not params.max_leaves
        self.unread_levels = n_levels - 1 if self._ends_by_sorting else n_levels

    def check_memory(self) -> None:
        """The engine has chosen a batch that fits."""

    def plant(self) -> None:
        self._depth = 0
        self._is_sorting = False
        self._scales: Scales | None = None
        self._rows = TreeRows(self.params, self.sample, self._tiling)
        self._search = HistogramSearch(self._index, self._rows, self._tiling)

    def weigh(self, new: range) -> None:
        if self._is_sorting:
            super().weigh(new)
            return
        # Siblings that keep their parent's scales can subtract. Under squared error each node has its own gradients.
        params = self.params
        may_inherit = params.criterion != Criterion.SQUARED_ERROR and not params.max_leaves
        parents = self._scales if may_inherit and self._depth < params.max_depth else None
        limits = self.nodes.limits[as_slice(new)].T
        weighed, self._scales, self._inherits, self._n_rows = self._rows.weigh(new.start, limits, parents)
        self.record(new, weighed)

    def search(self, new: range) -> None:
        if self._is_sorting:
            super().search(new)
            return
        nodes = self.nodes
        numbers = nodes.numbers(new)
        is_searched = self.may_split(new)
        evaluator = self.evaluator(numbers, self._weighed)
        assert isinstance(evaluator, FusedEvaluator)
        turns = draw_turns(nodes, new, self._positions, self.sample.features.shape[1], self.params.n_drawn)
        turns = turns.where(is_searched[:, None] & evaluator.usable(), NEVER)

        plan = plan_sums(new.start, is_searched, self._inherits, self._n_rows)
        score, where, listed = self._search(plan, nodes.member[numbers], evaluator, turns)
        self.write_splits(numbers, evaluator, score, where)
        nodes.listed[as_slice(new)] = listed

    def split(self, parents: Tensor, new: range) -> None:
        if self._ends_by_sorting and self._depth == self.unread_levels:
            self._start_sorting(range(new.start))
        self._depth += 1
        if self._is_sorting:
            super().split(parents, new)
            return

        nodes = self.nodes
        nodes.open_children(parents, new)
        n_members, n_rows = self._rows.node.shape
        tile = self._tiling.block // 4
        tables = (nodes.ints, nodes.listed, self.ordinals.of_row, self.ordinals.missing, nodes.listed.shape[1])
        launch(_route, n_members * ceil_div(n_rows, tile), self._rows.node, *tables, n_rows, ROWS=tile)

    def _start_sorting(self, searched: range) -> None:
        """Hand the rows, and the sets of the nodes that have been `searched`, to the reference's steps."""
        member, row = (self._rows.node >= 0).nonzero().unbind(1)
        self.take_rows(member, row, self._rows.node[member, row].long(), self.nodes.listed_sets(searched))
        self._is_sorting = True
        del self._rows, self._search  # with the histograms

    def trees(self) -> list[TreeArrays]:
        if self._is_sorting:
            return super().trees()
        nodes = self.nodes
        order, index_in_tree = nodes.level_order()
        node_of_row = index_in_tree[self._rows.node.clamp(min=0)]  # an absent row gets a root's, which is 0
        del self._rows, self._search
        return nodes.trees(order, nodes.listed_sets(range(len(nodes))), node_of_row)
