"""What a reader of one format provides."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from torch_boost.io.options import ReadOptions

BLOCK_CELLS = 1 << 21


class Request(NamedTuple):
    positions: Sequence[int]  # of the columns to read
    numeric: set[int]  # those among them whose spelling does not matter if they are numbers
    whole: bool  # all rows will be kept, so one block may hold them


class Block(NamedTuple):
    cells: pa.Table | np.ndarray  # the chosen columns; an array [rows, columns] holds only numbers, and every column
    places: np.ndarray  # [rows], the line or row numbers, from 1


class Source(Protocol):
    unit: str  # what a block's places count: "line" or "row"
    names: list[str]  # empty for a column without a name
    options: ReadOptions  # with what the file itself has settled
    n_rows: int  # for delimited text, an estimate

    def describe(self) -> str: ...

    def blocks(self, request: Request) -> Iterator[Block]: ...
