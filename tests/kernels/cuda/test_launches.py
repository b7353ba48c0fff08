"""What a round costs the host in launches and reads, and the device in memory, as meta tensors show it."""

from dataclasses import replace

import numpy as np
import pytest
import torch

pytest.importorskip("triton")

from tests.kernels.cuda import compiling
from tests.kernels.watching import META, Memory, Reads, Watch
from torch_boost.data import limits
from torch_boost.data.schema import Schema
from torch_boost.data.table import Table, encode_table
from torch_boost.data.targets import make_labels
from torch_boost.ensembles.driver import BoostingDriver
from torch_boost.ensembles.gradient_boosting import GradientParams
from torch_boost.ensembles.losses import LogLoss, SquaredError
from torch_boost.kernels.backends import make_backend
from torch_boost.kernels.interface import Criterion, Problem
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data
from torch_boost.learners.tree import TreeLearner


def meta_boosting(monkeypatch, table, loss, n_classes, subsample=1.0, constraints=(None, None), **options):
    """Return a driver of gradient boosting on a `CodedTable` of meta tensors, after its first round."""
    monkeypatch.setattr(type(loss), "check_targets", lambda *_: None)
    n_features, n_rows = table.codes.shape
    schema = Schema([np.arange(7.0) if by_set else None for by_set in table.is_categorical])
    data = Data.of(Table(torch.zeros(1, 1).expand(n_rows, n_features), schema), META, "triton")
    monkeypatch.setattr(data, "coded", lambda max_bins: table._replace(codes=torch.empty_like(table.codes)))
    batch = Batch.whole(data, make_labels(np.arange(3) % (n_classes or 2), 3), 0)
    y = torch.empty((1, n_rows), dtype=torch.int16 if n_classes else torch.float64, device=META)
    batch = replace(batch, classes=batch.classes[:n_classes], y=y, counts=batch.counts[:, :1].expand(1, n_rows))
    learner = TreeLearner(Criterion.NEWTON, max_bins=255, category_smoothing=10, **options)
    params = GradientParams(learner, 3, 0.1, "", loss, None, None, subsample, *constraints)
    with Reads():
        boosting = BoostingDriver(params, data, batch)
        boosting.step()
    return boosting


def watched_round(monkeypatch, boosting):
    """Return the reads of one more round, and its launches and torch operations together."""
    launched = []
    for module in compiling.MODULES:
        monkeypatch.setattr(module, "launch", lambda function, *arguments, **sizes: launched.append(function))
    with Reads() as watch:
        boosting.step()
    assert watch.stayed_on_meta()
    return watch.count, len(launched) + len(watch.made)


@pytest.mark.parametrize(
    ("loss", "n_classes", "n_categories", "options", "n_operations"),
    [
        (SquaredError(), 0, 0, {}, 64),
        (LogLoss(), 2, 0, {}, 74),
        (LogLoss(), 2, 0, {"subsample": 0.8, "max_features": 0.3}, 76),
        (LogLoss(), 10, 0, {}, 76),
        (LogLoss(), 2, 7, {}, 80),
    ],
)
def test_a_round_of_depth_six_has_the_launches_that_the_manual_gives(
    monkeypatch, loss, n_classes, n_categories, options, n_operations
):
    table = compiling.meta_table(10**7, 28, n_categories)
    boosting = meta_boosting(monkeypatch, table, loss, n_classes, max_depth=6, **options)
    assert watched_round(monkeypatch, boosting) == (0, n_operations)


@pytest.mark.parametrize(
    "options",
    [
        {"max_depth": 12, "l1_regularization": 1},
        {"max_leaf_nodes": 5, "max_features": 1, "constraints": ([1, 0, 0], [[0, 1], [2]])},
    ],
)
def test_deep_constrained_and_best_first_rounds_read_nothing(monkeypatch, options):
    boosting = meta_boosting(monkeypatch, compiling.meta_table(10**5, 3, 7), SquaredError(), 0, **options)
    assert watched_round(monkeypatch, boosting)[0] == 0


@pytest.mark.parametrize(("loss", "n_classes"), [(SquaredError(), 0), (LogLoss(), 2)])
@pytest.mark.parametrize("subsample", [1.0, 0.8])
def test_a_member_takes_a_byte_a_cell_and_40_a_row(monkeypatch, loss, n_classes, subsample):
    monkeypatch.setattr(Reads, "keeps_tensors", False)
    peaks = []
    for n_rows in (10**8, 5 * 10**8):
        table = compiling.meta_table(n_rows, 28)
        with Memory() as memory:
            boosting = meta_boosting(monkeypatch, table, loss, n_classes, subsample, max_depth=6)
            with Reads():
                boosting.step()
        peaks.append(memory.peak)
    assert 30 <= (peaks[1] - peaks[0]) / (4 * 10**8) - 28 <= 40.02  # a tile's loss is the rest


def test_a_binned_fit_that_cannot_fit_is_refused_with_its_estimate_before_it_allocates(monkeypatch):
    monkeypatch.setattr(limits, "free_bytes", lambda device: 30e9)
    table = compiling.meta_table(5 * 10**8, 28)
    with Memory() as memory, pytest.raises(MemoryError, match=r"500,000,000 x 28 values needs about 34\.0\d GB"):
        meta_boosting(monkeypatch, table, LogLoss(), 2, max_depth=6)
    assert memory.peak < 3 * 5 * 10**8  # the labels


def test_the_torch_operations_of_a_round_do_not_grow_with_the_table_or_the_batch():
    counts = []
    for n_rows, n_features, n_members in ((100, 2, 1), (10**7, 28, 32)):
        backend = make_backend("triton", encode_table(torch.zeros(1, 1).expand(n_rows, n_features)), META, 2)
        logs = torch.empty((n_members, n_rows), dtype=torch.float64, device=META)
        allowed = logs.new_empty((n_members, n_features), dtype=torch.bool)
        weights = backend.boost(Problem(Criterion.ERROR, 2, allowed=allowed), logs, logs.long())
        with Watch() as watch:
            weights.scale(weights.best_splits().class_weights, allowed[:, 0])
        assert all(made.is_meta for made in watch.made)
        counts.append(len(watch.made))
    assert counts[0] == counts[1] <= 25


def test_a_batch_that_is_too_large_is_refused(triton_device, monkeypatch):
    backend = make_backend("triton", encode_table(torch.zeros(1, 1).expand(10**6, 2)), META, 2)
    weights = torch.empty((1000, 10**6), dtype=torch.float64, device=META)
    problem = Problem(Criterion.GINI, 2)
    monkeypatch.setattr(limits, "free_bytes", lambda device: 10e9)
    with pytest.raises(MemoryError, match="1,000 members"):
        backend.boost(problem, weights, weights.long())


def test_a_tree_that_cannot_fit_is_refused_and_a_shallow_one_needs_less(monkeypatch):
    data = Data.of(encode_table(torch.zeros(1, 1).expand(10**7, 28)), META, "triton")
    batch = Batch.whole(data, make_labels(np.arange(10**7) > 9, 10**7), 0)
    monkeypatch.setattr(limits, "free_bytes", lambda device: 4e9)
    sample = TreeLearner(Criterion.GINI).sample(batch, batch.counted_weights())
    TreeLearner(Criterion.GINI, 6).grower(data, sample, 2)
    with pytest.raises(MemoryError, match=r"10,000,000 rows needs about \d\.\d\d GB.*a lower max_depth"):
        TreeLearner(Criterion.GINI).grower(data, sample, 2)
