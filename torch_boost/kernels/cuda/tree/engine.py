"""The engine's memory, and which levels it searches by histograms.

A histogram costs the same whatever its node's size. So deep levels, whose nodes are many and small, are sorted instead:
they take the reference's steps, with this engine's kernel for the scores. Those steps read sizes back from the device.
"""

from functools import cache

from torch_boost.data.limits import check_memory, free_bytes
from torch_boost.kernels.cuda.bins import Index
from torch_boost.kernels.cuda.launch import Tiling
from torch_boost.kernels.cuda.tree.criteria import FusedEvaluator
from torch_boost.kernels.cuda.tree.grow import Growth
from torch_boost.kernels.reference.tree.constraints import Constraints
from torch_boost.kernels.reference.tree.grow import TreeBuilder, row_bytes
from torch_boost.kernels.trees import Sample, TreeArrays, TreeParams

BUDGET_BYTES = 2**34  # for the members that grow at once
ROW_BYTES = 64  # of a member: its node, record, target and leaf, and their temporaries
HISTOGRAM_BYTES, LEAST_HISTOGRAM_BYTES = 24, 2**26  # what a member's level may take for each cell, and in any case


def node_bytes(index: Index, n_classes: int) -> int:
    """Return what searching a node takes: its bins' sums, their running sums, half of its parent's, and scores."""
    lanes = 8 * ((n_classes or 2) + 2)
    n_bytes = 64 * len(index.columns.order)
    n_edges = sum(kind.bins.edges.numel() for kind in (index.numeric, index.categorical) if kind is not None)
    n_bytes += n_edges * (lanes * 5 // 2 + 16)
    return n_bytes + (index.categorical.ends.numel() * (6 * lanes + 64) if index.categorical else 0)


class TritonTreeBuilder(TreeBuilder):
    """Grows trees on one table."""

    evaluator_type = FusedEvaluator

    def __init__(self, index: Index, tiling: Tiling) -> None:
        n_features, n_rows = index.columns.order.shape
        self._device = index.columns.order.device
        self.tiling = tiling
        self.budget = BUDGET_BYTES
        check_memory(
            f"Indexing {n_rows:,} x {n_features:,} values for trees", n_rows * (8 * n_features + 32), self._device
        )
        super().__init__(index.columns)
        self._index = index
        self._constraints = cache(Constraints)  # whose copy to the device would wait for the stream in every round

    def grow(self, params: TreeParams, sample: Sample) -> list[TreeArrays]:
        """Grow one tree per member, as many at a time as fit the budget. The trees may end in spare nodes."""
        (n_members, n_rows) = sample.weights.shape
        n_levels = self.count_levels(params)
        n_nodes = 2 if params.max_leaves else 2 ** (n_levels - 1)
        needed = n_rows * ROW_BYTES + n_nodes * node_bytes(self._index, params.n_classes)
        if n_levels < params.max_depth and not params.max_leaves:
            needed = max(needed, n_rows * row_bytes(params.n_classes))
        way_out = "Use fewer rows or columns, a lower max_depth, or a device with more memory."
        check_memory(f"Growing a tree on {n_rows:,} rows", needed, self._device, way_out)
        step = 1 if n_members == 1 else max(1, int(min(self.budget, free_bytes(self._device) / 2) // needed))
        batches = zip(*(part.split(step) for part in sample), strict=True)
        return [tree for parts in batches for tree in self._grow(params, Sample(*parts), n_levels)]

    def count_levels(self, params: TreeParams) -> int:
        """Return how many levels have histograms. Neither the batch nor the free memory changes that, or any bit."""
        allowed = max(LEAST_HISTOGRAM_BYTES, HISTOGRAM_BYTES * self.ordinals.of_row.numel())
        n_nodes = max(1, allowed // node_bytes(self._index, params.n_classes))
        return min(params.max_depth, self.tiling.levels, n_nodes.bit_length())

    def _grow(self, params: TreeParams, sample: Sample, n_levels: int) -> list[TreeArrays]:
        constraints = self._constraints(params, self._device)
        growth = Growth(self._index, self.ordinals, params, sample, constraints, self.tiling)
        if params.max_leaves:
            growth.add_leaves(min(params.max_leaves, 2 ** min(params.max_depth, 62)) - 1)
        elif n_levels == params.max_depth:
            growth.add_levels(n_levels)
        else:
            growth.add_levels(n_levels - 1)
            unfinished = growth.unfinished()
            del growth  # with its histograms
            return self.finish(params, sample, constraints, *unfinished)
        return growth.trees()
