"""The default network: its batched training against plain torch, early stopping, and hard tables."""

import pickle
from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import log_loss
from torch.optim.adamw import adamw

import torch_boost as tb
from tests import zoo
from tests.tables import noisy
from torch_boost.ensembles.folds import on_rows
from torch_boost.estimators.prepare import prepare_task
from torch_boost.estimators.task import LabelledRows
from torch_boost.learners.net import row_losses
from torch_boost.learners.table_net import encoding, stack
from torch_boost.learners.table_net.learner import TableNetLearner
from torch_boost.learners.table_net.training import Trainer, loss_slopes


def task_of(estimator, X, y, w=None):
    return prepare_task(estimator, estimator._learner(), LabelledRows(X, y, w))


def fit_folds(estimator, X, y, w=None, n_folds=3, members=None, **fields):
    """Return the nets of folds that take the rows in turn, and each stop on their own."""
    task = task_of(estimator, X, y, w)
    numbers = torch.arange(n_folds, device=task.data.device)
    held_out = torch.arange(len(y), device=numbers.device) % n_folds == numbers[:, None]
    batch = replace(on_rows(task.batch, ~held_out), held_out=held_out, seeds=numbers, **fields)
    if members is not None:
        batch = batch.take(torch.tensor(members))
    return estimator._learner().fit(task.data, batch).singles()


@pytest.mark.parametrize("n_outputs", [0, 1, 3], ids=["regression", "two classes", "three classes"])
def test_the_stack_has_the_outputs_and_the_gradient_of_autograd(device, n_outputs):
    X, y = zoo.table(max(2, n_outputs))
    data = task_of(tb.NetClassifier(device=device), X, y).data
    table = encoding.EncodedTable(data, torch.arange(3, device=device))
    generators = [torch.Generator().manual_seed(seed) for seed in (1, 2)]
    codes = [table.member_codes(torch.arange(n_rows, device=device)) for n_rows in (4, 80)]
    networks = stack.NetworkStack(table.encoder, codes, torch.ones(2, max(1, n_outputs), device=device), generators)
    parameters = networks.initial_parameters()
    parameters += 0.1 * torch.randn(parameters.shape, generator=generators[0]).to(device)
    rows = torch.arange(80, device=device).view(2, 40)

    outputs = networks.outputs(parameters, table[rows])
    for member, network in enumerate(networks.networks(parameters)):
        expected = network(data.rows.values[rows[member]]).T.float()
        torch.testing.assert_close(outputs[member], expected, rtol=1e-4, atol=1e-4)

    y = torch.tensor(y, device=device)[rows]
    y = y.long() if n_outputs else y.float()
    weights = rows / 800
    masks = stack.DropoutMasks(0.2, 40, generators, rows.device).draw() if n_outputs else []
    found = networks.gradient(parameters, table[rows], masks, lambda outputs: loss_slopes(outputs, y, weights))
    outputs = networks.outputs(parameters.requires_grad_(), table[rows], masks)
    (expected,) = torch.autograd.grad((row_losses(outputs, y) * weights).sum(), parameters)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)


def test_both_ways_of_summing_the_embeddings_slopes_agree():
    generator = torch.Generator().manual_seed(0)
    codes = torch.randint(5, (2, 30), generator=generator)
    slopes = torch.randn(2, 4, 30, generator=generator)
    expected = slopes @ torch.nn.functional.one_hot(codes, 6).float()
    for by_sorting in (False, True):
        torch.testing.assert_close(stack.summed_by_code(slopes, codes, 6, by_sorting), expected)


def test_unequal_folds_are_one_batch_and_each_is_the_net_fitted_alone(device):
    X, y = zoo.table(n_rows=100)
    estimator = tb.NetClassifier(epochs=3, device=device)
    with mock.patch("torch_boost.learners.table_net.learner.Trainer", wraps=Trainer) as trainer:
        together = fit_folds(estimator, X, y)
    assert trainer.call_count == 1
    rows = task_of(estimator, X, y).data.rows
    (alone,) = fit_folds(estimator, X, y, members=[2])
    torch.testing.assert_close(together[2].scores(rows), alone.scores(rows), rtol=0, atol=1e-3)


