"""Refusing a binned fit that is too large for its device, before any of it is allocated there."""

from torch_boost.data.limits import check_memory
from torch_boost.kernels.bins import MAX_BINS
from torch_boost.kernels.levels.binned import histogram_bytes
from torch_boost.learners.data import Data
from torch_boost.learners.tree import TreeLearner

ROW_BYTES = 40  # of each tree of a round: the target, raw score, two derivatives, node and count


def check_device_memory(learner: TreeLearner, data: Data, n_trees: int) -> None:
    """Raise a `MemoryError` with the whole estimate, for rounds of `n_trees`."""
    if data.device.type == "cpu" or learner.max_bins is None:
        return
    n_categories = data.schema.n_categories
    code_bytes = 0 if data.has_codes(learner.max_bins) else 1 + (n_categories.max() > MAX_BINS)
    n_cells = int(n_categories.sum() + (n_categories == 0).sum() * int(learner.max_bins)) + data.n_features
    max_depth = min(int(learner.max_depth or data.n_rows), data.n_rows)

    n_bytes = data.n_rows * (int(code_bytes) * data.n_features + ROW_BYTES * n_trees)
    n_bytes += histogram_bytes(n_trees, max_depth, int(learner.max_leaf_nodes or 0), n_cells)
    way_out = "Use fewer rows or columns, a device with more memory, or several with distributed=True."
    check_memory(f"Boosting {data.n_rows:,} x {data.n_features:,} values", n_bytes, data.device, way_out)
