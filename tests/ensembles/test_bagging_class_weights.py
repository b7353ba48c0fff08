"""Class weights steer the draws of bagging and forests."""

import numpy as np
import pytest
import torch
from sklearn.tree import DecisionTreeClassifier

import torch_boost as tb
from torch_boost.kernels.draws import count_in_torch, draw_rows
from torch_boost.kernels.hashing import Stream, hashed

RANDOM = np.random.default_rng(0)
RARE = (RANDOM.random(4000) < 0.08).astype(int)
ROWS = RANDOM.normal(size=(4000, 4)) + 0.8 * RARE[:, None]
X = ROWS[:1000]
y = RARE[:1000]


@pytest.mark.parametrize(
    "make",
    [
        lambda weight: tb.RandomForestClassifier(25, class_weight=weight),
        lambda weight: tb.BaggingClassifier(DecisionTreeClassifier(max_features=2), 25, class_weight=weight),
        lambda weight: tb.VotingClassifier([("forest", tb.RandomForestClassifier(25, class_weight=weight))]),
    ],
)
def test_full_trees_find_more_of_the_rare_class(make):
    rare_test_rows = ROWS[1000:][RARE[1000:] == 1]

    def recall(class_weight):
        model = make(class_weight).set_params(random_state=0).fit(X, y)
        return model.predict(rare_test_rows).mean()

    unweighted = recall(None)
    assert recall("balanced") > unweighted + 0.05
    assert recall({1: 12}) > unweighted + 0.05


def test_a_member_has_its_steered_draw_with_the_sample_weights_alone(on):
    weights = np.linspace(0, 2, len(y))
    model = tb.BaggingClassifier(tb.DecisionTreeClassifier(max_depth=2), 8, class_weight={1: 5}, random_state=0, **on)
    samples = model.fit(X, y, weights).estimators_samples_
    assert y[samples].mean() == pytest.approx(5 * y.sum() / (5 * y.sum() + (1 - y).sum()), abs=0.02)
    assert np.min(samples) > 0
    alone = tb.DecisionTreeClassifier(max_depth=2).fit(X[samples[3]], y[samples[3]], weights[samples[3]])
    np.testing.assert_allclose(model.estimators_[3].predict_proba(X), alone.predict_proba(X))


def test_a_class_of_weight_zero_is_absent():
    labels = np.arange(len(y)) % 3
    forest = tb.RandomForestClassifier(2, class_weight={0: 0}, random_state=0).fit(X, labels)
    without = tb.RandomForestClassifier(2, random_state=0).fit(X[labels > 0], labels[labels > 0])
    np.testing.assert_array_equal(forest.predict_proba(X), without.predict_proba(X))


def test_without_bootstrap_the_rows_are_weighed():
    tree = tb.DecisionTreeClassifier(max_depth=2)
    bagged = tb.BaggingClassifier(tree, 1, bootstrap=False, class_weight={1: 9}).fit(X, y)
    np.testing.assert_allclose(bagged.predict_proba(X), tree.fit(X, y, 1 + 8 * y).predict_proba(X))


def test_every_device_makes_the_same_uneven_draws(device):
    copies = torch.tensor([1, 0, 2, 1, 1])
    sampling_weights = torch.tensor([3, 9, 1, 0, 5]).int()
    seeds = torch.arange(3)
    pool = torch.repeat_interleave(copies)
    counts = draw_rows(copies, 10_000, seeds, True, sampling_weights)
    keys = hashed(seeds, Stream.ROWS).to(device)
    ends = sampling_weights[pool].cumsum(0).to(device)
    assert torch.equal(count_in_torch(pool.to(device), 5, 10_000, keys, True, ends).cpu(), counts)
    np.testing.assert_allclose(counts.sum(0), 3000 * copies * sampling_weights, rtol=0.05)
