"""Encoding a DataFrame of a few rows cell by cell, with look-ups that are made once for each schema.

Pandas takes longer to start on a column than this takes for a row. Only cells that need no parsing, warning or error
are read here. For any other, the whole frame is left to `Schema.values`.
"""

import math
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from torch_boost.data.columns import FLOAT32_INTEGERS, FLOAT64_INTEGERS
from torch_boost.data.schema import Schema, is_text
from torch_boost.data.sparse import Matrix

MAX_FEW_ROWS = 32

_NULLABLE_NUMBERS = (pd.Int32Dtype, pd.Int64Dtype, pd.Float32Dtype, pd.Float64Dtype, pd.BooleanDtype)
_EPOCH = np.datetime64(0, "s")
_MICROSECOND = np.timedelta64(1, "us")


class _Column(NamedTuple):
    numbers: list[Any]
    is_float64: bool  # as `Schema.values` would make it


_ColumnReader = Callable[[list[Any], Any], _Column | None]  # of a column's cells and its dtype

_READERS: dict[int, list[_ColumnReader]] = {}  # by the id of a schema, while that lives


def encode_few_rows(X: Any, schema: Schema) -> Matrix | None:
    """Return what `schema.encode(X)` does, or None unless `X` is a short DataFrame of plain cells."""
    if type(X) is not pd.DataFrame or not schema.is_table:
        return None
    n_rows, n_columns = X.shape
    if not 0 < n_rows <= MAX_FEW_ROWS or n_columns != schema.n_features or not _has_names(X, schema.names):
        return None
    dtypes = X.dtypes.tolist()
    if not all(map(_is_plain, dtypes)):
        return None

    columns = []
    is_float64 = False
    for read, cells, dtype in zip(_readers(schema), X.to_numpy(object).T.tolist(), dtypes, strict=True):
        column = read(cells, dtype)
        if column is None:
            return None
        columns.append(column.numbers)
        is_float64 |= column.is_float64
    numbers = np.array(columns, np.float64 if is_float64 else np.float32).T
    return schema.values(torch.from_numpy(numbers))  # which still matches the categories that are numbers


def _has_names(X: pd.DataFrame, names: list[Any] | None) -> bool:
    if names is None:
        return True
    given = X.columns.tolist()
    return given == names and set(map(type, given)) <= {str, int}  # 1.0 equals 1, but is another name


def _is_plain(dtype: Any) -> bool:
    if isinstance(dtype, np.dtype):
        return dtype.kind in "biufMO" and dtype.itemsize <= 8 and dtype.isnative
    return isinstance(dtype, (pd.StringDtype, pd.CategoricalDtype, pd.DatetimeTZDtype, *_NULLABLE_NUMBERS))


def _readers(schema: Schema) -> list[_ColumnReader]:
    key = id(schema)
    if key not in _READERS:
        _READERS[key] = [_reader(schema, position) for position in range(schema.n_features)]
        weakref.finalize(schema, _READERS.pop, key, None)
    return _READERS[key]


def _reader(schema: Schema, position: int) -> _ColumnReader:
    """Return the function that reads one column. The cases are those of `Schema.values`, in its order."""
    categories = schema.categories[position]
    if position in schema.levels:
        levels = schema.levels[position]
        return partial(_read_texts, dict(zip(levels.names, levels.codes.tolist(), strict=True)))
    if position in schema.identifiers and categories is None:
        return partial(_read_ignored, 0.0)
    if is_text(categories):
        if not len(categories) and position not in schema.empty:
            return partial(_read_ignored, math.nan)
        return partial(_read_texts, {text: index for index, text in enumerate(categories)})

    if position in schema.dates and categories is None:
        style = schema.date_styles.get(position)
        return partial(_read_dates, None if style is None else style.zone)
    if position in schema.dates or position in (schema.durations or ()):
        return lambda cells, dtype: None
    return _read_numbers


def _is_missing(cell: Any) -> bool:
    return cell is None or cell is pd.NA or (type(cell) is float and math.isnan(cell))


def _read_texts(codes: dict[str, float], cells: list[Any], dtype: Any) -> _Column | None:
    numbers = []
    for cell in cells:
        if type(cell) is str and cell in codes:
            numbers.append(codes[cell])
        elif _is_missing(cell):
            numbers.append(math.nan)
        else:
            return None
    return _Column(numbers, is_float64=False)


def _read_ignored(number: float, cells: list[Any], dtype: Any) -> _Column | None:
    if all(type(cell) is str or _is_missing(cell) for cell in cells):
        return _Column([number] * len(cells), is_float64=False)
    return None


def _read_numbers(cells: list[Any], dtype: Any) -> _Column | None:
    if isinstance(dtype, np.dtype) and dtype.kind == "f":
        return _Column(cells, is_float64=dtype.itemsize == 8)

    kind = dtype.categories.dtype.kind if isinstance(dtype, pd.CategoricalDtype) else dtype.kind
    is_null = dtype == np.dtype(object) and all(cell is None for cell in cells)  # as JSON's null comes
    if kind not in "biuf" and not is_null:
        return None

    numbers = [math.nan if _is_missing(cell) else cell for cell in cells]
    if kind in "iu" and any(abs(number) >= FLOAT64_INTEGERS for number in numbers):
        return None
    if isinstance(dtype, np.dtype) and not is_null:
        return _Column(numbers, is_float64=max(map(abs, numbers)) > FLOAT32_INTEGERS)
    return _Column(numbers, is_float64=True)


def _read_dates(zone: str | None, cells: list[Any], dtype: Any) -> _Column | None:
    """`zone` is that of training: "" for none, and None if it was not recorded."""
    has_zone = isinstance(dtype, pd.DatetimeTZDtype)
    if dtype.kind != "M" or (zone is not None and bool(zone) != has_zone):
        return None
    if not all(cell is pd.NaT or 0 < cell.year < 10_000 for cell in cells):  # beyond, microseconds may overflow
        return None
    return _Column([(cell.to_datetime64() - _EPOCH) / _MICROSECOND for cell in cells], is_float64=True)
