"""The forms in which an `Index` holds a table. `indexes.py` builds them."""

from torch_boost.kernels.cpu.runtime.spans import Bools, Bytes, Floats, Int32s, Int64s
from torch_boost.kernels.cpu.runtime.structs import Struct
from torch_boost.kernels.cpu.trees.records import CellRanges


class Codes(Struct):
    """A dense table's bins, twice over. A code has one byte or two."""

    code_size: int
    columns: list[Bytes]  # [features][rows]
    blocks: list[Bytes]  # [blocks][rows, record_size]: some features' codes, with each row's in one cache line
    record_size: int
    first_feature: Int64s  # [blocks + 1]


class BinValues(Struct):
    """What a binned table's codes stand for."""

    is_cut: Bools  # [features]: whether a bin may hold several values
    values: Floats  # from a feature's first cell on: if not, each bin's


class SortedIndex(Struct):
    """What an exact search needs beside the bins. An *ordinal* numbers a column's distinct values."""

    order: Int32s  # as in `SortedColumns`, column after column
    offsets: Int64s  # [features + 1]
    ordinals: list[Int32s]  # [features][rows], if the table is dense
    is_divisible: Bools  # [features]: whether any of its bins holds several values
    # For each bin of a feature from its first cell on, and then for its missing values:
    bin_start: Int32s  # the bin's first index in the sorted column
    first_ordinal: Int32s


class SparseIndex(Struct):
    """A sparse histogram has a node's total in cell 0, and then each bin's own sums, without the zeros.

    A *value* is an ordinal, counted through all features.
    """

    min_stored: int  # stored cells that a split needs. A column with fewer has no cells, and is in no row's list
    splittable: Int64s  # the other features
    columns: CellRanges
    zero_bin: Int64s  # [features], or -1
    cell: Int64s  # [bins], or -1
    is_divisible: Bools  # [cells]
    first_value: Int64s  # [features + 1]
    feature: Int32s  # [values]
    first_feature: Int64s  # [blocks + 1]
    block: Int64s  # [features]
    row_starts: list[Int32s]  # [blocks][rows + 2]: where each row's list begins in the next two
    cells: Int32s
    values: Int32s
