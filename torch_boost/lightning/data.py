"""The DataModule: one table for training, and optionally others to validate and test on."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, Dataset

from torch_boost.data.limits import MAX_ROWS
from torch_boost.io import Kind, ModelColumns, ReadOptions, read_training_table
from torch_boost.io.names import listing
from torch_boost.learners.checks import whole_number
from torch_boost.lightning import sources
from torch_boost.lightning.files import Columns, advising_keys, check_alike, united
from torch_boost.lightning.parts import Part, Shard, cut, divided, joined
from torch_boost.lightning.ranks import from_every_rank

GENERATED_ROWS = 10_000


class TableData(LightningDataModule):
    """Rows from files, from memory, or generated. With several devices, each rank keeps only its share.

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
        ignore: str | int | Sequence[str | int] = (),
        categorical: str | int | Sequence[str | int] = (),
        read_options: ReadOptions | None = None,
        n_rows: int | None = None,
        n_features: int | None = None,
        sharded: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.train, self.validation, self.test, self.groups = train, validation, test, groups
        self.target, self.weight, self.read_options = target, weight, read_options
        self.ignore, self.categorical = _names(ignore), _names(categorical)
        self.n_rows, self.n_features, self.sharded, self.seed = n_rows, n_features, sharded, seed
        self.parts: dict[str, Part] = {}  # after `setup`, this rank's rows of "train", "validation" and "test"
        self._loaded_for: object = None
        self._check()

    def setup(self, stage: str | None = None) -> None:
        """Load this rank's rows, unless they are loaded."""
        trainer = self.trainer
        ranks = Shard(trainer.global_rank, trainer.world_size) if trainer else Shard()
        regression = getattr(getattr(trainer and trainer.lightning_module, "estimator", None), "_regression", None)
        if self._loaded_for == (ranks, regression):
            return
        share = Shard() if self.sharded else ranks
        found = from_every_rank(trainer, lambda: self._load_training(share, regression))
        from_every_rank(trainer, lambda: self._load_others(share, [each for own in found for each in own]))
        self._loaded_for = (ranks, regression)

    def train_dataloader(self) -> "Steps":
        return Steps(self.parts["train"], getattr(self.trainer and self.trainer.lightning_module, "most_steps", 1))

    def val_dataloader(self) -> "Steps":
        # Callbacks act when validation ends, so it runs even if there are no rows to score.
        return Steps(self.parts.get("validation", Part(np.empty((0, 0)), None)), 1)

    def test_dataloader(self) -> "Steps":
        if "test" not in self.parts:
            raise ValueError("There are no test rows. Give TableData a share, a file or (X, y) as test.")
        return Steps(self.parts["test"], 1)

    def predict_dataloader(self) -> "Steps":
        return self.test_dataloader()

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Any:
        return batch  # the estimator moves the table once, not at every step

    def files(self) -> list[Any]:
        """Return the training files, if the rows are in any."""
        if _is_path(self.train):
            return [] if self.train in (*sources.BUNDLED, *sources.GENERATED) else [self.train]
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
        is_generated = isinstance(self.train, str) and self.train in sources.GENERATED
        for names, apply, kind in (
            (("target", "weight", "ignore", "categorical", "read_options"), self.files(), "a file"),
            (("n_rows", "n_features"), is_generated, "a generated table"),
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
            whole_number("n_features", self.n_features, sources.GENERATED[self.train][2])

    def _load_training(self, share: Shard, regression: bool | None) -> Columns:
        """Load `train` and what is held out of it. Return the columns of the files that were read."""
        held_out = {name: given for name, given in self._others().items() if isinstance(given, float)}
        if files := self.files():
            return self._load_files(files, held_out, share, regression)
        if not isinstance(self.train, str):
            self.parts = divided(sources.in_memory("train", self.train, self.groups), held_out, self.seed, share)
        elif self.train in sources.BUNDLED:
            self.parts = divided(sources.bundled(self.train), held_out, self.seed, share)
        else:
            n_rows = self.n_rows or GENERATED_ROWS
            runs = {
                name: run[(own := share.of(len(run))).start : own.stop] for name, run in cut(n_rows, held_out).items()
            }
            self.parts = sources.generated(self.train, n_rows, self.n_features, self.seed, runs)
        return []

    def _load_files(
        self, files: list[Any], held_out: dict[str, float], share: Shard, regression: bool | None
    ) -> Columns:
        if len(files) >= share.n_ranks:  # whole files are dealt out
            files, share = [files[place] for place in share.of(len(files))], Shard()
        elif len(files) > 1:
            raise ValueError(f"{len(files)} files cannot be dealt to {share.n_ranks} ranks. Give one, or one for each.")
        pieces, columns = [], []
        for path in files:
            whole, found = self._read(path, regression)
            pieces.append(divided(whole, held_out, self.seed, share))
            columns.append((path, found))
        check_alike(columns)
        self.parts = {name: joined([piece[name] for piece in pieces]) for name in pieces[0]}
        return columns

    def _read(self, path: Any, regression: bool | None) -> tuple[Part, ModelColumns]:
        if not os.path.exists(path):
            known = listing([*sources.BUNDLED, *sources.GENERATED])
            raise FileNotFoundError(f"There is no file '{path}'. The tables that need no file are {known}.")
        groups, weight = _names(self.groups), None if self.weight is None else str(self.weight)
        roles: dict[str, Any] = {"ignore": self.ignore + groups, "categorical": self.categorical, "weight": weight}
        with advising_keys():
            table = read_training_table(path, self.target, self.read_options, regression=regression, **roles)
        grouping = table.file.read({groups[0]: Kind.TEXT}).iloc[:, 0] if groups else None
        return Part(table.X, table.y, table.weights, grouping), table.columns()

    def _load_others(self, share: Shard, columns: Columns) -> None:
        check_alike(columns)  # those of other ranks too
        for name, given in self._others().items():
            if _is_path(given):
                with advising_keys():
                    self.parts[name] = share.of_part(Part(*united(columns).read_labelled(given, self.read_options)))
            elif not isinstance(given, float):
                self.parts[name] = share.of_part(sources.in_memory(name, given))


@dataclass(frozen=True)
class Steps:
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


def _names(given: Any) -> tuple[str, ...]:
    return () if given is None else (str(given),) if isinstance(given, str | int) else tuple(map(str, given))


def _is_path(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def _is_in_memory(given: Any) -> bool:
    is_pair = isinstance(given, tuple | list) and len(given) in (2, 3) and not any(map(_is_path, given))
    return is_pair or isinstance(given, Dataset | DataLoader)
