"""The descent of deep trees, whose rows go down eight at a time where none has a missing value."""

import numpy as np
import pytest
import torch

import torch_boost as tb
from torch_boost.models.predictor import descend


@pytest.mark.parametrize("estimator", [tb.DecisionTreeRegressor, tb.DecisionTreeClassifier])
@pytest.mark.parametrize("has_missing", [False, True])
def test_any_number_of_rows_reaches_the_leaves_that_plain_torch_finds(estimator, has_missing):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(530, 3))
    X[::7, 0] = np.nan if has_missing else 0.0
    trees = estimator().fit(X, rng.integers(0, 3, 530)).module_
    start = torch.zeros(1, dtype=torch.int64)

    for n_rows in (1, 7, 8, 9, 256, 263, 530):
        rows = torch.from_numpy(X[:n_rows])
        expected = descend(trees.splits, trees.is_split, (start, start), trees.depth, rows)
        assert torch.equal(trees.leaves(rows), expected)
        assert torch.equal(trees.scores(rows), trees.leaf_values[expected[:, 0]])
