"""A table's column names: reading them, comparing them with those of training, and finding columns by them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

MAX_LISTED_NAMES = 10


def column_names(X: Any) -> list[Any] | None:
    """Return a DataFrame's column names as integers or text, and None for any other matrix."""
    if not isinstance(X, pd.DataFrame):
        return None

    names = [_plain_name(name) for name in X.columns]
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise ValueError(f"X has more than one column named {repeated[0]!r}. Give each column its own name.")
    return names


def _plain_name(name: object) -> int | str:
    return int(name) if isinstance(name, Integral) else str(name)


def check_names(fitted: Sequence[object], names: Sequence[object]) -> None:
    """Raise unless a table's `names` are those that a model was `fitted` on, in the same order."""
    names = [_plain_name(name) for name in names]
    if names == fitted:
        return

    # The wording is scikit-learn's, which its estimator checks match.
    message = "The feature names should match those that were passed during fit.\n"
    unseen = set(names) - set(fitted)
    missing = set(fitted) - set(names)
    if unseen:
        message += "Feature names unseen at fit time:\n" + _bullets(unseen)
    if missing:
        message += "Feature names seen at fit time, yet now missing:\n" + _bullets(missing)
    if not unseen and not missing:
        moved = {name for position, name in enumerate(names) if position >= len(fitted) or name != fitted[position]}
        message += "Feature names must be in the same order as they were in fit.\nOut of order:\n" + _bullets(moved)
    raise ValueError(message)


def _bullets(names: set[Any]) -> str:
    shown = sorted(map(str, names))
    if len(shown) > MAX_LISTED_NAMES:
        shown = [*shown[:MAX_LISTED_NAMES], "..."]
    return "".join(f"- {name}\n" for name in shown)


def named_columns(selection: Any, names: Sequence[object] | None, n_features: int) -> set[int]:
    """Return the positions of the columns that `categorical_features` selects by name, by number or by a mask."""
    if selection is None:
        return set()
    if isinstance(selection, Iterator):
        raise ValueError("categorical_features is an iterator, which the first fit would use up. Wrap it in list().")
    if hasattr(selection, "tolist"):
        selection = selection.tolist()
    items = [selection] if isinstance(selection, str | int) else list(selection)

    is_mask = bool(items) and all(isinstance(item, bool | np.bool_) for item in items)
    if not is_mask:
        return {_position_of(item, names, n_features) for item in items}

    if len(items) != n_features:
        raise ValueError(f"categorical_features is a mask of {len(items)}, but X has {n_features} columns.")
    return set(np.flatnonzero(items).tolist())


def _position_of(item: object, names: Sequence[object] | None, n_features: int) -> int:
    if isinstance(item, Integral) and -n_features <= int(item) < n_features:
        return int(item) % n_features
    if isinstance(item, str) and names is not None and item in names:
        return names.index(item)
    raise ValueError(f"categorical_features names {item!r}, which is not among X's {n_features} columns.")
