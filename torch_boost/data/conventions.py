"""How the library that trained an imported model reads a table, where that differs from how we do."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from torch_boost.data.limits import check_memory
from torch_boost.data.sparse import BLOCK_CELLS, Matrix, SparseMatrix, flat_indices, is_sparse

XGBOOST = "XGBoost"
LIGHTGBM = "LightGBM"
LIGHTGBM_ZERO = float(np.float32(1e-35))  # LightGBM takes any number up to this size for zero


@dataclass(frozen=True)
class Conventions:
    """XGBoost reads an absent cell of a sparse table as missing. LightGBM writes a name's spaces as underscores."""

    library: str
    missing: float | None = None  # the number that stands for a missing value in a numeric column, beside NaN

    def __post_init__(self) -> None:
        """Validate the fields, which may come from a file."""
        if self.library not in (XGBOOST, LIGHTGBM) or not isinstance(self.missing, float | None):
            raise ValueError("the library that the model was imported from is not known")

    def spelled(self, names: Sequence[object]) -> list[str]:
        """Return columns' names as the library stores them."""
        if self.library == LIGHTGBM:
            return [str(name).replace(" ", "_") for name in names]
        return [" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in names]

    def adds_missing(self, given: Any) -> bool:
        """Say whether the library may see missing values in a table that has no NaN."""
        return self.missing is not None or self._reads_absent_as_missing(given)

    def _reads_absent_as_missing(self, given: Any) -> bool:
        return self.library == XGBOOST and is_sparse(given) and not isinstance(given, pd.DataFrame)  # dense, to it

    def with_missing(self, values: Matrix, given: Any, categorical: Collection[int]) -> Matrix:
        """Return `values`, which encode the `given` table, with NaN wherever the library sees a missing value."""
        if isinstance(values, Tensor) and self.missing is None:
            return values

        is_numeric = np.ones(values.shape[1], bool)
        is_numeric[list(categorical)] = False
        if isinstance(values, Tensor):
            is_missing = self._is_missing(values) & torch.from_numpy(is_numeric).to(values.device)
            return values.masked_fill(is_missing, torch.nan)

        csr = values.csr
        if self.missing is not None:
            is_missing = self._is_missing(values.data) & torch.from_numpy(is_numeric[csr.indices])
            cells = values.data.masked_fill(is_missing, torch.nan).numpy()
            csr = sparse.csr_array((cells, csr.indices, csr.indptr), csr.shape)

        if self._reads_absent_as_missing(given):
            return FilledSparseMatrix(csr, values.device, fill=np.full(csr.shape[1], np.nan))
        if self.missing == 0:
            return FilledSparseMatrix(csr, values.device, fill=np.where(is_numeric, np.nan, 0.0))
        return replace(values, csr=csr)

    def _is_missing(self, values: Tensor) -> Tensor:
        if self.library == LIGHTGBM:
            return values.abs() <= LIGHTGBM_ZERO
        return values.float() == float(np.float32(self.missing))


@dataclass(frozen=True, eq=False)
class FilledSparseMatrix(SparseMatrix):
    """A sparse table whose absent cells need not be 0. Trees predict from it, but are trained on its dense form."""

    fill: np.ndarray = field(kw_only=True)  # [columns]: the value of an absent cell

    def dense(self, rows: slice | Tensor | None = None, columns: Tensor | None = None) -> Tensor:
        part = self if rows is None else self[rows]
        assert isinstance(part, FilledSparseMatrix)
        if columns is not None:
            part = part._of_columns(columns)

        csr = part.csr
        check_memory("A dense copy of the sparse X", csr.dtype.itemsize * csr.shape[0] * csr.shape[1])
        cells = np.tile(part.fill.astype(csr.dtype), (csr.shape[0], 1))
        cells.put(flat_indices(csr.indptr, csr.indices, csr.shape[1]), csr.data)
        return torch.from_numpy(cells).to(self.device)

    def blocks(self, columns: Tensor) -> Iterator[Tensor]:
        narrow = self._of_columns(columns)
        step = max(1, BLOCK_CELLS // len(columns))
        for first in range(0, max(1, len(self)), step):
            yield narrow.dense(slice(first, first + step))

    def _of_columns(self, columns: Tensor) -> "FilledSparseMatrix":
        positions = columns.cpu().numpy()
        return replace(self, csr=self.csr[:, positions], fill=self.fill[positions])


def for_training(values: Matrix) -> Matrix:
    """Return a table that the tree engines can read. To them, an absent cell is always 0."""
    return values.dense() if isinstance(values, FilledSparseMatrix) else values
