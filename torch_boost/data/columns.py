"""What a column holds, numbers or categories, and its numbers as floats without losing a digit.

An integer that float64 cannot hold is refused. `longdouble` is rounded, with a warning if two values become equal.
"""

import warnings
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from numbers import Integral, Real

import numpy as np
import pandas as pd
import torch
from pandas.api import types
from torch import Tensor

from torch_boost.data.containers import plain_column
from torch_boost.data.limits import MAX_CATEGORIES, check_memory
from torch_boost.data.user_warnings import warn

# Each type holds every integer up to this size exactly.
FLOAT32_INTEGERS = 2**24
FLOAT64_INTEGERS = 2**53

CONVERTING_X = "Converting X to floating point"
_NOT_REAL = "Complex data not supported: X must hold real numbers."

# What `infer_dtype` calls a column of Python objects.
_OBJECT_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_OBJECT_DATES = {"date", "datetime", "datetime64", "period"}
_OBJECT_DURATIONS = {"timedelta", "timedelta64", "time"}

_NUMBER_TYPES = (Real, Decimal, np.bool_)


def exact_floats(values: np.ndarray, names: Sequence[object]) -> np.ndarray:
    """Return `values` [rows, columns] as float32 if that holds their type or range, else as float64."""
    if values.dtype.kind == "c":
        raise ValueError(_NOT_REAL)
    if values.dtype in (np.float32, np.float64):
        return values

    if values.dtype.kind == "f":
        needs_float64 = values.itemsize > 4
        if values.itemsize > 8:
            _warn_of_merged_values(values, names)
    else:
        check_memory(CONVERTING_X, 4 * values.size)  # before the pass that finds the range
        largest = max(int(values.max(initial=0)), -int(values.min(initial=0)))
        needs_float64 = largest > FLOAT32_INTEGERS
        if largest > FLOAT64_INTEGERS:
            _check_integers(values, names)

    dtype = np.dtype(np.float64 if needs_float64 else np.float32)
    check_memory(CONVERTING_X, dtype.itemsize * values.size)
    return values.astype(dtype)


def _warn_of_merged_values(values: np.ndarray, names: Sequence[object]) -> None:
    """Warn where rounding makes two of a column's values equal. It keeps their order, so only that costs a split."""
    for name, column in zip(names, values.T, strict=True):
        distinct = np.unique(column)
        with np.errstate(over="ignore"):
            rounded = distinct.astype(np.float64)

        merged = rounded[1:] == rounded[:-1]
        if merged.any():
            first = merged.argmax()
            subject = "X" if name is None else f"Column {name!r}"
            warn(
                f"{subject} holds {distinct[first]!s} and {distinct[first + 1]!s}, which are the same in float64, so "
                "no split can separate them. Subtract an offset from the column, or change its unit."
            )
            return


def _check_integers(values: np.ndarray, names: Sequence[object]) -> None:
    for name, column in zip(names, values.T, strict=True):
        rounded = column.astype(np.float64)
        with np.errstate(invalid="ignore"):
            changed = rounded.astype(column.dtype) != column
        overflows = rounded >= float(np.iinfo(column.dtype).max)

        inexact = changed | overflows
        if inexact.any():
            raise _inexact_integer_error(name, column[inexact.argmax()])


def _inexact_integer_error(name: object, value: object) -> ValueError:
    return ValueError(
        f"Column {name!r} holds the integer {value}, which float64 cannot hold exactly. "
        "Subtract an offset from the column, or use a coarser unit."
    )


def exact_tensor(values: Tensor) -> Tensor:
    """Return the dense `values` [rows, columns] as a float32 or float64 tensor on its own device."""
    if values.is_complex():
        raise ValueError(_NOT_REAL)

    values = values.detach().to_dense()  # from the layout of oneDNN
    if values.dtype in (torch.float32, torch.float64):
        return values
    if values.element_size() <= 2:
        check_memory(CONVERTING_X, 4 * values.numel(), values.device)
        return values.float()
    if values.device.type != "cpu" and values.dtype.is_signed and values.double().abs().max() < FLOAT64_INTEGERS:
        return values.double()

    floats = exact_floats(values.cpu().numpy(), range(values.shape[1]))
    return shared_tensor(floats).to(values.device)


def shared_tensor(values: np.ndarray) -> Tensor:
    """Return a tensor over the same memory where torch can address it. It must only be read."""
    if any(stride < 0 or stride % values.itemsize for stride in values.strides):
        values = values.copy()
    if values.flags.writeable:
        return torch.from_numpy(values)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(values)


def _has_category_dtype(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype)


def _holds_numbers(column: pd.Series) -> bool:
    if _has_category_dtype(column):
        column = column.cat.categories.to_series()
    return types.is_numeric_dtype(column) or types.infer_dtype(column) in _OBJECT_NUMBERS


