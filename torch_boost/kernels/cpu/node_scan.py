"""Scoring every split of one node by one feature, given its rows in sorted order."""

from typing import NamedTuple

import numpy as np

from torch_boost.kernels.cpu.jit import inline, kernel
from torch_boost.kernels.cpu.node_sort import PLACE_BITS
from torch_boost.kernels.cpu.scores import NodeTotals, drop_light_sides, first_set, least, score_cuts

TILE = 256  # cuts that are scored at a time


class Rows(NamedTuple):
    """A node's rows, by their place in it, and the room to scan them."""

    parts: np.ndarray  # [rows, 2], int64: the units of the two classes; with more, the units and the class
    counts: np.ndarray  # [rows], int32
    before: np.ndarray  # [classes], int64: after a scan that found its split, the present units on the left
    left: np.ndarray  # [classes, cuts], int64
    scores: np.ndarray  # [2, cuts]
    ends: np.ndarray  # [cuts], int64: the rows left of each cut; or the categories in the order tried
    groups: np.ndarray  # [classes + 2, categories], int64: each present category's units, count and rank


@inline
def _add(parts: np.ndarray, key: int, units: np.ndarray) -> None:
    place = np.uint64(key & PLACE_BITS)
    if len(units) == 2:
        units[0] += parts[place, 0]
        units[1] += parts[place, 1]
    else:
        units[np.uint64(parts[place, 1])] += parts[place, 0]


@kernel
def first_threshold(
    node: NodeTotals, rows: Rows, keys: np.ndarray, missing_rank: int, limits: tuple[int, int], enough: float
) -> tuple[float, int, int]:
    """Try the cuts in order until one scores `enough` or less. `limits` are the node's count and a leaf's least.

    Return the lowest score seen, the rows left of that first cut or 0, and whether it sends missing values left.
    """
    parts, before, left, scores, ends = rows.parts, rows.before, rows.left, rows.scores, rows.ends
    count, min_leaf = limits
    for k in range(len(before)):
        before[k] = node.missing[k] = 0
    n_present, missing_count = len(keys) - 1, 0
    while keys[n_present - 1] >> 32 == missing_rank:
        n_present -= 1
        _add(parts, keys[n_present], node.missing)
        missing_count += rows.counts[keys[n_present] & PLACE_BITS]
    n_placements = 2 if missing_count else 1

    lowest, counted, left_count = np.inf, 0, 0
    for first in range(0, n_present, TILE):
        n_cuts = _fill(parts, keys[first : min(first + TILE, n_present) + 1], first, before, left, ends)
        for missing_left in range(n_placements):
            score_cuts(node, left, missing_left, scores[missing_left, :n_cuts])
            drop_light_sides(node, left, missing_left, scores[missing_left, :n_cuts])
        for cut in range(n_cuts if min_leaf > 1 or missing_count else 0):
            while counted < ends[cut]:
                left_count += rows.counts[keys[counted] & PLACE_BITS]
                counted += 1
            for missing_left in range(n_placements):
                on_left = left_count + missing_left * missing_count
                if min(on_left, count - on_left) < min_leaf:
                    scores[missing_left, cut] = np.inf
        for missing_left in range(n_placements):
            lowest = min(lowest, least(scores[missing_left, :n_cuts]))
        for cut in range(n_cuts if lowest <= enough else 0):
            for missing_left in range(n_placements):
                if scores[missing_left, cut] <= enough:
                    for k in range(len(before)):
                        before[k] = left[k, cut]
                    return lowest, ends[cut], missing_left
    return lowest, 0, 0


@inline
def _fill(
    parts: np.ndarray, keys: np.ndarray, first: int, before: np.ndarray, left: np.ndarray, ends: np.ndarray
) -> int:
    """Write the units left of the cuts after all but the last of `keys`, and return how many cuts there are."""
    n_cuts = 0
    if len(before) == 2:
        left0, left1, units0, units1 = left[0], left[1], before[0], before[1]
        for place in range(len(keys) - 1):
            own, cut = np.uint64(keys[place] & PLACE_BITS), np.uint64(n_cuts)
            units0, units1 = units0 + parts[own, 0], units1 + parts[own, 1]
            left0[cut], left1[cut], ends[cut] = units0, units1, first + place + 1
            n_cuts += keys[place] ^ keys[place + 1] > PLACE_BITS
        before[0], before[1] = units0, units1
        return n_cuts
    for place in range(len(keys) - 1):
        _add(parts, keys[place], before)
        if keys[place] ^ keys[place + 1] > PLACE_BITS:
            for k in range(len(before)):
                left[k, n_cuts] = before[k]
            ends[n_cuts] = first + place + 1
            n_cuts += 1
    return n_cuts


@kernel
def first_group(node: NodeTotals, rows: Rows, keys: np.ndarray, min_leaf: int, enough: float) -> tuple[float, int, int]:
    """Try sets of categories until one scores `enough` or less.

    Return the lowest score seen, the size of that first set or 0, and the number of categories in `groups`.
    """
    groups, n_classes, n_groups = rows.groups, len(rows.before), 0
    for place in range(len(keys) - 1):
        if place == 0 or keys[place] ^ keys[place - 1] > PLACE_BITS:
            for k in range(n_classes + 1):
                groups[k, n_groups] = 0
            groups[n_classes + 1, n_groups] = keys[place] >> 32
            n_groups += 1
        _add(rows.parts, keys[place], groups[:n_classes, n_groups - 1])
        groups[n_classes, n_groups - 1] += rows.counts[keys[place] & PLACE_BITS]
    space = (rows.left, rows.scores[0], rows.ends)
    lowest, size = first_set(node, groups[:n_classes, :n_groups], space, enough, (groups[n_classes], min_leaf))
    for k in range(n_classes if size else 0):
        rows.before[k] = rows.left[k, size - 1]
    return lowest, size, n_groups
