"""Writing a grown tree to its member, level by level, with each row's leaf."""

from torch_boost.kernels.cpu.ordering import count_below
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.runtime.spans import Int32s
from torch_boost.kernels.cpu.trees.access import is_aborted, run
from torch_boost.kernels.cpu.trees.state import Tree
from torch_boost.kernels.interface import CUT, FEATURE, HIGH_ROW, LOW_ROW, MISSING_LEFT

_WINDOW_ROWS = 2**15  # whose leaves stay in the cache while every leaf's rows are looked through
_WINDOW_ROWS_PER_NODE = 32  # or else finding a window in each leaf would cost more than writing it


@kernel
def write_tree(tree: Tree) -> None:
    member = tree.member
    member.n_nodes = tree.n_nodes
    member.n_in_sets = tree.n_in_sets[0]
    if is_aborted(tree):
        return
    _write_nodes(tree)
    label_rows(tree)
    if tree.criterion.summarise_leaf:
        run(tree, tree.criterion.summarise_leaf, tree.n_nodes, tree.index.n_rows)
        _summarise_splits(tree)


@inline
def _write_nodes(tree: Tree) -> None:
    member = tree.member
    by_level = tree.by_level
    by_level[0] = 0
    n_listed = 1
    n_in_sets = 0
    for number in range(tree.n_nodes):
        if number == n_listed:  # the other numbers were set aside for branches, and not used
            break
        node = tree.nodes[by_level[number]]
        where = member.where[5 * number :]
        member.weight[number] = node.weight
        member.value[number] = node.value
        member.set_sizes[number] = node.set_size if node.child else 0
        if not node.child:
            for column in range(5):
                where[column] = -1
            continue
        where[FEATURE] = node.feature
        where[CUT] = 0
        where[LOW_ROW] = node.low
        where[HIGH_ROW] = node.high
        where[MISSING_LEFT] = node.missing_left
        for category in tree.sets[node.set_start :][: node.set_size]:
            member.sets[n_in_sets] = category
            n_in_sets += 1
        by_level[n_listed] = node.child
        by_level[n_listed + 1] = node.child + 1
        n_listed += 2
    tree.n_nodes = n_listed
    member.n_nodes = n_listed
    member.n_in_sets = n_in_sets


@inline
def _summarise_splits(tree: Tree) -> None:
    """Give each split the weighted mean of its children's values."""
    weight = tree.member.weight
    value = tree.member.value
    n_outputs = max(tree.params.n_classes, 1)
    left = tree.n_nodes
    for step in range(tree.n_nodes):
        number = tree.n_nodes - 1 - step
        if not tree.nodes[tree.by_level[number]].child:
            continue
        left -= 2
        weight[number] = weight[left] + weight[left + 1]
        for output in range(n_outputs):
            from_left = weight[left] / weight[number] * value[left * n_outputs + output]
            from_right = weight[left + 1] / weight[number] * value[(left + 1) * n_outputs + output]
            value[number * n_outputs + output] = from_left + from_right


@inline
def _window_rows(tree: Tree) -> int:
    return max(_WINDOW_ROWS, _WINDOW_ROWS_PER_NODE * tree.n_nodes)


@inline
def label_rows(tree: Tree) -> None:
    """Write every row's leaf."""
    n_rows = tree.index.n_rows
    run(tree, tree.label_window, (n_rows + _window_rows(tree) - 1) // _window_rows(tree), n_rows)


@kernel
def label_window(tree: Tree, window: int, thread: int) -> None:
    """Write the leaves of a window of the table's rows."""
    node_of_row = tree.member.node_of_row
    first = window * _window_rows(tree)
    last = min(first + _window_rows(tree), len(node_of_row))
    if tree.nodes[0].last_absent < len(node_of_row):
        for row in range(first, last):
            node_of_row[row] = 0
    for number in range(tree.n_nodes):
        node = tree.nodes[tree.by_level[number]]
        if not node.child:
            _label(tree.rows[node.first : node.last], first, last, number, node_of_row)
            _label(tree.rows[node.first_absent : node.last_absent], first, last, number, node_of_row)


@kernel
def _label(rows: Int32s, first: int, last: int, number: int, node_of_row: Int32s) -> None:
    for row in rows[count_below(rows, first) : count_below(rows, last)]:
        node_of_row[row] = number
