"""The columns of an XGBoost model. From release 3.1 on, it stores the categories of a DataFrame."""

import json
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from torch_boost.data.conventions import Conventions
from torch_boost.data.limits import MAX_CATEGORIES
from torch_boost.data.user_warnings import warn
from torch_boost.export.xgboost_categories import COUNTS_ATTRIBUTE, UNUSED_CODE
from torch_boost.importers.columns import CATEGORIES_ADVICE, NO_CODES, Columns, Header, check_covers_codes
from torch_boost.importers.source import UnsupportedModelError
from torch_boost.models.checks import require

MIN_ASSUMED_CODES = 256


def read_columns(
    learner: dict[str, Any],
    model: dict[str, Any],
    listed: dict[int, np.ndarray],
    categories: Mapping[Any, Sequence[Any]] | None,
    conventions: Conventions,
) -> Columns:
    """Return the columns of a `model` whose splits have these `listed` codes."""
    n_features = int(learner["learner_model_param"]["num_feature"])
    header = Header.checked(n_features, learner.get("feature_names"), conventions)
    declared = [position for position, kind in enumerate(learner.get("feature_types", ())) if kind == "c"]
    used = {position: listed.get(position, NO_CODES) for position in sorted({*declared, *listed})}
    require(all(0 <= position < n_features for position in used), "a feature is out of range")

    lists = header.by_position(categories)
    for position, values in lists.items():
        if position not in used:
            raise UnsupportedModelError(f"categories names {header.name_of(position)!r}, which it reads as numbers.")
        check_covers_codes(values, used[position], header.name_of(position))

    tables = model.get("cats", {}).get("enc", [])
    counts = json.loads(learner["attributes"].get(COUNTS_ATTRIBUTE, "null"))
    for position, table in enumerate(tables):
        if position in used and position not in lists:
            count = None if counts is None else counts[position]
            lists[position] = _stored_categories(table, count, header.name_of(position))

    unnamed = [position for position in used if position not in lists]
    if unnamed and header.names is not None:
        warn(
            f"This model does not store the categories of {[header.name_of(position) for position in unnamed]}, so "
            f"those columns must hold their codes, from 0. To match them by value, give {CATEGORIES_ADVICE}."
        )

    codes = {position: np.arange(len(values)) for position, values in lists.items()}
    codes |= {position: _assumed_codes(used[position]) for position in unnamed}
    if any(conventions.missing in known for known in codes.values() if conventions.missing is not None):
        raise UnsupportedModelError(
            f"missing={conventions.missing:g} is also the code of a category. Train it with NaN for missing values."
        )
    return header.columns(codes, lists)


def _stored_categories(table: dict[str, Any], count: int | None, name: object) -> list[Any]:
    """Return a column's categories. In a file from `to_xgboost`, only the first `count` names are categories."""
    values = [int(value) for value in table["values"]]
    if "offsets" not in table:
        return values[:count]

    text = bytes(value % 256 for value in values)
    if count is None and not text.isascii():
        raise UnsupportedModelError(
            f"the column {name!r} has categories that are not ASCII, which XGBoost may store cut short. Pass those of "
            f"training as {CATEGORIES_ADVICE}."
        )
    offsets = [int(offset) for offset in table["offsets"]]
    require(offsets == sorted(offsets) and offsets[-1:] in ([], [len(text)]), "the names of categories are cut short")
    return [text[start:stop].decode() for start, stop in list(pairwise(offsets))[:count]]


def _assumed_codes(listed: np.ndarray) -> np.ndarray:
    """Return codes that go well beyond the `listed` ones, since training may have seen some that no split lists.

    XGBoost sends those left, where we would take them for missing. A code beyond even these gets a warning.
    """
    n_needed = int(listed[listed != UNUSED_CODE].max(initial=0)) + 1
    if n_needed > MAX_CATEGORIES:
        raise UnsupportedModelError(f"a column has {n_needed:,} category codes; the limit is {MAX_CATEGORIES:,}.")
    return np.arange(np.clip(2 * n_needed, MIN_ASSUMED_CODES, MAX_CATEGORIES))
