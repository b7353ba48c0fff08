"""Errors by round and by member count, and the bounds beside them."""

import itertools
import math

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.naive_bayes import GaussianNB

import torch_boost as tb
from tests import zoo
from tests.tables import noisy
from torch_boost import analysis


@pytest.mark.parametrize(("algorithm", "n_classes"), list(itertools.product(["discrete", "real", "gentle"], [2, 4])))
def test_boostings_errors_are_its_staged_scores_and_stay_under_u(algorithm, n_classes, device):
    (X, y) = noisy(150, n_classes=n_classes)
    held_out = noisy(70, 4, n_classes, 1)
    w = np.arange(150) % 4
    model = tb.AdaBoostClassifier(n_estimators=15, algorithm=algorithm, device=device).fit(X, y, w)
    table = analysis.error_curves(model, X, y, eval_set=held_out, sample_weight=w)
    assert list(table.index) == list(range(1, 16))
    np.testing.assert_allclose(1 - table["training"], list(model.staged_score(X, y, w)))
    np.testing.assert_allclose(1 - table["validation"], list(model.staged_score(*held_out)))
    np.testing.assert_allclose(table["U"], model.loss_curve_ * (1 if algorithm == "discrete" else n_classes / 2))
    assert (table["training"] <= table["U"]).all()


def test_the_validation_errors_of_the_fit_are_kept_up_to_the_best_round():
    train = noisy(100)
    held_out = noisy(100, seed=1)
    model = tb.AdaBoostClassifier(early_stopping_rounds=5).fit(*train, eval_set=held_out)
    np.testing.assert_allclose(1 - analysis.error_curves(model, *train)["validation"], [*model.staged_score(*held_out)])


def test_a_boosted_regressors_curve_is_its_mean_squared_error_in_any_chunks(monkeypatch):
    (X, y) = zoo.table()
    model = zoo.fitted("boosted values")
    monkeypatch.setattr("torch_boost.models.base.CHUNK_CELLS", 1000)
    expected = [np.mean((stage - y) ** 2) for stage in model.staged_predict(X)]
    np.testing.assert_allclose(analysis.error_curves(model, X, y)["training"], expected)


@pytest.mark.filterwarnings("ignore:.*drawn by every member")
@pytest.mark.parametrize("forest", [tb.RandomForestClassifier(voting="hard"), tb.RandomForestRegressor()], ids=repr)
def test_each_count_of_members_has_the_errors_of_a_forest_of_that_size(forest, device):
    (X, y) = noisy(80, n_classes=3)
    w = 1 + np.arange(80) % 3
    forest = clone(forest).set_params(max_depth=3, oob_score=True, random_state=0, device=device)
    model = clone(forest).set_params(n_estimators=6).fit(X, y, w)
    curve = analysis.error_curves(model, X, y)
    bag = analysis.out_of_bag_curve(model, X, y, sample_weight=w)
    for count in (1, 2, 6):
        small = clone(forest).set_params(n_estimators=count).fit(X, y, w)
        if forest._regression:
            judged = ~np.isnan(small.oob_prediction_)
            error = np.mean((small.predict(X) - y) ** 2)
            left_out = np.average((small.oob_prediction_ - y)[judged] ** 2, weights=w[judged])
        else:
            judged = ~np.isnan(small.oob_decision_function_[:, 0])
            error = 1 - small.score(X, y)
            left_out = 1 - small.oob_score_
        assert [curve["training"][count], *bag.loc[count]] == pytest.approx([error, left_out, judged.sum()])


def test_out_of_bag_errors_need_the_training_rows_and_some_that_were_left_out():
    X, y = noisy(50)
    with pytest.raises(analysis.NotApplicableError, match=r"needs the 50 rows .* X has 49"):
        analysis.out_of_bag_curve(tb.BaggingClassifier().fit(X, y), X[1:], y[1:])
    with pytest.raises(analysis.NotApplicableError, match="bootstrap=True"):
        analysis.out_of_bag_curve(tb.BaggingClassifier(bootstrap=False).fit(X, y), X, y)


def gap(n_rows, n_splits, ways_to_split, delta):
    """The documented formula, on whole numbers as far as it goes."""
    growth = ways_to_split**n_splits * (math.e * 2 * n_rows / (n_splits + 1)) ** (n_splits + 1)
    return math.sqrt(8 / n_rows * math.log(4 * growth * (n_splits + 1) * (n_splits + 2) / delta))


def test_the_vc_bound_has_the_stated_constants():
    X, y = zoo.table(2)
    one_split = 4 * 150 + 2 ** (X["kind"].nunique() + 1) + 2 ** (X["code"].nunique() + 1)
    stumps = analysis.bounds(tb.AdaBoostClassifier(n_estimators=3).fit(X, y), X, y, delta=0.1)
    assert list(stumps["vc_gap"]) == pytest.approx([gap(150, count, one_split, 0.1) for count in (1, 2, 3)])
    np.testing.assert_allclose(stumps["vc_bound"], stumps["training"] + stumps["vc_gap"])
    model = tb.AdaBoostClassifier(zoo.SHALLOW, n_estimators=2).fit(X, y)
    n_splits = sum(tree.get_n_leaves() - 1 for tree in model.estimators_)
    assert analysis.bounds(model, X, y)["vc_gap"][2] == pytest.approx(gap(150, n_splits, 4 * one_split, 0.05))


def test_another_learner_needs_its_vc_dimension():
    X, y = noisy(200)
    model = tb.AdaBoostClassifier(GaussianNB(), n_estimators=2).fit(X, y)
    with pytest.raises(analysis.NotApplicableError, match="Pass its vc_dimension"):
        analysis.bounds(model, X, y)
    found = analysis.bounds(model, X, y, vc_dimension=9)["vc_gap"][2]
    assert found == pytest.approx(gap(200, 2, (math.e * 400 / 9) ** 9, 0.05))


def test_the_vc_bound_is_vacuous_on_few_rows_and_holds_on_many():
    X, y = noisy(40_000)
    model = tb.AdaBoostClassifier(n_estimators=3).fit(X[:30_000], y[:30_000])
    assert analysis.bounds(model, X[:300], y[:300])["vacuous"].all()
    table = analysis.bounds(model, X[:30_000], y[:30_000])
    assert not table["vacuous"].any()
    assert 1 - model.score(X[30_000:], y[30_000:]) < table["vc_bound"][3] < 0.5


@pytest.mark.parametrize("delta", [0, 1, 95, np.nan, "0.05"])
def test_delta_is_a_probability(delta):
    X, y = noisy(30)
    with pytest.raises(ValueError, match="between 0 and 1"):
        analysis.bounds(tb.AdaBoostClassifier(n_estimators=2).fit(X, y), X, y, delta=delta)
