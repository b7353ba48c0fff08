"""The LightningModule, which runs an estimator's `fit` a step at a time."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import pandas as pd
import torch
from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.trainer.states import TrainerStatus
from torch import Tensor, nn

from torch_boost import compat
from torch_boost.data.user_warnings import warn
from torch_boost.estimators.base import Estimator, fitted, is_fitted
from torch_boost.estimators.warm_start import is_warm
from torch_boost.lightning import checkpoint
from torch_boost.lightning.data import TableData
from torch_boost.lightning.data_checks import check_new_run
from torch_boost.lightning.evaluation import Evaluator
from torch_boost.lightning.fitting import Fitting, argument_overrides
from torch_boost.lightning.metrics import (
    Predictions,
    best_size,
    model_size,
    monitored_scorers,
    round_records,
    scorer_names,
    training_metrics,
)
from torch_boost.lightning.progress import new_progress, progress_from_state, record_rows
from torch_boost.lightning.ranks import check_ranks
from torch_boost.lightning.trainer import (
    allow_another_epoch,
    count_in_steps,
    is_time_to_log,
    log_metrics,
    triggered_early_stopping,
)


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
        It never drops the rounds that a warm start began with.

    Notes
    -----
    Validation runs every `val_check_interval` steps. Without that, it runs after every step if a callback monitors a
    metric, and otherwise once, at the end. A step of bagging is as many members as fit `memory_budget`; with validation
    rows and no budget, at most about a tenth of them, or 8 if that is more.

    The estimator trains on the trainer's device, unless it names one; on Apple's MPS, which has no float64, on the CPU.
    `to(device)` moves the fitted model. Lightning's summary shows one parameter, which is never trained. With several
    ranks, boosting, bagging and forests are distributed whatever their `distributed` says, and others are refused.

    A checkpoint of this package's own models holds only tensors and plain values, and later versions will read it. One
    with a user's network or a third-party estimator needs `weights_only=False`, and has no such promise.

    A run records checksums of its training and validation rows, so that trained rows are not validated on. It refuses
    to resume on other rows, and to validate, test or warm start on a fraction of another table. Pass unseen rows as a
    file or as `(X, y)` instead. Those are taken on trust, as is a fraction that scores an estimator fitted elsewhere.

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
        self._progress = new_progress()
        self._batches: list[Predictions] = []

    @property
    def most_steps(self) -> int:
        """The length of the epoch. Bagging, and boosting that stops by itself, end sooner."""
        return getattr(self.estimator, "n_estimators", 1)

    @property
    def began_in_earlier_release(self) -> bool:
        """Whether this run began in format 1 or 2. `TableData` then holds out the rows that it did then."""
        return self._progress["earlier_release"]

    def forward(self, X: Tensor) -> Tensor:
        """Return what the estimator's `module_` gives."""
        return self._fitted().module_(X)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Take the estimator's model along in `to`, `cuda` and `cpu`, since it is not among the submodules.

        A running trainer's own moves leave it: it may train on another device, and stays there afterwards.
        """
        is_running = self._trainer is not None and self._trainer.state.status == TrainerStatus.RUNNING
        if recurse and is_fitted(self.estimator) and not is_running:
            model = fitted(self.estimator).module
            model.to(fn(torch.empty(0, device=model.device)).device)
        return super()._apply(fn, recurse)

    def history(self) -> pd.DataFrame:
        """Return the metrics by the model's size: a row for each boosting round, and for each size that was scored."""
        rounds = pd.DataFrame(round_records(self._fitted()))
        rounds.index += 1
        scores = pd.DataFrame.from_dict(self._progress["scores"], orient="index")
        table = rounds.join(scores, how="outer", sort=True)
        return table.rename_axis("n_estimators").reset_index()

    def evaluate(self, part: str) -> dict[str, float]:
        """Score the model on the data's "train", "validation", "fold" or "test" rows. Every rank must call this."""
        data = self._data()
        evaluator = self._evaluator()
        evaluator.check_unseen(part)
        return evaluator.record(part, evaluator.predict(data.parts[part]))

    # Training

    def configure_callbacks(self) -> list[Callback]:
        """Check the trainer, and turn its defaults, which count epochs, into steps. Callbacks read them next."""
        trainer: Any = self.trainer
        if trainer.state.fn != "fit":
            return []
        if trainer.precision != "32-true":
            raise ValueError(f"An exact ensemble chooses its own precision. Leave out precision={trainer.precision!r}.")
        monitored_scorers(self.estimator, trainer.callbacks)  # which checks what the callbacks monitor
        count_in_steps(trainer)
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
        if is_resumed:
            self._resume_run(data)
        else:
            self._begin_run(data)

        progress = self._progress
        self.fitting = None
        if progress["finished_at"] != self.most_steps:
            overrides = argument_overrides(
                self.estimator, data, self._training_device(), trainer.world_size, is_resumed
            )
            self.fitting = Fitting(self.estimator, data.parts, overrides, progress["min_rounds"])
            progress["finished_at"] = None
        record_rows(progress, data)

        # New rounds must beat the model that they start from.
        starts_from_model = progress["min_rounds"] > 0 and progress["min_rounds"] == model_size(self.estimator)
        if starts_from_model and self.keep_best_round and "validation" in data.parts:
            self.evaluate("validation")

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> int | None:
        if self.fitting is not None and not self.fitting.is_finished:
            return None
        self.trainer.should_stop = True
        return -1  # ends the epoch, even short of min_steps

    def training_step(self, batch: Any) -> Tensor:
        assert self.fitting is not None
        trainer = self.trainer
        self.fitting.step()
        if self.fitting.is_finished:
            trainer.should_stop = True
            self._progress["finished_at"] = self.most_steps
        if is_time_to_log(trainer):
            log_metrics(self, training_metrics(self._fitted()))
        return self.idle

    def on_fit_end(self) -> None:
        if self.fitting is None:
            return
        if not self.fitting.has_stepped:
            warn(
                "The trainer's limits left no step to take. Raise max_steps, max_time or max_epochs, which count "
                "the work before a resume too."
            )
        self._finish_if_stopped_early(self.fitting)
        self.fitting.finish()
        self.fitting = None  # which holds the sorted table

    def _begin_run(self, data: TableData) -> None:
        if is_warm(self.estimator):
            self._evaluator().row_check(data).before_warm_start()
            keeps_earlier_draw = self.began_in_earlier_release and bool(data.fractions())
            self._progress = new_progress(model_size(self.estimator), keeps_earlier_draw)
        else:
            self._progress = new_progress()

        data.setup()  # anew, if the module came from an earlier release's checkpoint
        if not self.began_in_earlier_release:
            check_new_run(data, self.estimator)

    def _resume_run(self, data: TableData) -> None:
        self._evaluator().row_check(data).before_resuming()
        progress = self._progress
        is_lengthened = progress["finished_at"] not in (None, self.most_steps)
        if is_lengthened or progress["n_rows"] is None:  # a complete model, to which this adds as a warm start does
            progress["min_rounds"] = model_size(self.estimator)
        allow_another_epoch(self.trainer)

    def _training_device(self) -> torch.device:
        """Return the trainer's device, unless a lone estimator names its own. Exact sums need float64: not MPS."""
        requested = getattr(self.estimator, "device", None)
        is_alone = self._trainer is None or self.trainer.world_size == 1
        if is_alone and requested not in (None, "auto"):
            return torch.device(requested)
        return self.device if self.device.type == "cuda" else torch.device("cpu")

    def _finish_if_stopped_early(self, fitting: Fitting) -> None:
        """A run that `EarlyStopping` has ended is complete, unlike one that is out of time: resuming adds nothing."""
        stopping = triggered_early_stopping(self.trainer)
        if stopping is None:
            return

        size = None
        if self.keep_best_round:
            history = self.history().set_index("n_estimators")
            size = best_size(history.loc[self._progress["min_rounds"] : model_size(self.estimator)], stopping)
        fitting.finish(size)
        self._progress["finished_at"] = self.most_steps

    # Scoring

    def on_validation_start(self) -> None:
        if self.trainer.state.fn != "fit":
            self._evaluator().check_unseen("validation")

    def validation_step(self, batch: Any) -> None:
        if not self.trainer.sanity_checking:
            self._batches += self._evaluator().predict(batch)

    def on_validation_epoch_end(self) -> None:
        if self.trainer.sanity_checking:
            return
        if self.trainer.state.fn == "fit":
            # For callbacks, which would see older values.
            log_metrics(self, training_metrics(self._fitted()), logger=False)
            if self.log_train_error:
                log_metrics(self, self.evaluate("train"))
            if "fold" in self._data().parts:
                log_metrics(self, self.evaluate("fold"))
        self._log_batches("validation")

    def on_test_start(self) -> None:
        self._evaluator().check_unseen("test")

    def test_step(self, batch: Any) -> None:
        self._batches += self._evaluator().predict(batch)

    def on_test_epoch_end(self) -> None:
        self._log_batches("test")

    def predict_step(self, batch: Any) -> Any:
        X = batch[0] if isinstance(batch, tuple | list) else batch
        return self._fitted().predict(X)

    def _log_batches(self, part: str) -> None:
        batches = self._batches
        self._batches = []
        log_metrics(self, self._evaluator().record(part, batches))

    # Checkpoints and pickles

    def get_extra_state(self) -> dict[str, Any]:
        if self.fitting is not None:
            self._finish_if_stopped_early(self.fitting)
            self.fitting.publish()
        return checkpoint.pack(self.estimator, self._progress)

    def set_extra_state(self, state: dict[str, Any]) -> None:
        saved = checkpoint.unpack(state, self._training_device())
        if self.estimator is not None:
            checkpoint.check_same_settings(state, saved, self.estimator)
            checkpoint.restore_model(self.estimator, saved)
        elif saved is not None:
            self.estimator = saved
            self._save_settings()
        else:
            raise ValueError("The checkpoint was written before the first step, so it holds no model.")

        self.fitting = None
        self._progress = progress_from_state(state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(compat.ensemble_module_attributes(EnsembleModule, state))

    def _save_settings(self) -> None:
        if self.estimator is not None:
            arguments = {name: getattr(self, name) for name in ("log_train_error", "scorers", "keep_best_round")}
            self.save_hyperparameters(checkpoint.settings(self.estimator) | arguments)

    # What the module works on

    def _table_data(self) -> TableData | None:
        data = getattr(self._trainer, "datamodule", None)
        return data if isinstance(data, TableData) else None

    def _data(self) -> TableData:
        data = self._table_data()
        if data is None:
            raise TypeError("Each step takes the whole table, not a batch. Pass the rows, or a loader, in a TableData.")
        return data

    def _evaluator(self) -> Evaluator:
        return Evaluator(self._fitted(), self.trainer, self._table_data(), self._progress, self.scorers)

    def _fitted(self) -> Any:
        """Return the estimator, with the model so far."""
        if self.fitting is not None:
            self.fitting.publish()
        if not is_fitted(self.estimator):
            raise ValueError("There is no model yet. Fit the module, or load a checkpoint.")
        return self.estimator
