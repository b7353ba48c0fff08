"""The default network's encoder, against NumPy a column at a time."""

from unittest import mock

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from tests.tables import column
from torch_boost.data.table import encode_table
from torch_boost.learners.data import Data
from torch_boost.learners.table_net.encoding import fit_encoder
from torch_boost.models.table_encoder import TableEncoder, first_not_below

KINDS = ["smooth", "ties", "spike", "extreme", "constant"]


def encoder_of(X, categorical=None):
    data = Data.of(encode_table(X, categorical), torch.device("cpu"), "torch")
    encoder = fit_encoder(data, torch.arange(X.shape[1]))
    return TableEncoder.from_state(encoder.state_dict())


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.sampled_from(KINDS), st.integers(2, 300))
def test_numbers_are_bounded_and_keep_their_order(seed, kind, n_rows):
    rng = np.random.default_rng(seed)
    X = column(rng, kind, n_rows)[:, None]
    X[rng.random(n_rows) < 0.1] = np.nan
    encoder = encoder_of(X)
    later = np.sort(np.r_[-np.inf, column(rng, kind, 50), np.inf, np.nan])
    numbers = encoder(torch.tensor(later)[:, None]).numbers
    assert (numbers.abs() < 4).all()
    assert (numbers[:-1].diff(dim=0) >= -1e-12).all()
    assert encoder.quantiles.shape[1] <= max(3, n_rows // 4)


def test_normal_scores_are_near_those_of_the_ranks():
    X = np.random.default_rng(0).lognormal(0, 2, (2000, 1))
    X[:500] = 0
    found = encoder_of(X)(torch.tensor(X)).numbers[:, -1]
    expected = stats.norm.ppf((stats.rankdata(X[:, 0]) - 0.5) / 2000)
    is_far = np.abs(found.numpy() - expected) > 0.1
    assert is_far.mean() < 0.02


def test_rare_unseen_and_missing_categories_share_a_code():
    X = np.array([[7.0] * 2 + [-2.0] * 6 + [5.0], np.arange(9), [1.0] * 8 + [0.0]]).T
    later = torch.tensor([-2, 7, 5, 1, 99, np.nan])[:, None].expand(-1, 3)
    assert encoder_of(X, [0, 1, 2])(later).codes.T.tolist() == [[0, 1, 2, 2, 2, 2], [4, 4, 4, 3, 4, 4]]


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.integers(1, 20))
def test_the_search_of_an_exported_graph_is_that_of_numpy(seed, n_entries):
    rng = np.random.default_rng(seed)
    ascending = np.sort(rng.integers(0, 8, (2, n_entries))).astype(float)
    X = rng.integers(-1, 10, (30, 2)).astype(float)
    expected = np.stack([ascending[index].searchsorted(X[:, index]) for index in range(2)], 1).clip(max=n_entries - 1)
    for is_compiling in (False, True):
        with mock.patch("torch.compiler.is_compiling", return_value=is_compiling):
            np.testing.assert_array_equal(first_not_below(torch.tensor(ascending), torch.tensor(X)), expected)
