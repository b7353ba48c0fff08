"""What GPUs add. NCCL itself runs only with two of them; the rest is checked on `meta` and in Triton's interpreter."""

from unittest import mock

import numpy as np
import pytest
import torch
from sklearn.base import clone

import torch_boost as tb
from tests.distributed.ranks import Ranks, assert_same_fits, fit, shared
from tests.tables import noisy
from torch_boost.data.table import encode_table
from torch_boost.data.targets import make_labels
from torch_boost.distributed import group
from torch_boost.distributed.data import DistributedData
from torch_boost.ensembles.adaboost import AdaBoostParams
from torch_boost.ensembles.driver import BoostingDriver
from torch_boost.kernels import backends
from torch_boost.learners.batch import Batch
from torch_boost.learners.stump import StumpLearner

META = torch.device("meta")
MODELS = {
    "discrete": tb.AdaBoostClassifier(n_estimators=40),
    "against the rest": tb.AdaBoostClassifier(n_estimators=10, algorithm="real"),
    "trees": tb.AdaBoostClassifier(tb.DecisionTreeClassifier(max_depth=6, max_features=3), n_estimators=3),
    "values": tb.AdaBoostRegressor(n_estimators=4),
    "forest": tb.RandomForestClassifier(5),
}


def mixed_table(n_rows):
    """With two ranks and the last column as categories, rank 1 has no numeric column."""
    X, y = noisy(n_rows, 3, 3)
    X[:, 2] = X[:, 2].round()
    X[::7, 0] = np.nan
    return X, y


@pytest.mark.parametrize(
    ("offered", "device", "expected"),
    [
        ("cpu:gloo,cuda:gloo", "cuda:1", "cpu"),  # gloo has no all-to-all on CUDA
        ("cpu:gloo,cuda:nccl", "cuda:1", "cuda:1"),
        ("cpu:gloo,cuda:nccl", "cpu", "cpu"),
        ("cuda:nccl", "cuda:1", "cuda:1"),
        ("cuda:nccl", "cpu", "cuda:3"),
    ],
)
def test_messages_lie_where_the_group_can_send_them(offered, device, expected):
    with mock.patch.object(torch.cuda, "current_device", return_value=3):
        assert group.wire_device(offered, torch.device(device)) == torch.device(expected)


@pytest.mark.parametrize("backend", ["torch", "triton"])
def test_a_round_sends_two_messages_from_the_device_and_reads_nothing_back(backend, monkeypatch):
    def together(self, work):
        dist.together()  # noted as a message, but not read, since a meta tensor has no value
        return work()

    dist = mock.Mock(**{"get_rank.return_value": 1, "get_world_size.return_value": 2})
    dist.get_backend_config.return_value = "meta:nccl"
    dist.all_gather_object = lambda found, own: found.__setitem__(slice(None), [own] * 2)
    monkeypatch.setattr(group, "dist", dist)
    monkeypatch.setattr(group.Group, "together", together)
    if backend == "triton":
        pytest.importorskip("triton")
        monkeypatch.setattr(backends, "fault", lambda *_: None)
    X, y = mixed_table(8000)
    table = encode_table(np.hstack([X, X]), [5])
    data = DistributedData(group.Group(META), table.values[:4000].to(META), [4000, 4000], table.schema, META, backend)
    params = AdaBoostParams(StumpLearner(), 2, 1.0, "discrete")
    driver = BoostingDriver(params, data, Batch.whole(data, make_labels(y, 8000), 0))
    dist.reset_mock()
    driver.step()
    (_, (scores, _), _), (_, (split,), _) = dist.method_calls
    assert (scores.device, scores.nbytes) == (META, 48)  # a score, its slack and its draw, for each rank
    assert split.device == META
    assert 1000 < split.nbytes < 1200  # a bit for each row, and the split


def fit_interpreted(*arguments):
    from tests.interpreting import emulate_shared_memory, hasten

    with pytest.MonkeyPatch.context() as patch:
        hasten(patch)
        emulate_shared_memory(patch)
        patch.setattr(backends, "fault", lambda *_: None)  # the self-check has tests of its own, and is slow here
        return fit(*arguments)


