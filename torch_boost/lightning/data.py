"""The DataModule: one table for training, and optionally others to validate and test on."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any

import numpy as np
from lightning.pytorch import LightningDataModule

from torch_boost import compat
from torch_boost.data.wording import as_argument, worded_by
from torch_boost.io import ReadOptions
from torch_boost.lightning.data_checks import check_arguments
from torch_boost.lightning.files import FileColumns, FileReader, merged_columns, shard_folder
from torch_boost.lightning.parts import Part, Rank, in_memory, is_in_memory, is_path
from torch_boost.lightning.ranks import on_this_rank
from torch_boost.lightning.split import FoldSplitter, HoldOut, Splitter, Task, split_shard, split_whole
from torch_boost.lightning.tables import BUNDLED, GENERATED, bundled, generated, is_generated
from torch_boost.lightning.totals import Totals

NO_ROWS = Part(np.empty((0, 0)), None)


class TableData(LightningDataModule):
    """Rows from files, from memory, or generated. With several devices, each rank keeps only its shard.

    Parameters
    ----------
    train
        A file of a table, a folder of Parquet files, or a list of them; `(X, y)`, `(X, y, weights)`, a Dataset or
        a DataLoader; a bundled table: "breast_cancer", "diabetes", "digits", "iris" or "wine"; or a generated one:
        "friedman", "spheres" or "synthetic".
    validation, test
        A fraction of the rows of `train` to hold out, such as 0.2; or other rows, in a file or in memory. A fraction
        for validation takes the rows that an estimator's `validation_fraction` takes with `seed` as `random_state`.
    validation_shuffle
        False holds out the last rows, for data in time order. The test rows then come after the validation rows.
    cv, fold
        A number of folds, into which all but the test rows are divided, and which of them, from 1, to set aside as the
        part "fold". A fraction for validation is then one of the other rows. In time order, later folds go unused.
    target, weight
        A file's column to predict, and its column of row weights.
    groups
        A file's column, or an array, whose equal values stay together in hold-outs and in folds.
    stratify
        Whether a fraction or a fold takes as much of each class. By default it does so for a classifier.
    ignore, categorical
        A file's columns to leave out, and to read as categories.
    read_options
        How the files are written, where they do not show it.
    n_rows, n_features
        The size of a generated table, held-out rows included. By default 10,000 rows.
    sharded
        Whether each rank passes rows of its own, rather than the same table as the others.
    seed
        Seeds the hold-out, the folds and a generated table.

    Attributes
    ----------
    parts : dict
        After `setup` or `trainer.fit`, the rows that are used, under "train", "validation", "fold" and "test".

    Notes
    -----
    Several files count as one table, in the order of the list. A `validation` file may share no group with the training
    rows. If a held-out file lacks the `weight` column, each of its rows counts once. With files, give the estimator's
    `offset_column` by name, and its other columns too if the reader leaves any out.

    Rows of weight zero are never held out. A `test` fraction is drawn from what validation leaves, so it does not
    change the validation rows; with `cv` it is drawn first. An estimator whose `validation_shuffle` disagrees with the
    data's is refused. Without a trainer, `setup` guesses whether the target holds classes, unless `stratify` says.

    To cross-validate, fit a new module on each of `for_fold(1)` to `for_fold(cv)`; each logs `cv_error` and so on. The
    only row or group of a class always trains. In time order, the rows or groups are cut into `cv` + 1 blocks, and each
    but the first is scored by a fit on those before it. The folds depend only on the rows and `seed`, except that a
    `class_weight` of zero removes a class.

    "synthetic" has 28 features and two noisy classes, and "spheres" has 10 features. "diabetes" and "friedman" are for
    regression. A generated table holds its fractions out of each block of 2^20 rows, and a rank makes only its own
    blocks. A list with at least one file for each rank is dealt out in order. Of anything else, a rank loads the whole.

    Examples
    --------
    >>> data = TableData("wine", validation=0.25)
    >>> data.setup()
    >>> data.parts["train"].X.shape, data.parts["validation"].X.shape
    ((133, 13), (45, 13))
    """

    totals: Totals  # after `setup` under a trainer
    categorical_features: tuple[str, ...] = ()  # after `setup`, the features that `categorical` names
    lost_columns = False  # after `setup`, whether the reader left some of a file's columns out by itself

    def __init__(
        self,
        train: Any,
        *,
        validation: Any = None,
        test: Any = None,
        validation_shuffle: bool = True,
        cv: int | None = None,
        fold: int | None = None,
        target: str | int | None = None,
        weight: str | int | None = None,
        groups: Any = None,
        stratify: bool | None = None,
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
        self.validation_shuffle = validation_shuffle
        self.cv = cv
        self.fold = fold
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
        check_arguments(self)

        self.wording: Callable[[str, Any], str] = as_data_argument  # how advice names an option
        self.parts: dict[str, Part] = {}  # after `setup`, this rank's rows of "train", "validation", "fold" and "test"
        self.file_features: Sequence[str] = ()  # after `setup`, the names of the features, if they come from a file
        self.file_options: ReadOptions | None = None  # after `setup`, with what the training file showed
        self._loaded_for: object = None
        self._loaded: dict[str, Part] = {}  # with `cv`, the parts before a fold and the validation rows are drawn

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(compat.table_data_attributes(TableData, state, as_data_argument))

    def setup(self, stage: str | None = None) -> None:
        """Load this rank's rows, unless they are loaded."""
        trainer = self.trainer
        process = Rank(trainer.global_rank, trainer.world_size) if trainer else Rank()
        task = Task.of(self._of_module("estimator", None))
        earlier_release = self._of_module("began_in_earlier_release", False)

        is_loaded = self._loaded_for == (process, task, earlier_release)
        if not is_loaded:
            with worded_by(self.wording):
                self._loaded = self._load(process, task, self._splitter(task, earlier_release))
            if earlier_release:
                self._loaded = compat.earlier_parts(self._loaded)
            self.parts = {}
            self._loaded_for = (process, task, earlier_release)
        if not self.parts:
            self.parts = self._loaded if self.cv is None else self._parts_of_fold(self.cv, task)

        is_new_call = stage is not None  # of `fit`, `validate` or `test`, between which rows in memory may change
        if trainer and (is_new_call or not is_loaded):
            self.totals = Totals(trainer, self.parts)

    def for_fold(self, fold: int) -> "TableData":
        """Return this data with another `fold`. A table that has been read is not read again."""
        other = copy.copy(self)
        other.fold = fold
        other.parts = {}
        check_arguments(other)
        return other

    def train_dataloader(self) -> "RepeatLoader":
        # The fit has its table, and DDP would copy a batch to the GPU at each step.
        return RepeatLoader(NO_ROWS, self._of_module("most_steps", 1))

    def val_dataloader(self) -> "RepeatLoader":
        self.setup()  # anew, if a checkpoint has since brought an earlier release's draw
        # Callbacks act when validation ends, so it runs even if there are no rows to score.
        return RepeatLoader(self.parts.get("validation", NO_ROWS), 1)

    def test_dataloader(self) -> "RepeatLoader":
        self.setup()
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
        if is_path(train) and train not in (*BUNDLED, *GENERATED):
            return [train]
        if isinstance(train, list | tuple) and all(map(is_path, train)):
            return list(train)
        return []

    def fractions(self) -> dict[str, float]:
        """Return the parts that are held out of `train`, each with its fraction."""
        return {name: source for name, source in self.held_out().items() if isinstance(source, float)}

    def drawn_parts(self) -> list[str]:
        """Return the names of all the parts whose rows are taken out of `train`."""
        return [*self.fractions(), "fold"] if self.fold is not None else list(self.fractions())

    def held_out(self) -> dict[str, Any]:
        """Return "validation" and "test" as they were given, if they were."""
        sources = {"validation": self.validation, "test": self.test}
        return {name: source for name, source in sources.items() if source is not None}

    def _of_module(self, name: str, default: Any) -> Any:
        """Return an attribute of the module that trains on this data."""
        if self.trainer is None:
            return default
        return getattr(self.trainer.lightning_module, name, default)

    # Loading

    def _reader(self) -> FileReader:
        weight = None if self.weight is None else str(self.weight)
        return FileReader(self.target, weight, _names(self.groups), self.ignore, self.categorical, self.read_options)

    def _splitter(self, task: Task, earlier_release: bool) -> Splitter | None:
        fractions = self.fractions()
        if self.cv is not None:
            if earlier_release:
                raise ValueError("This run began without cross-validation. Leave out cv, or start a new run.")
            fractions.pop("validation", None)  # which is drawn last, so that it changes neither test nor the folds
        if not fractions:
            return None
        if not earlier_release:
            return self._hold_out(fractions, task)
        if not self.validation_shuffle:
            raise ValueError("This run held its rows out at random. Leave out validation_shuffle, or start a new run.")
        return compat.EarlierHoldOut(fractions, self.seed, bool(self.stratify))

    def _hold_out(self, fractions: dict[str, float], task: Task) -> HoldOut:
        return HoldOut(fractions, int(self.seed), self.validation_shuffle, self.stratify, task)

    def _parts_of_fold(self, n_folds: int, task: Task) -> dict[str, Part]:
        fractions = self.fractions()
        fractions.pop("test", None)
        splitter = FoldSplitter(n_folds, self.fold, self._hold_out(fractions, task))
        separate = {name: part for name, part in self._loaded.items() if name != "train"}
        return split_shard([self._loaded["train"]], splitter, self.trainer) | separate

    def _load(self, process: Rank, task: Task, splitter: Splitter | None) -> dict[str, Part]:
        trainer = self.trainer
        rank = Rank() if self.sharded else process
        training_files: list[FileColumns] = []

        if is_generated(self.train):
            parts = on_this_rank(
                trainer, lambda: generated(self.train, self.n_rows, self.n_features, self.seed, splitter, rank)
            )
        elif not self.files():
            table = on_this_rank(trainer, self._table_in_memory)
            parts = split_shard([table], splitter, trainer) if self.sharded else split_whole(table, splitter, rank)
        else:
            parts, training_files = self._load_files(rank, task, splitter)

        if training_files:
            columns = merged_columns(training_files)
            self.lost_columns = any(file.lost_columns for file in training_files)
            self.file_features = list(columns.features)
            self.categorical_features = training_files[0].categorical
            self.file_options = columns.completed(self.read_options)
        return parts | on_this_rank(trainer, lambda: self._separate_parts(rank, training_files))

    def _load_files(
        self, rank: Rank, task: Task, splitter: Splitter | None
    ) -> tuple[dict[str, Part], list[FileColumns]]:
        """Return the parts of the training files, and the columns of all ranks' files."""
        paths = on_this_rank(self.trainer, lambda: shard_folder(self.files(), rank.n_ranks))
        has_own_files = len(paths) >= rank.n_ranks
        if has_own_files:
            paths = rank.shard(paths)
        elif len(paths) > 1:
            raise ValueError(f"{len(paths)} files cannot be dealt to {rank.n_ranks} ranks. Give one, or one for each.")

        reader = replace(self._reader(), stream=has_own_files and len(paths) == 1)
        tables, training_files = reader.read_training(paths, task.regression, self.trainer)
        if has_own_files:
            parts = split_shard(tables, splitter, self.trainer)
            held_out = [name for name in parts if name != "train"]
            loaded = on_this_rank(self.trainer, lambda: {name: parts[name].loaded() for name in held_out})
            return parts | loaded, training_files
        return split_whole(tables[0], splitter, rank), training_files

    def _table_in_memory(self) -> Part:
        return bundled(self.train) if is_path(self.train) else in_memory("train", self.train, self.groups)

    def _separate_parts(self, rank: Rank, training_files: list[FileColumns]) -> dict[str, Part]:
        """Return the validation and test rows that are not held out of `train`."""
        parts = {}
        for name, source in self.held_out().items():
            if is_path(source):
                parts[name] = rank.shard_part(self._reader().read_held_out(name, source, training_files))
            elif is_in_memory(source):
                parts[name] = rank.shard_part(in_memory(name, source))
        return parts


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
