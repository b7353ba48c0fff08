"""The arrays that the kernels of one search share. All are allocated here, once."""

import math
from typing import NamedTuple

import numpy as np

from torch_boost.data.limits import check_memory
from torch_boost.kernels.cpu.index.bins import BinnedColumns
from torch_boost.kernels.interface import Problem, min_side_fraction, tolerance

PREFETCH_ROWS = 32
WORD_ROWS = 64  # in one word of `Changes.marks`
_PADDING = 16  # int64s that keep two threads' sums on different cache lines

# A member's task: what must happen to its weights before it is searched.
FROM_FIXED = 0  # its levels hold fixed-point weights, which have not been summed
FROM_LOGS = 1  # its levels hold logarithms
SCALE = 2  # they are to be multiplied by `RowWeights.log_factors`
SEARCHED = 3  # nothing: its split is up to date

TOTAL, MISSING, BEFORE = range(3)  # rows of `Scratch.classes`


class Rules(NamedTuple):
    """The `Problem`, in the types that a kernel takes."""

    criterion: int
    tolerance: float  # the fraction of a member's weight within which scores tie
    min_fraction: float  # of the weight, on each side of a split
    allowed: np.ndarray  # [members, features], bool


class RowWeights(NamedTuple):
    """A row's true weight is its level times `exp(log_scale)` of its class.

    A level of 1 or more is a fixed-point weight. A negative level is the logarithm of one below 1, so that a
    negligible row keeps its true weight, and can come back. Minus infinity is a row of weight zero.
    """

    level: np.ndarray  # [members, rows], float64
    labels: np.ndarray  # [members, rows], uint16
    log_scale: np.ndarray  # [members, classes]
    scale: np.ndarray  # [members, classes]: exp(log_scale), up to a factor that brings the total near 1
    task: np.ndarray  # [members]
    log_factors: np.ndarray  # [members, 2, classes]: what the caller asked for, by side


class Changes(NamedTuple):
    """The rows whose fixed-point weights change in this round, listed chunk by chunk."""

    marks: np.ndarray  # [members, words], uint64: a bit for each row, which is set on the smaller side
    marked_side: np.ndarray  # [members]: 0 for the left, 1 for the right
    log_factors: np.ndarray  # [members, 2, classes]: for the rows that are not marked, and those that are
    factors: np.ndarray  # the same, exponentiated
    every_row: np.ndarray  # [members], bool: whether rows that are not marked change too
    chunk_rows: int  # a multiple of `WORD_ROWS`
    max_level: np.ndarray  # [members, chunks]: no row of the chunk has a higher level
    counts: np.ndarray  # [members, chunks]: the entries of each chunk, which begin where its rows do
    entries: np.ndarray  # [members, 2 * rows], int64: `label << 32 | row`, then the difference in fixed point


class Sums(NamedTuple):
    """Each member's fixed-point weight of each class, as int64."""

    by_bin: np.ndarray  # [members, classes, bins]
    flat: np.ndarray  # the same memory, as [members, classes * bins]
    total: np.ndarray  # [members, classes]
    block_total: np.ndarray  # [members, blocks, classes]: the same, of which each block of a sparse table has a copy


class Bounds(NamedTuple):
    """What is known so far of each member's scores. Lower is better."""

    by_bin: np.ndarray  # [members, bins]: no cut in the bin, or at its end, scores less
    by_feature: np.ndarray  # [members, features]: no split on the feature scores less
    reached: np.ndarray  # [members, features]: a score that some split is known to reach, or infinity
    unsplit: np.ndarray  # [members]: the constant stump's score
    cutoff: np.ndarray  # [members]: only a score of at most this can win or tie
    best: np.ndarray  # [members, features]: the feature's best score, if that is within the cutoff
    best_of_ranks: np.ndarray  # [members]: what `Problem.allreduce_best` returned, or infinity


class SplitArrays(NamedTuple):
    """The result. The first three are laid out as in `SplitInfo`."""

    where: np.ndarray
    left_categories: np.ndarray
    class_weights: np.ndarray
    side_sums: np.ndarray  # [members, 2, classes], int64


class Scratch(NamedTuple):
    """Working space. Every array has the thread as its first axis."""

    left: np.ndarray  # [classes, cuts], int64: the sums left of each cut in hand
    classes: np.ndarray  # [3, classes], int64
    scores: np.ndarray  # [3, cuts]
    ranked: np.ndarray  # [cuts], int64


class SearchState(NamedTuple):
    """Everything that a search reads and writes."""

    bins: BinnedColumns
    rules: Rules
    weights: RowWeights
    changes: Changes
    sums: Sums
    bounds: Bounds
    splits: SplitArrays
    scratch: Scratch


class _Sizes(NamedTuple):
    members: int
    rows: int
    features: int
    classes: int
    bins: int
    blocks: int
    categories: int  # of the feature that has the most
    cuts: int  # that are scored at once: the edges of a feature's bins, or the rows of a bin
    threads: int


