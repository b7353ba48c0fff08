"""Summing a dense table's histogram.

A thread adds its rows to its own cells, and then *flushes* those into a histogram, as running sums. Where the criterion
packs a row into two words, the cells are half as large, and are flushed before any could overflow.
"""

from torch_boost.kernels.cpu.runtime.jit import kernel
from torch_boost.kernels.cpu.runtime.spans import Int64s
from torch_boost.kernels.cpu.runtime.vectors import add_to, lanes, load, load_pair, store
from torch_boost.kernels.cpu.trees.access import run, running_sums
from torch_boost.kernels.cpu.trees.state import Tree
from torch_boost.kernels.trees import SIZE_BITS

CACHED_BYTES = 2_000_000  # of cells that are added to at once. Up to here, cache misses cost less than a second pass
FIRST_CACHE_BYTES = 32_000
_ADDS_PER_FLUSHED_CELL = 12  # from here on, threads do better with their own rows than with their own features


@kernel
def read_total(tree: Tree) -> None:
    """Take the node's total from the last of a feature's running sums."""
    width = tree.params.width
    last = running_sums(tree, 0)[width * tree.index.n_bins[tree.node.level][0] :]
    for lane in range(width):
        tree.total[lane] = last[lane]


@kernel
def sum_histogram(tree: Tree) -> None:
    """Cut the work of `Histograms.summation` into pieces, and have them done."""
    histograms = tree.histograms
    summation = histograms.summation
    n_rows = summation.last - summation.first
    n_features = tree.index.n_features
    n_blocks = len(tree.index.codes.blocks)
    n_cells = tree.index.level_cells[summation.level]
    block_bytes = 8 * histograms.cell_words * n_cells // n_blocks
    pieces_per_block = (tree.board.n_threads + n_blocks - 1) // n_blocks

    # A row's cells lie all over the block's histogram, but a few columns' cells stay in the first cache.
    summation.by_columns = n_rows == tree.index.n_rows and block_bytes > FIRST_CACHE_BYTES and tree.params.width == 4
    summation.n_slices = 1 if summation.by_columns else 1 + block_bytes // CACHED_BYTES
    summation.n_parts = 1
    if n_rows * n_features > _ADDS_PER_FLUSHED_CELL * n_cells * pieces_per_block:
        summation.n_parts = min(pieces_per_block, 1 + len(histograms.partial))
    else:
        summation.n_slices = max(summation.n_slices, pieces_per_block)
    summation.n_slices = min(summation.n_slices, (n_features + n_blocks - 1) // n_blocks)

    run(tree, histograms.sum_piece, n_blocks * summation.n_slices * summation.n_parts, n_rows * n_features + n_cells)
    if summation.n_parts > 1:
        run(tree, histograms.finish_feature, n_features, n_cells)


@kernel
def sum_piece(tree: Tree, item: int, thread: int) -> None:
    """Sum one slice of one block's features, for one part of the rows."""
    histograms = tree.histograms
    summation = histograms.summation
    scratch = tree.scratch[thread]
    piece = scratch.piece
    blocks = tree.index.codes.first_feature
    n_pieces = (len(blocks) - 1) * summation.n_slices
    piece.block = item % n_pieces // summation.n_slices
    n_features = blocks[piece.block + 1] - blocks[piece.block]
    slice_number = item % summation.n_slices
    piece.first_feature = blocks[piece.block] + n_features * slice_number // summation.n_slices
    piece.last_feature = blocks[piece.block] + n_features * (slice_number + 1) // summation.n_slices
    part = item // n_pieces
    n_rows = summation.last - summation.first
    first = summation.first + n_rows * part // summation.n_parts
    last = summation.first + n_rows * (part + 1) // summation.n_parts

    out = histograms.partial[part - 1] if part else histograms.slots[summation.slot]
    first_cell = tree.index.first_cell
    max_rows = (1 << tree.node.scale.count_bits) - 1 if tree.criterion.pack else n_rows
    piece.last = first
    while piece.last < last:
        piece.first = piece.last
        piece.last = min(piece.first + max_rows, last)
        if summation.by_columns:
            histograms.add_columns(tree, scratch)
        else:
            histograms.add_rows(tree, scratch)
        for feature in range(piece.first_feature, piece.last_feature):
            n_cells = tree.index.n_bins[summation.level][feature] + 1
            cells = scratch.cells[histograms.cell_words * (first_cell[feature] - first_cell[piece.first_feature]) :]
            sums = out[tree.params.width * first_cell[feature] :][: tree.params.width * n_cells]
            histograms.flush(tree, cells, sums, piece.first > first)
            if summation.n_parts == 1 and piece.last == last:  # while its sums are in the first cache
                histograms.finish_feature(tree, feature, thread)


@kernel
def flush_packed(tree: Tree, cells: Int64s, sums: Int64s, adds: bool) -> None:
    """Write a feature's running sums to `sums`, or add them to it, and clear its cells."""
    count_bits = tree.node.scale.count_bits
    size_bits = count_bits + SIZE_BITS
    shifts = lanes(count_bits, 0, size_bits, 0)
    masks = lanes(-1, (1 << size_bits) - 1, -1, (1 << count_bits) - 1)
    zeros = load_pair(tree.zero_cell, 0)
    running = zeros
    for cell in range(len(sums) >> 2):
        running += load_pair(cells, 2 * cell)
        store(cells, 2 * cell, zeros)
        unpacked = lanes(running[0], running[1], running[1], running[0]) >> shifts & masks
        store(sums, 4 * cell, unpacked + load(sums, 4 * cell) if adds else unpacked)


@kernel
def flush_wide(tree: Tree, cells: Int64s, sums: Int64s, adds: bool) -> None:
    """The same for cells that are not packed. They cannot overflow, so they are flushed only once."""
    width = tree.params.width
    for lane in range(0, width, 4):
        running = lanes(0, 0, 0, 0)
        for index in range(lane, len(sums), width):
            running += load(cells, index)
            store(cells, index, lanes(0, 0, 0, 0))
            store(sums, index, running)


@kernel
def finish_feature(tree: Tree, feature: int, thread: int) -> None:
    """Add up a feature's parts, subtract it for the sibling, and join its bins to the node's own level."""
    histograms = tree.histograms
    summation = histograms.summation
    start = tree.params.width * tree.index.first_cell[feature]
    size = tree.params.width * (tree.index.n_bins[summation.level][feature] + 1)
    sums = histograms.slots[summation.slot][start:][:size]
    for partial in histograms.partial[: summation.n_parts - 1]:
        for index in range(0, size, 4):
            add_to(sums, index, load(partial, start + index))
    if summation.parent_slot >= 0:
        sibling = histograms.slots[summation.parent_slot][start:]
        _join_bins(tree, sibling, feature, summation.parent_level, summation.level)
        for index in range(size):
            sibling[index] -= sums[index]
    _join_bins(tree, sums, feature, summation.level, summation.final_level)


@kernel
def _join_bins(tree: Tree, sums: Int64s, feature: int, level: int, coarser: int) -> None:
    halvings = tree.index.shifts[coarser][feature] - tree.index.shifts[level][feature]
    if not halvings:
        return
    width = tree.params.width
    n_bins = tree.index.n_bins[level][feature]
    for cell in range(1, tree.index.n_bins[coarser][feature] + 1):
        for lane in range(0, width, 4):
            store(sums, width * cell + lane, load(sums, width * min(cell << halvings, n_bins) + lane))
