"""Deciding how one column is read: as numbers, categories or ordered levels, or not at all."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from torch_boost.data.columns import find_categories, is_categorical, is_dates, is_durations
from torch_boost.data.date_text import DateStyle, may_be_times
from torch_boost.data.dates import from_text, holds_text, with_zone
from torch_boost.data.identifiers import is_identifier, is_mostly_text
from torch_boost.data.levels import Levels, find_levels, has_ascending_numbers, interval_bounds


class Reading(NamedTuple):
    """One column's entries in a `Schema`. A column of numbers has the defaults."""

    categories: np.ndarray | None = None
    levels: Levels | None = None
    is_identifier: bool = False
    date_style: DateStyle | None = None  # for a column of dates
    is_durations: bool = False


def is_labelled(column: pd.Series) -> bool:
    """Say whether a column's type may make it anything other than numbers, dates or durations."""
    if column.dtype.kind in "biufmM":
        return False
    return is_categorical(column) or infer_dtype(column) == "interval" or is_mostly_text(column)


def find_reading(column: pd.Series, name: object, is_named: bool, known: Reading | None = None) -> Reading:
    """Return how to read a column, which `categorical_features` may have named.

    In a warm start, `known` is how the last fit read it. That reading stays, whatever the new rows alone would give.
    """
    if known is not None:
        return _further_reading(column, name, is_named, known)
    if not is_named and (times := _time_reading(column, name)):
        return times
    if not is_named and not is_labelled(column):
        return Reading()

    if has_ascending_numbers(column):
        return Reading()
    if not is_named and _names_rows(column):
        return Reading(is_identifier=True)
    if levels := find_levels(column):
        return Reading(levels=levels)
    return _plain_reading(column, name, is_named)


def is_hidden_from_members(column: pd.Series, is_named: bool, known: Reading | None) -> bool:
    """Say whether a column that only third-party estimators read is an identifier."""
    if is_named:
        return False
    if known is not None and known.is_identifier:
        return True
    return is_labelled(column) and not has_ascending_numbers(column) and _names_rows(column)


def _names_rows(column: pd.Series) -> bool:
    """Say whether a column is an identifier. Intervals never are, however fine."""
    if not is_identifier(column):
        return False
    levels = find_levels(column)
    return levels is None or interval_bounds(levels.names[0]) is None


def _time_reading(column: pd.Series, name: object) -> Reading | None:
    """Return the reading of dates, periods, times or durations, typed or text. A category column stays categories."""
    if column.dtype.kind in "biuf" or isinstance(column.dtype, pd.CategoricalDtype):
        return None

    style = DateStyle()
    if column.dtype.kind == "O" and may_be_times(column) and holds_text(column):
        column, style = from_text(column, name, style) or (column, style)
    if is_dates(column):
        return Reading(date_style=with_zone(style, column, name))
    return Reading(is_durations=True) if is_durations(column) else None


def _plain_reading(column: pd.Series, name: object, is_named: bool) -> Reading:
    return Reading(find_categories(column, name)) if is_named or is_categorical(column) else Reading()


def _further_reading(column: pd.Series, name: object, is_named: bool, known: Reading) -> Reading:
    """Return the reading of a warm start's rows. Its categories are only theirs, and are joined to the known later."""
    if known.levels is not None:
        levels = find_levels(column)
        return known if levels is None else Reading(levels=known.levels.extended(levels, name))
    if (known.is_identifier or known.is_durations) and not is_named:
        return known
    if known.date_style is not None and not is_named:
        found = from_text(column, name, known.date_style, "dates") if holds_text(column) else None
        return known if found is None else Reading(date_style=found[1])
    if known.categories is None:
        return Reading() if has_ascending_numbers(column) else _plain_reading(column, name, is_named)

    # The last fit may have had too few rows to show that a text column is an identifier.
    if known.categories.dtype == object and not is_named and is_identifier(column):
        is_new = ~column.isin(known.categories)
        if is_identifier(column[is_new]):
            return known._replace(is_identifier=True)
    return _plain_reading(column, name, is_named)
