"""The arrays that the threads of one tree share. They are allocated once, and serve tree after tree."""

from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from torch_boost.kernels.cpu.tree.index import Index, has_few_values
from torch_boost.kernels.interface import tolerance
from torch_boost.kernels.trees import TreeParams

# A row's lanes. With two classes, PLUS and MINUS are their weights. With more, PLUS is the row's class, and a cell of
# sums goes on from CLASSES with a lane for each.
PLUS, MINUS, WEIGHT, COUNT, CLASSES = range(5)
CHUNK_ROWS = 2**12  # floats are summed chunk by chunk, so that the threads do not change the result
TILE = 256  # cuts that are scored at a time
AHEAD = 32  # rows that are prefetched
SCREENED = 1024  # features of a sparse table that are screened at a time
DIGIT_BITS = 11
MOST_TAGS = 254  # and one more is lent to the node in hand
PARENT, LEFT, RIGHT, WAITING = range(4)  # places in `Tree.open`
BEFORE, MISSING, PART, NOTHING = range(4)  # places in `Scratch.cells`
GROUP = 8  # bins that are bounded together first
SORT_COST = 10.0
MOST_HISTOGRAM_CLASSES, MOST_SLOTS, HISTOGRAM_BYTES = 60, 64, 2**30


def _record(floats: str, integers: str, lanes: str = "", integer: type = np.int64) -> np.dtype:
    fields: list[tuple] = [(name, np.float64) for name in floats.split()]
    fields += [(name, np.int64, (4,)) for name in lanes.split()] + [(name, integer) for name in integers.split()]
    return np.dtype(fields, align=True)


# A node of the tree. `child` is the left one, and its rows are `Tree.rows[first:last]`.
NODE = _record(
    "value weight", "feature low_row high_row missing_left parent child first last set_start set_size", "", np.int32
)
# A node that may yet be split. Its rows are `Tree.rows[first:last]`; `slot` holds its histogram, unless it is -1.
# `gradient_unit` and `weight_unit` are what 1 stands for in its lanes, and `unit`, `h_unit` and `l2` are those and the
# penalty on the scale of its scores. A score times `worth` compares among nodes. `lightest` is no row's weight lane.
# Its value lies from `low` to `high`, and `step_unit` is what a step of 1 on the scale of its scores stands for.
OPEN = _record(
    "gradient_unit weight_unit step_unit unit h_unit l1 l2 low high worth half_range slack min_gain group_cost gain",
    "number first last depth key tag slot level lightest least_weight last_left",
    "total left",
)
# The best split by one feature, and the lowest score of the cuts before it.
CANDIDATE = _record("score earlier floor", "last_left missing_left direction", "left")
# What the leader tells the threads beside a phase's kind. Anyone may set `failed`, to give the tree up.
JOB = _record(
    "root_weight root_size centre low scale gradient_scale cutoff",
    "node sibling by_row by_runs first_drawn last_drawn n_tried "
    "n_present n_nodes n_waiting n_free n_tags sets_used failed",
)


class Params(NamedTuple):
    """`TreeParams`, and what follows from them."""

    criterion: int
    n_classes: int
    max_depth: int
    max_leaves: int
    n_drawn: int
    min_share: float
    min_weight: float
    l2: float
    min_gain: float
    category_smoothing: float
    min_category_count: int
    l1: float
    clips_steps: bool
    tolerance: float
    sort_cost: float  # of a row and feature, in about nanoseconds
    width: int  # the lanes of a cell
    by_chunks: bool  # whether threads share a histogram's rows, and not its features


class Constraints(NamedTuple):
    """`TreeParams.monotone` and `interactions`, over the features of all ranks. What is not used is empty."""

    directions: np.ndarray  # [features]
    starts: np.ndarray  # [groups + 1]: each group's first place in `grouped`
    grouped: np.ndarray
    usable: np.ndarray  # [features], bool: for the node in hand, as is the next
    on_path: np.ndarray


class Member(NamedTuple):
    """One member's part of a `Sample`."""

    labels: np.ndarray  # int16, if there are classes
    y: np.ndarray  # float64, if there are none
    weights: np.ndarray
    counts: np.ndarray  # [rows] or, if all are alike, [1]
    features: np.ndarray  # shuffled in place, and put back after each node
    steps: np.ndarray  # [features of all ranks], int32: each one's place in `features`, or -1
    key: int
    min_split: int
    min_leaf: int
    group_cost: float


