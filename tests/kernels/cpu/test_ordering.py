"""The searches that kernels share."""

import numpy as np
import pytest

from torch_boost.kernels.cpu.ordering import search_edges


@pytest.mark.parametrize("n_edges", [0, 1, 2, 3, 4, 5, 63, 64, 65, 254])
def test_search_edges_counts_the_edges_strictly_below(n_edges):
    edges = np.append(np.arange(n_edges), np.inf)
    values = np.append(np.arange(-1, n_edges + 1, 0.5), [-np.inf, np.inf])
    n_below = np.zeros(len(values), np.uint64)
    search_edges.py_func(edges, values, len(values), n_below)
    np.testing.assert_array_equal(n_below, np.searchsorted(edges, values))
