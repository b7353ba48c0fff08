"""Delimited text, read in blocks: by Arrow on all cores where every line is one full row, else line by line."""

import io
import itertools
import math
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from torch_boost.io.cells import shorten
from torch_boost.io.layout import Layout, Record, find_layout, split_records
from torch_boost.io.options import WHITESPACE, ReadOptions, option
from torch_boost.io.source import Block, Request, TextFile

BLOCK_CHARACTERS = 1 << 23
SEPARATOR_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", WHITESPACE: "whitespace"}
PARSER_BYTES = 1 << 20  # what one parser thread takes at a time


class DelimitedSource:
    unit = "line"

    def __init__(self, text: TextFile, head: list[str], options: ReadOptions, expected_names: Sequence[str]) -> None:
        self._text = text
        self._layout = find_layout(head, options, expected_names)
        self._schema = pa.schema([(str(position), pa.string()) for position in range(len(self._layout.names))])
        self.names = self._layout.names
        self.options = replace(options, decimal=self._layout.decimal)
        self.n_rows = text.path.stat().st_size // max(map(len, head))
        self.description = self._describe(self._layout)

    def _describe(self, layout: Layout) -> str:
        parts = [f"separated by {SEPARATOR_NAMES.get(layout.separator, repr(layout.separator))}"]
        if layout.decimal == ",":
            parts.append("decimal commas")
        if not self.options.header:
            parts.append("no header")
        if layout.n_title_lines:
            parts.append(f"table starts on line {layout.n_title_lines + 1}")
        return ", ".join(parts)

    def blocks(self, request: Request) -> Iterator[Block]:
        n_lines_read = self._layout.n_lines_before_data
        first_empty = math.inf
        floats = self._floats(request)
        markers = self.options.missing_markers
        with self._text.open() as text:
            for _ in range(n_lines_read):
                text.readline()
            while block := text.read(BLOCK_CHARACTERS) + text.readline():
                n_lines = block.count("\n") + (not block.endswith("\n"))
                table = _parse_regular(block, n_lines, self._layout, floats, markers)
                if table is None and floats:
                    table = _parse_regular(block, n_lines, self._layout, (), markers)
                if table is not None:
                    lines = n_lines_read + 1 + np.arange(n_lines)
                    n_lines_read += n_lines
                else:
                    # A quoted cell may run on past the end of the block.
                    source = itertools.chain(io.StringIO(block), text)
                    table, lines, n_lines_read, empty = self._parse_irregular(source, n_lines_read, n_lines)
                    first_empty = min([first_empty, *empty])
                if table.num_rows:
                    if not request.whole and first_empty < lines[-1]:
                        warnings.warn(
                            f"Rows whose every cell is empty are passed over, first on line {first_empty}, so the "
                            "output has fewer rows. To keep such a row, write NA in it.",
                            stacklevel=2,
                        )
                    yield Block(self._with_floats(table, floats).select(request.positions), lines)

    def _floats(self, request: Request) -> set[int]:
        """Choose the columns that the parser may convert itself, which saves keeping their text."""
        options = self.options
        is_plain = options.decimal == "." and not (options.thousands or options.not_missing or options.date_format)
        return request.numeric & self._layout.fractional if is_plain else set()

    def _with_floats(self, table: pa.Table, floats: set[int]) -> pa.Table:
        """Convert those columns in a block that was parsed as text, where nothing in them needs explaining."""
        columns = table.columns
        markers = pa.array(sorted(self.options.missing_markers), pa.string())
        for position in floats:
            if columns[position].type == pa.string():
                text = pc.utf8_trim_whitespace(columns[position])
                with suppress(pa.ArrowInvalid):
                    columns[position] = pc.if_else(pc.is_in(text, markers), None, text).cast(pa.float64())
        return pa.table(columns, table.column_names)

    def _parse_irregular(
        self, source: Iterator[str], n_before: int, n_lines: int
    ) -> tuple[pa.Table, np.ndarray, int, list[int]]:
        """Give the rows, their lines, the last line read, and the lines that may be rows of missing cells."""
        rows = []
        lines = []
        empty = []
        for record in split_records(source, self._layout.separator, n_before):
            if any(record.cells):
                rows.append(self._full_row(record))
                lines.append(record.first_line)
            elif max(1, len(record.cells)) == len(self.names):
                empty.append(record.first_line)
            if record.last_line >= n_before + n_lines:
                break
        columns = [pa.array(column, pa.string()) for column in zip(*rows, strict=True)]
        table = pa.table(columns, schema=self._schema) if rows else self._schema.empty_table()
        return table, np.array(lines), record.last_line, empty

    def _full_row(self, record: Record) -> list[str]:
        width = len(self.names)
        if len(record.cells) < width or any(record.cells[width:]):
            raise ValueError(
                f"Line {record.first_line} has {len(record.cells)} cell(s) where the table has {width} columns "
                f"({self.description}): {shorten(self._layout.separator.join(record.cells))!r}. Fix or delete the "
                "line, and quote any cell that holds the separator. If the layout was misjudged, "
                f"pass {option('separator')} or {option('skip_rows')}."
            )
        return record.cells[:width]


def _parse_regular(
    block: str, n_lines: int, layout: Layout, floats: Collection[int], markers: frozenset[str]
) -> pa.Table | None:
    """Give the columns as text, or as float64 for those among `floats`. Give None for any block that is in doubt."""
    separator = layout.separator
    width = len(layout.names)
    has_quotes = '"' in block
    if separator == WHITESPACE:
        if has_quotes:
            return None
        block = "\n".join(map(_single_spaced, block.replace("\t", " ").split("\n")))
    if has_quotes and (f'{separator} "' in block or '  "' in block or _ends_in_quotes(block)):
        return None
    # Some programs end every row with a separator.
    has_spare = not has_quotes and block.count(separator, 0, block.find("\n")) == width
    types = {
        str(position): pa.float64() if position in floats else pa.string() for position in range(width + has_spare)
    }
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block.encode()),
            pyarrow.csv.ReadOptions(column_names=list(types), block_size=max(PARSER_BYTES, 2 * len(block) // n_lines)),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=has_quotes),
            pyarrow.csv.ConvertOptions(column_types=types, null_values=sorted(markers), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    if table.num_rows != n_lines or _may_have_empty_row(table):
        return None
    if has_spare and pc.max(pc.binary_length(table.column(width))).as_py():
        return None
    return table.select(range(width))


def _ends_in_quotes(block: str) -> bool:
    return block.count('"', block.rfind("\n", 0, -1) + 1) % 2 == 1


def _single_spaced(line: str) -> str:
    line = line.strip()
    return " ".join(filter(None, line.split(" "))) if "  " in line else line


def _may_have_empty_row(table: pa.Table) -> bool:
    for position in range(table.num_columns):
        cells = table.column(position)
        table = table.filter(
            pc.equal(pc.utf8_trim_whitespace(cells), "") if cells.type == pa.string() else cells.is_null()
        )
        if not table.num_rows:
            return False
    return True
