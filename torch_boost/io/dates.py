"""Recognising and parsing the ways in which dates are written."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from torch_boost.io.cells import Cells, count, matching
from torch_boost.io.options import option

MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
DATE = (
    rf"(?:{WEEKDAY})?(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d"
    rf"|\d\d?[- ]{MONTH}[- ]\d{{2,4}}|{MONTH} (?:\d\d?,? )?\d{{4}})(?:[ T]\d.*)?"
)
YEAR_AND_MONTH = r"(?:19|20)\d\d-(?:0[1-9]|1[0-2])"

ISO = "ISO8601"
NUMERIC_DAYS = (
    *("%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d"),
    *("%d.%m.%Y", "%m.%d.%Y", "%Y.%m.%d"),
    *("%d-%m-%Y", "%m-%d-%Y", "%Y-%m-%d"),
)
WORDED_DAYS = (
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%b %Y", "%B %Y"),
    *("%A, %B %d, %Y", "%a, %d %b %Y"),
)
TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p", " %H:%M:%S UTC", " %H:%M:%S GMT")
DATE_FORMATS = tuple(day + time for day in NUMERIC_DAYS + WORDED_DAYS for time in TIMES)

CELLS_TO_RECOGNISE = 1000
CELLS_TO_FIND_FORMAT = 20


def looks_like_dates(text: pa.ChunkedArray, date_format: str | None) -> bool:
    """Say whether half of the first cells are written like dates."""
    sample = text.drop_null()[:CELLS_TO_RECOGNISE]
    are_months = count(matching(sample, YEAR_AND_MONTH)) == len(sample)  # all, since seasons are written 2023-24
    n_dates = len(sample) if are_months else count(matching(sample, DATE))
    if date_format:
        n_dates = max(n_dates, _to_dates(sample.to_pandas(), date_format).count())
    return n_dates > 0 and 2 * n_dates >= len(sample)


def parse_dates(cells: Cells, date_format: str | None, advice: str) -> pd.Series:
    """Convert trimmed cells by the one format that fits them all, or say why there is none, and add `advice`."""
    text = cells.values.to_pandas()
    pass_format = f"a {option('date_format')} such as %d/%m/%y.{advice}"

    formats = _candidate_formats(text, date_format)
    if not formats:
        location, cell = cells.first(pc.is_valid(cells.values))
        problem = f"do not fit {date_format}" if date_format else "need their format named"
        raise ValueError(
            f"Column {cells.name!r} holds dates such as {cell!r} ({location}), which {problem}. Pass {pass_format}"
        )

    dates_by_format = {candidate: _to_dates(text, candidate) for candidate in formats}
    best_format = max(dates_by_format, key=lambda candidate: dates_by_format[candidate].count())
    dates = dates_by_format[best_format]
    if dates.count() < text.count():
        location, cell = cells.first(pa.array(dates.isna() & text.notna()))
        raise ValueError(
            f"Column {cells.name!r} holds dates, but {location} has {cell!r}, which does not fit {best_format}. "
            f"Fix the cell, name it with {option('missing')}, or pass {pass_format}"
        )

    if not date_format:
        _refuse_ambiguous_dates(cells, dates_by_format, best_format)
    return dates


def _candidate_formats(text: pd.Series, date_format: str | None) -> list[str]:
    """Return the formats that fit any of the first cells."""
    sample = text.dropna()[:CELLS_TO_FIND_FORMAT]
    if date_format:
        formats = [date_format, ISO]  # ISO dates cannot be misread, so a file may have columns of both
    elif _to_dates(sample, ISO).count() == len(sample):
        formats = [ISO]
    else:
        formats = [ISO, *DATE_FORMATS]
    return [candidate for candidate in formats if _to_dates(sample, candidate).count()]


def _refuse_ambiguous_dates(cells: Cells, dates_by_format: dict[str, pd.Series], best_format: str) -> None:
    """Refuse a column that a second format reads in full, but as other dates."""
    dates = dates_by_format[best_format]
    for other_format, other_dates in dates_by_format.items():
        if other_dates.count() == dates.count() and not other_dates.equals(dates):
            location, cell = cells.first(pa.array((other_dates != dates) & dates.notna()))
            raise ValueError(
                f"Column {cells.name!r} holds dates such as {cell!r} ({location}), where the day or the month could "
                f"come first. Pass {option('date_format', best_format)} or {option('date_format', other_format)}."
            )


def in_utc(values: pd.Series) -> pd.Series:
    """Put dates on one scale, whatever resolution and time zone a file gave them."""
    dates = pd.to_datetime(values, utc=True).dt.tz_localize(None)
    return dates if dates.dt.nanosecond.any() else dates.dt.as_unit("us")


def _to_dates(text: pd.Series, date_format: str) -> pd.Series:
    """Return the dates, with NaT for each cell that does not fit the format."""
    text = text.mask(text.isin(["now", "today"]))  # which pandas reads as the present, under any format
    return in_utc(pd.to_datetime(text, format=date_format, errors="coerce", utc=True))
