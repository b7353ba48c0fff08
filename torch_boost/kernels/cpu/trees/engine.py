"""The engine as Python sees it: a `Sample` goes in, and `TreeArrays` come out."""

from functools import partial

import numpy as np
import torch

from torch_boost.data.limits import check_memory
from torch_boost.data.sorted import SortedColumns, SparseColumns
from torch_boost.kernels.bins import CodedTable
from torch_boost.kernels.cpu.index.bins import BinnedColumns
from torch_boost.kernels.cpu.index.sparse import cut_stored
from torch_boost.kernels.cpu.runtime.team import Team, team_of
from torch_boost.kernels.cpu.runtime.threads import run_interruptibly, thread_count
from torch_boost.kernels.cpu.trees import batch, grow, output
from torch_boost.kernels.cpu.trees.indexes import binned_index, exact_index, sparse_index
from torch_boost.kernels.cpu.trees.state import Index, Member, Tree
from torch_boost.kernels.cpu.trees.workspace import Needs, add_branches, allocate, cell_width, count_nodes
from torch_boost.kernels.criterion import Criterion
from torch_boost.kernels.trees import Grower, Sample, TreeArrays, TreeParams

FIRST_SETS = 2**22  # trees whose sets of categories need more room are grown again with more
_STEPS_IN_A_SECOND = 10**9  # rows times features times levels
_BINNED_ROW_BYTES = 16
_ROW_BYTES = 100
_NODE_BYTES = 200
_MAX_SHARED_DEPTH = 12  # deeper trees are mostly small nodes, on which threads cannot work together


def count_threads(n_trees: int, n_rows: int, n_features: int) -> int:
    """Return how many threads grow some trees. Several need no sharing of nodes, so threads pay sooner."""
    n_cells = n_rows * n_features
    return thread_count(10 * n_trees * n_cells if n_trees > 1 else n_cells)


class TreeEngine:
    """Grows trees on one table. The last workspaces are kept, since an ensemble asks alike again and again."""

    has_branches = True  # whether threads may grow subtrees side by side

    def __init__(self, table: SortedColumns | SparseColumns | CodedTable) -> None:
        self._stored: BinnedColumns | None = None  # a sparse table's index depends on the trees, so it is made later
        self._indexed_for: tuple[int, int] | None = None
        if isinstance(table, SparseColumns):
            self._stored = cut_stored(table)
        elif isinstance(table, SortedColumns):
            self.index = exact_index(table)
        else:
            self.index = binned_index(table)
        self._workspaces_for: tuple[Index, Needs] | None = None
        self._workspaces: dict[tuple[int, int], Tree] = {}

    def grower(self, params: TreeParams, sample: Sample) -> Grower:
        """Return a function that grows a tree for each member."""
        return _Growth(self, params, sample).grow

    def index_for(self, params: TreeParams, sample: Sample) -> Index:
        """Return the table's index. A sparse one leaves out the columns that have too few cells to fill a leaf."""
        if self._stored is not None:
            rows_in_leaf = int(sample.min_leaf.min()) // max(1, int(sample.counts.max()))
            min_stored = 2 ** max(0, rows_in_leaf.bit_length() - 1)  # a power of two, so that it seldom changes
            if self._indexed_for != (cell_width(params.n_classes), min_stored):
                self._indexed_for = (cell_width(params.n_classes), min_stored)
                self.index = sparse_index(self._stored, *self._indexed_for)
        return self.index

    def count_features(self) -> int:
        """Return the features of all ranks."""
        return int(self.index.n_features)

    def workspace(self, index: Index, needs: Needs, n_threads: int, number: int = 0) -> Tree:
        """Return one of the workspaces for so many threads."""
        if (index, needs) != self._workspaces_for:
            self._workspaces_for = (index, needs)
            self._workspaces = {}
        if (n_threads, number) not in self._workspaces:
            tree = allocate(index, needs, n_threads)
            if self.has_branches and n_threads > 1 and not needs.params.max_leaves:
                add_branches(tree, needs, n_threads)
            self._workspaces[n_threads, number] = tree
        return self._workspaces[n_threads, number]

    def count_alone(self, params: TreeParams, n_members: int, n_threads: int) -> int:
        """Return how many members are grown by one thread each."""
        if n_members > 1 and params.max_depth > _MAX_SHARED_DEPTH:
            return n_members
        return n_members - n_members % n_threads

    def run(self, team: Team, growth: batch.TreeBatch, trees: list[Tree], params: TreeParams, n_steps: float) -> None:
        """Grow a batch in these workspaces. If that may take long, this thread stays free to see an interrupt."""

        def cancel() -> None:
            for tree in trees:
                tree.is_cancelled = True

        work = partial(team.for_each, batch.grow_all, growth, 1)
        if n_steps < _STEPS_IN_A_SECOND:
            work()
            return
        try:
            run_interruptibly(work, cancel)
        finally:
            for tree in trees:
                tree.is_cancelled = False


