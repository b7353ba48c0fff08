"""The Triton tree engine against the brute force and the CPU's engine."""

import math
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import sparse

pytest.importorskip("triton")

import torch_boost as tb
from tests import oracle
from tests.conftest import needs_cuda
from tests.kernels.cuda.examples import EFFORT, narrow_samples
from tests.learners.growing import (
    CRITERIA,
    LIMITS,
    assert_is_the_brute_forces,
    assert_same_trees,
    fitted_state,
    large_table,
    newton_tree,
    targets,
    tree_of,
)
from tests.tables import noisy
from torch_boost.data.synthetic import make_table as workload
from torch_boost.kernels import backends
from torch_boost.kernels.cuda import bins, search
from torch_boost.kernels.cuda.launch import Tiling
from torch_boost.kernels.cuda.tree import growth, scan
from torch_boost.kernels.cuda.turns import FEATURES, draw_turns
from torch_boost.kernels.hashing import hashed
from torch_boost.kernels.interface import FEATURE, Criterion
from torch_boost.kernels.levels.constraints import Constraints
from torch_boost.kernels.levels.nodes import NodeTable
from torch_boost.kernels.trees import TreeParams
from torch_boost.learners.tree import TreeLearner
from torch_boost.models.predictor import DeviceTrees
from torch_boost.models.trees import Trees

# Blocks so small that 90 rows span several of every kind, and that a third level is sorted.
SMALL = Tiling(bin=16, bounded_bins=4, scanned_bins=4, scanners=1, block=256, cached_bytes=1, levels=2)
WIDE = Tiling(bin=32, scanners=1, block=2048, levels=3)  # few programs, by whose number the interpreter's time goes
ON_CUDA = {"backend": "triton", "device": "cuda"}


@pytest.fixture
def tiled(triton_device, monkeypatch):
    """Return a function that sets the engine's tiling, and gives the arguments that choose the engine."""
    monkeypatch.setattr(backends, "fault", lambda *_: None)  # the first-use check has tests of its own

    def use(tiling):
        monkeypatch.setattr(search, "Tiling", lambda: tiling)
        return {"backend": "triton", "device": triton_device}

    return use


def assert_is_the_cpus(model, on, *data):
    expected = fitted_state(model.set_params(backend="numba", device="cpu"), *data)
    assert_same_trees(fitted_state(model.set_params(**on), *data), expected)
    assert model.backend_ == "triton"


def awkward(n_rows, n_classes=2):
    """Missing values, a categorical column with a rare category, and a long tie."""
    X, y = noisy(n_rows, 3, n_classes)
    X[:, 1] = (X[:, 1] + y).round()
    X[:, 2] = X[:, 2].clip(-9, 0.3)
    X[::7, 0] = np.nan
    X[::11, 1] = np.nan
    return X, y, np.random.default_rng(0).exponential(size=n_rows)


def test_every_split_is_the_brute_forces(tiled):
    @settings(max_examples=4 * EFFORT, phases=[Phase.generate])
    @given(narrow_samples(n_columns=2, rows=(1, 7, 45, 90, 90)), CRITERIA, LIMITS)
    def check(sample, criterion, limits):
        limits = limits._replace(max_depth=min(limits.max_depth, 3))
        tree = tree_of(criterion, **limits._asdict(), categorical_features=sample.categorical)
        assert_is_the_cpus(tree, tiled(SMALL), sample.X, targets(sample, criterion), sample.w)
        assert_is_the_brute_forces(tree, sample, criterion, limits)

    check()


def test_constrained_newton_trees_are_the_cpus_and_their_roots_the_brute_forces(tiled):
    @settings(max_examples=3 * EFFORT, phases=[Phase.generate])
    @given(narrow_samples(n_columns=2, rows=(45, 90), categories=False), st.integers(0, 2**32))
    def check(sample, seed):
        rng = np.random.default_rng(seed)
        n_rows, n_features = sample.X.shape
        data = (sample.X, sample.y - sample.y.mean() + rng.normal(size=n_rows) / 3, rng.uniform(0.1, 1, n_rows))
        penalties = oracle.Penalties(rng.choice([1, 3]), 0.5, rng.choice([0, 1.0]), 0.01, rng.choice([0, 0.7]))
        monotone = tuple(rng.integers(-1, 2, n_features).tolist())
        groups = ()
        if seed % 2:  # the first feature is apart from the others, if there are any
            groups = ((0,), tuple(range(1, n_features)) or (0,))
        learner = TreeLearner(Criterion.NEWTON, 3, monotone=monotone, interactions=groups, **penalties._asdict())
        actual = newton_tree(learner, *data, **tiled(WIDE))
        expected = newton_tree(learner, *data, "numba", "cpu")
        assert torch.equal(actual.node_of_row, expected.node_of_row)
        torch.testing.assert_close(actual.weight, expected.weight, rtol=1e-9, atol=1e-12)
        torch.testing.assert_close(actual.value, expected.value, rtol=1e-9, atol=1e-12)
        best = oracle.best_newton_split(*data, penalties, (-math.inf, math.inf), dict(enumerate(monotone)))
        assert actual.where[0, FEATURE] == (best.feature if best else -1)

    check()


