"""What a criterion owns: the score of a cut, of which lower is better, and its floor over a box of sums."""

from typing import Any, NamedTuple

import numpy as np

from torch_boost.kernels.cpu.runtime.instructions import offset, reinterpret, smaller
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.stumps.scores import ENTROPY, ERROR, GINI, class_floor, class_term, two_class_score
from torch_boost.kernels.cpu.tree.constraints import newton_score, newton_step
from torch_boost.kernels.cpu.tree.state import COUNT, MINUS, PLUS, WEIGHT, Tree
from torch_boost.kernels.interface import Criterion

SQUARED_ERROR, NEWTON = int(Criterion.SQUARED_ERROR), int(Criterion.NEWTON)
_CLIPPED = NEWTON + 1  # NEWTON, where `TreeParams.clips_steps`
Lanes = tuple[int, int, int, int]


class Scoring(NamedTuple):
    """A node's constants, as values that a vectorized loop keeps in registers."""

    total: Lanes
    unit: float
    h_unit: float
    l2: float
    least_weight: int
    min_leaf: int
    l1: float
    low: float
    high: float


@inline
def read(cells: np.ndarray, at: int) -> Lanes:
    """Return the four lanes from `cells[at]` on."""
    return cells[np.uint64(at)], cells[np.uint64(at + 1)], cells[np.uint64(at + 2)], cells[np.uint64(at + 3)]


@inline
def less(cell: Lanes, part: Lanes) -> Lanes:
    """Return a difference of lanes."""
    return cell[0] - part[0], cell[1] - part[1], cell[2] - part[2], cell[3] - part[3]


@inline
def more(cell: Lanes, part: Lanes) -> Lanes:
    """Return a sum of lanes."""
    return cell[0] + part[0], cell[1] + part[1], cell[2] + part[2], cell[3] + part[3]


@inline
def scoring(tree: Tree, node: Any) -> Scoring:
    """Return the constants of an open node."""
    clipping = (node.l1, node.low / node.step_unit, node.high / node.step_unit)
    return Scoring(
        read(node.total, 0), node.unit, node.h_unit, node.l2, node.least_weight, tree.member.min_leaf, *clipping
    )


@inline
def ordered(bits: int) -> int:
    """Map a float's bits to an integer that orders like it, or back. An integer minimum vectorizes."""
    return bits ^ (bits >> 63 & 0x7FFFFFFFFFFFFFFF)


@inline
def within(tree: Tree, node: Any, score: float) -> float:
    """Return the highest score that ties with `score`."""
    return score + node.slack + (tree.params.tolerance * abs(score) if tree.params.criterion == NEWTON else 0.0)


@inline
def is_allowed(node: Scoring, left: Lanes) -> bool:
    """Say whether both sides have enough weight and rows."""
    right = less(node.total, left)
    return (min(left[WEIGHT], right[WEIGHT]) >= node.least_weight) & (min(left[COUNT], right[COUNT]) >= node.min_leaf)


@inline
def _clipped_side(node: Scoring, gradient: int, weight: int) -> tuple[float, float]:
    """Return a side's score and its step."""
    own, curvature = gradient * node.unit, weight * node.h_unit + node.l2
    step = newton_step(own, curvature, node.l1, node.low, node.high)
    return newton_score(own, curvature, node.l1, step), step


@inline
def _clipped_score(node: Scoring, gradient: int, weight: int, direction: int) -> float:
    """Return the score of a cut with these sums on its left, or infinity if its steps go against the `direction`."""
    left, left_step = _clipped_side(node, gradient, weight)
    right, right_step = _clipped_side(
        node, node.total[PLUS] - node.total[MINUS] - gradient, node.total[WEIGHT] - weight
    )
    return np.inf if direction * (right_step - left_step) < 0 else left + right


@inline
def _gradient_score(criterion: int, node: Scoring, first: int, second: int, weight: int) -> float:
    """Return `-G^2 / (H + l2)`, summed over the sides, for the better of two left gradients."""
    if criterion == _CLIPPED:
        return smaller(_clipped_score(node, first, weight, 0), _clipped_score(node, second, weight, 0))
    left, right = weight * node.h_unit + node.l2, (node.total[WEIGHT] - weight) * node.h_unit + node.l2
    whole = node.total[PLUS] - node.total[MINUS]
    a, b, c, d = first * node.unit, (whole - first) * node.unit, second * node.unit, (whole - second) * node.unit
    return smaller(-a * a * right - b * b * left, -c * c * right - d * d * left) / (left * right)


