"""Deciding what a column holds, and converting it."""

from contextlib import suppress
from dataclasses import replace
from enum import Enum
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from torch_boost.data.date_text import DateStyle
from torch_boost.data.wording import option
from torch_boost.io.bounds import has_recurring_bounds, parse_levels
from torch_boost.io.categories import in_stored_order, parse_categories
from torch_boost.io.cells import Cells, count, matching
from torch_boost.io.dates import looks_like_times, on_one_scale, parse_times
from torch_boost.io.numeric import (
    PLAIN,
    are_codes,
    looks_numeric,
    number_series,
    parse_numbers,
    parse_plain_numbers,
    warn_of_worded_numbers,
)
from torch_boost.io.options import ReadOptions


class Kind(Enum):
    """What a column is to be read as."""

    FEATURE = "whatever the cells show"
    LABEL = "numbers or text, as the cells show"
    TEXT = "text"
    NUMBER = "numbers"
    DATE = "dates"
    DURATION = "durations"
    VALUE = "numbers to be predicted"  # the target of a regression


# An array holds the categories or classes that a model knows, to be matched by value.
ColumnType = Kind | np.ndarray


def kind_of(dtype: Any) -> Kind:
    """Return what a converted column of this type holds."""
    return {"O": Kind.TEXT, "M": Kind.DATE, "m": Kind.DURATION}.get(dtype.kind, Kind.NUMBER)


def convert(
    cells: Cells, column_type: ColumnType, options: ReadOptions, date_styles: dict[str, DateStyle]
) -> pd.Series:
    """Return the cells as `column_type` asks, or raise an error that names the cell in the way.

    `date_styles` holds, by column, how earlier rows wrote their dates. What these cells show is added to it.
    """
    if isinstance(column_type, np.ndarray):
        known_texts = {value for value in column_type.tolist() if isinstance(value, str)}
        cells = cells.trimmed(options.missing_markers - known_texts)
        if column_type.dtype.kind in "iuf":
            cells = _in_plain_spelling(cells, options)
        return parse_categories(cells, column_type)

    is_stored_as_categories = pa.types.is_dictionary(cells.values.type)
    if column_type is Kind.FEATURE and is_stored_as_categories and cells.values.type.ordered:
        return in_stored_order(parse_categories(cells.trimmed(options.missing_markers)), cells.values)
    if column_type is Kind.TEXT or (column_type is Kind.FEATURE and is_stored_as_categories):
        return _as_categories(cells.trimmed(options.missing_markers))

    column = _from_typed(cells, column_type, options)
    if column is None:
        column = _from_text(replace(cells, values=cells.text()), column_type, options, date_styles)
    _check_kind(cells.name, column, column_type)
    return column


def _as_categories(cells: Cells) -> pd.Series:
    """Return categories, with a category type if an estimator could take their plain text for dates."""
    column = parse_categories(cells)
    return column.astype("category") if looks_like_times(cells.values) else column


def _in_plain_spelling(cells: Cells, options: ReadOptions) -> Cells:
    """Respell amounts, so that $1,000 matches the class 1000. A column with any other text is left as it is."""
    with suppress(ValueError):
        numbers = parse_numbers(cells, replace(options, missing=()), advice="")
        return replace(cells, values=pa.chunked_array([pa.array(numbers)]).cast(pa.string()))
    return cells


def _check_kind(name: str, column: pd.Series, expected: Kind) -> None:
    actual = kind_of(column.dtype)
    if expected is Kind.VALUE and actual is Kind.DATE:
        raise ValueError(f"Regression needs numbers, but column {name!r} holds dates.")
    if expected in (Kind.NUMBER, Kind.DATE, Kind.DURATION) and actual is not expected and column.count():
        raise ValueError(f"Column {name!r} holds {actual.value}, but it held {expected.value} in training.")


