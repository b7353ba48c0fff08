"""Brute forces, written from the definitions and sharing no code with the package."""

import itertools
import math
from typing import NamedTuple

import numpy as np

TIE = 1e-12


def impurity(criterion, weights):
    total = math.fsum(weights)
    if total == 0:
        return 0.0
    if criterion == "error":
        return total - max(weights)
    if criterion == "gini":
        return total * (1 - sum((w / total) ** 2 for w in weights))
    if criterion == "entropy":
        return -sum(w * math.log(w / total) for w in weights if w > 0)
    return 2 * math.sqrt(weights[0] * weights[1])


def class_weights(y, w, rows, n_classes):
    return [math.fsum(w[rows & (y == k)]) for k in range(n_classes)]


def score(criterion, y, w, left, n_classes):
    return sum(impurity(criterion, class_weights(y, w, side, n_classes)) for side in (left, ~left))


class Split(NamedTuple):
    score: float
    feature: int  # -1 for the constant stump
    threshold: float  # NaN for a set of categories
    missing_left: bool
    left: np.ndarray


@np.errstate(over="ignore")
def threshold_between(low, high):
    """Return the midpoint, of the decimals if both are short ones in float32, rounded up to a float32 below `high`."""
    decimals = [round(float(f"{value:.6g}"), 15) if abs(value) < 1e6 else value for value in (low, high)]
    if np.float32(decimals).tolist() == [low, high]:
        low, high = decimals
    midpoint = low / 2 + high / 2
    if not low <= midpoint < high:
        midpoint = low

    rounded = np.float32(midpoint)
    if float(rounded) < midpoint:
        rounded = np.nextafter(rounded, np.float32(np.inf))
    return float(rounded) if rounded < np.float32(high) else midpoint


def threshold_candidates(x, w):
    """Yield the threshold, the side of missing values and the left rows of every split on a numeric column."""
    missing = np.isnan(x)
    values = np.unique(x[~missing & (w > 0)]).tolist()
    has_missing = (w[missing] > 0).any()
    for low, high in itertools.pairwise(values):
        threshold = threshold_between(low, high)
        left = x <= threshold
        left_is_heavier = w[left].sum() >= w[~left].sum() - TIE
        placements = [False, True] if has_missing else [left_is_heavier]
        for missing_left in placements:
            yield threshold, missing_left, left | (missing & missing_left)
    if has_missing and values:
        yield math.inf, False, ~missing


def category_groups(x, w):
    """Return the rows of each category, and then the missing rows, as far as they have weight."""
    groups = [x == value for value in np.unique(x[~np.isnan(x)])] + [np.isnan(x)]
    return [rows for rows in groups if w[rows].any()]


def set_candidate(x, groups):
    left = np.any(groups, 0)
    return math.nan, bool(left[np.isnan(x)].any()), left


def all_sets(x, w):
    groups = category_groups(x, w)
    for size in range(1, len(groups)):
        for chosen in itertools.combinations(groups, size):
            yield set_candidate(x, chosen)


def ordered_sets(x, y, w, n_classes):
    """Yield the prefixes of the categories in order of their mean target, or of each class's fraction."""
    groups = category_groups(x, w)
    targets = [y == k for k in range(n_classes)] if n_classes else [(y - y.min()) / np.ptp(y)]
    for target in targets:
        order = sorted(groups, key=lambda rows: round(np.average(target[rows], weights=w[rows]), 11))
        for size in range(1, len(groups)):
            yield set_candidate(x, order[:size])


def best_split(X, y, w, criterion, n_classes, categorical=(), min_weight_fraction=0):
    """Score every stump from scratch, and return the first that ties with the best."""
    if w.any():
        w = w / w.sum()
    nobody = np.zeros(len(y), bool)
    constant = Split(score(criterion, y, w, nobody, n_classes), -1, -math.inf, False, nobody)
    if len(np.unique(y[w > 0])) < 2:
        return constant

    splits = [constant]
    for feature, x in enumerate(np.asarray(X, np.float64).T):
        if feature not in categorical:
            candidates = threshold_candidates(x, w)
        elif n_classes == 2:
            candidates = all_sets(x, w)
        else:
            candidates = ordered_sets(x, y, w, n_classes)
        for threshold, missing_left, left in candidates:
            if min(w[left].sum(), w[~left].sum()) >= min_weight_fraction - TIE:
                splits.append(Split(score(criterion, y, w, left, n_classes), feature, threshold, missing_left, left))
    return tied_for_best(splits)[0]


