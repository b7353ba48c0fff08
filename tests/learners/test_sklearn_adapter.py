"""Scikit-learn-style estimators as members."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn import ensemble
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import torch_boost as tb
from tests import oracle, zoo
from tests.tables import noisy

NAMES = np.array(["no", "yes", "zero"])


class Contrary(ClassifierMixin, BaseEstimator):
    """Says the opposite of a stump."""

    def fit(self, X, y, sample_weight=None):
        self.stump_ = tb.DecisionStumpClassifier().fit(X, y, sample_weight)
        self.classes_ = self.stump_.classes_
        self.weights_ = sample_weight
        return self

    def predict(self, X):
        first = self.classes_[0]
        return np.where(self.stump_.predict(X) == first, self.classes_[-1], first)


class Unweighted:
    """Has nothing of scikit-learn's but `fit` and `predict`."""

    def fit(self, X, y):
        self.seen = X
        self.stump = tb.DecisionStumpClassifier().fit(X, y)

    def predict(self, X):
        return self.stump.predict(X)


@pytest.mark.parametrize("algorithm", ["discrete", "real", "gentle"])
def test_a_learner_worse_than_chance_is_reversed_and_boosting_goes_on(device, algorithm):
    X, y = noisy()
    options = {"n_estimators": 12, "algorithm": algorithm, "device": device}
    model = tb.AdaBoostClassifier(Contrary(), **options).fit(X, NAMES[y])
    straight = tb.AdaBoostClassifier(tb.DecisionStumpClassifier("error"), **options).fit(X, y)
    np.testing.assert_allclose(model.decision_function(X), straight.decision_function(X), atol=1e-10)
    if algorithm == "discrete":
        np.testing.assert_allclose(model.estimator_weights_, -straight.estimator_weights_)
        np.testing.assert_allclose(model.estimator_errors_, 1 - straight.estimator_errors_)
        np.testing.assert_allclose(model.loss_curve_, straight.loss_curve_)


def test_a_learner_that_is_always_wrong_is_perfect_once_reversed():
    model = tb.AdaBoostClassifier(Contrary()).fit([[0], [1], [2]], ["a", "b", "b"])
    assert model.stop_reason_ == "perfect"
    assert model.estimator_errors_.tolist() == [1]
    assert model.predict([[0], [2]]).tolist() == ["a", "b"]


def test_a_learner_no_better_than_chance_among_three_classes_leaves_the_majority():
    model = tb.AdaBoostClassifier(DummyClassifier(strategy="constant", constant=0))
    with pytest.warns(UserWarning, match="chance"):
        model.fit(np.eye(6), [0, 1, 1, 2, 2, 2])
    assert model.stop_reason_ == "chance"
    assert model.predict(np.eye(6)[:1]).tolist() == [2]


@pytest.mark.parametrize("size", [1e-200, 1, 1e200])
def test_a_third_party_learner_gets_weights_of_mean_one(size):
    X, y = noisy()
    w = size * np.linspace(1, 2, 300)
    for member in tb.AdaBoostClassifier(Contrary(), n_estimators=3).fit(X, y, w).estimators_:
        assert member.weights_.mean() == pytest.approx(1)


def test_a_learner_without_weights_gets_a_weighted_resample():
    X, y = noisy(2000)
    w = np.where(X[:, 1] > 0, 9, X[:, 1] > -1)
    model = tb.AdaBoostClassifier(Unweighted(), n_estimators=2, random_state=0).fit(X, y, w)
    first, second = model.estimators_
    assert len(first.seen) == np.count_nonzero(w)
    assert first.seen[:, 1].min() > -1
    assert np.mean(first.seen[:, 1] > 0) == pytest.approx(np.average(X[:, 1] > 0, weights=w), abs=0.02)
    assert model.estimator_errors_[0] == pytest.approx(np.average(first.predict(X) != y, weights=w))
    was_wrong = np.isin(second.seen[:, 0], X[first.predict(X) != y, 0])
    assert was_wrong.mean() == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_boosting_a_third_party_learner_is_scikit_learns(n_classes):
    X, y = noisy(n_classes=n_classes)
    ours = tb.AdaBoostClassifier(GaussianNB(), n_estimators=3).fit(X, NAMES[y])
    baseline = ensemble.AdaBoostClassifier(GaussianNB(), n_estimators=3).fit(X, NAMES[y])
    np.testing.assert_allclose(2 * ours.estimator_weights_, baseline.estimator_weights_)
    np.testing.assert_array_equal(ours.predict(X), baseline.predict(X))


