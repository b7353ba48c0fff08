"""What the threads of one tree share: the table's index, the working memory, and the kernels that this fit needs.

`workspace.py` fills these in. A *task* is a kernel that threads run side by side, as `task(tree, item, thread)`.
"""

from collections.abc import Callable

from torch_boost.kernels.cpu.runtime.spans import Bools, Bytes, Floats, Int16s, Int32s, Int64s
from torch_boost.kernels.cpu.runtime.structs import Struct
from torch_boost.kernels.cpu.runtime.team import Board
from torch_boost.kernels.cpu.trees.layouts import BinValues, Codes, SortedIndex, SparseIndex
from torch_boost.kernels.cpu.trees.records import (
    Candidate,
    Candidates,
    Chunks,
    Division,
    Measure,
    Measures,
    Nodes,
    OpenNode,
    OpenNodes,
    Piece,
    Summation,
)

Step = Callable[["Tree"], None]
Task = Callable[["Tree", int, int], None]
ReadRows = Callable[["Tree", Int32s, Int64s], None]


class Index(Struct):
    """One table. A feature's cell 0 sums its missing rows, and cell `i` those and all the rows with codes up to `i`.

    In an exact search a smaller node needs fewer bins, so each *level* joins neighbouring ones.
    """

    n_rows: int
    n_features: int
    row_cells: float  # the mean number that a row has
    is_categorical: Bools
    first_cell: Int64s  # [features + 1]
    n_cells: int  # of a histogram
    n_bins: list[Int32s]  # [levels][features]
    shifts: list[Int32s]  # [levels][features]: how often its bins are halved
    max_rows: Int64s  # [levels]: of a node that the level serves
    level_cells: Int64s  # [levels]: the cells that are used
    codes: Codes  # if it is dense
    bins: BinValues  # if it is dense and binned
    sorted: SortedIndex  # if it is not
    sparse: SparseIndex  # if it is sparse
    load_column: Callable[["Tree", int], None]  # if set, it prepares `read_ordinals` for the rows of `Tree.node`
    read_ordinals: Callable[["Tree", int, Int32s, Int32s], None]  # of a feature, for some rows


class Params(Struct):
    """`TreeParams`, and what follows from them."""

    criterion: int
    n_classes: int
    max_depth: int
    max_leaves: int
    n_drawn: int
    min_weight_fraction: float
    min_weight: float
    l1: float
    l2: float
    min_gain: float
    category_smoothing: float
    min_category_count: int
    tolerance: float
    width: int  # the lanes of a cell
    sort_cost: float  # of a cell of the table, of which only the drawn ones are sorted, in about nanoseconds
    routes_absent: bool  # whether rows of count 0 are sent to their leaves too


class Constraints(Struct):
    """`TreeParams.monotone` and `interactions`, over the features of all ranks. What is not used is empty."""

    directions: Int64s  # [features]
    group_starts: Int64s  # [groups + 1]: each group's first index in `grouped`
    grouped: Int64s
    is_usable: Bools  # [features], for `Tree.node`, as is the next
    is_on_path: Bools
    mark_usable: Step  # if there are groups


class Member(Struct):
    """One member's part of a `Sample`, and then its tree, as in `TreeArrays`."""

    labels: Int16s  # if there are classes
    y: Floats  # if there are none
    weights: Floats
    stride: int  # between two rows in both of those
    counts: Int32s
    count_stride: int  # 0 if all rows have the same
    features: Int64s
    key: int
    min_split: int
    min_leaf: int
    group_cost: float

    n_nodes: int
    n_in_sets: int  # if that exceeds the room in `sets`, the tree was aborted
    where: Int64s
    set_sizes: Int64s
    sets: Int32s
    weight: Floats
    value: Floats
    node_of_row: Int32s


class Draw(Struct):
    """The features that `Tree.node` has drawn, by their numbers among those of all ranks."""

    features: Int64s  # the member's, shuffled in place and put back after each node
    positions: Int32s  # [all features]: each one's index in `features`, or -1
    swaps: Int64s
    first: int  # the latest draw is `features[first:last]`
    last: int
    member: int  # the address of the one whose features these are


class Scratch(Struct):
    """One thread's own memory."""

    best: float  # the lowest score that it has seen in the node
    measured: Measure
    piece: Piece
    cells: Int64s  # to which one block's rows are added. All zeros between histograms
    words: Int64s  # the lanes of the rows that are being added
    offsets: Int32s  # where those rows fall in `cells`
    biases: Int32s  # [features of a block]
    ordinals: Int32s  # [rows]
    keys: Int64s  # [rows + 1], as is the next
    spare_keys: Int64s
    digits: Int32s  # the counts of a radix sort
    rows: Int32s  # that a scan has picked, and their lanes
    lanes: Int64s
    listed: Int32s  # [bins]: those that could win or tie
    is_wanted: Bools  # [bins]: those whose rows are scanned
    left: Int64s  # the sums left of each cut in hand
    ends: Int64s  # for each such cut, the index of the key before it
    scores: list[Floats]  # [missing values right, left][cuts]
    estimates: Floats  # [TILE]
    before: Int64s  # a cell each: the sums before a scan, those of the missing rows, and one to spare
    missing: Int64s
    spare: Int64s
    groups: Int64s  # a cell for each group of categories
    categories: Int64s  # [groups]
    ranking: Int64s  # [groups]


