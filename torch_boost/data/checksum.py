"""Row hashes, which tell cheaply whether a resumed fit has the same rows as the earlier one."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from torch import Tensor

from torch_boost.data.containers import take_rows
from torch_boost.data.sparse import as_csr, is_sparse
from torch_boost.data.streams import TableStream

MAX_HASHED_COLUMNS = 8
_FACTOR = np.uint64(0x9E3779B97F4A7C15)


def hash_rows(X: Any, y: Any) -> np.ndarray:
    """Return a uint64 for each row, from its target and from a few columns spread over the matrix `X`."""
    if isinstance(X, TableStream):
        return np.concatenate([hash_rows(batch.X, take_rows(y, batch.span)) for batch in X.batches()])
    if getattr(X, "ndim", None) != 2:  # documents, or the like
        X = np.array([str(sample) for sample in X], object)[:, None]
    if is_sparse(X):
        X = as_csr(X)

    n_rows, n_columns = X.shape
    hashes = np.zeros(n_rows, np.uint64)
    if n_rows == 0:
        return hashes

    for target in _hash_cells(y).reshape(n_rows, -1).T:
        hashes = hashes * _FACTOR + target

    cells = X.iloc if isinstance(X, pd.DataFrame) else X
    step = math.ceil(n_columns / MAX_HASHED_COLUMNS)
    for column in range(0, n_columns, step):
        hashes = hashes * _FACTOR + _hash_cells(cells[:, column : column + 1])
    return hashes


def _hash_cells(column: Any) -> np.ndarray:
    if isinstance(column, Tensor):
        column = column.detach().cpu().double()
    elif sparse.issparse(column):
        column = column.toarray()

    cells = np.asarray(column).ravel()
    if cells.dtype.kind not in "biuf":
        texts = [str(cell) for cell in cells.tolist()]
        return pd.util.hash_array(np.array(texts, object))

    # The hash reads bits, so both zeros must become one value, and so must all NaNs.
    numbers = cells.astype(np.float64) + 0.0
    numbers[np.isnan(numbers)] = np.nan
    return pd.util.hash_array(numbers)
