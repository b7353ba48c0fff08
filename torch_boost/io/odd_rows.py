"""Rows that are not data, yet hold no cell that their columns would refuse: names, units and totals."""

import shlex
import warnings

import numpy as np
import pandas as pd

FEWEST_ROWS = 10  # among fewer, such a row may well be chance


def check_rows(table: pd.DataFrame, target: str, has_header: bool) -> None:
    """Refuse a row of names or units, and point out a row of totals."""
    is_text = np.array([dtype.kind == "O" for dtype in table.dtypes])
    if is_text.all() and has_header:
        _refuse_repeated_header(table)
    if len(table) < FEWEST_ROWS:
        return
    if table[target].dtype.kind == "O" and not table.iloc[0, ~is_text].count():
        _refuse_words_on_top(table.loc[:, is_text].dropna(axis="columns", subset=table.index[:1]), target, has_header)
    numeric = [name for name, dtype in table.dtypes.items() if dtype.kind in "if"]
    if len(numeric) > 1 and all(_ends_in_its_sum(table[name]) for name in numeric):
        warnings.warn(
            f"Line {table.index[-1]} holds the sums of the rows above it. If it is a row of totals, delete it.",
            stacklevel=3,
        )


def _refuse_repeated_header(table: pd.DataFrame) -> None:
    for name in table.columns:
        table = table[table[name] == name]
    if len(table):
        raise ValueError(f"Line {table.index[0]} repeats the header. Delete it.")


def _refuse_words_on_top(text: pd.DataFrame, target: str, has_header: bool) -> None:
    if target not in text or 4 * text[target].nunique() > len(text):
        return
    if all((column == column.iloc[0]).sum() == 1 for _, column in text.items()):
        cause = "units, pass --units-row" if has_header else "the columns' names, leave out --no-header"
        raise ValueError(
            f"Line {text.index[0]} has no number, and only words that no other row has, such as "
            f"{text[target].iloc[0]!r}. If it holds {cause}. If it is data, pass --categorical {shlex.quote(target)}."
        )


def _ends_in_its_sum(column: pd.Series) -> bool:
    last, above = column.iloc[-1], column.iloc[:-1].astype(float)
    return bool(pd.notna(last) and last != 0 and np.isfinite(above.max()) and np.isclose(above.sum(), last, 1e-4, 0))
