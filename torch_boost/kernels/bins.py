"""Cutting numeric columns into bins. A binned fit is the exact fit of the table of bin numbers.

A column with at most `max_bins` distinct values gives each its own bin. Any other is *cut*: bin `k` of `B` starts at
the fraction `sin(pi * k / (2 * B))**2` of its rows, since a gain is most sensitive near a column's ends. Tied rows go
to the bin of their middle one, so a tie that would fill two bins is alone. Bins that stay empty are dropped.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.limits import check_memory
from torch_boost.data.sorted import midpoints
from torch_boost.data.sparse import Matrix, SparseMatrix

MAX_BINS = 255  # with the missing values, a code then fits in a byte


@dataclass(frozen=True)
class Bins:
    """The bins of a table's numeric columns. A sparse table has them only for those that are cut."""

    lowest: Tensor  # as in `ColumnBins`, column after column, on the CPU and in the table's type
    highest: Tensor
    first: Tensor  # [features + 1]: each column's first bin
    is_cut: Tensor  # [features]
    zero: Tensor  # [features]: in a sparse table, the bin of 0, from which the others are numbered. Or else 0

    @classmethod
    def joined(cls, parts: Sequence["Bins"]) -> "Bins":
        """Return the bins of several tables' columns, side by side."""
        n_bins = torch.cat([part.first.diff() for part in parts])
        return cls(
            lowest=torch.cat([part.lowest for part in parts]),
            highest=torch.cat([part.highest for part in parts]),
            first=torch.nn.functional.pad(n_bins.cumsum(0), (1, 0)),
            is_cut=torch.cat([part.is_cut for part in parts]),
            zero=torch.cat([part.zero for part in parts]),
        )

    @cached_property
    def _edges(self) -> Tensor:
        return midpoints(self.highest[:-1], self.lowest[1:])

    def edges(self, feature: int) -> Tensor:
        """Return the float64 thresholds between a column's bins. A value's bin is the number of those below it."""
        first, last = self.first[feature : feature + 2].tolist()
        return self._edges[first : max(first, last - 1)]

    def numbered(self, values: Matrix) -> Matrix:
        """Return a table in which each binned column holds its bins' numbers. Missing values stay."""
        features = self.first.diff().nonzero()[:, 0].tolist()
        if not features:
            return values
        if isinstance(values, SparseMatrix):
            csc = values.csr.tocsc()
            for feature in features:
                cells = torch.from_numpy(csc.data[csc.indptr[feature] : csc.indptr[feature + 1]])
                cells.copy_(self._numbers(cells, feature))
            return SparseMatrix(csc.tocsr(), values.device)
        check_memory("Numbering the bins of X", values.numel() * values.element_size(), values.device)
        columns = values.T.clone(memory_format=torch.contiguous_format)
        for feature in features:
            columns[feature] = self._numbers(columns[feature], feature)
        return columns.T

    def _numbers(self, column: Tensor, feature: int) -> Tensor:
        edges = self.edges(feature).to(column.device)
        numbers = torch.searchsorted(edges, column.double()) - int(self.zero[feature])
        return column.where(column.isnan(), numbers.to(column.dtype))

    def beside(self, feature: Tensor, numbers: Tensor) -> Tensor:
        """Turn the bin `numbers` on either side of some thresholds [splits, 2] into values.

        A threshold of a cut column is the edge halfway between its two bins. An unbinned column keeps its entries.
        """
        if not len(self.lowest):
            return numbers.to(self.lowest.dtype)
        device = numbers.device
        first_bins = self.first.to(device)
        first = first_bins[feature]
        is_binned = first_bins[feature + 1] > first
        is_cut = self.is_cut.to(device)[feature]
        bins = numbers.nan_to_num().where(is_binned[:, None], 0).long() + self.zero.to(device)[feature, None]

        middle = bins.sum(1) // 2
        low = (first + torch.where(is_cut, middle, bins[:, 0])).clamp(0, len(self.lowest) - 1)
        high = (first + torch.where(is_cut, middle + 1, bins[:, 1])).clamp(0, len(self.lowest) - 1)
        values = torch.stack([self.highest.to(device)[low], self.lowest.to(device)[high]], 1)
        return values.where(is_binned[:, None], numbers.to(values.dtype))


class CodedTable(NamedTuple):
    """A dense table as binned trees read it. A code is 0 for a missing value, or else its bin's number from 1."""

    codes: Tensor  # [features, rows], on the training device: uint8, or uint16 if a column has over 255 categories
    n_bins: np.ndarray  # [features]. Each category is a bin
    is_categorical: np.ndarray  # [features]
    bins: Bins


def bin_fractions(n_bins: int) -> np.ndarray:
    """Return the fraction of the rows at which each bin starts."""
    return np.sin(np.pi * np.arange(n_bins) / (2 * n_bins)) ** 2
