"""Text cells as dates."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from torch_boost.io.cells import Cells, count, matching

MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
DATE = (
    rf"(?:{WEEKDAY})?(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d"
    rf"|\d\d?[- ]{MONTH}[- ]\d{{2,4}}|{MONTH} (?:\d\d?,? )?\d{{4}})(?:[ T]\d.*)?"
)
YEAR_AND_MONTH = r"(?:19|20)\d\d-(?:0[1-9]|1[0-2])"
DAYS = (
    *(mark.join(order) for mark in "/.-" for order in (("%d", "%m", "%Y"), ("%m", "%d", "%Y"), ("%Y", "%m", "%d"))),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%b %Y", "%B %Y"),
    *("%A, %B %d, %Y", "%a, %d %b %Y"),
)
TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p", " %H:%M:%S UTC", " %H:%M:%S GMT")
FORMATS = tuple(day + time for day in DAYS for time in TIMES)


def looks_like_dates(text: pa.ChunkedArray, date_format: str | None) -> bool:
    sample = text.drop_null()[:1000]
    n_dates = count(matching(sample, DATE))
    if count(matching(sample, YEAR_AND_MONTH)) == len(sample):  # all of them, since seasons are written 2023-24
        n_dates = len(sample)
    if date_format:
        n_dates = max(n_dates, _parse(sample.to_pandas(), date_format).count())
    return n_dates > 0 and 2 * n_dates >= len(sample)


def parse_dates(cells: Cells, date_format: str | None, advice: str) -> pd.Series:
    """Convert trimmed cells by the one reading that fits them all, or say why there is none."""
    text = cells.values.to_pandas()
    sample = text.dropna()[:20]
    # ISO dates cannot be misread, so they may stand beside a column in the named format.
    formats = (date_format, "ISO8601") if date_format else ("ISO8601", *FORMATS)
    if not date_format and _parse(sample, "ISO8601").count() == len(sample):
        formats = formats[:1]
    likely = [form for form in formats if _parse(sample, form).count()]
    if not likely:
        tried = f"do not fit {date_format}" if date_format else "need their format named"
        place, cell = cells.first(pc.is_valid(cells.values))
        raise ValueError(
            f"Column {cells.name!r} holds dates such as {cell!r} ({place}), which {tried}. "
            f"Pass a --date-format such as %d/%m/%y.{advice}"
        )
    readings = {form: _parse(text, form) for form in likely}
    best = max(readings, key=lambda form: readings[form].count())
    dates = readings[best]
    if dates.count() < text.count():
        place, cell = cells.first(pa.array(dates.isna() & text.notna()))
        raise ValueError(
            f"Column {cells.name!r} holds dates, but {place} has {cell!r}, which does not fit {best}. "
            f"Fix the cell, name it with --missing, or pass a --date-format such as %d/%m/%y.{advice}"
        )
    for form, other in readings.items():
        if not date_format and other.count() == dates.count() and not other.equals(dates):
            place, cell = cells.first(pc.and_(pa.array(other != dates), pa.array(text.notna())))
            raise ValueError(
                f"Column {cells.name!r} holds dates such as {cell!r} ({place}), where the day or the month could "
                f"come first. Pass --date-format '{best}' or --date-format '{form}'."
            )
    return dates


def in_utc(values: pd.Series) -> pd.Series:
    """Put dates on one scale, whatever resolution and time zone a file gave them."""
    dates = pd.to_datetime(values, utc=True).dt.tz_localize(None)
    return dates if dates.dt.nanosecond.any() else dates.dt.as_unit("us")


def _parse(text: pd.Series, form: str) -> pd.Series:
    text = text.mask(text.isin(["now", "today"]))  # which pandas reads as the present, under any format
    return in_utc(pd.to_datetime(text, format=form, errors="coerce", utc=True))
