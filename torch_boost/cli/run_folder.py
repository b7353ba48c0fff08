"""The folder of a run: what goes into it, when, and what may never be overwritten."""

import pickle
import time
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint
from sklearn.base import is_regressor

from torch_boost.analysis.measures import LOSS_MEASURES
from torch_boost.cli.run_files import CHECKPOINT, CONFIG, CURVES, METRICS, MODEL, PICKLED_MODEL, check_folder, has_model
from torch_boost.cli.run_model import flatten, resolve
from torch_boost.estimators.base import record_file
from torch_boost.io.atomic import replacing
from torch_boost.lightning import EnsembleModule
from torch_boost.lightning.checkpoint import FREE_TO_CHANGE, is_storable

WORK_PER_SAVE = 10  # a large model is saved less often, so that saving takes at most about a tenth of the time


class RunFolder(Checkpoint):
    """Writes the config as training starts, and a checkpoint and the metrics after a validation, every few seconds."""

    def __init__(self, path: Path, config: str, seconds: float) -> None:
        self.path = path
        self._config = config
        self._seconds = seconds
        self._due = 0.0
        self._is_new = not (path / CONFIG).exists()

    def check(self, resume: bool) -> None:
        """Refuse a folder that holds anything but, if it is to be resumed, a run of the same data and model."""
        path = self.path
        check_folder(path, "run", resume, holds_one=not self._is_new, is_empty=not any(path.glob("*")))
        if self._is_new:
            return
        earlier = yaml.safe_load((path / CONFIG).read_text(encoding="utf-8"))
        now = yaml.safe_load(self._config)
        if not isinstance(earlier, dict) or not all(isinstance(earlier.get(key), dict) for key in ("data", "model")):
            raise ValueError(f"{path / CONFIG} is not the config of a run. Name a new or empty folder.")
        before = _fixed_keys(earlier)
        after = _fixed_keys(now)
        for name in {**after, **before}:
            was = before.get(name, after.get(name) if name.startswith("data.") else None)
            value = after.get(name)
            if was != value and repr(was) != repr(value):  # NaN is only written like itself
                raise ValueError(
                    f"The run in {path} has {name}: {was!r}, not {value!r}. Resume it with {path / CONFIG} as the "
                    "config, or name another folder."
                )
        if not self.checkpoint() and has_model(path):
            raise ValueError(f"The run in {path} has a model, but no {CHECKPOINT} to resume. Name another folder.")

    def checkpoint(self) -> Path | None:
        return self.path / CHECKPOINT if (self.path / CHECKPOINT).is_file() else None

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        if trainer.is_global_zero:
            self.path.mkdir(parents=True, exist_ok=True)
            (self.path / CONFIG).touch(exist_ok=not self._is_new)  # of two runs that start at once, one fails here
            with replacing(self.path / CONFIG) as scratch:
                scratch.write_text(self._config, encoding="utf-8")
            self._wrote_config = True

    def on_train_batch_end(self, trainer: Trainer, module: Any, *batch: Any) -> None:
        if not trainer.enable_validation:
            self._save_if_due(trainer, module)

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        # Lightning skips a step's validation when it resumes from just before it, which would change early stopping.
        if not trainer.sanity_checking:
            self._save_if_due(trainer, module)

    def on_exception(self, trainer: Trainer, module: Any, error: BaseException) -> None:
        """Leave a folder that has no results empty again, so that the mended config can use it."""
        if isinstance(error, Exception) and self._is_new and hasattr(self, "_wrote_config") and not self.checkpoint():
            (self.path / CONFIG).unlink()

    def save_progress(self, trainer: Trainer, module: EnsembleModule) -> None:
        """Write the checkpoint and the metrics. Every rank must call this."""
        if not trainer.is_global_zero:
            return trainer.save_checkpoint(self.path / CHECKPOINT, weights_only=False)  # which only rank 0 writes
        # Lightning's own writing is atomic only if the temporary folder is on the same disk.
        with replacing(self.path / CHECKPOINT) as scratch:
            trainer.save_checkpoint(scratch, weights_only=False)
        with replacing(self.path / METRICS) as scratch:
            module.history().to_csv(scratch, index=False)

    def save_results(self, module: EnsembleModule) -> Path:
        """Write the model and the curves, and return where the model is."""
        estimator, data = module.estimator, module.trainer.datamodule  # type: ignore[attr-defined]
        if data.file_features:
            record_file(estimator, data.file_features, data.read_options)
        target = self.path / (MODEL if is_storable(estimator) else PICKLED_MODEL)
        if target.name == MODEL:
            estimator.save(target)
        else:
            with replacing(target) as scratch:
                scratch.write_bytes(pickle.dumps(estimator))
        with replacing(self.path / CURVES) as scratch:
            _curves(module.history(), estimator).savefig(scratch, dpi=120)
        return target

    def _save_if_due(self, trainer: Trainer, module: EnsembleModule) -> None:
        start = time.monotonic()
        # A run that is ending is saved once it has ended.
        if not trainer.should_stop and trainer.strategy.reduce_boolean_decision(start >= self._due, all=False):
            self.save_progress(trainer, module)
            self._due = start + max(self._seconds, WORK_PER_SAVE * (time.monotonic() - start))


def _fixed_keys(config: dict[str, Any]) -> dict[str, Any]:
    """Return the values that a resumed run must keep. Those that a later release adds get their defaults."""
    model = flatten(resolve(config["model"]))
    fixed = {
        key: model[key] for key in model if key != "model.n_estimators" and key.split(".")[-1] not in FREE_TO_CHANGE
    }
    return {f"data.{name}": value for name, value in config["data"].items()} | fixed


def _curves(history: pd.DataFrame, estimator: Any) -> Any:
    from matplotlib.figure import Figure

    errors = "mean squared error" if is_regressor(estimator) else "share of rows predicted wrongly"
    panels: dict[str, tuple[str, ...]] = {errors: ("train_error", "val_error", "test_error")}
    if "val_auc" in history:
        panels["AUC"] = ("train_auc", "val_auc", "test_auc")
    if "train_loss" in history:
        measure = LOSS_MEASURES.get(str(getattr(estimator, "loss", None)))
        title = "total weight U, and each round's error" if "learner_error" in history else "mean loss"
        panels[title] = ("train_loss", f"val_{measure}", f"test_{measure}", "learner_error")
    figure = Figure(figsize=(5.5 * len(panels), 4), layout="constrained")
    figure.suptitle(type(estimator).__name__)
    for axes, (title, names) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        curves = {name: history.set_index("n_estimators")[name].dropna() for name in names if name in history}
        if len(history) == 1 and "train_loss" not in names:  # a model that is fitted in one step has no curve
            axes.bar_label(axes.bar([*curves], [curve.iloc[0] for curve in curves.values()]), fmt="%.4g")
        else:
            for name, curve in curves.items():
                style = {"color": f"C{names.index(name)}", "marker": "o" if len(curve) < 30 else "", "markersize": 4}
                axes.plot(curve.index, curve, label=name, **style)
            axes.locator_params("x", integer=True, min_n_ticks=1)
            axes.set_xlabel("rounds" if "train_loss" in history else "members")
            axes.legend()
        axes.set_ylabel(title)
        if title != "AUC" and min(curve.min() for curve in curves.values()) >= 0:  # a loss may be negative
            axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    return figure
