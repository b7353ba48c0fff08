"""Sizes that cannot fit are refused before any work."""

import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB

import torch_boost as tb
from tests.tables import noisy
from torch_boost.data import limits

HUGE = 10**11
LEVELS = np.linspace(0.01, 0.99, 50).tolist()


@pytest.mark.parametrize(
    "model",
    [
        tb.RandomForestClassifier(HUGE),
        tb.RandomForestRegressor(10**400),
        tb.BaggingClassifier(GaussianNB(), HUGE, max_features=1),
        tb.GradientBoostingClassifier(n_estimators=HUGE),
        tb.AdaBoostRegressor(tb.RandomForestRegressor(HUGE)),
        tb.StackingRegressor([("gradient", tb.GradientBoostingRegressor(n_estimators=HUGE))]),
    ],
)
def test_too_many_members_are_refused_with_the_estimate(model):
    with pytest.raises(MemoryError, match=r"needs about [\d,.]+ GB.*Lower n_estimators"):
        model.fit(*noisy(40))


@pytest.mark.parametrize("member", [GaussianNB(), tb.NetClassifier()])
def test_a_draw_too_large_to_copy_is_refused(member, monkeypatch):
    monkeypatch.setattr(limits, "free_bytes", lambda device: 2**24)
    with pytest.raises(MemoryError, match="Lower max_samples"):
        tb.BaggingClassifier(member, 1, max_samples=10**6).fit(*noisy(40))


def test_boosting_that_stops_by_itself_may_have_any_limit():
    assert tb.AdaBoostClassifier(n_estimators=HUGE).fit([[0], [1]], [0, 1]).stop_reason_ == "perfect"
    model = tb.GradientBoostingClassifier(n_estimators=HUGE, early_stopping_rounds=2, learning_rate=1)
    assert model.fit(*noisy(100), eval_set=noisy(100, seed=1)).stop_reason_ == "early_stopping"


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (tb.GradientBoostingClassifier(n_estimators=2000), np.arange(400) % 100),
        (tb.GradientBoostingRegressor(n_estimators=2000), np.eye(400, 100)),
        (tb.GradientBoostingRegressor(n_estimators=2000, loss="quantile", quantile=LEVELS), np.arange(400.0)),
        (tb.BaggingClassifier(tb.DecisionStumpClassifier(), 10**5), np.arange(400) % 100),
        (tb.RandomForestRegressor(10**4), np.eye(400, 100)),
        (tb.RandomForestClassifier(1000, memory_budget=1), np.arange(400) % 100),  # one leaf for each would fit
    ],
    ids=["classes", "targets", "quantiles", "bagged classes", "bagged targets", "deep trees"],
)
def test_the_limit_on_n_estimators_counts_classes_and_outputs(model, y, monkeypatch):
    monkeypatch.setattr(limits, "free_bytes", lambda device: 2**26)
    with pytest.raises(MemoryError, match="Lower n_estimators"):
        model.fit(noisy(400)[0], y)
