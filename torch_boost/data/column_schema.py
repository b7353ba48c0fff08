"""Deciding how one column is read: as numbers, categories or ordered levels, or not at all."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from torch_boost.data.categories import interval_bounds
from torch_boost.data.columns import find_categories, is_categorical, is_dates, is_durations
from torch_boost.data.date_text import DateStyle, may_be_times
from torch_boost.data.dates import from_text, holds_text, zone_of
from torch_boost.data.identifiers import is_identifier, is_mostly_text
from torch_boost.data.levels import Levels, find_levels, has_ascending_numbers


class ColumnSchema(NamedTuple):
    """One column's entries in a `Schema`. A column of numbers has the defaults."""

    categories: np.ndarray | None = None
    levels: Levels | None = None
    is_identifier: bool = False
    date_style: DateStyle | None = None  # for a column of dates
    is_durations: bool = False


def may_be_categories(column: pd.Series) -> bool:
    """Say whether a column's type may make it anything other than numbers, dates or durations."""
    if column.dtype.kind in "biufmM":
        return False
    return is_categorical(column) or infer_dtype(column) == "interval" or is_mostly_text(column)


def find_column_schema(
    column: pd.Series, name: object, is_named: bool, known: ColumnSchema | None = None
) -> ColumnSchema:
    """Return how to read a column, which `categorical_features` may have named.

    In a warm start, `known` is how the last fit read it. That stays, whatever the new rows alone would give.
    """
    if known is not None:
        return _warm_start_schema(column, name, is_named, known)
    if not is_named and (times := _time_schema(column, name)):
        return times
    if not is_named and not may_be_categories(column):
        return ColumnSchema()

    if has_ascending_numbers(column):
        return ColumnSchema()
    if not is_named and _is_left_out(column):
        return ColumnSchema(is_identifier=True)
    if levels := find_levels(column):
        return ColumnSchema(levels=levels)
    return _plain_schema(column, name, is_named)


def is_hidden_from_members(column: pd.Series, is_named: bool, known: ColumnSchema | None) -> bool:
    """Say whether a column that only third-party estimators read is an identifier."""
    if is_named:
        return False
    if known is not None and known.is_identifier:
        return True
    return may_be_categories(column) and not has_ascending_numbers(column) and _is_left_out(column)


def _is_left_out(column: pd.Series) -> bool:
    """Say whether a column is an identifier. Intervals never are, however fine."""
    if not is_identifier(column):
        return False
    levels = find_levels(column)
    return levels is None or interval_bounds(levels.names[0]) is None


def _time_schema(column: pd.Series, name: object) -> ColumnSchema | None:
    """Return the schema of dates, periods, times or durations, typed or text. A category column stays categories."""
    if column.dtype.kind in "biuf" or isinstance(column.dtype, pd.CategoricalDtype):
        return None

    style = DateStyle()
    if column.dtype.kind == "O" and may_be_times(column) and holds_text(column):
        column, style = from_text(column, name, style) or (column, style)
    if is_dates(column):
        return ColumnSchema(date_style=replace(style, zone=zone_of(column, name)))
    return ColumnSchema(is_durations=True) if is_durations(column) else None


def _plain_schema(column: pd.Series, name: object, is_named: bool) -> ColumnSchema:
    return ColumnSchema(find_categories(column, name)) if is_named or is_categorical(column) else ColumnSchema()


def _warm_start_schema(column: pd.Series, name: object, is_named: bool, known: ColumnSchema) -> ColumnSchema:
    """Return the schema of a warm start's rows. Its categories are only theirs, and are joined to the known later."""
    if known.levels is not None:
        levels = find_levels(column)
        return known if levels is None else ColumnSchema(levels=known.levels.extended(levels, name))
    if (known.is_identifier or known.is_durations) and not is_named:
        return known
    if known.date_style is not None and not is_named:
        found = from_text(column, name, known.date_style, "dates") if holds_text(column) else None
        return known if found is None else ColumnSchema(date_style=found[1])
    if known.categories is None:
        return ColumnSchema() if has_ascending_numbers(column) else _plain_schema(column, name, is_named)

    # The last fit may have had too few rows to show that a text column is an identifier.
    if known.categories.dtype == object and not is_named and is_identifier(column):
        is_new = ~column.isin(known.categories)
        if is_identifier(column[is_new]):
            return known._replace(is_identifier=True)
    return _plain_schema(column, name, is_named)
