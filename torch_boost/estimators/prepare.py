"""The first step of every fit: the user's rows become a `Task`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch

from torch_boost.data.containers import is_foreign_frame
from torch_boost.data.groups import group_codes
from torch_boost.data.matrices import as_matrix, as_samples
from torch_boost.data.names import named_columns
from torch_boost.data.rows import Rows, StreamRows
from torch_boost.data.sources import OpenRows, open_rows
from torch_boost.data.streams import Progress, TableStream
from torch_boost.data.summaries import TableSummary, schema_of_parts
from torch_boost.data.table import encode_table, outline, outline_with_identifiers
from torch_boost.data.targets import Target, is_multilabel, make_labels, make_multilabel_target, make_regression_target
from torch_boost.data.vectors import row_offsets
from torch_boost.ensembles.gradient_boosting import GradientParams
from torch_boost.estimators.base import Estimator
from torch_boost.estimators.fitted import device_of
from torch_boost.estimators.runtime import reading_progress, seed_of
from torch_boost.estimators.task import LabelledRows, Task
from torch_boost.estimators.warm_start import is_warm, known_schema, with_known_categories, with_known_classes
from torch_boost.kernels.backends import resolve_device
from torch_boost.learners.data import Data
from torch_boost.learners.interface import Learner
from torch_boost.learners.stream_data import StreamData


def prepare_task(estimator: Estimator, learner: Learner, rows: LabelledRows) -> Task:
    """Check and encode the training rows of a fit in one process."""
    _check_members_are_local(estimator)
    progress = partial(reading_progress, estimator.verbose)
    source = OpenRows(rows.X, rows.y, rows.sample_weight, rows.groups)
    X, y, sample_weight, groups = open_rows(source, stream=keeps_only_codes(learner), progress=progress)

    data: Data
    if isinstance(X, TableStream):
        data = _stream_data(estimator, X, progress)
    else:
        device = resolve_device(estimator.device, device_of(X))
        samples = as_matrix(X) if learner.reads_numbers else as_samples(X)
        data = prepare_data(estimator, learner, samples, device)
    if is_foreign_frame(X):
        data.rows.with_original(X)

    target = prepare_target(estimator, y, data.n_rows, sample_weight)
    offset = None if rows.offset is None else row_offsets(rows.offset, data.n_rows)
    data.groups = group_codes(groups, data.n_rows)
    return Task.of(data, target, fit_seed(estimator), offset)


def keeps_only_codes(learner: Learner) -> bool:
    """Say whether `learner` needs no more of a dense table than its bins."""
    return isinstance(learner, GradientParams) and learner.learner.max_bins is not None


def _stream_data(estimator: Estimator, stream: TableStream, progress: Progress) -> Data:
    """Find the schema of a stream. Its rows are read again when they are binned."""
    device = resolve_device(estimator.device, stream.device)
    known = known_schema(estimator)
    columns = outline(as_matrix(stream.head))
    named = named_columns(categorical_features(estimator), columns.names, columns.n_features)
    schema = schema_of_parts(lambda listed: TableSummary.of_stream(stream, listed, progress), columns, named, known)
    data = StreamData(StreamRows(stream, schema, device, progress), estimator.backend)
    return data if known is None else with_known_categories(data, known)


def prepare_data(estimator: Estimator, learner: Learner, X: Any, device: torch.device) -> Data:
    """Return the table. It is encoded as numbers, unless only third-party estimators will read it."""
    known = known_schema(estimator)
    if not learner.reads_numbers:
        schema = outline_with_identifiers(X, categorical_features(estimator), known)
        return Data(Rows(X, schema, device), None, estimator.backend)

    table = encode_table(X, categorical_features(estimator), known)
    data = Data.of(table, device, estimator.backend, X)
    return data if known is None else with_known_categories(data, known)


def prepare_target(estimator: Estimator, y: Any, n_rows: int, sample_weight: Any) -> Target:
    """Return the labels or regression targets, with one weight for each row."""
    if estimator._regression:
        return make_regression_target(y, n_rows, sample_weight, estimator._several_targets)

    class_weight = estimator._class_weight()
    if estimator._several_targets and is_multilabel(y):
        return make_multilabel_target(y, n_rows, sample_weight, class_weight)
    if not is_warm(estimator):
        return make_labels(y, n_rows, sample_weight, class_weight)

    if isinstance(class_weight, Mapping):  # it may name a class of the last fit that these rows lack
        present = make_labels(y, n_rows).classes.tolist()
        class_weight = {**dict.fromkeys(present, 1.0), **class_weight}
    return with_known_classes(make_labels(y, n_rows, sample_weight, class_weight), estimator._classes)


def fit_seed(estimator: Estimator) -> int:
    """Return the seed of this fit. A warm start keeps the last one, so that it goes on as one longer fit would."""
    if is_warm(estimator) and estimator._last_fit.seed is not None:
        return estimator._last_fit.seed
    if estimator.random_state is None and not estimator._is_stochastic():
        return 0
    return seed_of(estimator.random_state)


def categorical_features(estimator: Estimator) -> Any:
    """Return the columns that `estimator` names as categorical, or that its members do."""
    by_member = map(categorical_features, _our_members(estimator))
    named = [columns for columns in (estimator.categorical_features, *by_member) if columns is not None]
    if any(not np.array_equal(columns, named[0]) for columns in named):
        raise ValueError(
            "An ensemble and its members share one table, but name different categorical_features. Name them once."
        )
    return named[0] if named else None


def _check_members_are_local(estimator: Estimator) -> None:
    """Raise if a member asks for several ranks, since it would be fitted on this rank's rows alone."""
    for member in _our_members(estimator):
        if getattr(member, "distributed", False):
            raise ValueError(
                f"The {type(member).__name__} in this {type(estimator).__name__} has distributed=True, which only "
                "the outermost estimator acts on. Set it there if that one takes it, or leave it out."
            )
        _check_members_are_local(member)


def _our_members(estimator: Estimator) -> list[Estimator]:
    return [member for member in estimator._members() if isinstance(member, Estimator)]
