"""Bringing a table's columns to a device, where they are sorted."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.limits import free_bytes
from torch_boost.data.sparse import Matrix, SparseMatrix

BLOCK_CELLS = 2**24  # copied at once


def columns_on(device: torch.device, values: Matrix, step: int) -> Iterator[Tensor]:
    """Yield `step` columns at a time, as dense tensors [columns, rows] on `device`."""
    if isinstance(values, SparseMatrix):
        return _from_stored_cells(device, values, step)
    if values.device == device:
        return (columns.T.contiguous() for columns in values.split(step, 1))
    return _from_row_blocks(device, values, step)


def _from_row_blocks(device: torch.device, values: Tensor, step: int) -> Iterator[Tensor]:
    """Read the table in its own order: only once, if a quarter of the device's free memory holds it."""
    n_rows, n_features = values.shape
    fitting = int(min(n_features + step, free_bytes(device) / (4 * n_rows * values.element_size())))
    for group in values.split(step * max(1, fitting // step), 1):
        columns = torch.empty(group.T.shape, dtype=values.dtype, device=device)
        n_block = max(1, BLOCK_CELLS // group.shape[1])
        for target, block in zip(columns.split(n_block, 1), group.split(n_block), strict=True):
            target.copy_(block.to(device).T)
        yield from columns.split(step)


def _from_stored_cells(device: torch.device, values: SparseMatrix, step: int) -> Iterator[Tensor]:
    csc = values.csr.tocsc()
    for first in range(0, csc.shape[1], step):
        part = csc[:, first : first + step]
        places = (len(values) * np.arange(part.shape[1])).repeat(np.diff(part.indptr)) + part.indices
        columns = torch.zeros(part.shape[::-1], dtype=values.dtype, device=device)
        columns.view(-1).index_copy_(0, torch.from_numpy(places).to(device), torch.from_numpy(part.data).to(device))
        yield columns
