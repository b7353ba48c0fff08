"""A mistake on one rank raises the same error on all, and leaves the group fit for the next job."""

from functools import partial
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from torch import distributed as dist
from torch import nn
from torch.distributions import Laplace, Normal
from torch.nn import functional as F

import torch_boost as tb
from tests.distributed.ranks import assert_all_raise, shared
from tests.tables import noisy
from torch_boost.data import limits

X, y = noisy(30, 3)
BOOSTING = tb.AdaBoostClassifier(n_estimators=2)
BAGGING = tb.BaggingClassifier(n_estimators=2)
both = pytest.mark.parametrize("model", [BOOSTING, BAGGING], ids=["boosting", "bagging"])


BAD_SHARES = {
    "one dimension": ((X[:, 0], y), "On rank 1: X must have two dimensions"),
    "short y": ((X, y[:-1]), "On rank 1: .*30 rows and 29 labels"),
    "no y": ((X, None), "On rank 1: .*y is None"),
    "only y": ((X[:0], y), "On rank 1: X has no rows, but y has"),
    "missing label": ((X, np.r_[y[1:], np.nan]), "On rank 1: y is missing .* row 29"),
    "text labels": ((X, y.astype(str)), "all integers, all booleans or all strings"),
    "short weights": ((X, y, np.ones(29)), r"On rank 1: sample_weight has shape \(29,\)"),
    "text weights": ((X, y, ["heavy"] * 30), "On rank 1: sample_weight must hold numbers"),
    "negative weight": ((X, y, -np.ones(30)), "counted in rank order: sample_weight is negative in row 30"),
    "fewer columns": ((X[:, :2], y), "3 columns on rank 0, but 2 columns on rank 1"),
    "names": ((pd.DataFrame(X), y), "no column names on rank 0, but column names on rank 1"),
    "inexact": ((np.full((30, 3), 2**53 + 1), y), "On rank 1: Column 0 holds the integer"),
    "text": ((X.astype(str), y), "Column 0 holds numbers.* text"),
}


@both
@pytest.mark.parametrize("name", BAD_SHARES)
def test_a_bad_share(three, model, name):
    share, pattern = BAD_SHARES[name]
    assert_all_raise(three, [(shared(model), *own) for own in [(X, y), share, (X, y)]], pattern)


BAD_ARGUMENTS = [
    ({"n_estimators": 0}, "On rank 1: n_estimators"),
    ({"n_estimators": 3}, "n_estimators is 2 on rank 0, but 3 on rank 1"),
    ({"random_state": 1}, "random_state is None on rank 0, but 1 on rank 1"),
    ({"random_state": -1}, "On rank 1: random_state"),
    ({"class_weight": {0: 2}}, "class_weight is None on rank 0"),
    ({"estimator": tb.DecisionStumpClassifier()}, "estimator is None on rank 0, but 'DecisionStumpClassifier'"),
    ({"device": "abacus"}, "On rank 1: device='abacus'"),
    ({"backend": "abacus"}, "On rank 1: backend"),
    ({"n_jobs": 0}, "On rank 1: n_jobs"),
    ({"verbose": "loud"}, "On rank 1: verbose"),
    ({"distributed": "yes"}, "On rank 1: distributed must be True or False"),
]


@both
@pytest.mark.parametrize(("changes", "pattern"), BAD_ARGUMENTS)
def test_a_bad_or_different_argument(two, model, changes, pattern):
    assert_all_raise(two, [(shared(model), X, y), (shared(model).set_params(**changes), X, y)], pattern)


def test_a_count_is_not_a_share(two):
    assert_all_raise(two, [(shared(BAGGING, max_features=amount), X, y) for amount in (1, 1.0)], "1 on rank 0, but 1.0")


def test_columns_in_another_order(two):
    frames = [pd.DataFrame(X, columns=list(names)) for names in ("abc", "acb")]
    assert_all_raise(two, [(shared(BOOSTING), own, y) for own in frames], "'b' on rank 0, but the column 'c' on rank 1")


def test_no_rows_anywhere(two):
    assert_all_raise(two, [(shared(BOOSTING), X[:0], y[:0])] * 2, "no rows on any rank")


def test_more_categories_than_any_rank_alone_would_notice(two):
    model = shared(BOOSTING, categorical_features=[0])
    rows = np.arange(35_000)
    jobs = [(model, first + rows[:, None], rows % 2) for first in (0, 35_000)]
    assert_all_raise(two, jobs, "70,000 distinct values; the limit is 65,535")


@pytest.mark.parametrize(
    ("eval_set", "pattern"),
    [
        (None, "eval_set is 'given' on rank 0, but None on rank 1"),
        (X, "On rank 1: eval_set must be one pair"),
        ((X, y[:5]), "In eval_set: On rank 1: .*5 labels"),
        ((X[:, :2], y), "In eval_set: .*2 columns on rank 1"),
    ],
)
def test_a_bad_eval_set(two, eval_set, pattern):
    assert_all_raise(two, [(shared(BOOSTING), X, y, None, own) for own in [(X, y), eval_set]], pattern)


