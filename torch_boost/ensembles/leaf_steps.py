"""The steps [trees, nodes] that a round's leaves add to the raw scores, before any `backtracking`."""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from torch_boost.ensembles.constraints import made_monotone
from torch_boost.ensembles.objective import Leaves, Objective
from torch_boost.kernels.interface import FEATURE
from torch_boost.kernels.trees import TreeArrays


def newton_steps(trees: list[TreeArrays]) -> Tensor:
    """Return each leaf's `-G / (H + l2)` [trees, nodes of the largest], with 0 for splits and padding."""
    sizes = [tree.where.shape[0] for tree in trees]
    if not trees[0].value.is_cpu:
        join = torch.stack if min(sizes) == max(sizes) else partial(pad_sequence, batch_first=True)
        values = join([tree.value[:, 0] for tree in trees])
        features = join([tree.where[:, FEATURE] for tree in trees])
        return values.masked_fill_(features >= 0, 0.0)

    steps = np.zeros((len(trees), max(sizes)))
    for tree_steps, tree, size in zip(steps, trees, sizes, strict=True):
        is_leaf = tree.where.numpy()[:, FEATURE] < 0
        tree_steps[:size] = tree.value.numpy()[:, 0] * is_leaf
    return torch.from_numpy(steps)


def line_search_steps(
    objective: Objective, steps: Tensor, trees: list[TreeArrays], leaves: Leaves, monotone: tuple[int, ...]
) -> Tensor:
    """Return `steps`, with the steps of minimum loss in the trees for which Newton's will not do."""
    assert objective.needs_line_search is not None
    best = objective.best_steps(steps.shape[1], leaves)
    best = made_monotone(best, trees, monotone)
    return best.where(objective.needs_line_search.view(-1, 1), steps)


def shrink(steps: Tensor, learning_rate: float, max_step: float) -> None:
    """Multiply `steps` by the learning rate, and clip them, in place."""
    if steps.is_cpu:
        values = steps.numpy()  # after a tree has emptied the caches, a torch call takes 30 µs
        values[:] = (values * learning_rate).clip(-max_step, max_step)
    else:
        steps.mul_(learning_rate).clamp_(-max_step, max_step)
