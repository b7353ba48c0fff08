"""A table as binned trees search it. A binned fit is the exact fit of the table of bin numbers."""

from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.limits import check_memory
from torch_boost.data.schema import Schema
from torch_boost.data.table import Table
from torch_boost.kernels.backends import binned_backend_name, make_backend
from torch_boost.kernels.bins import Bins, CodedTable
from torch_boost.kernels.cpu.trees.engine import TreeEngine
from torch_boost.kernels.cpu.trees.level_search import CpuSteps
from torch_boost.kernels.cpu.trees.row_passes import CpuRows, has_room_for_histograms
from torch_boost.kernels.interface import FEATURE, HIGH_ROW, LOW_ROW, Backend, Criterion
from torch_boost.kernels.levels.binned import (
    BinnedGrowth,
    BinnedProblem,
    Columns,
    NodeSteps,
    RowPasses,
    RowRanks,
    histogram_bytes,
)
from torch_boost.kernels.reference.binned.rows import TorchRows, unsigned, viewed_as_signed
from torch_boost.kernels.reference.binned.steps import TorchSteps
from torch_boost.kernels.trees import Grower, Sample, TreeArrays, TreeParams


class TreeTable(Protocol):
    """What trees are grown on. `Data` itself is the exact one."""

    routes_absent: bool  # whether its Newton trees act on `TreeParams.routes_absent`

    def grower(self, params: TreeParams, sample: Sample) -> Grower:
        """Return a function that grows a tree for each member."""

    def beside(self, where: Tensor) -> Tensor:
        """Return the values on either side of the thresholds [splits, 2] of the splits `where` [splits, 5]."""


class BinCodes:
    """A dense table as a byte for each cell, with no sorted index. With `ranks`, these are this rank's rows."""

    routes_absent = True

    def __init__(self, table: CodedTable, backend: str, ranks: RowRanks | None = None) -> None:
        self.table = table
        self.backend_name = binned_backend_name(backend, table.codes.device)
        self._ranks = ranks

    def like(self, table: CodedTable) -> "BinCodes":
        """Return other columns of the same rows."""
        return BinCodes(table, self.backend_name, self._ranks)

    def grower(self, params: TreeParams, sample: Sample) -> Grower:
        if self.backend_name == "numba" and self._ranks is None:
            return self._cpu_engine.grower(params, sample)
        if params.criterion == Criterion.NEWTON:
            return self._by_levels(params, sample)
        assert self._ranks is None, "ranks share out the rows only of Newton trees"
        grow = self._exact_search.grower(params, sample)
        return lambda: [self._with_bins_for_rows(tree) for tree in grow()]

    def beside(self, where: Tensor) -> Tensor:
        return self.table.bins.beside(where[:, FEATURE], where[:, [LOW_ROW, HIGH_ROW]].double())

    @cached_property
    def _cpu_engine(self) -> TreeEngine:
        return TreeEngine(self.table)

    @cached_property
    def _columns(self) -> Columns:
        return Columns.of(self.table)

    def _by_levels(self, params: TreeParams, sample: Sample) -> Grower:
        n_members, n_rows = sample.weights.shape
        n_bytes = 4 * n_members * n_rows
        n_bytes += histogram_bytes(n_members, params.max_depth, params.max_leaves, self._columns.n_cells)
        check_memory(f"Growing trees on {n_rows:,} rows", n_bytes, self.table.codes.device)

        n_total_rows = n_rows if self._ranks is None else self._ranks.n_rows
        problem = BinnedProblem(self.table, self._columns, params, sample, n_total_rows)
        if self.backend_name == "triton":
            from torch_boost.kernels.cuda.binned.growth import TritonGrowth

            return TritonGrowth(problem, self._ranks)
        return BinnedGrowth(problem, *self._level_steps(problem), self._ranks)

    def _level_steps(self, problem: BinnedProblem) -> tuple[RowPasses, NodeSteps]:
        if self.backend_name == "numba" and has_room_for_histograms(self._cpu_engine.index):
            rows = CpuRows(problem, self._cpu_engine.index)
            return rows, TorchSteps(problem) if problem.params.interactions else CpuSteps(problem, rows)
        return TorchRows(problem), TorchSteps(problem)

    @cached_property
    def _exact_search(self) -> Backend:
        """Trees of classes or of squared error need other sums, so they search the codes as if they were values."""
        codes, n_bins, is_categorical, _ = self.table
        check_memory("Numbering the bins of X", 4 * codes.numel(), codes.device)
        numbers = codes.float().sub_(1)
        numbers.masked_fill_(numbers < 0, torch.nan)
        categories = [
            np.arange(float(count)) if by_set else None for count, by_set in zip(n_bins, is_categorical, strict=True)
        ]
        return make_backend(self.backend_name, Table(numbers.T, Schema(categories)), codes.device, 2)

    def _with_bins_for_rows(self, tree: TreeArrays) -> TreeArrays:
        """Replace the rows on either side of each threshold by their bins."""
        rows = tree.where[:, LOW_ROW : HIGH_ROW + 1]
        codes = unsigned(viewed_as_signed(self.table.codes)[tree.where[:, FEATURE, None], rows])
        rows.copy_(torch.where(rows >= 0, codes - 1, -1))
        return tree


class BinNumbers:
    """Any back end's exact search, on a CPU's sparse table or on a rank's columns, which are `numbered` by `bins`."""

    routes_absent = False

    def __init__(self, numbered: TreeTable, bins: Bins) -> None:
        self._numbered = numbered
        self._bins = bins

    def grower(self, params: TreeParams, sample: Sample) -> Grower:
        return self._numbered.grower(params, sample)

    def beside(self, where: Tensor) -> Tensor:
        return self._bins.beside(where[:, FEATURE], self._numbered.beside(where))
