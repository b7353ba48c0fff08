"""Applying a round's factors: mark the rows that change, list their changes, and add those to the bins' sums.

These loops take most of a round's time. Their indices are unsigned, which spares Numba's check for negative ones.
"""

import numpy as np

from torch_boost.data.sorted import ROW_BITS
from torch_boost.kernels.cpu.index.bins import BLOCK_WIDTH, BinnedColumns, column_of, zero_bin_of
from torch_boost.kernels.cpu.runtime.instructions import lowest_bit, offset, prefetch, prefetch_to_write
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.runtime.spans import LINE_INT32S
from torch_boost.kernels.cpu.stumps.state import FROM_FIXED, PREFETCH_ROWS, SCALE, WORD_ROWS, Changes, RowWeights, Sums
from torch_boost.kernels.cpu.stumps.weights import level_of, log_of, to_fixed
from torch_boost.kernels.interface import CUT, FEATURE, MISSING_LEFT

_LEFT, _RIGHT = range(2)
_LABEL_SHIFT = 32  # in an entry of `Changes.entries`
_ENTRIES_AHEAD = 128
_WORDS_AHEAD = 8
_ONE = np.uint64(1)


@kernel
def mark_smaller_side(bins: BinnedColumns, where: np.ndarray, left_categories: np.ndarray, marks: np.ndarray) -> int:
    """Set the bits of the rows on the side with fewer rows, or without a sparse column's zeros. Return that side."""
    for word in range(len(marks)):
        marks[word] = 0
    feature = where[FEATURE]
    if feature < 0:
        return _LEFT

    order = column_of(bins, feature)
    starts = bins.start[bins.first[feature] : bins.first[feature + 1]]
    n_present = starts[len(starts) - 1]
    is_categorical = bins.categorical[feature]
    zero_bin = zero_bin_of(bins, feature)
    if zero_bin < 0:
        mark_left = 2 * _count_left(where, left_categories, is_categorical, starts, len(order)) <= len(order)
    elif is_categorical:
        mark_left = not left_categories[zero_bin - bins.first[feature]]
    else:
        mark_left = bins.start[zero_bin] >= where[CUT]

    if is_categorical:
        for category in range(len(starts) - 1):
            if left_categories[category] == mark_left:
                _mark(order, starts[category], starts[category + 1], marks)
    elif mark_left:
        _mark(order, 0, where[CUT], marks)
    else:
        _mark(order, where[CUT], n_present, marks)

    missing_left = where[MISSING_LEFT] == 1
    if missing_left == mark_left:
        _mark(order, n_present, len(order), marks)
    return _LEFT if mark_left else _RIGHT


@inline
def _count_left(
    where: np.ndarray, left_categories: np.ndarray, is_categorical: bool, starts: np.ndarray, n_entries: int
) -> int:
    """Return how many of a column's entries a split sends left, given the `starts` of its bins."""
    n_left = where[CUT]
    if where[MISSING_LEFT]:
        n_left += n_entries - starts[len(starts) - 1]
    if is_categorical:
        for category in range(len(starts) - 1):
            if left_categories[category]:
                n_left += starts[category + 1] - starts[category]
    return n_left


@kernel
def _mark(order: np.ndarray, first: int, last: int, marks: np.ndarray) -> None:
    for index in range(np.uint64(first), np.uint64(last)):
        row = np.uint64(order[index] & ROW_BITS)
        word = row >> np.uint64(6)
        bit = row & np.uint64(WORD_ROWS - 1)
        marks[word] |= _ONE << bit


@kernel
def list_changes(weights: RowWeights, changes: Changes, member: int, chunk: int) -> None:
    """Update the levels of one chunk of rows, and list their changes in fixed point in row order."""
    level = weights.level[member]
    labels = weights.labels[member]
    first = chunk * changes.chunk_rows
    last = min(first + changes.chunk_rows, len(level))

    if weights.task[member] == FROM_FIXED:
        for row in range(np.uint64(first), np.uint64(last)):
            level[row] = level[row] if level[row] > 0.0 else -np.inf
    if weights.task[member] == SCALE:
        count, max_level = _scale_rows(level, labels, first, last, changes, member)
        max_level = max(max_level, changes.max_level[member, chunk])
    else:
        count, max_level = _list_weights(level, labels, first, last, changes.entries[member, 2 * first :])
    changes.counts[member, chunk] = count
    changes.max_level[member, chunk] = max_level


@inline
def _list_weights(
    level: np.ndarray, labels: np.ndarray, first: int, last: int, entries: np.ndarray
) -> tuple[int, float]:
    """List the whole weight of each row that has any. Return the number of entries and the highest level."""
    count = 0
    max_level = 1.0
    for row in range(np.uint64(first), np.uint64(last)):
        index = np.uint64(2 * count)
        entries[index] = np.int64(row) | (labels[row] << _LABEL_SHIFT)
        entries[index + _ONE] = to_fixed(level[row])
        count += level[row] > -np.inf  # branchless: the next row overwrites the entry of one without weight
        max_level = max(max_level, level[row])
    return count, max_level


