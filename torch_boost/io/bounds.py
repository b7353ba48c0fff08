"""Columns of numbers whose ends are open, such as years of experience from "<1" to ">20".

Bounds among measurements that hardly repeat, or that have over 255 values, are an error like any stray cell.
"""

import re

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from torch_boost.io.categories import parse_categories
from torch_boost.io.cells import Cells
from torch_boost.io.numeric import MANY_VALUES, as_float, is_number

_NUMBER = r"(-?\d+(?:[.,]\d+)?)"
BELOW = re.compile(rf"(?i)(?:<=?|≤|below|under|less than|up to) ?{_NUMBER}|{_NUMBER} ?or (?:less|fewer|under)")
ABOVE = re.compile(rf"(?i)(?:>=?|≥|above|over|more than) ?{_NUMBER}|{_NUMBER} ?(?:\+|plus|(?:or|and) (?:more|over))")
WORDS = re.compile(r"[^\W\d_]+(?: [^\W\d_]+)*")
MAX_LEVELS = 255
MIN_CELLS_PER_LEVEL = 5  # with fewer, many numbers are measurements, which categories would not serve


def has_recurring_bounds(text: pa.ChunkedArray) -> bool:
    """Say whether some bound recurs among the numbers, and any other cell is a word that recurs, such as "never"."""
    distinct = pc.value_counts(text.drop_null())
    n_cells = len(text) - text.null_count
    if len(distinct) > min(MAX_LEVELS, max(MANY_VALUES, n_cells / MIN_CELLS_PER_LEVEL)):
        return False

    counts = dict(zip(distinct.field("values").to_pylist(), distinct.field("counts").to_pylist(), strict=True))
    others = [cell for cell in counts if not is_number(cell)]
    bounds = [cell for cell in others if _rank(cell)]
    has_typo = any(counts[cell] == 1 or not WORDS.fullmatch(cell) for cell in others if cell not in bounds)
    return not has_typo and any(counts[cell] > 1 for cell in bounds)


def parse_levels(cells: Cells) -> pd.Series:
    """Return numbers and bounds as ordered categories, or as plain ones if some cell has no place in the order."""
    column = parse_categories(cells)
    ranks = {cell: rank for cell in column.dropna().unique() if (rank := _rank(cell))}
    may_group_thousands = any(re.search(r",\d{3}", cell) for cell in ranks)
    if len(ranks) < column.nunique() or may_group_thousands:
        return column
    return column.astype(pd.CategoricalDtype(sorted(ranks, key=ranks.__getitem__), ordered=True))


def _rank(cell: str) -> tuple[float, int] | None:
    """Return a cell's number, and on which side of it the cell lies.

    >>> _rank("<1"), _rank("1"), _rank("50plus"), _rank("never")
    ((1.0, -1), (1.0, 0), (50.0, 1), None)
    """
    if is_number(cell):
        return as_float(cell), 0
    for side, pattern in ((-1, BELOW), (1, ABOVE)):
        if match := pattern.fullmatch(cell):
            return as_float(match[1] or match[2]), side
    return None
