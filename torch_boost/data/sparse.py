"""A table that holds only its stored cells. An absent cell is 0, and a stored NaN is missing.

A stored zero is 0 too, and a cell that is stored twice is the sum. In a categorical column, an absent cell is the
category 0. CSR of float32 or float64, with sorted indices and no duplicates, is used without a copy; any other form is
converted to that. `module_` takes sparse tensors too, unless it is compiled or exported, and passes them no gradient.

Some work makes a part of the table dense, and is refused with an estimate if that would not fit in memory:

- Networks and a blend's gate: a block of rows.
- Predicting with trees: a block of the features that they split on.
- Fitting on a GPU or with `backend="torch"`: a few columns, but the sorted index is as large as a dense table's.
- A categorical column, while its categories are read.
- The default final estimator of a `StackingRegressor` with `passthrough=True`: a square whose side is the rows or the
  columns, whichever are fewer.

The model is that of the dense table up to rounding, which hundreds of AdaBoost rounds at a `learning_rate` above 1 can
magnify into other splits.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, overload

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import embedding_bag

from torch_boost.data.columns import FLOAT64_INTEGERS, exact_floats, shared_tensor
from torch_boost.data.limits import check_memory
from torch_boost.data.sparse_checks import check_scipy, check_torch

BLOCK_CELLS = 2**22  # made dense at once
_LAYOUTS = (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc)


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """Rows of float32 or float64, each with ascending, distinct columns. Some stored cells may be zero.

    The cells stay on the host, where they may be the caller's memory, so they are never written.
    """

    csr: sparse.csr_array
    device: torch.device = torch.device("cpu")  # noqa: RUF009 - where dense parts are put
    ndim = 2

    @classmethod
    def of(cls, X: Any) -> "SparseMatrix":
        """Return a matrix that `is_sparse`, or a dense one of numbers, with the values of its dense form."""
        source = as_csr(X)
        csr = sparse.csr_array((source.data, source.indices, source.indptr), source.shape)  # ours, over the same arrays
        if not csr.has_canonical_format:
            csr = csr.copy()
            csr.sum_duplicates()
        csr.data = np.ascontiguousarray(_exact_cells(csr))
        return cls(csr, X.device) if isinstance(X, Tensor) else cls(csr)

    @cached_property
    def indptr(self) -> Tensor:
        """Where each row's cells begin, and the last one's end [rows + 1], int64."""
        return shared_tensor(np.ascontiguousarray(self.csr.indptr, np.int64))

    @cached_property
    def indices(self) -> Tensor:
        """Each stored cell's column, int32."""
        return shared_tensor(np.ascontiguousarray(self.csr.indices, np.int32))

    @cached_property
    def data(self) -> Tensor:
        """Each stored cell's value."""
        return shared_tensor(self.csr.data)

    @property
    def shape(self) -> tuple[int, int]:
        return self.csr.shape

    @property
    def dtype(self) -> torch.dtype:
        return self.data.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the cached tensors, which would be copies of `csr`."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @overload
    def __getitem__(self, index: slice | np.ndarray | Tensor) -> "SparseMatrix": ...
    @overload
    def __getitem__(self, index: tuple[Tensor, Tensor]) -> Tensor: ...
    def __getitem__(self, index: Any) -> Any:
        """Return some rows or, as a tensor does, the cells at `[rows, columns]`."""
        if isinstance(index, tuple):
            return self.at(*index)
        if isinstance(index, Tensor):
            index = index.cpu().numpy()
        return replace(self, csr=self.csr[index])

    def to(self, device: torch.device) -> "SparseMatrix":
        """Return the same cells, whose dense parts go to `device`."""
        return self if device == self.device else replace(self, device=device)

    def double(self) -> "SparseMatrix":
        """Return the same values as float64."""
        return replace(self, csr=self.csr.astype(np.float64, copy=False))

    def at(self, rows: Tensor, columns: Tensor) -> Tensor:
        """Return the cell in each of `rows` and the matching one of `columns`."""
        rows, columns = torch.broadcast_tensors(rows.cpu(), columns.cpu())
        if rows.numel() == 0:
            return torch.empty(rows.shape, dtype=self.dtype, device=self.device)
        cells = self.csr[rows.numpy().flatten(), columns.numpy().flatten()]
        return shared_tensor(cells).view(rows.shape).to(self.device)

    def dense(self, rows: slice | Tensor | None = None, columns: Tensor | None = None) -> Tensor:
        """Return all or some `rows` of all or some `columns`, as a tensor on the device."""
        csr = self.csr if rows is None else self[rows].csr
        if columns is not None:
            csr = csr[:, columns.cpu().numpy()]
        return torch.from_numpy(to_array(csr)).to(self.device)

    def times(self, right: Tensor) -> Tensor:
        """Return the matrix product with `right` [columns, outputs], through which gradients pass."""
        columns = self.indices.long().to(right.device)
        row_starts = self.indptr[:-1].to(right.device)
        cells = self.data.to(right.device)
        return embedding_bag(columns, right.contiguous(), row_starts, mode="sum", per_sample_weights=cells)

    def blocks(self, columns: Tensor) -> Iterator[Tensor]:
        """Yield the distinct `columns` dense, a few rows at a time. Each block overwrites the last.

        Only stored cells are written and cleared, so a block's zeros cost no time.
        """
        csr = self.csr[:, columns.cpu().numpy()]
        step = max(1, BLOCK_CELLS // len(columns))
        block = torch.zeros((min(step, len(self)), len(columns)), dtype=self.dtype, device=self.device)

        for first in range(0, max(1, len(self)), step):  # a matrix without rows yields one empty block
            indptr = csr.indptr[first : first + step + 1]
            stored = slice(indptr[0], indptr[-1])
            indices = torch.from_numpy(flat_indices(indptr, csr.indices[stored], len(columns))).to(self.device)
            cells = torch.from_numpy(csr.data[stored]).to(self.device)

            block.view(-1).index_copy_(0, indices, cells)
            yield block[: len(indptr) - 1]
            block.view(-1).index_fill_(0, indices, 0.0)


Matrix = Tensor | SparseMatrix


def is_sparse(X: Any) -> bool:
    """Say whether `X` is a sparse matrix of SciPy, torch or ours, or a DataFrame that converts to one."""
    if isinstance(X, pd.DataFrame):
        return _is_sparse_frame(X)
    if isinstance(X, Tensor):
        return X.layout in _LAYOUTS
    return isinstance(X, SparseMatrix) or sparse.issparse(X)


def _is_sparse_frame(X: pd.DataFrame) -> bool:
    """Say whether all columns have the same sparse numeric type, which leaves out zeros."""
    if X.shape[1] == 0:
        return False
    dtype = X.dtypes.iloc[0]
    if not isinstance(dtype, pd.SparseDtype) or dtype.subtype.kind not in "biuf":
        return False
    return pd.notna(dtype.fill_value) and dtype.fill_value == 0 and len(set(X.dtypes)) == 1


def as_csr(X: Any) -> Any:
    """Return a matrix as SciPy's compressed rows, over the same memory where it has that form."""
    if isinstance(X, SparseMatrix):
        return X.csr
    if isinstance(X, pd.DataFrame):
        return X.sparse.to_coo().tocsr()
    if not (isinstance(X, Tensor) or sparse.issparse(X)):
        return sparse.csr_array(X.astype(np.float32) if X.dtype == np.float16 else X)
    if X.ndim != 2:
        raise ValueError(f"X must have two dimensions, rows and features, but its shape is {tuple(X.shape)}.")

    try:
        if isinstance(X, Tensor):
            return _from_torch(X.detach().cpu())
        check_scipy(X)
        return X.tocsr()
    except (AttributeError, IndexError, OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"The sparse X is damaged: {error}. Rebuild it.") from error


def _from_torch(X: Tensor) -> sparse.csr_array:
    if X.layout != torch.strided:
        check_torch(X)
    if X.layout == torch.sparse_csr:
        return sparse.csr_array((_as_numpy(X.values()), X.col_indices().numpy(), X.crow_indices().numpy()), X.shape)

    X = X.to_sparse_coo().coalesce()
    values = _as_numpy(X.values())
    indices = X.indices().numpy()
    if X.dense_dim() == 0:
        return sparse.csr_array((values, tuple(indices)), X.shape)

    # A hybrid tensor stores whole rows.
    cells = sparse.coo_array(values.reshape(-1, X.shape[1]))
    rows = indices[0][cells.row] if X.sparse_dim() else cells.row
    return sparse.csr_array((cells.data, (rows, cells.col)), X.shape)


def _as_numpy(values: Tensor) -> np.ndarray:
    if values.is_floating_point() and values.element_size() < 4:  # SciPy has no such type
        values = values.float()
    return values.numpy()


def _exact_cells(csr: sparse.csr_array) -> np.ndarray:
    """Return the stored cells as floats, without losing a digit."""
    if csr.dtype.kind in "iu":
        large = np.flatnonzero((csr.data > FLOAT64_INTEGERS) | (csr.data < -FLOAT64_INTEGERS))
        if len(large):
            # These are checked as one row, so that an error names the column of the cell.
            exact_floats(csr.data[None, large], csr.indices[large].tolist())
            return csr.data.astype(np.float64)
    return exact_floats(csr.data[:, None], [None])[:, 0]


def to_array(X: Any) -> np.ndarray:
    """Return a SciPy matrix as a dense array, if memory holds it."""
    check_memory("A dense copy of the sparse X", X.dtype.itemsize * X.shape[0] * X.shape[1])
    return X.toarray()


def flat_indices(indptr: np.ndarray, indices: np.ndarray, width: int) -> np.ndarray:
    """Return where the stored cells of compressed rows lie in the flattened dense form, of `width` cells a row.

    >>> flat_indices(np.array([0, 1, 3]), np.array([2, 0, 1]), 4).tolist()
    [2, 4, 5]
    """
    row_starts = width * np.arange(len(indptr) - 1)
    return row_starts.repeat(np.diff(indptr)) + indices


def dense(values: Matrix, rows: slice | Tensor | None = None, columns: Tensor | None = None) -> Tensor:
    """Return all or some `rows` of all or some `columns`, from either kind of matrix."""
    if isinstance(values, SparseMatrix):
        return values.dense(rows, columns)
    if rows is not None:
        values = values[rows]
    if columns is not None:
        values = values[:, columns]
    return values


def column_blocks(values: Matrix, rows: Tensor, columns: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Yield a few of `columns` at a time: their slice of that list, and their `rows`, dense."""
    step = max(1, BLOCK_CELLS // len(rows))
    parts = [slice(first, first + step) for first in range(0, len(columns), step)]
    if isinstance(values, Tensor):
        return ((part, values[:, columns[part]][rows]) for part in parts)

    csc = values[rows].csr[:, columns.cpu().numpy()].tocsc()
    return ((part, torch.from_numpy(csc[:, part].toarray("C")).to(values.device)) for part in parts)


def iter_columns(values: Matrix, positions: list[int]) -> Iterator[np.ndarray]:
    """Yield the columns at `positions`, dense and on the host."""
    if isinstance(values, Tensor):
        for position in positions:
            yield values[:, position].cpu().numpy()
    elif positions:
        csc = values.csr[:, positions].tocsc()
        for index in range(len(positions)):
            yield csc[:, index : index + 1].toarray()[:, 0]


def with_cells(values: Matrix, rows: np.ndarray, columns: np.ndarray, cells: np.ndarray) -> Matrix:
    """Return a float64 copy that has `cells` at `[rows, columns]`."""
    if isinstance(values, Tensor):
        values = values.to(torch.float64, copy=True)
        values[rows, columns] = torch.from_numpy(cells).to(values.device)
        return values

    csr = values.csr.astype(np.float64)
    csr[rows, columns] = cells
    return replace(values, csr=csr)


def repeat_row(row: np.ndarray, n_rows: int) -> sparse.csr_array:
    """Return a sparse matrix of `n_rows` copies of `row`."""
    return sparse.csr_array(np.ones((n_rows, 1))) @ sparse.csr_array(row[None])


def side_by_side(left: Tensor, right: Matrix) -> Matrix:
    """Return the columns of both as float64, sparse if `right` is."""
    if isinstance(right, Tensor):
        return torch.cat([left, right.double()], 1)

    left_csr = sparse.csr_array(left.numpy(force=True))
    return replace(right, csr=sparse.hstack([left_csr, right.csr], "csr", np.float64))