class CriterionKernels(Struct):
    """The kernels of a criterion. All are about `Tree.node`."""

    measure: Task
    prepare: Callable[["Tree", bool], bool]  # given whether it may be split: choose its scale, and say if it still may
    score_node: Callable[["Tree"], bool]  # given its totals: set its slack and score, and say if a split could gain
    read_lanes: ReadRows  # four for each row
    pack: ReadRows  # if set, the same in two words
    score_cuts: Callable[["Tree", Int64s, Int64s, Floats, int], float]
    bound_cuts: Callable[["Tree", Int64s, Int64s, Floats], float]
    score_keys: Callable[["Tree", Scratch, Int64s, Int64s, int, int], float]  # for more than two classes
    summarise_leaf: Task  # if set, it gives a leaf its value from its rows


class Search(Struct):
    """One way to search `Tree.node`."""

    start: Step  # writes `Tree.total`
    try_drawn: Callable[["Tree"], float]  # lists the candidates and returns their lowest score
    try_feature: Task
    scan: Callable[["Tree", Candidate, float, int], None]  # finds the first cut that scores this much, or the best


class Histograms(Struct):
    """The histograms of the open nodes, and the kernels that sum them."""

    slots: list[Int64s]
    free: Int64s  # [slots]: those not in use come first
    n_free: int
    partial: list[Int64s]  # [threads - 1]: the histograms of the later parts of the rows
    costs: Floats  # [levels]: of a histogram and its search, whatever its rows, in about nanoseconds
    summation: Summation
    cell_words: int  # in `Scratch.cells`
    sum: Step
    sum_piece: Task
    add_rows: Callable[["Tree", Scratch], None]
    add_columns: Callable[["Tree", Scratch], None]
    flush: Callable[["Tree", Int64s, Int64s, bool], None]
    finish_feature: Task


class Bounds(Struct):
    """What an exact search of a histogram keeps between its passes."""

    of_bins: Floats  # [cells]: no cut in a bin, or at its end, scores less
    of_groups: Floats  # the same for each group of bins
    cutoff: float  # above which nothing can win or tie
    stage: int


class SparseWork(Struct):
    """Working memory for a sparse table."""

    expanded: Int64s  # the running sums of the features that are tried, laid out as a dense histogram
    expand: Callable[["Tree", int], None]
    screen: Task
    clear_temporary_tag: Step
    n_screened: Int64s  # [pieces]
    by_runs: bool  # whether the node's stored cells were sorted into `runs`
    runs: Int64s  # as `value << 32 | row`
    spare_runs: Int64s
    first_run: Int64s  # [features]
    column: Int32s  # [rows]: the ordinals of the feature that splits a node


class Categories(Struct):
    """The search among sets, if the table has categories."""

    scan_histogram: Callable[["Tree", Candidate, float, int], None]
    scan_keys: Callable[["Tree", Candidate, Int64s, Int64s, float, int], None]
    write_set: Callable[["Tree", Candidate], None]
    in_set: Bytes  # [ordinals]: for the split in hand


class Ranks(Struct):
    """What is kept between two steps, when each rank has some of the table's columns."""

    open: OpenNodes  # every node, by its number
    in_hand: Int64s  # the numbers of the nodes that a step works on
    best_score: float  # of all ranks, while a node is searched again; or else infinity
    goes_left: Bools  # for each index in `Tree.rows`
    divide_chunk: Task


class Branches(Struct):
    """The workspaces in which single threads grow subtrees."""

    workspaces: list["Tree"]  # [threads]
    small: OpenNodes  # the subtrees' roots
    n_small: int
    counters: Int64s  # which the threads raise atomically
    share_out: Step
    grow_subtrees: Task
    grow: Step


class Tree(Struct):
    """A tree that is being grown. It serves member after member."""

    board: Board
    index: Index
    params: Params
    constraints: Constraints
    member: Member
    first_feature: int  # of this rank, among those of all
    n_own_features: int
    is_cancelled: bool  # anyone may set it, to abort the tree

    criterion: CriterionKernels
    by_histogram: Search  # at least one of these two is set
    by_sorting: Search
    histograms: Histograms
    bounds: Bounds
    sparse: SparseWork
    categories: Categories
    ranks: Ranks
    branches: Branches  # if threads may grow subtrees side by side
    is_branch: bool
    list_chunk: Task
    divide_chunk: Task
    merge_chunk: Task
    label_window: Task

    nodes: Nodes  # in the order in which they were made, with gaps after a branch's
    n_nodes: int
    by_level: Int64s  # their numbers, level by level
    sets: Int32s
    n_in_sets: Int64s  # one number, which branches raise atomically
    waiting: OpenNodes  # that have a split
    n_waiting: int
    node: OpenNode  # the one that is being searched or split
    left: OpenNode  # its children
    right: OpenNode
    root: Measure

    rows: Int32s  # each node's lie together, ascending
    sides: Int32s  # for each chunk of `rows`: those that go left, and from its end backwards those that go right
    permutations: Bytes  # as in `partition.py`
    chunks: Chunks
    division: Division
    tags: Bytes  # [rows], in an exact search: a node's rows have its tag, unless that is 0
    n_tags: int

    measures: Measures  # [chunks]
    measured: Measure
    total: Int64s  # the cell of `node`
    zero_cell: Int64s
    node_classes: Int64s  # the lanes of the classes that `node` has, if there are more than two
    n_node_classes: int
    lanes: Int64s  # of the rows of `node`, if it is searched by sorting
    draw: Draw
    candidates: list[Candidates]  # [threads][features]: the first list gathers all
    n_candidates: int
    scratch: list[Scratch]
