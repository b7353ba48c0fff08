"""What is peculiar to the CPU's stump search: its bounds, and its 16-bit codes."""

import numpy as np
import pytest
import torch

from tests.kernels.splits import CRITERIA, search
from torch_boost.data.synthetic import make_table
from torch_boost.kernels.interface import CUT, FEATURE, Criterion, Problem

NUMBA = {"backend": "numba", "device": "cpu"}
REFERENCE = {"backend": "torch", "device": "cpu"}
TWO_CLASSES = [(criterion, 2) for criterion in CRITERIA]
FOUR_CLASSES = [(criterion, 4) for criterion in CRITERIA if criterion != "exponential"]


@pytest.mark.parametrize(("criterion", "n_classes"), TWO_CLASSES + FOUR_CLASSES)
def test_pruning_keeps_the_best_split_of_long_bins_of_noise(criterion, n_classes):
    rng = np.random.default_rng(n_classes)
    X, _ = make_table(20_000, 9)
    X[rng.random(X.shape) < np.linspace(-0.2, 0.3, 9)] = np.nan
    weights = rng.random((6, len(X)))
    labels = rng.integers(0, n_classes, (6, len(X)))
    problem = Problem(Criterion[criterion.upper()], n_classes)

    _, splits = search(NUMBA, X, problem, weights, labels)
    _, expected = search(REFERENCE, X, problem, weights, labels)
    assert torch.equal(splits.where[:, [FEATURE, CUT]], expected.where[:, [FEATURE, CUT]])
    torch.testing.assert_close(splits.class_weights, expected.class_weights, atol=1e-15, rtol=0)


def test_a_column_with_the_most_categories_shares_no_codes_with_its_neighbours():
    rng = np.random.default_rng(0)
    n_categories = 65_535
    category = np.tile(np.arange(n_categories), 2)
    X = np.stack([rng.random(len(category)), category, rng.random(len(category))], 1)
    y = rng.integers(0, 2, n_categories)[category]

    _, splits = search(NUMBA, X, Problem(Criterion.GINI, 2), np.ones((1, len(y))), y[None], categorical=[1])
    np.testing.assert_array_equal(splits.left_categories[0], y[:n_categories] == 0)
