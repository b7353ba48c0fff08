"""Recognising and parsing the ways in which numbers are written."""

import re
import warnings
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from torch_boost.data.columns import FLOAT64_INTEGERS
from torch_boost.io.cells import Cells, count, matching
from torch_boost.io.options import ReadOptions, option

PLAIN = r"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf|infinity)"
SPACES = " \u00a0\u202f"
# What a person would still call a number: grouped, bracketed, a time, or with a currency or a short unit.
DECORATED = (
    rf"[-+(\x{{2212}}\x{{2013}}]?\p{{Sc}}? ?-?[.,]?\pN[\pN.,:'{SPACES}]*(?:e[-+]?\d+)?(?:[%)-]|\p{{Sc}}| \pL{{1,3}})?"
)
# A number with words or signs, which may as well be the name of a category, such as "36 months".
WORDED = r"(?:[^\pL\pN]{0,3}|\pL{3} |\pL{1,2}\p{Sc} ?)-?\d[\d.,_]*(?:d[-+]\d+|\D{0,12})"
GROUPED_OR_DECIMAL = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"  # such as 1,234
# Each of these captures its mark.
WITH_DECIMAL_MARK = rf"[-+]?[\d.,{SPACES}]*([.,])\d+(?:[eE][-+]?\d+)?"
WITH_THOUSANDS_MARK = rf"[-+]?[1-9]\d{{0,2}}([.,'{SPACES}])\d{{3}}(?:\1\d{{3}})*(?:[.,]\d+)?"

FEW_CATEGORIES = 12
PROBED_CELLS = 100  # looked at first, since they often save a pass over the whole column


def is_number(cell: str) -> bool:
    """Say whether a cell is a plain number, with a decimal point or a decimal comma."""
    return re.fullmatch(PLAIN, cell.replace(",", "."), re.IGNORECASE) is not None


def find_decimal_mark(cells: Iterable[str], separator: str, thousands: str | None) -> str:
    """Choose the comma only if some cell needs it and none needs the point; 1,234 and 1.234 could be either."""
    if thousands == ".":
        return ","
    if thousands == ",":
        return "."
    if separator == ",":
        return "."  # A quoted "1,2" is as likely a list as a number, so it takes the option.

    marks = set()
    ambiguous = []
    for cell in cells:
        match = re.fullmatch(WITH_DECIMAL_MARK, cell)
        if re.fullmatch(GROUPED_OR_DECIMAL, cell):
            ambiguous.append(cell)
        elif match and cell.count(match[1]) == 1:
            marks.add(match[1])

    # Semicolons come from the locales that group digits with a point.
    if ambiguous and not marks and separator == ";":
        raise ValueError(f"Numbers such as {ambiguous[0]!r} can be read in two ways. {_cell_advice(ambiguous[0])}")
    return "," if marks == {","} else "."


def looks_numeric(text: pa.ChunkedArray) -> bool:
    """Say whether half the cells, or half the distinct values, are written like numbers."""
    distinct = pc.value_counts(text.drop_null())
    is_numeric = matching(distinct.field("values"), f"{PLAIN}|{DECORATED}")
    n_numeric_cells = count(distinct.field("counts").filter(is_numeric))
    n_cells = len(text) - text.null_count
    return 2 * count(is_numeric) >= len(distinct) or 2 * n_numeric_cells >= n_cells


def warn_of_worded_numbers(cells: Cells) -> None:
    """Warn of a column that becomes many categories only because its numbers have units or signs."""
    distinct = pc.unique(cells.values).drop_null()
    if len(distinct) > FEW_CATEGORIES and 2 * count(matching(distinct, WORDED)) > len(distinct):
        location, cell = cells.first(matching(cells.values, WORDED))
        warnings.warn(
            f"Column {cells.name!r} is read as {len(distinct):,} categories, with cells such as {cell!r} on "
            f"{location}. If they are amounts, write them as plain numbers; if not, "
            f"pass {option('categorical', [cells.name])}.",
            stacklevel=2,
        )


def parse_plain_numbers(cells: Cells, options: ReadOptions) -> pd.Series | None:
    """Convert a column of nothing but plain numbers, which is the fast path. Return None for any other."""
    if options.decimal == "," or options.thousands or options.not_missing:
        return None
    try:
        # A cast runs on past its first failure, so a column of words is ruled out on a few cells.
        cells.values[:PROBED_CELLS].cast(pa.float64())
        return _to_numbers(cells, cells.values, options)
    except pa.ArrowInvalid:
        return None


