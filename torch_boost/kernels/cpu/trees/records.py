"""The engine's constants, and the records of plain numbers that it passes around."""

from typing import Annotated

import numpy as np

from torch_boost.kernels import trees
from torch_boost.kernels.cpu.runtime.structs import Record
from torch_boost.kernels.cpu.runtime.vectors import Lanes

# A *cell* holds the sums of some rows' four integer lanes. The first two depend on the criterion:
GRADIENT = trees.GRADIENT
SIZE = trees.SIZE  # shifted right by `Scale.size_shift`
FIRST_CLASS = 0  # with two classes, their weights
SECOND_CLASS = 1
CLASS_LANE = 0  # with more classes, a cell has a lane for each from `CLASSES` on, and a row names its own here
WEIGHT = trees.WEIGHT
COUNT = trees.COUNT
CLASSES = 4

MISSING = 0  # as a code or an ordinal. Values are numbered from 1, in ascending order
CHUNK_ROWS = 2**12  # a thread's unit of work. Floats are summed chunk by chunk, so threads do not change the result
TILE = 256  # cuts that are scored at a time
LOOKAHEAD = 32  # rows that are prefetched
TEMPORARY_TAG = 255  # for the node in hand, while it is searched. Lower ones are permanent
ROW_MASK = 2**32 - 1  # of a *key*, which is `ordinal << 32 | row`, or has an index into a list of rows there


class Node(Record):
    """A node of the tree. Its rows are `Tree.rows[first:last]`."""

    first: int
    last: int
    first_absent: int  # likewise for the rows of count 0 that reach it, where those are routed
    last_absent: int
    parent: int
    child: int  # the left one, or 0 in a leaf
    feature: int
    low: int  # the rows on either side of the threshold, or -1. In a binned table, their bins
    high: int
    missing_left: int
    set_start: int  # in `Tree.sets`
    set_size: int
    value: float
    weight: float


class Scale(Record):
    """How rows become lanes, and lanes become scores. A node inherits its parent's, unless it is too light for that."""

    node: int  # for which it was chosen
    gradient_factor: float  # from a gradient to its lane
    weight_factor: float
    gradient_unit: float  # and back
    weight_unit: float
    min_row_weight: int  # as a lane
    gain_scale: float  # makes a gain comparable with those of other nodes
    min_gain: float

    # A side's curvature is `weight lane * curvature_unit + l2`.
    curvature_unit: float
    l2: float
    l1: float
    step_unit: float  # from `-gradient lane / curvature` to a Newton step
    group_cost: float

    # For Newton trees
    count_bits: int  # of a packed cell
    size_shift: int
    min_mean_weight: float  # a node whose mean lanes are smaller needs a scale of its own
    min_mean_size: float

    # For squared error: a target is `low + 2 * half_range * fraction`, and its gradient is `fraction - centre`.
    low: float
    half_range: float
    centre: float


class OpenNode(Record):
    """A node that may yet be split."""

    number: int  # in `Tree.nodes`
    first: int  # as there
    last: int
    depth: int
    key: int  # for its random draws
    slot: int  # of its histogram, or -1
    level: int  # how coarse its histogram's bins are
    tag: int  # that its rows have in `Tree.tags`, or 0
    total: Lanes
    gradient: float  # the sum of its rows', as is the next
    weight: float
    scale: Scale
    lower_bound: float  # of its value
    upper_bound: float

    # What a search needs
    half_range: float  # of its targets, for squared error
    score: float  # as a leaf
    slack: float  # within which scores tie
    min_side_weight: int

    # Its best split
    best_score: float  # even if that gains too little; infinity without any
    turn: int  # when its feature was drawn
    gain: float
    last_left: int  # the highest ordinal that goes left
    left: Lanes


class Candidate(Record):
    """The best split by one feature."""

    feature: int  # by its number on this rank
    direction: int  # of its monotone constraint
    score: float
    earlier: float  # no cut before this one scores less
    bound: float  # no cut at all scores less
    last_left: int  # an ordinal; for categories, how many groups go left
    missing_left: int  # -1 if the node has no missing values
    left: Lanes
    n_groups: int  # of categories


class Measure(Record):
    """What some rows' floats add up to. Each criterion fills in what it needs."""

    weight: float
    min_row_weight: float
    max_row_weight: float
    y: float  # the sum of the gradients, or of the weighted targets
    size: float  # the sum of the gradients' absolute values
    max_row_size: float  # the greatest of those
    min_target: float
    max_target: float


class Chunk(Record):
    """What a partition found in one chunk of rows."""

    n_left: int
    left_start: int  # where its rows of each side go in `Tree.rows`
    right_start: int
    low: int  # the keys of its rows on either side of the threshold
    high: int
    count: int  # of its rows, when the root is listed


class Division(Record):
    """The partition in progress, of `Tree.rows[first:last]`."""

    first: int
    last: int
    feature: int
    last_left: int
    missing_left: int
    finds_neighbours: bool  # of the threshold
    tagged_side: int  # 0 or 1 if that side's rows get `tag`, or else -1
    tag: int


class Summation(Record):
    """The histogram in progress, of `Tree.rows[first:last]`."""

    first: int
    last: int
    slot: int
    level: int  # at which the rows are added
    final_level: int
    parent_slot: int  # from which it is subtracted, which leaves the sibling's at `level`; or -1
    parent_level: int
    by_columns: bool
    n_slices: int  # into which each block's features are cut
    n_parts: int  # into which the rows are cut


class Piece(Record):
    """One thread's work on a histogram: some features of one block, for `Tree.rows[first:last]`."""

    block: int
    first_feature: int
    last_feature: int
    first: int
    last: int


class CellRange(Record):
    """Where a column lies in a sparse histogram."""

    first: int
    last: int
    zero: int  # the cell before which its zeros belong
    is_plain: bool  # whether it is numeric and has no missing value


Nodes = Annotated[np.ndarray, Node]
OpenNodes = Annotated[np.ndarray, OpenNode]
Candidates = Annotated[np.ndarray, Candidate]
Measures = Annotated[np.ndarray, Measure]
Chunks = Annotated[np.ndarray, Chunk]
CellRanges = Annotated[np.ndarray, CellRange]
