"""Finding the columns' names among the first rows of a text file or a sheet."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from torch_boost.data.wording import option
from torch_boost.io.names import normalize_name
from torch_boost.io.numeric import as_float, is_number
from torch_boost.io.options import WHITESPACE, ReadOptions

MAX_SAMPLE_LINES = 200
MIN_EVEN_STEPS = 3  # fewer are often even by chance
YEAR = r"(19|20)\d\d"


class Record(NamedTuple):
    """One row, which takes several lines if a quoted cell does. Lines are counted from 1."""

    first_line: int
    last_line: int
    cells: list[str]
    is_blank_line: bool = False  # without even a separator or a pair of quotes
    has_line_end: bool = True

    @property
    def n_filled(self) -> int:
        return sum(map(bool, self.cells))


class Heading(NamedTuple):
    """What the lines above the data say."""

    names: list[str]
    n_title_lines: int
    n_lines_before_data: int
    rows: list[Record]  # the sampled rows below those lines


def usual_width(records: list[Record]) -> int:
    """Return the commonest number of cells in a row. The larger wins a tie."""
    widths = Counter(len(record.cells) for record in records)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def find_heading(
    records: list[Record], separator: str | None, options: ReadOptions, expected_names: Sequence[str], n_skipped: int
) -> Heading:
    """Find the columns' names, and where the data begins, from the first rows that are not empty."""
    if options.header:
        return _read_heading(records, separator, options, expected_names)
    return _numbered_heading(records, n_skipped)


def _numbered_heading(records: list[Record], n_skipped: int) -> Heading:
    """Number the columns of a file without a header, leaving out empty ones at the end."""
    width = usual_width(records)
    while width > 1 and not any(any(record.cells[width - 1 :]) for record in records):
        width -= 1

    names = [str(position) for position in range(width)]
    return Heading(names, n_title_lines=n_skipped, n_lines_before_data=records[0].first_line - 1, rows=records)


def _read_heading(
    records: list[Record], separator: str | None, options: ReadOptions, expected_names: Sequence[str]
) -> Heading:
    """Find the header below any title, and skip a row of units below it."""
    if options.skip_rows is None:
        header_index = _find_header(records, expected_names)
        _refuse_data_as_header(records[header_index], records[header_index + 1 :], options, expected_names)
    else:
        header_index = 0

    header, *rows = records[header_index:]
    n_lines_before_data = header.last_line
    if options.units_row and rows:
        units = rows.pop(0)
        n_lines_before_data = units.last_line

    names = _column_names(header, rows, separator)
    return Heading(names, n_title_lines=header.first_line - 1, n_lines_before_data=n_lines_before_data, rows=rows)


def _find_header(records: list[Record], expected_names: Sequence[str]) -> int:
    """Return the index of the first mostly filled row that has an expected name, or else of the first such row."""
    width = usual_width(records)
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


def _refuse_data_as_header(
    header: Record, rows: list[Record], options: ReadOptions, expected_names: Sequence[str]
) -> None:
    numbers = [cell for cell in header.cells if is_number(cell)]
    if not numbers or _is_series_of_names(header, rows, options.missing_markers):
        return

    expected = set(map(normalize_name, expected_names))
    matched_names = expected.intersection(map(normalize_name, header.cells))
    if len(set(numbers)) == len(numbers) > 1 and matched_names.issuperset(numbers):
        return  # a model's features

    # Without a header, a column's name is its position, which a cell may equal by chance. Some count it from 1.
    positions = set(map(str, range(len(header.cells) + 1)))
    is_mostly_numbers = 2 * len(numbers) > header.n_filled
    looks_like_data = matched_names <= positions if matched_names else is_mostly_numbers
    if looks_like_data:
        raise ValueError(
            f"Line {header.first_line} looks like data, not column names. Pass {option('header', False)} and name "
            "columns by number, from 0; or, if that line is the header, "
            f"pass {option('skip_rows', header.first_line - 1)}."
        )


def _is_series_of_names(header: Record, rows: list[Record], missing_markers: frozenset[str]) -> bool:
    """Say whether a row's numbers rise as years or wavelengths do, and the row is unlike those below it."""
    cells = [cell for cell in header.cells if is_number(cell)]
    if len(cells) > 2 and _are_counting(cells):
        return True

    steps = _steps(cells)
    if not steps or min(steps) <= 0:
        return False
    if _is_series(header) and not any(map(_is_series, rows[:1])):
        return True

    not_words = missing_markers.union(cells)
    words = [position for position, cell in enumerate(header.cells) if cell not in not_words]
    columns = [[row.cells[position] for row in rows if position < len(row.cells)] for position in words]
    return any(column and all(map(is_number, column)) for column in columns)


def _steps(cells: list[str]) -> list[float]:
    numbers = [as_float(cell) for cell in cells if is_number(cell)]
    return [after - before for before, after in itertools.pairwise(numbers)]


def _is_series(row: Record) -> bool:
    """Say whether a row's numbers are all years, or are evenly spaced."""
    if all(re.fullmatch(YEAR, cell) for cell in row.cells if is_number(cell)):
        return True
    steps = _steps(row.cells)
    return len(steps) >= MIN_EVEN_STEPS and all(math.isclose(step, steps[0], rel_tol=1e-6) for step in steps)


def _column_names(header: Record, rows: list[Record], separator: str | None) -> list[str]:
    names = list(header.cells)
    width = usual_width(rows)
    has_comment_mark = separator == WHITESPACE and names[0] == "#"  # as numpy.savetxt writes
    if has_comment_mark and any(names[1:]) and len(names) == width + 1:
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