def _from_typed(cells: Cells, kind: Kind, options: ReadOptions) -> pd.Series | None:
    """Convert cells that the file stores as booleans, numbers, dates or durations. Return None for any others."""
    values = cells.values
    if pa.types.is_boolean(values.type):
        if kind is Kind.LABEL:
            return values.to_pandas()
        return number_series(values.cast(pa.int64()), options)
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        return number_series(values, options)
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        return on_one_scale(values.to_pandas())
    if getattr(values.type, "extension_name", None) == "pandas.period":
        return on_one_scale(values.to_pandas().dt.start_time)
    if pa.types.is_duration(values.type):
        if kind in (Kind.NUMBER, Kind.VALUE, Kind.LABEL):
            return values.to_pandas() / pd.Timedelta(1, "us")  # the unit that a model gives durations
        return values.to_pandas()
    return None


def _from_text(cells: Cells, kind: Kind, options: ReadOptions, date_styles: dict[str, DateStyle]) -> pd.Series:
    """Convert text to the first type that fits: plain numbers, dates, booleans, categories, or other numbers."""
    may_be_text = kind in (Kind.FEATURE, Kind.LABEL)
    may_be_dates = kind not in (Kind.NUMBER, Kind.VALUE)

    if not (may_be_dates and options.date_format):  # under a format such as %Y%m%d, dates look like plain numbers
        numbers = parse_plain_numbers(cells, options)
        if numbers is not None:
            return numbers

    cells = cells.trimmed(options.missing_markers)
    text = cells.values

    advice = ""
    if may_be_text:
        advice = f" If the column is made of categories, pass {option('categorical', [cells.name])}."

    if may_be_dates:
        times = _from_date_text(cells, kind, options, date_styles, advice)
        if times is not None:
            return times

    if kind is not Kind.LABEL and _are_booleans(text):
        is_true = pc.equal(pc.utf8_lower(text), "true")
        return number_series(is_true.cast(pa.int64()), options)

    if kind is Kind.VALUE and not looks_numeric(text):
        location, cell = cells.first(pc.is_valid(text))
        raise ValueError(
            f"Regression needs numbers, but column {cells.name!r} holds text, such as {cell!r} on {location}."
        )

    if may_be_text and not looks_numeric(text):
        warn_of_worded_numbers(cells)
        return parse_categories(cells)

    if kind is Kind.FEATURE and has_recurring_bounds(text):
        return parse_levels(cells)
    if kind is Kind.FEATURE and are_codes(text):
        return parse_categories(cells)
    return parse_numbers(cells, options, advice)


def _from_date_text(
    cells: Cells, kind: Kind, options: ReadOptions, date_styles: dict[str, DateStyle], advice: str
) -> pd.Series | None:
    """Convert dates and times, and the codes that only look like them. Return None for other text."""
    is_alike = looks_like_times(cells.values)
    if kind is Kind.LABEL:
        return parse_categories(cells) if is_alike else None

    expected = None if kind is Kind.FEATURE else kind.value
    found = parse_times(cells, options.date_format, date_styles.get(cells.name, DateStyle()), expected, advice)
    if found is None:
        has_numbers = is_alike and count(matching(cells.values, PLAIN)) > len(cells.values) / 2
        return _as_categories(cells) if is_alike and not has_numbers else None

    times, date_styles[cells.name] = found
    return times


def _are_booleans(text: pa.ChunkedArray) -> bool:
    head = text.drop_null()[:10]  # which rules out most columns cheaply
    return all(pc.all(matching(part, "true|false")).as_py() for part in (head, text))


def as_written(cells: Cells) -> pd.Series:
    """Return the cells as the file spells them, missing markers too, or as text if it holds them typed."""
    stored_type = cells.values.type
    if pa.types.is_nested(stored_type):
        raise ValueError(f"Column {cells.name!r} holds {stored_type}, which does not fit in a cell of text.")

    text = cells.text()
    if pa.types.is_timestamp(stored_type):
        text = pc.replace_substring_regex(text, r"\.0+(\D|$)", r"\1")  # 12:00:00.000 becomes 12:00:00
    elif cells.unit == "line":  # of the two parsers, only one drops the spaces round a cell
        text = pc.utf8_trim_whitespace(text)

    index = pd.Index(cells.row_numbers, name=cells.unit)
    return pd.Series(text.fill_null("").to_numpy(), index=index, dtype=object, name=cells.name)
