"""Checks of a sparse matrix's index arrays, which SciPy's and torch's conversions follow without looking."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

MAX_OFFSET = 2**30  # of a diagonal outside the matrix; SciPy adds it to the number of rows in int32


def check_scipy(X: Any) -> None:
    """Raise a ValueError unless converting `X` stays within its arrays.

    A dictionary of keys needs no check, since it is converted through a constructor that makes one.
    """
    if X.format in ("csr", "csc", "bsr"):
        _check_compressed(X.indptr, X.indices, X.data.shape, X.shape, X.format)
    elif X.format == "coo":
        _check_coordinates(X.coords, X.data.shape, X.shape)
    elif X.format == "dia":
        _check_diagonals(X.offsets, X.data.shape, X.shape)
    elif X.format == "lil":
        _check_lists(X.rows, X.data, X.shape)


def check_torch(X: Tensor) -> None:
    """Do the same for a sparse tensor on the CPU."""
    if X.layout == torch.sparse_coo:
        _check_coordinates(X._indices().numpy(), X._values().shape, X.shape)
        return

    form = str(X.layout).removeprefix("torch.sparse_")
    by_rows = form in ("csr", "bsr")
    indptr = X.crow_indices() if by_rows else X.ccol_indices()
    indices = X.col_indices() if by_rows else X.row_indices()
    _check_compressed(indptr.numpy(), indices.numpy(), X.values().shape, X.shape, form)


def _check_compressed(
    indptr: np.ndarray, indices: np.ndarray, data_shape: tuple[int, ...], shape: tuple[int, ...], form: str
) -> None:
    """`form` is "csr", "csc", or the same of blocks, "bsr" or "bsc"."""
    has_blocks = form.startswith("b")
    if len(data_shape) != (3 if has_blocks else 1):
        raise ValueError(f"its values have the shape {tuple(data_shape)}")

    height, width = data_shape[1:] if has_blocks else (1, 1)
    if not height or not width or shape[0] % height or shape[1] % width:
        raise ValueError(f"blocks of {height} x {width} do not tile it")
    grid = (shape[0] // height, shape[1] // width)
    n_major, n_minor = grid if form.endswith("r") else grid[::-1]

    _check_vector("indptr", indptr, n_major + 1)
    _check_vector("indices", indices, data_shape[0])
    if indptr[0] != 0 or indptr[-1] > len(indices) or (indptr[1:] < indptr[:-1]).any():
        raise ValueError("indptr must rise from 0 to the number of stored values")
    _check_range(indices[: indptr[-1]], n_minor)


def _check_coordinates(coordinates: Any, data_shape: tuple[int, ...], shape: tuple[int, ...]) -> None:
    """A hybrid tensor has coordinates for its first axes only, and stores the others whole."""
    n_axes = len(coordinates)
    if not data_shape or n_axes > len(shape) or data_shape[1:] != shape[n_axes:]:
        raise ValueError(f"its values have the shape {tuple(data_shape)}")

    for indices, size in zip(coordinates, shape, strict=False):
        _check_vector("indices", indices, data_shape[0])
        _check_range(indices, size)


def _check_diagonals(offsets: np.ndarray, data_shape: tuple[int, ...], shape: tuple[int, ...]) -> None:
    if len(data_shape) != 2:
        raise ValueError(f"its values have the shape {data_shape}")
    _check_vector("offsets", offsets, data_shape[0])

    limit = max(MAX_OFFSET, *shape)
    if offsets.dtype not in (np.int32, np.int64) or ((offsets < -limit) | (offsets > limit)).any():
        raise ValueError(f"offsets must be int32 or int64, between {-limit:,} and {limit:,}")
    if len(np.unique(offsets)) < len(offsets):
        raise ValueError("offsets lists a diagonal twice")


def _check_lists(rows: np.ndarray, data: np.ndarray, shape: tuple[int, ...]) -> None:
    lengths = list(map(len, rows))
    if len(lengths) != shape[0] or lengths != list(map(len, data)):
        raise ValueError("it must have a list of columns and an equally long list of values for each row")

    columns = np.array([column for row in rows for column in row])
    if len(columns):
        _check_vector("rows", columns, sum(lengths))
        _check_range(columns, shape[1])


def _check_vector(name: str, vector: np.ndarray, length: int) -> None:
    if not isinstance(vector, np.ndarray) or vector.dtype.kind not in "iu" or vector.shape != (length,):
        raise ValueError(f"{name} must be a vector of {length:,} integers")


def _check_range(indices: np.ndarray, size: int) -> None:
    if len(indices) and (indices.min() < 0 or indices.max() >= size):
        raise ValueError(f"indices must be < {size} and >= 0")
