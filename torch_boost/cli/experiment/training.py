"""Running a config from its start, or from its checkpoint, to a folder of results.

Unlike a plain `Trainer`, a run takes one device by default, and has no logger beside metrics.csv. It validates bagging
after every step. A checkpoint is written after a validation. The trainer's `max_steps` and `max_time` also count the
work before a resume. Early stopping keeps the rounds of a finished run that is lengthened.

With folds, the saved model is fitted first. Each fold has the trainer's limits to itself, and resumes from its own
checkpoint. A callback cannot monitor a `cv_` metric.
"""

import argparse
import logging
import pickle
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Callback, ProgressBar
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.exceptions import SIGTERMException

from torch_boost.cli.experiment.config import read_config
from torch_boost.cli.experiment.files import MODEL, PICKLED_MODEL
from torch_boost.cli.experiment.folder import RunFolder
from torch_boost.cli.experiment.folds import FoldResult, mean_scores
from torch_boost.cli.experiment.setup import Experiment
from torch_boost.data.user_warnings import warn
from torch_boost.estimators.base import is_fitted
from torch_boost.estimators.runtime import progress
from torch_boost.lightning.checkpoint import is_storable, read_progress
from torch_boost.lightning.metrics import model_size
from torch_boost.lightning.progress import Progress
from torch_boost.lightning.ranks import check_ranks


def run_experiment(args: argparse.Namespace) -> None:
    with quiet_lightning():
        experiment = Experiment(read_config(args.config), args.config, args.overrides)
        if args.dry_run:
            print(experiment.dump(), end="")
            return
        scores = train_and_save(experiment, args.out, args.resume)
    if experiment.model.trainer.is_global_zero:
        _print_scores(experiment.model.estimator, scores)


def _print_scores(estimator: Any, scores: dict[str, float]) -> None:
    if hasattr(estimator, "n_estimators"):
        print(f"n_estimators: {model_size(estimator)}")
    for name, value in scores.items():
        print(f"{name}: {value:.6g}")
    if hasattr(estimator, "oob_score_"):
        print(f"oob_score: {estimator.oob_score_:.6g}")


def train_and_save(
    experiment: Experiment, out: Path, resume: bool, callbacks: Sequence[Callback] = ()
) -> dict[str, float]:
    """Train, with further `callbacks` beside the config's, fill the folder `out`, and return the final scores.

    Any folds come after the model's own fit, which has by then checked the folder, the config and the rows.
    """
    folder = RunFolder(out, experiment.dump(), experiment.config.checkpoint_seconds)
    scores = _train(experiment, folder, resume, callbacks)

    data = experiment.datamodule
    folds = []
    if data.cv is not None and data.fold is None:
        folds = [_run_fold(experiment.for_fold(fold), out / f"fold-{fold}", resume) for fold in range(1, data.cv + 1)]
        scores |= mean_scores(folds)

    if experiment.model.trainer.is_global_zero:
        print(f"Saved {folder.save_results(experiment.model, folds)}", file=sys.stderr)
    return scores


def _run_fold(experiment: Experiment, out: Path, resume: bool) -> FoldResult:
    data = experiment.datamodule
    module = experiment.model
    rank_zero_only(print)(f"Fold {data.fold} of {data.cv}", file=sys.stderr)

    folder = RunFolder(out, experiment.dump(), experiment.config.checkpoint_seconds)
    _train(experiment, folder, resume, callbacks=())
    if module.trainer.is_global_zero:
        folder.save_results(module, folds=[])
    return FoldResult(
        n_rows=data.totals.n_rows("fold"),
        checksum=data.totals.label_checksum("fold"),
        size=model_size(module.estimator),
        history=module.history(),
    )


def _train(experiment: Experiment, folder: RunFolder, resume: bool, callbacks: Sequence[Callback]) -> dict[str, float]:
    """Fit the model, write its last checkpoint, and return its scores."""
    trainer = _make_trainer(experiment, folder, callbacks)
    module = experiment.model
    check_ranks(module.estimator, trainer.world_size)
    if trainer.is_global_zero:
        folder.check(resume)
        if not is_storable(module.estimator):
            warn(
                f"A network of your own or a third-party estimator cannot be stored as tensors, so this run writes "
                f"{PICKLED_MODEL}, not {MODEL}. Loading that, or the checkpoint, runs code."
            )

    with folder.starting(trainer):
        _fit(trainer, experiment, folder.checkpoint() if resume else None)
        if not is_fitted(module.estimator):
            raise ValueError("The trainer's limits left no step to take. Raise max_steps, max_time or max_epochs.")

    scores: dict[str, float] = {}
    try:
        for part in experiment.datamodule.parts:
            scores |= module.evaluate(part)
    finally:  # a scorer that fails must not cost the fit
        folder.save_progress(trainer, module)
    return scores


