import numpy as np
import pytest
import torch
from hypothesis import given, settings

from tests import oracle
from tests.tables import noisy, random_weights, samples
from torch_boost.data.synthetic import make_table as workload
from torch_boost.data.table import encode_table
from torch_boost.kernels.backends import make_backend
from torch_boost.kernels.interface import FEATURE, Criterion, Problem, quantise
from torch_boost.models.splits import Splits, as_sets, values_beside

CRITERIA = ["error", "gini", "entropy", "exponential"]


def search(on, X, problem, weights, labels, categorical=None):
    device = torch.device(on["device"])
    table = encode_table(X, categorical)
    backend = make_backend(on["backend"], table, device, problem.n_classes)
    fixed = quantise(torch.tensor(weights, device=device))
    labels = torch.tensor(labels, device=device)
    return table, backend.search(problem, fixed, labels)


def check_split(table, splits, member, sample, weights, criterion, min_share=0):
    X, y, _, n_classes, categorical = sample
    expected = oracle.best_split(X, y, weights, criterion, n_classes, categorical, min_share=min_share)
    where, sets, shares = (part[member].cpu() for part in splits)
    assert where[FEATURE] == expected.feature

    n_categories = torch.tensor([len(values) for values in table.schema.category_values()])
    beside = values_beside(table.values, where[None])
    splits = Splits.between(table.schema, where[None], beside, *as_sets(where[None], sets[None], n_categories))
    left = splits.goes_left(splits.coded(table.values)[:, splits.feature], torch.tensor([0]))[:, 0].numpy()
    left &= expected.feature >= 0
    weights = weights / (weights.sum() or 1)
    assert oracle.score(criterion, y, weights, left, n_classes) == pytest.approx(expected.score, abs=2e-12)
    sides = [oracle.class_weights(y, weights, rows, n_classes) for rows in (left, ~left)]
    np.testing.assert_allclose(shares, sides, atol=1e-14, rtol=0)
    if expected.feature not in categorical:
        assert (splits.threshold.item(), splits.missing_left.item()) == expected[2:4]
    elif expected.feature >= 0 and n_classes > 2:
        np.testing.assert_array_equal(left[weights > 0], expected.left[weights > 0])


@pytest.mark.parametrize("criterion", CRITERIA)
def test_the_split_is_the_brute_forces(on, criterion):
    @settings(max_examples=120)
    @given(samples(classes=(2,)) if criterion == "exponential" else samples())
    def check(sample):
        problem = Problem(Criterion[criterion.upper()], sample.n_classes)
        table, splits = search(on, sample.X, problem, sample.w[None], sample.y[None], sample.categorical)
        check_split(table, splits, 0, sample, sample.w, criterion)

    check()


@pytest.mark.parametrize("min_share", [0.1, 0.5])
def test_each_side_keeps_its_least_share(on, min_share):
    @settings(max_examples=40)
    @given(samples(categories=False) | samples(classes=(3,)))
    def check(sample):
        problem = Problem(Criterion.GINI, sample.n_classes, min_share=min_share)
        table, splits = search(on, sample.X, problem, sample.w[None], sample.y[None], sample.categorical)
        check_split(table, splits, 0, sample, sample.w, "gini", min_share=min_share)

    check()


def test_every_member_gets_its_own_best_split(on):
    @settings(max_examples=40)
    @given(samples(rows=(5, 40, 120)))
    def check(sample):
        rng = np.random.default_rng(len(sample.y))
        shape = (4, len(sample.y))
        weights = random_weights(rng, "counts", shape) * (rng.random(shape) < 0.4)
        problem = Problem(Criterion.GINI, sample.n_classes)
        labels = np.tile(sample.y, (4, 1))
        table, splits = search(on, sample.X, problem, weights, labels, sample.categorical)
        for member, own in enumerate(weights):
            check_split(table, splits, member, sample, own, "gini")

    check()


@pytest.mark.parametrize(
    ("criterion", "n_classes"), [(name, n) for name in CRITERIA for n in (2, 4) if (name, n) != ("exponential", 4)]
)
def test_pruning_keeps_the_best_split_of_long_bins_of_noise(criterion, n_classes):
    rng = np.random.default_rng(n_classes)
    X = workload(20_000, 9)[0]
    X[rng.random(X.shape) < np.linspace(-0.2, 0.3, 9)] = np.nan
    weights = rng.random((6, len(X)))
    labels = rng.integers(0, n_classes, (6, len(X)))
    problem = Problem(Criterion[criterion.upper()], n_classes)
    fast, plain = (search({"backend": b, "device": "cpu"}, X, problem, weights, labels)[1] for b in ("numba", "torch"))
    assert torch.equal(fast.where[..., :2], plain.where[..., :2])
    torch.testing.assert_close(fast.class_weights, plain.class_weights, atol=1e-15, rtol=0)


def test_the_references_budget_does_not_change_the_result():
    X, y = noisy(200, 6, 3)
    backend = make_backend("torch", encode_table(np.round(X, 1), [2]), torch.device("cpu"), 3)
    fixed = quantise(torch.rand(4, 200, dtype=torch.float64))
    labels = torch.tensor(y).expand(4, -1)
    whole = backend.search(Problem(Criterion.GINI, 3), fixed, labels)
    backend.budget = 1
    assert all(map(torch.equal, whole, backend.search(Problem(Criterion.GINI, 3), fixed, labels)))


def test_a_column_with_the_most_categories_shares_no_codes_with_its_neighbours():
    rng = np.random.default_rng(0)
    category = np.tile(np.arange(65_535), 2)
    X = np.stack([rng.random(len(category)), category, rng.random(len(category))], 1)
    y = rng.integers(0, 2, 65_535)[category]
    on = {"backend": "numba", "device": "cpu"}
    splits = search(on, X, Problem(Criterion.GINI, 2), np.ones((1, len(y))), y[None], categorical=[1])[1]
    np.testing.assert_array_equal(splits.left_categories[0], y[:65_535] == 0)


@pytest.mark.parametrize("size", [5e-324, 2.0**-1000, 1.0, 2.0**1000])
def test_fixed_point_weights_keep_whole_ratios_and_fill_their_range(size):
    counts = torch.tensor([[0, 1, 2, 3, 7]])
    fixed = quantise(counts.double() * size)
    assert torch.equal(fixed, counts * fixed[0, 1])
    assert 2**58 < fixed.sum() <= 2**61


def test_a_positive_weight_is_at_least_one_in_fixed_point():
    assert quantise(torch.tensor([[1e300, 1e-300, 0]], dtype=torch.float64))[0, 1:].tolist() == [1, 0]
