"""Allocating a `Tree`, and giving it the kernels that its table and its criterion need. No others are compiled.

Memory is allocated for the worst case, since pages that a tree never touches cost nothing.
"""

import math
from typing import NamedTuple

import numpy as np

from torch_boost.kernels.cpu.runtime.spans import aligned
from torch_boost.kernels.cpu.runtime.team import team_of
from torch_boost.kernels.cpu.trees import adding, branches, constraints, grow, histogram, output, partition
from torch_boost.kernels.cpu.trees.criteria import classes, gradients, many_classes, newton, squared_error, two_classes
from torch_boost.kernels.cpu.trees.records import (
    CHUNK_ROWS,
    CLASSES,
    LOOKAHEAD,
    TILE,
    Candidate,
    Chunk,
    Measure,
    Node,
    OpenNode,
)
from torch_boost.kernels.cpu.trees.search import bounds, categories, edges, sorting
from torch_boost.kernels.cpu.trees.search.keys import DIGIT_BITS
from torch_boost.kernels.cpu.trees.sparse import columns as sparse_columns
from torch_boost.kernels.cpu.trees.sparse import histogram as sparse_histogram
from torch_boost.kernels.cpu.trees.sparse import sorting as sparse_sorting
from torch_boost.kernels.cpu.trees.state import (
    Bounds,
    Branches,
    Categories,
    Constraints,
    CriterionKernels,
    Draw,
    Histograms,
    Index,
    Params,
    Scratch,
    Search,
    SparseWork,
    Tree,
)
from torch_boost.kernels.criterion import Criterion
from torch_boost.kernels.interface import tolerance
from torch_boost.kernels.trees import TreeParams

# Costs, in about nanoseconds. They choose between two searches that find the same split.
SORT_COST = 25.0  # of a row and feature
EDGE_COST = 3.0  # of a binned histogram's cell
CELL_COST = 6.0  # of one that is bounded
SCAN_COST = 4800.0  # of refining and scanning a feature, which in a small node most features need

MAX_HISTOGRAM_CLASSES = 60
MAX_SLOTS = 64
HISTOGRAM_BYTES = 2**30
_MAX_WAITING = 32  # the smaller child is split first, so each waiting node has twice the rows of the next


class Needs(NamedTuple):
    """All that a workspace depends on, beside the table."""

    params: TreeParams
    n_features: int  # of all ranks
    n_usable: int  # of those, for a member
    packs: bool  # whether a row fits two words
    min_leaf: int  # the smallest of any member
    n_sets: int  # the room for categories


def cell_width(n_classes: int) -> int:
    """Return the lanes of a cell: whole vectors of four."""
    return CLASSES if n_classes <= 2 else CLASSES + 4 * math.ceil(n_classes / 4)


def count_nodes(params: TreeParams, n_rows: int) -> int:
    """Return the maximum number of a tree's nodes."""
    return 2 * min(n_rows, 2 ** min(params.max_depth, 31), params.max_leaves or n_rows)


def allocate(index: Index, needs: Needs, n_threads: int) -> Tree:
    """Return the workspace in which `n_threads` grow one tree."""
    params = needs.params
    n_rows = int(index.n_rows)
    n_chunks = math.ceil(n_rows / CHUNK_ROWS)
    n_nodes = count_nodes(params, n_rows)
    width = cell_width(params.n_classes)
    max_waiting = min(params.max_leaves, n_rows) if params.max_leaves else _MAX_WAITING + _count_subtrees(n_threads)
    tree = Tree(
        board=team_of(n_threads).board,
        index=index,
        params=_params(needs, n_rows),
        constraints=_constraints(needs),
        criterion=_criterion(needs, has_bounds=hasattr(index, "sorted")),
        n_own_features=index.n_features,
        list_chunk=partition.list_chunk,
        divide_chunk=partition.divide_chunk,
        merge_chunk=partition.merge_chunk,
        label_window=output.label_window,
        nodes=Node.array(n_nodes),
        by_level=np.empty(n_nodes, np.int64),
        sets=np.empty(needs.n_sets, np.int32),
        n_in_sets=aligned(1, np.int64),
        waiting=OpenNode.array(max_waiting + 2),
        rows=aligned(n_rows + 4 * LOOKAHEAD, np.int32),
        sides=aligned(n_rows, np.int32),
        permutations=partition.PERMUTATIONS,
        chunks=Chunk.array(n_chunks),
        measures=Measure.array(n_chunks),
        total=aligned(width, np.int64),
        zero_cell=aligned(width, np.int64),
        node_classes=np.empty(params.n_classes, np.int64),
        draw=Draw(
            features=np.zeros(needs.n_usable, np.int64),
            positions=np.full(needs.n_features, -1, np.int32),
            swaps=np.empty(needs.n_usable, np.int64),
        ),
        candidates=Candidate.array((n_threads, index.n_features)),
    )
    tree.histograms = _histograms(index, needs, n_threads)
    _add_searches(tree, needs)
    tree.scratch = [_scratch(tree) for _ in range(n_threads)]
    return tree


