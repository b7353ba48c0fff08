"""Recognising and parsing the ways in which numbers are written.

1,234 and 1.234 are different numbers under each decimal mark. The first of these that applies decides, and anything
else is an error that asks for the option:

- The option `decimal` or `thousands`.
- The file's other numbers, such as 0.5 or $1,234. Between commas, a bare "1,2" could be a list, and does not count.
- The mark of the model's training file, if that had the same separator.
- 1.234 is a little over one, unless the separator is a semicolon, the amounts are in a currency such as the euro, or
  cells like 1.500 stand beside cells like 950 in a file that is not separated by commas.
"""

import itertools
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from torch_boost.data.columns import FLOAT64_INTEGERS
from torch_boost.data.date_text import MISSING_MARKERS
from torch_boost.data.user_warnings import warn
from torch_boost.data.wording import option
from torch_boost.io.amounts import SPACES, amount_pattern, are_amounts, decimal_evidence, split_amounts
from torch_boost.io.cells import Cells, count, matching
from torch_boost.io.options import ReadOptions

PLAIN = r"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf|infinity)"
# What a person would still call a number: grouped, bracketed, a time, or with a currency or a short unit.
DECORATED = (
    rf"[-+(\x{{2212}}\x{{2013}}]?\p{{Sc}}? ?-?[.,]?\pN[\pN.,:'{SPACES}]*(?:e[-+]?\d+)?(?:[%)-]|\p{{Sc}}| \pL{{1,3}})?"
)
# A number with words or signs, which may as well be the name of a category, such as "36 months".
WORDED = r"(?:[^\pL\pN]{0,3}|\pL{3} |\pL{1,2}\p{Sc} ?)-?\d[\d.,_]*(?:d[-+]\d+|\D{0,12})"
TIME_OR_BOUND = r"\d+:\d\d(?::\d\d)?(?:[.,]\d+)?(?: ?[ap]m)?|[<>~≤≥]=? ?[\d.,]+"
TOO_LONG = r"\d{19,}"  # for int64

FEW_CATEGORIES = 12
MANY_VALUES = 50
MAX_SAMPLED_CELLS = 20_000
PROBED_CELLS = 100  # looked at first, since they often save a pass over the whole column


def is_number(cell: str) -> bool:
    """Say whether a cell is a plain number, with a decimal point or a decimal comma."""
    return re.fullmatch(PLAIN, cell.replace(",", "."), re.IGNORECASE) is not None


def as_float(cell: str) -> float:
    """Return the value of a cell that `is_number`."""
    return float(cell.replace(",", "."))


def find_decimal_marks(rows: list[list[str]], separator: str) -> set[str]:
    """Return the decimal marks that some cell needs, in the columns that are mostly numbers."""
    filled = ((cell, position) for row in rows for position, cell in enumerate(row) if cell not in MISSING_MARKERS)
    sample = list(itertools.islice(filled, MAX_SAMPLED_CELLS))
    text = pa.array([cell for cell, _ in sample], pa.string())
    positions = np.array([position for _, position in sample], int)

    is_amount = are_amounts(text).to_numpy(zero_copy_only=False)
    is_numeric_column = 2 * np.bincount(positions, is_amount) >= np.bincount(positions)
    return _needed_marks(text.filter(is_numeric_column[positions]), separator)


def _needed_marks(text: pa.Array, separator: str | None) -> set[str]:
    evidence = decimal_evidence(text, separator)
    masks = {".": evidence.needs_point, ",": evidence.needs_comma}
    return {mark for mark, mask in masks.items() if count(mask)}


def needs_spelling(options: ReadOptions) -> bool:
    """Say whether the options rule out Arrow's own conversion of text to numbers."""
    return bool(options.decimal == "," or options.thousands or options.not_missing)


def may_hide_thousands(options: ReadOptions) -> bool:
    """Say whether 1.234 could mean 1234: the mark is open, and the separator is one that goes with decimal commas."""
    return options.decimal is None and options.separator not in (",", None)


def looks_numeric(text: pa.ChunkedArray) -> bool:
    """Say whether half the cells, or half the distinct values, are written like numbers."""
    distinct = pc.value_counts(text.drop_null())
    values = distinct.field("values")
    is_numeric = pc.or_(matching(values, f"{PLAIN}|{DECORATED}"), are_amounts(values, with_units=False))
    n_numeric_cells = count(distinct.field("counts").filter(is_numeric))
    n_cells = len(text) - text.null_count
    return 2 * count(is_numeric) >= len(distinct) or 2 * n_numeric_cells >= n_cells or _are_measurements(values)


