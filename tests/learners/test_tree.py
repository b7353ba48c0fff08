"""Trees against a brute force, and the engine's paths against each other."""

import warnings

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.tree import DecisionTreeRegressor

import torch_boost as tb
from tests import oracle
from tests.learners.growing import (
    CRITERIA,
    LIMITS,
    PATHS,
    assert_is_the_brute_forces,
    assert_same_trees,
    fitted_state,
    forest_of,
    large_table,
    targets,
    trace,
    tree_of,
)
from tests.tables import noisy, samples

PENALTIES = st.builds(
    oracle.Penalties,
    min_samples_leaf=st.sampled_from([1, 1, 4]),
    min_child_weight=st.sampled_from([0, 0.5]),
    l2_regularization=st.sampled_from([0, 1.0]),
    min_gain=st.sampled_from([0, 0.05]),
    l1_regularization=st.just(0),
)


def assert_all_paths_agree(model, data, device):
    expected = fitted_state(model.set_params(backend="torch", device=device), *data)
    model.set_params(backend="numba", device="cpu")
    for path in PATHS:
        assert_same_trees(fitted_state(model, *data, path=path), expected)


def test_every_node_is_the_brute_forces(on):
    @settings(max_examples=120 if on["backend"] == "numba" else 25)
    @given(samples(rows=(1, 2, 7, 20, 45)), CRITERIA, LIMITS, st.sampled_from(list(PATHS)))
    def check(sample, criterion, limits, path):
        tree = tree_of(criterion, **limits._asdict(), categorical_features=sample.categorical, **on)
        fitted_state(tree, sample.X, targets(sample, criterion), sample.w, path=path)
        assert_is_the_brute_forces(tree, sample, criterion, limits)

    check()


def test_every_newton_split_is_the_brute_forces(on):
    @settings(max_examples=120 if on["backend"] == "numba" else 25)
    @given(samples(rows=(2, 7, 20, 45, 120), categories=False), PENALTIES, st.sampled_from(list(PATHS)))
    def check(sample, penalties, path):
        has_weight = sample.w > 0
        X = sample.X[has_weight]
        y = sample.y[has_weight] % 2
        w = sample.w[has_weight]
        assume(0 < y.sum() < len(y))
        model = tb.GradientBoostingClassifier(n_estimators=3, max_depth=3, **penalties._asdict(), **on)
        with warnings.catch_warnings(action="ignore"):  # that no tree has a split
            fitted_state(model, X, y, w, path=path)

        _, before, after = model.staged_decision_function(X)
        w = w / w.mean()
        p = expit(before)
        gradients = w * (p - y)
        hessians = w * p * (1 - p)

        tree = model.estimators_[2]
        through, depths, split_nodes = trace(tree, X)
        for node, rows in enumerate(through):
            best = oracle.best_newton_split(X[rows], gradients[rows], hessians[rows], penalties)
            assert (node in split_nodes) == (best is not None and depths[node] < 3)
            if node in split_nodes:
                number = split_nodes.index(node)
                assert tree.module_.splits.feature[number] == best.feature
                np.testing.assert_array_equal(through[2 * number + 1][rows], best.left)
            else:
                step = -0.1 * gradients[rows].sum() / (hessians[rows].sum() + penalties.l2_regularization)
                assert abs(step) > 1 or (after - before)[rows] == pytest.approx(step, abs=1e-9)

    check()


@pytest.mark.parametrize("path", PATHS)
def test_a_light_leaf_takes_its_own_newton_step(path, on):
    X = np.arange(6.0)[:, None]
    y = np.array([0, 0, 0, 1e9, 2e9, 4e9])
    w = np.array([1, 1, 1, 1e-18, 2e-18, 3e-18])
    options = {"min_samples_leaf": 3, "min_child_weight": 0, "l2_regularization": 0, "max_depth": 1, **on}
    model = tb.GradientBoostingRegressor(n_estimators=1, learning_rate=1, **options)
    fitted_state(model, X, y, w, path=path)
    assert model.predict(X)[3] == pytest.approx(np.average(y[3:], weights=w[3:]), rel=1e-9)


