"""A column's cells as a file holds them, and the ways in which numbers and dates are written."""

import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from torch_boost.data.columns import FLOAT64_INTEGERS
from torch_boost.io.options import ReadOptions, option

PLAIN = r"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf|infinity)"
SPACES = " \u00a0\u202f"
# What a person would still call a number: grouped, bracketed, a time, or with a currency or a short unit.
DECORATED = (
    rf"[-+(\x{{2212}}\x{{2013}}]?\p{{Sc}}? ?-?[.,]?\pN[\pN.,:'{SPACES}]*(?:e[-+]?\d+)?(?:[%)-]|\p{{Sc}}| \pL{{1,3}})?"
)
GROUPED_OR_DECIMAL = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
# A number in words or signs, which may as well be the name of a category, such as "36 months".
WORDED = r"(?:[^\pL\pN]{0,3}|\pL{3} |\pL{1,2}\p{Sc} ?)-?\d[\d.,_]*(?:d[-+]\d+|\D{0,12})"
FEW_CATEGORIES = 12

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
DATE_FORMATS = tuple(day + time for day in DAYS for time in TIMES)


@dataclass(frozen=True)
class Cells:
    """One column's cells, with where each came from so that an error can point at it."""

    name: str
    values: pa.ChunkedArray
    row_numbers: np.ndarray  # [rows], counted from 1
    unit: str  # what `row_numbers` counts: "line" or "row"

    def first(self, chosen: pa.ChunkedArray) -> tuple[str, str]:
        """Give the place and the text of the first cell for which `chosen` is true."""
        row = pc.index(chosen, True).as_py()
        return f"{self.unit} {self.row_numbers[row]}", shorten(str(self.values[row].as_py()))


