"""Deciding what a column holds, and converting it."""

import re
import string
import unicodedata
import warnings
from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal
from enum import Enum

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from torch_boost.data.categories import as_known_numbers, category_indices
from torch_boost.io.cells import (
    Cells,
    count,
    from_typed,
    in_utc,
    is_number,
    looks_like_dates,
    looks_numeric,
    matching,
    parse_clean,
    parse_dates,
    parse_numbers,
    warn_of_worded_numbers,
)
from torch_boost.io.names import normalize_name
from torch_boost.io.options import ReadOptions, option

INVISIBLE = "\0 \u200b\u200e\u200f\u202a\u202c\ufeff"  # what pasting from a web page leaves round a cell


class Kind(Enum):
    """What a column is to be read as."""

    FEATURE = "whatever the cells show"
    LABEL = "numbers or text, as the cells show"
    TEXT = "text"
    NUMBER = "numbers"
    DATE = "dates"
    DURATION = "durations"
    VALUE = "numbers to be predicted"


# An array stands for the categories or classes that a model knows, to be matched by value.
Reading = Kind | np.ndarray


def convert(cells: Cells, reading: Reading, options: ReadOptions) -> pd.Series:
    stored = cells.values.type
    if isinstance(reading, np.ndarray):
        markers = options.missing_markers.difference(value for value in reading.tolist() if isinstance(value, str))
        return parse_categories(_trimmed(cells, markers), reading)
    if reading is Kind.TEXT or (pa.types.is_dictionary(stored) and reading is Kind.FEATURE):
        return parse_categories(_trimmed(cells, options.missing_markers))
    values = _from_typed(cells, reading, options)
    if values is None:
        values = _from_text(replace(cells, values=_as_text(cells)), reading, options)
    found = {"M": Kind.DATE, "m": Kind.DURATION}.get(values.dtype.kind, Kind.NUMBER)
    if reading is Kind.VALUE and found is Kind.DATE:
        raise ValueError(f"Regression needs numbers, but column {cells.name!r} holds dates.")
    if reading in (Kind.NUMBER, Kind.DATE, Kind.DURATION) and reading is not found and values.count():
        raise ValueError(f"Column {cells.name!r} holds {found.value}, but it held {reading.value} in training.")
    return values


def _from_typed(cells: Cells, reading: Kind, options: ReadOptions) -> pd.Series | None:
    values = cells.values
    stored = cells.values.type
    if pa.types.is_boolean(stored):
        return values.to_pandas() if reading is Kind.LABEL else from_typed(values.cast(pa.int64()), options)
    if pa.types.is_integer(stored) or pa.types.is_floating(stored):
        return from_typed(values, options)
    if pa.types.is_timestamp(stored) or pa.types.is_date(stored):
        return in_utc(values.to_pandas())
    if pa.types.is_duration(stored):
        as_numbers = reading in (Kind.NUMBER, Kind.VALUE, Kind.LABEL)  # in the unit that a model gives durations
        return values.to_pandas() / pd.Timedelta(1, "us") if as_numbers else values.to_pandas()
    return None


def _from_text(cells: Cells, reading: Kind, options: ReadOptions) -> pd.Series:
    may_be_text = reading in (Kind.FEATURE, Kind.LABEL)
    may_be_dates = reading not in (Kind.NUMBER, Kind.VALUE)
    if not (options.date_format and may_be_dates) and (clean := parse_clean(cells, options)) is not None:
        return clean
    cells = _trimmed(cells, options.missing_markers)
    if may_be_text and cells.unit == "line":
        _refuse_totals_row(cells)
    text = cells.values
    advice = f" If the column is made of categories, pass {option('categorical', [cells.name])}." * may_be_text
    if may_be_dates and looks_like_dates(text, options.date_format):
        return parse_categories(cells) if reading is Kind.LABEL else parse_dates(cells, options.date_format, advice)
    if reading is not Kind.LABEL and _is_true_or_false(text):
        return from_typed(pc.equal(pc.utf8_lower(text), "true").cast(pa.int64()), options)
    if reading is Kind.VALUE and not looks_numeric(text):
        place, cell = cells.first(pc.is_valid(text))
        raise ValueError(
            f"Regression needs numbers, but column {cells.name!r} holds text, such as {cell!r} on {place}."
        )
    if may_be_text and not looks_numeric(text):
        warn_of_worded_numbers(cells)
        return parse_categories(cells)
    return parse_numbers(cells, options, advice)


def _is_true_or_false(text: pa.ChunkedArray) -> bool:
    return all(pc.all(matching(part, "true|false")).as_py() for part in (text.drop_null()[:10], text))


