"""Monotone and interaction constraints: reading the user's arguments, and keeping changed leaves in order.

A split on a constrained feature is made only if its two sides' values are in order, and all leaves below each side then
stay on their side of the midpoint. That is XGBoost's rule; scikit-learn scores a clipped step differently. A leaf that
is refitted or halved afterwards may fall out of order, and is then moved toward 0.
"""

from collections.abc import Iterable, Iterator, Mapping, Set
from itertools import combinations
from math import comb
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from torch_boost.data.limits import check_memory
from torch_boost.data.schema import Schema
from torch_boost.kernels.interface import FEATURE
from torch_boost.kernels.trees import TreeArrays
from torch_boost.learners.checks import check_choice
from torch_boost.models.trees import Trees

GROUP_SIZES = {"no_interactions": 1, "pairwise": 2}
GROUP_BYTES = 150  # as a tuple, and in the lists that hold it

FeatureGroup = tuple[int, ...]  # ascending


def monotone_signs(monotonic_cst: Any, schema: Schema, n_classes: int) -> tuple[int, ...]:
    """Return -1, 0 or 1 for each feature; nothing if all are free."""
    if monotonic_cst is None:
        return ()

    signs = _sign_of_each_feature(monotonic_cst, schema)
    for feature, sign in enumerate(signs):
        column = schema.name_of(feature)
        if not isinstance(sign, Real) or sign not in (-1, 0, 1):
            raise ValueError(f"monotonic_cst must be -1, 0 or 1 for each column, but is {sign!r} for {column!r}.")
        if sign and schema.categories[feature] is not None:
            raise ValueError(
                f"monotonic_cst constrains the categorical column {column!r}, which has no order. Pass it as an "
                "ordered Categorical or as numbers, or leave it free."
            )

    if not any(signs):
        return ()
    if n_classes > 2:
        raise ValueError(
            f"monotonic_cst is for regression or two classes, but y has {n_classes}, whose probabilities cannot all "
            "rise."
        )
    return tuple(map(int, signs))


def _sign_of_each_feature(monotonic_cst: Any, schema: Schema) -> list[Any]:
    if isinstance(monotonic_cst, Mapping | pd.Series):
        named: dict[int, Any] = {}
        for column, sign in monotonic_cst.items():
            feature = feature_index("monotonic_cst", column, schema)
            if feature in named and named[feature] != sign:
                raise ValueError(f"monotonic_cst gives the column {schema.name_of(feature)!r} two signs. Keep one.")
            named[feature] = sign
        return [named.get(feature, 0) for feature in range(schema.n_features)]

    if isinstance(monotonic_cst, Set):
        raise ValueError(f"monotonic_cst must be a list or a dict, not a set, which has no order: {monotonic_cst!r}.")
    signs = _as_list(monotonic_cst, "monotonic_cst must be a list or a dict")
    if len(signs) != schema.n_features:
        raise ValueError(
            f"monotonic_cst has {len(signs)} entries, but X has {schema.n_features} columns. Give one for each, or a "
            "dict of the constrained ones."
        )
    return signs


def interaction_groups(interaction_cst: Any, schema: Schema) -> tuple[FeatureGroup, ...]:
    """Return groups that together hold all the features; none if any two features may interact."""
    if interaction_cst is None:
        return ()
    if isinstance(interaction_cst, str):
        groups = _all_combinations(interaction_cst, schema.n_features)
    else:
        groups = _listed_groups(interaction_cst, schema)

    all_features = tuple(range(schema.n_features))
    unlisted = tuple(sorted(set(all_features).difference(*groups)))
    groups.append(unlisted)
    if all_features in groups:
        return ()
    return tuple(dict.fromkeys(group for group in groups if group))  # each once, in their order


def _all_combinations(name: str, n_features: int) -> list[FeatureGroup]:
    check_choice("interaction_cst, if it is text,", name, GROUP_SIZES)
    size = GROUP_SIZES[name]
    n_groups = comb(n_features, size)
    check_memory(
        f"interaction_cst={name!r}, of {n_groups:,} groups,",
        GROUP_BYTES * n_groups,
        way_out="Name the groups, or use fewer columns.",
    )
    return list(combinations(range(n_features), size))


def _listed_groups(interaction_cst: Any, schema: Schema) -> list[FeatureGroup]:
    requirement = "interaction_cst must be a list of groups, each a list of columns"
    column_lists = [_as_list(group, requirement) for group in _as_list(interaction_cst, requirement)]
    groups = []
    for columns in column_lists:
        features = {feature_index("interaction_cst", column, schema) for column in columns}
        groups.append(tuple(sorted(features)))
    return groups


def _as_list(value: Any, requirement: str) -> list[Any]:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Iterator):
        raise ValueError(f"{requirement}, not an iterator, which the first fit would use up. Wrap it in list().")
    if isinstance(value, str | Mapping) or not isinstance(value, Iterable):
        raise ValueError(f"{requirement}, not {value!r}.")
    return list(value)


