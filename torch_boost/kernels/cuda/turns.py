"""The hashed draws of `kernels.hashing`, and each feature's *turn*: its index in the order of a node's draw."""

import triton
import triton.language as tl
from torch import Tensor

from torch_boost.kernels import hashing
from torch_boost.kernels.cuda.launch import kernel, launch
from torch_boost.kernels.cuda.records import KEY, MEMBER, N_INTS, NEVER
from torch_boost.kernels.levels.nodes import NodeTable

FEATURES = 128  # whose turns are followed at a time
STEP = tl.constexpr(hashing.STEP)
FIRST_FACTOR = tl.constexpr(hashing.FIRST_FACTOR)
SECOND_FACTOR = tl.constexpr(hashing.SECOND_FACTOR)


@triton.jit
def hashed(seed: tl.tensor, number: tl.tensor) -> tl.tensor:
    """Return 63 random bits for each pair of int64s."""
    bits = seed.to(tl.uint64) + (number + 1).to(tl.uint64) * STEP
    bits = (bits ^ (bits >> 30)) * FIRST_FACTOR
    bits = (bits ^ (bits >> 27)) * SECOND_FACTOR
    return ((bits ^ (bits >> 31)) >> 1).to(tl.int64)


@triton.jit
def write_turns(turns: tl.tensor, record: tl.tensor, draw: tl.tuple, FEATURES: tl.constexpr) -> None:
    """Write when a node draws each feature, by following the feature through all the swaps of its shuffle."""
    positions, n_features, n_usable, n_drawn = draw
    key = tl.load(record + KEY)
    positions += tl.load(record + MEMBER) * n_features
    start = tl.full((), 0, tl.int64)
    while start < n_features:
        feature = start + tl.arange(0, FEATURES)
        turn = tl.load(positions + feature, mask=feature < n_features, other=NEVER)
        step = tl.where(n_drawn < n_usable, 0, n_usable)
        while step < n_usable:
            other = step + hashed(key, 2 + step) % (n_usable - step)
            turn = tl.where(turn == step, other, tl.where(turn == other, step, turn))
            step += 1
        tl.store(turns + feature, turn, mask=feature < n_features)
        start += FEATURES


@kernel
def _draw_turns(
    turns: tl.tensor,
    ints: tl.tensor,
    positions: tl.tensor,
    first: tl.int64,
    n_features: tl.int64,
    n_usable: tl.int64,
    n_drawn: tl.int64,
    FEATURES: tl.constexpr,
) -> None:
    index = tl.program_id(0).to(tl.int64)
    draw = (positions, n_features, n_usable, n_drawn)
    write_turns(turns + index * n_features, ints + (first + index) * N_INTS, draw, FEATURES)


def draw_turns(nodes: NodeTable, new: range, positions: Tensor, n_usable: int, n_drawn: int) -> Tensor:
    """Return the turns [nodes, features], given the members' `feature_positions`."""
    n_features = positions.shape[1]
    turns = positions.new_empty((len(new), n_features))
    sizes = (new.start, n_features, n_usable, n_drawn)
    launch(_draw_turns, len(new), turns, nodes.ints, positions, *sizes, FEATURES=FEATURES)
    return turns
