"""A table that holds only its stored cells. An absent cell is 0, and a stored NaN is missing."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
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
        given = as_csr(X)
        csr = sparse.csr_array((given.data, given.indices, given.indptr), given.shape)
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

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return SparseMatrix, (self.csr, self.device)

    @overload
    def __getitem__(self, chosen: slice | np.ndarray | Tensor) -> "SparseMatrix": ...
    @overload
    def __getitem__(self, chosen: tuple[Tensor, Tensor]) -> Tensor: ...
    def __getitem__(self, chosen: Any) -> Any:
        """Return some rows or, as a tensor does, the cells at `[rows, columns]`."""
        if isinstance(chosen, tuple):
            return self.at(*chosen)
        return replace(self, csr=self.csr[chosen.cpu().numpy() if isinstance(chosen, Tensor) else chosen])

    def to(self, device: torch.device) -> "SparseMatrix":
        """Return the same cells, whose dense parts go to `device`."""
        return self if device == self.device else replace(self, device=device)

    def double(self) -> "SparseMatrix":
        """Return the same values as float64."""
        return replace(self, csr=self.csr.astype(np.float64, copy=False))

    def at(self, rows: Tensor, columns: Tensor) -> Tensor:
        """Return the cell in each of `rows` and the matching one of `columns`."""
        rows, columns = torch.broadcast_tensors(rows.cpu(), columns.cpu())
        found = self.csr[rows.numpy().flatten(), columns.numpy().flatten()] if rows.numel() else self.csr.data[:0]
        return shared_tensor(found).view(rows.shape).to(self.device)

    def dense(self, rows: slice | Tensor | None = None, columns: Tensor | None = None) -> Tensor:
        """Return all or some `rows` of all or some `columns`, as a tensor on the device."""
        csr = (self if rows is None else self[rows]).csr
        csr = csr if columns is None else csr[:, columns.cpu().numpy()]
        check_memory("A dense copy of the sparse X", csr.dtype.itemsize * csr.shape[0] * csr.shape[1])
        return torch.from_numpy(csr.toarray()).to(self.device)

    def times(self, right: Tensor) -> Tensor:
        """Return the matrix product with `right` [columns, outputs], through which gradients pass."""
        indices, starts, data = (part.to(right.device) for part in (self.indices.long(), self.indptr[:-1], self.data))
        return embedding_bag(indices, right.contiguous(), starts, mode="sum", per_sample_weights=data)

    def blocks(self, columns: Tensor) -> Iterator[Tensor]:
        """Yield the distinct `columns` dense, a few rows at a time. Each block overwrites the last.

        Only stored cells are written and wiped, so a block's zeros cost no time.
        """
        csr = self.csr[:, columns.cpu().numpy()]
        step = max(1, BLOCK_CELLS // len(columns))
        data = csr.data
        block = torch.zeros((min(step, len(self)), len(columns)), dtype=self.dtype, device=self.device)
        for first in range(0, max(1, len(self)), step):
            ends = csr.indptr[first : first + step + 1]
            own = slice(ends[0], ends[-1])
            places = (np.arange(len(ends) - 1) * len(columns)).repeat(np.diff(ends)) + csr.indices[own]
            cells = torch.from_numpy(places).to(self.device)
            block.view(-1).index_copy_(0, cells, torch.from_numpy(data[own]).to(self.device))
            yield block[: len(ends) - 1]
            block.view(-1).index_fill_(0, cells, 0.0)


Matrix = Tensor | SparseMatrix


def is_sparse(X: Any) -> bool:
    """Say whether `X` is a sparse matrix of SciPy or torch, or a frame of like columns that leave out their zeros."""
    if isinstance(X, pd.DataFrame):
        first = X.dtypes.iloc[0] if X.shape[1] else None
        if first is None or not isinstance(first, pd.SparseDtype) or first.subtype.kind not in "biuf":
            return False
        return pd.notna(first.fill_value) and first.fill_value == 0 and len(set(X.dtypes)) == 1
    return X.layout in _LAYOUTS if isinstance(X, Tensor) else isinstance(X, SparseMatrix) or sparse.issparse(X)


def as_csr(X: Any) -> Any:
    """Return a matrix as SciPy's compressed rows, over the same memory where it has that form."""
    if isinstance(X, SparseMatrix):
        return X.csr
    if isinstance(X, pd.DataFrame):
        return X.sparse.to_coo().tocsr()
    if not (isinstance(X, Tensor) or sparse.issparse(X)):
        return sparse.csr_array(X.astype(np.float32) if X.dtype == "f2" else X)
    try:
        return _checked_csr(_from_torch(X.detach().cpu()) if isinstance(X, Tensor) else X)
    except ValueError as error:
        raise ValueError(f"The sparse X is damaged: {error}. Build it anew.") from error