@inline
def _scale_rows(
    level: np.ndarray, labels: np.ndarray, first: int, last: int, changes: Changes, member: int
) -> tuple[int, float]:
    """Multiply rows by their factors, and list the differences. Return their number and the highest new level."""
    marks = changes.marks[member]
    factors = changes.factors[member]
    log_factors = changes.log_factors[member]
    every_row = changes.every_row[member]
    entries = changes.entries[member, 2 * first :]
    count = 0
    max_level = 1.0
    for word in range(first // WORD_ROWS, (last + WORD_ROWS - 1) // WORD_ROWS):
        first_row = WORD_ROWS * word
        marked = marks[word]
        marked_ahead = marks[min(word + _WORDS_AHEAD, len(marks) - 1)]
        waiting = _low_bits(last - first_row) if every_row else marked
        while waiting:
            bit = np.uint64(lowest_bit(waiting))
            waiting &= waiting - _ONE
            row = np.uint64(first_row) + bit
            is_marked = (marked >> bit) & _ONE
            prefetch_to_write(level, first_row + _WORDS_AHEAD * WORD_ROWS + lowest_bit(marked_ahead))
            marked_ahead &= marked_ahead - _ONE

            label = labels[row]
            old = level[row]
            factor = factors[is_marked, label]
            new = old * factor
            if factor == 1.0:
                continue
            if min(old, new) >= 1.0 and new < np.inf:  # the usual case: neither level is a logarithm
                change = np.int64(new + 0.5) - np.int64(old + 0.5)
            else:
                new = level_of(log_of(old) + log_factors[is_marked, label])
                change = np.int64(to_fixed(new) - to_fixed(old))
                if change == 0:
                    level[row] = new
                    continue

            # The other threads have read these lines, and taking them back is slow unless it is begun early.
            prefetch_to_write(entries, 2 * (count + _ENTRIES_AHEAD))
            index = np.uint64(2 * count)
            level[row] = new
            entries[index] = np.int64(row) | (label << _LABEL_SHIFT)
            entries[index + _ONE] = change
            count += 1
            max_level = max(max_level, new)
    return count, max_level


@inline
def _low_bits(n_bits: int) -> np.uint64:
    """Return a word whose lowest `n_bits` are set, or all its bits if it has no more."""
    return ~np.uint64(0) >> np.uint64(max(0, WORD_ROWS - n_bits))


@inline
def clear_block(bins: BinnedColumns, sums: Sums, member: int, block: int) -> None:
    """Set a member's sums of one block of features to zero."""
    first_bin = np.uint64(bins.first[bins.blocks[block]])
    last_bin = np.uint64(bins.first[bins.blocks[block + 1]])
    for k in range(sums.by_bin.shape[1]):
        sums.block_total[member, block, k] = 0
        class_sums = sums.by_bin[member, k]
        for bin in range(first_bin, last_bin):
            class_sums[bin] = 0


@kernel
def add_changes(bins: BinnedColumns, changes: Changes, sums: np.ndarray, member: int, block: int) -> None:
    """Add a member's listed changes to its `sums` [classes * bins] of one block of a dense table's features."""
    n_bins = len(bins.start)
    first_feature = bins.blocks[block]
    width = bins.blocks[block + 1] - first_feature
    codes = bins.codes[first_feature * bins.n_rows :]
    block_sums = sums[bins.first[first_feature] :]
    for chunk in range(changes.counts.shape[1]):
        entries = changes.entries[member, 2 * chunk * changes.chunk_rows :]
        count = changes.counts[member, chunk]
        # The usual widths are spelled out, so that the innermost loop is unrolled.
        if width == BLOCK_WIDTH:
            _add_entries(codes, BLOCK_WIDTH, entries, count, block_sums, n_bins)
        elif width == 7:
            _add_entries(codes, 7, entries, count, block_sums, n_bins)
        elif width == 4:
            _add_entries(codes, 4, entries, count, block_sums, n_bins)
        else:
            _add_entries(codes, width, entries, count, block_sums, n_bins)


@inline
def _add_entries(codes: np.ndarray, width: int, entries: np.ndarray, count: int, sums: np.ndarray, n_bins: int) -> None:
    for entry in range(count):
        prefetch(entries, 2 * (entry + 4 * PREFETCH_ROWS))
        row_ahead = entries[np.uint64(2 * (entry + PREFETCH_ROWS))] & ROW_BITS
        prefetch(codes, row_ahead * width)

        key = entries[np.uint64(2 * entry)]
        change = entries[np.uint64(2 * entry + 1)]
        row_codes = offset(codes, (key & ROW_BITS) * width)
        class_sums = offset(sums, (key >> _LABEL_SHIFT) * n_bins)
        for column in range(width):
            class_sums[row_codes[column]] += change


@kernel
def add_stored_changes(bins: BinnedColumns, changes: Changes, sums: Sums, member: int, block: int) -> None:
    """Add a member's listed changes to its sums of one block of a sparse table's features, and to the block's total."""
    starts = bins.by_row.starts[block]
    codes = bins.by_row.labels
    total = sums.block_total[member, block]
    for chunk in range(changes.counts.shape[1]):
        entries = changes.entries[member, 2 * chunk * changes.chunk_rows :]
        count = changes.counts[member, chunk]
        for entry in range(count):
            # A row's codes can be fetched only once its start has arrived, so that is fetched twice as far ahead.
            row_ahead = entries[2 * min(entry + 4, count - 1)] & ROW_BITS
            prefetch(starts, entries[2 * (entry + 8)] & ROW_BITS)
            for line in range(starts[row_ahead], starts[row_ahead + 1], LINE_INT32S):
                prefetch(codes, line)

            row = entries[2 * entry] & ROW_BITS
            label = entries[2 * entry] >> _LABEL_SHIFT
            change = entries[2 * entry + 1]
            class_sums = offset(sums.flat[member], label * len(bins.start))
            for cell in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                class_sums[np.uint64(codes[cell])] += change
            total[label] += change
