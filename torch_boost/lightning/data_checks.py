"""The mistakes in a `TableData`'s arguments, alone and beside an estimator's."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.base import is_regressor

from torch_boost.data.limits import MAX_ROWS
from torch_boost.data.wording import option, worded_by
from torch_boost.io.names import listing
from torch_boost.io.row_columns import shared_groups
from torch_boost.learners.checks import check_flag, whole_number
from torch_boost.lightning.parts import Part, is_in_memory, is_path
from torch_boost.lightning.ranks import from_every_rank
from torch_boost.lightning.tables import GENERATED, is_generated


def check_arguments(data: Any) -> None:
    """Raise for a mistake that needs no rows to be seen."""
    _check_sources(data)
    _check_applicable(data)
    _check_folds(data)
    _check_hold_out(data)

    if not isinstance(data.seed, int | np.integer) or not 0 <= data.seed < 2**32:
        raise ValueError(f"seed must be a whole number from 0 to {2**32 - 1:,}, not {data.seed!r}.")
    if data.n_rows is not None and whole_number("n_rows", data.n_rows) > MAX_ROWS:
        raise ValueError(f"n_rows is {data.n_rows:,}; the limit is {MAX_ROWS:,}.")
    if data.n_features is not None:
        whole_number("n_features", data.n_features, GENERATED[data.train].min_features)


def check_time_order(data: Any, estimator: Any) -> None:
    """Refuse an estimator that disagrees with the data on whether held-out rows may be drawn at random."""
    arguments = estimator.get_params()
    with worded_by(data.wording):
        unshuffled = option("validation_shuffle", False)

    in_order = [name for name, value in arguments.items() if name.endswith("validation_shuffle") and not value]
    if in_order and (data.fractions() or data.cv) and data.validation_shuffle:
        raise ValueError(
            f"The estimator has {in_order[0]}=False, but the data holds out rows at random. For the data too, "
            f"pass {unshuffled}."
        )

    holds_out_at_random = arguments.get("validation_fraction") and arguments.get("validation_shuffle")
    if holds_out_at_random and not data.validation_shuffle and data.validation is None:
        raise ValueError(
            f"The data has {unshuffled}, but the estimator's validation_fraction holds out rows at random. Give "
            "the estimator validation_shuffle=False too."
        )


def check_new_run(data: Any, estimator: Any) -> None:
    """Refuse what `setup` cannot, since it comes before the checkpoint that may bring an earlier release's draw."""
    check_time_order(data, estimator)
    if data.stratify and is_regressor(estimator):
        raise ValueError(f"stratify applies to classes, which a {type(estimator).__name__} lacks. Leave it out.")

    if data.groups is not None:
        _check_groups(data)
    if data.files():
        _check_positions(data, estimator)


def _check_positions(data: Any, estimator: Any) -> None:
    """Refuse a column's position where the file's columns and the features would count differently."""
    has_names = not all(name.isdecimal() for name in data.file_features)
    for name, value in estimator.get_params().items():
        argument = name.rpartition("__")[2]
        if argument == "offset_column":
            is_unsafe = has_names or data.lost_columns
        elif argument == "monotonic_cst":  # a list has an entry for every feature, so its length shows a shift
            is_unsafe = data.lost_columns and isinstance(value, dict)
        else:
            is_unsafe = data.lost_columns and argument in ("interaction_cst", "categorical_features")

        if is_unsafe and _has_position(value):
            raise ValueError(
                f"{name}={value!r} gives a position, but not every column of a file becomes a feature, so it could "
                f"pick the wrong one. Give the column's name, as text. The features are {listing(data.file_features)}."
            )


def _has_position(columns: Any) -> bool:
    if isinstance(columns, Iterable) and not isinstance(columns, str):
        return any(map(_has_position, columns))
    return isinstance(columns, int | np.integer) and not isinstance(columns, bool)


def _check_groups(data: Any) -> None:
    of_train = [data.parts[name] for name in ("train", *data.drawn_parts())]
    n_missing = sum(from_every_rank(data.trainer, lambda: sum(map(Part.n_missing_groups, of_train))))
    if n_missing:
        raise ValueError(f"groups is missing in {n_missing:,} row(s). Give every row a group.")

    if is_path(data.validation):
        shared = shared_groups(_groups_of(data, "train"), _groups_of(data, "validation"))
        if shared:
            raise ValueError(
                f"{data.validation}: The group {min(shared)!r} also has training rows, so the validation scores would "
                "be too good. Keep each group in one file, or hold out a fraction of the groups, such as 0.2."
            )


def _groups_of(data: Any, part: str) -> set[str]:
    """Return the groups that any rank has read from the files of a part."""
    groups = data.parts[part].groups
    return set().union(*from_every_rank(data.trainer, lambda: set() if groups is None else set(groups)))


def _check_sources(data: Any) -> None:
    if not (is_path(data.train) or data.files() or is_in_memory(data.train)):
        raise TypeError("train must be a table's name, a file, a list of files, (X, y), a Dataset or a DataLoader.")

    for name, source in data.held_out().items():
        if is_path(source) and not data.files():
            raise ValueError(f"{name} is the file '{source}', which needs train to be a file too.")
        is_fraction = isinstance(source, float) and 0 < source < 1
        if not (is_fraction or is_path(source) or is_in_memory(source)):
            raise ValueError(f"{name} must be a fraction between 0 and 1, a file or (X, y), not {source!r:.60}.")


def _check_applicable(data: Any) -> None:
    if not data.files():
        _refuse(data, "target", "weight", "ignore", "categorical", "read_options", unless="a file")
    if not is_generated(data.train):
        _refuse(data, "n_rows", "n_features", unless="a generated table")
    if not (data.files() or is_in_memory(data.train)):
        _refuse(data, "groups", "sharded", unless="a file or rows in memory")
    if data.files() and np.size(data.groups) > 1:
        raise ValueError(f"groups must name one of the file's columns, not {data.groups!r:.60}.")


def _refuse(data: Any, *names: str, unless: str) -> None:
    """Raise if one of these arguments is set."""
    for name in names:
        value = getattr(data, name)
        is_empty = isinstance(value, tuple) and len(value) == 0
        if not (value is None or value is False or is_empty):
            raise ValueError(f"{name} applies only when train is {unless}. Leave it out.")


def _check_folds(data: Any) -> None:
    if data.cv is not None:
        whole_number("cv", data.cv, 2)
    if data.fold is None:
        return
    if data.cv is None:
        raise ValueError("fold picks one of the folds, so it needs cv, their number.")
    if whole_number("fold", data.fold) > data.cv:
        raise ValueError(f"fold must be from 1 to {data.cv}, the number of folds, not {data.fold}.")


def _check_hold_out(data: Any) -> None:
    check_flag("validation_shuffle", data.validation_shuffle)
    if data.stratify is not None:
        check_flag("stratify", data.stratify)

    fractions = data.fractions()
    if data.cv is None and sum(fractions.values()) >= 1:
        raise ValueError("Holding out validation and test leaves no rows to train on. Lower their fractions.")
    if data.validation_shuffle:
        return
    if not fractions and data.cv is None:
        raise ValueError(
            "validation_shuffle says which rows to hold out, so validation or test must be a fraction, or cv be set."
        )
    if data.stratify:
        raise ValueError("Unshuffled, the last rows are held out, whatever their classes. Leave out stratify.")
