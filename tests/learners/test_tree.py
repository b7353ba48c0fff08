"""Trees against a brute force, and the engine's paths against each other."""

import warnings
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.tree import DecisionTreeRegressor

import torch_boost as tb
from tests import oracle
from tests.tables import noisy, samples
from torch_boost.kernels.cpu.trees import workspace

PATHS = {"sorting": 0.0, "histograms": 1e9, "both": workspace.SORT_COST}  # by what sorting a row is said to cost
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
    @given(samples(rows=(1, 2, 7, 20, 45)), CRITERIA, LIMITS, st.sampled_from(list(PATHS)))
    def check(sample, criterion, limits, path):
        tree = tree_of(criterion, **limits._asdict(), categorical_features=sample.categorical, **on)
        grown_by(path, tree, sample.X, targets(sample, criterion), sample.w)
        X, y, w = (part[sample.w > 0] for part in (sample.X, targets(sample, criterion), sample.w))
        regression = criterion == "squared_error"
        stored = tree.module_.splits
        y, n_classes = (y, 0) if regression else (tree.classes_.searchsorted(y), tree.n_classes_)
        (through, splits) = paths(tree, X)
        found = tree.predict(X) if regression else tree.predict_proba(X)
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
            number = splits.index(node)
            first = best[0]
            left = through[2 * number + 1][rows]
            depths = depths + [depths[node] + 1] * 2
            assert stored.feature[number] == first.feature
            if first.feature in sample.categorical:  # where equally good sets have no agreed order
                assert any(np.array_equal(left, split.left ^ flip) for split in best for flip in (False, True))
            else:
                np.testing.assert_array_equal(left, first.left)
                assert stored.threshold[number].item() == pytest.approx(first.threshold, rel=1e-7, abs=0)
                assert stored.missing_left[number] == first.missing_left
        assert (tree.get_depth(), tree.get_n_leaves()) == (max(depths), len(splits) + 1)

    check()


def grown_by(path, model, *data):
    """Return the state of `model`, fitted by one of the CPU engine's paths."""
    with mock.patch.object(workspace, "SORT_COST", PATHS[path]):
        return {name: part.cpu() for name, part in model.fit(*data).module_.state_dict().items()}


def assert_same_trees(found, expected, slack=1e-9):
    for name in expected:
        own = slack if name.endswith(("leaf_values", "gains", "alphas", "covers")) else 0
        torch.testing.assert_close(found[name], expected[name], rtol=own, atol=own, msg=name)


def assert_all_paths_agree(model, data, device):
    expected = grown_by("both", model.set_params(backend="torch", device=device), *data)
    for path in PATHS:
        assert_same_trees(grown_by(path, model.set_params(backend="numba", device="cpu"), *data), expected)


def test_every_newton_split_is_the_brute_forces(on):
    @settings(max_examples=120 if on["backend"] == "numba" else 25)
    @given(
        samples(rows=(2, 7, 20, 45, 120), categories=False),
        st.builds(
            oracle.Penalties,
            *map(st.sampled_from, ([1, 1, 4], [0, 0.5], [0, 1.0], [0, 0.05], [0])),
        ),
        st.sampled_from(list(PATHS)),
    )
    def check(sample, penalties, path):
        X, y, w = (part[sample.w > 0] for part in (sample.X, sample.y % 2, sample.w))
        assume(0 < y.sum() < len(y))
        model = tb.GradientBoostingClassifier(n_estimators=3, max_depth=3, **penalties._asdict(), **on)
        with warnings.catch_warnings(action="ignore"):  # that no tree has a split
            grown_by(path, model, X, y, w)
        w = w / w.mean()
        (_, before, after) = model.staged_decision_function(X)
        p = expit(before)
        tree = model.estimators_[2]
        gradients = w * (p - y)
        hessians = w * p * (1 - p)
        (through, splits) = paths(tree, X)
        depths = [0]
        for node, rows in enumerate(through):
            best = oracle.best_newton_split(X[rows], gradients[rows], hessians[rows], penalties)
            assert (node in splits) == (best is not None and depths[node] < 3)
            if node in splits:
                number = splits.index(node)
                depths = depths + [depths[node] + 1] * 2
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
    grown_by(path, model := tb.GradientBoostingRegressor(n_estimators=1, learning_rate=1, **options), X, y, w)
    assert model.predict(X)[3] == pytest.approx(np.average(y[3:], weights=w[3:]), rel=1e-9)


@pytest.mark.parametrize("path", PATHS)
def test_best_first_splits_the_leaf_that_gains_most(path, on):
    X, _ = noisy(400)
    y = X[:, 0] + np.sin(3 * X[:, 1]) * X[:, 2]
    for n_leaves in (2, 5, 23):
        grown_by(path, ours := tb.DecisionTreeRegressor(max_leaf_nodes=n_leaves, **on), X, y)
        theirs = DecisionTreeRegressor(max_leaf_nodes=n_leaves).fit(X, y)
        np.testing.assert_allclose(ours.predict(X), theirs.predict(X))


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
        forest = tb.RandomForestRegressor if criterion == "squared_error" else tb.RandomForestClassifier
        model = forest(3, criterion=criterion, **limits._asdict(), **options)
        model.set_params(categorical_features=sample.categorical, random_state=0)
        assert_all_paths_agree(model, (sample.X, targets(sample, criterion), sample.w), device)

    check()


def large_table(n_rows, n_classes):
    """Enough rows for groups of bins, and enough columns for both halves of a block."""
    X, y = noisy(n_rows, 11, n_classes)
    X[::9, 0], X[:, 1], X[:, 2], X[:, 4] = np.nan, (X[:, 1] + y).round(), X[:, 2].round(1), X[:, 0].clip(0, 1)
    X[:, 5] = -X[:, 10]  # ties with it
    return X, y, np.random.default_rng(0).exponential(size=n_rows)


@pytest.mark.parametrize("criterion", ["gini", "entropy", "error", "squared_error", "newton"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_all_paths_agree_on_a_table_with_many_bins(criterion, n_classes, device):
    X, y, w = large_table(6000, n_classes)
    options = {"max_depth": 5, "categorical_features": [1]}
    boosted = tb.GradientBoostingClassifier(n_estimators=3, learning_rate=1, subsample=0.8, random_state=0, **options)
    model = boosted if criterion == "newton" else tree_of(criterion, **options)
    assert_all_paths_agree(model, (X, y + X[:, 3] if criterion == "squared_error" else y, w), device)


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
    expected = grown_by("both", model.set_params(n_jobs=1), X, y)
    assert_same_trees(grown_by("both", model.set_params(n_jobs=3), X, y), expected, slack=0)
    assert_same_trees(grown_by("sorting", model, X, y), expected)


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
