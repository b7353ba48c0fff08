"""A warm start's rows in the terms of the last fit, whose classes and categories stay known."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from torch_boost.data.limits import MAX_CATEGORIES
from torch_boost.data.table import Schema
from torch_boost.data.targets import Target
from torch_boost.learners.data import Data
from torch_boost.models.splits import Splits
from torch_boost.models.trained import Aligned

START_ANEW = "Set warm_start=False to start anew."


def with_known_classes(target: Target, known: np.ndarray) -> Target:
    """Return `target` coded by the `known` classes, of which it may lack some."""
    place_of = {label: place for place, label in enumerate(known.tolist())}
    if new := [label for label in target.classes.tolist() if label not in place_of]:
        raise ValueError(
            f"warm_start needs the same classes as the last fit, which did not have {new[0]!r}. {START_ANEW}"
        )
    places = torch.tensor([place_of[label] for label in target.classes.tolist()], dtype=target.y.dtype, device="cpu")
    return replace(target, classes=known, y=places[target.y.long()])


def with_known_categories(data: Data, known: Schema) -> Data:
    """Return `data` with the `known` categories and its own. A table of other columns is returned as it is."""
    schema = joined_schema(data.schema, known)
    return data if schema is data.schema else data.recoded(schema)


def joined_schema(own: Schema, known: Schema) -> Schema:
    """Return the `known` schema with the further categories of `own`; `own` itself if they are alike or unrelated."""
    if (own.names, own.n_features) != (known.names, known.n_features):
        return own
    if own.matches(known) and (own.dates, own.durations, own.empty) == (known.dates, known.durations, known.empty):
        return own
    categories = list(known.categories)
    filled = set(known.empty) - set(own.empty)
    for place, (old, new) in enumerate(zip(known.categories, own.categories, strict=True)):
        if place in filled:  # these rows are the first to tell its kind
            categories[place] = new
        if place in filled or place in own.empty or (old is None and new is None):
            continue
        name = own.name_of(place)
        if old is None or new is None or (len(old) and (old.dtype == object) != (new.dtype == object)):
            raise ValueError(
                f"warm_start needs the same columns and categories as the last fit, but column {name!r} held "
                f"{_kind(old)} and now holds {_kind(new)}. {START_ANEW}"
            )
        # A text stands as its place in the list, which the earlier members have learned.
        joined = np.append(old, np.setdiff1d(new, old)) if new.dtype == object else np.union1d(old, new)
        if len(joined) > MAX_CATEGORIES:
            raise ValueError(f"With the last fit's, column {name!r} has over {MAX_CATEGORIES:,} values. {START_ANEW}")
        categories[place] = joined

    def of_kind(earlier: tuple[int, ...], now: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted((set(earlier) - filled) | (set(now) & filled)))

    durations = own.durations if known.durations is None else of_kind(known.durations, own.durations or ())
    dates = of_kind(known.dates, own.dates)
    empty = of_kind(known.empty, ())
    return replace(known, categories=categories, dates=dates, durations=durations, empty=empty)


def extends(schema: Schema, known: Schema) -> bool:
    """Say whether `schema` has the `known` columns, in which every known category stands as the same number."""
    if (schema.names, schema.n_features) != (known.names, known.n_features):
        return False
    return all(
        new is old
        if new is None or old is None
        else (new[: len(old)].tolist() == old.tolist() if new.dtype == object else set(old) <= set(new))
        for place, (old, new) in enumerate(zip(known.categories, schema.categories, strict=True))
        if place not in known.empty
    )


def _kind(categories: np.ndarray | None) -> str:
    return "numbers" if categories is None else "text" if categories.dtype == object else "numbers as categories"


def with_new_categories(model: Any, known: Schema, schema: Schema) -> Any:
    """Return `model`, or a copy for the further categories of `schema`. It still takes those for missing values."""
    if schema.matches(known):
        return model
    model = copy.deepcopy(model)
    _extend(model, schema)
    return model


def _extend(module: nn.Module, schema: Schema) -> None:
    if isinstance(module, Splits):
        module.extend_categories(schema)
    elif not isinstance(module, Aligned):  # whose model has categories of its own
        for child in module.children():
            _extend(child, schema)
