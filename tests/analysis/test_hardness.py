"""Margins and the heaviest rows, against the course, a plain count of votes, and the boosting loop itself."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone, is_regressor
from sklearn.naive_bayes import GaussianNB

import torch_boost as tb
from tests import zoo
from tests.tables import noisy
from torch_boost import analysis


def test_the_courses_smallest_margin(on, shared_data):
    train = np.loadtxt(shared_data / "course" / "train.dat")
    model = tb.AdaBoostClassifier(n_estimators=300, **on).fit(train[:, :2], train[:, 2])
    assert analysis.margins(model, train[:, :2], train[:, 2]).min() == pytest.approx(0.0598246684, abs=1e-10)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("learner", [None, tb.DecisionTreeClassifier(max_depth=2), GaussianNB()], ids=repr)
def test_a_margin_is_the_true_classs_lead_in_a_count_of_votes(learner, n_classes):
    X, y = noisy(120, n_classes=n_classes)
    model = tb.AdaBoostClassifier(learner, n_estimators=8).fit(X, y)
    votes = np.zeros((120, n_classes))
    rows = range(120)
    for count, (member, alpha) in enumerate(zip(model.estimators_, model.estimator_weights_, strict=True), 1):
        votes[rows, member.predict(X)] += alpha
        lead = [votes[row, y[row]] - np.delete(votes[row], y[row]).max() for row in rows]
        expected = lead / np.abs(model.estimator_weights_[:count]).sum()
        np.testing.assert_allclose(analysis.margins(model, X, y, n_estimators=count), expected, atol=1e-12)


@pytest.mark.parametrize("name", [name for name, model in zoo.NATIVE.items() if not is_regressor(model)])
def test_margins_are_negative_for_mistakes_and_positive_only_for_hits(name):
    X, y = zoo.table(seed=1)
    model = zoo.fitted(name)
    y = model.classes_[y]
    margins = analysis.margins(model, X, y)
    right = model.predict(X) == y
    assert np.abs(margins).max() <= 1
    assert (margins[right] >= 0).all()
    assert (margins[~right] <= 0).all()
    assert margins.any()


def test_the_first_members_of_bagging_give_the_margins_of_a_smaller_ensemble():
    X, y = noisy(100, n_classes=3)
    few = tb.RandomForestClassifier(3, max_depth=2, voting="hard", random_state=0).fit(X, y)
    many = clone(few).set_params(n_estimators=7).fit(X, y)
    np.testing.assert_allclose(analysis.margins(many, X, y, n_estimators=3), analysis.margins(few, X, y))


def test_a_tensor_gives_a_tensor_on_its_device(device):
    X, y = noisy(80)
    model = tb.AdaBoostClassifier(n_estimators=5).fit(X, y)
    tensors = [torch.tensor(array, device=device) for array in (X, y)]
    on_device = tb.AdaBoostClassifier(n_estimators=5).fit(*tensors)
    margins = analysis.margins(on_device, *tensors)
    assert margins.device.type == device
    np.testing.assert_allclose(margins.cpu(), analysis.margins(model, X, y))
    pd.testing.assert_frame_equal(analysis.hardest_rows(on_device, *tensors), analysis.hardest_rows(model, X, y))


@pytest.mark.parametrize("stray", [7, "stray"])
def test_a_label_that_training_did_not_see_is_a_full_mistake(stray):
    X, y = noisy(60)
    model = tb.AdaBoostClassifier(n_estimators=5).fit(X, y)
    labels = [stray, *y[1:].tolist()]
    np.testing.assert_array_equal(analysis.margins(model, X, labels), [-1, *analysis.margins(model, X, y)[1:]])
    assert analysis.hardest_rows(model, X, labels, 60).loc[0, "label"] == stray


@pytest.mark.parametrize(("algorithm", "n_classes"), [("discrete", 2), ("discrete", 3), ("real", 2), ("gentle", 2)])
def test_the_weights_are_those_of_the_boosting_loop(algorithm, n_classes):
    X, y = noisy(90, n_classes=n_classes)
    booster = tb.Booster(torch.tensor(X), torch.tensor(y), algorithm=algorithm)
    for _ in range(12):
        booster.step()

    model = tb.AdaBoostClassifier(n_estimators=12, algorithm=algorithm).fit(X, y)
    table = analysis.hardest_rows(model, X, y, 1000)
    assert table["weight"].is_monotonic_decreasing
    np.testing.assert_allclose(table["weight"].sort_index(), booster.weights, rtol=1e-6)


def test_the_weights_give_the_error_of_the_next_round():
    X, y = noisy(90)
    sample_weight = np.random.default_rng(0).random(90)
    sample_weight[:5] = 0
    short = tb.AdaBoostClassifier(n_estimators=6, class_weight={1: 3}).fit(X, y, sample_weight)
    long = clone(short).set_params(n_estimators=7).fit(X, y, sample_weight)
    weights = analysis.hardest_rows(short, X, y, 90, sample_weight=sample_weight)["weight"].sort_index()
    assert list(weights.index) == list(range(5, 90))
    is_wrong = long.estimators_[6].predict(X) != y
    assert weights @ is_wrong[5:] == pytest.approx(long.estimator_errors_[6])


@pytest.mark.parametrize(("loss", "power"), [("linear", 1), ("square", 2)])
def test_a_regressors_weights_give_the_error_of_the_next_round(loss, power):
    X, _ = noisy(150)
    y = X[:, 0] + X[:, 1] ** 2
    short = tb.AdaBoostRegressor(n_estimators=3, loss=loss).fit(X, y)
    long = clone(short).set_params(n_estimators=4).fit(X, y)
    table = analysis.hardest_rows(short, X, y, 150).sort_index()
    residuals = np.abs(long.estimators_[3].predict(X) - y)
    assert table["weight"] @ (residuals / residuals.max()) ** power == pytest.approx(long.estimator_errors_[3])
    np.testing.assert_allclose(table["residual"], y - short.predict(X))


@pytest.mark.parametrize(
    "model",
    [tb.AdaBoostClassifier(n_estimators=6), tb.AdaBoostClassifier(algorithm="gentle", n_estimators=6), zoo.SHALLOW],
    ids=repr,
)
def test_mislabelled_rows_are_found_by_their_index(model):
    X = pd.DataFrame({"size": np.arange(300.0)}, index=[f"id{row}" for row in range(300)])
    y = np.array(["low", "mid", "high"]).repeat(100)
    y[[40, 250]] = "mid", "low"
    table = analysis.hardest_rows(clone(model).fit(X, y), X, y, 2).sort_index()
    assert table[["label", "prediction"]].T.to_dict("list") == {"id250": ["low", "high"], "id40": ["mid", "low"]}
