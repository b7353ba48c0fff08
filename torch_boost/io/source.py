"""What a reader of one format is given, and what it provides."""

import gzip
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Protocol, TextIO

import numpy as np
import pyarrow as pa
from scipy import sparse

from torch_boost.io.options import ReadOptions, option

BLOCK_CELLS = 1 << 21
FORMATS_READ = "torch-boost reads delimited text such as CSV, LIBSVM (both also gzipped), Parquet and .npy."


class Request(NamedTuple):
    """Which columns to read, and how."""

    positions: Sequence[int]  # of the columns to read
    numeric: set[int]  # those among them whose spelling does not matter if they are numbers
    whole: bool  # all rows will be kept, so one block may hold them
    sparse: Sequence[int] = ()  # the indices of a LIBSVM file to read as one matrix


class Block(NamedTuple):
    """Consecutive rows of a file, not yet converted."""

    cells: pa.Table | np.ndarray  # the chosen columns; an array [rows, columns] holds only numbers, and every column
    row_numbers: np.ndarray  # [rows], the line or row numbers, from 1
    matrix: sparse.csr_matrix | None = None  # [rows, the request's sparse indices]


class Source(Protocol):
    """The reader of one format."""

    description: str
    unit: str  # what a block's `row_numbers` count: "line" or "row"
    names: list[str]  # empty for a column without a name
    options: ReadOptions  # with what the file itself has settled
    n_rows: int  # for delimited text, an estimate

    def blocks(self, request: Request) -> Iterator[Block]: ...


class TextFile(NamedTuple):
    """A text file, which may be gzipped."""

    path: Path
    encoding: str
    gzipped: bool

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        opener = gzip.open if self.gzipped else open
        try:
            with opener(self.path, "rt", encoding=self.encoding) as text:
                if text.read(1) != "\ufeff":  # the byte-order mark
                    text.seek(0)
                yield text
        except UnicodeError:
            raise ValueError(
                f"This is not {self.encoding} text. Name its encoding, such as {option('encoding', 'cp1252')} or "
                f"{option('encoding', 'utf-16')}. {FORMATS_READ}"
            ) from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"The gzip file is damaged or cut short ({error}).") from None
