"""Level by level, plain torch and the CPU's row passes grow the trees of the CPU's own engine."""

from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kernels.levels.newton import assert_same_trees, grown, random_problem
from torch_boost.kernels.levels import binned
from torch_boost.kernels.reference.binned import rows


class LoneRank:
    def __init__(self, n_rows):
        self.n_rows = n_rows
        self.sizes = []  # of the histograms in each message

    def summed(self, local):
        self.sizes.append(len(local))
        return local

    def stacked(self, local):
        return local[None]


@pytest.mark.parametrize("backend", ["torch", "numba"])
@settings(max_examples=60)
@given(seed=st.integers(0, 2**32), n_rows=st.sampled_from([1, 9, 80, 400]), max_depth=st.sampled_from([1, 4, 30]))
def test_random_trees_are_the_cpu_engines(backend, seed, n_rows, max_depth):
    problem = random_problem(seed, n_rows, max_depth)
    with (
        mock.patch.object(binned, "KEPT_BYTES", [1, 2**30][seed % 3 > 0]),
        mock.patch.object(rows, "ROWS_AT_ONCE", 500),
    ):
        actual = grown(*problem, backend, ranks=LoneRank(n_rows))
    assert_same_trees(actual, grown(*problem, "numba"))


@pytest.mark.parametrize("backend", ["torch", "numba"])
@pytest.mark.parametrize(("n_rows", "n_categories"), [(3000, 400), (70_000, 7)])
def test_two_byte_codes_and_more_rows_than_a_packed_cell_holds(backend, n_rows, n_categories):
    problem = random_problem(3, n_rows, 3, 1, n_categories)
    assert_same_trees(grown(*problem, backend, ranks=LoneRank(n_rows)), grown(*problem, "numba"))


def test_a_level_is_one_message_of_the_smaller_siblings():
    table, params, sample = random_problem(1, 2000, 4, n_members=1)
    params = params._replace(max_leaves=0, monotone=(), interactions=(), min_gain=0, l1=0)
    sample = sample._replace(weights=sample.counts.double(), y=(sample.y.sign() + sample.y.cos()) * sample.counts)
    ranks = LoneRank(2000)
    grown(table, params, sample, "numba", ranks=ranks)
    assert ranks.sizes[-4:] == [1, 1, 2, 4]
