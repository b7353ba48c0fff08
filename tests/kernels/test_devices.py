import sys
import warnings

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.tables import noisy
from torch_boost.data import limits
from torch_boost.data import sorted as sorted_columns
from torch_boost.data.table import encode_table
from torch_boost.data.targets import make_labels
from torch_boost.ensembles.adaboost import AdaBoostParams
from torch_boost.ensembles.driver import BoostingDriver
from torch_boost.kernels import backends
from torch_boost.kernels.backends import make_backend
from torch_boost.kernels.cuda import check
from torch_boost.kernels.interface import Criterion, Problem
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data
from torch_boost.learners.stump import StumpLearner

META = torch.device("meta")


class Watch(TorchDispatchMode):
    """Notes the tensors that torch operations return, other than views."""

    def __init__(self):
        super().__init__()
        self.made = []

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        if not function.is_view:
            self.made += [part for part in (result if isinstance(result, tuple) else [result]) if torch.is_tensor(part)]
        return result


@pytest.fixture(params=["torch", "triton"])
def name(request):
    if request.param == "triton":
        pytest.importorskip("triton")
    return request.param


@pytest.fixture
def unchecked(monkeypatch):
    """Forget which devices have been checked, for one test."""
    for function in ("fault", "trusted"):
        fresh = check.cache(getattr(check, function).__wrapped__)
        monkeypatch.setattr(check, function, fresh)
        monkeypatch.setattr(backends, function, fresh)


@pytest.mark.parametrize("categorical", [None, [1], [0, 1]])
@pytest.mark.parametrize(("algorithm", "n_classes"), [("discrete", 2), ("discrete", 3), ("real", 3), ("gentle", 2)])
def test_whole_rounds_run_without_any_data(name, algorithm, n_classes, categorical):
    X, y = noisy(100, 2, n_classes)
    data = Data.of(encode_table(X.round(), categorical), META, name)
    params = AdaBoostParams(StumpLearner(), 2, 1.0, algorithm)
    boosting = BoostingDriver(params, data, Batch.whole(data, make_labels(y, 100), 0))
    with Watch() as watch:
        boosting.step()
        boosting.step()
    assert all(made.is_meta or made.ndim == 0 for made in watch.made)
    assert boosting.variant.learner.log_weights().shape == (3 if algorithm == "real" else 1, 100)


def test_the_torch_operations_of_a_round_do_not_grow_with_the_table_or_the_batch():
    pytest.importorskip("triton")
    counts = []
    for n_rows, n_features, n_members in ((100, 2, 1), (10**7, 28, 32)):
        backend = make_backend("triton", encode_table(torch.zeros(1, 1).expand(n_rows, n_features)), META, 2)
        logs = torch.empty((n_members, n_rows), dtype=torch.float64, device=META)
        allowed = logs.new_empty((n_members, n_features), dtype=torch.bool)
        weights = backend.boost(Problem(Criterion.ERROR, 2, allowed=allowed), logs, logs.long())
        with Watch() as watch:
            weights.scale(weights.best_splits().class_weights[:, 0], allowed[:, 0])
        assert all(made.is_meta for made in watch.made)
        counts.append(len(watch.made))
    assert counts[0] == counts[1] <= 25


def test_a_memory_mapped_table_goes_to_the_device_a_few_columns_at_a_time(name, tmp_path, monkeypatch):
    monkeypatch.setattr(sorted_columns, "SORT_CELLS", 2000)
    np.save(tmp_path / "X.npy", noisy(1000, 40)[0])
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    with Watch() as watch:
        table = encode_table(X)
        make_backend(name, table, META, 2)
    assert table.values.data_ptr() == X.ctypes.data
    assert max(made.numel() for made in watch.made if made.is_floating_point()) == 2000


def test_what_cannot_fit_is_refused_before_anything_is_allocated(name, monkeypatch):
    table = encode_table(torch.zeros(1, 1).expand(100_000_000, 28))
    monkeypatch.setattr(limits, "free_bytes", lambda device: 10e9)
    with Watch() as watch, pytest.raises(MemoryError, match=r"100,000,000 x 28 .* about [12]\d\.\d\d GB .* 10.00 GB"):
        make_backend(name, table, META, 2)
    assert not watch.made


def test_a_batch_that_is_too_large_is_refused(triton_device, monkeypatch):
    backend = make_backend("triton", encode_table(torch.zeros(1, 1).expand(10**6, 2)), META, 2)
    weights, problem = torch.empty((1000, 10**6), dtype=torch.float64, device=META), Problem(Criterion.GINI, 2)
    monkeypatch.setattr(limits, "free_bytes", lambda device: 10e9)
    with pytest.raises(MemoryError, match="1,000 members"):
        backend.boost(problem, weights, weights.long())
    with pytest.raises(ValueError, match="Use fewer nodes"):
        backend.search(problem, weights.long(), weights.long(), 2**19)


def test_kernels_that_disagree_are_refused(triton_device, unchecked, monkeypatch):
    from torch_boost.kernels.cuda import search

    left_sums = search.left_sums
    monkeypatch.setattr(search, "left_sums", lambda *arguments: left_sums(*arguments) // 3 * 2 + 2**50)
    with pytest.raises(RuntimeError, match=r"differ from the reference's.*Pass backend='auto' or 'torch'"):
        make_backend("triton", encode_table(np.eye(2)), triton_device, 2)


def test_auto_warns_once_with_the_cause_and_takes_the_reference(unchecked, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_boost.kernels.cuda.launch", None)  # as if Triton were not installed
    monkeypatch.setattr(backends, "TorchBackend", lambda table, device, n_classes: "the reference")
    table, card = encode_table(np.eye(2)), torch.device("cuda", 0)
    with pytest.warns(RuntimeWarning, match=r"cuda:0 \(ModuleNotFoundError.*plain-torch"):
        assert make_backend("auto", table, card, 2) == "the reference"
    with warnings.catch_warnings(action="error"):
        assert make_backend("auto", table, card, 2) == "the reference"
    with pytest.raises(RuntimeError, match="ModuleNotFoundError"):
        make_backend("triton", table, card, 2)


def test_triton_on_the_cpu_names_the_interpreter(triton_device, unchecked, monkeypatch):
    monkeypatch.setattr("torch_boost.kernels.cuda.launch.INTERPRETED", False)
    with pytest.raises(RuntimeError, match="TRITON_INTERPRET=1"):
        make_backend("triton", encode_table(np.eye(2)), torch.device("cpu"), 2)


def test_the_prediction_kernel_passes_its_check(triton_device):
    assert check.fault(check.check_lookup, triton_device) is None


def test_auto_takes_the_fastest_for_the_device(device):
    found = make_backend("auto", encode_table(np.eye(2)), torch.device(device), 2)
    assert found.name == {"cpu": "numba", "cuda": "triton"}[device]
