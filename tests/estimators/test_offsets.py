"""Gradient boosting's offset: as a column of X, and passed beside it."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import mean_poisson_deviance, mean_tweedie_deviance
from sklearn.pipeline import make_pipeline

import torch_boost as tb
from tests.compat.release_2 import RELEASE_2

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(300, 4)), columns=["a", "time", "b", "c"])
PLAIN = X.drop(columns="time")
TIME = X["time"].to_numpy()
Y = RNG.poisson(np.exp(1 + TIME + X["a"] / 2)).astype(float)


def boosting(**arguments):
    defaults = {"loss": "poisson", "n_estimators": 6, "max_depth": 2, "offset_column": "time", "random_state": 0}
    return tb.GradientBoostingRegressor(**defaults | arguments)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"max_features": 2, "subsample": 0.7},
        {"max_bins": None},
        {"backend": "torch"},
        {"loss": "absolute_error"},
        {"loss": "quantile", "quantile": [0.2, 0.8]},
        {"validation_fraction": 0.3, "early_stopping_rounds": 2},
    ],
)
def test_a_column_gives_the_model_of_a_passed_offset(arguments):
    model = boosting(**arguments).fit(X, Y)
    expected = boosting(**arguments, offset_column=None).fit(PLAIN, Y, offset=TIME)
    np.testing.assert_allclose(model.predict(X), expected.predict(PLAIN, offset=TIME))
    np.testing.assert_allclose(list(model.staged_score(X, Y)), list(expected.staged_score(PLAIN, Y, offset=TIME)))
    if "validation_fraction" in arguments:
        np.testing.assert_allclose(model.validation_errors_, expected.validation_errors_)


def test_a_sparse_table_has_an_offset_column():
    table = X.where(X > -0.5, 0.0).to_numpy()
    model = boosting(offset_column=1).fit(sparse.csr_array(table), Y)
    expected = boosting(offset_column=None).fit(np.delete(table, 1, 1), Y, offset=table[:, 1])
    predicted = model.predict(sparse.csr_array(table))
    np.testing.assert_allclose(predicted, expected.predict(np.delete(table, 1, 1), offset=table[:, 1]))


def test_a_warm_start_and_an_eval_set_keep_the_column():
    model = boosting(n_estimators=3, warm_start=True).fit(X, Y)
    model.set_params(n_estimators=6).fit(X, Y, eval_set=(X[:50], Y[:50]))
    np.testing.assert_allclose(model.predict(X), boosting().fit(X, Y).predict(X))
    assert model.validation_errors_[-1] == pytest.approx(mean_poisson_deviance(Y[:50], model.predict(X[:50])))
    with pytest.raises(ValueError, match="same offset_column"):
        model.set_params(n_estimators=7, offset_column="b").fit(X, Y)


def test_bagging_does_not_draw_the_column():
    bag = tb.BaggingRegressor(boosting(), n_estimators=5, max_features=1, random_state=0).fit(X, Y)
    assert 1 not in np.concatenate(bag.estimators_features_)


PAIR = [("one", boosting()), ("two", boosting(max_depth=1, validation_fraction=0.2))]


@pytest.mark.parametrize(
    "model",
    [
        tb.BaggingRegressor(boosting(), n_estimators=3, max_features=2),
        tb.BaggingRegressor(tb.VotingRegressor(PAIR), n_estimators=4, max_features=2, random_state=0),
        tb.VotingRegressor(PAIR),
        tb.BlendingRegressor(PAIR, cv=2),
    ],
)
def test_an_ensemble_scales_with_the_exposure_after_saving(model, tmp_path):
    clone(model).fit(X, Y).save(tmp_path / "model")
    loaded = tb.load(tmp_path / "model")
    np.testing.assert_allclose(loaded.predict(X.assign(time=TIME + np.log(2))), 2 * loaded.predict(X))


def test_a_classifier_s_modules_add_the_column():
    model = tb.GradientBoostingClassifier(n_estimators=3, offset_column="time").fit(X, Y > 2)
    expected = tb.GradientBoostingClassifier(n_estimators=3).fit(PLAIN, Y > 2, offset=TIME)
    raw = expected.decision_function(PLAIN, offset=TIME)
    rows = model.encode(X)
    other = clone(model).set_params(offset_column="b").fit(X, Y > 5)
    other.module_.load_state_dict(model.module_.state_dict())

    exported = torch.export.export(model.module_, (rows,)).module()
    compiled = torch.compile(model.module_, backend="eager", fullgraph=True)
    for module in (model.module_, pickle.loads(pickle.dumps(model.module_)), other.module_, exported, compiled):
        np.testing.assert_allclose(module(rows), raw)
    np.testing.assert_allclose(model.as_module("proba")(rows), expected.predict_proba(PLAIN, offset=TIME))


ADDITIVE = boosting(loss="squared_error", max_depth=1)


@pytest.mark.parametrize("explain", [tb.analysis.shap_values, tb.analysis.contributions])
@pytest.mark.parametrize(
    "model",
    [
        ADDITIVE,
        tb.BaggingRegressor(ADDITIVE, n_estimators=3),
        tb.VotingRegressor([("boost", ADDITIVE), ("tree", tb.DecisionTreeRegressor(max_depth=1))], weights=[1, 3]),
    ],
)
def test_explanations_add_up_with_the_column(explain, model):
    model = clone(model).fit(X, Y)
    np.testing.assert_allclose(explain(model, X).sum(1), model.predict(X))
    centred = explain(model, X, reference=X)
    np.testing.assert_allclose(centred.sum(1), model.predict(X))
    np.testing.assert_allclose(centred[:, -1], model.predict(X).mean())


def test_xgboost_is_not_given_a_model_without_its_column(tmp_path):
    with pytest.raises(ValueError, match="cannot add the offset_column 'time'"):
        tb.to_xgboost(boosting().fit(X, Y), tmp_path / "model.json")


@pytest.mark.parametrize(
    "cells", [np.nan, -np.inf, "long", pd.Timestamp("2020-01-01"), pd.cut(Y, 2, labels=["a", "b"])]
)
def test_a_column_that_is_no_offset_is_refused_by_name(cells):
    with pytest.raises(ValueError, match="'time'"):
        boosting().fit(X.assign(time=cells), Y)


def test_an_offset_is_neither_missing_nor_counted_twice():
    model = boosting().fit(X, Y)
    with pytest.raises(ValueError, match="'time' holds NaN"):
        model.predict(X.assign(time=np.nan))
    with pytest.raises(ValueError, match="a second one"):
        model.predict(X, offset=TIME)
    with pytest.raises(ValueError, match="a second one"):
        model.fit(X, Y, offset=TIME)
    with pytest.raises(ValueError, match="logits alike"):
        tb.GradientBoostingClassifier(offset_column="time").fit(X, Y % 3)


def test_measures_refuse_to_leave_out_a_passed_offset(tmp_path):
    boosting(offset_column=None).fit(PLAIN, Y, offset=TIME).save(tmp_path / "model")
    model = tb.load(tmp_path / "model")
    for call in (
        lambda: model.score(PLAIN, Y),
        lambda: model.staged_score(PLAIN, Y),
        lambda: tb.analysis.measure(model, PLAIN, Y),
        lambda: tb.analysis.error_curves(model, PLAIN, Y),
        lambda: tb.plot.report(model, PLAIN, Y, tmp_path / "report.html"),
        lambda: tb.VotingRegressor([("one", FrozenEstimator(model))]).fit(PLAIN, Y).score(PLAIN, Y),
        lambda: tb.VotingRegressor([("one", FrozenEstimator(model))]).fit(PLAIN, Y).summary(PLAIN, Y),
        lambda: model.set_params(warm_start=True, n_estimators=7).fit(PLAIN, Y),
    ):
        with pytest.raises(ValueError, match="fitted with an offset"):
            call()
    np.testing.assert_allclose(model.predict(PLAIN) * np.exp(TIME), model.predict(PLAIN, offset=TIME))
    assert model.score(PLAIN, Y, offset=0) < model.score(PLAIN, Y, offset=TIME)


@pytest.mark.parametrize("file", ["fit/model.safetensors", "fit/model.pkl"])
def test_an_older_model_of_the_command_line_knows_that_it_had_an_offset(file):
    with pytest.raises(ValueError, match="fitted with an offset"):
        RELEASE_2.opened(file).score(X, Y)


@pytest.mark.parametrize(("loss", "power"), [("poisson", 1), ("tweedie", 1.5), ("gamma", 2)])
def test_the_deviance_is_the_loss_of_training(loss, power):
    model = boosting(loss=loss).fit(X, Y + 1)
    deviance = tb.analysis.measure(model, X, Y + 1)["deviance"]
    assert deviance == pytest.approx(mean_tweedie_deviance(Y + 1, model.predict(X), power=power))
    assert deviance == pytest.approx(model.loss_curve_[-1])


def test_scoring_without_validation_rows_is_refused():
    with pytest.raises(ValueError, match="scoring requires a validation set"):
        boosting(scoring="r2").fit(X, Y)


def test_an_offset_column_is_refused_where_the_columns_would_have_moved():
    X = np.random.default_rng(0).normal(size=(60, 4))
    member = tb.GradientBoostingRegressor(n_estimators=2, offset_column=0)
    with pytest.raises(ValueError, match="cannot have an offset_column"):
        tb.StackingRegressor([("a", member)], member, passthrough=True).fit(X, X[:, 1])
    with pytest.raises(ValueError, match="need not include its offset_column"):
        tb.BaggingRegressor(make_pipeline(member), max_features=0.5).fit(X, X[:, 1])
