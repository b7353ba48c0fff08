"""Finding a node's cells in a sparse table's columns."""

from torch_boost.data.sorted import ROW_BITS
from torch_boost.kernels.cpu.ordering import count_below
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.runtime.spans import Int32s
from torch_boost.kernels.cpu.trees.access import node_rows
from torch_boost.kernels.cpu.trees.ordinals import gather
from torch_boost.kernels.cpu.trees.records import MISSING, TEMPORARY_TAG
from torch_boost.kernels.cpu.trees.state import Tree

_SEARCH_COST = 24  # of looking a cell up in its row, against passing one in its column


@kernel
def set_temporary_tag(tree: Tree) -> None:
    """Give the node's rows a tag if they have none, by which they can be picked out of the sorted columns."""
    if not tree.node.tag:
        _write_tag(tree, TEMPORARY_TAG)


@kernel
def clear_temporary_tag(tree: Tree) -> None:
    if tree.node.tag == TEMPORARY_TAG:
        _write_tag(tree, 0)


@inline
def _write_tag(tree: Tree, tag: int) -> None:
    tags = tree.tags
    tree.node.tag = tag
    for row in node_rows(tree):
        tags[row] = tag


@inline
def column_entries(tree: Tree, feature: int) -> tuple[Int32s, Int32s]:
    """Return the entries of a sorted column that are present, and those that are missing."""
    index = tree.index.sorted
    entries = index.order[index.offsets[feature] : index.offsets[feature + 1]]
    n_present = index.bin_start[tree.index.first_cell[feature + 1] - 1]
    return entries[:n_present], entries[n_present:]


@inline
def zero_ordinal(tree: Tree, feature: int) -> int:
    """Return the ordinal of a column's zeros; any, if it has none."""
    return tree.index.sorted.first_ordinal[max(tree.index.sparse.zero_bin[feature], 0)]


@kernel
def load_column(tree: Tree, feature: int) -> None:
    """Write a feature's ordinals of at least the node's rows to `SparseWork.column`."""
    index = tree.index.sparse
    out = tree.sparse.column
    rows = node_rows(tree)
    zero = zero_ordinal(tree, feature)
    for row in rows:
        out[row] = zero
    present, missing = column_entries(tree, feature)
    if len(present) + len(missing) < _SEARCH_COST * len(rows):
        ordinal = 1
        for entry in present:
            out[entry & ROW_BITS] = ordinal
            ordinal += entry >= 0
        for entry in missing:
            out[entry & ROW_BITS] = MISSING
        return

    starts = index.row_starts[index.block[feature]]
    first_value = index.first_value[feature]
    last_value = index.first_value[feature + 1]
    for row in rows:
        values = index.values[starts[row] : starts[row + 1]]
        position = count_below(values, first_value)
        if position < len(values) and values[position] < last_value:
            out[row] = values[position] - first_value


@kernel
def read_ordinals(tree: Tree, feature: int, rows: Int32s, out: Int32s) -> None:
    gather(tree.sparse.column, rows, out)
