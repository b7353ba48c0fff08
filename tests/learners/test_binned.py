"""A binned fit is the exact fit of the table of bin numbers."""

import warnings

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.metrics import log_loss

import torch_boost as tb
from tests import oracle
from tests.tables import noisy, samples, with_zeros
from torch_boost.data.table import encode_table
from torch_boost.estimators.validation import validation_mask
from torch_boost.kernels import binning
from torch_boost.kernels.bins import bin_fractions
from torch_boost.kernels.cpu import backend as cpu_backend

SMALL = {"n_estimators": 3, "max_depth": 3, "min_samples_leaf": 1, "min_samples_category": 1, "random_state": 0}
MODELS = [
    tb.GradientBoostingClassifier(**SMALL),
    tb.GradientBoostingClassifier(**SMALL, subsample=0.6, max_features=0.6, max_leaf_nodes=5),
    tb.GradientBoostingRegressor(**SMALL, l1_regularization=0.3, interaction_cst="no_interactions"),
    tb.GradientBoostingRegressor(**SMALL, loss="poisson", subsample=0.7),
    tb.GradientBoostingRegressor(**SMALL, loss="quantile", quantile=[0.2, 0.7], subsample=0.7),
    tb.GradientBoostingRegressor(**SMALL, loss="huber"),
    tb.DecisionTreeClassifier(criterion="entropy"),
    tb.DecisionTreeRegressor(min_samples_leaf=2),
    tb.RandomForestClassifier(3, random_state=0),
    tb.AdaBoostClassifier(tb.DecisionTreeClassifier(max_depth=2), n_estimators=3),
    tb.BaggingRegressor(tb.GradientBoostingRegressor(**SMALL, subsample=0.8), 3, random_state=0),
]


def with_bins(model, max_bins, **options):
    name = "estimator__max_bins" if hasattr(model, "estimator") else "max_bins"
    return clone(model).set_params(**{name: max_bins}, **options)


def outputs(model, X, y, w):
    """Return what a model, fitted on all the rows, predicts for those that have weight."""
    with warnings.catch_warnings(action="ignore"):  # that no tree has a split
        model.fit(X, y, w)
    predict = model.predict_proba if is_classifier(model) else model.predict
    return predict(X[w > 0])


def numbered(X, w, max_bins, categorical=()):
    """Return `X` with bin numbers in its numeric columns."""
    X = X.copy()
    for feature in range(X.shape[1]):
        if feature not in categorical:
            X[:, feature] = oracle.bin_numbers(X[:, feature], w > 0, max_bins)
    return X


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_a_binned_fit_is_the_exact_fit_of_the_bin_numbers(model, on):
    @settings(max_examples=25 if on["backend"] == "numba" else 4)
    @given(samples(rows=(7, 30, 90, 400)), st.sampled_from([2, 5, 16, 255]))
    def check(sample, max_bins):
        X, y, w, _, categorical = sample
        assume(len(set(y[w > 0])) > 1)
        options = {"categorical_features": categorical, **on}
        actual = outputs(with_bins(model, max_bins, **options), X, y, w)
        expected = outputs(with_bins(model, None, **options), numbered(X, w, max_bins, categorical), y, w)
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)

    check()


@pytest.mark.parametrize("max_bins", [3, 20])
@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_a_sparse_table_is_binned_as_the_dense_one(model, max_bins):
    X, y = with_zeros(300)
    w = np.arange(len(y)) % 4
    model = with_bins(model, max_bins, categorical_features=[2])
    np.testing.assert_allclose(outputs(model, sparse.csr_array(X), y, w), outputs(model, X, y, w), atol=1e-9)


def test_monotone_constraints_hold_on_bins(on):
    X, y = noisy(600)
    model = tb.GradientBoostingClassifier(**SMALL, monotonic_cst=[-1, 0, 0, 1], **on)
    w = np.ones(len(y))
    expected = outputs(with_bins(model, None), numbered(X, w, 12), y, w)
    np.testing.assert_allclose(outputs(with_bins(model, 12), X, y, w), expected, atol=1e-9)


