"""The stump search of every back end, and the fixed-point weights that it takes."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings

from tests.kernels.splits import CRITERIA, check_split, search
from tests.tables import noisy, random_weights, samples
from torch_boost.data.table import encode_table
from torch_boost.kernels.backends import make_backend
from torch_boost.kernels.interface import Criterion, Problem, quantise


@pytest.mark.parametrize("criterion", CRITERIA)
def test_the_split_is_the_brute_forces(on, criterion):
    @settings(max_examples=120)
    @given(samples(classes=(2,)) if criterion == "exponential" else samples())
    def check(sample):
        problem = Problem(Criterion[criterion.upper()], sample.n_classes)
        table, splits = search(on, sample.X, problem, sample.w[None], sample.y[None], sample.categorical)
        check_split(table, splits, 0, sample, sample.w, criterion)

    check()


@pytest.mark.parametrize("min_weight_fraction", [0.1, 0.5])
def test_each_side_keeps_its_minimum_fraction_of_the_weight(on, min_weight_fraction):
    @settings(max_examples=40)
    @given(samples(categories=False) | samples(classes=(3,)))
    def check(sample):
        problem = Problem(Criterion.GINI, sample.n_classes, min_weight_fraction=min_weight_fraction)
        table, splits = search(on, sample.X, problem, sample.w[None], sample.y[None], sample.categorical)
        check_split(table, splits, 0, sample, sample.w, "gini", min_weight_fraction=min_weight_fraction)

    check()


def test_every_member_gets_its_own_best_split(on):
    @settings(max_examples=40)
    @given(samples(rows=(5, 40, 120)))
    def check(sample):
        rng = np.random.default_rng(len(sample.y))
        shape = (4, len(sample.y))
        weights = random_weights(rng, "counts", shape)
        weights[rng.random(shape) >= 0.4] = 0
        problem = Problem(Criterion.GINI, sample.n_classes)
        labels = np.tile(sample.y, (4, 1))
        table, splits = search(on, sample.X, problem, weights, labels, sample.categorical)
        for member, member_weights in enumerate(weights):
            check_split(table, splits, member, sample, member_weights, "gini")

    check()


def test_the_references_budget_does_not_change_the_result():
    X, y = noisy(200, 6, 3)
    backend = make_backend("torch", encode_table(np.round(X, 1), [2]), torch.device("cpu"), 3)
    fixed = quantise(torch.rand(4, 200, dtype=torch.float64))
    labels = torch.tensor(y).expand(4, -1)
    whole = backend.search(Problem(Criterion.GINI, 3), fixed, labels)
    backend.budget = 1
    assert all(map(torch.equal, whole, backend.search(Problem(Criterion.GINI, 3), fixed, labels)))


@pytest.mark.parametrize("size", [5e-324, 2.0**-1000, 1.0, 2.0**1000])
def test_fixed_point_weights_keep_whole_ratios_and_fill_their_range(size):
    counts = torch.tensor([[0, 1, 2, 3, 7]])
    fixed = quantise(counts.double() * size)
    assert torch.equal(fixed, counts * fixed[0, 1])
    assert 2**58 < fixed.sum() <= 2**61


def test_a_positive_weight_is_at_least_one_in_fixed_point():
    assert quantise(torch.tensor([[1e300, 1e-300, 0]], dtype=torch.float64))[0, 1:].tolist() == [1, 0]