def _are_measurements(distinct: pa.Array) -> bool:
    """Say whether many values have one and the same unit. A few, such as "36 months", serve as well as categories."""
    if len(distinct) <= FEW_CATEGORIES:
        return False
    amounts = distinct.filter(are_amounts(distinct))
    return 2 * len(amounts) > len(distinct) and len(pc.unique(split_amounts(amounts, ".").units)) == 1


def are_codes(text: pa.ChunkedArray) -> bool:
    """Say whether a column that looks numeric has too many other values for typos, as tickets or addresses do."""
    distinct = pc.unique(text).drop_null()
    if len(distinct) <= MANY_VALUES:
        return False
    is_numeric = pc.or_(matching(distinct, f"{PLAIN}|{TIME_OR_BOUND}"), are_amounts(distinct))
    n_codes = len(distinct) - count(pc.and_not(is_numeric, matching(distinct, TOO_LONG)))
    return n_codes > max(FEW_CATEGORIES, len(distinct) / 20)


def warn_of_worded_numbers(cells: Cells) -> None:
    """Warn of a column that becomes many categories only because its numbers have units or signs."""
    distinct = pc.unique(cells.values).drop_null()
    if len(distinct) > FEW_CATEGORIES and 2 * count(matching(distinct, WORDED)) > len(distinct):
        location, cell = cells.first(matching(cells.values, WORDED))
        warn(
            f"Column {cells.name!r} is read as {len(distinct):,} categories, with cells such as {cell!r} on "
            f"{location}. If they are amounts, write them as plain numbers; if not, "
            f"pass {option('categorical', [cells.name])}."
        )


def parse_plain_numbers(cells: Cells, options: ReadOptions) -> pd.Series | None:
    """Convert a column of nothing but plain numbers, which is the fast path. Return None for any other."""
    if needs_spelling(options):
        return None
    try:
        # A cast runs on past its first failure, so a column of words is ruled out on a few cells.
        cells.values[:PROBED_CELLS].cast(pa.float64())
        numbers = _to_numbers(cells.values, options)
    except pa.ArrowInvalid:
        return None
    return None if numbers.dtype.kind == "f" and may_hide_thousands(options) else numbers


def parse_numbers(cells: Cells, options: ReadOptions, advice: str) -> pd.Series:
    """Convert trimmed cells, or raise an error that names the first one that is not a number and ends in `advice`."""
    decimal = options.stated_decimal or _column_decimal_mark(cells, options.separator)
    is_plain = matching(cells.values, PLAIN.replace(r"\.", f"[{decimal}]"))
    text = pc.replace_substring(cells.values, decimal, ".")

    formatted = pc.unique(cells.values.filter(pc.invert(is_plain)))
    if len(formatted):
        invalid = formatted.filter(pc.invert(matching(formatted, amount_pattern(decimal))))
        if len(invalid):
            raise _not_a_number(cells, pc.is_in(cells.values, invalid), options.header, advice)

        amounts = split_amounts(formatted, decimal)
        indices = pc.index_in(cells.values, formatted)
        text = pc.if_else(is_plain, text, amounts.numbers.take(indices))
        _check_one_unit(cells, pc.if_else(is_plain, "", amounts.units.take(indices)), advice)

    try:
        return _to_numbers(text, options)
    except pa.ArrowInvalid:
        location, cell = cells.first(pc.match_substring_regex(text, rf"{TOO_LONG}|e.*e"))
        raise ValueError(
            f"Column {cells.name!r} has {cell} on {location}, too long a number to hold exactly. "
            f"If it is an identifier, pass {option('ignore', [cells.name])}."
        ) from None


def _column_decimal_mark(cells: Cells, separator: str | None) -> str:
    """Return the mark that a column's own cells need, or refuse cells that could be read in two ways."""
    distinct = pc.unique(cells.values).drop_null()
    marks = _needed_marks(distinct, separator)
    if marks:
        return "," if marks == {","} else "."

    ambiguous = distinct.filter(decimal_evidence(distinct, separator).ambiguous)
    if len(ambiguous) and not _points_are_decimal(ambiguous, distinct, separator):
        location, cell = cells.first(pc.is_in(cells.values, ambiguous))
        mark = "," if "," in cell else "."
        raise ValueError(
            f"Column {cells.name!r} holds numbers, but {location} has {cell!r}, which can be read in two ways. "
            f"Pass {option('thousands', mark)} or {option('decimal', mark)} to say what the '{mark}' means."
        )
    return "."


