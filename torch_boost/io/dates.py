"""A file's cells as dates or times: by a format that the user has named, or as text is read in Python."""

import re

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from torch_boost.data.date_text import ORDERS, DateStyle, DateTextError, may_be_times, read_times
from torch_boost.data.wording import option
from torch_boost.io.cells import Cells

PROBED_CELLS = 1000
STRPTIME_FIRST_YEAR = 1969


def looks_like_times(text: pa.ChunkedArray) -> bool:
    """Say whether the first cells could be dates or times."""
    return may_be_times(text.drop_null()[:100].to_pylist())


def parse_times(
    cells: Cells, date_format: str | None, known: DateStyle, expected: str | None, advice: str
) -> tuple[pd.Series, DateStyle] | None:
    """Return trimmed cells as `read_times` does, or say what is in the way, and add `advice`."""
    stated = None
    if date_format:
        known = _style_of(date_format, known)
        if expected != "durations":
            stated = _in_format(cells.values, date_format)
    if stated is not None and stated.count() == len(stated) - cells.values.null_count:
        return stated, known

    found = None
    if looks_like_times(cells.values) or (expected and stated is None and _has_text(cells.values)):
        try:
            found = read_times(cells.values.to_pandas(), known, expected)
        except DateTextError as error:
            raise ValueError(_explained(error, cells) + advice) from None

    if found is None and stated is not None:
        location, cell = cells.first(pc.and_(pa.array(stated.isna()), pc.is_valid(cells.values)))
        raise ValueError(
            f"Column {cells.name!r} holds dates, but {location} has {cell!r}, which does not fit {date_format}. "
            f"Fix the cell, or name it with {option('missing')}.{advice}"
        )
    return found


def _has_text(values: pa.ChunkedArray) -> bool:
    return values.null_count < len(values)


def _explained(error: DateTextError, cells: Cells) -> str:
    location, cell = cells.first(pc.equal(cells.values, error.cell))
    if error.formats:
        flags = " or ".join(option("date_format", date_format) for date_format in error.formats)
        return f"Column {cells.name!r} holds dates such as {cell!r} ({location}), which {error}. Pass {flags}."
    return (
        f"Column {cells.name!r} holds dates or times, but {location} has {cell!r}, which {error}. "
        f"Fix the cell, name it with {option('missing')}, or pass a {option('date_format')} such as %d/%m/%y."
    )


def _style_of(date_format: str, known: DateStyle) -> DateStyle:
    """Return the order that a format names. It also holds for columns with other marks, or with a time."""
    order = "".join(re.findall(r"%([dmyY])", date_format)).lower()
    if order not in ORDERS or re.match(r"[^%]*%Y", date_format):  # a leading year of four digits says nothing of others
        order = known.order or ""
    return DateStyle(order or None, STRPTIME_FIRST_YEAR if "%y" in date_format else known.first_year)


def _in_format(text: pa.ChunkedArray, date_format: str) -> pd.Series | None:
    """Return the dates, with NaT where a cell does not fit, or None unless half of the first cells fit."""
    sample = _to_dates(text.drop_null()[:PROBED_CELLS].to_pandas(), date_format)
    if sample.count() == 0 or 2 * sample.count() < len(sample):
        return None
    return _to_dates(text.to_pandas(), date_format)


def _to_dates(text: pd.Series, date_format: str) -> pd.Series:
    text = text.mask(text.isin(["now", "today"]))  # which pandas reads as the present, under any format
    dates = pd.to_datetime(text, format=date_format, errors="coerce", utc=True)
    has_zone = re.search(r"%[zZ]|UTC|GMT|Z$", date_format)
    return on_one_scale(dates if has_zone else dates.dt.tz_localize(None))


def on_one_scale(values: pd.Series) -> pd.Series:
    """Return dates in one resolution, and in UTC if they have a time zone."""
    dates = pd.to_datetime(values)
    if dates.dt.tz is not None:
        dates = dates.dt.tz_convert("UTC")
    return dates if dates.dt.nanosecond.any() else dates.dt.as_unit("us")