def parse_numbers(cells: Cells, options: ReadOptions, advice: str) -> pd.Series:
    """Convert trimmed cells, or raise an error that names the first one that is not a number and ends in `advice`."""
    decimal = options.decimal or "."
    text = pc.replace_substring_regex(cells.values, "^[\u2212\u2013]", "-")  # the minus sign and the en dash
    if options.thousands:
        text = _without_thousands_marks(text, options.thousands, decimal)

    is_invalid = pc.invert(matching(text, PLAIN.replace(r"\.", f"[{decimal}]")))
    n_invalid = count(is_invalid)
    if n_invalid == 0:
        return _to_numbers(cells, pc.replace_substring(text, decimal, "."), options)

    location, cell = cells.first(is_invalid)
    first_line = int(cells.row_numbers[0])
    if n_invalid == 1 and location == f"line {first_line}" and not is_number(cell):
        advice = f" {_first_line_advice(first_line, options.header)}{advice}"
    raise ValueError(f"Column {cells.name!r} holds numbers, but {location} has {cell!r}. {_cell_advice(cell)}{advice}")


def _without_thousands_marks(text: pa.ChunkedArray, thousands: str, decimal: str) -> pa.ChunkedArray:
    mark = f"[{SPACES}]" if thousands == " " else re.escape(thousands)
    is_grouped = matching(text, rf"[-+]?\d{{1,3}}(?:{mark}\d{{3}})+(?:[{decimal}]\d*)?")
    return pc.if_else(is_grouped, pc.replace_substring_regex(text, mark, ""), text)


def missing_numbers(options: ReadOptions) -> list[float]:
    """Return the user's markers of a missing cell that are numbers, such as -999."""
    return [float(marker.replace(",", ".")) for marker in options.missing if is_number(marker)]


def number_series(values: pa.ChunkedArray, options: ReadOptions) -> pd.Series:
    """Convert Arrow's numbers to pandas, with those that `options.missing` names as missing."""
    if markers := missing_numbers(options):
        is_missing = pa.array(np.isin(values.to_numpy(), markers))
        values = pc.if_else(is_missing, None, values)

    if pa.types.is_integer(values.type) and values.null_count and _exceeds_float64(values):
        return pd.Series(pd.array(values.to_pylist()))  # NaN would force these into float64, which rounds them
    return pd.Series(np.require(values.to_numpy(), requirements="W"), copy=False)


def _to_numbers(cells: Cells, text: pa.ChunkedArray, options: ReadOptions) -> pd.Series:
    """Convert `text`, the cells in plain spelling: to int64 if all are written as integers, else to float64."""
    floats = text.cast(pa.float64())
    if not _are_integers(text, floats):
        return number_series(floats, options)
    if not _exceeds_float64(floats):
        return number_series(floats.cast(pa.int64()), options)

    try:
        integers = pc.utf8_ltrim(text, "+").cast(pa.int64())
    except pa.ArrowInvalid:
        location, cell = cells.first(pc.greater_equal(pc.abs(floats), 2.0**63))
        raise ValueError(
            f"Column {cells.name!r} has {cell} on {location}, too long an integer to hold exactly. "
            f"If it is an identifier, pass {option('ignore', [cells.name])}."
        ) from None
    return number_series(integers, options)


def _are_integers(text: pa.ChunkedArray, floats: pa.ChunkedArray) -> bool:
    head = floats[:PROBED_CELLS].drop_null().to_numpy()
    if not np.array_equal(head, np.floor(head)):
        return False
    unsigned = pc.ascii_ltrim(text, "+-")
    return bool(pc.all(pc.ascii_is_decimal(unsigned)).as_py())


def _exceeds_float64(values: pa.ChunkedArray) -> bool:
    """Say whether some value is beyond the range in which float64 holds every integer."""
    return bool((np.abs(values.to_numpy()) >= FLOAT64_INTEGERS).any())


def _first_line_advice(line: int, has_header: bool) -> str:
    """Say what to do if the first line of data is the only one that is not a number."""
    if has_header:
        return (
            f"If that line holds units, pass {option('units_row', True)}; "
            f"if it is the header, pass {option('skip_rows', line - 1)}."
        )
    return (
        f"If that line is the header, leave out {option('header', False)}; "
        f"if it is a title, pass {option('skip_rows', line)}."
    )


def _cell_advice(cell: str) -> str:
    """Say what to do about a cell that could not be read as a number."""
    if re.fullmatch(GROUPED_OR_DECIMAL, cell):
        mark = cell[-4]
        return f"Pass {option('thousands', mark)} or {option('decimal', mark)} to say what the '{mark}' means."
    if grouped := re.fullmatch(WITH_THOUSANDS_MARK, cell):
        mark = " " if grouped[1] in SPACES else grouped[1]
        return f"Pass {option('thousands', mark)}."
    if is_number(cell):
        mark = "," if "," in cell else "."
        return f"Use one decimal mark throughout, and name it with {option('decimal', mark)}."
    if time := re.fullmatch(r"\d\d?:\d\d(?P<seconds>:\d\d)?", cell):
        time_format = "%H:%M:%S" if time["seconds"] else "%H:%M"
        return f"For times of day, pass {option('date_format')} {time_format}."
    if re.search(r"\d", cell) and not cell.startswith("#"):  # a spreadsheet's #DIV/0! is no number
        return "Write it as a plain number."
    return f"Fix the cell, delete the row if it is not data, or pass {option('missing', [cell])}."