def test_a_threshold_lies_halfway_between_two_bins():
    X = np.array([0, 1, 2, 3, 10, 11, 12, 13.0])[:, None]
    tree = tb.DecisionTreeRegressor(max_bins=2).fit(X, X[:, 0] ** 2)
    assert tree.module_.splits.threshold.tolist() == [6.5]


def test_a_narrow_numpy_integer_is_as_good_a_number_of_bins():
    X, y = noisy(600)
    actual = tb.DecisionTreeClassifier(max_bins=np.uint8(200)).fit(X, y)
    expected = tb.DecisionTreeClassifier(max_bins=200).fit(X, y)
    torch.testing.assert_close(actual.module_.state_dict(), expected.module_.state_dict())


def test_rare_extremes_stand_out():
    X = np.random.default_rng(0).standard_normal((20_000, 1))
    y = np.sort(X[:, 0])[-10] <= X[:, 0]
    model = tb.GradientBoostingClassifier(min_samples_leaf=1).fit(X, y)
    assert model.predict_proba(X[y])[:, 1].mean() > 0.7


@pytest.mark.parametrize("flag", [1, 0.5])
def test_a_flag_that_is_set_in_30_of_a_million_rows_has_a_bin_of_its_own(flag):
    X = np.zeros((1_000_000, 1), np.float32)
    X[::2] = 2
    X[np.random.default_rng(0).choice(len(X), 30, replace=False)] = flag
    assert binning.find_bins(encode_table(X, None), 255).lowest.tolist() == [0, flag, 2]
    tree = tb.DecisionTreeClassifier(max_bins=255).fit(X, X[:, 0] == flag)
    assert tree.predict([[0], [flag], [2]]).tolist() == [False, True, False]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_long_column_has_the_bins_of_the_definition(dtype):
    rng = np.random.default_rng(0)
    column = rng.standard_normal(12_000).round(1).astype(dtype)  # with both zeros
    column[rng.random(len(column)) < 0.1] = np.nan
    column[:2] = np.inf, -np.inf
    table = encode_table(column[:, None], None)
    actual = binning.find_bins(table, 20).numbered(table.values)
    np.testing.assert_array_equal(actual[:, 0], oracle.bin_numbers(column, np.ones(len(column), bool), 20))


def test_a_sample_gives_about_the_bins_of_all_rows(monkeypatch):
    monkeypatch.setattr(binning, "SAMPLE_ROWS", 5000)
    actual = binning.find_bins(encode_table(np.linspace(0, 1, 100_000)[:, None], None), 16)
    np.testing.assert_allclose(actual.edges(0), bin_fractions(16)[1:], atol=0.02)


def test_rows_without_weight_or_held_out_do_not_move_the_bins():
    X, y = noisy(400)
    w = np.arange(len(y)) % 2
    model = tb.GradientBoostingClassifier(**SMALL, max_bins=8)
    expected = clone(model).fit(X[w > 0], y[w > 0]).predict_proba(X)
    np.testing.assert_allclose(model.fit(np.where(w[:, None], X, 50), y, w).predict_proba(X), expected)

    model.set_params(validation_fraction=0.3)
    expected = model.fit(X, y).predict_proba(X)
    held_out = validation_mask(model, y)
    np.testing.assert_array_equal(model.fit(np.where(held_out[:, None], 50, X), y).predict_proba(X), expected)


def test_the_default_fit_sorts_no_index(monkeypatch):
    monkeypatch.delattr(cpu_backend, "sort_columns")
    model = tb.GradientBoostingClassifier(n_estimators=2, subsample=0.5, validation_fraction=0.2).fit(*noisy())
    assert model.backend_ == "numba"


@pytest.mark.parametrize("max_bins", [6, 255, None])
def test_rows_that_a_round_does_not_draw_move_as_the_model_predicts(max_bins):
    X, y = with_zeros(200)
    model = tb.GradientBoostingClassifier(**SMALL, subsample=0.2, max_bins=max_bins, categorical_features=[2])
    model.set_params(n_estimators=10, max_depth=5).fit(X, y)
    losses = [log_loss(y, probabilities) for probabilities in model.staged_predict_proba(X)]
    np.testing.assert_allclose(model.loss_curve_, losses)


