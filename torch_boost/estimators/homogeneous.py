"""What boosting and bagging share: members that are copies of one estimator, warm start, and `distributed=True`."""

import warnings
import zlib
from collections.abc import Mapping
from contextlib import suppress
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import clone
from torch import Tensor

from torch_boost.data.targets import Target, make_labels
from torch_boost.distributed.group import Group
from torch_boost.distributed.shards import OWN_TO_A_RANK, Shard, Shards, check_alike, join_shards, plain, read_shard
from torch_boost.estimators.base import Estimator, fitted, is_fitted
from torch_boost.estimators.fitted import home_of
from torch_boost.estimators.storage import argument_state
from torch_boost.estimators.training import Task, Training, progress, threads
from torch_boost.estimators.warm_start import (
    START_ANEW,
    extends,
    with_known_categories,
    with_known_classes,
    with_new_categories,
)
from torch_boost.kernels.backends import check_backend, resolve_device
from torch_boost.learners.checks import check_flag
from torch_boost.learners.data import Data
from torch_boost.learners.interface import Learner
from torch_boost.models.base import Model
from torch_boost.models.file import schema_state


class HomogeneousEstimator(Estimator):
    """On several ranks, their arguments of `fit` become one task, or the same error on all. No group is kept."""

    distributed: bool
    warm_start: bool
    n_estimators: int
    _last_seed: int | None
    _derived = (*Estimator._derived, "_last_seed", "_fitted_template")

    def _template(self) -> Any:
        """Return the estimator that each member is a copy of."""
        raise NotImplementedError

    def _members(self) -> list[Any]:
        return [self._template()]

    def _is_warm(self) -> bool:
        return bool(self.warm_start) and is_fitted(self)

    def _seed(self) -> int:
        return self._last_seed if self._is_warm() and self._last_seed is not None else super()._seed()

    def _data(self, learner: Learner, X: Any, device: torch.device) -> Data:
        data = super()._data(learner, X, device)
        return with_known_categories(data, self._schema) if self._is_warm() and learner.reads_numbers else data

    def _target(self, y: Any, n_rows: int, sample_weight: Any) -> Target:
        if self._regression or not self._is_warm():
            return super()._target(y, n_rows, sample_weight)
        class_weight = self._class_weight()
        if isinstance(class_weight, Mapping):  # it may name a class that these rows lack
            class_weight = {**dict.fromkeys(make_labels(y, n_rows).classes.tolist(), 1.0), **class_weight}
        return with_known_classes(make_labels(y, n_rows, sample_weight, class_weight), self._classes)

    def _earlier_model(self, task: Task, *conditions: tuple[bool, str]) -> Any:
        """Return the model that a warm start adds to, if it can be added to."""
        self._require_same(
            *conditions,
            (type(self._template()) is type(self._fitted_template), "kind of estimator"),
            (task.target.n_targets == fitted(self).n_targets, "number of targets"),
            (extends(task.data.schema, self._schema), "columns and categories"),
        )
        kept = self._model.n_stages
        unit = self._model.stage_name.removesuffix("s")
        if self.n_estimators < kept:
            raise ValueError(f"n_estimators={self.n_estimators} is less than the {kept} {unit}s that warm_start keeps.")
        if self.n_estimators == kept:
            warnings.warn(
                f"warm_start keeps the {kept} {unit}s of the last fit, so this fit learns nothing. Raise n_estimators, "
                "or set warm_start=False to start anew.",
                stacklevel=2,
            )
        return with_new_categories(self._model, self._schema, task.data.schema)

    def _require_same(self, *conditions: tuple[bool, str]) -> None:
        for same, what in conditions:
            if not same:
                raise ValueError(f"warm_start needs the same {what} as the last fit. {START_ANEW}")

    def _publish(self, task: Task, model: Model) -> None:
        super()._publish(task, model)
        template = self._template()  # which `set_params` would change in place
        self._last_seed = int(task.batch.seeds)
        self._fitted_template = clone(template) if isinstance(template, Estimator) else template

    def _fitted_as(self, model: Model, owner: Estimator, classes: np.ndarray) -> Self:
        copy = super()._fitted_as(model, owner, classes)
        copy._last_seed, copy._fitted_template = None, copy._template()
        return copy

    def _fitted_state(self) -> dict[str, Any]:
        return {**super()._fitted_state(), "seed": self._last_seed}

    def _saved_state(self) -> dict[str, Any]:
        template = argument_state(self._fitted_template)
        return self._fitted_state() | ({} if template == argument_state(self._template()) else {"template": template})

    def _pickled_state(self) -> dict[str, Any]:
        return {**super()._pickled_state(), "template": self._fitted_template}  # which outlasts `set_params`

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._last_seed = None if state["seed"] is None else int(state["seed"])
        self._fitted_template = state["template"] if "template" in state else self._template()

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
            learner = self._distributed_learner()
            shard = read_shard(X, y, sample_weight, extra.get("offset"))
            device = resolve_device(self.device, home_of(X if shard.X is None else shard.X))
            check_backend(self.backend, device)
            return learner, shard, device, self._seed()

        learner, shard, device, seed = group.together(check)
        check_alike(group.each(lambda: self._settings(device, extra)))
        shards = join_shards(group, shard)
        extra |= {} if shards.offset is None else {"offset": shards.offset}
        try:
            target = self._target(shards.y, sum(shards.sizes), shards.sample_weight)
        except ValueError as error:
            raise ValueError(f"In the rows of all ranks, counted in rank order: {error}") from error
        data = self._distributed_data(learner, shards, device)
        seed = group.each(lambda: seed)[0]
        task = group.together(lambda: Task.of(data, target, seed, group))
        return self._start(learner, task, **extra)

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
        found = {name: plain(value) for name, value in arguments if name.split("__")[-1] not in OWN_TO_A_RANK}
        found |= {name: "given" for name, value in extra.items() if value is not None}
        kept = None
        if self._is_warm():
            described = repr([self._classes.tolist(), schema_state(self._schema)]).encode()
            parts = [described, *(part.cpu().numpy().tobytes() for part in self._earlier_work())]
            kept = f"checksum {zlib.crc32(b''.join(parts)):08x}"
        return {"The estimator": self.stored_as, **found, "The kind of device": device.type, "The earlier fit": kept}
