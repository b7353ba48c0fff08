"""Reading cells as categories or labels, and matching them to those that a model knows."""

import re
import string
import unicodedata
from collections.abc import Container, Iterable
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from torch_boost.data.categories import as_known_numbers, category_indices
from torch_boost.data.user_warnings import warn
from torch_boost.io.cells import Cells
from torch_boost.io.names import normalize_name
from torch_boost.io.numeric import as_float, is_number


def parse_categories(cells: Cells, known: np.ndarray | None = None) -> pd.Series:
    """Return trimmed cells as text. A cell that spells one of the `known` values becomes that value."""
    distinct = pc.unique(cells.values).drop_null()
    codes = pc.index_in(cells.values, distinct).fill_null(-1).to_numpy()
    spellings = [unicodedata.normalize("NFC", spelling) for spelling in distinct.to_pylist()]

    values: list[object]
    if known is None:
        values = [*spellings]
        _warn_of_near_duplicates(cells.name, values)
    else:
        known_values = list(dict.fromkeys(known.tolist()))
        values = _match(spellings, known_values)
        _warn_of_near_duplicates(cells.name, [*known_values, *values], accepted=set(known_values))

    lookup = np.array([*values, None], dtype=object)  # a missing cell has the code -1
    return pd.Series(lookup[codes], dtype=object)


def in_stored_order(categories: pd.Series, stored: pa.ChunkedArray) -> pd.Series:
    """Give parsed `categories` the order of the dictionary that a file `stored` them with, unused levels too."""
    spellings = pc.unique(pa.chunked_array([chunk.dictionary for chunk in stored.chunks])).cast(pa.string())
    levels = [unicodedata.normalize("NFC", spelling).strip() for spelling in spellings.to_pylist()]
    return categories.astype(pd.CategoricalDtype(list(dict.fromkeys(levels)), ordered=True))


def _match(spellings: list[str], known: list[object]) -> list[object]:
    """Return the known value that each text spells. Any other stays text, or is a float beside known numbers."""
    # Reading text turns every line end into "\n", also within quotes.
    by_text = {re.sub("\r\n?", "\n", str(value)).strip(): value for value in known}
    by_text |= {unicodedata.normalize("NFC", str(value)).strip(): value for value in known}
    booleans = {text.lower(): value for text, value in by_text.items() if text.lower() in ("true", "false")}
    by_text = {text: booleans[text.lower()] for text in spellings if text.lower() in booleans} | by_text
    # Known text is only compared as text, so that the codes "01" and "1" stay apart.
    by_value = {_parse(str(value)): value for value in known if not isinstance(value, str)}

    if not by_value:
        return _match_other_spellings([by_text.get(text, text) for text in spellings], known)

    def match(text: str) -> object:
        if text in by_text:
            return by_text[text]
        fallback = as_float(text) if is_number(text) else text
        return by_value.get(_parse(text), fallback)

    return _match_rounded_floats([match(text) for text in spellings], known)


def _match_other_spellings(values: list[object], known_texts: list[object]) -> list[object]:
    """Match the dates and intervals that are spelled in another way than in training."""
    indices = category_indices(values, np.array(known_texts, dtype=object))
    return [value if index < 0 else known_texts[index] for value, index in zip(values, indices, strict=True)]


def _match_rounded_floats(values: list[object], known: list[object]) -> list[object]:
    """Match the floats that differ from a known one only by rounding to float32."""
    known_floats = np.sort([value for value in known if isinstance(value, float)])
    floats = np.array([value if isinstance(value, float) else np.nan for value in values])
    matched = as_known_numbers(floats, known_floats).tolist()
    return [match if isinstance(value, float) else value for value, match in zip(values, matched, strict=True)]


def _parse(text: str) -> object:
    """Return the number or boolean that `text` spells, in a form that is equal for all spellings, or else `text`."""
    if is_number(text):
        return Decimal(text.replace(",", "."))
    return {"true": 1, "false": 0}.get(text.lower(), text)


def _warn_of_near_duplicates(name: str, values: Iterable[object], accepted: Container[object] = ()) -> None:
    """Warn of the first text that differs from an earlier one only in case, spaces or dots, unless it is `accepted`."""
    first_spellings: dict[str, str] = {}
    for value in values:
        if not isinstance(value, str):
            continue

        normalized = normalize_name(value).strip(string.whitespace + ".\0") or value
        earlier = first_spellings.setdefault(normalized, value)
        if earlier != value and value not in accepted:
            warn(
                f"Column {name!r}: {value!r} and {earlier!r} count as different values. "
                "If they mean the same, spell them the same."
            )
            return
