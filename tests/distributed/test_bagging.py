"""Bagging on several ranks gives one process's model, bit for bit."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from torch import distributed as dist

import torch_boost as tb
from tests.distributed.ranks import assert_same_fits
from tests.tables import noisy

pytestmark = pytest.mark.filterwarnings("ignore:.*drawn by every member")

MODELS = {
    "trees": tb.BaggingClassifier(n_estimators=7, max_features=0.6, voting="hard"),
    "stumps": tb.BaggingClassifier(tb.DecisionStumpClassifier(), 8, max_samples=0.5, bootstrap=False),
    "boosted": tb.BaggingClassifier(tb.AdaBoostClassifier(n_estimators=4), 4, class_weight="balanced"),
    "values": tb.BaggingRegressor(n_estimators=5, memory_budget=1),
    "forest": tb.RandomForestClassifier(11, class_weight="balanced_subsample"),
    "fewer members than ranks": tb.RandomForestRegressor(1, max_features=2),
}


@pytest.mark.parametrize("name", MODELS)
def test_members_and_out_of_bag_scores(ranks, name):
    X, y = noisy(200, 5, 3)
    weights = np.random.default_rng(0).poisson(1.5, len(y))
    model = clone(MODELS[name]).set_params(oob_score=True, random_state=3)
    assert ranks.check(model, X, y, weights).oob_score_ > -1


class Witness(DummyClassifier):
    def fit(self, X, y, sample_weight=None):
        self.rank_ = dist.get_rank()
        return super().fit(X, y, sample_weight)


def test_each_member_is_fitted_by_one_rank(three):
    for model in three.fit(tb.BaggingClassifier(Witness(), 7), three.shards(*noisy())):
        assert [member.rank_ for member in model.estimators_] == [0, 0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize("member", [LogisticRegression(), tb.NetClassifier(epochs=1)], ids=["outside", "net"])
def test_members_that_read_whole_rows(two, member):
    X, y = noisy(100)
    model = tb.BaggingClassifier(member, 3, random_state=0)
    found = two.fit(model, two.shards(X, y))
    expected = model.fit(X, y).predict_proba(X)
    for own in found:
        np.testing.assert_allclose(own.predict_proba(X), expected, atol=1e-6)  # BLAS rounds by its number of threads


def test_a_warm_start_adds_members_and_ranks_may_differ_in_their_budgets(two):
    X, y = noisy()
    model = tb.RandomForestClassifier(3, warm_start=True, random_state=0)
    first = two.fit(model, two.shards(X, y))
    again = [own.set_params(n_estimators=8, memory_budget=size) for own, size in zip(first, [1, 2**30], strict=True)]
    assert_same_fits(two.fit(again, two.shards(X, y)), model.fit(X, y).set_params(n_estimators=8).fit(X, y))


@pytest.mark.parametrize(
    "model",
    [
        tb.RandomForestClassifier(4),
        tb.AdaBoostClassifier(tb.DecisionTreeClassifier(max_depth=2, max_features=1), n_estimators=3),
    ],
    ids=["forest", "boosted"],
)
def test_without_a_seed_all_ranks_take_the_draw_of_rank_0(two, model):
    X, y = noisy(100)
    two.run(np.random.seed, [(5,), (6,)])
    found = two.fit(model, two.shards(X, y))
    assert_same_fits(found, clone(model).set_params(random_state=np.random.RandomState(5)).fit(X, y))
