"""Changing the weights, and the bin sums with them, by touching as few rows as possible.

The larger side's factors are folded into each class's scale, so that only the smaller side's rows change.

Overflow: a class's fixed-point sum is brought back to `TARGET_SUM` whenever it is expected to leave `MIN_FIXED_SUM`
to `MAX_FIXED_SUM`. Rounding a level loses at most a third of it, so a true total exceeds the expected one by
at most half, plus 1 a row, and stays below 2**63. Sums over classes are only ever taken in floating point.
"""

import math

import numpy as np

from torch_boost.data.sorted import ROW_BITS
from torch_boost.kernels.cpu.index.bins import BLOCK_WIDTH, BinnedColumns, column_of, is_sparse
from torch_boost.kernels.cpu.runtime.instructions import lowest_bit, offset, prefetch, prefetch_to_write
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.stumps.state import (
    FROM_FIXED,
    FROM_LOGS,
    PREFETCH_ROWS,
    SCALE,
    Changes,
    RowWeights,
    SplitArrays,
    Sums,
)
from torch_boost.kernels.interface import CUT, FEATURE, MIN_FIXED_SUM, MISSING_LEFT

TARGET_SUM = 2.0**60
MAX_FIXED_SUM = 2.0**62
_SMALLEST_SCALE = 1e-200  # a class that has rows never weighs 0
_AHEAD = 128  # entries
_ONE = np.uint64(1)


@inline
def to_fixed(level: float) -> int:
    """Return a level in fixed point: at least 1, unless the weight is zero."""
    return np.int64(level + 0.5) if level >= 1.0 else np.int64(level > -np.inf)  # type: ignore[return-value]


@inline
def _level_of(log_fixed: float) -> float:
    return math.exp(log_fixed) if log_fixed >= 0.0 else log_fixed


@inline
def _log_of(level: float) -> float:
    return math.log(level) if level >= 1.0 else level


@kernel
def plan(weights: RowWeights, changes: Changes, found: SplitArrays, member: int) -> None:
    """Decide what a member's marked rows, and its others, are multiplied by."""
    log_scale = weights.log_scale[member]
    scale = weights.scale[member]
    if weights.task[member] == SCALE:
        touched = changes.marked_side[member]
        changes.every_row[member] = False
        for k in range(len(log_scale)):
            kept = found.side_sums[member, 1 - touched, k]
            marked = found.side_sums[member, touched, k]
            base = weights.log_factors[member, 1 - touched if kept else touched, k]
            step = weights.log_factors[member, touched, k] - base if marked else 0.0
            rescale = 0.0
            if kept and marked and not MIN_FIXED_SUM <= kept + marked * math.exp(step) <= MAX_FIXED_SUM:
                log_kept = math.log(kept)
                log_marked = math.log(marked) + step
                log_total = max(log_kept, log_marked) + math.log1p(math.exp(-abs(log_kept - log_marked)))
                rescale = math.log(TARGET_SUM) - log_total
                changes.every_row[member] = True
            log_scale[k] += base - rescale
            for side in range(2):
                changes.log_factors[member, side, k] = rescale + side * step
                changes.factors[member, side, k] = math.exp(rescale + side * step)
    elif weights.task[member] == FROM_LOGS:
        _levels_from_logs(weights.level[member], weights.labels[member], log_scale, scale)

    heaviest = -np.inf
    for k in range(len(scale)):
        heaviest = max(heaviest, log_scale[k])
    for k in range(len(scale)):
        log_scale[k] -= heaviest
        scale[k] = max(math.exp(log_scale[k]), _SMALLEST_SCALE) / TARGET_SUM


@inline
def _levels_from_logs(level: np.ndarray, labels: np.ndarray, log_scale: np.ndarray, total: np.ndarray) -> None:
    for k in range(len(total)):
        log_scale[k] = -np.inf
        total[k] = 0.0
    for row in range(len(level)):
        log_scale[labels[row]] = max(log_scale[labels[row]], level[row])
    for row in range(len(level)):
        if level[row] > -np.inf:
            level[row] -= log_scale[labels[row]]
            total[labels[row]] += math.exp(level[row]) if level[row] else 1.0
    for k in range(len(total)):
        if total[k]:
            total[k] = TARGET_SUM / total[k]
            log_scale[k] -= math.log(total[k])
    for row in range(len(level)):
        if level[row] == 0.0:
            level[row] = total[labels[row]]
        elif level[row] > -np.inf:
            level[row] = _level_of(level[row] + math.log(total[labels[row]]))


