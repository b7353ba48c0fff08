"""What a reader of one format is given, and what it provides."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from scipy import sparse

from torch_boost.io.options import ReadOptions

BLOCK_CELLS = 1 << 21
FORMATS_READ = "torch-boost reads delimited text such as CSV, .xlsx workbooks, LIBSVM, Parquet and .npy."


class Request(NamedTuple):
    """Which columns to read, and how."""

    positions: Sequence[int]  # of the columns to read
    numeric: set[int]  # those among them whose spelling does not matter if they are numbers
    whole: bool  # all rows are read at once to learn from, so one block may hold them, and empty ones are left out
    sparse: Sequence[int] = ()  # the indices of a LIBSVM file to read as one matrix


class Block(NamedTuple):
    """Consecutive rows of a file, not yet converted."""

    cells: pa.Table | np.ndarray  # the chosen columns; an array [rows, columns] holds only numbers, and every column
    row_numbers: np.ndarray  # [rows], the line or row numbers, from 1
    matrix: sparse.csr_matrix | None = None  # [rows, the request's sparse indices]

    def without(self, rows: list[int]) -> "Block":
        """Return a block of Arrow columns without these rows, which are counted from 0."""
        if not rows:
            return self
        assert not isinstance(self.cells, np.ndarray)
        is_kept = np.ones(len(self.row_numbers), bool)
        is_kept[rows] = False
        return Block(self.cells.filter(is_kept), self.row_numbers[is_kept])


class Source(Protocol):
    """The reader of one format."""

    description: str
    unit: str  # what a block's `row_numbers` count: "line", "sheet row" or "row"
    names: list[str]  # empty for a column without a name
    options: ReadOptions  # with what the file itself has settled
    n_rows: int  # for delimited text, an estimate

    @property
    def index_names(self) -> Sequence[str]:
        """The columns that pandas wrote as a frame's index."""

    def blocks(self, request: Request) -> Iterator[Block]: ...


def concatenate(blocks: list[Block]) -> Block:
    """Join consecutive blocks."""
    if len(blocks) == 1:
        return blocks[0]

    tables, row_numbers, matrices = zip(*blocks, strict=True)
    schema = _common_schema([table.schema for table in tables])
    cells = pa.concat_tables(table if table.schema == schema else table.cast(schema) for table in tables)
    matrix = None if matrices[0] is None else sparse.vstack(matrices, "csr")
    return Block(cells, np.concatenate(row_numbers), matrix)


def _common_schema(schemas: list[pa.Schema]) -> pa.Schema:
    """Make text of each column whose type differs between blocks. Floats print with every digit, so none is lost."""
    fields = []
    for first, *others in zip(*schemas, strict=True):
        agree = all(first.equals(other) for other in others)
        fields.append(first if agree else first.with_type(pa.string()))
    return pa.schema(fields)
