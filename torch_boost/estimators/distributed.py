"""`distributed=True`: turning each rank's arguments of `fit` into one task, or into the same error on all of them."""

import zlib
from collections.abc import Mapping
from contextlib import suppress
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from torch_boost.distributed.group import Group
from torch_boost.distributed.shards import Shard, Shards, join_shards, read_shard
from torch_boost.estimators.arguments import progress, threads
from torch_boost.estimators.base import Estimator, home_of
from torch_boost.estimators.training import Task, Training
from torch_boost.kernels.backends import check_backend, resolve_device
from torch_boost.learners.batch import Batch
from torch_boost.learners.checks import check_flag
from torch_boost.learners.data import Data
from torch_boost.learners.interface import Learner

OWN_TO_A_RANK = ("device", "n_jobs", "verbose", "memory_budget")  # no model depends on these


class Distributable(Estimator):
    """An estimator that can be fitted on the rows of several ranks. It keeps nothing of their group."""

    distributed: bool
    warm_start: bool

    def _distributed_data(self, learner: Any, shards: Shards, device: torch.device) -> Data:
        """Return what this rank holds of the table."""
        raise NotImplementedError

    def _earlier_work(self) -> list[Tensor]:
        """Return tensors that tell the fitted model from another."""
        raise NotImplementedError

    def _distributed_learner(self) -> Learner:
        """Return `_learner()`, if it can be fitted on several ranks."""
        return self._learner()

    def _train(self, X: Any, y: Any, sample_weight: Any, **extra: Any) -> Self:
        if self._is_distributed():
            self._group(X).each(self._check_reporting)
        return super()._train(X, y, sample_weight, **extra)

    def _begin(self, X: Any, y: Any, sample_weight: Any, **extra: Any) -> Training:
        if not self._is_distributed():
            return super()._begin(X, y, sample_weight, **extra)
        group = self._group(X)

        def check() -> tuple[Learner, Shard, torch.device, int]:
            check_flag("distributed", self.distributed)
            check_flag("warm_start", self.warm_start)
            learner, shard = self._distributed_learner(), read_shard(X, y, sample_weight)
            device = resolve_device(self.device, home_of(X if shard.X is None else shard.X))
            check_backend(self.backend, device)
            return learner, shard, device, self._seed()

        learner, shard, device, seed = group.together(check)
        _check_alike(group.each(lambda: self._settings(device, extra)))
        shards = join_shards(group, shard)
        try:
            target = self._target(shards.y, sum(shards.sizes), shards.sample_weight)
        except ValueError as error:
            raise ValueError(f"In the rows of all ranks, counted in rank order: {error}") from error
        data, seed = self._distributed_data(learner, shards, device), group.each(lambda: seed)[0]
        batch = group.together(lambda: Batch.whole(data, target, seed))
        return self._start(learner, Task(data, target, batch, group), **extra)

    def _verbosity(self) -> str | bool:
        # The ranks of a machine share a terminal.
        return False if self.distributed and self.verbose == "auto" and torch.distributed.get_rank() else self.verbose

    def _is_distributed(self) -> bool:
        if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
            check_flag("distributed", self.distributed)  # in a group, the other ranks must hear of a mistake
        return not isinstance(self.distributed, bool | np.bool_) or bool(self.distributed)

    def _group(self, X: Any) -> Group:
        device = home_of(X)
        with suppress(ValueError):  # raised later, on all ranks
            device = resolve_device(self.device, device)
        return Group(device)

    def _check_reporting(self) -> None:
        # A valid `verbose` is not tried out, since that would draw a bar.
        with threads(self.n_jobs), progress(False if isinstance(self.verbose, Integral) else self.verbose, 0, ""):
            pass

    def _settings(self, device: torch.device, extra: dict[str, Any]) -> dict[str, Any]:
        """Return all that the ranks must have in common."""
        arguments = self.get_params().items()
        found = {name: _plain(value) for name, value in arguments if name.split("__")[-1] not in OWN_TO_A_RANK}
        found |= {name: "given" for name, value in extra.items() if value is not None}
        kept = None
        if self.warm_start and hasattr(self, "_model"):
            described = repr([self._classes.tolist(), _plain(vars(self._schema))]).encode()
            parts = [described, *(part.cpu().numpy().tobytes() for part in self._earlier_work())]
            kept = f"checksum {zlib.crc32(b''.join(parts)):08x}"
        return {"The estimator": self.stored_as, **found, "The kind of device": device.type, "The earlier fit": kept}


def _plain(value: Any) -> Any:
    """Return what another process's equal argument is equal to. An object stands for its class."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, set):
        return value
    if hasattr(value, "tolist") and not isinstance(value, type):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    return value if value is None or isinstance(value, str | int | float) else type(value).__name__


def _check_alike(settings: list[dict[str, Any]]) -> None:
    for rank, own in enumerate(settings):
        for name in settings[0] | own:
            first, other = settings[0].get(name), own.get(name)
            # 1 and 1.0 are a count and a share, and NaN is not equal to itself.
            if repr(first) != repr(other) and (first != other or isinstance(first, int | float)):
                raise ValueError(
                    f"{name} is {first!r} on rank 0, but {other!r} on rank {rank}. With distributed=True the ranks "
                    f"may differ only in their rows, and in {', '.join(OWN_TO_A_RANK)}."
                )
