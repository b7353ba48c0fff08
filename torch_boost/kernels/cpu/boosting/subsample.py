"""Drawing each round's rows, as `ensembles.sampling` describes."""

import math

import numpy as np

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
    keys: Int64s  # [trees]
    limit: int  # a row is drawn if its hash is less
    n_drawn: Int64s  # [trees, chunks]


class Subsample:
    """Overwrites the trees' `counts` with their member's, or with 0. Each member has equally many trees."""

    def __init__(
        self, member_counts: np.ndarray, numbers: np.ndarray, counts: np.ndarray, limit: int, n_threads: int
    ) -> None:
        n_trees, n_rows = counts.shape
        self._n_threads = n_threads
        self._n_drawn = np.empty((n_trees, math.ceil(n_rows / _CHUNK_ROWS)), np.int64)
        self._state = _Draw(
            member_counts=member_counts, numbers=numbers, counts=counts, limit=limit, n_drawn=self._n_drawn.ravel()
        )

    def draw(self, keys: np.ndarray) -> bool:
        """Keep the rows whose numbers hash to less than the limit, and say whether every tree has one."""
        self._state.keys = keys
        team_of(self._n_threads).for_each(_draw_chunk, self._state, self._n_drawn.size)
        return bool(self._n_drawn.any(1).all())


@kernel
def _draw_chunk(state: _Draw, item: int, thread: int) -> None:
    n_chunks = len(state.n_drawn) // len(state.counts)
    tree = item // n_chunks
    trees_per_member = len(state.counts) // len(state.member_counts)
    member = tree // trees_per_member
    first = item % n_chunks * _CHUNK_ROWS

    counts = state.counts[tree][first : first + _CHUNK_ROWS]
    member_counts = state.member_counts[member][first:]
    numbers = state.numbers[member][first:]
    key = state.keys[tree]
    limit = state.limit

    n_drawn = 0
    for row in range(len(counts)):
        count = member_counts[row] * (hashed(key, numbers[row]) < limit)  # a branch would be mispredicted
        counts[row] = count
        n_drawn += count
    state.n_drawn[item] = n_drawn