@inline
def _class_score(criterion: int, node: Scoring, first: int, second: int) -> float:
    left0, left1 = first * node.unit, second * node.unit
    right0, right1 = (node.total[PLUS] - first) * node.unit, (node.total[MINUS] - second) * node.unit
    if criterion != ENTROPY:
        return two_class_score(criterion, left0, left1, right0, right1)
    left, right = left0 + left1, right0 + right1
    score = class_term(ENTROPY, left0, left) + class_term(ENTROPY, right0, right) + class_term(ENTROPY, left1, left)
    return score + class_term(ENTROPY, right1, right)


@inline
def _score(criterion: int, node: Scoring, left: Lanes) -> float:
    if criterion == NEWTON:
        return _gradient_score(NEWTON, node, left[PLUS] - left[MINUS], left[PLUS] - left[MINUS], left[WEIGHT])
    return _class_score(criterion, node, left[PLUS], left[MINUS])


@inline
def _floor(criterion: int, node: Scoring, low: Lanes, high: Lanes) -> float:
    """Every lane of a cut in a bin lies between the bin's edges, and a concave score is least at a corner."""
    if criterion >= NEWTON:
        least, most = low[PLUS] - high[MINUS], high[PLUS] - low[MINUS]
        lightest = max(low[WEIGHT], node.least_weight)
        heaviest = min(high[WEIGHT], node.total[WEIGHT] - node.least_weight)
        return smaller(
            _gradient_score(criterion, node, least, most, lightest),
            _gradient_score(criterion, node, least, most, heaviest),
        )
    first = smaller(_class_score(criterion, node, low[PLUS], high[MINUS]), _score(criterion, node, low))
    return smaller(first, smaller(_class_score(criterion, node, high[PLUS], low[MINUS]), _score(criterion, node, high)))


@inline
def _may_hold_cut(node: Scoring, low: Lanes, high: Lanes) -> bool:
    """Say whether a bin has several rows, and an allowed cut could lie among them."""
    right = less(node.total, low)
    enough = (min(high[WEIGHT], right[WEIGHT]) >= node.least_weight) & (min(high[COUNT], right[COUNT]) >= node.min_leaf)
    return enough & (high[COUNT] - low[COUNT] > 1)


@inline
def _score_loop(
    criterion: int, node: Scoring, cells: np.ndarray, omitted: Lanes, out: np.ndarray, direction: int
) -> float:
    lowest = reinterpret(np.float64(np.inf))
    for cut in range(len(out)):
        left = less(read(cells, 4 * cut), omitted)
        if criterion == _CLIPPED:
            score = _clipped_score(node, left[PLUS] - left[MINUS], left[WEIGHT], direction)
        else:
            score = _score(criterion, node, left)
        out[cut] = score = score if is_allowed(node, left) else np.inf
        lowest = min(lowest, ordered(reinterpret(score)))
    return reinterpret(ordered(lowest))


@inline
def _floor_loop(criterion: int, node: Scoring, cells: np.ndarray, omitted: Lanes, out: np.ndarray) -> float:
    lowest = reinterpret(np.float64(np.inf))
    later = offset(cells, 4)  # or else each lane would be gathered
    for cut in range(len(out)):
        low, high = less(read(cells, 4 * cut), omitted), less(read(later, 4 * cut), omitted)
        floor, earlier = _floor(criterion, node, low, high), out[cut]
        out[cut] = floor = smaller(floor if _may_hold_cut(node, low, high) else np.inf, earlier)
        lowest = min(lowest, ordered(reinterpret(floor)))
    return reinterpret(ordered(lowest))


@inline
def score_bin(
    tree: Tree, node: Scoring, low: Lanes, high: Lanes, direction: int, divisible: bool
) -> tuple[float, float]:
    """Return the score of the cut at a bin's end, and a floor under that and those within. Not for many classes."""
    criterion, score = NEWTON if tree.params.criterion >= SQUARED_ERROR else tree.params.criterion, np.inf
    if is_allowed(node, high) and tree.params.clips_steps:
        score = _clipped_score(node, high[PLUS] - high[MINUS], high[WEIGHT], direction)
    elif is_allowed(node, high):
        score = _score(criterion, node, high)
    if divisible and _may_hold_cut(node, low, high):
        return score, smaller(score, _floor(_CLIPPED if tree.params.clips_steps else criterion, node, low, high))
    return score, score


