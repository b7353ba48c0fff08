"""Comparing what XGBoost makes of an exported file with the model itself."""

import numpy as np
import pytest

import torch_boost as tb

xgboost = pytest.importorskip("xgboost")
CLOSE = {"rtol": 1e-4, "atol": 2e-5}


def matrix(booster, values):
    columns = {"feature_names": booster.feature_names, "feature_types": booster.feature_types}
    return xgboost.DMatrix(np.asarray(values), enable_categorical=True, **columns)


def assert_agrees(booster, model, X, data=None, **options):
    if data is None:
        data = matrix(booster, model.encode(X))
    shap_values = np.atleast_3d(tb.analysis.shap_values(model, X, **options))
    n_rows = X.shape[0]

    margins = booster.predict(data, output_margin=True).reshape(n_rows, -1)
    np.testing.assert_allclose(margins, shap_values.sum(1), **CLOSE)

    contributions = booster.predict(data, pred_contribs=True).reshape(n_rows, -1, shap_values.shape[1])
    np.testing.assert_allclose(contributions.swapaxes(1, 2), shap_values, **CLOSE)
