"""The columns that are not features: what is to be predicted, as classes or as values, and the rows' weights."""

import numpy as np
import pandas as pd

from torch_boost.data.columns import FLOAT64_INTEGERS
from torch_boost.data.limits import MAX_CLASSES, check_distinct
from torch_boost.io.reader import TableFile

FEW_CLASSES = 20


def checked_target(y: pd.Series, file: TableFile) -> pd.Series:
    """Refuse a target with a missing or infinite cell."""
    missing = y.index[y.isna()]
    if len(missing):
        raise ValueError(
            f"{file.path}: The target {y.name!r} is missing in {len(missing):,} row(s), first on {missing.name} "
            f"{missing[0]}. Fill in or delete them; if a label such as NA is real, pass --not-missing NA."
        )
    if y.dtype.kind == "f" and len(infinite := y.index[np.isinf(y)]):
        raise ValueError(f"{file.path}: The target {y.name!r} is infinite on {infinite.name} {infinite[0]}.")
    return y


def is_whole(y: pd.Series) -> bool:
    return y.dtype.kind in "iu" or (y.dtype.kind == "f" and bool(((y % 1 == 0) & (y.abs() < FLOAT64_INTEGERS)).all()))


def holds_values(y: pd.Series) -> bool:
    """Tell a target for regression from classes. Whole numbers are classes if they are few and repeat, or are codes.

    >>> [holds_values(pd.Series(y)) for y in (["a", "b"], [0.5, 2], [3, 7, 3, 7], range(100), [120, 95, 310])]
    [False, True, False, False, True]
    """
    if not is_whole(y):
        return y.dtype.kind == "f"
    n_distinct = y.nunique()
    are_few = n_distinct <= max(2, min(FEW_CLASSES, len(y) // 2))
    are_codes = y.min() in (0, 1) and y.max() - y.min() + 1 == n_distinct
    return not (are_few or are_codes)


def as_classes(y: pd.Series, file: TableFile) -> pd.Series:
    """Give labels that a classifier takes, with whole numbers as integers."""
    way_out = "Is it the right column? If it holds values to predict, pass --task regression."
    check_distinct(f"{file.path}: The target {y.name!r}", y.nunique(), len(y), MAX_CLASSES, way_out)
    return y.astype("int64") if y.dtype.kind == "f" else y


def checked_weights(weights: pd.Series, file: TableFile) -> pd.Series:
    bad = weights.index[~weights.astype(float).between(0, float("inf"), inclusive="left")]
    if len(bad):
        raise ValueError(
            f"{file.path}: The weight {weights.name!r} is missing, negative or infinite on {bad.name} {bad[0]}."
        )
    return weights
