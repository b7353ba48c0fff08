"""Reading a TableData's files: what several must agree on, and advice in terms of its arguments."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any

import numpy as np

from torch_boost.io import Kind, ModelColumns, ReadOptions
from torch_boost.io.names import listing

Columns = list[tuple[Any, ModelColumns]]  # each training file, and how it was read
KEYS = {
    **{f"--{name}": f"data.{name}" for name in ("target", "weight", "ignore", "categorical")},
    **{f"--{each.name.replace('_', '-')}": f"data.read_options.{each.name}" for each in fields(ReadOptions)},
    "--no-header": "data.read_options.header: false",
    "--task": "the choice of a classifier or a regressor as the model",
}


def check_alike(columns: Columns) -> None:
    """Refuse training files whose columns differ. Each file was read by itself, so their kinds may."""
    for path, found in columns[1:]:
        first_path, first = columns[0]
        if [*found.features] != [*first.features]:
            odd = sorted(set(found.features) ^ set(first.features))
            fault = f"only one has values in {listing(odd)}" if odd else "their order differs"
            raise ValueError(f"'{first_path}' and '{path}' must have the same columns, but {fault}.")
        for (name, kind), other in zip(_kinds(first).items(), _kinds(found).values(), strict=True):
            if kind != other:
                raise ValueError(
                    f"Column {name!r} holds {kind.value} in '{first_path}', but {other.value} in '{path}'. Mend the "
                    "file, or name the column in data.categorical."
                )


def united(columns: Columns) -> ModelColumns:
    """Return the first file's columns, with the categories and classes of all."""

    def union(found: list[Any]) -> Any:
        return np.concatenate(found) if isinstance(found[0], np.ndarray) else found[0]

    every = [each for _, each in columns]
    features = {name: union([each.features[name] for each in every]) for name in every[0].features}
    return replace(every[0], features=features, classes=union([each.classes for each in every]))


@contextmanager
def advising_keys() -> Iterator[None]:
    """The reader's advice names the flags of `torch-boost fit`. Add what they are called here."""
    try:
        with warnings.catch_warnings(record=True) as caught:
            yield
    except ValueError as error:
        raise ValueError(_with_keys(str(error))) from error
    for warning in caught:
        warnings.warn(_with_keys(str(warning.message)), warning.category, stacklevel=3)


def _with_keys(message: str) -> str:
    named = [f"{flag} is {KEYS[flag]}" for flag in dict.fromkeys(re.findall(r"--[a-z-]+", message)) if flag in KEYS]
    return f"{message} In an experiment, {'; '.join(named)}." if named else message


def _kinds(columns: ModelColumns) -> dict[Any, Kind]:
    kinds: dict[Any, Kind] = {
        name: Kind.TEXT if isinstance(reading, np.ndarray) else reading for name, reading in columns.features.items()
    }
    is_text = columns.classes is not None and isinstance(columns.classes[0], str)
    return {**kinds, columns.target: Kind.TEXT if is_text else Kind.NUMBER}
