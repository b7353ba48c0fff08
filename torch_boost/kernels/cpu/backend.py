"""The Numba back end: a table's sorted columns, from which the stump search and the tree engine start."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.limits import check_memory
from torch_boost.data.sorted import SortedColumns, SparseColumns
from torch_boost.data.sparse import SparseMatrix
from torch_boost.data.table import Table
from torch_boost.kernels.cpu.index.bins import BinnedColumns, cut_bins
from torch_boost.kernels.cpu.index.sorting import sort_columns
from torch_boost.kernels.cpu.index.sparse import cut_stored, is_summed, sort_stored, with_codes
from torch_boost.kernels.cpu.runtime.threads import thread_count
from torch_boost.kernels.cpu.stumps.running_sums import RunningSums
from torch_boost.kernels.cpu.stumps.state import FROM_FIXED, FROM_LOGS, allocate
from torch_boost.kernels.cpu.trees.engine import TreeEngine
from torch_boost.kernels.interface import Problem, SplitInfo
from torch_boost.kernels.trees import Grower, Sample, TreeParams

BINS_PER_SQRT = 4.0  # times sqrt(rows): more bins cost more to bound, fewer leave more rows to scan


class NumbaBackend:
    """The exact search by bin sums, bounds and scans."""

    name = "numba"

    def __init__(self, table: Table, device: torch.device, n_classes: int) -> None:
        self._n_classes = n_classes
        self.columns: SortedColumns | SparseColumns
        if isinstance(table.values, SparseMatrix):
            self.columns = sort_stored(table.values, table.schema.n_categories)
        else:
            n_rows, n_features = table.values.shape
            check_memory(f"Indexing {n_rows:,} x {n_features:,} values", n_rows * (6 * n_features + 25))
            self.columns = sort_columns(table)

    def search(self, problem: Problem, weights: Tensor, labels: Tensor) -> SplitInfo:
        splits = self._start(problem, FROM_FIXED, weights, labels).search()
        return SplitInfo(*map(torch.from_numpy, splits))

    def boost(self, problem: Problem, log_weights: Tensor, labels: Tensor) -> RunningSums:
        return self._start(problem, FROM_LOGS, log_weights, labels)

    def grower(self, params: TreeParams, sample: Sample) -> Grower:
        return self._trees.grower(params, sample)

    def _start(self, problem: Problem, task: int, level: Tensor, labels: Tensor) -> RunningSums:
        n_members = len(labels)
        n_threads = thread_count(n_members * self._bins.order.size)
        state = allocate(self._bins, problem, n_members, n_threads)
        state.weights.level[:] = level.numpy()
        state.weights.labels[:] = labels.numpy()
        state.weights.task[:] = task
        return RunningSums(state, problem)

    @cached_property
    def _bins(self) -> BinnedColumns:
        if isinstance(self.columns, SparseColumns):
            bins = cut_stored(self.columns)
            codes = np.where(is_summed(bins), np.arange(len(bins.start)), -1)
            return with_codes(bins, codes, bin_bytes=8 * self._n_classes)

        n_rows = self.columns.order.shape[1]
        wanted = min(BINS_PER_SQRT * n_rows**0.5, 2 * n_rows / self._n_classes)
        return cut_bins(self.columns, wanted)

    @cached_property
    def _trees(self) -> TreeEngine:
        return TreeEngine(self.columns)
