"""XGBoost reads the exported file, and agrees on predictions and SHAP values."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings

import torch_boost as tb
from tests import zoo
from tests.analysis.sums import SUMS_OF_TREES
from tests.compat.release_1 import CASES, RELEASE_1
from tests.export.reading import CLOSE, assert_agrees, matrix, xgboost
from tests.tables import noisy, samples


@pytest.mark.filterwarnings("ignore:XGBoost's categories")
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", SUMS_OF_TREES)
def test_every_sum_of_trees_predicts_and_is_explained_alike(export, name, n_classes):
    model = zoo.fitted(name, n_classes)
    X = zoo.table(n_classes, seed=1)[0]
    booster = export(model, strict=False)
    values = model.encode(X).numpy().copy()
    values[:, 2] = pd.Index(model.categories_[2]).get_indexer(values[:, 2])  # which has negative categories
    data = matrix(booster, values)
    assert_agrees(booster, model, X, data)

    if isinstance(model, tb.AdaBoostClassifier):
        np.testing.assert_array_equal(model.classes_[booster.predict(data).astype(int)], model.predict(X))
    else:
        expected = getattr(model, "predict_proba", model.predict)(X)
        if isinstance(model, tb.GradientBoostingClassifier) and n_classes == 2:
            expected = expected[:, 1]
        np.testing.assert_allclose(booster.predict(data), expected, **CLOSE)


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=25)
@given(samples())
def test_awkward_tables(export, sample):
    X = sample.X.astype(np.float32).clip(-1e38, 1e38)
    options = {"categorical_features": sample.categorical}
    for model in (tb.DecisionTreeClassifier(**options), tb.AdaBoostClassifier(n_estimators=4, **options)):
        model.fit(X[::2], sample.y[::2], sample.w[::2] + 0.1)
        assert_agrees(export(model, reference=X[:9]), model, X, reference=X[:9])


@pytest.mark.parametrize(
    "loss", ["squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"]
)
def test_each_loss_has_its_link(export, loss):
    X, y = noisy(100)
    model = tb.GradientBoostingRegressor(loss=loss, n_estimators=3).fit(X, np.exp(X[:, 0]) + y)
    offset = X[:, 1]
    booster = export(model)
    assert_agrees(booster, model, X)
    np.testing.assert_allclose(booster.inplace_predict(X), model.predict(X), **CLOSE)
    np.testing.assert_allclose(booster.inplace_predict(X, base_margin=offset), model.predict(X, offset=offset), **CLOSE)


@pytest.mark.parametrize(
    "model",
    [
        tb.GradientBoostingRegressor(n_estimators=3),
        tb.RandomForestRegressor(2, max_depth=3),
        tb.BaggingRegressor(tb.GradientBoostingRegressor(n_estimators=2), 3),
    ],
)
def test_several_targets(export, model):
    X, y = noisy(100)
    model.fit(X, np.stack([y, X[:, 1]], 1))
    booster = export(model)
    assert_agrees(booster, model, X)
    np.testing.assert_allclose(booster.inplace_predict(X), model.predict(X), **CLOSE)


def test_several_quantiles_are_refused(export):
    X, y = noisy(50)
    model = tb.GradientBoostingRegressor(loss="quantile", quantile=[0.1, 0.9], n_estimators=1).fit(X, y)
    with pytest.raises(tb.analysis.NotApplicableError, match="a model for each level"):
        export(model)
    with pytest.raises(tb.analysis.NotApplicableError, match="a model for each level"):
        tb.analysis.shap_values(model, X)


@pytest.mark.filterwarnings("error")
def test_the_scikit_learn_wrapper_recodes_a_frame_and_has_the_same_importances(tmp_path):
    values, y = noisy(200)
    kinds = pd.Categorical(np.array(["b", "a", "c"])[y + (values[:, 1] > 0)], ["c", "b", "a"])
    X = pd.DataFrame({"größe": values[:, 0], "kind": kinds, "code": pd.Categorical(7 + 5 * (values[:, 3] > 0))})
    X.loc[::7, "kind"] = None
    model = tb.GradientBoostingClassifier(n_estimators=5, loss="exponential", min_samples_leaf=5).fit(X, y)
    tb.to_xgboost(model, tmp_path / "model.json")

    wrapper = xgboost.XGBClassifier(enable_categorical=True, n_jobs=1)
    wrapper.load_model(tmp_path / "model.json")
    np.testing.assert_allclose(wrapper.predict_proba(X), model.predict_proba(X), **CLOSE)
    gains = pd.Series(wrapper.get_booster().get_score(importance_type="total_gain"))[X.columns]
    np.testing.assert_allclose(gains / gains.sum(), model.feature_importances_, **CLOSE)


def test_the_names_of_categories_can_be_left_out_for_treelite(export):
    X, y = zoo.table()
    X = X[["size", "kind"]]
    model = zoo.fit(zoo.NATIVE["gradient values"], X, y)
    booster = export(model, category_names=False)
    assert_agrees(booster, model, X)

    stored = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]
    assert any(tree["categories"] for tree in stored["trees"])
    assert not any(stored["cats"].values())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_value_midway_between_two_of_training_takes_our_side(export, dtype):
    X = (np.arange(-300, 301) / 10).astype(dtype)[:, None]
    model = tb.DecisionTreeRegressor().fit(X[1::2], X[1::2, 0])
    np.testing.assert_allclose(export(model).inplace_predict(X), model.predict(X), rtol=1e-6)


@pytest.mark.parametrize("pair", [(0.1, 0.1 + 1e-10), (1.7e9, 1.7e9 + 1), (1e39, 1e40), (0.0, 1e-60)])
def test_a_threshold_that_float32_cannot_keep_is_refused(export, pair, tmp_path):
    tb.DecisionTreeRegressor().fit(pd.DataFrame({"flat": 0, "fine": pair}), [0, 1]).save(tmp_path / "model")
    model = tb.load(tmp_path / "model")
    with pytest.raises(ValueError, match=r"float32.* 1 of the 1 thresholds.*'fine'.*strict=False"):
        export(model)
    with pytest.warns(UserWarning, match="float32.* 1 of the 1 thresholds.*'fine'"):
        export(model, strict=False)


@pytest.mark.parametrize("model", [tb.GradientBoostingRegressor(n_estimators=3), tb.DecisionTreeRegressor()], ids=repr)
@pytest.mark.parametrize(
    "times",
    [1.7e9 + np.arange(200), 2**40 + np.arange(200), pd.date_range("2024-01-01", periods=200, freq="s", unit="us")],
    ids=["seconds", "integers", "dates"],
)
def test_close_times_are_refused_and_the_advice_works(export, model, times):
    y = np.arange(200) // 25 % 2
    X = pd.DataFrame({"t": times})
    with pytest.raises(ValueError, match=r"'t'.*subtract the smallest"):
        export(model.fit(X, y))

    shifted = model.encode(X).numpy()
    shifted = (shifted - shifted.min()).astype(np.float32)
    model.fit(shifted, y)
    np.testing.assert_allclose(export(model).inplace_predict(shifted), model.predict(shifted), **CLOSE)


def test_whole_days_are_far_enough_apart(export):
    X = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=200)})
    model = tb.DecisionTreeRegressor().fit(X[::2], np.arange(100) % 7)
    assert_agrees(export(model), model, X[::2])


@pytest.mark.parametrize(("shift", "scale"), [(1e9, 1), (0, 1e-50)])
def test_predictions_that_float32_would_flatten_are_refused(export, shift, scale):
    X, y = noisy(100)
    with pytest.raises(ValueError, match="Standardise y"):
        export(tb.GradientBoostingRegressor(n_estimators=3).fit(X, shift + scale * y))


@pytest.mark.parametrize("y", [np.full(100, 1e9 + 0.1), 2000 + np.arange(100) % 20], ids=["constant", "years"])
def test_large_predictions_that_float32_keeps_are_exported(export, y):
    X, _ = noisy(100)
    model = tb.RandomForestRegressor(3, max_depth=3, random_state=0).fit(X, y)
    np.testing.assert_allclose(export(model).inplace_predict(X), model.predict(X), rtol=1e-6)


def test_neighbours_in_float32_are_kept_apart_without_a_warning(export):
    X = 1 + np.arange(8, dtype=np.float32)[:, None] * np.finfo(np.float32).eps
    with warnings.catch_warnings(action="error"):
        booster = export(tb.DecisionTreeRegressor().fit(X, range(8)))
    assert booster.inplace_predict(X).tolist() == list(range(8))


@pytest.mark.parametrize("codes", [[-1, 0, 1], [0.5, 1, 2], [1, 2, 10**6]])
def test_categories_that_are_no_codes_are_refused_if_they_are_split_on(export, codes):
    X = np.stack([np.tile(codes, 20), np.arange(60)], 1)
    model = tb.DecisionTreeRegressor(categorical_features=[0])
    with pytest.raises(ValueError, match=r"whole numbers from 0.*columns 0 are not"):
        export(model.fit(X, np.arange(60) % 3))

    model.fit(X, np.arange(60) >= 30)
    np.testing.assert_allclose(export(model).inplace_predict(X), model.predict(X))


@pytest.mark.filterwarnings("ignore:XGBoost's categories")
def test_a_model_of_release_1_predicts_alike_and_asks_for_reference_rows(export):
    model = RELEASE_1.opened("saved/regression-forest.safetensors")
    X = CASES["regression-forest"].rows()[0]
    with pytest.warns(UserWarning, match="format 1.*reference="):
        booster = export(model)
    np.testing.assert_allclose(booster.predict(matrix(booster, model.encode(X))), model.predict(X), **CLOSE)
    assert_agrees(export(model, reference=X), model, X, reference=X)


@pytest.mark.filterwarnings("ignore:This model was first saved in format 1")
@pytest.mark.parametrize(("step", "is_kept"), [(1, False), (1000, True)])
def test_large_thresholds_of_release_1_are_refused_unless_reference_rows_clear_them(export, step, is_kept):
    X = 1.7e9 + step * np.arange(20.0)[:, None]
    model = tb.DecisionTreeRegressor().fit(X, np.arange(20))
    model.module_.covers.zero_()  # which is how such a model opens
    model.module_.splits.needs_float64.zero_()
    with pytest.raises(ValueError, match="training rows as reference="):
        export(model)

    if is_kept:
        assert export(model, reference=X).inplace_predict(X).tolist() == list(range(20))
    else:
        with pytest.raises(ValueError, match="may move rows across"):
            export(model, reference=X)


def test_a_refusal_leaves_no_file(tmp_path):
    with pytest.raises(ValueError, match="beyond XGBoost's float32"):
        tb.to_xgboost(tb.DecisionTreeRegressor().fit([[0], [1]], [0, 1e40]), tmp_path / "model.json")
    with pytest.raises(tb.analysis.NotApplicableError, match="sum or mean of trees"):
        tb.to_xgboost(zoo.fitted("stacking"), tmp_path / "model.json")
    with pytest.raises(ValueError, match=r"End its name in \.json"):
        tb.to_xgboost(zoo.fitted("stump"), tmp_path / "model.ubj")
    assert not list(tmp_path.iterdir())


def test_ordered_categories_of_numbers_are_refused_since_xgboost_would_read_their_codes(tmp_path):
    stars = np.arange(200) % 5 + 1
    X = pd.DataFrame({"stars": pd.Categorical(stars, ordered=True)})
    model = tb.GradientBoostingRegressor(n_estimators=3)
    model.fit(X, stars).save(tmp_path / "model")
    with pytest.raises(ValueError, match="'stars' are ordered categories of numbers"):
        tb.to_xgboost(tb.load(tmp_path / "model"), tmp_path / "model.json")
    tb.to_xgboost(model.fit(X.astype(float), stars), tmp_path / "model.json")
