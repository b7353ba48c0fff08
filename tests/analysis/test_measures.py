"""The everyday measures, against their definitions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.svm import LinearSVC

import torch_boost as tb
from torch_boost.analysis import measure


def table(seed, n_classes):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(60, 3))
    return X, np.argsort(np.argsort(X[:, 0] + rng.normal(size=60))) * n_classes // 60


def share_of_pairs_in_order(scores, is_own, weights):
    in_order = (np.sign(scores[is_own, None] - scores[~is_own]) + 1) / 2
    return np.average(in_order, weights=np.outer(weights[is_own], weights[~is_own]))


@settings(max_examples=20)
@given(seed=st.integers(0, 99), n_classes=st.integers(2, 5), has_unseen=st.booleans(), lacks_one=st.booleans())
def test_classes_are_measured_as_defined(seed, n_classes, has_unseen, lacks_one):
    model = tb.AdaBoostClassifier(n_estimators=4).fit(*table(seed, n_classes))
    X, y = table(seed + 1, n_classes)
    weights = np.random.default_rng(seed).integers(0, 4, 60) * ((y != 2) if lacks_one else 1)
    y = np.where(has_unseen & (np.arange(60) % 7 == 0), 99, y)
    shares = model.predict_proba(X)
    own = [max(row[label], 1e-15) if label < 99 else 1e-15 for row, label in zip(shares, y, strict=True)]
    ranked = [1] if n_classes == 2 else [one for one in range(n_classes) if weights[y == one].any()]
    expected = {
        "error": np.average(model.predict(X) != y, weights=weights),
        "log_loss": np.average(-np.log(own), weights=weights),
        "auc": np.mean([share_of_pairs_in_order(shares[:, one], y == one, weights) for one in ranked]),
    }
    assert measure(model, X, y, weights) == pytest.approx(expected)


def test_a_measure_that_the_rows_leave_undefined_is_left_out():
    X, y = table(0, 2)
    assert [*measure(tb.DecisionStumpClassifier().fit(X, y), X[y == 1], y[y == 1])] == ["error", "log_loss"]
    assert [*measure(tb.DecisionTreeRegressor().fit(X, y), X[y == 1], y[y == 1])] == ["error", "rmse", "mae"]


def test_a_model_without_probabilities_is_measured_by_its_votes():
    X, y = table(0, 2)
    model = tb.VotingClassifier([("svm", LinearSVC())]).fit(X, y)
    found = measure(model, X, y)
    assert found["auc"] == pytest.approx(metrics.balanced_accuracy_score(y, model.predict(X)))
    assert found["log_loss"] == pytest.approx(-np.log(1e-15) * (1 - model.score(X, y)))


def test_values_are_measured_as_scikit_learn_does():
    (X, y) = table(0, 30)
    weights = np.arange(60) % 3
    model = tb.DecisionTreeRegressor(max_depth=2).fit(X, y)
    functions = {"error": metrics.mean_squared_error, "rmse": metrics.root_mean_squared_error}
    functions |= {"mae": metrics.mean_absolute_error, "r2": metrics.r2_score}
    expected = {name: function(y, model.predict(X), sample_weight=weights) for name, function in functions.items()}
    assert measure(model, X, y, weights) == pytest.approx(expected)


def test_several_targets_count_alike():
    X, y = table(0, 30)
    Y = np.column_stack([y, X[:, 1]])
    model = tb.DecisionTreeRegressor(max_depth=2).fit(X, Y)
    found = measure(model, X, Y)
    assert found["error"] == pytest.approx(metrics.mean_squared_error(Y, model.predict(X)))
    assert found["r2"] == pytest.approx(model.score(X, Y))


def test_one_quantile_of_several_targets_is_measured_on_each():
    X, _ = table(0, 2)
    y = X[:, :2] * [1, 10]
    model = tb.GradientBoostingRegressor(loss="quantile", quantile=0.8, n_estimators=3).fit(X, y)
    found = measure(model, X, y)
    misses = y - model.predict(X)
    assert found["error"] == pytest.approx(np.mean(misses**2))
    assert found["pinball_loss"] == pytest.approx(np.maximum(0.8 * misses, -0.2 * misses).mean())
    with pytest.raises(ValueError, match=r"A list of quantiles needs one target, but y has 2\. Give the level as a"):
        model.set_params(quantile=[0.8]).fit(X, y)
