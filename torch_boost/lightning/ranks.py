"""Working with the other processes of a trainer."""

from collections.abc import Callable

from lightning.pytorch import Trainer

from torch_boost.distributed.group import Group, Result
from torch_boost.estimators.base import Estimator


def check_ranks(estimator: Estimator, n_ranks: int) -> None:
    """Refuse several ranks for an estimator that cannot divide its work."""
    if n_ranks > 1 and not hasattr(estimator, "distributed"):
        raise ValueError(
            f"A {type(estimator).__name__} trains on one device, but the trainer has {n_ranks}. Only boosting, bagging "
            "and forests take several: set devices and num_nodes to 1."
        )


def from_every_rank(trainer: Trainer | None, work: Callable[[], Result]) -> list[Result]:
    """Return each rank's result of `work`. Bad input on one raises on all, so that none is left waiting."""
    if trainer is None or trainer.world_size == 1:
        return [work()]

    def reporting_files() -> Result:
        try:
            return work()
        except OSError as error:  # a missing file is bad input, which is what the other ranks should hear
            raise ValueError(str(error)) from error

    return Group(trainer.strategy.root_device).each(reporting_files)


def on_this_rank(trainer: Trainer | None, work: Callable[[], Result]) -> Result:
    """Return this rank's result of `work`, which is not sent to the others, once no rank has failed."""
    results: list[Result] = []
    from_every_rank(trainer, lambda: results.append(work()))
    return results[0]
