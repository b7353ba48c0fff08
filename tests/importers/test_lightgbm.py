import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.frozen import FrozenEstimator

import torch_boost as tb
from tests.importers import cases
from tests.importers.cases import CLOSE, assert_same

lightgbm = pytest.importorskip("lightgbm")
pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names, but LGBM")
SMALL = {"n_estimators": 4, "num_leaves": 12, "min_child_samples": 5, "min_data_per_group": 5, "learning_rate": 0.3}


def regressor(**settings):
    return lightgbm.LGBMRegressor(n_jobs=1, verbose=-1, **SMALL | settings)


def classifier(**settings):
    return lightgbm.LGBMClassifier(n_jobs=1, verbose=-1, **SMALL | settings)


def rows_at_thresholds(model, X):
    nodes = [tree["tree_structure"] for tree in model.booster_.dump_model()["tree_info"]]
    found = set()
    for node in nodes:
        if "threshold" in node:
            found.add((node["split_feature"], node["threshold"]))
            nodes += [node["left_child"], node["right_child"]]
    return cases.rows_at(sorted(found), X)


@settings(max_examples=25)
@given(
    seed=st.integers(0, 1000),
    dtype=st.sampled_from([np.float32, np.float64]),
    n_classes=st.sampled_from([0, 2, 4]),
    missing=st.sampled_from([{}, {"zero_as_missing": True}, {"use_missing": False}]),
    extra=st.sampled_from(
        [
            {},
            {"boosting_type": "dart", "drop_rate": 0.5, "skip_drop": 0},
            {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1},
            {"sigmoid": 0.7},
            {"min_split_gain": 1e9},
        ]
    ),
)
def test_random_models_predict_the_same_on_and_beside_their_thresholds(seed, dtype, n_classes, missing, extra):
    X, y = cases.numbers(seed, dtype)
    make = classifier if n_classes else regressor
    model = make(**missing, **extra).fit(X, cases.classes(y, n_classes) if n_classes else y)

    imported = tb.from_lightgbm(model)
    rows = rows_at_thresholds(model, X)
    for table in (X, rows, rows.astype(np.float32), sparse.csr_matrix(X)):
        assert_same(imported, model, table)


@pytest.mark.parametrize(
    ("objective", "arguments"),
    [
        ("regression_l1", {"loss": "absolute_error"}),
        ("huber", {"loss": "huber", "huber_delta": 0.7}),
        ("quantile", {"loss": "quantile", "quantile": 0.7}),
        ("poisson", {"loss": "poisson"}),
        ("gamma", {"loss": "gamma"}),
        ("tweedie", {"loss": "tweedie", "tweedie_power": 1.2}),
        ("fair", {"loss": "<not stored: fair>"}),
        ("mape", {"loss": "<not stored: mape>"}),
        (lambda y, raw: (raw - y, np.ones_like(y)), {"loss": "<not stored: custom>"}),
    ],
)
def test_regression_objectives(objective, arguments):
    X, y = cases.numbers(1)
    model = regressor(objective=objective, alpha=0.7, tweedie_variance_power=1.2).fit(X, np.exp(y / 2))
    imported = tb.from_lightgbm(model)
    assert_same(imported, model, X)
    assert arguments.items() <= imported.get_params().items()


@pytest.mark.parametrize("params", [{"objective": "cross_entropy"}, {"objective": "multiclass", "num_class": 2}])
def test_boosters_of_two_classes(params):
    X, y = cases.numbers(2)
    booster = lightgbm.train({"verbose": -1, "num_threads": 1, **params}, lightgbm.Dataset(X, cases.classes(y, 2)), 3)
    expected = booster.predict(X).reshape(len(X), -1)[:, -1]
    np.testing.assert_allclose(tb.from_lightgbm(booster).predict_proba(X)[:, 1], expected, **CLOSE)


def test_a_ranker_gives_its_scores():
    X, y = cases.numbers(3)
    model = lightgbm.LGBMRanker(n_jobs=1, verbose=-1, **SMALL).fit(X, cases.classes(y, 3), group=[30] * 10)
    assert_same(tb.from_lightgbm(model), model, X)


def test_labels_and_the_best_iteration_are_kept():
    X, y = cases.numbers(4)
    y = np.array(["low", "mid", "high"])[cases.classes(y, 3)]
    training = lightgbm.Dataset(X[:150], y[:150] == "mid")
    booster = lightgbm.train(
        {"objective": "binary", "learning_rate": 1, "verbose": -1, "num_threads": 1, "early_stopping_round": 3},
        training,
        valid_sets=[training.create_valid(X[150:], y[150:] == "mid")],
        keep_training_booster=True,
    )
    imported = tb.from_lightgbm(booster)
    assert imported.n_estimators == booster.best_iteration < booster.current_iteration()
    np.testing.assert_allclose(imported.predict_proba(X)[:, 1], booster.predict(X), **CLOSE)

    model = classifier().fit(X, y)
    assert_same(tb.from_lightgbm(model), model, X)


