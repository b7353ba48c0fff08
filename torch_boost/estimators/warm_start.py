"""A warm start: the model that it adds to, and its rows in the terms of the last fit."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from torch_boost.data.limits import MAX_CATEGORIES
from torch_boost.data.schema import Schema
from torch_boost.data.targets import Target
from torch_boost.data.user_warnings import warn
from torch_boost.estimators.base import fitted, is_fitted
from torch_boost.estimators.task import Task
from torch_boost.learners.data import Data
from torch_boost.models.splits import Splits
from torch_boost.models.trained import Aligned

START_ANEW = "Set warm_start=False to start anew."


def is_warm(estimator: Any) -> bool:
    """Say whether a fit would add to the estimator's model."""
    return bool(getattr(estimator, "warm_start", False)) and is_fitted(estimator)


def known_schema(estimator: Any) -> Schema | None:
    """Return the columns of the fit that a warm start would add to, if there is one."""
    return estimator._schema if is_warm(estimator) else None


def require_same(is_same: bool, what: str) -> None:
    if not is_same:
        raise ValueError(f"warm_start needs the same {what} as the last fit. {START_ANEW}")


def earlier_model(estimator: Any, task: Task) -> Any:
    """Check that a warm start on `task` can add to the model of a boosted or bagged `estimator`, and return that."""
    model = estimator._model
    schema = task.data.schema
    require_same(type(estimator._template()) is type(estimator._last_fit.template), "kind of estimator")
    require_same(task.target.n_targets == fitted(estimator).n_targets, "number of targets")
    require_same(_extends(schema, estimator._schema), "columns and categories")

    kept = f"{model.n_stages} {model.stage_name}"
    if estimator.n_estimators < model.n_stages:
        raise ValueError(f"n_estimators={estimator.n_estimators} is less than the {kept} that warm_start keeps.")
    if estimator.n_estimators == model.n_stages:
        warn(
            f"warm_start keeps the {kept} of the last fit, so this fit learns nothing. Raise n_estimators, "
            "or set warm_start=False to start anew."
        )

    if schema.matches(estimator._schema):
        return model
    model = copy.deepcopy(model)
    _extend_categories(model, schema)
    return model


def with_known_classes(target: Target, known: np.ndarray) -> Target:
    """Return `target` coded by the `known` classes, of which it may lack some."""
    index_of = {label: index for index, label in enumerate(known.tolist())}
    labels = target.classes.tolist()
    for label in labels:
        if label not in index_of:
            raise ValueError(
                f"warm_start needs the same classes as the last fit, which did not have {label!r}. {START_ANEW}"
            )
    indices = torch.tensor([index_of[label] for label in labels], dtype=target.y.dtype, device="cpu")
    return replace(target, classes=known, y=indices[target.y.long()])


def with_known_categories(data: Data, known: Schema) -> Data:
    """Return `data` with the `known` categories and its own. A table of other columns is returned as it is."""
    schema = joined_schema(data.schema, known)
    return data if schema is data.schema else data.recoded(schema)


def joined_schema(new: Schema, known: Schema) -> Schema:
    """Return the `known` schema with the further categories of `new`; `new` itself if they are alike or unrelated."""
    if not known.has_columns(new.names, new.n_features):
        return new
    if new.matches(known) and _column_types(new) == _column_types(known):
        return new

    first_filled = set(known.empty) - set(new.empty)  # the new rows are the first to tell these columns' kinds
    categories = list(known.categories)
    for column in range(known.n_features):
        if column in first_filled:
            categories[column] = new.categories[column]
        elif column not in new.empty and column not in new.identifiers:
            name = new.name_of(column)
            if column in known.identifiers and known.categories[column] is None:
                _check_still_left_out(new.categories[column], name)
            categories[column] = _joined_categories(known.categories[column], new.categories[column], name)

    def columns_of_kind(known_columns: tuple[int, ...], new_columns: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted((set(known_columns) - first_filled) | (set(new_columns) & first_filled)))

    dates = columns_of_kind(known.dates, new.dates)
    empty = columns_of_kind(known.empty, ())
    durations = new.durations if known.durations is None else columns_of_kind(known.durations, new.durations or ())
    return replace(
        known,
        categories=categories,
        dates=dates,
        durations=durations,
        date_styles=known.date_styles | new.date_styles,
        empty=empty,
        levels=known.levels | new.levels,  # the new ones have been extended from the known
        identifiers=tuple(sorted({*known.identifiers, *new.identifiers})),
    )


def _column_types(schema: Schema) -> tuple[Any, ...]:
    return schema.dates, schema.date_styles, schema.durations, schema.empty, schema.identifiers


def _check_still_left_out(categories: np.ndarray | None, name: Any) -> None:
    if categories is not None:
        raise ValueError(
            f"categorical_features names column {name!r}, which the last fit left out as an identifier. {START_ANEW}"
        )


def _joined_categories(known: np.ndarray | None, new: np.ndarray | None, name: Any) -> np.ndarray | None:
    if known is None and new is None:
        return None
    if known is None or new is None or (len(known) and _kind(known) != _kind(new)):
        raise ValueError(
            f"warm_start needs the same columns and categories as the last fit, but column {name!r} held "
            f"{_kind(known)} and now holds {_kind(new)}. {START_ANEW}"
        )

    # A text is coded by its index in the list, which the earlier members have learned, so new ones go last.
    joined = np.append(known, np.setdiff1d(new, known)) if new.dtype == object else np.union1d(known, new)
    if len(joined) > MAX_CATEGORIES:
        raise ValueError(f"With the last fit's, column {name!r} has over {MAX_CATEGORIES:,} values. {START_ANEW}")
    return joined


def _kind(categories: np.ndarray | None) -> str:
    if categories is None:
        return "numbers"
    return "text" if categories.dtype == object else "numbers as categories"


def _extends(schema: Schema, known: Schema) -> bool:
    """Say whether `schema` has the `known` columns, in which every known category has the same code."""
    if not known.has_columns(schema.names, schema.n_features):
        return False
    filled = set(range(known.n_features)) - set(known.empty)
    return all(_keeps_codes(known.categories[column], schema.categories[column]) for column in filled)


def _keeps_codes(known: np.ndarray | None, new: np.ndarray | None) -> bool:
    if known is None or new is None:
        return new is known
    if new.dtype == object:
        return new[: len(known)].tolist() == known.tolist()
    return set(known) <= set(new)


def _extend_categories(module: nn.Module, schema: Schema) -> None:
    """Let a model read the further categories of `schema`, which it takes for missing values."""
    if isinstance(module, Splits):
        module.extend_categories(schema)
    elif not isinstance(module, Aligned):  # whose model has categories of its own
        for child in module.children():
            _extend_categories(child, schema)
