"""One `fit`, taken a step at a time on every rank."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from lightning.pytorch import Trainer

from torch_boost.distributed.group import Group, Result
from torch_boost.estimators.base import Estimator
from torch_boost.estimators.runtime import training_mode
from torch_boost.estimators.task import LabelledRows
from torch_boost.estimators.training import begin_training
from torch_boost.lightning.parts import Part

LEAST_STEPS, LEAST_BATCH = 10, 8  # bagging that is validated takes enough steps for a curve, but still in batches


@contextmanager
def working(estimator: Estimator, arguments: dict[str, Any]) -> Iterator[None]:
    """Enter what `fit` works under, with some of the estimator's arguments replaced for the while."""
    given = {name: getattr(estimator, name) for name in arguments}
    estimator.__dict__.update(arguments)
    try:
        with training_mode(estimator.n_jobs):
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
        train = parts["train"]
        extra = dict[str, Any]()
        if getattr(estimator, "early_stopping_rounds", None) is not None:
            if "validation" in parts:
                extra["eval_set"] = parts["validation"][:2]
            elif getattr(estimator, "validation_fraction", None) is None:
                raise ValueError("early_stopping_rounds needs rows to judge by. Give the data a validation part.")
        if hasattr(estimator, "memory_budget") and estimator.memory_budget is None and "validation" in parts:
            extra["max_chunk_size"] = max(LEAST_BATCH, -(-estimator.n_estimators // LEAST_STEPS))
        self._estimator = estimator
        self._arguments = arguments
        with working(estimator, arguments):
            self.training = begin_training(
                estimator, LabelledRows(train.X, train.y, train.weights, groups=train.groups), **extra
            )
        self.n_done = 0
        self._is_published = True
        self.has_stepped = self.is_finished = False

    def step(self) -> None:
        """Do one round or chunk, and finish if it was the last."""
        training = self.training
        self.has_stepped = True
        self._is_published = False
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

    def finish(self, best_size: int | None = None) -> None:
        """End here, with what only a complete model has: the best round, the out-of-bag score."""
        if self.has_stepped and not self.is_finished:
            self.publish()
            with working(self._estimator, self._arguments):
                if best_size is not None:
                    self.training.keep(best_size)
                self.training.finish()
        self.is_finished = True
