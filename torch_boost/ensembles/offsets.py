"""Gradient boosting's offsets: those that are passed beside the table, and those in one of its columns."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_boost.data.schema import Schema
from torch_boost.data.vectors import row_offsets
from torch_boost.ensembles.constraints import feature_index
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data
from torch_boost.models.families import Family
from torch_boost.models.offset import n_unshifted, not_finite

COUNTED_TWICE = "With offset_column, the offset is read from X, so a second one cannot be passed. Leave it out."


def checked_offset(offset: Any, n_rows: int, n_outputs: int, n_classes: int, family: Family | None) -> Tensor:
    """Return a user's offset as [rows, 1 or outputs], on the CPU."""
    offsets = torch.from_numpy(row_offsets(offset, n_rows, n_outputs))
    shifts_all = n_outputs > 1 and offsets.shape[1] == 1 and offsets.any()
    if shifts_all and family is not None:
        raise ValueError(
            f"offset has one column, but a {family.name} distribution has the raw scores {list(family.scores)}. Give "
            "it a column for each, or use offset_column, which shifts only the first."
        )
    if shifts_all and n_classes > 2:
        raise ValueError(
            f"offset has one column, but a shift of all {n_classes} classes' logits changes no probability. Give it a "
            "column for each class."
        )
    return offsets


def offset_position(offset_column: Any, schema: Schema) -> int | None:
    """Return the position of the column that `offset_column` names, which must hold plain numbers."""
    if offset_column is None:
        return None

    position = feature_index("offset_column", offset_column, schema)
    is_time = position in schema.dates or position in (schema.durations or ())
    if is_time or schema.listed_categories[position] is not None:
        held = "dates or durations" if is_time else "text or categories"
        raise ValueError(
            f"The offset_column {schema.name_of(position)!r} holds {held}, but an offset is a number. Convert it to "
            "numbers, and leave it out of categorical_features."
        )
    return position


def only_some_have(batch: Batch, position: int | None) -> bool:
    """Say whether members differ in having the offset among their features, as those of a bagged blend may."""
    if position is None:
        return False
    has_offset = (batch.features == position).any(1)
    return bool(has_offset.any() and not has_offset.all())


def without_feature(batch: Batch, position: int) -> Batch:
    """Return members that may not split on the offset's column. All of them, or none, must have had it."""
    features = batch.features[batch.features != position].view(len(batch), -1)
    if not features.numel():
        raise ValueError("There is no column to learn from besides the offset_column. Pass or draw more columns.")
    return replace(batch, features=features)


def with_offset_column(data: Data, batch: Batch, position: int, family: Family | None) -> Batch:
    """Return members that have the column at `position` as their offset, and not as a feature."""
    name = data.schema.name_of(position)
    if batch.n_classes > 2:
        raise ValueError(
            f"The offset_column {name!r} would shift all {batch.n_classes} classes' logits alike, which changes no "
            "probability. Pass fit an offset with a column for each class."
        )

    column = data.ranks.together(lambda: data.column(position))
    offset = data.of_all_rows(column.double())  # checked once it is joined, so that all ranks raise alike
    if not data.ranks.all(offset.isfinite()):
        raise not_finite(name)
    offset = pad(offset, (0, n_unshifted(family)))
    return replace(without_feature(batch, position), offset=offset)
