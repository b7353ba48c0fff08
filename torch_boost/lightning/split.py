"""Which rows of a table are held out: those that an estimator's `validation_fraction` would, and those of a fold."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
from lightning.pytorch import Trainer
from sklearn.base import is_regressor
from sklearn.model_selection import TimeSeriesSplit

from torch_boost.data.targets import make_labels, target_columns
from torch_boost.data.vectors import host_array
from torch_boost.data.weights import row_weights, weight_vector
from torch_boost.ensembles.holdout import held_out_folds, held_out_rows
from torch_boost.lightning.parts import Part, Rank, concat
from torch_boost.lightning.ranks import from_every_rank

FEW_CLASSES = 20

Masks = dict[str, np.ndarray]  # [rows], for "train" and for each part that is held out


class RowLabels(NamedTuple):
    """All that a splitter needs of some rows. Ranks exchange these, and keep their features."""

    y: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None

    @classmethod
    def of(cls, table: Part) -> "RowLabels":
        n_rows = table.n_rows
        weights = np.ones(n_rows) if table.weights is None else weight_vector(table.weights, n_rows)
        groups = None if table.groups is None else host_array(table.groups).ravel()
        return cls(target_columns(table.y, n_rows), weights, groups)

    def take(self, mask: np.ndarray) -> "RowLabels":
        return RowLabels(self.y[mask], self.weights[mask], None if self.groups is None else self.groups[mask])

    def group_codes(self) -> np.ndarray | None:
        """Return the groups, numbered as they first appear."""
        return None if self.groups is None else pd.factorize(self.groups, use_na_sentinel=False)[0]


class TableSplitter(Protocol):
    """A way to divide rows into parts."""

    def of_tables(self, tables: Sequence[RowLabels]) -> Masks:
        """Return the parts of the one table that these files or shards make."""


class Splitter(TableSplitter, Protocol):
    """One that can also divide a table of which no rank has seen all the rows."""

    def of_block(self, block: RowLabels, first_row: int, n_rows: int) -> Masks:
        """Return the parts of one block of a generated table of `n_rows`."""


class Task(NamedTuple):
    """What the estimator says about the target."""

    regression: bool | None = None  # None without an estimator
    class_weight: Any = None  # only if it gives a class no weight, which makes that class's rows absent

    @classmethod
    def of(cls, estimator: Any) -> "Task":
        if estimator is None:
            return cls()
        class_weight = getattr(estimator, "class_weight", None)
        if isinstance(class_weight, Mapping) and 0 in class_weight.values():
            return cls(regression=False, class_weight=dict(class_weight))
        return cls(is_regressor(estimator))


@dataclass(frozen=True)
class HoldOut:
    """A `Splitter` by `held_out_rows`."""

    fractions: dict[str, float]
    seed: int
    shuffle: bool
    stratify: bool | None
    task: Task

    def of_tables(self, tables: Sequence[RowLabels]) -> Masks:
        rows = _joined(tables)
        masks = self._draw(rows)
        self._check_not_empty(masks, rows)
        return masks

    def of_block(self, block: RowLabels, first_row: int, n_rows: int) -> Masks:
        if first_row == 0:
            return self.of_tables([block])
        return self._draw(block)  # the last block may be too small to spare a row

    def _draw(self, rows: RowLabels) -> Masks:
        present, labels = self.present_rows_and_labels(rows)
        groups = rows.group_codes()

        # At random, validation is drawn first, so that its rows are those of `validation_fraction` with or without
        # a test part. In time order, the test rows are the very last.
        names = list(self.fractions) if self.shuffle else list(reversed(self.fractions))
        masks = {"train": np.ones(len(present), bool)}
        for name in names:
            remaining = present & masks["train"]
            fraction = self.fractions[name] * (present.sum() / remaining.sum())
            masks[name] = held_out_rows(
                remaining, fraction, self.seed, labels=labels, groups=groups, shuffle=self.shuffle
            )
            masks["train"] &= ~masks[name]
        return {name: masks[name] for name in ("train", *self.fractions)}

    def present_rows_and_labels(self, rows: RowLabels) -> tuple[np.ndarray, np.ndarray | None]:
        """Return which rows have weight, and their class codes if the draw is stratified."""
        n_rows = len(rows.y)
        if not self._has_classes(rows.y):
            return row_weights(rows.weights, n_rows) > 0, None

        target = make_labels(rows.y, n_rows, rows.weights, self.task.class_weight)
        labels = None if self.stratify is False else target.y.numpy()
        return (target.weights > 0).numpy(), labels

    def _has_classes(self, y: np.ndarray) -> bool:
        if y.ndim > 1:
            return False
        if self.task.regression is not None:
            return not self.task.regression
        return _looks_like_classes(y) if self.stratify is None else self.stratify

    def _check_not_empty(self, masks: Masks, rows: RowLabels) -> None:
        unit = "row" if rows.groups is None else "group"
        for name in self.fractions:
            if not masks[name].any():
                raise ValueError(
                    f"{name} cannot hold out any of the {len(rows.y):,} rows: training needs one {unit}, and one of "
                    f"each class. Pass more {unit}s, or give {name} rows of its own."
                )


@dataclass(frozen=True)
class FoldSplitter:
    """Sets aside the rows of one fold. Only then is any validation fraction drawn, so it stops no fit on them."""

    n_folds: int
    fold: int | None  # from 1; None sets no rows aside, but still checks that there are enough
    hold_out: HoldOut

    def of_tables(self, tables: Sequence[RowLabels]) -> Masks:
        rows = _joined(tables)
        numbers = self._fold_numbers(rows)
        if self.fold is None:
            return self.hold_out.of_tables([rows])

        is_available = numbers != self.fold if self.hold_out.shuffle else numbers < self.fold
        masks = {}
        for name, among_available in self.hold_out.of_tables([rows.take(is_available)]).items():
            masks[name] = is_available.copy()
            masks[name][is_available] = among_available
        return masks | {"fold": numbers == self.fold}

    def _fold_numbers(self, rows: RowLabels) -> np.ndarray:
        """Return the fold that holds out each row; 0 if none does, as for one without weight or alone in its class."""
        present, labels = self.hold_out.present_rows_and_labels(rows)
        groups = rows.take(present).group_codes()
        shuffle = self.hold_out.shuffle

        unit = "rows" if groups is None else "groups"
        unit_of_row = np.arange(present.sum()) if groups is None else groups
        n_units = unit_of_row.max() + 1
        n_needed = self.n_folds if shuffle else self.n_folds + 1
        if n_units < n_needed:
            raise ValueError(f"cv needs {n_needed} {unit} for {self.n_folds} folds, but has {n_units}. Lower it.")

        numbers = np.zeros(len(present), np.int64)
        if shuffle:
            masks = held_out_folds(present, self.n_folds, self.hold_out.seed, labels=labels, groups=rows.group_codes())
            numbers = np.where(masks.any(0), masks.argmax(0) + 1, 0)
        else:
            numbers[present] = _blocks_in_time(n_units, self.n_folds)[unit_of_row]
        if not np.bincount(numbers, minlength=self.n_folds + 1)[1:].all():
            raise ValueError(
                f"cv leaves one of its {self.n_folds} folds without any of the {n_units} {unit}. Lower it."
            )
        return numbers


def _blocks_in_time(n_items: int, n_folds: int) -> np.ndarray:
    """Return each item's block. The first is only trained on, and takes the remainder.

    >>> _blocks_in_time(7, 2).tolist()
    [0, 0, 0, 1, 1, 2, 2]
    """
    blocks = np.zeros(n_items, np.int64)
    for number, (_, held_out) in enumerate(TimeSeriesSplit(n_folds).split(blocks), 1):
        blocks[held_out] = number
    return blocks


def split_whole(table: Part, splitter: Splitter | None, rank: Rank) -> dict[str, Part]:
    """Return a rank's shard of each part of a table that every rank has. Rows keep their order."""
    if splitter is None:
        return {"train": rank.shard_part(table)}
    masks = splitter.of_tables([RowLabels.of(table)])
    return {name: table.take(rank.shard(np.flatnonzero(mask))) for name, mask in masks.items()}