def tied_for_best(splits, tie=TIE):
    lowest = min((split.score for split in splits), default=0)
    return [split for split in splits if split.score <= lowest + tie]


def majority_class(weights):
    return next(k for k, weight in enumerate(weights) if weight >= max(weights) * (1 - TIE))


def adaboost(X, y, w, n_rounds, algorithm="discrete", rate=1.0, criterion=None):
    """Return the training rows' scores [rows, classes] and each round's error, up to any perfect learner."""
    n_classes = y.max() + 1
    if criterion is None:
        discrete = "error" if n_classes == 2 else "gini"
        criterion = {"discrete": discrete, "real": "exponential", "gentle": "gini"}[algorithm]
    smoothing = 0.5 / np.count_nonzero(w)
    w = w / w.sum()
    scores = np.zeros((len(y), n_classes))
    errors = []
    for _ in range(n_rounds):
        left = best_split(X, y, w, criterion, n_classes).left
        sides = [(rows, class_weights(y, w, rows, n_classes)) for rows in (left, ~left) if w[rows].any()]
        error = sum(impurity("error", weights) for _, weights in sides)
        if error == 0 or error >= 1 - 1 / n_classes - TIE:
            break
        errors.append(error)
        for rows, weights in sides:
            if algorithm == "discrete":
                vote = rate * (math.log((1 - error) / error) + math.log(n_classes - 1)) / 2
                choice = majority_class(weights)
            elif algorithm == "real":
                vote = rate * math.log((weights[1] + smoothing) / (weights[0] + smoothing)) / 2
                choice = 1
            else:
                vote = rate * (weights[1] - weights[0]) / sum(weights)
                choice = 1
            scores[rows, choice] += vote
            w[rows] *= np.exp(np.where(y[rows] == choice, -vote, vote))
        w = w / w.sum()
    return scores, np.array(errors)


class Limits(NamedTuple):
    max_depth: float = math.inf
    min_samples_split: int = 2
    min_samples_leaf: int = 1
    min_weight_fraction_leaf: float = 0.0


def node_score(criterion, y, w, left):
    """Return what a tree's split minimises, on a scale where the node weighs 1 and its targets span 1."""
    if criterion != "squared_error":
        return score(criterion, y, w, left, y.max() + 1)
    y = (y - y.min()) / (y.max() - y.min())
    sides = [(y[side], w[side]) for side in (left, ~left)]
    return sum(math.fsum(w * (y - np.average(y, weights=w)) ** 2) for y, w in sides)


def best_node_splits(X, y, w, criterion, n_classes, categorical, limits, root_weight):
    """Return, in order, all the splits of a node's rows that tie for the best; none if it must be a leaf."""
    if len(y) < limits.min_samples_split or len(np.unique(y)) < 2:
        return []
    min_weight = limits.min_weight_fraction_leaf * root_weight / w.sum()
    w = w / w.sum()
    best_set_is_a_prefix = n_classes <= 2 and limits.min_samples_leaf == 1 and not min_weight

    splits = []
    for feature, x in enumerate(np.asarray(X, np.float64).T):
        if feature not in categorical:
            candidates = threshold_candidates(x, w)
        elif best_set_is_a_prefix:
            candidates = all_sets(x, w)
        else:
            candidates = ordered_sets(x, y, w, n_classes)
        for threshold, missing_left, left in candidates:
            has_rows = min(left.sum(), (~left).sum()) >= limits.min_samples_leaf
            has_weight = min(w[left].sum(), w[~left].sum()) >= min_weight - TIE
            if has_rows and has_weight:
                splits.append(Split(node_score(criterion, y, w, left), feature, threshold, missing_left, left))
    return tied_for_best(splits)


