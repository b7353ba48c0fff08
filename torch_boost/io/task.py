"""Telling from a target's values whether the task is classification or regression.

The first case that matches decides. *Codes* are nearly every whole number from 0 or 1 to the largest.

- Text, dates or booleans: classification.
- Any number that is not whole: regression.
- Two whole numbers, or up to 10 that are codes or occur twice each on average: classification.
- Whole numbers that are not codes, and are over 20 or seldom repeat: regression.
- Whole numbers whose frequencies rise and fall smoothly: regression, or undecided if the lowest is the commonest.
- Up to 30 codes: classification. Any others are undecided.
"""

import pandas as pd

from torch_boost.data.columns import FLOAT64_INTEGERS

FEW_CLASSES = 10  # the digits
MAX_SCATTERED_CLASSES = 20  # with gaps between their codes
MAX_CLASS_CODES = 30  # an alphabet
MIN_CODES_USED = 0.9  # the fraction of those up to the largest, since a file may lack a rare class
MIN_SMOOTHNESS = 0.6


def is_whole(y: pd.Series) -> bool:
    """Say whether a target holds only whole numbers."""
    if y.dtype.kind == "f":
        return bool(((y % 1 == 0) & (y.abs() < FLOAT64_INTEGERS)).all())
    return y.dtype.kind in "iu"


def is_regression_target(y: pd.Series) -> bool | None:
    """Say whether a target is for regression, not classification. Return None if it could well be either.

    >>> targets = (["a", "b"], [0.5, 2], [3, 7, 3, 7], range(26), [120, 95, 310], [*range(56)] * 2)
    >>> [is_regression_target(pd.Series(y)) for y in targets]
    [False, True, False, False, True, None]
    """
    if not is_whole(y):
        return y.dtype.kind == "f"

    counts = y.value_counts().sort_index()
    n_distinct = len(counts)
    lowest = int(counts.index[0])
    n_in_range = int(counts.index[-1]) - lowest + 1
    are_codes = lowest in (0, 1) and n_distinct >= MIN_CODES_USED * n_in_range
    values_repeat = 2 * n_distinct <= len(y)

    if n_distinct <= 2:
        return False
    if n_distinct <= FEW_CLASSES:
        return not (are_codes or values_repeat)
    if not are_codes and (n_distinct > MAX_SCATTERED_CLASSES or not values_repeat):
        return True

    if _tapers(counts):
        # Counts fall from their first value on, but so do classes that were numbered by size.
        return None if counts.iloc[0] == counts.max() else True
    return False if are_codes and n_distinct <= MAX_CLASS_CODES else None


def _tapers(counts: pd.Series) -> bool:
    """Say whether neighbouring values are about as frequent and thin out at an end, which arbitrary codes do not."""
    has_thin_end = 4 * min(counts.iloc[0], counts.iloc[-1]) <= counts.max()
    ranks = counts.rank().to_numpy()
    ranks = ranks - ranks.mean()
    return bool(has_thin_end and ranks[1:] @ ranks[:-1] >= MIN_SMOOTHNESS * (ranks @ ranks))
