"""`distributed=True`: every rank's arguments of `fit` become one `Task`, or the same error on all ranks."""

import zlib
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.conventions import for_training
from torch_boost.data.groups import group_codes
from torch_boost.data.rows import StreamRows
from torch_boost.data.schema import Schema
from torch_boost.data.sparse import is_sparse
from torch_boost.data.streams import Progress, TableStream
from torch_boost.data.table import Table
from torch_boost.data.targets import Target
from torch_boost.distributed.data import DistributedData
from torch_boost.distributed.group import Group
from torch_boost.distributed.rows import SeveralRanks
from torch_boost.distributed.schema import find_schema
from torch_boost.distributed.settings import RANK_LOCAL_ARGUMENTS, check_alike, check_same_backend, comparable
from torch_boost.distributed.shards import (
    Shard,
    Shards,
    common_outline,
    encoded_shard,
    join_shards,
    read_shard,
    whole_table,
    with_some_row,
)
from torch_boost.estimators.base import Estimator
from torch_boost.estimators.fitted import device_of
from torch_boost.estimators.prepare import (
    categorical_features,
    fit_seed,
    keeps_only_codes,
    prepare_data,
    prepare_target,
)
from torch_boost.estimators.rank_targets import own_group_codes, own_target
from torch_boost.estimators.runtime import reading_progress
from torch_boost.estimators.task import LabelledRows, Task
from torch_boost.estimators.warm_start import is_warm, joined_schema, known_schema
from torch_boost.kernels.backends import binned_backend_name, check_backend, is_numba, resolve_device
from torch_boost.learners.checks import check_flag
from torch_boost.learners.data import Data
from torch_boost.learners.interface import Learner
from torch_boost.learners.stream_data import StreamData
from torch_boost.models.bagged import BaggedModel
from torch_boost.models.stored_schema import schema_state


def find_ranks(estimator: Estimator, X: Any) -> Group | None:
    """Return the ranks that fit together, or None if this process fits alone."""
    distributed = getattr(estimator, "distributed", False)
    if isinstance(distributed, bool | np.bool_) and not distributed:
        return None
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        check_flag("distributed", distributed)  # in a process group this waits until all ranks can raise

    device = device_of(X)
    with suppress(ValueError):  # as does this
        device = resolve_device(estimator.device, device)
    return Group(device)


def verbose_on_rank(verbose: Any, ranks: Group) -> Any:
    """Return `verbose` for this rank. Under "auto" only the first shows a bar, since ranks may share a terminal."""
    return False if verbose == "auto" and ranks.rank > 0 else verbose


def boosting_task(
    estimator: Estimator, learner: Learner, ranks: Group, rows: LabelledRows, options: dict[str, Any]
) -> Task:
    """Return boosting's task. The ranks share out the rows of a table that is held as codes, and else the columns."""
    stream = ranks.each(lambda: keeps_only_codes(learner))[0]  # the ranks' arguments have not been compared yet
    own = _read(estimator, ranks, rows, options, stream)
    stays_sparse = is_numba(estimator.backend, own.device) and any(ranks.each(lambda: is_sparse(own.shard.X)))
    if stream and not stays_sparse:
        return _task_by_rows(estimator, ranks, own)
    return _task_by_columns(estimator, ranks, own)


def task_by_members(estimator: Estimator, learner: Learner, ranks: Group, rows: LabelledRows) -> Task:
    """Return bagging's task, in which each rank has the whole table and fits some of the members."""
    own = _read(estimator, ranks, rows, {}, stream=False)
    shards = join_shards(ranks, own.shard)
    target = _joined_target(estimator, shards)
    X = whole_table(shards, learner.reads_numbers)
    data = ranks.together(lambda: prepare_data(estimator, learner, X, own.device))
    return _joined_task(data, shards, target, own.seed)


class _RankInput(NamedTuple):
    """What one rank starts with."""

    shard: Shard
    device: torch.device
    seed: int  # the same on all


def _read(estimator: Any, ranks: Group, rows: LabelledRows, options: dict[str, Any], stream: bool) -> _RankInput:
    ranks.together(lambda: check_flag("distributed", estimator.distributed))
    shard = read_shard(ranks, *rows, stream=stream, progress=_progress(estimator, ranks))
    device = ranks.together(lambda: _checked_device(estimator, rows.X if shard.X is None else shard.X))
    seeds = ranks.each(lambda: fit_seed(estimator))
    check_alike(ranks.each(lambda: _settings(estimator, device, options)))
    return _RankInput(shard, device, seeds[0])


def _checked_device(estimator: Estimator, X: Any) -> torch.device:
    device = resolve_device(estimator.device, X.device if isinstance(X, TableStream) else device_of(X))
    check_backend(estimator.backend, device)
    return device


def _progress(estimator: Estimator, ranks: Group) -> Progress:
    return partial(reading_progress, verbose_on_rank(estimator.verbose, ranks))


def _schema(estimator: Estimator, ranks: Group, X: Any, outline: Schema) -> tuple[Schema, bool]:
    """Return the columns of all ranks' rows, and whether a warm start has added categories that they may lack."""
    known = known_schema(estimator)
    found = find_schema(ranks, X, outline, categorical_features(estimator), known, _progress(estimator, ranks))
    schema = found if known is None else joined_schema(found, known)
    return schema, schema is not found


def _task_by_rows(estimator: Estimator, ranks: Group, own: _RankInput) -> Task:
    """Each rank keeps only its own rows, with their targets and weights."""
    check_same_backend(ranks.each(lambda: binned_backend_name(estimator.backend, own.device)))
    outline, n_rows = common_outline(ranks, own.shard)
    schema, has_further_categories = _schema(estimator, ranks, own.shard.X, outline)
    shard = with_some_row(ranks, own.shard)

    def own_data() -> Data:
        if isinstance(shard.X, TableStream):
            return StreamData(StreamRows(shard.X, schema, own.device, _progress(estimator, ranks)), estimator.backend)
        table = Table(for_training(schema.values(shard.X)), schema)
        return Data.of(table, own.device, estimator.backend, shard.X)

    data = ranks.together(own_data)
    data.ranks = SeveralRanks(ranks, data.n_rows)
    data.groups = own_group_codes(ranks, shard.groups)
    if has_further_categories:
        data.index_occurring_categories()
    return Task.of(data, own_target(estimator, ranks, shard, n_rows), own.seed, shard.offset, ranks)


def _task_by_columns(estimator: Estimator, ranks: Group, own: _RankInput) -> Task:
    """Each rank predicts its own rows and searches its own columns."""
    shards = join_shards(ranks, ranks.together(own.shard.loaded))
    target = _joined_target(estimator, shards)
    schema, has_further_categories = _schema(estimator, ranks, shards.X, shards.outline)
    data = DistributedData(ranks, encoded_shard(shards, schema), shards.sizes, schema, own.device, estimator.backend)
    if has_further_categories:
        data.index_occurring_categories()
    return _joined_task(data, shards, target, own.seed)


def _joined_target(estimator: Estimator, shards: Shards) -> Target:
    try:
        return prepare_target(estimator, shards.y, sum(shards.sizes), shards.sample_weight)
    except ValueError as error:
        raise ValueError(f"In the rows of all ranks, counted in rank order: {error}") from error


def _joined_task(data: Data, shards: Shards, target: Target, seed: int) -> Task:
    data.groups = group_codes(shards.groups, data.n_rows)
    return shards.group.together(lambda: Task.of(data, target, seed, shards.offset, shards.group))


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
