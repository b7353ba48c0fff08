"""Columns such as e-mail addresses or order numbers, which name a row and say nothing about another one.

A model stores none of an identifier's values. Dates, intervals and a column that `categorical_features` names are not
identifiers. In place of one, `encode` and a user's network get zeros, and the default network and a `Trained` one get
no input. A third-party member gets zeros, or the text if it fails on those, as a pipeline that vectorizes text does. A
frozen member reads the column as in its own training.

A warm start reads each column as the last fit did. If a column of categories only then turns out to be an identifier,
the model keeps the values that it had, and learns no others.
"""

from uuid import UUID

import pandas as pd
from pandas.api.types import infer_dtype

from torch_boost.data.columns import held_in, is_categorical
from torch_boost.data.date_text import are_times

MAX_PLAIN_VALUES = 50  # a column with no more distinct values than this is never an identifier


def is_mostly_text(column: pd.Series) -> bool:
    """Say whether a column of mixed objects is mainly text or UUIDs, as codes are when some of them look numeric."""
    if column.dtype != object or infer_dtype(column) not in ("mixed", "mixed-integer"):
        return False
    is_text = [isinstance(cell, str | UUID) for cell in column.dropna()]
    return 2 * sum(is_text) > len(is_text)


def is_identifier(column: pd.Series) -> bool:
    """Say whether a text or category column has over 50 distinct values, most of which occur once, and no dates.

    A column with a long tail is none: over 50 values recur, which are a third of all and have two thirds of the rows.
    """
    if is_mostly_text(column):
        column = column.dropna().astype(str)
    elif not is_categorical(column):
        return False

    counts = column.value_counts(sort=False)
    counts = counts[counts > 0]  # without the unused categories
    if len(counts) <= MAX_PLAIN_VALUES or 2 * (counts == 1).sum() <= len(counts):
        return False
    recurring = counts[counts > 1]
    many_recur = len(recurring) > MAX_PLAIN_VALUES and 3 * len(recurring) >= len(counts)
    if many_recur and 3 * recurring.sum() >= 2 * counts.sum():
        return False
    return held_in(column) not in ("dates", "durations") and not are_times(counts.index.astype(str).to_series())