@kernel
def restart_if_coarse(weights: RowWeights, total: np.ndarray, member: int) -> bool:
    """Turn the levels back into logarithms if a class's fixed-point sum is too small, and say whether that was so.

    It happens when a huge factor meets levels below 1, whose weight `plan` can only overestimate.
    """
    coarse = False
    for k in range(len(total)):
        coarse |= 0 < total[k] < MIN_FIXED_SUM / 1.01
    if coarse:
        level = weights.level[member]
        for row in range(len(level)):
            level[row] = _log_of(level[row]) + weights.log_scale[member, weights.labels[member, row]]
    return coarse


@kernel
def mark_smaller_side(bins: BinnedColumns, where: np.ndarray, left_categories: np.ndarray, marks: np.ndarray) -> int:
    """Set the bits of the rows on the side with fewer rows, or without a sparse column's zeros. Return that side."""
    for word in range(len(marks)):
        marks[word] = 0
    feature = where[FEATURE]
    if feature < 0:
        return 0
    order = column_of(bins, feature)
    starts = bins.start[bins.first[feature] : bins.first[feature + 1]]
    n_present = starts[len(starts) - 1]
    n_left = where[CUT] + where[MISSING_LEFT] * (len(order) - n_present)
    if bins.categorical[feature]:
        for category in range(len(starts) - 1):
            n_left += left_categories[category] * (starts[category + 1] - starts[category])
    left = 2 * n_left <= len(order)
    zero = bins.zero_bin[feature] if is_sparse(bins) else -1
    if zero >= 0:
        by_set = bins.categorical[feature]
        left = not (left_categories[zero - bins.first[feature]] if by_set else bins.start[zero] < where[CUT])

    if bins.categorical[feature]:
        for category in range(len(starts) - 1):
            if left_categories[category] == left:
                _mark(order, starts[category], starts[category + 1], marks)
    else:
        _mark(order, 0 if left else where[CUT], where[CUT] if left else n_present, marks)
    if (where[MISSING_LEFT] == 1) == left:
        _mark(order, n_present, len(order), marks)
    return 0 if left else 1


@kernel
def _mark(order: np.ndarray, first: int, last: int, marks: np.ndarray) -> None:
    for place in range(np.uint64(first), np.uint64(last)):
        row = np.uint64(order[place] & ROW_BITS)
        marks[row >> np.uint64(6)] |= _ONE << (row & np.uint64(63))