class Scratch(NamedTuple):
    """Every array has the thread as its first axis."""

    keys: np.ndarray  # [2, rows + 1], int64
    histogram: np.ndarray  # int64, for `by_chunks`; all zeros between nodes
    lanes: np.ndarray  # int64: those of the rows that a scan has picked out of some bins
    ordinals: np.ndarray  # [CHUNK_ROWS], int32
    digits: np.ndarray  # int32: the counts of a radix sort, or where a few rows fall in a histogram
    listed: np.ndarray  # [bins], int32: those that could win or tie
    wanted: np.ndarray  # [bins + 1], bool: those whose rows are scanned
    estimates: np.ndarray  # [TILE]
    left: np.ndarray  # int64: the lanes left of each cut in hand
    ends: np.ndarray  # int64: for each such cut, the place of the key before it
    scores: np.ndarray  # [2, cuts]: with missing values on the right, and on the left
    cells: np.ndarray  # [4, width], int64: the sums BEFORE a scan, the MISSING rows', its PART of a total, NOTHING
    groups: np.ndarray  # int64: a cell for each group of categories
    ranked: np.ndarray  # [2, groups], int64: the groups in order, and each one's category
    bar: np.ndarray  # the lowest score that this thread has seen in the node, first in a cache line


class Tree(NamedTuple):
    """A tree that is being grown."""

    index: Index  # type: ignore[assignment]
    params: Params
    constraints: Constraints
    member: Member
    job: np.ndarray  # [1], JOB
    nodes: np.ndarray  # NODE, in the order in which they were made
    open: np.ndarray  # OPEN
    sets: np.ndarray  # int32
    rows: np.ndarray  # int32: each open node's rows lie together, ascending
    sides: np.ndarray  # [2, rows], int32: each chunk's rows of the two sides, from where the chunk begins
    tags: np.ndarray  # [rows], uint8: a node's rows have its tag, unless that is 0. Its larger child inherits it
    stats: np.ndarray  # int64, for nodes with a histogram: each row's PLUS less MINUS, and its WEIGHT
    packed: np.ndarray  # int64: the lanes of the rows of a node without one, in their order
    histograms: np.ndarray  # [slots, cells * width], int64
    free: np.ndarray  # [slots]: those not in use come first
    floors: np.ndarray  # [2, cells]: no cut in a bin, or at its end, scores less; the same for each group of bins
    candidates: np.ndarray  # [threads, features], CANDIDATE, for each of `tried`; the first ones gather all
    tried: np.ndarray  # [features]: those of this rank that the node in hand tries
    swaps: np.ndarray  # [features]
    measures: np.ndarray  # [chunks, 4]: weight, size of the gradients, least and greatest target
    counted: np.ndarray  # [chunks, 8], int64: what a pass found in each chunk
    total: np.ndarray  # [width], int64: of the node in hand
    present: np.ndarray  # [classes]: the lanes of the classes that it has, if there are more than two
    in_set: np.ndarray  # [categories + 1], uint8
    goes_left: np.ndarray  # [rows], bool: for each place in `rows`
    message: np.ndarray  # int64
    # The next are empty unless the table is sparse
    expanded: np.ndarray  # int64: the running sums of the features that are tried
    screened: np.ndarray  # [features]: their floors
    n_screened: np.ndarray  # [pieces]
    runs: np.ndarray  # [2, stored cells + 1], int64: a node's cells as `value << 32 | row`, sorted; and room to sort
    first_run: np.ndarray  # [features]: where each one's begin
    column: np.ndarray  # [rows], int32: the ordinals of the feature that splits a node
    scratch: Scratch


