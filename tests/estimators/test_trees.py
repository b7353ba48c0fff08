"""Trees, forests and boosted trees, as a user sees them."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from sklearn import ensemble, tree
from sklearn.base import clone

import torch_boost as tb
from tests.tables import noisy, samples
from torch_boost.kernels.cpu.runtime.threads import requested_threads
from torch_boost.kernels.cpu.trees import engine
from torch_boost.models.predictor import descend
from torch_boost.models.trees import Trees


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("DecisionTreeClassifier", {"min_samples_leaf": 0.05}),
        ("DecisionTreeClassifier", {"criterion": "log_loss", "min_weight_fraction_leaf": 0.06}),
        ("DecisionTreeClassifier", {"class_weight": {0: 3}, "max_depth": 3}),
        ("DecisionTreeRegressor", {"min_samples_split": 0.1, "min_samples_leaf": 9}),
    ],
)
def test_a_tree_without_ties_is_scikit_learns(on, kind, options):
    X, y = noisy(800, n_classes=3)
    X = X.astype(np.float32)
    w = np.random.default_rng(0).random(500)
    ours = getattr(tb, kind)(**options, **on)
    theirs = getattr(tree, kind)(**options, random_state=0)
    y = y + X[:, 1] if kind.endswith("Regressor") else y
    for model in (ours, theirs):
        model.fit(X[:500], y[:500], w)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-10)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-10)


@settings(max_examples=30)
@given(samples())
def test_the_kernel_and_plain_torch_send_rows_to_the_same_leaves(sample):
    forest = tb.RandomForestClassifier(3, categorical_features=sample.categorical, random_state=0).fit(*sample[:3])
    X = torch.tensor(np.concatenate([sample.X, sample.X[::-1] + 1, np.nan * sample.X[:1]]))
    trees = forest.module_.members
    start = (torch.arange(3), trees._roots())
    assert torch.equal(
        trees.leaves(X), descend(trees.splits, trees.is_split, start, trees.depth, trees.splits.coded(X))
    )
    assert torch.equal(forest.apply(X), torch.stack([member.apply(X) for member in forest.estimators_], 1))


def test_a_tree_may_be_deeper_than_pythons_stack(tmp_path):
    X = np.arange(1500.0)[:, None]
    y = np.arange(1500) % 2
    tb.DecisionTreeClassifier().fit(X, y).save(tmp_path / "model")
    model = tb.load(tmp_path / "model")
    assert (model.get_depth(), model.score(X, y), model.export_text().count("%")) == (1499, 1, 1500)


def test_a_tree_whose_sets_outgrow_their_room_is_grown_again(monkeypatch):
    X, y = noisy()
    model = tb.DecisionTreeClassifier(categorical_features=[0, 1, 2, 3])
    expected = model.fit(X.round(1), y).export_text()
    monkeypatch.setattr(engine, "FIRST_SETS", 1)
    assert model.fit(X.round(1), y).export_text() == expected


def test_a_node_draws_features_evenly_and_again_if_they_cannot_split_it(on):
    X, y = noisy(60)
    forest = tb.RandomForestClassifier(400, max_depth=1, max_features=1, random_state=0, **on)
    roots = forest.fit(np.hstack([X, np.ones((60, 3))]), y).module_.members.splits.feature
    assert len(roots) == 400
    assert roots.bincount().tolist() == pytest.approx([100] * 4, abs=30)


def test_balanced_subsample_balances_each_trees_own_draw():
    X = np.zeros((100, 1))
    y = np.arange(100) < 20
    forest = tb.RandomForestClassifier(5, class_weight="balanced_subsample", random_state=0).fit(X, y)
    np.testing.assert_allclose([member.predict_proba(X[:1]) for member in forest.estimators_], 0.5)


def test_the_text_of_a_tree_names_columns_categories_and_missing_values():
    X = pd.DataFrame({"kind": ["a", "b", "c", "c", None, "c"], "size": [1, 1, 1, np.nan, 1, 2]})
    assert tb.DecisionTreeRegressor().fit(X, [0, 0, 8, 9, 0, 8]).export_text(decimals=0).splitlines() == [
        "kind in {a, b} or missing",
        "    0",
        "kind in {c}",
        "    size is present",
        "        8",
        "    size is missing",
        "        9",
    ]


@pytest.mark.parametrize("n_classes", [2, 4])
def test_discrete_boosted_trees_are_scikit_learns(on, n_classes):
    X, y = noisy(600, n_classes=n_classes)
    X = X.astype(np.float32)
    options = {"max_depth": 2, "min_samples_leaf": 20}
    ours = tb.AdaBoostClassifier(tb.DecisionTreeClassifier(**options), n_estimators=12, **on).fit(X, y)
    theirs = ensemble.AdaBoostClassifier(tree.DecisionTreeClassifier(**options), n_estimators=12).fit(X, y)
    np.testing.assert_allclose(2 * ours.estimator_weights_, theirs.estimator_weights_, atol=1e-11)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("algorithm", ["real", "gentle"])
def test_confident_boosted_trees_are_a_plain_loop_for_each_class(on, algorithm):
    (X, y) = noisy(200, n_classes=3)
    weak = tb.DecisionTreeClassifier(max_depth=2)
    model = tb.AdaBoostClassifier(weak, n_estimators=4, algorithm=algorithm, learning_rate=0.8, smoothing=0, **on)
    model.fit(X, y)
    for k in range(3):
        signs = 2 * (y == k) - 1
        scores = np.zeros(200)
        for _ in range(4):
            w = np.exp(-signs * scores) / np.exp(-signs * scores).sum()
            leaves = clone(weak).fit(X, signs, w).apply(X)
            no, yes = (np.bincount(leaves, w * (signs == sign))[leaves] for sign in (-1, 1))
            real = np.log((yes + 1 / 400) / (no + 1 / 400)) / 2
            scores += 0.8 * (real if algorithm == "real" else (yes - no) / (yes + no))
        np.testing.assert_allclose(model.decision_function(X)[:, k], scores, atol=1e-9)


def test_a_boosted_regressor_stops_early_at_its_lowest_squared_error(on):
    X, y = noisy(200, n_classes=9)
    whole = tb.AdaBoostRegressor(n_estimators=40, **on).fit(X[:60], y[:60])
    errors = [np.mean((values - y[60:]) ** 2) for values in whole.staged_predict(X[60:])]
    model = clone(whole).set_params(early_stopping_rounds=3).fit(X[:60], y[:60], eval_set=(X[60:], y[60:]))
    best = next(end for end in range(1, 40) if min(errors[: end + 3]) >= errors[end - 1])
    assert (model.stop_reason_, len(model.estimators_)) == ("early_stopping", best)
    np.testing.assert_allclose(model.validation_errors_, errors[: best + 3])


@pytest.mark.parametrize(
    "options",
    [
        {"criterion": "squared_error"},
        {"max_depth": 0},
        {"min_samples_split": 1},
        {"min_samples_leaf": 1.5},
        {"min_weight_fraction_leaf": 0.6},
        {"max_features": "all"},
        {"max_features": 9},
    ],
)
def test_a_bad_argument_is_named(options):
    for kind in (tb.DecisionTreeClassifier, tb.RandomForestClassifier):
        with pytest.raises(ValueError, match=next(iter(options))):
            kind(**options).fit(*noisy())


def test_apply_runs_on_n_jobs_threads(monkeypatch):
    X, y = noisy()
    model = tb.DecisionTreeClassifier(max_depth=2, n_jobs=3).fit(X, y)
    nodes = Trees.nodes
    requested = []

    def recording_nodes(trees, rows):
        requested.append(requested_threads.get())
        return nodes(trees, rows)

    monkeypatch.setattr(Trees, "nodes", recording_nodes)
    model.apply(X)
    assert requested == [3]