class _Growth:
    """A sample, bound to the engine's structs once, so that growing it again takes one call."""

    def __init__(self, engine: TreeEngine, params: TreeParams, sample: Sample) -> None:
        n_members, n_rows = sample.weights.shape
        index = engine.index_for(params, sample)
        self._workspace = partial(engine.workspace, index)
        self._engine = engine
        self._n_threads = count_threads(n_members, n_rows, int(index.n_features))
        self._n_outputs = params.n_classes or 1
        self._n_steps = _estimate_steps(params, sample, index.row_cells * params.n_drawn / engine.count_features())

        n_nodes = count_nodes(params, n_rows)
        row_bytes = _ROW_BYTES if hasattr(index, "sorted") else _BINNED_ROW_BYTES
        tree_bytes = row_bytes * n_rows + n_nodes * (_NODE_BYTES + 8 * params.n_classes)
        work = f"Growing trees on {n_rows:,} rows in {self._n_outputs:,} classes"
        check_memory(work, tree_bytes * min(self._n_threads, n_members))

        self._batch = batch.TreeBatch(
            members=[bind_member(sample, number, n_nodes, self._n_outputs) for number in range(n_members)],
            keys=sample.keys.numpy(),
            min_split=sample.min_split.numpy(),
            min_leaf=sample.min_leaf.numpy(),
            group_cost=sample.group_cost.numpy(),
            n_alone=engine.count_alone(params, n_members, self._n_threads),
            grow=grow.grow,
            write_tree=output.write_tree,
            grow_alone=batch.grow_alone,
        )
        self._leaves = [torch.from_numpy(member.node_of_row) for member in self._batch.members]

        is_newton = params.criterion == Criterion.NEWTON
        packs = is_newton and hasattr(index, "codes") and int(sample.counts.max()) <= 1
        min_leaf = min(int(sample.min_leaf.min()), n_rows)
        n_sets = FIRST_SETS if index.is_categorical.any() else 0
        self._needs = Needs(params, engine.count_features(), sample.features.shape[1], packs, min_leaf, n_sets)
        self._team: Team | None = None

    def _bind(self, team: Team) -> None:
        """Give the batch its workspaces, and room for its sets."""
        growth = self._batch
        self._team = team
        self._trees = []
        growth.board = team.board
        if growth.n_alone:
            growth.own_trees = [self._workspace(self._needs, 1, thread) for thread in range(team.n_threads)]
            self._trees += growth.own_trees
        if growth.n_alone < len(growth.members):
            growth.shared_tree = self._workspace(self._needs, team.n_threads)
            growth.shared_tree.board = team.board
            self._trees.append(growth.shared_tree)
            if hasattr(growth.shared_tree, "branches"):
                self._trees += growth.shared_tree.branches.workspaces
        for tree in self._trees:
            tree.draw.member = 0  # a new member may lie where an old one did
        for member in growth.members:
            member.sets = np.empty(self._needs.n_sets, np.int32)

    def grow(self) -> list[TreeArrays]:
        team = team_of(self._n_threads)
        if team is not self._team:
            self._bind(team)
        self._engine.run(team, self._batch, self._trees, self._needs.params, self._n_steps)
        if any(member.n_in_sets > len(member.sets) for member in self._batch.members):
            max_listed = max(member.n_in_sets for member in self._batch.members)
            self._needs = self._needs._replace(n_sets=4 * int(max_listed))
            self._bind(team)
            return self.grow()
        return [self._read(member, leaves) for member, leaves in zip(self._batch.members, self._leaves, strict=True)]

    def _read(self, member: Member, leaves: torch.Tensor) -> TreeArrays:
        n_nodes = int(member.n_nodes)
        return TreeArrays(
            where=torch.from_numpy(member.where[: 5 * n_nodes].reshape(n_nodes, 5).copy()),
            set_sizes=torch.from_numpy(member.set_sizes[:n_nodes].copy()),
            sets=torch.from_numpy(member.sets[: member.n_in_sets].copy()),
            weight=torch.from_numpy(member.weight[:n_nodes].copy()),
            value=torch.from_numpy(member.value[: self._n_outputs * n_nodes].reshape(n_nodes, -1).copy()),
            node_of_row=leaves,
        )


def _estimate_steps(params: TreeParams, sample: Sample, drawn_cells: float) -> float:
    """Return roughly how much work a batch is, if a node reads so many `drawn_cells` of each row."""
    n_members, n_rows = sample.weights.shape
    n_steps = n_members * n_rows * max(1.0, drawn_cells) * min(params.max_depth, 200)
    return 25 * n_steps if params.n_classes > 2 else n_steps


def bind_member(sample: Sample, number: int, n_nodes: int, n_outputs: int) -> Member:
    """Return a member that reads the sample's own memory, if that is laid out in a way that kernels know."""
    y = sample.y[number].numpy()
    weights = sample.weights[number].numpy()
    counts = sample.counts[number].numpy()
    has_one_count = counts.strides == (0,)
    member = Member(
        counts=np.ascontiguousarray(counts[:1] if has_one_count else counts),
        count_stride=0 if has_one_count else 1,
        features=np.ascontiguousarray(sample.features[number].numpy()),
        where=np.empty(5 * n_nodes, np.int64),
        set_sizes=np.empty(n_nodes, np.int64),
        weight=np.empty(n_nodes),
        value=np.empty(n_outputs * n_nodes),
        node_of_row=np.empty(len(weights), np.int32),
    )

    is_interleaved = y.dtype == weights.dtype and y.strides == weights.strides == (16,)
    member.stride = 2 if is_interleaved else 1
    as_span = _with_gaps if is_interleaved else np.ascontiguousarray
    member.weights = as_span(weights)
    if y.dtype == np.int16:
        member.labels = np.ascontiguousarray(y)
    else:
        member.y = as_span(y)
    return member


def _with_gaps(every_other: np.ndarray) -> np.ndarray:
    return np.lib.stride_tricks.as_strided(every_other, (2 * len(every_other) - 1,), (8,))
