"""The DataModule: one table for training, and optionally others to validate and test on."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

import numpy as np
from lightning.pytorch import LightningDataModule
from sklearn.base import is_regressor
from torch.utils.data import DataLoader, Dataset

from torch_boost import compat
from torch_boost.data.limits import MAX_ROWS
from torch_boost.io import ReadOptions
from torch_boost.io.options import as_argument, worded_by
from torch_boost.learners.checks import whole_number
from torch_boost.lightning.files import FileColumns, FileReader, check_same_columns
from torch_boost.lightning.parts import Part, Rank, concat, in_memory
from torch_boost.lightning.ranks import from_every_rank
from torch_boost.lightning.split import split
from torch_boost.lightning.tables import BUNDLED, GENERATED, bundled, generated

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
        A fraction of the rows of `train` to hold out, such as 0.2; or other rows, in a file or in memory.
    target, weight
        A file's column to predict, and its column of training weights.
    groups
        A file's column, or an array, whose equal values stay together in hold-outs and in a blend's folds.
    stratify
        Whether a fraction that is held out takes as much of each class.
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
        self.target = target
        self.weight = weight
        self.groups = groups
        self.stratify = stratify
        self.ignore = _names(ignore)
        self.categorical = _names(categorical)
        self.read_options = read_options
        self.n_rows = n_rows
        self.n_features = n_features
        self.sharded = sharded
        self.seed = seed
        self._check_sources()
        self._check_arguments()

        self.wording: Callable[[str, Any], str] | None = None  # how advice names an option, if not as an argument
        self.parts: dict[str, Part] = {}  # after `setup`, this rank's rows of "train", "validation" and "test"
        self.file_features: Sequence[str] = ()  # after `setup`, the names of the features, if they come from a file
        self._loaded_for: object = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(compat.table_data_attributes(TableData, state))

    def setup(self, stage: str | None = None) -> None:
        """Load this rank's rows, unless they are loaded."""
        trainer = self.trainer
        process = Rank(trainer.global_rank, trainer.world_size) if trainer else Rank()
        estimator = self._of_module("estimator", None)
        regression = None if estimator is None else is_regressor(estimator)
        if self._loaded_for == (process, regression):
            return

        rank = Rank() if self.sharded else process
        with worded_by(self.wording or as_data_argument):
            files_by_rank = from_every_rank(trainer, lambda: self._load_training(rank, regression))
            training_files = list(chain.from_iterable(files_by_rank))
            from_every_rank(trainer, lambda: self._load_separate_parts(rank, training_files))
        self._loaded_for = (process, regression)

    def train_dataloader(self) -> "RepeatLoader":
        # The fit has its table, and DDP would copy a batch to the GPU at each step.
        return RepeatLoader(NO_ROWS, self._of_module("most_steps", 1))

    def val_dataloader(self) -> "RepeatLoader":
        # Callbacks act when validation ends, so it runs even if there are no rows to score.
        return RepeatLoader(self.parts.get("validation", NO_ROWS), 1)

    def test_dataloader(self) -> "RepeatLoader":
        if "test" not in self.parts:
            raise ValueError("There are no test rows. Give TableData a fraction, a file or (X, y) as test.")
        return RepeatLoader(self.parts["test"], 1)

    def predict_dataloader(self) -> "RepeatLoader":
        return self.test_dataloader()

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Any:
        return batch  # the estimator moves the table once, not at every step

    def files(self) -> list[Any]:
        """Return the training files, if the rows are in any."""
        train = self.train
        if _is_path(train) and train not in (*BUNDLED, *GENERATED):
            return [train]
        if isinstance(train, list | tuple) and all(map(_is_path, train)):
            return list(train)
        return []

    def fractions(self) -> dict[str, float]:
        """Return the parts that are held out of `train`, each with its fraction."""
        return {name: source for name, source in self._held_out().items() if isinstance(source, float)}

    def _held_out(self) -> dict[str, Any]:
        sources = {"validation": self.validation, "test": self.test}
        return {name: source for name, source in sources.items() if source is not None}

    def _is_generated(self) -> bool:
        return isinstance(self.train, str) and self.train in GENERATED

    def _of_module(self, name: str, default: Any) -> Any:
        """Return an attribute of the module that trains on this data."""
        if self.trainer is None:
            return default
        return getattr(self.trainer.lightning_module, name, default)

    # Checking the arguments

    def _check_sources(self) -> None:
        if not (_is_path(self.train) or self.files() or _is_in_memory(self.train)):
            raise TypeError("train must be a table's name, a file, a list of files, (X, y), a Dataset or a DataLoader.")

        for name, source in self._held_out().items():
            if _is_path(source) and not self.files():
                raise ValueError(f"{name} is the file '{source}', which needs train to be a file too.")
            is_fraction = isinstance(source, float) and 0 < source < 1
            if not (is_fraction or _is_path(source) or _is_in_memory(source)):
                raise ValueError(f"{name} must be a fraction between 0 and 1, a file or (X, y), not {source!r:.60}.")

    def _check_arguments(self) -> None:
        if not self.files():
            self._refuse("target", "weight", "ignore", "categorical", "read_options", unless="a file")
        if not self._is_generated():
            self._refuse("n_rows", "n_features", unless="a generated table")
        if self._is_generated() or self.groups is not None:
            self._refuse("stratify", unless="not generated, and has no groups")
        if not (self.files() or _is_in_memory(self.train)):
            self._refuse("groups", "sharded", unless="a file or rows in memory")

        if not isinstance(self.seed, int | np.integer) or not 0 <= self.seed < 2**32:
            raise ValueError(f"seed must be a whole number from 0 to {2**32 - 1:,}, not {self.seed!r}.")
        if self.n_rows is not None and whole_number("n_rows", self.n_rows) > MAX_ROWS:
            raise ValueError(f"n_rows is {self.n_rows:,}; the limit is {MAX_ROWS:,}.")
        if self.n_features is not None:
            whole_number("n_features", self.n_features, GENERATED[self.train].min_features)

    def _refuse(self, *names: str, unless: str) -> None:
        """Raise if one of these arguments is set."""
        for name in names:
            value = getattr(self, name)
            is_empty = isinstance(value, tuple) and len(value) == 0
            if not (value is None or value is False or is_empty):
                raise ValueError(f"{name} applies only when train is {unless}. Leave it out.")

    # Loading

    def _reader(self) -> FileReader:
        weight = None if self.weight is None else str(self.weight)
        return FileReader(self.target, weight, _names(self.groups), self.ignore, self.categorical, self.read_options)

    def _load_training(self, rank: Rank, regression: bool | None) -> list[FileColumns]:
        """Load `train` and what is held out of it. Return the columns of the files that were read."""
        if self.files():
            return self._load_files(rank, regression)

        if self._is_generated():
            self.parts = generated(self.train, self.n_rows, self.n_features, self.fractions(), self.seed, rank)
        else:
            table = bundled(self.train) if _is_path(self.train) else in_memory("train", self.train, self.groups)
            self.parts = split(table, self.fractions(), self.seed, rank, self.stratify)
        return []

    def _load_files(self, rank: Rank, regression: bool | None) -> list[FileColumns]:
        paths = self.files()
        if len(paths) >= rank.n_ranks:  # whole files are dealt out
            paths = rank.shard(paths)
            rank = Rank()
        elif len(paths) > 1:
            raise ValueError(f"{len(paths)} files cannot be dealt to {rank.n_ranks} ranks. Give one, or one for each.")

        parts_by_file = []
        training_files = []
        for path in paths:
            table, columns = self._reader().read_training(path, regression)
            parts_by_file.append(split(table, self.fractions(), self.seed, rank, self.stratify))
            training_files.append(columns)
        self.parts = {name: concat([parts[name] for parts in parts_by_file]) for name in parts_by_file[0]}
        return training_files

    def _load_separate_parts(self, rank: Rank, training_files: list[FileColumns]) -> None:
        """Load the validation and test rows that are not held out of `train`."""
        check_same_columns(training_files)
        self.file_features = list(training_files[0].columns.features) if training_files else []
        for name, source in self._held_out().items():
            if _is_path(source):
                self.parts[name] = rank.shard_part(self._reader().read_held_out(source, training_files))
            elif _is_in_memory(source):
                self.parts[name] = rank.shard_part(in_memory(name, source))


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


def _names(columns: Any) -> tuple[str, ...]:
    if columns is None:
        return ()
    if isinstance(columns, str | int):
        return (str(columns),)
    return tuple(map(str, columns))


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _is_in_memory(source: Any) -> bool:
    if isinstance(source, tuple | list):
        return len(source) in (2, 3) and not any(map(_is_path, source))
    return isinstance(source, Dataset | DataLoader)