@pytest.mark.parametrize("path", PATHS)
def test_best_first_splits_the_leaf_that_gains_most(path, on):
    X, _ = noisy(400)
    y = X[:, 0] + np.sin(3 * X[:, 1]) * X[:, 2]
    for n_leaves in (2, 5, 23):
        tree = tb.DecisionTreeRegressor(max_leaf_nodes=n_leaves, **on)
        fitted_state(tree, X, y, path=path)
        sklearn_tree = DecisionTreeRegressor(max_leaf_nodes=n_leaves).fit(X, y)
        np.testing.assert_allclose(tree.predict(X), sklearn_tree.predict(X))


def test_all_paths_grow_the_same_forests(device):
    growth = {
        "max_features": st.sampled_from([1, 0.6, None]),
        "bootstrap": st.booleans(),
        "max_leaf_nodes": st.sampled_from([None, None, 2, 6]),
        "category_smoothing": st.sampled_from([0, 0, 3.0]),
        "min_samples_category": st.sampled_from([1, 1, 4]),
    }

    @settings(max_examples=70)
    @given(samples(), CRITERIA, LIMITS, st.fixed_dictionaries(growth))
    def check(sample, criterion, limits, options):
        model = forest_of(criterion, 3, categorical_features=sample.categorical, **limits._asdict(), **options)
        assert_all_paths_agree(model, (sample.X, targets(sample, criterion), sample.w), device)

    check()


@pytest.mark.parametrize("criterion", ["gini", "entropy", "error", "squared_error", "newton"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_all_paths_agree_on_a_table_with_many_bins(criterion, n_classes, device):
    X, y, w = large_table(6000, n_classes)
    options = {"max_depth": 5, "categorical_features": [1]}
    if criterion == "newton":
        model = tb.GradientBoostingClassifier(n_estimators=3, learning_rate=1, subsample=0.8, random_state=0, **options)
    else:
        model = tree_of(criterion, **options)
    if criterion == "squared_error":
        y = y + X[:, 3]
    assert_all_paths_agree(model, (X, y, w), device)


@pytest.mark.parametrize(
    "model",
    [
        tb.DecisionTreeClassifier(min_samples_leaf=30),
        tb.DecisionTreeRegressor(max_depth=10),  # with more nodes than tags
        tb.GradientBoostingClassifier(n_estimators=8, learning_rate=1),
        tb.AdaBoostClassifier(tb.DecisionTreeClassifier(max_depth=4), n_estimators=4),
    ],
    ids=lambda model: type(model).__name__,
)
def test_threads_do_not_change_a_bit(model):
    X, y, _ = large_table(70_000, 2)
    expected = fitted_state(model.set_params(n_jobs=1), X, y)
    assert_same_trees(fitted_state(model.set_params(n_jobs=3), X, y), expected, tolerance=0)
    assert_same_trees(fitted_state(model, X, y, path="sorting"), expected)


def test_small_and_large_sets_route_many_rows_as_they_do_a_few():
    rng = np.random.default_rng(0)
    X = np.stack([rng.integers(0, 200, 2000), rng.integers(0, 5, 2000)], 1).astype(float)
    y = X[:, 0] % 2 + X[:, 1] % 2 + rng.normal(size=2000) / 10
    module = tb.DecisionTreeRegressor(max_depth=5, categorical_features=[0, 1]).fit(X, y).module_
    assert module.splits.set_sizes.min() < 4
    assert module.splits.set_sizes.max() > 64

    X[::7] = np.nan
    X[::11] += 100
    rows = torch.from_numpy(X)
    assert torch.equal(module(rows), torch.cat([module(part) for part in rows.split(100)]))


def test_shallow_trees_predict_many_rows_as_they_do_a_few():
    @settings(max_examples=40)
    @given(samples(rows=(30, 200)), st.sampled_from([1, 3, 7]))
    def check(sample, depth):
        forest = tb.RandomForestClassifier(3, max_depth=depth, categorical_features=sample.categorical, random_state=0)
        module = forest.fit(sample.X, sample.y).module_
        X = torch.from_numpy(sample.X)
        at_thresholds = module.members.splits.threshold.to(X.dtype)[:, None].expand(-1, X.shape[1])
        rows = torch.cat([X, at_thresholds, X * 2, X.flip(1), X * torch.nan] * 4)
        assert torch.equal(module(rows), torch.cat([module(part) for part in rows.split(100)]))

    check()
