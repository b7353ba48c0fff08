import numpy as np
import pytest
import torch
from hypothesis import given, settings

pytest.importorskip("triton")

from tests.kernels.cuda.examples import EFFORT, narrow_samples
from tests.kernels.splits import CRITERIA, check_split
from tests.tables import Sample, random_weights
from torch_boost.data.synthetic import make_table as workload
from torch_boost.data.table import encode_table
from torch_boost.kernels.cuda.bins import left_sums
from torch_boost.kernels.cuda.launch import Tiling
from torch_boost.kernels.cuda.packing import pack
from torch_boost.kernels.cuda.scores import bound_bins
from torch_boost.kernels.cuda.search import TritonBackend
from torch_boost.kernels.interface import Criterion, Problem, quantise, tolerance
from torch_boost.kernels.reference.search import TorchBackend

CPU = torch.device("cpu")
# Blocks so small that 90 rows span several of every kind.
SMALL = Tiling(bin=16, cells=16, sums=4, summed_bins=4, bounded_bins=4, scanned_bins=4, scanners=1, block=32)
ROWS = (1, 2, 7, 30, 90, 90)


def search(device, sample, problem, weights, labels):
    table = encode_table(sample.X, sample.categorical)
    fixed = quantise(torch.tensor(weights, device=device))
    labels = torch.tensor(labels, device=device)
    return table, TritonBackend(table, device, problem.n_classes, SMALL).search(problem, fixed, labels)


def check_against_reference(backend, table, problem, fixed, labels):
    device = backend.columns.order.device
    actual = backend.search(problem, fixed.to(device), labels.to(device))
    expected = TorchBackend(table, CPU, problem.n_classes).search(problem, fixed, labels)
    torch.testing.assert_close(actual, expected, atol=0, rtol=0, check_device=False)
    return actual


@pytest.mark.parametrize("criterion", CRITERIA)
def test_the_split_is_the_brute_forces(triton_device, criterion):
    @settings(max_examples=5 * EFFORT)
    @given(narrow_samples(classes=(2,), rows=ROWS) if criterion == "exponential" else narrow_samples(rows=ROWS))
    def check(sample):
        problem = Problem(Criterion[criterion.upper()], sample.n_classes)
        table, splits = search(triton_device, sample, problem, sample.w[None], sample.y[None])
        check_split(table, splits, 0, sample, sample.w, criterion)

    check()


@pytest.mark.parametrize("min_weight_fraction", [0.1, 0.5])
def test_each_side_keeps_its_minimum_fraction(triton_device, min_weight_fraction):
    @settings(max_examples=3 * EFFORT)
    @given(narrow_samples(rows=(30, 60), categories=False) | narrow_samples(rows=(30,), classes=(3,)))
    def check(sample):
        problem = Problem(Criterion.GINI, sample.n_classes, min_weight_fraction=min_weight_fraction)
        table, splits = search(triton_device, sample, problem, sample.w[None], sample.y[None])
        check_split(table, splits, 0, sample, sample.w, "gini", min_weight_fraction=min_weight_fraction)

    check()


def test_every_member_gets_its_own_best_split(triton_device):
    @settings(max_examples=4 * EFFORT)
    @given(narrow_samples(n_columns=2, classes=(2, 3), rows=(5, 30)))
    def check(sample):
        rng = np.random.default_rng(len(sample.y))
        weights = random_weights(rng, "counts", (2, len(sample.y)))
        problem = Problem(Criterion.GINI, sample.n_classes)
        table, splits = search(triton_device, sample, problem, weights, sample.y[None])
        for member, member_weights in enumerate(weights):
            check_split(table, splits, member, sample, member_weights, "gini")

    check()


@pytest.mark.parametrize(("categorical", "budget"), [([], 2**32), ([1], 1)])
def test_a_member_splits_only_on_the_features_it_is_allowed(triton_device, categorical, budget):
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 60)
    X = (y[:, None] * [9, 2, 1] + rng.standard_normal((60, 3))).round()  # the first would prune all of the others
    allowed = np.array([[0, 1, 1], [1, 0, 1], [0, 0, 1], [0, 0, 0]], bool)
    table = encode_table(X, categorical)
    problem = Problem(Criterion.GINI, 2)
    backend = TritonBackend(table, triton_device, 2, Tiling(bin=64))
    backend.budget = budget
    fixed = quantise(torch.ones(4, 60, device=triton_device).double())
    labels = torch.tensor(y)
    problem = problem._replace(allowed=torch.tensor(allowed, device=triton_device))
    splits = backend.search(problem, fixed, labels.to(triton_device))
    assert splits.where[1:, 0].tolist() == [0, 2, -1]
    for member in range(4):
        sample = Sample(np.where(allowed[member], X, 0), y, None, 2, categorical)  # a constant column has no split
        check_split(table, splits, member, sample, np.ones(60), "gini")


