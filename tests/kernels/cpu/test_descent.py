"""The descent of deep trees, whose rows go down level by level, and then one by one."""

import numpy as np
import pytest
import torch

import torch_boost as tb
from torch_boost.models.predictor import descend


def leaves_by_plain_torch(trees, rows):
    n_nodes = 2 * trees.sizes.flatten() + 1
    start = (torch.arange(len(n_nodes)), n_nodes.cumsum(0) - n_nodes)
    return descend(trees.splits, trees.is_split, start, trees.depth, rows)


@pytest.mark.parametrize("estimator", [tb.DecisionTreeRegressor, tb.DecisionTreeClassifier])
@pytest.mark.parametrize("has_missing", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_any_number_of_rows_reaches_the_leaves_that_plain_torch_finds(estimator, has_missing, dtype):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(530, 3))
    X[::7, 0] = np.nan if has_missing else 0.0
    trees = estimator().fit(X, rng.integers(0, 3, 530)).module_

    on_thresholds = trees.splits.threshold[trees.splits.threshold.isfinite(), None].expand(-1, 3)
    table = torch.cat([torch.from_numpy(X), on_thresholds]).to(dtype)
    for n_rows in (1, 7, 256, 263, len(table)):
        rows = table[:n_rows]
        expected = leaves_by_plain_torch(trees, rows)
        assert torch.equal(trees.leaves(rows), expected)
        assert torch.equal(trees.scores(rows), trees.leaf_values[expected[:, 0]])


def test_rows_go_on_alone_where_a_tree_is_very_deep():
    X = np.arange(60.0)[:, None]
    trees = tb.DecisionTreeClassifier().fit(X, np.arange(60) % 2).module_
    assert trees.depth > 50
    rows = torch.from_numpy(X).flip(0)
    assert torch.equal(trees.leaves(rows), leaves_by_plain_torch(trees, rows))


def test_rows_in_several_spans_get_the_sum_of_all_trees():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 4))
    X[rng.random(X.shape) < 0.1] = np.nan
    model = tb.GradientBoostingRegressor(n_estimators=5, max_depth=None, max_leaf_nodes=140, min_samples_leaf=1)
    trees = model.fit(X, rng.normal(size=3000)).module_.ensemble

    rows = torch.from_numpy(X)
    expected = trees.leaf_values[leaves_by_plain_torch(trees, rows)].sum(1)
    torch.testing.assert_close(trees.scores(rows), expected, rtol=0, atol=1e-12)
