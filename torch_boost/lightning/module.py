"""The LightningModule, which runs an estimator's `fit` a step at a time."""

import warnings
from collections.abc import Sequence
from typing import Any

import pandas as pd
import torch
from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.callbacks import EarlyStopping
from torch import Tensor, nn

from torch_boost import compat
from torch_boost.data.checksum import hash_rows
from torch_boost.estimators.base import Estimator, is_fitted
from torch_boost.lightning import checkpoint
from torch_boost.lightning.data import TableData
from torch_boost.lightning.fitting import Fitting
from torch_boost.lightning.metrics import (
    Predictions,
    measure_batches,
    model_size,
    monitored_scorers,
    predict_batch,
    round_records,
    scorer_names,
)
from torch_boost.lightning.ranks import check_ranks, from_every_rank

IN_PROGRESS_BAR = ("train_loss", "val_error")


class EnsembleModule(LightningModule):
    """Fits `estimator`, in place, to the model that its own `fit` gives.

    A step is a boosting round or a chunk of bagged members; any other estimator is one step. The run is one epoch.

    Parameters
    ----------
    estimator
        Any estimator of this package. `load_from_checkpoint` takes it from the checkpoint.
    log_train_error
        Whether to score the training rows, too, at each validation.
    scorers
        Names of scikit-learn's scorers to log as well, such as "average_precision" for `val_average_precision`. One
        that a callback monitors, or that is a boosted estimator's `scoring`, need not be named.
    keep_best_round
        Whether boosting that `EarlyStopping` ends goes back to its best validation, or keeps all the rounds that ran.

    Examples
    --------
    >>> import lightning
    >>> import torch_boost as tb
    >>> module = EnsembleModule(tb.AdaBoostClassifier(n_estimators=30))
    >>> trainer = lightning.Trainer(max_epochs=1, devices=1, logger=False, enable_checkpointing=False,
    ...                             enable_progress_bar=False, enable_model_summary=False)
    >>> trainer.fit(module, TableData("wine", validation=0.25))
    >>> len(module.estimator.estimators_), module.history().columns[:3].tolist()
    (30, ['n_estimators', 'learner_error', 'alpha'])
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        log_train_error: bool = False,
        scorers: str | Sequence[str] | None = None,
        keep_best_round: bool = False,
    ) -> None:
        super().__init__()
        if estimator is not None and not isinstance(estimator, Estimator):
            raise TypeError(
                f"estimator must be an instance of one of torch_boost's estimators, not {estimator!r:.80}. "
                "Those of other libraries can be its members."
            )
        self.estimator: Any = estimator
        self.log_train_error = log_train_error
        self.scorers = scorer_names(scorers)
        self.keep_best_round = keep_best_round
        self._save_settings()

        # Lightning counts steps through an optimizer, and DDP refuses a module without a parameter. This one is idle.
        self.idle = nn.Parameter(torch.zeros((), device="cpu"))
        self.fitting: Fitting | None = None
        self._progress: dict[str, Any] = {"finished_at": None, "n_rows": None, "checksum": None, "scores": {}}
        self._batches: list[Predictions] = []

    @property
    def most_steps(self) -> int:
        """The length of the epoch. Bagging, and boosting that stops by itself, end sooner."""
        return getattr(self.estimator, "n_estimators", 1)

    def forward(self, X: Tensor) -> Tensor:
        """Return what the estimator's `module_` gives."""
        return self._fitted().module_(X)

    def history(self) -> pd.DataFrame:
        """Return the metrics by the model's size: a row for each boosting round, and for each size that was scored."""
        rounds = pd.DataFrame(round_records(self._fitted()))
        rounds.index += 1
        scores = pd.DataFrame.from_dict(self._progress["scores"], orient="index")
        table = rounds.join(scores, how="outer", sort=True)
        return table.rename_axis("n_estimators").reset_index()

    def evaluate(self, part: str) -> dict[str, float]:
        """Score the model on the data's "train", "validation" or "test" rows. Every rank must call this."""
        return self._record(part, self._predict(self._data().parts[part]))

    # Training

    def configure_callbacks(self) -> list[Callback]:
        """Check the trainer, and turn its defaults, which count epochs, into steps. Callbacks read them next."""
        trainer: Any = self.trainer
        if trainer.state.fn != "fit":
            return []
        if trainer.precision != "32-true":
            raise ValueError(f"An exact ensemble chooses its own precision. Leave out precision={trainer.precision!r}.")
        self._all_scorers()  # which checks what the callbacks monitor

        if trainer.check_val_every_n_epoch == 1 and trainer.limit_val_batches:
            trainer.check_val_every_n_epoch = None
            is_monitored = any(getattr(callback, "monitor", None) for callback in trainer.callbacks)
            if is_monitored and _is_whole_epoch(trainer.val_check_interval):
                trainer.val_check_interval = 1  # every step, instead of once at the end
        return []

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD([self.idle], lr=0)

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        """There is no gradient to take."""

    def on_fit_start(self) -> None:
        trainer = self.trainer
        data = self._data()
        if self.estimator is None:
            raise ValueError("There is nothing to fit. Pass an estimator to EnsembleModule.")
        check_ranks(self.estimator, trainer.world_size)

        is_resumed = bool(trainer.ckpt_path or trainer.global_step) and is_fitted(self.estimator)
        self._note_training_rows(data, is_resumed)
        if is_resumed and _is_whole_epoch(trainer.limit_train_batches):
            trainer.fit_loop.max_epochs = -1  # the run is one epoch, but Lightning has counted the earlier part as one

        self.fitting = None
        if self._progress["finished_at"] != self.most_steps:
            self.fitting = Fitting(self.estimator, data.parts, self._overrides(is_resumed))
            self._progress["finished_at"] = None

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> int | None:
        if self.fitting is not None and not self.fitting.is_finished:
            return None
        self.trainer.should_stop = True
        return -1  # ends the epoch, even short of min_steps

    def training_step(self, batch: Any) -> Tensor:
        assert self.fitting is not None
        trainer: Any = self.trainer
        self.fitting.step()
        if self.fitting.is_finished:
            trainer.should_stop = True
            self._progress["finished_at"] = self.most_steps

        interval = trainer.log_every_n_steps
        is_time_to_log = interval > 0 and (trainer.global_step + 1) % interval == 0
        if is_time_to_log or trainer.should_stop:
            self._log(self._training_metrics())
        return self.idle

    def on_fit_end(self) -> None:
        if self.fitting is None:
            return
        if not self.fitting.has_stepped:
            warnings.warn(
                "The trainer's limits left no step to take. Raise max_steps, max_time or max_epochs, which count "
                "the work before a resume too.",
                stacklevel=1,
            )
        self._finish_if_stopped_early(self.fitting)
        self.fitting.finish()
        self.fitting = None  # which holds the sorted table

    def _note_training_rows(self, data: TableData, is_resumed: bool) -> None:
        """Record the rows of a new run, or check those of a resumed one."""
        train = data.parts["train"]
        n_rows = sum(from_every_rank(self.trainer, lambda: train.n_rows))
        # A sum over the rows, so that it does not depend on how they are divided among the ranks.
        checksum = sum(from_every_rank(self.trainer, lambda: int(hash_rows(train.X, train.y).sum()))) % 2**63

        if not is_resumed:
            self._progress = {"finished_at": None, "n_rows": n_rows, "checksum": checksum, "scores": {}}
        elif self._progress["n_rows"] not in (None, n_rows):
            raise ValueError(
                f"The run so far had {self._progress['n_rows']:,} training rows, but the data has {n_rows:,}. "
                "Resume on the same rows, or start a new run."
            )
        elif self._progress["checksum"] not in (None, checksum):
            warnings.warn(
                "The run so far was trained on other rows, and its recorded scores are theirs. If it saw rows that are "
                "now held out, later scores are too good. Resume on the same rows, or start a new run.",
                stacklevel=1,
            )

    def _overrides(self, is_resumed: bool) -> dict[str, Any]:
        """Return the estimator's arguments that the trainer decides."""
        overrides: dict[str, Any] = {"device": self._training_device()}
        if is_resumed and hasattr(self.estimator, "warm_start"):
            overrides["warm_start"] = True
        if hasattr(self.estimator, "distributed"):
            overrides["distributed"] = self.trainer.world_size > 1
        return overrides

    def _training_device(self) -> torch.device:
        """Return the trainer's device, unless a lone estimator names its own. Exact sums need float64: not MPS."""
        requested = getattr(self.estimator, "device", None)
        is_alone = self._trainer is None or self.trainer.world_size == 1
        if is_alone and requested not in (None, "auto"):
            return torch.device(requested)
        return self.device if self.device.type == "cuda" else torch.device("cpu")

    def _finish_if_stopped_early(self, fitting: Fitting) -> None:
        """A run that `EarlyStopping` has ended is complete, unlike one that is out of time: resuming adds nothing."""
        fired = [callback for callback in self.trainer.early_stopping_callbacks if callback.stopping_reason_message]
        if self.trainer.should_stop and fired:
            best_size = self._best_size(fired[0]) if self.keep_best_round else None
            fitting.finish(best_size)
            self._progress["finished_at"] = self.most_steps

    def _best_size(self, stopping: EarlyStopping) -> int | None:
        """Return the size at which the monitored metric was best; the earliest of equals."""
        curve = self.history().set_index("n_estimators").get(stopping.monitor)
        if curve is None or curve.isna().all():
            return None
        return int(curve.idxmin() if stopping.mode == "min" else curve.idxmax())

    # Scoring

    def validation_step(self, batch: Any) -> None:
        if not self.trainer.sanity_checking:
            self._batches += self._predict(batch)

    def on_validation_epoch_end(self) -> None:
        if self.trainer.sanity_checking:
            return
        if self.trainer.state.fn == "fit":
            self._log(self._training_metrics(), logger=False)  # for callbacks, which would see older values
            if self.log_train_error:
                self._log(self.evaluate("train"))
        self._log_batches("validation")

    def test_step(self, batch: Any) -> None:
        self._batches += self._predict(batch)

    def on_test_epoch_end(self) -> None:
        self._log_batches("test")

    def predict_step(self, batch: Any) -> Any:
        X = batch[0] if isinstance(batch, tuple | list) else batch
        return self._fitted().predict(X)

    def _all_scorers(self) -> list[str]:
        trainer: Any = self.trainer
        return [*self.scorers, *monitored_scorers(self.estimator, trainer.callbacks)]

    def _training_metrics(self) -> dict[str, float]:
        estimator = self._fitted()
        latest = {name: values[-1] for name, values in round_records(estimator).items() if len(values)}
        return {"n_estimators": model_size(estimator), **latest}

    def _predict(self, batch: Any) -> list[Predictions]:
        """Return the predictions of every rank that has rows in this batch."""
        estimator = self._fitted()
        by_rank = from_every_rank(self.trainer, lambda: predict_batch(estimator, batch[0], batch[1]))
        return [predictions for predictions in by_rank if predictions is not None]

    def _record(self, part: str, batches: Sequence[Predictions]) -> dict[str, float]:
        """Return the metrics of a part's `batches`, and add them to the history."""
        if not batches:
            return {}
        prefix = "val" if part == "validation" else part
        measures = measure_batches(self.estimator, batches, self._all_scorers())
        metrics = {f"{prefix}_{name}": value for name, value in measures.items()}
        self._progress["scores"].setdefault(model_size(self.estimator), {}).update(metrics)
        return metrics

    def _log_batches(self, part: str) -> None:
        batches = self._batches
        self._batches = []
        self._log(self._record(part, batches))

    def _log(self, metrics: dict[str, float], logger: bool | None = None) -> None:
        # The ranks agree already, so "max" changes nothing; without it Lightning warns that they might not.
        sync = not self.trainer.training and self.trainer.world_size > 1
        device = self.device if sync else "cpu"  # NCCL sends from a GPU
        dtype = torch.float32 if self.device.type == "mps" else torch.float64
        for name, value in metrics.items():
            number = torch.tensor(value, dtype=dtype, device=device)
            in_bar = name in IN_PROGRESS_BAR
            self.log(name, number, prog_bar=in_bar, logger=logger, reduce_fx="max", sync_dist=sync, batch_size=1)

    # Checkpoints and pickles

    def get_extra_state(self) -> dict[str, Any]:
        if self.fitting is not None:
            self._finish_if_stopped_early(self.fitting)
            self.fitting.publish()
        return checkpoint.pack(self.estimator, self._progress)

    def set_extra_state(self, state: dict[str, Any]) -> None:
        saved = checkpoint.unpack(state, self._training_device())
        if self.estimator is not None:
            checkpoint.check_same_settings(state["settings"], saved, self.estimator)
            checkpoint.restore_model(self.estimator, saved)
        elif saved is not None:
            self.estimator = saved
            self._save_settings()
        else:
            raise ValueError("The checkpoint was written before the first step, so it holds no model.")

        self.fitting = None
        self._progress = {name: state.get(name) for name in self._progress}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(compat.ensemble_module_attributes(EnsembleModule, state))

    def _save_settings(self) -> None:
        if self.estimator is not None:
            arguments = {name: getattr(self, name) for name in ("log_train_error", "scorers", "keep_best_round")}
            self.save_hyperparameters(checkpoint.settings(self.estimator) | arguments)

    # What the module works on

    def _data(self) -> TableData:
        data = getattr(self.trainer, "datamodule", None)
        if not isinstance(data, TableData):
            raise TypeError("Each step takes the whole table, not a batch. Pass the rows, or a loader, in a TableData.")
        return data

    def _fitted(self) -> Any:
        """Return the estimator, with the model so far."""
        if self.fitting is not None:
            self.fitting.publish()
        if not is_fitted(self.estimator):
            raise ValueError("There is no model yet. Fit the module, or load a checkpoint.")
        return self.estimator


def _is_whole_epoch(setting: Any) -> bool:
    """Say whether a trainer's setting is the fraction 1.0. The integer 1 means one step."""
    return isinstance(setting, float) and setting == 1
