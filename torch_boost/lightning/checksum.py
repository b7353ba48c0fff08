"""A checksum of every cell of a part, and of its rows' order. It does not depend on how ranks divide the rows."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from pandas.util import hash_array, hash_pandas_object
from torch import Tensor

from torch_boost.data.matrices import has_column_types
from torch_boost.data.sparse import as_csr, is_sparse
from torch_boost.data.streams import TableStream
from torch_boost.data.vectors import host_array
from torch_boost.lightning.parts import Part

CELLS_AT_ONCE = 2**16  # so that a block's copies stay in the cache


def shard_checksum(shard: Part, first_row: int) -> int:
    """Return this shard's term in the checksum of a part, whose rows it holds from `first_row` on."""
    n_rows = shard.n_rows
    if n_rows == 0:
        return 0

    weights = np.ones(n_rows) if shard.weights is None else shard.weights
    hashes = np.arange(first_row, first_row + n_rows, dtype=np.uint64)
    for matrix in (shard.X, host_array(shard.y).reshape(n_rows, -1), host_array(weights).reshape(n_rows, -1)):
        hashes = hash_array(hashes) + _hash_rows(matrix)
    return int(hash_array(hashes).sum())


def _hash_rows(X: Any) -> np.ndarray:
    """Return a uint64 for each row: the sum of its cells' bits, each times its column's odd factor."""
    if isinstance(X, TableStream):
        return np.concatenate([_hash_rows(batch.X) for batch in X.batches()])

    n_rows, n_columns = X.shape
    factors = hash_array(np.arange(1, n_columns + 1, dtype=np.uint64)) | np.uint64(1)

    if is_sparse(X):
        X = as_csr(X)
        terms = _bits(X.data) * factors[X.indices]
        running_sums = np.concatenate([np.zeros(1, np.uint64), terms.cumsum()])
        return np.diff(running_sums[X.indptr])

    if has_column_types(X):
        hashes = np.zeros(n_rows, np.uint64)
        for factor, (_, column) in zip(factors, pd.DataFrame(X).items(), strict=True):
            hashes += factor * _column_bits(column)
        return hashes

    step = max(1, CELLS_AT_ONCE // n_columns)
    return np.concatenate([_bits(X[first : first + step]) @ factors for first in range(0, n_rows, step)])


def _column_bits(column: pd.Series) -> np.ndarray:
    column = column.infer_objects()
    if is_numeric_dtype(column):
        return _bits(column.to_numpy(np.float64, na_value=np.nan))
    if column.dtype.kind in "mM":
        column = column.dt.as_unit("us")  # whichever unit pandas chose
    return hash_pandas_object(column, index=False).to_numpy()


def _bits(numbers: Any) -> np.ndarray:
    """Return numbers of any type as the bits of float64. Zero stays 0, as an absent cell of a sparse table is."""
    if isinstance(numbers, Tensor):
        numbers = host_array(numbers)
    bits = np.array(numbers, np.float64).view(np.uint64)
    bits ^= bits >> np.uint64(32)  # round numbers differ only in their top bits, most of which a product would lose
    return bits
