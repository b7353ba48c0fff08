"""Keeping the text in a CSV file from running as a formula when a spreadsheet opens it."""

import re
import unicodedata

NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
FIGURES = r"[-+][-+\d\s.,:'/()%]*"  # an amount or a telephone number, which can neither call a function nor name a cell


def escape_formula(label: object) -> str:
    """Write a label so that a spreadsheet shows it and does not run it.

    >>> escape_formula("=SUM(A:A)"), escape_formula("-1"), escape_formula("<=50K")
    ("'=SUM(A:A)", '-1', '<=50K')
    """
    text = str(label)
    visible = unicodedata.normalize("NFKC", text).lstrip()
    is_formula = visible.startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if is_formula and not re.fullmatch(NUMBER, text) else text


def escape_copied_cell(cell: str) -> str:
    """Like `escape_formula`, but leave amounts and telephone numbers as they are written."""
    return cell if re.fullmatch(FIGURES, cell) else escape_formula(cell)