@pytest.mark.parametrize(
    ("width", "n_members", "n_classes", "bands"),
    [(1, 2, 2, 3), (1, 2, 3, 0), (1, 1, 130, 1), (4, 5, 3, 2), (16, 17, 9, 1)],
)
def test_bin_sums_are_exactly_those_of_the_sorted_fixed_point_weights(
    triton_device, width, n_members, n_classes, bands
):
    rng = np.random.default_rng(width)
    n_rows = 1100 if width == 1 else 300
    X = rng.standard_normal((n_rows, 1)).round(1)
    X[::9] = np.nan
    fixed = torch.tensor(rng.integers(0, 2**52, (n_members, n_rows)) >> rng.integers(0, 53, n_rows))
    fixed[:, :4] = torch.tensor([2**44 - 2, 2**44 - 1, 2**44, 2**60 + 1])  # around the most that a word holds
    labels = torch.tensor(rng.integers(-1, n_classes + 1, fixed.shape), dtype=torch.int32)
    labels[:, :4] = n_classes - 1
    tiling = Tiling(bands=bands)
    index = TritonBackend(encode_table(X), triton_device, 2, tiling).index
    words = pack(fixed.to(triton_device), labels.to(triton_device), n_classes, width, tiling)
    actual = left_sums(words, index, index.numeric.bins, n_members, n_classes, tiling)

    by_class = np.where(labels.numpy()[:, None] == np.arange(n_classes)[:, None], fixed.numpy()[:, None], 0)
    running = np.pad(by_class[..., X[:, 0].argsort(kind="stable")].cumsum(-1), ((0, 0), (0, 0), (1, 0)))
    np.testing.assert_array_equal(actual.cpu()[:, :, 0], running[..., index.numeric.bins.edges[0].cpu()])


@pytest.mark.parametrize(
    ("criterion", "n_classes"), [(name, n) for name in CRITERIA for n in (2, 4) if (name, n) != ("exponential", 4)]
)
def test_pruning_keeps_the_best_split_of_long_bins_of_noise(triton_device, criterion, n_classes):
    rng = np.random.default_rng(n_classes)
    n_rows = 200_000 if triton_device.type == "cuda" else 2000
    X = workload(n_rows, 7)[0][:, 4:]
    X[rng.random(X.shape) < [0, 0.3, 0.1]] = np.nan
    table = encode_table(X)
    problem = Problem(Criterion[criterion.upper()], n_classes)
    fixed = quantise(torch.tensor(rng.random((1, n_rows))))
    labels = torch.tensor(rng.integers(0, n_classes, (1, n_rows)))
    check_against_reference(TritonBackend(table, triton_device, n_classes), table, problem, fixed, labels)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_most_bins_are_never_scanned_where_a_feature_tells(triton_device, n_classes):
    X = torch.randn(2000, 2, generator=torch.Generator().manual_seed(0))
    labels = torch.bucketize(X[:, 0].contiguous(), torch.tensor([0.3, 1.0][: n_classes - 1]))[None].to(triton_device)
    tiling = Tiling(bin=64, cells=64)
    index = TritonBackend(encode_table(X), triton_device, n_classes, tiling).index
    words = pack(quantise(torch.ones_like(labels).double()), labels.int(), n_classes, 1, tiling)
    left = left_sums(words, index, index.numeric.bins, 1, n_classes, tiling)
    fractions = torch.tensor([tolerance(len(X)), 0], dtype=torch.float64, device=triton_device)
    bounds, cutoff = bound_bins(left, index.numeric, Problem(Criterion.GINI, n_classes), fractions, tiling)
    assert 1 <= (bounds <= cutoff).sum() <= 4 < bounds.numel() / 10


def test_more_classes_than_fit_in_a_block(triton_device):
    rng = np.random.default_rng(0)
    table = encode_table(rng.standard_normal((400, 1)))
    labels = torch.tensor(rng.integers(0, 131, (1, 400)))
    fixed = quantise(torch.tensor(rng.random((1, 400))))
    backend = TritonBackend(table, triton_device, 131)
    check_against_reference(backend, table, Problem(Criterion.GINI, 131), fixed, labels)


@pytest.mark.parametrize(("budget", "dtype"), [(1, torch.uint8), (2**32, torch.int16)])
def test_a_batch_gives_the_same_in_one_piece_or_many(triton_device, budget, dtype):
    rng = np.random.default_rng(0)
    table = encode_table(rng.integers(0, 9, (60, 2)), [0])
    fixed = quantise(torch.tensor(rng.poisson(1.0, (5, 60))).double())
    labels = torch.tensor(rng.integers(0, 2, (5, 60)))
    fixed[3] = 0
    backend = TritonBackend(table, triton_device, 2)
    backend.budget = budget
    check_against_reference(backend, table, Problem(Criterion.GINI, 2), fixed, labels.to(dtype))


def test_the_rows_beside_a_threshold_are_found_beyond_bins_without_weight(triton_device):
    X = np.concatenate([np.zeros(70), np.arange(1, 81)])[:, None]
    fixed = torch.zeros((1, 150), dtype=torch.int64)
    labels = (torch.arange(150) > 100)[None].long()
    fixed[0, [3, 140]] = 2**59
    table = encode_table(X)
    backend = TritonBackend(table, triton_device, 2, SMALL)
    splits = check_against_reference(backend, table, Problem(Criterion.ERROR, 2), fixed, labels)
    assert splits.where.tolist() == [[0, 70, 3, 140, 1]]


@pytest.mark.parametrize("categorical", [[0], [1], [0, 1]])
def test_the_lowest_feature_wins_a_tie_between_a_set_and_a_threshold(triton_device, categorical):
    y = torch.arange(20) % 2
    table = encode_table(y[:, None].repeat(1, 2), categorical)
    backend = TritonBackend(table, triton_device, 2)
    fixed = quantise(torch.ones(1, 20).double())
    assert check_against_reference(backend, table, Problem(Criterion.GINI, 2), fixed, y[None]).where[0, 0] == 0
