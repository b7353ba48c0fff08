"""Matching a new table's cells to the training categories, by value, whatever type they now have."""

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
_BOOLEANS = {"False": Decimal(0), "True": Decimal(1)}


def text_codes(column: pd.Series, categories: np.ndarray, name: object) -> np.ndarray:
    """Return each cell's index among the text `categories` as float32, or NaN where it is missing or unseen."""
    codes, distinct = pd.factorize(column)
    indices = category_indices(list(distinct), categories)

    unseen = indices < 0
    if unseen.any():
        if unseen.all():
            _refuse_changed_type(column, distinct[0], categories, name)
        warn_of_unseen(name, distinct[unseen.argmax()])

    lookup = np.append(np.where(unseen, np.nan, indices), np.nan)  # a missing cell has the code -1
    return lookup.astype(np.float32)[codes]


def _refuse_changed_type(column: pd.Series, example: object, categories: np.ndarray, name: object) -> None:
    """Refuse a column that is no longer text, unless some category spells a value of the same type as `example`."""
    held = held_in(column)
    if held == "text" or not len(categories):
        return

    value_type = type(_parse(str(example)))
    if value_type is str or not any(isinstance(_parse(category), value_type) for category in categories):
        raise ValueError(
            f"Column {name!r} held text in training, such as {categories[0]!r}, but now holds {held}, "
            f"such as {example}. Pass it as it was in training."
        )


def category_indices(values: Sequence[Any], categories: np.ndarray) -> np.ndarray:
    """Return each value's index among the text `categories`, or -1.

    A number, a date or an interval also matches the one category that spells it in another way.

    >>> category_indices([1.0, "1.0", pd.Interval(0.0, 1.0), "b"], np.array(["(0, 1]", "1", "b"], object)).tolist()
    [1, -1, 0, 2]
    """
    texts = [str(value) for value in values]
    indices = pd.Index(categories, dtype=object).get_indexer(pd.Index(texts, dtype=object))

    unmatched = {}
    for position in np.flatnonzero(indices < 0).tolist():
        parsed = _parse(texts[position])
        is_code = isinstance(values[position], str) and isinstance(parsed, Decimal)  # "01" and "1" are different codes
        if not is_code:
            unmatched[position] = parsed

    if unmatched:
        index_of = _indices_by_value(categories)
        indices[list(unmatched)] = [index_of.get(parsed, -1) for parsed in unmatched.values()]
    return indices


def _indices_by_value(categories: np.ndarray) -> dict[object, int]:
    """Map each value that exactly one category spells to that category's index."""
    values = [_parse(category) for category in categories]
    counts = Counter(values)
    return {value: index for index, value in enumerate(values) if counts[value] == 1}


def _parse(text: str) -> object:
    """Return what `text` spells, in a form that is equal for all spellings."""
    if text in _BOOLEANS:
        return _BOOLEANS[text]
    if re.fullmatch(_NUMBER, text):
        return Decimal(text)
    if interval := _INTERVAL.fullmatch(text):
        opening, low, high, closing = interval.groups()
        return opening, Decimal(low), Decimal(high), closing
    if re.match(r"\d{4}-\d\d-\d\d($|[ T])", text):
        with suppress(ValueError):
            moment = pd.Timestamp(text)
            return moment if moment.tz is None else moment.tz_convert(None)
    if re.fullmatch(r"b'.*'", text):  # release 1's models store a category of bytes as its repr
        return text[2:-1]
    return text


def as_known_numbers(values: np.ndarray, categories: np.ndarray) -> np.ndarray:
    """Return `values` as float64, each replaced by the category from which it differs only by rounding to float32.

    >>> as_known_numbers(np.float32([0.1, 0.5]), np.array([0.1, 0.2])).tolist()
    [0.1, 0.5]
    """
    values = values.astype(np.float64)
    with np.errstate(over="ignore"):
        categories32 = categories.astype(np.float32)
        values32 = values.astype(np.float32)

    first_match = categories32.searchsorted(values32)
    n_matches = categories32.searchsorted(values32, "right") - first_match
    candidates = np.append(categories, np.nan)[first_match]

    either_is_float32 = (values32 == values) | (values32 == candidates)
    # Whole numbers are codes, of which neighbours mean different things.
    both_are_whole = (values == np.floor(values)) & (candidates == np.floor(candidates))
    return np.where((n_matches == 1) & either_is_float32 & ~both_are_whole, candidates, values)


def warn_of_unseen(name: object, value: object) -> None:
    """Warn that a column has a category that training did not see."""
    shown = repr(str(value)) if isinstance(value, str) else value
    warnings.warn(
        f"Column {name!r} has categories that training did not see, such as {shown}. They count as missing.",
        stacklevel=2,
    )
