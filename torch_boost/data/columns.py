"""What a column means, numbers or categories, and its numbers as floats without losing a digit."""

import warnings
from collections.abc import Sequence
from decimal import Decimal
from numbers import Integral, Real

import numpy as np
import pandas as pd
import torch
from pandas.api import types
from torch import Tensor

from torch_boost.data.containers import plain_column
from torch_boost.data.limits import MAX_CATEGORIES, check_distinct, check_memory

FLOAT32_INTEGERS = 2**24
FLOAT64_INTEGERS = 2**53
_NOT_REAL = "Complex data not supported: X must hold real numbers."


def exact_floats(values: np.ndarray, names: Sequence[object]) -> np.ndarray:
    """Return `values` [rows, columns] as float32 if that holds their type or range, else as float64."""
    if values.dtype.kind == "c":
        raise ValueError(_NOT_REAL)
    if values.dtype in (np.float32, np.float64):
        return values
    if values.dtype.kind == "f":
        wide = values.itemsize > 4
        if values.itemsize > 8:
            _warn_of_merged_values(values, names)
    else:
        check_memory("Converting X to floating point", 4 * values.size)
        largest = max(int(values.max(initial=0)), -int(values.min(initial=0)))
        wide = largest > FLOAT32_INTEGERS
        if largest > FLOAT64_INTEGERS:
            _check_integers(values, names)
    check_memory("Converting X to floating point", (8 if wide else 4) * values.size)
    return values.astype(np.float64 if wide else np.float32)


def _warn_of_merged_values(values: np.ndarray, names: Sequence[object]) -> None:
    """Rounding keeps the order of a column's values, so it costs a split only where two of them become equal."""
    for name, column in zip(names, values.T, strict=True):
        distinct = np.unique(column)
        with np.errstate(over="ignore"):
            rounded = distinct.astype(np.float64)
        if len(merged := np.flatnonzero(rounded[1:] == rounded[:-1])):
            warnings.warn(
                f"{'X' if name is None else f'Column {name!r}'} holds {distinct[merged[0]]!s} and "
                f"{distinct[merged[0] + 1]!s}, which are the same in float64, so no split can part them. Subtract an "
                "offset from the column, or change its unit.",
                stacklevel=2,
            )
            return


def _check_integers(values: np.ndarray, names: Sequence[object]) -> None:
    for name, column in zip(names, values.T, strict=True):
        rounded = column.astype(np.float64)
        with np.errstate(invalid="ignore"):
            lost = (rounded.astype(column.dtype) != column) | (rounded >= float(np.iinfo(column.dtype).max))
        if lost.any():
            raise inexact_integer(name, column[lost.argmax()])


def inexact_integer(name: object, value: object) -> ValueError:
    """Return the error for an integer that would be rounded."""
    return ValueError(
        f"Column {name!r} holds the integer {value}, which float64 cannot hold exactly. "
        "Subtract an offset from the column, or use a coarser unit."
    )


def exact_tensor(values: Tensor) -> Tensor:
    """Return the dense `values` [rows, columns] as a float32 or float64 tensor on its own device."""
    values = values.detach()
    if values.is_complex():
        raise ValueError(_NOT_REAL)
    values = values.to_dense()  # from the layout of oneDNN
    if values.dtype in (torch.float32, torch.float64):
        return values
    if values.element_size() <= 2:
        check_memory("Converting X to floating point", 4 * values.numel(), values.device)
        return values.float()
    if values.device.type != "cpu" and values.dtype.is_signed and values.double().abs().max() < FLOAT64_INTEGERS:
        return values.double()
    return shared_tensor(exact_floats(values.cpu().numpy(), range(values.shape[1]))).to(values.device)


def shared_tensor(values: np.ndarray) -> Tensor:
    """Return a tensor over the same memory where torch can address it. It is only ever read."""
    if any(stride < 0 or stride % values.itemsize for stride in values.strides):
        values = values.copy()
    if values.flags.writeable:
        return torch.from_numpy(values)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(values)


_NUMBER = (Real, Decimal, np.bool_)
_OBJECT_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_OBJECT_TIMES = {"date", "datetime", "datetime64"}
_OBJECT_DURATIONS = {"timedelta", "timedelta64"}


