"""The same decimals predict alike as float32 and as float64."""

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.base import clone

import torch_boost as tb
from torch_boost.data.sorted import midpoints
from torch_boost.kernels.cpu.runtime.jit import entry
from torch_boost.kernels.cpu.trees.threshold import threshold_between

MODELS = {
    "stumps": tb.AdaBoostClassifier(n_estimators=20),
    "exact tree": tb.DecisionTreeClassifier(),
    "binned": tb.GradientBoostingClassifier(n_estimators=3, min_samples_leaf=1, max_bins=60),
}


def readings(n_rows, seed):
    return np.random.default_rng(seed).integers(-300, 300, (n_rows, 2)) / 10


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("places", [1, 2, 4])
def test_the_decimal_halfway_goes_left_and_the_next_one_right_in_either_width(dtype, places):
    rng = np.random.default_rng(places)
    middle = rng.integers(-(10**5), 10**5, 5000) // 10 ** rng.integers(0, 5, 5000)
    half_gap = rng.integers(1, 50, 5000)
    low, high = (torch.tensor(((middle + side * half_gap) / 10**places).astype(dtype)) for side in (-1, 1))
    thresholds = midpoints(low, high).numpy()

    np.testing.assert_array_equal(thresholds.astype(np.float32), thresholds)
    for width in (np.float32, np.float64):
        assert ((middle / 10**places).astype(width) <= thresholds).all()
        assert (((middle + 1) / 10**places).astype(width) > thresholds).all()


def test_a_threshold_stays_where_rounding_would_reach_the_higher_value():
    low = torch.tensor([1.7e9 + 1, 1.7e9 + 30], dtype=torch.float64)
    high = torch.tensor([1.7e9 + 2, 1.7e9 + 130], dtype=torch.float64)  # float32 has 1.7e9 and 1.7e9 + 128
    assert midpoints(low, high).tolist() == [1.7e9 + 1.5, 1.7e9 + 80]


@entry
def compiled_threshold(low, high):
    return threshold_between(low, high)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_kernels_find_the_same_thresholds(dtype):
    rng = np.random.default_rng(0)
    extremes = [-np.inf, -3e38, -1e-40, 0, 1e-40, 1.7e9, 1.7e9 + 200, 3e38, np.inf]
    values = np.unique(np.concatenate([readings(100, 0).ravel(), rng.normal(size=50), extremes]).astype(dtype))
    expected = midpoints(torch.tensor(values[:-2]), torch.tensor(values[2:]))
    assert list(map(compiled_threshold, values[:-2].tolist(), values[2:].tolist())) == expected.tolist()


@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("name", MODELS)
def test_either_width_trains_and_predicts_alike(name, wrap, on):
    X = readings(120, 0)
    y = np.sin(X[:, 0]) + X[:, 1] / 30 > 0
    new = readings(2000, 1)
    model = clone(MODELS[name]).set_params(**on)

    expected = model.fit(X, y).predict_proba(new)
    for trained in (np.float64, np.float32):
        model.fit(wrap(X.astype(trained)), y)
        for later in (np.float64, np.float32):
            np.testing.assert_allclose(model.predict_proba(wrap(new.astype(later))), expected, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_undrawn_row_on_a_midpoint_is_trained_on_the_side_that_predicts_it(dtype):
    X = (readings(300, 0) / 3).round(1).astype(dtype)
    y = np.random.default_rng(0).normal(size=300)
    model = tb.GradientBoostingRegressor(n_estimators=20, subsample=0.3, min_samples_leaf=1, random_state=0).fit(X, y)
    squared_errors = np.array([np.mean((stage - y) ** 2) for stage in model.staged_predict(X)])
    np.testing.assert_allclose(model.loss_curve_ / model.loss_curve_[0], squared_errors / squared_errors[0])
