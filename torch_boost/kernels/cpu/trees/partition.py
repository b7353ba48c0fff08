"""Sending a node's rows to its children, in their order, and finding what lies on either side of the threshold.

Threads first *divide* each chunk of the rows into `Tree.sides`, and then *merge* the chunks' sides back. While a chunk
is divided, a negative number in `Scratch.ordinals` marks a row that goes left.
"""

import numpy as np

from torch_boost.kernels.cpu.runtime.instructions import popcount
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.runtime.spans import Int32s
from torch_boost.kernels.cpu.runtime.vectors import load_eight, permuted, sign_bits, store
from torch_boost.kernels.cpu.trees.access import chunk_of, count_chunks, run
from torch_boost.kernels.cpu.trees.records import CHUNK_ROWS, MISSING, ROW_MASK, Chunk, Node
from torch_boost.kernels.cpu.trees.state import Tree
from torch_boost.kernels.cpu.trees.threshold import threshold_between

NO_ORDINAL = 2**31 - 1


def _left_first(goes_left: int) -> list[int]:
    """Return the lanes whose bits are set, and then the others backwards."""
    left = [lane for lane in range(8) if goes_left >> lane & 1]
    return left + [lane for lane in reversed(range(8)) if lane not in left]


PERMUTATIONS = np.array([_left_first(goes_left) for goes_left in range(256)], np.uint8).ravel()


@inline
def start_division(tree: Tree, first: int, last: int) -> int:
    """Name the rows that are to be partitioned, and return their number of chunks."""
    tree.division.first = first
    tree.division.last = last
    tree.division.finds_neighbours = False
    tree.division.tagged_side = -1
    return count_chunks(first, last)


@inline
def divided_rows(tree: Tree, chunk: int) -> Int32s:
    """Return a chunk of the rows that are being partitioned."""
    return chunk_of(tree.rows[tree.division.first : tree.division.last], chunk)


@kernel
def list_chunk(tree: Tree, chunk: int, thread: int) -> None:
    """List a chunk of all the table's rows. Unless all are present, divide them into the present and the absent."""
    member = tree.member
    rows = divided_rows(tree, chunk)
    first = chunk * CHUNK_ROWS
    for index in range(len(rows)):
        rows[index] = first + index
    if member.count_stride:
        counts = member.counts[first:]
        marks = tree.scratch[thread].ordinals
        total = 0
        for index in range(len(rows)):
            marks[index] = -counts[index]
            total += counts[index]
        tree.chunks[chunk].count = total
        write_sides(tree, chunk, marks)
    else:
        tree.chunks[chunk].count = len(rows) * member.counts[0]
    tags = tree.tags[first : first + len(rows)]
    for index in range(len(tags)):
        tags[index] = member.counts[(first + index) * member.count_stride] > 0


@kernel
def divide_chunk(tree: Tree, chunk: int, thread: int) -> None:
    """Divide a chunk by the split in `Tree.division`."""
    division = tree.division
    rows = divided_rows(tree, chunk)
    ordinals = tree.scratch[thread].ordinals[: len(rows)]
    tree.index.read_ordinals(tree, division.feature, rows, ordinals)
    result = tree.chunks[chunk]
    if tree.index.is_categorical[division.feature]:
        in_set = tree.categories.in_set
        missing_left = division.missing_left
        for index in range(len(rows)):
            ordinals[index] = -(in_set[ordinals[index]] ^ missing_left)
        result.low = 0
        result.high = NO_ORDINAL << 32
    else:
        if division.finds_neighbours:
            _find_neighbours(tree, rows, ordinals, result)
        first_right = np.int32(division.last_left + 1)
        missing_mark = np.int32(-division.missing_left)
        for index in range(len(rows)):
            ordinal = np.int32(ordinals[index])
            ordinals[index] = missing_mark if ordinal == MISSING else np.int32(ordinal - first_right)
    write_sides(tree, chunk, ordinals)


@inline
def _find_neighbours(tree: Tree, rows: Int32s, ordinals: Int32s, result: Chunk) -> None:
    """Write the keys beside the threshold. The loops stay within 32 bits, so that each vector takes twice the rows."""
    last_left = np.int32(tree.division.last_left)
    low = np.int32(MISSING)
    high = np.int32(NO_ORDINAL)
    for index in range(len(rows)):
        ordinal = np.int32(ordinals[index])
        low = max(low, ordinal if ordinal <= last_left else np.int32(MISSING))
        high = min(high, ordinal if ordinal > last_left else np.int32(NO_ORDINAL))
    low_row = np.int32(0)
    high_row = np.int32(0)
    if tree.index.sorted:
        for index in range(len(rows)):
            row = np.int32(rows[index])
            low_row = max(low_row, row if ordinals[index] == low else np.int32(0))
            high_row = max(high_row, row if ordinals[index] == high else np.int32(0))
    result.low = int(np.int64(low) << 32 | low_row)
    result.high = int(np.int64(high) << 32 | high_row)


