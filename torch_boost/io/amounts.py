"""Numbers as people format them: with a currency, a percent sign, a unit, parentheses or thousands separators.

(12), $(12) and 12- are negative, and "$ -" is the accounting format's zero. 7.5% is 0.075, as a workbook holds it.
"""

import re
from functools import cache
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from torch_boost.io.cells import matching

SPACES = " \u00a0\u2009\u202f"
MINUS = "\u2212\u2013-"  # the minus sign, the en dash and the hyphen
CURRENCY_CODES = r"usd|eur|gbp|chf|jpy|cny|inr|cad|aud|nzd|brl|mxn|sek|nok|dkk|pln|czk|huf|zar|(?:kr|fr|rs)\.?|zł|kč"
# Any other letters may be a multiplier, as in 5k, or make the cell a code.
UNITS = (
    r"[mk]?g|lbs?|oz|[mck]?m|m[²³]|sq ?ft|ft|mi|m?l|cc|°[cf]?|ms|sec|min|h|hr|kwh?|b?hp|mph|km/h|kmpl|[kmgt]b"
    r"|(?:second|minute|hour|day|week|month|year|mile)s?"
)
# Those who write these signs before a number use a decimal point.
GROUPED_BY_ITS_CURRENCY = r"[^\pL\d]*(?:us)?[$£¥₹].*\d,\d.*"
PARTS = r"(?i)^(?P<before>(?:[^\d.,]*[a-z]\.)?[^\d.,]*)(?P<digits>(?:[\d.,].*)?\d)(?P<after>\D*)$"


class Amounts(NamedTuple):
    """Cells taken apart. Each field has an entry for each cell."""

    numbers: pa.Array  # as text in plain spelling, with a decimal point
    units: pa.Array  # such as "$", "%" or "kg"; empty for a bare number


class DecimalEvidence(NamedTuple):
    """What cells say of the decimal mark. Each field is a mask."""

    needs_point: pa.Array
    needs_comma: pa.Array
    ambiguous: pa.Array  # such as 1,234, which is another number under each mark


@cache
def amount_pattern(decimal: str, with_units: bool = True) -> str:
    """Return the pattern of an amount that has this decimal mark."""
    thousands_marks = ["," if decimal == "." else r"\.", "['\u2019]", f"[{SPACES}]"]
    whole = [rf"[1-9]\d{{0,2}}(?:{mark}\d{{3}})+" for mark in thousands_marks]
    if decimal == ".":
        whole.append(r"[1-9]\d?(?:,\d\d)+,\d{3}")  # lakhs and crores
    number = rf"(?:(?:{'|'.join(whole)}|\d+)(?:[{decimal}]\d+)?|[{decimal}]\d+)(?:e[-+]?\d+)?"

    gap = f"[{SPACES}]*"
    sign = f"[+{MINUS}]"
    prefix = rf"(?:[a-z]{{0,2}}\p{{Sc}}|(?:{CURRENCY_CODES})[{SPACES}]){gap}"
    suffix = rf"{gap}(?:%|\p{{Sc}}|{CURRENCY_CODES}{'|' + UNITS if with_units else ''})"
    unsigned = f"(?:{prefix}{number}|{number}(?:{suffix})?)"
    forms = [
        f"(?:{sign}{gap})?{unsigned}",
        f"{prefix}{sign}{gap}{number}",
        f"{unsigned}-",
        rf"\({gap}{unsigned}{gap}\)",
        rf"{prefix}\({number}\)",
        rf"\({number}\){suffix}",
        rf"\p{{Sc}}{gap}-|-{gap}\p{{Sc}}",  # how the accounting format shows zero
    ]
    return "|".join(forms)


def are_amounts(text: pa.Array, with_units: bool = True) -> pa.Array:
    """Say which cells are amounts, under either decimal mark."""
    return pc.or_(*(matching(text, amount_pattern(mark, with_units)) for mark in ".,"))


def decimal_evidence(text: pa.Array, separator: str | None) -> DecimalEvidence:
    """Find the cells that only one decimal mark can read, and those that each reads differently."""
    has_mark = pc.match_substring_regex(text, r"[.,]\d")
    fits_point = pc.and_(has_mark, matching(text, amount_pattern(".")))
    fits_comma = pc.and_(has_mark, matching(text, amount_pattern(",")))
    fits_comma = pc.and_not(fits_comma, pc.and_(fits_point, matching(text, GROUPED_BY_ITS_CURRENCY)))

    needs_comma = pc.and_not(fits_comma, fits_point)
    if separator in (",", None):  # where decimal commas are not the custom, "1,2" is as likely a list
        needs_comma = pc.and_not(needs_comma, matching(text, r"\d+,\d+"))
    return DecimalEvidence(pc.and_not(fits_point, fits_comma), needs_comma, pc.and_(fits_point, fits_comma))


def split_amounts(text: pa.Array, decimal: str) -> Amounts:
    """Take apart cells that match `amount_pattern(decimal)`. A percentage becomes a fraction.

    >>> amounts = split_amounts(pa.array(["($1,204.50)", "7.5%", "12 kg"]), ".")
    >>> amounts.numbers.to_pylist(), amounts.units.to_pylist()
    (['-1204.50', '7.5e-2', '12'], ['$', '%', 'kg'])
    """
    is_accounting_zero = pc.invert(pc.match_substring_regex(text, r"\d"))
    text = pc.if_else(is_accounting_zero, pc.replace_substring(text, "-", "0"), text)
    parts = pc.extract_regex(text, PARTS)
    decoration = pc.binary_join_element_wise(parts.field("before"), parts.field("after"), "")

    units = pc.replace_substring_regex(pc.utf8_lower(decoration), f"[(){SPACES}+{MINUS}]", "")
    units = pc.replace_substring_regex(units, r"([a-z]{2})s$", r"\1")  # 1 month, 2 months

    digits = pc.replace_substring_regex(parts.field("digits"), f"[^-+0-9eE{re.escape(decimal)}]", "")
    digits = pc.replace_substring(digits, decimal, ".")
    signs = pc.if_else(pc.match_substring_regex(decoration, f"[({MINUS}]"), "-", "")
    exponents = pc.if_else(pc.equal(units, "%"), "e-2", "")  # dividing afterwards would round twice
    return Amounts(pc.binary_join_element_wise(signs, digits, exponents, ""), units)
