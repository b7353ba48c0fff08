"""The VC bound, against its documented formula."""

import math

import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB

import torch_boost as tb
from tests import zoo
from tests.tables import noisy
from torch_boost import analysis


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
    second_gap = analysis.bounds(model, X, y, vc_dimension=9)["vc_gap"][2]
    assert second_gap == pytest.approx(gap(200, 2, (math.e * 400 / 9) ** 9, 0.05))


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
