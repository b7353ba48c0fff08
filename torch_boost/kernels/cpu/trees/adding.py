"""The engine's hottest loops, which add a thread's `Piece` of a dense table to its cells."""

from typing import Any

from torch_boost.kernels.cpu.runtime.instructions import prefetch
from torch_boost.kernels.cpu.runtime.jit import Kernel, inline, kernel
from torch_boost.kernels.cpu.runtime.spans import Int32s, as_bytes, as_uint16s
from torch_boost.kernels.cpu.runtime.vectors import add_to, as_lanes, as_pairs, load_eight, store
from torch_boost.kernels.cpu.trees.records import CLASS_LANE, LOOKAHEAD, WEIGHT
from torch_boost.kernels.cpu.trees.state import ReadRows, Scratch, Tree

MAX_BLOCK_FEATURES = 64
ROW_TILE = 16  # rows whose cells are found at a time
COLUMN_TILE = 4096  # rows whose lanes are read at a time, to be added down every column


@kernel
def add_packed_rows(tree: Tree, scratch: Scratch) -> None:
    _add_rows(tree, scratch, tree.criterion.pack, as_pairs(scratch.words))


@kernel
def add_wide_rows(tree: Tree, scratch: Scratch) -> None:
    _add_rows(tree, scratch, tree.criterion.read_lanes, as_lanes(scratch.words))


@inline
def _add_rows(tree: Tree, scratch: Scratch, read: ReadRows, words: Any) -> None:
    """Go row by row. Each costs two cache lines, which are fetched ahead, between the additions of earlier rows."""
    piece = scratch.piece
    codes = tree.index.codes
    block = codes.blocks[piece.block]
    record_bytes = codes.record_size * codes.code_size
    weights = tree.member.weights
    stride = tree.member.stride
    cells = scratch.cells
    n_features = piece.last_feature - piece.first_feature
    _write_biases(tree, scratch)
    for first in range(piece.first, piece.last, ROW_TILE):
        rows = tree.rows[first : min(first + ROW_TILE, piece.last)]
        later = tree.rows[first + LOOKAHEAD :]
        read(tree, rows, scratch.words)
        if codes.code_size == 1:
            _find_cells(tree, scratch, rows, block)
        else:
            _find_cells(tree, scratch, rows, as_uint16s(block))
        for index in range(len(rows)):
            prefetch(block, later[index] * record_bytes)
            prefetch(weights, later[index] * stride)
            word = words[index]
            for offset in scratch.offsets[MAX_BLOCK_FEATURES * index :][:n_features]:
                add_to(cells, offset, word)
        if tree.params.n_classes > 2:
            _add_classes(scratch, len(rows), n_features)


@inline
def _write_biases(tree: Tree, scratch: Scratch) -> None:
    """Write what is added to each feature's code, so that a shift then gives its cell. The missing code stays apart."""
    piece = scratch.piece
    shifts = tree.index.shifts[tree.histograms.summation.level]
    first_cell = tree.index.first_cell
    for feature in range(piece.first_feature, piece.last_feature):
        feature_start = first_cell[feature] - first_cell[piece.first_feature]
        scratch.biases[feature - piece.first_feature] = ((feature_start + 1) << shifts[feature]) - 1


@inline
def _find_cells(tree: Tree, scratch: Scratch, rows: Int32s, block: Any) -> None:
    """Write where each of some rows' cells begins, for eight features at a time."""
    piece = scratch.piece
    record_size = tree.index.codes.record_size
    cell_words = tree.histograms.cell_words
    shifts = tree.index.shifts[tree.histograms.summation.level][piece.first_feature :]
    codes = block[piece.first_feature - tree.index.codes.first_feature[piece.block] :]
    offsets = scratch.offsets
    for feature in range(0, piece.last_feature - piece.first_feature, 8):
        bias = load_eight(scratch.biases, feature)
        shift = load_eight(shifts, feature)
        for index in range(len(rows)):
            cell = (load_eight(codes, rows[index] * record_size + feature) + bias) >> shift
            store(offsets, MAX_BLOCK_FEATURES * index + feature, cell * cell_words)


@inline
def _add_classes(scratch: Scratch, n_rows: int, n_features: int) -> None:
    for index in range(n_rows):
        cells = scratch.cells[scratch.words[4 * index + CLASS_LANE] :]
        weight = scratch.words[4 * index + WEIGHT]
        for offset in scratch.offsets[MAX_BLOCK_FEATURES * index :][:n_features]:
            cells[offset] += weight


@kernel
def add_packed_columns(tree: Tree, scratch: Scratch) -> None:
    _add_columns(tree, scratch, tree.criterion.pack, as_pairs)


@kernel
def add_wide_columns(tree: Tree, scratch: Scratch) -> None:
    _add_columns(tree, scratch, tree.criterion.read_lanes, as_lanes)


@inline
def _add_columns(tree: Tree, scratch: Scratch, read: ReadRows, as_cells: Kernel) -> None:
    """Go down the columns of a root that has every row."""
    piece = scratch.piece
    for first in range(piece.first, piece.last, COLUMN_TILE):
        rows = tree.rows[first : min(first + COLUMN_TILE, piece.last)]
        read(tree, rows, scratch.words)
        words = as_cells(scratch.words)[: len(rows)]
        if tree.index.codes.code_size == 1:
            _add_tile(tree, scratch, as_cells(scratch.cells), words, first, as_bytes)
        else:
            _add_tile(tree, scratch, as_cells(scratch.cells), words, first, as_uint16s)


@inline
def _add_tile(tree: Tree, scratch: Scratch, cells: Any, words: Any, first_row: int, as_codes: Kernel) -> None:
    """Four columns at a time hide the wait of a row that falls in the same cell as the row before it."""
    piece = scratch.piece
    columns = tree.index.codes.columns[piece.first_feature : piece.last_feature]
    first_cell = tree.index.first_cell[piece.first_feature :]
    feature = 0
    while feature + 4 <= len(columns):
        codes_0 = as_codes(columns[feature])[first_row:]
        codes_1 = as_codes(columns[feature + 1])[first_row:]
        codes_2 = as_codes(columns[feature + 2])[first_row:]
        codes_3 = as_codes(columns[feature + 3])[first_row:]
        cells_0 = cells[first_cell[feature] - first_cell[0] :]
        cells_1 = cells[first_cell[feature + 1] - first_cell[0] :]
        cells_2 = cells[first_cell[feature + 2] - first_cell[0] :]
        cells_3 = cells[first_cell[feature + 3] - first_cell[0] :]
        for index in range(len(words)):
            word = words[index]
            cells_0[codes_0[index]] += word
            cells_1[codes_1[index]] += word
            cells_2[codes_2[index]] += word
            cells_3[codes_3[index]] += word
        feature += 4
    while feature < len(columns):
        codes = as_codes(columns[feature])[first_row:]
        feature_cells = cells[first_cell[feature] - first_cell[0] :]
        for index in range(len(words)):
            feature_cells[codes[index]] += words[index]
        feature += 1
