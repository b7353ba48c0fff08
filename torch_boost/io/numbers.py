"""Text cells as numbers."""

import re
import shlex
import warnings
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from torch_boost.data.columns import FLOAT64_INTEGERS
from torch_boost.io.cells import Cells, count, matching
from torch_boost.io.options import ReadOptions

PLAIN = r"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf|infinity)"
SPACES = " \u00a0\u202f"
# What a person would still call a number: grouped, bracketed, a time, or with a currency or a short unit.
DECORATED = (
    rf"[-+(\x{{2212}}\x{{2013}}]?\p{{Sc}}? ?-?[.,]?\pN[\pN.,:'{SPACES}]*(?:e[-+]?\d+)?(?:[%)-]|\p{{Sc}}| \pL{{1,3}})?"
)
GROUPED_OR_DECIMAL = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
# A number in words or signs, which may as well be the name of a category, such as "36 months".
WORDED = r"(?:[^\pL\pN]{0,3}|\pL{3} |\pL{1,2}\p{Sc} ?)-?\d[\d.,_]*(?:d[-+]\d+|\D{0,12})"
FEW_CATEGORIES = 12


def is_number(cell: str) -> bool:
    return re.fullmatch(PLAIN, cell.replace(",", "."), re.IGNORECASE) is not None


def find_decimal_mark(cells: Iterable[str], separator: str, thousands: str | None) -> str:
    """Choose the comma only if some cell needs it and none needs the point; 1,234 and 1.234 could be either."""
    if thousands in (".", ","):
        return "," if thousands == "." else "."
    if separator == ",":
        return "."  # A quoted "1,2" is as likely a list as a number, so it takes the flag.
    marks, doubtful = set(), None
    for cell in cells:
        found = re.fullmatch(rf"[-+]?[\d.,{SPACES}]*([.,])\d+(?:[eE][-+]?\d+)?", cell)
        if re.fullmatch(GROUPED_OR_DECIMAL, cell):
            doubtful = doubtful or cell
        elif found and cell.count(found[1]) == 1:
            marks.add(found[1])
    # Semicolons come from the locales that group digits with a point.
    if doubtful and not marks and separator == ";":
        raise ValueError(f"Numbers such as {doubtful!r} can be read in two ways. {_remedy(doubtful)}")
    return "," if marks == {","} else "."


def parse_clean(cells: Cells, options: ReadOptions) -> pd.Series | None:
    """Convert a column of nothing but plain numbers without looking at it twice. Give None for any other."""
    if options.decimal == "," or options.thousands or options.not_missing:
        return None
    try:
        # A cast runs on past its first failure, so a column of words is ruled out on a few cells.
        cells.values[:100].cast(pa.float64())
        return _convert(cells, cells.values, options)
    except pa.ArrowInvalid:
        return None


def looks_numeric(text: pa.ChunkedArray) -> bool:
    """Tell whether half the cells, or half the distinct values, are written like numbers."""
    tally = pc.value_counts(text.drop_null())
    numeric = matching(tally.field("values"), f"{PLAIN}|{DECORATED}")
    n_numeric_cells = count(tally.field("counts").filter(numeric))
    return 2 * count(numeric) >= len(tally) or 2 * n_numeric_cells >= len(text) - text.null_count


def warn_of_worded_numbers(cells: Cells) -> None:
    """Point out a column that becomes many categories only because its numbers have units or signs."""
    distinct = pc.unique(cells.values).drop_null()
    if len(distinct) > FEW_CATEGORIES and 2 * count(matching(distinct, WORDED)) > len(distinct):
        place, cell = cells.first(matching(cells.values, WORDED))
        warnings.warn(
            f"Column {cells.name!r} is read as {len(distinct):,} categories, with cells such as {cell!r} on {place}. "
            f"If they are amounts, write them as plain numbers; if not, pass --categorical {shlex.quote(cells.name)}.",
            stacklevel=2,
        )


