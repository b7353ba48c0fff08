import sys
import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import sparse
from torch.utils._python_dispatch import TorchDispatchMode

import torch_boost as tb
from tests.tables import noisy
from torch_boost.data import limits, transfer
from torch_boost.data import sorted as sorted_columns
from torch_boost.data.table import encode_table
from torch_boost.data.targets import make_labels
from torch_boost.ensembles.adaboost import AdaBoostParams
from torch_boost.ensembles.driver import BoostingDriver
from torch_boost.ensembles.gradient_boosting import GradientParams
from torch_boost.ensembles.losses import LogLoss, SquaredError
from torch_boost.kernels import backends
from torch_boost.kernels.backends import make_backend
from torch_boost.kernels.cuda import check
from torch_boost.kernels.interface import Criterion, Problem
from torch_boost.kernels.reference.tree import statistics
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data
from torch_boost.learners.stump import StumpLearner
from torch_boost.learners.tree import TreeLearner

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


class Reads(Watch):
    """Counts the values that the host asks for, and answers 0."""

    count = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        if function is not torch.ops.aten._local_scalar_dense.default or not arguments[0].is_meta:
            return super().__torch_dispatch__(function, types, arguments, options)
        self.count += 1
        return torch.zeros((), dtype=arguments[0].dtype).item()


def watched_round(monkeypatch, table, loss, n_classes, constraints=(None, None), **options):
    """Return the `Reads` of a round of gradient boosting on meta tensors, and the kernels that it launches."""
    compiling = pytest.importorskip("tests.kernels.compiling", exc_type=ModuleNotFoundError)
    monkeypatch.setattr(type(loss), "check_targets", lambda *_: None)
    data = Data.of(table, META, "triton")
    n_rows = len(table.values)
    batch = Batch.whole(data, make_labels(np.arange(3) % (n_classes or 2), 3), 0)
    y, counts = (part[:, :1].expand(1, n_rows) for part in (batch.y, batch.counts))
    batch = replace(batch, classes=batch.classes[:n_classes], y=y if n_classes else y.double(), counts=counts)
    params = GradientParams(TreeLearner(Criterion.NEWTON, **options), 2, 0.1, "", loss, None, None, 1.0, *constraints)
    with Reads():
        boosting = BoostingDriver(params, data, batch)
        boosting.step()  # which indexes the table for trees
    launched = []
    for module in compiling.MODULES:
        monkeypatch.setattr(module, "launch", lambda function, *arguments, **sizes: launched.append(function))
    with Reads() as watch:
        boosting.step()
    assert all(made.is_meta or made.ndim == 0 for made in watch.made)
    return watch, launched


@pytest.mark.parametrize(
    ("loss", "n_classes", "options", "n_reads"),
    [
        (SquaredError(), 0, {"max_leaf_nodes": 3, "max_features": 1, "constraints": ([1, 0, 0], [[0, 1], [2]])}, 0),
        (LogLoss(), 3, {"max_depth": 2, "l1_regularization": 1}, 2),  # is a step large, and is the loss finite?
    ],
)
def test_whole_rounds_of_gradient_boosting_run_without_any_data(monkeypatch, loss, n_classes, options, n_reads):
    table = encode_table(noisy(100, 3)[0].round(), [1])
    assert watched_round(monkeypatch, table, loss, n_classes, **options)[0].count == n_reads


def test_a_round_of_depth_six_has_the_launches_that_the_manual_gives(monkeypatch):
    table = encode_table(torch.zeros(1, 1).expand(10**7, 28))
    watch, launched = watched_round(monkeypatch, table, LogLoss(), 2, max_depth=6)
    assert (watch.count, len(launched)) == (2, 57)
    assert round(sum(made.numel() > 0 for made in watch.made), -2) == 1600


def test_the_torch_operations_of_a_round_do_not_grow_with_the_table_or_the_batch():
    pytest.importorskip("triton")
    counts = []
    for n_rows, n_features, n_members in ((100, 2, 1), (10**7, 28, 32)):
        backend = make_backend("triton", encode_table(torch.zeros(1, 1).expand(n_rows, n_features)), META, 2)
        logs = torch.empty((n_members, n_rows), dtype=torch.float64, device=META)
        allowed = logs.new_empty((n_members, n_features), dtype=torch.bool)
        weights = backend.boost(Problem(Criterion.ERROR, 2, allowed=allowed), logs, logs.long())
        with Watch() as watch:
            weights.scale(weights.best_splits().class_weights, allowed[:, 0])
        assert all(made.is_meta for made in watch.made)
        counts.append(len(watch.made))
    assert counts[0] == counts[1] <= 25


