"""Delimited text, read in blocks: by Arrow on all cores where every line is one full row, else line by line.

A byte-order mark, any line ends and spaces round cells make no difference. A blank line is skipped, but in a file of
one column `predict` takes it for a missing cell, unless it ends the file. A row of only separators is skipped in
training, and gets a prediction so that the rows stay aligned. A row with fewer cells than the header has its last ones
missing; that is an error without a header, between whitespace, or where the file seems cut short.
"""

import io
import itertools
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from torch_boost.data.user_warnings import warn
from torch_boost.data.wording import option
from torch_boost.io.cells import shorten, with_nulls
from torch_boost.io.heading import Record
from torch_boost.io.layout import Layout, find_layout, split_records
from torch_boost.io.numeric import may_hide_thousands, needs_spelling
from torch_boost.io.options import WHITESPACE, ReadOptions
from torch_boost.io.source import Block, Request
from torch_boost.io.text import TextFile

BLOCK_CHARACTERS = 1 << 23
SEPARATOR_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", WHITESPACE: "whitespace"}
PARSER_BYTES = 1 << 20  # what one parser thread takes at a time


class _Parsed(NamedTuple):
    """The rows of one block of text."""

    table: pa.Table  # every column
    line_numbers: np.ndarray  # [rows], on which each begins
    last_line: int  # that was read


class DelimitedSource:
    """A text file such as CSV, whose layout is found from its first lines, `head`."""

    unit = "line"
    index_names = ()

    def __init__(self, text: TextFile, head: list[str], options: ReadOptions, expected_names: Sequence[str]) -> None:
        self._text = text
        self._layout = find_layout(head, options, expected_names)
        self._schema = pa.schema([(str(position), pa.string()) for position in range(len(self._layout.names))])
        self.names = self._layout.names
        self.options = replace(options, separator=self._layout.separator, decimal=self._layout.decimal)
        self.n_rows = text.path.stat().st_size // max(map(len, head))
        self.description = _describe(self._layout, options.header, text.encoding)
        self._has_short_rows = False

    def blocks(self, request: Request) -> Iterator[Block]:
        floats = self._float_columns(request)
        for parsed in self._parse_blocks(floats, keep_empty=not request.whole):
            if parsed.table.num_rows:
                table = self._with_floats(parsed.table, floats)
                yield Block(table.select(request.positions), parsed.line_numbers)

    def _float_columns(self, request: Request) -> set[int]:
        """Choose the columns that the parser may convert itself, which saves keeping their text."""
        options = self.options
        if needs_spelling(options) or may_hide_thousands(options) or options.date_format:
            return set()
        return request.numeric & self._layout.fractional

    def _parse_blocks(self, floats: set[int], keep_empty: bool) -> Iterator[_Parsed]:
        n_lines_read = self._layout.n_lines_before_data
        markers = self.options.missing_markers
        with self._text.open() as text:
            for _ in range(n_lines_read):
                text.readline()

            while block := text.read(BLOCK_CHARACTERS) + text.readline():
                n_lines = _count_lines(block)
                last_line = n_lines_read + n_lines

                table = _parse_regular(block, n_lines, self._layout, floats, markers)
                if table is None and floats:
                    table = _parse_regular(block, n_lines, self._layout, (), markers)

                if table is not None:
                    parsed = _Parsed(table, np.arange(n_lines_read + 1, last_line + 1), last_line)
                else:
                    # A quoted cell may run on past the end of the block.
                    lines = itertools.chain(io.StringIO(block), text)
                    parsed = self._parse_irregular(lines, n_lines_read, last_line, keep_empty)

                n_lines_read = parsed.last_line
                yield parsed

    def _with_floats(self, table: pa.Table, floats: set[int]) -> pa.Table:
        """Convert each of the `floats` columns that was parsed as text, if it holds only numbers and missing cells."""
        columns = table.columns
        markers = self.options.missing_markers
        for position in floats:
            if columns[position].type == pa.string():
                text = with_nulls(pc.utf8_trim_whitespace(columns[position]), markers)
                with suppress(pa.ArrowInvalid):
                    columns[position] = text.cast(pa.float64())
        return pa.table(columns, table.column_names)

    def _parse_irregular(self, lines: Iterator[str], n_lines_before: int, last_line: int, keep_empty: bool) -> _Parsed:
        """Parse row by row, up to the end of the row that holds `last_line`."""
        records: list[Record] = []
        blank_lines: list[Record] = []  # in a file of one column they are missing cells, unless they end it
        for record in split_records(lines, self._layout.separator, n_lines_before):
            if record.is_blank_line:
                if keep_empty and len(self.names) == 1:
                    blank_lines.append(record)
            elif keep_empty or any(record.cells):
                records += [*blank_lines, record]
                blank_lines = []
            if record.last_line >= last_line and not blank_lines:
                break

        rows = [self._full_row(record) for record in records]
        columns = [pa.array(column, pa.string()) for column in zip(*rows, strict=True)]
        table = pa.table(columns, schema=self._schema) if rows else self._schema.empty_table()
        return _Parsed(table, np.array([record.first_line for record in records]), record.last_line)

    def _full_row(self, record: Record) -> list[str]:
        width = len(self.names)
        n_absent = width - len(record.cells)
        if any(record.cells[width:]):
            raise self._width_error(record)
        if n_absent > 0 and any(record.cells):
            self._check_short_row(record)
        return record.cells[:width] + [""] * n_absent

    def _check_short_row(self, record: Record) -> None:
        """Accept a row that leaves out its last cells, as spreadsheets do with empty ones, unless in doubt."""
        if self._has_short_rows:
            return
        # Between spaces, an empty cell vanishes wherever it is. Without a header, nothing says how wide a row is.
        if self._layout.separator == WHITESPACE or not self.options.header:
            raise self._width_error(record)
        if not record.has_line_end:
            raise ValueError(
                f"The file ends in the middle of line {record.first_line}, so it may be cut short. If that row is "
                "complete, add a line end after it."
            )

        self._has_short_rows = True
        warn(
            f"Some rows have fewer cells than the header, first on line {record.first_line} of {self._text.path}. "
            "Their last columns count as missing."
        )

    def _width_error(self, record: Record) -> ValueError:
        return ValueError(
            f"Line {record.first_line} has {len(record.cells)} cell(s) where the table has {len(self.names)} columns "
            f"({self.description}): {shorten(self._layout.separator.join(record.cells))!r}. Fix or delete the "
            "line, and quote any cell that holds the separator. If the layout was detected wrongly, "
            f"pass {option('separator')} or {option('skip_rows')}."
        )


