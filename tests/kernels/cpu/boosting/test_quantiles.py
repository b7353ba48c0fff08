"""Each leaf's quantile, by selection and by sorting."""

import tracemalloc
from unittest import mock

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tables import column, random_weights
from torch_boost.ensembles.line_search import TIE, leaf_quantiles
from torch_boost.kernels.cpu.boosting import quantiles as by_selection
from torch_boost.kernels.cpu.runtime.threads import requested_threads
from torch_boost.kernels.reference import quantiles as by_sorting


def shortest_best_step(values, weights, level):
    steps = np.append(0, values)
    residuals = values - steps[:, None]
    losses = np.maximum(level * residuals, (level - 1) * residuals) @ weights
    return min(steps[losses <= losses.min() * (1 + 1e-12)], key=abs)


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.sampled_from([0.05, 0.25, 0.5, 0.9]))
def test_selecting_and_sorting_find_the_shortest_step_of_minimum_loss(seed, level):
    rng = np.random.default_rng(seed)
    n_rows = rng.choice([1, 4, 20, 120])
    kind = rng.choice(["smooth", "ties", "spike", "constant"])
    values = column(rng, kind, n_rows) + rng.choice([-3, 0, 3])
    leaves = rng.integers(1, 4, n_rows)
    weights = random_weights(rng, rng.choice(["equal", "counts", "real", "skewed"]), n_rows) * 1e-50**leaves
    expected = [shortest_best_step(values[leaves == node], weights[leaves == node], level) for node in range(5)]
    arguments = (torch.from_numpy(values), torch.from_numpy(weights), torch.from_numpy(leaves), 5, level)
    assert leaf_quantiles(*arguments).tolist() == expected
    assert by_sorting.leaf_quantiles(*arguments, TIE).tolist() == expected


def test_without_any_weight_every_quantile_is_zero():
    arguments = (torch.ones(3).double(), torch.zeros(3).double(), torch.tensor([0, 1, 1]), 2, 0.5)
    assert leaf_quantiles(*arguments).tolist() == by_sorting.leaf_quantiles(*arguments, TIE).tolist() == [0, 0]


def test_threads_that_share_the_rows_find_what_sorting_does():
    rng = np.random.default_rng(0)
    values = rng.normal(size=300_001)
    weights = rng.integers(0, 3, 300_001) / 2
    leaves = rng.integers(1, 40, 300_001)
    arguments = (torch.from_numpy(values), torch.from_numpy(weights), torch.from_numpy(leaves), 41, 0.9)
    token = requested_threads.set(2)
    try:
        assert leaf_quantiles(*arguments).tolist() == by_sorting.leaf_quantiles(*arguments, TIE).tolist()
    finally:
        requested_threads.reset(token)


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.sampled_from([0.01, 0.5, 0.9]))
def test_magnitudes_beyond_the_first_rows_and_far_below_them_keep_their_order(seed, level):
    rng = np.random.default_rng(seed)
    values = rng.choice([-1, 0, 1, 1], 3000) * 10.0 ** rng.uniform(-1, 1, 3000)
    values *= 10.0 ** (rng.choice([0, 3, 100]) * rng.integers(-3, 4, 3000))
    values = values[np.argsort(rng.choice([-1, 0, 1]) * abs(values), kind="stable")]
    weights = rng.integers(0, 3, 3000) / 2
    arguments = (torch.from_numpy(values), torch.from_numpy(weights), torch.from_numpy(rng.integers(3, size=3000)), 3)
    with mock.patch.object(by_selection, "PART_ROWS", 1000):
        found = leaf_quantiles(*arguments, level)
    assert found.tolist() == by_sorting.leaf_quantiles(*arguments, level, TIE).tolist()


def test_the_memory_for_many_nodes_does_not_grow_with_the_number_of_parts():
    n_rows = 200_000
    n_nodes = 20_000
    rng = np.random.default_rng(0)
    arguments = (rng.normal(size=n_rows), np.ones(n_rows), rng.integers(n_nodes, size=n_rows), n_nodes, 0.5, TIE)
    expected = by_selection.leaf_quantiles(*arguments)  # which also compiles

    tracemalloc.start()
    with mock.patch.object(by_selection, "PART_ROWS", 1000):
        found = by_selection.leaf_quantiles(*arguments)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100 * n_rows
    assert found.tolist() == expected.tolist()
