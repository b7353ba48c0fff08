"""Monotone and interaction constraints: the arguments as features' numbers, and changed leaves back in order."""

from collections.abc import Iterable, Mapping
from itertools import combinations
from math import comb
from numbers import Integral, Real
from typing import Any

import pandas as pd
from torch import Tensor

from torch_boost.data.limits import check_memory
from torch_boost.data.table import Schema
from torch_boost.kernels.interface import FEATURE
from torch_boost.kernels.trees import TreeArrays
from torch_boost.learners.checks import check_choice

GROUP_SIZES = {"no_interactions": 1, "pairwise": 2}
GROUP_BYTES = 150  # as a tuple, and in the lists that hold it


def monotone_signs(monotonic_cst: Any, schema: Schema, n_classes: int) -> tuple[int, ...]:
    """Return -1, 0 or 1 for each feature; nothing if all are free."""
    if monotonic_cst is None:
        return ()
    if isinstance(monotonic_cst, Mapping | pd.Series):
        named = {_place("monotonic_cst", column, schema): sign for column, sign in monotonic_cst.items()}
        signs = [named.get(place, 0) for place in range(schema.n_features)]
    elif len(signs := _listed(monotonic_cst, "monotonic_cst must be a list or a dict")) != schema.n_features:
        raise ValueError(
            f"monotonic_cst has {len(signs)} entries, but X has {schema.n_features} columns. Give one for each, or a "
            "dict of the constrained ones."
        )
    for place, sign in enumerate(signs):
        column = schema.name_of(place)
        if not isinstance(sign, Real) or sign not in (-1, 0, 1):
            raise ValueError(f"monotonic_cst must be -1, 0 or 1 for each column, but is {sign!r} for {column!r}.")
        if sign and schema.categories[place] is not None:
            raise ValueError(
                f"monotonic_cst constrains the categorical column {column!r}, which has no order. Pass it as numbers, "
                "or leave it free."
            )
    if any(signs) and n_classes > 2:
        raise ValueError(
            f"monotonic_cst is for values or two classes, but y has {n_classes}, whose probabilities cannot all rise."
        )
    return tuple(map(int, signs)) if any(signs) else ()


def interaction_groups(interaction_cst: Any, schema: Schema) -> tuple[tuple[int, ...], ...]:
    """Return groups of features that together have them all; none if any may meet."""
    features = range(schema.n_features)
    if isinstance(interaction_cst, str):
        check_choice("interaction_cst, if it is text,", interaction_cst, GROUP_SIZES)
        n_groups = comb(len(features), size := GROUP_SIZES[interaction_cst])
        way_out = "Name the groups, or use fewer columns."
        check_memory(
            f"interaction_cst={interaction_cst!r}, of {n_groups:,} groups,", GROUP_BYTES * n_groups, way_out=way_out
        )
        groups = list(combinations(features, size))
    else:
        rule = "interaction_cst must be a list of groups, each a list of columns"
        given = [_listed(group, rule) for group in _listed(() if interaction_cst is None else interaction_cst, rule)]
        groups = [tuple(sorted({_place("interaction_cst", column, schema) for column in group})) for group in given]
    groups.append(tuple(sorted(set(features).difference(*groups))))
    return () if tuple(features) in groups else tuple(dict.fromkeys(filter(None, groups)))


def _listed(given: Any, rule: str) -> list[Any]:
    given = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise ValueError(f"{rule}, not {given!r}.")
    return list(given)


def _place(argument: str, column: Any, schema: Schema) -> int:
    if isinstance(column, Integral) and not isinstance(column, bool) and 0 <= int(column) < schema.n_features:
        return int(column)
    if isinstance(column, str) and column in (names := list(schema.names or ())):
        return names.index(column)
    hint = " X has no column names, so give positions." * (isinstance(column, str) and schema.names is None)
    hint += " A number is a position, counted from 0." * isinstance(column, Integral)
    raise ValueError(f"{argument} names {column!r}, which is not among X's {schema.n_features} columns.{hint}")


def made_monotone(steps: Tensor, trees: list[TreeArrays], signs: tuple[int, ...]) -> Tensor:
    """Return the leaves' `steps` [trees, nodes], shortened until each constrained split has its sides in order.

    No step grows or turns round, so one that lowered its rows' convex loss still does.
    """
    if not signs:
        return steps
    ordered = steps.tolist()
    for own, tree in zip(ordered, trees, strict=True):
        _shorten(own, tree.where[:, FEATURE].tolist(), signs)
    return steps.new_tensor(ordered)


def _shorten(steps: list[float], features: list[int], signs: tuple[int, ...]) -> None:
    splits = [node for node, feature in enumerate(features) if feature >= 0]
    least, most = steps.copy(), steps.copy()  # among the leaves below each node
    for number, node in reversed(list(enumerate(splits))):
        children = slice(2 * number + 1, 2 * number + 3)
        least[node] = min(least[children])
        most[node] = max(most[children])

    floor = [least[0]] * len(steps)
    ceiling = [most[0]] * len(steps)
    for number, node in enumerate(splits):
        lower, upper = (2 * number + 1, 2 * number + 2)[:: signs[features[node]] or 1]
        floor[lower] = floor[upper] = floor[node]
        ceiling[lower] = ceiling[upper] = ceiling[node]
        if signs[features[node]]:
            ceiling[lower] = min(ceiling[node], max(least[upper], 0.0))
            floor[upper] = max(floor[node], min(most[lower], 0.0))
    for node, feature in enumerate(features):
        if feature < 0:
            steps[node] = min(max(steps[node], floor[node]), ceiling[node])
