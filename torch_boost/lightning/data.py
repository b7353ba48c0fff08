"""The DataModule: one table for training, and optionally others to validate and test on."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any

import numpy as np
from lightning.pytorch import LightningDataModule
from sklearn.base import is_regressor
from torch.utils.data import DataLoader, Dataset

from torch_boost.data.limits import MAX_ROWS
from torch_boost.io import Kind, ModelColumns, ReadOptions, read_training_table
from torch_boost.io.names import listing
from torch_boost.io.options import as_argument, option, worded_by
from torch_boost.learners.checks import whole_number
from torch_boost.lightning.fitting import from_every_rank
from torch_boost.lightning.parts import BUNDLED, GENERATED, Part, Rank, bundled, concat, generated, in_memory, split

ColumnsByFile = list[tuple[Any, ModelColumns]]  # each training file, and how it was read
NO_ROWS = Part(np.empty((0, 0)), None)


class TableData(LightningDataModule):
    """Rows from files, from memory, or generated. With several devices, each rank keeps only its shard.

    Parameters
    ----------
    train
        A CSV or Parquet file, or a list of them; `(X, y)`, `(X, y, weights)`, a Dataset or a DataLoader; a bundled
        table: "breast_cancer", "diabetes", "digits", "iris" or "wine"; or a generated one: "friedman", "spheres" or
        "synthetic".
    validation, test
        A share of the rows of `train` to hold out, such as 0.2; or other rows, in a file or in memory.
    target, weight
        A file's column to predict, and its column of training weights.
    groups
        A file's column, or an array, whose equal values stay together in hold-outs and in a blend's folds.
    stratify
        Whether a share that is held out takes as much of each class.
    ignore, categorical
        A file's columns to leave out, and to read as categories.
    read_options
        How the files are written, where they do not show it.
    n_rows, n_features
        The size of a generated table, held-out rows included. By default 10,000 rows.
    sharded
        Whether each rank passes rows of its own, rather than the same table as the others.
    seed
        Seeds the hold-out and a generated table.

    Examples
    --------
    >>> data = TableData("wine", validation=0.25)
    >>> data.setup()
    >>> data.parts["train"].X.shape, data.parts["validation"].X.shape
    ((134, 13), (44, 13))
    """

    wording: Callable[[str, Any], str] | None = None  # how advice names an option, if not as an argument
    stratify = False  # these two have defaults for the pickles from before them
    file_features: Sequence[str] = ()  # after `setup`, the names of the features, if they come from a file

    def __init__(
        self,
        train: Any,
        *,
        validation: Any = None,
        test: Any = None,
        target: str | int | None = None,
        weight: str | int | None = None,
        groups: Any = None,
        stratify: bool = False,
        ignore: str | int | Sequence[str | int] = (),
        categorical: str | int | Sequence[str | int] = (),
        read_options: ReadOptions | None = None,
        n_rows: int | None = None,
        n_features: int | None = None,
        sharded: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.train = train
        self.validation = validation
        self.test = test
        self.groups = groups
        self.target = target
        self.weight = weight
        self.read_options = read_options
        self.ignore = _names(ignore)
        self.categorical = _names(categorical)
        self.n_rows = n_rows
        self.n_features = n_features
        self.sharded = sharded
        self.seed = seed
        self.stratify = stratify
        self.parts: dict[str, Part] = {}  # after `setup`, this rank's rows of "train", "validation" and "test"
        self._loaded_for: object = None
        self._check()

    def setup(self, stage: str | None = None) -> None:
        """Load this rank's rows, unless they are loaded."""
        trainer = self.trainer
        own_rank = Rank(trainer.global_rank, trainer.world_size) if trainer else Rank()
        estimator = getattr(trainer and trainer.lightning_module, "estimator", None)
        regression = None if estimator is None else is_regressor(estimator)
        if self._loaded_for == (own_rank, regression):
            return
        rank = Rank() if self.sharded else own_rank
        with worded_by(self.wording or as_data_argument):
            found = from_every_rank(trainer, lambda: self._load_training(rank, regression))
            from_every_rank(trainer, lambda: self._load_others(rank, [each for own in found for each in own]))
        self._loaded_for = (own_rank, regression)

    def train_dataloader(self) -> "RepeatLoader":
        n_steps = getattr(self.trainer and self.trainer.lightning_module, "most_steps", 1)
        return RepeatLoader(NO_ROWS, n_steps)  # the fit has its table, and DDP would copy a batch to the GPU each step

    def val_dataloader(self) -> "RepeatLoader":
        # Callbacks act when validation ends, so it runs even if there are no rows to score.
        return RepeatLoader(self.parts.get("validation", NO_ROWS), 1)

    def test_dataloader(self) -> "RepeatLoader":
        if "test" not in self.parts:
            raise ValueError("There are no test rows. Give TableData a share, a file or (X, y) as test.")
        return RepeatLoader(self.parts["test"], 1)

    def predict_dataloader(self) -> "RepeatLoader":
        return self.test_dataloader()

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Any:
        return batch  # the estimator moves the table once, not at every step

    def files(self) -> list[Any]:
        """Return the training files, if the rows are in any."""
        if _is_path(self.train):
            return [] if self.train in (*BUNDLED, *GENERATED) else [self.train]
        return list(self.train) if isinstance(self.train, list | tuple) and all(map(_is_path, self.train)) else []

    def _others(self) -> dict[str, Any]:
        return {name: given for name in ("validation", "test") if (given := getattr(self, name)) is not None}

    def _check(self) -> None:
        if not (_is_path(self.train) or self.files() or _is_in_memory(self.train)):
            raise TypeError("train must be a table's name, a file, a list of files, (X, y), a Dataset or a DataLoader.")
        for name, given in self._others().items():
            if _is_path(given) and not self.files():
                raise ValueError(f"{name} is the file '{given}', which needs train to be a file too.")
            if not (_is_path(given) or _is_in_memory(given) or (isinstance(given, float) and 0 < given < 1)):
                raise ValueError(f"{name} must be a share between 0 and 1, a file or (X, y), not {given!r:.60}.")
        is_generated = isinstance(self.train, str) and self.train in GENERATED
        for names, apply, kind in (
            (("target", "weight", "ignore", "categorical", "read_options"), self.files(), "a file"),
            (("n_rows", "n_features"), is_generated, "a generated table"),
            (("stratify",), not is_generated and self.groups is None, "not generated, and has no groups"),
            (("groups", "sharded"), self.files() or _is_in_memory(self.train), "a file or rows in memory"),
        ):
            for name, value in ((name, getattr(self, name)) for name in names):
                if not apply and value is not None and value is not False and not (type(value) is tuple and not value):
                    raise ValueError(f"{name} applies only when train is {kind}. Leave it out.")
        if not isinstance(self.seed, int | np.integer) or not 0 <= self.seed < 2**32:
            raise ValueError(f"seed must be a whole number from 0 to {2**32 - 1:,}, not {self.seed!r}.")
        if self.n_rows is not None and whole_number("n_rows", self.n_rows) and self.n_rows > MAX_ROWS:
            raise ValueError(f"n_rows is {self.n_rows:,}; the limit is {MAX_ROWS:,}.")
        if self.n_features is not None:
            whole_number("n_features", self.n_features, GENERATED[self.train][2])

    def _load_training(self, rank: Rank, regression: bool | None) -> ColumnsByFile:
        """Load `train` and what is held out of it. Return the columns of the files that were read."""
        held_out = {name: given for name, given in self._others().items() if isinstance(given, float)}
        if files := self.files():
            return self._load_files(files, held_out, rank, regression)
        if not isinstance(self.train, str):
            self.parts = split(in_memory("train", self.train, self.groups), held_out, self.seed, rank, self.stratify)
        elif self.train in BUNDLED:
            self.parts = split(bundled(self.train), held_out, self.seed, rank, self.stratify)
        else:
            self.parts = generated(self.train, self.n_rows, self.n_features, held_out, self.seed, rank)
        return []

    def _load_files(
        self, files: list[Any], held_out: dict[str, float], rank: Rank, regression: bool | None
    ) -> ColumnsByFile:
        if len(files) >= rank.n_ranks:  # whole files are dealt out
            files = rank.shard(files)
            rank = Rank()
        elif len(files) > 1:
            raise ValueError(f"{len(files)} files cannot be dealt to {rank.n_ranks} ranks. Give one, or one for each.")
        pieces = []
        columns = []
        for path in files:
            whole, found = self._read(path, regression)
            pieces.append(split(whole, held_out, self.seed, rank, self.stratify))
            columns.append((path, found))
        self.parts = {name: concat([piece[name] for piece in pieces]) for name in pieces[0]}
        return columns

    def _read(self, path: Any, regression: bool | None) -> tuple[Part, ModelColumns]:
        if not os.path.exists(path):
            known = listing([*BUNDLED, *GENERATED])
            raise FileNotFoundError(f"There is no file '{path}'. The tables that need no file are {known}.")
        groups = _names(self.groups)
        weight = None if self.weight is None else str(self.weight)
        roles: dict[str, Any] = {"ignore": self.ignore + groups, "categorical": self.categorical, "weight": weight}
        table = read_training_table(path, self.target, self.read_options, regression=regression, **roles)
        grouping = table.file.read({groups[0]: Kind.TEXT}).iloc[:, 0] if groups else None
        return Part(table.X, table.y, table.weights, grouping), table.columns()

    def _load_others(self, rank: Rank, columns: ColumnsByFile) -> None:
        _check_same_columns(columns)
        self.file_features = [*columns[0][1].features] if columns else []
        for name, given in self._others().items():
            if _is_path(given):
                X, y, _ = _merge_columns(columns).read_labelled(given, self.read_options)
                self.parts[name] = rank.shard_part(Part(X, y))
            elif not isinstance(given, float):
                self.parts[name] = rank.shard_part(in_memory(name, given))


