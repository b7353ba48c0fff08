"""Figures from the course, from the literature and from scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets, ensemble
from sklearn.tree import DecisionTreeClassifier

import torch_boost as tb
from tests.tables import noisy


def test_the_courses_adaboost_figures(on, shared_data):
    train, test = (np.loadtxt(shared_data / "course" / f"{part}.dat") for part in ("train", "test"))
    X = train[:, :2]
    y = train[:, 2]
    model = tb.AdaBoostClassifier(n_estimators=300, **on).fit(X, y)
    first = model.estimators_[0]
    assert (first.sign_, first.feature_, first.threshold_) == (1, 0, pytest.approx(0.644854, abs=1e-7))
    assert model.estimator_weights_[0] == pytest.approx(0.576339755, abs=1e-9)
    assert [first.score(X, y), first.score(test[:, :2], test[:, 2])] == pytest.approx([0.76, 0.71])
    assert model.loss_curve_[[0, 299]] == pytest.approx([0.8541662602, 0.0054014866], abs=1e-10)
    assert model.estimator_errors_.min() == pytest.approx(0.1787280702, abs=1e-10)
    assert [model.score(X, y), model.score(test[:, :2], test[:, 2])] == pytest.approx([1, 0.868])
    margins = y * model.decision_function(X) / model.estimator_weights_.sum()
    assert margins.min() == pytest.approx(0.0598246684, abs=1e-10)


def split(folder, name):
    """Return the training rows and the test rows, each as `(X, y)`."""
    if name == "course":
        parts = (pd.DataFrame(np.loadtxt(folder / name / f"{part}.dat")) for part in ("train", "test"))
    else:
        parts = (pd.read_csv(folder / f"{name}_{part}.csv.gz") for part in ("train", "test"))
    return [(part.iloc[:, :-1], part.iloc[:, -1]) for part in parts]


def percent_wrong(model, train, test):
    return 100 * (1 - model.fit(*train).score(*test))


@pytest.mark.parametrize(("name", "published"), [("satimage", 12.0), ("letter", 15.0)])
def test_real_adaboost_on_many_classes(on, shared_data, name, published):
    model = tb.AdaBoostClassifier(n_estimators=200, algorithm="real")
    (train, test) = split(shared_data, name)
    if name == "letter" and on == {
        "backend": "torch",
        "device": "cpu",
    }:  # which is slow, so it need only begin as the default does
        expected = model.set_params(n_estimators=10).fit(*train).predict_proba(test[0])
        np.testing.assert_allclose(model.set_params(**on).fit(*train).predict_proba(test[0]), expected, atol=1e-9)
    else:
        assert percent_wrong(model.set_params(**on), train, test) == pytest.approx(published, abs=0.25)


def test_the_courses_tree(on, shared_data):
    train, test = split(shared_data, "course")
    tree = tb.DecisionTreeClassifier(**on).fit(*train)
    assert (tree.get_n_leaves() - 1, tree.score(*train), tree.score(*test)) == (10, 1, pytest.approx(1 - 0.126))


@pytest.mark.parametrize(
    ("member", "mean", "deviation"),
    [(tb.DecisionTreeClassifier(), 7.56, 0.3), (tb.DecisionStumpClassifier("gini"), 15.05, 0.8)],
)
def test_the_courses_bagging(shared_data, member, mean, deviation):
    models = (tb.BaggingClassifier(member, 300, voting="hard", random_state=seed) for seed in range(9))
    errors = [percent_wrong(model, *split(shared_data, "course")) for model in models]
    assert np.mean(errors) == pytest.approx(mean, abs=deviation)  # three standard errors


@pytest.mark.parametrize(("name", "boosted", "bagged"), [("letter", 3.3, 6.8), ("satimage", 8.9 + 0.6, 10.6 + 0.6)])
def test_a_hundred_trees_reach_freund_and_schapires_errors(shared_data, name, boosted, bagged):
    tree = tb.DecisionTreeClassifier(criterion="entropy", min_samples_leaf=2)
    parts = split(shared_data, name)
    assert percent_wrong(tb.AdaBoostClassifier(tree, n_estimators=100), *parts) <= boosted
    assert percent_wrong(tb.BaggingClassifier(n_estimators=100, random_state=0), *parts) <= bagged


@pytest.mark.parametrize(
    ("model", "theirs"),  # the mean R² of scikit-learn 1.9.1's class with the same arguments and seeds
    [
        (tb.DecisionTreeRegressor(), 0.6286),
        (tb.AdaBoostRegressor(tb.DecisionTreeRegressor(max_depth=3)), 0.3265),
        (tb.BaggingRegressor(), 0.7908),
        (tb.RandomForestRegressor(10, max_features="sqrt"), 0.7965),
    ],
)
def test_regressors_match_scikit_learns_on_california(shared_data, model, theirs):
    train, test = split(shared_data, "california")
    scores = [model.set_params(random_state=seed).fit(*train).score(*test) for seed in range(5)]
    assert np.mean(scores) >= theirs - 0.01


def test_real_adaboost_reaches_the_books_error_on_nested_spheres():
    model = tb.AdaBoostClassifier(n_estimators=400, algorithm="real")
    tables = [datasets.make_hastie_10_2(12_000, random_state=seed) for seed in range(5)]
    assert np.mean([1 - model.fit(X[:2000], y[:2000]).score(X[2000:], y[2000:]) for X, y in tables]) <= 0.058


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
@pytest.mark.parametrize(("n_classes", "rate"), [(2, 1.0), (2, 0.3), (4, 1.0), (4, 0.3)])
def test_predictions_are_scikit_learns(on, criterion, n_classes, rate):
    X, y = noisy(900, 5, n_classes)
    X = X.astype(np.float32)
    w = np.random.default_rng(0).random(400)
    shared = {"n_estimators": 60, "learning_rate": rate}
    ours = tb.AdaBoostClassifier(tb.DecisionStumpClassifier(criterion), **shared, **on).fit(X[:400], y[:400], w)
    stump = DecisionTreeClassifier(max_depth=1, criterion=criterion)
    theirs = ensemble.AdaBoostClassifier(stump, **shared, random_state=0).fit(X[:400], y[:400], w)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))
    np.testing.assert_allclose(ours.estimator_errors_, theirs.estimator_errors_, atol=1e-12)
    np.testing.assert_allclose(2 * ours.estimator_weights_, theirs.estimator_weights_, atol=1e-11)
