import numpy as np
import pytest
import torch

pytest.importorskip("triton")

import torch_boost as tb
from tests import oracle
from tests.conftest import needs_cuda
from tests.tables import noisy
from torch_boost.data.synthetic import make_table as workload
from torch_boost.data.table import encode_table
from torch_boost.kernels.cuda import search
from torch_boost.kernels.cuda.launch import Tiling
from torch_boost.kernels.cuda.search import TritonBackend
from torch_boost.kernels.interface import Criterion, Problem, quantise, quantise_logs
from torch_boost.kernels.reference.search import TorchBackend
from torch_boost.models.predictor import StepTable, tabulate


def awkward(n_rows, n_classes=2):
    X, y = noisy(n_rows, 3, n_classes)
    X[:, 1] = np.round(2 * X[:, 2])
    X[::7, 0] = np.nan
    X[::11, 1] = np.nan
    return X, y


def fitted(X, y, n_rounds, **arguments):
    return tb.AdaBoostClassifier(n_estimators=n_rounds, **arguments).fit(X, y).module_


def assert_same_stumps(actual, expected):
    torch.testing.assert_close(
        actual.splits.state_dict(), expected.splits.state_dict(), atol=0, rtol=0, check_device=False
    )
    torch.testing.assert_close(actual.leaf_values, expected.leaf_values, atol=1e-10, rtol=0, check_device=False)


@pytest.mark.parametrize("algorithm", ["discrete", "real", "gentle"])
def test_rounds_are_the_brute_forces(triton_device, algorithm):
    X, y = awkward(70)
    w = np.random.default_rng(0).poisson(1.5, 70).astype(float)
    scores, errors = oracle.adaboost(X, y, w, 3, algorithm)
    model = tb.AdaBoostClassifier(n_estimators=3, algorithm=algorithm, backend="triton", device=triton_device)
    assert model.fit(X, y, w).backend_ == "triton"
    np.testing.assert_allclose(model.estimator_errors_, errors, atol=1e-12)
    table = StepTable(tabulate(model.module_.splits, model.module_.sides))
    for actual in (model.decision_function(X), table.by_triton(torch.tensor(X, device=triton_device)).cpu()[:, 0]):
        np.testing.assert_allclose(np.asarray(actual)[w > 0], (scores[:, 1] - scores[:, 0])[w > 0], atol=1e-10)


@pytest.mark.parametrize("algorithm", ["discrete", "gentle"])
def test_rounds_with_categories_and_three_classes_are_the_references(triton_device, algorithm):
    X, y = awkward(200, 3)
    shared = {"n_rounds": 3, "algorithm": algorithm, "categorical_features": [1]}
    actual = fitted(X, y, backend="triton", device=triton_device, **shared)
    assert_same_stumps(actual, fitted(X, y, backend="torch", **shared))
    assert {0, 1} <= set(actual.splits.feature.tolist())


def test_members_keep_their_own_features_and_weights_however_small_and_after_a_stop(triton_device):
    rng = np.random.default_rng(0)
    X, y = awkward(150)
    log_weights = torch.tensor(rng.poisson(1.0, (4, 150))).double().log()
    log_weights[1] += torch.linspace(-900, 100, 150)
    log_weights[2, y == 1] = -torch.inf  # one class, so no split
    table = encode_table(X, [1])
    problem = Problem(Criterion.GINI, 2)
    labels = torch.tensor(y).expand(4, -1)
    on_device = log_weights.to(triton_device, copy=True)
    allowed = torch.tensor([[0, 1, 1], [1, 1, 1], [1, 1, 1], [1, 0, 0]]).bool()
    backend = TritonBackend(table, triton_device, 2, Tiling(block=64))
    actual = backend.boost(problem._replace(allowed=allowed.to(triton_device)), on_device, labels.to(triton_device))
    expected = TorchBackend(table, torch.device("cpu"), 2).boost(problem._replace(allowed=allowed), log_weights, labels)
    running = torch.tensor([True, True, False, True])
    for size in (1, 400, 1):
        torch.testing.assert_close(actual.best_splits(), expected.best_splits(), atol=1e-12, rtol=0, check_device=False)
        factors = size * torch.tensor(rng.standard_normal((4, 2, 2)))
        factors[~running] = 0
        actual.scale(factors.to(triton_device), running.to(triton_device))
        expected.scale(factors, running)
        logs = actual.log_weights().cpu()
        torch.testing.assert_close(logs - logs.amax(1, keepdim=True), expected.log_weights(), atol=1e-11, rtol=0)
    assert torch.equal(on_device.cpu(), log_weights)


