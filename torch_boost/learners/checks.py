"""Checking the arguments that users give to learners."""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

_FEATURE_RULES = {"sqrt": np.sqrt, "log2": np.log2}


def whole_number(name: str, value: Any, minimum: int = 1) -> int:
    """Return an argument that must be an integer of at least `minimum`."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)


def check_choice(name: str, value: Any, choices: Iterable[str]) -> None:
    """Raise unless `value` is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {tuple(choices)}, not {value!r}.")


def check_flag(name: str, value: Any) -> None:
    """Raise unless `value` is a boolean. The text "false" would count as true."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}.")


def check_positive(name: str, value: Any, maximum: float) -> None:
    """Raise unless `0 < value <= maximum`."""
    if not isinstance(value, Real) or not 0 < float(value) <= maximum:
        raise ValueError(f"{name} must be above 0 and at most {maximum:g}, not {value!r}.")


def check_not_negative(name: str, value: Any) -> None:
    """Raise unless `value` is a finite number of at least 0."""
    if not isinstance(value, Real) or not 0 <= float(value) < np.inf:
        raise ValueError(f"{name} must be a number of at least 0, not {value!r}.")


def check_leaf_fraction(value: Any) -> None:
    """Raise unless two leaves can each have this fraction of the weight."""
    if not isinstance(value, Real) or not 0 <= float(value) <= 0.5:
        raise ValueError(f"min_weight_fraction_leaf must be from 0 to 0.5, not {value!r}.")


def check_amount(name: str, value: Any, minimum: int = 1, max_fraction: float = 1.0) -> None:
    """Raise unless `value` is a count of at least `minimum`, or a fraction of at most `max_fraction`."""
    if isinstance(value, bool) or not isinstance(value, Real):
        is_valid = False
    elif isinstance(value, Integral):
        is_valid = int(value) >= minimum
    else:
        is_valid = 0 < float(value) <= max_fraction

    if not is_valid:
        fraction = "a fraction above 0 and at most 1" if max_fraction == 1 else "a multiple above 0"
        raise ValueError(f"{name} must be a whole number of at least {minimum}, or {fraction}, not {value!r}.")


def count_features(max_features: Any, n_features: int | None) -> int:
    """Return how many features `max_features` stands for. Without `n_features`, it is only checked."""
    n_available = n_features or 1
    if max_features is None:
        return n_available
    if isinstance(max_features, str):
        check_choice("max_features, if it is text,", max_features, _FEATURE_RULES)
        return max(1, int(_FEATURE_RULES[max_features](n_available)))

    check_amount("max_features", max_features)
    if not isinstance(max_features, Integral):
        return max(1, int(max_features * n_available + 1e-9))  # 0.29 * 100 is just below 29
    if n_features is not None and int(max_features) > n_features:
        raise ValueError(f"max_features is {max_features}, but there are only {n_features} features to draw from.")
    return int(max_features)
