"""Matching a new table's cells to the training categories, by value, whatever type they now have."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from torch_boost.data.columns import held_in
from torch_boost.data.sparse import Matrix, iter_columns, with_cells
from torch_boost.data.user_warnings import warn

_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,4})?|inf)"
_INTERVAL = re.compile(rf"([(\[])({_NUMBER}), ({_NUMBER})([)\]])")
_BOOLEANS = {"False": Decimal(0), "True": Decimal(1)}


def text_codes(column: pd.Series, categories: np.ndarray, name: object, expects_unseen: bool = False) -> np.ndarray:
    """Return each cell's index among the text `categories` as float32, or NaN where it is missing or unseen."""
    codes, distinct = pd.factorize(column)
    indices = category_indices(list(distinct), categories)

    unseen = indices < 0
    if unseen.any() and not expects_unseen:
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


def interval_bounds(text: str) -> tuple[Decimal, Decimal] | None:
    """Return the ends of the interval that `text` spells, such as "(0, 1.5]", or None if it spells none."""
    interval = _INTERVAL.fullmatch(text)
    return None if interval is None else (Decimal(interval[2]), Decimal(interval[3]))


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
    if re.fullmatch(r"b'.*'", text):  # bytes, as pandas writes them to a text file, and as format 1 stored them
        return text[2:-1]
    return text


def match_numeric_categories(values: Matrix, known: dict[int, np.ndarray], name_of: Callable[[int], object]) -> Matrix:
    """Match the `known` categories of each column in either precision, and warn of those that are new."""
    changes = []
    for (position, categories), column in zip(known.items(), iter_columns(values, list(known)), strict=True):
        nearest = np.append(categories, np.nan)[categories.searchsorted(column)]  # `isin` would sort them in each call
        rows = np.flatnonzero((nearest != column) & ~np.isnan(column))
        if len(rows) == 0:
            continue

        matched = as_known_numbers(column[rows], categories)
        is_known = np.isin(matched, categories)
        if not is_known.all():
            warn_of_unseen(name_of(position), column[rows[is_known.argmin()]])
        if is_known.any():
            changes.append((rows, np.full_like(rows, position), matched))

    if not changes:
        return values
    changed_rows, changed_columns, cells = map(np.concatenate, zip(*changes, strict=True))
    return with_cells(values, changed_rows, changed_columns, cells)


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
    warn(f"Column {name!r} has categories that training did not see, such as {shown}. They count as missing.")