@pytest.mark.parametrize(("free", "n_groups"), [(10**9, 1), (4 * 8000 * 16, 3)])
def test_a_memory_mapped_table_goes_to_the_device_in_blocks_of_rows(name, tmp_path, monkeypatch, free, n_groups):
    monkeypatch.setattr(sorted_columns, "SORT_CELLS", 2000)
    monkeypatch.setattr(transfer, "BLOCK_CELLS", 8000)
    monkeypatch.setattr(transfer, "free_bytes", lambda device: free)
    np.save(tmp_path / "X.npy", noisy(1000, 40)[0])
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    with Watch() as watch:
        table = encode_table(X)
        make_backend(name, table, META, 2)
    assert table.values.data_ptr() == X.ctypes.data
    floats = [made for made in watch.made if made.is_floating_point()]
    assert all(made.is_meta for made in floats)
    assert max(made.numel() for made in floats) == (40_000 if n_groups == 1 else 16_000)
    groups = list(transfer._from_row_blocks(torch.device("cpu"), table.values, 2))
    assert len({columns.untyped_storage().data_ptr() for columns in groups}) == n_groups
    assert torch.equal(torch.cat(groups), table.values.T)


def test_lightnings_training_batches_hold_no_rows_for_ddp_to_copy():
    from torch_boost.lightning import TableData

    data = TableData(noisy(20))
    data.setup()
    assert (data.parts["train"].n_rows, next(iter(data.train_dataloader())).n_rows) == (20, 0)


def test_a_sparse_table_is_sorted_as_its_dense_form_a_few_columns_at_a_time(device, monkeypatch):
    monkeypatch.setattr(sorted_columns, "SORT_CELLS", 300)
    X = noisy(100, 7)[0].clip(0.5, None) - 0.5
    X[::9, 1], X[:, 2] = np.nan, -X[:, 2]
    tables = encode_table(sparse.csr_array(X)), encode_table(X)
    with Watch() as watch:
        found = sorted_columns.sort_columns(tables[0], torch.device(device))
    assert max(made.numel() for made in watch.made if made.is_floating_point()) == 300
    assert torch.equal(found.order, sorted_columns.sort_columns(tables[1], torch.device(device)).order)


@pytest.mark.parametrize("how", ["sum", "amin", "amax"])
def test_a_scatter_in_stripes_is_the_plain_one(monkeypatch, how):
    node = torch.arange(100) ** 2 % 3 + (torch.arange(100) == 7)
    values = torch.arange(200).view(2, -1) * 37 % 101 - 50
    expected = [statistics.reduced(own, node, 3, how) for own in (values, values.double())]
    monkeypatch.setattr(statistics, "STRIPES", {"cpu": 8})
    assert all(map(torch.equal, (statistics.reduced(own, node, 3, how) for own in (values, values.double())), expected))


def test_sums_of_floats_do_not_depend_on_their_order(device):
    rng = np.random.default_rng(0)
    node = np.arange(6000) % 6
    values = rng.standard_normal(6000) * 10.0 ** np.array([-300, 0, 300, 0, 0, 0])[node]
    values[[3, 4, 10, 5]] = np.inf, np.inf, -np.inf, np.nan
    expected = torch.tensor([sum(values[node == own].tolist()) for own in range(7)], dtype=torch.float64)
    first, second = (
        statistics.repeatable_sums(*(torch.tensor(part[order], device=device) for part in (values, node)), 7).cpu()
        for order in (np.arange(6000), rng.permutation(6000))
    )
    torch.testing.assert_close(first, expected, rtol=1e-12, atol=0, equal_nan=True)
    torch.testing.assert_close(first, second, rtol=0, atol=0, equal_nan=True)


