"""Drawing each round's rows, as `ensembles.sampling` describes."""

import math

import numpy as np
from torch import Tensor

from torch_boost.kernels.cpu.draws import hashed
from torch_boost.kernels.cpu.runtime.jit import kernel
from torch_boost.kernels.cpu.runtime.spans import Int32s, Int64s
from torch_boost.kernels.cpu.runtime.structs import Struct
from torch_boost.kernels.cpu.runtime.team import team_of

_CHUNK_ROWS = 2**14


class _Draw(Struct):
    member_counts: list[Int32s]  # [members][rows]
    numbers: list[Int32s]  # [members][rows]: what is hashed for each row
    counts: list[Int32s]  # [trees][rows]
    draws: Int64s  # [trees, 2]: a key, and the hash below which a row is drawn
    n_chunks: int


class Subsample:
    """Overwrites the trees' `counts` with their member's, or with 0. Each member has equally many trees."""

    def __init__(self, member_counts: np.ndarray, numbers: np.ndarray, counts: np.ndarray, n_threads: int) -> None:
        n_trees, n_rows = counts.shape
        n_chunks = math.ceil(n_rows / _CHUNK_ROWS)
        self._n_threads = n_threads
        self._n_items = n_trees * n_chunks
        self._state = _Draw(member_counts=member_counts, numbers=numbers, counts=counts, n_chunks=n_chunks)

    def draw(self, draws: Tensor) -> None:
        """Keep the rows whose numbers hash to less than their tree's limit."""
        self._state.draws = draws.numpy().reshape(-1)
        team_of(self._n_threads).for_each(_draw_chunk, self._state, self._n_items)


@kernel
def _draw_chunk(state: _Draw, item: int, thread: int) -> None:
    tree = item // state.n_chunks
    trees_per_member = len(state.counts) // len(state.member_counts)
    member = tree // trees_per_member
    first = item % state.n_chunks * _CHUNK_ROWS

    counts = state.counts[tree][first : first + _CHUNK_ROWS]
    member_counts = state.member_counts[member][first:]
    numbers = state.numbers[member][first:]
    key = state.draws[2 * tree]
    limit = state.draws[2 * tree + 1]
    for row in range(len(counts)):
        counts[row] = member_counts[row] * (hashed(key, numbers[row]) < limit)  # a branch would be mispredicted
