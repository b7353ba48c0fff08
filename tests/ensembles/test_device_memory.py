from types import SimpleNamespace

import numpy as np
import pytest
import torch

from torch_boost.data import limits
from torch_boost.data.schema import Schema
from torch_boost.ensembles.device_memory import check_device_memory
from torch_boost.kernels.interface import Criterion
from torch_boost.learners.tree import TreeLearner


@pytest.mark.parametrize(
    ("n_outputs", "target_statistics", "row_bytes"),
    [(1, False, 28 + 40), (1, True, 28 + 40 + 28 + 2 * 2), (9, True, 28 + 9 * 40 + 2 * 28 + 2 * (9 + 2))],
)
def test_the_estimate_counts_the_tables_of_target_statistics(monkeypatch, n_outputs, target_statistics, row_bytes):
    monkeypatch.setattr(limits, "free_bytes", lambda device: 0)
    schema = Schema([np.arange(100.0), *[None] * 27])
    data = SimpleNamespace(
        device=torch.device("meta"), schema=schema, n_rows=10**9, n_features=28, has_codes=lambda max_bins: False
    )
    learner = TreeLearner(Criterion.NEWTON, max_depth=2, max_bins=255)
    with pytest.raises(MemoryError, match=rf"needs about {row_bytes}\.0\d GB"):
        check_device_memory(learner, data, 1, n_outputs, target_statistics)
