"""What a round costs the host in launches and reads, and the device in memory, as meta tensors show it."""

from dataclasses import replace

import numpy as np
import pytest
import torch

pytest.importorskip("triton")

from tests.kernels.cuda import compiling
from tests.kernels.watching import META, Reads, Watch
from tests.tables import noisy
from torch_boost.data import limits
from torch_boost.data.table import encode_table
from torch_boost.data.targets import make_labels
from torch_boost.ensembles.driver import BoostingDriver
from torch_boost.ensembles.gradient_boosting import GradientParams
from torch_boost.ensembles.losses import LogLoss, SquaredError
from torch_boost.kernels.backends import make_backend
from torch_boost.kernels.interface import Criterion, Problem
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data
from torch_boost.learners.tree import TreeLearner


def watched_round(monkeypatch, table, loss, n_classes, constraints=(None, None), **options):
    """Return the `Reads` of a round of gradient boosting on meta tensors, and the kernels that it launches."""
    monkeypatch.setattr(type(loss), "check_targets", lambda *_: None)
    data = Data.of(table, META, "triton")
    n_rows = len(table.values)
    batch = Batch.whole(data, make_labels(np.arange(3) % (n_classes or 2), 3), 0)
    y = batch.y[:, :1].expand(1, n_rows)
    counts = batch.counts[:, :1].expand(1, n_rows)
    batch = replace(batch, classes=batch.classes[:n_classes], y=y if n_classes else y.double(), counts=counts)
    params = GradientParams(TreeLearner(Criterion.NEWTON, **options), 2, 0.1, "", loss, None, None, 1.0, *constraints)
    with Reads():
        boosting = BoostingDriver(params, data, batch)
        boosting.step()  # which indexes the table for trees
    launched = []
    for module in compiling.MODULES:
        monkeypatch.setattr(module, "launch", lambda function, *arguments, **sizes: launched.append(function))
    with Reads() as watch:
        boosting.step()
    assert watch.stayed_on_meta()
    return watch, launched


@pytest.mark.parametrize(
    ("loss", "n_classes", "options", "n_reads"),
    [
        (SquaredError(), 0, {"max_leaf_nodes": 3, "max_features": 1, "constraints": ([1, 0, 0], [[0, 1], [2]])}, 0),
        (LogLoss(), 3, {"max_depth": 2, "l1_regularization": 1}, 2),  # is a step large, and is the loss finite?
    ],
)
def test_whole_rounds_of_gradient_boosting_run_without_any_data(monkeypatch, loss, n_classes, options, n_reads):
    table = encode_table(noisy(100, 3)[0].round(), [1])
    reads, _ = watched_round(monkeypatch, table, loss, n_classes, **options)
    assert reads.count == n_reads


def test_a_round_of_depth_six_has_the_launches_that_the_manual_gives(monkeypatch):
    table = encode_table(torch.zeros(1, 1).expand(10**7, 28))
    watch, launched = watched_round(monkeypatch, table, LogLoss(), 2, max_depth=6)
    assert watch.count == 2
    assert len(launched) == 57
    assert round(sum(made.numel() > 0 for made in watch.made), -2) == 1600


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
    sample = TreeLearner(Criterion.GINI).sample(batch, batch.masses())
    assert len(TreeLearner(Criterion.GINI, 6).grower(data, sample, 2)()[0].where) == 127
    with pytest.raises(MemoryError, match=r"10,000,000 rows needs about \d\.\d\d GB.*a lower max_depth"):
        TreeLearner(Criterion.GINI).grower(data, sample, 2)()
