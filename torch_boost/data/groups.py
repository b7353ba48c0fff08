"""Groups of rows, such as one patient's visits, which stay on one side wherever rows are held out."""

from typing import Any

import numpy as np
import pandas as pd

from torch_boost.data.vectors import host_array


def group_vector(groups: Any, n_rows: int) -> np.ndarray:
    """Return the user's `groups` as a vector with a label for each row."""
    labels = host_array(groups)
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"groups has the shape {labels.shape}, but X has {n_rows} rows.")

    missing = pd.isna(labels.ravel())
    if missing.any():
        raise ValueError(f"groups is missing in row {missing.argmax()}. Give every row a group.")
    return labels.ravel()


def group_codes(groups: Any, n_rows: int) -> np.ndarray | None:
    """Return each row's group as an integer code [rows], or None without `groups`."""
    if groups is None:
        return None
    codes, _ = pd.factorize(group_vector(groups, n_rows), sort=True)
    return codes
