"""`distributed=True`: every rank's arguments of `fit` become one `Task`, or the same error on all ranks."""

import zlib
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.groups import group_codes
from torch_boost.data.targets import Target
from torch_boost.distributed.data import DistributedData
from torch_boost.distributed.group import Group
from torch_boost.distributed.schema import find_schema
from torch_boost.distributed.settings import RANK_LOCAL_ARGUMENTS, check_alike, comparable
from torch_boost.distributed.shards import Shard, Shards, encoded_shard, join_shards, read_shard, whole_table
from torch_boost.estimators.base import Estimator
from torch_boost.estimators.fitted import home_of
from torch_boost.estimators.prepare import categorical_features, fit_seed, prepare_data, prepare_target
from torch_boost.estimators.task import LabelledRows, Task
from torch_boost.estimators.warm_start import is_warm, joined_schema, known_schema
from torch_boost.kernels.backends import check_backend, resolve_device
from torch_boost.learners.checks import check_flag
from torch_boost.learners.data import Data
from torch_boost.learners.interface import Learner
from torch_boost.models.bagged import BaggedModel
from torch_boost.models.file import schema_state


def find_ranks(estimator: Estimator, X: Any) -> Group | None:
    """Return the ranks that fit together, or None if this process fits alone."""
    distributed = getattr(estimator, "distributed", False)
    if isinstance(distributed, bool | np.bool_) and not distributed:
        return None
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        check_flag("distributed", distributed)  # in a process group this waits until all ranks can raise

    device = home_of(X)
    with suppress(ValueError):  # as does this
        device = resolve_device(estimator.device, device)
    return Group(device)


def task_by_columns(estimator: Estimator, ranks: Group, rows: LabelledRows, options: dict[str, Any]) -> Task:
    """Return boosting's task, in which each rank predicts its own rows and searches its own columns."""
    joined = _join(estimator, ranks, rows, options)
    shards = joined.shards

    found_schema = find_schema(shards, categorical_features(estimator), known_schema(estimator))
    schema = joined_schema(found_schema, estimator._schema) if is_warm(estimator) else found_schema
    values = encoded_shard(shards, schema)
    data = DistributedData(ranks, values, shards.sizes, schema, joined.device, estimator.backend)
    if schema is not found_schema:
        data.index_occurring_categories()
    return joined.task(data)


def task_by_members(estimator: Estimator, learner: Learner, ranks: Group, rows: LabelledRows) -> Task:
    """Return bagging's task, in which each rank has the whole table and fits some of the members."""
    joined = _join(estimator, ranks, rows, {})
    X = whole_table(joined.shards, learner.reads_numbers)
    data = ranks.together(lambda: prepare_data(estimator, learner, X, joined.device))
    return joined.task(data)


class _Joined(NamedTuple):
    """All that a task needs but its table."""

    shards: Shards
    target: Target
    device: torch.device
    seed: int

    def task(self, data: Data) -> Task:
        shards = self.shards
        data.groups = group_codes(shards.groups, data.n_rows)
        return shards.group.together(lambda: Task.of(data, self.target, self.seed, shards.offset, shards.group))


def _join(estimator: Estimator, ranks: Group, rows: LabelledRows, options: dict[str, Any]) -> _Joined:
    shard, device = ranks.together(lambda: _read_own_rows(estimator, rows))
    seeds = ranks.each(lambda: fit_seed(estimator))
    check_alike(ranks.each(lambda: _settings(estimator, device, options)))
    shards = join_shards(ranks, shard)

    try:
        target = prepare_target(estimator, shards.y, sum(shards.sizes), shards.sample_weight)
    except ValueError as error:
        raise ValueError(f"In the rows of all ranks, counted in rank order: {error}") from error
    return _Joined(shards, target, device, seeds[0])


def _read_own_rows(estimator: Any, rows: LabelledRows) -> tuple[Shard, torch.device]:
    check_flag("distributed", estimator.distributed)
    shard = read_shard(*rows)
    device = resolve_device(estimator.device, home_of(rows.X if shard.X is None else shard.X))
    check_backend(estimator.backend, device)
    return shard, device


def _settings(estimator: Estimator, device: torch.device, options: dict[str, Any]) -> dict[str, Any]:
    """Return all that the ranks must have in common, by the name that an error gives it."""
    settings: dict[str, Any] = {"The estimator": estimator.stored_as}
    for name, value in estimator.get_params().items():
        if name.rpartition("__")[2] not in RANK_LOCAL_ARGUMENTS:
            settings[name] = comparable(value)
    for name, value in options.items():
        if value is not None:
            settings[name] = "given"
    settings["The kind of device"] = device.type
    settings["The earlier fit"] = _model_checksum(estimator) if is_warm(estimator) else None
    return settings


def _model_checksum(estimator: Estimator) -> str:
    model = estimator._model
    tensors: list[Tensor]
    if isinstance(model, BaggedModel):
        tensors = [model.members.leaf_values, *(draws.seeds for draws in model.draws)]
    else:
        tensors = [model.history.strengths, model.ensemble.leaf_values]

    checksum = zlib.crc32(repr([estimator._classes.tolist(), schema_state(estimator._schema)]).encode())
    for tensor in tensors:
        checksum = zlib.crc32(tensor.cpu().numpy().tobytes(), checksum)
    return f"checksum {checksum:08x}"
