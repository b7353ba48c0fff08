import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import KFold

import torch_boost as tb
from tests.many_categories import OPTIONS, shops
from torch_boost.ensembles.target_statistics import table
from torch_boost.kernels.cpu.runtime import threads
from torch_boost.models.repeated_sets import with_repeats, without_repeats

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning"
)  # of unseen categories, and rows that are never out of bag
Classifier = tb.GradientBoostingClassifier
Regressor = tb.GradientBoostingRegressor


def regressor(**changes):
    return Regressor(**OPTIONS | changes)


def deciding(n_levels, rows_per_level):
    levels = np.arange(n_levels * rows_per_level) % n_levels
    noise = np.random.default_rng(0).normal(size=(2, len(levels)))
    X = pd.DataFrame({"c": [f"c{level}" for level in levels], "z": noise[0]})
    return X, X.assign(z=noise[1]), levels


# What is learned


@pytest.mark.parametrize(("n_levels", "rows_per_level"), [(20, 15), (30, 4), (40, 5), (400, 4)])
def test_a_category_that_decides_the_target_is_learned_from_a_handful_of_rows(n_levels, rows_per_level):
    X, X_new, levels = deciding(n_levels, rows_per_level)
    assert Classifier(random_state=0).fit(X, levels % 2).score(X_new, levels % 2) > 0.97
    y = np.random.default_rng(1).normal(size=n_levels)[levels]
    assert Regressor(random_state=0).fit(X, y).score(X_new, y) > 0.9


def test_rare_categories_are_learned_beside_a_common_one():
    X, X_new, levels = deciding(25, 6)
    common = pd.DataFrame({"c": "common", "z": np.linspace(-2, 2, 1000)})
    model = Classifier().fit(pd.concat([X, common]), np.append(levels % 2, np.zeros(1000, int)))
    assert model.score(X_new, levels % 2) > 0.97


@pytest.mark.parametrize("n_classes", [3, table.OUTPUTS_AT_ONCE + 2])
def test_each_class_has_its_statistic(n_classes):
    X, X_new, levels = deciding(120, 5)
    model = Classifier(n_estimators=15, random_state=0).fit(X, levels % n_classes)
    assert model.score(X_new, levels % n_classes) > 0.97


@pytest.mark.parametrize("loss", ["absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"])
def test_every_loss_learns_them_and_a_robust_one_despite_an_outlier(loss):
    X, X_new, levels = deciding(100, 6)
    y = 1.0 + levels % 10
    trained_on = y.copy()
    if loss in ("absolute_error", "huber", "quantile"):
        trained_on[0] = 1e12
    model = Regressor(loss=loss, n_estimators=20, learning_rate=0.4, random_state=0).fit(X, trained_on)
    assert np.median(abs(model.predict(X_new) - y)) < 0.2


def test_under_an_offset_a_category_has_its_rate_and_not_its_count():
    X, X_new, levels = deciding(100, 6)
    rng = np.random.default_rng(1)
    exposure = 100 * 10 ** rng.uniform(0, 2, 100)[levels]
    rate = 1.0 + levels % 4
    model = Regressor(loss="poisson", n_estimators=20, learning_rate=0.4, random_state=0)
    model.fit(X, rng.poisson(rate * exposure), offset=np.log(exposure))
    assert np.mean(abs(model.predict(X_new) / rate - 1)) < 0.1


def test_several_targets_each_have_their_statistic():
    X, X_new, levels = deciding(100, 6)
    y = np.c_[levels % 2, 1e6 * (levels % 7)]
    assert Regressor(n_estimators=20, learning_rate=0.4, random_state=0).fit(X, y).score(X_new, y) > 0.95


def test_a_column_that_matters_only_within_a_node_is_learned():
    levels = np.arange(4000) % 40
    side = np.arange(4000) // 40 % 2
    X = np.c_[side, levels]
    y = side + (2 * side - 1) * (levels % 2)
    assert Regressor(n_estimators=40, categorical_features=[1], random_state=0).fit(X, y).score(X, y) > 0.95


@pytest.mark.parametrize("sampling", [{}, {"subsample": 0.5}, {"max_features": 1}, {"validation_fraction": 0.3}])
def test_an_unseeded_fit_repeats_unless_it_is_asked_to_sample(sampling):
    X = pd.DataFrame({"shop": [f"s{row % 50}" for row in range(400)], "day": np.arange(400) % 7})
    y = np.arange(400) % 50 + np.random.default_rng(0).normal(size=400)
    first, second = (Regressor(n_estimators=5, **sampling).fit(X, y).predict(X) for _ in range(2))
    assert np.array_equal(first, second) == (not sampling)


def test_they_can_be_turned_off():
    X, y = shops()
    models = [regressor(target_statistics=False, random_state=seed).fit(X, y) for seed in (0, 1)]
    np.testing.assert_array_equal(models[0].predict(X), models[1].predict(X))
    assert models[0].module_.history.statistics is None
    with pytest.raises(ValueError, match="target_statistics"):
        regressor(target_statistics="no").fit(X, y)


