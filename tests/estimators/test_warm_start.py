"""Carrying on with other rows, or with nothing to add; and saving after `set_params`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.naive_bayes import GaussianNB

import torch_boost as tb
from tests import zoo
from tests.tables import noisy

pytestmark = pytest.mark.filterwarnings("ignore:.*drawn by every member")
GROWING = {
    "forest": tb.RandomForestClassifier(max_features=None),
    "regression forest": tb.RandomForestRegressor(),
    "bagged stumps": tb.BaggingClassifier(tb.DecisionStumpClassifier()),
    "bagged boosting": tb.BaggingClassifier(tb.AdaBoostClassifier(n_estimators=2)),
    "boosted stumps": tb.AdaBoostClassifier(),
    "real trees": tb.AdaBoostClassifier(zoo.SHALLOW, algorithm="real"),
    "boosted values": tb.AdaBoostRegressor(loss="square"),
    "gradient": tb.GradientBoostingClassifier(min_samples_leaf=2, min_samples_category=1),
    "gradient values": tb.GradientBoostingRegressor(min_samples_leaf=2, min_samples_category=1),
}
CLASSIFIERS = {name: model for name, model in GROWING.items() if not is_regressor(model)}


def warm(model, n_estimators=2, **arguments):
    return clone(model).set_params(n_estimators=n_estimators, warm_start=True, random_state=0, **arguments)


def shops(levels, seed):
    """Return a text column and a numeric categorical one, and noisy labels that both tell about."""
    rng = np.random.default_rng(seed)
    first, second = rng.choice(levels, (2, 300))
    X = pd.DataFrame({"shop": np.array([*"abcdef"])[first], "code": pd.Categorical(second * 1.5)})
    return X, (first % 2 + second % 2 + (rng.random(300) < 0.1)) % 3


@pytest.mark.parametrize("name", GROWING)
def test_a_fit_that_adds_nothing_warns(name):
    model = warm(GROWING[name]).fit(*shops(range(6), 0))
    with pytest.warns(UserWarning, match="Raise n_estimators"):
        model.fit(*shops(range(6), 1))


def test_boosting_that_has_stopped_says_that_it_adds_nothing():
    model = warm(tb.AdaBoostClassifier()).fit([[0], [1]], [0, 1])
    with pytest.warns(UserWarning, match="added no round.*'perfect'"):
        model.fit([[0], [1]], [0, 1])


@pytest.mark.parametrize("name", GROWING)
def test_categories_stay_known_and_new_ones_join(name, on, tmp_path):
    (X, y) = shops([1, 2, 3, 4], 0)
    later = shops([0, 3, 4, 5], 1)
    model = warm(GROWING[name], **on).fit(X, y)
    before = [member.predict(X) for member in np.ravel(model.estimators_)]
    model.set_params(n_estimators=4).fit(*later)
    assert [sorted(found) for found in model.categories_] == [[*"abcdef"], [1.5 * code for code in range(6)]]
    members = np.ravel(model.estimators_)
    assert len(members) == 2 * len(before)
    np.testing.assert_array_equal([member.predict(X) for member in members[: len(before)]], before)
    model.save(tmp_path / "model")
    np.testing.assert_allclose(zoo.outputs(tb.load(tmp_path / "model"), later[0]), zoo.outputs(model, later[0]))


@pytest.mark.parametrize("name", ["forest", "bagged stumps", "bagged boosting"])
def test_new_members_are_those_that_their_rows_alone_would_give(name, on):
    X, y = shops([1, 2, 5], 1)
    grown = warm(GROWING[name], **on).fit(*shops(range(6), 0)).set_params(n_estimators=4).fit(X, y)
    alone = warm(GROWING[name], 4, **on).fit(X, y)
    for ours, theirs in zip(grown.estimators_[2:], alone.estimators_[2:], strict=True):
        np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X))


def test_a_member_beside_a_frozen_one_that_knows_more_categories_is_as_alone():
    frozen = FrozenEstimator(tb.DecisionTreeClassifier().fit(*shops(range(6), 0)))
    (X, y) = shops([1, 2, 5], 1)
    blend = tb.VotingClassifier([("old", frozen), ("new", tb.DecisionTreeClassifier())], voting="soft").fit(X, y)
    np.testing.assert_allclose(blend.member_predictions(X)[1], tb.DecisionTreeClassifier().fit(X, y).predict_proba(X))


@pytest.mark.parametrize(
    "model", [*CLASSIFIERS.values(), tb.BaggingClassifier(GaussianNB())], ids=[*CLASSIFIERS, "outside"]
)
def test_classes_stay_known_and_a_new_one_is_refused(model):
    X, codes = noisy(300, n_classes=3)
    y = np.array(["a", "b", "c"])[codes]
    model = warm(model, 6, class_weight={"a": 2}).fit(X, y).set_params(n_estimators=7).fit(X[codes > 0], y[codes > 0])
    assert (len(model.estimators_), model.classes_.tolist()) == (7, ["a", "b", "c"])
    assert model.predict_proba(X)[codes == 0, 0].mean() > model.predict_proba(X)[codes > 0, 0].mean() > 0
    with pytest.raises(ValueError, match="did not have 'd'"):
        model.set_params(n_estimators=8).fit(X, np.where(codes, y, "d"))


def test_rows_of_one_class_do_not_outvote_the_earlier_rounds():
    X, y = noisy(200)
    model = warm(tb.AdaBoostClassifier()).fit(X, y)
    expected = model.decision_function(X)
    with pytest.warns(UserWarning, match="added no round"):
        model.set_params(n_estimators=4).fit(X[y == 1], y[y == 1])
    np.testing.assert_array_equal(model.decision_function(X), expected)


@pytest.mark.parametrize("name", ["forest", "boosted stumps", "gradient"])
@pytest.mark.parametrize("empty_first", [True, False])
def test_a_column_may_be_empty_in_either_fit(name, empty_first):
    X, y = shops(range(6), 0)
    y = np.where(np.arange(300) % 5, X["shop"] > "c", y)
    first, second = (X.assign(shop=np.nan), X)[:: 1 if empty_first else -1]
    model = warm(GROWING[name]).fit(first, y).set_params(n_estimators=4).fit(second, y)
    assert model.categories_[0].tolist() == [*"abcdef"]
    assert (model.predict_proba(X) != model.predict_proba(X.assign(shop="a"))).any()


def test_a_column_of_another_kind_is_refused_by_name():
    X, y = shops(range(6), 0)
    with pytest.raises(ValueError, match="'shop' held text and now holds numbers"):
        warm(GROWING["forest"]).fit(X, y).set_params(n_estimators=3).fit(X.assign(shop=1.0), y)


def test_the_loss_curve_goes_on_with_the_loss_of_the_new_rows():
    X, y = noisy(200, seed=1)
    model = warm(tb.AdaBoostClassifier(), 20).fit(*noisy(200)).set_params(n_estimators=25).fit(X, y)
    losses = [np.exp(-raw * (2 * y - 1)).mean() for raw in model.staged_decision_function(X)]
    np.testing.assert_allclose(model.loss_curve_[20:], losses[20:])


@pytest.mark.parametrize("model", [tb.RandomForestClassifier(), tb.BaggingClassifier(GaussianNB())])
def test_members_from_other_rows_do_not_judge_out_of_bag(model, recwarn):
    X, y = noisy(200)
    model = pickle.loads(pickle.dumps(warm(model, 3, oob_score=True).fit(X, y)))
    model.set_params(n_estimators=4).fit(np.asfortranarray(X), y.tolist())
    assert not [found for found in recwarn if "other rows" in str(found.message)]
    with pytest.warns(UserWarning, match="4 members that were fitted on other rows"):
        model.set_params(n_estimators=5).fit(X[::-1], y[::-1])
    left_out = ~np.isin(np.arange(200), model.estimators_samples_[4])
    np.testing.assert_array_equal(np.isfinite(model.oob_decision_function_[:, 0]), left_out)
    assert model.oob_score_ == pytest.approx(model.estimators_[4].score(X[::-1][left_out], y[::-1][left_out]))


@pytest.mark.parametrize("ensemble", [tb.BaggingClassifier, tb.AdaBoostClassifier])
@pytest.mark.parametrize("change", [{"estimator": tb.DecisionStumpClassifier()}, {"estimator__max_depth": 9}])
def test_a_file_keeps_the_fitted_members_after_set_params(ensemble, change, tmp_path):
    X, y = noisy(100)
    model = ensemble(clone(zoo.SHALLOW), n_estimators=2).fit(X, y).set_params(**change)
    model.save(tmp_path / "model")
    loaded = tb.load(tmp_path / "model")
    assert repr(loaded) == repr(model)
    assert [member.max_depth for member in loaded.estimators_] == [2, 2]
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("change", [{"stump": zoo.SHALLOW}, {"cv": "prefit"}, {"final_estimator": zoo.SHALLOW}])
def test_a_blend_whose_members_changed_in_kind_is_not_saved(change, tmp_path):
    with pytest.raises(ValueError, match="Fit it again"):
        clone(zoo.STORABLE["stacking"]).fit(*noisy(60)).set_params(**change).save(tmp_path / "model")


@pytest.mark.parametrize("name", ["forest", "boosted stumps", "gradient"])
def test_a_warning_points_at_the_users_line(name):
    model = clone(GROWING[name]).set_params(n_estimators=2, warm_start=True).fit(*noisy())
    with pytest.warns(UserWarning, match="learns nothing") as caught:
        model.fit(*noisy())
    assert [warning.filename for warning in caught] == [__file__]
