"""AdaBoost's default regression tree, and the smoothing of `real` on trees."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets, ensemble
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

import torch_boost as tb
from tests.tables import noisy
from torch_boost.models import file

TREE = tb.DecisionTreeClassifier


def real(max_depth, **options):
    return tb.AdaBoostClassifier(TREE(max_depth=max_depth), algorithm="real", **options)


@pytest.mark.parametrize(
    ("table", "n_rows", "ratio"),
    [
        (datasets.make_friedman1(1040, noise=1, random_state=0), 40, 1.25),
        (datasets.make_friedman1(2000, noise=1, random_state=0), 1000, 1.0),
        (datasets.make_friedman1(2000, noise=8, random_state=0), 1000, 1.05),
        (datasets.load_diabetes(return_X_y=True), 300, 1.1),
    ],
    ids=["tiny", "clean", "noisy", "diabetes"],
)
def test_the_default_regressor_is_near_a_forests_error(table, n_rows, ratio):
    X, X_test, y, y_test = train_test_split(*table, train_size=n_rows, shuffle=False)
    ours = tb.AdaBoostRegressor().fit(X, y).predict(X_test)
    forest = ensemble.RandomForestRegressor(30, random_state=0).fit(X, y).predict(X_test)
    assert root_mean_squared_error(y_test, ours) < ratio * root_mean_squared_error(y_test, forest)


def test_the_default_regressor_is_near_lightgbms_error_on_california(shared_data):
    train, test = (pd.read_csv(shared_data / f"california_{part}.csv.gz").to_numpy() for part in ("train", "test"))
    predicted = tb.AdaBoostRegressor().fit(train[:, :-1], train[:, -1]).predict(test[:, :-1])
    assert root_mean_squared_error(test[:, -1], predicted) < 1.05 * 0.463


def test_each_fold_gets_the_default_tree_for_its_own_rows():
    X, y = datasets.make_friedman1(240, random_state=0)
    member = tb.AdaBoostRegressor(n_estimators=3)
    blend = tb.BlendingRegressor([("only", member)], cv=[(range(60), range(60, 240))]).fit(X, y)
    shallow = tb.AdaBoostRegressor(tb.DecisionTreeRegressor(max_depth=3), n_estimators=3, learning_rate=2).fit(
        X[:60], y[:60]
    )
    np.testing.assert_allclose(blend.oof_predictions_[0, 60:], shallow.predict(X[60:]))
    np.testing.assert_allclose(blend.estimators_[0].predict(X), member.fit(X, y).predict(X))
    assert member.estimators_[0].get_depth() > 3


def generated(**options):
    return datasets.make_classification(2000, 10, n_informative=6, random_state=0, **options)


@pytest.mark.parametrize(
    ("table", "n_rows", "max_depth", "n_rounds"),
    [
        (generated(flip_y=0.1), 800, 6, 200),
        (generated(flip_y=0.1), 800, None, 50),
        (generated(flip_y=0.1, n_classes=3), 600, 4, 200),
        (generated(weights=[0.9]), 800, 4, 50),
        (datasets.load_breast_cancer(return_X_y=True), 150, 6, 50),  # whose first tree makes no mistake
    ],
    ids=["noisy", "full trees", "three classes", "rare class", "small"],
)
def test_real_on_trees_has_a_log_loss_well_below_a_constants(table, n_rows, max_depth, n_rounds):
    X, X_test, y, y_test = train_test_split(*table, train_size=n_rows, random_state=0)
    constant = log_loss(y_test, DummyClassifier().fit(X, y).predict_proba(X_test))
    stages = list(real(max_depth, n_estimators=n_rounds).fit(X, y).staged_predict_proba(X_test))
    assert max(log_loss(y_test, stages[49]), log_loss(y_test, stages[-1])) < 0.8 * constant


@pytest.mark.parametrize(("smoothing", "strength"), [("auto", 0.8), (0.1, 0.1)])
def test_smoothed_votes_are_a_plain_loop_for_each_class(on, smoothing, strength):
    X, y = noisy(200, n_classes=3)
    model = real(2, n_estimators=4, learning_rate=0.8, smoothing=smoothing, **on).fit(X, y)
    for k in range(3):
        signs = 2 * (y == k) - 1
        deviation = np.sqrt(200 * np.var(y == k))
        scores = np.zeros(200)
        for _ in range(4):
            w = np.exp(-signs * scores)
            leaves = TREE(max_depth=2).fit(X, signs, w).apply(X)
            no, yes = (np.bincount(leaves, w * (signs == sign))[leaves] for sign in (-1, 1))
            added = 0.5 + strength * (np.bincount(leaves)[leaves] + 10 * deviation)
            scores += 0.8 * np.log((yes + added) / (no + added)) / 2
        np.testing.assert_allclose(model.decision_function(X)[:, k], scores, atol=1e-9)


def test_a_tree_of_one_split_is_not_smoothed():
    X, y = noisy(200)
    stumps = tb.AdaBoostClassifier(tb.DecisionStumpClassifier("gini"), algorithm="real", n_estimators=8).fit(X, y)
    np.testing.assert_allclose(real(1, n_estimators=8).fit(X, y).decision_function(X), stumps.decision_function(X))
    assert real(None).fit([[0], [1], [2]], [0, 1, 1]).stop_reason_ == "perfect"


@pytest.mark.parametrize("max_depth", [3, None])
def test_a_warm_start_goes_on_with_the_same_smoothing(max_depth):
    X, y = noisy(200, n_classes=3)
    w = np.arange(200) % 3
    grown = real(max_depth, n_estimators=3, warm_start=True).fit(X, y, w).set_params(n_estimators=6).fit(X, y, w)
    whole = real(max_depth, n_estimators=6).fit(X[w > 0], y[w > 0], w[w > 0])
    np.testing.assert_allclose(grown.decision_function(X), whole.decision_function(X), atol=1e-9)


@pytest.mark.parametrize("rate", [1e-6, 30])
def test_smoothed_votes_stay_finite_at_any_rate_and_weights(rate):
    X, y = noisy(100)
    model = real(3, n_estimators=20, learning_rate=rate).fit(X, y, np.logspace(-300, 300, 100))
    assert np.isfinite(model.decision_function(X)).all()


@pytest.mark.parametrize("stored_as", ["file", "pickle"])
@pytest.mark.parametrize(
    ("model", "default"),
    [
        (real(3, smoothing=0), {"smoothing": "auto"}),
        (tb.AdaBoostRegressor(tb.DecisionTreeRegressor(max_depth=3)), {"estimator": None}),
    ],
    ids=["real", "regressor"],
)
def test_a_model_of_release_2_goes_on_with_the_defaults_that_it_had(model, default, stored_as, tmp_path, monkeypatch):
    X, y = noisy(200)
    whole = clone(model).set_params(n_estimators=5).fit(X, y)
    old = clone(model).set_params(n_estimators=3).fit(X, y).set_params(**default)
    if stored_as == "file":
        with monkeypatch.context() as patch:
            patch.setattr(file, "VERSION", 2)
            old.save(tmp_path / "model")
        opened = tb.load(tmp_path / "model")
    else:
        for later_argument in ("smoothing", "validation_shuffle"):
            vars(old).pop(later_argument, None)
        opened = pickle.loads(pickle.dumps(old))

    opened.set_params(n_estimators=5, warm_start=True).fit(X, y)
    np.testing.assert_allclose(opened.module_(opened.encode(X)), whole.module_(whole.encode(X)), atol=1e-9)
    assert [tree.max_depth for tree in opened.estimators_] == [3] * 5
