"""Parquet, read in blocks of typed cells."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from torch_boost.io.options import ReadOptions
from torch_boost.io.source import BLOCK_CELLS, Block, Request


class ParquetSource:
    unit = "row"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._path = path
        self.options = replace(options, header=True)
        with self._open() as file:
            self.n_rows = file.metadata.num_rows
            # pandas stores an unnamed index as a column, and row numbers are no feature.
            self.names = ["" if name.startswith("__index_level_") else name for name in file.schema_arrow.names]

    def describe(self) -> str:
        return "Parquet"

    def blocks(self, request: Request) -> Iterator[Block]:
        names = [self.names[position] for position in request.positions]
        n_rows_read = 0
        with self._open() as file:
            for batch in file.iter_batches(max(1, BLOCK_CELLS // len(names)), columns=names):
                yield Block(pa.table(batch).select(names), n_rows_read + 1 + np.arange(batch.num_rows))
                n_rows_read += batch.num_rows

    @contextmanager
    def _open(self) -> Iterator[pyarrow.parquet.ParquetFile]:
        try:
            with pyarrow.parquet.ParquetFile(self._path, pre_buffer=False) as file:
                yield file
        except MemoryError:
            raise
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"The Parquet file is damaged or cut short ({error}).") from None
