"""Working out from its first lines how a delimited file is laid out."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from torch_boost.data.limits import check_size
from torch_boost.io.names import normalize_name
from torch_boost.io.numeric import find_decimal_mark, is_number
from torch_boost.io.options import WHITESPACE, ReadOptions, option

# The earlier wins a tie, because commas and spaces also turn up inside cells.
SEPARATORS = ("\t", ";", "|", ",")
ROWS_TO_FIND_FRACTIONS = 20


class Record(NamedTuple):
    """One row, which takes several lines if a quoted cell does. Lines are counted from 1."""

    first_line: int
    last_line: int
    cells: list[str]

    @property
    def n_filled(self) -> int:
        return sum(map(bool, self.cells))


class Layout(NamedTuple):
    """How a delimited file is written."""

    separator: str
    decimal: str
    names: list[str]  # empty for a column that the header does not name
    n_title_lines: int
    n_lines_before_data: int
    fractional: set[int]  # the columns whose first rows have a number with a decimal point


class _Heading(NamedTuple):
    """What the lines above the data say."""

    names: list[str]
    n_title_lines: int
    n_lines_before_data: int
    rows: list[Record]  # the sampled rows below those lines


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
            yield Record(last_line + 1, last_line + len(row_lines), [cell.strip() for cell in cells])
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

    if options.header:
        heading = _read_heading(records, separator, options, expected_names)
    else:
        heading = _numbered_heading(records, n_skipped)

    cells = (cell for row in heading.rows for cell in row.cells)
    return Layout(
        separator=separator,
        decimal=options.decimal or find_decimal_mark(cells, separator, options.thousands),
        names=heading.names,
        n_title_lines=heading.n_title_lines,
        n_lines_before_data=heading.n_lines_before_data,
        fractional=_fractional_columns(heading.rows[:ROWS_TO_FIND_FRACTIONS]),
    )


def _sample_records(lines: list[str], separator: str, n_lines_before: int = 0) -> list[Record]:
    """Return the rows that are not empty, up to any unclosed quote."""
    records = []
    with suppress(ValueError):  # The sample may end inside a quoted cell. A real fault shows when the rows are read.
        for record in split_records(lines, separator, n_lines_before):
            if record.n_filled:
                records.append(record)
    return records


def _usual_width(records: list[Record]) -> int:
    """Return the commonest number of cells in a row. The larger wins a tie."""
    widths = Counter(len(record.cells) for record in records)
    return max(widths, key=lambda width: (widths[width], width), default=0)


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

    may_have_multiline_cells = any(line.count('"') % 2 for line in lines)
    if may_have_multiline_cells:
        score = max(score, _count_regular_lines(_sample_records(lines, separator)))
    return score


def _count_regular_lines(records: list[Record]) -> int:
    """Return how many lines belong to rows of the usual width, or 0 if that is a single cell."""
    width = _usual_width(records)
    if width <= 1:
        return 0
    return sum(record.last_line - record.first_line + 1 for record in records if len(record.cells) == width)


def _numbered_heading(records: list[Record], n_skipped: int) -> _Heading:
    """Number the columns of a file without a header, leaving out empty ones at the end."""
    width = _usual_width(records)
    while width > 1 and not any(any(record.cells[width - 1 :]) for record in records):
        width -= 1

    names = [str(position) for position in range(width)]
    return _Heading(names, n_title_lines=n_skipped, n_lines_before_data=records[0].first_line - 1, rows=records)


def _read_heading(
    records: list[Record], separator: str, options: ReadOptions, expected_names: Sequence[str]
) -> _Heading:
    """Find the header below any title, and skip a row of units below it."""
    if options.skip_rows is None:
        header_index = _find_header(records, expected_names)
        _refuse_data_as_header(records[header_index], expected_names)
    else:
        header_index = 0

    header, *rows = records[header_index:]
    n_lines_before_data = header.last_line
    if options.units_row and rows:
        units = rows.pop(0)
        n_lines_before_data = units.last_line

    names = _column_names(header, rows, separator)
    return _Heading(names, n_title_lines=header.first_line - 1, n_lines_before_data=n_lines_before_data, rows=rows)


def _find_header(records: list[Record], expected_names: Sequence[str]) -> int:
    """Return the index of the first mostly filled row that has an expected name, or else of the first such row."""
    width = _usual_width(records)
    expected = set(map(normalize_name, expected_names))
    candidates = [index for index, record in enumerate(records) if 2 * record.n_filled > width]

    for index in candidates:
        record = records[index]
        if expected.intersection(map(normalize_name, record.cells)):
            return index
        is_complete = len(record.cells) == record.n_filled == width
        if is_complete and width > 2 and any(map(is_number, record.cells)):
            break  # The data has begun, and a later match would be a value that is spelled like a name.
    return candidates[0] if candidates else 0


def _refuse_data_as_header(header: Record, expected_names: Sequence[str]) -> None:
    numbers = [cell for cell in header.cells if is_number(cell)]
    if not numbers or (len(numbers) > 2 and _are_counting(numbers)):
        return

    matched_names = set(map(normalize_name, expected_names)).intersection(map(normalize_name, header.cells))
    is_mostly_numbers = 2 * len(numbers) > header.n_filled
    looks_like_data = all(map(is_number, matched_names)) if matched_names else is_mostly_numbers
    if looks_like_data:
        raise ValueError(
            f"Line {header.first_line} looks like data, not column names. Pass {option('header', False)} and name "
            "columns by number, from 0; or, if that line is the header, "
            f"pass {option('skip_rows', header.first_line - 1)}."
        )


def _column_names(header: Record, rows: list[Record], separator: str) -> list[str]:
    names = list(header.cells)
    width = _usual_width(rows)
    if names[0] == "#" and any(names[1:]) and len(names) == width + 1:  # numpy.savetxt's comment mark, before a space
        names.pop(0)

    # R and pandas print row numbers under no name. Between commas, an extra cell may be half of a number.
    lacks_one_name = separator == WHITESPACE and len(names) == width - 1
    if lacks_one_name and len(rows) > 2 and _are_counting([row.cells[0] for row in rows]):
        names.insert(0, "")

    while not names[-1]:
        names.pop()
    return names


def _are_counting(cells: list[str]) -> bool:
    """Say whether the cells count up from 0 or from 1."""
    counting = [str(number) for number in range(len(cells) + 1)]
    return cells in (counting[:-1], counting[1:])
