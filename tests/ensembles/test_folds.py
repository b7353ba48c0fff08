import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import model_selection as splitters
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import torch_boost as tb
from tests.tables import noisy
from torch_boost.kernels import backends
from torch_boost.learners import data as learner_data
from torch_boost.learners import interface

TREE = [("tree", tb.DecisionTreeClassifier(max_depth=3))]


def messy(n_rows=150, n_classes=3):
    X, y = noisy(n_rows, 3, n_classes)
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(
        kind=np.array(list("pqrst"))[(y + X[:, 1] * 2).astype(int) % 5]
    )
    frame.loc[::7, "a"] = np.nan
    frame.loc[3, "kind"] = "rare"
    return frame, y


CLASSIFIERS = [
    tb.DecisionStumpClassifier(),
    tb.DecisionTreeClassifier(min_samples_leaf=3, max_features=2, class_weight="balanced", random_state=1),
    tb.AdaBoostClassifier(n_estimators=8),
    tb.AdaBoostClassifier(n_estimators=5, algorithm="real"),
    tb.AdaBoostClassifier(tb.DecisionTreeClassifier(max_depth=2), n_estimators=4),
    tb.BaggingClassifier(tb.DecisionStumpClassifier(), 5, random_state=2),
    tb.RandomForestClassifier(3, random_state=3),
    tb.BlendingClassifier([*TREE, ("stump", tb.DecisionStumpClassifier())], cv=2),
]
REGRESSORS = [
    tb.DecisionTreeRegressor(max_depth=4),
    tb.AdaBoostRegressor(n_estimators=3),
    tb.RandomForestRegressor(3, random_state=0),
]


@pytest.mark.parametrize("member", CLASSIFIERS + REGRESSORS, ids=lambda member: type(member).__name__)
def test_batched_folds_equal_folds_fitted_one_by_one(member, on):
    (X, y) = messy()
    cv = splitters.KFold(3, shuffle=True, random_state=0)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    classifies = member in CLASSIFIERS
    y = y if classifies else y + X["b"].to_numpy()
    blend = (tb.BlendingClassifier if classifies else tb.BlendingRegressor)([("m", member)], cv=cv, **on)
    blend.fit(X, y, weights)
    method = "predict_proba" if classifies else "predict"
    for train, test in cv.split(X):
        alone = clone(member).fit(X.iloc[train], y[train], weights[train])
        np.testing.assert_allclose(blend.oof_predictions_[0, test], getattr(alone, method)(X.iloc[test]), atol=1e-9)
    whole = getattr(clone(member).fit(X, y, weights), method)(X)
    np.testing.assert_allclose(getattr(blend.named_estimators_.m, method)(X), whole, atol=1e-9)


def test_all_members_and_folds_share_one_sort(monkeypatch):
    sorts = []
    monkeypatch.setattr(learner_data, "make_backend", lambda *given: sorts.append(1) or backends.make_backend(*given))
    tb.StackingClassifier([(f"m{place}", member) for place, member in enumerate(CLASSIFIERS)]).fit(*messy())
    assert len(sorts) == 1


def test_the_memory_budget_changes_nothing(monkeypatch):
    blend = tb.BlendingClassifier([("boost", tb.AdaBoostClassifier(n_estimators=5)), *TREE])
    expected = clone(blend).fit(*messy()).oof_predictions_
    monkeypatch.setattr(interface.Learner, "cpu_budget_bytes", 1)
    np.testing.assert_array_equal(blend.fit(*messy()).oof_predictions_, expected)


def test_a_held_out_row_influences_nothing_in_its_folds_model():
    (X, y) = messy()
    cv = [(np.arange(100), np.arange(100, 150))]
    members = [(f"m{place}", member) for place, member in enumerate(CLASSIFIERS)]
    members.append(("net", tb.NetClassifier(torch.nn.LazyLinear(3), epochs=2, standardize=True, random_state=0)))
    expected = tb.BlendingClassifier(members, cv=cv).fit(X, y).oof_predictions_[:, 100:125]
    X.loc[125:, ["a", "b", "c"]] *= 0.37
    X.loc[125:, "kind"] = "p"
    y[100:] = 0
    found = tb.BlendingClassifier(members, cv=cv).fit(X, y).oof_predictions_[:, 100:125]
    np.testing.assert_allclose(found, expected, atol=1e-13)


@pytest.mark.parametrize("method", ["select", "linear", "greedy", "conditional"])
def test_a_member_that_memorises_gets_no_credit(method):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((600, 8))
    y = X[:, 0] + rng.standard_normal(600)
    members = [("line", LinearRegression()), ("tree", tb.DecisionTreeRegressor()), ("near", KNeighborsRegressor(1))]
    blend = tb.BlendingRegressor(members, method=method, random_state=0).fit(X, y)
    assert [member.score(X, y) for member in blend.estimators_[1:]] == [1, 1]
    assert blend.weights_[0] > 0.8
    assert blend.summary()["r2"].max() < 0.6


def test_a_final_learner_that_memorises_does_not_flatter_the_blends_score():
    X = noisy(600)[0]
    y = np.random.default_rng(1).integers(0, 2, 600)
    stack = tb.StackingClassifier([("line", LogisticRegression())], tb.DecisionTreeClassifier(), passthrough=True)
    assert stack.fit(X, y).summary().loc["(blend)", "accuracy"] == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize("cv", [4, 0.3, splitters.GroupKFold(3), splitters.LeavePGroupsOut(1)])
