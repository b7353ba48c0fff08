"""Checks of what was read: the target, the weights, the offset, and rows that are not data.

A column's index holds its line or row numbers. `TableFile.naming_errors` adds the file's name to an error.
"""

import numpy as np
import pandas as pd

from torch_boost.data.wording import option

MIN_ROWS = 10  # among fewer, a row may well look like units by chance


def first_location(rows: pd.Series | pd.DataFrame) -> str:
    """Return where in the file the first of `rows` is, such as "line 3"."""
    return f"{rows.index.name} {rows.index[0]}"


def check_target(y: pd.Series) -> None:
    """Refuse a target with a missing or infinite cell."""
    missing = y[y.isna()]
    if len(missing):
        raise ValueError(
            f"The target {y.name!r} is missing in {len(missing):,} row(s), first on {first_location(missing)}. "
            f"Fill in or delete them; if a label such as NA is real, pass {option('not_missing', ['NA'])}."
        )
    if y.dtype.kind == "f" and np.isinf(y).any():
        raise ValueError(f"The target {y.name!r} is infinite on {first_location(y[np.isinf(y)])}.")


def check_offset(offset: pd.Series) -> None:
    """Refuse an offset with a missing or infinite cell."""
    bad = offset[~np.isfinite(offset.astype(float))]
    if len(bad):
        raise ValueError(
            f"The offset {offset.name!r} is missing or infinite on {first_location(bad)}. "
            "Fill it in, or delete the row."
        )


def check_weights(weights: pd.Series) -> None:
    """Refuse weights with a missing, negative or infinite cell."""
    bad = weights[~weights.astype(float).between(0, np.inf, inclusive="left")]
    if len(bad):
        raise ValueError(f"The weight {weights.name!r} is missing, negative or infinite on {first_location(bad)}.")


def check_rows(table: pd.DataFrame, target: str, has_header: bool) -> None:
    """Refuse a row of names or units."""
    is_text = np.array([dtype.kind == "O" for dtype in table.dtypes])
    if is_text.all() and has_header:
        _refuse_repeated_header(table)
    if len(table) < MIN_ROWS:
        return

    if table[target].dtype.kind == "O" and table.iloc[0, ~is_text].isna().all():
        text = table.loc[:, is_text].dropna(axis="columns", subset=table.index[:1])
        _refuse_units_in_first_row(text, target, has_header)


def _refuse_repeated_header(table: pd.DataFrame) -> None:
    repeats = table
    for name in table.columns:
        repeats = repeats[repeats[name] == name]
    if len(repeats):
        raise ValueError(f"{first_location(repeats).capitalize()} repeats the header. Delete it.")


def _refuse_units_in_first_row(text: pd.DataFrame, target: str, has_header: bool) -> None:
    """Refuse a first row whose words all occur only once, in a table whose labels repeat."""
    labels_repeat = target in text and 4 * text[target].nunique() <= len(text)
    if not labels_repeat:
        return
    if not all((column == column.iloc[0]).sum() == 1 for _, column in text.items()):
        return

    if has_header:
        advice = f"If it holds units, pass {option('units_row', True)}."
    else:
        advice = f"If it holds the columns' names, leave out {option('header', False)}."
    raise ValueError(
        f"{first_location(text).capitalize()} has no number, and only words that no other row has, such as "
        f"{text[target].iloc[0]!r}. {advice} If it is data, pass {option('categorical', [target])}."
    )
