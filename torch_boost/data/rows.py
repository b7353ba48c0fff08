"""The input of a model: our own models read it as numbers, and third-party estimators as the user gave it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torch_boost.data.columns import exact_tensor
from torch_boost.data.containers import is_foreign_frame, take_rows
from torch_boost.data.limits import check_memory
from torch_boost.data.schema import Schema
from torch_boost.data.sources import open_features
from torch_boost.data.sparse import Matrix, SparseMatrix, as_csr, dense, is_sparse
from torch_boost.data.streams import Progress, TableStream, no_progress


class _Original(NamedTuple):
    """A frame from which some `Rows` were converted."""

    frame: Any
    row_numbers: np.ndarray  # of those rows, in the frame


class Rows:
    """A checked table, which is encoded and sent to the device only when a model asks for its numbers."""

    def __init__(self, given: Any, schema: Schema, device: torch.device, encoded: Matrix | None = None) -> None:
        self.schema = schema
        self.device = device
        self.shape: tuple[int, int] = given.shape if schema.is_table else (len(given), 1)
        self.is_sparse = is_sparse(given)
        self.given = as_csr(given) if self.is_sparse and not isinstance(given, pd.DataFrame) else given
        self._encoded = encoded
        self._original: _Original | None = None

    @classmethod
    def checked(
        cls, X: Any, schema: Schema, device: torch.device, owner: str, progress: Progress = no_progress
    ) -> "Rows":
        """Return the rows of `X`, which must have the columns of `schema`."""
        X = open_features(X, schema.names, progress) if schema.is_table else X
        if isinstance(X, TableStream):
            schema.checked(X.head, owner)
            return StreamRows(X, schema, device, progress)
        rows = cls(schema.checked(X, owner), schema, device)
        return rows.with_original(X) if is_foreign_frame(X) else rows

    def with_original(self, frame: Any) -> "Rows":
        """Record `frame` as the original that these rows were converted from, and return them."""
        self._original = _Original(frame, np.arange(len(self)))
        return self

    def with_original_of(self, other: "Rows") -> "Rows":
        """Take over the original frame of `other`, if it has one, and return these rows."""
        self._original = other._original
        return self

    @property
    def head(self) -> Any:
        """Some or all of the rows as they were given, which show the columns' names and types."""
        return self.given

    @property
    def has_original(self) -> bool:
        return self._original is not None

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, selection: slice | Tensor) -> "Rows":
        index = selection.cpu().numpy() if isinstance(selection, Tensor) else selection
        given = take_rows(self.given, index)

        if self._encoded is None:
            encoded = None
        elif self._encoded is self.given:
            encoded = given
        else:
            encoded = self._encoded[index]

        rows = Rows(given, self.schema, self.device, encoded)
        if self._original is not None:
            rows._original = _Original(self._original.frame, self._original.row_numbers[index])
        return rows

    @cached_property
    def values(self) -> Matrix:
        """The numbers [rows, features], on the device."""
        encoded = self.schema.values(self.given) if self._encoded is None else self._encoded
        return encoded.to(self.device)

    def as_given(self, features: Tensor, original: bool = False) -> Any:
        """Return the columns numbered `features`, as an array, a sparse matrix or a DataFrame.

        If `original`, they come from the frame that these rows were converted from, where there is one.
        """
        if not self.schema.is_table:
            return self.given
        if original and self._original is not None:
            return self._original_columns(self._original, features.tolist())

        X = self._in_training_container()
        if len(features) == X.shape[1]:
            return X
        positions = features.cpu().numpy()
        return X.iloc[:, positions] if isinstance(X, pd.DataFrame) else X[:, positions]

    def _original_columns(self, original: _Original, positions: list[int]) -> Any:
        X = take_rows(original.frame, original.row_numbers)
        if len(positions) == X.shape[1]:
            return X
        if isinstance(X, pd.DataFrame):
            return X.iloc[:, positions]
        return X.select([str(self.given.columns[position]) for position in positions])

    def _in_training_container(self) -> Any:
        """Return a dense table as a DataFrame if the model was fitted on named columns, and else as an array."""
        X = self.given
        if isinstance(X, Tensor):
            X = exact_tensor(X).cpu().numpy()

        if isinstance(X, np.ndarray) and self.schema.names is not None:
            return pd.DataFrame(X, columns=self.schema.names)
        if isinstance(X, pd.DataFrame) and self.schema.names is None:
            return X.to_numpy()
        return X


class StreamRows(Rows):
    """Rows that are read a batch at a time. What needs them all at once reads them into memory."""

    def __init__(
        self, stream: TableStream, schema: Schema, device: torch.device, progress: Progress = no_progress
    ) -> None:
        self.stream = stream
        self.schema = schema
        self.device = device
        self.progress = progress
        self.shape = stream.shape
        self.is_sparse = False
        self._encoded = None
        self._original = None

    @cached_property
    def given(self) -> Any:
        return self.stream.whole()

    @property
    def head(self) -> Any:
        return self.stream.head

    def batches(self, title: str) -> Iterator[tuple[slice, Rows]]:
        """Yield each batch with its span, as it was given."""
        for batch in self.stream.batches(self.progress, title):
            yield batch.span, Rows(batch.X, self.schema, self.device)

    def map(self, work: Callable[[Rows], Tensor]) -> Tensor:
        """Return `work` of each batch, joined."""
        results = []
        for batch in self.stream.batches(self.progress, "Predicting"):
            with _naming_source(batch.source):
                results.append(work(Rows(batch.X, self.schema, self.device)))
        return torch.cat(results)

    def blocks(self, title: str) -> Iterator[Tensor]:
        """Yield each batch as numbers on the host."""
        for batch in self.stream.batches(self.progress, title):
            with _naming_source(batch.source):
                values = dense(self.schema.values(batch.X))
            yield values

    @cached_property
    def host_values(self) -> Tensor:
        """All the numbers [rows, features], on the host."""
        work = f"Holding {len(self):,} rows of X"
        check_memory(work, 4 * len(self) * self.shape[1])
        values = torch.empty(self.shape, dtype=torch.float32, device="cpu")
        first = 0
        for block in self.blocks("Reading"):
            if block.itemsize > values.itemsize:
                check_memory(work, 2 * values.nbytes)
                values = values.double()
            values[first : first + len(block)] = block
            first += len(block)
        return values

    @cached_property
    def values(self) -> Matrix:
        return self.host_values.to(self.device)


@contextmanager
def _naming_source(source: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In {source}: {error}") from error


Input = Matrix | Rows


def numeric(X: Input) -> Matrix:
    """Return `X` as a dense tensor, or as a sparse matrix."""
    if isinstance(X, Rows):
        return X.values
    if isinstance(X, Tensor) and X.layout != torch.strided:
        return SparseMatrix.of(X)
    return X
