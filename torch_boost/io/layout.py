"""Working out from its first lines how a delimited file is laid out."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from torch_boost.data.limits import check_size
from torch_boost.io.cells import find_decimal_mark, is_number
from torch_boost.io.names import normalize_name
from torch_boost.io.options import WHITESPACE, ReadOptions, option

# The earlier wins a tie, because commas and spaces also turn up inside cells.
SEPARATORS = ("\t", ";", "|", ",")


class Record(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]

    @property
    def n_filled(self) -> int:
        return sum(map(bool, self.cells))


class Layout(NamedTuple):
    separator: str
    decimal: str
    names: list[str]  # empty for a column that the header does not name
    n_title_lines: int
    n_lines_before_data: int
    fractional: set[int]  # the columns whose first rows have a number with a decimal point


def split_records(lines: Iterable[str], separator: str, n_lines_before: int = 0) -> Iterator[Record]:
    """Yield a record for each row, empty ones too, taking no more lines than that row needs."""
    taken: list[str] = []

    def feed() -> Iterator[str]:
        for line in lines:
            taken.append(line.replace("\t", " ").strip() + "\n" if separator == WHITESPACE else line)
            yield taken[-1]

    reader = csv.reader(feed(), delimiter=separator, skipinitialspace=True)
    last_line = n_lines_before
    try:
        for cells in reader:
            if len(taken) > 1:
                # A lenient parser lets one stray quote swallow the rows after it.
                list(csv.reader(taken, delimiter=separator, skipinitialspace=True, strict=True))
            yield Record(last_line + 1, last_line + len(taken), [cell.strip() for cell in cells])
            last_line += len(taken)
            taken.clear()
    except csv.Error as error:
        raise ValueError(
            f"Line {last_line + 1} opens a quote that is not closed, or has a huge cell ({error}). Fix that line."
        ) from None


def find_layout(lines: list[str], options: ReadOptions, expected_names: Sequence[str]) -> Layout:
    """Find the separator, the header and the decimal mark. The header is the row that holds an expected name."""
    n_skipped = options.skip_rows or 0
    separator = options.separator
    check_size("The first line", 1, max(map("".join(lines[:1]).count, SEPARATORS)))
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\n', lines[0])):
        separator = separator or declared[1]
        lines = lines[1:]
        n_skipped = n_skipped + 1
    separator = separator or _find_separator(lines)
    records = _sample(lines, separator, n_skipped)
    if not records:
        list(split_records(lines, separator, n_skipped))  # raises if a stray quote is the cause
        raise ValueError("The file is empty." if not n_skipped else f"There is nothing after line {n_skipped}.")

    if not options.header:
        start = 0
        n_title_lines = n_skipped
        n_before = records[0].first_line - 1
        width = _usual_width(records)
        while width > 1 and not any(any(record.cells[width - 1 :]) for record in records):
            width -= 1
        names = [str(number) for number in range(width)]
    else:
        position = 0 if options.skip_rows is not None else _find_header(records, expected_names)
        header = records[position]
        if options.skip_rows is None:
            _refuse_data_as_header(header, expected_names)
        start = position + 1
        n_title_lines = header.first_line - 1
        n_before = header.last_line
        if options.units_row and start < len(records):
            start, n_before = start + 1, records[start].last_line
        names = _column_names(header, records[start:], separator)

    cells = (cell for record in records[start:] for cell in record.cells)
    decimal = options.decimal or find_decimal_mark(cells, separator, options.thousands)
    first_cells = (pair for record in records[start : start + 20] for pair in enumerate(record.cells))
    fractional = {position for position, cell in first_cells if "." in cell and is_number(cell)}
    return Layout(separator, decimal, names, n_title_lines, n_before, fractional)


def _column_names(header: Record, rows: list[Record], separator: str) -> list[str]:
    names = list(header.cells)
    width = _usual_width(rows)
    if names[0] == "#" and any(names[1:]) and len(names) == width + 1:  # numpy.savetxt's comment mark, before a space
        names.pop(0)
    # R and pandas print row numbers under no name. Between commas, an extra cell may be half of a number.
    is_short = separator == WHITESPACE and len(names) == width - 1
    if is_short and len(rows) > 2 and _are_counting([row.cells[0] for row in rows]):
        names.insert(0, "")
    while not names[-1]:
        names.pop()
    return names


def _are_counting(cells: list[str]) -> bool:
    return any(cells == [str(first + step) for step in range(len(cells))] for first in (0, 1))


def _sample(lines: list[str], separator: str, n_lines_before: int = 0) -> list[Record]:
    records = []
    with suppress(ValueError):  # The sample may end inside a quoted cell. A real fault shows when the rows are read.
        for record in split_records(lines, separator, n_lines_before):
            if record.n_filled:
                records.append(record)
    return records


def _usual_width(records: list[Record]) -> int:
    """Give the commonest number of cells in a row."""
    widths = Counter(len(record.cells) for record in records)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _n_lines_of_usual_width(records: list[Record]) -> int:
    width = _usual_width(records)
    return sum(record.last_line - record.first_line + 1 for record in records if len(record.cells) == width > 1)


def _find_separator(lines: list[str]) -> str:
    def n_regular_lines(separator: str) -> int:
        # Line by line, so that one stray quote cannot hide the rest of the sample; whole, for cells of several lines.
        samples = [[record for line in lines for record in _sample([line], separator)]]
        if any(line.count('"') % 2 for line in lines):
            samples.append(_sample(lines, separator))
        return max(map(_n_lines_of_usual_width, samples))

    text = "".join(lines)
    candidates = [separator for separator in SEPARATORS if separator in text]
    # Spaces after a separator would split the rows just as regularly.
    if not re.search(r"[,;|][ \t]", re.sub(r'"[^"\n]*"', "x", "".join(lines[-3:]))):
        candidates.append(WHITESPACE)
    scores = {separator: n_regular_lines(separator) for separator in candidates}
    best = max(scores, key=scores.__getitem__) if any(scores.values()) else ","
    is_tie = best == "," and 0 < scores.get(",", 0) <= scores.get(WHITESPACE, 0)
    if is_tie and all(is_number(word) for word in text.split() if "," in word):
        raise ValueError(
            "The commas could separate the columns, or be decimal commas between spaces. "
            f"Pass {option('separator', ',')} or {option('separator', WHITESPACE)}."
        )
    return best


def _find_header(records: list[Record], expected_names: Sequence[str]) -> int:
    width = _usual_width(records)
    wanted = set(map(normalize_name, expected_names))
    full = [position for position, record in enumerate(records) if 2 * record.n_filled > width]
    for position in full:
        cells = records[position].cells
        if wanted.intersection(map(normalize_name, cells)):
            return position
        if len(cells) == width == records[position].n_filled and width > 2 and any(map(is_number, cells)):
            break  # The data has begun, and a later match would be a value that is spelled like a name.
    return full[0] if full else 0


def _refuse_data_as_header(header: Record, expected_names: Sequence[str]) -> None:
    numbers = [cell for cell in header.cells if is_number(cell)]
    if len(numbers) > 2 and _are_counting(numbers):
        return
    found = set(map(normalize_name, expected_names)).intersection(map(normalize_name, header.cells))
    if numbers and all(map(is_number, found)) and (found or 2 * len(numbers) > header.n_filled):
        raise ValueError(
            f"Line {header.first_line} looks like data, not column names. Pass {option('header', False)} and name "
            "columns by number, from 0; or, if that line is the header, "
            f"pass {option('skip_rows', header.first_line - 1)}."
        )