def _points_are_decimal(ambiguous: pa.Array, distinct: pa.Array, separator: str | None) -> bool:
    """Say whether cells such as 1.234 can be trusted to be a little over one."""
    if separator == ";":  # which comes from the locales that group digits with a point
        return False
    if count(pc.match_substring_regex(ambiguous, r",|€|\pL\p{Sc}|(?i)eur|kr")):
        return False
    # A format that writes 1.500 would not write 950 without decimals.
    has_padded_decimals = count(pc.match_substring_regex(ambiguous, r"0\D*$")) > 0
    has_bare_integers = count(matching(distinct, r"-?[1-9]\d{0,2}")) > 0
    return separator in (",", None) or not (has_padded_decimals and has_bare_integers)


def _check_one_unit(cells: Cells, units: pa.ChunkedArray, advice: str) -> None:
    """Refuse amounts that cannot be compared. A zero needs no unit, and a bare number may be money."""
    units = pc.if_else(pc.match_substring_regex(cells.values, "[1-9]"), units, None)
    if count(matching(pc.unique(units), r".*\p{Sc}")):
        units = pc.if_else(pc.equal(units, ""), None, units)

    distinct = pc.unique(units).drop_null()
    if len(distinct) > 1:
        location, cell = cells.first(pc.equal(units, distinct[0]))
        other_location, other_cell = cells.first(pc.equal(units, distinct[1]))
        raise ValueError(
            f"Column {cells.name!r} holds numbers in different units: {location} has {cell!r}, but {other_location} "
            f"has {other_cell!r}. Write them all in one unit.{advice}"
        )


def _not_a_number(cells: Cells, is_invalid: pa.ChunkedArray, has_header: bool, advice: str) -> ValueError:
    location, cell = cells.first(is_invalid)
    first_line = int(cells.row_numbers[0])
    is_only_first_line = count(is_invalid) == 1 and location == f"{cells.unit} {first_line}"
    if is_only_first_line and cells.unit != "row" and not is_number(cell):
        advice = f" {_first_line_advice(first_line, has_header)}{advice}"
    return ValueError(f"Column {cells.name!r} holds numbers, but {location} has {cell!r}. {_cell_advice(cell)}{advice}")


def missing_numbers(options: ReadOptions) -> list[float]:
    """Return the user's markers of a missing cell that are numbers, such as -999."""
    return [as_float(marker) for marker in options.missing if is_number(marker)]


def number_series(values: pa.ChunkedArray, options: ReadOptions) -> pd.Series:
    """Convert Arrow's numbers to pandas, with those that `options.missing` names as missing."""
    if markers := missing_numbers(options):
        is_missing = pa.array(np.isin(values.to_numpy(), markers))
        values = pc.if_else(is_missing, None, values)

    if pa.types.is_integer(values.type) and values.null_count and _exceeds_float64(values):
        return pd.Series(pd.array(values.to_pylist()))  # NaN would force these into float64, which rounds them
    return pd.Series(np.require(values.to_numpy(), requirements="W"), copy=False)


def _to_numbers(text: pa.ChunkedArray, options: ReadOptions) -> pd.Series:
    """Convert cells in plain spelling: to int64 if all are written as integers, else to float64."""
    floats = text.cast(pa.float64())
    if not _are_integers(text, floats):
        return number_series(floats, options)
    if not _exceeds_float64(floats):
        return number_series(floats.cast(pa.int64()), options)
    return number_series(pc.utf8_ltrim(text, "+").cast(pa.int64()), options)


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
    if count(are_amounts(pa.array([cell]))):
        mark = "." if count(matching(pa.array([cell]), amount_pattern("."))) else ","
        return f"Use one decimal mark throughout, and name it with {option('decimal', mark)}."
    if re.search(r"\d", cell) and not cell.startswith("#"):  # a spreadsheet's #DIV/0! is no number
        return "Write it as a plain number."
    return f"Fix the cell, delete the row if it is not data, or pass {option('missing', [cell])}."
