"""Reading a column of text as dates or times, in Python and from files alike.

Of day, month and year in digits, the one order that fits the whole column is taken. A year of two digits lies in the
century from 1950, 1930 or 1969, whichever keeps the training column's years closest together. A time of two parts is
hours and minutes. A few other cells among dates are an error, but for markers of a missing cell. Codes such as 12-34-56
or 1.2.10 are categories, and so are up to 20 values such as 01-02-03 that fit several orders.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from torch_boost.data.date_parts import CLOCK_PATTERN, DATE_PATTERNS, NAT, clock_times, date_parts, moments, plain_iso

MISSING_MARKERS = frozenset({"", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NaT", "<NA>", "NULL", "null"})
ORDERS = ("dmy", "mdy", "ymd")
FIRST_YEARS = (1950, 1930, 1969)  # where Windows, Excel and POSIX start the century of a year of two digits
PROBED_VALUES = 3  # so that a stray word at the top does not hide a column of dates
FEW_VALUES = 20  # so few codes may all be valid dates by chance

_ANY_TIME = re.compile(
    re.sub(r"\?P<\w+>", "?:", "|".join([*DATE_PATTERNS, CLOCK_PATTERN])).replace(r"\x{202f}", "\u202f"), re.IGNORECASE
)


@dataclass(frozen=True)
class DateStyle:
    """What a model remembers of a column of dates. None is what its training rows did not show."""

    order: str | None = None  # of day, month and year in 09/11/07
    first_year: int | None = None  # of the century in which a year of two digits lies
    zone: str | None = None  # the time zone's name, or "" for times without one

    def __post_init__(self) -> None:
        """Validate the fields, which may come from a file."""
        is_year = self.first_year is None or self.first_year in FIRST_YEARS
        if self.order not in (None, *ORDERS) or not is_year or not isinstance(self.zone, str | None):
            raise ValueError("a column's way of writing dates is unknown")


class DateTextError(ValueError):
    """A `cell` is in the way. The caller knows its place, and the advice that suits the entry point.

    If the order is in doubt, `formats` has the possible ones.
    """

    def __init__(self, cell: str, problem: str, formats: Iterable[str] = ()) -> None:
        super().__init__(problem)
        self.cell = cell
        self.formats = list(formats)


def may_be_times(cells: Iterable[object]) -> bool:
    """Say whether one of the first distinct cells is written like a date or a time. Most text fails this at once."""
    others: set[str] = set()
    texts = (cell.strip() for cell in cells if isinstance(cell, str))
    for text in islice((text for text in texts if text not in MISSING_MARKERS), 100):
        if text not in others and _ANY_TIME.fullmatch(text):
            return True
        others.add(text)
        if len(others) == PROBED_VALUES:
            break
    return False


def read_times(text: pd.Series, known: DateStyle, expected: str | None = None) -> tuple[pd.Series, DateStyle] | None:
    """Return `text` as dates, in UTC if they have offsets, or as durations, and `known` with what the text shows.

    Codes and other text give None, unless "dates" or "durations" are `expected`. A time of day is a duration.
    """
    codes, distinct = pd.factorize(text)
    texts = pc.utf8_trim_whitespace(pa.array(np.asarray(distinct, object), pa.string()))
    is_present = ~pc.is_in(texts, pa.array(sorted(MISSING_MARKERS))).to_numpy(zero_copy_only=False)
    texts = texts.filter(is_present)

    def as_column(microseconds: np.ndarray, dtype: str) -> pd.Series:
        lookup = np.full(len(distinct) + 1, NAT)  # a missing cell has the code -1
        lookup[:-1][is_present] = microseconds
        return pd.Series(lookup[codes].view(dtype), text.index, name=text.name)

    if expected != "dates" and (durations := _durations(texts, expected is not None)) is not None:
        return as_column(durations, "m8[us]"), known

    found = _dates(texts, known, expected is not None)
    if found is None:
        return None
    microseconds, style, has_zone = found
    dates = as_column(microseconds, "M8[us]")
    return (dates.dt.tz_localize("UTC") if has_zone else dates), style


def are_times(text: pd.Series) -> bool:
    """Say whether a column of text holds dates or times, even if it cannot be read as it is."""
    with suppress(DateTextError):
        return may_be_times(text) and read_times(text, DateStyle()) is not None
    return True


def _durations(texts: pa.Array, is_expected: bool) -> np.ndarray | None:
    times = clock_times(texts)
    is_stray = times == NAT
    if is_stray.any():
        if is_expected or (len(texts) > FEW_VALUES and _are_few(is_stray)):
            raise DateTextError(_first(texts, is_stray), "is no time such as 13:05 or 13:05:59")
        return None

    # Beside 1:02:03, the text 59:30 is minutes and seconds.
    n_colons = pc.count_substring(texts, ":").to_numpy()
    is_minutes = (n_colons == 1) & (times > pd.Timedelta(hours=24) // pd.Timedelta(microseconds=1))
    if is_minutes.any() and (n_colons == 2).any():
        raise DateTextError(_first(texts, is_minutes), "could be hours or minutes, beside times with three parts")
    return times


def _dates(texts: pa.Array, known: DateStyle, is_expected: bool) -> tuple[np.ndarray, DateStyle, bool] | None:
    """Return the microseconds of distinct `texts`, their style, and whether they have a time zone."""
    if (microseconds := plain_iso(texts)) is not None:
        return microseconds, known, False

    parts = date_parts(texts)
    if parts.empty:
        if is_expected:
            raise DateTextError(texts[0].as_py(), "is no date")
        return None

    readings = {}
    first_years = {}
    for order in [known.order] if known.order else ORDERS:
        first_years[order] = known.first_year or _first_year(parts, order)
        readings[order] = np.full(len(texts), NAT)
        readings[order][parts.index] = moments(parts, order, first_years[order])

    fitting = {order: reading for order, reading in readings.items() if (reading != NAT).all()}
    if not fitting:
        if is_expected or _are_dates_with_strays(parts, readings):
            raise _misfit(texts, parts, readings, known)
        return None

    order, *rivals = _plausible_orders(parts, fitting)
    for rival in rivals:
        differs = fitting[rival] != fitting[order]
        if differs.any():
            if not is_expected and _may_be_few_codes(parts):
                return None
            formats = [_format(parts, candidate) for candidate in (order, *rivals)]
            raise DateTextError(_first(texts, differs), "could have the day or the month first", formats)

    has_zone = parts["has_zone"].to_numpy()
    if has_zone.any() and not has_zone.all():
        raise DateTextError(_first(texts, ~has_zone), "has no time zone, unlike other cells")

    style = known
    if parts["has_order"].any() and not rivals:
        style = replace(style, order=order)
    if parts["is_short"].any():
        style = replace(style, first_year=first_years[order])
    return fitting[order], style, bool(has_zone.any())


def _first_year(parts: pd.DataFrame, order: str) -> int:
    """Return the start of the century that keeps the years of two digits closest together."""
    short = parts[parts["is_short"]]
    if short.empty:
        return FIRST_YEARS[0]
    years = np.where(short["has_order"] & (order == "ymd"), short["first"], short["year"])
    return min(FIRST_YEARS, key=lambda first_year: np.ptp((years - first_year) % 100))


def _plausible_orders(parts: pd.DataFrame, fitting: dict[str, np.ndarray]) -> list[str]:
    """Return the orders that fit. Most of 25/12/23 and its like fit "ymd" too, which scatters them over the years."""
    orders = list(fitting)
    if "ymd" not in orders or len(orders) == 1:
        return orders

    numeric = parts[parts["has_order"]]
    n_years_if_first = numeric["first"].nunique()
    n_years_if_last = numeric["year"].nunique()
    if (numeric["mark"] == "-").any():  # with which the year often does come first
        is_implausible = n_years_if_first > max(n_years_if_last, 12)
    else:
        is_implausible = n_years_if_first >= n_years_if_last
    return orders[:-1] if is_implausible else orders


def _may_be_few_codes(parts: pd.DataFrame) -> bool:
    is_bare = parts["is_short"] & (parts["mark"] != "/") & (parts["time"] == 0)
    return len(parts) <= FEW_VALUES and bool((is_bare | parts["may_be_code"]).all())


def _are_dates_with_strays(parts: pd.DataFrame, readings: dict[str, np.ndarray]) -> bool:
    """Tell dates with a few mistakes from codes, of which some happen to be valid dates."""
    is_valid = np.any([reading != NAT for reading in readings.values()], axis=0)
    valid = parts[is_valid[parts.index] & ~parts["may_be_code"]]
    if len(valid) <= FEW_VALUES:
        valid = valid[valid["year"].between(1800, 2199)]
    return 2 * len(valid) >= len(is_valid) and _are_few(~is_valid)


def _are_few(is_stray: np.ndarray) -> bool:
    return bool(is_stray.sum() <= max(2, len(is_stray) / 20))


def _misfit(texts: pa.Array, parts: pd.DataFrame, readings: dict[str, np.ndarray], known: DateStyle) -> DateTextError:
    order = max(readings, key=lambda candidate: (readings[candidate] != NAT).sum())
    is_stray = readings[order] == NAT
    problem = "is no date"
    if parts["has_order"].get(is_stray.argmax(), False):
        problem += f" in the order {_format(parts, order)} of " + ("earlier rows" if known.order else "the others")
    return DateTextError(_first(texts, is_stray), problem)


def _format(parts: pd.DataFrame, order: str) -> str:
    """Return the `strptime` format of the first date whose order matters, without its time."""
    example = parts[parts["has_order"]].iloc[0]
    fields = {"d": "%d", "m": "%m", "y": "%y" if example["is_short"] else "%Y"}
    return str(example["mark"]).join(fields[letter] for letter in order)


def _first(texts: pa.Array, mask: np.ndarray) -> str:
    return texts[int(mask.argmax())].as_py()