@pytest.mark.parametrize("extra", [{}, {"max_cat_to_onehot": 100}, {"zero_as_missing": True}])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_categories_are_matched_by_value(tmp_path, extra, line_end):
    X, y = cases.frame(len(str(extra)))
    model = regressor(n_estimators=8, **extra).fit(X, y)
    model.booster_.save_model(tmp_path / "model.txt")
    (tmp_path / "model.txt").write_text((tmp_path / "model.txt").read_text(), newline=line_end)
    imported = tb.from_lightgbm(tmp_path / "model.txt")

    assert imported.ordered_features_ == (4,)
    for table in (X, cases.with_other_codes(X), X.astype({"city": object, "zip code": float, "grade": object})):
        np.testing.assert_allclose(imported.predict(table), model.predict(X), **CLOSE)
    for name, renamed in [("city", {"oslo": "paris"}), ("zip code", {10: 1}), ("grade", {"mid": "top"})]:
        with pytest.warns(UserWarning, match="did not see"):
            assert_same(imported, model, X.assign(**{name: X[name].cat.rename_categories(renamed)}))
    with pytest.raises(ValueError, match="same order"):
        imported.predict(X.iloc[:, ::-1])


@pytest.mark.parametrize("zero_as_missing", [False, True])
def test_codes_in_an_array(zero_as_missing):
    X, y = cases.numbers(5)
    X[:, 2] = (X[:, 2] + 2) * 20
    model = regressor(zero_as_missing=zero_as_missing).fit(X, y, categorical_feature=[2])
    imported = tb.from_lightgbm(model)
    assert_same(imported, model, sparse.csr_matrix(X))
    X[:90, 2] = [-1, 7, np.nan] * 30
    with pytest.warns(UserWarning, match="did not see"):
        assert_same(imported, model, X)


def test_categories_that_could_be_of_either_column_must_be_given():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"count": rng.integers(0, 3, 100), "size": pd.Categorical(rng.choice([5, 2, 9], 100), ordered=True)}
    )
    model = regressor().fit(X, X["count"] + X["size"].cat.codes ** 2)
    with pytest.raises(ValueError, match=r"which 1 of its columns.*categories="):
        tb.from_lightgbm(model)
    with pytest.raises(ValueError, match="Name them all"):
        tb.from_lightgbm(model, categories={})
    assert_same(tb.from_lightgbm(model, categories={"size": [2, 5, 9]}), model, X)


def test_a_constant_category_column_keeps_its_place():
    X, y = cases.frame(6)
    X.insert(0, "same", pd.Categorical(["a"] * len(X)))
    X.insert(1, "empty", pd.Categorical([None] * len(X)))
    model = regressor().fit(X, y)
    assert_same(tb.from_lightgbm(model), model, X)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("zero_as_missing", [False, True])
def test_shap_values_and_importances_are_lightgbms(n_classes, zero_as_missing):
    X, y = cases.frame(7)
    model = classifier(importance_type="gain", zero_as_missing=zero_as_missing).fit(X, cases.classes(y, n_classes))
    imported = tb.from_lightgbm(model)
    expected = model.predict(X, pred_contrib=True).reshape(len(X), -1, X.shape[1] + 1)
    np.testing.assert_allclose(tb.analysis.shap_values(imported, X), expected.swapaxes(1, 2).squeeze(), **CLOSE)
    gains = model.feature_importances_
    np.testing.assert_allclose(imported.feature_importances_, gains / gains.sum(), **CLOSE)


def test_zeros_stay_missing_in_a_warm_start_and_are_refused_where_they_cannot(tmp_path):
    X, y = cases.numbers(8)
    model = regressor(zero_as_missing=True).fit(X, y)
    imported = tb.from_lightgbm(model).set_params(warm_start=True, n_estimators=8).fit(X, y)
    from_nan = tb.from_lightgbm(model).set_params(warm_start=True, n_estimators=8).fit(np.where(X == 0, np.nan, X), y)
    np.testing.assert_allclose(imported.predict(X), from_nan.predict(X))

    with pytest.raises(ValueError, match="reads 0 as missing"):
        tb.to_xgboost(imported, tmp_path / "model.json")
    with pytest.raises(ValueError, match="imported from LightGBM"):
        tb.VotingRegressor([("imported", FrozenEstimator(imported))]).fit(X, y)


def test_rounds_that_differ_on_zero_are_refused():
    X, y = cases.numbers(9)
    first = regressor(zero_as_missing=True).fit(X, y)
    with pytest.raises(ValueError, match="only some of its rounds"):
        tb.from_lightgbm(regressor(n_estimators=10).fit(X, y, init_model=first))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (regressor(linear_tree=True), "linear_tree"),
        (regressor(reg_sqrt=True), "reg_sqrt"),
        (regressor(objective="cross_entropy_lambda"), "objective 'cross_entropy_lambda'"),
        (regressor(objective="binary"), "would become a classifier"),
        (classifier(objective="multiclassova", num_class=2), "objective 'multiclassova'"),
    ],
)
def test_what_cannot_be_kept_is_refused(model, message):
    X, y = cases.numbers(10)
    with pytest.raises(ValueError, match=f"cannot be imported: .*{message}"):
        tb.from_lightgbm(model.fit(X, cases.classes(y, 2)))