def allocate(bins: BinnedColumns, problem: Problem, n_members: int, n_threads: int) -> SearchState:
    """Allocate for the searches of `n_members` members."""
    bins_per_feature = np.diff(bins.first)
    longest_scan = np.diff(bins.start)[bins.divisible[:-1]].max(initial=0)
    sizes = _Sizes(
        members=n_members,
        rows=bins.n_rows,
        features=len(bins.categorical),
        classes=problem.n_classes,
        bins=len(bins.start),
        blocks=len(bins.blocks) - 1,
        categories=bins_per_feature[bins.categorical].max(initial=1) - 1,
        cuts=1 + max(bins_per_feature.max(), longest_scan),
        threads=n_threads,
    )
    check_memory(f"Searching {sizes.rows:,} x {sizes.features:,} values in {sizes.classes:,} classes", _n_bytes(sizes))
    return SearchState(
        bins=bins,
        rules=_rules(problem, sizes),
        weights=_row_weights(sizes),
        changes=_changes(sizes),
        sums=_sums(sizes),
        bounds=_bounds(sizes),
        splits=_split_arrays(sizes),
        scratch=_scratch(sizes),
    )


def _n_bytes(sizes: _Sizes) -> int:
    """Return about how much memory the large arrays take."""
    by_row_and_feature = 27 * sizes.members * (sizes.rows + sizes.features)
    by_bin = 8 * sizes.members * (sizes.classes + 1) * sizes.bins
    scratch = 8 * sizes.threads * sizes.classes * sizes.cuts
    return by_row_and_feature + by_bin + scratch


def _rules(problem: Problem, sizes: _Sizes) -> Rules:
    if problem.allowed is None:
        allowed = np.ones((sizes.members, sizes.features), bool)
    else:
        allowed = problem.allowed.numpy().copy()
    return Rules(
        criterion=int(problem.criterion),
        tolerance=tolerance(sizes.rows),
        min_fraction=float(min_side_fraction(problem, sizes.rows)),
        allowed=allowed,
    )


def _row_weights(sizes: _Sizes) -> RowWeights:
    return RowWeights(
        level=np.empty((sizes.members, sizes.rows)),
        labels=np.empty((sizes.members, sizes.rows), np.uint16),
        log_scale=np.zeros((sizes.members, sizes.classes)),
        scale=np.empty((sizes.members, sizes.classes)),
        task=np.empty(sizes.members, np.int64),
        log_factors=np.empty((sizes.members, 2, sizes.classes)),
    )


def _changes(sizes: _Sizes) -> Changes:
    n_words = math.ceil(sizes.rows / WORD_ROWS)
    wanted_chunks = max(1, 2 * sizes.threads // sizes.members)
    chunk_rows = WORD_ROWS * math.ceil(n_words / wanted_chunks)
    n_chunks = math.ceil(sizes.rows / chunk_rows)
    return Changes(
        marks=np.empty((sizes.members, n_words), np.uint64),
        marked_side=np.empty(sizes.members, np.int64),
        log_factors=np.empty((sizes.members, 2, sizes.classes)),
        factors=np.empty((sizes.members, 2, sizes.classes)),
        every_row=np.empty(sizes.members, bool),
        chunk_rows=chunk_rows,
        max_level=np.empty((sizes.members, n_chunks)),
        counts=np.empty((sizes.members, n_chunks), np.int64),
        entries=np.empty((sizes.members, 2 * (sizes.rows + PREFETCH_ROWS)), np.int64),
    )


def _sums(sizes: _Sizes) -> Sums:
    by_bin = np.empty((sizes.members, sizes.classes, sizes.bins), np.int64)
    return Sums(
        by_bin=by_bin,
        flat=by_bin.reshape(sizes.members, -1),
        total=np.empty((sizes.members, sizes.classes), np.int64),
        block_total=np.empty((sizes.members, sizes.blocks, sizes.classes + _PADDING), np.int64),
    )


def _bounds(sizes: _Sizes) -> Bounds:
    return Bounds(
        by_bin=np.empty((sizes.members, sizes.bins)),
        by_feature=np.empty((sizes.members, sizes.features)),
        reached=np.full((sizes.members, sizes.features), np.inf),
        unsplit=np.empty(sizes.members),
        cutoff=np.empty(sizes.members),
        best=np.empty((sizes.members, sizes.features)),
        best_of_ranks=np.full(sizes.members, np.inf),
    )


def _split_arrays(sizes: _Sizes) -> SplitArrays:
    return SplitArrays(
        where=np.empty((sizes.members, 5), np.int64),
        left_categories=np.empty((sizes.members, sizes.categories), bool),
        class_weights=np.empty((sizes.members, 2, sizes.classes)),
        side_sums=np.empty((sizes.members, 2, sizes.classes), np.int64),
    )


def _scratch(sizes: _Sizes) -> Scratch:
    return Scratch(
        left=np.empty((sizes.threads, sizes.classes, sizes.cuts), np.int64),
        classes=np.empty((sizes.threads, 3, sizes.classes), np.int64),
        scores=np.empty((sizes.threads, 3, sizes.cuts)),
        ranked=np.empty((sizes.threads, sizes.cuts), np.int64),
    )
