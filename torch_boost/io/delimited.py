"""Delimited text, read in blocks: by Arrow on all cores where every line is one full row, else line by line."""

import io
import itertools
import math
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from torch_boost.io.cells import shorten, with_nulls
from torch_boost.io.layout import Layout, Record, find_layout, split_records
from torch_boost.io.options import WHITESPACE, ReadOptions, option
from torch_boost.io.source import Block, Request, TextFile

BLOCK_CHARACTERS = 1 << 23
SEPARATOR_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", WHITESPACE: "whitespace"}
PARSER_BYTES = 1 << 20  # what one parser thread takes at a time


class _Parsed(NamedTuple):
    """The rows of one block of text."""

    table: pa.Table  # every column
    line_numbers: np.ndarray  # [rows], on which each begins
    last_line: int  # that was read
    empty_lines: Sequence[int] = ()  # which were skipped, but may be rows of missing cells


class DelimitedSource:
    """A text file such as CSV, whose layout is found from its first lines, `head`."""

    unit = "line"

    def __init__(self, text: TextFile, head: list[str], options: ReadOptions, expected_names: Sequence[str]) -> None:
        self._text = text
        self._layout = find_layout(head, options, expected_names)
        self._schema = pa.schema([(str(position), pa.string()) for position in range(len(self._layout.names))])
        self.names = self._layout.names
        self.options = replace(options, decimal=self._layout.decimal)
        self.n_rows = text.path.stat().st_size // max(map(len, head))
        self.description = _describe(self._layout, options.header)

    def blocks(self, request: Request) -> Iterator[Block]:
        floats = self._float_columns(request)
        first_empty_line = math.inf
        for parsed in self._parse_blocks(floats):
            first_empty_line = min([first_empty_line, *parsed.empty_lines])
            if parsed.table.num_rows == 0:
                continue

            if not request.whole and first_empty_line < parsed.line_numbers[-1]:
                warnings.warn(
                    f"Rows whose every cell is empty are skipped, first on line {first_empty_line}, so the "
                    "output has fewer rows. To keep such a row, write NA in it.",
                    stacklevel=2,
                )
            table = self._with_floats(parsed.table, floats)
            yield Block(table.select(request.positions), parsed.line_numbers)

    def _float_columns(self, request: Request) -> set[int]:
        """Choose the columns that the parser may convert itself, which saves keeping their text."""
        options = self.options
        if options.decimal != "." or options.thousands or options.not_missing or options.date_format:
            return set()
        return request.numeric & self._layout.fractional

    def _parse_blocks(self, floats: set[int]) -> Iterator[_Parsed]:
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
                    parsed = self._parse_irregular(lines, n_lines_read, last_line)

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

    def _parse_irregular(self, lines: Iterator[str], n_lines_before: int, last_line: int) -> _Parsed:
        """Parse row by row, up to the end of the row that holds `last_line`."""
        rows = []
        line_numbers = []
        empty_lines = []
        for record in split_records(lines, self._layout.separator, n_lines_before):
            if any(record.cells):
                rows.append(self._full_row(record))
                line_numbers.append(record.first_line)
            elif max(1, len(record.cells)) == len(self.names):  # a blank line is one empty cell
                empty_lines.append(record.first_line)
            if record.last_line >= last_line:
                break

        columns = [pa.array(column, pa.string()) for column in zip(*rows, strict=True)]
        table = pa.table(columns, schema=self._schema) if rows else self._schema.empty_table()
        return _Parsed(table, np.array(line_numbers), record.last_line, empty_lines)

    def _full_row(self, record: Record) -> list[str]:
        width = len(self.names)
        if len(record.cells) < width or any(record.cells[width:]):
            raise ValueError(
                f"Line {record.first_line} has {len(record.cells)} cell(s) where the table has {width} columns "
                f"({self.description}): {shorten(self._layout.separator.join(record.cells))!r}. Fix or delete the "
                "line, and quote any cell that holds the separator. If the layout was detected wrongly, "
                f"pass {option('separator')} or {option('skip_rows')}."
            )
        return record.cells[:width]


def _describe(layout: Layout, has_header: bool) -> str:
    parts = [f"separated by {SEPARATOR_NAMES.get(layout.separator, repr(layout.separator))}"]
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