@pytest.mark.parametrize("loss", ["linear", "square", "exponential"])
@pytest.mark.parametrize("learner", [LinearRegression(), tb.DecisionTreeRegressor(max_depth=2)], ids=["linear", "tree"])
def test_boosted_regression_is_druckers(on, learner, loss):
    X = noisy(80)[0]
    w = np.arange(80) % 5
    y = X[:, 0] ** 2 + X[:, 1]
    model = tb.AdaBoostRegressor(learner, n_estimators=8, loss=loss, learning_rate=0.7, **on).fit(X, y, w)
    expected = oracle.adaboost_r2(lambda weights: clone(learner).fit(X, y, weights).predict(X), y, w, 8, loss, 0.7)
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-9)


@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame, sparse.csr_array, torch.tensor])
@pytest.mark.parametrize("member", [KNeighborsClassifier(3), RidgeClassifier(solver="lsqr", tol=1e-12)])
def test_a_bagged_member_is_a_clone_fitted_on_its_draw_and_votes_one_hot_without_probabilities(wrap, member):
    X, y = noisy(60, n_classes=3)
    model = tb.BaggingClassifier(member, 3, max_features=2, random_state=0).fit(wrap(X), NAMES[y])
    total = 0
    for rows, features in zip(model.estimators_samples_, model.estimators_features_, strict=True):
        alone = clone(member).fit(X[rows][:, features], y[rows])
        if hasattr(alone, "predict_proba"):
            total += alone.predict_proba(X[:, features])
        else:
            total += np.eye(3)[alone.predict(X[:, features])]
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).predict_proba(wrap(X)), total / 3)


def test_members_that_lack_classes_share_one_class_axis():
    X = np.arange(30.0)[:, None]
    y = NAMES[np.arange(30) // 10]
    model = tb.BaggingClassifier(LogisticRegression(), 12, max_samples=2, voting="hard", random_state=0).fit(X, y)
    assert {len(set(y[rows])) for rows in model.estimators_samples_} == {1, 2}
    votes = [member.predict(X)[:, None] == NAMES for member in model.estimators_]
    np.testing.assert_allclose(model.predict_proba(X), np.mean(votes, 0))


@pytest.mark.parametrize("kind", [tb.BaggingClassifier, tb.AdaBoostClassifier])
@pytest.mark.parametrize("tree", [DecisionTreeClassifier, tb.DecisionTreeClassifier])
def test_a_members_class_weights_name_the_users_labels(kind, tree):
    X, y = noisy()
    model = kind(tree(max_depth=1, class_weight={"yes": 1e6}), n_estimators=2, random_state=0).fit(X, NAMES[y])
    assert (model.estimators_[0].predict(X) == "yes").mean() > 0.75


@pytest.mark.parametrize("kind", [tb.BaggingRegressor, tb.AdaBoostRegressor])
def test_a_pipeline_reads_the_table_as_it_was_given(kind):
    X, y = zoo.table()
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["kind", "code"]))
    model = kind(make_pipeline(encoder, KNeighborsRegressor()), n_estimators=3, random_state=0).fit(X, y)
    assert model.score(X, y) > 0.1
    assert model.estimators_[0].feature_names_in_.tolist() == ["size", "kind", "code"]


def test_members_get_seeds_of_their_own_from_the_ensembles():
    X, y = noisy()
    model = tb.BaggingClassifier(DecisionTreeClassifier(max_features=1, random_state=7), 3, bootstrap=False)
    model.set_params(random_state=1)
    seeds = [member.random_state for member in model.fit(X, y).estimators_]
    seeds_of_refit = [member.random_state for member in model.fit(X, y).estimators_]
    assert seeds == seeds_of_refit
    assert len(set(seeds)) == 3


@pytest.mark.parametrize(("kind", "size"), [(tb.AdaBoostClassifier, 1e-9), (tb.BaggingClassifier, 1)])
def test_xgboost_learns_under_text_labels_and_is_boosted_on_weights_of_any_scale(kind, size):
    stump = pytest.importorskip("xgboost").XGBClassifier(n_estimators=2, max_depth=1, n_jobs=1)
    X, y = noisy(n_classes=3)
    model = kind(stump, n_estimators=5, random_state=0).fit(X, NAMES[y], np.full(300, size))
    assert model.score(X, NAMES[y]) > 0.55
    assert model.feature_importances_.argmax() == 0


def test_a_third_party_member_points_to_pickle_instead_of_saving(tmp_path):
    with pytest.raises(TypeError, match="Use pickle"):
        tb.BaggingClassifier(GaussianNB(), 2).fit(*noisy()).save(tmp_path / "model")