def split_shard(tables: Sequence[Part], splitter: TableSplitter | None, trainer: Trainer | None) -> dict[str, Part]:
    """Return the parts of this rank's own `tables`. They are drawn from all ranks' rows, as from one table."""
    shard = concat(tables)
    if splitter is None:
        return {"train": shard}

    by_rank = from_every_rank(trainer, lambda: [RowLabels.of(table) for table in tables])
    masks = splitter.of_tables(list(chain.from_iterable(by_rank)))

    earlier_ranks = [] if trainer is None else by_rank[: trainer.global_rank]
    first_row = sum(len(table.y) for table in chain.from_iterable(earlier_ranks))
    rows = slice(first_row, first_row + shard.n_rows)
    return {name: shard.take(np.flatnonzero(mask[rows])) for name, mask in masks.items()}


def _joined(tables: Sequence[RowLabels]) -> RowLabels:
    if len(tables) == 1:
        return tables[0]
    groups = [table.groups for table in tables if table.groups is not None]
    if 0 < len(groups) < len(tables):
        raise ValueError("Some ranks pass groups, and others do not. Pass them on every rank.")
    return RowLabels(
        y=np.concatenate([table.y for table in tables]),
        weights=np.concatenate([table.weights for table in tables]),
        groups=np.concatenate(groups) if groups else None,
    )


def _looks_like_classes(y: np.ndarray) -> bool:
    """Guess the task where no estimator tells it. Numbers are classes if they are whole, few and repeated.

    >>> [_looks_like_classes(np.array(y)) for y in (["a", "b"], [3, 7, 3, 7], [0.5, 2, 0.5, 2], range(100))]
    [True, True, False, False]
    """
    if y.dtype.kind not in "iuf":
        return True
    max_classes = min(len(y) // 2, max(FEW_CLASSES, math.isqrt(len(y))))
    return bool((y % 1 == 0).all()) and len(pd.unique(y)) <= max_classes
