"""Reading a dense column at some rows, for a partition or a sort. In a binned table, a code is an ordinal."""

from typing import Any

from torch_boost.kernels.cpu.runtime.instructions import prefetch
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.runtime.spans import Int32s, as_uint16s
from torch_boost.kernels.cpu.trees.state import Tree

_LOOKAHEAD = 96
_CLOSE = 12  # the mean distance between two rows


@kernel
def read_codes(tree: Tree, feature: int, rows: Int32s, out: Int32s) -> None:
    column = tree.index.codes.columns[feature]
    if tree.index.codes.code_size == 1:
        gather(column, rows, out)
    else:
        gather(as_uint16s(column), rows, out)


@kernel
def read_ordinals(tree: Tree, feature: int, rows: Int32s, out: Int32s) -> None:
    gather(tree.index.sorted.ordinals[feature], rows, out)


@inline
def gather(column: Any, rows: Int32s, out: Int32s) -> None:
    """Write a column's entries at some rows, which ascend. Where they lie close, the processor fetches ahead itself."""
    n_fetched = 0
    if len(rows) > _LOOKAHEAD and rows[len(rows) - 1] - rows[0] > _CLOSE * len(rows):
        n_fetched = len(rows) - _LOOKAHEAD
    for index in range(n_fetched):
        prefetch(column, rows[index + _LOOKAHEAD])
        out[index] = column[rows[index]]
    for index in range(n_fetched, len(rows)):
        out[index] = column[rows[index]]
