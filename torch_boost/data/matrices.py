"""Any supported `X` as one of four containers: a dense tensor, an array, a CSR matrix or a DataFrame."""

from collections.abc import Sequence
from operator import length_hint
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from torch import Tensor

from torch_boost.data.columns import FLOAT64_INTEGERS
from torch_boost.data.containers import as_pandas, in_native_order, is_foreign_frame
from torch_boost.data.limits import check_shape
from torch_boost.data.sparse import as_csr, is_sparse
from torch_boost.data.streams import TableStream


def as_matrix(X: Any) -> Any:
    """Return `X` as a two-dimensional dense tensor, array, CSR matrix or DataFrame of an accepted size."""
    X = _as_array(X)
    if X.ndim != 2:
        raise ValueError(
            f"X must have two dimensions, rows and features, but its shape is {tuple(X.shape)}. Reshape your data "
            "with X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one row."
        )
    check_shape(*X.shape)

    if is_sparse(X) and not isinstance(X, pd.DataFrame):
        X = as_csr(X)
    return in_native_order(X)


def as_samples(X: Any) -> Any:
    """Return a table as a matrix. Documents, records, images and the like stay as they are, or become NumPy."""
    if isinstance(X, list | tuple) and _are_documents_or_ragged(X):
        return X

    array = _as_array(X)
    # `as_matrix` also words the errors for a scalar and for no rows.
    if array.ndim in (0, 2) or is_sparse(array) or not len(array):
        return as_matrix(array)
    if isinstance(X, Tensor):
        return X.numpy(force=True)
    return X if hasattr(X, "__getitem__") else array


def has_column_types(X: Any) -> bool:
    """Say whether the columns of a matrix may hold anything other than plain numbers."""
    if isinstance(X, pd.DataFrame):
        return not is_sparse(X)
    return isinstance(X, np.ndarray) and X.dtype.kind not in "biufc"


def _are_documents_or_ragged(samples: Sequence[Any]) -> bool:
    if len(samples) == 0:
        return False
    return isinstance(samples[0], str | bytes) or len({length_hint(sample) for sample in samples}) > 1


def _as_array(X: Any) -> Any:
    if isinstance(X, TableStream):
        return X.whole()
    if isinstance(X, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(X), np.nan, X.data.astype(object))
    if is_foreign_frame(X):
        return as_pandas(X)
    if hasattr(X, "to_pandas"):  # since an array would lose the columns' names and types
        return X.to_pandas()
    if isinstance(X, list | tuple):
        return _from_rows(X)
    if isinstance(X, Tensor | pd.DataFrame) or sparse.issparse(X):
        return X
    return np.asarray(X)


def _from_rows(rows: Sequence[Any]) -> np.ndarray:
    if len(rows) == 0:
        return np.empty((0, 0))
    try:
        X = np.asarray(rows)
    except ValueError as error:
        raise ValueError("The rows of X differ in length.") from error

    # NumPy turns numbers into text beside text, and rounds large integers beside floats.
    became_text = X.dtype.kind in "SU"
    may_be_rounded = X.dtype.kind == "f" and (np.abs(X) >= FLOAT64_INTEGERS).any()
    if became_text or may_be_rounded:
        return np.asarray(rows, dtype=object)
    return X