class Penalties(NamedTuple):
    min_samples_leaf: int
    min_child_weight: float
    l2_regularization: float
    min_gain: float
    l1_regularization: float = 0.0


def newton_leaf(gradients, hessians, penalties, limits=(-math.inf, math.inf)):
    """Return a leaf's score and its value. The score is piecewise quadratic, so each piece's minimum is tried."""
    total = math.fsum(gradients)
    l1 = penalties.l1_regularization
    curvature = math.fsum(hessians) + penalties.l2_regularization
    values = np.clip([0, (l1 - total) / curvature, (-l1 - total) / curvature], *limits)
    return min((2 * total * value + curvature * value**2 + 2 * l1 * abs(value), value) for value in values)


def best_newton_split(X, gradients, hessians, penalties, limits=(-math.inf, math.inf), directions=None):
    """Return the first of the splits that gain most, or None if none gains enough.

    `directions` has -1, 0 or 1 for each feature that may be used.
    """

    def leaf(rows):
        return newton_leaf(gradients[rows], hessians[rows], penalties, limits)

    def allowed(rows):
        return rows.sum() >= penalties.min_samples_leaf and hessians[rows].sum() >= penalties.min_child_weight - TIE

    X = np.asarray(X, np.float64)
    if not directions:
        directions = dict.fromkeys(range(X.shape[1]), 0)
    unsplit_score, _ = leaf(slice(None))
    splits = []
    for feature, direction in sorted(directions.items()):
        for threshold, missing_left, left in threshold_candidates(X[:, feature], hessians):
            if not allowed(left) or not allowed(~left):
                continue
            left_score, left_value = leaf(left)
            right_score, right_value = leaf(~left)
            if direction * (right_value - left_value) >= 0:
                splits.append(Split(left_score + right_score - unsplit_score, feature, threshold, missing_left, left))

    tie = TIE * np.abs(gradients).sum() ** 2 / hessians.sum()
    best_gain = max((-split.score for split in splits), default=0)
    return tied_for_best(splits, tie)[0] if best_gain > penalties.min_gain + tie else None


def adaboost_r2(fit, y, w, n_rounds, loss, rate):
    """Return Drucker's prediction for the training rows, given `fit(weights)`, which predicts them."""
    w = w / w.sum()
    predictions = []
    votes = []
    for _ in range(n_rounds):
        prediction = fit(w)
        residuals = np.where(w > 0, np.abs(prediction - y), 0)
        residuals = residuals / residuals.max()
        losses = {"linear": residuals, "square": residuals**2, "exponential": 1 - np.exp(-residuals)}[loss]
        error = w @ losses
        if error >= 0.5:
            break
        predictions.append(prediction)
        votes.append(rate * math.log((1 - error) / error))
        w = w * (error / (1 - error)) ** (rate * (1 - losses))
        w = w / w.sum()
    return np.array([weighted_median(row, np.array(votes)) for row in np.array(predictions).T])


def weighted_median(values, weights):
    return min(value for value in values if 2 * weights[values <= value].sum() >= weights.sum())


def bin_numbers(column, has_weight, max_bins):
    """Return a column with its bins' numbers in place of its values, if it has too many for a bin each."""
    values = sorted(column[has_weight & ~np.isnan(column)].tolist())
    distinct = sorted(set(values))
    if len(distinct) <= max_bins:
        return column
    starts = [len(values) * math.sin(math.pi * k / (2 * max_bins)) ** 2 for k in range(max_bins)]
    middles = [values.index(value) + values.count(value) / 2 for value in distinct]
    bins = [sum(start <= middle for start in starts) for middle in middles]
    filled_bins = sorted(set(bins))
    numbers = {value: filled_bins.index(bin) for value, bin in zip(distinct, bins, strict=True)}
    return np.array([numbers.get(float(value), np.nan) for value in column], column.dtype)
