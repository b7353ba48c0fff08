"""The standard measures, against their definitions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.svm import LinearSVC

import torch_boost as tb
from torch_boost.analysis import measure

UNSEEN = 99  # a label that no training table has


def table(seed, n_classes):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(60, 3))
    ranks = np.argsort(np.argsort(X[:, 0] + rng.normal(size=60)))
    return X, ranks * n_classes // 60


def fraction_of_pairs_in_order(scores, is_positive, weights):
    in_order = (np.sign(scores[is_positive, None] - scores[~is_positive]) + 1) / 2
    return np.average(in_order, weights=np.outer(weights[is_positive], weights[~is_positive]))


@settings(max_examples=20)
@given(seed=st.integers(0, 99), n_classes=st.integers(2, 5), has_unseen=st.booleans(), lacks_one=st.booleans())
def test_classification_is_measured_as_defined(seed, n_classes, has_unseen, lacks_one):
    model = tb.AdaBoostClassifier(n_estimators=4).fit(*table(seed, n_classes))
    X, y = table(seed + 1, n_classes)
    weights = np.random.default_rng(seed).integers(0, 4, 60)
    if lacks_one:
        weights[y == 2] = 0
    if has_unseen:
        y[::7] = UNSEEN

    probabilities = model.predict_proba(X)
    of_true_class = [0.0 if label == UNSEEN else row[label] for row, label in zip(probabilities, y, strict=True)]
    positives = [1] if n_classes == 2 else [label for label in range(n_classes) if weights[y == label].any()]
    aucs = [fraction_of_pairs_in_order(probabilities[:, label], y == label, weights) for label in positives]
    expected = {
        "error": np.average(model.predict(X) != y, weights=weights),
        "log_loss": np.average(-np.log(np.maximum(of_true_class, 1e-15)), weights=weights),
        "auc": np.mean(aucs),
    }
    assert measure(model, X, y, weights) == pytest.approx(expected)


def test_a_measure_that_the_rows_leave_undefined_is_left_out():
    X, y = table(0, 2)
    assert [*measure(tb.DecisionStumpClassifier().fit(X, y), X[y == 1], y[y == 1])] == ["error", "log_loss"]
    assert [*measure(tb.DecisionTreeRegressor().fit(X, y), X[y == 1], y[y == 1])] == ["error", "rmse", "mae"]


def test_a_model_without_probabilities_is_measured_by_its_votes():
    X, y = table(0, 2)
    model = tb.VotingClassifier([("svm", LinearSVC())]).fit(X, y)
    measures = measure(model, X, y)
    assert measures["auc"] == pytest.approx(metrics.balanced_accuracy_score(y, model.predict(X)))
    assert measures["log_loss"] == pytest.approx(-np.log(1e-15) * (1 - model.score(X, y)))


def test_regression_is_measured_as_scikit_learn_does():
    X, y = table(0, 30)
    weights = np.arange(60) % 3
    model = tb.DecisionTreeRegressor(max_depth=2).fit(X, y)
    functions = {
        "error": metrics.mean_squared_error,
        "rmse": metrics.root_mean_squared_error,
        "mae": metrics.mean_absolute_error,
        "r2": metrics.r2_score,
    }
    expected = {name: function(y, model.predict(X), sample_weight=weights) for name, function in functions.items()}
    assert measure(model, X, y, weights) == pytest.approx(expected)


def test_several_targets_count_equally():
    X, y = table(0, 30)
    Y = np.column_stack([y, X[:, 1]])
    model = tb.DecisionTreeRegressor(max_depth=2).fit(X, Y)
    measures = measure(model, X, Y)
    assert measures["error"] == pytest.approx(metrics.mean_squared_error(Y, model.predict(X)))
    assert measures["r2"] == pytest.approx(model.score(X, Y))


def test_one_quantile_of_several_targets_is_measured_on_each():
    X, _ = table(0, 2)
    y = X[:, :2] * [1, 10]
    model = tb.GradientBoostingRegressor(loss="quantile", quantile=0.8, n_estimators=3).fit(X, y)
    measures = measure(model, X, y)
    residuals = y - model.predict(X)
    assert measures["error"] == pytest.approx(np.mean(residuals**2))
    assert measures["pinball_loss"] == pytest.approx(np.maximum(0.8 * residuals, -0.2 * residuals).mean())
    with pytest.raises(ValueError, match=r"A list of quantiles needs one target, but y has 2\. Give the level as a"):
        model.set_params(quantile=[0.8]).fit(X, y)