@kernel
def write_sides(tree: Tree, chunk: int, marks: Int32s) -> None:
    """Write a chunk's rows to `Tree.sides`, eight at a time.

    One permutation puts those that go left first and the others last, so the same vector is stored at both ends.
    """
    rows = divided_rows(tree, chunk)
    out = tree.sides[tree.division.first + chunk * CHUNK_ROWS :]
    permutations = tree.permutations
    n_left = 0
    right_start = len(rows)
    index = 0
    while index + 16 <= len(rows):  # so that the two stores do not overlap
        goes_left = sign_bits(load_eight(marks, index))
        arranged = permuted(load_eight(rows, index), load_eight(permutations, 8 * goes_left))
        store(out, n_left, arranged)
        store(out, right_start - 8, arranged)
        n_left += popcount(goes_left)
        right_start -= 8 - popcount(goes_left)
        index += 8
    while index < len(rows):  # without branches, which would be mispredicted
        out[n_left] = rows[index]
        out[right_start - 1] = rows[index]
        n_left += marks[index] < 0
        right_start -= marks[index] >= 0
        index += 1
    tree.chunks[chunk].n_left = n_left


@kernel
def place_chunks(tree: Tree) -> int:
    """Say where each chunk's sides go, and return where the right side begins."""
    division = tree.division
    chunks = tree.chunks[: count_chunks(division.first, division.last)]
    middle = division.first
    for chunk in chunks:
        chunk.left_start = middle
        middle += chunk.n_left
    right_start = middle
    for chunk in chunks:
        chunk.right_start = right_start
        right_start += CHUNK_ROWS - chunk.n_left
    return middle


@inline
def merge(tree: Tree) -> None:
    """Move the divided rows to where `place_chunks` has put them."""
    division = tree.division
    run(tree, tree.merge_chunk, count_chunks(division.first, division.last), division.last - division.first)


@kernel
def merge_chunk(tree: Tree, chunk: int, thread: int) -> None:
    division = tree.division
    result = tree.chunks[chunk]
    sides = chunk_of(tree.sides[division.first : division.last], chunk)
    left = tree.rows[result.left_start :][: result.n_left]
    right = tree.rows[result.right_start :][: len(sides) - result.n_left]
    for index in range(len(left)):
        left[index] = sides[index]
    for index in range(len(right)):
        right[index] = sides[len(sides) - 1 - index]
    if division.tagged_side >= 0:
        tags = tree.tags
        tag = division.tag
        tagged = right if division.tagged_side else left
        for row in tagged:
            tags[row] = tag


@inline
def note_neighbours(tree: Tree, split: Node) -> None:
    """Write what lies on either side of the split's threshold, once its rows are divided."""
    low = 0
    high = NO_ORDINAL << 32
    for chunk in tree.chunks[: count_chunks(split.first, split.last)]:
        low = max(low, chunk.low)
        high = min(high, chunk.high)
    split.low = -1 if low >> 32 == MISSING else _row_or_bin(tree, low)
    split.high = -1 if high >> 32 == NO_ORDINAL else _row_or_bin(tree, high)


@inline
def _row_or_bin(tree: Tree, key: int) -> int:
    return key & ROW_MASK if tree.index.sorted else (key >> 32) - 1


@inline
def mark_set(tree: Tree, split: Node, mark: int) -> None:
    """Set or clear the flags of a split's categories."""
    for category in tree.sets[split.set_start :][: split.set_size]:
        tree.categories.in_set[category + 1] = mark


@inline
def divide_absent(tree: Tree, split: Node) -> int:
    """Partition a binned table's absent rows as the finished model would, and return where the right side begins."""
    division = tree.division
    bins = tree.index.bins
    if split.high < 0:
        division.last_left = NO_ORDINAL - 1
    elif bins.is_cut[division.feature]:
        division.last_left = 1 + (split.low + split.high) // 2
    else:
        values = bins.values[tree.index.first_cell[division.feature] :]
        threshold = threshold_between(values[split.low], values[split.high])
        last_bin = split.low
        while values[last_bin + 1] <= threshold:
            last_bin += 1
        division.last_left = 1 + last_bin
    return partition_rows(tree, split.first_absent, split.last_absent)


@inline
def partition_rows(tree: Tree, first: int, last: int) -> int:
    """Partition `Tree.rows[first:last]` by the split in `Tree.division`, and return where the right side begins."""
    n_chunks = start_division(tree, first, last)
    run(tree, tree.divide_chunk, n_chunks, last - first)
    middle = place_chunks(tree)
    merge(tree)
    return middle
