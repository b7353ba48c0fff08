"""Rows on their way to a model: our own models read numbers, and outside estimators read the table as given."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torch_boost.data.columns import exact_tensor
from torch_boost.data.containers import is_foreign_frame, take_rows
from torch_boost.data.sparse import Matrix, SparseMatrix, as_csr, is_sparse
from torch_boost.data.table import Schema


class Rows:
    """A checked table, which is encoded and sent to the device only when, and as far as, a model asks."""

    def __init__(self, given: Any, schema: Schema, device: torch.device, encoded: Matrix | None = None) -> None:
        self.is_sparse = is_sparse(given)
        self._encoded = encoded
        self.given = as_csr(given) if self.is_sparse and not isinstance(given, pd.DataFrame) else given
        self.schema = schema
        self.device = device
        self.shape: tuple[int, int] = given.shape if schema.is_table else (len(given), 1)
        self._original: tuple[Any, np.ndarray] | None = None  # a frame, and these rows' numbers in it

    @classmethod
    def checked(cls, X: Any, schema: Schema, device: torch.device, owner: str) -> "Rows":
        """Return the rows of `X`, which must have the columns of `schema`."""
        rows = cls(schema.checked(X, owner), schema, device)
        return rows.standing_for(X) if is_foreign_frame(X) else rows

    def standing_for(self, frame: Any) -> "Rows":
        """Keep the frame that these rows were converted from, and return them."""
        self._original = frame, np.arange(len(self))
        return self

    def standing_like(self, other: "Rows") -> "Rows":
        """Stand for the same frame as `other`, if it has one."""
        self._original = other._original
        return self

    @property
    def has_original(self) -> bool:
        return self._original is not None

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, chosen: slice | Tensor) -> "Rows":
        index = chosen.cpu().numpy() if isinstance(chosen, Tensor) else chosen
        given = take_rows(self.given, index)
        encoded = self._encoded
        if encoded is not None:
            encoded = given if encoded is self.given else encoded[index]
        rows = Rows(given, self.schema, self.device, encoded)
        if self._original is not None:
            rows._original = self._original[0], self._original[1][index]
        return rows

    @cached_property
    def values(self) -> Matrix:
        """The numbers [rows, features], on the device."""
        return (self.schema.values(self.given) if self._encoded is None else self._encoded).to(self.device)

    def as_given(self, features: Tensor, original: bool = False) -> Any:
        """Return the columns numbered `features`, as an array, a sparse matrix or a DataFrame.

        If `original`, they come from the frame that these rows stand for, where there is one.
        """
        if not self.schema.is_table:
            return self.given
        if original and self._original is not None:
            X = take_rows(*self._original)
            places = features.tolist()
            if len(places) == X.shape[1]:
                return X
            if isinstance(X, pd.DataFrame):
                return X.iloc[:, places]
            return X.select([str(self.given.columns[place]) for place in places])
        X = exact_tensor(self.given).cpu().numpy() if isinstance(self.given, Tensor) else self.given
        if isinstance(X, np.ndarray) and self.schema.names is not None:
            X = pd.DataFrame(X, columns=self.schema.names)
        elif isinstance(X, pd.DataFrame) and self.schema.names is None:
            X = X.to_numpy()
        if len(features) == X.shape[1]:
            return X
        return (X.iloc if isinstance(X, pd.DataFrame) else X)[:, features.cpu().numpy()]


Input = Matrix | Rows


def numeric(X: Input) -> Matrix:
    """Return `X` as a dense tensor, or as a sparse matrix."""
    if isinstance(X, Rows):
        return X.values
    return SparseMatrix.of(X) if isinstance(X, Tensor) and X.layout != torch.strided else X
