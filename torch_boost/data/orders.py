"""Joining the orders that several parts of one column declare, as Arrow's chunks or the ranks' shards do."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import chain, pairwise
from numbers import Real
from typing import Any

import pandas as pd


def is_ordered(column: pd.Series) -> bool:
    """Say whether a column's type declares an order of its categories."""
    return isinstance(column.dtype, pd.CategoricalDtype) and bool(column.dtype.ordered)


def common_order(orders: Sequence[list[Any]]) -> list[Any] | None:
    """Return the one order that agrees with all of `orders`, or None if they conflict or leave it open.

    >>> common_order([["low", "high"], ["low", "medium", "high"]])
    ['low', 'medium', 'high']
    >>> common_order([["low", "high"], ["low", "medium"]])
    """
    values = list(dict.fromkeys(chain.from_iterable(orders)))
    neighbours = [pair for order in orders for pair in pairwise(order)]

    have_own_order = any(all(isinstance(value, kind) for value in values) for kind in (Real, pd.Interval))
    if have_own_order and all(lower < higher for lower, higher in neighbours):
        return sorted(values)

    sorter: TopologicalSorter[Any] = TopologicalSorter(dict.fromkeys(values, ()))
    for lower, higher in neighbours:
        sorter.add(higher, lower)
    try:
        merged = list(sorter.static_order())
    except CycleError:
        return None
    return merged if set(pairwise(merged)) <= set(neighbours) else None


def concatenated(parts: Sequence[pd.Series]) -> pd.Series:
    """Join as pandas does, except that a column stays categorical, and ordered, where its parts' categories differ."""
    is_categorical = any(isinstance(part.dtype, pd.CategoricalDtype) for part in parts)
    if not is_categorical or all(part.dtype == parts[0].dtype for part in parts):
        return pd.concat(parts, ignore_index=True)

    cells = pd.concat([part.astype(object) for part in parts], ignore_index=True)
    orders = [part.cat.categories.tolist() for part in parts if is_ordered(part)]
    if not orders:
        return cells.astype("category")

    order = common_order(orders)
    if order is None or not cells.dropna().isin(order).all():
        raise ValueError(
            f"Column {parts[0].name!r} is ordered, but its chunks or shards do not agree on one order of all its "
            "categories. Give them all the same ordered type."
        )
    return cells.astype(pd.CategoricalDtype(order, ordered=True))