def test_held_out_targets_choose_the_epoch_and_nothing_else():
    X, _ = noisy(150)
    y = X[:, 0].copy()
    is_held_out = np.arange(150) % 3 == 0
    reversed_y = np.where(is_held_out, -y, y)

    def first_fold(epochs, y, w=None):
        return fit_folds(tb.NetRegressor(epochs=epochs, lr=0.0003), X, y, w, members=[0])[0]

    assert torch.equal(first_fold(1, y)(torch.tensor(X)), first_fold(1, 9 * is_held_out + y)(torch.tensor(X)))
    assert first_fold(8, reversed_y).n_epochs == 1
    assert first_fold(8, y).n_epochs == 8

    is_right = np.arange(150) % 15 == 0
    mostly_reversed = np.where(is_right, y, reversed_y)
    assert first_fold(8, mostly_reversed).n_epochs == 1
    assert first_fold(8, mostly_reversed, np.where(is_held_out & ~is_right, 1e-6, 1)).n_epochs == 8


def test_held_out_rows_do_not_count_towards_their_categories():
    X = pd.DataFrame({"shop": [f"s{row // 3}" for row in range(90)]})  # the first fold trains on two rows of each
    X.loc[[1, 4], "shop"] = "s9"  # but on only one of s0 and of s1
    X.loc[2, "shop"] = "s9"  # and now on none of s0
    moved = X.copy()
    moved.loc[30::3, "shop"] = ["s0", "s1", "s2", "s3"] * 5
    y = np.arange(90.0)

    estimator = tb.NetRegressor(epochs=1)
    first, second = (fit_folds(estimator, table, y, members=[0])[0] for table in (X, moved))
    rows = task_of(estimator, X, y).data.rows.values
    torch.testing.assert_close(first(rows), second(rows), rtol=1e-5, atol=0)
    assert second(rows)[3] == second(torch.full_like(rows, torch.nan))[3] != second(rows)[6]


def test_members_stop_when_their_patience_or_the_time_runs_out():
    X, _ = noisy(150)
    y = np.random.default_rng(0).integers(0, 2, 150)
    with mock.patch("torch_boost.learners.table_net.training.adamw", wraps=adamw) as step:
        nets = fit_folds(tb.NetClassifier(), X, y, deadline=0.0)
        assert step.call_count == 1
        assert [net.n_epochs for net in nets] == [1, 1, 1]
        fit_folds(tb.NetClassifier(epochs=200, batch_size=150), X, y)
        assert 100 < step.call_count < 150


def test_groups_are_held_out_whole_and_a_bags_copies_stay_together():
    X, y = noisy(120)
    groups = np.arange(120) // 6
    with mock.patch("torch_boost.learners.table_net.learner.Trainer", wraps=Trainer) as trainer:
        tb.NetClassifier(epochs=1, validation_fraction=0.25).fit(X, y, groups=groups)
        tb.BaggingClassifier(tb.NetClassifier(epochs=1), 3).fit(X, y)
    (grouped,), bagged = [call.args[1] for call in trainer.call_args_list]
    assert 24 <= len(grouped.held_out.rows) <= 36
    assert not np.isin(groups[grouped.held_out.rows], groups[grouped.training.rows]).any()
    assert len(bagged) == 3
    for member in bagged:
        assert len(member.training.rows) + len(member.held_out.rows) == 120
        assert not np.isin(member.held_out.rows, member.training.rows).any()


def test_the_work_for_each_row_falls_as_the_table_grows():
    learner = tb.NetClassifier()._learner()
    assert isinstance(learner, TableNetLearner)
    epochs = [learner._schedule(10**power, 2).epochs for power in range(1, 9)]
    assert epochs == sorted(epochs, reverse=True)
    assert epochs[-1] < epochs[0] / 10


