"""The binned engine in Triton, and the round around it, against the CPU's."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

pytest.importorskip("triton")

import torch_boost as tb
from tests.conftest import needs_cuda
from tests.kernels.cuda.examples import EFFORT
from tests.kernels.levels.newton import assert_same_trees, grown, random_problem
from tests.tables import noisy
from torch_boost.data.synthetic import make_table
from torch_boost.data.table import encode_table
from torch_boost.ensembles import device_objective
from torch_boost.estimators.task import LabelledRows
from torch_boost.estimators.training import begin_training
from torch_boost.kernels import backends
from torch_boost.kernels.cuda.binned import growth, steps
from torch_boost.kernels.cuda.launch import Tiling
from torch_boost.kernels.levels import binned
from torch_boost.kernels.trees import Sample, TreeParams
from torch_boost.learners.binned import BinCodes
from torch_boost.learners.data import Data

# Blocks so small that 150 rows span several, with copies of the histograms, and a pass for each column.
SMALL = Tiling(block=128, copies=2, parts=2, other_groups=4, cached_bytes=2**17, shared_words=0)
BY_COLUMNS = Tiling(block=512, cached_bytes=1, shared_words=0)
# Room for one column of one node, so that light siblings take turns.
CRAMPED = Tiling(block=128, parts=2, other_groups=4, shared_words=600, shared_rows=128, min_shared_features=1)
WIDE = Tiling(block=1024, other_groups=128, shared_words=4000, shared_rows=1024)


@pytest.fixture
def tiled(triton_device, monkeypatch):
    monkeypatch.setattr(backends, "fault", lambda *_: None)  # the first-use check has tests of its own

    def use(tiling):
        monkeypatch.setattr(growth, "card_tiling", lambda device: tiling)
        monkeypatch.setattr(device_objective, "Tiling", lambda: tiling)
        return {"backend": "triton", "device": triton_device}

    return use


def test_random_trees_are_the_cpus(tiled):
    @settings(max_examples=4 * EFFORT, phases=[Phase.generate])
    @given(st.integers(0, 2**32))
    def check(seed):
        problem = random_problem(seed, [90, 90, 12][seed % 3], 3, n_members=1 + seed % 5 // 4)
        assert_same_trees(grown(*problem, **tiled(WIDE)), grown(*problem, "numba"))

    check()


@pytest.mark.parametrize("tiling", [SMALL, CRAMPED], ids=["directly", "in shared memory"])
def test_copies_of_histograms_and_parts_of_light_nodes_add_up(tiled, tiling):
    table, params, sample = random_problem(1, 300, 2, n_members=1)
    is_light = table.codes[0] > table.codes[0].median()
    sample = sample._replace(weights=sample.weights * torch.where(is_light, 1e-9, 1.0), y=sample.y.abs() * is_light)
    problem = (table, params._replace(max_leaves=0, l2=0, min_weight=0, monotone=(), interactions=()), sample)
    assert_same_trees(grown(*problem, **tiled(tiling)), grown(*problem, "numba"))


@pytest.mark.parametrize("count", [1, 7, 31, 32, 100_000])
def test_no_packed_cell_overflows_when_every_row_is_as_large_as_any(tiled, count):
    n_rows = 140_000 // min(count, 32)
    X = (np.arange(n_rows) < 3)[:, None] * 1.0
    table = Data.of(encode_table(X), torch.device("cpu"), "numba").for_trees(255).table
    _, params, sample = random_problem(0, 5, 1, n_members=1)
    largest = torch.full((1, n_rows), 1 - 2.0**-9, dtype=torch.float64)
    sample = sample._replace(
        y=-largest * torch.tensor(1 - 2 * X.T),
        weights=largest,
        counts=torch.full((1, n_rows), count, dtype=torch.int32),
        features=torch.tensor([[0]]),
    )
    problem = (table, TreeParams(params.criterion, 0, 1, 0, 1, routes_absent=True), sample)
    expected = grown(*problem, "numba")
    assert len(expected[0].where) == 3
    assert_same_trees(grown(*problem, **tiled(Tiling(processors=1, shared_words=4000))), expected)


def test_a_level_that_exceeds_the_kept_histograms_is_taken_in_parts(tiled, monkeypatch):
    monkeypatch.setattr(binned, "KEPT_BYTES", 1)
    table, params, sample = random_problem(1, 200, 3, n_members=1)
    problem = (table, params._replace(max_leaves=0, interactions=(), monotone=(), min_gain=0), sample)
    assert_same_trees(grown(*problem, **tiled(BY_COLUMNS)), grown(*problem, "numba"))


def test_categories_beyond_one_block_and_one_byte(tiled):
    table, params, sample = random_problem(3, 700, 1, n_members=1, n_categories=330)
    sample = sample._replace(features=torch.tensor([[1]]), group_cost=sample.group_cost * 0)
    problem = (table, params._replace(n_drawn=1, min_category_count=2), sample)
    (expected,) = grown(*problem, "numba")
    assert expected.sets.max() > 255
    assert_same_trees(grown(*problem, **tiled(WIDE)), [expected])


def test_a_tree_too_deep_to_grow_unread_reads_which_nodes_are_left(tiled, monkeypatch):
    monkeypatch.setattr(steps, "UNREAD_LEVELS", 1)
    table, params, sample = random_problem(5, 16, 16, n_members=1)
    sample = sample._replace(y=sample.weights * torch.arange(16).sin(), min_leaf=sample.min_leaf * 0 + 1)
    problem = (
        table,
        params._replace(max_leaves=0, min_gain=0, min_weight=0, l1=0, l2=0, monotone=(), interactions=()),
        sample,
    )
    expected = grown(*problem, "numba")
    assert len(expected[0].where) > 5
    assert_same_trees(grown(*problem, **tiled(WIDE)), expected)


@pytest.mark.skipif(EFFORT < 2, reason="the interpreter takes long over so many programs")
def test_features_beyond_one_block_are_drawn_and_chosen_as_on_the_cpu(tiled):
    X, y = noisy(40, 260)
    X[:, :255] = 0
    X[:, 0] = X[:, 259] / 2 + X[:, 258]
    model = tb.GradientBoostingRegressor(n_estimators=1, max_depth=1, max_features=3, random_state=0)
    expected = model.fit(X, y).predict(X)
    np.testing.assert_allclose(model.set_params(**tiled(WIDE)).fit(X, y).predict(X), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        (tb.GradientBoostingClassifier(subsample=0.7, max_features=1), 2),
        (tb.GradientBoostingClassifier(learning_rate=1, l2_regularization=0, subsample=0.9), 3),
        (tb.GradientBoostingClassifier(learning_rate=1, l2_regularization=0, class_weight={0: 1, 1: 0.02}), 2),
        (tb.GradientBoostingRegressor(validation_fraction=0.2, subsample=0.8), 3),
        (tb.GradientBoostingRegressor(loss="quantile", subsample=0.8), 3),
    ],
    ids=["sampling", "classes", "halved", "validated", "quantile"],
)
def test_rounds_are_the_cpus(tiled, model, n_classes):
    X, y = noisy(120, 2, n_classes)
    X[::7, 0] = np.nan
    model.set_params(n_estimators=2, max_depth=2, min_samples_leaf=3, random_state=0)
    expected = model.fit(X, y).raw_predict(X)
    losses = model.loss_curve_
    model.set_params(**tiled(WIDE)).fit(X, y)
    assert model.backend_ == "triton"
    np.testing.assert_allclose(model.raw_predict(X), expected, atol=1e-9)
    np.testing.assert_allclose(model.loss_curve_, losses, rtol=1e-9)


def test_a_step_that_runs_away_is_halved_as_on_the_cpu(tiled):
    X = np.arange(150.0)[:, None] < 6
    y = np.arange(150) < 3
    model = tb.GradientBoostingClassifier(n_estimators=1, learning_rate=1, l2_regularization=0, min_samples_leaf=1)
    raw = model.set_params(max_depth=1, **tiled(SMALL)).fit(X, y).raw_predict(X)
    newton_step = (3 - 6 * 0.02) / (6 * 0.02 * 0.98)
    assert raw[0] - np.log(3 / 147) == pytest.approx(newton_step / 4)


def test_bagged_members_with_several_targets_are_the_cpus(tiled):
    X, y = noisy(80, 2)
    bag = tb.BaggingRegressor(tb.GradientBoostingRegressor(n_estimators=2, max_depth=1), 2, random_state=0)
    Y = np.stack([y, X[:, 0] ** 2], 1)
    expected = bag.fit(X, Y).predict(X)
    np.testing.assert_allclose(bag.set_params(**tiled(WIDE)).fit(X, Y).predict(X), expected, atol=1e-9)


@needs_cuda
@pytest.mark.parametrize("max_depth", [6, 12, 30])
@pytest.mark.parametrize("seed", range(4))
def test_large_trees_are_the_cpus(seed, max_depth):
    problem = random_problem(seed, 300_000, max_depth, n_categories=[7, 500][seed % 2])
    assert_same_trees(grown(*problem, "triton", "cuda"), grown(*problem, "numba"))


@needs_cuda
@pytest.mark.parametrize("max_leaves", [0, 9])
def test_a_replayed_tree_follows_its_sample_and_leaves_earlier_trees_alone(max_leaves):
    table, params, sample = random_problem(1, 50_000, 6)
    params = params._replace(max_leaves=max_leaves)
    on_device = Sample(*(field.cuda() for field in sample))
    grow = BinCodes(table._replace(codes=table.codes.cuda()), "triton").grower(params, on_device)
    for _ in range(growth.PLAIN_CALLS + 1):
        earlier = [tree._replace(node_of_row=tree.node_of_row.clone()) for tree in grow()]
    assert grow._graph is not None
    expected = grown(table, params, sample, "numba")

    for gradients in (on_device.y, sample.y):
        gradients.mul_(gradients)
    assert_same_trees(grow(), grown(table, params, sample, "numba"))
    assert_same_trees(earlier, expected)


@needs_cuda
def test_fits_in_a_pool_of_threads_equal_the_fit_that_replays_a_graph():
    X, y = make_table(20_000, 7)

    def probabilities(_):
        model = tb.GradientBoostingClassifier(n_estimators=8, backend="triton", device="cuda", random_state=0).fit(X, y)
        torch.cuda.synchronize()  # which would end another thread's capture
        return model.predict_proba(X)

    expected = probabilities(None)
    with ThreadPoolExecutor(4) as pool:
        for actual in pool.map(probabilities, range(8)):
            np.testing.assert_array_equal(actual, expected)


@needs_cuda
@pytest.mark.parametrize("kind", [tb.GradientBoostingClassifier, tb.GradientBoostingRegressor])
def test_rounds_never_wait_for_the_device(kind):
    model = kind(n_estimators=5, subsample=0.8, max_features=0.5, backend="triton", device="cuda")
    rounds = begin_training(model, LabelledRows(*make_table(50_000, 7))).steps
    next(rounds)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert [next(rounds) for _ in range(3)] == [1, 1, 1]
    finally:
        torch.cuda.set_sync_debug_mode("default")
