"""Regression on `y` of shape [rows, targets]."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import DataConversionWarning
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_squared_error, r2_score

import torch_boost as tb
from tests.ensembles.gradient_cases import make, table

MODELS = {
    "tree": tb.DecisionTreeRegressor(max_depth=4, max_features=2, random_state=0),
    "forest": tb.RandomForestRegressor(4, max_depth=3, max_features=2, random_state=0),
    "bagged boosting": tb.BaggingRegressor(make(0, n_estimators=2), 2, max_features=3, random_state=0),
    "bagged ridge": tb.BaggingRegressor(Ridge(), 2, random_state=0),
    "boosting": make(0, subsample=0.8),
    "huber": make(0, loss="huber", n_estimators=3),
    "poisson": make(0, loss="poisson", learning_rate=1),
}


def targets(seed=0):
    X, y = table(0, seed=seed)
    return X, np.c_[y + 2, 1000 * X[:, 2] ** 2, np.exp(3 * X[:, 1])]


@pytest.mark.parametrize("name", MODELS)
def test_each_target_gets_the_model_that_it_would_alone(name, tmp_path):
    X, y = targets()
    weights = np.arange(300) % 3
    model = clone(MODELS[name]).fit(X, pd.DataFrame(y), weights)
    expected = np.stack([clone(model).fit(X, target, weights).predict(X) for target in y.T], 1)
    np.testing.assert_allclose(model.predict(X), expected, rtol=1e-9)
    assert model.score(X, y, weights) == pytest.approx(r2_score(y, expected, sample_weight=weights))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    if name != "bagged ridge":
        model.save(tmp_path / "model")
        np.testing.assert_allclose(tb.load(tmp_path / "model").module_(torch.tensor(X)), expected, rtol=1e-9)
        assert model.feature_importances_.sum() == pytest.approx(1)


def test_a_forests_members_leaves_and_out_of_bag_predictions_have_an_axis_for_the_targets(tmp_path):
    X, y = targets()
    forest = tb.RandomForestRegressor(30, max_depth=2, oob_score=True, random_state=0)
    alone = [clone(forest).fit(X, target) for target in y.T]
    forest.set_params(n_estimators=25).fit(X, y).save(tmp_path / "forest")
    assert forest.oob_prediction_.shape == y.shape

    forest = tb.load(tmp_path / "forest")
    forest.set_params(n_estimators=30, warm_start=True).fit(X, y)
    np.testing.assert_allclose(forest.oob_prediction_.T, [single.oob_prediction_ for single in alone])
    assert forest.oob_score_ == pytest.approx(np.mean([single.oob_score_ for single in alone]))
    importances = np.mean([single.feature_importances_ for single in alone], 0)
    np.testing.assert_allclose(forest.feature_importances_, importances)
    np.testing.assert_array_equal(forest.apply(X), np.stack([single.apply(X) for single in alone], 2))
    np.testing.assert_allclose(np.mean([tree.predict(X) for tree in forest.estimators_], 0), forest.predict(X))

    tree = forest.estimators_[0]
    np.testing.assert_array_equal(tree.apply(X), forest.apply(X)[:, 0])
    assert tree.export_text().endswith("target 2:\n" + alone[2].estimators_[0].export_text())


def test_what_takes_one_target_refuses_a_model_of_several():
    X, y = targets()
    tree = clone(MODELS["tree"]).fit(X, y)
    with pytest.raises(ValueError, match="predicts 3 targets or quantiles"):
        tb.VotingRegressor([("tree", FrozenEstimator(tree))]).fit(X, y[:, 0])
    with pytest.raises(ValueError, match="needs a model of one target"):
        tb.plot.tree(tree)


def test_other_members_come_as_a_list_for_the_targets():
    X, y = targets()
    bag = clone(MODELS["bagged ridge"]).fit(X, y)
    mean = np.mean([[ridge.predict(X) for ridge in member] for member in bag.estimators_], 0)
    np.testing.assert_allclose(mean.T, bag.predict(X))


def test_boosting_validates_on_the_mean_over_the_targets():
    X, y = targets()
    X_val, y_val = targets(1)
    model = make(0, scoring="r2").fit(X, y, eval_set=(X_val, y_val))
    errors = [mean_squared_error(y_val, stage) for stage in model.staged_predict(X_val)]
    np.testing.assert_allclose(model.validation_errors_, errors)
    np.testing.assert_allclose(model.validation_scores_, list(model.staged_score(X_val, y_val)))
    assert model.loss_curve_[-1] == pytest.approx(mean_squared_error(y, model.predict(X)))

    model = make(0, validation_fraction=0.2)
    alone = [model.fit(X, target).validation_errors_ for target in y.T]
    np.testing.assert_allclose(model.fit(X, y).validation_errors_, np.mean(alone, 0))


@pytest.mark.parametrize("name", ["tree", "forest", "boosting"])
def test_a_column_vector_is_one_target_and_other_widths_are_refused(name):
    X, y = targets()
    model = clone(MODELS[name])
    with pytest.warns(DataConversionWarning):
        assert model.fit(X, y[:, :1]).predict(X).shape == (300,)
    with pytest.raises(ValueError, match=r"y has 3 column.*fitted on 1 target"):
        model.score(X, y)
    if name != "tree":
        with pytest.raises(ValueError, match="same number of targets"):
            model.set_params(warm_start=True, n_estimators=9).fit(X, y)
    y[7, 1] = np.nan
    with pytest.raises(ValueError, match="first in row 7"):
        clone(model).fit(X, y)
