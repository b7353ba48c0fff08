"""A number that an imported model reads as missing is missing on every way to a prediction."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

import torch_boost as tb
from tests.importers.cases import CLOSE

SMALL = {"n_estimators": 4, "max_depth": 4, "n_jobs": 1}


@pytest.fixture(scope="module", params=[("xgboost", 0.0), ("xgboost", -2.0), ("xgboost", 0.1), ("lightgbm", 0.0)])
def case(request):
    """A table, the library's predictions for it, and the imported model. The last column has categories."""
    name, missing = request.param
    library = pytest.importorskip(name)
    rng = np.random.default_rng(0)
    X = rng.integers(-4, 5, (300, 3)).astype(float)
    X[::5, 0] = missing
    X[:, 2] %= 3
    y = X[:, 0] + 20 * (X[:, 0] == missing) + X[:, 1] + 5 * (X[:, 2] == 0)
    if name == "xgboost":
        model = library.XGBRegressor(missing=missing, **SMALL).fit(X, y)
        return X, model.predict(X), tb.from_xgboost(model)
    model = library.LGBMRegressor(zero_as_missing=True, verbose=-1, **SMALL).fit(X, y, categorical_feature=[2])
    return X, model.booster_.predict(X), tb.from_lightgbm(model)


@pytest.mark.parametrize("output", ["predict", "raw"])
@pytest.mark.parametrize("trainable", [False, True])
def test_modules(case, output, trainable):
    X, expected, imported = case
    module = pickle.loads(pickle.dumps(imported.as_module(output, trainable=trainable)))
    for table in (torch.tensor(X), torch.tensor(X).float(), imported.encode(X)):
        np.testing.assert_allclose(module(table).detach(), expected, **CLOSE)


def test_leaves_and_sparse_and_integer_tensors(case):
    X, _, imported = case
    leaves = imported.as_module("leaves")
    assert torch.equal(leaves(torch.tensor(X)), leaves(imported.encode(X)))

    module = imported.as_module()
    np.testing.assert_allclose(module(torch.tensor(X).to_sparse()), imported.predict(sparse.csr_array(X)))
    np.testing.assert_allclose(module(torch.tensor(X).long()), imported.predict(X.astype(int)), **CLOSE)


def test_the_fitted_module(case):
    X, expected, imported = case
    np.testing.assert_allclose(imported.module_(torch.tensor(X)), expected, **CLOSE)


def test_few_rows(case):
    X, expected, imported = case
    np.testing.assert_allclose(imported.predict(pd.DataFrame(X[:6])), expected[:6], **CLOSE)
    np.testing.assert_allclose(imported.predict(X[:1]), expected[:1], **CLOSE)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_onnx(case, dtype, tmp_path):
    pytest.importorskip("onnx")
    runtime = pytest.importorskip("onnxruntime")
    X, expected, imported = case
    tb.to_onnx(imported, tmp_path / "model.onnx", dtype=dtype)
    [predicted] = runtime.InferenceSession(tmp_path / "model.onnx").run(None, {"X": X.astype(dtype)})
    np.testing.assert_allclose(predicted, expected, **CLOSE)