def shorten(text: str, length: int = 60) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def matching(text: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    """Tell which cells match the whole pattern, in any letter case. Missing cells give null."""
    return pc.match_substring_regex(text, f"(?i)^(?:{pattern})$")


def count(chosen: pa.ChunkedArray) -> int:
    return pc.sum(chosen).as_py() or 0


def is_number(cell: str) -> bool:
    return re.fullmatch(PLAIN, cell.replace(",", "."), re.IGNORECASE) is not None


def find_decimal_mark(cells: Iterable[str], separator: str, thousands: str | None) -> str:
    """Choose the comma only if some cell needs it and none needs the point; 1,234 and 1.234 could be either."""
    if thousands in (".", ","):
        return "," if thousands == "." else "."
    if separator == ",":
        return "."  # A quoted "1,2" is as likely a list as a number, so it takes the option.
    marks = set()
    doubtful = None
    for cell in cells:
        found = re.fullmatch(rf"[-+]?[\d.,{SPACES}]*([.,])\d+(?:[eE][-+]?\d+)?", cell)
        if re.fullmatch(GROUPED_OR_DECIMAL, cell):
            doubtful = doubtful or cell
        elif found and cell.count(found[1]) == 1:
            marks.add(found[1])
    # Semicolons come from the locales that group digits with a point.
    if doubtful and not marks and separator == ";":
        raise ValueError(f"Numbers such as {doubtful!r} can be read in two ways. {_remedy(doubtful)}")
    return "," if marks == {","} else "."


def parse_clean(cells: Cells, options: ReadOptions) -> pd.Series | None:
    """Convert a column of nothing but plain numbers without looking at it twice. Give None for any other."""
    if options.decimal == "," or options.thousands or options.not_missing:
        return None
    try:
        # A cast runs on past its first failure, so a column of words is ruled out on a few cells.
        cells.values[:100].cast(pa.float64())
        return _to_numbers(cells, cells.values, options)
    except pa.ArrowInvalid:
        return None


def looks_numeric(text: pa.ChunkedArray) -> bool:
    """Tell whether half the cells, or half the distinct values, are written like numbers."""
    tally = pc.value_counts(text.drop_null())
    numeric = matching(tally.field("values"), f"{PLAIN}|{DECORATED}")
    n_numeric_cells = count(tally.field("counts").filter(numeric))
    return 2 * count(numeric) >= len(tally) or 2 * n_numeric_cells >= len(text) - text.null_count


def warn_of_worded_numbers(cells: Cells) -> None:
    """Point out a column that becomes many categories only because its numbers have units or signs."""
    distinct = pc.unique(cells.values).drop_null()
    if len(distinct) > FEW_CATEGORIES and 2 * count(matching(distinct, WORDED)) > len(distinct):
        place, cell = cells.first(matching(cells.values, WORDED))
        warnings.warn(
            f"Column {cells.name!r} is read as {len(distinct):,} categories, with cells such as {cell!r} on {place}. "
            f"If they are amounts, write them as plain numbers; if not, pass {option('categorical', [cells.name])}.",
            stacklevel=2,
        )


def parse_numbers(cells: Cells, options: ReadOptions, advice: str) -> pd.Series:
    """Convert trimmed cells, or name the first one that is not a number."""
    text = pc.replace_substring_regex(cells.values, "^[\u2212\u2013]", "-")
    decimal = options.decimal or "."
    if options.thousands:
        mark = f"[{SPACES}]" if options.thousands == " " else re.escape(options.thousands)
        grouped = matching(text, rf"[-+]?\d{{1,3}}(?:{mark}\d{{3}})+(?:[{decimal}]\d*)?")
        text = pc.if_else(grouped, pc.replace_substring_regex(text, mark, ""), text)
    stray = pc.invert(matching(text, PLAIN.replace(r"\.", f"[{decimal}]")))
    if count(stray):
        place, cell = cells.first(stray)
        if place == f"line {cells.row_numbers[0]}" and count(stray) == 1 and not is_number(cell):
            above = (
                f"holds units, pass {option('units_row', True)}; if it is the header"
                if options.header
                else f"is the header, leave out {option('header', False)}; if it is a title"
            )
            skip = option("skip_rows", int(cells.row_numbers[0]) - options.header)
            advice = f" If that line {above}, pass {skip}.{advice}"
        raise ValueError(f"Column {cells.name!r} holds numbers, but {place} has {cell!r}. {_remedy(cell)}{advice}")
    return _to_numbers(cells, pc.replace_substring(text, decimal, "."), options)


def missing_numbers(options: ReadOptions) -> list[float]:
    return [float(marker.replace(",", ".")) for marker in options.missing if is_number(marker)]


def from_typed(values: pa.ChunkedArray, options: ReadOptions) -> pd.Series:
    """Hand numbers to pandas, with those that `options.missing` names taken out."""
    if markers := missing_numbers(options):
        values = pc.if_else(pa.array(np.isin(values.to_numpy(), markers)), None, values)
    if pa.types.is_integer(values.type) and values.null_count and _is_huge(values.to_numpy()):
        # NaN would force these into float64, which rounds them.
        return pd.Series(pd.array(values.to_pylist()))
    return pd.Series(np.require(values.to_numpy(), requirements="W"), copy=False)


def _to_numbers(cells: Cells, text: pa.ChunkedArray, options: ReadOptions) -> pd.Series:
    values = text.cast(pa.float64())
    first = values[:100].drop_null().to_numpy()  # a fraction among these saves looking at the text
    if np.array_equal(first, np.floor(first)) and pc.all(pc.ascii_is_decimal(pc.ascii_ltrim(text, "+-"))).as_py():
        if not _is_huge(values.to_numpy()):
            return from_typed(values.cast(pa.int64()), options)
        try:
            values = pc.utf8_ltrim(text, "+").cast(pa.int64())
        except pa.ArrowInvalid:
            place, cell = cells.first(pc.greater_equal(pc.abs(values), 2.0**63))
            raise ValueError(
                f"Column {cells.name!r} has {cell} on {place}, too long an integer to hold exactly. "
                f"If it is an identifier, pass {option('ignore', [cells.name])}."
            ) from None
    return from_typed(values, options)


def _is_huge(values: np.ndarray) -> bool:
    return bool((np.abs(values) >= FLOAT64_INTEGERS).any())


def _remedy(cell: str) -> str:
    if re.fullmatch(GROUPED_OR_DECIMAL, cell):
        mark = cell[-4]
        return f"Pass {option('thousands', mark)} or {option('decimal', mark)} to say what the '{mark}' means."
    if grouped := re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}([.,'{SPACES}])\d{{3}}(?:\1\d{{3}})*(?:[.,]\d+)?", cell):
        return f"Pass {option('thousands', ' ' if grouped[1] in SPACES else grouped[1])}."
    if is_number(cell):
        return f"Use one decimal mark throughout, and name it with {option('decimal', ',' if ',' in cell else '.')}."
    if clock := re.fullmatch(r"\d\d?:\d\d(:\d\d)?", cell):
        return f"For times of day, pass {option('date_format')} %H:%M{':%S' if clock[1] else ''}."
    if re.search(r"\d", cell) and not cell.startswith("#"):  # a spreadsheet's #DIV/0! is no number
        return "Write it as a plain number."
    return f"Fix the cell, delete the row if it is not data, or pass {option('missing', [cell])}."


def looks_like_dates(text: pa.ChunkedArray, date_format: str | None) -> bool:
    sample = text.drop_null()[:1000]
    n_dates = count(matching(sample, DATE))
    if count(matching(sample, YEAR_AND_MONTH)) == len(sample):  # all of them, since seasons are written 2023-24
        n_dates = len(sample)
    if date_format:
        n_dates = max(n_dates, _to_dates(sample.to_pandas(), date_format).count())
    return n_dates > 0 and 2 * n_dates >= len(sample)


def parse_dates(cells: Cells, date_format: str | None, advice: str) -> pd.Series:
    """Convert trimmed cells by the one format that fits them all, or say why there is none."""
    text = cells.values.to_pandas()
    sample = text.dropna()[:20]
    # ISO dates cannot be misread, so they may stand beside a column in the named format.
    formats = (date_format, "ISO8601") if date_format else ("ISO8601", *DATE_FORMATS)
    if not date_format and _to_dates(sample, "ISO8601").count() == len(sample):
        formats = formats[:1]
    way_out = f"a {option('date_format')} such as %d/%m/%y.{advice}"
    likely = [form for form in formats if _to_dates(sample, form).count()]
    if not likely:
        tried = f"do not fit {date_format}" if date_format else "need their format named"
        place, cell = cells.first(pc.is_valid(cells.values))
        raise ValueError(f"Column {cells.name!r} holds dates such as {cell!r} ({place}), which {tried}. Pass {way_out}")
    by_format = {form: _to_dates(text, form) for form in likely}
    best = max(by_format, key=lambda form: by_format[form].count())
    dates = by_format[best]
    if dates.count() < text.count():
        place, cell = cells.first(pa.array(dates.isna() & text.notna()))
        raise ValueError(
            f"Column {cells.name!r} holds dates, but {place} has {cell!r}, which does not fit {best}. "
            f"Fix the cell, name it with {option('missing')}, or pass {way_out}"
        )
    for form, other in by_format.items():
        if not date_format and other.count() == dates.count() and not other.equals(dates):
            place, cell = cells.first(pc.and_(pa.array(other != dates), pa.array(text.notna())))
            raise ValueError(
                f"Column {cells.name!r} holds dates such as {cell!r} ({place}), where the day or the month could "
                f"come first. Pass {option('date_format', best)} or {option('date_format', form)}."
            )
    return dates


def in_utc(values: pd.Series) -> pd.Series:
    """Put dates on one scale, whatever resolution and time zone a file gave them."""
    dates = pd.to_datetime(values, utc=True).dt.tz_localize(None)
    return dates if dates.dt.nanosecond.any() else dates.dt.as_unit("us")


def _to_dates(text: pd.Series, form: str) -> pd.Series:
    text = text.mask(text.isin(["now", "today"]))  # which pandas reads as the present, under any format
    return in_utc(pd.to_datetime(text, format=form, errors="coerce", utc=True))