# No leaks


@pytest.mark.parametrize("is_guarded", [True, False])
def test_on_random_labels_every_held_out_score_is_at_chance(is_guarded, monkeypatch):
    if not is_guarded:  # so that the noise gets statistics
        monkeypatch.setattr(table.means, "has_effect", lambda *_: True)
    X, _ = shops(2000, 400)
    y = np.random.default_rng(1).integers(0, 2, len(X))
    member = Classifier(n_estimators=10, max_depth=3)
    shared = {"categorical_features": [2, 3], "random_state": 0}

    bag = tb.BaggingClassifier(member, n_estimators=8, oob_score=True, **shared).fit(X, y)
    assert bag.oob_score_ == pytest.approx(0.5, abs=0.04)
    blend = tb.BlendingClassifier([("boosting", member)], **shared).fit(X, y)
    assert roc_auc_score(y, blend.oof_predictions_[0, :, 1]) == pytest.approx(0.5, abs=0.04)
    validated = clone(member).set_params(validation_fraction=0.3, **shared).fit(X, y)
    assert validated.validation_errors_ == pytest.approx(np.log(2), abs=0.015)
    assert validated.loss_curve_[-1] > 0.65  # nor does a training row see its own label


def test_a_group_does_not_see_its_own_labels():
    X, _, levels = deciding(100, 6)
    y = np.random.default_rng(1).integers(0, 2, 100)[levels]
    model = Classifier(n_estimators=10, random_state=0)
    assert log_loss(y, model.fit(X, y).predict_proba(X)) < 0.35
    assert log_loss(y, model.fit(X, y, groups=levels).predict_proba(X)) > 0.6


def test_a_fold_s_model_ignores_the_targets_of_that_fold():
    X, y = shops()
    blend = tb.BlendingRegressor([("boosting", regressor())], cv=KFold(3), random_state=0)
    before = blend.fit(X, y).oof_predictions_[0]
    after = blend.fit(X, np.where(np.arange(600) < 200, -1000 * y, y)).oof_predictions_[0]
    np.testing.assert_array_equal(after[:200], before[:200])
    assert not np.allclose(after[200:], before[200:])


def test_a_bag_s_member_ignores_the_targets_that_it_did_not_draw():
    X, y = shops()
    bag = tb.BaggingRegressor(regressor(), n_estimators=3, random_state=0)
    before = bag.fit(X, y).estimators_[1].predict(X)
    is_drawn = np.isin(np.arange(len(X)), bag.estimators_samples_[1])
    np.testing.assert_array_equal(bag.fit(X, np.where(is_drawn, y, -1000 * y)).estimators_[1].predict(X), before)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
def test_the_model_ignores_the_targets_of_its_validation_rows(loss):
    X, y = shops()
    model = regressor(loss=loss, validation_fraction=0.25, validation_shuffle=False)
    before = model.fit(X, y).predict(X)
    np.testing.assert_array_equal(model.fit(X, np.append(y[:450], -1000 * y[450:])).predict(X), before)


def test_a_row_without_weight_is_as_good_as_absent():
    X, y = shops()
    weights = np.arange(len(X)) % 4
    found = regressor().fit(X, np.where(weights, y, 1e9), weights).predict(X)
    kept = weights > 0
    np.testing.assert_allclose(found, regressor().fit(X[kept], y[kept], weights[kept]).predict(X), atol=1e-9)


def test_the_model_does_not_tell_apart_categories_of_one_row():
    X, y = shops()
    X[:40, 2] = 100 + np.arange(40)
    singles = np.tile(X[50], (40, 1))
    singles[:, 2] = X[:40, 2]
    assert len(set(regressor(n_estimators=20).fit(X, y).predict(singles))) == 1


# One model, however it is fitted

