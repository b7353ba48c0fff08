"""What the tests of all tree engines share: growing a tree by a chosen path, and comparing it."""

from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import strategies as st

import torch_boost as tb
from tests import oracle
from tests.tables import noisy
from torch_boost.data.table import encode_table
from torch_boost.kernels.cpu.trees import workspace
from torch_boost.kernels.trees import TreeArrays
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data

# The CPU engine's searches, each forced by what sorting a row is said to cost.
PATHS = {"sorting": 0.0, "histograms": 1e9, "both": workspace.SORT_COST}
CRITERIA = st.sampled_from(["gini", "entropy", "error", "squared_error", "squared_error"])
LIMITS = st.builds(
    oracle.Limits,
    max_depth=st.sampled_from([1, 2, 3, 99, 99]),
    min_samples_split=st.sampled_from([2, 2, 5]),
    min_samples_leaf=st.sampled_from([1, 1, 3]),
    min_weight_fraction_leaf=st.sampled_from([0, 0, 0.1]),
)


def targets(sample, criterion):
    """Regression gets a few tied values on some tables, and all different ones on others."""
    if criterion != "squared_error":
        return sample.y
    y = 1.5 * sample.y - 2
    return y + np.sin(np.arange(len(y))) if sample.n_classes == 2 else y


def large_table(n_rows, n_classes):
    """Enough rows for groups of bins, and enough columns for both halves of a block."""
    X, y = noisy(n_rows, 11, n_classes)
    X[:, 1] = (X[:, 1] + y).round()
    X[:, 2] = X[:, 2].round(1)
    X[:, 4] = X[:, 0].clip(0, 1)
    X[:, 5] = -X[:, 10]  # ties with it
    X[::9, 0] = np.nan
    return X, y, np.random.default_rng(0).exponential(size=n_rows)


def tree_of(criterion, **options):
    kind = tb.DecisionTreeRegressor if criterion == "squared_error" else tb.DecisionTreeClassifier
    return kind(criterion=criterion, **options)


def forest_of(criterion, n_trees, **options):
    kind = tb.RandomForestRegressor if criterion == "squared_error" else tb.RandomForestClassifier
    return kind(n_trees, criterion=criterion, random_state=0, **options)


def fitted_state(model, *data, path="both"):
    """Fit `model`, on the CPU by one of the `PATHS`, and return its state."""
    with mock.patch.object(workspace, "SORT_COST", PATHS[path]):
        model.fit(*data)
    return {name: tensor.cpu() for name, tensor in model.module_.state_dict().items()}


def newton_tree(learner, X, gradients, hessians, backend, device, path="both", categorical=None):
    """Return the `TreeArrays` that `learner` grows on these derivatives."""
    data = Data.of(encode_table(X, categorical), torch.device(device), backend)
    y = torch.from_numpy(gradients)[None].to(device)
    weights = torch.from_numpy(hessians)[None].to(device)
    features = torch.arange(X.shape[1], device=device)[None]
    batch = Batch(np.empty(0), y, torch.ones_like(y, dtype=torch.int32), None, features, features[0, :1])
    with mock.patch.object(workspace, "SORT_COST", PATHS[path]):
        (tree,) = learner.grow(data, batch, weights)
    return TreeArrays(*(field.cpu() for field in tree))


def trace(tree, X):
    """Return the rows that pass through each node [nodes, rows], each node's depth, and the nodes that are split."""
    split_nodes = tree.module_.is_split.cpu().numpy().nonzero()[0].tolist()
    through = tree.apply(X) == np.arange(2 * len(split_nodes) + 1)[:, None]
    for number in reversed(range(len(split_nodes))):
        through[split_nodes[number]] = through[2 * number + 1] | through[2 * number + 2]
    depths = [0]
    for node in split_nodes:
        depths += [depths[node] + 1] * 2
    return through, depths, split_nodes


def assert_same_trees(actual, expected, tolerance=1e-9):
    """Compare two states. Only what is summed from floats may differ, by the `tolerance`."""
    for name in expected:
        allowed = tolerance if name.endswith(("leaf_values", "gains", "alphas", "covers")) else 0
        torch.testing.assert_close(actual[name], expected[name], rtol=allowed, atol=allowed, msg=name)


def assert_is_the_brute_forces(tree, sample, criterion, limits):
    """Check every split and every leaf of a `tree` that was fitted on the `targets` of a `sample`."""
    has_weight = sample.w > 0
    X = sample.X[has_weight]
    y = targets(sample, criterion)[has_weight]
    w = sample.w[has_weight]
    if criterion == "squared_error":
        n_classes = 0
        outputs = y
        predictions = tree.predict(X)
    else:
        n_classes = tree.n_classes_
        y = tree.classes_.searchsorted(y)
        outputs = np.eye(n_classes)[y]
        predictions = tree.predict_proba(X)

    through, depths, split_nodes = trace(tree, X)
    assert tree.get_depth() == max(depths)
    assert tree.get_n_leaves() == len(split_nodes) + 1
    for node, rows in enumerate(through):
        best = oracle.best_node_splits(
            X[rows], y[rows], w[rows], criterion, n_classes, sample.categorical, limits, w.sum()
        )
        assert (node in split_nodes) == (bool(best) and depths[node] < limits.max_depth)
        if node in split_nodes:
            number = split_nodes.index(node)
            _assert_is_best(tree.module_.splits, number, through[2 * number + 1][rows], best, sample.categorical)
        else:
            np.testing.assert_allclose(predictions[rows] - np.average(outputs[rows], 0, w[rows]), 0, atol=1e-11)


def _assert_is_best(splits, number, left, best, categorical):
    first = best[0]
    assert splits.feature[number] == first.feature
    if first.feature in categorical:  # where equally good sets have no agreed order
        assert any(np.array_equal(left, split.left) or np.array_equal(left, ~split.left) for split in best)
        return
    np.testing.assert_array_equal(left, first.left)
    assert splits.threshold[number].item() == pytest.approx(first.threshold, rel=1e-7, abs=0)
    assert splits.missing_left[number] == first.missing_left