def _plain(column: pd.Series) -> pd.Series:
    """Return the values of a category column, and any other column as it is."""
    return column.astype(object) if isinstance(column.dtype, pd.CategoricalDtype) else column


def _holds_numbers(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.cat.categories.to_series()
    return types.is_numeric_dtype(column) or types.infer_dtype(column) in _OBJECT_NUMBERS


def is_categorical(column: pd.Series) -> bool:
    """Say whether a column's type makes it categorical: it holds text, or is a category column."""
    return isinstance(column.dtype, pd.CategoricalDtype) or types.infer_dtype(column) == "string"


def is_dates(column: pd.Series) -> bool:
    """Say whether a column holds points in time."""
    return column.dtype.kind == "M" or (column.dtype == object and types.infer_dtype(column) in _OBJECT_TIMES)


def is_durations(column: pd.Series) -> bool:
    """Say whether a column holds lengths of time."""
    return column.dtype.kind == "m" or (column.dtype == object and types.infer_dtype(column) in _OBJECT_DURATIONS)


def held_in(column: pd.Series) -> str:
    """Return what a column's cells are: "dates", "durations", "numbers" or, for all else, "text"."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.cat.categories.to_series()
    if is_dates(column):
        return "dates"
    return "durations" if is_durations(column) else "numbers" if _holds_numbers(column) else "text"


def numbers(column: pd.Series, name: object) -> np.ndarray:
    """Return a column as exact floats, with NaN where it is missing. Times become microseconds."""
    column = plain_column(column)
    if isinstance(column.dtype, pd.CategoricalDtype) and _holds_numbers(column):
        column = column.cat.remove_unused_categories()  # which need not be exact
        return np.append(numbers(column.cat.categories.to_series(), name), np.nan)[column.cat.codes]
    column = _plain(column)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufc":
        return exact_floats(column.to_numpy()[:, None], [name])[:, 0]
    present = column.notna().to_numpy()
    result = np.full(len(column), np.nan)
    if present.any():
        result[present] = _present_numbers(column[present], name)
    return result


def _present_numbers(column: pd.Series, name: object) -> np.ndarray:
    if is_dates(column):
        column = pd.to_datetime(column, utc=True).dt.tz_localize(None) - pd.Timestamp(0).as_unit("s")
    if is_durations(column):
        return (pd.to_timedelta(column) / pd.Timedelta(1, "us").as_unit("us")).to_numpy(np.float64)
    if column.dtype.kind in "biuf":
        return exact_floats(np.asarray(column)[:, None], [name])[:, 0]
    cells = column.to_numpy(object)
    for row, cell in zip(column.index, cells, strict=True):
        if isinstance(cell, str):
            raise ValueError(
                f"Column {name!r} holds numbers, but row {row} has the text {cell!r}. "
                "Fix the cell, or name the column in categorical_features when fitting."
            )
        if not isinstance(cell, _NUMBER):
            raise TypeError(
                f"Column {name!r} has a {type(cell).__name__} in row {row}: every cell of the argument must be "
                "a string or a real number."
            )
        if isinstance(cell, Decimal) and cell.is_finite() and cell == int(cell):
            cell = int(cell)
        if isinstance(cell, Integral) and (abs(int(cell)) >= 2**1023 or float(cell) != int(cell)):
            raise inexact_integer(name, cell)
    return cells.astype(np.float64)


def distinct_categories(column: pd.Series, name: object, n_rows: int) -> pd.Series:
    """Return a column's distinct values, unless they are too many for a table of `n_rows`."""
    distinct = column.dropna().drop_duplicates()
    way_out = "Leave the column out, or group its rare values."
    check_distinct(f"Categorical column {name!r}", len(distinct), n_rows, MAX_CATEGORIES, way_out)
    return distinct


def find_categories(column: pd.Series, name: object, n_rows: int | None = None) -> np.ndarray:
    """Return the sorted distinct values: float64 if they are all numbers, else text. The table may have more rows."""
    distinct = distinct_categories(column, name, n_rows or len(column))
    if _holds_numbers(_plain(distinct)):
        return np.unique(numbers(distinct, name).astype(np.float64))
    return np.unique(np.array([str(value) for value in distinct], dtype=object))