def _count_subtrees(n_threads: int) -> int:
    """Return about how many nodes wait to be shared out."""
    return 2 * branches.SUBTREES_PER_THREAD * n_threads if n_threads > 1 else 0


def add_branches(tree: Tree, needs: Needs, n_threads: int) -> None:
    """Give each thread a workspace for subtrees."""
    workspaces = [allocate(tree.index, needs, 1) for _ in range(n_threads)]
    for branch in workspaces:
        branch.is_branch = True
        for shared in ("rows", "sides", "nodes", "sets", "n_in_sets"):
            setattr(branch, shared, getattr(tree, shared))
    tree.branches = Branches(
        workspaces=workspaces,
        small=OpenNode.array(len(tree.waiting)),
        counters=aligned(2, np.int64),
        share_out=branches.share_out,
        grow_subtrees=branches.grow_subtrees,
        grow=grow.grow,
    )


def _params(needs: Needs, n_rows: int) -> Params:
    params = needs.params
    shared = {name: value for name, value in params._asdict().items() if name not in ("monotone", "interactions")}
    sort_cost = SORT_COST * params.n_drawn / needs.n_features
    return Params(**shared, tolerance=tolerance(n_rows), width=cell_width(params.n_classes), sort_cost=sort_cost)


def _constraints(needs: Needs) -> Constraints:
    struct = Constraints(directions=np.array(needs.params.monotone, np.int64))
    if needs.params.interactions:
        struct.group_starts = np.cumsum([0, *map(len, needs.params.interactions)])
        struct.grouped = np.array([feature for group in needs.params.interactions for feature in group], np.int64)
        struct.is_usable = np.empty(needs.n_features, bool)
        struct.is_on_path = np.empty(needs.n_features, bool)
        struct.mark_usable = constraints.mark_usable
    return struct


def _criterion(needs: Needs, has_bounds: bool) -> CriterionKernels:
    params = needs.params
    if params.n_classes:
        kind = two_classes if params.n_classes == 2 else many_classes
        criterion = CriterionKernels(
            measure=classes.measure, prepare=classes.prepare, summarise_leaf=classes.summarise_leaf
        )
        score_cuts = kind.score_cuts
        bound_cuts = kind.bound_cuts
    else:
        kind = newton if params.criterion == Criterion.NEWTON else squared_error
        criterion = CriterionKernels(measure=kind.measure, prepare=kind.prepare)
        score_cuts = gradients.score_clipped_cuts if params.clips_steps else gradients.score_cuts
        bound_cuts = gradients.bound_clipped_cuts if params.clips_steps else gradients.bound_cuts
    criterion.score_node = kind.score_node
    criterion.read_lanes = kind.read_lanes
    criterion.score_cuts = score_cuts
    if has_bounds:
        criterion.bound_cuts = bound_cuts
    if needs.packs:
        criterion.pack = newton.pack
    if kind is many_classes:
        criterion.score_keys = many_classes.score_keys
    if kind is squared_error:
        criterion.summarise_leaf = squared_error.summarise_leaf
    return criterion


