"""Bins and codes do not depend on how the rows are cut into blocks, or on where they are coded."""

import pickle
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from torch.utils._python_dispatch import TorchDispatchMode

from tests import oracle
from torch_boost.data import limits
from torch_boost.data.table import encode_table
from torch_boost.kernels import binning, coding
from torch_boost.kernels.hashing import Stream, hashed
from torch_boost.learners.data import Data

N_ROWS = 600
MAX_BINS = 8


def columns(seed):
    """Many values; few; few in a sample but many in all rows; and missing ones."""
    rng = np.random.default_rng(seed)
    rare = np.where(rng.random(N_ROWS) < 0.04, rng.integers(1, 99, N_ROWS), 0)
    with_gaps = rng.choice([np.nan, np.inf, -np.inf, 0.0, 1.0], N_ROWS)
    return np.stack([rng.normal(size=N_ROWS), rng.integers(0, 5, N_ROWS), rare, with_gaps], 1).astype(np.float32)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.lists(st.integers(0, N_ROWS), max_size=4), st.sampled_from([50, N_ROWS]))
def test_merged_summaries_give_the_bins_of_the_definition(seed, cuts, sample_rows):
    X = columns(seed)
    table = encode_table(X)
    has_weight = torch.from_numpy(np.random.default_rng(seed).random(N_ROWS) < 0.8)
    n_weighted = int(has_weight.sum())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(binning, "SAMPLE_ROWS", sample_rows)
        merged = binning.BinSummary(table.schema, MAX_BINS, n_weighted)
        for first, last in reversed(list(pairwise([0, *sorted(cuts), N_ROWS]))):
            part = binning.BinSummary(table.schema, MAX_BINS, n_weighted)
            part.add(table.values[first:last], int(has_weight[:first].sum()), has_weight[first:last])
            merged.merge(pickle.loads(pickle.dumps(part)))
        bins = merged.bins()

    hashes = hashed(torch.tensor(Stream.BINS), torch.arange(n_weighted)).numpy()
    for feature, column in enumerate(X[has_weight.numpy()].T):
        sample = column[hashes / 2**63 < sample_rows / n_weighted]
        deciding = sample if len(np.unique(sample[~np.isnan(sample)])) > MAX_BINS else column
        deciding = deciding[~np.isnan(deciding)]
        numbers = oracle.bin_numbers(deciding, np.ones(len(deciding), bool), MAX_BINS)
        _, expected = np.unique(numbers, return_inverse=True)  # the oracle leaves an uncut column as it is
        np.testing.assert_array_equal(bins.edges(feature).numpy().searchsorted(deciding), expected)


@pytest.mark.parametrize("n_categories", [3, 300])
def test_torch_and_the_kernel_write_the_number_of_edges_below(device, monkeypatch, n_categories):
    monkeypatch.setattr(coding, "DEVICE_BLOCK_CELLS", 500)
    X = np.column_stack([columns(0), np.arange(N_ROWS) % n_categories, np.ones(N_ROWS)]).astype(np.float32)
    table = encode_table(X, [4])
    coded = Data.of(table, torch.device("cpu"), "auto").coded(MAX_BINS)
    edges = coding.edges_by_feature(table.schema, coded.bins)

    expected = np.stack([1 + (cells[:, None] > own.numpy()).sum(1) for cells, own in zip(X.T, edges, strict=True)])
    expected[np.isnan(X.T)] = 0
    np.testing.assert_array_equal(coded.codes, expected)
    by_torch = torch.empty_like(coded.codes, device=device)
    coding.write_by_torch(table.values.split(250), edges, by_torch)
    np.testing.assert_array_equal(by_torch.cpu(), expected)


def test_a_sparse_table_has_the_codes_of_its_dense_form():
    X = columns(0)[:, :3]
    codes = [
        Data.of(encode_table(form), torch.device("cpu"), "auto").coded(8).codes for form in (X, sparse.csr_array(X))
    ]
    assert torch.equal(*codes)


def test_a_device_gets_a_block_of_numbers_at_a_time_and_is_not_read(monkeypatch):
    monkeypatch.setattr(coding, "DEVICE_BLOCK_CELLS", 400)
    sizes = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), named=None):
            result = operation(*arguments, **(named or {}))
            if isinstance(result, torch.Tensor) and result.is_meta and result.dtype != torch.uint8:
                sizes.append(result.numel())
            return result

    with Watch():
        codes = Data.of(encode_table(columns(0)), torch.device("meta"), "torch").coded(MAX_BINS).codes
    assert (codes.is_meta, codes.shape, codes.dtype, max(sizes)) == (True, (4, N_ROWS), torch.uint8, 400)


def test_codes_that_do_not_fit_are_refused_with_their_size(monkeypatch):
    monkeypatch.setattr(limits, "MIN_CHECKED_BYTES", 0)
    data = Data.of(encode_table(columns(0)), torch.device("meta"), "torch")
    monkeypatch.setattr(limits, "free_bytes", lambda device: 5000)
    with pytest.raises(MemoryError, match=r"Binning 600 x 4 values needs about .* but meta has"):
        data.coded(MAX_BINS)
