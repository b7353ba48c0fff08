"""Newton trees under the L1 penalty, monotone and interaction constraints, against a brute force."""

import math
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import oracle
from tests.learners.test_tree import PATHS, large_table
from tests.tables import samples
from torch_boost.data.table import encode_table
from torch_boost.kernels.cpu.trees import workspace
from torch_boost.kernels.interface import Criterion
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data
from torch_boost.learners.tree import TreeLearner


def grown(learner, X, gradients, hessians, backend, device, path="both", categorical=None):
    data = Data.of(encode_table(X, categorical), torch.device(device), backend)
    y, weights = (torch.from_numpy(part)[None].to(device) for part in (gradients, hessians))
    features = torch.arange(X.shape[1], device=device)[None]
    batch = Batch(np.empty(0), y, torch.ones_like(y, dtype=torch.int32), None, features, features[0, :1])
    with mock.patch.object(workspace, "SORT_COST", PATHS[path]):
        (tree,) = learner.grow(data, batch, weights)
    return type(tree)(*(part.cpu() for part in tree))


def test_every_constrained_node_is_the_brute_forces(on):
    @settings(max_examples=100 if on["backend"] == "numba" else 20)
    @given(samples(rows=(7, 20, 45, 90), categories=False), st.integers(0, 2**32), st.sampled_from(list(PATHS)))
    def check(sample, seed, path):
        rng = np.random.default_rng(seed)
        (n_rows, n_features) = sample.X.shape
        gradients = sample.y - sample.y.mean() + rng.normal(size=n_rows) / 3
        hessians = rng.uniform(0.1, 1, n_rows)
        penalties = oracle.Penalties(rng.choice([1, 3]), 0, rng.choice([0, 1.0]), 0, rng.choice([0, 0.7]))
        monotone = tuple(rng.integers(-1, 2, n_features).tolist())
        groups = [np.flatnonzero(rng.random(n_features) < 0.5).tolist() or [0] for _ in range(2)]
        groups = [*groups, *([own] for own in range(n_features))] if rng.random() < 0.5 else []
        options = {"monotone": monotone, "interactions": tuple(map(tuple, groups)), **penalties._asdict()}
        tree = grown(TreeLearner(Criterion.NEWTON, 4, **options), sample.X, gradients, hessians, **on, path=path)

        nodes = [(np.arange(n_rows), (-math.inf, math.inf), [])]
        for node, (rows, limits, path) in enumerate(nodes):
            own = (gradients[rows], hessians[rows], penalties, limits)
            assert tree.value[node, 0] == pytest.approx(oracle.newton_leaf(*own)[1], abs=1e-9)
            usable = {f for group in groups or [range(n_features)] if set(path) <= set(group) for f in group}
            best = len(path) < 4 and oracle.best_newton_split(sample.X[rows], *own, {f: monotone[f] for f in usable})
            assert tree.where[node, 0] == (best.feature if best else -1)
            if not best:
                assert (tree.node_of_row[rows] == node).all()
                continue
            sides = rows[best.left], rows[~best.left]
            middle = np.mean([oracle.newton_leaf(gradients[r], hessians[r], penalties, limits)[1] for r in sides])
            halves = [(limits[0], middle), (middle, limits[1])][:: monotone[best.feature] or 1]
            halves = halves if monotone[best.feature] else [limits] * 2
            nodes += [(*child, [*path, best.feature]) for child in zip(sides, halves, strict=True)]

    check()


def test_bounds_lose_no_constrained_split_among_many_bins(device):
    X, y, w = large_table(6000, 2)
    options = {"monotone": (1, 0, -1, 1, 0, 0, 1, -1, 0, 0, 1), "interactions": ((0, 1, 2, 3), tuple(range(2, 11)))}
    learner = TreeLearner(Criterion.NEWTON, 5, l1_regularization=2, **options)
    data = (X, (y - 0.5) * w, w)
    expected = grown(learner, *data, "torch", device, categorical=[1])
    for path in PATHS:
        found = grown(learner, *data, "numba", "cpu", path, categorical=[1])
        assert torch.equal(found.node_of_row, expected.node_of_row)
        torch.testing.assert_close(found.value, expected.value)
