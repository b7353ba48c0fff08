"""The little that a trainer's ranks tell each other outside the estimator's own work."""

from collections.abc import Callable

from lightning.pytorch import Trainer

from torch_boost.distributed.group import Group, Result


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
