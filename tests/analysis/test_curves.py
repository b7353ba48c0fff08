"""Errors by round and by member count, and the bound `U` beside them."""

import numpy as np
import pytest
from sklearn.base import clone, is_regressor

import torch_boost as tb
from tests import zoo
from tests.tables import noisy
from torch_boost import analysis


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("algorithm", ["discrete", "real", "gentle"])
def test_boostings_errors_are_its_staged_scores_and_stay_under_u(algorithm, n_classes, device):
    X, y = noisy(150, n_classes=n_classes)
    held_out = noisy(70, n_classes=n_classes, seed=1)
    w = np.arange(150) % 4
    model = tb.AdaBoostClassifier(n_estimators=15, algorithm=algorithm, device=device).fit(X, y, w)
    table = analysis.error_curves(model, X, y, eval_set=held_out, sample_weight=w)
    assert list(table.index) == list(range(1, 16))
    np.testing.assert_allclose(1 - table["training"], list(model.staged_score(X, y, w)))
    np.testing.assert_allclose(1 - table["validation"], list(model.staged_score(*held_out)))
    scale = 1 if algorithm == "discrete" else n_classes / 2  # the others set each class against the rest
    np.testing.assert_allclose(table["U"], scale * model.loss_curve_)
    assert (table["training"] <= table["U"]).all()


def test_the_validation_errors_of_the_fit_are_kept_up_to_the_best_round():
    train = noisy(100)
    held_out = noisy(100, seed=1)
    model = tb.AdaBoostClassifier(early_stopping_rounds=5).fit(*train, eval_set=held_out)
    errors = analysis.error_curves(model, *train)["validation"]
    np.testing.assert_allclose(1 - errors, list(model.staged_score(*held_out)))


def test_a_boosted_regressors_curve_is_its_mean_squared_error_in_any_chunks(monkeypatch):
    X, y = zoo.table()
    model = zoo.fitted("boosted values")
    monkeypatch.setattr("torch_boost.models.chunks.CHUNK_CELLS", 1000)
    expected = [np.mean((stage - y) ** 2) for stage in model.staged_predict(X)]
    np.testing.assert_allclose(analysis.error_curves(model, X, y)["training"], expected)


@pytest.mark.filterwarnings("ignore:.*drawn by every member")
@pytest.mark.parametrize("forest", [tb.RandomForestClassifier(voting="hard"), tb.RandomForestRegressor()], ids=repr)
def test_each_count_of_members_has_the_errors_of_a_forest_of_that_size(forest, device):
    X, y = noisy(80, n_classes=3)
    w = 1 + np.arange(80) % 3
    forest = clone(forest).set_params(max_depth=3, oob_score=True, random_state=0, device=device)
    model = clone(forest).set_params(n_estimators=6).fit(X, y, w)
    curve = analysis.error_curves(model, X, y)
    oob_curve = analysis.out_of_bag_curve(model, X, y, sample_weight=w)
    for count in (1, 2, 6):
        small = clone(forest).set_params(n_estimators=count).fit(X, y, w)
        if is_regressor(forest):
            has_votes = ~np.isnan(small.oob_prediction_)
            error = np.mean((small.predict(X) - y) ** 2)
            oob_error = np.average((small.oob_prediction_ - y)[has_votes] ** 2, weights=w[has_votes])
        else:
            has_votes = ~np.isnan(small.oob_decision_function_[:, 0])
            error = 1 - small.score(X, y)
            oob_error = 1 - small.oob_score_
        assert curve["training"][count] == pytest.approx(error)
        assert oob_curve["error"][count] == pytest.approx(oob_error)
        assert oob_curve["rows"][count] == has_votes.sum()


@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 0, 1: 5}])
def test_a_loaded_forest_has_its_out_of_bag_errors_on_the_training_rows_only(class_weight, tmp_path):
    X, y = noisy(80, n_classes=3)
    w = np.arange(80) % 4
    forest = tb.RandomForestClassifier(20, max_depth=3, class_weight=class_weight, oob_score=True, random_state=0)
    forest.fit(X, y, w).save(tmp_path / "model")
    loaded = tb.load(tmp_path / "model")
    w_scored = w * (y != 0) if isinstance(class_weight, dict) else w
    curve = analysis.out_of_bag_curve(loaded, X, y, sample_weight=w_scored)
    assert curve["error"][20] == pytest.approx(1 - forest.oob_score_)

    for rows, labels, weights in [(X[::-1], y[::-1], w), (X + 1, y, w), (X, y, None)]:
        with pytest.raises(analysis.NotApplicableError, match="these differ"):
            analysis.out_of_bag_curve(loaded, rows, labels, sample_weight=weights)


def test_out_of_bag_errors_need_the_training_rows_and_some_that_were_left_out():
    X, y = noisy(50)
    with pytest.raises(analysis.NotApplicableError, match=r"needs the 50 rows .* X has 49"):
        analysis.out_of_bag_curve(tb.BaggingClassifier().fit(X, y), X[1:], y[1:])
    with pytest.raises(analysis.NotApplicableError, match="bootstrap=True"):
        analysis.out_of_bag_curve(tb.BaggingClassifier(bootstrap=False).fit(X, y), X, y)
