"""Fits on meta tensors, which show what reaches a device, and what is refused before it does."""

import numpy as np
import pytest
import torch
from scipy import sparse

from tests.kernels.watching import META, Watch
from tests.tables import noisy
from torch_boost.data import limits, transfer
from torch_boost.data import sorted as sorted_columns
from torch_boost.data.table import encode_table
from torch_boost.data.targets import make_labels
from torch_boost.ensembles.adaboost import AdaBoostParams
from torch_boost.ensembles.driver import BoostingDriver
from torch_boost.kernels.backends import make_backend
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data
from torch_boost.learners.stump import StumpLearner


@pytest.fixture(params=["torch", "triton"])
def backend_name(request):
    if request.param == "triton":
        pytest.importorskip("triton")
    return request.param


@pytest.mark.parametrize("categorical", [None, [1], [0, 1]])
@pytest.mark.parametrize(("algorithm", "n_classes"), [("discrete", 2), ("discrete", 3), ("real", 3), ("gentle", 2)])
def test_whole_rounds_run_without_any_data(backend_name, algorithm, n_classes, categorical):
    X, y = noisy(100, 2, n_classes)
    data = Data.of(encode_table(X.round(), categorical), META, backend_name)
    params = AdaBoostParams(StumpLearner(), 2, 1.0, algorithm)
    boosting = BoostingDriver(params, data, Batch.whole(data, make_labels(y, 100), 0))
    with Watch() as watch:
        boosting.step()
        boosting.step()
    assert watch.stayed_on_meta()
    assert boosting.variant.learner.log_weights().shape == (3 if algorithm == "real" else 1, 100)


@pytest.mark.parametrize(("free", "n_groups"), [(10**9, 1), (4 * 8000 * 16, 3)])
def test_a_memory_mapped_table_goes_to_the_device_in_blocks_of_rows(
    backend_name, tmp_path, monkeypatch, free, n_groups
):
    monkeypatch.setattr(sorted_columns, "SORT_CELLS", 2000)
    monkeypatch.setattr(transfer, "BLOCK_CELLS", 8000)
    monkeypatch.setattr(transfer, "free_bytes", lambda device: free)
    np.save(tmp_path / "X.npy", noisy(1000, 40)[0])
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    with Watch() as watch:
        table = encode_table(X)
        make_backend(backend_name, table, META, 2)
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
    X[::9, 1] = np.nan
    X[:, 2] = -X[:, 2]
    sparse_table = encode_table(sparse.csr_array(X))
    with Watch() as watch:
        columns = sorted_columns.sort_columns(sparse_table, torch.device(device))
    assert max(made.numel() for made in watch.made if made.is_floating_point()) == 300
    assert torch.equal(columns.order, sorted_columns.sort_columns(encode_table(X), torch.device(device)).order)


def test_what_cannot_fit_is_refused_before_anything_is_allocated(backend_name, monkeypatch):
    table = encode_table(torch.zeros(1, 1).expand(100_000_000, 28))
    monkeypatch.setattr(limits, "free_bytes", lambda device: 10e9)
    with Watch() as watch, pytest.raises(MemoryError, match=r"100,000,000 x 28 .* about [12]\d\.\d\d GB .* 10.00 GB"):
        make_backend(backend_name, table, META, 2)
    assert not watch.made


def test_a_sparse_table_whose_dense_index_cannot_fit_is_refused_with_the_way_out(backend_name, monkeypatch):
    table = encode_table(sparse.eye_array(100_000, dtype=np.float32))
    monkeypatch.setattr(limits, "free_bytes", lambda device: 10e9)
    with Watch() as watch, pytest.raises(MemoryError, match=r"about 4\d\.\d\d GB .* X is sparse.*device='cpu'"):
        make_backend(backend_name, table, META, 2)
    assert not watch.made


def test_auto_takes_the_fastest_for_the_device(device):
    backend = make_backend("auto", encode_table(np.eye(2)), torch.device(device), 2)
    assert backend.name == {"cpu": "numba", "cuda": "triton"}[device]
