"""Refusing a binned fit that is too large for its device, before any of it is allocated there."""

import math

from torch_boost.data.limits import check_memory
from torch_boost.ensembles.target_statistics.table import MAX_PLAIN_CATEGORIES, OUTPUTS_AT_ONCE
from torch_boost.kernels.bins import MAX_BINS
from torch_boost.kernels.levels.binned import histogram_bytes
from torch_boost.learners.data import Data
from torch_boost.learners.tree import TreeLearner

ROW_BYTES = 40  # of each tree of a round: the target, raw score, two derivatives, node and count


def check_device_memory(
    learner: TreeLearner, data: Data, n_members: int, n_outputs: int, target_statistics: bool
) -> None:
    """Raise a `MemoryError` with the whole estimate."""
    if data.device.type == "cpu" or learner.max_bins is None:
        return
    n_categories = data.schema.n_categories
    n_trees = n_members * n_outputs
    n_cells = int(n_categories.sum() + (n_categories == 0).sum() * int(learner.max_bins)) + data.n_features
    max_depth = min(int(learner.max_depth or data.n_rows), data.n_rows)

    row_bytes = ROW_BYTES * n_trees
    if not data.has_codes(learner.max_bins):
        row_bytes += data.n_features * (2 if n_categories.max() > MAX_BINS else 1)
    if target_statistics:
        row_bytes += n_members * _statistics_row_bytes(data, n_outputs)

    n_bytes = data.n_rows * row_bytes
    n_bytes += histogram_bytes(n_trees, max_depth, int(learner.max_leaf_nodes or 0), n_cells)
    way_out = "Use fewer rows or columns, a device with more memory, or several with distributed=True."
    check_memory(f"Boosting {data.n_rows:,} x {data.n_features:,} values", n_bytes, data.device, way_out)


def _statistics_row_bytes(data: Data, n_outputs: int) -> int:
    """Each few outputs of a member have a copy of the codes with their statistics, which are also kept apart."""
    n_columns = int((data.schema.n_categories > MAX_PLAIN_CATEGORIES).sum())
    if not n_columns:
        return 0
    n_tables = math.ceil(n_outputs / OUTPUTS_AT_ONCE)
    n_statistics = n_columns * (n_outputs + n_tables)  # a mean for each output, and a count in each table
    return n_tables * data.n_features + 2 * n_statistics