def test_it_does_not_memorise_a_category_of_noise():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=3000), "code": [f"c{i}" for i in rng.integers(0, 400, 3000)]})
    y = (rng.random(3000) < 1 / (1 + np.exp(-X.x))).astype(int)
    model = tb.NetClassifier(random_state=0).fit(X[:2000], y[:2000])
    assert log_loss(y[2000:], model.predict_proba(X[2000:])) < 0.65
    assert 1 <= model.n_epochs_ < 20


def test_it_learns_a_category_of_many_small_levels():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 100, 1000)
    y = rng.normal(size=100)[codes]
    model = tb.NetRegressor(epochs=15, categorical_features=[0], random_state=0).fit(codes[:800, None], y[:800])
    assert model.score(codes[800:, None], y[800:]) > 0.85


def test_it_learns_from_missing_and_infinite_values_beside_constant_columns(device):
    y = np.arange(120) % 4
    X = np.column_stack([np.array([np.nan, np.inf, -np.inf, 0.0])[y], np.full(120, 0.1), np.full(120, np.nan)])
    model = tb.NetClassifier(epochs=10, device=device, random_state=0).fit(X, y)
    assert model.score(X, y) == 1
    np.testing.assert_array_equal(model.predict_proba(X), model.predict_proba(np.c_[X[:, :1], y, y]))


def test_thirty_rows_with_a_class_of_two_are_learned():
    y = np.repeat([0, 1, 2], [14, 14, 2])
    X = 4 * np.eye(3)[y] + np.random.default_rng(0).normal(size=(30, 3)) / 2
    assert tb.NetClassifier(random_state=0).fit(X, y).score(X, y) > 0.95


def test_without_a_usable_column_it_predicts_the_weighted_prior():
    y = np.arange(200) % 2
    model = tb.NetClassifier(epochs=3, random_state=0).fit(np.ones((200, 2)), y, np.where(y, 3e300, 1e300))
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).predict_proba([[0, 5]]), [[0.25, 0.75]], atol=0.03)


@pytest.mark.parametrize(("scale", "shift"), [(1e-200, 0), (1e200, 0), (1, 1e9)])
def test_units_do_not_matter(scale, shift):
    X, _ = noisy(80)
    y = X[:, 0] * X[:, 1]
    model = tb.NetRegressor(epochs=3, random_state=0)
    expected = model.fit(X, y).predict(X)
    found = model.fit(X * scale + shift, y * scale + shift).predict(X * scale + shift)
    np.testing.assert_allclose((found - shift) / scale, expected, atol=1e-3)


def test_a_wide_sparse_table_is_learned_alike_whether_or_not_it_is_encoded_at_once(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.random((400, 600)) * (rng.random((400, 600)) < 0.02)
    y = np.arange(400) % 2
    X[:, :20] += y[:, None] * (rng.random((400, 20)) < 0.3)
    model = tb.NetClassifier(epochs=4, random_state=0).fit(sparse.csr_array(X[:300]), y[:300])
    assert model.score(X[300:], y[300:]) > 0.85
    assert model.module_.network.layers[0].in_features <= 600

    monkeypatch.setattr(encoding, "MAX_SPARSE_BYTES", 0)
    piecewise = clone(model).fit(sparse.csr_array(X[:300]), y[:300])
    np.testing.assert_array_equal(piecewise.predict_proba(X), model.predict_proba(X))


def test_boosted_and_stacked_nets_beat_the_majority_class():
    X, y = noisy(400)
    net = tb.NetClassifier(epochs=4)
    majority = np.bincount(y[300:]).max() / 100
    for model in (tb.AdaBoostClassifier(net, n_estimators=3), tb.StackingClassifier([("net", net)], net, cv=2)):
        assert model.set_params(random_state=0).fit(X[:300], y[:300]).score(X[300:], y[300:]) > majority + 0.1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"validation_fraction": 1}, "validation_fraction must be"),
        ({"validation_fraction": 0.1, "module": torch.nn.Linear(4, 2)}, "only to the default network"),
        ({"batch_size": "large"}, "batch_size must be"),
        ({"lr": None}, "lr must be"),
    ],
)
def test_a_wrong_argument_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        tb.NetClassifier(**options).fit(*noisy(30))
