"""Predicting a few rows at a time, so that working memory is bounded."""

from collections.abc import Callable

import torch
from torch import Tensor

from torch_boost.data.rows import Input, Rows, StreamRows, numeric

CHUNK_CELLS = 2**24  # the numbers of working memory for the rows that are predicted at once


def in_chunks(X: Input, row_width: int, work: Callable[[Input], Tensor]) -> Tensor:
    """Return `work(X)`, a few rows at a time."""
    if torch.compiler.is_compiling():  # a loop over the rows would fix their number in the graph
        return work(X)
    if isinstance(X, StreamRows):
        return X.map(lambda batch: in_chunks(batch, row_width, work))
    if not isinstance(X, Rows):
        X = numeric(X)  # torch cannot slice a sparse tensor

    chunks = row_slices(X, row_width)
    if len(chunks) < 2:
        return work(X)
    return torch.cat([work(X[chunk]) for chunk in chunks])


def row_slices(X: Input, row_width: int) -> list[slice]:
    """Cut `X` into chunks of bounded memory, for work that holds `row_width` numbers for each row."""
    if isinstance(X, Rows) and not X.is_sparse:
        row_width += X.shape[1]  # each chunk is encoded when it is read
    chunk_rows = max(1, CHUNK_CELLS // max(1, row_width))
    return [slice(start, start + chunk_rows) for start in range(0, len(X), chunk_rows)]