def cell_width(n_classes: int) -> int:
    """Return the lanes of a cell: whole vectors of four."""
    return CLASSES + (0 if n_classes <= 2 else -(-n_classes // 4) * 4)


def count_nodes(params: TreeParams, n_rows: int) -> int:
    """Return the most nodes that a tree can have."""
    return 2 * min(n_rows, 2 ** min(params.max_depth, 31), params.max_leaves or n_rows)


def count_slots(index: Index, params: TreeParams) -> int:
    """Return how many histograms are kept. Depth first, with the smaller child first, few nodes wait for long."""
    if params.n_classes > MOST_HISTOGRAM_CLASSES:
        return 0
    fitting = HISTOGRAM_BYTES // (8 * cell_width(params.n_classes) * int(index.ranks.n_cells[0]))
    return min(params.max_leaves or params.max_depth, MOST_SLOTS, fitting)


def allocate(index: Index, params: TreeParams, member: Member, n_threads: int, n_sets: int) -> Tree:
    """Allocate for the worst case. Pages that a tree never touches cost no memory."""
    n_features, n_rows = index.ranks.n_features, index.ordinals.shape[1]
    layout, width = index.layout, cell_width(params.n_classes)
    n_groups = 1 + int((np.diff(index.bins.first) * index.bins.categorical).max())
    n_cuts, n_chunks = max(TILE, n_groups, int(np.diff(layout.base).max())), -(-n_rows // CHUNK_ROWS)
    n_slots = count_slots(index, params)
    n_waiting = min(params.max_leaves, n_rows) or min(params.max_depth, 32)
    is_sparse, n_cells = len(index.stored.columns) > 0, len(index.stored.divisible) or int(layout.base[-1])
    by_chunks = n_threads > 1 and not is_sparse and has_few_values(index.missing)
    histogram = _aligned(n_threads, by_chunks * int(layout.base[-1] + 2) * width)
    histogram[:] = 0
    own: dict[str, Any] = {
        "tolerance": tolerance(n_rows),
        "sort_cost": SORT_COST,
        "width": width,
        "by_chunks": by_chunks,
        "criterion": int(params.criterion),
        "clips_steps": params.clips_steps,
    }
    constraints = Constraints(
        np.array(params.monotone, np.int64),
        np.cumsum([0, *map(len, params.interactions)]),
        np.fromiter(chain(*params.interactions), np.int64),
        *np.empty((2, n_features if params.interactions else 0), bool),
    )
    scratch = Scratch(
        keys=np.empty((n_threads, 2, n_rows + 1), np.int64),
        histogram=histogram,
        lanes=_aligned(n_threads, 4 * n_rows),
        ordinals=np.empty((n_threads, CHUNK_ROWS), np.int32),
        digits=np.empty((n_threads, 2**DIGIT_BITS), np.int32),
        listed=np.empty((n_threads, n_cuts + 64), np.int32),
        wanted=np.empty((n_threads, n_cuts + 64), bool),
        estimates=np.empty((n_threads, TILE)),
        left=_aligned(n_threads, max(4 * TILE + 4, max(n_groups, n_cuts // GROUP + 2) * width)),
        ends=np.empty((n_threads, TILE + 8), np.int64),
        scores=np.empty((n_threads, 2, n_cuts)),
        cells=np.zeros((n_threads, 4, width + 8), np.int64),
        groups=np.empty((n_threads, n_groups * width), np.int64),
        ranked=np.empty((n_threads, 2, n_groups), np.int64),
        bar=np.empty((n_threads, 8)),
    )
    return Tree(
        index,
        Params._make(map((params._asdict() | own).get, Params._fields)),
        constraints,
        member,
        job=np.zeros(1, JOB),
        nodes=np.empty(count_nodes(params, n_rows), NODE),
        open=np.zeros(WAITING + n_waiting + 2, OPEN),
        sets=np.empty(n_sets, np.int32),
        rows=np.zeros(n_rows + 4 * AHEAD, np.int32),
        sides=np.empty((2, n_rows), np.int32),
        tags=np.empty(n_rows, np.uint8),
        stats=_aligned(1, 2 * n_rows)[0],
        packed=_aligned(1, 4 * n_rows)[0],
        histograms=_aligned(n_slots, n_cells * width),
        free=np.arange(n_slots),
        floors=np.empty((2, layout.base[-1])),
        candidates=np.empty((n_threads, n_features), CANDIDATE),
        tried=np.empty(n_features, np.int64),
        swaps=np.empty(n_features, np.int64),
        measures=np.empty((n_chunks, 4)),
        counted=np.empty((n_chunks, 8), np.int64),
        total=np.empty(width, np.int64),
        present=np.empty(params.n_classes, np.int64),
        in_set=np.zeros(n_groups, np.uint8),
        goes_left=np.empty(n_rows, bool),
        message=np.empty(8 + n_features, np.int64),
        expanded=_aligned(1, is_sparse * bool(n_slots) * int(layout.base[-1]) * width)[0],
        screened=np.empty(is_sparse * n_features),
        n_screened=np.empty(is_sparse * -(-n_features // SCREENED), np.int64),
        runs=np.empty((2, len(index.stored.values) + 1), np.int64),
        first_run=np.empty(is_sparse * n_features, np.int64),
        column=np.empty(is_sparse * n_rows, np.int32),
        scratch=scratch,
    )


def _aligned(n_rows: int, n_columns: int) -> np.ndarray:
    """Return int64s that start on a cache line, so that no vector straddles two."""
    spare = np.empty(n_rows * n_columns + 8, np.int64)
    return spare[-spare.ctypes.data % 64 // 8 :][: n_rows * n_columns].reshape(n_rows, n_columns)
