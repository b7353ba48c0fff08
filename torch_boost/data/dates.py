"""A table's column of dates or times, typed or text: what a model remembers of it, and how later rows must agree.

A period counts as its start, and a time of day as the time since midnight. A category column stays categories, as does
one that `categorical_features` names. A third-party member gets the column as it was given.
"""

import pandas as pd
from pandas.api.types import infer_dtype

from torch_boost.data.date_text import DateStyle, DateTextError, read_times
from torch_boost.data.wording import option


def holds_text(column: pd.Series) -> bool:
    """Say whether all cells that are not missing are text, in a column of any type."""
    is_category = isinstance(column.dtype, pd.CategoricalDtype)
    return infer_dtype(column.cat.categories if is_category else column) == "string" and column.count() > 0


def from_text(
    column: pd.Series, name: object, known: DateStyle, expected: str | None = None
) -> tuple[pd.Series, DateStyle] | None:
    """Return what `read_times` does, with errors that suit a caller in Python."""
    try:
        return read_times(column, known, expected)
    except DateTextError as error:
        if error.formats:
            advice = "Convert it with pandas.to_datetime(column, dayfirst=True) or dayfirst=False"
            if error.formats[-1].startswith("%y"):
                advice += " or yearfirst=True"
            advice += ", or write the dates as YYYY-MM-DD."
        else:
            advice = "Fix the cell, or make it missing."
        if expected is None:
            advice += f" If the column is made of categories, name it in {option('categorical_features')}."
        subject = f"held {expected} in training" if expected else "holds dates or times"
        raise ValueError(f"Column {name!r} {subject}, but {error.cell!r} {error}. {advice}") from None


def zone_of(dates: pd.Series, name: object) -> str | None:
    """Return the name of the time zone of typed dates: "" if they have none, and None if all are missing."""
    if dates.count() == 0:
        return None
    if isinstance(dates.dtype, pd.DatetimeTZDtype):
        return str(dates.dtype.tz)
    if dates.dtype.kind == "M":
        return ""

    zones = {str(getattr(cell, "tzinfo", None) or "") for cell in dates.dropna().unique()}
    if "" in zones and len(zones) > 1:
        raise ValueError(f"Column {name!r} holds times with a time zone and times without. Give all a zone, or none.")
    return zones.pop() if len(zones) == 1 else "UTC"


def check_zone(dates: pd.Series, name: object, known: DateStyle) -> None:
    """Refuse dates that have gained or lost their time zone, since they could be local times as well as UTC."""
    zone = None if known.zone is None else zone_of(dates, name)
    if zone == "" and known.zone:
        raise ValueError(
            f"Column {name!r} had a time zone in training ({known.zone}), but now has none. Say which zone its times "
            f"are in: with an offset such as +01:00 in text, or with column.dt.tz_localize({known.zone!r})."
        )
    if zone and known.zone == "":
        raise ValueError(
            f"Column {name!r} had no time zone in training, but now has one ({zone}). Pass the times as the "
            "training rows' clock shows them: without an offset in text, or with "
            "column.dt.tz_convert(training_zone).dt.tz_localize(None)."
        )
