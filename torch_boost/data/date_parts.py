"""The ways in which dates and times are written, as patterns that split a text into its numbers."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
SECOND = 1_000_000  # in microseconds
NAT = np.iinfo(np.int64).min

_NAME = (
    r"jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    r"|nov(?:ember)?|dec(?:ember)?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_SECONDS = r"(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?"
_HALF = r"(?:[ \x{202f}]?(?P<half>[ap])\.?m\.?)?"
_ZONE = r" ?(?P<zone>z|utc|gmt)? ?(?:(?P<sign>[-+])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d)?)?"
_TIME = rf"(?:(?:t|,? +| at )(?P<hour>[01]?\d|2[0-4])(?:[:.](?P<minute>[0-5]\d))?{_SECONDS}{_HALF}{_ZONE})?"

# `first` and `middle` are the day and the month in either order, unless the year is the one that comes first.
_DAYS = (
    rf"(?P<year>\d{{4}})(?P<mark>[-/.])(?P<month>\d\d?|{_NAME})[-/.](?P<day>\d\d?)",
    r"(?P<first>\d\d?)(?P<mark>[-/.])(?P<middle>\d\d?)[-/.](?P<year>\d{4})",
    r"(?P<first>\d\d?)(?P<mark>[-/])(?P<middle>\d\d?)[-/](?P<year>\d\d)",
    r"(?P<first>\d\d)(?P<mark>\.)(?P<middle>\d\d)\.(?P<year>\d\d)",  # unlike the version 1.2.10
    rf"{_DAY}\.?[-/ ]?(?P<month>{_NAME})\.?,?[-/ ]?{_YEAR}",
    rf"(?P<month>{_NAME})\.?[-/ ]{_DAY}(?:, ?|[-/ ]){_YEAR}",
)
_PERIODS = (
    rf"(?P<month>{_NAME})\.?,?[-/ ](?P<year>\d{{4}})",
    rf"(?P<month>{_NAME})-(?P<year>\d\d)",
    r"(?P<year>(?:19|20)\d\d)[-/](?P<month>\d\d)",
    r"(?P<month>\d\d?)/(?P<year>(?:19|20)\d\d)",
    r"(?P<year>(?:19|20)\d\d)[- ]?q(?P<quarter>[1-4])",
    r"q(?P<quarter>[1-4])[- ](?P<year>(?:19|20)\d\d)",
)
DATE_PATTERNS = (*(_WEEKDAY + day + _TIME for day in _DAYS), *_PERIODS)
CLOCK_PATTERN = rf"(?:(?P<days>-?\d{{1,5}}) days?,? \+?)?(?P<hour>\d{{1,3}}):(?P<minute>[0-5]\d){_SECONDS}{_HALF}"
_WHOLE_DAYS = r"(?P<days>-?\d{1,5}) days"  # as pandas writes a duration without hours


def date_parts(texts: pa.Array) -> pd.DataFrame:
    """Return the numbers of the `texts` that are written like dates, valid or not, with their positions as index."""
    found = []
    positions = np.arange(len(texts))
    for pattern in DATE_PATTERNS:
        groups = pc.extract_regex(texts, f"(?i)^{pattern}$")
        fits = groups.is_valid().to_numpy(zero_copy_only=False)
        if fits.any():
            found.append(_numbers(groups.filter(fits), texts.filter(fits)).set_axis(positions[fits]))
            texts = texts.filter(~fits)
            positions = positions[~fits]
    return pd.concat(found).sort_index() if found else pd.DataFrame()


def _numbers(groups: pa.StructArray, texts: pa.Array) -> pd.DataFrame:
    month_text = _text(groups, "month")
    name_index = pc.index_in(pc.utf8_slice_codeunits(month_text, 0, 3), pa.array(MONTHS))
    month_digits = pc.if_else(name_index.is_valid(), "", month_text)
    month = name_index.fill_null(-1).to_numpy() + 1 + _as_floats(month_digits)
    month += np.maximum(3 * _number(groups, "quarter") - 2, 0)

    sign = _array(_text(groups, "sign"))
    offset = 3600 * _number(groups, "zone_hour") + 60 * _number(groups, "zone_minute")
    offset[sign == "-"] *= -1
    has_day = _has(groups, "day") | _has(groups, "first")
    return pd.DataFrame({
        "year": _number(groups, "year"),
        "month": month,
        "day": np.where(has_day, _number(groups, "day"), 1),
        "first": _number(groups, "first"),
        "middle": _number(groups, "middle"),
        "time": _time(groups) - offset.astype(np.int64) * SECOND,
        "mark": _array(_text(groups, "mark")),
        "has_order": _has(groups, "first"),
        "has_zone": _has(groups, "zone") | _has(groups, "sign"),
        "is_short": _array(pc.equal(pc.utf8_length(_text(groups, "year")), 2)),
        # Version numbers and seasons such as 2011-12 can be valid dates by chance.
        "may_be_code": ~has_day | _array(pc.match_substring_regex(texts, r"^\d\.|^\d+\.\d\.|^\d+\.\d+\.\d$")),
    })  # fmt: skip


def moments(parts: pd.DataFrame, order: str, first_year: int) -> np.ndarray:
    """Return `parts` as microseconds since 1970, with `NAT` for a day that does not exist.

    `order` is "dmy", "mdy" or "ymd". A year of two digits lies in the century that starts with `first_year`.
    """
    if order == "ymd":
        year = np.where(parts["has_order"], parts["first"], parts["year"])
        day = np.where(parts["has_order"], parts["year"], parts["day"])
    else:
        year = parts["year"].to_numpy()
        day = np.where(parts["has_order"], parts["first" if order == "dmy" else "middle"], parts["day"])
    month = np.where(parts["has_order"], parts["first" if order == "mdy" else "middle"], parts["month"])
    year = np.where(parts["is_short"], first_year + (year - first_year) % 100, year)

    months = (12 * (year - 1970) + month - 1).astype(np.int64).view("M8[M]")
    days = months + (day - 1).astype(np.int64).view("m8[D]")
    exists = (year > 0) & (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months)
    return np.where(exists, days.astype("M8[us]").view(np.int64) + parts["time"].to_numpy(), NAT)


def plain_iso(texts: pa.Array) -> np.ndarray | None:
    """Return microseconds since 1970 if all `texts` are ISO dates without an offset, which Arrow reads much faster."""
    with suppress(pa.ArrowInvalid):
        return texts.cast(pa.timestamp("us")).cast(pa.int64()).to_numpy()
    return None


def clock_times(texts: pa.Array) -> np.ndarray:
    """Return times of day and durations as microseconds, with `NAT` for any other text."""
    texts = pc.replace_substring_regex(texts, f"^{_WHOLE_DAYS}$", r"\1 days 0:00")
    groups = pc.extract_regex(texts, f"(?i)^{CLOCK_PATTERN}$")
    fits = _array(groups.is_valid())
    groups = groups.filter(fits)

    times = np.full(len(texts), NAT)
    times[fits] = _time(groups) + _number(groups, "days").astype(np.int64) * 86_400 * SECOND
    return times


def _time(groups: pa.StructArray) -> np.ndarray:
    half = _array(_text(groups, "half"))
    hour = _number(groups, "hour")
    hour = np.where(half == "", hour, hour % 12 + 12 * (half == "p"))
    seconds = 3600 * hour + 60 * _number(groups, "minute") + _number(groups, "second")
    return np.round(seconds * SECOND).astype(np.int64)


def _text(groups: pa.StructArray, name: str) -> pa.Array:
    """Return a group's text, which is empty where the pattern or the text has no such part."""
    if groups.type.get_field_index(name) < 0:
        return pa.repeat("", len(groups))
    return pc.utf8_lower(groups.field(name))


def _has(groups: pa.StructArray, name: str) -> np.ndarray:
    return _array(pc.not_equal(_text(groups, name), ""))


def _number(groups: pa.StructArray, name: str) -> np.ndarray:
    return _as_floats(pc.replace_substring(_text(groups, name), ",", "."))


def _as_floats(digits: pa.Array) -> np.ndarray:
    return np.array(pc.if_else(pc.equal(digits, ""), "0", digits).cast(pa.float64()))


def _array(values: pa.Array) -> np.ndarray:
    return values.to_numpy(zero_copy_only=False)
