"""The two corrections that AdaBoost and AdaBoost.R2 make as they join new rounds into a history."""

import torch
from torch import Tensor

from torch_boost.models.history import AdaBoostHistory

PERFECT_VOTE = 18.0  # on top of all earlier votes; twice this score is a probability within 3e-16 of 1


def with_perfect_votes(alphas: Tensor, perfect: Tensor, earlier: AdaBoostHistory | None) -> Tensor:
    """Return `alphas` [rounds, members], where each `perfect` learner outvotes all others, the `earlier` too."""
    earlier_votes = 0.0 if earlier is None else earlier.alphas.abs().sum(0)
    imperfect_votes = alphas.masked_fill(perfect, 0.0).sum(0)
    return torch.where(perfect, earlier_votes + imperfect_votes + PERFECT_VOTE, alphas)


def with_warm_start(log_start: Tensor | None, log_shrinks: Tensor, earlier: AdaBoostHistory | None) -> Tensor:
    """Return `log_shrinks` [rounds, members] for a warm start, whose rows have the total weight `exp(log_start)`.

    If those are other rows than the `earlier` rounds had, the first new round takes up the difference.
    """
    if log_start is None or earlier is None:
        return log_shrinks
    jump = log_start - earlier.log_shrinks.sum(0)
    jump = jump.masked_fill(jump.abs() <= 1e-6, 0.0)  # the same rows differ by this much through rounding
    return torch.cat([log_shrinks[:1] + jump, log_shrinks[1:]])