def is_categorical(column: pd.Series) -> bool:
    """Say whether a column's type makes it categorical: it holds text, or is a category column."""
    return _has_category_dtype(column) or types.infer_dtype(column) == "string"


def is_dates(column: pd.Series) -> bool:
    """Say whether a column holds points in time. A period counts as its start."""
    if isinstance(column.dtype, pd.PeriodDtype):
        return True
    return column.dtype.kind == "M" or (column.dtype == object and types.infer_dtype(column) in _OBJECT_DATES)


def is_durations(column: pd.Series) -> bool:
    """Say whether a column holds lengths of time. A time of day counts as the time since midnight."""
    return column.dtype.kind == "m" or (column.dtype == object and types.infer_dtype(column) in _OBJECT_DURATIONS)


def held_in(column: pd.Series) -> str:
    """Return what a column's cells are: "dates", "durations", "numbers" or, for all else, "text"."""
    if _has_category_dtype(column):
        column = column.cat.categories.to_series()
    if is_dates(column):
        return "dates"
    if is_durations(column):
        return "durations"
    if _holds_numbers(column):
        return "numbers"
    return "text"


def numbers(column: pd.Series, name: object) -> np.ndarray:
    """Return a column as exact floats, with NaN where it is missing. Dates and durations become microseconds."""
    column = plain_column(column)
    if _has_category_dtype(column):
        if _holds_numbers(column):
            return _category_numbers(column, name)
        column = column.astype(object)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufc":
        return _exact_vector(column.to_numpy(), name)

    present = column.notna().to_numpy()
    result = np.full(len(column), np.nan)
    if present.any():
        result[present] = _present_numbers(column[present], name)
    return result


def _exact_vector(values: np.ndarray, name: object) -> np.ndarray:
    return exact_floats(values[:, None], [name])[:, 0]


def _category_numbers(column: pd.Series, name: object) -> np.ndarray:
    column = column.cat.remove_unused_categories()  # which need not be exact
    categories = numbers(column.cat.categories.to_series(), name)
    return np.append(categories, np.nan)[column.cat.codes]  # a missing cell has the code -1


def _present_numbers(column: pd.Series, name: object) -> np.ndarray:
    """Return a column without missing cells as exact floats."""
    if column.dtype.kind == "O":
        column = _without_periods_and_clocks(column)
    if is_dates(column):
        epoch = pd.Timestamp(0).as_unit("s")
        column = pd.to_datetime(column, utc=True).dt.tz_localize(None) - epoch
    if is_durations(column):
        microsecond = pd.Timedelta(1, "us").as_unit("us")
        return (pd.to_timedelta(column) / microsecond).to_numpy(np.float64)
    if column.dtype.kind in "biuf":
        return _exact_vector(np.asarray(column), name)

    cells = column.to_numpy(object)
    for row, cell in zip(column.index, cells, strict=True):
        _check_cell(cell, name, row)
    return cells.astype(np.float64)


def _without_periods_and_clocks(column: pd.Series) -> pd.Series:
    """Return periods as their starts, and times of day as the time since midnight."""
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.start_time
    kind = types.infer_dtype(column)
    if kind == "period":
        return column.map(lambda period: period.start_time)
    if kind == "time":
        return column.map(_since_midnight)
    return column


def _since_midnight(clock: time) -> timedelta:
    return datetime.combine(date.min, clock, tzinfo=None) - datetime.min - (clock.utcoffset() or timedelta())


def _check_cell(cell: object, name: object, row: object) -> None:
    """Refuse a Python object that is not a number, or is an integer that float64 would round."""
    if isinstance(cell, str):
        raise ValueError(
            f"Column {name!r} holds numbers, but row {row} has the text {cell!r}. "
            "Fix the cell, or name the column in categorical_features when fitting."
        )
    if not isinstance(cell, _NUMBER_TYPES):
        raise TypeError(
            f"Column {name!r} has a {type(cell).__name__} in row {row}: every cell of the argument must be "
            "a string or a real number."
        )

    if isinstance(cell, Decimal) and cell.is_finite() and cell == int(cell):
        cell = int(cell)
    if isinstance(cell, Integral):
        integer = int(cell)
        if abs(integer) >= 2**1023 or float(integer) != integer:  # `float` would overflow on the former
            raise _inexact_integer_error(name, cell)


def find_categories(column: pd.Series, name: object) -> np.ndarray:
    """Return the sorted distinct values: float64 if they are all numbers, else text."""
    distinct = column.dropna().drop_duplicates()
    if len(distinct) > MAX_CATEGORIES:
        raise ValueError(
            f"Categorical column {name!r} has {len(distinct):,} distinct values; the limit is {MAX_CATEGORIES:,}. "
            "Leave the column out, or group its rare values."
        )

    used = distinct.astype(object) if _has_category_dtype(distinct) else distinct  # without the unused categories
    if _holds_numbers(used):
        return np.unique(numbers(distinct, name).astype(np.float64))
    return np.unique(np.array([str(value) for value in distinct], dtype=object))
