"""Converting Arrow and Polars tables, bytes and byte-swapped arrays to the plain types of NumPy and pandas."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype

from torch_boost.data.orders import concatenated

POLARS_ONLY_TYPES = ("Int128", "UInt128", "Object")  # Arrow has no equivalent of these


def is_foreign_frame(X: Any) -> bool:
    """Say whether `X` is a table of Arrow or Polars."""
    return isinstance(X, pa.Table | pa.RecordBatch) or hasattr(X, "get_columns")


def as_pandas(X: Any) -> pd.DataFrame:
    """Convert an Arrow or Polars table without loss. Their own conversion rounds integers in a column with nulls."""
    if isinstance(X, pa.Table | pa.RecordBatch):
        return plain_frame(X.to_pandas(types_mapper=pd.ArrowDtype))
    return pd.DataFrame({column.name: _from_polars(column) for column in X.get_columns()})


def _from_polars(column: Any) -> pd.Series:
    if str(column.dtype) in POLARS_ONLY_TYPES:
        return pd.Series(column.to_list(), dtype=object)
    if column.dtype.is_integer():
        return _from_arrow(pa.chunked_array([column.to_arrow()]), column.name)
    return column.to_pandas()


def _from_arrow(values: pa.ChunkedArray, name: object) -> pd.Series:
    if pa.types.is_dictionary(values.type) and values.type.ordered and values.num_chunks:
        # Arrow's own conversion orders the levels by the chunk in which they first appear.
        return concatenated([_from_ordered(chunk).rename(name) for chunk in values.chunks])
    if pa.types.is_dictionary(values.type) and any(chunk.dictionary.null_count for chunk in values.chunks):
        return _from_arrow(values.cast(values.type.value_type), name).astype("category")  # no category may be null
    if pa.types.is_integer(values.type) and values.null_count:
        integers = values.fill_null(0).to_numpy()
        return pd.Series(pd.arrays.IntegerArray(integers, mask=values.is_null().to_numpy()))
    return values.to_pandas()


def _from_ordered(chunk: pa.DictionaryArray) -> pd.Series:
    """Convert a chunk of an ordered dictionary, which unlike a Categorical may list null or repeat a value."""
    level_of_entry, levels = pd.factorize(_from_arrow(pa.chunked_array([chunk.dictionary]), None))
    entries = chunk.indices.cast(pa.int64()).fill_null(-1).to_numpy()
    codes = np.append(level_of_entry, -1)[entries]
    return pd.Series(pd.Categorical.from_codes(codes, levels, ordered=True))


def plain_frame(X: Any) -> pd.DataFrame:
    """Return a frame, or an array that is not numeric, as a frame of `plain_column`s."""
    if isinstance(X, np.ndarray):
        X = pd.DataFrame(X.astype(object) if X.dtype.kind in "ST" else X)

    X = X.copy(deep=False)
    for position, dtype in enumerate(X.dtypes):
        if isinstance(dtype, np.dtype) and dtype.kind in "biufmM":
            continue
        column = X.iloc[:, position]
        plain = plain_column(column)
        if plain is not column:
            X.isetitem(position, plain.array)
    return X


def plain_column(column: pd.Series) -> pd.Series:
    """Return a column without Arrow's types, and with bytes as text."""
    if isinstance(column.dtype, pd.ArrowDtype):
        values = pa.array(column)
        if not isinstance(values, pa.ChunkedArray):
            values = pa.chunked_array([values])
        column = _from_arrow(values, column.name).set_axis(column.index)

    if isinstance(column.dtype, pd.CategoricalDtype):
        is_bytes = infer_dtype(column.cat.categories) == "bytes"
        return column.cat.rename_categories(_decode) if is_bytes else column

    is_bytes = column.dtype.kind == "S" or (column.dtype == object and infer_dtype(column) == "bytes")
    return column.astype(object).map(_decode, na_action="ignore") if is_bytes else column


def _decode(cell: bytes) -> str:
    return cell.decode(errors="backslashreplace")  # which keeps bytes that are not UTF-8 distinct


def in_native_order(X: Any) -> Any:
    """Return an array or a frame in this machine's byte order, which is the only one that pandas and torch take."""
    if isinstance(X, pd.DataFrame):
        dtypes = zip(X.columns, X.dtypes.tolist(), strict=True)
        conversions = {name: dtype.newbyteorder("=") for name, dtype in dtypes if _is_swapped(dtype)}
        return X.astype(conversions) if conversions else X
    if _is_swapped(getattr(X, "dtype", None)):
        return X.astype(X.dtype.newbyteorder("="))
    return X


def _is_swapped(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and not dtype.isnative


def with_zeros(X: Any, positions: list[int]) -> Any:
    """Return a table with zeros in the columns at `positions`, in the same kind of container."""
    if not positions:
        return X
    zeros = np.zeros(X.shape[0])

    if isinstance(X, pd.DataFrame):
        X = X.copy(deep=False)
        for position in positions:
            X.isetitem(position, zeros)
    elif isinstance(X, pa.Table | pa.RecordBatch):
        for position in positions:
            X = X.set_column(position, X.schema.names[position], pa.array(zeros))
    elif is_foreign_frame(X):
        X = X.with_columns(**{X.columns[position]: zeros for position in positions})
    else:
        X = X.astype(object) if X.dtype.kind in "SUT" else X.copy()
        X[:, positions] = 0.0
    return X


def take_rows(X: Any, index: slice | np.ndarray) -> Any:
    """Return the rows at `index` of any table, vector or list, in the same kind of container."""
    if isinstance(X, pd.DataFrame | pd.Series):
        return X.iloc[index]
    if isinstance(index, slice):
        return X[index]
    if isinstance(X, list | tuple):
        return [X[row] for row in index.tolist()]
    if isinstance(X, pa.Table | pa.RecordBatch | pa.Array | pa.ChunkedArray):
        return X.take(index)
    return X[index]