def _describe(layout: Layout, has_header: bool, encoding: str) -> str:
    parts = [f"separated by {SEPARATOR_NAMES.get(layout.separator, repr(layout.separator))}"]
    if encoding != "utf_8":
        parts.append(encoding.replace("_", "-"))
    if layout.decimal == ",":
        parts.append("decimal commas")
    if not has_header:
        parts.append("no header")
    if layout.n_title_lines:
        parts.append(f"table starts on line {layout.n_title_lines + 1}")
    return ", ".join(parts)


def _count_lines(block: str) -> int:
    n_line_ends = block.count("\n")
    return n_line_ends if block.endswith("\n") else n_line_ends + 1


def _parse_regular(
    block: str, n_lines: int, layout: Layout, floats: Collection[int], markers: frozenset[str]
) -> pa.Table | None:
    """Parse with Arrow: as text, or as float64 for the columns in `floats`. Return None for any doubtful block."""
    separator = layout.separator
    has_quotes = '"' in block
    if has_quotes and _has_irregular_quotes(block, separator):
        return None
    if separator == WHITESPACE:
        block = "\n".join(map(_single_spaced, block.replace("\t", " ").split("\n")))

    # Some programs end every row with a separator, which Arrow reads as one more column.
    width = len(layout.names)
    has_trailing_separator = not has_quotes and block.count(separator, 0, block.find("\n")) == width
    n_columns = width + 1 if has_trailing_separator else width

    types = {str(position): pa.float64() if position in floats else pa.string() for position in range(n_columns)}
    parser_bytes = max(PARSER_BYTES, 2 * len(block) // n_lines)  # which must hold a whole line
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block.encode()),
            pyarrow.csv.ReadOptions(column_names=list(types), block_size=parser_bytes),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=has_quotes),
            pyarrow.csv.ConvertOptions(column_types=types, null_values=sorted(markers), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None

    if table.num_rows != n_lines or _may_have_empty_row(table):
        return None
    if has_trailing_separator and _has_any_text(table.column(width)):
        return None
    return table.select(range(width))


def _has_irregular_quotes(block: str, separator: str) -> bool:
    """Say whether Arrow would misread a block's quotes: they follow a space, or one is open on the last line."""
    if separator == WHITESPACE or f'{separator} "' in block or '  "' in block:
        return True
    last_line_start = block.rfind("\n", 0, -1) + 1
    return block.count('"', last_line_start) % 2 == 1


def _single_spaced(line: str) -> str:
    line = line.strip()
    return " ".join(filter(None, line.split(" "))) if "  " in line else line


def _has_any_text(cells: pa.ChunkedArray) -> bool:
    return bool(pc.max(pc.binary_length(cells)).as_py())


def _may_have_empty_row(table: pa.Table) -> bool:
    """Say whether some row has only blank text and missing floats."""
    candidates = table
    for position in range(table.num_columns):
        cells = candidates.column(position)
        is_empty = pc.equal(pc.utf8_trim_whitespace(cells), "") if cells.type == pa.string() else cells.is_null()
        candidates = candidates.filter(is_empty)
        if candidates.num_rows == 0:
            return False
    return True
