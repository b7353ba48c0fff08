"""Blocks of delimited text in which every line is one full row, which Arrow parses on all cores."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from torch_boost.io.layout import Layout
from torch_boost.io.options import WHITESPACE

PARSER_BYTES = 1 << 20  # what one parser thread takes at a time


def parse_regular(
    block: str, n_lines: int, layout: Layout, floats: Collection[int], markers: frozenset[str]
) -> pa.Table | None:
    """Give the columns as text, or as float64 for those among `floats`. Give None for any block that is in doubt."""
    separator, width, has_quotes = layout.separator, len(layout.names), '"' in block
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
