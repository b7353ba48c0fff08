from unittest import mock

import pytest
import torch

from torch_boost.models import median
from torch_boost.models.median import running_medians, weighted_median


@pytest.mark.parametrize("n_rounds", [1, 2, 16, 17, 260])
@pytest.mark.parametrize("spread", [0, 1, 200])
def test_each_running_median_is_that_of_the_rounds_so_far(n_rounds, spread, device):
    random = torch.Generator().manual_seed(0)
    values = torch.randint(50, (9, n_rounds), generator=random).double().to(device)
    votes = 0.1 * (spread * torch.rand(n_rounds, generator=random).double()).exp().to(device)
    expected = torch.stack([weighted_median(values[:, :n], votes[:n]) for n in range(1, n_rounds + 1)])
    for first in (0, n_rounds // 2):
        assert torch.equal(torch.stack(list(running_medians(values, votes, first))), expected[first:])


def test_rows_are_not_sorted_again_in_each_round():
    random = torch.Generator().manual_seed(0)
    values = torch.rand(20, 100, generator=random, dtype=torch.float64)
    votes = torch.rand(100, generator=random, dtype=torch.float64)
    with mock.patch.object(median, "weighted_median", wraps=weighted_median) as sort:
        assert len(list(running_medians(values, votes))) == 100
    assert sum(call.args[0].numel() for call in sort.call_args_list) == 0
