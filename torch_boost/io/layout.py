"""Working out from its first lines how a delimited file is laid out.

The separator, header and decimal mark are judged from the first 200 lines, and every later line must agree.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from torch_boost.data.limits import check_size
from torch_boost.data.wording import option
from torch_boost.io.heading import Record, find_heading, usual_width
from torch_boost.io.numeric import find_decimal_marks, is_number
from torch_boost.io.options import WHITESPACE, ReadOptions

# The earlier wins a tie, because commas and spaces also turn up inside cells.
SEPARATORS = ("\t", ";", "|", ",")
ROWS_TO_FIND_FRACTIONS = 20


class Layout(NamedTuple):
    """How a delimited file is written."""

    separator: str
    decimal: str | None  # None if the first lines leave it open
    names: list[str]  # empty for a column that the header does not name
    n_title_lines: int
    n_lines_before_data: int
    fractional: set[int]  # the columns whose first rows have a number with a decimal point


def split_records(lines: Iterable[str], separator: str, n_lines_before: int = 0) -> Iterator[Record]:
    """Yield a record for each row, empty ones too, taking no more lines than that row needs."""
    row_lines: list[str] = []

    def feed() -> Iterator[str]:
        for line in lines:
            if separator == WHITESPACE:
                line = line.replace("\t", " ").strip() + "\n"
            row_lines.append(line)
            yield line

    last_line = n_lines_before
    try:
        for cells in csv.reader(feed(), delimiter=separator, skipinitialspace=True):
            if len(row_lines) > 1:
                # A lenient parser lets one stray quote swallow the rows after it.
                list(csv.reader(row_lines, delimiter=separator, skipinitialspace=True, strict=True))
            yield Record(
                first_line=last_line + 1,
                last_line=last_line + len(row_lines),
                cells=[cell.strip() for cell in cells],
                is_blank_line=len(cells) <= 1 and row_lines[0].isspace(),
                has_line_end=row_lines[-1].endswith("\n"),
            )
            last_line += len(row_lines)
            row_lines.clear()
    except csv.Error as error:
        raise ValueError(
            f"Line {last_line + 1} opens a quote that is not closed, or has a huge cell ({error}). Fix that line."
        ) from None


def find_layout(lines: list[str], options: ReadOptions, expected_names: Sequence[str]) -> Layout:
    """Find the separator, the header and the decimal mark. The header is the row that holds an expected name."""
    first_line = lines[0] if lines else ""
    check_size("The first line", 1, max(first_line.count(separator) for separator in SEPARATORS))

    n_skipped = options.skip_rows or 0
    separator = options.separator
    if declaration := re.fullmatch(r'"?sep=(.)"?\n', first_line):  # as Excel understands it
        separator = separator or declaration[1]
        lines = lines[1:]
        n_skipped += 1
    separator = separator or _find_separator(lines)

    records = _sample_records(lines, separator, n_skipped)
    if not records:
        list(split_records(lines, separator, n_skipped))  # raises if a stray quote is the cause
        raise ValueError(f"There is nothing after line {n_skipped}." if n_skipped else "The file is empty.")

    heading = find_heading(records, separator, options, expected_names, n_skipped)
    return Layout(
        separator=separator,
        decimal=options.stated_decimal or _find_decimal_mark(heading.rows, separator, options.known_marks),
        names=heading.names,
        n_title_lines=heading.n_title_lines,
        n_lines_before_data=heading.n_lines_before_data,
        fractional=_fractional_columns(heading.rows[:ROWS_TO_FIND_FRACTIONS]),
    )


def _find_decimal_mark(rows: list[Record], separator: str, known_marks: tuple[str, ...]) -> str | None:
    marks = find_decimal_marks([row.cells for row in rows], separator)
    if not marks and known_marks and known_marks[0] == separator:
        return known_marks[1]
    return marks.pop() if len(marks) == 1 else None


def _sample_records(lines: list[str], separator: str, n_lines_before: int = 0) -> list[Record]:
    """Return the rows that are not empty, up to any unclosed quote."""
    records = []
    with suppress(ValueError):  # The sample may end inside a quoted cell. A real fault shows when the rows are read.
        for record in split_records(lines, separator, n_lines_before):
            if record.n_filled:
                records.append(record)
    return records


def _fractional_columns(rows: list[Record]) -> set[int]:
    return {position for row in rows for position, cell in enumerate(row.cells) if "." in cell and is_number(cell)}


def _find_separator(lines: list[str]) -> str:
    """Return the separator that splits the most lines into the same number of cells."""
    text = "".join(lines)
    candidates = [separator for separator in SEPARATORS if separator in text]

    # Spaces after a separator would split the rows just as regularly.
    unquoted_tail = re.sub(r'"[^"\n]*"', "x", "".join(lines[-3:]))
    if not re.search(r"[,;|][ \t]", unquoted_tail):
        candidates.append(WHITESPACE)

    scores = {separator: _score_separator(lines, separator) for separator in candidates}
    if not any(scores.values()):
        return ","

    best = max(scores, key=lambda separator: scores[separator])
    ties_with_whitespace = best == "," and scores[best] == scores.get(WHITESPACE)
    if ties_with_whitespace and all(is_number(word) for word in text.split() if "," in word):
        raise ValueError(
            "The commas could separate the columns, or be decimal commas between spaces. "
            f"Pass {option('separator', ',')} or {option('separator', WHITESPACE)}."
        )
    return best


def _score_separator(lines: list[str], separator: str) -> int:
    # Each line is split alone, so that one stray quote cannot hide the rest of the sample.
    records = [record for line in lines for record in _sample_records([line], separator)]
    score = _count_regular_lines(records)
    if separator != WHITESPACE:
        score = max(score, _count_ragged_lines(records))

    may_have_multiline_cells = any(line.count('"') % 2 for line in lines)
    if may_have_multiline_cells:
        score = max(score, _count_regular_lines(_sample_records(lines, separator)))
    return score


def _count_regular_lines(records: list[Record]) -> int:
    """Return how many lines belong to rows of the usual width, or 0 if that is a single cell."""
    width = usual_width(records)
    if width <= 1:
        return 0
    return sum(record.last_line - record.first_line + 1 for record in records if len(record.cells) == width)


def _count_ragged_lines(records: list[Record]) -> int:
    """Return how many lines are split, if the first of them is a header that no row is wider than."""
    if not records:
        return 0
    commonest = usual_width(records)
    widths = [len(record.cells) for record in records]
    if commonest == 1 and widths[0] == 1:
        return 0

    header = next(index for index, width in enumerate(widths) if width >= commonest)
    if max(widths[header:]) > widths[header]:
        return 0
    return sum(width > 1 for width in widths[header:])