class _Bar(Callback):
    """The bar that `fit` shows. Lightning's own counts steps, of which bagging takes fewer than it has members."""

    def __init__(self) -> None:
        self._bar = ExitStack()
        self._n_shown = 0

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        if module.fitting is not None:
            training = module.fitting.training
            verbose = trainer.is_global_zero and module.estimator.verbose
            self._tick = self._bar.enter_context(progress(verbose, training.total, training.unit))

    def on_train_batch_end(self, trainer: Trainer, module: Any, *batch: Any) -> None:
        self._tick(module.fitting.n_done - self._n_shown)
        self._n_shown = module.fitting.n_done

    def on_train_end(self, *context: Any) -> None:
        self._bar.close()

    def on_exception(self, *context: Any) -> None:
        self._bar.close()


def _make_trainer(experiment: Experiment, folder: RunFolder, further: Sequence[Callback]) -> Trainer:
    """Return the config's trainer, with the run's callbacks and our defaults for what the config leaves open."""
    section = experiment.config_init.trainer
    callbacks = section.callbacks or []
    if not isinstance(callbacks, list):
        callbacks = [callbacks]

    settings: dict[str, Any] = {
        "callbacks": [*callbacks, *further, folder],
        "default_root_dir": section.default_root_dir or folder.path,
    }
    if section.val_check_interval is None:
        settings["val_check_interval"] = experiment.validation_interval()
    has_own_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    if section.enable_progress_bar is None and not has_own_bar:
        settings["callbacks"].append(_Bar())
        settings["enable_progress_bar"] = False
    return experiment.instantiate_trainer(**settings)


def _fit(trainer: Trainer, experiment: Experiment, checkpoint: Path | None) -> None:
    weights_only = is_storable(experiment.model.estimator)
    if checkpoint and trainer.is_global_zero:
        saved_progress(checkpoint, experiment)  # for a clear error if it is damaged
        print(f"Resuming from {checkpoint}", file=sys.stderr)

    sigint_handler = signal.getsignal(signal.SIGINT)
    try:
        with redirect_stdout(sys.stderr):  # where Lightning's progress bars belong
            trainer.fit(experiment.model, experiment.datamodule, ckpt_path=checkpoint, weights_only=weights_only)
    except SystemExit as stop:  # Lightning exits with 0 on SIGTERM, and with 1 on Ctrl-C, which it then ignores
        signal.signal(signal.SIGINT, sigint_handler)
        print("The run is not complete. Pass --resume to continue it.", file=sys.stderr)
        if isinstance(stop, SIGTERMException):
            raise SystemExit(128 + signal.SIGTERM) from None
        raise KeyboardInterrupt from None
    except RuntimeError as error:
        if str(error).startswith("Early stopping conditioned on metric"):  # a mistyped monitor has no type of its own
            raise ValueError(str(error)) from error
        raise


def saved_progress(checkpoint: Path, experiment: Experiment) -> Progress:
    """Return what the checkpoint of an experiment records of its run."""
    try:
        return read_progress(checkpoint, weights_only=is_storable(experiment.model.estimator))
    except (EOFError, KeyError, OSError, RuntimeError, pickle.UnpicklingError) as error:
        raise ValueError(
            f"{checkpoint} is damaged, or is another model's. Name another folder to start anew."
        ) from error


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Suppress Lightning's tips, which are about gradient descent, and report its refusals as ours."""
    with warnings.catch_warnings(), ExitStack() as undo:
        for category in (PossibleUserWarning, DeprecationWarning, FutureWarning):
            warnings.simplefilter("ignore", category)
        for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric")):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        try:
            yield
        except MisconfigurationException as error:
            raise ValueError(f"trainer: {error}") from error