def test_fused_fixed_point_weights_are_those_of_the_quantiser(triton_device, monkeypatch):
    log_weights = torch.tensor(np.random.default_rng(0).standard_normal((2, 1500)) * [[1], [30]])
    log_weights[:, ::5] = -torch.inf
    packed = []
    pack = search.pack

    def recording_pack(*arguments):
        packed.append(pack(*arguments))
        return packed[-1]

    monkeypatch.setattr(search, "pack", recording_pack)
    backend = TritonBackend(encode_table(np.zeros((1500, 1))), triton_device, 2)
    on_device = log_weights.to(triton_device)
    backend.boost(Problem(Criterion.ERROR, 2), on_device, torch.zeros_like(on_device).long()).best_splits()
    short, full = packed[0].cpu()[..., 0].unbind(1)
    fixed = full.where(short == 2**44 - 1, short)
    expected = quantise_logs(log_weights)
    assert (fixed == expected)[expected < 2**44].float().mean() > 0.99  # libraries differ in the last bit of exp
    assert ((fixed - expected).abs() <= (expected >> 50) + 1).all()
    assert torch.equal(fixed == 0, log_weights.isinf())


@pytest.mark.parametrize(("n_classes", "dtype"), [(2, torch.float32), (11, torch.float64)])
def test_the_prediction_kernel_gives_the_cpus_bits(triton_device, n_classes, dtype):
    X, y = awkward(150, n_classes)
    model = fitted(X, y, 30, algorithm="real", categorical_features=[1], backend="torch")
    X[:3] = [[np.inf], [-np.inf], [np.nan]]
    X[3:9, 1] = 0.5
    X[9:39, 0] = model.splits.threshold[:30]
    X = torch.tensor(X, dtype=dtype)
    table = StepTable(tabulate(model.splits, model.sides))
    for rows in (X, X.T.contiguous().T, X[1::2], X[:0]):
        assert torch.equal(table.by_triton(rows.to(triton_device)).cpu(), model.scores(rows))
    empty = model.part(0, 0)
    assert not StepTable(tabulate(empty.splits, empty.sides)).by_triton(X.to(triton_device)).any()


@needs_cuda
@pytest.mark.parametrize("algorithm", ["discrete", "real", "gentle"])
def test_a_large_fit_is_the_cpus_and_the_same_every_time(algorithm):
    X, y = workload(4_000_000, 7)  # whose words need more than one band
    first = fitted(X, y, 30, algorithm=algorithm, backend="triton", device="cuda")
    second = fitted(X, y, 30, algorithm=algorithm, backend="triton", device="cuda")
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)
    assert_same_stumps(first, fitted(X, y, 30, algorithm=algorithm, backend="numba"))


@needs_cuda
def test_rounds_follow_the_current_stream_and_never_wait_for_it():
    X, y = awkward(50_000)
    expected = fitted(X, y, 20, categorical_features=[1], backend="numba")
    with torch.cuda.stream(torch.cuda.Stream()):
        booster = tb.Booster(X, y, categorical_features=[1], backend="triton", device="cuda")
        booster.step()
        torch.cuda._sleep(10**9)  # a kernel on any other stream would now run before its inputs exist
        torch.cuda.set_sync_debug_mode("error")
        try:
            for _ in range(19):
                booster.step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
        assert_same_stumps(booster.model(), expected)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_a_device_other_than_the_current_one():
    X, y = awkward(5000)
    actual = fitted(X, y, 10, backend="triton", device="cuda:1")
    expected = fitted(X, y, 10, backend="numba")
    assert_same_stumps(actual, expected)
    torch.testing.assert_close(actual(torch.tensor(X, device="cuda:1")).cpu(), expected(torch.tensor(X)))
    assert torch.cuda.current_device() == 0


@needs_cuda
def test_a_split_beyond_two_billion_cells():
    n_rows = 2**24
    n_features = 130
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 24e9:
        pytest.skip("needs 24 GB on the device")
    X = torch.rand((n_rows, n_features), device="cuda", generator=torch.Generator("cuda").manual_seed(0))
    y = (X[:, -1] > 0.25).long()[None]
    backend = TritonBackend(encode_table(X), X.device, 2)
    where = backend.search(Problem(Criterion.ERROR, 2), quantise(torch.ones_like(y).double()), y).where
    assert where[0, :2].tolist() == [n_features - 1, int((y == 0).sum())]