@pytest.mark.parametrize("max_bins", [255, None])
@pytest.mark.parametrize("weights", ["equal", "one heavy", "spread"])
def test_no_packed_cell_overflows_on_a_tie_of_many_rows(weights, max_bins):
    """All of a side's gradients have one sign and the largest size, in more rows than a cell may hold."""
    n_rows = 3 * 2**16 + 5
    rng = np.random.default_rng(0)
    is_high = rng.random(n_rows) < 0.5
    X = np.stack([np.zeros(n_rows), is_high, rng.random(n_rows) < 0.2], 1)
    y = np.where(is_high, 1e9, -1e9) + 1e7 * X[:, 2]
    w = np.exp(10 * rng.standard_normal(n_rows)) if weights == "spread" else np.ones(n_rows)
    if weights == "one heavy":
        w[7] = 1e6
    options = {"min_samples_leaf": 1, "min_child_weight": 0, "l2_regularization": 0, "max_bins": max_bins}
    model = tb.GradientBoostingRegressor(n_estimators=1, learning_rate=1, max_depth=2, **options).fit(X, y, w)
    np.testing.assert_allclose(model.predict(X), y, rtol=1e-4)


def test_large_counts_are_summed_in_full():
    X, y = noisy(20)
    member = tb.GradientBoostingClassifier(n_estimators=2, min_samples_leaf=30_000)
    bag = tb.BaggingClassifier(member, 2, max_samples=300_000, random_state=0)
    expected = clone(bag).set_params(backend="torch").fit(X, y).predict_proba(X)
    assert np.ptp(expected[:, 0]) > 0.05
    np.testing.assert_allclose(bag.fit(X, y).predict_proba(X), expected, atol=1e-9)


@pytest.mark.parametrize("shape", [(150_000, 11), (3000, 150)])
@pytest.mark.parametrize("subsample", [1.0, 0.7])
def test_threads_do_not_change_a_bit(shape, subsample):
    X, y = noisy(*shape)
    X[::7, 0] = np.nan
    model = tb.GradientBoostingClassifier(n_estimators=3, subsample=subsample, random_state=0)
    one = clone(model).set_params(n_jobs=1).fit(X, y)
    for n_jobs in (2, 5):
        other = clone(model).set_params(n_jobs=n_jobs).fit(X, y)
        torch.testing.assert_close(other.module_.state_dict(), one.module_.state_dict(), rtol=0, atol=0)
        np.testing.assert_array_equal(other.loss_curve_, one.loss_curve_)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("max_bins", [30, None])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_threads_that_grow_subtrees_give_the_tree_of_one_thread(form, max_bins, n_classes):
    X, y = with_zeros(12_000, 20, n_classes)
    X[:, 2] = np.random.default_rng(0).integers(0, 40, len(X))
    tree = tb.DecisionTreeClassifier(max_bins=max_bins, max_features=0.7, categorical_features=[2], random_state=0)
    one = clone(tree).set_params(n_jobs=1).fit(form(X), y)
    four = clone(tree).set_params(n_jobs=4).fit(form(X), y)
    assert len(one.module_.splits.sets) > 100
    torch.testing.assert_close(four.module_.state_dict(), one.module_.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("max_bins", [0, 1, 256, 2.5, "auto", True])
@pytest.mark.parametrize("kind", [tb.GradientBoostingClassifier, tb.DecisionTreeRegressor, tb.RandomForestClassifier])
def test_max_bins_out_of_range_is_refused(kind, max_bins):
    with pytest.raises(ValueError, match="max_bins must be a whole number from 2 to 255, or None"):
        kind(max_bins=max_bins).fit(*noisy())


def test_no_bin_starts_between_values_that_float32_barely_tells_apart():
    twins = np.repeat(np.linspace(1, 2, 2000), 2) + np.tile([0, 1e-9], 2000)
    found = binning.find_bins(encode_table(twins[:, None], None), 64)
    assert len(found.lowest) > 55
    assert (found.lowest[1:] - found.highest[:-1]).min() > 1e-4

    seconds = 1.7e9 + np.arange(4000.0)
    assert len(binning.find_bins(encode_table(seconds[:, None], None), 64).lowest) == 64
