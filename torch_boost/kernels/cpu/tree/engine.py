"""The engine as Python sees it: the table's index, threads, and a grown tree as `TreeArrays`."""

from functools import partial
from typing import Any

import numpy as np
import torch

from torch_boost.data.limits import check_memory
from torch_boost.data.sorted import SortedColumns, SparseColumns
from torch_boost.kernels.cpu.runtime.jit import specialise
from torch_boost.kernels.cpu.runtime.scheduler import Scheduler
from torch_boost.kernels.cpu.runtime.threads import for_each, run_interruptibly, thread_count
from torch_boost.kernels.cpu.tree import nodes
from torch_boost.kernels.cpu.tree.grow import grow
from torch_boost.kernels.cpu.tree.index import DenseIndexer, Ranks, SparseIndexer
from torch_boost.kernels.cpu.tree.state import Member, Tree, allocate, cell_width, count_nodes
from torch_boost.kernels.trees import Sample, TreeArrays, TreeParams

FIRST_SETS = 2**22  # a tree whose sets of categories need more room is grown again with more
_STEPS_IN_A_SECOND = 2 * 10**8  # rows times features times levels
_ROW_BYTES, _NODE_BYTES = 100, 100


class TreeEngine:
    """Grows trees on one table. The last call's working memory is kept, since boosting asks alike in every round."""

    _compiled: Any = None  # `allocate` always gives the same types

    def __init__(self, columns: SortedColumns | SparseColumns) -> None:
        self._indexer = SparseIndexer(columns) if isinstance(columns, SparseColumns) else DenseIndexer(columns)
        self._n_rows = self._indexer.bins.n_rows
        self._prepared: tuple[TreeParams, int] | None = None

    def ranks(self, alone: Ranks) -> Ranks:
        """Return where this table lies among the columns of all ranks."""
        return alone

    def _count_fewest(self, sample: Sample) -> int:
        """Return no more stored cells than a split needs: a power of two, so that it seldom changes."""
        if isinstance(self._indexer, DenseIndexer):
            return 1
        return 2 ** max(0, (int(sample.min_leaf.min()) // max(1, int(sample.counts.max()))).bit_length() - 1)

    def _prepare(self, params: TreeParams, fewest: int, n_at_once: int) -> None:
        size = _ROW_BYTES * self._n_rows + count_nodes(params, self._n_rows) * (_NODE_BYTES + 8 * params.n_classes)
        check_memory(f"Growing trees on {self._n_rows:,} rows in {params.n_classes or 1:,} classes", size * n_at_once)
        index = self._indexer.index(cell_width(params.n_classes), fewest)
        self._index = index._replace(ranks=self.ranks(index.ranks))
        self._prepared, self._idle = (params, fewest), dict[int, list[Tree]]()  # by their number of threads

    def grow(self, params: TreeParams, sample: Sample) -> list[TreeArrays]:
        """Grow one tree per thread while there are enough members, and the rest with all threads on each."""
        n_members = len(sample.keys)
        n_threads = thread_count(10 * n_members * self._n_rows * params.n_drawn)
        n_alone = n_members - n_members % n_threads if params.max_depth <= 12 or n_members == 1 else n_members
        if (params, fewest := self._count_fewest(sample)) != self._prepared:
            self._prepare(params, fewest, min(n_threads, n_members))
        trees: dict[int, TreeArrays] = {}

        def grow_member(member: int) -> None:
            trees[member] = self._grow(
                params, _member(sample, member, self._index.ranks.n_features), 1 if member < n_alone else n_threads
            )

        for_each(grow_member, range(n_alone), n_threads)
        for_each(grow_member, range(n_alone, n_members), 1)
        return [trees[member] for member in range(n_members)]

    def _grow(self, params: TreeParams, member: Member, n_threads: int) -> TreeArrays:
        idle = self._idle.setdefault(n_threads, [])
        try:
            tree = idle.pop()._replace(member=member)
        except IndexError:
            tree = allocate(self._index, params, member, n_threads, FIRST_SETS)
        if TreeEngine._compiled is None:
            TreeEngine._compiled = specialise(grow, tree.free, 0, tree)
        while (needed := self.run(tree, n_threads)) > len(tree.sets):
            tree = tree._replace(sets=np.empty(4 * needed, np.int32))
        arrays = TreeArrays(*map(torch.from_numpy, nodes.read_tree(tree, n_threads)))
        idle.append(tree)
        return arrays

    def _may_take_long(self, tree: Tree) -> bool:
        """On several ranks, each node's messages let Python see an interrupt anyway."""
        params = tree.params
        n_cells = self._n_rows * tree.index.ranks.row_cells * params.n_drawn / tree.index.ranks.n_features
        steps = max(n_cells, self._n_rows) * min(params.max_depth, 200) * (25 if params.n_classes > 2 else 1)
        return steps > _STEPS_IN_A_SECOND and not tree.index.ranks.callback

    def run(self, tree: Tree, n_threads: int) -> int:
        """Grow `tree` afresh, and return the room that its sets need."""
        helpers, job = Scheduler(n_threads, TreeEngine._compiled, tree), tree.job[0]
        job["failed"] = 0
        lead = partial(TreeEngine._compiled, helpers.board, 0, tree)
        helpers.start()
        try:
            if self._may_take_long(tree):
                run_interruptibly(lead, partial(job.__setitem__, "failed", 1))
            else:
                lead()
        finally:
            helpers.dismiss()
        return int(job["sets_used"])


def _member(sample: Sample, number: int, n_features: int) -> Member:
    y, weights, counts = (part[number].numpy() for part in (sample.y, sample.weights, sample.counts))
    labels, values = (y, np.empty(0)) if y.dtype == np.int16 else (np.empty(0, np.int16), y)
    arrays = (labels, values, weights, counts[:1] if counts.strides == (0,) else counts)
    numbers = (part[number].item() for part in (sample.keys, sample.min_split, sample.min_leaf, sample.group_cost))
    features, steps = sample.features[number].numpy().copy(), np.full(n_features, -1, np.int32)
    steps[features] = np.arange(len(features))
    return Member._make([*map(np.ascontiguousarray, arrays), features, steps, *numbers])