WAYS = {
    "exact": ({"max_bins": None}, np.asarray),
    "sparse": ({}, sparse.csr_array),
    "sparse and exact": ({"max_bins": None}, sparse.csr_array),
    "torch": ({"backend": "torch"}, np.asarray),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_form_of_table_gives_the_same_model(way):
    X, y = shops()
    changes, convert = WAYS[way]
    found = regressor(subsample=0.8, **changes).fit(convert(X), y).predict(X)
    np.testing.assert_allclose(found, regressor(subsample=0.8).fit(X, y).predict(X), atol=1e-6)


def test_a_batch_on_two_threads_is_its_members_one_by_one(monkeypatch):
    monkeypatch.setattr(threads, "usable_cores", lambda: 2)
    X, y = shops(2000)
    bag = tb.BaggingRegressor(regressor(subsample=0.8), n_estimators=5, max_features=3, n_jobs=2, random_state=0)
    singly = clone(bag).set_params(n_jobs=1, memory_budget=1)
    np.testing.assert_array_equal(bag.fit(X, y).predict(X), singly.fit(X, y).predict(X))


@pytest.mark.parametrize("changes", [{}, {"loss": "huber", "subsample": 0.7, "offset_column": 1}, {"max_bins": None}])
def test_a_warm_start_from_a_file_is_one_long_fit(changes, tmp_path):
    X, y = shops()
    regressor(n_estimators=3, **changes).fit(X, y).save(tmp_path / "m.safetensors")
    resumed = tb.load(tmp_path / "m.safetensors").set_params(warm_start=True, n_estimators=6).fit(X, y)
    np.testing.assert_array_equal(resumed.predict(X), regressor(**changes).fit(X, y).predict(X))


def test_a_warm_start_of_many_classes_is_one_long_fit():
    X, y = shops()
    y = y.argsort().argsort() // 60
    model = Classifier(**OPTIONS | {"n_estimators": 2}).fit(X, y).set_params(warm_start=True, n_estimators=4)
    expected = clone(model).fit(X, y).predict_proba(X)
    np.testing.assert_array_equal(model.fit(X, y).predict_proba(X), expected)


def test_a_warm_start_on_other_rows_keeps_its_rounds_and_learns_new_categories():
    X, y = shops()
    first = regressor().fit(X, y).set_params(warm_start=True)
    X_new, y_new = shops(seed=1)
    X_new[:, 2] += 30
    model = pickle.loads(pickle.dumps(first)).set_params(n_estimators=40).fit(X_new, y_new)
    np.testing.assert_array_equal(list(model.staged_predict(X))[5], list(first.staged_predict(X))[5])

    X_test, y_test = shops(seed=2)
    X_test[:, 2] += 30
    is_new = X_test[:, 2] >= 60
    assert model.score(X_test[is_new], y_test[is_new]) > 0.6

    in_two_steps = first.set_params(n_estimators=20).fit(X_new, y_new).set_params(n_estimators=40).fit(X_new, y_new)
    np.testing.assert_allclose(in_two_steps.predict(X_test), model.predict(X_test), atol=1e-9)


# The model is one of plain trees


def test_constraints_hold_for_the_user_s_columns():
    X, y = shops()
    model = regressor(loss="absolute_error", monotonic_cst={0: -1}, interaction_cst=[[0, 2], [1, 3]], max_features=2)
    model.set_params(n_estimators=20).fit(X, y * (2 + X[:, 1]))

    def predict(**columns):
        changed = X.copy()
        for name, value in columns.items():
            changed[:, int(name[1])] = value
        return model.predict(changed)

    assert (predict(x0=1) <= predict(x0=-1)).all()
    assert np.ptp(predict(x2=5) - predict(x2=7)) > 0
    np.testing.assert_allclose(predict(x2=5, x3=1) - predict(x2=7, x3=1), predict(x2=5) - predict(x2=7), atol=1e-12)


def test_shap_values_importances_and_unseen_categories_go_by_the_user_s_columns():
    X, y = shops()
    model = regressor(n_estimators=20).fit(X, y)
    assert model.feature_importances_.argmin() == 1
    shap = tb.analysis.shap_values(model, X[:50])
    np.testing.assert_allclose(shap.sum(1), model.predict(X[:50]), atol=1e-9)

    missing, unseen = X.copy(), X.copy()
    missing[:, 2] = np.nan
    unseen[:, 2] = 999
    np.testing.assert_array_equal(model.predict(unseen), model.predict(missing))


def test_xgboost_predicts_the_same(tmp_path):
    xgboost = pytest.importorskip("xgboost")
    X, _, levels = deciding(100, 6)
    X = X.astype({"c": "category"})
    model = Regressor(n_estimators=5, random_state=0).fit(X, levels % 7)
    tb.to_xgboost(model, tmp_path / "m.json")
    found = xgboost.Booster(model_file=tmp_path / "m.json").predict(xgboost.DMatrix(X, enable_categorical=True))
    np.testing.assert_allclose(found, model.predict(X), atol=1e-5)


def test_a_set_is_stored_once_and_a_damaged_one_is_refused():
    state = {"sets": torch.tensor([1, 4, 2, 1, 4], dtype=torch.int32), "set_sizes": torch.tensor([2, 0, 1, 2, 0])}
    stored = without_repeats(state)
    assert stored["sets"].tolist() == [1, 4, 2]
    assert all(torch.equal(with_repeats(stored)[name], state[name]) for name in state)
    with pytest.raises(ValueError, match="out of range"):
        with_repeats(stored | {"listed_by": stored["listed_by"] + 3})


@pytest.mark.parametrize("min_gain", [0, 1e9], ids=["used", "unused"])
def test_a_model_of_text_columns_predicts_the_same_from_a_file(min_gain, tmp_path):
    X, X_new, levels = deciding(100, 6)
    model = Regressor(n_estimators=5, min_gain=min_gain).fit(X, levels % 7 + X["z"])
    model.save(tmp_path / "m.safetensors")
    np.testing.assert_array_equal(tb.load(tmp_path / "m.safetensors").predict(X_new), model.predict(X_new))