def _histograms(index: Index, needs: Needs, n_threads: int) -> Histograms:
    params = needs.params
    width = cell_width(params.n_classes)
    size = int(index.n_cells) * width
    max_waiting = params.max_leaves or params.max_depth + _count_subtrees(n_threads)
    n_slots = min(max_waiting + 1, MAX_SLOTS, HISTOGRAM_BYTES // (8 * size))
    if params.n_classes > MAX_HISTOGRAM_CLASSES or not n_slots:
        return Histograms(free=np.empty(0, np.int64))

    n_cells = index.level_cells * (params.n_classes if params.n_classes > 2 else 1)
    histograms = Histograms(slots=aligned((n_slots, size), np.int64), free=np.empty(n_slots, np.int64))
    if hasattr(index, "sparse"):
        histograms.costs = CELL_COST * n_cells
        histograms.sum = sparse_histogram.sum_histogram
        histograms.sum_piece = sparse_histogram.sum_block
        return histograms
    if hasattr(index, "sorted"):
        histograms.costs = CELL_COST * n_cells + SCAN_COST * index.sorted.is_divisible.sum()
    else:
        histograms.costs = EDGE_COST * n_cells
    histograms.partial = [aligned(size, np.int64) for _ in range((n_threads - 1) // len(index.codes.blocks))]
    histograms.cell_words = 2 if needs.packs else width
    histograms.sum = histogram.sum_histogram
    histograms.sum_piece = histogram.sum_piece
    histograms.add_rows = adding.add_packed_rows if needs.packs else adding.add_wide_rows
    histograms.add_columns = adding.add_packed_columns if needs.packs else adding.add_wide_columns
    histograms.flush = histogram.flush_packed if needs.packs else histogram.flush_wide
    histograms.finish_feature = histogram.finish_feature
    return histograms


def _add_searches(tree: Tree, needs: Needs) -> None:
    index = tree.index
    is_sparse = hasattr(index, "sparse")
    has_histograms = len(tree.histograms.free) > 0
    if hasattr(index, "sorted"):
        tree.tags = np.empty(index.n_rows, np.uint8)
        tree.bounds = Bounds(of_bins=np.empty(index.first_cell[-1]), of_groups=np.empty(index.first_cell[-1]))
    if is_sparse:
        tree.sparse = _sparse_work(index, tree.params.width if has_histograms else 0)
    if has_histograms:
        tree.by_histogram = _histogram_search(index)

    # If even the smallest node would gain little by sorting, that search is not worth its compiling.
    min_sorting_cost = tree.params.sort_cost * index.row_cells * 2 * needs.min_leaf
    if not has_histograms or 2 * min_sorting_cost < tree.histograms.costs[-1]:
        tree.lanes = aligned(4 * index.n_rows, np.int64)
        tree.by_sorting = Search(
            start=sorting.start,
            try_drawn=sparse_sorting.try_drawn if is_sparse else sorting.try_drawn,
            try_feature=sorting.try_feature,
            scan=sparse_sorting.scan if is_sparse else sorting.scan,
        )
    if index.is_categorical.any():
        tree.categories = Categories(
            scan_histogram=categories.scan_histogram,
            scan_keys=categories.scan_keys,
            write_set=categories.write_set,
            in_set=np.zeros(_count_groups(index), np.uint8),
        )


def _histogram_search(index: Index) -> Search:
    method = bounds if hasattr(index, "sorted") else edges
    search = Search(try_feature=method.try_feature, scan=method.scan)
    if hasattr(index, "sparse"):
        search.start = sparse_histogram.read_total
        search.try_drawn = sparse_histogram.try_drawn
    else:
        search.start = histogram.read_total
        search.try_drawn = method.try_drawn
    return search


def _sparse_work(index: Index, width: int) -> SparseWork:
    return SparseWork(
        expanded=aligned(int(index.first_cell[-1]) * width, np.int64),
        expand=sparse_histogram.expand,
        screen=sparse_histogram.screen,
        clear_temporary_tag=sparse_columns.clear_temporary_tag,
        n_screened=np.empty(math.ceil(index.n_features / sparse_histogram.SCREENED), np.int64),
        runs=np.empty(len(index.sparse.values) + 1, np.int64),
        spare_runs=np.empty(len(index.sparse.values) + 1, np.int64),
        first_run=np.empty(index.n_features, np.int64),
        column=np.empty(index.n_rows, np.int32),
    )


def _count_groups(index: Index) -> int:
    """Return the maximum number of groups of categories, and one to spare."""
    return 2 + int(index.n_bins[0][index.is_categorical].max(initial=0))


def _scratch(tree: Tree) -> Scratch:
    index = tree.index
    width = int(tree.params.width)
    n_rows = int(index.n_rows)
    n_groups = _count_groups(index)
    n_cuts = TILE + int(index.n_bins[0].max()) + 4
    scratch = Scratch(
        words=aligned(4 * adding.COLUMN_TILE, np.int64),
        offsets=aligned(adding.ROW_TILE * adding.MAX_BLOCK_FEATURES, np.int32),
        biases=aligned(adding.MAX_BLOCK_FEATURES, np.int32),
        ordinals=aligned(n_rows, np.int32),
        left=aligned(max(4 * n_cuts, width * max(n_groups, n_cuts // bounds.GROUP + 2)), np.int64),
        scores=aligned((2, n_cuts), np.float64),
        before=aligned(width, np.int64),
        missing=aligned(width, np.int64),
        spare=aligned(width, np.int64),
        groups=aligned(width * n_groups, np.int64),
        categories=np.empty(n_groups, np.int64),
        ranking=np.empty(n_groups, np.int64),
    )
    if hasattr(index, "codes") and hasattr(tree, "by_histogram"):
        block_cells = np.diff(index.first_cell[index.codes.first_feature]).max()
        scratch.cells = aligned(tree.histograms.cell_words * block_cells, np.int64)
    if hasattr(index, "sorted") or hasattr(tree, "by_sorting"):
        scratch.keys = np.empty(n_rows + 1, np.int64)
        scratch.spare_keys = np.empty(n_rows + 1, np.int64)
        scratch.digits = np.empty(2**DIGIT_BITS, np.int32)
        scratch.rows = np.empty(n_rows, np.int32)
        scratch.lanes = aligned(4 * n_rows, np.int64)
        scratch.listed = np.empty(n_cuts, np.int32)
        scratch.is_wanted = np.empty(n_cuts, bool)
        scratch.ends = np.empty(TILE + 1, np.int64)
        scratch.estimates = np.empty(TILE)
    return scratch
