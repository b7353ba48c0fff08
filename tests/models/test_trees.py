"""Sums of trees and of stumps as modules."""

from typing import NamedTuple

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import torch_boost as tb
from tests.tables import noisy
from torch_boost.models.predictor import look_up, tabulate
from torch_boost.models.splits import Splits
from torch_boost.models.trees import Stumps

CATEGORICAL = 1  # of three features
CATEGORIES = np.array([-np.inf, 0.0, 2.0, np.nextafter(2.0, 3), np.inf])


class PlainStumps(NamedTuple):
    feature: np.ndarray  # [stumps]
    threshold: np.ndarray
    missing_left: np.ndarray
    left_categories: np.ndarray  # [stumps, categories]
    votes: np.ndarray  # [rounds, members, 2 sides, outputs]

    def sum_one_by_one(self, X):
        _, n_members, _, n_outputs = self.votes.shape
        total = np.zeros((len(X), n_members, n_outputs))
        for number, feature in enumerate(self.feature):
            x = X[:, feature]
            if feature == CATEGORICAL:
                goes_left = np.isin(x, CATEGORIES[self.left_categories[number]])
                is_missing = ~np.isin(x, CATEGORIES)
            else:
                goes_left = x <= self.threshold[number]
                is_missing = np.isnan(x)
            goes_left[is_missing] = self.missing_left[number]

            round_, member = divmod(number, n_members)
            left_vote, right_vote = self.votes[round_, member]
            total[:, member] += np.where(goes_left[:, None], left_vote, right_vote)
        return total.reshape(len(X), -1)

    def as_model(self):
        is_categorical = self.feature == CATEGORICAL
        in_set = (self.left_categories != self.missing_left[:, None]) & is_categorical[:, None]
        splits = Splits(
            feature=torch.tensor(self.feature),
            threshold=torch.tensor(np.where(is_categorical, -np.inf, self.threshold)),
            missing_left=torch.tensor(self.missing_left),
            needs_float64=torch.zeros(len(self.feature), dtype=torch.bool),
            set_sizes=torch.tensor(in_set.sum(1)),
            sets=torch.tensor(in_set.nonzero()[1], dtype=torch.int32),
            n_categories=torch.tensor([0, len(CATEGORIES), 0]),
            categories=torch.tensor(CATEGORIES),
        )
        return Stumps.of(splits, torch.tensor(self.votes))


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.sampled_from([0, 1, 5, 60, 400]), st.integers(1, 2), st.sampled_from([1, 3]))
def test_every_way_to_predict_adds_up_the_stumps_one_by_one(seed, n_rounds, n_members, n_outputs):
    rng = np.random.default_rng(seed)
    n_stumps = n_rounds * n_members
    values = np.concatenate([CATEGORIES, rng.standard_normal(300).round(2)])
    stumps = PlainStumps(
        feature=rng.integers(0, 3, n_stumps),
        threshold=rng.choice(values, n_stumps),
        missing_left=rng.random(n_stumps) < 0.5,
        left_categories=rng.random((n_stumps, len(CATEGORIES))) < 0.5,
        votes=rng.standard_normal((n_rounds, n_members, 2, n_outputs)),
    )
    shape = (300, 3)
    X = np.where(rng.random(shape) < 0.5, rng.choice(values, shape), rng.choice([*CATEGORIES, np.nan], shape))
    expected = stumps.sum_one_by_one(X)

    model = stumps.as_model()
    X = torch.tensor(X)
    by_plain_torch = look_up(tabulate(model.splits, model.sides), X)
    by_rounds = sum(model.round_outputs(X), torch.zeros(len(X), model.n_outputs).double())
    for scores in (model.scores(X), by_plain_torch, by_rounds):
        np.testing.assert_allclose(scores, expected, atol=1e-11)


def test_the_module_ends_a_network_and_keeps_its_precision(device):
    X, y = noisy()
    X = torch.tensor(X, dtype=torch.float32, device=device, requires_grad=True)
    model = tb.AdaBoostClassifier().fit(X, y)
    expected = model.decision_function(X)
    network = torch.nn.Sequential(torch.nn.Identity(), model.module_).half()
    assert model.module_.splits.threshold.dtype == torch.float64
    assert torch.equal(network(X), expected)
    assert not network(X).requires_grad


def test_a_state_dict_replaces_a_module_of_another_size():
    X, y = map(torch.tensor, noisy())
    small = tb.AdaBoostClassifier(n_estimators=2).fit(X, y).module_
    large = tb.AdaBoostClassifier(n_estimators=30).fit(X, y).module_
    assert not torch.equal(small(X), large(X))
    small.load_state_dict(large.state_dict())
    assert torch.equal(small(X), large(X))


def test_a_table_of_another_width_is_refused():
    with pytest.raises(ValueError, match=r"shape \[rows, 4\], not \[5, 3\]"):
        tb.AdaBoostClassifier().fit(*noisy()).module_(torch.zeros(5, 3))
