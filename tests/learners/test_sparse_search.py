"""The searches of a sparse table, by each of their paths, against those of its dense form."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import torch_boost as tb
from tests.learners.growing import CRITERIA, PATHS, assert_same_trees, fitted_state, forest_of, targets
from tests.tables import samples

pytestmark = pytest.mark.filterwarnings("ignore:No tree has a split")


def assert_all_paths_agree(model, X, *data):
    expected = fitted_state(model, X, *data)
    stored = sparse.csr_array(X)
    for path in PATHS:
        assert_same_trees(fitted_state(model, stored, *data, path=path), expected)


@settings(max_examples=80)
@given(samples(), CRITERIA, st.integers(0, 2**32))
def test_awkward_forests(sample, criterion, seed):
    rng = np.random.default_rng(seed)
    draws = rng.random(sample.X.shape)
    zero_fractions = rng.choice([0, 0.5, 0.9, 1], sample.X.shape[1])
    X = np.where(draws < zero_fractions, 0, sample.X)
    options = {"max_features": [1, 0.6, None][seed % 3], "min_samples_leaf": int(rng.choice([1, 1, 2, 9]))}
    model = forest_of(criterion, 2, categorical_features=sample.categorical, **options)
    assert_all_paths_agree(model, X, targets(sample, criterion), sample.w)


@cache
def words(n_classes):
    """Columns from always to never stored: counts, signed reals with missing values, and categories."""
    rng = np.random.default_rng(0)
    X = rng.poisson(3 / np.arange(1, 1301), (1200, 1300)) * np.ones(1300, np.float32)
    X[:, ::3] *= rng.standard_normal((1200, 434))
    X[:, 9] += 10
    X[:, 700] = 0
    X[:, 1200] = X[:, 5]
    signal = np.tanh(X[:, :300]) @ rng.standard_normal(300) + rng.standard_normal(1200) / 3
    X[::7, 3] = np.nan
    X[::50, 40] = np.nan
    return X, signal.argsort().argsort() * n_classes // 1200, rng.exponential(size=1200)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "model",
    [
        tb.DecisionTreeClassifier(max_depth=7, criterion="entropy"),
        tb.RandomForestClassifier(1, min_samples_leaf=3),
        tb.BaggingClassifier(tb.DecisionTreeClassifier(max_depth=3), n_estimators=2, max_features=0.5),
        tb.GradientBoostingClassifier(n_estimators=2, max_depth=4, subsample=0.9, min_samples_leaf=5),
    ],
    ids=lambda model: type(model).__name__,
)
def test_trees_on_many_words(model, n_classes):
    assert_all_paths_agree(model.set_params(categorical_features=[1], random_state=0), *words(n_classes))


@pytest.mark.parametrize(("variant", "n_classes"), [("discrete", 2), ("discrete", 3), ("real", 2), ("gentle", 3)])
def test_stumps_on_many_words(variant, n_classes):
    X, y, w = words(n_classes)
    w = np.where(w > 0.1, w, 0)
    model = tb.AdaBoostClassifier(n_estimators=60, algorithm=variant, categorical_features=[1])
    expected = fitted_state(model, X, y, w)
    assert (np.count_nonzero(X, 0)[expected["splits.feature"]] < len(X) / 64).any()  # rare ones win too
    assert_same_trees(fitted_state(model, sparse.csr_array(X), y, w), expected)


@pytest.mark.parametrize("variant", ["discrete", "real", "gentle"])
def test_a_column_of_one_cell_wins_once_its_row_has_grown_heavy(variant):
    y = np.arange(900) % 2
    X = np.column_stack([y, np.eye(900, 40)]).astype(np.float32)
    y[:6] = 1 - y[:6]
    model = tb.AdaBoostClassifier(n_estimators=25, algorithm=variant)
    expected = fitted_state(model, X, y)
    assert expected["splits.feature"][0] == 0 < expected["splits.feature"].max()
    assert_same_trees(fitted_state(model, sparse.csr_array(X), y), expected)


def test_a_table_that_stores_nothing():
    X = sparse.csr_array((30, 4))
    y = np.arange(30) % 3 == 0
    for model in (tb.DecisionStumpClassifier(), tb.DecisionTreeClassifier(), tb.GradientBoostingClassifier()):
        np.testing.assert_allclose(model.fit(X, y).predict_proba(X)[:, 1], 1 / 3)