@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        (tb.RandomForestClassifier(2, max_features=1, criterion="entropy", min_samples_category=4, max_depth=4), 3),
        (tb.RandomForestRegressor(2, max_leaf_nodes=4, category_smoothing=3.0), 2),
        (tb.BaggingClassifier(tb.DecisionTreeClassifier(max_depth=2), 2, max_features=2), 2),
        (tb.AdaBoostClassifier(tb.DecisionTreeClassifier(max_depth=2), n_estimators=2), 2),
        (
            tb.GradientBoostingClassifier(
                n_estimators=1, max_depth=2, subsample=0.8, min_samples_leaf=5, max_bins=None
            ),
            3,
        ),
        (tb.GradientBoostingRegressor(n_estimators=2, max_depth=2, min_samples_leaf=40, max_bins=None), 2),
        (tb.DecisionTreeClassifier(max_depth=2, max_bins=9), 3),
    ],
    ids=lambda value: type(value).__name__,
)
def test_ensembles_are_the_cpus(tiled, model, n_classes):
    model.set_params(categorical_features=[1], random_state=0)
    assert_is_the_cpus(model, tiled(WIDE), *awkward(150, n_classes))


def test_a_sparse_table_is_binned_a_few_columns_at_a_time_and_gives_the_cpus_tree(tiled, monkeypatch):
    monkeypatch.setattr(bins, "BINNED_CELLS", 200)
    X, y, w = awkward(100)
    X = sparse.csr_array(np.hstack([X[:, 2:] < -9, np.where(np.abs(X) <= 0.2, 0, X)]))
    assert_is_the_cpus(tb.DecisionTreeClassifier(max_depth=2, categorical_features=[2]), tiled(WIDE), X, y, w)


def test_sums_and_the_choice_carry_on_through_several_blocks_of_bins(tiled):
    X = np.random.default_rng(0).permutation(150)[:, None]  # the cuts lie in the second block of 64 bins, and the first
    on = tiled(Tiling(bin=2, scanners=1, block=64))
    tree = tb.DecisionTreeClassifier(max_depth=2, **on).fit(X, (X[:, 0] > 130) | (X[:, 0] < 5))
    assert tree.module_.splits.threshold.tolist() == [130.5, 4.5]


def test_features_are_drawn_as_by_a_plain_shuffle_beyond_one_block(triton_device):
    key = torch.tensor([7])
    order = list(range(FEATURES + 3))
    for step in range(len(order)):
        other = step + int(hashed(key, 2 + step)) % (len(order) - step)
        order[step], order[other] = order[other], order[step]
    no_constraints = Constraints(TreeParams(Criterion.GINI, 2, 1, 0, 1), triton_device)
    nodes = NodeTable(key.to(triton_device), 1, no_constraints)
    turns = draw_turns(nodes, nodes.restart(), torch.arange(len(order), device=triton_device)[None], len(order), 1)
    assert turns[0].argsort().tolist() == order


def test_a_node_draws_again_if_its_features_cannot_split_it(tiled):
    X, y = noisy(60, 4)
    X[:, 1:3] = 1.0
    assert_is_the_cpus(tb.RandomForestClassifier(2, max_features=1, max_depth=2, random_state=0), tiled(WIDE), X, y)


