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


def test_rows_are_not_sorted_again_in_each_round(monkeypatch):
    random = torch.Generator().manual_seed(0)
    sorted_cells = []
    values, votes = torch.rand(21, 100, generator=random, dtype=torch.float64).split(20)
    monkeypatch.setattr(
        median, "weighted_median", lambda *parts: sorted_cells.append(parts[0].numel()) or weighted_median(*parts)
    )
    assert len(list(running_medians(values, votes[0]))) == 100
    assert sum(sorted_cells) == 0
