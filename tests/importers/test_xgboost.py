import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import torch_boost as tb
from tests.importers import cases
from tests.importers.cases import CLOSE, assert_same
from torch_boost.importers.xgboost_trees import thresholds

xgboost = pytest.importorskip("xgboost")
SMALL = {"n_estimators": 4, "max_depth": 4, "n_jobs": 1, "random_state": 0}


def regressor(**settings):
    return xgboost.XGBRegressor(**SMALL | settings)


def classifier(**settings):
    return xgboost.XGBClassifier(**SMALL | settings)


def document(model):
    return json.loads(model.get_booster().save_raw("json"))


def rows_at_thresholds(model, X):
    booster = document(model)["learner"]["gradient_booster"]
    found = set()
    for tree in booster.get("gbtree", booster)["model"]["trees"]:
        nodes = zip(tree["left_children"], tree["split_indices"], tree["split_conditions"], strict=True)
        found |= {(feature, condition) for left, feature, condition in nodes if left >= 0}
    return cases.rows_at(sorted(found), X)


@given(st.floats(width=32, allow_nan=False, allow_infinity=False, min_value=-(2.0**127)))
def test_a_threshold_is_the_last_float64_that_xgboost_sends_left(condition):
    [threshold] = thresholds(np.float32([condition]))
    assert np.float32(threshold) < condition <= np.float32(np.nextafter(threshold, np.inf))


@settings(max_examples=25)
@given(
    seed=st.integers(0, 1000),
    dtype=st.sampled_from([np.float32, np.float64]),
    n_classes=st.sampled_from([0, 2, 4]),
    method=st.sampled_from(["hist", "exact", "approx"]),
    extra=st.sampled_from(
        [
            {},
            {"booster": "dart", "rate_drop": 0.5},
            {"num_parallel_tree": 3, "subsample": 0.6},
            {"gamma": 3.0},  # the exact method then leaves deleted nodes behind
            {"gamma": 1e9},
            {"base_score": 0.2},
            {"missing": 0.0},
            {"missing": -2.0},
        ]
    ),
)
def test_random_models_predict_the_same_on_and_beside_their_thresholds(seed, dtype, n_classes, method, extra):
    X, y = cases.numbers(seed, dtype)
    if "missing" in extra:
        X = np.nan_to_num(X, nan=extra["missing"])
    make = classifier if n_classes else regressor
    model = make(tree_method=method, **extra).fit(X, cases.classes(y, n_classes) if n_classes else y)

    imported = tb.from_xgboost(model)
    rows = rows_at_thresholds(model, X)
    for table in (X, rows, rows.astype(np.float32)):
        assert_same(imported, model, table)


@pytest.mark.parametrize(
    ("objective", "extra", "loss"),
    [
        ("reg:absoluteerror", {}, "absolute_error"),
        ("count:poisson", {}, "poisson"),
        ("reg:gamma", {}, "gamma"),
        ("reg:tweedie", {"tweedie_variance_power": 1.3}, "tweedie"),
        ("reg:quantileerror", {"quantile_alpha": 0.8}, "quantile"),
        ("reg:quantileerror", {"quantile_alpha": [0.49, 0.51]}, "<not stored: reg:quantileerror>"),
        ("reg:pseudohubererror", {}, "<not stored: reg:pseudohubererror>"),
        ("reg:squaredlogerror", {}, "<not stored: reg:squaredlogerror>"),
    ],
)
def test_regression_objectives(objective, extra, loss):
    X, y = cases.numbers(1)
    model = regressor(objective=objective, **extra).fit(X, np.exp(y / 2))
    imported = tb.from_xgboost(model)
    assert_same(imported, model, X)
    assert imported.loss == loss
    assert imported.tweedie_power == extra.get("tweedie_variance_power", 1.5)


