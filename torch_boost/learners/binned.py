"""A table as binned trees search it. A binned fit is the exact fit of the table of bin numbers."""

from typing import Protocol

from torch import Tensor

from torch_boost.kernels.bins import Bins, CodedTable
from torch_boost.kernels.cpu.trees.engine import TreeEngine
from torch_boost.kernels.interface import FEATURE, HIGH_ROW, LOW_ROW
from torch_boost.kernels.trees import Grower, Sample, TreeParams


class TreeTable(Protocol):
    """What trees are grown on. `Data` itself is the exact one."""

    routes_absent: bool  # whether it acts on `TreeParams.routes_absent`

    def grower(self, params: TreeParams, sample: Sample) -> Grower:
        """Return a function that grows a tree for each member."""

    def beside(self, where: Tensor) -> Tensor:
        """Return the values on either side of the thresholds [splits, 2] of the splits `where` [splits, 5]."""


class BinCodes:
    """The CPU engine's own form of a dense table: a byte for each cell, and no sorted index."""

    routes_absent = True

    def __init__(self, table: CodedTable) -> None:
        self.table = table
        self._engine = TreeEngine(table)

    def grower(self, params: TreeParams, sample: Sample) -> Grower:
        return self._engine.grower(params, sample)

    def beside(self, where: Tensor) -> Tensor:
        return self.table.bins.beside(where[:, FEATURE], where[:, [LOW_ROW, HIGH_ROW]].double())


class BinNumbers:
    """Any back end's exact search, on a table that is `numbered` by `bins`."""

    routes_absent = False

    def __init__(self, numbered: TreeTable, bins: Bins) -> None:
        self._numbered = numbered
        self._bins = bins

    def grower(self, params: TreeParams, sample: Sample) -> Grower:
        return self._numbered.grower(params, sample)

    def beside(self, where: Tensor) -> Tensor:
        return self._bins.beside(where[:, FEATURE], self._numbered.beside(where))
