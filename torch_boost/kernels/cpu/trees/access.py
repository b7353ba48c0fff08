"""What all the engine's kernels do with a `Tree`: run a task, and reach the rows and sums of the node in hand."""

from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.runtime.spans import Int32s, Int64s
from torch_boost.kernels.cpu.runtime.team import for_each
from torch_boost.kernels.cpu.trees.records import CHUNK_ROWS
from torch_boost.kernels.cpu.trees.state import Task, Tree

MIN_SHARED_CELLS = 2000  # a shorter loop is over before a helper has seen it


@kernel
def run(tree: Tree, task: Task, n_items: int, n_cells: int) -> None:
    """Run a task on every item, together with the helpers if the items have enough cells."""
    if n_cells >= MIN_SHARED_CELLS:
        for_each(tree.board, task, tree, n_items)
        return
    for item in range(n_items):
        task(tree, item, 0)


@inline
def is_aborted(tree: Tree) -> bool:
    """Say whether the tree was cancelled, or its sets need more room."""
    return tree.is_cancelled or tree.n_in_sets[0] > len(tree.sets)


@inline
def count_chunks(first: int, last: int) -> int:
    """Return the chunks in which `Tree.rows[first:last]` are passed over."""
    return (last - first + CHUNK_ROWS - 1) // CHUNK_ROWS


@inline
def chunk_of(rows: Int32s, chunk: int) -> Int32s:
    """Return one of those chunks."""
    return rows[chunk * CHUNK_ROWS : (chunk + 1) * CHUNK_ROWS]


@inline
def node_rows(tree: Tree) -> Int32s:
    """Return the rows of the node in hand."""
    return tree.rows[tree.node.first : tree.node.last]


@inline
def running_sums(tree: Tree, feature: int) -> Int64s:
    """Return the histogram of the node in hand, from a feature's cell 0 on."""
    cells = tree.sparse.expanded if tree.sparse else tree.histograms.slots[tree.node.slot]
    return cells[tree.index.first_cell[feature] * tree.params.width :]


@inline
def own_feature(tree: Tree, feature: int) -> int:
    """Return a feature's number in this rank's index, or -1 if it is another rank's."""
    own = feature - tree.first_feature
    return own if 0 <= own < tree.n_own_features else -1
