"""The sparse and the dense form of a table give the same model and the same predictions."""

import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.naive_bayes import MultinomialNB

import torch_boost as tb
from tests import zoo
from tests.tables import samples, untidy, with_zeros
from torch_boost.data import sparse as sparse_module
from torch_boost.ensembles import gating

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta", "ignore:Sparse invariant")

ROUNDED = {"net": 1e-6, "bagged nets": 1e-6, "gated blend": 1e-6, "stacking": 1e-6}  # which sum in another order


def assert_same_model(found, expected, tolerance=1e-12):
    states = (model.module_.state_dict() for model in (found, expected))
    torch.testing.assert_close(*states, rtol=tolerance, atol=tolerance, equal_nan=True)


@pytest.mark.parametrize("name", zoo.NATIVE)
def test_every_estimator(name, monkeypatch):
    monkeypatch.setattr(sparse_module, "BLOCK_CELLS", 200)
    monkeypatch.setattr(gating, "MAX_CHECKS", 2)
    (X, y) = with_zeros()
    later = with_zeros(seed=1)[0]
    estimator = clone(zoo.NATIVE[name]).set_params(categorical_features=[2])
    tolerance = ROUNDED.get(name, 1e-12)
    found = zoo.fit(estimator, untidy(X), y)
    expected = zoo.fit(estimator, X, y)
    assert_same_model(found, expected, tolerance)
    outputs = zoo.outputs(found, later)
    np.testing.assert_allclose(zoo.outputs(found, untidy(later)), outputs, atol=1e-12)
    for tensor in (torch.tensor(later).to_sparse(), torch.tensor(later).to_sparse_csr()):
        np.testing.assert_allclose(found.module_(tensor).detach(), outputs, atol=1e-12)
        assert isinstance(zoo.outputs(found, tensor), torch.Tensor)
    for method in ("apply", "staged_predict", "transform"):
        if hasattr(found, method):
            np.testing.assert_equal(*(list(getattr(found, method)(table)) for table in (untidy(later), later)))
    np.testing.assert_equal(getattr(found, "oob_score_", None), getattr(expected, "oob_score_", None))


@pytest.mark.filterwarnings("ignore:No tree has a split")
@settings(max_examples=40)
@given(
    samples(rows=(7, 30, 90, 300)),
    st.sampled_from(["boosted stumps", "real stumps", "tree", "gradient values", "regression forest"]),
)
def test_awkward_tables(sample, name):
    X = np.where(np.random.default_rng(len(sample.y)).random(sample.X.shape) < 0.6, 0, sample.X)
    y = np.append(sample.y[:-2], [0, 1])
    w = np.append(sample.w[:-2], [1, 1])
    estimator = clone(zoo.NATIVE[name]).set_params(categorical_features=sample.categorical, random_state=0)
    found = clone(estimator).fit(untidy(X), y, w)
    expected = estimator.fit(X, y, w)
    assert_same_model(found, expected)
    np.testing.assert_array_equal(zoo.outputs(found, untidy(X)), zoo.outputs(found, X))


@pytest.mark.parametrize("kind", [tb.AdaBoostClassifier, tb.GradientBoostingClassifier])
def test_validation_and_warm_start_with_a_new_category(kind, on):
    (X, y) = with_zeros()
    (later, labels) = with_zeros(seed=1)
    later[:5, 2] = 7
    models = []
    for form in (untidy, np.asarray):
        model = kind(n_estimators=3, warm_start=True, categorical_features=[2], random_state=0, **on).fit(form(X), y)
        models.append(model.set_params(n_estimators=6).fit(form(later), labels, eval_set=(form(X), y)))
    assert_same_model(*models)
    np.testing.assert_allclose(*(model.validation_errors_ for model in models))


def test_a_booster_pickles_its_sparse_table():
    X, y = with_zeros()
    found = pickle.loads(pickle.dumps(tb.Booster(untidy(X), y)))
    expected = tb.Booster(X, y)
    for booster in (found, expected) * 3:
        booster.step()
    torch.testing.assert_close(found(torch.tensor(X).to_sparse()), expected(torch.tensor(X)))


class OnlySparse(MultinomialNB):
    def _check_X(self, X):
        assert sparse.issparse(X)
        return super()._check_X(X)


@pytest.mark.parametrize("form", [sparse.coo_matrix, lambda X: torch.tensor(X).to_sparse_csc()])
def test_outside_estimators_get_the_sparse_matrix(form):
    X, y = with_zeros()
    X = np.abs(np.nan_to_num(X))
    found, expected = (
        tb.StackingClassifier([("bayes", kind()), *zoo.PAIR], kind(), cv=2, passthrough=True, random_state=0)
        .fit(table, y)
        .predict_proba(table)
        for kind, table in ((OnlySparse, form(X)), (MultinomialNB, X))
    )
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("kind", [tb.StackingClassifier, tb.StackingRegressor])
def test_a_linear_final_learner_with_weights_infinities_and_large_numbers(kind):
    X, y = with_zeros()
    X[:, 4], X[:, 5], X[5, 0], X[6, 6], X[:, 7] = 1e9 + 1e3 * y + X[:, 4], X[:, 5] * 1e8, np.inf, -np.inf, np.nan
    member = zoo.SMALL if kind is tb.StackingRegressor else zoo.SHALLOW
    stack = kind([("tree", member)], cv=2, passthrough=True, categorical_features=[2], random_state=0)
    found, expected = (clone(stack).fit(table, y, np.arange(90) % 4) for table in (untidy(X), X))
    inputs = (model.module_.combiner.final.features.state_dict() for model in (found, expected))
    torch.testing.assert_close(*inputs, equal_nan=True)
    np.testing.assert_allclose(zoo.outputs(found, untidy(X)), zoo.outputs(expected, X), atol=5e-3)  # the solver's


def test_analysis_and_plots():
    figure = pytest.importorskip("matplotlib.figure").Figure
    X, y = with_zeros()
    X[:, 7] += 1  # whose median is not zero
    model = tb.AdaBoostClassifier(n_estimators=20, categorical_features=[2]).fit(X, y)
    found, expected = (
        [
            tb.analysis.contributions(model, table[:5], reference=table),
            tb.plot.decision_boundary(model, table, features=(0, 1), resolution=9, ax=figure())
            .axes[0]
            .images[0]
            .get_array()
            .data,
            tb.plot.shape_functions(model, table, features=0, ax=figure()).axes[0].get_xlim(),
        ]
        for table in (untidy(X), X)
    )
    np.testing.assert_equal(found, expected)


@pytest.mark.parametrize("name", ["boosted stumps", "tree", "gradient values", "stacking"])
def test_a_million_columns_are_never_dense(name):
    X, y = with_zeros(50_000)  # dense, the wide table would take 400 GB
    narrow = sparse.csr_array(X)
    wide = sparse.csr_array((narrow.data, narrow.indices * 125_000, narrow.indptr), (len(X), 10**6))
    estimator = tb.StackingClassifier(zoo.PAIR, cv=2) if name == "stacking" else zoo.NATIVE[name]
    found, expected = (zoo.outputs(zoo.fit(estimator, table, y), table) for table in (wide, narrow))
    np.testing.assert_allclose(found, expected)
