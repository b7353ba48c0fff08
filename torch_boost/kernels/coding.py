"""Writing a table's codes on the training device, a block of rows at a time."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.limits import check_memory
from torch_boost.data.schema import Schema
from torch_boost.kernels.bins import MAX_BINS, Bins, CodedTable
from torch_boost.kernels.cpu.index.codes import pad_edges, write_codes

DEVICE_BLOCK_CELLS = 2**22  # that are on a device as numbers at one time
_DEVICE_CELL_BYTES = 24  # such a cell as it arrives, as float64, and as its bin's number
_CPU_COPIES = 3  # the CPU's engine also holds the codes by row, padded to as much as twice their size


def coded_table(blocks: Iterable[Tensor], n_rows: int, schema: Schema, bins: Bins, device: torch.device) -> CodedTable:
    """Return the codes of the `n_rows` rows that `blocks` [rows, features] hold in turn. Nothing is read back."""
    edges = edges_by_feature(schema, bins)
    n_bins = np.array([len(feature_edges) + 1 for feature_edges in edges])
    check_room_for_codes(n_rows, schema, device)

    codes = torch.empty((schema.n_features, n_rows), dtype=_code_dtype(schema), device=device)
    write = write_by_kernel if device.type == "cpu" else write_by_torch
    write(blocks, edges, codes)
    return CodedTable(codes, n_bins, schema.n_categories > 0, bins)


def _code_dtype(schema: Schema) -> torch.dtype:
    return torch.uint8 if schema.n_categories.max() <= MAX_BINS else torch.uint16


def check_room_for_codes(n_rows: int, schema: Schema, device: torch.device) -> None:
    """Refuse a table whose codes would not fit. That is known before any bin has been found."""
    n_cells = n_rows * schema.n_features
    n_bytes = n_cells * _code_dtype(schema).itemsize
    if device.type == "cpu":
        n_bytes *= _CPU_COPIES
    else:
        n_bytes += _DEVICE_CELL_BYTES * min(n_cells, DEVICE_BLOCK_CELLS)
    check_memory(f"Binning {n_rows:,} x {schema.n_features:,} values", n_bytes, device)


def edges_by_feature(schema: Schema, bins: Bins) -> list[Tensor]:
    """Return each feature's float64 edges. A value's bin is the number of those below it."""
    return [
        categories[:-1] if len(categories) else bins.edges(feature)
        for feature, categories in enumerate(schema.category_values())
    ]


def write_by_kernel(blocks: Iterable[Tensor], edges: list[Tensor], codes: Tensor) -> None:
    """Fill `codes` [features, rows] on the CPU."""
    padded = pad_edges([feature_edges.numpy() for feature_edges in edges])
    first = 0
    for block in blocks:
        write_codes(block.cpu().numpy(), padded, codes.numpy(), first)
        first += len(block)


def write_by_torch(blocks: Iterable[Tensor], edges: list[Tensor], codes: Tensor) -> None:
    """Fill `codes` [features, rows] on any device."""
    padded = torch.nn.utils.rnn.pad_sequence(edges, batch_first=True, padding_value=torch.inf).to(codes.device)
    step = max(1, DEVICE_BLOCK_CELLS // len(edges))
    first = 0
    for block in blocks:
        for rows in block.split(step):
            columns = rows.to(codes.device).T.contiguous().double()
            numbers = torch.searchsorted(padded, columns, out_int32=True) + 1
            codes[:, first : first + len(rows)] = numbers.masked_fill_(columns.isnan(), 0)
            first += len(rows)
