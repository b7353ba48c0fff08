"""Telling whether a fit that carries on has the rows of the earlier one, at a fraction of the cost of reading them."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from torch import Tensor

from torch_boost.data.sparse import as_csr, is_sparse

MOST_COLUMNS = 8
_FACTOR = np.uint64(0x9E3779B97F4A7C15)


def hash_rows(X: Any, y: Any) -> np.ndarray:
    """Return a uint64 for each row, from its target and from some columns spread over the matrix `X`."""
    if getattr(X, "ndim", None) != 2:  # documents, or the like
        X = np.array([str(sample) for sample in X], object)[:, None]
    X = as_csr(X) if is_sparse(X) else X
    cells = X.iloc if isinstance(X, pd.DataFrame) else X
    hashes = np.zeros(X.shape[0], np.uint64)
    for target in _hash_cells(y).reshape(len(hashes), -1).T if len(hashes) else ():
        hashes = hashes * _FACTOR + target
    for place in range(0, X.shape[1], -(-X.shape[1] // MOST_COLUMNS)):
        hashes = hashes * _FACTOR + _hash_cells(cells[:, place : place + 1])
    return hashes


def _hash_cells(column: Any) -> np.ndarray:
    if isinstance(column, Tensor):
        column = column.detach().cpu().double()
    cells = np.asarray(column.toarray() if sparse.issparse(column) else column).ravel()
    if cells.dtype.kind not in "biuf":
        return pd.util.hash_array(np.array(list(map(str, cells.tolist())), object))
    return pd.util.hash_array(np.where(cells == cells, cells.astype(np.float64) + 0.0, np.nan))