@pytest.mark.parametrize(
    ("params", "method"),
    [
        ({"objective": "binary:logitraw"}, "predict"),
        ({"objective": "rank:pairwise"}, "predict"),
        ({"objective": "multi:softmax", "num_class": 2}, "predict"),
        ({"objective": "multi:softprob", "num_class": 2}, "predict_proba"),
        ({"objective": "reg:logistic"}, "positive"),
        ({"objective": "binary:logistic", "base_score": 1e-9}, "margin"),
        ({"objective": "binary:logistic", "base_score": 0.99999}, "margin"),
    ],
)
def test_boosters(params, method):
    X, y = cases.numbers(2)
    matrix = xgboost.DMatrix(X, cases.classes(y, 2))
    booster = xgboost.train({"nthread": 1, **params}, matrix, 3)
    imported = tb.from_xgboost(booster)
    methods = {"positive": lambda X: imported.predict_proba(X)[:, 1], "margin": imported.raw_predict}
    predict = methods.get(method) or getattr(imported, method)
    np.testing.assert_allclose(predict(X), booster.predict(matrix, output_margin=method == "margin"), **CLOSE)


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_several_targets_and_classes(strategy):
    X, y = cases.numbers(3)
    model = regressor(multi_strategy=strategy).fit(X, np.c_[y, 5 + X[:, 0], -y])
    assert_same(tb.from_xgboost(model), model, rows_at_thresholds(model, X))
    model = classifier(multi_strategy=strategy).fit(X, cases.classes(y, 3))
    assert_same(tb.from_xgboost(model), model, X)


def test_a_random_forest():
    X, y = cases.numbers(4)
    model = xgboost.XGBRFClassifier(**SMALL).fit(X, cases.classes(y, 3))
    assert_same(tb.from_xgboost(model), model, X)


@pytest.mark.parametrize("suffix", ["json", "ubj"])
def test_the_best_iteration_is_used_wherever_xgboost_uses_it(tmp_path, suffix):
    X, y = cases.numbers(5)
    y = cases.classes(y, 3)
    model = classifier(n_estimators=50, learning_rate=1, early_stopping_rounds=3, num_parallel_tree=2)
    model.fit(X[:150], y[:150], eval_set=[(X[150:], y[150:])], verbose=False)
    booster = model.get_booster()
    all_rounds = booster.inplace_predict(X)
    assert np.abs(all_rounds - model.predict_proba(X)).max() > 0.01
    model.save_model(tmp_path / f"model.{suffix}")
    booster.save_model(tmp_path / f"booster.{suffix}")

    for source in (model, tmp_path / f"model.{suffix}"):
        assert_same(tb.from_xgboost(source), model, X)
        np.testing.assert_allclose(tb.from_xgboost(source, best_iteration=False).predict_proba(X), all_rounds, **CLOSE)
    for source in (booster, str(tmp_path / f"booster.{suffix}")):
        np.testing.assert_allclose(tb.from_xgboost(source).predict_proba(X), all_rounds, **CLOSE)
        assert_same(tb.from_xgboost(source, best_iteration=True), model, X)


@pytest.mark.parametrize("max_one_hot", [1, 100])
@pytest.mark.parametrize("suffix", ["json", "ubj"])
def test_categories_are_matched_by_value(tmp_path, max_one_hot, suffix):
    X, y = cases.frame(max_one_hot)
    model = regressor(enable_categorical=True, max_cat_to_onehot=max_one_hot, n_estimators=8).fit(X, y)
    model.save_model(tmp_path / f"model.{suffix}")
    imported = tb.from_xgboost(tmp_path / f"model.{suffix}")

    expected = model.predict(X)
    for table in (X, cases.with_other_codes(X), X.astype({"city": object, "zip code": float})):
        np.testing.assert_allclose(imported.predict(table), expected, **CLOSE)

    missing = X.assign(city=X["city"].where(X["city"] != "oslo"))
    with pytest.warns(UserWarning, match="did not see, such as 'paris'"):
        predicted = imported.predict(X.assign(city=X["city"].cat.rename_categories({"oslo": "paris"})))
    np.testing.assert_allclose(predicted, model.predict(missing), **CLOSE)


