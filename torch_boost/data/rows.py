"""Rows on their way to a model: our own models read numbers, and outside estimators read the table as given."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from torch_boost.data.columns import exact_tensor
from torch_boost.data.table import Schema


class Rows:
    """A checked table, which is encoded and sent to the device only when, and as far as, a model asks."""

    def __init__(self, given: Any, schema: Schema, device: torch.device, encoded: Tensor | None = None) -> None:
        if isinstance(given, Tensor) and given.layout != torch.strided:
            given = exact_tensor(given)
        self.given, self._encoded = given.tocsr() if sparse.issparse(given) else given, encoded
        self.schema, self.device, self.shape = schema, device, given.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, chosen: slice | Tensor) -> "Rows":
        index = chosen.cpu().numpy() if isinstance(chosen, Tensor) else chosen
        given = (self.given.iloc if isinstance(self.given, pd.DataFrame) else self.given)[index]
        if self._encoded is None or self._encoded is self.given:
            return Rows(given, self.schema, self.device, None if self._encoded is None else given)
        return Rows(given, self.schema, self.device, self._encoded[index])

    @cached_property
    def values(self) -> Tensor:
        """The numbers [rows, features], on the device."""
        return (self.schema.values(self.given) if self._encoded is None else self._encoded).to(self.device)

    def as_given(self, features: Tensor) -> Any:
        """Return the columns numbered `features`, as an array, a sparse matrix or a DataFrame."""
        X = exact_tensor(self.given).cpu().numpy() if isinstance(self.given, Tensor) else self.given
        if isinstance(X, np.ndarray) and self.schema.names is not None:
            X = pd.DataFrame(X, columns=self.schema.names)
        elif isinstance(X, pd.DataFrame) and self.schema.names is None:
            X = X.to_numpy()
        if len(features) == X.shape[1]:
            return X
        return (X.iloc if isinstance(X, pd.DataFrame) else X)[:, features.cpu().numpy()]


Input = Tensor | Rows


def numeric(X: Input) -> Tensor:
    """Return `X` as a tensor."""
    return X if isinstance(X, Tensor) else X.values