def test_what_cannot_fit_is_refused_before_anything_is_allocated(name, monkeypatch):
    table = encode_table(torch.zeros(1, 1).expand(100_000_000, 28))
    monkeypatch.setattr(limits, "free_bytes", lambda device: 10e9)
    with Watch() as watch, pytest.raises(MemoryError, match=r"100,000,000 x 28 .* about [12]\d\.\d\d GB .* 10.00 GB"):
        make_backend(name, table, META, 2)
    assert not watch.made


def test_a_sparse_table_whose_dense_index_cannot_fit_is_refused_with_the_way_out(name, monkeypatch):
    table = encode_table(sparse.eye_array(100_000, dtype=np.float32))
    monkeypatch.setattr(limits, "free_bytes", lambda device: 10e9)
    with Watch() as watch, pytest.raises(MemoryError, match=r"about 4\d\.\d\d GB .* X is sparse.*device='cpu'"):
        make_backend(name, table, META, 2)
    assert not watch.made


def test_a_batch_that_is_too_large_is_refused(triton_device, monkeypatch):
    backend = make_backend("triton", encode_table(torch.zeros(1, 1).expand(10**6, 2)), META, 2)
    weights = torch.empty((1000, 10**6), dtype=torch.float64, device=META)
    problem = Problem(Criterion.GINI, 2)
    monkeypatch.setattr(limits, "free_bytes", lambda device: 10e9)
    with pytest.raises(MemoryError, match="1,000 members"):
        backend.boost(problem, weights, weights.long())


def test_a_tree_that_cannot_fit_is_refused_and_a_shallow_one_needs_less(monkeypatch):
    pytest.importorskip("triton")
    data = Data.of(encode_table(torch.zeros(1, 1).expand(10**7, 28)), META, "triton")
    batch = Batch.whole(data, make_labels(np.arange(10**7) > 9, 10**7), 0)
    monkeypatch.setattr(limits, "free_bytes", lambda device: 4e9)
    sample = TreeLearner(Criterion.GINI).sample(batch, batch.masses())
    assert len(TreeLearner(Criterion.GINI, 6).grower(data, sample, 2)()[0].where) == 127
    with pytest.raises(MemoryError, match=r"10,000,000 rows needs about \d\.\d\d GB.*a lower max_depth"):
        TreeLearner(Criterion.GINI).grower(data, sample, 2)()


def test_tree_kernels_that_disagree_are_refused_or_passed_over(triton_device, unchecked, monkeypatch):
    from torch_boost.kernels.cuda.tree import grow

    monkeypatch.setattr(backends, "check_search", lambda device: None)
    monkeypatch.setattr(grow, "may_split", lambda params, sample, new, nodes: new.depth < 0)
    with pytest.raises(RuntimeError, match="differ from the reference's in rows or value"):
        tb.DecisionTreeClassifier(backend="triton", device=triton_device).fit(*noisy(50))
    monkeypatch.setattr(backends, "_takes_triton", lambda name, check, device: check is not backends.check_trees)
    found, expected = (tb.DecisionTreeClassifier(backend=name, device=triton_device) for name in ("triton", "torch"))
    assert found.fit(*noisy(50)).get_n_leaves() == expected.fit(*noisy(50)).get_n_leaves() > 1


def test_kernels_that_disagree_are_refused(triton_device, unchecked, monkeypatch):
    from torch_boost.kernels.cuda import search

    left_sums = search.left_sums
    monkeypatch.setattr(search, "left_sums", lambda *arguments: left_sums(*arguments) // 3 * 2 + 2**50)
    with pytest.raises(RuntimeError, match=r"differ from the reference's.*Pass backend='auto' or 'torch'"):
        make_backend("triton", encode_table(np.eye(2)), triton_device, 2)


def test_auto_warns_once_with_the_cause_and_takes_the_reference(unchecked, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_boost.kernels.cuda.launch", None)  # as if Triton were not installed
    monkeypatch.setattr(backends, "TorchBackend", lambda table, device, n_classes: "the reference")
    table = encode_table(np.eye(2))
    card = torch.device("cuda", 0)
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


@pytest.mark.parametrize("kernels", [check.check_trees, check.check_prediction])
def test_the_kernels_pass_their_check(triton_device, kernels):
    assert check.fault(kernels, triton_device) is None


def test_auto_takes_the_fastest_for_the_device(device):
    found = make_backend("auto", encode_table(np.eye(2)), torch.device(device), 2)
    assert found.name == {"cpu": "numba", "cuda": "triton"}[device]
