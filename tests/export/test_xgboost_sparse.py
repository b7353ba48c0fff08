"""XGBoost reads an absent cell as missing, where we read it as 0."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.base import clone

import torch_boost as tb
from tests import zoo
from tests.analysis.sums import SUMS_OF_TREES
from tests.export.reading import CLOSE, assert_agrees, xgboost
from torch_boost.estimators.base import record_file
from torch_boost.models import file

BOOSTED = tb.GradientBoostingRegressor(n_estimators=4, min_samples_leaf=5)


def table(seed=0, with_nan=False):
    """Return zeros among values of either sign. Column 0 has categories with 0, and column 1 categories without."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((200, 5)).astype(np.float32) * (rng.random((200, 5)) < [1, 1, 0.3, 0.6, 0.9])
    X[:, 0] = rng.integers(0, 4, 200)
    X[:, 1] = rng.integers(1, 4, 200)
    signal = 2 * (X[:, 0] % 2) + (X[:, 1] == 2) + (X[:, 2:] == 0).sum(1) + X[:, 2:].sum(1)
    if with_nan:
        X[::6, 3] = np.nan
        signal[::6] += 5
    return X, signal.argsort().argsort() * 3 // 200


def assert_predicts(booster, model, X):
    np.testing.assert_allclose(booster.predict(xgboost.DMatrix(X)), model.predict(X), **CLOSE)


@pytest.mark.filterwarnings("ignore:Column 1 has categories", "ignore:.*drawn by every member")
@pytest.mark.parametrize("name", SUMS_OF_TREES)
def test_sparse_and_dense_rows_are_predicted_and_explained_alike(export, name):
    X, y = table()
    model = zoo.fit(clone(zoo.NATIVE[name]).set_params(categorical_features=[0, 1]), sparse.csr_array(X), y)
    booster = export(model)
    X = table(seed=1)[0]
    X[::9, 1] = 0
    for rows in (sparse.csr_array(X), X):
        assert_agrees(booster, model, rows, xgboost.DMatrix(rows))


@pytest.mark.parametrize(
    "convert",
    [sparse.csc_matrix, sparse.coo_array, lambda X: torch.tensor(X).to_sparse()],
    ids=["csc", "coo", "torch"],
)
def test_files_pickles_and_members_remember_the_sparse_table(export, convert, tmp_path):
    X, y = table()
    model = tb.RandomForestRegressor(2, max_depth=4, random_state=0).fit(convert(X), y)
    model.save(tmp_path / "model")
    for copy in (tb.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), model.estimators_[1]):
        assert_predicts(export(copy), copy, sparse.csr_array(X))


def test_a_model_of_a_libsvm_file_takes_a_matrix_without_names(export):
    X, y = table()
    model = clone(BOOSTED).fit(sparse.csr_array(X), y)
    record_file(model, list("12345"), None)
    assert_predicts(export(model), model, sparse.csr_array(X))


@pytest.mark.parametrize("options", [{}, {"sparse": True}, {"strict": False}])
def test_a_sparse_table_with_nan_is_exported_only_for_dense_rows(export, options):
    X, y = table(with_nan=True)
    model = clone(BOOSTED).fit(sparse.csr_array(X), y)
    with pytest.raises(ValueError, match=r"also held NaN.*sparse=False"):
        export(model, **options)
    assert_predicts(export(model, sparse=False), model, X)


def test_a_model_of_a_dense_table_is_exported_for_sparse_rows_on_request(export):
    X, y = table()
    model = clone(BOOSTED).fit(X, y)
    assert_predicts(export(model, sparse=True), model, sparse.csr_array(X))


def test_a_new_fit_forgets_the_sparse_table(export):
    X, y = table(with_nan=True)
    model = clone(BOOSTED).fit(sparse.csr_array(X), y).fit(X, y)
    assert_predicts(export(model), model, X)


@pytest.mark.parametrize(("first", "named"), [(sparse.csr_array, "also held NaN"), (np.asarray, "mixed them")])
def test_a_warm_start_remembers_the_earlier_table(export, first, named):
    X, y = table(with_nan=True)
    model = clone(BOOSTED).fit(first(X), y)
    model.set_params(warm_start=True, n_estimators=6).fit(sparse.csr_array(np.nan_to_num(X)), y)
    with pytest.raises(ValueError, match=named):
        export(model)


def as_release_2_stored(model, path):
    model.save(path)
    state = file.read_state(path)
    del state["fitted"]["table_form"]
    file.write_state(path, state)
    return tb.load(path)


def test_an_older_model_must_be_told_which_rows_it_is_for(export, tmp_path):
    X, y = table()
    model = as_release_2_stored(clone(BOOSTED).fit(sparse.csr_array(X), y), tmp_path / "model")
    with pytest.raises(ValueError, match=r"format 1 or 2.*sparse=False.*sparse=True"):
        export(model)
    assert_predicts(export(model, sparse=True), model, sparse.csr_array(X))
    assert_predicts(export(model, sparse=False), model, table(with_nan=True)[0])


def test_an_older_model_of_a_frame_is_for_dense_rows(export, tmp_path):
    X, y = table(with_nan=True)
    X = pd.DataFrame(X).add_prefix("x")
    model = as_release_2_stored(clone(BOOSTED).fit(X, y), tmp_path / "model")
    assert_predicts(export(model), model, X)