def test_codes_in_an_array_go_left_unless_a_split_lists_them():
    X, y = cases.numbers(6)
    X[:, 2] += 2
    X[::7, 2] = np.nan
    y[::7] += 3
    model = regressor(enable_categorical=True, feature_types=["q", "q", "c", "q", "q"]).fit(X, y)
    X[::5, 2] = 40
    assert_same(tb.from_xgboost(model), model, X)


def test_a_file_without_categories_takes_them_from_the_user(tmp_path):
    X, y = cases.frame(7)
    model = regressor(enable_categorical=True).fit(X, y)
    old = document(model)
    del old["learner"]["gradient_booster"]["model"]["cats"]
    path = tmp_path / "model.json"
    path.write_text(json.dumps(old))

    with pytest.warns(UserWarning, match=r"does not store the categories of \['city'"):
        tb.from_xgboost(path)
    categories = {name: column.cat.categories for name, column in X.select_dtypes("category").items()}
    assert_same(tb.from_xgboost(path, categories=categories), model, X)
    for mistake, message in [({"wide": ["a"]}, "lists 1 for"), ({"flag": [0]}, "as numbers"), ({"x": []}, "not among")]:
        with pytest.raises(ValueError, match=message):
            tb.from_xgboost(path, categories=categories | mistake)


def test_categories_that_xgboost_cuts_short_must_be_given():
    X = pd.DataFrame({"town": pd.Categorical(["x", "éa", "b"] * 10, ["x", "éa", "b"])})
    model = regressor(enable_categorical=True).fit(X, [0, 1, 5] * 10)
    with pytest.raises(ValueError, match=r"'town'.*not ASCII.*categories="):
        tb.from_xgboost(model)
    assert_same(tb.from_xgboost(model, categories={"town": X["town"].cat.categories}), model, X)


@pytest.mark.filterwarnings("ignore:.*not ASCII")
def test_our_own_export_comes_back(tmp_path):
    X, y = cases.frame(8)
    X["city"] = X["city"].cat.rename_categories({"bern": "zürich"})
    model = tb.GradientBoostingRegressor(n_estimators=5).fit(X.iloc[:, :-1], y)
    tb.to_xgboost(model, tmp_path / "model.json")
    assert_same(tb.from_xgboost(tmp_path / "model.json"), model, X.iloc[:, :-1])


def test_an_absent_cell_is_missing_and_a_stored_zero_is_not(tmp_path):
    X, y = cases.numbers(9)
    X = sparse.csr_matrix(np.nan_to_num(X))
    X.data[::9] = 0
    model = regressor().fit(X, y)
    assert np.abs(model.predict(X) - model.predict(X.toarray())).max() > 0.1
    tb.from_xgboost(model).save(tmp_path / "model.safetensors")
    imported = tb.load(tmp_path / "model.safetensors")

    assert_same(imported, model, X)
    assert_same(imported, model, X.toarray())
    cells = X.tocoo()
    tensor = torch.sparse_coo_tensor(np.stack([cells.row, cells.col]), cells.data, X.shape, check_invariants=True)
    np.testing.assert_allclose(imported.predict(tensor), model.predict(X), **CLOSE)
    np.testing.assert_allclose(imported.module_(imported.encode(X)), model.predict(X), **CLOSE)
    np.testing.assert_allclose(tb.analysis.shap_values(imported, X).sum(1), model.predict(X), **CLOSE)

    tb.to_xgboost(imported, tmp_path / "back.json")
    back = xgboost.Booster({"nthread": 1}, model_file=tmp_path / "back.json")
    np.testing.assert_allclose(back.inplace_predict(X), model.predict(X), **CLOSE)

    from_dense = tb.from_xgboost(model).set_params(warm_start=True, n_estimators=7).fit(imported.encode(X).numpy(), y)
    imported.set_params(warm_start=True, n_estimators=7).fit(X, y)
    np.testing.assert_allclose(imported.predict(X), from_dense.predict(X))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_shap_values_and_importances_are_xgboosts(n_classes):
    X, y = cases.frame(10)
    model = classifier(enable_categorical=True, importance_type="total_gain").fit(X, cases.classes(y, n_classes))
    imported = tb.from_xgboost(model)
    expected = model.get_booster().predict(xgboost.DMatrix(X, enable_categorical=True), pred_contribs=True)
    np.testing.assert_allclose(tb.analysis.shap_values(imported, X), np.moveaxis(expected, -1, 1), **CLOSE)
    np.testing.assert_allclose(imported.feature_importances_, model.feature_importances_, **CLOSE)


