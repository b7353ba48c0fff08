import numpy as np
import pytest
import torch

from torch_boost.kernels.reference.tree import statistics


@pytest.mark.parametrize("dtype", [torch.int64, torch.float64])
@pytest.mark.parametrize("how", ["sum", "amin", "amax"])
def test_a_scatter_in_stripes_is_the_plain_one(monkeypatch, how, dtype):
    node = torch.arange(100) ** 2 % 3
    node[7] = 2  # the only entry of its node
    values = (torch.arange(200).view(2, -1) * 37 % 101 - 50).to(dtype)
    expected = statistics.reduce_by_node(values, node, 3, how)
    monkeypatch.setattr(statistics, "STRIPES", {"cpu": 8})
    assert torch.equal(statistics.reduce_by_node(values, node, 3, how), expected)


def test_sums_of_floats_do_not_depend_on_their_order(device):
    rng = np.random.default_rng(0)
    node = np.arange(6000) % 6
    values = rng.standard_normal(6000) * 10.0 ** np.array([-300, 0, 300, 0, 0, 0])[node]
    values[[3, 4, 10, 5]] = np.inf, np.inf, -np.inf, np.nan
    expected = torch.tensor([sum(values[node == number].tolist()) for number in range(7)], dtype=torch.float64)

    def sums_in(order):
        shuffled = torch.tensor(values[order], device=device)
        return statistics.repeatable_sums(shuffled, torch.tensor(node[order], device=device), 7).cpu()

    sums = sums_in(np.arange(6000))
    torch.testing.assert_close(sums, expected, rtol=1e-12, atol=0, equal_nan=True)
    torch.testing.assert_close(sums_in(rng.permutation(6000)), sums, rtol=0, atol=0, equal_nan=True)