@dataclass(frozen=True)
class RepeatLoader:
    """A loader whose every batch is the whole of `part`."""

    part: Part
    n_steps: int

    def __len__(self) -> int:
        return self.n_steps

    def __iter__(self) -> Iterator[Part]:
        return repeat(self.part, self.n_steps)

    # Lightning asks for these before it calls a loader resumable. Its own count of the steps is all the state there is.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


def as_data_argument(name: str, value: Any = None) -> str:
    """Write one of the reader's options as TableData takes it."""
    if name == "regression":  # which the estimator decides
        return "a regressor" if value else "a classifier"
    return as_argument(f"read_options.{name}" if hasattr(ReadOptions, name) else name, value)


def _names(given: Any) -> tuple[str, ...]:
    return () if given is None else (str(given),) if isinstance(given, str | int) else tuple(map(str, given))


def _is_path(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def _is_in_memory(given: Any) -> bool:
    is_pair = isinstance(given, tuple | list) and len(given) in (2, 3) and not any(map(_is_path, given))
    return is_pair or isinstance(given, Dataset | DataLoader)


def _check_same_columns(columns: ColumnsByFile) -> None:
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
                    f"file, or name the column in {option('categorical')}."
                )


def _merge_columns(columns: ColumnsByFile) -> ModelColumns:
    """Return the first file's columns, with the categories and classes of all."""

    def union(found: list[Any]) -> Any:
        return np.concatenate(found) if isinstance(found[0], np.ndarray) else found[0]

    every = [each for _, each in columns]
    features = {name: union([each.features[name] for each in every]) for name in every[0].features}
    return replace(every[0], features=features, classes=union([each.classes for each in every]))


def _kinds(columns: ModelColumns) -> dict[Any, Kind]:
    kinds: dict[Any, Kind] = {
        name: Kind.TEXT if isinstance(reading, np.ndarray) else reading for name, reading in columns.features.items()
    }
    is_text = columns.classes is not None and isinstance(columns.classes[0], str)
    return {**kinds, columns.target: Kind.TEXT if is_text else Kind.NUMBER}