@both
def test_a_warm_start_from_different_models(two, model):
    first = [shared(model, warm_start=True, random_state=0).set_params(distributed=False) for _ in range(2)]
    fitted = [
        own.fit(X[start:], y[start:]).set_params(distributed=True) for own, start in zip(first, (0, 9), strict=True)
    ]
    assert_all_raise(two, [(own, X, y) for own in fitted], "The earlier fit is .* on rank 1")


@pytest.mark.parametrize("learner", [LogisticRegression(), tb.NetClassifier()], ids=["outside", "net"])
def test_boosting_a_learner_that_reads_whole_rows(two, learner):
    jobs = [(shared(BOOSTING, estimator=learner), X, y)] * 2
    assert_all_raise(two, jobs, f"no rank has the whole table.* not this {type(learner).__name__}")


class FailsOnRank1(DummyClassifier):
    def fit(self, X, y, sample_weight=None):
        self.share_ = 1 / (dist.get_rank() - 1)
        return super().fit(X, y, sample_weight)


def test_a_member_that_fails_on_one_rank(two):
    assert_all_raise(two, [(shared(BAGGING, estimator=FailsOnRank1()), X, y)] * 2, "On rank 1: .*by zero", RuntimeError)


def fit_with(free_bytes, model):
    with mock.patch.object(limits, "free_bytes", return_value=free_bytes):
        model.fit(np.zeros((30_000, 100), np.float32), np.arange(30_000) % 2)


@both
def test_a_rank_that_is_short_of_memory(two, model):
    jobs = [(free, shared(model)) for free in (1e12, 1e3)]
    assert_all_raise(two, jobs, "On rank 1: .* GB of memory", MemoryError, fit_with)


def fit_with_patch(target, behaviour):
    with mock.patch(target, **behaviour):
        shared(tb.GradientBoostingClassifier(n_estimators=1, backend="torch")).fit(X, y)


def test_a_rank_whose_device_is_too_small_for_the_rounds(two):
    target = "torch_boost.ensembles.gradient_boosting.check_device_memory"
    jobs = [(target, {}), (target, {"side_effect": MemoryError("too small")})]
    assert_all_raise(two, jobs, "On rank 1: too small", MemoryError, fit_with_patch)


def test_ranks_that_share_out_the_rows_need_the_same_back_end(two):
    jobs = [
        ("torch_boost.estimators.ranks.binned_backend_name", {"return_value": name}) for name in ("triton", "torch")
    ]
    assert_all_raise(two, jobs, r"different back ends, \['triton', 'torch'\]", function=fit_with_patch)


def test_ranks_must_fit_the_same_distribution(two):
    jobs = [(shared(tb.GradientBoostingRegressor(loss=family)), X, X[:, 0]) for family in (Normal, Laplace)]
    assert_all_raise(two, jobs, "loss is 'Normal' on rank 0, but 'Laplace' on rank 1")


def squared(weight):
    return lambda raw, y: weight * (raw - y) ** 2


HUBER = partial(F.huber_loss, reduction="none")
LOSS_PAIRS = {  # by name, since a lambda cannot be sent to a rank
    "functions": (F.mse_loss, F.l1_loss),
    "lambdas": (lambda raw, y: (raw - y).square(), lambda raw, y: (raw - y).abs()),
    "literals": (lambda raw, y: (raw - y) ** 2, lambda raw, y: (raw - y) ** 4),
    "partials": (partial(HUBER, delta=1.0), partial(HUBER, delta=2.0)),
    "modules": (nn.HuberLoss("none", 1.0), nn.HuberLoss("none", 2.0)),
    "equal closures": (squared(torch.tensor(2.0)), squared(torch.tensor(2.0))),
    "equal partials": (partial(HUBER, delta=2.0), partial(F.huber_loss, delta=2.0, reduction="none")),
}


def fit_own_loss(name):
    loss = LOSS_PAIRS[name][dist.get_rank()]
    model = shared(tb.GradientBoostingRegressor(loss=loss, n_estimators=2, random_state=0)).fit(X, X[:, 0])
    return model.predict(X)


@pytest.mark.parametrize("name", ["functions", "lambdas", "literals", "partials", "modules"])
def test_ranks_must_have_the_same_loss_function(two, name):
    assert_all_raise(two, [(name,)] * 2, "loss is '.*' on rank 0, but '.*' on rank 1", function=fit_own_loss)


@pytest.mark.parametrize("name", ["equal closures", "equal partials"])
def test_equal_loss_functions_give_the_model_of_one_process(two, name):
    model = tb.GradientBoostingRegressor(loss=LOSS_PAIRS[name][0], n_estimators=2, random_state=0)
    expected = model.fit(np.tile(X, (2, 1)), np.tile(X[:, 0], 2)).predict(X)
    np.testing.assert_allclose(two.run(fit_own_loss, [(name,)] * 2), [expected] * 2, atol=1e-9)


@both
def test_without_a_process_group(model):
    with pytest.raises(RuntimeError, match="needs a process group"):
        shared(model).fit(X, y)
    with pytest.raises(ValueError, match="distributed must be True or False"):
        shared(model).set_params(distributed="no").fit(X, y)


def test_a_distributed_member_is_not_quietly_fitted_on_one_rank():
    with pytest.raises(ValueError, match="only the outermost"):
        tb.BaggingClassifier(tb.BaggingClassifier(shared(BOOSTING))).fit(X, y)
