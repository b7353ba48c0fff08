"""The split of the members' error, and their disagreement, against the members' own predictions."""

import numpy as np
import pytest
from sklearn.base import clone, is_regressor
from sklearn.linear_model import LinearRegression
from sklearn.naive_bayes import GaussianNB

import torch_boost as tb
from tests import zoo
from tests.tables import noisy
from torch_boost import analysis

CLASSIFIERS = [("tree", zoo.SHALLOW), ("boost", tb.AdaBoostClassifier(n_estimators=4)), ("bayes", GaussianNB())]
REGRESSORS = [("tree", tb.DecisionTreeRegressor(max_depth=2)), ("line", LinearRegression())]
UNIFORM = {
    "forest": tb.RandomForestClassifier(5, max_depth=3),
    "hard bagging": tb.BaggingClassifier(tb.DecisionStumpClassifier(), 5, voting="hard"),
    "regression forest": tb.RandomForestRegressor(5, max_depth=3),
    "bagged lines": tb.BaggingRegressor(LinearRegression(), 3),
    "hard vote": tb.VotingClassifier(CLASSIFIERS),
    "soft vote": tb.VotingClassifier(CLASSIFIERS, voting="soft", weights=[2, 2, 2]),
    "mean": tb.VotingRegressor(REGRESSORS),
    "uniform blend": tb.BlendingClassifier(CLASSIFIERS, method="uniform", cv=2),
    "uniform regression blend": tb.BlendingRegressor(REGRESSORS, method="uniform", cv=2),
}


@pytest.mark.parametrize("name", UNIFORM)
def test_the_average_members_error_is_the_ensembles_plus_the_spread(name, device, monkeypatch):
    model = clone(UNIFORM[name]).set_params(device=device, random_state=0).fit(*noisy(100, n_classes=3))
    X, y = noisy(90, n_classes=3, seed=1)
    w = np.arange(90) % 3
    predicted = np.array([member.predict(X) for member in model.estimators_])
    if is_regressor(model):
        truth = y[:, None]
        blend = model.predict(X)[:, None]
        outputs = predicted[..., None]
        disagreement = ((predicted[:, None] - predicted) ** 2).mean(2)
    else:
        truth = np.eye(3)[y]
        blend = model.predict_proba(X)
        disagreement = (predicted[:, None] != predicted).mean(2)
        soft = np.array([member.predict_proba(X) for member in model.estimators_])
        outputs = np.eye(3)[predicted] if "hard" in name else soft

    monkeypatch.setattr("torch_boost.models.chunks.CHUNK_CELLS", 600)
    split = analysis.ambiguity(model, X, y, sample_weight=w)
    np.testing.assert_allclose(split.member_errors, np.average(((outputs - truth) ** 2).sum(2), axis=1, weights=w))
    assert split.blend_error == pytest.approx(np.average(((blend - truth) ** 2).sum(1), weights=w))
    assert split.spread == pytest.approx(np.average(outputs.var(0).sum(1), weights=w))
    assert split.member_error == pytest.approx(split.blend_error + split.spread, rel=1e-12)
    assert split.spread > 0
    np.testing.assert_allclose(analysis.disagreement(model, X), disagreement)

    row_errors = (model.predict(X) - y) ** 2 if is_regressor(model) else model.predict(X) != y
    assert analysis.error_curves(model, X, y)["training"].iloc[-1] == pytest.approx(row_errors.mean())


def test_the_split_adds_up_with_categories_missing_cells_and_an_unknown_label():
    X, y = zoo.table(seed=2)
    model = zoo.fitted("bagged boosting")
    split = analysis.ambiguity(model, X, ["new", *model.classes_[y[1:]]])
    truth = np.vstack([[0, 0, 0], np.eye(3)[y[1:]]])
    total_error = ((model.predict_proba(X) - truth) ** 2).sum() + 1  # the unknown class has no column, and adds 1
    assert split.blend_error == pytest.approx(total_error / len(y))
    assert split.member_error == pytest.approx(split.blend_error + split.spread)


@pytest.mark.parametrize(
    "model",
    [tb.VotingRegressor(REGRESSORS, weights=[1, 2]), tb.StackingRegressor(REGRESSORS, cv=2), tb.AdaBoostRegressor()],
    ids=lambda model: type(model).__name__,
)
def test_unequal_members_are_refused(model):
    X, y = noisy(60, n_classes=5)
    message = f"uniform ensemble, which this {type(model).__name__} is not"
    with pytest.raises(analysis.NotApplicableError, match=message):
        analysis.ambiguity(clone(model).fit(X, y), X, y)