def parse_numbers(cells: Cells, options: ReadOptions, advice: str) -> pd.Series:
    """Convert trimmed cells, or name the first one that is not a number."""
    text = pc.replace_substring_regex(cells.values, "^[\u2212\u2013]", "-")
    decimal = options.decimal or "."
    if options.thousands:
        mark = f"[{SPACES}]" if options.thousands == " " else re.escape(options.thousands)
        grouped = matching(text, rf"[-+]?\d{{1,3}}(?:{mark}\d{{3}})+(?:[{decimal}]\d*)?")
        text = pc.if_else(grouped, pc.replace_substring_regex(text, mark, ""), text)
    stray = pc.invert(matching(text, PLAIN.replace(r"\.", f"[{decimal}]")))
    if count(stray):
        place, cell = cells.first(stray)
        if place == f"line {cells.places[0]}" and count(stray) == 1 and not is_number(cell):
            above = (
                "holds units, pass --units-row; if it is the header, pass --skip-rows"
                if options.header
                else "is the header, leave out --no-header; if it is a title, pass --skip-rows"
            )
            advice = f" If that line {above} {cells.places[0] - options.header}.{advice}"
        raise ValueError(f"Column {cells.name!r} holds numbers, but {place} has {cell!r}. {_remedy(cell)}{advice}")
    return _convert(cells, pc.replace_substring(text, decimal, "."), options)


def from_typed(values: pa.ChunkedArray, options: ReadOptions) -> pd.Series:
    """Hand numbers to pandas, with those that --missing names taken out."""
    markers = [float(marker.replace(",", ".")) for marker in options.missing if is_number(marker)]
    if markers:
        values = pc.if_else(pa.array(np.isin(values.to_numpy(), markers)), None, values)
    if pa.types.is_integer(values.type) and values.null_count and _is_huge(values.to_numpy()):
        # NaN would force these into float64, which rounds them.
        return pd.Series(pd.array(values.to_pylist()))
    return pd.Series(np.require(values.to_numpy(), requirements="W"), copy=False)


def _convert(cells: Cells, text: pa.ChunkedArray, options: ReadOptions) -> pd.Series:
    values = text.cast(pa.float64())
    first = values[:100].drop_null().to_numpy()  # a fraction among these saves looking at the text
    if np.array_equal(first, np.floor(first)) and pc.all(pc.ascii_is_decimal(pc.ascii_ltrim(text, "+-"))).as_py():
        if not _is_huge(values.to_numpy()):
            return from_typed(values.cast(pa.int64()), options)
        try:
            values = pc.utf8_ltrim(text, "+").cast(pa.int64())
        except pa.ArrowInvalid:
            place, cell = cells.first(pc.greater_equal(pc.abs(values), 2.0**63))
            raise ValueError(
                f"Column {cells.name!r} has {cell} on {place}, too long an integer to hold exactly. "
                f"If it is an identifier, pass --ignore {shlex.quote(cells.name)}."
            ) from None
    return from_typed(values, options)


def _is_huge(values: np.ndarray) -> bool:
    return bool((np.abs(values) >= FLOAT64_INTEGERS).any())


def _remedy(cell: str) -> str:
    if re.fullmatch(GROUPED_OR_DECIMAL, cell):
        mark = cell[-4]
        return f"Pass --thousands '{mark}' or --decimal '{mark}' to say what the '{mark}' means."
    if grouped := re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}([.,'{SPACES}])\d{{3}}(?:\1\d{{3}})*(?:[.,]\d+)?", cell):
        return f"Pass --thousands {(' ' if grouped[1] in SPACES else grouped[1])!r}."
    if is_number(cell):
        return f"Use one decimal mark throughout, and name it with --decimal '{',' if ',' in cell else '.'}'."
    if clock := re.fullmatch(r"\d\d?:\d\d(:\d\d)?", cell):
        return f"For times of day, pass --date-format %H:%M{':%S' if clock[1] else ''}."
    if re.search(r"\d", cell) and not cell.startswith("#"):  # a spreadsheet's #DIV/0! is no number
        return "Write it as a plain number."
    flag = f"--missing{'=' if cell.startswith('-') else ' '}{shlex.quote(cell)}"
    return f"Fix the cell, delete the row if it is not data, or pass {flag}."
