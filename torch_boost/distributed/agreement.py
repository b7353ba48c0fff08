"""How ranks that share out the columns agree on a split, for stumps and trees alike, as one process would choose it.

The ranks tell each other their lowest scores, which fixes the score that counts as a tie. Of the ranks that reach it,
the one whose feature was drawn first has the split. It sends that, and one bit for each row, in messages to which the
others add zeros.
"""

import torch
from torch import Tensor

from torch_boost.distributed.group import Group


def best_of_ranks(group: Group, score: Tensor, slack: Tensor, draw: Tensor) -> tuple[Tensor, Tensor]:
    """Return each node's best score [nodes], and which ranks tie with it [nodes, ranks].

    A rank gives its lowest `score`, the `slack` within which others tie with that, and the `draw` of features in which
    it found it. Only the first draw in which any rank has a split counts.
    """
    scores, slacks, draws = group.stacked(torch.stack([score, slack, draw.double()])).permute(1, 2, 0)
    draws = draws.where(scores < torch.inf, torch.inf)
    scores = scores.where(draws == draws.amin(1, keepdim=True), torch.inf)
    best_score, best_rank = scores.min(1, keepdim=True)
    return best_score[:, 0], scores <= best_score + slacks.gather(1, best_rank)


def is_first(group: Group, ties: Tensor, turn: Tensor) -> Tensor:
    """Say which splits are this rank's [nodes], given the `turn` at which each of its tying features was drawn."""
    turns = group.stacked(turn).T.where(ties, torch.iinfo(turn.dtype).max)
    return turns.argmin(1) == group.rank
