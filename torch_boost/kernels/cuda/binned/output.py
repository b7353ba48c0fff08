"""Writing each member's nodes as a tree, level by level. The rest of its room is filled with spare leaves."""

import triton
import triton.language as tl

from torch_boost.kernels.cuda.launch import kernel
from torch_boost.kernels.cuda.records import CHILD, FEATURE, N_FLOATS, N_INTS, N_WHERE, WEIGHT, WHERE

SET_SIZE = N_WHERE  # in a node of `tree_ints`, after its `where`
N_TREE_INTS = tl.constexpr(N_WHERE.value + 1)


@triton.jit
def _write_set(sets: tl.tensor, listed: tl.tensor, n_categories: tl.tensor, NODES: tl.constexpr) -> tl.tensor:
    """Write the listed categories, and return how many they are."""
    size = tl.full((), 0, tl.int64)
    start = tl.full((), 0, tl.int64)
    while start < n_categories:
        category = start + tl.arange(0, NODES)
        is_listed = tl.load(listed + category, mask=category < n_categories, other=0).to(tl.int64)
        tl.store(sets + size + tl.cumsum(is_listed, 0) - 1, category.to(tl.int32), mask=is_listed != 0)
        size += tl.sum(is_listed, 0)
        start += NODES
    return size


@triton.jit
def _write_node(
    tree_ints: tl.tensor, tree_floats: tl.tensor, index: tl.tensor, has_room: tl.tensor, node: tl.tuple
) -> None:
    """Write a block of nodes without their sets."""
    record, is_split, weight, value = node
    for column in tl.static_range(N_WHERE):
        where = tl.load(record + WHERE + column, mask=is_split, other=-1)
        tl.store(tree_ints + index * N_TREE_INTS + column, where, mask=has_room)
    tl.store(tree_ints + index * N_TREE_INTS + SET_SIZE, tl.full(index.shape, 0, tl.int64), mask=has_room)
    tl.store(tree_floats + 2 * index, weight, mask=has_room)
    tl.store(tree_floats + 2 * index + 1, value, mask=has_room)


@kernel
def write_trees(
    tree_ints: tl.tensor,
    tree_floats: tl.tensor,
    sets: tl.tensor,
    index_in_tree: tl.tensor,
    queue: tl.tensor,
    ints: tl.tensor,
    floats: tl.tensor,
    values: tl.tensor,
    listed: tl.tensor,
    first_cell: tl.tensor,
    is_categorical: tl.tensor,
    max_categories: tl.int64,
    max_nodes: tl.int64,
    NODES: tl.constexpr,
) -> None:
    """A program has one member. It takes a block of nodes from the front of its `queue`, and appends their children."""
    member = tl.program_id(0).to(tl.int64)
    tree_ints += member * max_nodes * N_TREE_INTS
    tree_floats += member * max_nodes * 2
    queue += member * max_nodes
    tl.store(queue, member)
    n_queued = tl.full((), 1, tl.int64)
    start = tl.full((), 0, tl.int64)
    while start < max_nodes:
        tl.debug_barrier()
        index = start + tl.arange(0, NODES)
        stop = tl.minimum(start + NODES, tl.where(start < n_queued, n_queued, max_nodes))
        exists = index < tl.minimum(stop, n_queued)
        node = tl.load(queue + index, mask=exists, other=0)
        child = tl.load(ints + node * N_INTS + CHILD, mask=exists, other=0)
        weight = tl.load(floats + node * N_FLOATS + WEIGHT, mask=exists, other=0)
        value = tl.load(values + node, mask=exists, other=0)
        _write_node(tree_ints, tree_floats, index, index < stop, (ints + node * N_INTS, child > 0, weight, value))
        tl.store(index_in_tree + node, index.to(tl.int32), mask=exists)

        n_children = 2 * (child > 0).to(tl.int64)
        left = queue + n_queued + tl.cumsum(n_children, 0) - 2
        tl.store(left, child, mask=child > 0)
        tl.store(left + 1, child + 1, mask=child > 0)
        n_queued += tl.sum(n_children, 0)
        start = stop

    tl.debug_barrier()
    sets += member * (max_nodes >> 1) * max_categories
    position = tl.where(max_categories > 0, 0, n_queued)
    while position < n_queued:
        number = tl.load(queue + position)
        feature = tl.load(ints + number * N_INTS + WHERE + FEATURE)
        if tl.load(is_categorical + feature, mask=tl.load(ints + number * N_INTS + CHILD) > 0, other=0) != 0:
            n_categories = tl.load(first_cell + feature + 1) - tl.load(first_cell + feature) - 1
            size = _write_set(sets, listed + number * max_categories, n_categories, NODES)
            tl.store(tree_ints + position * N_TREE_INTS + SET_SIZE, size)
            sets += size
        position += 1
