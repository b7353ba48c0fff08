"""Bringing a table's columns to a device, where they are sorted."""

from collections.abc import Iterator

import torch
from torch import Tensor

from torch_boost.data.limits import free_bytes
from torch_boost.data.sparse import Matrix, SparseMatrix, flat_indices

BLOCK_CELLS = 2**24  # copied at once


def columns_on(device: torch.device, values: Matrix, step: int) -> Iterator[Tensor]:
    """Yield `step` columns at a time, as dense tensors [columns, rows] on `device`."""
    if isinstance(values, SparseMatrix):
        return _from_stored_cells(device, values, step)
    if values.device == device:
        return (columns.T.contiguous() for columns in values.split(step, 1))
    return _from_row_blocks(device, values, step)


def _from_row_blocks(device: torch.device, values: Tensor, step: int) -> Iterator[Tensor]:
    """Copy blocks of rows, as they lie in memory: in one pass, if a quarter of the device's free memory holds it."""
    n_rows, n_features = values.shape
    column_bytes = n_rows * values.element_size()
    n_fitting = int(min(n_features + step, free_bytes(device) / (4 * column_bytes)))  # free_bytes may be infinite
    columns_per_pass = step * max(1, n_fitting // step)

    for group in values.split(columns_per_pass, 1):
        columns = torch.empty(group.T.shape, dtype=values.dtype, device=device)
        rows_per_block = max(1, BLOCK_CELLS // group.shape[1])
        for target, block in zip(columns.split(rows_per_block, 1), group.split(rows_per_block), strict=True):
            target.copy_(block.to(device).T)
        yield from columns.split(step)


def _from_stored_cells(device: torch.device, values: SparseMatrix, step: int) -> Iterator[Tensor]:
    """Copy only the stored cells, and make them dense on the device."""
    csc = values.csr.tocsc()
    n_rows, n_features = csc.shape
    for first in range(0, n_features, step):
        part = csc[:, first : first + step]
        indices = torch.from_numpy(flat_indices(part.indptr, part.indices, n_rows)).to(device)
        cells = torch.from_numpy(part.data).to(device)

        columns = torch.zeros((part.shape[1], n_rows), dtype=values.dtype, device=device)
        columns.view(-1).index_copy_(0, indices, cells)
        yield columns
