"""Finding a later table's cells among the categories of training, by value, whatever type they now have."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from torch_boost.data.columns import held_in

_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,4})?|inf)"
_INTERVAL = re.compile(rf"([(\[])({_NUMBER}), ({_NUMBER})([)\]])")


def text_codes(column: pd.Series, categories: np.ndarray, name: object) -> np.ndarray:
    """Return each cell's place among the text `categories`, or NaN where it is missing or unseen."""
    codes, distinct = pd.factorize(column)
    places = text_places(list(distinct), categories)
    if (places < 0).any():
        held = held_in(column)
        kind = type(_value(str(distinct[0])))
        if (places < 0).all() and held != "text" and len(categories) and not _has_values(categories, kind):
            raise ValueError(
                f"Column {name!r} held text in training, such as {categories[0]!r}, but now holds {held}, "
                f"such as {distinct[0]}. Pass it as it was in training."
            )
        warn_of_unseen(name, distinct[places.argmin()])
    return np.append(np.where(places < 0, np.nan, places), np.nan).astype(np.float32)[codes]


def text_places(values: Sequence[Any], categories: np.ndarray) -> np.ndarray:
    """Return each value's place among the text `categories`, or -1.

    A number, a date or an interval also matches the one category that spells it in another way.

    >>> text_places([1.0, "1.0", pd.Interval(0.0, 1.0), "b"], np.array(["(0, 1]", "1", "b"], object)).tolist()
    [1, -1, 0, 2]
    """
    places = pd.Index(categories, dtype=object).get_indexer(pd.Index([str(value) for value in values], dtype=object))
    unmatched = {number: _value(str(values[number])) for number in np.flatnonzero(places < 0).tolist()}
    # The codes "01" and "1" are not the same text.
    wanted = {n: value for n, value in unmatched.items() if not (isinstance(values[n], str) and type(value) is Decimal)}
    if wanted:
        known = [_value(category) for category in categories]
        counts = Counter(known)
        place_of = {value: place for place, value in enumerate(known) if counts[value] == 1}
        places[list(wanted)] = [place_of.get(value, -1) for value in wanted.values()]
    return places


def _has_values(categories: np.ndarray, kind: type) -> bool:
    return kind is not str and any(isinstance(_value(category), kind) for category in categories)


def _value(text: str) -> object:
    """Return what `text` spells, in a form that is equal for all spellings."""
    if text in ("True", "False"):
        return Decimal(text == "True")
    if re.fullmatch(_NUMBER, text):
        return Decimal(text)
    if edges := _INTERVAL.fullmatch(text):
        return edges[1], Decimal(edges[2]), Decimal(edges[3]), edges[4]
    if re.match(r"\d{4}-\d\d-\d\d($|[ T])", text):
        with suppress(ValueError):
            moment = pd.Timestamp(text)
            return moment if moment.tz is None else moment.tz_convert(None)
    return text[2:-1] if re.fullmatch(r"b'.*'", text) else text  # as release 1 kept bytes


def as_known_numbers(values: np.ndarray, categories: np.ndarray) -> np.ndarray:
    """Return `values` as float64, with a category in place of each one that differs only by rounding to float32.

    >>> as_known_numbers(np.float32([0.1, 0.5]), np.array([0.1, 0.2])).tolist()
    [0.1, 0.5]
    """
    values = values.astype(np.float64)
    with np.errstate(over="ignore"):
        narrow = categories.astype(np.float32)
        own = values.astype(np.float32)
    first = narrow.searchsorted(own)
    after = narrow.searchsorted(own, "right")
    nearest = np.append(categories, np.nan)[first]
    # Whole numbers are codes, of which neighbours mean different things.
    rounded = ((own == values) | (own == nearest)) & ((values != np.floor(values)) | (nearest != np.floor(nearest)))
    return np.where((after - first == 1) & rounded, nearest, values)


def warn_of_unseen(name: object, value: object) -> None:
    """Say that a column has a category which training did not."""
    shown = repr(str(value)) if isinstance(value, str) else value
    warnings.warn(
        f"Column {name!r} has categories that training did not, such as {shown}. They count as missing.", stacklevel=2
    )
