"""The one pass that a round makes over the rows: add the trees' steps to the raw scores, and write the derivatives."""

import math
from collections.abc import Callable

import numpy as np

from torch_boost.kernels.cpu.runtime.jit import Kernel, inline, kernel, reordered
from torch_boost.kernels.cpu.runtime.spans import Floats, Int16s, Int32s, aligned
from torch_boost.kernels.cpu.runtime.structs import Struct
from torch_boost.kernels.cpu.runtime.team import team_of

TILE = 256  # rows whose intermediate results stay in the first cache
CHUNK_ROWS = 16 * TILE  # a thread's unit of work. Losses are summed chunk by chunk, so threads do not change them


class Scores(Struct):
    """One member's rows."""

    raw: list[Floats]  # [outputs][rows]
    derivatives: list[Floats]  # [outputs][2 * rows]: each row's gradient, and then its second derivative
    labels: Int16s  # if there are classes
    targets: list[Floats]  # [outputs][rows], if there are none
    weights: Floats  # empty if all are 1
    levels: Floats  # [outputs], for the pinball loss
    scale: float  # of the pinball loss
    min_hessian: float


# Writes the derivatives of the rows from `first` up to `last`, at most a tile, and returns their weighted loss. It is
# given room for three tiles of floats.
Differentiate = Callable[[Scores, int, int, Floats], float]


class _Pass(Struct):
    members: list[Scores]
    n_chunks: int
    differentiate: Differentiate
    steps: Floats  # [trees, nodes], with a tree for each member and output in turn. It may be empty
    leaves: list[Int32s]  # [trees][rows]
    losses: Floats  # [members, chunks]
    scratch: list[Floats]  # [threads]


class RoundPass:
    """Some members' rows, bound to a loss once, so that a round takes one call."""

    def __init__(self, members: list[Scores], differentiate: Kernel, n_threads: int) -> None:
        n_chunks = math.ceil(len(members[0].raw[0]) / CHUNK_ROWS)
        self._n_threads = n_threads
        self._losses = np.empty((len(members), n_chunks))
        self._state = _Pass(
            members=members,
            n_chunks=n_chunks,
            differentiate=differentiate,
            leaves=[],
            losses=self._losses.reshape(-1),
            scratch=aligned((n_threads, 3 * TILE), np.float64),
        )

    def set_leaves(self, leaves: list[np.ndarray]) -> None:
        """Name the node that each row ends in, for each tree."""
        self._state.leaves = leaves

    def advance(self, steps: np.ndarray) -> np.ndarray:
        """Add any `steps` [trees, nodes], write the derivatives, and return each member's summed loss."""
        self._state.steps = steps.reshape(-1)
        team_of(self._n_threads).for_each(_advance_chunk, self._state, self._losses.size)
        return self._losses.sum(1)


@kernel
def _advance_chunk(state: _Pass, item: int, thread: int) -> None:
    member_index = item // state.n_chunks
    member = state.members[member_index]
    start = item % state.n_chunks * CHUNK_ROWS
    end = min(start + CHUNK_ROWS, len(member.raw[0]))

    loss = 0.0
    for first in range(start, end, TILE):
        last = min(first + TILE, end)
        if len(state.steps):
            _add_steps(state, member_index, first, last)
        loss += state.differentiate(member, first, last, state.scratch[thread])
        if len(member.weights):
            _weigh_derivatives(member, first, last)
    state.losses[item] = loss


@inline
def _add_steps(state: _Pass, member_index: int, first: int, last: int) -> None:
    outputs = state.members[member_index].raw
    n_nodes = len(state.steps) // len(state.leaves)
    for output in range(len(outputs)):
        tree = member_index * len(outputs) + output
        steps = state.steps[tree * n_nodes :]
        leaves = state.leaves[tree][first:]
        raw = outputs[output][first:last]
        for row in range(len(raw)):
            raw[row] += steps[leaves[row]]


@inline
def _weigh_derivatives(member: Scores, first: int, last: int) -> None:
    weights = member.weights[first:last]
    for output in member.derivatives:
        derivatives = output[2 * first :]
        for row in range(len(weights)):
            weight = weights[row]
            derivatives[2 * row] *= weight
            derivatives[2 * row + 1] *= weight


@reordered
def weighted_sum(member: Scores, first: int, losses: Floats) -> float:
    """Return the weighted sum of the `losses` of the rows from `first` on."""
    total = 0.0
    if not len(member.weights):
        for row in range(len(losses)):
            total += losses[row]
        return total

    weights = member.weights[first:]
    for row in range(len(losses)):
        total += losses[row] * weights[row]
    return total
