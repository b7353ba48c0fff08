"""Adapting Lightning's `Trainer`, which is made for epochs of gradient descent, to a fit that is one epoch."""

from typing import Any

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.callbacks import EarlyStopping

IN_PROGRESS_BAR = ("train_loss", "val_error")


def count_in_steps(trainer: Any) -> None:
    """Turn the defaults for when to validate, which count epochs, into steps."""
    if trainer.check_val_every_n_epoch != 1 or not trainer.limit_val_batches:
        return
    trainer.check_val_every_n_epoch = None
    is_monitored = any(getattr(callback, "monitor", None) for callback in trainer.callbacks)
    if is_monitored and _is_whole_epoch(trainer.val_check_interval):
        trainer.val_check_interval = 1  # every step, instead of once at the end


def allow_another_epoch(trainer: Any) -> None:
    """A resumed run is still one epoch, but Lightning has counted the earlier part as one."""
    if _is_whole_epoch(trainer.limit_train_batches):
        trainer.fit_loop.max_epochs = -1


def triggered_early_stopping(trainer: Any) -> EarlyStopping | None:
    """Return the callback that has ended the run, if one has."""
    if not trainer.should_stop:
        return None
    return next((callback for callback in trainer.early_stopping_callbacks if callback.stopping_reason_message), None)


def is_time_to_log(trainer: Any) -> bool:
    """Say whether loggers get the step that is in progress."""
    interval = trainer.log_every_n_steps
    return trainer.should_stop or (interval > 0 and (trainer.global_step + 1) % interval == 0)


def log_metrics(module: LightningModule, metrics: dict[str, float], logger: bool | None = None) -> None:
    """Hand `metrics` to the callbacks and, unless `logger` is False, to the loggers."""
    # The ranks agree already, so "max" changes nothing; without it Lightning warns that they might not.
    sync = not module.trainer.training and module.trainer.world_size > 1
    device = module.device if sync else "cpu"  # NCCL sends from a GPU
    dtype = torch.float32 if module.device.type == "mps" else torch.float64
    for name, value in metrics.items():
        number = torch.tensor(value, dtype=dtype, device=device)
        in_bar = name in IN_PROGRESS_BAR
        module.log(name, number, prog_bar=in_bar, logger=logger, reduce_fx="max", sync_dist=sync, batch_size=1)


def _is_whole_epoch(setting: Any) -> bool:
    """Say whether a trainer's setting is the fraction 1.0. The integer 1 means one step."""
    return isinstance(setting, float) and setting == 1
