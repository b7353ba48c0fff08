"""Recognising the columns that only number a file's rows.

A file is often sorted by its label or by time, so a model would learn from such a column what no new row repeats.

A counter has whole numbers that never repeat, under a name such as id, PassengerId, index, row or #; or any whole
numbers under "Unnamed: 0"; or, without a header, is a first column that counts from 0 or 1. Times such as year or
day_id stay.
"""

import re

import numpy as np
import pandas as pd

# These match a name in lower case, with one space between its words.
IDENTIFIER = r"(\w+ )*id|id( \w+)*|(row|record|obs|serial|sr|sl|s) ?(id|idx|index|no|nr|num|number|names?)|row|#"
MAYBE_IDENTIFIER = r"index|idx|no|nr|obs|record|level 0"  # which may also name a measurement
SAVED_INDEX = r"unnamed \d+( \d+)?"  # what pandas calls a column that it read without a name
TIME = r"\b(time|date|day|week|month|quarter|year|hour|period)\b"
MAX_SPREAD = 10  # a sample of the rows leaves gaps in their numbers
MIN_ROWS_WITHOUT_HEADER = 10


def find_row_counters(X: pd.DataFrame, has_header: bool) -> list[str]:
    """Return the columns that number the rows, and are named for it or have no name."""
    if has_header:
        return [name for name in X.columns if _is_named_counter(name, X)]
    if len(X) >= MIN_ROWS_WITHOUT_HEADER and "0" in X.columns and _counts_from_start(X["0"]):
        return ["0"]
    return []


def may_count_rows(name: str) -> bool:
    """Say whether `find_row_counters` looks at the cells of a column with this name."""
    return name == "0" or _has_counter_name(name)


def _has_counter_name(name: str) -> bool:
    words = _words(name)
    return bool(re.fullmatch(f"{IDENTIFIER}|{MAYBE_IDENTIFIER}|{SAVED_INDEX}", words)) and not re.search(TIME, words)


def _is_named_counter(name: str, X: pd.DataFrame) -> bool:
    if not _has_counter_name(name):
        return False

    words = _words(name)
    column = X[name].dropna()
    if column.dtype.kind not in "iuf" or len(column) < 2 or (column % 1 != 0).any():
        return False
    if re.fullmatch(SAVED_INDEX, words):
        return True
    if not column.is_unique:
        return False
    spread = float(column.max()) - float(column.min())
    return bool(re.fullmatch(IDENTIFIER, words)) or spread <= MAX_SPREAD * len(column)


def _words(name: str) -> str:
    """Split a name into words.

    >>> _words("PassengerId"), _words("ROW_NO."), _words("paid")
    ('passenger id', 'row no', 'paid')
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced.lower())) or name


def _counts_from_start(column: pd.Series) -> bool:
    if column.dtype != np.int64 or column.iloc[0] not in (0, 1):
        return False
    return bool((np.diff(column) == 1).all())
