"""An argument that has a value for each row, such as `y` or `offset`, as a NumPy array."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from pandas.api.types import infer_dtype
from torch import Tensor

from torch_boost.data.containers import POLARS_ONLY_TYPES, in_native_order, plain_column


def host_array(values: Any) -> np.ndarray:
    """Return a column of any library as NumPy."""
    if isinstance(values, Tensor):
        if values.dtype == torch.bfloat16:  # which NumPy lacks
            values = values.float()
        return values.detach().cpu().numpy()

    if isinstance(values, pd.Series) and isinstance(values.dtype, pd.ArrowDtype):
        values = plain_column(values)
    elif hasattr(values, "to_arrow") and str(getattr(values, "dtype", None)) in POLARS_ONLY_TYPES:
        values = np.array(values.to_list(), dtype=object)

    array = in_native_order(np.asarray(values))
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        objects = np.asarray(values, dtype=object)
        if infer_dtype(objects.ravel(), skipna=False) != "string":  # NumPy has turned NaN or numbers into text
            return objects
    return array


def row_floats(name: str, argument: Any, n_rows: int) -> np.ndarray:
    """Return an argument as a float64 copy. A single number is repeated for every row."""
    try:
        values = host_array(argument).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from error
    return np.full(n_rows, values) if values.ndim == 0 else values


def row_offsets(offset: Any, n_rows: int, n_outputs: int | None = None) -> np.ndarray:
    """Return `offset` as a finite float64 copy [rows, 1 or outputs]."""
    offsets = row_floats("offset", offset, n_rows)
    if offsets.ndim > 2 or len(offsets) != n_rows:
        raise ValueError(f"offset has shape {offsets.shape}, but X has {n_rows} rows.")

    if offsets.ndim == 1:
        offsets = offsets[:, None]
    if n_outputs is not None and offsets.shape[1] not in (1, n_outputs):
        raise ValueError(f"offset has {offsets.shape[1]} columns, but a row has {n_outputs} raw score(s).")

    bad = ~np.isfinite(offsets).all(1)
    if bad.any():
        raise ValueError(f"offset is NaN or infinite in row {bad.argmax()}. Drop such rows, as those without exposure.")
    return offsets
