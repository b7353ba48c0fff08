"""Trees against a brute force, and their three builders against each other."""

from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import torch_boost as tb
from tests import oracle
from tests.tables import noisy, samples
from torch_boost.learners import tree as learner

CRITERIA = st.sampled_from(["gini", "entropy", "error", "squared_error", "squared_error"])
LIMITS = st.builds(
    oracle.Limits,
    st.sampled_from([1, 2, 3, 99, 99]),
    st.sampled_from([2, 2, 5]),
    st.sampled_from([1, 1, 3]),
    st.sampled_from([0, 0, 0.1]),
)


def targets(sample, criterion):
    """Regression gets a few tied values on some tables, and all different ones on others."""
    if criterion != "squared_error":
        return sample.y
    return 1.5 * sample.y - 2 + np.sin(np.arange(len(sample.y))) * (sample.n_classes == 2)


def tree_of(criterion, **options):
    kind = tb.DecisionTreeRegressor if criterion == "squared_error" else tb.DecisionTreeClassifier
    return kind(criterion=criterion, **options)


def paths(tree, X):
    """Return for each node the rows that pass through it, and the nodes of the splits."""
    splits = tree.module_.is_split.cpu().numpy().nonzero()[0]
    through = tree.apply(X) == np.arange(2 * len(splits) + 1)[:, None]
    for number in reversed(range(len(splits))):
        through[splits[number]] = through[2 * number + 1] | through[2 * number + 2]
    return through, splits.tolist()


def test_every_node_is_the_brute_forces(on):
    @settings(max_examples=120 if on["backend"] == "numba" else 25)
    @given(samples(rows=(1, 2, 7, 20, 45)), CRITERIA, LIMITS)
    def check(sample, criterion, limits):
        tree = tree_of(criterion, **limits._asdict(), categorical_features=sample.categorical, **on)
        tree.fit(sample.X, targets(sample, criterion), sample.w)
        X, y, w = (part[sample.w > 0] for part in (sample.X, targets(sample, criterion), sample.w))
        regression, stored = criterion == "squared_error", tree.module_.splits
        y, n_classes = (y, 0) if regression else (tree.classes_.searchsorted(y), tree.n_classes_)
        (through, splits), found = paths(tree, X), tree.predict(X) if regression else tree.predict_proba(X)
        depths = [0]
        for node, rows in enumerate(through):
            best = oracle.best_node_splits(
                X[rows], y[rows], w[rows], criterion, n_classes, sample.categorical, limits, w.sum()
            )
            assert (node in splits) == (bool(best) and depths[node] < limits.max_depth)
            if node not in splits:
                wanted = np.average(y[rows] if regression else np.eye(n_classes)[y[rows]], 0, w[rows])
                np.testing.assert_allclose(found[rows] - wanted, 0, atol=1e-11)
                continue
            number, first = splits.index(node), best[0]
            left, depths = through[2 * number + 1][rows], depths + [depths[node] + 1] * 2
            assert stored.feature[number] == first.feature
            if first.feature in sample.categorical:  # where equally good sets have no agreed order
                assert any(np.array_equal(left, split.left ^ flip) for split in best for flip in (False, True))
            else:
                np.testing.assert_array_equal(left, first.left)
                assert stored.threshold[number].item() == pytest.approx(first.threshold, rel=1e-7, abs=0)
                assert stored.missing_left[number] == first.missing_left
        assert (tree.get_depth(), tree.get_n_leaves()) == (max(depths), len(splits) + 1)

    check()


def grown_by(builder, model, *data):
    """Return the state of `model`, fitted by one of the builders alone."""
    slots = {"depth first": 0, "sorting": 0, "search": 2**40}[builder]
    choice = {"SEARCH_SLOTS": dict.fromkeys(learner.SEARCH_SLOTS, slots), "FEWEST_SEARCHED_CELLS": 0}
    others = {"depth first": "grow_levels", "sorting": "split_by_search", "search": "split_by_sorting"}
    unused = {others[builder], "grow_levels" if builder == "depth first" else "grow_depth_first"}
    with mock.patch.multiple(learner, **choice, **dict.fromkeys(unused)):
        return {name: part.cpu() for name, part in model.fit(*data).module_.state_dict().items()}


def assert_same_trees(found, expected):
    for name in expected:
        slack = 1e-9 if name.endswith(("leaf_values", "gains", "alphas")) else 0
        torch.testing.assert_close(found[name], expected[name], rtol=slack, atol=slack, msg=name)


def test_the_search_grows_the_depth_first_trees(on):
    @settings(max_examples=60 if on["backend"] == "numba" else 25)
    @given(samples(), CRITERIA, st.integers(1, 5), st.sampled_from([2, 9]), st.sampled_from([0.6, 1.0]))
    def check(sample, criterion, depth, min_split, features):
        bagging = tb.BaggingRegressor if criterion == "squared_error" else tb.BaggingClassifier
        tree = tree_of(criterion, max_depth=depth, min_samples_split=min_split)
        model = bagging(tree, 3, max_features=features, categorical_features=sample.categorical, random_state=0)
        data = (sample.X, targets(sample, criterion), sample.w)
        expected = grown_by("depth first", model, *data)
        assert_same_trees(grown_by("search", model.set_params(**on), *data), expected)

    check()


def test_sorting_grows_the_depth_first_forests(device):
    @settings(max_examples=70)
    @given(samples(), CRITERIA, LIMITS, st.sampled_from([1, 0.6, None]), st.booleans())
    def check(sample, criterion, limits, features, bootstrap):
        forest = tb.RandomForestRegressor if criterion == "squared_error" else tb.RandomForestClassifier
        model = forest(3, criterion=criterion, **limits._asdict(), max_features=features, bootstrap=bootstrap)
        model.set_params(categorical_features=sample.categorical, random_state=0)
        data = (sample.X, targets(sample, criterion), sample.w)
        expected = grown_by("depth first", model, *data)
        assert_same_trees(grown_by("sorting", model.set_params(backend="torch", device=device), *data), expected)

    check()


@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_builders_agree_on_a_table_that_needs_radix_passes_and_runs(criterion, n_classes):
    X, y = noisy(5000, 4, n_classes)
    X[::9, 0], X[:, 1], X[:, 2] = np.nan, (X[:, 1] + y).round(), X[:, 2].round(1)
    data = (X, y + X[:, 3] if criterion == "squared_error" else y, np.random.default_rng(0).exponential(size=len(y)))
    tree = tree_of(criterion, max_depth=5, categorical_features=[1])
    expected = grown_by("depth first", tree, *data)
    assert_same_trees(grown_by("search", tree, *data), expected)
    assert_same_trees(grown_by("sorting", tree.set_params(backend="torch"), *data), expected)