@kernel
def score_cells(
    tree: Tree, node: Any, cells: np.ndarray, omitted: np.ndarray, out: np.ndarray, direction: int
) -> float:
    """Score the cuts with `cells[i] - omitted` on their left, and return the least. One not allowed gets infinity."""
    criterion, own, part, width = tree.params.criterion, scoring(tree, node), read(omitted, 0), tree.params.width
    if tree.params.n_classes > 2:
        lowest = np.inf
        for cut in range(len(out)):
            allowed = is_allowed(own, less(read(cells, width * cut), part))
            out[cut] = score_classes(tree, node, cells[width * cut :], omitted) if allowed else np.inf
            lowest = min(lowest, out[cut])
        return lowest
    if tree.params.clips_steps:
        return _score_loop(_CLIPPED, own, cells, part, out, direction)
    if criterion >= SQUARED_ERROR:
        return _score_loop(NEWTON, own, cells, part, out, 0)
    if criterion == GINI:
        return _score_loop(GINI, own, cells, part, out, 0)
    return _score_loop(ERROR if criterion == ERROR else ENTROPY, own, cells, part, out, 0)


@kernel
def lower_to_floors(tree: Tree, node: Any, cells: np.ndarray, omitted: np.ndarray, out: np.ndarray) -> float:
    """Lower `out[i]` to what any cut between cells `i` and `i + 1` could score, and return the least."""
    criterion, own, part, width = tree.params.criterion, scoring(tree, node), read(omitted, 0), tree.params.width
    if tree.params.n_classes > 2:
        lowest = np.inf
        for cut in range(len(out)):
            if _may_hold_cut(own, less(read(cells, width * cut), part), less(read(cells, width * cut + width), part)):
                out[cut] = min(out[cut], _floor_classes(tree, node, cells[width * cut :], omitted))
            lowest = min(lowest, out[cut])
        return lowest
    if tree.params.clips_steps:
        return _floor_loop(_CLIPPED, own, cells, part, out)
    if criterion >= SQUARED_ERROR:
        return _floor_loop(NEWTON, own, cells, part, out)
    if criterion == GINI:
        return _floor_loop(GINI, own, cells, part, out)
    return _floor_loop(ERROR if criterion == ERROR else ENTROPY, own, cells, part, out)


@kernel
def score_classes(tree: Tree, node: Any, cell: np.ndarray, omitted: np.ndarray) -> float:
    """Score one cut among more than two classes."""
    criterion, total, unit, present = tree.params.criterion, tree.total, node.unit, tree.present
    left_side = right_side = left_most = right_most = score = 0.0
    for place in range(tree.job[0].n_present):
        lane = np.uint64(present[place])
        left, right = (cell[lane] - omitted[lane]) * unit, (total[lane] - cell[lane] + omitted[lane]) * unit
        left_side, right_side = left_side + left, right_side + right
        left_most, right_most = max(left_most, left), max(right_most, right)
    if criterion == ERROR:
        return (left_side - left_most) + (right_side - right_most)
    for place in range(tree.job[0].n_present):
        lane = np.uint64(present[place])
        score += class_term(criterion, (cell[lane] - omitted[lane]) * unit, left_side)
        score += class_term(criterion, (total[lane] - cell[lane] + omitted[lane]) * unit, right_side)
    return score


@inline
def _floor_classes(tree: Tree, node: Any, cells: np.ndarray, omitted: np.ndarray) -> float:
    criterion, width, unit, whole = tree.params.criterion, tree.params.width, node.unit, node.total[WEIGHT] * node.unit
    before, after = (cells[WEIGHT] - omitted[WEIGHT]) * unit, (cells[width + WEIGHT] - omitted[WEIGHT]) * unit
    floor = left_most = right_most = 0.0
    for place in range(tree.job[0].n_present):
        lane = tree.present[place]
        low, high = (cells[lane] - omitted[lane]) * unit, (cells[width + lane] - omitted[lane]) * unit
        left_most, right_most = max(left_most, high), max(right_most, tree.total[lane] * unit - low)
        if criterion != ERROR:
            floor += class_floor(criterion, (low, high, tree.total[lane] * unit), (before, after, whole))
    return whole - left_most - right_most if criterion == ERROR else floor


@kernel
def score_unsplit(tree: Tree, node: Any) -> float:
    """Return the score of the node as a leaf."""
    if tree.params.n_classes > 2:
        return score_classes(tree, node, tree.total, tree.total)
    if tree.params.criterion < SQUARED_ERROR:
        return _class_score(tree.params.criterion, scoring(tree, node), 0, 0)
    if tree.params.clips_steps:
        return _clipped_side(scoring(tree, node), node.total[PLUS] - node.total[MINUS], node.total[WEIGHT])[0]
    gradient = (node.total[PLUS] - node.total[MINUS]) * node.unit
    return -gradient * gradient / (node.total[WEIGHT] * node.h_unit + node.l2)