def feature_index(argument: str, column: Any, schema: Schema) -> int:
    """Return the index of a `column` that an `argument` gives by name or by position."""
    is_position = isinstance(column, Integral) and not isinstance(column, bool)
    if is_position and 0 <= int(column) < schema.n_features:
        return int(column)
    if isinstance(column, str) and schema.names is not None and column in schema.names:
        return list(schema.names).index(column)

    message = f"{argument} names {column!r}, which is not among X's {schema.n_features} columns."
    if isinstance(column, str) and schema.names is None:
        message += " X has no column names, so give positions."
    if isinstance(column, Integral):
        message += " A number is a position, counted from 0."
    raise ValueError(message)


def check_earlier_rounds(
    trees: Trees, signs: tuple[int, ...], groups: tuple[FeatureGroup, ...], schema: Schema
) -> None:
    """Raise unless the `trees` that a warm start keeps obey its constraints, since later trees cannot make them."""
    if not signs and not groups:
        return
    is_split = trees.is_split.cpu().numpy()
    features = np.full(len(is_split), -1)
    features[is_split] = trees.splits.feature.cpu().numpy()
    steps = np.zeros(len(is_split))
    steps[~is_split] = trees.leaf_values[:, 0].cpu().numpy()

    advice = "Set warm_start=False to start anew, or leave it as it was."
    roots = (2 * trees.sizes.flatten().cpu().numpy() + 1).cumsum()[:-1]
    paths: set[frozenset[int]] = set()
    for tree_features, tree_steps in zip(np.split(features, roots), np.split(steps, roots), strict=True):
        if signs and not _is_monotone(tree_steps, tree_features.tolist(), signs):
            raise ValueError(f"monotonic_cst cannot hold, since the rounds that warm_start keeps break it. {advice}")
        if groups:
            paths.update(_features_on_paths(tree_features.tolist()))

    for path in paths:
        if not any(path.issubset(group) for group in groups):
            columns = [schema.name_of(feature) for feature in sorted(path)]
            raise ValueError(
                f"interaction_cst cannot hold, since the rounds that warm_start keeps combine {columns}. {advice}"
            )


def _is_monotone(steps: np.ndarray, features: list[int], signs: tuple[int, ...]) -> bool:
    shortened = steps.tolist()
    _shorten(shortened, features, signs)
    rounding_error = 1e-12 * np.abs(steps).max()
    return bool((np.abs(shortened - steps) <= rounding_error).all())


def _features_on_paths(features: list[int]) -> list[frozenset[int]]:
    """Return the features on the way from a tree's root to each node."""
    paths: list[frozenset[int]] = [frozenset()]
    for node, feature in enumerate(features):
        if feature >= 0:
            paths += [paths[node] | {feature}] * 2
    return paths


def made_monotone(steps: Tensor, trees: list[TreeArrays], signs: tuple[int, ...]) -> Tensor:
    """Return the leaves' `steps` [trees, nodes], shortened until each constrained split has its sides in order.

    No step grows or changes its sign, so one that lowered its rows' convex loss still does.
    """
    if not signs:
        return steps
    by_tree = steps.tolist()
    for tree_steps, tree in zip(by_tree, trees, strict=True):
        _shorten(tree_steps, tree.where[:, FEATURE].tolist(), signs)
    return steps.new_tensor(by_tree)


def _shorten(steps: list[float], features: list[int], signs: tuple[int, ...]) -> None:
    """Clip one tree's leaf `steps` in place. Split number `j` has the children `2j + 1` and `2j + 2`."""
    split_nodes = [node for node, feature in enumerate(features) if feature >= 0]

    # Upwards: the range of the leaves below each node.
    smallest = steps.copy()
    largest = steps.copy()
    for split, node in reversed(list(enumerate(split_nodes))):
        children = slice(2 * split + 1, 2 * split + 3)
        smallest[node] = min(smallest[children])
        largest[node] = max(largest[children])

    # Downwards: the range that each node's ancestors allow. No bound pushes a step away from 0.
    lower_bound = [smallest[0]] * len(steps)
    upper_bound = [largest[0]] * len(steps)
    for split, node in enumerate(split_nodes):
        left = 2 * split + 1
        right = left + 1
        for child in (left, right):
            lower_bound[child] = lower_bound[node]
            upper_bound[child] = upper_bound[node]

        sign = signs[features[node]]
        if sign != 0:
            low_side, high_side = (left, right) if sign > 0 else (right, left)
            upper_bound[low_side] = min(upper_bound[node], max(smallest[high_side], 0.0))
            lower_bound[high_side] = max(lower_bound[node], min(largest[low_side], 0.0))

    for node, feature in enumerate(features):
        if feature < 0:
            steps[node] = min(max(steps[node], lower_bound[node]), upper_bound[node])
