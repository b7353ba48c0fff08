"""One `fit`, taken a step at a time on every rank, and the numbers that it logs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from inspect import signature
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer
from torch import Tensor

from torch_boost.distributed.group import Group, Result
from torch_boost.estimators.base import Estimator, begin_training, fitted
from torch_boost.estimators.training import threads
from torch_boost.lightning.parts import Part

LEAST_STEPS, LEAST_BATCH = 10, 8  # bagging that is validated takes enough steps for a curve, but still in batches


@contextmanager
def working(estimator: Estimator, arguments: dict[str, Any]) -> Iterator[None]:
    """Enter what `fit` works under, with some of the estimator's arguments replaced for the while."""
    given = {name: getattr(estimator, name) for name in arguments}
    estimator.__dict__.update(arguments)
    try:
        with threads(estimator.n_jobs), torch.inference_mode(False), torch.no_grad():
            yield
    finally:
        estimator.__dict__.update(given)


def check_ranks(estimator: Estimator, n_ranks: int) -> None:
    """Refuse several ranks for an estimator that cannot share its work."""
    if n_ranks > 1 and not hasattr(estimator, "distributed"):
        raise ValueError(
            f"A {type(estimator).__name__} trains on one device, but the trainer has {n_ranks}. Only boosting, bagging "
            "and forests take several: set devices and num_nodes to 1."
        )


def from_every_rank(trainer: Trainer | None, work: Callable[[], Result]) -> list[Result]:
    """Return each rank's result of `work`. Bad input on one raises on all, so that none is left waiting."""
    if trainer is None or trainer.world_size == 1:
        return [work()]

    def explained() -> Result:
        try:
            return work()
        except OSError as error:  # a missing file is bad input, which is what the other ranks should hear
            raise ValueError(str(error)) from error

    return Group(trainer.strategy.root_device).each(explained)


class Fitting:
    """Drives the estimator's own `Training`. What cannot be resumed is done in one step."""

    def __init__(self, estimator: Estimator, parts: dict[str, Part], arguments: dict[str, Any]) -> None:
        train, extra = parts["train"], dict[str, Any]()
        if getattr(estimator, "early_stopping_rounds", None) is not None:
            if "validation" not in parts:
                raise ValueError("early_stopping_rounds needs rows to judge by. Give the data a validation part.")
            extra["eval_set"] = parts["validation"][:2]
        if train.groups is not None and "groups" in signature(estimator.fit).parameters:
            extra["groups"] = train.groups
        if hasattr(estimator, "memory_budget") and estimator.memory_budget is None and "validation" in parts:
            extra["most_at_once"] = max(LEAST_BATCH, -(-estimator.n_estimators // LEAST_STEPS))
        self._estimator, self._arguments = estimator, arguments
        with working(estimator, arguments):
            self.training = begin_training(estimator, train.X, train.y, train.weights, **extra)
        self.n_done, self._is_published = 0, True
        self.has_stepped = self.is_finished = False

    def step(self) -> None:
        """Do one round or chunk, and finish if it was the last."""
        training, self.has_stepped, self._is_published = self.training, True, False
        with working(self._estimator, self._arguments):
            for n_units in training.steps:
                self.n_done += n_units
                if training.resumable and self.n_done < training.total:
                    return
        self.finish()

    def publish(self) -> None:
        """Give the estimator the model so far. This costs more than a round's bookkeeping, so it waits to be asked."""
        if not self._is_published:
            with working(self._estimator, self._arguments):
                self.training.publish()
            self._is_published = True

    def finish(self) -> None:
        """End here, with what only a complete model has: the best round, the out-of-bag score."""
        if self.has_stepped and not self.is_finished:
            self.publish()
            with working(self._estimator, self._arguments):
                self.training.finish()
        self.is_finished = True


LEAST_PROBABILITY = 1e-15  # keeps the log loss finite under a hard vote, and for a class that training did not see


def loss_sums(estimator: Any, X: Any, y: Any) -> Tensor:
    """Return the number of rows, their summed error and their summed log loss. Sums add up over batches and ranks."""
    if not X.shape[0]:
        return torch.zeros(3, dtype=torch.float64, device="cpu")
    model = fitted(estimator)
    scores = model.scores(X).cpu()
    wanted, found = model.truth(y, len(scores)).cpu(), model.decide(scores)
    if model.is_regression:
        return torch.tensor([len(scores), (found - wanted).square().sum(), 0.0], dtype=torch.float64, device="cpu")
    shares = scores.gather(1, wanted.clamp(min=0)[:, None])[:, 0] * (wanted >= 0)
    log_loss = -shares.clamp(min=LEAST_PROBABILITY).log().sum()
    return torch.tensor([len(scores), (found != wanted).sum(), log_loss], dtype=torch.float64, device="cpu")


def mean_losses(estimator: Any, prefix: str, sums: Tensor) -> dict[str, float]:
    """Return `loss_sums` as named means; nothing if there were no rows."""
    n_rows, error, log_loss = sums.tolist()
    found = {"error": error} if fitted(estimator).is_regression else {"error": error, "log_loss": log_loss}
    return {f"{prefix}_{name}": total / n_rows for name, total in found.items() if n_rows}


def model_size(estimator: Any) -> int:
    """Return the number of rounds, or of bagged members, that the estimator holds; 1 for any other model."""
    n_stages = fitted(estimator).module.n_stages
    return 1 if n_stages is None else n_stages


def round_records(estimator: Any) -> dict[str, np.ndarray]:
    """Return what training recorded of each round."""
    return {name: values.numpy() for name, values in fitted(estimator).module.records().items()}