@kernel
def list_changes(weights: RowWeights, changes: Changes, member: int, chunk: int) -> None:
    """Update the levels of one chunk of rows, and list their changes in fixed point in row order."""
    level = weights.level[member]
    labels = weights.labels[member]
    marks = changes.marks[member]
    first = chunk * changes.chunk_rows
    last = min(first + changes.chunk_rows, len(level))
    entries = changes.entries[member, 2 * first :]
    count = 0
    heaviest = changes.heaviest[member, chunk] if weights.task[member] == SCALE else 1.0

    if weights.task[member] == FROM_FIXED:
        for row in range(np.uint64(first), np.uint64(last)):
            level[row] = level[row] if level[row] > 0.0 else -np.inf
    if weights.task[member] == FROM_FIXED or weights.task[member] == FROM_LOGS:
        for row in range(np.uint64(first), np.uint64(last)):
            place = np.uint64(2 * count)
            entries[place] = np.int64(row) | labels[row] << 32
            entries[place + _ONE] = to_fixed(level[row])
            count = count + (level[row] > -np.inf)
            heaviest = max(heaviest, level[row])
    else:
        factors = changes.factors[member]
        log_factors = changes.log_factors[member]
        every_row = changes.every_row[member]
        for word in range(first // 64, (last + 63) // 64):
            marked = marks[word]
            later = marks[min(word + 8, len(marks) - 1)]
            waiting = ~np.uint64(0) >> np.uint64(max(0, 64 * word + 64 - last)) if every_row else marked
            while waiting:
                bit = np.uint64(lowest_bit(waiting))
                waiting &= waiting - _ONE
                at = np.uint64(64 * word) + bit
                side = (marked >> bit) & _ONE
                prefetch_to_write(level, 64 * word + 512 + lowest_bit(later))
                later &= later - _ONE
                label = labels[at]
                old = level[at]
                factor = factors[side, label]
                new = old * factor
                if factor == 1.0:
                    continue
                if min(old, new) >= 1.0 and new < np.inf:
                    change = np.int64(new + 0.5) - np.int64(old + 0.5)
                else:
                    new = _level_of(_log_of(old) + log_factors[side, label])
                    change = np.int64(to_fixed(new) - to_fixed(old))
                    if change == 0:
                        level[at] = new
                        continue
                # The other threads have read these lines, and taking them back is slow unless it is begun early.
                prefetch_to_write(entries, 2 * (count + _AHEAD))
                place = np.uint64(2 * count)
                level[at] = new
                entries[place] = np.int64(at) | label << 32
                entries[place + _ONE] = change
                count = count + 1
                heaviest = max(heaviest, new)
    changes.counts[member, chunk] = count
    changes.heaviest[member, chunk] = heaviest


@kernel
def add_changes(bins: BinnedColumns, changes: Changes, sums: np.ndarray, member: int, block: int) -> None:
    """Add a member's listed changes to its `sums` [classes * bins] of one block of features."""
    n_rows = bins.n_rows
    n_bins = len(bins.start)
    first_feature = bins.blocks[block]
    width = bins.blocks[block + 1] - first_feature
    codes = bins.codes[first_feature * n_rows :]
    sums = sums[bins.first[first_feature] :]
    for chunk in range(changes.counts.shape[1]):
        listed = changes.entries[member, 2 * chunk * changes.chunk_rows :]
        count = changes.counts[member, chunk]
        # The usual widths are spelled out, so that the innermost loop is unrolled.
        if width == BLOCK_WIDTH:
            _add(codes, BLOCK_WIDTH, listed, count, sums, n_bins)
        elif width == 7:
            _add(codes, 7, listed, count, sums, n_bins)
        elif width == 4:
            _add(codes, 4, listed, count, sums, n_bins)
        else:
            _add(codes, width, listed, count, sums, n_bins)


@kernel
def add_stored_changes(bins: BinnedColumns, changes: Changes, sums: Sums, member: int, block: int) -> None:
    """Do the same for a sparse table, and keep the block's totals."""
    starts = bins.by_row.starts[block]
    codes = bins.by_row.labels
    total = sums.block_total[member, block]
    for chunk in range(changes.counts.shape[1]):
        listed = changes.entries[member, 2 * chunk * changes.chunk_rows :]
        count = changes.counts[member, chunk]
        for entry in range(count):
            later = listed[2 * min(entry + 4, count - 1)] & ROW_BITS
            prefetch(starts, listed[2 * (entry + 8)] & ROW_BITS)
            for line in range(starts[later], starts[later + 1], 16):
                prefetch(codes, line)
            row = listed[2 * entry] & ROW_BITS
            label = listed[2 * entry] >> 32
            change = listed[2 * entry + 1]
            class_sums = offset(sums.by_member[member], label * len(bins.start))
            for cell in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                class_sums[np.uint64(codes[cell])] += change
            total[label] += change


@inline
def _add(codes: np.ndarray, width: int, listed: np.ndarray, count: int, sums: np.ndarray, n_bins: int) -> None:
    for entry in range(count):
        prefetch(listed, 2 * (entry + 4 * PREFETCH_ROWS))
        prefetch(codes, (listed[np.uint64(2 * (entry + PREFETCH_ROWS))] & ROW_BITS) * width)
        key = listed[np.uint64(2 * entry)]
        change = listed[np.uint64(2 * entry + 1)]
        row_codes = offset(codes, (key & ROW_BITS) * width)
        class_sums = offset(sums, (key >> 32) * n_bins)
        for column in range(width):
            class_sums[row_codes[column]] += change