def _checked_csr(X: Any) -> Any:
    """Return a SciPy matrix as compressed rows unless an index is out of range: conversions and kernels trust them."""
    if X.format not in ("coo", "csc", "bsr"):  # only these forms' conversions write where their indices point
        X = X.tocsr()
    cells = np.broadcast_to(True, X.data.shape)  # for a second matrix, because a check may replace its arrays
    if X.format == "coo":  # which is checked as it is built
        sparse.coo_array((cells, (X.row, X.col)), X.shape)
    else:
        type(X)((cells, X.indices, X.indptr), X.shape).check_format()
    return X.tocsr()


def _from_torch(X: Tensor) -> sparse.csr_array:
    if X.layout == torch.sparse_csr:
        return sparse.csr_array((_numpy(X.values()), X.col_indices().numpy(), X.crow_indices().numpy()), X.shape)
    if X.layout in (torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc):
        indptr = X.crow_indices() if X.layout == torch.sparse_bsr else X.ccol_indices()
        if indptr[0] != 0 or indptr[-1] != len(X.values()) or (indptr.diff() < 0).any():
            raise ValueError("its compressed indices must rise from 0 to the number of stored values")
    X = X.to_sparse_coo().coalesce()
    if X.dense_dim():  # whole rows are stored
        cells = sparse.coo_array(_numpy(X.values()).reshape(-1, X.shape[1]))
        rows = X.indices()[0].numpy()[cells.row] if X.sparse_dim() else cells.row
        return sparse.csr_array((cells.data, (rows, cells.col)), X.shape)
    return sparse.csr_array((_numpy(X.values()), tuple(X.indices().numpy())), X.shape)


def _numpy(values: Tensor) -> np.ndarray:
    return (values.float() if values.is_floating_point() and values.element_size() < 4 else values).numpy()


def _exact_cells(csr: sparse.csr_array) -> np.ndarray:
    if csr.dtype.kind in "iu":  # one row of the cells that might be rounded, so that an error names the column
        large = np.flatnonzero((csr.data > FLOAT64_INTEGERS) | (csr.data < -FLOAT64_INTEGERS))
        exact_floats(csr.data[None, large], csr.indices[large].tolist())
        if len(large):
            return csr.data.astype(np.float64)
    return exact_floats(csr.data[:, None], [None])[:, 0]


def dense(values: Matrix, rows: slice | Tensor | None = None, columns: Tensor | None = None) -> Tensor:
    """Return all or some `rows` of all or some `columns`, from either kind of matrix."""
    if isinstance(values, SparseMatrix):
        return values.dense(rows, columns)
    values = values if rows is None else values[rows]
    return values if columns is None else values[:, columns]


def column_blocks(values: Matrix, rows: Tensor, columns: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Yield a few of `columns` at a time: their places in that list, and their `rows`, dense."""
    step = max(1, BLOCK_CELLS // len(rows))
    parts = [slice(first, first + step) for first in range(0, len(columns), step)]
    if isinstance(values, Tensor):
        return ((part, values[:, columns[part]][rows]) for part in parts)
    csc = values[rows].csr[:, columns.cpu().numpy()].tocsc()
    return ((part, torch.from_numpy(csc[:, part].toarray("C")).to(values.device)) for part in parts)


def each_column(values: Matrix, places: list[int]) -> Iterator[np.ndarray]:
    """Yield the columns at `places`, dense and on the host."""
    if isinstance(values, Tensor) or not places:
        return (dense(values)[:, place].cpu().numpy() for place in places)
    csc = values.csr[:, places].tocsc()
    return (csc[:, number : number + 1].toarray()[:, 0] for number in range(len(places)))


def with_cells(values: Matrix, rows: np.ndarray, columns: np.ndarray, cells: np.ndarray) -> Matrix:
    """Return a float64 copy that has `cells` at `[rows, columns]`."""
    if isinstance(values, Tensor):
        values = values.to(torch.float64, copy=True)
        values[rows, columns] = torch.from_numpy(cells).to(values.device)
        return values
    csr = values.csr.astype(np.float64)
    csr[rows, columns] = cells
    return replace(values, csr=csr)


def in_every_row(row: np.ndarray, n_rows: int) -> sparse.csr_array:
    """Return `n_rows` copies of the cells of `row` that are not zero."""
    return sparse.csr_array(np.ones((n_rows, 1))) @ sparse.csr_array(row[None])


def side_by_side(left: Tensor, right: Matrix) -> Matrix:
    """Return the columns of both as float64, sparse if `right` is."""
    if isinstance(right, Tensor):
        return torch.cat([left, right.double()], 1)
    return replace(right, csr=sparse.hstack([sparse.csr_array(left.numpy(force=True)), right.csr], "csr", np.float64))