def test_a_group_is_never_on_both_sides(cv):
    rng = np.random.default_rng(0)
    groups = np.arange(60).repeat(4)
    X = rng.standard_normal((60, 3))[groups]
    y = rng.integers(0, 2, 60)[groups]
    blend = tb.BlendingClassifier([("near", KNeighborsClassifier(1))], cv=cv, random_state=0)
    assert blend.fit(X, y, groups=[f"g{group}" for group in groups]).summary().loc["near", "accuracy"] < 0.75
    leaky = blend.set_params(cv=splitters.KFold(10, shuffle=True, random_state=0)).fit(X, y)
    assert leaky.summary().loc["near", "accuracy"] > 0.95


def test_time_series_folds_fit_the_blend_on_the_rows_that_have_predictions():
    X, y = noisy(120, n_classes=3)
    y[:45] = np.minimum(y[:45], 1)  # the first fold lacks a class
    y[:30] = 0  # and has only one
    members = [*TREE, ("line", LogisticRegression()), ("boost", tb.AdaBoostClassifier(n_estimators=4))]
    blend = tb.BlendingClassifier(members, cv=splitters.TimeSeriesSplit(3)).fit(X, y)
    found = blend.oof_predictions_
    assert np.isnan(found[:, :30]).all()
    np.testing.assert_array_equal(found[:, 30:60], np.tile([1.0, 0, 0], (3, 30, 1)))
    np.testing.assert_allclose(blend.weights_, tb.blend_weights(found[:, 30:], y[30:]))
    assert tb.StackingClassifier(members, cv=blend.cv).fit(X, y).predict_proba(X).shape == (120, 3)


def test_a_hold_out_is_stratified_and_has_its_share():
    X = noisy(200)[0]
    y = np.arange(200) < 20
    held = ~np.isnan(tb.BlendingClassifier(TREE, cv=0.25).fit(X, y).oof_predictions_[0, :, 0])
    assert (held.sum(), held[y].sum()) == (50, 5)


def test_a_row_that_is_held_out_twice_gets_the_mean():
    (X, y) = noisy(90)
    cv = splitters.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0)
    pairs = list(cv.split(X))
    each = [tb.BlendingClassifier(TREE, cv=part).fit(X, y).oof_predictions_ for part in (pairs[:3], pairs[3:])]
    np.testing.assert_allclose(tb.BlendingClassifier(TREE, cv=cv).fit(X, y).oof_predictions_, np.mean(each, 0))


@pytest.mark.parametrize("cv", [3, 0.3, splitters.TimeSeriesSplit(3)])
@pytest.mark.parametrize("kind", ["linear", "greedy", "conditional", "stack"])
def test_rows_of_weight_zero_are_absent(cv, kind):
    (X, y) = noisy(150)
    kept = np.arange(150) % 4 > 0
    members = [*TREE, ("line", LogisticRegression())]
    blend = (
        tb.StackingClassifier(members, passthrough=True)
        if kind == "stack"
        else tb.BlendingClassifier(members, method=kind)
    )
    blend.set_params(cv=cv, random_state=0)
    expected = clone(blend).fit(X[kept], y[kept])
    blend.fit(np.where(kept[:, None], X, 1e12), y, kept)
    np.testing.assert_allclose(blend.predict_proba(X), expected.predict_proba(X), atol=1e-9)
    pd.testing.assert_frame_equal(blend.summary(), expected.summary())


def test_a_users_splitter_reads_the_table_as_given():
    class ByKind:
        def split(self, X, y):
            yield (X["kind"] != "p").to_numpy(), (X["kind"] == "p").to_numpy()

    X, y = messy()
    found = tb.BlendingClassifier(TREE, cv=ByKind()).fit(X, y).oof_predictions_
    np.testing.assert_array_equal(~np.isnan(found[0, :, 0]), X["kind"] == "p")


@pytest.mark.parametrize(
    ("cv", "groups", "message"),
    [
        (1, None, "cv must be a number of folds from 2"),
        (1.5, None, "cv must be"),
        ("five", None, "cv must be"),
        (40, None, "n_splits=40"),
        ([], None, "no fold"),
        ([([0, 1, 2], [2, 3])], None, "row 2 in both"),
        ([([0, 1], [99])], None, "Fold 0 of cv is not a pair"),
        ([1, 2], None, "Fold 0 of cv is not a pair"),
        (splitters.GroupKFold(2), None, "groups"),
        (3, [1, 2], "groups has the shape"),
        (3, [None] + ["a"] * 29, "groups is missing in row 0"),
    ],
)
def test_bad_folds_are_named(cv, groups, message):
    with pytest.raises(ValueError, match=message):
        tb.BlendingClassifier(TREE, cv=cv).fit(*noisy(30), groups=groups)


def test_folds_that_cannot_fit_in_memory_are_refused_before_they_are_made():
    X = np.zeros((2_000_000, 1), np.float32)
    with pytest.raises(MemoryError, match="2,000,000 folds"):
        tb.BlendingRegressor([("line", LinearRegression())], cv=splitters.LeaveOneOut()).fit(X, X[:, 0])
