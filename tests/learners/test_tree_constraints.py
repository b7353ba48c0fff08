"""Newton trees under the L1 penalty, monotone and interaction constraints, against a brute force."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import oracle
from tests.learners.growing import PATHS, large_table, newton_tree
from tests.tables import samples
from torch_boost.kernels.interface import FEATURE, Criterion
from torch_boost.learners.tree import TreeLearner

MAX_DEPTH = 4


def random_groups(rng, n_features):
    """Return no interaction constraints, or two random groups and one for each feature alone."""
    groups = [tuple(np.flatnonzero(rng.random(n_features) < 0.5).tolist()) or (0,) for _ in range(2)]
    singles = [(feature,) for feature in range(n_features)]
    return tuple(groups + singles) if rng.random() < 0.5 else ()


def usable_directions(monotone, groups, ancestors):
    """Return the direction of each feature that shares a group with all that a node's `ancestors` split on."""
    directions = {}
    for group in groups or [range(len(monotone))]:
        if set(ancestors) <= set(group):
            directions |= {feature: monotone[feature] for feature in group}
    return directions


def child_limits(limits, direction, middle):
    """Return the ranges of the left and the right child's values."""
    if direction == 0:
        return limits, limits
    lower = (limits[0], middle)
    upper = (middle, limits[1])
    return (lower, upper) if direction > 0 else (upper, lower)


def test_every_constrained_node_is_the_brute_forces(on):
    @settings(max_examples=100 if on["backend"] == "numba" else 20)
    @given(samples(rows=(7, 20, 45, 90), categories=False), st.integers(0, 2**32), st.sampled_from(list(PATHS)))
    def check(sample, seed, path):
        rng = np.random.default_rng(seed)
        n_rows, n_features = sample.X.shape
        gradients = sample.y - sample.y.mean() + rng.normal(size=n_rows) / 3
        hessians = rng.uniform(0.1, 1, n_rows)
        penalties = oracle.Penalties(rng.choice([1, 3]), 0, rng.choice([0, 1.0]), 0, rng.choice([0, 0.7]))
        monotone = tuple(rng.integers(-1, 2, n_features).tolist())
        groups = random_groups(rng, n_features)
        learner = TreeLearner(
            Criterion.NEWTON, MAX_DEPTH, monotone=monotone, interactions=groups, **penalties._asdict()
        )
        tree = newton_tree(learner, sample.X, gradients, hessians, **on, path=path)

        def value(rows, limits):
            return oracle.newton_leaf(gradients[rows], hessians[rows], penalties, limits)[1]

        nodes = [(np.arange(n_rows), (-math.inf, math.inf), [])]
        for node, (rows, limits, ancestors) in enumerate(nodes):
            assert tree.value[node, 0] == pytest.approx(value(rows, limits), abs=1e-9)
            best = None
            if len(ancestors) < MAX_DEPTH:
                directions = usable_directions(monotone, groups, ancestors)
                best = oracle.best_newton_split(
                    sample.X[rows], gradients[rows], hessians[rows], penalties, limits, directions
                )
            if best is None:
                assert tree.where[node, FEATURE] == -1
                assert (tree.node_of_row[rows] == node).all()
                continue

            assert tree.where[node, FEATURE] == best.feature
            left = rows[best.left]
            right = rows[~best.left]
            middle = (value(left, limits) + value(right, limits)) / 2
            left_limits, right_limits = child_limits(limits, monotone[best.feature], middle)
            nodes.append((left, left_limits, [*ancestors, best.feature]))
            nodes.append((right, right_limits, [*ancestors, best.feature]))

    check()


def test_bounds_lose_no_constrained_split_among_many_bins(device):
    X, y, w = large_table(6000, 2)
    options = {"monotone": (1, 0, -1, 1, 0, 0, 1, -1, 0, 0, 1), "interactions": ((0, 1, 2, 3), tuple(range(2, 11)))}
    learner = TreeLearner(Criterion.NEWTON, 5, l1_regularization=2, **options)
    data = (X, (y - 0.5) * w, w)
    expected = newton_tree(learner, *data, "torch", device, categorical=[1])
    for path in PATHS:
        actual = newton_tree(learner, *data, "numba", "cpu", path, categorical=[1])
        assert torch.equal(actual.node_of_row, expected.node_of_row)
        torch.testing.assert_close(actual.value, expected.value)
