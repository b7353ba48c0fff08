"""The folder of a run: what goes into it, when, and what may never be overwritten.

Each file is replaced in one step, so a kill or a full disk leaves its earlier version whole. The empty file
"unfinished" is there until the model is saved, and tells `compare` to leave the run out.
"""

import pickle
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint

from torch_boost.cli.experiment.curves import plot_curves
from torch_boost.cli.experiment.files import (
    CHECKPOINT,
    CONFIG,
    CURVES,
    EARLIER_ROWS_NOTE,
    FOLDS,
    METRICS,
    MODEL,
    PICKLED_MODEL,
    UNFINISHED,
    check_folder,
    has_config,
    has_model,
    is_free,
    is_scratch,
)
from torch_boost.cli.experiment.folds import FoldResult, fold_table, with_mean_curves
from torch_boost.cli.model.build import resolve
from torch_boost.cli.model.description import flatten
from torch_boost.estimators.base import record_file
from torch_boost.io.atomic import replacing
from torch_boost.lightning import EnsembleModule
from torch_boost.lightning.checkpoint import FREE_TO_CHANGE, is_storable
from torch_boost.lightning.metrics import model_size

WORK_PER_SAVE = 10  # a large model is saved less often, so that saving takes at most about a tenth of the time


class RunFolder(Checkpoint):
    """Writes the config as training starts, and a checkpoint and the metrics after a validation, every few seconds.

    From its first change until the model is saved, the folder is marked as unfinished.
    """

    def __init__(self, path: Path, config: str, seconds_between_saves: float) -> None:
        self.path = path
        self._config = config
        self._seconds_between_saves = seconds_between_saves
        self._next_save = 0.0
        self._is_new = not has_config(path)
        self._had_config_file = (path / CONFIG).exists()
        self._owns_folder = False
        self._wrote_config = False

    def check(self, resume: bool) -> None:
        """Accept only an empty folder or, with `resume`, one that holds a run of the same data and model."""
        path = self.path
        check_folder(path, "run", resume, holds_one=not self._is_new, is_empty=is_free(path))
        if self._is_new:
            return
        self._check_same_config()
        if not self.checkpoint() and has_model(path):
            raise ValueError(f"The run in {path} has a model, but no {CHECKPOINT} to resume. Name another folder.")

    def checkpoint(self) -> Path | None:
        path = self.path / CHECKPOINT
        return path if path.is_file() else None

    @contextmanager
    def starting(self, trainer: Trainer) -> Iterator[None]:
        """Mark a new folder before a logger writes into it. If the run fails without results, leave it free again."""
        if not (self._is_new and trainer.is_global_zero):
            yield
            return

        self.path.mkdir(parents=True, exist_ok=True)
        (self.path / UNFINISHED).touch()
        try:
            yield
        except Exception:
            if self._owns_folder and not self.checkpoint():
                (self.path / CONFIG).unlink()
            if [path.name for path in self.path.iterdir()] == [UNFINISHED]:
                (self.path / UNFINISHED).unlink()
            raise

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        if self._is_new and trainer.is_global_zero:  # a resumed run changes nothing until it has progress to save
            (self.path / CONFIG).touch(exist_ok=self._had_config_file)  # of two runs that start at once, one fails here
            self._owns_folder = True
            self._write_config(module)

    def on_train_batch_end(self, trainer: Trainer, module: Any, *batch: Any) -> None:
        if not trainer.enable_validation:
            self._save_if_due(trainer, module)

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        # Lightning skips a step's validation when it resumes from just before it, which would change early stopping.
        if not trainer.sanity_checking:
            self._save_if_due(trainer, module)

    def save_progress(self, trainer: Trainer, module: EnsembleModule) -> None:
        """Write the checkpoint and the metrics. Every rank must call this."""
        if not trainer.is_global_zero:
            trainer.save_checkpoint(self.path / CHECKPOINT, weights_only=False)  # which only rank 0 writes
            return

        if not self._wrote_config:
            self._write_config(module)
        # Lightning's own writing is atomic only if the temporary folder is on the same disk.
        with replacing(self.path / CHECKPOINT) as scratch:
            trainer.save_checkpoint(scratch, weights_only=False)
        self._write_table(METRICS, module.history())

    def save_results(self, module: EnsembleModule, folds: list[FoldResult]) -> Path:
        """Write the model, the curves and the scores of any `folds`, and return where the model is."""
        estimator = module.estimator
        history = module.history()
        if folds:
            history = with_mean_curves(history, model_size(estimator), folds)
            self._write_table(FOLDS, fold_table(folds))
            self._write_table(METRICS, history)

        data = module.trainer.datamodule  # type: ignore[attr-defined]
        if data.file_features:
            record_file(estimator, data.file_features, data.file_options)

        if is_storable(estimator):
            model_path = self.path / MODEL
            estimator.save(model_path)
        else:
            model_path = self.path / PICKLED_MODEL
            with replacing(model_path) as scratch:
                scratch.write_bytes(pickle.dumps(estimator))

        with replacing(self.path / CURVES) as scratch:
            plot_curves(history, estimator).savefig(scratch, dpi=120)

        for leftover in filter(is_scratch, self.path.iterdir()):
            shutil.rmtree(leftover, ignore_errors=True)
        (self.path / UNFINISHED).unlink(missing_ok=True)
        return model_path

    def _write_table(self, name: str, table: pd.DataFrame) -> None:
        with replacing(self.path / name) as scratch:
            table.to_csv(scratch, index=False)

    def _write_config(self, module: EnsembleModule) -> None:
        (self.path / UNFINISHED).touch()
        note = EARLIER_ROWS_NOTE if module.began_in_earlier_release else ""
        with replacing(self.path / CONFIG) as scratch:
            scratch.write_text(note + self._config, encoding="utf-8")
        self._wrote_config = True

    def _check_same_config(self) -> None:
        config_path = self.path / CONFIG
        saved = yaml.safe_load(config_path.read_text(encoding="utf-8"))
        if not isinstance(saved, dict) or not all(isinstance(saved.get(key), dict) for key in ("data", "model")):
            raise ValueError(f"{config_path} is not the config of a run. Name a new or empty folder.")

        before = _fixed_settings(saved)
        after = _fixed_settings(yaml.safe_load(self._config))
        for key in after | before:
            if key.startswith("data.") and key not in before:  # the release that began the run had no such key
                continue
            old = before.get(key)
            new = after.get(key)
            if old != new and repr(old) != repr(new):  # NaN differs from itself, but is written alike
                raise ValueError(
                    f"The run in {self.path} has {key}: {old!r}, not {new!r}. Resume it with {config_path} as the "
                    "config, or name another folder."
                )

    def _save_if_due(self, trainer: Trainer, module: EnsembleModule) -> None:
        if trainer.should_stop:  # a run that is ending is saved once it has ended
            return
        start = time.monotonic()
        is_due_on_any_rank = trainer.strategy.reduce_boolean_decision(start >= self._next_save, all=False)
        if is_due_on_any_rank:
            self.save_progress(trainer, module)
            seconds_to_save = time.monotonic() - start
            self._next_save = start + max(self._seconds_between_saves, WORK_PER_SAVE * seconds_to_save)


def _fixed_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Return the values that a resumed run must keep. Arguments that a later release adds get their defaults."""
    settings = {f"data.{name}": value for name, value in config["data"].items()}
    settings.pop("data.stratify", None)  # whose default has changed; the checkpoint knows whether the rows have
    for key, value in flatten(resolve(config["model"])).items():
        if key != "model.n_estimators" and key.rpartition(".")[2] not in FREE_TO_CHANGE:
            settings[key] = value
    return settings
