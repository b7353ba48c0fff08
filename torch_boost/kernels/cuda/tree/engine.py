"""The exact engine's memory, and which levels it searches by histograms."""

from torch_boost.data.limits import check_memory, free_bytes
from torch_boost.kernels.cuda.bins import Index
from torch_boost.kernels.cuda.launch import Tiling
from torch_boost.kernels.cuda.tree.growth import BoundedGrowth
from torch_boost.kernels.reference.tree.growth import SortedGrowth, row_bytes
from torch_boost.kernels.reference.tree.scan import find_ordinals
from torch_boost.kernels.trees import Grower, Sample, TreeParams

BUDGET_BYTES = 2**34  # for the members that grow at once
ROW_BYTES = 64  # of a member: its node, record, target and leaf, and their temporaries
HISTOGRAM_BYTES = 24  # what a member's level may take for each cell of the table
MIN_HISTOGRAM_BYTES = 2**26  # and in any case


def node_bytes(index: Index, n_classes: int) -> int:
    """Return what searching a node takes: its bins' sums, their running sums, half of its parent's, and scores."""
    lanes = 8 * ((n_classes or 2) + 2)
    n_bytes = 64 * len(index.columns.order)
    n_edges = sum(kind.bins.edges.numel() for kind in (index.numeric, index.categorical) if kind is not None)
    n_bytes += n_edges * (lanes * 5 // 2 + 16)
    return n_bytes + (index.categorical.ends.numel() * (6 * lanes + 64) if index.categorical else 0)


class ExactTrees:
    """Grows exact trees on one table. Unless the kernels are `trusted`, it does so in plain torch."""

    def __init__(self, index: Index, tiling: Tiling, trusted: bool) -> None:
        n_features, n_rows = index.columns.order.shape
        self._device = index.columns.order.device
        check_memory(
            f"Indexing {n_rows:,} x {n_features:,} values for trees", n_rows * (8 * n_features + 32), self._device
        )
        self._ordinals = find_ordinals(index.columns)
        self._index = index
        self._tiling = tiling
        self._trusted = trusted

    def grower(self, params: TreeParams, sample: Sample) -> Grower:
        """Return a function that grows as many members at a time as fit the budget."""
        if not self._trusted:
            return SortedGrowth(self._ordinals, params, sample)
        n_levels = self.count_levels(params)
        n_at_once = self._count_at_once(params, sample.weights.shape[1], n_levels)
        batches = zip(*(field.split(n_at_once) for field in sample), strict=True)
        growths = [
            BoundedGrowth(self._index, self._ordinals, params, Sample(*fields), self._tiling, n_levels)
            for fields in batches
        ]
        return lambda: [tree for growth in growths for tree in growth()]

    def count_levels(self, params: TreeParams) -> int:
        """Return how many levels have histograms. Neither the batch nor the free memory changes that, or any bit."""
        allowed = max(MIN_HISTOGRAM_BYTES, HISTOGRAM_BYTES * self._ordinals.of_row.numel())
        n_nodes = max(1, allowed // node_bytes(self._index, params.n_classes))
        return min(params.max_depth, self._tiling.levels, n_nodes.bit_length())

    def _count_at_once(self, params: TreeParams, n_rows: int, n_levels: int) -> int:
        """Return how many members fit the budget, and refuse a tree that does not fit the device."""
        n_nodes = 2 if params.max_leaves else 2 ** (n_levels - 1)
        needed = n_rows * ROW_BYTES + n_nodes * node_bytes(self._index, params.n_classes)
        if n_levels < params.max_depth and not params.max_leaves:
            needed = max(needed, n_rows * row_bytes(params.n_classes))
        way_out = "Use fewer rows or columns, a lower max_depth, or a device with more memory."
        check_memory(f"Growing a tree on {n_rows:,} rows", needed, self._device, way_out)
        return max(1, int(min(BUDGET_BYTES, free_bytes(self._device) / 2) // needed))