def test_exporting_again_keeps_every_threshold(tmp_path):
    X, y = cases.numbers(11)
    model = regressor().fit(X, y)
    tb.to_xgboost(tb.from_xgboost(model), tmp_path / "back.json")
    back = xgboost.Booster({"nthread": 1}, model_file=tmp_path / "back.json")
    rows = rows_at_thresholds(model, X)
    np.testing.assert_allclose(back.inplace_predict(rows), model.predict(rows), **CLOSE)


def test_training_settings_are_kept_for_a_warm_start():
    X, y = cases.numbers(12)
    model = regressor(learning_rate=0.3, reg_lambda=2, monotone_constraints=(1, 0, -1)).fit(X, y)
    imported = tb.from_xgboost(model)
    assert (imported.learning_rate, imported.l2_regularization, imported.max_depth) == (0.3, 2, 4)
    assert imported.monotonic_cst == [1, 0, -1, 0, 0]
    assert imported.set_params(warm_start=True, n_estimators=8).fit(X, y).score(X, y) > model.score(X, y)


def test_a_loss_that_we_lack_must_be_supplied_for_a_warm_start():
    X, y = cases.numbers(13)
    model = regressor(objective="reg:pseudohubererror").fit(X, y)
    imported = tb.from_xgboost(model).set_params(warm_start=True, n_estimators=6)
    with pytest.raises(ValueError, match=r"set_params\(loss="):
        imported.fit(X, y)
    imported.set_params(loss=lambda raw, y: (1 + (raw - y) ** 2).sqrt())
    assert imported.fit(X, y).score(X, y) > model.score(X, y)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (xgboost.XGBRegressor(n_estimators=1, booster="gblinear"), "it is linear"),
        (regressor(objective="survival:cox"), "objective 'survival:cox'"),
        (regressor(objective="reg:logistic"), "would become a classifier.*pass its booster"),
        (classifier(objective="binary:hinge"), "objective 'binary:hinge'"),
        (regressor(n_estimators=0), "no trees"),
        (regressor(missing=0, feature_types=["c"], enable_categorical=True), "also the code of a category"),
    ],
)
def test_what_cannot_be_kept_is_refused(model, message):
    y = np.tile([0, 1], 10)
    model.fit(np.arange(20.0)[:, None], y)
    with pytest.raises(ValueError, match=f"cannot be imported: .*{message}"):
        tb.from_xgboost(model)


@pytest.mark.parametrize("n_labels", [2, 3])
@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_several_labels_for_each_row_are_kept(n_labels, strategy, tmp_path):
    X, score = cases.numbers(3)
    Y = (score[:, None] > np.quantile(score, [0.2, 0.7, 0.5][:n_labels])).astype(int)
    model = classifier(multi_strategy=strategy).fit(X, Y)
    model.save_model(tmp_path / "model.json")

    for source in (model, tmp_path / "model.json"):
        imported = tb.from_xgboost(source)
        np.testing.assert_allclose(imported.predict_proba(X), model.predict_proba(X), **CLOSE)
        np.testing.assert_array_equal(imported.predict(X), model.predict(X))

    imported.set_params(warm_start=True, n_estimators=8).fit(X, Y)
    assert np.abs(imported.predict_proba(X) - Y).mean() < np.abs(model.predict_proba(X) - Y).mean()
