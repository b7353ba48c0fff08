"""A table that is read a batch of rows at a time, so that it never has to be in memory."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torch_boost.data.containers import in_native_order, take_rows
from torch_boost.data.limits import check_memory, check_shape
from torch_boost.data.orders import concatenated

BATCH_CELLS = 2**21
MIN_BATCH_ROWS = 1024  # or else a wide table's time goes to handling its columns

# Given a title and any known number of rows, this opens a progress bar, and gives the function that advances it.
Progress = Callable[[str, int | None], AbstractContextManager[Callable[[int], object]]]


def no_progress(title: str, n_rows: int | None) -> AbstractContextManager[Callable[[int], object]]:
    return nullcontext(lambda n_done: None)


def batch_rows(n_columns: int) -> int:
    """Return how many rows to read at a time."""
    return max(MIN_BATCH_ROWS, BATCH_CELLS // max(n_columns, 1))


class RowBatch(NamedTuple):
    """Consecutive rows of a stream."""

    X: Any  # a DataFrame, an array or a tensor
    source: str  # the file or the like that they come from, for errors
    first_row: int  # in the stream

    @property
    def span(self) -> slice:
        return slice(self.first_row, self.first_row + len(self.X))


class TableStream:
    """The features of a table. Every pass gives the same rows in the same order. Subclasses give `_read`."""

    def __init__(self, n_rows: int, n_features: int, device: torch.device | None = None) -> None:
        check_shape(n_rows, n_features)
        self.shape = (n_rows, n_features)
        self.device = device or torch.device("cpu")  # where the user had the rows

    def _read(self) -> Iterator[tuple[Any, str]]:
        """Yield each batch, with its source."""
        raise NotImplementedError

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray | slice) -> "TableStream":
        """Return the stream of the rows with these ascending numbers."""
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(len(self)))
        if rows.dtype.kind not in "iu" or (rows[1:] < rows[:-1]).any():
            raise ValueError("A stream's rows can only be chosen by ascending numbers.")
        return _ChosenRows(self, rows)

    def batches(self, progress: Progress = no_progress, title: str = "") -> Iterator[RowBatch]:
        """Pass over the rows once. No batch is empty."""
        n_read = 0
        with progress(title, len(self)) as advance:
            for X, source in self._read():
                first_row = n_read
                n_read += len(X)
                if n_read > len(self):
                    break
                if len(X):
                    yield RowBatch(X, source, first_row)
                advance(len(X))
        if n_read != len(self):
            raise ValueError(f"X had {len(self):,} rows, but has changed since. Do not write to it while it is read.")

    @cached_property
    def head(self) -> Any:
        """The first row, which shows the columns."""
        return take_rows(next(self.batches()).X, np.zeros(1, np.int64))

    def whole(self) -> Any:
        """Return all the rows in memory."""
        check_memory("Reading all of X", 8 * self.shape[0] * self.shape[1])  # as float32 batches, and then joined
        return joined_rows([batch.X for batch in self.batches()])


class ArrayStream(TableStream):
    """A memory map, which is converted to floats a batch at a time."""

    def __init__(self, array: np.ndarray) -> None:
        super().__init__(*array.shape)
        self._array = array

    def _read(self) -> Iterator[tuple[np.ndarray, str]]:
        step = batch_rows(self.shape[1])
        for first in range(0, len(self), step):
            yield in_native_order(np.asarray(self._array[first : first + step])), f"the rows from {first:,} on"

    def whole(self) -> np.ndarray:
        return self._array


class _ChosenRows(TableStream):
    def __init__(self, stream: TableStream, rows: np.ndarray) -> None:
        super().__init__(len(rows), stream.shape[1], stream.device)
        self._stream = stream
        self._rows = rows

    def _read(self) -> Iterator[tuple[Any, str]]:
        for batch in self._stream.batches():
            first, last = self._rows.searchsorted([batch.span.start, batch.span.stop])
            yield take_rows(batch.X, self._rows[first:last] - batch.first_row), batch.source


def joined_rows(parts: list[Any]) -> Any:
    """Join frames, arrays or tensors that have the same columns."""
    first = parts[0]
    if len(parts) == 1:
        return first
    if isinstance(first, Tensor):
        return torch.cat(parts)
    if not isinstance(first, pd.DataFrame):
        return np.concatenate(parts)
    columns = [concatenated([part.iloc[:, index] for part in parts]) for index in range(first.shape[1])]
    return pd.concat(columns, axis=1).set_axis(first.columns, axis=1)
