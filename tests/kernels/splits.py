"""Running a back end's stump search, and comparing its split with the brute force's."""

import numpy as np
import pytest
import torch

from tests import oracle
from torch_boost.data.table import encode_table
from torch_boost.kernels.backends import make_backend
from torch_boost.kernels.interface import FEATURE, quantise
from torch_boost.models.splits import Splits, as_sets, values_beside

CRITERIA = ["error", "gini", "entropy", "exponential"]


def search(on, X, problem, weights, labels, categorical=None):
    """Return the encoded table and each member's best split, on the back end and device that `on` names."""
    device = torch.device(on["device"])
    table = encode_table(X, categorical)
    backend = make_backend(on["backend"], table, device, problem.n_classes)
    fixed = quantise(torch.tensor(weights, device=device))
    return table, backend.search(problem, fixed, torch.tensor(labels, device=device))


def check_split(table, splits, member, sample, weights, criterion, min_weight_fraction=0):
    """Assert that a member's split is the brute force's, and that its class weights are those of its rows."""
    X, y, _, n_classes, categorical = sample
    expected = oracle.best_split(
        X, y, weights, criterion, n_classes, categorical, min_weight_fraction=min_weight_fraction
    )
    where = splits.where[member].cpu()
    assert where[FEATURE] == expected.feature

    split = _as_model_split(table, where, splits.left_categories[member].cpu())
    goes_left = split.goes_left(split.coded(table.values)[:, split.feature], torch.tensor([0]))[:, 0].numpy()
    if expected.feature < 0:
        goes_left[:] = False
    weights = weights / (weights.sum() or 1)
    assert oracle.score(criterion, y, weights, goes_left, n_classes) == pytest.approx(expected.score, abs=2e-12)

    sides = [oracle.class_weights(y, weights, rows, n_classes) for rows in (goes_left, ~goes_left)]
    np.testing.assert_allclose(splits.class_weights[member].cpu(), sides, atol=1e-14, rtol=0)

    if expected.feature not in categorical:
        assert (split.threshold.item(), split.missing_left.item()) == expected[2:4]
    elif expected.feature >= 0 and n_classes > 2:
        np.testing.assert_array_equal(goes_left[weights > 0], expected.left[weights > 0])


def _as_model_split(table, where, left_categories):
    n_categories = torch.tensor([len(values) for values in table.schema.category_values()])
    beside = values_beside(table.values, where[None])
    sets = as_sets(where[None], left_categories[None], n_categories)
    return Splits.between(table.schema, where[None], beside, *sets)
