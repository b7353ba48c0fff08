"""Choosing the rows that a figure draws."""

from typing import Any

import numpy as np
import torch

from torch_boost.estimators.base import fitted

MAX_POINTS = 2000  # of a curve or a scatter plot; more would look the same


def evenly_spaced(n_rows: int, max_rows: int = MAX_POINTS) -> np.ndarray:
    """Return up to `max_rows` indices, spread evenly from the first row to the last."""
    return np.linspace(0, n_rows - 1, min(n_rows, max_rows)).round().astype(np.int64)


def sample_rows(model: Any, X: Any, max_rows: int = MAX_POINTS) -> Any:
    """Return up to `max_rows` evenly spaced rows of `X`.

    They are not encoded, since a table that only third-party estimators read cannot be.
    """
    rows = fitted(model).rows(X)
    return rows[torch.from_numpy(evenly_spaced(len(rows), max_rows))].given


def one_row(model: Any, X: Any, row: int) -> Any:
    """Return a table of only this row of `X`, not encoded."""
    rows = fitted(model).rows(X)
    if row not in range(-len(rows), len(rows)):
        raise ValueError(f"row must be the index of one of the {len(rows):,} rows of X, not {row!r}.")
    return rows[torch.tensor([int(row)], device="cpu")].given