def _as_text(cells: Cells) -> pa.ChunkedArray:
    try:
        return cells.values.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        raise ValueError(
            f"Column {cells.name!r} holds {cells.values.type}, which is not numbers, dates or text. "
            f"Pass {option('ignore', [cells.name])}."
        ) from None


def as_written(cells: Cells) -> pd.Series:
    """Give the cells as the file spells them, missing markers too, or as text if it holds them typed."""
    stored = cells.values.type
    if pa.types.is_nested(stored):
        raise ValueError(f"Column {cells.name!r} holds {stored}, which does not fit in a cell of text.")
    text = _as_text(cells)
    if pa.types.is_timestamp(stored):
        text = pc.replace_substring_regex(text, r"\.0+(\D|$)", r"\1")
    elif cells.unit == "line":  # of the two parsers, only one drops the spaces round a cell
        text = pc.utf8_trim_whitespace(text)
    return pd.Series(text.fill_null("").to_numpy(), cells.row_numbers, object, cells.name).rename_axis(cells.unit)


def _trimmed(cells: Cells, markers: frozenset[str]) -> Cells:
    """Give the cells as text without the spaces round it, and null where they are missing."""
    text = pc.utf8_trim(pc.utf8_trim_whitespace(_as_text(cells)), INVISIBLE)
    is_missing = pc.is_in(text, pa.array(sorted(markers), pa.string()))
    return replace(cells, values=pc.if_else(is_missing, None, text))


def _refuse_totals_row(cells: Cells) -> None:
    """Refuse a last row of totals, which a text column would take for one more category."""
    if not count(matching(cells.values[-1:], r"\s*(grand )?(totals?|sum|mean|average):?\s*")):
        return
    same = pc.equal(cells.values, cells.values[-1])
    if count(same) == 1:
        place, cell = cells.first(same)
        raise ValueError(
            f"Column {cells.name!r} has {cell!r} on {place}, which looks like a row of totals. Delete the row; "
            f"or, if it is data, pass {option('categorical', [cells.name])}."
        )


def parse_categories(cells: Cells, known: np.ndarray | None = None) -> pd.Series:
    """Give trimmed cells as text; a cell that stands for one of the `known` values becomes that value."""
    spellings = pc.unique(cells.values).drop_null()
    codes = pc.index_in(cells.values, spellings).fill_null(-1).to_numpy()
    values: list[object] = [unicodedata.normalize("NFC", spelling) for spelling in spellings.to_pylist()]
    if known is None:
        _warn_of_near_duplicates(cells.name, values)
    else:
        values = _match(values, list(dict.fromkeys(known.tolist())))
        _warn_of_near_duplicates(cells.name, [*known.tolist(), *values], settled=set(known.tolist()))
    return pd.Series(np.array([*values, None], dtype=object)[codes], dtype=object)


def _match(spellings: list[object], known: list[object]) -> list[object]:
    # Reading text turns every line end into "\n", also within quotes.
    by_text = {re.sub("\r\n?", "\n", str(value)).strip(): value for value in known}
    by_text |= {unicodedata.normalize("NFC", str(value)).strip(): value for value in known}
    # Known text is compared as text, so that the codes "01" and "1" stay apart.
    by_value = {_value_of(str(value)): value for value in known if not isinstance(value, str)}

    def match(text: str) -> object:
        unseen = float(text.replace(",", ".")) if by_value and is_number(text) else text
        return by_text.get(text, by_value.get(_value_of(text), unseen))

    values = [match(str(text)) for text in spellings]
    if not by_value:
        places = category_indices(values, np.array(known, dtype=object))
        return [value if place < 0 else known[place] for value, place in zip(values, places, strict=True)]
    numbers = np.sort([value for value in known if isinstance(value, float)])
    matched = as_known_numbers(np.array([value if isinstance(value, float) else np.nan for value in values]), numbers)
    return [new if isinstance(value, float) else value for value, new in zip(values, matched.tolist(), strict=True)]


def _value_of(text: str) -> object:
    if is_number(text):
        return Decimal(text.replace(",", "."))
    return {"true": 1, "false": 0}.get(text.lower(), text)


def _warn_of_near_duplicates(name: str, values: Iterable[object], settled: set[object] | None = None) -> None:
    seen: dict[str, object] = {}
    for value in values:
        if not isinstance(value, str):
            continue
        earlier = seen.setdefault(normalize_name(value).strip(string.whitespace + ".\0") or value, value)
        if earlier != value and value not in (settled or ()):
            warnings.warn(
                f"Column {name!r}: {value!r} and {earlier!r} count as different values. "
                "If they mean the same, spell them the same.",
                stacklevel=2,
            )
            return
