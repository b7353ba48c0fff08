"""The arrays that the kernels of one search share. All are allocated here, once."""

from typing import NamedTuple

import numpy as np

from torch_boost.data.limits import check_memory
from torch_boost.kernels.cpu.index.bins import BinnedColumns
from torch_boost.kernels.interface import Problem, least_share, tolerance

PREFETCH_ROWS = 32
FROM_FIXED, FROM_LOGS, SCALE, SEARCHED = range(4)  # what a member's weights wait for
TOTAL, MISSING, BEFORE = range(3)  # rows of `Scratch.classes`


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

    marks: np.ndarray  # [members, rows / 64], uint64: the smaller side
    marked_side: np.ndarray  # [members]
    log_factors: np.ndarray  # [members, 2, classes]: for the rows that are not marked, and those that are
    factors: np.ndarray  # the same, exponentiated
    every_row: np.ndarray  # [members], bool: whether rows that are not marked change too
    chunk_rows: int  # a multiple of 64
    heaviest: np.ndarray  # [members, chunks]: no row of the chunk has a higher level
    counts: np.ndarray  # [members, chunks]: the entries of each chunk, which begin where its rows do
    entries: np.ndarray  # [members, 2 * rows], int64: `label << 32 | row`, then the difference in fixed point


class Sums(NamedTuple):
    """What is known of each member."""

    criterion: int
    tolerance: float
    least_share: float
    allowed: np.ndarray  # [members, features], bool
    by_bin: np.ndarray  # [members, classes, bins], int64
    by_member: np.ndarray  # the same memory, as [members, classes * bins]
    total: np.ndarray  # [members, classes], int64
    block_total: np.ndarray  # [members, blocks, classes]: the same, which each block of a sparse table keeps
    floor: np.ndarray  # [members, bins]: no cut in the bin, or at its end, scores less
    lowest_floor: np.ndarray  # [members, features]
    reached: np.ndarray  # [members, features]: a score that some split is known to reach, or infinity
    unsplit: np.ndarray  # [members]: the constant stump's score
    cutoff: np.ndarray  # [members]: only a score of at most this can win or tie
    lowest: np.ndarray  # [members, features]: the feature's best score, if that is within the cutoff
    best_of_ranks: np.ndarray  # [members]: what `Problem.allreduce_best` returned, or infinity


class SplitArrays(NamedTuple):
    """The result, laid out as in `SplitInfo`."""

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
    bins: BinnedColumns
    weights: RowWeights
    changes: Changes
    sums: Sums
    found: SplitArrays
    scratch: Scratch


def allocate(bins: BinnedColumns, problem: Problem, n_members: int, n_threads: int) -> SearchState:
    """Allocate for the searches of `n_members` members."""
    n_features = len(bins.categorical)
    n_rows = bins.n_rows
    n_classes = problem.n_classes
    n_bins = len(bins.start)
    bin_counts = np.diff(bins.first)
    n_cuts = 1 + max(bin_counts.max(), np.diff(bins.start)[bins.divisible[:-1]].max(initial=0))
    needed = 27 * n_members * (n_rows + n_features) + 8 * (
        n_members * (n_classes + 1) * n_bins + n_threads * n_classes * n_cuts
    )
    check_memory(f"Searching {n_rows:,} x {n_features:,} values in {n_classes:,} classes", needed)

    chunk_rows = 64 * -(-n_rows // (64 * max(1, 2 * n_threads // n_members)))
    by_side = (n_members, 2, n_classes)
    by_chunk = (n_members, -(-n_rows // chunk_rows))
    weights = RowWeights(
        level=np.empty((n_members, n_rows)),
        labels=np.empty((n_members, n_rows), np.uint16),
        log_scale=np.zeros((n_members, n_classes)),
        scale=np.empty((n_members, n_classes)),
        task=np.empty(n_members, np.int64),
        log_factors=np.empty(by_side),
    )
    changes = Changes(
        marks=np.empty((n_members, -(-n_rows // 64)), np.uint64),
        log_factors=np.empty(by_side),
        factors=np.empty(by_side),
        marked_side=np.empty(n_members, np.int64),
        every_row=np.empty(n_members, bool),
        chunk_rows=chunk_rows,
        heaviest=np.empty(by_chunk),
        counts=np.empty(by_chunk, np.int64),
        entries=np.empty((n_members, 2 * (n_rows + PREFETCH_ROWS)), np.int64),
    )
    by_bin = np.empty((n_members, n_classes, n_bins), np.int64)
    sums = Sums(
        criterion=int(problem.criterion),
        tolerance=tolerance(n_rows),
        least_share=float(least_share(problem, n_rows)),
        allowed=np.ones((n_members, n_features), bool) if problem.allowed is None else problem.allowed.numpy().copy(),
        by_bin=by_bin,
        by_member=by_bin.reshape(n_members, -1),
        total=np.empty((n_members, n_classes), np.int64),
        block_total=np.empty((n_members, len(bins.blocks) - 1, n_classes + 16), np.int64),  # lines apart
        floor=np.empty((n_members, n_bins)),
        lowest_floor=np.empty((n_members, n_features)),
        reached=np.full((n_members, n_features), np.inf),
        unsplit=np.empty(n_members),
        cutoff=np.empty(n_members),
        lowest=np.empty((n_members, n_features)),
        best_of_ranks=np.full(n_members, np.inf),
    )
    found = SplitArrays(
        where=np.empty((n_members, 5), np.int64),
        left_categories=np.empty((n_members, bin_counts[bins.categorical].max(initial=1) - 1), bool),
        class_weights=np.empty((n_members, 2, n_classes)),
        side_sums=np.empty((n_members, 2, n_classes), np.int64),
    )
    scratch = Scratch(
        left=np.empty((n_threads, n_classes, n_cuts), np.int64),
        classes=np.empty((n_threads, 3, n_classes), np.int64),
        scores=np.empty((n_threads, 3, n_cuts)),
        ranked=np.empty((n_threads, n_cuts), np.int64),
    )
    return SearchState(bins, weights, changes, sums, found, scratch)