@pytest.mark.skipif(torch.cuda.is_available(), reason="the kernels are compiled, not interpreted")
def test_the_triton_search_on_two_ranks(two):
    pytest.importorskip("triton")
    X, y = mixed_table(60)
    model = tb.AdaBoostClassifier(n_estimators=3, backend="triton", categorical_features=[2], random_state=0)
    found = two.run(fit_interpreted, [(shared(model), *own) for own in two.shards(X, y)])
    assert_same_fits(found, fit_interpreted(model, X, y))
    assert {0, 2} <= set(model.module_.splits.feature.tolist())


@pytest.mark.skipif(torch.cuda.is_available(), reason="the kernels are compiled, not interpreted")
def test_the_triton_kernels_on_ranks_that_share_out_the_rows(two):
    pytest.importorskip("triton")
    X, y = mixed_table(60)
    model = tb.GradientBoostingClassifier(n_estimators=2, max_depth=2, learning_rate=1.0, subsample=0.8, random_state=0)
    model.set_params(categorical_features=[2])
    found = two.run(fit_interpreted, [(shared(model, backend="triton"), *own) for own in two.shards(X, y > 0)])
    assert_same_fits(found, found[0])
    np.testing.assert_allclose(found[0].decision_function(X), model.fit(X, y > 0).decision_function(X), atol=1e-9)
    assert found[0].backend_ == "triton"


@pytest.fixture(scope="module")
def two_gpus(tmp_path_factory):
    if torch.cuda.device_count() < 2:
        pytest.skip("fewer than two CUDA devices")
    ranks = Ranks(2, tmp_path_factory.mktemp("ranks"), "nccl")
    yield ranks
    ranks.stop()


def fit_on_own_gpu(model, X, y, from_host):
    if from_host:
        return model.set_params(device="cuda").fit(X, y)
    return model.fit(torch.tensor(X, device="cuda"), torch.tensor(y, device="cuda"))


def check_on_gpus(ranks, name, backend, from_host):
    X, y = mixed_table(5000)
    model = clone(MODELS[name]).set_params(backend=backend, categorical_features=[2], random_state=0)
    found = ranks.run(fit_on_own_gpu, [(shared(model), *own, from_host) for own in ranks.shards(X, y)])
    assert_same_fits(found, fit_on_own_gpu(model, X, y, from_host))
    return [own.module_.device for own in found]


@pytest.mark.parametrize("from_host", [True, False])
@pytest.mark.parametrize("backend", ["torch", "triton"])
@pytest.mark.parametrize("name", MODELS)
def test_two_gpus_on_nccl(two_gpus, name, backend, from_host):
    assert check_on_gpus(two_gpus, name, backend, from_host) == [torch.device("cuda", rank) for rank in range(2)]


@pytest.mark.parametrize("loss", ["squared_error", "huber"])
@pytest.mark.parametrize("backend", ["torch", "triton"])
def test_two_gpus_share_out_the_rows(two_gpus, backend, loss):
    X, y = mixed_table(5000)
    model = tb.GradientBoostingRegressor(loss=loss, n_estimators=5, subsample=0.8, backend=backend, random_state=0)
    found = two_gpus.run(fit_on_own_gpu, [(shared(model), *own, True) for own in two_gpus.shards(X, y)])
    assert_same_fits(found, found[0])
    np.testing.assert_allclose(found[0].predict(X), fit_on_own_gpu(model, X, y, True).predict(X), atol=1e-9)


def test_a_bad_share_raises_on_both_gpus(two_gpus):
    X, y = noisy()
    outcomes = two_gpus.outcomes(fit_on_own_gpu, [(shared(MODELS["discrete"]), X, own, False) for own in (y, y[1:])])
    assert all(isinstance(outcome, ValueError) and "On rank 1" in str(outcome) for outcome in outcomes)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
@pytest.mark.parametrize("name", MODELS)
def test_two_ranks_on_one_gpu_over_gloo(two, name):
    assert check_on_gpus(two, name, "auto", False) == [torch.device("cuda", 0)] * 2