@pytest.mark.parametrize(("right_weight", "n_subtracted"), [(1.0, 1), (1e-9, 0)])
def test_a_sibling_is_subtracted_unless_a_light_node_needs_its_own_scale(tiled, right_weight, n_subtracted):
    X = np.arange(64.0)[:, None]
    weights = np.where(X[:, 0] < 40, 1.0, right_weight)
    gradients = (np.where(X[:, 0] < 40, 1.0, -1.0) + np.sin(X[:, 0]) / 2) * weights
    learner = TreeLearner(Criterion.NEWTON, 2, min_samples_leaf=8)
    call = growth.HistogramSearch.__call__
    with mock.patch.object(growth.HistogramSearch, "__call__", autospec=True, side_effect=call) as searched:
        actual = newton_tree(learner, X, gradients, weights, **tiled(WIDE))
    assert searched.call_args.args[1].subtracted.sum() == n_subtracted

    expected = newton_tree(learner, X, gradients, weights, "numba", "cpu")
    assert torch.equal(actual.node_of_row, expected.node_of_row)
    torch.testing.assert_close(actual.weight, expected.weight, rtol=1e-9, atol=0)
    torch.testing.assert_close(actual.value, expected.value, rtol=1e-9, atol=0)


def test_most_bins_are_never_scanned_where_a_feature_tells(tiled):
    X = noisy(2000, 2)[0]
    with mock.patch.object(scan, "launch", wraps=scan.launch) as launched:
        newton_tree(TreeLearner(Criterion.NEWTON, 1), X, np.sign(X[:, 0] - 0.3), np.ones(2000), **tiled(WIDE))
    bounds, cutoffs = launched.call_args_list[1].args[3:5]
    assert 1 <= (bounds <= cutoffs[..., None]).sum() <= 8 < bounds.numel() / 10


def test_members_that_grow_one_at_a_time_have_the_same_bits(tiled, monkeypatch):
    forest = tb.RandomForestClassifier(2, max_depth=1, random_state=0, **tiled(WIDE))
    data = noisy(60, 2)
    together = fitted_state(forest, *data)
    monkeypatch.setattr("torch_boost.kernels.cuda.tree.engine.BUDGET_BYTES", 1)
    assert_same_trees(fitted_state(forest, *data), together, tolerance=0)


@pytest.mark.parametrize(
    ("model", "n_classes", "dtype"),
    [
        (tb.RandomForestClassifier(2, max_depth=4), 5, torch.float32),
        (tb.GradientBoostingClassifier(n_estimators=2, max_depth=2, min_samples_category=20), 3, torch.float64),
    ],
    ids=["outputs", "members"],
)
def test_the_prediction_kernel_gives_the_cpus_bits(triton_device, monkeypatch, model, n_classes, dtype):
    X, y, _ = awkward(300, n_classes)
    model.set_params(categorical_features=[1], random_state=0).fit(X, y)
    trees = next(part for part in model.module_.modules() if isinstance(part, Trees))
    assert trees.splits.set_sizes.max() > 1
    X[:3] = [[np.inf], [-np.inf], [np.nan]]
    X[3:6, 1] = 0.5
    X[6:12, 0] = trees.splits.threshold[:6]
    X = torch.tensor(X[:40], dtype=dtype).T.contiguous().T
    expected = trees.scores(X), trees.leaves(X)
    monkeypatch.setattr(Trees, "_by_kernel", lambda *_: False)
    monkeypatch.setattr(DeviceTrees, "serve", lambda X: True)
    trees = trees.to(triton_device)
    X = X.to(triton_device)
    torch.testing.assert_close((trees.scores(X), trees.leaves(X)), expected, atol=0, rtol=0, check_device=False)
    assert trees.scores(X[:0]).shape == (0, expected[0].shape[1])


@needs_cuda
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    "model",
    [
        tb.GradientBoostingClassifier(n_estimators=10),
        tb.GradientBoostingRegressor(n_estimators=3, max_depth=12, max_leaf_nodes=80),
        tb.RandomForestClassifier(4),
        tb.RandomForestRegressor(2, min_samples_leaf=5),
        tb.AdaBoostClassifier(tb.DecisionTreeClassifier(max_depth=4), n_estimators=5),
    ],
    ids=lambda model: type(model).__name__,
)
def test_large_fits_are_the_cpus_and_the_same_every_time(model, n_classes):
    data = large_table(200_000, n_classes)
    model.set_params(categorical_features=[1], random_state=0)
    assert_is_the_cpus(model, ON_CUDA, *data)
    assert_same_trees(fitted_state(model, *data), fitted_state(model, *data), tolerance=0)


@needs_cuda
def test_a_tree_on_millions_of_rows_is_the_cpus():
    model = tb.GradientBoostingClassifier(n_estimators=2)
    assert_is_the_cpus(model, ON_CUDA, *workload(4_000_000, 7))
